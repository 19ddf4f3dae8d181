"""Keep some rows. Tables that count the other rows are recomputed or dropped."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.amending.counting import narrow
from littoral.store.meanings import STATES, Table
from littoral.store.output import Output
from littoral.store.selection import OMITTED
from littoral.store.view import View
from littoral.v1.curation_pb2 import SubsetRequest
from littoral_models.errors import InputError, unknown_name
from littoral_models.numerics.arrays import Array
from littoral_services.runtime.context import Context
from littoral_services.runtime.screening import failing_flags
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes
from littoral_services.shared.omitted import NO_LABEL, omitted_table


def subset(request: SubsetRequest, context: Context) -> Output:
    view = context.open(request.source)
    keep, drop = _by_column(view, request.keep), _by_column(view, request.drop)
    if request.sections:
        keep["section"] = [*keep.get("section", ()), *request.sections]
    if not keep and not drop:
        raise InputError("MISSING_OPTION", "Say what to keep: give sections, keep or drop.")
    failed, rules = dict[str, Array](), []
    for verb, chosen in {"was": keep, "was not": drop}.items():
        for column, labels in chosen.items():
            failed[column] = failed.get(column, False) | (_rows_with(view, column, labels) != (chosen is keep))
            rules.append(f"whose {'leading state' if column == STATES else column} {verb} {' or '.join(labels)}")
    is_kept = ~np.any(list(failed.values()), axis=0)
    rule, rows = " and ".join(rules), np.flatnonzero(is_kept)
    if not len(rows):
        raise InputError("NOTHING_FOUND", f"There is no spot or cell {rule}. Ask for less.")

    changes = Changes(part := View(view.history, rows))
    if len(rows) < len(is_kept):
        keeps_sections_whole = len(rows) == np.isin(view.section_codes, view.section_codes[rows]).sum()
        narrow(changes.parts, keeps_sections_whole)
    if (omitted := _omitted(view, failed, keep)) is not None:
        changes.parts.put(("table", OMITTED), omitted, Table(basis="input"))
    notes = [f"{len(rows):,} of {len(is_kept):,} spots or cells were kept."]
    if any(step.stored.has_model for step in view.steps):
        notes.append("Earlier steps' models, markers, checks and notes still come from the whole data.")
    output = changes.output(*notes, method=f"Only spots or cells {rule} were kept.")
    return replace(output, kept_rows=rows, facts={"rows": len(rows), "sections": len(part.dataset.sections)})


def _omitted(view: View, failed: dict[str, Array], keep: Iterable[str]) -> pd.DataFrame | None:
    """A cell without a type is of no other type either."""
    unlabelled = [view.column(column).isna().to_numpy() for column in keep if column != STATES]
    causes = failed | {NO_LABEL: np.any(unlabelled, axis=0)} if unlabelled else failed
    return omitted_table(view, causes, failing_flags(view).isna().to_numpy())


def _by_column(view: View, entries: Sequence[str]) -> dict[str, list[str]]:
    """A label may itself hold an equals sign, so the part before one must be a column's name."""
    chosen: dict[str, list[str]] = {}
    known = None
    for entry in entries:
        column, sign, label = entry.partition("=")
        if not sign or column not in (*view.column_names, STATES):
            known = known or labellings.all_labellings(view)
            if sign and not any(entry in labels for labels in known.values()):
                raise unknown_name("column", column, view.column_names)
            column, label = labellings.labelling_with([entry], known, "Write COLUMN=LABEL"), entry
        chosen.setdefault(column, []).append(label)
    return chosen


def _rows_with(view: View, column: str, labels: Sequence[str]) -> Array:
    if column == STATES:
        shares = view.matrix(STATES)
        leading = np.where(shares.isna().any(axis=1), -1, shares.to_numpy().argmax(axis=1))
        values = pd.Series(pd.Categorical.from_codes(leading, shares.columns))
    else:
        values = labellings.column_of(view, column)
    for label in labels:
        if label not in values.cat.categories:
            raise unknown_name("state" if column == STATES else column, label, values.cat.categories)
    return np.asarray(values.isin(labels))
