"""Rename labels, and attach the user's own."""

from dataclasses import replace

import pandas as pd

from littoral.curation.attaching import attached_columns, drawn_labels
from littoral.curation.keys import DESIGN_COLUMNS
from littoral.curation.matching import Matcher
from littoral.readers.tables import find_column
from littoral.store.output import Output
from littoral.store.view import View
from littoral.v1 import curation_pb2 as messages
from littoral_services.preprocessing.merging import merge_labels as merge_labels
from littoral_services.preprocessing.subsets import subset as subset
from littoral_services.runtime.context import Context
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes


def rename_labels(request: messages.RenameLabelsRequest, context: Context) -> Output:
    view = context.open(request.source)
    column = request.column or labellings.labelling_with(list(request.names), labellings.all_labellings(view))
    return Changes(view).rename(column, request.names)


def add_columns(request: messages.AddColumnsRequest, context: Context) -> Output:
    view, table = context.open(request.source), context.table(request.annotations)
    # Patient and GROUP in a clinical table are the design's columns.
    design = {found: name for name in DESIGN_COLUMNS if (found := find_column(table.columns, [name]))}
    table, wanted = table.rename(columns=design), [design.get(name, name) for name in request.columns]
    named = (request.key, request.key.partition("=")[2], *DESIGN_COLUMNS)
    keys = filter(None, (find_column(view.column_names, [name]) for name in named if name))
    matcher = Matcher(view.dataset, {name: view.column(name) for name in keys}, _uploaded_sections(view))
    columns, notes = attached_columns(matcher, table, request.section, request.key, wanted)
    if not request.columns and len(others := columns.columns.difference(labellings.FIXED_COLUMNS, sort=False)):
        columns = columns[others]
    return _with_columns(view, columns, notes, f"These annotations were attached: {', '.join(columns)}.")


def import_regions(request: messages.ImportRegionsRequest, context: Context) -> Output:
    view, table = context.open(request.source), context.table(request.regions)
    labels, notes = drawn_labels(
        view.dataset,
        table,
        request.section,
        request.scale or None,
        request.by_name,
        request.column,
        _uploaded_sections(view),
    )
    method = f"Spots or cells within regions drawn on the tissue took their labels, in the column {request.column}."
    return _with_columns(view, labels.to_frame(request.column), notes, method)


def _uploaded_sections(view: View) -> list[str]:
    return [section["name"] for section in view.history[0].stored.contents["dataset"]["sections"]]


def _with_columns(view: View, columns: pd.DataFrame, notes: list[str], method: str) -> Output:
    changes = Changes(view)
    for name, values in columns.items():
        changes.record_as_users(name, is_changed := changes.set_column(name, values))
        if name in view.column_names and (replaced := view.column(name)[is_changed.to_numpy()].count()):
            notes = [*notes, f"{replaced:,} rows had another {name}, which remains in the earlier result."]
    facts: dict[str, str | float | int | bool] = {"rows_labelled": int(columns.notna().any(axis=1).sum())}
    return replace(changes.output(*notes, method=method), facts=facts)
