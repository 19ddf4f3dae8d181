"""Which neighbourhoods resemble nothing that a frozen model learned from (equations 19 and 20).

A new kind of tissue lies mostly outside the axes that the model kept, so it shows in what those axes leave over.
That residual is measured along a few random directions, which preserve its length.
"""

from dataclasses import dataclass, replace

import numpy as np

from littoral_models.genes.projection import Projection
from littoral_models.model_files import ModelArrays
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, group_means
from littoral_models.numerics.spatial import section_rows
from littoral_models.zones.features import Sample
from littoral_models.zones.layout import Layout, averages, averaging
from littoral_models.zones.states import MOST_COMPONENTS

HOPS, DIRECTIONS = 3, 48
QUANTILE, MARGIN = 0.99, 1.3
UNIFORM_RATIO = 1.5  # a uniform section is this many times nearer to one zone than to the whole learned tissue
PREFIX = "familiarity."


@dataclass(frozen=True)
class Familiarity:
    projection: Projection
    directions: Array  # genes × DIRECTIONS
    limit: Array  # 0-d: the longest residual that is still familiar
    depth: Array  # 0-d: the median total of the cells that were learned from
    means: Array  # of the method's own features in each zone, and then in all

    def residuals(self, counts: Counts, columns: Array, monitor: Monitor) -> Array:
        """Rows × DIRECTIONS. Genes that were not measured must not make known patterns look new."""
        found, directions = columns >= 0, self.directions.copy()
        known = np.linalg.qr(self.projection.axes[found])[0]
        directions[found] -= known @ (known.T @ directions[found])
        return replace(self.projection, axes=directions).project(counts, columns, monitor)

    def unfamiliar(self, counts: Counts, columns: Array, layout: Layout, batches: Array, monitor: Monitor) -> Array:
        lengths = _lengths(self.residuals(counts, columns, monitor)[layout.rows], layout.graph, batches)
        for rows in section_rows(batches) if self.projection.depth else ():
            lengths[rows] *= np.sqrt(min(np.median(layout.totals[rows]) / self.depth, 1))  # shallow cells are noisier
        return np.asarray(lengths > self.limit)

    def is_uniform_zone(self, features: Array) -> bool:
        """For a section without a pattern: whether it is one of the zones, and not a shuffled mixture of them."""
        distances = np.linalg.norm(features.mean(axis=0) - self.means, axis=1)
        return bool(UNIFORM_RATIO * distances[:-1].min() < distances[-1])

    def to_arrays(self) -> Arrays:
        own = {name: values for name, values in vars(self).items() if name != "projection"}
        return {PREFIX + name: values for name, values in (own | self.projection.to_arrays()).items()}

    @classmethod
    def from_arrays(cls, stored: ModelArrays, genes: int, zones: int, features: int) -> "Familiarity":
        own = {name.removeprefix(PREFIX): values for name, values in stored.arrays.items() if name.startswith(PREFIX)}
        stored = ModelArrays(own | {"kind": stored.arrays["kind"]}, stored.kind)
        components = stored.numbers("projection.axes", genes, range(1, MOST_COMPONENTS + 1)).shape[1]
        return cls(
            Projection.from_arrays(stored, genes, components),
            stored.numbers("directions", genes, DIRECTIONS),
            stored.numbers("limit", least=0),
            stored.numbers("depth", least=1e-9),
            stored.numbers("means", zones + 1, features),
        )


def fit_familiarity(
    projection: Projection, sample: Sample, layout: Layout, batches: Array, means: Array, rng: np.random.Generator
) -> Familiarity:
    """`sample` holds the projection's genes, and `batches` is for all nodes."""
    genes, depth = sample.counts.shape[1], np.array(np.median(np.abs(layout.totals)), np.float32)
    draft = Familiarity(projection, rng.standard_normal((genes, DIRECTIONS), np.float32), np.zeros(()), depth, means)
    lengths = _lengths(draft.residuals(sample.counts, np.arange(genes), SILENT), sample.graph, batches[sample.nodes])
    # A panel with no more genes than axes leaves only rounding errors, which the small term ignores.
    return replace(draft, limit=np.array(MARGIN * np.quantile(lengths, QUANTILE) + 0.01, np.float32))


def zone_means(features: Array, labels: Array) -> Array:
    return np.asarray(np.r_[group_means(features, labels), features.mean(axis=0, keepdims=True)])


def _lengths(residuals: Array, graph: Sparse, batches: Array) -> Array:
    means = averages(averaging(graph), residuals, [HOPS])[0]
    for rows in section_rows(batches):
        means[rows] -= np.median(means[rows[:: 1 + len(rows) // 5000]], axis=0)
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", means, means)))
