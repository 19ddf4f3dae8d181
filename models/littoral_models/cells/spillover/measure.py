"""Fit the model to a tissue, and apply it to every cell."""

from dataclasses import dataclass

import numpy as np

from littoral_models.cells.classifier import BLOCK_VALUES
from littoral_models.cells.groups import group_profiles
from littoral_models.cells.sample import informative_genes
from littoral_models.cells.spillover.model import Mixture, fit_mixture, own_profiles, sources_of
from littoral_models.cells.spillover.neighbours import find_neighbours
from littoral_models.cells.spillover.removal import Fitted, spilled_counts
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import (
    Array,
    Counts,
    Sparse,
    block_of,
    columns_for,
    gather,
    indicator,
    runs,
    sample_rows,
    shares_of,
    take,
)
from littoral_models.numerics.parallel import in_threads
from littoral_models.numerics.spatial import section_rows

SAMPLE_CELLS = 6000


@dataclass(frozen=True)
class Spillover:
    """Sources are groups of like types, and last the background. A cell's own is its largest."""

    sources: Array  # cells × sources: shares of the cell's counts; NaN for a cell without a type
    profiles: Array  # sources × all genes; rows sum to one
    source_of: Array  # for each type
    spilled: Sparse  # cells × genes: the counts that neighbours gave
    is_doublet: Array
    rows: Array  # of the cells that the profiles were learned from
    sample: Sparse  # their raw counts

    @property
    def foreign_share(self) -> Array:
        return np.asarray(1 - self.sources.max(axis=1))


def find_spillover(
    counts: Counts,
    totals: Array,
    types: Array,
    positions: Array,
    sections: Array,
    genes: Array,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Spillover:
    """`types` codes each cell, with no code unused, or is -1, as for every cell whose total is zero.

    Only `genes` tell how much came from where, but all are corrected.
    """
    monitor.report("Learning the spill-over")
    rows = _even_sample(types, np.random.default_rng(seed))
    sample = take(counts, rows)
    genes = genes[informative_genes(sample[:, genes])]
    source_of = sources_of(group_profiles(sample[:, genes], types[rows], types.max() + 1)[0])
    own = np.append(source_of, -1)[types]
    around = find_neighbours(own, totals, positions, sections)

    dense, exposures = sample[:, genes].toarray(), around.exposures[rows]
    first = fit_mixture(dense, own[rows], exposures)
    amounts = shares_of(first.amounts(dense, own[rows], exposures)) * totals[rows, None]
    profiles = own_profiles(sample, own[rows], amounts, shares_of(np.bincount(own[own >= 0], totals[own >= 0])))
    model = Mixture(shares_of(profiles[:, genes]), first.rates)
    sources, is_doublet = _sources_in_cells(counts, genes, model, own, around.exposures, monitor)

    members = indicator(own[rows], len(profiles))
    explained = members @ (sources[rows] * totals[rows, None]) @ profiles
    unexplained = np.maximum((members @ sample).toarray() - explained, 0) / (members @ totals[rows] + 1)[:, None]
    fitted = Fitted(types, own, totals, sources, profiles, unexplained.astype(np.float32))
    spilled = spilled_counts(counts, fitted, around, sample.nnz / len(rows), monitor)
    return Spillover(sources, profiles, source_of, spilled, is_doublet, rows, sample)


def _sources_in_cells(
    counts: Counts, genes: Array, model: Mixture, own: Array, exposures: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """Each source's share of each cell, and whether the cell is a doublet."""
    sources, is_doublet = np.empty(exposures.shape, np.float32), np.zeros(len(own), bool)
    columns = columns_for(genes, counts.shape[1])

    def fill(span: slice) -> int:
        block = block_of(counts, span)
        for part in runs(0, block.shape[0], max(BLOCK_VALUES // len(genes), 64)):
            values = np.ascontiguousarray(gather(block, columns, len(genes) + 1, part)[:, :-1])
            sources[span][part] = shares_of(model.amounts(values, own[span][part], exposures[span][part]))
            is_doublet[span][part] = model.doublets(values, own[span][part])
        return int(span.stop)

    for done in in_threads(fill, runs(0, len(own))):
        monitor.report("Measuring spill-over", done, len(own))
    sources[own < 0] = np.nan
    return sources, is_doublet & (own >= 0)


def _even_sample(types: Array, rng: np.random.Generator) -> Array:
    groups = list(section_rows(types))
    quotas = shares_of(np.sqrt([len(rows) for rows in groups])) * SAMPLE_CELLS
    return np.sort(
        np.concatenate([sample_rows(rows, int(most) + 1, rng) for rows, most in zip(groups, quotas, strict=True)])
    )
