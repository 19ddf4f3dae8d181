"""The counts that gene-level analyses read, with where each row lies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from littoral_models.genes.expression import log_normalise, normalise, row_totals, variable_genes
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Counts, Sparse, blocks, take

VARIABLE_GENES = 2000


def typical_depth(totals: Array) -> float:
    """The total that rows are scaled to: the median of those with any counts."""
    return float(np.median(totals[totals > 0])) if totals.any() else 1.0


@dataclass(frozen=True)
class Spillover:
    """What segmented cells hold of other cells' RNA."""

    shares: Array  # rows × sources: of the row's counts, and zero for its own source
    profiles: Array  # sources × genes
    removed: Counts | None = None  # the counts that correction takes away


@dataclass(frozen=True)
class Expression:
    counts: Counts
    genes: Array
    sections: Array  # a code for each row
    positions: Array | None = None
    measured: Array | None = None  # sections × genes; None when every section measured every gene
    inside: Array | bool = True  # whether each row lies under tissue
    finer: Array | None = None  # codes that divide the sections by patient and core
    spillover: Spillover | None = None  # given only with raw counts
    # Given only where `counts` holds levels of protein: for some rows and their levels, which are above the gates.
    positive: Callable[[Array, Sparse], Array] | None = None

    @property
    def is_counts(self) -> bool:
        return self.positive is None

    def sizes(self, block: Counts) -> Array:
        """What each row's values are relative to: its total count, or for protein the cell itself."""
        return row_totals(block) if self.is_counts else np.ones(block.shape[0], np.float32)

    @property
    def strata(self) -> Array:
        """Tests compare rows only within these."""
        return self.sections if self.finer is None else self.finer

    @cached_property
    def totals(self) -> Array:
        """Zero outside the tissue, so that analyses leave those rows out as they do empty ones."""
        return np.asarray(self.sizes(self.counts) * self.inside, np.float64)

    @cached_property
    def depth(self) -> float:
        return typical_depth(self.totals)

    @cached_property
    def shared(self) -> Array:
        """Whether every section measured each gene. For other genes, a zero may mean unmeasured."""
        return np.ones(len(self.genes), bool) if self.measured is None else np.asarray(self.measured.all(axis=0))

    def measuring(self, genes: Array) -> Array:
        """The rows with any counts, in the sections that measured all these genes."""
        covered = True if self.measured is None else np.asarray(self.measured[:, genes].all(axis=1))[self.sections]
        return np.asarray((self.totals > 0) & covered)

    def logged(self, rows: Array, genes: Array | None = None) -> Sparse:
        """Log-normalised expression of some rows (ascending positions)."""
        return log_normalise(take(self.counts, rows, genes), self.depth, self.totals[rows])

    def sums(self, weights: Sparse, monitor: Monitor = SILENT) -> Sparse:
        """`weights`, which has a column for each row, times the counts."""
        weights = sparse.csc_matrix(weights, dtype=np.float32)
        total = sparse.csr_matrix((weights.shape[0], len(self.genes)), dtype=np.float32)
        for rows, block in blocks(self.counts):
            monitor.report("Summing counts", rows.start, weights.shape[1])
            total += weights[:, rows].tocsr() @ block
        return total

    def variable(self, rows: Array) -> tuple[Array, Sparse]:
        """The genes that vary most over these rows, and their counts there."""
        shared = np.flatnonzero(self.shared)
        counts = take(self.counts, rows, shared)
        chosen = variable_genes(normalise(counts, self.depth, self.totals[rows]), VARIABLE_GENES)
        return shared[chosen], counts[:, chosen]
