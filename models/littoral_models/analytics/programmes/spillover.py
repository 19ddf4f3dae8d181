"""Spill-over between cells as a covariate of a comparison. The equations are in docs/methods/differences.md."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.analytics.programmes.inputs import Expression, Spillover
from littoral_models.analytics.strata import crossed
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.spatial import neighbour_graph
from littoral_models.numerics.statistics import ratio

# A gene may spill over at this many times the rate that the model of all genes gives it.
MOST_MOBILITY = 2.0
# At most this share of the counts of a cell that other types surround is theirs.
MOST_FOREIGN = 0.5
MOST_GLARE = 1.0  # a membrane that two cells share can be as bright in the one as in the other
TOUCHING_CELLS = 6


@dataclass(frozen=True)
class Covariate:
    """The counts that other cells would have given each unit. The slope on them lies between zero and `most`."""

    counts: Array  # units × genes
    most: float
    dilutes: bool = True  # as foreign counts do a cell's own


def modelled(spillover: Spillover, members: Sparse, totals: Array) -> Covariate:
    """By each cell's sources. `members` is units × rows."""
    return Covariate(members.multiply(totals).astype(np.float32) @ spillover.shares @ spillover.profiles, MOST_MOBILITY)


@dataclass(frozen=True)
class Surroundings:
    """What the touching cells of other types really hold, which may differ between places though their types do not."""

    examples: Array  # one row of each group: the tested cells of a label in a stratum
    counts: Array  # groups × genes
    totals: Array  # of all touching cells
    is_counts: bool

    @staticmethod
    def of(data: Expression, labels: Array, focal: Array) -> "Surroundings":
        positions = np.full((len(labels), 2), np.nan) if data.positions is None else data.positions
        placed = np.where(np.isfinite(positions).all(axis=1), data.sections, -1)
        _, examples, groups = np.unique(crossed(data.strata, [labels]), return_index=True, return_inverse=True)
        members = indicator(np.where(labels >= 0, groups, -1), len(examples))
        touching = members @ neighbour_graph(positions, placed, TOUCHING_CELLS)
        return Surroundings(
            examples, data.sums(touching.multiply(~focal)).toarray(), touching @ data.totals, data.is_counts
        )

    def covariate(self, sides: Array, unit_sides: Array, exposure: Array) -> Covariate:
        members = indicator(sides[self.examples], 2)
        rates = ratio(members @ self.counts, (members @ self.totals)[:, None], 0)
        return Covariate(
            exposure[:, None] * rates[unit_sides], MOST_FOREIGN if self.is_counts else MOST_GLARE, self.is_counts
        )


def less_spillover(
    counts: Array, exposure: Array, strata: Array, contrasts: Array, covariates: Sequence[Covariate]
) -> Array:
    """The units' counts, moved as far towards no difference as any one covariate can move them.

    `contrasts` turn units' counts into differences of rates. Each stratum keeps its total, and with it its noise.
    """
    members, gaps = indicator(strata, strata.max() + 1), contrasts @ counts
    within, is_seen = ratio(exposure, (members @ exposure)[strata], 0)[:, None], (members @ counts > 0)[strata]
    best, least = counts, (gaps**2).sum(axis=0)
    for covariate in covariates:
        own = np.maximum(counts.sum(axis=0) - covariate.counts.sum(axis=0), 0) * covariate.dilutes
        shift = covariate.counts - np.outer(covariate.counts.sum(axis=1), own / max(own.sum(), 1))
        shift = (shift - within * (members @ shift)[strata]) * is_seen
        moved = contrasts @ shift
        slope = ratio((gaps * moved).sum(axis=0), (moved**2).sum(axis=0), 0).clip(0, covariate.most)
        left = ((gaps - slope * moved) ** 2).sum(axis=0)
        best, least = np.where(left < least, counts - slope * shift, best), np.minimum(left, least)
    return np.asarray(best, counts.dtype)
