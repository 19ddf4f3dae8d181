"""A user's annotations: tables by id, as Loupe writes them, and regions from QuPath, Xenium Explorer or the report.

Regions become a table with a row for each vertex. Either kind keeps each row's file, whose name may be a section's.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from littoral.errors import BadInputError
from littoral.readers.delimited import open_text, read_text
from littoral.readers.files import entries, existing, extension, open_bytes, reading, some
from littoral.readers.large_text import read_columns
from littoral.readers.tables import (
    MISSING,
    THOUSANDS,
    WORKBOOKS,
    cell_text,
    find_column,
    numbers_of,
    read_grids,
    read_parquet,
    to_table,
    typed,
)

FILE, ROW_NAMES, SELECTION = "littoral.file", "littoral.index", "selection"
POLYGON, RING = "littoral.polygon", "littoral.ring"
PIXELS, MICRONS = "pixels", "µm"
ID_COLUMNS = ("barcode", "barcodes", "cell_id", "spot_id", "cell_name", "id", "spot", "cell")
GEOJSON, TABLES = (".geojson", ".json"), (".csv", ".tsv", ".txt", ".parquet", *WORKBOOKS)
DETECTIONS = re.compile("detection|cell|tile", re.IGNORECASE)
UNCLASSIFIED = ("", "unclassified", "none")
SELECTION_NAME = re.compile(r'^"?#Selection name:[,;\t ]*"?(.*?)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
LARGE_BYTES = 4 << 20
VERTEX_COLUMNS = (SELECTION, "x", "y", "class", "color")


def read_annotations(source: Any) -> pd.DataFrame:
    """From a DataFrame, a Series, a file, or a folder or list of files."""
    if isinstance(source, pd.Series | pd.DataFrame):
        return _from_frame(source.to_frame(source.name or "annotation") if isinstance(source, pd.Series) else source)
    given = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise BadInputError("UNKNOWN_FORMAT", f"Expected a file, a folder or a DataFrame, not {source!r:.60}.")
    paths = [path for each in map(existing, given) for path in (_files_in(each) if each.is_dir() else [each])]
    if not paths:
        raise BadInputError("EMPTY_FILE", f"{source} holds no GeoJSON file or table.")
    notes: list[str] = []
    parts = [_read_file(path, notes).assign(**{FILE: Path(path.name.removesuffix(".gz")).stem}) for path in paths]
    if len({POLYGON in part for part in parts}) > 1:
        raise BadInputError("MIXED_FILES", f"{source} holds both outlines and tables of ids. Give one kind at a time.")
    table = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
    table.attrs["notes"] = notes
    return table


def _files_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_file() and extension(path) in (*GEOJSON, *TABLES)]


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A default index only counts the rows, and is never taken for ids."""
    is_default = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    names = [name or ROW_NAMES for name in frame.index.names]
    is_repeat = all(name in frame for name in names)
    table = frame.reset_index(drop=is_default or is_repeat, names=names, allow_duplicates=True).rename(columns=str)
    table.attrs = {}
    return _with_distinct_columns(table, "The table")


def _with_distinct_columns(table: pd.DataFrame, source: object) -> pd.DataFrame:
    if table.columns.has_duplicates:
        repeated = some(table.columns[table.columns.duplicated()])
        raise BadInputError("REPEATED_COLUMN", f"{source} has two columns named {repeated}. Give each its own name.")
    if table.empty:
        raise BadInputError("EMPTY_FILE", f"{source} has no rows.")
    return table


def _read_file(path: Path, notes: list[str]) -> pd.DataFrame:
    if extension(path) in GEOJSON:
        with reading(path, "GeoJSON", AttributeError):
            return _from_geojson(json.load(read_text(path)), path, notes)
    if extension(path) in (".qpdata", ".qpproj", ".cloupe", ".xenium", ".xml", ".zip"):
        raise BadInputError("UNKNOWN_FORMAT", f"{path} is a viewer's own file. Export its regions as GeoJSON or CSV.")
    if extension(path) == ".parquet":
        with reading(path, "a table"):
            return _from_frame(read_parquet(path).to_pandas())
    is_large = extension(path) not in WORKBOOKS and path.stat().st_size > LARGE_BYTES
    table = read_columns(path) if is_large else _small_table(path)
    table = _with_distinct_columns(table.rename(columns={"": ROW_NAMES}), path)
    name = _selection_name(path)
    x, y, selection = (find_column(table.columns, [heading]) for heading in ("x", "y", SELECTION))
    has_ids = find_column(table.columns, ID_COLUMNS) is not None
    if x and y and not has_ids and (name or selection or len(table.columns.difference([ROW_NAMES])) == 2):
        return _from_vertices(table, name or path.stem, path)
    if not is_large:
        _refuse_thousands(table, path)
        table = typed(table)
    table = _with_quoted_labels(table, path)
    if name and not selection:
        table[SELECTION] = name
    if table.shape[1] > 1 and table.iloc[:, 1:].isna().all(axis=None):
        raise BadInputError("EMPTY_FILE", f"{path} has no values under {some(table.columns[1:])}.")
    return pd.DataFrame({name: _unguarded(values) for name, values in table.items()})


def _small_table(path: Path) -> pd.DataFrame:
    grid = next(iter(read_grids(path).values()), [])
    grid = [row for row in grid[:4] if not re.match("#(Selection|Area)", row[0])] + grid[4:]
    # The row that starts with a key's name is the header, even if the next one has text among its numbers, such as >89.
    header = next((row for row in grid[:4] if find_column(row[:1], (*ID_COLUMNS, "patient", "section"))), ())
    return to_table(grid, path, (*ID_COLUMNS, *VERTEX_COLUMNS, *filter(None, header)), keep_row_numbers=True)


def _with_quoted_labels(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """R and Littoral write the label NA in quotes, and a missing value without."""
    gaps = [name for name, values in table.items() if values.hasnans and (values.dtype == object or not values.count())]
    if not gaps or extension(path) != ".csv":
        return table
    types = dict.fromkeys(gaps, pa.string())
    quoting = csv.ConvertOptions(
        column_types=types, include_columns=gaps, null_values=list(MISSING), quoted_strings_can_be_null=False
    )
    quoting.strings_can_be_null = True
    # A file that is no plain CSV was written by neither.
    with suppress(pa.ArrowException), open_bytes(path) as file:
        if len(written := csv.read_csv(file, convert_options=quoting).to_pandas().astype(object)) == len(table):
            labels = written.where(written.isin(MISSING)).dropna(axis=1, how="all")
            return table.assign(**{name: labels[name].fillna(table[name]) for name in labels})
    return table


def _unguarded(values: pd.Series) -> pd.Series:
    """Littoral's own CSV files guard such labels as +ve against spreadsheets."""
    if values.dtype.kind != "O":
        return values
    texts = pa.array(values.to_numpy(object), pa.string(), from_pandas=True)
    guarded = texts.filter(pc.match_substring_regex(texts, "^'[=+@-]")).unique().to_pylist()
    return values.replace({text: text[1:] for text in guarded}) if guarded else values


def _refuse_thousands(table: pd.DataFrame, path: Path) -> None:
    """1,200 is ambiguous anywhere, and 1.200 in a table that has decimal commas."""
    top = table.head(1000)
    numbers = [texts for _, texts in top.items() if texts.str.fullmatch(r"(-?[\d.,]*\d)?").all()]
    marks = ".," if any(texts.str.contains(",").any() for texts in numbers) else ","
    for texts in numbers:
        marked = texts[texts.str.contains(f"[{marks}]")]
        if len(marked) and marked.str.fullmatch(THOUSANDS).all():
            raise BadInputError(
                "BAD_VALUES",
                f"In {path}, {marked.iloc[0]} under {texts.name!r} may be thousands or a fraction. "
                "Write it without separators.",
            )


def _selection_name(path: Path) -> str:
    """Xenium Explorer names a lone selection in a comment."""
    if extension(path) in WORKBOOKS:
        return ""
    with reading(path, "a table"), open_text(path) as file:
        found = SELECTION_NAME.search(file.read(4096))
    return _label(found[1]) if found else ""


def _from_vertices(table: pd.DataFrame, name: str, path: Path) -> pd.DataFrame:
    """Xenium Explorer's coordinates: each selection's vertices in order, in µm."""
    columns = {heading: table.get(find_column(table.columns, [heading])) for heading in VERTEX_COLUMNS}
    points = np.column_stack([numbers_of(columns[axis]) for axis in "xy"])
    if len(bad := np.flatnonzero(~np.isfinite(points).all(axis=1))):
        vertex = f"{columns['x'].iloc[bad[0]]!r}, {columns['y'].iloc[bad[0]]!r}"
        raise BadInputError("BAD_COORDINATES", f"{path} has the vertex {vertex}. Write two plain numbers.")
    names = pd.Series(name, table.index) if columns[SELECTION] is None else columns[SELECTION].replace("", name)
    starts = np.flatnonzero(names != names.shift())
    classes = [""] * len(starts) if columns["class"] is None else list(columns["class"].iloc[starts])
    labels = [(each, _class_of(kind), "") for each, kind in zip(names.iloc[starts], classes, strict=True)]
    return _vertex_table([[ring] for ring in np.split(points, starts[1:])], labels, MICRONS, path)


def _from_geojson(document: Any, path: Path, notes: list[str]) -> pd.DataFrame:
    features = list(features_in(document))
    drawn = [feature for feature in features if not is_detection(feature)] or features
    polygons, labels, skipped = [], [], 0
    for at, feature in enumerate(drawn):
        properties, own = feature.get("properties") or {}, list(_polygons(feature.get("geometry", feature)))
        kind = properties.get("classification") or ""
        if isinstance(kind, dict):
            kind = kind.get("name") or ": ".join(kind.get("names", ()))
        name = _label(properties.get("name") or properties.get("label")) or _class_of(kind) or f"Region {at + 1}"
        polygons += own
        labels += [(name, _class_of(kind), _label(properties.get("section")))] * len(own)
        skipped += not own
    if len(drawn) < len(features):
        notes.append(f"{path.name}: {len(features) - len(drawn):,} detections were left out, beside the annotations.")
    if skipped:
        notes.append(f"{path.name}: {skipped:,} points or lines enclose nothing, and were left out.")
    return _vertex_table(polygons, labels, PIXELS, path)


def features_in(node: Any) -> Iterator[dict[str, Any]]:
    """QuPath writes a FeatureCollection, a list of features, one feature or bare geometries, and may nest them."""
    if isinstance(node, list) or "features" in node:
        for each in node if isinstance(node, list) else node["features"]:
            yield from features_in(each)
    else:
        yield node
        yield from features_in((node.get("properties") or {}).get("childObjects", []))


def is_detection(feature: dict[str, Any]) -> bool:
    """Before 0.3, QuPath gave the kind of object as the feature's id."""
    properties = feature.get("properties") or {}
    return bool(DETECTIONS.search(str(properties.get("objectType") or properties.get("object_type") or ""))) or str(
        feature.get("id")
    ) in ("PathDetectionObject", "PathCellObject", "PathTileObject")


def _polygons(geometry: Any) -> Iterator[list[Any]]:
    """Each as its outer ring, then its holes."""
    kind = geometry and geometry["type"]
    if kind == "GeometryCollection":
        yield from (polygon for part in geometry["geometries"] for polygon in _polygons(part))
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in geometry["coordinates"] if kind == "MultiPolygon" else [geometry["coordinates"]]:
            yield from [[np.array(ring, float)[:, [0, 1]] for ring in rings]] if rings else ()


def _label(text: Any) -> str:
    """JSON has null for a missing value, so NA is a name like any other."""
    return text if isinstance(text, str) and text in MISSING else cell_text(text)


def _class_of(text: Any) -> str:
    return "" if _label(text).lower() in UNCLASSIFIED else _label(text)


def _vertex_table(polygons: list[list[Any]], labels: list[tuple[str, str, str]], unit: str, path: Path) -> pd.DataFrame:
    rings = [ring for polygon in polygons for ring in polygon]
    if not rings:
        raise BadInputError("NO_REGIONS", f"{path} holds no closed region. Export polygons, rectangles or ellipses.")
    sizes, points = [len(ring) for ring in rings], np.concatenate(rings)
    owners = np.repeat(np.repeat(np.arange(len(polygons)), [len(polygon) for polygon in polygons]), sizes)
    if len(bad := owners[np.repeat(np.less(sizes, 3), sizes) | ~(np.abs(points) < 1e12).all(axis=1)]):
        raise BadInputError(
            "BAD_COORDINATES", f"In {path}, {labels[bad[0]][0]!r} has under three vertices, or one that is no number."
        )
    table = pd.DataFrame(labels, columns=["name", "class", "section"], dtype="category").iloc[owners]
    numbers = {POLYGON: owners, RING: np.repeat(np.arange(len(rings)), sizes), "x": points[:, 0], "y": points[:, 1]}
    return table.reset_index(drop=True).assign(**numbers, unit=unit)
