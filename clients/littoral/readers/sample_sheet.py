"""Sample sheets: a row for each section, with its files and its place in the study."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from littoral.curation.attaching import ANNOTATION, attached_columns, drawn_labels
from littoral.curation.matching import Matcher
from littoral.errors import BadInputError
from littoral.readers import cohort, legacy_st
from littoral.readers.annotations import FILE, POLYGON, SELECTION, read_annotations
from littoral.readers.axes import coordinate_columns
from littoral.readers.delimited import open_text, read_rows
from littoral.readers.files import check_limit, extension, reading, some
from littoral.readers.options import FROM_IMAGE, ReadOptions, flag
from littoral.readers.tables import WORKBOOKS, find_column, need_column, read_table, spelt_alike, typed
from littoral.store.dataset import Dataset

PATH_COLUMNS = (
    *("path", "file", "folder", "directory", "dir", "file_path", "data_path"),
    *("spaceranger_dir", "file_name", "data", "input"),
)
_COLUMNS = {
    "section": (
        "section",
        "section_id",
        "section_name",
        "sample",
        "sample_id",
        "sample_name",
        "library_id",
        "name",
        "id",
    ),
    "path": PATH_COLUMNS,
    "patient": ("patient", "patient_id", "donor", "donor_id", "subject"),
    "group": ("group", "condition"),
    "batch": ("batch",),
    "image": ("image", "image_path", "histology"),
    "annotations": ("annotations", "annotation", "annotation_path", "pathology_annotation"),
}
FILE_COLUMNS = ["path", "image", "annotations", "alignment", "nuclei"]
LARGEST_SHEET = 2**20
_DESIGN = ("patient", "group", "batch")
_OPTION_TYPES = {option.name: get_args(option.type)[0] for option in fields(ReadOptions)}


def is_sample_sheet(path: Path) -> bool:
    if extension(path) in WORKBOOKS:
        return True
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or path.stat().st_size > LARGEST_SHEET:
        return False
    with reading(path, "a table"), open_text(path) as file:
        rows = next(read_rows(file, path, 0, lines=20), None)
    headers = [rows.row(at, 100).to_pylist() for at in range(len(rows.starts))] if rows else []
    return any(find_column(row, PATH_COLUMNS) and not coordinate_columns(row) for row in headers)


def read_sample_sheet(path: Path, options: ReadOptions, read: Callable[[Path, ReadOptions], Dataset]) -> Dataset:
    sheet = _read_sheet(path)
    parts, opened, entries = [], dict[tuple[Path, ReadOptions], Dataset](), sheet.to_dict("records")
    asked = [_options_for(entry, options, path) for entry in entries]
    if len(entries) > 1:
        cohort.refuse_one_image(options, path)
    for name in options.given():
        if all(getattr(each, name) != getattr(options, name) for each in asked):
            raise BadInputError("BAD_OPTION", f"Every row of {path} has its own {name}. Leave out {flag(name)}.")
    for entry, settings in zip(entries, asked, strict=True):
        source = Path(entry["path"])
        is_repeat = (source, settings) in opened
        if not is_repeat:
            try:
                opened[source, settings] = read(source, settings)
            except BadInputError as error:
                if error.reason != "BAD_OPTION":
                    raise
                where = f"In {path}, a column named as an option gives it to the rows that fill it in."
                raise BadInputError(error.reason, f"{error} {where}") from error
        part, name = opened[source, settings], entry["section"]
        if len(part.sections) > 1 and name in [section.name for section in part.sections]:
            part = cohort.only_section(part, name)
        elif is_repeat:
            raise BadInputError("REPEATED_SECTION", f"{path} lists {source} twice. Give each section its own file.")
        part = cohort.as_sample(part, name)
        if entry.get("annotations"):
            part = _annotated(part, Path(entry["annotations"]))
        parts.append(part)
    own = sheet.drop(columns=["section", "path", "annotations", *_OPTION_TYPES], errors="ignore")
    own = own.where(own != "").assign(**typed(own.drop(columns=list(_DESIGN), errors="ignore")))
    for at, part in enumerate(parts):
        parts[at] = replace(part, rows=part.rows.assign(**own.iloc[at].dropna().to_dict()))
    dataset = cohort.concatenate(parts, path)
    return replace(dataset, notes=(*dataset.notes, *_design_notes(own)))


def _read_sheet(path: Path) -> pd.DataFrame:
    """Columns under their standard names, with every path resolved and present before any is read."""
    sheet = read_table(path, [name for names in _COLUMNS.values() for name in names])
    need_column(sheet, PATH_COLUMNS, f"The sample sheet {path}")
    names = _COLUMNS | {option: (option,) for option in _OPTION_TYPES if option not in _COLUMNS}
    sheet = sheet.rename(columns={find_column(sheet.columns, each): role for role, each in names.items()})
    sheet = sheet.rename(columns={} if "section" in sheet else {"": "section"}).drop(columns="", errors="ignore")
    if sheet.columns.has_duplicates:
        repeated = some(sheet.columns[sheet.columns.duplicated()])
        raise BadInputError("BAD_SAMPLE_SHEET", f"{path} has two columns named {repeated}. Keep one.")
    is_remark = ((sheet != "").sum(axis=1) == 1) & sheet.iloc[:, 0].str.contains(r"^#|\w:? \w+ ") & (sheet.shape[1] > 1)
    sheet = sheet[~is_remark].reset_index(drop=True)
    check_limit("sections", len(sheet), path)
    if sheet.empty:
        raise BadInputError("BAD_SAMPLE_SHEET", f"The sample sheet {path} lists no sections. Add a row for each.")
    if "section" not in sheet:
        sheet["section"] = [legacy_st.section_name(Path(each.removesuffix("/outs"))) for each in sheet["path"]]
    for column in ("section", "path"):
        if (sheet[column] == "").any():
            row = sheet[sheet[column] == ""].iloc[0]
            raise BadInputError("BAD_SAMPLE_SHEET", f"In {path}, the row {some(filter(None, row))!r} has no {column}.")
    if sheet["section"].duplicated().any():
        repeated = some(sheet["section"][sheet["section"].duplicated()])
        raise BadInputError("REPEATED_SECTION", f"{path} names the section {repeated} twice. Give each its own name.")
    for column in sheet.columns.intersection(FILE_COLUMNS):
        sheet[column] = [
            text if (column, text) == ("nuclei", FROM_IMAGE) else _resolved(text, name, path)
            for text, name in zip(sheet[column], sheet["section"], strict=True)
        ]
    for column in sheet.columns.intersection(_DESIGN):
        _check_spelling(sheet[column], path)
    return sheet


def _resolved(text: str, section: str, sheet: Path) -> str:
    if not text:
        return ""
    target = sheet.parent / Path(text.replace("\\", "/")).expanduser()
    if not target.exists():
        raise BadInputError(
            "MISSING_FILE",
            f"{sheet} lists {text} for the section {section}, but {target} does not exist. "
            "Paths are relative to the sheet.",
        )
    if target.samefile(sheet):
        raise BadInputError("BAD_SAMPLE_SHEET", f"{sheet} lists itself. List each section's own files.")
    return str(target)


def _check_spelling(column: pd.Series, sheet: Path) -> None:
    """Treated and treated would silently be two groups."""
    if len(clashes := spelt_alike(column)):
        raise BadInputError(
            "BAD_SAMPLE_SHEET", f"{sheet} spells a {column.name} in two ways: {some(clashes)}. Use one."
        )


def _options_for(entry: dict[str, str], options: ReadOptions, sheet: Path) -> ReadOptions:
    stated: dict[str, Any] = {}
    for name, kind in _OPTION_TYPES.items():
        if text := entry.get(name):
            try:
                if kind is bool:
                    stated[name] = ["false", "true", "no", "yes", "0", "1"].index(text.lower()) % 2 == 1
                else:
                    stated[name] = text if kind is str else kind(float(text.replace(",", ".")))
            except ValueError:
                expected = "true or false" if kind is bool else "a number"
                raise BadInputError("BAD_SAMPLE_SHEET", f"In {sheet}, {name} is {text!r}; write {expected}.") from None
    return replace(options, **stated)


def _annotated(dataset: Dataset, path: Path) -> Dataset:
    table = read_annotations(path)
    if path.is_file() and len(dataset.sections) == 1:
        table[FILE] = f"{path.name}, for {dataset.sections[0].name},"  # the sheet says whose it is, whatever its name
    if POLYGON in table or SELECTION in table:
        labels, notes = drawn_labels(dataset, table)
        columns = labels.to_frame(ANNOTATION)
    else:
        columns, notes = attached_columns(Matcher(dataset, {}), table)
    added = {name: values.to_numpy() for name, values in columns.items()}
    return replace(dataset, rows=dataset.rows.assign(**added), notes=(*dataset.notes, *table.attrs["notes"], *notes))


def _design_notes(design: pd.DataFrame) -> list[str]:
    if not {"group", "batch"} <= set(design):
        return []
    stated = design[["group", "batch"]].dropna()
    if stated["group"].nunique() < 2 or np.any(stated.groupby("batch")["group"].nunique() > 1):
        return []
    return ["Warning: no batch holds more than one group, so a difference between groups may be one between batches."]
