"""Which of a cell's counts its own neighbours gave it: equations 13 and 14 of docs/methods/cells.md."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from littoral_models.cells.spillover.neighbours import Neighbours
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Counts, Sparse, runs, take, values_at
from littoral_models.numerics.parallel import in_threads

DOUBT = 0.35  # a lone count goes only if the chance that it is the cell's own is under this
MOST_FOLD = 4.0  # beyond one count, a cell loses at most this many times what spill-over should have given it
ROOT_OFFSET = 3 / 8  # Anscombe's, under which the roots of counts have about one variance at any level
# Like cells make a gene themselves when their mean root exceeds the model's by a margin, and by their own noise.
LOCAL_MARGIN, LOCAL_NOISE = 0.1, 0.7
HELD_VALUES, PATCH_VALUES, FEWEST_IN_PATCH = 30_000_000, 300_000, 256


@dataclass(frozen=True)
class Fitted:
    types: Array
    own: Array  # each cell's source
    totals: Array
    sources: Array  # cells × sources: shares of the cell's counts
    profiles: Array  # sources × genes
    unexplained: Array  # sources × genes: the share of its cells' counts by which the model falls short


def spilled_counts(counts: Counts, fitted: Fitted, around: Neighbours, genes_a_cell: float, monitor: Monitor) -> Sparse:
    """Cells × genes. A cell's neighbours may lie anywhere in the file, so a part of the tissue is held at a time."""
    parts, patch = list[Sparse](), max(PATCH_VALUES // counts.shape[1], FEWEST_IN_PATCH)
    for span in runs(0, len(around.order), int(HELD_VALUES / genes_a_cell)):
        monitor.report("Removing spill-over", span.start, len(around.order))
        is_held = np.zeros(counts.shape[0], bool)
        is_held[around.order[span]] = is_held[around.rows[around.order[span]]] = True
        work = partial(_in_patch, take(counts, np.flatnonzero(is_held)), np.cumsum(is_held) - 1, fitted, around.rows)
        parts += in_threads(work, (around.order[rows] for rows in runs(span.start, span.stop, patch)))
    places = np.full(counts.shape[0], len(around.order))
    places[around.order] = np.arange(len(around.order))
    spilled = sparse.vstack([*parts, sparse.csr_matrix((1, counts.shape[1]), dtype=np.float32)], format="csr")[places]
    spilled.sort_indices()
    return spilled


def _in_patch(held: Sparse, places: Array, fitted: Fitted, neighbours: Array, rows: Array) -> Sparse:
    own, profiles, block = fitted.own[rows], fitted.profiles, held[places[rows]]
    amounts = fitted.sources[rows] * fitted.totals[rows, None]
    cells, genes, counts = np.repeat(np.arange(len(rows)), np.diff(block.indptr)), block.indices, block.data
    whole = values_at(amounts, profiles, cells, genes) + 1e-9
    foreign = whole - amounts[np.arange(len(rows)), own][cells] * profiles[own[cells], genes]
    doubted = np.flatnonzero(counts * foreign / whole + DOUBT >= 1)
    cells, genes, counts = cells[doubted], genes[doubted], counts[doubted]
    whole, foreign = whole[doubted], foreign[doubted]

    near = neighbours[rows]
    is_like = (fitted.types[near] == fitted.types[rows, None]) & (near != rows[:, None])
    local, slots = np.unique(near, return_inverse=True)
    starts = (slots.reshape(near.shape) * held.shape[1]).astype(np.int32).take(cells, axis=0)
    seen = held[places[local]].toarray().take(np.add(starts, genes[:, None], out=starts))
    on_offer = np.einsum("nk,nk->n", seen, (fitted.own[near] != own[:, None]).astype(np.float32).take(cells, axis=0))

    # What the cell and its like neighbours show beyond the model is their own, though their type lacks it elsewhere.
    like, sizes = is_like.astype(np.float32), 1 + is_like.sum(axis=1, dtype=np.float32)
    pooled = (amounts + ((like * fitted.totals[near])[:, None] @ fitted.sources[near])[:, 0]) / sizes[:, None]
    unexplained = fitted.unexplained[own[cells], genes]
    usual = values_at(pooled, profiles, cells, genes) + unexplained * pooled.sum(axis=1)[cells]
    roots = np.einsum("nk,nk->n", np.sqrt(np.add(seen, ROOT_OFFSET, out=seen), out=seen), like.take(cells, axis=0))
    roots = (roots + np.sqrt(counts + ROOT_OFFSET)) / sizes[cells]
    is_local = roots - np.sqrt(usual + ROOT_OFFSET) > (LOCAL_MARGIN + LOCAL_NOISE / np.sqrt(sizes))[cells]
    whole += is_local * np.maximum(roots**2 - ROOT_OFFSET - usual, counts - whole)

    most = np.minimum(on_offer, np.floor(1 + MOST_FOLD * (foreign + unexplained * fitted.totals[rows][cells])))
    spilled = np.minimum(np.floor(counts * foreign / whole + DOUBT), np.minimum(most, counts)).astype(np.float32)
    return sparse.csr_matrix((spilled[spilled > 0], (cells[spilled > 0], genes[spilled > 0])), block.shape)
