"""Find the groups of tissue cells that no type of the reference explains: equation 7 of docs/methods/cells.md.

One cell holds too few counts to tell; a group's summed counts are enough.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.atlas.lineages import FEWEST_GENES, SURE, lineages_of_profiles
from littoral_models.cells.classifier import damped
from littoral_models.cells.groups import group_profiles
from littoral_models.cells.learning import EPITHELIAL, class_profiles
from littoral_models.cells.platform import Platform
from littoral_models.cells.reference import Reference, redrawn
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, Sparse, indicator, shares_of

ROUNDS = 12
# How far a gene's log efficiency varies between types of cell.
TYPE_VARIANCE = 0.3**2
LEAST_MISFIT = 0.015  # so that a perfect reference does not make every small difference count
MISFIT_FOLD, DRAWN_MISFIT_FOLD = 2.0, 5.0  # over the tissue's usual misfit
LEAST_OVERLAP, USUAL_OVERLAP, LEAST_MARKER = 0.05, 0.5, 0.2
FEWEST_IN_GROUP = 15
ENOUGH_CELLS = 30  # a reference type with fewer fits its own cells badly too
# Each clone of plasma cells has its own immunoglobulins, and they are most of its RNA.
CLONAL = re.compile(r"IG[HKL][ACDEGJMV].*", re.IGNORECASE)


@dataclass(frozen=True)
class Novelty:
    is_foreign: Array  # for each group
    usual_misfit: float


def find_foreign(
    tissue: Sparse,
    groups: Array,
    called: Array,
    reference: Reference,
    platform: Platform,
    lineages: tuple[Sequence[str], Sequence[str]],
    rng: np.random.Generator,
) -> Novelty:
    """`called` is each tissue cell's type if none were missing. `lineages` holds the genes, and the types' lineages."""
    genes, known = lineages
    kept = np.array([not CLONAL.fullmatch(gene) for gene in genes])
    tissue, reference = tissue[:, kept], replace(reference, counts=reference.counts[:, kept])
    platform = replace(platform, efficiency=platform.efficiency[kept], background=shares_of(platform.background[kept]))
    sizes, types = np.bincount(groups), len(reference.types)
    profiles, depths = group_profiles(reference.counts, reference.codes, types)
    seen, seen_depths = group_profiles(tissue, groups, len(sizes))
    platform = _without_foreign_genes(seen, seen_depths, profiles, depths, platform)
    expected = shares_of(profiles * platform.efficiency)
    nearest = (indicator(groups, len(sizes)) @ np.eye(types)[called]).argmax(axis=1)

    misfit = _mixture_misfit(seen, seen_depths, expected)
    usual = float(np.percentile(misfit[groups], 35)) + LEAST_MISFIT
    overlap = _reference_overlap(tissue, groups, called, reference, platform, rng)[np.arange(len(sizes)), nearest]
    is_unvisited = (overlap < LEAST_OVERLAP) & (np.bincount(reference.codes)[nearest] >= ENOUGH_CELLS)
    # A varied type has corners that lack one of its genes, but then its reference cells lie there too.
    lacks_marker = _weakest_marker(seen, seen_depths, nearest, reference, expected) < LEAST_MARKER
    lacks_marker &= overlap < USUAL_OVERLAP
    # On a small panel either sign alone can be the platform's doing.
    signs = is_unvisited.astype(int) + lacks_marker >= 1 + (len(genes) < FEWEST_GENES)
    is_odd = (misfit > MISFIT_FOLD * usual) & signs & (sizes >= FEWEST_IN_GROUP)
    if reference.is_drawn:  # its cells lack the variety of real ones, so only a gross misfit tells
        is_odd &= misfit > DRAWN_MISFIT_FOLD * usual
    # Across platforms everything fits badly, but a lineage that the reference lacks altogether still shows.
    own = lineages_of_profiles(np.array(genes)[kept].tolist(), seen, SURE)
    # Tumours differ between patients as much as types do.
    is_odd &= (own != EPITHELIAL) | (np.array(known)[nearest] != EPITHELIAL)
    is_missing = (own != "") & ~np.isin(own, known) & (np.array(known)[nearest] != "")
    return Novelty(is_odd | is_missing, usual)


def _mixture_misfit(seen: Array, seen_depths: Array, expected: Array) -> Array:
    """For each group, the squared Hellinger distance to its best mixture of the types, less what sampling gives."""
    amounts = np.ones((len(seen), len(expected)))
    for _ in range(50):
        amounts *= seen / (amounts @ expected) @ expected.T
    mixed = amounts @ expected
    return np.asarray(np.maximum(2 - 2 * np.sqrt(seen * mixed).sum(axis=1) - _root_noise(mixed, seen_depths).sum(1), 0))


def _reference_overlap(
    tissue: Sparse, groups: Array, called: Array, reference: Reference, platform: Platform, rng: np.random.Generator
) -> Array:
    """Groups × types: the share of the type's reference cells that fall in the group, over that of its tissue cells."""
    dense, types = tissue.toarray(), len(reference.types)
    logs = np.log(class_profiles(dense, groups, groups.max() + 1)).T

    def spread(places: Sparse, codes: Array) -> Array:
        return shares_of((places @ np.eye(types)[codes]).T).T + 0.005

    counts, codes = redrawn(reference, platform.efficiency, float(np.median(row_totals(tissue))), rng)
    theirs, ours = (indicator((damped(each) @ logs).argmax(axis=1), logs.shape[1]) for each in (counts, dense))
    return np.asarray(spread(theirs, codes) / spread(ours, called))


def _weakest_marker(seen: Array, seen_depths: Array, nearest: Array, reference: Reference, expected: Array) -> Array:
    """For each group, its lowest level of a gene that nearly all of its type's cells show, over the best group's."""
    members = indicator(reference.codes, len(expected))
    detected = (members @ (reference.counts > 0)).toarray() / np.bincount(reference.codes)[:, None]
    weakest = np.ones(len(seen))
    for code in np.unique(nearest):
        others = np.quantile(np.delete(expected, code, axis=0), 0.8, axis=0)
        merit = (detected[code] * np.maximum(1 - others / expected[code], 0)) ** 2
        core = np.argsort(-merit)[:10]
        core, own = core[merit[core] >= 0.6 * merit.max()], nearest == code
        levels, depths = seen[own][:, core], seen_depths[own, None]
        best = np.minimum(levels.max(axis=0), 2 * expected[code, core])
        ratios = np.minimum((levels * depths + 3) / (best * depths + 3), 1)
        weakest[own] = (ratios ** (detected[code, core] ** 3)).min(axis=1)
    return weakest


def _root_noise(profiles: Array, depths: Array) -> Array:
    """The sampling variance of the square root of each share."""
    return np.asarray(np.minimum(profiles, 0.25 / depths[:, None]))


def _misfits(seen: Array, seen_depths: Array, expected: Array, depths: Array) -> Array:
    """Groups × types: squared distances between the square roots of shares, less what sampling alone would give."""
    distances = 2 - 2 * np.sqrt(seen) @ np.sqrt(expected).T
    noise = np.array([_root_noise(expected, np.array([depth])).sum(axis=1) for depth in seen_depths])
    return np.asarray(np.maximum(distances - noise - _root_noise(expected, depths).sum(axis=1), 0))


def _without_foreign_genes(
    seen: Array, seen_depths: Array, profiles: Array, depths: Array, platform: Platform
) -> Platform:
    """Estimate efficiencies again, from the groups that fit well and with one vote for each type.

    The first estimate explains a missing type's markers away as genes that the platform reads very well.
    """
    logged = np.log(platform.efficiency)
    spread = max(1.48 * float(np.median(np.abs(logged))), 0.1)
    logged = np.clip(logged, -2 * spread, 2 * spread)
    for _ in range(ROUNDS):
        expected = replace(platform, efficiency=np.exp(logged)).expected(profiles)
        misfits = _misfits(seen, seen_depths, expected, depths) + 0.005
        nearest, misfit = misfits.argmin(axis=1), misfits.min(axis=1)
        fitted = expected[nearest] * seen_depths[:, None] + 1
        residuals = np.log((seen * seen_depths[:, None] + 1) / fitted)
        variances = TYPE_VARIANCE + 1 / fitted + 1 / (profiles * depths[:, None] + 1)[nearest]
        slopes = 1 - platform.spill * platform.background / expected[nearest]
        votes = misfit**-2 / np.bincount(nearest, misfit**-2)[nearest] * np.minimum(1, np.median(misfit) / misfit) ** 2
        weights = votes[:, None] * slopes / (variances + residuals**2 / 2)
        pull = (weights * residuals).sum(axis=0) - logged / spread**2
        logged = logged + pull / ((weights * slopes).sum(axis=0) + spread**-2)
        logged -= np.median(logged)
    return replace(platform, efficiency=np.exp(logged))
