"""The cells that could have given a cell some of its counts."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from littoral_models.cells.spillover.model import BACKGROUND_EXPOSURE
from littoral_models.numerics.arrays import Array, runs
from littoral_models.numerics.parallel import in_threads
from littoral_models.numerics.spatial import section_rows

NEIGHBOURS = 24
FARTHEST = 6.0  # in units of the usual distance to a cell's second neighbour
FAR_WEIGHT = 0.05  # cells reach well beyond their outlines, above and below the section too


@dataclass(frozen=True)
class Neighbours:
    rows: Array  # cells × NEIGHBOURS; a cell with fewer stands in for the rest itself
    exposures: Array  # cells × sources: the RNA of each other source around a cell, relative to its own
    order: Array  # the cells that have neighbours, so that each run of them is a compact patch


def find_neighbours(own: Array, totals: Array, positions: Array, sections: Array) -> Neighbours:
    """`own` is each cell's source, or -1."""
    rows = np.repeat(np.arange(len(own), dtype=np.int32)[:, None], NEIGHBOURS, axis=1)
    exposures, order = np.zeros((len(own), own.max() + 2), np.float32), [np.empty(0, np.intp)]
    roots, width = np.sqrt(totals, dtype=np.float32), exposures.shape[1]
    for members in section_rows(np.where((own >= 0) & np.isfinite(positions).all(axis=1), sections, -1)):
        if len(members) < 3:
            continue
        tree = cKDTree(positions[members], leafsize=32, balanced_tree=False, compact_nodes=False)
        unit = float(np.median(tree.query(tree.data[:: 1 + len(members) // 2000], [3])[0])) or 1.0
        order.append(members[tree.indices])

        def fill(span: slice, members: Array = members, tree: cKDTree = tree, unit: float = unit) -> None:
            chosen = tree.indices[span]  # in the tree's order, which keeps its searches in cache
            distances, found = tree.query(tree.data[chosen], NEIGHBOURS + 1, distance_upper_bound=FARTHEST * unit)
            distances, found, cells = (distances[:, 1:] / unit).astype(np.float32), found[:, 1:], members[chosen]
            rows[cells] = others = members[np.where(found < len(members), found, chosen[:, None])]
            weights = (np.exp(-(distances**2) / 2) + FAR_WEIGHT) * roots[others] / (3 * roots[cells, None])
            slots = own[others] + width * np.arange(len(cells))[:, None]
            exposures[cells] = np.bincount(slots.ravel(), weights.ravel(), len(cells) * width).reshape(-1, width)

        list(in_threads(fill, runs(0, len(members))))
    exposures[np.arange(len(own)), own], exposures[:, -1] = 0, BACKGROUND_EXPOSURE
    return Neighbours(rows, exposures, np.concatenate(order))
