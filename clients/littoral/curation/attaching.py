"""A table from `read_annotations` as values for each of the data's rows, by position, with notes on how it matched."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.curation.keys import DESIGN_COLUMNS, texts
from littoral.curation.matching import Matcher
from littoral.curation.sections import ELSEWHERE, UNSTATED, Sections
from littoral.errors import BadInputError
from littoral.readers.annotations import FILE, POLYGON, ROW_NAMES, SELECTION
from littoral.readers.files import some
from littoral.readers.tables import find_column, spelt_alike
from littoral.store.dataset import Array, Dataset

ANNOTATION = "annotation"


def attached_columns(
    matcher: Matcher, table: pd.DataFrame, section: str = "", key: str = "", wanted: Sequence[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    if POLYGON in table:
        raise BadInputError("WRONG_KIND", "These are outlines, not a table. Use import_regions.")
    if missing := [name for name in wanted if name not in table]:
        known = some(table.columns.difference([FILE, ROW_NAMES], sort=False))
        raise BadInputError("MISSING_COLUMN", f"The table has no column named {missing[0]}; it has {known}.")
    notes: list[str] = []
    parts = {
        file: _on_rows(values.filter(wanted) if wanted else values, places)
        for file, values, places in _matched(matcher, table, section, key, notes)
    }
    if not (columns := _joined(parts)):
        raise BadInputError("MISSING_COLUMN", "The table has no values beside the column that its rows are matched by.")
    for name, values in columns.items():
        notes += _spelling_notes(name, values)
    return pd.DataFrame(columns), notes


def _spelling_notes(column: str, values: pd.Series) -> list[str]:
    """Two spellings of a group would count as two groups in every test."""
    if values.dtype.kind != "O" or not len(clashes := spelt_alike(values.cat.categories)):
        return []
    if column in DESIGN_COLUMNS:
        raise BadInputError("BAD_VALUES", f"The table spells a {column} in two ways: {some(clashes)}. Use one.")
    return [f"These labels of {column} are spelt nearly alike, and stay apart unless you merge them: {some(clashes)}."]


def drawn_labels(
    dataset: Dataset,
    table: pd.DataFrame,
    section: str = "",
    scale: float | None = None,
    by_name: bool = False,
    column: str = ANNOTATION,
    former: Sequence[str] = (),
) -> tuple[pd.Series, list[str]]:
    """From outlines, or from a viewer's list of the ids within each region. `former` is as in `Matcher`."""
    if POLYGON not in table:
        return _listed_labels(Matcher(dataset, {}, former), table, section, column)
    from littoral.curation.shapes import locate, polygons_of

    if dataset.positions is None:
        raise BadInputError("NO_COORDINATES", "The data has no coordinates, so no outline can be laid over it.")
    polygons = polygons_of(table)
    names, classes = (polygons[name].astype(object) for name in ("name", "class"))
    labels = names if by_name else classes.where(classes != "", names)
    places = _sections_of(polygons, Sections.of(dataset, former, section))
    codes, found = dataset.rows["section"].cat.codes.to_numpy(), np.full(len(dataset.rows), -1)
    for code in np.unique(places[places >= 0]):
        rows, own = np.flatnonzero(codes == code), polygons[places == code]
        found[rows] = locate(own, dataset.positions[rows], dataset.sections[code], dataset.platform, scale)
    used = pd.Index(labels.iloc[np.flatnonzero(np.bincount(found[found >= 0]))].unique(), dtype=object)
    values = pd.Series(pd.Categorical.from_codes(np.append(used.get_indexer(labels), -1)[found], used))
    notes = [f"{values.count():,} of {len(values):,} rows lie within a region."]
    if len(empty := pd.Index(labels[places >= 0]).difference(used)):
        notes.append(f"No row's centre lies in {some(empty)}, except where a smaller region covers it.")
    if len(files := polygons[FILE][places == ELSEWHERE]):
        notes.append(f"{len(files):,} outlines in {some(files.unique())} are of no section here, and were left out.")
    return values, notes


def _sections_of(polygons: pd.DataFrame, sections: Sections) -> Array:
    """An outline's section property comes first. A chosen section overrides it only if that name is unknown."""
    stated, files = polygons["section"].astype(object), polygons[FILE].astype(object)
    places, names = sections.of_values(stated), list(stated.unique())
    if sections.chosen and len(names) == 1 and names[0] and places[0] < 0 and not sections.is_elsewhere(names[0]):
        return np.full(len(files), sections.default)
    if (is_unstated := (stated == "").to_numpy()).any():
        places[is_unstated] = files[is_unstated].map(sections.of_files(list(files[is_unstated].unique())))
    if (places == UNSTATED).any():
        raise sections.unstated(files[places == UNSTATED].iloc[0])
    if (places == ELSEWHERE).all():
        raise sections.others(some(files.unique()), names)
    return places


def _listed_labels(matcher: Matcher, table: pd.DataFrame, section: str, wanted: str) -> tuple[pd.Series, list[str]]:
    """Each file may head its one column of labels differently. A bare list of ids is named by its file.

    As with outlines, a row that several selections hold takes the smallest.
    """
    notes: list[str] = []
    if (selection := find_column(table.columns, [SELECTION])) is not None:
        sizes = table.groupby([*table.columns.intersection([FILE]), selection], dropna=False).transform("size")
        table, matcher = table.iloc[np.argsort(sizes.to_numpy(), kind="stable")], replace(matcher, takes_first=True)
    labels, least = pd.Series(pd.Categorical.from_codes(np.full(len(matcher.dataset.rows), -1), [])), np.inf
    for file, values, places in _matched(matcher, table, section, "", notes):
        values = values if values.shape[1] else values.assign(**{SELECTION: file})
        worded = [name for name in values if values[name].dtype.kind == "O"] or list(values)
        if (
            column := find_column(values.columns, [wanted, SELECTION]) or (worded[0] if len(worded) == 1 else None)
        ) is None:
            raise BadInputError(
                "BAD_REGIONS", f"{file} has the columns {some(values.columns)}. Give the one of labels as column."
            )
        own = as_text(values[column])
        found = _on_rows(pd.DataFrame({"label": own, "size": own.map(own.value_counts()).astype(float)}), places)
        labels, least = overlaid(labels, found["label"].where(found["size"] < least)), np.fmin(least, found["size"])
    labels = labels.cat.remove_unused_categories()
    return labels, notes + _spelling_notes(wanted, labels)


def _matched(
    matcher: Matcher, table: pd.DataFrame, section: str, key: str, notes: list[str]
) -> Iterator[tuple[str, pd.DataFrame, Array]]:
    by_file = dict(iter(table.groupby(FILE, sort=False))) if FILE in table else {"the table": table}
    sections = Sections.of(matcher.dataset, matcher.former, section)
    codes = sections.of_files(list(by_file)) if FILE in table else {"the table": sections.default}
    for file, own in by_file.items():
        if codes[file] == ELSEWHERE:
            notes.append(f"{file} is not named after {section or 'a section here'}, and was left out.")
            continue
        own = own.drop(columns=FILE, errors="ignore").dropna(axis=1, how="all")
        values, places = matcher.values(own, file, sections, codes[file], key)
        matched, unused = np.count_nonzero(places >= 0), len(values) - np.count_nonzero(np.bincount(places + 1)[1:])
        rest = f"; {unused:,} of its own match none or repeat another" if unused else ""
        notes.append(f"{matched:,} of {len(places):,} rows are annotated by {file}{rest}.")
        yield file, values, places


def _on_rows(values: pd.DataFrame, places: Array) -> dict[str, pd.Series]:
    def taken(column: pd.Series) -> pd.Series:
        if column.dtype.kind not in "biuf" and not isinstance(column.dtype, pd.CategoricalDtype):
            column = column.map(str, na_action="ignore").astype("category")
        elif column.dtype == bool and (places < 0).any():
            column = column.astype("boolean")
        return pd.Series(pd.api.extensions.take(column.values, places, allow_fill=True))

    return {name: taken(column) for name, column in values.items()}


def _joined(parts: Mapping[str, Mapping[str, pd.Series]]) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for file, part in parts.items():
        for name, values in part.items():
            if name in columns and len(clashes := _clashes(columns[name], values)):
                first = next(each for each in parts if name in parts[each] and pd.notna(parts[each][name][clashes[0]]))
                raise BadInputError(
                    "REPEATED_IDS", f"{first} and {file} give {len(clashes):,} rows another {name} each. Keep one."
                )
            columns[name] = overlaid(columns[name], values) if name in columns else values
    return {
        name: as_text(values).cat.remove_unused_categories() if values.dtype.kind == "O" else values
        for name, values in columns.items()
    }


def _clashes(one: pd.Series, other: pd.Series) -> Array:
    both = np.flatnonzero(one.notna() & other.notna())
    return np.asarray(both[texts(one[both]) != texts(other[both])])


def overlaid(old: pd.Series, new: pd.Series) -> pd.Series:
    """The new values, and the old where there is none."""
    if old.dtype.kind in "iuf" and new.dtype.kind in "iuf":
        return new.fillna(old) if new.hasnans else new
    old, new = as_text(old), as_text(new)
    labels = list(dict.fromkeys([*old.cat.categories, *new.cat.categories]))
    return new.cat.set_categories(labels).fillna(old.cat.set_categories(labels))
