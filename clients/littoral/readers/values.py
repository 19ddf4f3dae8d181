"""What a matrix holds, judged by its values and never by the name of its slot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from littoral.readers import matrices
from littoral.readers.files import some
from littoral.store.dataset import Array, RowSlices, Sparse

COUNTS = "whole counts"
FRACTIONAL = "fractional counts"
LOGGED = "log-normalised values"
NORMALISED = "values normalised for depth"
SCALED = "scaled values, some of them negative"
NOT_FINITE = "missing or infinite values"
EMPTY = "only zeros"

SAMPLED_ROWS, RUNS, FEWEST_ROWS = 384, 4, 10
MOST_CHANNELS = 200
LARGEST_LOG = 21.0  # log2 of two million
WHOLE_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Judgement:
    kind: str
    where: str  # the sections that hold it, where they differ from the others
    sample: Sparse
    lacking: Array | None  # sections × features that are NaN throughout, as after an outer join

    def described(self, matrix: str) -> str:
        return f"{matrix} holds {self.kind}" + (f" in the section {self.where}" if self.where else "")

    @property
    def is_dense_panel(self) -> bool:
        return bool(self.sample.shape[1] <= MOST_CHANNELS and self.sample.nnz > 0.8 * np.prod(self.sample.shape))

    @property
    def looks_like_intensities(self) -> bool:
        """Few channels, with a signal in nearly every cell that is never zero or fades smoothly towards it."""
        if self.kind != FRACTIONAL or not self.is_dense_panel:
            return False
        filled = self.sample.nnz / np.prod(self.sample.shape)
        # The usual gene has few counts, so a high median is in a camera's unit, which has few small values.
        fades = np.mean(self.sample.data < 0.5) > 0.02 or np.median(self.sample.data) > 20
        return bool(filled > 0.999 or (filled > 0.9 and fades))


def sample_rows(codes: Array, most: int = SAMPLED_ROWS) -> Array:
    """About `most` rows of each section, in a few runs from all over it."""
    chosen, run = [], np.arange(most // RUNS)
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        starts = np.linspace(0, len(rows) - len(run), RUNS).astype(int)
        chosen.append(rows if len(rows) <= most else rows[(starts[:, None] + run).ravel()])
    return np.unique(np.concatenate(chosen))


def judge(counts: RowSlices, sections: pd.Categorical) -> Judgement:
    """Each section is judged on its own rows, and the matrix gets the worst verdict."""
    rows = sample_rows(np.asarray(sections.codes))
    sample, codes = matrices.keep_rows(counts, rows)[:], np.asarray(sections.codes)[rows]
    parts = [sample[codes == at] for at in range(len(sections.categories))] if codes.any() else [sample]
    lacking = None
    if len(parts) > 1 and np.isnan(sample.data).any():
        gaps = [np.bincount(part.indices[np.isnan(part.data)], minlength=part.shape[1]) for part in parts]
        lacking = np.array([gap == part.shape[0] for gap, part in zip(gaps, parts, strict=True)])
        parts = [part[:, ~columns] for part, columns in zip(parts, lacking, strict=True)]
    kinds = np.array([kind_of_values(part) for part in parts], object)
    for at, part in enumerate(parts):
        if kinds[at] == FRACTIONAL and COUNTS in kinds and part.max() < LARGEST_LOG:
            kinds[at] = LOGGED  # beside whole counts, small fractions are logs that the other signs missed
        elif kinds[at] in (LOGGED, NORMALISED) and FRACTIONAL in kinds and part.shape[0] < FEWEST_ROWS:
            kinds[at] = FRACTIONAL  # too few rows to differ from the others
    kind = next(each for each in (NOT_FINITE, SCALED, LOGGED, NORMALISED, FRACTIONAL, COUNTS, EMPTY) if each in kinds)
    return Judgement(kind, "" if (kinds == kind).all() else some(sections.categories[kinds == kind]), sample, lacking)


def kind_of_values(sample: Sparse) -> str:
    with np.errstate(invalid="ignore"):
        is_fraction = ~(np.abs(sample.data - sample.data.round()) < WHOLE_TOLERANCE)
    if not is_fraction.any() and sample.nnz and sample.data.min() >= 0 and sample.data.max() > 0.5:
        return NORMALISED if _is_rounded_rate(sample) else COUNTS
    if len(rows := np.unique(sample.tocoo().row[is_fraction])) >= FEWEST_ROWS:
        sample = sample[rows]  # whole rows beside them would hide what these are
    block = sample.astype(np.float64)
    block.eliminate_zeros()
    block = block[np.diff(block.indptr) > 0]
    values = block.data
    if not len(values):
        return EMPTY
    if not np.isfinite(values).all():
        return NOT_FINITE
    if values.min() < 0:
        return SCALED
    is_linear = _share_on_lattice(block) > 0.9
    if values.max() < LARGEST_LOG and not is_linear:
        for base in (np.e, 2, 10):
            unlogged = block.copy()
            unlogged.data = base**values - 1
            if _has_equal_totals(unlogged) or _share_on_lattice(unlogged) > 0.6:
                return LOGGED
    smallest = np.minimum.reduceat(values, block.indptr[:-1])
    if _has_equal_totals(block) or (is_linear and not _are_equal(smallest) and smallest.max() > 1):
        return NORMALISED
    return LOGGED if values.max() < LARGEST_LOG and _is_too_even_for_counts(block) else FRACTIONAL


def _is_rounded_rate(block: Sparse) -> bool:
    """Counts with many zeros have ones too. Counts per million have none, and rise in steps or add up alike."""
    sizes = np.diff(block.indptr)
    smallest = np.minimum.reduceat(block.data, block.indptr[:-1][sizes > 0])
    is_gapped = (smallest > 1.5) & (sizes[sizes > 0] < 0.9 * block.shape[1])
    if is_gapped.sum() < max(FEWEST_ROWS, len(smallest) / 4) or _are_equal(smallest):
        return False
    block = block[np.flatnonzero(sizes)[is_gapped]]
    totals = np.asarray(block.sum(axis=1)).ravel()
    return bool(
        np.median(np.abs(totals / np.median(totals) - 1)) < 0.05
        or (_share_on_lattice(block) > 0.8 and np.median(smallest) > 10)
    )


def _are_equal(values: np.ndarray) -> bool:
    return bool(np.quantile(np.abs(values / np.median(values) - 1), 0.9) < 1e-3)


def _has_equal_totals(block: Sparse) -> bool:
    return block.shape[0] > 2 and _are_equal(np.asarray(block.sum(axis=1)).ravel())


def _share_on_lattice(block: Sparse) -> float:
    """Counts times a factor for each row are whole multiples of the row's smallest value."""
    ratios = block.data / np.repeat(np.minimum.reduceat(block.data, block.indptr[:-1]), np.diff(block.indptr))
    ratios = ratios[(ratios > 1.2) & (ratios < 8.5)]
    return float(np.mean(np.abs(ratios / ratios.round() - 1) < 0.012)) if len(ratios) > 10 else 0.0  # room for rounding


def _is_too_even_for_counts(block: Sparse) -> bool:
    """Counts vary at least as a Poisson does. The logs of the commonest genes vary far less."""
    means = np.asarray(block.mean(axis=0)).ravel()
    common = block[:, np.argsort(-means)[: min(10, np.count_nonzero(means))]].toarray()
    return bool(np.median(common.var(axis=0) / common.mean(axis=0)) < 0.5)
