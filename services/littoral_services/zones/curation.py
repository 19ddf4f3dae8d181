"""Sub-clusters of cell types."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral.store.meanings import STATES, UNKNOWN, by_label
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, mentions
from littoral.store.view import View
from littoral.v1.curation_pb2 import SubclusterRequest
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.cells.sample import FEWEST_CELLS
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, HeldCounts
from littoral_services.runtime.context import Context
from littoral_services.runtime.screening import screen
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes
from littoral_services.shared.counts import counts_to_analyse
from littoral_services.zones.cell_inputs import annotate_request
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
FOLLOW_DEPTH = "Sub-clusters may follow depth as well as biology, so read their markers before you name them."


@dataclass(frozen=True)
class _Division:
    labels: pd.Series  # by the rows' positions
    confidence: pd.Series
    tables: dict[str, pd.DataFrame]
    method: str


def check_subcluster(request: SubclusterRequest, context: Context) -> None:
    _members(request, context.open(request.source))


def subcluster(request: SubclusterRequest, context: Context) -> Output:
    view = context.open(request.source)
    column, divided = _members(request, view)
    taken, notes = set(labellings.labels_of(view, column)), [FOLLOW_DEPTH]
    found = {stem: _clusters(request, context, rows, stem, taken) for stem, rows in divided.items()}
    whole = [stem for stem, each in found.items() if each is None]
    if not (divisions := [each for each in found.values() if each]):
        verb = "forms" if len(whole) == 1 else "each form"
        raise InputError("NOTHING_FOUND", f"{', '.join(whole)} {verb} one cluster. A higher resolution may divide it.")

    changes, everything = Changes(view), pd.RangeIndex(len(view.ids))
    names, parts = [name for each in divisions for name in each.labels.cat.categories], changes.parts
    labels = pd.concat([each.labels.cat.set_categories(names) for each in divisions]).reindex(everything)
    # The chance of the type, times that of the sub-cluster within it.
    within = pd.concat([each.confidence for each in divisions]).reindex(everything).where(labels.notna(), 1)
    for confidence, _ in parts.details(column, "score"):
        parts.put(confidence, parts[confidence] * within)
    changes.set_column(column, labels, "replaced" if request.together and len(request.label) > 1 else "divided")
    changes.add_numbered(column, names)
    for name in TABLES.values():
        meaning = parts.meanings.get(("table", name))
        earlier = parts["table", name] if meaning and column in meaning.labellings else None
        table = pd.concat([earlier, *(each.tables[name] for each in divisions)], ignore_index=True)
        parts.put(("table", name), table, by_label(SUBCLUSTER, column, "gene"))
    if whole:
        notes.append(f"These form one cluster each, and stay as they were: {mentions(column, whole)}.")
    for label in dict.fromkeys(label for label in request.label if label not in whole):
        if left := int((parts.labels(column) == label).sum()):
            kept = mention(column, label)
            notes.append(f"{left:,} cells could not be clustered, or failed quality control, and stay {kept}.")
    stems = ", ".join(stem for stem in found if stem not in whole)
    method = f"The cells labelled {stems} were divided into {len(names)} sub-clusters. {divisions[0].method}"
    output, cells = changes.output(*notes, method=method), sum(len(each.labels) for each in divisions)
    return replace(output, charts=(*output.charts, CHART), facts={"subclusters": len(names), "cells": cells})


def _clusters(
    request: SubclusterRequest, context: Context, rows: Array, stem: str, taken: set[str]
) -> _Division | None:
    """Of these rows, under names that are not yet taken. None if they form one."""
    view = context.open(request.source)
    members = View(view.history, rows)
    # Spill-over would divide a type by its neighbours.
    members.allows_spillover = request.spillover
    counts = HeldCounts(counts_to_analyse(members))
    view.counts_used = members.counts_used
    clustering = annotate_request(request.source, resolution=request.resolution, seed=request.seed)
    found, typed = type_cells(clustering, context.seeing(request.source, members), counts, row_totals(counts))
    assert found.columns is not None
    clusters = found.columns["cell_type"].cat.remove_unused_categories()
    numbered = [cluster for cluster in clusters.cat.categories if cluster != UNKNOWN]
    if len(numbered) < 2:
        return None
    free = (f"{stem}.{at}" for at in range(1, len(taken) + len(numbered) + 1))
    names, tables = dict(zip(numbered, (name for name in free if name not in taken), strict=False)), {}
    for own, table in marker_tables(typed.sample.logged, typed.sample.codes, typed.types, typed.sample.genes).items():
        named = table.assign(cell_type=table["cell_type"].astype(object).map(names)).dropna(subset="cell_type")
        tables[TABLES[own]] = named.rename(columns={"cell_type": SUBCLUSTER})
    labels = clusters.cat.set_categories(numbered).cat.rename_categories(names).set_axis(rows)
    return _Division(labels, found.columns["cell_type_confidence"].set_axis(rows), tables, found.method)


def _members(request: SubclusterRequest, view: View) -> tuple[str, dict[str, Array]]:
    """The column; and each set of cells to divide, under the name of its sub-clusters, without those that failed."""
    column = request.column or labellings.labelling_with(request.label, labellings.all_labellings(view))
    if column == STATES:
        raise InputError("NOT_CELLS", "A state is a share of each spot. To divide one, deconvolve with finer markers.")
    labellings.require_changeable(column)
    labels, flags, found = labellings.column_of(view, column), screen(view).flags, {}
    for label in request.label:
        if label not in labels.cat.categories:
            raise unknown_name(column.replace("_", " "), label, labels.cat.categories)
        found[label] = np.flatnonzero((labels == label) & (True if flags is None else flags.isna()))
    if request.together:
        found = {" + ".join(found): np.sort(np.concatenate([*found.values()]))}
    for stem, rows in found.items():
        if len(rows) < FEWEST_CELLS:
            raise InputError(
                "TOO_FEW_CELLS", f"{stem} has {len(rows)} cells that passed quality control, and needs {FEWEST_CELLS}."
            )
    return column, found
