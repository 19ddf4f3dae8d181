"""Between an output's placeholders and what is stored: plain text, with templates in each part's meaning."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from littoral.store.meanings import MODEL, SECTION, Labelling, Matrix, Meaning, Table
from littoral.store.output import Output
from littoral.store.placeholders import is_template, mentioned, plain

UNDECLARED: dict[str, Meaning] = {"column": Labelling(), "matrix": Matrix(), "table": Table()}


def key_of(slot: str, name: str) -> str:
    """A part's key among stored meanings. A handler's may be its bare name."""
    return f"{slot}/{name}"


def mapped(values: pd.Series, change: Callable[[Any], Any], order: Iterable[str] | None = None) -> pd.Series:
    """Each distinct value changed once. Returns the same object if none changes."""
    labels = values.astype("category").cat
    new = list(map(change, labels.categories))
    if order is None and new == list(labels.categories):
        return values
    categories = pd.Index(list(dict.fromkeys([*(order or ()), *new])), dtype=object)
    codes = np.append(categories.get_indexer(new), -1)[labels.codes]
    changed = pd.Series(pd.Categorical.from_codes(codes, categories), values.index, name=values.name)
    return changed if isinstance(values.dtype, pd.CategoricalDtype) else changed.astype(object)


def texts_in(values: pd.Series) -> list[Any]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return list(values.cat.categories)
    return list(values.dropna().unique()) if pd.api.types.infer_dtype(values) == "string" else []


def by_plain_text(templates: Iterable[str]) -> Callable[[Any], Any]:
    known = {plain(template): template for template in templates}
    return lambda text: known.get(text, text)


def with_placeholders(part: Any, meaning: Meaning) -> Any:
    """A stored column, matrix or table as its handler gave it."""
    if not meaning.templates:
        return part
    changes = {place: by_plain_text(templates) for place, templates in meaning.templates.items()}
    return _changed(part, meaning.slot, changes)


def _changed(part: Any, slot: str, changes: Mapping[str, Callable[[Any], Any]]) -> Any:
    if slot == "column":
        return mapped(part, changes[""])
    if slot == "matrix":
        return part.set_axis(list(map(changes[""], part.columns)), axis=1)
    return part.assign(**{name: mapped(part[name], change) for name, change in changes.items() if name in part})


def _plain(value: Any) -> Any:
    return plain(value) if is_template(value) else value


def texts_of(output: Output) -> list[str]:
    charts = (text for chart in output.charts for text in (chart.title, chart.caption))
    return [*output.notes, *charts, *(value for value in output.facts.values() if isinstance(value, str))]


def with_texts(output: Output, change: Callable[[Any], Any]) -> Output:
    """With its notes, titles, captions and facts changed."""
    return replace(
        output,
        notes=tuple(map(change, output.notes)),
        charts=tuple(replace(each, title=change(each.title), caption=change(each.caption)) for each in output.charts),
        facts={name: change(value) if isinstance(value, str) else value for name, value in output.facts.items()},
    )


def meaning_of(output: Output, slot: str, name: str) -> Meaning | None:
    found = output.meanings.get(key_of(slot, name)) or output.meanings.get(name)
    return found if found and found.slot == slot else None


def as_stored(output: Output) -> Output:
    """Its parts without placeholders, and the meaning of each under its key."""
    columns = {} if output.columns is None else {str(name): values for name, values in output.columns.items()}
    parts = {"column": columns, "matrix": dict(output.matrices), "table": dict(output.tables)}
    meanings, columns_changed = dict[str, Meaning](), False
    for slot, named in parts.items():
        for name, part in named.items():
            named[name], meaning = _stored_part(part, slot, meaning_of(output, slot, name))
            meanings |= {key_of(slot, name): meaning} if meaning else {}
            columns_changed |= slot == "column" and named[name] is not part
    if output.model is not None and (meaning := meaning_of(output, MODEL, MODEL)):
        meanings[key_of(MODEL, MODEL)] = meaning
    frame = pd.DataFrame(columns) if columns_changed else output.columns
    stored = replace(output, columns=frame, matrices=parts["matrix"], tables=parts["table"], meanings=meanings)
    return replace(with_texts(stored, _plain), method=plain(output.method))


def _stored_part(part: Any, slot: str, meaning: Meaning | None) -> tuple[Any, Meaning | None]:
    if slot == "table":
        places = {str(name): texts_in(values) for name, values in part.items()}
        has_text = any(texts for name, texts in places.items() if name != SECTION)
        meaning = meaning if has_text else meaning or Table()
    else:
        places = {"": texts_in(part) if slot == "column" else list(part.columns)}
    if places := {place: texts for place, texts in places.items() if any(map(is_template, texts))}:
        meaning, templates = meaning or UNDECLARED[slot], {}
        opaque = set(meaning.opaque)
        for place, texts in places.items():
            if len(set(map(_plain, texts))) == len(set(texts)):
                templates[place] = sorted(filter(is_template, texts))
            else:  # a state and a gene of one name, say, which could no longer be told apart
                opaque |= {labelling for text in texts for labelling, _ in mentioned(text)}
        meaning = replace(meaning, templates=templates, opaque=sorted(opaque))
        part = _changed(part, slot, dict.fromkeys(places, _plain))
    return part, for_columns(meaning, part.columns) if isinstance(meaning, Table) else meaning


def for_columns(meaning: Table, columns: Iterable[str]) -> Table:
    """A declaration narrowed to the columns that one table has."""
    present, declared = set(columns), {**meaning.columns, SECTION: meaning.columns.get(SECTION, SECTION)}
    return replace(meaning, columns={name: each for name, each in declared.items() if each and name in present})
