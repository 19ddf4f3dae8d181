"""What chance alone gives in a tissue whose neighbouring rows resemble each other.

Shuffling labels treats every row as a replicate, and so finds an association between any two smooth patterns. The
tests here start from the moments of the shuffle and widen them by the two variables' correlograms (Clifford,
Richardson and Hémon 1989). That needs no draws, suits any outline of tissue and takes one FFT per variable.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy import fft, sparse

from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.statistics import ratio, skewed_tail

BINS_PER_ROW = 1.5
RING_GROWTH = 1.35
SECTORS = 8  # of each half ring: layers resemble themselves much further along than across
EXACT_OFFSETS = 256  # bins
VALUES_AT_ONCE = 2_000_000
CACHED_VALUES = 100_000  # few enough to stay in the cache
MOST_ABSORBED = 0.8  # of the smooth variation, by the fitted means
# Sums of squares below this share of a variable's own scale are rounding error.
NO_VARIATION = 1e-10


@dataclass(frozen=True)
class Statistic:
    """Statistics' excess over their null means, and the nulls' moments. Independent sections add with `+`."""

    excess: Array
    variance: Array
    third_moment: Array
    satterthwaite: Array  # the estimated part of the variance, squared, over its degrees of freedom
    shuffled_variance: Array  # what a plain shuffle would give

    @staticmethod
    def none(*shape: int) -> "Statistic":
        return Statistic(*(np.zeros(shape) for _ in fields(Statistic)))

    @staticmethod
    def joined(parts: Sequence["Statistic"]) -> "Statistic":
        """Side by side, along the last axis."""
        return Statistic(
            *(np.concatenate([getattr(each, part.name) for each in parts], -1) for part in fields(Statistic))
        )

    def __add__(self, other: "Statistic") -> "Statistic":
        return Statistic(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))

    def __getitem__(self, index: tuple[Array | slice | int, ...]) -> "Statistic":
        return Statistic(*(getattr(self, part.name)[index] for part in fields(self)))

    def __mul__(self, scale: Array | float) -> "Statistic":
        powers = (1, 2, 3, 4, 2)
        return Statistic(*(getattr(self, part.name) * scale**n for part, n in zip(fields(self), powers, strict=True)))

    @property
    def z(self) -> Array:
        """The normal deviate with the tail of Student's t. NaN where nothing could vary."""
        t = ratio(self.excess, np.sqrt(self.variance))
        freedom = np.clip(ratio(self.variance**2, self.satterthwaite, 1e6), 1, 1e6)
        # Wallace's (1959) transform, which stays finite where the tail itself would underflow.
        return np.asarray(
            np.sign(t) * (8 * freedom + 1) / (8 * freedom + 3) * np.sqrt(freedom * np.log1p(t**2 / freedom))
        )

    @property
    def inflation(self) -> Array:
        """How many rows carry the information of one independent row."""
        return ratio(self.variance, self.shuffled_variance)

    def p_greater(self) -> Array:
        return skewed_tail(self.z, ratio(self.third_moment, self.variance**1.5, 0))


class DistanceClasses:
    """Sums over the pairs of rows of one section, by distance and direction, without visiting the pairs."""

    def __init__(self, positions: Array, bins_per_row: float = BINS_PER_ROW, sectors: int = SECTORS) -> None:
        rows = len(positions)
        # A stray row far from the tissue must not coarsen the grid.
        inside = np.clip(positions, *np.quantile(positions, [0.001, 0.999], axis=0, method="nearest"))
        extent = np.ptp(inside, axis=0).astype(np.float64)
        side = max(np.sqrt(extent.prod() / (bins_per_row * rows)), extent.max() / rows) or 1.0
        bins = ((inside - inside.min(axis=0)) / side).astype(np.intp)
        self._grid = tuple(bins.max(axis=0) + 1)
        # In a large grid, offsets past half its length wrap round, which only mixes the outermost rings.
        exact = [min(int(length) - 1, max(int(length) // 2, EXACT_OFFSETS)) for length in self._grid]
        self._padded = tuple(fft.next_fast_len(int(size), real=True) for size in np.add(self._grid, exact))
        self._binning = indicator(bins[:, 0] * self._grid[1] + bins[:, 1], int(np.prod(self._grid)))
        across, down = (fft.fftfreq(length, 1 / length) for length in self._padded)
        distance = np.hypot(across[:, None], down).ravel()
        ring = np.where(distance > 0, 1 + np.log(np.maximum(distance, 1)) // np.log(RING_GROWTH), 0).astype(np.intp)
        sector = np.rint(np.arctan2(across[:, None], down).ravel() * sectors / np.pi).astype(np.intp) % sectors
        # Pairs over half the tissue apart are few, and would only add noise to the directions.
        sector *= distance <= max(self._grid) / 2
        self._rings = indicator(ring * sectors + sector, (ring.max() + 1) * sectors)
        pairs = np.rint(self._all_sums(np.ones((rows, 1)))[0])
        self._occupied = pairs > 0
        self.pairs = pairs[self._occupied]

    def correlogram(self, centred: Array) -> Array:
        """Columns × rings: the mean product of two different rows."""
        step = max(1, CACHED_VALUES // int(np.prod(self._padded)))
        columns = range(0, centred.shape[1], step)
        sums = np.concatenate([self._all_sums(centred[:, start : start + step]) for start in columns])
        return np.asarray(sums[:, self._occupied] / self.pairs)

    def _all_sums(self, values: Array) -> Array:
        grids = np.ascontiguousarray((self._binning @ values).T).reshape(-1, *self._grid)
        spectrum = fft.fft(fft.rfft(grids, self._padded[1]), self._padded[0], axis=1, overwrite_x=True)
        products = fft.irfft2(spectrum.real**2 + spectrum.imag**2, self._padded).reshape(len(grids), -1)
        products[:, 0] -= np.einsum("ij,ij->j", values, values, dtype=np.float64)
        return np.stack([self._rings @ product for product in products]).astype(np.float64)


def centre(values: Array) -> Array:
    """Columns less their means, as float32. A column that is constant but for rounding becomes exactly zero."""
    mean = values.mean(axis=0, dtype=np.float64)
    centred = np.asarray(values - mean.astype(values.dtype if values.dtype.kind == "f" else np.float32), np.float32)
    centred[:, moments(centred, 2)[0] <= NO_VARIATION * mean**2] = 0
    return centred


def correlation_statistic(positions: Array | DistanceClasses, x: Array, y: Array) -> Statistic:
    """For one section: do the columns of `x` and of `y` rise together? The statistic is the sum of centred products."""
    rows = len(x)
    if rows < 4:
        return Statistic.none(x.shape[1], y.shape[1])
    x, y = centre(x), centre(y)
    rings = positions if isinstance(positions, DistanceClasses) else DistanceClasses(positions)
    products = (x.T @ y).astype(np.float64)
    second, third = map(np.outer, moments(x, 3), moments(y, 3))
    squares = second * rows**2
    shuffled = squares / (rows - 1)
    shared = (rings.correlogram(x) * rings.pairs) @ rings.correlogram(y).T
    inflation = np.clip(1 + ratio(shared, shuffled, 0), 1, (rows - 1) / 2)
    # Dutilleul's (1993) t: the correlation, as if it came from so many independent rows.
    freedom = (rows - 1) / inflation - 1
    variance = np.maximum(squares - products**2, NO_VARIATION * squares) / freedom
    skewness = ratio(rows * third, shuffled**1.5, 0) * np.sqrt(inflation)
    return Statistic(products, variance, skewness * variance**1.5, variance**2 / freedom, shuffled)


def group_statistic(positions: Array | None, codes: Array, groups: int, values: Array | Sparse) -> Statistic:
    """For one section: is each column higher in each group (coded from 0) than elsewhere? Groups × columns.

    The statistic is the group's sum of centred values. Smoothness is judged from what the groups leave unexplained,
    so a true difference does not count against itself. With no positions, rows are taken to be independent.
    """
    rows, columns = values.shape
    members = indicator(codes, groups)
    sizes = np.bincount(codes, minlength=groups)
    if np.count_nonzero(sizes) < 2 or not columns:
        return Statistic.none(groups, columns)
    rings = None if positions is None else DistanceClasses(positions, sectors=1)
    layout = rings.correlogram(centre(members.T.toarray())) if rings else np.empty(0)
    share = (sizes / rows)[:, None]
    squares = rows * share * (1 - share)
    by_column: Sparse = sparse.csc_matrix(values) if sparse.issparse(values) else values
    step = max(1, VALUES_AT_ONCE // rows)
    parts = []
    for start in range(0, columns, step):
        block = by_column[:, start : start + step]
        centred = centre(block.toarray() if sparse.issparse(block) else block)
        sums, (second, third) = members @ centred, moments(centred, 3)
        shuffled = squares * rows / (rows - 1) * second
        added = satterthwaite = np.zeros_like(shuffled)
        if rings:
            residuals = centred - ratio(sums, sizes[:, None], 0).astype(np.float32)[codes]
            added, satterthwaite = _added_variance(layout, rings.correlogram(residuals), rings.pairs, sizes)
        third = squares * (1 - 2 * share) * third * ratio(shuffled + added, shuffled, 0) ** 2
        parts.append(Statistic(sums.astype(np.float64), shuffled + added, third, satterthwaite, shuffled))
    return Statistic.joined(parts)


def _added_variance(layout: Array, correlogram: Array, pairs: Array, sizes: Array) -> tuple[Array, Array]:
    """Groups × columns: what smooth residuals add to the variance of a group's sum, and its Satterthwaite term."""
    rows = sizes.sum()
    smooth = _isotonic(correlogram, pairs)
    added = np.maximum((layout * pairs) @ smooth.T, 0)
    height = rows * smooth[:, 0]
    # The fitted means, the overall one included, absorb part of the smooth variation.
    absorbed = ratio(ratio(added, sizes[:, None], 0).sum(axis=0) + smooth @ pairs / rows, height, 0)
    left = 1 - np.minimum(absorbed, MOST_ABSORBED)
    added /= left**3
    # That estimate rests on no more independent patches than either the groups or the values form.
    of_groups = ratio((sizes * (1 - sizes / rows)) ** 2, layout**2 @ pairs, rows)
    patches = np.minimum(ratio(height**2, smooth**2 @ pairs, 1), of_groups[:, None])
    return added, added**2 / np.maximum(patches * left - 1, 1)


def _isotonic(correlogram: Array, pairs: Array) -> Array:
    """The nearest curves that never rise with distance nor fall below zero (isotonic regression)."""
    from scipy.optimize import isotonic_regression

    return np.maximum([isotonic_regression(curve, weights=pairs, increasing=False).x for curve in correlogram], 0)


def moments(centred: Array, highest: int) -> Array:
    """Powers × columns: the means of each power from the second to the `highest`, by blocks that stay in the cache."""
    sums, step = np.zeros((highest - 1, centred.shape[1])), max(CACHED_VALUES // max(centred.shape[1], 1), 1)
    for start in range(0, len(centred), step):
        power = block = centred[start : start + step]
        for total in sums:
            power = power * block
            total += power.sum(axis=0, dtype=np.float64)
    return np.asarray(sums / len(centred))
