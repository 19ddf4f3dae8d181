"""The columns, matrices and tables of a chain of results, as a change to them is worked out."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from littoral.curation import as_text
from littoral.store.meanings import STATES, Detail, Labelling, Matrix, Meaning, Table
from littoral.store.output import Output
from littoral.store.placeholders import plain
from littoral.store.supersession import Name
from littoral.store.templates import UNDECLARED, as_stored, key_of, mapped, with_placeholders
from littoral.store.view import View


def name_of(labelling: str) -> Name:
    return "matrix" if labelling == STATES else "column", labelling


def labellings_among(names: Iterable[Name]) -> list[str]:
    return sorted(name for slot, name in names if (slot, name) == name_of(name))


class Parts:
    """Each is read when first needed, with its placeholders. Per-row parts are indexed by position."""

    def __init__(self) -> None:
        self.meanings: dict[Name, Meaning] = {}
        self.changed: dict[Name, Any] = {}
        self.dropped: set[Name] = set()
        self._readers: dict[Name, Callable[[], Any]] = {}
        self._read: dict[Name, Any] = {}

    @classmethod
    def of_view(cls, view: View) -> "Parts":
        """Of the data, not the matrices: a user's embeddings are never amended."""
        parts = cls()
        for step in view.steps:
            stored = step.stored
            readers = {"column": stored.column, "matrix": stored.matrix, "table": stored.table}
            names = [name for name in sorted(stored.names) if name[0] != "matrix" or step is not view.steps[0]]
            parts._add({name: partial(readers[name[0]], name[1]) for name in names}, stored.meanings, stored.reads)
        return parts

    def add_columns(self, columns: Mapping[str, pd.Series]) -> None:
        """That no output holds."""
        self._add({("column", name): partial(_by_position, values) for name, values in columns.items()}, {}, set())

    def add_output(self, output: Output) -> None:
        output = as_stored(output)
        readers: dict[Name, Callable[[], Any]] = {}
        for slot, name in sorted(output.names):
            named: Any = {"column": output.columns, "matrix": output.matrices, "table": output.tables}[slot]
            readers[slot, name] = partial(_by_position, named[name])
        self._add(readers, output.meanings, output.reads)

    def _add(self, readers: dict[Name, Callable[[], Any]], declared: Mapping[str, Meaning], reads: Set[Name]) -> None:
        read = labellings_among(reads)
        for name in readers:
            meaning = declared.get(key_of(*name))
            if meaning is None and name[0] == "table":
                meaning = Table(opaque=[*read, *labellings_among(readers)])
            if isinstance(meaning, Table) and meaning.derived_from is None:
                is_derived = meaning.basis in ("rows", "sections") and not meaning.is_counted
                meaning = replace(meaning, derived_from=read if is_derived else ())
            self.meanings[name] = meaning or UNDECLARED[name[0]]
        self._readers |= readers

    def __contains__(self, name: Name) -> bool:
        return name in self.meanings

    def __getitem__(self, name: Name) -> Any:
        if name not in self._read:
            self._read[name] = with_placeholders(self._readers[name](), self.meanings[name])
        return self._read[name]

    def put(self, name: Name, part: Any, meaning: Meaning | None = None) -> None:
        self.meanings[name] = meaning or self.meanings.get(name, UNDECLARED[name[0]])
        self.changed[name] = self._read[name] = part
        self.dropped.discard(name)

    def drop(self, name: Name) -> None:
        del self.meanings[name]
        self.changed.pop(name, None)
        self.dropped.add(name)

    def labels(self, column: str) -> pd.Series:
        """As categories of plain text."""
        return mapped(as_text(self["column", column]), plain)

    def tables(self) -> list[tuple[Name, Table]]:
        return [(name, meaning) for name, meaning in self.meanings.items() if isinstance(meaning, Table)]

    def details(self, labelling: str, *roles: str) -> list[tuple[Name, Detail]]:
        """The columns that go with it; those in these roles, if any is given."""
        found = [(name, each) for name, each in self.meanings.items() if isinstance(each, Detail)]
        return [(name, each) for name, each in found if each.of == labelling and (each.role in roles or not roles)]

    def numbered(self, labelling: str) -> set[str]:
        meaning = self.meanings.get(name_of(labelling))
        return set(meaning.numbered) if isinstance(meaning, Labelling) else set()

    def renames(self, labelling: str) -> Sequence[Mapping[str, str]]:
        meaning = self.meanings.get(name_of(labelling))
        return meaning.renames if isinstance(meaning, Labelling | Matrix) else ()

    def applied_to(self, output: Output, names: Set[Name] | None = None) -> Output:
        """The output with these parts as they now are. By default, with every part that changed."""
        new = {name: part for name, part in self.changed.items() if names is None or name in names}

        def updated(slot: str, old: Mapping[str, Any]) -> dict[str, Any]:
            kept = {name: part for name, part in old.items() if (slot, name) not in self.dropped}
            return kept | {name: part for (own, name), part in new.items() if own == slot}

        old_columns = {} if output.columns is None else dict(output.columns.reset_index(drop=True).items())
        columns = updated("column", old_columns)
        return replace(
            output,
            columns=pd.DataFrame(columns) if columns else None,
            matrices=updated("matrix", output.matrices),
            tables=updated("table", output.tables),
            # Storing a part finds its templates again.
            meanings={**output.meanings, **{key_of(*name): replace(self.meanings[name], templates={}) for name in new}},
        )


def _by_position(part: Any) -> Any:
    return part.set_axis(pd.RangeIndex(len(part)))


def dropped_note(names: Iterable[Name], keeper: str = "only the earlier result keeps them") -> tuple[str, ...]:
    listed = ", ".join(sorted(name for _, name in names))
    return (f"These outputs are now out of date, and {keeper}: {listed}.",) if listed else ()
