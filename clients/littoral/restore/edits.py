"""Carry an export's edits through its results, as the steps of curation would."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from littoral.amending.correcting import correct, differs, outdate, record_as_users
from littoral.amending.counting import narrow
from littoral.amending.frozen import renamed_arrays
from littoral.amending.parts import Parts, dropped_note, name_of
from littoral.amending.renaming import Renaming, rename, renaming_of
from littoral.curation import as_text
from littoral.exports.contents import column_digest, numbers_digest
from littoral.restore.labels import ExportedRows, renamed_headings, renames_between
from littoral.store.meanings import MODEL, SECTION, STATES, Detail, Labelling, Matrix, Model
from littoral.store.output import Output
from littoral.store.supersession import Name, amends
from littoral.store.templates import meaning_of, with_texts

RENAMED = "Labels were renamed after this result was exported. Its tables and model have the new names."
EDITED = (
    "The export of this result was edited or subset. Its values for each spot or cell are the edited ones, and its "
    "counts of labels follow them. Its other tables and its model were computed before the edit."
)


class Edits:
    """`steps` describe the outputs as they were exported."""

    def __init__(self, rows: ExportedRows, steps: list[dict[str, Any]], outputs: list[Output]) -> None:
        self._rows, self._steps, self._outputs = rows, steps, list(outputs)
        self._parts = Parts()
        assert outputs[0].dataset
        self._parts.add_columns(dict(outputs[0].dataset.rows.items()))
        for output in outputs:
            self._parts.add_output(output)
        self._renamed: set[Name] = set()
        self._edited: set[Name] = set()  # otherwise than by name
        self._reworded: set[int] = set()
        self._owners = {name: at for at, output in enumerate(outputs) for name in output.names}

    def carried(self, has_same_data: bool) -> list[tuple[Output, bool]]:
        """Each step's output, and whether the edits reached it."""
        columns = [(step, column) for step in self._steps for column in step.get("columns", ())]
        relabelled = [(step, column, self._put_back(column)) for step, column in columns]
        headings = self._put_back_states()
        if self._rows.is_subset:
            sections = self._rows.labels(SECTION)
            narrow(self._parts, sections is not None and set(sections.unique()) <= self._rows.whole_labels(SECTION))
        for step, column, labels in relabelled:
            if labels is not None:
                self._relabel(column["name"], labels, is_found=step is not self._steps[0] and not amends(step["kind"]))
            elif self._has_other_values(column):
                self._outdate(("column", column["name"]), column.get("labels", ()))
        if headings:
            self._rename(STATES, headings)
        for step in self._steps:
            for name, described in step.get("matrices", {}).items():
                if not (name == STATES and headings) and self._has_other_numbers(name, described):
                    self._outdate(("matrix", name), described["labels"])
        return [self._finished(at, has_same_data) for at in range(len(self._steps))]

    def _put_back(self, column: dict[str, Any]) -> pd.Series | None:
        """A labelling that differs is set to what it was. Returns what it is now."""
        parts, name = self._parts, name_of(column["name"])
        if name not in parts or (now := parts[name]).dtype.kind != "O":
            return None
        if isinstance(parts.meanings[name], Detail):
            if not set(parts.labels(name[1]).dropna().unique()) <= set(map(str, column.get("labels", ()))):
                parts.meanings[name] = Labelling()  # the user has taken it over
            return None
        old, new = self._rows.earlier_labels(column, now), parts.labels(name[1])
        if old is None or not differs(old, new).any():
            return None
        parts.put(name, old)
        return new

    def _put_back_states(self) -> dict[str, str] | None:
        parts, name = self._parts, name_of(STATES)
        if name not in parts or self._owners[name] == 0:
            return None
        matrix, exported = parts[name], self._steps[self._owners[name]]["matrices"][STATES]["labels"]
        if list(matrix.columns) == exported:
            return None
        if names := renamed_headings(exported, list(matrix.columns), matrix.to_numpy(), self._rows.labels(STATES)):
            parts.put(name, matrix.set_axis(exported, axis=1))
            # The user may have renamed some of the others too.
            for other, meaning in parts.meanings.items():
                if isinstance(meaning, Matrix) and other != name and list(parts[other].columns) == list(matrix.columns):
                    parts.put(other, parts[other].set_axis(exported, axis=1))
        elif sorted(matrix.columns) == sorted(exported):
            parts.put(name, matrix[exported])
        return names

    def _relabel(self, column: str, labels: pd.Series, is_found: bool) -> None:
        parts, whole = self._parts, self._rows.whole_labels(column) if self._rows.is_subset else None
        if names := renames_between(parts.labels(column), labels, whole):
            self._rename(column, names)
        if differs(parts.labels(column), labels).any():
            self._edited.add(("column", column))
            is_changed = correct(parts, column, labels)
            if is_found:
                record_as_users(parts, column, is_changed)

    def _rename(self, labelling: str, names: dict[str, str]) -> None:
        renaming = renaming_of(self._parts, labelling, names)
        rename(self._parts, renaming)
        (self._edited if renaming.merged else self._renamed).add(name_of(labelling))
        meanings = [meaning_of(output, MODEL, MODEL) for output in self._outputs]
        newest = {meaning.gives: at for at, meaning in enumerate(meanings) if isinstance(meaning, Model)}
        for at, output in enumerate(self._outputs):
            new = with_texts(output, renaming.sentence)
            if at in newest.values():
                new = _with_renamed_model(new, renaming)
            if new.model is not output.model or (new.notes, new.charts) != (output.notes, output.charts):
                self._outputs[at] = new
                self._reworded.add(at)

    def _has_other_values(self, column: dict[str, Any]) -> bool:
        """In a subset this cannot be told, and whatever it would outdate is already gone."""
        parts, name = self._parts, name_of(column["name"])
        if name not in parts:
            self._edited.add(name)
            return False
        values = self._rows.export.obs.get(column["key"])
        if values is None or self._rows.labels(name[1]) is not None:
            return False
        if self._rows.is_subset:
            return "labels" in column and not set(values.dropna().unique()) <= set(column["labels"])
        return bool(column_digest(values.iloc[self._rows.rows].iloc[self._rows.first_order]) != column["digest"])

    def _has_other_numbers(self, matrix: str, described: dict[str, Any]) -> bool:
        if (name := ("matrix", matrix)) not in self._owners:
            self._edited.add(("matrix", matrix))
            return False
        values = self._outputs[self._owners[name]].matrices[matrix]  # type: ignore[index]
        if sorted(values.columns) != sorted(described["labels"]):
            return True
        ordered = values[described["labels"]].to_numpy()[self._rows.first_order]
        return not self._rows.is_subset and numbers_digest(ordered) != described["digest"]

    def _outdate(self, name: Name, exported: Iterable[object]) -> None:
        """After an edit that cannot be traced row by row."""
        parts = self._parts
        self._edited.add(name)
        if name != name_of(name[1]):
            return
        now = parts[name].columns if name[0] == "matrix" else as_text(parts[name]).unique() if exported else ()
        lost = set(map(str, exported)).difference(now)
        outdate(parts, name[1], lost)
        for other, meaning in list(parts.meanings.items()) if lost else ():
            is_by_label = isinstance(meaning, Matrix) and meaning.pool and meaning.pool.how != "parts"
            is_detail = isinstance(meaning, Detail) and meaning.role in ("runner_up", "level", "class")
            if other != name and name[1] in meaning.labellings and (is_by_label or is_detail):
                parts.drop(other)

    def _finished(self, at: int, has_same_data: bool) -> tuple[Output, bool]:
        parts, output, step = self._parts, self._outputs[at], self._steps[at]
        added = {
            name for name, meaning in parts.meanings.items() if name not in self._owners and isinstance(meaning, Detail)
        }
        own = output.names | {
            name for name in added if self._owners.get(name_of(getattr(parts.meanings[name], "of", ""))) == at
        }
        exported = {("column", column["name"]) for column in step.get("columns", ())}
        exported |= {("matrix", name) for name in step.get("matrices", ())}
        dropped, reached = own & parts.dropped, own | exported | output.reads
        is_edited = not has_same_data or bool(reached & self._edited or dropped)
        if not (is_edited or reached & self._renamed or own & parts.changed.keys() or at in self._reworded):
            return output, False
        output = parts.applied_to(output, own)
        if is_edited:
            self._edited |= output.names if at else set()
        notes = [EDITED if is_edited else RENAMED] * bool(output.names)
        notes += dropped_note(dropped, "were left behind")
        return replace(
            output, facts={} if is_edited else output.facts, notes=tuple(dict.fromkeys([*output.notes, *notes]))
        ), True


def _with_renamed_model(output: Output, renaming: Renaming) -> Output:
    meaning = meaning_of(output, MODEL, MODEL)
    if output.model is None or not isinstance(meaning, Model) or renaming.labelling not in meaning.labellings:
        return output
    return replace(output, model=output.model | renamed_arrays(output.model, meaning, renaming))
