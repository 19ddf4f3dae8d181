"""Names for clusters: by number, or from a marker list by equation 9 of docs/methods/cells.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.atlas.levels import match_lists
from littoral_models.atlas.lineages import lineages_of_lists, lineages_of_profiles
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.classifier import BACKGROUND, ProfileClassifier, damped, mixture_shares
from littoral_models.cells.evidence import ListedMarkers
from littoral_models.cells.groups import group_profiles
from littoral_models.cells.learning import Examples, class_profiles
from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.numerics.arrays import Array, Sparse, group_means, masks_of, shares_of

# A marker is fully raised at its peak, but never below these: a fold over its baseline, counts in a cell, and a share
# of its level in the atlas.
LEAST_FOLD, LEAST_COUNTS, LEAST_LEVEL = 6.0, 0.3, 0.15
BASELINE_QUANTILE = 0.15
RAISED, LEAST_SCORE, NEAR_BEST = 0.35, 0.3, 0.6
UNMIXING_ROUNDS, MOST_FOREIGN = 3, 0.7
BACKGROUND_FOLD = 1.5
# A cell's own markers count for this much, and its cluster's for the rest: close types often share a cluster.
OWN_WEIGHT = 0.4
LEAST_SHOWING = 0.25
LONG_LIST = 4  # of so many markers, a single measured one does not describe the type


def is_numbered(name: str) -> bool:
    return name.startswith("cluster ") and name.removeprefix("cluster ").isdigit()


def numbered(codes: Array) -> tuple[str, ...]:
    return tuple(f"cluster {number + 1}" for number in range(codes.max() + 1))


@dataclass(frozen=True)
class Markers:
    """Each type's list as supplied, and the positions of those of its genes that are measured."""

    supplied: Mapping[str, Sequence[str]]
    columns: Mapping[str, Array]

    def unresolved(self) -> dict[str, str]:
        """The types that the measured markers cannot describe, and why."""
        reasons = {}
        for name, own in self.columns.items():
            twins = [other for other, theirs in self.columns.items() if other != name and set(theirs) == set(own)]
            if not len(own):
                reasons[name] = "none of its markers is measured"
            elif twins:
                reasons[name] = f"its measured markers are those of {twins[0]}"
        return reasons

    def usable(self, columns: Array) -> "Markers":
        """Without those types, and as positions among these ascending columns."""
        kept = [name for name in self.columns if name not in self.unresolved()]
        return Markers(self.supplied, {name: np.searchsorted(columns, self.columns[name]) for name in kept})


@dataclass(frozen=True)
class Named:
    codes: Array  # each cell's class
    classes: tuple[str, ...]
    lineages: tuple[str, ...]
    unresolved: dict[str, str]


def name_counts(sample: Sparse, genes: Sequence[str], clusters: Array, markers: Markers) -> Named:
    """A cluster that no list describes is a class of its own, named unknown."""
    names, lists, depth = [*markers.columns], [*markers.columns.values()], float(np.median(row_totals(sample)))
    levels = group_profiles(sample, clusters, clusters.max() + 1)[0]
    scores, raised = cluster_scores(levels, genes, lists, depth)
    theirs, ours = lineages_of_lists([markers.supplied[name] for name in names]), lineages_of_profiles(genes, levels)
    is_other = (ours[:, None] != theirs) & (ours[:, None] != "") & (theirs != "")
    # A long list's one measured gene counts only if most cells that show it are not of another lineage.
    is_lone = np.array(
        [len(own) == 1 and len(markers.supplied[name]) >= LONG_LIST for name, own in markers.columns.items()]
    )
    showing = np.bincount(clusters)[:, None] * (scores >= NEAR_BEST * scores.max(axis=0))
    is_high_elsewhere = 2 * (showing * is_other).sum(axis=0) > showing.sum(axis=0)
    is_unresolved = is_lone & (is_high_elsewhere | (scores.max(axis=0) < 2 * LEAST_SCORE))
    scores *= (scores >= LEAST_SCORE * (1 + is_other + is_lone)) & ~(is_lone & is_other) & ~is_unresolved
    is_kin = (theirs == theirs[scores.argmax(axis=1), None]) & (theirs != "")
    is_candidate = (scores > 0) & (is_kin | (scores >= NEAR_BEST * scores.max(axis=1, keepdims=True)))
    # A runner-up of the same lineage may share a few markers with the best, so it needs most of its own.
    is_candidate &= ~is_kin | (raised > 0.5) | (scores == scores.max(axis=1, keepdims=True))

    own = _own_scores(log_normalise(sample, depth).toarray(), clusters, lists)
    blended = OWN_WEIGHT * own + (1 - OWN_WEIGHT) * group_means(own, clusters)[clusters]
    best = np.where(is_candidate[clusters], blended, -np.inf).argmax(axis=1)
    used, codes = np.unique(
        np.where(is_candidate.any(axis=1)[clusters], best, len(lists) + clusters), return_inverse=True
    )
    classes = [*names, *[UNKNOWN] * len(levels)]
    lineages = [*theirs.tolist(), *ours.tolist()]
    lone = (name for name, is_dropped in zip(names, is_unresolved, strict=True) if is_dropped)
    return Named(
        codes,
        tuple(classes[code] for code in used),
        tuple(lineages[code] for code in used),
        {name: f"only one of its {len(markers.supplied[name])} markers is measured" for name in lone},
    )


def unmixed(counts: Array, named: Named, markers: Markers) -> Examples:
    """Take other lineages' spill-over out of each class's profile, and move the cells that were named after theirs."""
    codes, lineages = named.codes, np.array(named.lineages)
    is_kin, damped_counts = (
        (lineages[:, None] == lineages) & (lineages != "") | np.eye(len(lineages), dtype=bool),
        damped(counts),
    )
    for _ in range(UNMIXING_ROUNDS):
        profiles = class_profiles(counts, codes, len(lineages))
        foreign = np.zeros(is_kin.shape, np.float32)
        for code, name in enumerate(named.classes):
            if (own := markers.columns.get(name)) is not None:
                foreign[:, code] = np.quantile(profiles[:, own] / profiles[code, own], 0.25, axis=1)
        # Lists that the atlas does not know may be subtypes, which share markers without any spill-over.
        foreign *= ~is_kin & np.outer(lineages != "", lineages != "")
        foreign *= np.minimum(MOST_FOREIGN / (foreign.sum(axis=1, keepdims=True) + 1e-9), 1)
        profiles = shares_of(np.maximum(profiles - foreign @ profiles, 0.05 * profiles))
        parts = mixture_shares(damped_counts, profiles + BACKGROUND * profiles.mean(axis=0))
        # Within a lineage the commoner type is the likelier, or a rare one would collect the cells that move.
        leading = np.where(is_kin[(parts @ is_kin).argmax(axis=1)], parts * np.bincount(named.codes), -1).argmax(axis=1)
        codes = np.where((foreign[leading, codes] > 0) | (foreign[codes, leading] > 0), leading, codes)
    return Examples(counts, codes, profiles, named.lineages)


def marker_evidence(
    model: ProfileClassifier, counts: Array, clusters: Array, codes: Array, markers: Markers
) -> ListedMarkers:
    """A cluster vouches for its commonest class, if a quarter of its cells show a marker of that."""
    lists = [markers.columns.get(name, np.empty(0, int)) for name in model.classes]
    members = masks_of(lists, counts.shape[1]).astype(np.float32).T
    is_commonest = group_means(np.eye(len(lists))[codes], clusters).argmax(axis=1)[:, None] == np.arange(len(lists))
    leads = is_commonest & (group_means(counts @ members > 0, clusters) > LEAST_SHOWING)
    return ListedMarkers(members, model.centres(counts, clusters), leads, (model.profiles * members.T).sum(axis=1))


def cluster_scores(levels: Array, genes: Sequence[str], lists: Sequence[Array], depth: float) -> tuple[Array, Array]:
    """Clusters × lists, from 0 to 1: how far the markers are raised, and the share of them that are."""
    matches = match_lists(np.asarray(genes), lists)
    # In shallow cells every probe's background is a larger share.
    levels = np.maximum(levels - BACKGROUND_FOLD * np.quantile(levels, 0.2, axis=1, keepdims=True), 0)
    baseline = np.quantile(levels, BASELINE_QUANTILE, axis=0)
    peak = np.maximum(np.maximum(levels.max(axis=0), LEAST_FOLD * baseline), baseline + LEAST_COUNTS / depth)
    known = LEAST_LEVEL * matches.stable[:, None] * shares_of(matches.profiles)
    scores, raised = [], []
    for own, expected in zip(lists, known, strict=True):
        low, high = np.sqrt(baseline[own]), np.sqrt(np.maximum(peak, expected)[own])
        rises = np.maximum(np.sqrt(levels[:, own]) - low, 0) / (high - low)
        scores.append(rises.mean(axis=1) * ((rises >= RAISED).sum(axis=1) >= min(2, len(own))))
        raised.append((rises >= RAISED).mean(axis=1))
    return np.stack(scores, axis=1), np.stack(raised, axis=1)


def _own_scores(values: Array, clusters: Array, lists: Sequence[Array]) -> Array:
    """Cells × lists: the markers' mean rise, in standard deviations."""
    spread = values.std(axis=0)
    spread += 0.1 * spread.mean() + 1e-9
    own = np.stack([(values[:, genes] / spread[genes]).mean(axis=1) for genes in lists], axis=1)
    # Rises are measured from the low clusters, not from the mean, which a type that fills the tissue would set.
    return np.asarray(own - np.quantile(group_means(own, clusters), 0.25, axis=0))
