"""Spill-over between segmented cells, as a result."""

import numpy as np
import pandas as pd

from littoral.store.corrected import PROFILES, SPILLED
from littoral.store.dataset import MIXED_PLATFORMS
from littoral.store.meanings import OF_FIT, Table
from littoral.store.output import SOURCES, Chart, Output
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral.v1.cells_pb2 import CorrectSpilloverRequest
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.spillover.measure import Spillover, find_spillover
from littoral_models.errors import InputError
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, Counts, HeldCounts, Sparse, indicator
from littoral_services.runtime.context import Context
from littoral_services.shared.labelled import require_counts
from littoral_services.shared.panels import genes_to_learn
from littoral_services.shared.tissue import tissue_sections

MOST_LABELS = 500
BACKGROUND = "background"
CHARTS = (
    Chart("map", "Spill-over", "foreign_share", caption="The share of a cell's counts that came from other types."),
    Chart(
        "heatmap",
        "Which type spills into which",
        "spillover",
        "from_type",
        "cell_type",
        "share_of_counts",
        caption="Each row is a type, and each column the mean share of its cells' counts that came from another.",
    ),
)
METHOD = (
    "Each cell's counts were modelled as its own, plus spill-over from neighbouring cells of other types, plus "
    "background. A count was removed only if a neighbour of another type held that gene, and the cells of its own type "
    "around it did not make the gene themselves."
)


def check_correct_spillover(request: CorrectSpilloverRequest, context: Context) -> None:
    view = context.open(request.source)
    require_counts(view)
    if view.dataset.platform in MIXED_PLATFORMS:
        raise InputError("NOT_CELLS", "These spots each hold several cells. Use deconvolve, which allows for bleeding.")
    if view.dataset.positions is None:
        raise InputError("NO_POSITIONS", "Spill-over comes from a cell's neighbours, and these have no positions.")
    if request.label not in view.column_names:
        raise InputError("NO_LABELS", f"There is no column {request.label!r}. Name one of cell types, or run annotate.")
    if not 2 <= (count := len(set(view.column(request.label).dropna().unique()) - {UNKNOWN})) <= MOST_LABELS:
        raise InputError(
            "BAD_LABELS", f"{request.label} has {count:,} labels. Name a column of 2 to {MOST_LABELS} types."
        )
    genes_to_learn(view, request.exclude_genes)


def correct_spillover(request: CorrectSpilloverRequest, context: Context) -> Output:
    view = context.open(request.source)
    labels = pd.Categorical(view.column(request.label))
    labels[labels == UNKNOWN] = None  # they may be several types, whose own genes would pass for spill-over
    labels = labels.remove_unused_categories()
    genes, names = genes_to_learn(view, request.exclude_genes), [*map(str, labels.categories)]
    counts = HeldCounts(view.dataset.counts)
    totals = row_totals(counts)
    return measure_spillover(view, counts, totals, labels.codes, names, genes, request.seed, context, request.label)[0]


def measure_spillover(
    view: View,
    counts: Counts,
    totals: Array,
    codes: Array,
    names: list[str],
    genes: Array,
    seed: int,
    context: Context,
    label: str = "cell_type",
) -> tuple[Output, Array, Sparse]:
    """`codes` are positions in `names`, which may repeat. Also some cells' rows, and their corrected counts."""
    sections = tissue_sections(view)
    used, codes = np.unique(np.r_[-1, np.where((sections >= 0) & (totals > 0), codes, -1)], return_inverse=True)
    names, codes = [names[code] for code in used[1:]], codes[1:] - 1
    found = find_spillover(counts, totals, codes, view.positions, sections, genes, seed, context.monitor)
    # Sources are numbered, so that renaming or merging types leaves the correction as it is.
    sources = [*(f"source_{number}" for number in range(1, len(found.profiles))), BACKGROUND]
    profiles = pd.DataFrame(found.profiles.T, columns=sources)
    profiles.insert(0, "gene", view.genes)
    is_typed = np.isfinite(found.foreign_share)
    doublets = pd.arrays.BooleanArray(found.is_doublet, ~is_typed)
    removed = np.where(is_typed, row_totals(found.spilled), np.nan)
    output = Output(
        columns=pd.DataFrame({"foreign_share": found.foreign_share, SPILLED: removed, "doublet": doublets}),
        spilled=found.spilled,
        matrices={SOURCES: pd.DataFrame(found.sources, columns=sources, copy=False)},
        tables={"spillover": _pairs(found, np.where(is_typed, codes, -1), names, label), PROFILES: profiles},
        facts={
            "median_foreign_share": float(np.nanmedian(found.foreign_share)),
            "doublets": int(found.is_doublet.sum()),
        },
        charts=CHARTS,
        method=METHOD,
        meanings={"spillover": Table({"cell_type": label}, "fit"), PROFILES: OF_FIT},
    )
    return output, found.rows, found.sample - found.spilled[found.rows]


def _pairs(found: Spillover, codes: Array, names: list[str], label: str) -> pd.DataFrame:
    sums = indicator(codes, len(names)) @ found.sources
    sums[np.arange(len(names)), found.source_of] = 0
    members = pd.Series(names).groupby(found.source_of).unique()
    givers = [*(mentions(label, sorted(own, key=lambda name: name == UNKNOWN), " or ") for own in members), BACKGROUND]
    table = pd.DataFrame(sums, names, givers).groupby(level=0, sort=False).sum().T.groupby(level=0, sort=False).sum().T
    table = table.div(
        pd.Series(np.bincount(codes[codes >= 0], minlength=len(names)), names).groupby(level=0).sum(), axis=0
    )
    return table.stack().rename_axis(["cell_type", "from_type"]).reset_index(name="share_of_counts")
