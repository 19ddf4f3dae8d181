"""Tables as people save them: title rows, two-row headers, units, totals, blank rows, R's row numbers and NA."""

import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from littoral.errors import BadInputError
from littoral.readers.delimited import read_rows, read_text
from littoral.readers.files import check_claim, check_limit, extension, open_bytes, reading, some

Grid: TypeAlias = list[list[str]]

MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"})
WORKBOOKS = (".xlsx", ".xlsm")
HEAD_ROWS = 30
THOUSANDS = r"-?[1-9]\d{0,2}[.,]\d{3}"
TOTAL = r"(?:grand |sub-?|col(?:umn)? ?)?(?:totals?|sums?)(?: ?\(.*\))?:?"
NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?[-%)]?")
_UNNAMED = re.compile(r"|Unnamed: \d+|X|\.\.\.1|index|#|No\.?")
_UNIT = re.compile(r"[-–—%]|[(\[][^A-Z]{1,12}[)\]]|[µμunm]m[²³23^]*|microns?|px|pixels?|counts?|a\.?u\.?|years?|units?")
_UNTIDY = rf"^[ =']| $|[^ -~]|^({'|'.join(map(re.escape, MISSING))})$"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"), "") | {0xA0: " "}
_PUNCTUATION = re.compile(r"[\W_]")


def read_table(path: Path, known: Collection[str] = ()) -> pd.DataFrame:
    """A CSV, TSV, workbook or Parquet file as text, with "" for a missing value; `typed` then makes numbers.

    `known` names columns that mark the header. A workbook gives the first sheet that has one, or else its first.
    """
    tables = [to_table(grid, path, known) for grid in list(read_grids(path).values()) or [[]]]
    return next((table for table in tables if find_column(table.columns, known) is not None), tables[0])


@lru_cache(4096, typed=True)
def column_key(name: object) -> str:
    """Sample ID, sample_id and sample.id are one name."""
    return _PUNCTUATION.sub("", str(name).lower())


def find_column(columns: Iterable[Any], names: Iterable[str]) -> Any:
    """The column that has the first of these names to be there, or None."""
    listed = list(columns)
    by_key = {column_key(column): column for column in reversed(listed)}
    return next(
        (name if name in listed else by_key[column_key(name)] for name in names if column_key(name) in by_key), None
    )


def need_column(table: pd.DataFrame, names: Collection[str], source: object) -> Any:
    column = find_column(table.columns, names)
    if column is None:
        wanted = " or ".join(list(names)[:2])
        raise BadInputError("MISSING_COLUMN", f"{source} needs a column named {wanted}; it has {some(table.columns)}.")
    return column


def read_grids(path: Path) -> dict[str, Grid]:
    """Each sheet's cells as stripped text, without the rows that hold no data."""
    with reading(path, "a table"):
        if extension(path) in WORKBOOKS:
            return _workbook_grids(path)
        if extension(path) == ".parquet":
            return {path.stem: frame_grid(read_parquet(path).to_pandas())}
        grid: Grid = []
        for rows in read_rows(read_text(path), path):
            cells = cleaned(rows.texts(np.arange(rows.places[-1]))).tolist()
            spans = zip(rows.starts.tolist(), (rows.starts + rows.widths).tolist(), strict=True)
            grid += filter(is_data_row, (cells[start:stop] for start, stop in spans))
            check_limit("rows of a small table", len(grid), path)
        return {path.stem: grid}


def read_parquet(path: Path, columns: list[str] | None = None) -> Any:
    import pyarrow.parquet as pq

    with open_bytes(path) as file:
        stored = pq.ParquetFile(file)
        check_claim(stored.metadata.num_rows * stored.metadata.num_columns, path)
        return stored.read(columns)


def _workbook_grids(path: Path) -> dict[str, Grid]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(part.compress_size for part in archive.infolist()) > path.stat().st_size:
            raise EOFError("its parts are larger than it is")
        check_limit("bytes in a small table", sum(part.file_size for part in archive.infolist()), path)
    grids, cells = {}, 0
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # writers often state them wrongly
            rows = []
            for row in sheet.iter_rows(values_only=True) if sheet.sheet_state == "visible" else ():
                check_claim(cells := cells + 8 * len(row) + 8, path)
                rows += [row] if any(value is not None for value in row) else []
            grids[sheet.title] = tidy(rows)
    return {name: grid for name, grid in grids.items() if grid}


def frame_grid(frame: pd.DataFrame) -> Grid:
    if not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(names=frame.index.name or "", allow_duplicates=True)
    return tidy([list(frame.columns), *frame.astype(object).itertuples(index=False)])


def tidy(rows: Iterable[Iterable[Any]]) -> Grid:
    return list(filter(is_data_row, ([cell_text(value) for value in row] for row in rows)))


def is_data_row(row: list[str]) -> bool:
    """False for a blank row, a comment, a code fence, Excel's `sep=` and a line of totals."""
    first, *rest = [cell for cell in row if cell] or ["#"]
    if first.startswith(("# ", "```", "~~~", "sep=")) or (first[0] == "#" and not rest):
        return False
    return not (first[0] in "TtSsGgCc" and re.fullmatch(TOTAL, first, re.I) and all(map(NUMBER.fullmatch, rest)))


def cell_text(value: Any) -> str:
    if not isinstance(value, str):
        if isinstance(value, date) and value is not pd.NaT:
            return value.isoformat()[:10]
        if value is None or value is pd.NaT:
            return ""
        value = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text: str = value if value.isascii() else unicodedata.normalize("NFC", value).translate(_INVISIBLE)
    text = text.strip().removesuffix("\x1a")
    if text.startswith('="') and text.endswith('"'):  # how people stop Excel from making dates
        text = text[2:-1]
    if text.startswith(("'=", "'+", "'-", "'@")):  # how exports stop it from running text
        text = text[1:]
    return "" if text in MISSING else text


def cleaned(texts: Any) -> Any:
    """Arrow's strings as an array of `cell_text`, which is slow, and sees only the few that may need it."""
    cells = texts.to_numpy(False)
    for at in np.flatnonzero(pc.match_substring_regex(texts, _UNTIDY).to_numpy(False)):
        cells[at] = cell_text(cells[at])
    return cells


def padded(grid: Grid) -> Grid:
    """Rows of one width, without the empty columns at the left of a sheet."""
    width = max(map(len, grid), default=0)
    check_limit("cells of a small table", width * len(grid), "A table with its short rows filled out")
    margin = min((next(at for at, cell in enumerate(row) if cell) for row in grid), default=0)
    return [row[margin:] + [""] * (width - len(row)) for row in grid]


def header_row(grid: Grid, known: Collection[str] = ()) -> tuple[int, bool]:
    """The row that names most known columns, or else the first that is too full to be a title; and which it was."""
    top, keys = grid[:HEAD_ROWS], set(map(column_key, known))
    named = [len(keys.intersection(map(column_key, row))) for row in top] if keys else [0]
    if max(named) >= 2:
        return named.index(max(named)), True
    filled = [sum(map(bool, row)) + (not row[0]) for row in top]
    start = next(at for at, count in enumerate(filled) if count >= min(max(filled), max(2, 0.6 * max(filled))))
    return start - (start > 0 and len(top[start - 1]) == 1 and top[start][0] == "1" and len(top[start]) == 2), False


def header_rows(grid: Grid, source: object, known: Collection[str] = ()) -> tuple[list[int], int]:
    """The one or two rows that name the columns, and the first row of data."""
    start, is_known = header_row(grid, known)
    if len(grid) < start + 3:
        return [start], start + 1
    width = max(map(len, top := grid[start : start + HEAD_ROWS]))
    upper, lower, *body = (row + [""] * (width - len(row)) for row in top)
    columns = [[cell for cell in column if cell] for column in zip(*body, strict=True)]
    is_numeric = [bool(column) and all(map(NUMBER.fullmatch, column)) for column in columns]
    words = [cell for cell, each in zip(lower, is_numeric, strict=True) if each and cell]
    is_wordy = bool(words) and not any(map(NUMBER.fullmatch, words))
    used = [at for at, column in enumerate(columns) if column and (at or not upper[0] == lower[0] == "")]
    upper_names, lower_names = (len({row[at] for at in used} - {""}) == len(used) for row in (upper, lower))
    only_over_numbers = is_wordy and upper_names and not all(is_numeric) and len(words) == sum(map(bool, lower))
    if only_over_numbers or all(map(_UNIT.fullmatch, words if is_wordy else filter(None, lower))):
        return [start], start + 2
    is_short = len(top[0]) == width - 1 or (not upper[0] and all(upper[at] for at in used[1:]))  # R's corner
    if is_known or not (is_wordy or (lower_names and not upper_names and not is_short and not any(is_numeric))):
        return [start], start + 1
    if upper_names and lower_names:
        raise BadInputError("TWO_HEADERS", f"{source} has two rows of headings, the second {some(lower)}. Keep one.")
    return [start + 1] if lower_names else [start] if upper_names else [start, start + 1], start + 2


def column_names(headers: Grid, rows: Grid) -> list[str]:
    """A group's name stands before those of its columns. R's write.table leaves out the corner."""
    names = headers[-1]
    if len(headers) > 1:
        groups: Iterable[str] = accumulate(headers[0] + [""] * len(names), lambda left, name: name or left)
        names = [f"{group} {name}".strip() for group, name in zip(groups, names, strict=False)]
    lacks_corner = all(len(row) == len(names) + 1 for row in rows) and any(row[-1] for row in rows)
    return ["", *names] if lacks_corner else names


def to_table(
    grid: Grid,
    source: object,
    known: Collection[str] = (),
    header: tuple[list[int], int] | None = None,
    keep_row_numbers: bool = False,
) -> pd.DataFrame:
    """Text columns under their header, without a column of row numbers. A nameless column is named ""."""
    if not grid:
        raise BadInputError("EMPTY_FILE", f"{source} is empty. Expected a table with a header row.")
    above, start = header or header_rows(grid, source, known)
    body = [row for row in grid[start:] if row != grid[above[-1]]]
    names, *body = padded([column_names([grid[at] for at in above], body), *body])
    table = pd.DataFrame(body, columns=names, dtype=object)
    table = table.loc[:, (table.columns != "") | (table != "").any().to_numpy()]
    while table.shape[1] > 1 and _UNNAMED.fullmatch(table.columns[0]) and _counts_rows(table.iloc[:, 0]):
        if keep_row_numbers and not _UNNAMED.fullmatch(table.columns[1]):
            table.columns = ["", *table.columns[1:]]  # they may be whole-number ids
            break
        table = table.iloc[:, 1:]
    return table[(table != "").any(axis=1)].reset_index(drop=True)


def _counts_rows(column: pd.Series) -> bool:
    numbers = column[column != ""]
    if not numbers.str.fullmatch(r"\d{1,7}").all() or not numbers.is_unique:
        return False
    return column.name != "X" or list(numbers) == [str(row + 1) for row in range(len(numbers))]


def numbers_of(column: pd.Series, *, any_comma: bool = False) -> pd.Series:
    """NaN where the text is no number. The column as a whole shows whether its commas are decimal or thousands.

    Where it does not (1,234) those values are NaN too, unless `any_comma` says that only their order matters.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    numbers = _floats(column.astype(str))
    if not (numbers.isna() & column.notna() & (column != "")).any():
        return numbers
    text = column.astype(str).str.normalize("NFKC").str.strip().str.replace("−", "-")
    text = text.str.replace(r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)
    text = text.str.replace(r"(?<=\d)[ '](?=\d{3}(?:\D|$))", "", regex=True)
    if text.str.contains(r",\d{3}[.,]").any():
        text = text.str.replace(",", "")
    elif any_comma or not (text.str.fullmatch(THOUSANDS.replace(".", "")) == text.str.contains(",")).all():
        text = text.where(~text.str.contains(","), text.str.replace(".", "").str.replace(",", "."))
    return _floats(text)


def _floats(text: pd.Series) -> pd.Series:
    """pandas' own `to_numeric` crashes the process on a long exponent, such as the id 4e71234567890 has."""
    texts = pc.utf8_trim_whitespace(pa.array(text.to_numpy(object), pa.string(), from_pandas=True))
    is_number = pc.match_substring_regex(texts, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$")
    return pd.Series(pc.if_else(is_number, texts, None).cast("float64").to_numpy(False), text.index, copy=True)


def spelt_alike(labels: Iterable[str]) -> pd.Series:
    """Those that differ from another only as Treated, treated and Treated. do."""
    spellings = pd.Series(list(labels), dtype=object).drop_duplicates()
    return spellings[spellings.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]


def may_be_thousands(texts: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^{THOUSANDS}$")).as_py())


def plain_numbers(texts: Any, kind: str) -> Any:
    """Arrow's strings as an array of that type, or None unless each is written plainly."""
    with suppress(pa.ArrowInvalid):
        texts[:20].cast(kind)  # a cast that fails is slow
        return texts.cast(kind).to_numpy()
    return None


def typed_column(texts: Any) -> pd.Series:
    """Arrow's strings as numbers if they all are, with "" as missing. 007 and an id of 19 digits stay text."""
    is_code = pc.any(pc.match_substring_regex(texts.filter(pc.ascii_is_decimal(texts)), r"^(0\d|\d{16})")).as_py()
    numbers = None if is_code else plain_numbers(texts, "float64")
    if numbers is None:
        column = pd.Series(cleaned(texts), dtype=object)
        filled = column[column != ""]
        if is_code or numbers_of(filled[:1], any_comma=True).isna().any() or numbers_of(filled).isna().any():
            return column.where(column != "")
        numbers = numbers_of(column).to_numpy()
    return pd.Series(numbers, dtype="int64" if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any() else float)


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers become numbers, and "" becomes missing."""
    columns = {}
    for name, column in table.items():
        texts = pa.array(column, pa.string())
        marked = texts.filter(pc.invert(pc.match_substring_regex(texts, r"^-?\d{0,3}$")))
        if may_be_thousands(marked) and column.str.len().eq(3).any():
            raise BadInputError(
                "BAD_VALUES", f"{marked[0]} under {name!r} may be thousands or a fraction. Write it without separators."
            )
        columns[name] = typed_column(texts).to_numpy()
    return pd.DataFrame(columns, index=table.index)
