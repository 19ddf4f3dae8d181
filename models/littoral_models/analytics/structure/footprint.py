"""The area that tissue covers, without its holes, and each row's part of it. See docs/methods/structures.md."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from littoral_models.analytics.neighbourhood.touching import cell_radius, on_grid
from littoral_models.analytics.tissue import Tissue
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

UM2_PER_MM2 = 1e6
HOLE_UM, HOLE_SPACINGS = 50.0, 2.0  # a gap is a hole where a circle of the larger radius fits
SPOT_SPACING_UM = 40.0  # on a grid at least this coarse, a row is a spot and stands for its tile
SPOT_HOLE_SPACINGS = 0.8  # so that one missing spot is a hole
PIXELS_PER_CELL, PIXELS_PER_SPOT = 2, 8  # across one spacing
MOST_PIXELS_PER_ROW, SPARE_PIXELS = 200, 250_000
FEWEST_ROWS = 4


class Footprint:
    """One section, or core, on a grid of pixels. Positions are in µm."""

    def __init__(self, points: Array, spacing: float) -> None:
        self.points, self.spacing = points, spacing
        self.is_spots = spacing >= SPOT_SPACING_UM and on_grid(points)
        hole = SPOT_HOLE_SPACINGS * spacing if self.is_spots else max(HOLE_UM, HOLE_SPACINGS * spacing)
        self.side = spacing / (PIXELS_PER_SPOT if self.is_spots else PIXELS_PER_CELL)
        while True:
            margin = int(hole / self.side) + 2
            places = np.rint(points / self.side).astype(np.int64)
            packed = np.c_[tuple(_packed(axis, 2 * margin) + margin for axis in places.T)]
            shape = tuple(packed.max(axis=0) + margin + 1)
            if np.prod(shape, dtype=float) <= MOST_PIXELS_PER_ROW * len(points) + SPARE_PIXELS:
                break
            self.side *= 1.5
        self.shifts = places - packed  # from a pixel near each row back to the section's own grid
        self.pixels = np.ravel_multi_index(tuple(packed.T), shape)
        row_at = np.full(shape, -1, np.int32)
        row_at.flat[self.pixels] = np.arange(len(points))
        self._sites = row_at.flat[self.pixels]  # one row stands for all that share its pixel
        # Equation 1. Distances between pixels' centres overstate those to a region's edge by about half a pixel.
        distances, nearest = ndimage.distance_transform_edt(row_at < 0, return_indices=True)
        depths = ndimage.distance_transform_edt(distances <= hole / self.side)
        self.mask = (depths > (hole - spacing / 2) / self.side + 0.25) | (row_at >= 0)
        self._owners = np.where(self.mask, row_at[tuple(nearest)], -1)

    def spread(self, values: Array) -> Array:
        """An image of the nearest row's value, which is zero outside the tissue."""
        means = ratio(np.bincount(self._sites, values, len(values)), self._sharers, 0)
        return np.asarray(np.append(means, 0).astype(np.float32)[self._owners])

    def at_rows(self, image: Array) -> Array:
        return np.asarray(image.ravel()[self.pixels])

    @cached_property
    def _sharers(self) -> Array:
        return np.bincount(self._sites, minlength=len(self._sites))

    @cached_property
    def areas(self) -> Array:
        """In µm²."""
        if self.is_spots:
            return np.asarray(_grid_tile(self.points) / self._sharers[self._sites])
        pixels = np.bincount(self._owners[self.mask], minlength=len(self._sites))
        return np.asarray(self.side**2 * pixels[self._sites] / self._sharers[self._sites])


@dataclass(frozen=True)
class Extent:
    """What each row adds to a density."""

    areas: Array  # in mm²; zero where the row has no place
    cells: Array  # one for a cell and zero for a row without area; NaN for a spot whose cells were not counted

    def cells_by(self, total: Callable[[Array], Array]) -> Array:
        """`total` sums values over groups of rows. Uncounted spots are taken to be like the rest of their group."""
        counted = total(self.areas * np.isfinite(self.cells))
        return np.asarray(total(np.nan_to_num(self.cells)) * ratio(total(self.areas), counted))


def footprints(tissue: Tissue) -> Iterator[tuple[Array, Footprint]]:
    """Each stratum of the tissue's `whole` that has an area, with its rows."""
    whole = tissue.whole
    for rows in whole.by_stratum(np.ones(len(whole.points), bool)):
        if len(rows) >= FEWEST_ROWS and (radius := cell_radius(whole.points[rows])):
            yield rows, Footprint(whole.points[rows], 2 * radius)


def extent_of(tissue: Tissue, densities: Array | None, laid: Iterable[tuple[Array, Footprint]] | None = None) -> Extent:
    """`densities` are each spot's cells per mm². Without them, a row is one cell unless it is on a grid of spots."""
    size = len(tissue.points)
    areas, are_spots = np.zeros((2, len(tissue.whole.points)))
    for rows, footprint in footprints(tissue) if laid is None else laid:
        areas[rows], are_spots[rows] = footprint.areas / UM2_PER_MM2, footprint.is_spots
    if tissue.omitted is not None:  # cells of the types that a subset left out lie in its tissue still
        heirs = tissue.extended(np.arange(size))[size:]
        areas += np.bincount(heirs, areas[size:] * tissue.omitted.others, len(areas))
    cells = np.where(are_spots[:size], np.nan, 1) if densities is None else densities * areas[:size]
    return Extent(areas[:size], np.where(areas[:size] > 0, cells, 0))


def _packed(places: Array, widest: int) -> Array:
    """With empty stretches cut short, so that a stray row or a distant piece costs no memory."""
    found, where = np.unique(places, return_inverse=True)
    return np.asarray(np.r_[0, np.minimum(np.diff(found), widest).cumsum()][where])


def _grid_tile(points: Array) -> float:
    """The area that a spot has to itself, on a square or a hexagonal grid."""
    points = np.unique(points, axis=0)
    probes = points[:: 1 + len(points) // 2000]
    nearest = cKDTree(points).query(probes, min(4, len(points)))[1][:, 1:]
    steps = (points[nearest] - probes[:, None]) @ np.array([1, 1j])
    # Of three neighbours one may lie straight opposite the first, and the middle of three spans is then still a tile.
    spans = np.abs((steps * np.roll(steps, 1, axis=1).conj()).imag)
    return float(np.median(np.median(spans, axis=1)))
