"""Rename labels, attach the user's own, and bring a subset's back."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.curation.attaching import attached_columns, drawn_labels
from littoral.curation.keys import DESIGN_COLUMNS
from littoral.curation.matching import Matcher
from littoral.readers.tables import find_column
from littoral.store.output import Output
from littoral.store.supersession import amends
from littoral.store.view import SUBSET, View
from littoral.v1 import curation_pb2 as messages
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.preprocessing.subsets import subset as subset
from littoral_services.runtime.context import Context
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes, rename_labelling
from littoral_services.shared.labellings import UNKNOWN

NUMBERED = re.compile(r"(cluster|zone|hub|clone|archetype)[ _]\d+", re.IGNORECASE)


def rename_labels(request: messages.RenameLabelsRequest, context: Context) -> Output:
    view = context.open(request.source)
    column = request.column or labellings.labelling_with(list(request.names), labellings.all_labellings(view))
    return rename_labelling(view, column, request.names)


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


def merge_labels(request: messages.MergeLabelsRequest, context: Context) -> Output:
    view, part = context.open(request.source), context.open(request.part)
    column = request.column or _newest_labelling(part)
    labels, into, rows = labellings.column_of(part, column), request.into or column, _places(part, view)
    prefix = request.prefix
    # The part's numbered labels get a prefix, or its Hub 1 would be confused with the whole's.
    origin = part.authors(("column", column))[0].origin
    is_fresh = into in view.column_names and origin not in [step.origin for step in view.history]
    earlier = labellings.column_of(view, into).iloc[rows].dropna().unique() if is_fresh else []
    parent = f"{' + '.join(sorted(earlier))}: " if 0 < len(earlier) <= 3 else "subset: "
    names = [
        label if label == UNKNOWN else (prefix or parent * bool(is_fresh and NUMBERED.fullmatch(label))) + label
        for label in labels.cat.categories
    ]
    codes = np.full(len(view.ids), -1)
    codes[rows] = labels.cat.codes
    values = as_text(pd.Series(pd.Categorical.from_codes(codes, names)))
    shared = {step.origin for step in view.history}
    methods = " ".join(filter(None, (step.stored.method for step in part.steps[1:] if step.origin not in shared)))
    method = f"A subset was analysed on its own, and its {column} was merged back into the whole."
    method += f" For that subset alone: {methods}" * bool(methods)
    return _with_columns(view, values.to_frame(into), [], method)


def _newest_labelling(part: View) -> str:
    for step in reversed(part.steps):
        own = [name for name, _ in labellings.label_columns(step)]
        amended = sorted(name for slot, name in step.stored.reads if slot == "column") if amends(step.kind) else []
        if step.kind == SUBSET or step.stored.has_dataset:
            break
        if found := [name for name in (*amended, *own) if not name.endswith("status")]:
            return found[0]
    raise InputError("NO_LABELS", "No step gave the part new labels. Analyse it first, or give column.")


def _places(part: View, whole: View) -> Array:
    """Each of the part's rows in the whole. Barcodes repeat between slides, so its section must agree too."""
    rows = whole.ids.get_indexer(part.ids)
    sections = whole.dataset.rows["section"].cat.categories.get_indexer(part.dataset.rows["section"].cat.categories)
    is_alien = (rows < 0) | (whole.section_codes[rows] != sections[part.section_codes])
    if is_alien.any():
        raise InputError(
            "NOT_A_SUBSET",
            f"{is_alien.sum():,} of the part's {len(rows):,} rows, such as {part.ids[is_alien][0]}, are not in the "
            "source, or not in the same section. Give the whole as source, and a result on some of its rows as part.",
        )
    return np.asarray(rows)


def _with_columns(view: View, columns: pd.DataFrame, notes: list[str], method: str) -> Output:
    changes = Changes(view)
    for name, values in columns.items():
        if replaced := changes.set_column(name, values):
            notes = [*notes, f"{replaced:,} rows had another {name}, which remains in the earlier result."]
    facts: dict[str, str | float | int | bool] = {"rows_labelled": int(columns.notna().any(axis=1).sum())}
    return replace(changes.output(*notes, method=method), facts=facts)
