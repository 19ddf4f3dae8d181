"""Counts with each batch's efficiency of each gene divided out."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from littoral_models.cells.groups import find_groups, group_profiles
from littoral_models.cells.platform import fit_platform
from littoral_models.cells.sample import FEWEST_CELLS, PILOT_CELLS
from littoral_models.numerics.arrays import Array, Counts, Sparse, block_of, sample_rows, shares_of, take
from littoral_models.numerics.spatial import section_rows

BATCH_CELLS = 1000
LARGEST_FOLD = 4.0
PRIOR_COUNTS = 30.0  # a gene with fewer in a batch is mostly left as it is


@dataclass(frozen=True)
class BatchCorrected:
    counts: Counts
    batches: Array
    factors: Array  # batches × genes

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape

    def __getitem__(self, rows: slice, /) -> Sparse:
        block = block_of(self.counts, rows)
        factors = self.factors[np.repeat(self.batches[rows], np.diff(block.indptr)), block.indices]
        return sparse.csr_matrix((block.data * factors, block.indices, block.indptr), block.shape)


def batch_corrected(counts: Counts, batches: Array, candidates: Array, seed: int) -> Counts:
    """Each batch is compared with the largest, like cells with like, so that a difference in make-up stays."""
    rng, groups = np.random.default_rng(seed), [candidates[own] for own in section_rows(batches[candidates])]
    groups = sorted((rows for rows in groups if len(rows) >= FEWEST_CELLS), key=len, reverse=True)
    if len(groups) < 2:
        return counts
    drawn = [sample_rows(rows, BATCH_CELLS if at else PILOT_CELLS, rng) for at, rows in enumerate(groups)]
    rows = np.sort(np.concatenate(drawn))
    sample, factors = take(counts, rows), np.ones((batches.max() + 2, counts.shape[1]), np.float32)
    main, *others = (sample[np.searchsorted(rows, own)] for own in drawn)
    codes = find_groups(main, rng, resolution=1.0)
    profiles = group_profiles(main, codes, codes.max() + 1)[0]
    for own, cells in zip(drawn[1:], others, strict=True):
        seen = np.asarray(cells.sum(axis=0)).ravel()
        logs = np.log(fit_platform(cells, profiles).efficiency)
        logs = (logs - shares_of(seen) @ logs) * seen / (seen + PRIOR_COUNTS)
        factors[batches[own[0]]] = np.exp(-logs).clip(1 / LARGEST_FOLD, LARGEST_FOLD)
    return BatchCorrected(counts, batches, factors)
