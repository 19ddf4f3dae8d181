"""Which differences between sections are technical.

An offset can be told from biology only between sections that hold the same pattern. A microarray core of one tissue
shares none with a core of another, and even its common cell types carry their surroundings' RNA.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from littoral_models.numerics.arrays import Array, group_means
from littoral_models.numerics.spatial import section_rows

RING = (7, 31)  # neighbours' ranks. Nearer cells share spilled RNA, in any tissue.
COMPARED_CELLS, COMPARED_TILE = 4000, 500
LEAST_SHARED = 0.6  # the RV coefficient of two sections' patterns
# A difference in make-up lies along axes on which cells vary this many times more than along a random one,
# and is at least this share of their variance there.
MAKE_UP_RATIO, MAKE_UP_SIZE = 2.0, 0.25


@dataclass(frozen=True)
class Design:
    """Codes from 0, for each node."""

    batches: Array  # sections, divided by the user's batches and at seams
    declared: Array  # the user's batches, whose differences are always technical
    kinds: Array  # sections of one kind are corrected towards one another

    @classmethod
    def of_one_kind(cls, batches: Array, declared: Array | None = None) -> "Design":
        alike = np.zeros_like(batches)
        return cls(batches, alike if declared is None else declared, alike)

    def of(self, nodes: Array) -> "Design":
        return Design(self.batches[nodes], self.declared[nodes], self.kinds[nodes])

    def biological(self, values: Array) -> Array:
        """For each node, how its kind of section differs from its declared batch."""
        within = values - group_means(values, self.declared)[self.declared]
        return np.asarray(group_means(within, self.kinds)[self.kinds])

    def technical(self, values: Array, prior: float = 0) -> Array:
        """For each node, its batch's mean less what is biological. `prior` cells with no offset join each batch."""
        if self.kinds.any():
            values = values - self.biological(values)
        return np.asarray(group_means(values, self.batches, prior)[self.batches])


def kinds_of_section(features: Array, positions: Array, sections: Array, design: Design) -> Array:
    """Equation 4. Sections are of one kind unless they differ more between than within, and share no pattern."""
    codes = np.unique(sections, return_inverse=True)[1]
    if not codes.any():
        return design.kinds
    patterns, sampled = [], []
    for rows in section_rows(codes):
        rows = rows[np.arange(len(rows)) // COMPARED_TILE % (1 + len(rows) // COMPARED_CELLS) == 0]
        patterns.append(_pattern(features[rows], positions[rows], design.batches[rows]))
        sampled.append(rows)
    nodes, within = np.concatenate(sampled), np.trace(patterns, axis1=1, axis2=2)
    between = replace(design, kinds=codes).of(nodes).biological(features[nodes])
    if (between**2).sum() <= within[codes[nodes]].sum():
        return design.kinds
    distances = np.nan_to_num(pdist(np.reshape(patterns, (len(patterns), -1)), "cosine"), nan=1)
    return np.asarray(fcluster(linkage(distances, "average"), 1 - LEAST_SHARED, "distance")[codes] - 1)


def _pattern(features: Array, positions: Array, batches: Array) -> Array:
    """The covariance between cells and a ring of their neighbours, which no batch's offset changes."""
    codes = np.unique(batches, return_inverse=True)[1]
    centred = features - group_means(features, codes)[codes]
    ring = cKDTree(positions, balanced_tree=False).query(positions, range(RING[0] + 1, RING[1] + 1))[1]
    padded = np.r_[centred, np.zeros_like(centred[:1])]  # for a section smaller than the ring
    product = centred.T @ padded[ring].mean(axis=1) / len(centred)
    return np.asarray((product + product.T) / 2)


def differ_in_make_up(scaled: Array, sections: Array, design: Design) -> bool:
    """Whether sections with no pattern inside hold different mixes of cells. `scaled` is cells × genes."""
    codes = np.unique(sections, return_inverse=True)[1]
    means = group_means(replace(design, kinds=codes).biological(scaled), codes)
    within, shares = scaled - group_means(scaled, design.batches)[design.batches], np.bincount(codes) / len(codes)
    between = shares @ (means**2).sum(axis=1)
    along = shares @ (within @ means.T).var(axis=0) / (between + 1e-12)
    return bool(along > MAKE_UP_RATIO * within.var(axis=0).mean() and between > MAKE_UP_SIZE * along)
