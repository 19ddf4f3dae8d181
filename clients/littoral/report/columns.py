"""Which of the user's own columns a report may hold. A page is passed around, and a clinical table should not be."""

import re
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

ATTACHING, RENAMING = "add_columns", "rename_labels"
# Readers write these.
TECHNICAL = ("section", "original_id", "in_tissue", "control_counts")
# An outcome's columns are a clinical table, even though they were analysed.
CLINICAL_OPTIONS = ("time", "event", "covariates")
# Labels meet where they share a square this many row spacings wide. Fewer such squares are strays.
SQUARE, FEWEST_MEETINGS = 2.5, 3
# Cores that touch look like labels of the tissue, so a column that may tell them apart is taken to. A mistake only
# leaves a map out. Such a column has one of these names, or labels with a record number or a date.
OWNER = re.compile(
    r"(tma|array)?[\W_]?(core|patient|donor|subject|participant|case|specimen|sample|block|record|mrn|accession)"
    r"[\W_]?(id|name|no|number|code)?",
    re.IGNORECASE,
)
IDENTIFIER = re.compile(r"\d{4}|\d+[./-]\d+[./-]\d+")
MOST_MIXED = 0.4  # of the squares, which hold two cores
FEWEST_ROWS = 10  # of an average core. A column with fewer holds the rows' own ids.


@dataclass(frozen=True)
class OwnColumns:
    """Those that came with the data or were attached to it."""

    shown: list[str]
    withheld: list[str]

    @classmethod
    def of(cls, views: Sequence[View], asked: Sequence[str]) -> "OwnColumns":
        """A column is shown if it is asked for, if it was analysed, or if it labels parts of the tissue."""
        steps = [step for view in views for step in view.steps if step.kind not in (ATTACHING, RENAMING)]
        options = [value for step in steps for name, value in step.parameters.items() if name not in CLINICAL_OPTIONS]
        named = {*asked, *texts(options)}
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


def patient_columns(views: Sequence[View]) -> set[str]:
    """`patient`, and any that a comparison was told to take for it."""
    given = {step.parameters.get("patient") for view in views for step in view.steps}
    return {name for view in views for name in view.column_names if name in {"patient", *given} - {"section"}}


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


def texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts(part)
    elif isinstance(value, str):
        yield value


def _own_columns(view: View) -> Iterator[tuple[Step, str]]:
    for step in view.steps:
        stored = step.stored
        for name in stored.column_names:
            is_own = step.kind in (ATTACHING, RENAMING) or (stored.has_dataset and name not in stored.added_columns)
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
        # A table that was joined by another column describes that column's labels, each as a whole.
        key = str(step.parameters.get("key", "")).rpartition("=")[2].casefold()
        if is_attached and any(own.casefold() == key and self._has_groups(own) for own in view.column_names):
            return False
        # A viewer's selection is one column, whose label borders on rows that have none.
        counts = self.squares >= 0
        if not (is_attached and len(step.stored.added_columns) == 1):
            counts &= codes >= 0
        return _count_mixed(self.squares[counts], codes[counts]) >= FEWEST_MEETINGS

    def _has_groups(self, name: str) -> bool:
        return bool(self._view.column(name).nunique() * FEWEST_ROWS <= len(self._view.ids))

    def _tells_cores(self, step: Step, name: str, squares: Array) -> bool:
        if OWNER.fullmatch(name):
            return self._has_groups(name)
        if not 0 < step.stored.label_count(name) * FEWEST_ROWS <= len(self._view.ids):
            return False
        codes, labels = pd.factorize(self._view.column(name))
        if 2 * sum(bool(IDENTIFIER.search(str(label))) for label in labels) <= len(labels):
            return False
        # An ontology's ids of cell types have such numbers too, but mingle.
        is_placed = squares >= 0
        return bool(_count_mixed(squares[is_placed], codes[is_placed]) < MOST_MIXED * (squares.max() + 1))

    @cached_property
    def squares(self) -> Array:
        """Each row's square of one section, patient and core, or -1."""
        view = self._view
        places = np.array(view.positions, float)
        for code in range(len(view.dataset.sections)):
            own = view.section_codes == code
            places[own] = np.floor(places[own] / (SQUARE * row_spacing(places[own])))
        keys = pd.DataFrame(places).assign(section=view.section_codes)
        squares = _numbered(keys)
        owners = {name for step, name in _own_columns(view) if self._tells_cores(step, name, squares)}
        for name in sorted(owners | patient_columns([view])):
            keys[name] = pd.factorize(view.column(name))[0]
        return _numbered(keys) if keys.shape[1] > places.shape[1] + 1 else squares


def _numbered(keys: pd.DataFrame) -> Array:
    return np.asarray(keys.groupby(list(keys), sort=False).ngroup().fillna(-1), int)
