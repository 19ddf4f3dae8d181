"""A result seen together with everything that it was computed from."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.store.dataset import Array, Dataset
from littoral.store.stored import SelectedRows, Stored
from littoral.store.supersession import Footprint, Name, amends, authors_of

SUBSET = "subset"


@dataclass(frozen=True)
class Step:
    """One upload or analysis in a lineage. It keeps its id when it travels to another store, unless it is edited."""

    id: str
    kind: str  # "dataset", "markers", "model", … for uploads; the SDK method's name for results
    parameters: dict[str, object]
    code_version: str
    stored: Stored
    edited_from: str = ""
    device: str = ""

    @property
    def origin(self) -> str:
        """The id by which other steps' parameters name it."""
        return self.edited_from or self.id

    @property
    def footprint(self) -> Footprint:
        stored = self.stored
        return Footprint(self.kind, stored.names, stored.reads, stored.amendment.drops, stored.amendment.edited)


class View:
    """`history` runs from the data to the newest result, each step as it was stored.

    `steps` is what holds now: without what has been superseded, as amended, and for the rows that subsets kept.
    `rows` narrows it to some of those.
    """

    def __init__(self, history: Sequence[Step], rows: Array | None = None) -> None:
        self.history = tuple(history)
        self._authors = authors_of([step.footprint for step in self.history])
        self.steps = tuple(self._current(_on_kept_rows(self.history, rows)))
        self.column_names = self._owners(lambda stored: stored.column_names)
        self.matrix_names = self._owners(lambda stored: stored.matrix_names)
        self.table_names = self._owners(lambda stored: stored.table_names)
        self.reads: set[Name] = set()  # so far, from which a job's result learns what it depends on
        self.allows_spillover, self.counts_used = True, ""  # what a job was asked for, and which counts it has read

    def _current(self, stores: Sequence[Stored]) -> Iterator[Step]:
        subsets = [at for at, step in enumerate(self.history) if step.kind == SUBSET]
        live = sorted({0, len(stores) - 1, *subsets}.union(*self._authors.values()))
        drawn: set[tuple[str, str]] = set()
        for at in live:
            own = {name: steps for name, steps in self._authors.items() if steps[0] == at}
            # Not the charts of a table that another analysis has since replaced.
            taken = {name for name in stores[at].names - own.keys() if at not in self._authors.get(name, ())}
            stored = copy.copy(stores[at].narrowed(own.keys(), self._authors.keys() - taken))
            for later in (later for later in live if later > at and amends(self.history[later].kind)):
                names = {name for name, steps in own.items() if later in steps} & stores[later].names
                stored = stored.amended(stores[later], names)
                if stores[later].kept_rows is not None:
                    stored.facts = {}
            if amends(self.history[at].kind):  # the chart of an amended output stays with the step that first drew it
                stored.charts = [chart for chart in stored.charts if (chart.kind, chart.source) not in drawn]
            drawn |= {(chart.kind, chart.source) for chart in stored.charts}
            yield replace(self.history[at], stored=stored)

    def authors(self, name: Name) -> list[Step]:
        """The step that an output belongs to, then those that amended it."""
        ids = [self.history[at].id for at in self._authors[name]]
        return [step for step in self.steps if step.id in ids]

    def amended_by(self, step: Step) -> frozenset[Name]:
        """The outputs of earlier steps that hold as it rewrote them."""
        return frozenset(
            name for name, steps in self._authors.items() if any(self.history[at].id == step.id for at in steps[1:])
        )

    @property
    def rows_id(self) -> tuple[str, ...]:
        """The same for views of the same rows of the same data."""
        return self.steps[0].id, *(step.origin for step in self.steps if step.kind == SUBSET)

    def _owners(self, names: Callable[[Stored], Iterable[str]]) -> dict[str, Stored]:
        return {name: step.stored for step in self.steps for name in names(step.stored)}

    @property
    def has_dataset(self) -> bool:
        return self.steps[0].stored.has_dataset

    @property
    def dataset(self) -> Dataset:
        if not self.has_dataset:
            raise BadInputError("NOT_DATA", f"This needs spots or cells, but was given {self.steps[-1].kind}.")
        return self.steps[0].stored.dataset

    @property
    def ids(self) -> pd.Index:
        return self.dataset.rows.index

    @property
    def genes(self) -> list[str]:
        return list(self.dataset.genes.index)

    @cached_property
    def section_codes(self) -> Array:
        """Each row's place in `dataset.sections`."""
        return np.asarray(self.dataset.rows["section"].cat.codes, dtype=np.int64)

    @property
    def positions(self) -> Array:
        """In the data's own unit. NaN where a row has none."""
        if self.dataset.positions is None:
            raise BadInputError(
                "NO_COORDINATES",
                "The data has no spatial coordinates. Give it columns x and y, or name its own with --coordinates.",
            )
        return self.dataset.positions

    @property
    def microns(self) -> Array | None:
        """Positions in micrometres, or None when a section's scale is unknown."""
        scales = [section.microns_per_unit for section in self.dataset.sections]
        if None in scales:
            return None
        return np.asarray(self.positions * np.array(scales, dtype=float)[self.section_codes, None])

    def column(self, name: str) -> pd.Series:
        self.reads.add(("column", name))
        return _owner("column", name, self.column_names).column(name).set_axis(self.ids)

    def matrix(self, name: str) -> pd.DataFrame:
        self.reads.add(("matrix", name))
        return _owner("per-row table", name, self.matrix_names).matrix(name).set_axis(self.ids)

    def table(self, name: str) -> pd.DataFrame:
        self.reads.add(("table", name))
        return _owner("table", name, self.table_names).table(name)

    def own_labels(self, most: int) -> dict[str, pd.Series]:
        """The data's columns of up to `most` labels that vary within a section, unless a step has replaced them."""
        return {
            name: values
            for name, values in self.dataset.rows.items()
            if values.dtype.kind == "O"
            and name in self.steps[0].stored.column_names
            and name != "original_id"
            and values.nunique() <= most
            and values.groupby(self.section_codes).nunique(dropna=False).max() > 1
        }

    def model_step(self, kind: str | None = None) -> Step:
        """The newest step that holds a frozen model, of this kind if one is named."""
        for step in reversed(self.steps):
            if step.stored.has_model and kind in (None, step.stored.model()["kind"].item()):
                return step
        wanted = f"{kind} model" if kind else "model"
        raise BadInputError("NO_MODEL", f"There is no {wanted} in {self.steps[-1].kind} or what it was made from.")

    def model(self, kind: str | None = None) -> dict[str, Array]:
        return self.model_step(kind).stored.model()


def _on_kept_rows(history: Sequence[Step], rows: Array | None) -> list[Stored]:
    stores = []
    for step in reversed(history):
        stores.append(step.stored if rows is None else SelectedRows(step.stored, rows))
        if (kept := step.stored.kept_rows) is not None:
            rows = kept if rows is None else kept[rows]
    return stores[::-1]


def _owner(what: str, name: str, owners: dict[str, Stored]) -> Stored:
    if name not in owners:
        raise BadInputError("UNKNOWN_NAME", f"There is no {what} named {name!r}. There are: {', '.join(owners)}.")
    return owners[name]
