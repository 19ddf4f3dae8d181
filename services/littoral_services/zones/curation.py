"""Sub-clusters of one cell type."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import STATES, UNKNOWN, by_label
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1.curation_pb2 import SubclusterRequest
from littoral.v1.jobs import JOBS
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, HeldCounts
from littoral_services.runtime.context import Context
from littoral_services.runtime.screening import screen
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes
from littoral_services.shared.counts import counts_to_analyse
from littoral_services.zones.cells import type_cells

SUBCLUSTER = "subcluster"
TABLES = {"cell_type_markers": "subcluster_markers", "cell_type_profiles": "subcluster_profiles"}
CHART = Chart(
    "dots",
    "Markers of each sub-cluster",
    "subcluster_profiles",
    "gene",
    SUBCLUSTER,
    "wilcoxon_z",
    size="share_detected",
    caption="Colour is how far a gene stands above the rest of the type; size is the share of cells that show it.",
)


def check_subcluster(request: SubclusterRequest, context: Context) -> None:
    _members(request, context.open(request.source))


def subcluster(request: SubclusterRequest, context: Context) -> Output:
    view = context.open(request.source)
    column, rows = _members(request, view)
    clustering = JOBS["annotate"]
    options = {field.name: field.default for field in clustering.fields if field.default is not None}
    options |= {"source": request.source.id, "resolution": request.resolution, "seed": request.seed}
    members = View(view.history, rows)
    # Spill-over would divide a type by its neighbours.
    members.allows_spillover = request.spillover
    counts = HeldCounts(counts_to_analyse(members))
    view.counts_used = members.counts_used
    found, typed = type_cells(
        clustering.request(options), context.seeing(request.source, members), counts, row_totals(counts)
    )
    tables = marker_tables(typed.sample.logged, typed.sample.codes, typed.types, typed.sample.genes)
    assert found.columns is not None
    clusters = found.columns["cell_type"].cat.remove_unused_categories()
    numbered = [cluster for cluster in clusters.cat.categories if cluster != UNKNOWN]
    if len(numbered) < 2:
        raise InputError("NOTHING_FOUND", f"{request.label} forms one cluster. A higher resolution may divide it.")
    taken = set(labellings.labels_of(view, column))
    free = (f"{request.label}.{at}" for at in range(1, len(taken) + len(numbered) + 1))
    names = dict(zip(numbered, (name for name in free if name not in taken), strict=False))

    changes, everything = Changes(view), pd.RangeIndex(len(view.ids))
    labels = clusters.cat.set_categories(numbered).cat.rename_categories(names).set_axis(rows).reindex(everything)
    # The chance of the type, times that of the sub-cluster within it.
    within = found.columns["cell_type_confidence"].set_axis(rows).reindex(everything).where(labels.notna(), 1)
    parts = changes.parts
    for confidence, _ in parts.details(column, "score"):
        parts.put(confidence, parts[confidence] * within)
    changes.set_column(column, labels, "divided")
    changes.add_numbered(column, list(names.values()))
    for own, name in TABLES.items():
        table = tables[own].rename(columns={"cell_type": SUBCLUSTER})
        table = table.assign(**{SUBCLUSTER: table[SUBCLUSTER].astype(object).map(names)}).dropna(subset=SUBCLUSTER)
        meaning = parts.meanings.get(("table", name))
        earlier = parts["table", name] if meaning and column in meaning.labellings else None
        parts.put(("table", name), pd.concat([earlier, table], ignore_index=True), by_label(SUBCLUSTER, column, "gene"))
    notes = ["Sub-clusters may follow depth as well as biology, so read their markers before you name them."]
    if left := int((parts.labels(column) == request.label).sum()):
        undivided = mention(column, request.label)
        notes.append(f"{left:,} cells could not be clustered, or failed quality control, and stay {undivided}.")
    method = f"The cells labelled {request.label} were divided into {len(names)} sub-clusters."
    output = changes.output(*notes, method=f"{method} {found.method}")
    return replace(output, charts=(*output.charts, CHART), facts={"subclusters": len(names), "cells": len(rows)})


def _members(request: SubclusterRequest, view: View) -> tuple[str, Array]:
    """The column, and the label's rows that passed quality control."""
    column = request.column or labellings.labelling_with([request.label], labellings.all_labellings(view))
    if column == STATES:
        raise InputError("NOT_CELLS", "A state is a share of each spot. To divide one, deconvolve with finer markers.")
    labellings.require_changeable(column)
    labels, flags = labellings.column_of(view, column), screen(view).flags
    if request.label not in labels.cat.categories:
        raise unknown_name(column.replace("_", " "), request.label, labels.cat.categories)
    if not len(rows := np.flatnonzero((labels == request.label) & (True if flags is None else flags.isna()))):
        raise InputError("TOO_FEW_CELLS", f"No cell that passed quality control is {request.label}.")
    return column, rows
