"""What regions are made of, how common they are, and which genes mark them."""

import numpy as np
import pandas as pd

from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.structure.footprint import Extent
from littoral_models.analytics.tissue import Labels, Tissue, long_table
from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.genes.ranking import rank_genes
from littoral_models.numerics.arrays import Array, indicator, sample_rows, take
from littoral_models.numerics.statistics import ratio

MARKERS = 30
MARKER_COLUMNS = {"z": "wilcoxon_z", "detected": "share_detected", "detected_in_rest": "share_detected_in_rest"}
RANKED_ROWS = 3000
RANKED_PER_REGION = 100


def amounts(tissue: Tissue, regions: Labels) -> Array:
    """Regions × states: cells, or spots' worth of each state."""
    return np.asarray(indicator(regions.codes, len(regions)).astype(np.float64) @ tissue.shares)


def region_sizes(tissue: Tissue, regions: Labels) -> Array:
    """Regions × 1: the rows that were analysed."""
    return np.asarray(indicator(regions.codes, len(regions)).astype(np.float64) @ tissue.totals[:, None])


def sums(values: Array, regions: Labels) -> Array:
    return np.bincount(regions.codes + 1, values, len(regions) + 1)[1:].astype(float)


def cells_in(tissue: Tissue, regions: Labels, extent: Extent) -> tuple[Array, Array]:
    """Regions × states: the cells, NaN where they were not counted. Regions × 1: their mm²."""
    members, is_cell = indicator(regions.codes, len(regions)).astype(np.float64), extent.cells == 1
    # A cell without a type lies in the tissue that was searched. A spot without proportions or a count was not.
    searched = sums(extent.areas * np.isfinite(extent.cells) * (is_cell | tissue.analysed), regions)[:, None]
    cells, areas = members.multiply(np.nan_to_num(extent.cells)) @ tissue.shares, sums(extent.areas, regions)[:, None]
    return np.where(areas > 0, cells * ratio(areas, searched), 0), areas


def density_columns(cells: Array, areas: Array) -> dict[str, Array]:
    """Spots whose cells were not counted have an area alone."""
    is_counted = np.isfinite(cells)[np.broadcast_to(areas > 0, cells.shape)].any() or not cells.size
    return {"area_mm2": areas} | ({"cells_per_mm2": ratio(cells, areas)} if is_counted else {})


def composition(tissue: Tissue, regions: Labels, label: str = "region", extent: Extent | None = None) -> pd.DataFrame:
    found, sizes = amounts(tissue, regions), region_sizes(tissue, regions)
    share = ratio(found, sizes, 0)
    return long_table(
        {label: regions.names, "state": tissue.states},
        amount=found,
        share=share,
        share_of_state=ratio(found, found.sum(axis=0), 0),
        enrichment=ratio(share * sizes.sum(), found.sum(axis=0), 0),
        **(density_columns(*cells_in(tissue, regions, extent)) if extent else {}),
    )


def frequency(
    regions: Labels, samples: Labels, label: str = "region", sample: str = "section", extent: Extent | None = None
) -> pd.DataFrame:
    """How much of each sample (a section, a patient, a subtype) lies in each region."""
    shape, is_in = (len(samples), len(regions)), (samples.codes >= 0) & (regions.codes >= 0)

    def total(values: Array) -> Array:
        pairs = samples.codes[is_in] * len(regions) + regions.codes[is_in]
        return np.bincount(pairs, values[is_in], shape[0] * shape[1]).reshape(shape)

    rows = total(np.ones(len(is_in)))
    densities = density_columns(extent.cells_by(total), total(extent.areas)) if extent else {}
    share = ratio(rows, rows.sum(axis=1, keepdims=True), 0)
    return long_table(
        {sample: samples.names, label: regions.names}, rows=rows.astype(np.int64), share=share, **densities
    )


def region_markers(data: Expression, regions: Labels, label: str = "region", seed: int = 0) -> pd.DataFrame:
    """Each region's leading genes against all others. Regions come from the same counts, so these have no p-value."""
    rng = np.random.default_rng(seed)
    labelled = max(int(np.count_nonzero(regions.codes >= 0)), 1)
    members = (np.flatnonzero(regions.codes == code) for code in range(len(regions)))
    drawn = [sample_rows(rows, max(RANKED_PER_REGION, RANKED_ROWS * len(rows) // labelled), rng) for rows in members]
    rows, genes = np.sort(np.concatenate(drawn)), np.flatnonzero(data.shared)
    counts = take(data.counts, rows, None if data.shared.all() else genes)
    totals = row_totals(counts)
    ranking = rank_genes(log_normalise(counts, max(np.median(totals), 1), totals), regions.codes[rows], len(regions))
    leading = np.argsort(-ranking.z, axis=1, kind="stable")[:, :MARKERS]
    measures = {MARKER_COLUMNS.get(name, name): values for name, values in vars(ranking).items()}
    table = pd.DataFrame(
        {label: np.repeat(regions.names, leading.shape[1]), "gene": data.genes[genes][leading.ravel()]}
        | {name: np.take_along_axis(values, leading, axis=1).ravel() for name, values in measures.items()}
    )
    return table[table["wilcoxon_z"] > 0].reset_index(drop=True)
