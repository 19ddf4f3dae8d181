"""Gaussian smoothing of values at scattered points, in time linear in the points whatever the bandwidth."""

import numpy as np
from scipy import ndimage, sparse

from littoral_models.numerics.arrays import Array, Sparse, indicator

MOST_PIXELS_PER_ROW = 64
TRUNCATE = 3.0  # standard deviations


class Raster:
    """A grid of square pixels over the points of one section."""

    def __init__(self, points: Array, sigma: float, pixels_per_sigma: int) -> None:
        # A stray row far from the tissue must not coarsen the grid.
        low, high = np.quantile(points, [0.001, 0.999], axis=0, method="nearest")
        points = np.clip(points, low - (high - low) / 4, high + (high - low) / 4)
        extent, most = np.ptp(points, axis=0), MOST_PIXELS_PER_ROW * len(points)
        self.side = float(max(sigma / pixels_per_sigma, np.sqrt(extent.prod() / most), extent.max() / most))
        self.origin = points.min(axis=0)
        self.sigma = sigma / self.side  # in pixels
        pixels = np.rint((points - self.origin) / self.side).astype(np.intp)
        self.shape = tuple(pixels.max(axis=0) + 1)
        self.pixels = np.ravel_multi_index(tuple(pixels.T), self.shape)
        self._binning = indicator(self.pixels, int(np.prod(self.shape)))

    def binned(self, values: Array) -> Array:
        """Width × height × columns: the sum of the rows in each pixel."""
        return np.asarray(self._binning @ values).reshape(*self.shape, -1)

    def _kernel(self, narrowing: float = 1.0) -> tuple[Array, Array]:
        reach = int(np.ceil(TRUNCATE * self.sigma))
        steps = np.arange(-reach, reach + 1)
        return steps, np.exp(-0.5 * (steps * narrowing / self.sigma) ** 2)

    def smoothed(self, values: Array) -> Array:
        """As `binned`, with every row weighted by a Gaussian of its distance, which is one at zero."""
        kernel = self._kernel()[1]
        across = ndimage.correlate1d(self.binned(values), kernel, axis=0, mode="constant")
        return np.asarray(ndimage.correlate1d(across, kernel, axis=1, mode="constant"))

    def lines(self, axis: int, narrowing: float = 1.0) -> Sparse:
        """Rows × pixels: the Gaussian along one axis. `lines(1) @ lines(0).T` smooths at the rows alone."""
        steps, kernel = self._kernel(narrowing)
        own = np.unravel_index(self.pixels, self.shape)[axis][:, None]
        is_inside = (steps >= -own) & (steps < self.shape[axis] - own)
        pixels = self.pixels[:, None] + is_inside * steps * (1 if axis else self.shape[1])
        parts = (is_inside * kernel.astype(np.float32)).ravel(), pixels.ravel(), np.arange(len(own) + 1) * len(steps)
        return sparse.csr_matrix(parts, self._binning.shape[::-1])

    def at_rows(self, grid: Array) -> Array:
        return np.asarray(grid.reshape(-1, *grid.shape[2:])[self.pixels])
