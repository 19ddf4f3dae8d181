"""Who is next to whom. Every graph is built one section at a time, so no edge can join two."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from littoral_models.numerics.arrays import Array, Sparse

# An edge this many times the usual reach of the k-th neighbour would cross a hole or join two cores.
LONGEST_EDGE = 2.0
# Just above the spacing of a square or hexagonal grid, and below the square's diagonal.
TOUCHING = 1.3


def section_rows(sections: Array) -> Iterator[Array]:
    """The row positions of each section in turn. Rows coded -1 belong to none."""
    order = np.argsort(sections, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(sections[order])) + 1):
        if len(rows) and sections[rows[0]] >= 0:
            yield rows


def spacing(positions: Array) -> float:
    """The usual distance from a row to its nearest neighbour within one section; zero when there is none."""
    probes = positions[:: max(1, len(positions) // 5000)]
    nearest = cKDTree(positions, balanced_tree=False).query(probes, 2)[0][:, 1]
    nearest = nearest[np.isfinite(nearest) & (nearest > 0)]
    return float(np.median(nearest)) if len(nearest) else 0.0


def nearest_rows(positions: Array, sections: Array, places: Array, place_sections: Array) -> Array:
    """For each place, the nearest row of its section; -1 if it has none."""
    nearest, rows_of = np.full(len(places), -1), {sections[rows[0]]: rows for rows in section_rows(sections)}
    for asked in section_rows(place_sections):
        if (rows := rows_of.get(place_sections[asked[0]])) is not None:
            nearest[asked] = rows[cKDTree(positions[rows], balanced_tree=False).query(places[asked])[1]]
    return nearest


def neighbour_graph(positions: Array, sections: Array, neighbours: int, longest: float | None = None) -> Sparse:
    """The union of each row's nearest neighbours, as a symmetric 0/1 matrix without self-pairs."""
    pairs = []
    for rows in section_rows(sections):
        if len(rows) < 2:
            continue
        points = positions[rows]
        distances, found = cKDTree(points, balanced_tree=False).query(points, min(neighbours + 1, len(rows)))
        cap = LONGEST_EDGE * np.median(distances[:, -1]) if longest is None else longest
        source, place = np.nonzero((distances <= cap) & (found != np.arange(len(rows))[:, None]))
        pairs.append(rows[np.c_[source, found[source, place]]].astype(np.int32))
    return _symmetric(pairs, len(positions))


def radius_graph(positions: Array, sections: Array, spacings: float = TOUCHING) -> Sparse:
    """Rows within so many of their section's spacings: by default, the four or six that touch on a grid."""
    pairs = []
    for rows in section_rows(sections):
        points = positions[rows]
        reach = spacings * spacing(points)
        if reach > 0:
            pairs.append(rows[cKDTree(points, balanced_tree=False).query_pairs(reach, output_type="ndarray")])
    return _symmetric(pairs, len(positions))


def _symmetric(pairs: list[Array], size: int) -> Sparse:
    edges = np.concatenate(pairs) if pairs else np.empty((0, 2), np.int32)
    directed = sparse.csr_matrix((np.ones(len(edges), bool), edges.T), shape=(size, size))
    return (directed + directed.T).astype(np.float32)
