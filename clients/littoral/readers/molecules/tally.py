"""Sum a stream of (row, gene) pairs into a sparse matrix, in memory that follows the matrix and not the stream."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from littoral.readers import matrices
from littoral.store.dataset import Array, RowSlices

GENE_BITS = 19  # holds the limit on features
GENE_MASK, LOW_BITS = (1 << GENE_BITS) - 1, 32
LEAST_MERGED = 1 << 16


class Tally:
    """A pair is one integer. Its high bits choose a bucket of neighbouring rows, which is merged on its own."""

    def __init__(self) -> None:
        self._buckets: dict[int, list[tuple[Array, Array]]] = {}
        self._unmerged: dict[int, int] = {}

    def add(self, rows: Array, genes: Array, counts: Array | None = None) -> None:
        """Rows are any whole numbers from 0 to 2⁴⁴."""
        if not len(rows):
            return
        keys = rows.astype(np.int64) << GENE_BITS
        keys |= genes
        keys, sums = _summed(keys, counts)
        lows = keys.astype(np.uint32)
        edges = np.append(_starts(keys >> LOW_BITS), len(keys)).tolist()
        for start, stop in pairwise(edges):
            parts = self._buckets.setdefault(bucket := int(keys[start] >> LOW_BITS), [])
            parts.append((lows[start:stop].copy(), sums[start:stop].copy()))
            self._unmerged[bucket] = self._unmerged.get(bucket, 0) + stop - start
            # Merging only once the new entries outnumber the old keeps the whole linear.
            if len(parts) > 1 and self._unmerged[bucket] > max(LEAST_MERGED, 2 * len(parts[0][0])):
                parts[:], self._unmerged[bucket] = [_merged(parts)], 0

    def finish(self, genes: int, columns: Array | None = None) -> tuple[Array, RowSlices]:
        """The rows that were met, ascending, and their counts. `columns` gives each gene another place."""
        rows, blocks = [np.empty(0, np.int64)], [sparse.csr_matrix((0, genes), dtype=np.float32)]
        for bucket in sorted(self._buckets):
            lows, sums = _merged(self._buckets.pop(bucket), columns)
            starts = _starts(own := lows >> GENE_BITS)
            rows.append(own[starts].astype(np.int64) + (bucket << (LOW_BITS - GENE_BITS)))
            parts = sums, (lows & GENE_MASK).view(np.int32), np.append(starts, len(lows))
            blocks.append(sparse.csr_matrix(parts, shape=(len(starts), genes)))
        return np.concatenate(rows), matrices.stack(blocks)


def in_place(rows: Array, counts: RowSlices, size: int) -> RowSlices:
    """A tally's rows among `size` rows, of which the others are empty."""

    def read(start: int, stop: int) -> sparse.csr_matrix:
        before = np.searchsorted(rows, np.arange(start, stop + 1))
        block = counts[before[0] : before[-1]]
        parts = block.data, block.indices, block.indptr[before - before[0]]
        return sparse.csr_matrix(parts, shape=(stop - start, counts.shape[1]))

    return matrices.LazyRows((size, counts.shape[1]), read)


def _starts(ordered: Array) -> Array:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))


def _summed(keys: Array, counts: Array | None) -> tuple[Array, Array]:
    if counts is None:
        keys.sort()
        starts = _starts(keys)
        sums = np.empty(len(starts), np.float32)
        np.subtract(starts[1:], starts[:-1], out=sums[:-1], casting="unsafe")
        sums[-1] = len(keys) - starts[-1]
        return keys.take(starts), sums
    order = np.argsort(keys, kind="stable")
    starts = _starts(keys := keys[order])
    return keys[starts], np.add.reduceat(counts[order], starts, dtype=np.float32)


def _merged(parts: list[tuple[Array, Array]], columns: Array | None = None) -> tuple[Array, Array]:
    """Each count rides in the low half of its key, since sorting plain numbers is several times quicker."""
    if len(parts) == 1 and columns is None:
        return parts[0]
    lows, sums = (np.concatenate(each) for each in zip(*parts, strict=True))
    if columns is not None:
        lows += (columns - np.arange(len(columns))).astype(np.uint32).take(lows & GENE_MASK)
    packed = lows.astype(np.uint64) << np.uint64(LOW_BITS)
    packed |= sums.view(np.uint32)
    packed.sort()
    starts = _starts(lows := (packed >> np.uint64(LOW_BITS)).astype(np.uint32))
    return lows[starts], np.add.reduceat(packed.astype(np.uint32).view(np.float32), starts)
