"""Number the patients for a page. Analyses go by patient unasked, and an id may be a name or a record number."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd

from littoral.amending.parts import Parts
from littoral.amending.renaming import rename, renaming_of
from littoral.curation import as_text
from littoral.report.columns import RENAMING, OwnColumns, describes_sections, patient_columns, texts
from littoral.store.output import Amendment, Output
from littoral.store.stored import Stored
from littoral.store.supersession import amends
from littoral.store.view import Step, View
from littoral.store.writing import write_store

NUMBERING = "numbering "  # starts the id of a step that is no part of the study
WITHHELD = "(id withheld)"
STUDY_CODE = re.compile(r"(patient|donor|[a-z])?[ _-]?\d{0,3}", re.IGNORECASE)


def with_numbered_patients(views: Sequence[View], asked: Sequence[str], scratch: Path) -> list[View]:
    """The views read from `scratch`. A patient has one number in all of them."""
    steps = [step for view in views for step in view.steps if not amends(step.kind)]
    named = {*asked, *texts([value for step in steps for key, value in step.parameters.items() if key != "patient"])}
    views = list(views)
    for place, column in enumerate(sorted(patient_columns(views) - named)):
        holders = {at: view for at, view in enumerate(views) if column in view.column_names}
        ids = dict.fromkeys(each for view in holders.values() for each in _labels(view.column(column)))
        sections = {section.name for view in holders.values() for section in view.dataset.sections}
        is_numbered = not all(_is_harmless(each, sections) for each in ids)
        numbers = {each: f"Patient #{number}" if is_numbered else each for number, each in enumerate(ids, 1)}
        for at, view in holders.items():
            # Also those that have since been renamed or left out.
            stores = (step.stored for step in view.history if column in step.stored.column_names)
            former = {each for stored in stores for each in _labels(stored.column(column))} - ids.keys()
            hidden = {each: WITHHELD for each in former if not _is_harmless(each, sections)}
            if hidden := hidden | (numbers if is_numbered else {}):
                views[at] = View([_without_ids(step, hidden) for step in view.history])
            if is_numbered:
                views[at] = _renamed(views[at], column, numbers, scratch / f"{place}.{at}")
    return views


def _labels(values: pd.Series) -> list[str]:
    return list(as_text(values).dropna().unique())


def _is_harmless(patient: str, sections: set[str]) -> bool:
    return bool(STUDY_CODE.fullmatch(patient)) or any(patient in name for name in sections)


def _renamed(view: View, column: str, numbers: Mapping[str, str], folder: Path) -> View:
    parts = Parts.of_view(view)
    rename(parts, renaming := renaming_of(parts, column, numbers))
    templates = (template for step in view.steps for template in step.stored.templates)
    rewording = {old: new for old in templates if (new := renaming.sentence(old)) != old}
    amendment = Amendment(frozenset(parts.dropped), rewording=rewording, keeps_facts=True)
    write_store(folder, replace(parts.applied_to(Output()), amendment=amendment), pd.RangeIndex(len(view.ids)))
    return View([*view.history, Step(NUMBERING + column, RENAMING, {}, "", Stored(folder))])


def without_old_names(view: View, step: Step, columns: OwnColumns) -> Step:
    """A clinical column may have been renamed just to hide its values."""
    for _, name in step.stored.reads if step.kind == RENAMING else ():
        if name in columns.withheld or (name in columns.shown and describes_sections(view, name)):
            names = cast("dict[str, str]", step.parameters.get("names", {}))
            return _without_ids(step, dict.fromkeys(names.keys() - {"", *names.values()}, WITHHELD))
    return step


def _without_ids(step: Step, numbers: Mapping[str, str]) -> Step:
    """A request, such as a subset's, may quote some, and its methods text then does too."""
    quoted = {each for text in texts(step.parameters) for each in (text, text.partition("=")[2])} & numbers.keys()
    if not quoted:
        return step
    pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(quoted, key=len, reverse=True)))})(?!\w)")

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {hidden(key): hidden(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(hidden, value))
        if isinstance(value, str):
            return pattern.sub(lambda found: numbers[found[0]], value)
        return value

    stored = copy.copy(step.stored)
    stored.method = hidden(stored.method)
    return replace(step, parameters=hidden(step.parameters), stored=stored)
