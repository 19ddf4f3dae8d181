"""Which of the user's own columns a report may hold. A page is passed around, and a clinical table should not be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from littoral.plots.colours import DESIGN_COLUMNS, MOST_COLOURS, MOST_LABELS
from littoral.plots.tissue import row_spacing
from littoral.store.dataset import Array
from littoral.store.supersession import amends
from littoral.store.view import Step, View

ATTACHING = "add_columns"
# Readers write these.
TECHNICAL = ("section", "original_id", "in_tissue", "control_counts")
# Labels meet where they share a square this many row spacings wide. Fewer such squares are strays.
SQUARE, FEWEST_MEETINGS = 2.5, 3


@dataclass(frozen=True)
class OwnColumns:
    """Those that came with the data or were attached to it."""

    shown: list[str]
    withheld: list[str]

    @classmethod
    def of(cls, views: Sequence[View], asked: Sequence[str]) -> "OwnColumns":
        """A column is shown if it is asked for, if it was analysed, or if it labels parts of the tissue."""
        steps = [step for view in views for step in view.steps if step.kind != ATTACHING]
        named = {*asked, *(text for step in steps for text in _texts([*step.parameters.values()]))}
        named.update(name for step in steps for name in _design_used_by(step))
        is_shown: dict[str, bool] = {}
        for view in views:
            tissue = _Tissue(view)
            for step, name in _own_columns(view):
                if name not in is_shown:
                    is_shown[name] = name in named or tissue.is_labelled_by(step, name)
        return cls(*([name for name, shown in is_shown.items() if shown == wanted] for wanted in (True, False)))

    def hide_notes_of(self, step: Step) -> bool:
        """A join's notes quote the table's keys and values."""
        return step.kind == ATTACHING and not set(self.withheld).isdisjoint(step.stored.added_columns)


def describes_sections(view: View, column: str) -> bool:
    if column not in view.column_names:
        return False
    return column in DESIGN_COLUMNS or not _count_mixed(view.section_codes, pd.factorize(view.column(column))[0])


def _count_mixed(groups: Array, codes: Array) -> int:
    """How many groups hold more than one code."""
    one_of = np.zeros(groups.max(initial=0) + 1, codes.dtype)
    one_of[groups] = codes
    return int(np.count_nonzero(np.bincount(groups[one_of[groups] != codes])))


def _design_used_by(step: Step) -> set[str]:
    """Analyses go by patient or group without being told to. Curation reads columns only to carry them."""
    tables = (step.stored.contents["tables"][name] for name in step.stored.table_names)
    used = {column["name"] for table in tables for column in table}
    return (used | {name for _, name in step.stored.reads if not amends(step.kind)}) & set(DESIGN_COLUMNS)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value


def _own_columns(view: View) -> Iterator[tuple[Step, str]]:
    for step in view.steps:
        stored = step.stored
        for name in stored.column_names:
            is_own = step.kind == ATTACHING or (stored.has_dataset and name not in stored.added_columns)
            if is_own and name not in TECHNICAL and view.column_names[name] is stored:
                yield step, name


class _Tissue:
    """Labels of the tissue border on one another. What describes a patient, a section or a core never does."""

    def __init__(self, view: View) -> None:
        self._view = view

    def is_labelled_by(self, step: Step, name: str) -> bool:
        view, is_attached = self._view, step.kind == ATTACHING
        if name in DESIGN_COLUMNS or view.dataset.positions is None or (values := view.column(name)).dtype.kind != "O":
            return False
        codes, labels = pd.factorize(values)
        if len(labels) > (MOST_COLOURS if is_attached else MOST_LABELS):
            return False
        # A viewer's selection is one column, whose label borders on rows that have none.
        counts = self.squares >= 0
        if not (is_attached and len(step.stored.added_columns) == 1):
            counts &= codes >= 0
        return _count_mixed(self.squares[counts], codes[counts]) >= FEWEST_MEETINGS

    @cached_property
    def squares(self) -> Array:
        """Each row's square of one section and patient, or -1."""
        view = self._view
        places = np.array(view.positions, float)
        for code in range(len(view.dataset.sections)):
            own = view.section_codes == code
            places[own] = np.floor(places[own] / (SQUARE * row_spacing(places[own])))
        keys = pd.DataFrame(places).assign(section=view.section_codes)
        if "patient" in view.column_names:
            keys["patient"] = pd.factorize(view.column("patient"))[0]
        return np.asarray(keys.groupby(list(keys), sort=False).ngroup().fillna(-1), int)
