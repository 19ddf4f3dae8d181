"""The cells that can be given zones, and their neighbour graph.

Nodes are ordered by section and then along a k-d tree, so that any run of them is a compact tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from littoral_models.errors import InputError
from littoral_models.genes.expression import row_totals
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Counts, Sparse, blocks, take
from littoral_models.numerics.parallel import in_threads
from littoral_models.numerics.spatial import neighbour_graph, section_rows

REASONS = ("ok", "no counts", "no coordinates", "no neighbours", "outside the tissue", "unfamiliar")
ANALYSED, NO_COUNTS, NO_COORDINATES, NO_NEIGHBOURS, OUTSIDE, UNFAMILIAR = range(len(REASONS))
MOST_ZONES, MOST_LEAVES = 60, 127  # labels are stored in a byte
CELLS_PER_ZONE, FEWEST_IN_ZONE = 10, 2
MOST_REPEATED = 0.25  # some cells may share a centroid by rounding; more are sections lying on one another


@dataclass(frozen=True)
class Tissue:
    counts: Counts
    genes: Sequence[str]
    positions: Array | None
    sections: Array  # -1 for spots that the instrument found no tissue under
    intensities: bool = False
    columns: Array | None = None  # the genes that may be used; None for all
    batches: Array | None = None  # codes from 0 that divide the sections further
    fields: Array | None = None  # each row's field of view
    is_divided: bool = False  # whether `batches` already parts it at every seam

    def section(self, code: int) -> "Tissue":
        rows = np.flatnonzero(self.sections == code)
        span = slice(rows[0], rows[-1] + 1)
        positions, batches, fields = (
            None if each is None else each[rows] for each in (self.positions, self.batches, self.fields)
        )
        counts, sections = self.counts[span][rows - rows[0]], self.sections[rows]
        return replace(self, counts=counts, positions=positions, sections=sections, batches=batches, fields=fields)


@dataclass(frozen=True)
class Layout:
    rows: Array  # each node's row in the input
    sections: Array
    positions: Array
    graph: Sparse  # symmetric, without self-pairs
    reasons: Array  # for each input row, a position in REASONS
    totals: Array  # each node's counts
    genes_detected: float  # in the average row

    def by_row(self, values: Array, missing: float) -> Array:
        """Per-node values in the order of the input's rows."""
        spread = np.full((len(self.reasons), *values.shape[1:]), missing, values.dtype)
        spread[self.rows] = values
        return spread

    def counts_of(self, counts: Counts, nodes: Array, columns: Array | None) -> Sparse:
        rows, order = np.unique(self.rows[nodes], return_inverse=True)
        return take(counts, rows, columns)[order]

    def subgraph(self, nodes: Array) -> Sparse:
        """The edges among some nodes, given in ascending order."""
        return self.graph if len(nodes) == len(self.rows) else self.graph[nodes][:, nodes]

    def surround(self, core: slice, hops: int) -> Array:
        """A run of nodes and all within `hops` of it, ascending: what is needed to compute the run exactly."""
        seen = np.zeros(len(self.rows), bool)
        seen[core] = True
        ring = np.arange(core.start, core.stop)
        for _ in range(hops):
            reached = self.graph[ring].indices
            ring = np.unique(reached[~seen[reached]])
            seen[ring] = True
        return np.flatnonzero(seen)

    def tiles(self, most: int, size: int, rng: np.random.Generator) -> Array:
        """At most `most` nodes, ascending, in tiles spread evenly over all the tissue."""
        if len(self.rows) <= most:
            return np.arange(len(self.rows))
        stride = len(self.rows) // max(most // size, 1)
        starts = np.arange(max(most // size, 1)) * len(self.rows) // max(most // size, 1)
        return np.asarray(
            ((starts + rng.integers(0, stride - size + 1, len(starts)))[:, None] + np.arange(size)).ravel()
        )

    def hop_length(self) -> float:
        """How far one averaging usually reaches (root mean square)."""
        probes = np.arange(0, len(self.rows), 1 + len(self.rows) // 20_000)
        edges = self.graph[probes].tocoo()
        squares = ((self.positions[edges.col] - self.positions[probes[edges.row]]) ** 2).sum(axis=1)
        return float(np.sqrt(np.median(np.bincount(edges.row, squares) / (np.bincount(edges.row) + 1))))


def averaging(graph: Sparse, with_self: bool = True) -> Sparse:
    """The matrix A of equation 1, which takes each node's mean over itself and its neighbours."""
    joined = graph + sparse.identity(graph.shape[0], np.float32, "csr") if with_self else graph.copy()
    degrees = np.diff(joined.indptr)
    joined.data = np.repeat(1 / np.maximum(degrees, 1).astype(np.float32), degrees)
    return joined


def averages(average: Sparse, values: Array, hops: Sequence[int]) -> list[Array]:
    """The values after each of an ascending series of hops."""
    found = []
    for done, wanted in zip([0, *hops], hops, strict=False):
        for _ in range(wanted - done):
            values = average @ values
        found.append(values)
    return found


def lay_out(tissue: Tissue, neighbours: int, monitor: Monitor = SILENT) -> Layout:
    positions = tissue.positions
    if positions is None or not (placed := np.isfinite(positions).all(axis=1)).any():
        raise InputError(
            "NO_COORDINATES",
            "Zones need coordinates, and these cells have none. Give them columns x and y; for dissociated "
            "cells, predict zones from a result on tissue instead.",
        )
    monitor.report("Finding neighbours")
    totals, detected = np.empty(len(positions), np.float32), 0
    for span, block in blocks(tissue.counts):
        totals[span], detected = row_totals(block), detected + block.nnz
    reasons = np.where(totals != 0, np.where(placed, NO_NEIGHBOURS, NO_COORDINATES), NO_COUNTS).astype(np.int8)
    reasons[tissue.sections < 0] = OUTSIDE
    groups = list(section_rows(np.where(reasons == NO_NEIGHBOURS, tissue.sections, -1)))
    parts, nodes = [], 0
    for rows, graph in in_threads(lambda rows: _connect(rows, positions, neighbours), groups):
        monitor.report("Finding neighbours", nodes, len(positions))
        parts.append((rows, graph))
        nodes += len(rows)
    if not nodes:
        raise InputError("NO_NEIGHBOURS", "No cell with counts has a neighbour in its section. Check the sections.")
    rows, graph = np.concatenate([rows for rows, _ in parts]), sparse.block_diag([each for _, each in parts], "csr")
    reasons[rows] = ANALYSED
    sections = np.asarray(tissue.sections)[rows]
    return Layout(rows, sections, positions[rows], graph, reasons, totals[rows], detected / len(positions))


def _connect(rows: Array, positions: Array, neighbours: int) -> tuple[Array, Sparse]:
    """One section's connected rows in tile order, and their graph."""
    points = np.ascontiguousarray(positions[rows], np.float64)
    _, order = np.unique(points[:, 0] + 1j * points[:, 1], return_index=True)
    if len(rows) - len(order) > max(MOST_REPEATED * len(rows), 2):
        raise InputError(
            "REPEATED_COORDINATES",
            f"{len(rows) - len(order):,} of a section's {len(rows):,} cells repeat another's coordinates, as when "
            "sections or fields of view lie on one another. Name each in obs['section'], or give global coordinates.",
        )
    # Starting from sorted points makes the order, and so the result, independent of the order of the input.
    order = np.r_[order, np.flatnonzero(np.bincount(order, minlength=len(rows)) == 0)]
    order = order[cKDTree(points[order], balanced_tree=False).indices]
    graph = neighbour_graph(points[order], np.zeros(len(rows), np.int8), neighbours)
    connected = np.diff(graph.indptr) > 0
    return rows[order[connected]], graph if connected.all() else graph[connected][:, connected]


def check_number(zones: int | None, cells: int) -> None:
    most = min(cells // CELLS_PER_ZONE, MOST_ZONES)
    if zones is not None and zones < 2:
        raise InputError("BAD_ZONES", f"Ask for 2 zones or more, not {zones}, or let the number be chosen.")
    if most < 2:
        raise InputError("TOO_MANY_ZONES", f"Only {cells} cells can be used, and two zones need {2 * CELLS_PER_ZONE}.")
    if zones is not None and zones > most:
        raise InputError(
            "TOO_MANY_ZONES",
            f"{cells:,} usable cells support at most {most} zones ({CELLS_PER_ZONE} cells each, {MOST_ZONES} in all), "
            f"not {zones:,}. Ask for fewer, or let the number be chosen.",
        )


def unoccupied(labels: Array, zones: int) -> int:
    return int(np.count_nonzero(np.bincount(labels, minlength=zones) < FEWEST_IN_ZONE))


def require_occupied(labels: Array, zones: int) -> None:
    if empty := unoccupied(labels, zones):
        raise InputError(
            "ZONES_COLLAPSED",
            f"The fit collapsed: only {zones - empty} of {zones} zones hold cells. The tissue does not support so "
            "many; ask for fewer, or let the number be chosen.",
        )
