"""The geometry of rows in a section: how large to draw them, and the area that each one covers."""

from typing import Any

import numpy as np

from littoral.store.dataset import Array, Section

SPACING_SAMPLE = 64
# A tile ends about this many row spacings from its row, so that holes and edges stay empty.
REACH = 1.5
# Among scattered cells, an outline ignores gaps narrower than twice this, and islands of fewer rows than that.
WIDE_REACH, FEWEST_OUTLINED = 5, 6


def row_spacing(positions: Array) -> float:
    """The side of the square that a typical row has to itself."""
    distances = _neighbour_distances(positions)
    return float(np.median(distances[:, -1])) if len(distances) else 1.0


def _neighbour_distances(positions: Array) -> Array:
    """From each of a few rows to its four nearest. The farthest is repeated where there are fewer."""
    placed = positions[np.isfinite(positions).all(axis=1)]
    probes = placed[np.linspace(0, len(placed) - 1, min(len(placed), SPACING_SAMPLE)).astype(int)]
    x, y = placed.T.astype(float)
    found = []
    for probe_x, probe_y in probes:
        squares = (x - probe_x) ** 2 + (y - probe_y) ** 2
        squares = squares[squares > 0]
        if rank := min(4, len(squares)):
            found.append(np.pad(np.sort(np.partition(squares, rank - 1)[:rank]), (0, 4 - rank), "edge"))
    return np.sqrt(np.reshape(found, (-1, 4)))


def row_diameter(section: Section, positions: Array, spacing: float | None = None) -> float:
    """Give `spacing` where it is known, since measuring it takes many passes over the rows."""
    return section.spot_diameter or 0.9 * (spacing or row_spacing(positions))


def dot_diameter(positions: Array) -> float:
    """Of dots that nearly touch: for cells, and for spots too small to see at their true size."""
    return row_spacing(positions) * (0.96 if is_lattice(positions) else 0.8)


def is_lattice(positions: Array) -> bool:
    """Whether rows lie on a grid, where the first neighbour is about as far as the third."""
    distances = _neighbour_distances(positions)
    return bool(len(distances)) and float(np.median(distances[:, 0] / distances[:, 2])) > 0.85


def tessellate(positions: Array, reach: float = REACH) -> Any:
    """The Voronoi diagram of placed rows, followed by a ring of extra points that bounds the outer tiles."""
    from scipy.spatial import KDTree, Voronoi

    step = row_spacing(positions)
    occupied = np.unique(np.round(positions[:, 0] / step) + 1j * np.round(positions[:, 1] / step))
    for direction in (1, 1j):
        occupied = np.unique(occupied[:, None] + direction * np.arange(-int(reach + 2), int(reach + 2) + 1))
    fence = np.c_[occupied.real, occupied.imag] * step
    distances, _ = KDTree(positions).query(fence)
    points = np.r_[positions, fence[(distances > reach * step) & (distances < (reach + 2) * step)]]
    # On a grid four tiles meet at a point, which rounding turns into crossing edges.
    return Voronoi(points + np.random.default_rng(0).normal(0, 1e-4 * step, points.shape))


def outlines(positions: Array, codes: Array, reach: float = REACH) -> dict[int, Any]:
    """Each label's tiles merged into one shapely MultiPolygon. A negative code is no label."""
    import shapely
    from scipy.spatial import KDTree

    is_placed = np.isfinite(positions).all(axis=1)
    if not is_placed.any():
        return {}
    diagram = tessellate(positions[is_placed], reach)
    labels = np.full(len(diagram.points), -1)
    labels[: is_placed.sum()] = codes[is_placed]
    one_side, other_side = labels[diagram.ridge_points].T
    borders = diagram.vertices[np.array(diagram.ridge_vertices)[one_side != other_side]]
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(borders)))
    _, nearest = KDTree(diagram.points).query(shapely.get_coordinates(shapely.point_on_surface(faces)))
    owners = labels[nearest]
    return {int(code): shapely.multipolygons(faces[owners == code]) for code in np.unique(owners[owners >= 0])}


def borders(positions: Array, codes: Array) -> dict[int, list[Array]]:
    """Each label's outline as smooth lines, a little inside it so that its neighbour's line shows too."""
    import shapely

    spacing, is_grid = row_spacing(positions), is_lattice(positions)
    # Unlabelled rows are tissue too, and take part as label 0.
    shapes = outlines(positions, codes + 1, REACH if is_grid else WIDE_REACH)

    def grown(shape: Any, *steps: float) -> Any:
        for step in steps:
            shape = shapely.buffer(shape, step * spacing, quad_segs=3)
        return shape

    tissue = grown(shapely.union_all([*shapes.values()]), -0.3 if is_grid else 0.7 - WIDE_REACH / 2)
    steps = (0.3, -0.6, 0.22) if is_grid else (0.7, -1.3, 0.3)
    least_area = 0 if is_grid else FEWEST_OUTLINED * spacing**2
    lines = {}
    for code in shapes.keys() - {0}:
        rings = shapely.get_rings(shapely.get_parts(grown(shapes[code] & tissue, *steps)))
        lines[code - 1] = [shapely.get_coordinates(ring) for ring in rings if shapely.Polygon(ring).area > least_area]
    return lines
