"""Which rows touch: spots that are next to each other on their grid, and cells whose Voronoi tiles share an edge."""

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay, cKDTree

from littoral_models.analytics.tissue import Tissue
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse
from littoral_models.numerics.spatial import radius_graph, section_rows

# Tiles end this many cell radii from their centre, so that none spans a hole or reaches another core.
TILE_RADII = 2.5
# On a grid, most rows' first and third neighbours are equally far, to within this share.
GRID_TOLERANCE = 0.15
PROBES = 5000


def cell_radius(points: Array) -> float:
    """Half the usual distance between rows that touch, which is about that to the third nearest."""
    reach = _nearest(points)[:, -1]
    return float(np.median(reach[reach > 0]) / 2) if (reach > 0).any() else 0.0


def section_radii(tissue: Tissue) -> Array:
    """The cell radius of each section that has one."""
    radii = [cell_radius(tissue.whole.points[rows]) for rows in section_rows(tissue.whole.placed)]
    if not any(radii):
        raise InputError("NO_POSITIONS", "No section has two rows at different positions. Check the coordinates.")
    return np.array([radius for radius in radii if radius])


def touching_graph(tissue: Tissue, longest: float | None = None, monitor: Monitor = SILENT) -> Sparse:
    """A symmetric 0/1 matrix without self-pairs. No edge joins two sections, nor rows further apart than `longest`."""
    if tissue.omitted is not None:
        return touching_graph(tissue.whole, longest, monitor)[: len(tissue.points), : len(tissue.points)]
    edges = [np.empty((0, 2), np.int32)]
    for done, rows in enumerate(section_rows(tissue.placed)):
        monitor.report("Finding neighbours", done, len(tissue.sections))
        points = tissue.points[rows]
        if len(rows) < 4 or on_grid(points):
            pairs = np.transpose(radius_graph(points, np.zeros(len(rows), int)).nonzero())
        else:
            pairs = _sides(_triangles(points))
        lengths = np.hypot(*(points[pairs[:, 0]] - points[pairs[:, 1]]).T)
        edges.append(rows[pairs[lengths <= (longest or 2 * TILE_RADII * cell_radius(points))]].astype(np.int32))
    ends = np.concatenate(edges).T
    directed = sparse.csr_matrix((np.ones(ends.shape[1], bool), ends), (len(tissue.points),) * 2)
    return (directed + directed.T).astype(np.float32)


def tile_areas(tissue: Tissue, longest: float | None = None) -> Array:
    """The area of each row's Voronoi tile, within half of `longest` of its centre. NaN where it has no position."""
    if tissue.omitted is not None:
        return tile_areas(tissue.whole, longest)[: len(tissue.points)]
    areas = np.full(len(tissue.points), np.nan)
    for rows in section_rows(tissue.placed):
        points = tissue.points[rows].astype(np.float64)
        reach = longest / 2 if longest else TILE_RADII * cell_radius(points)
        areas[rows] = np.pi * reach**2 - (_cut_away(points, reach) if len(rows) > 3 else 0)
    return np.asarray(np.maximum(areas, 0))


def _cut_away(points: Array, reach: float) -> Array:
    """How much of a disc around each point lies beyond the bisectors with its Delaunay neighbours."""
    triangles = _triangles(points)
    sides, opposite = _sides(triangles), np.roll(triangles, -2, axis=1).ravel()
    plane = points @ np.array([1, 1j])
    first, second = (plane[sides] - plane[opposite, None]).T
    # Seen from a side's end, the triangle's part of the bisector spans this angle; beyond the hull it never ends.
    spans = np.pi / 2 - np.abs(np.angle(first * second.conj()))
    _, where, uses = np.unique(np.sort(sides) @ np.array([len(points), 1]), return_index=True, return_counts=True)
    sides, spans = np.r_[sides, sides[where[uses == 1]]], np.r_[spans, np.full((uses == 1).sum(), np.pi / 2)]
    half = np.abs(plane[sides[:, 0]] - plane[sides[:, 1]]) / 2
    inside = np.minimum(np.abs(spans), np.arccos(np.minimum(half / max(reach, 1e-12), 1)))
    cuts = np.sign(spans) * (reach**2 * inside - half**2 * np.tan(inside)) / 2
    return np.bincount(sides.ravel(), np.repeat(cuts, 2), len(points))


def _triangles(points: Array) -> Array:
    """A slight, fixed jitter gives repeated and collinear points their triangles too."""
    jitter = np.random.default_rng(0).normal(0, 1e-5 * (cell_radius(points) or 1), points.shape)
    return np.asarray(Delaunay(points - points.mean(axis=0) + jitter, qhull_options="Qbb Qc Qz Q12 Q5").simplices)


def _sides(triangles: Array) -> Array:
    return np.asarray(np.c_[triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()])


def on_grid(points: Array) -> bool:
    nearest = _nearest(points)
    return bool(np.median(nearest[:, 0]) > (1 - GRID_TOLERANCE) * np.median(nearest[:, -1]))


def _nearest(points: Array) -> Array:
    """Some rows' distances to their three nearest neighbours."""
    if len(points) < 2:
        return np.zeros((1, 1))
    probes = points[:: max(1, len(points) // PROBES)]
    return np.asarray(cKDTree(points, balanced_tree=False).query(probes, min(4, len(points)))[0][:, 1:])
