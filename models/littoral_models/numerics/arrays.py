"""The array types that models take, and how they read a matrix that may not fit in memory."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any  # a scipy CSR matrix; scipy ships no types
Arrays: TypeAlias = dict[str, Array]

HELD_BYTES = 768 << 20
BLOCK_ROWS = 8192
WHOLE_PRODUCT_FOLD = 20  # a whole product is quicker than picked values, unless it holds this many times more


class Counts(Protocol):
    """Rows × genes, in memory or in a store. Only contiguous row slices are cheap; each comes back as CSR."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, rows: slice, /) -> Sparse: ...


class HeldCounts:
    """For a method that makes many passes: keeps the blocks that were read first, up to a budget of memory."""

    def __init__(self, counts: Counts, most_bytes: int = HELD_BYTES) -> None:
        self._counts, self._room = counts, most_bytes
        self._blocks: dict[tuple[int, int], Sparse] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self._counts.shape

    def __getitem__(self, rows: slice, /) -> Sparse:
        span = rows.indices(self.shape[0])[:2]
        if (block := self._blocks.get(span)) is None:
            block = self._counts[rows]
            if (size := block.data.nbytes + block.indices.nbytes) <= self._room:
                self._blocks[span], self._room = block, self._room - size
        return block


def blocks(counts: Counts, size: int = BLOCK_ROWS) -> Iterator[tuple[slice, Sparse]]:
    """Each run of rows, with its float32 CSR block. A block may share memory with `counts`: never write to it."""
    return ((rows, block_of(counts, rows)) for rows in runs(0, counts.shape[0], size))


def runs(first: int, last: int, size: int = BLOCK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + size, last)) for start in range(first, last, size))


def block_of(counts: Counts, rows: slice) -> Sparse:
    block = counts[rows]
    values = block.data.astype(np.float32, copy=False)
    return sparse.csr_matrix((values, block.indices, block.indptr), shape=block.shape)


def take(counts: Counts, rows: Array | None = None, genes: Array | None = None) -> Sparse:
    """The given rows (ascending positions) and genes (positions) as one float32 CSR matrix, in one pass."""
    parts = []
    for span, block in blocks(counts):
        if rows is not None:
            first, last = np.searchsorted(rows, [span.start, span.stop])
            block = block[rows[first:last] - span.start]
        parts.append(block if genes is None else block[:, genes])
    return sparse.vstack(parts, format="csr")


def sample_rows(candidates: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` of the candidate positions, ascending."""
    return candidates if len(candidates) <= most else np.sort(rng.choice(candidates, most, replace=False))


def indicator(codes: Array, groups: int) -> Sparse:
    """Groups × rows, one where the row is in the group. Rows coded -1 are in none."""
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (codes[rows], rows)), shape=(groups, len(codes)))


def masks_of(lists: Iterable[ArrayLike], width: int) -> Array:
    """Lists × `width`, true at the positions that each list holds."""
    return np.array([np.isin(np.arange(width), own) for own in lists])


def group_means(values: Array | Sparse, codes: Array, prior: float = 0.0) -> Array:
    """Groups × columns, as if each group also held `prior` rows of zeros. An empty group's mean is zero."""
    sums = indicator(codes, codes.max() + 1) @ values
    sizes = np.maximum(np.bincount(codes) + prior, 1)[:, None]
    return np.asarray((sums.toarray() if sparse.issparse(sums) else sums) / sizes, np.float32)


def shares_of(values: Array) -> Array:
    """Along the last axis. Where all are zero, they stay so."""
    return np.asarray(values / np.maximum(values.sum(axis=-1, keepdims=True), 1e-30))


def gather(counts: Sparse, columns: Array, width: int, rows: slice = slice(None)) -> Array:
    """Dense rows × `width`, with each gene added to the column that `columns` names for it."""
    first, last, _ = rows.indices(counts.shape[0])
    starts = counts.indptr[first : last + 1]
    values = slice(starts[0], starts[-1])
    moved = (
        counts.data[values].astype(np.float32, copy=False),
        columns.take(counts.indices[values]),
        starts - starts[0],
    )
    return np.asarray(sparse.csr_matrix(moved, (last - first, width)).toarray())


def columns_for(genes: Array, width: int) -> Array:
    """For `gather`: the given genes in their order, then one column that pools all the others."""
    columns = np.full(width, len(genes), np.int32)
    columns[genes[genes >= 0]] = np.flatnonzero(genes >= 0)
    return columns


def values_at(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Some values of the product of two matrices."""
    if len(left) * right.shape[1] <= WHOLE_PRODUCT_FOLD * len(rows):
        return np.asarray((left @ right).take(rows * right.shape[1] + columns))
    return np.asarray(np.einsum("nk,kn->n", left[rows], right[:, columns]))
