"""Which counts an analysis of genes reads, and the words that say so."""

from dataclasses import replace

from littoral.store.corrected import corrected_counts
from littoral.store.dataset import RowSlices
from littoral.store.output import SOURCES, Output
from littoral.store.view import View

RAW, CORRECTED, COVARIATE = "raw", "corrected for spill-over", "raw, with spill-over as a covariate"
METHODS = {
    RAW: "Genes were read from raw counts, with no allowance for spill-over between cells.",
    CORRECTED: "Genes were read from counts less those that each cell took from its neighbours.",
    COVARIATE: "Raw counts were tested, with the spill-over expected from neighbouring cells as a covariate whose "
    "slope was the least favourable within fixed bounds.",
}
CAPTIONS = {
    RAW: "From raw counts.",
    CORRECTED: "From counts corrected for spill-over.",
    COVARIATE: "From raw counts, allowing for spill-over.",
}
NOT_REMOVED = (
    "Spill-over was measured, but this result does not hold the counts to remove, so raw counts were used. Run "
    "correct_spillover on it to correct them."
)


def counts_to_analyse(view: View) -> RowSlices:
    """Corrected for spill-over, if that was measured and the request allows it."""
    corrected = corrected_counts(view) if view.allows_spillover else None
    view.counts_used = view.counts_used or (CORRECTED if corrected else RAW * (view.dataset.values == "counts"))
    return corrected or view.dataset.counts


def with_counts_used(output: Output, view: View) -> Output:
    """For an analysis that read the genes of typed cells. Maps of labels are not drawn from counts."""
    used, is_measured = view.counts_used, SOURCES in view.matrix_names
    if not used or not (is_measured or used != RAW or "cell_type" in view.column_names):
        return output
    of_genes = {name for name, table in output.tables.items() if {"gene", "gene_set", "pair"} & set(table)}
    charts = (
        replace(chart, caption=f"{chart.caption} {CAPTIONS[used]}".strip())
        if chart.source in of_genes or (chart.kind == "map" and chart.source in output.matrices)
        else chart
        for chart in output.charts
    )
    is_lacking = used == RAW and is_measured and view.matrix_names[SOURCES].spilled() is None
    return replace(
        output,
        facts=output.facts | {"counts_used": used},
        notes=(*output.notes, *[NOT_REMOVED] * (is_lacking and view.allows_spillover)),
        charts=tuple(charts),
        method=f"{output.method} {METHODS[used]}".strip(),
    )
