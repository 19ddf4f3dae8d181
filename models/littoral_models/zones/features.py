"""The directions of expression that vary in space, and whether any does. Equations are in docs/methods/zones.md."""

from dataclasses import dataclass, replace

import numpy as np

from littoral_models.errors import InputError
from littoral_models.genes.expression import gene_moments, principal_axes
from littoral_models.genes.projection import CLIP, Projection, log_expression, median_depth
from littoral_models.numerics.arrays import Array, Sparse, group_means, runs
from littoral_models.zones.layout import Layout, Tissue, averaging
from littoral_models.zones.sections import Design
from littoral_models.zones.settings import ZoneSettings

FEWEST_DETECTIONS = 10
GENES_AT_ONCE = 512
# Whole transcriptomes fill memory sooner than panels do, so the sample for choosing genes is bounded by its values.
SAMPLE_CELLS, SAMPLE_VALUES, SAMPLE_TILE = (4000, 20_000), 30_000_000, 128
SECTION_MEAN_KEPT = 0.3  # enough for a zone that fills a section to get an axis, too little for batches to take many
# The z-scores of equation 2 that show a pattern: over all genes, or in any one.
PATTERN_IN_ALL, PATTERN_IN_ONE = 3.3, 4.5
TILE_CELLS = 64  # broad, faint zones show in tiles sooner than between neighbours


@dataclass(frozen=True)
class Pattern:
    covariances: Array  # each column's, between neighbours of one batch
    by_cell: Array  # nodes × 2: products with the neighbours and with the tile, summed over the columns
    largest: float  # the best column's z-score


@dataclass(frozen=True)
class Sample:
    """The tiles on which genes and axes are chosen."""

    nodes: Array
    graph: Sparse
    counts: Sparse
    columns: Array  # the positions of its genes in the tissue

    @classmethod
    def draw(cls, tissue: Tissue, layout: Layout, rng: np.random.Generator) -> "Sample":
        wanted = int(np.clip(SAMPLE_VALUES / max(layout.genes_detected, 1), *SAMPLE_CELLS))
        nodes = layout.tiles(wanted, SAMPLE_TILE, rng)
        columns = np.arange(len(tissue.genes)) if tissue.columns is None else tissue.columns
        return cls(nodes, layout.subgraph(nodes), layout.counts_of(tissue.counts, nodes, tissue.columns), columns)

    def of_genes(self, columns: Array) -> "Sample":
        return replace(self, counts=self.counts[:, np.searchsorted(self.columns, columns)], columns=columns)


def patterned_genes(sample: Sample, batches: Array, intensities: bool, most: int) -> tuple[Array, bool]:
    """The columns, ascending, that vary together most between neighbours, and whether there is any pattern.

    That must be judged here, on all genes: chosen genes and axes show a pattern even in noise.
    """
    logged = log_expression(sample.counts, 0 if intensities else median_depth(sample.counts))
    batches = batches[sample.nodes]
    mean, variance = gene_moments(logged)
    detections = np.bincount(logged.indices, logged.data != 0, logged.shape[1])
    varying = np.flatnonzero((variance > 1e-9 * mean**2) & (detections >= min(FEWEST_DETECTIONS, len(batches) / 20)))
    if len(varying) < 2:
        raise InputError("NO_VARIATION", "The cells do not differ in their genes. Check that the counts are raw.")
    by_gene, others, patterns = logged.tocsc(), averaging(sample.graph, with_self=False), []
    for run in runs(0, len(varying), GENES_AT_ONCE):
        patterns.append(measure_pattern(by_gene[:, varying[run]].toarray(order="C"), others, batches))
    order = np.argsort(-np.concatenate([each.covariances for each in patterns]), kind="stable")
    return np.sort(sample.columns[varying[order[:most]]]), shows_pattern(patterns)


def no_pattern() -> InputError:
    return InputError(
        "NOTHING_FOUND",
        "There are no zones: neighbouring cells are no more alike than distant ones, so any map would show noise. "
        "Check that the coordinates belong to these cells.",
    )


def measure_pattern(values: Array, others: Sparse, batches: Array) -> Pattern:
    """`others` averages over each node's neighbours. Nodes are in the layout's order, so that runs are tiles."""
    values = values - group_means(values, batches)[batches]
    variances = np.einsum("ij,ij->j", values, values) / len(values) + 1e-12
    values /= np.sqrt(variances)
    tiles = np.arange(len(values)) // TILE_CELLS
    sizes = np.bincount(tiles).astype(np.float32)[:, None]
    # Centring makes any two cells of a batch differ a little. Over thousands of genes that would hide a pattern.
    by_chance = -values / np.maximum(np.bincount(batches) - 1, 1).astype(np.float32)[batches, None]
    in_tile = (group_means(values, tiles) * sizes)[tiles] - values - (sizes[tiles] - 1) * by_chance
    products = values * (others @ values - by_chance), values * in_tile
    largest = max(float(_z_score(each).max()) for each in products)
    by_cell = np.stack([each.sum(axis=1) for each in products], axis=1)
    return Pattern(products[0].mean(axis=0) * variances, by_cell, largest)


def shows_pattern(patterns: list[Pattern]) -> bool:
    in_all = _z_score(np.sum([each.by_cell for each in patterns], axis=0)).max()
    return bool(in_all >= PATTERN_IN_ALL or max(each.largest for each in patterns) >= PATTERN_IN_ONE)


def _z_score(products: Array) -> Array:
    """Equation 2, for each column. Each pair is counted from both ends, which doubles the variance."""
    return np.asarray(products.sum(axis=0) / np.sqrt(2 * np.einsum("ij,ij->j", products, products) + 1e-12))


def standardise(sample: Sample, intensities: bool) -> tuple[Projection, Array]:
    """A projection that has no axes yet, and the sample's scaled expression."""
    depth = 0 if intensities else median_depth(sample.counts)
    logged = log_expression(sample.counts, depth)
    mean, variance = gene_moments(logged)
    mean, spread = mean.astype(np.float32), np.sqrt(variance + 1e-12).astype(np.float32)
    scaled = np.minimum((logged.toarray() - mean) / spread, CLIP)
    return Projection(np.array(depth, np.float32), mean, spread, np.zeros((len(mean), 0), np.float32)), scaled


def learn_projection(
    sample: Sample, design: Design, intensities: bool, settings: ZoneSettings, rng: np.random.Generator
) -> Projection:
    """Equation 3. The axes are those of single cells: axes of averages would make noise look smooth in few spots."""
    projection, scaled = standardise(sample, intensities)
    scaled -= (1 - SECTION_MEAN_KEPT) * design.of(sample.nodes).technical(scaled)
    return replace(projection, axes=principal_axes(scaled, settings.components, rng)[1].astype(np.float32))
