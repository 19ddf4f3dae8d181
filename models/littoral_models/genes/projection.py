"""From counts to a few numbers a cell: scaled log expression on principal axes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.model_files import ModelArrays
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, block_of, runs
from littoral_models.numerics.parallel import in_threads

CLIP = 10.0  # standard deviations


@dataclass(frozen=True)
class Projection:
    """Log expression, scaled and clipped gene by gene, onto a few axes."""

    depth: Array  # 0-d; zero for intensities, which have no depth
    mean: Array
    spread: Array
    axes: Array

    def logged(self, counts: Sparse) -> Sparse:
        """For a block whose columns are the projection's genes."""
        logged = log_expression(counts, float(self.depth))
        np.minimum(logged.data, (self.mean + CLIP * self.spread)[logged.indices], out=logged.data)
        return logged

    def project(self, counts: Counts, columns: Array, monitor: Monitor = SILENT) -> Array:
        """`columns` gives each gene's position in `counts`. A gene at -1 is read at its mean."""
        found = np.flatnonzero(columns >= 0)
        whole = np.array_equal(columns, np.arange(counts.shape[1]))
        part = Projection(self.depth, self.mean[found], self.spread[found], self.axes[found])
        weights = part.axes / part.spread[:, None]
        projected = np.empty((counts.shape[0], self.axes.shape[1]), np.float32)

        def fill(rows: slice) -> int:
            block = block_of(counts, rows)
            projected[rows] = part.logged(block if whole else block[:, columns[found]]) @ weights - part.mean @ weights
            return int(rows.stop)

        for done in in_threads(fill, runs(0, counts.shape[0])):
            monitor.report("Reading expression", done, counts.shape[0])
        return projected

    def to_arrays(self) -> Arrays:
        return {f"projection.{name}": values for name, values in vars(self).items()}

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: int, components: int) -> "Projection":
        return cls(
            stored.numbers("projection.depth", least=0),
            stored.numbers("projection.mean", genes),
            stored.numbers("projection.spread", genes, least=1e-9),
            stored.numbers("projection.axes", genes, components),
        )


def median_depth(counts: Sparse) -> float:
    totals = row_totals(counts)
    return float(np.median(totals[totals > 0])) if totals.any() else 1.0


def log_expression(counts: Sparse, depth: float) -> Sparse:
    """log1p of counts scaled to `depth`; asinh of scaled intensities, for which `depth` is zero."""
    if depth > 0:
        return log_normalise(counts, depth)
    return sparse.csr_matrix((np.arcsinh(counts.data), counts.indices, counts.indptr), shape=counts.shape)
