"""Check a reference's types against the known lineages, and find the tissue's cells that it would misname."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.atlas.known_lineages import KNOWN, known_markers, named_lineages
from littoral_models.cells.evidence import LineageMarkers, clear_lineages
from littoral_models.cells.groups import group_profiles
from littoral_models.cells.naming import cluster_scores
from littoral_models.cells.novelty import FEWEST_IN_GROUP
from littoral_models.cells.reference import Reference
from littoral_models.genes.projection import median_depth
from littoral_models.numerics.arrays import Array, Sparse, group_means, indicator

WEAK, MIXED, MISLABELLED = "weak", "mixed", "mislabelled"
# A type shows a lineage if this share of its cells have a marker, at this share of the highest type's level.
LEAST_SHOWING, LEAST_LEVEL = 0.25, 0.25
MIXED_SHARE = 0.2  # of a type's cells that are clearly of another family
SURE_SCORE = 0.5  # of equation 9
KIN = np.array([[one.family == other.family for other in KNOWN] for one in KNOWN])


@dataclass(frozen=True)
class Checked:
    markers: Array  # genes × lineages
    suits: Array  # types × lineages: by the type's name or its cells
    claims: Array  # the same, by its name alone
    is_taught: Array  # lineages: whether some type's cells show it
    is_stray: Array  # the reference's cells that are clearly not what their label says
    verdicts: dict[str, tuple[str, str]]  # for each type that fails: a word, and the reason

    def evidence(self, centres: Array, misnamed: Array, classes: int) -> LineageMarkers | None:
        """`misnamed` is for the groups at these centres. Classes after the reference's are unknown, and suit all."""
        if not (is_measured := self.markers.any(axis=0)).any():
            return None
        # A type whose own lineage the panel cannot see is foreign to none.
        foreign = ~(KIN @ self.suits.T) & (self.suits & is_measured).any(axis=1)
        heirs, added = self.claims.T & (self.claims.sum(axis=0) == 1)[:, None], ((0, 0), (0, classes - len(self.suits)))
        return LineageMarkers(
            self.markers,
            centres,
            misnamed[:, None] == np.arange(len(KNOWN)),
            np.pad(self.suits.T, added, constant_values=True),
            np.pad(foreign, added),
            np.pad(heirs, added),
            is_measured & ~self.is_taught,
        )

    def misnamed(self, tissue: Sparse, genes: Sequence[str], groups: Array, called: Array) -> Array:
        """For each group of tissue cells: its lineage, if plain, untaught, and denied by most calls; else -1."""
        usable = np.flatnonzero(self.markers.any(axis=0))
        if not len(usable):
            return np.full(groups.max() + 1, -1)
        levels, lists = group_profiles(tissue, groups, groups.max() + 1)[0], map(np.flatnonzero, self.markers.T[usable])
        scores = np.zeros((len(levels), len(KNOWN)))
        scores[:, usable] = cluster_scores(levels, genes, [*lists], median_depth(tissue))[0]
        best = scores.argmax(axis=1)
        # The lineage of the type that they were called must be plainly the lesser, or they may hold spill-over.
        own = (scores[groups] * self.suits[called]).max(axis=1)
        is_denied = ~self.suits[called, best[groups]] & (
            own < np.minimum(SURE_SCORE, scores.max(axis=1)[groups] * 0.75)
        )
        is_plain = (scores.max(axis=1) >= SURE_SCORE) & (np.bincount(groups) >= FEWEST_IN_GROUP) & ~self.is_taught[best]
        return np.where(is_plain & (group_means(is_denied[:, None], groups)[:, 0] > 0.5), best, -1)


def check_reference(reference: Reference, genes: Sequence[str]) -> Checked:
    markers, codes, types = known_markers(genes), reference.codes, len(reference.types)
    used, claims = np.flatnonzero(markers.any(axis=1)), named_lineages(reference.types)
    counts, is_measured = reference.counts[:, used].toarray(), markers.any(axis=0)
    showing = group_means(counts @ markers[used] > 0, codes)
    levels = group_profiles(reference.counts, codes, types)[0] @ markers
    shows = (showing >= LEAST_SHOWING) & (levels >= LEAST_LEVEL * levels.max(axis=0))

    clear, is_judged = clear_lineages(counts, markers[used]), np.asarray((claims & is_measured).any(axis=1))
    is_stray = (clear >= 0) & is_judged[codes] & ~(claims @ KIN)[codes, clear]
    strays = (indicator(np.where(is_stray, codes, -1), types) @ np.eye(len(KNOWN))[clear]) / np.bincount(codes)[:, None]
    verdicts = {}
    for code in np.flatnonzero(is_judged):
        own, name = claims[code] & is_measured, reference.types[code]
        claimed, share = KNOWN[int((own * (1 + showing[code])).argmax())].name, showing[code, own].max()
        others = shows[code] & ~(claims[code] @ KIN) & (levels[code] >= 0.5 * levels.max(axis=0))
        if others.any() and not shows[code, own].any():
            other = KNOWN[int((others * showing[code]).argmax())].name
            verdicts[name] = (
                MISLABELLED,
                f"its cells in the reference show the markers of {other}, not of {claimed}, so none is called by it",
            )
            claims[code], is_stray[codes == code] = False, False
        elif (stray := strays[code].sum()) >= MIXED_SHARE:
            other = KNOWN[int(strays[code].argmax())].name
            verdicts[name] = MIXED, f"{stray:.0%} of its cells in the reference look like {other}, and were left out"
            shows[code] &= claims[code] @ KIN
        elif share < LEAST_SHOWING:
            verdicts[name] = WEAK, f"only {share:.0%} of its cells in the reference show any marker of {claimed}"
    is_mixed = np.array([verdicts.get(name, ("",))[0] == MIXED for name in reference.types])
    is_taught = shows[[verdicts.get(name, ("",))[0] != WEAK for name in reference.types]].any(axis=0)
    return Checked(markers, claims | shows, claims, is_taught, is_stray & is_mixed[codes], verdicts)
