"""Markers for labels that were made after the markers were ranked."""

import numpy as np

from littoral.amending.parts import Parts
from littoral.store.corrected import corrected_counts
from littoral.store.view import View
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.genes.projection import log_expression, median_depth
from littoral_models.numerics.arrays import sample_rows, take
from littoral_models.numerics.spatial import section_rows
from littoral_services.shared.panels import measured_everywhere

RANKED_CELLS, FEWEST_OF_A_LABEL = 10_000, 200


def rank_again(view: View, parts: Parts, column: str) -> None:
    """Every table that declares the ranked markers of these labels."""
    tables = {name: meaning for name, meaning in parts.tables() if meaning.ranks and column in meaning.labellings}
    if not tables:
        return
    labels = parts.labels(column).cat.remove_unused_categories()
    codes, names = np.asarray(labels.cat.codes, np.intp), list(labels.cat.categories)
    if len(names) < 2:
        return
    rng, share = np.random.default_rng(0), RANKED_CELLS / labels.count()
    drawn = [sample_rows(own, max(FEWEST_OF_A_LABEL, int(share * len(own))), rng) for own in section_rows(codes)]
    rows, genes = np.sort(np.concatenate(drawn)), np.flatnonzero(measured_everywhere(view))
    values = take(corrected_counts(view) or view.dataset.counts, rows, genes).maximum(0)
    logged = log_expression(values, max(median_depth(values), 1) if view.dataset.values == "counts" else 0)
    ranked = marker_tables(logged, codes[rows], names, np.array(view.genes)[genes].tolist())
    for name, meaning in tables.items():
        table = ranked[f"cell_type_{meaning.ranks}"].rename(columns={"cell_type": next(iter(meaning.label_columns))})
        parts.put(name, table.reindex(columns=parts[name].columns))
