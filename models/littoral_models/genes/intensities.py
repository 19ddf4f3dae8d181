"""The one scaling of protein intensities. It frees them of their unit, and every step reads them through it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from littoral_models.numerics.arrays import Array, Counts, Sparse, block_of, take
from littoral_models.numerics.spatial import section_rows

BRIGHT = 0.99  # the quantile that measures a marker's staining
COFACTOR = 0.2  # asinh is linear below this share of it
MEASURED_CELLS, FEWEST_IN_BATCH = 200_000, 2000
# A batch that lacks a marker's cells has only noise to measure, so the marker stays this near the batch's others.
LARGEST_STAINING_RATIO = 3.0


@dataclass(frozen=True)
class ScaledIntensities:
    """Reads as a matrix of intensities without a unit, whose asinh is what a model should see."""

    intensities: Counts
    batches: Array  # each row's; -1 reads the last row of `scales`
    scales: Array  # (batches + 1) × markers: what an intensity is divided by
    usual: Array  # each marker's staining in the usual batch, which a frozen model keeps

    @property
    def shape(self) -> tuple[int, int]:
        return self.intensities.shape

    def __getitem__(self, rows: slice, /) -> Sparse:
        block = block_of(self.intensities, rows)
        scales = self.scales[np.repeat(self.batches[rows], np.diff(block.indptr)), block.indices]
        return sparse.csr_matrix((block.data / scales, block.indices, block.indptr), shape=block.shape)


def scale_intensities(intensities: Counts, batches: Array, usual: Array | None = None) -> ScaledIntensities:
    """`batches` codes each row's section or batch; rows coded -1 are not measured.

    `usual` is that of the data that a model learned from, with zero for a marker that it does not know. Given it, a
    batch's scales do not depend on the other batches.
    """
    bright = _brightness(intensities, batches)
    usual = np.ma.median(bright, axis=0).filled(0) if usual is None else usual  # type: ignore[no-untyped-call]
    ratios = bright / np.ma.masked_equal(usual, 0)
    unit = np.ma.median(ratios, axis=1).filled(1)[:, None]  # type: ignore[no-untyped-call]
    staining = np.clip((ratios / unit).filled(1), 1 / LARGEST_STAINING_RATIO, LARGEST_STAINING_RATIO)
    scales = np.where(usual > 0, usual * unit * staining, bright.filled(1))
    scales = COFACTOR * np.r_[scales, np.median(scales[np.unique(batches[batches >= 0])], axis=0, keepdims=True)]
    return ScaledIntensities(intensities, batches, scales.astype(np.float32), usual.astype(np.float32))


def _brightness(intensities: Counts, batches: Array) -> np.ma.MaskedArray:
    """Batches × markers, masked where a batch shows nothing of a marker."""
    groups = list(section_rows(batches))
    most = max(MEASURED_CELLS // len(groups), FEWEST_IN_BATCH)
    rows = np.sort(np.concatenate([own[:: 1 + (len(own) - 1) // most] for own in groups]))
    values, bright = take(intensities, rows), np.zeros((batches.max() + 1, intensities.shape[1]))
    for own in section_rows(batches[rows]):
        sizes = np.abs(values[own].toarray())
        high = np.quantile(sizes, BRIGHT, axis=0)
        bright[batches[rows[own[0]]]] = np.where(high > 0, high, sizes.max(axis=0))
    return np.ma.masked_array(bright, bright == 0)
