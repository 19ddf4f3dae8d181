"""Xenium's, MERSCOPE's and CosMx's tables of transcripts, and SpatialData's points, a batch of rows at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from littoral.errors import BadInputError
from littoral.readers.delimited import PROBE_BYTES, delimiter_of, open_text
from littoral.readers.files import check_limit, entries, extension, reading, some
from littoral.readers.large_text import read_head
from littoral.readers.tables import find_column
from littoral.store.dataset import Array
from littoral.store.pixels import transformed

GENE_COLUMNS = (
    *("feature_name", "gene", "target", "genes", "target_name"),
    *("feature", "gene_name", "geneID", "gene_symbol"),
)
# A slide's coordinates come before plain x and y, which in MERSCOPE's table lie within a field of view.
_AXES = {"{}_location": 1.0, "global_{}": 1.0, "{}_global_px": None, "{}_um": 1.0, "{}": None}
_ROLES = {
    "gene": GENE_COLUMNS,
    "quality": ("qv",),
    "nuclear": ("overlaps_nucleus", "CellComp"),
    "cell": ("cell_id", "cell", "EntityID"),
}
_KNOWN = (*(axis.format(each) for axis in _AXES for each in "xy"), *GENE_COLUMNS)
NO_CELL = ("UNASSIGNED", "", "-1", "0", "None", "NA", "nan", "4294967295")
_NUCLEAR = {"1": True, "true": True, "nuclear": True, "1.0": True}
USUAL_QUALITY = 20.0  # Xenium's own matrix counts from this Phred score on
BATCH_ROWS, TEXT_BYTES = 1 << 20, 1 << 24
MOLECULES = "a table of molecules"
_WORDS = pa.dictionary(pa.int32(), pa.string())


class Names(dict[str, int]):
    """Numbers each name as it is first met."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))

    def numbers(self, column: Any, words: Any = None) -> Array:
        """Only the distinct values of an Arrow column become Python strings, through `words` if they are no text."""
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        size = len(column.dictionary)
        indices = column.indices.cast(pa.int32())
        codes = (indices.fill_null(size) if indices.null_count else indices).to_numpy().astype(np.intp)
        is_used = np.zeros(size + 1, bool)
        is_used[codes] = True
        used = column.dictionary.filter(is_used[:size])
        texts = words(used.to_numpy()) if words else pc.utf8_trim_whitespace(used.cast(pa.string())).to_pylist()
        numbers = np.zeros(size + 1, np.int32)
        numbers[is_used] = np.fromiter(map(self.__getitem__, [*texts, *[""] * int(is_used[size])]), np.int32)
        return np.asarray(numbers.take(codes))


@dataclass(frozen=True)
class Batch:
    """The molecules of sufficient quality. Genes and cells are numbered by the `Names` that were given."""

    x: Array
    y: Array
    genes: Array
    cells: Array | None
    is_nuclear: Array | None
    poor: int  # how many others there were


@dataclass(frozen=True)
class MoleculeTable:
    path: Path
    columns: Mapping[str, str]  # by role
    microns_per_unit: float | None
    frame: Array | None = None  # 3 × 3, to the cells' positions
    cell_ids: Sequence[str] | None = field(default=None, repr=False)  # its name for each row, if not the row's id

    def batches(
        self, genes: Names, cells: Names | None = None, least_quality: float = USUAL_QUALITY, nuclear: bool = False
    ) -> Iterator[Batch]:
        skipped = (*(("cell", "field") if cells is None else ()), *(() if nuclear else ("nuclear",)))
        columns = {role: name for role, name in self.columns.items() if role not in skipped}
        total = 0
        with reading(self.path, MOLECULES, pa.ArrowException):
            for stored in (_parquet_batches if _is_parquet(self.path) else _text_batches)(self.path, columns):
                own = {role: stored[name] for role, name in columns.items()}
                x, y = (self._numbers(own, axis, total) for axis in "xy")
                kept: Any = slice(None)
                if "quality" in own:
                    kept = np.flatnonzero(self._numbers(own, "quality", total) >= least_quality)
                x, y, total = x[kept], y[kept], total + len(stored)
                if self.frame is not None:
                    x, y = transformed(np.column_stack([x, y]), self.frame[:2]).T
                named = genes.numbers(own["gene"])[kept]
                check_limit("features", len(genes), self.path)
                owners = _cells(own, cells)[kept] if cells is not None and "cell" in own else None
                is_nuclear = _is_nuclear(own["nuclear"])[kept] if "nuclear" in own else None
                yield Batch(x, y, named, owners, is_nuclear, len(stored) - len(x))
        if not total:
            raise BadInputError("EMPTY_FILE", f"{self.path} holds no molecules. Copy or export it again.")

    def _numbers(self, columns: Mapping[str, Any], role: str, before: int) -> Array:
        column = columns[role]
        values = (column if pa.types.is_floating(column.type) else column.cast(pa.float64())).to_numpy(False)
        if len(values) and not np.isfinite([values.min(), values.max()]).all():
            row = before + int(np.isfinite(values).argmin()) + 1
            raise BadInputError(
                "BAD_VALUES", f"Molecule {row:,} of {self.path} has no {self.columns[role]}. Use the instrument's file."
            )
        return np.asarray(values)

    def within(self, box: Array, wanted: Sequence[str]) -> pd.DataFrame:
        """The x, y and gene of these genes' molecules in a box. A name may be in any letter case."""
        genes, parts, folded = Names(), [], [name.casefold() for name in wanted]
        for batch in self.batches(genes):
            places = np.array([folded.index(n.casefold()) if n.casefold() in folded else -1 for n in genes], np.int16)
            rows = np.flatnonzero(places[batch.genes] >= 0)
            x, y = batch.x[rows], batch.y[rows]
            is_in = (x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3])
            parts.append(pd.DataFrame({"x": x, "y": y, "gene": places[batch.genes[rows]]})[is_in])
        found = pd.concat(parts, ignore_index=True)
        return found.assign(gene=pd.Categorical.from_codes(found["gene"], wanted))


def _cells(columns: Mapping[str, Any], cells: Names) -> Array:
    if "field" not in columns:
        column = columns["cell"]
        return cells.numbers(column.cast(pa.int64()) if pa.types.is_floating(column.type) else column)

    def words(keys: Array) -> list[str]:
        return [f"{cell}_{fov}" if cell else "" for fov, cell in zip(*map(list, np.divmod(keys, 1 << 32)), strict=True)]

    cell, fov = (columns[role].cast(pa.int64()).fill_null(0).to_numpy() for role in ("cell", "field"))
    return cells.numbers(pa.array((fov << 32) + cell), words)


def _is_nuclear(column: Any) -> Array:
    seen = Names()
    codes = seen.numbers(column)
    return np.array([_NUCLEAR.get(word.lower(), False) for word in seen], bool)[codes]


def _is_parquet(path: Path) -> bool:
    return extension(path) == ".parquet"


def _parts(path: Path) -> list[Path]:
    return [part for part in entries(path) if _is_parquet(part)] if path.is_dir() else [path]


def _parquet_batches(path: Path, columns: Mapping[str, str]) -> Iterator[Any]:
    import pyarrow.parquet as pq

    words = [columns[role] for role in ("gene", "cell", "nuclear") if role in columns]
    for part in _parts(path):
        with pq.ParquetFile(part, read_dictionary=words, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=list(columns.values()), use_threads=False)


def _text_batches(path: Path, columns: Mapping[str, str]) -> Iterator[Any]:
    head = read_head(path, _KNOWN)
    with open_text(path) as text:
        encoding, delimiter = text.encoding.removesuffix("-sig"), delimiter_of(text.read(PROBE_BYTES))  # type: ignore[attr-defined]
    whole = ("cell", "field") if "field" in columns else ()
    types = {name: pa.float64() if role in ("x", "y", "quality", *whole) else _WORDS for role, name in columns.items()}
    names = [name if name not in head.columns[:at] else f"{name} {at}" for at, name in enumerate(head.columns)]
    has_commas = delimiter != "," and any("," in row[head.columns.index(columns["x"])] for row in head.rows)
    with path.open("rb") as file:
        compression = "gzip" if file.read(2) == b"\x1f\x8b" else None
    with csv.open_csv(
        pa.input_stream(path, compression=compression),
        csv.ReadOptions(
            use_threads=False, block_size=TEXT_BYTES, skip_rows=len(head.above), column_names=names, encoding=encoding
        ),
        csv.ParseOptions(
            delimiter=delimiter, invalid_row_handler=lambda row: "error" if row.text.strip("` \t") else "skip"
        ),
        csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point="," if has_commas else "."),
    ) as reader:
        yield from reader


def column_names(path: Path) -> list[str]:
    if not _is_parquet(path):
        return read_head(path, _KNOWN).outer_columns
    import pyarrow.parquet as pq

    with reading(path, MOLECULES, pa.ArrowException):
        return list(pq.read_schema(_parts(path)[0]).names)


def _axes(names: Collection[str]) -> tuple[list[str], float | None] | None:
    found = (([find_column(names, [axis.format(each)]) for each in "xy"], unit) for axis, unit in _AXES.items())
    return next((each for each in found if None not in each[0]), None)


def holds_molecules(path: Path) -> bool:
    names = column_names(path)
    return bool(_axes(names) and find_column(names, GENE_COLUMNS))


def open_molecules(path: Path, stated: Mapping[str, str | None] | None = None) -> MoleculeTable:
    """`stated` names columns by role, where a store declares them."""
    names = column_names(path)
    columns = {role: find_column(names, each) for role, each in _ROLES.items()}
    columns |= {role: name for role, name in (stated or {}).items() if name in names}
    if not (axes := _axes(names)) or not columns["gene"]:
        raise BadInputError(
            "MISSING_COLUMN",
            f"{path} needs a gene and a position for each molecule, such as feature_name, x_location and y_location. "
            f"It has {some(names)}.",
        )
    if counted := find_column(names, ("count", "counts", "n", "UMI")):
        raise BadInputError("NOT_MOLECULES", f"{path} has a column {counted!r}, so its rows are not single molecules.")
    is_cosmx = "cell_ID" in names or find_column(names, ["x_global_px"])
    if is_cosmx and (cell := find_column(names, ["cell_ID"])) and (fov := find_column(names, ["fov"])):
        columns |= {"cell": cell, "field": fov}  # it numbers the cells of each field from 1
    found = dict(zip("xy", axes[0], strict=True)) | {role: name for role, name in columns.items() if name}
    return MoleculeTable(path, found, axes[1])
