"""Instruments' tables, which may be far larger than memory once dense, a block of rows at a time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import tables
from littoral.readers.delimited import BLOCK_CHARACTERS, Rows, open_text, read_rows
from littoral.readers.files import check_limit, extension, reading, some
from littoral.readers.tables import Grid, cleaned, is_data_row, numbers_of, plain_numbers, typed_column
from littoral.store.dataset import Array, Sparse

OUTER_COLUMNS, SEEN_CELLS = 150, 10_000


@dataclass(frozen=True)
class Head:
    """How a text table starts. `columns` has a name, perhaps empty, for every cell of a row."""

    columns: list[str]
    rows: Grid  # the first few
    above: Grid  # comments, titles and the header

    @property
    def outer_columns(self) -> list[str]:
        """Where ids and coordinates can be. Searching all of a matrix's 100,000 names would cost seconds."""
        return self.columns[:OUTER_COLUMNS] + self.columns[OUTER_COLUMNS:][-OUTER_COLUMNS:]


def read_head(path: Path, known: Collection[str] = ()) -> Head:
    with reading(path, "a table"), open_text(path) as file:
        block = next(read_rows(file, path, 2**14, lines=5), None)
    if block is None or not (top := _first_rows(block)):
        raise BadInputError("EMPTY_FILE", f"{path} is empty. Copy or export it again.")
    headers, start = tables.header_rows(list(top.values()), path, known)
    places = list(top)
    above = [cleaned(block.row(at)).tolist() for at in range(places[start - 1] + 1)]
    rows = [cleaned(block.row(at)).tolist() for at in places[start:][: 1 + SEEN_CELLS // block.widths.max()]]
    return Head(tables.column_names([above[places[at]] for at in headers], rows[:1]), rows, above)


def _first_rows(block: Rows) -> dict[int, list[str]]:
    seen = ((at, cleaned(block.row(at, OUTER_COLUMNS)).tolist()) for at in range(len(block.starts)))
    return dict(islice(((at, row) for at, row in seen if is_data_row(row)), tables.HEAD_ROWS))


def read_body(path: Path, head: Head, *, is_untouched: bool = False) -> Iterator[Rows]:
    """The rows that hold data. One that is cut short, or too long, is an error.

    `is_untouched` skips the search for totals and repeated headers, in formats that nobody edits.
    """
    width = max(at for at, name in enumerate(head.columns) if name or not at) + 1
    usual, skipped, total = len(head.rows[0]) if head.rows else width, 0, 0
    no_data = rf"(?i)^\s*([#`~]|({tables.TOTAL}|\Q{head.columns[0]}\E)?\s*$)"
    with open_text(path) as file:
        for rows in read_rows(file, path, BLOCK_CHARACTERS * (4 if is_untouched else 1)):
            is_kept = np.arange(len(rows.starts)) >= len(head.above) - skipped
            skipped += len(is_kept)
            is_odd = (rows.widths != usual) | (not width <= usual <= len(head.columns) + 1)
            if not is_untouched:
                first = rows.texts(rows.starts)
                is_odd |= pc.match_substring_regex(first, no_data).to_numpy(False)
            for at in np.flatnonzero(is_odd & is_kept):
                row = cleaned(rows.row(int(at))).tolist()
                is_kept[at] = is_data_row(row) and row != head.columns
                if is_kept[at] and (len(row) < width or any(row[len(head.columns) :])):
                    raise ValueError(f"the row that starts {some(row[:3])} has {len(row)} cells, not {width}")
            total += int(is_kept.sum())
            if is_kept.any():
                yield replace(rows, starts=rows.starts[is_kept], widths=np.minimum(rows.widths[is_kept], width))
    if not total:
        raise BadInputError("EMPTY_FILE", f"{path} has a header and no rows. Copy or export it again.")


def read_columns(path: Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """A CSV or Parquet table of rows' properties. Ids stay text: 19 digits do not survive a float."""
    if extension(path) != ".parquet":
        return read_dense(path, read_head(path), (), text_columns)[0]
    with reading(path, "a table"):
        table = tables.read_parquet(path).replace_schema_metadata()
        for name in set(text_columns) & set(table.column_names):
            table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.string()))
        return table.to_pandas()


def read_matrix(path: Path, head: Head, labels: int) -> tuple[pd.DataFrame, list[str], Sparse]:
    """A table of counts as (its first `labels` columns, the other columns' names, a sparse matrix)."""
    counted = [at for at, name in enumerate(head.columns) if name and at >= labels]
    rows, counts = read_dense(path, head, counted, head.columns[:labels])
    return rows, [head.columns[at] for at in counted], counts


def read_dense(
    path: Path, head: Head, measured: Sequence[int], text_columns: Collection[str] = ()
) -> tuple[pd.DataFrame, Sparse]:
    """The `measured` columns as a sparse matrix, with NaN for an empty cell, and the others as a table."""
    targets = np.full(len(head.columns), -1, np.int32)
    targets[list(measured)] = np.arange(len(measured))
    kept = {head.columns[at]: at for at in np.flatnonzero(targets < 0)[::-1] if head.columns[at] or not at}
    others: dict[str, list[Any]] = {name: [] for name in reversed(kept)}
    parts, stored, total = [], 0, 0
    with reading(path, "a table"):
        for rows in read_body(path, head):
            check_limit("rows", total := total + len(rows.starts), path)
            for name, texts in others.items():
                texts.append(rows.texts(rows.starts + kept[name]))
            parts.append(_sparse(rows, targets, head, path) if measured else sparse.csr_matrix((len(rows.starts), 0)))
            check_limit("values held in memory", stored := stored + parts[-1].nnz, path)
        columns = {
            name: (cleaned if name in text_columns else typed_column)(pa.concat_arrays(others.pop(name)))
            for name in list(others)
        }
    counts = sparse.vstack(parts, format="csr")
    if (
        counts.nnz == np.prod(counts.shape)
        and (counts.data == 1).any()
        and not (counts.data > np.floor(counts.data)).any()
    ):
        counts.data[np.isnan(counts.data)] = 0  # counts with ones and no zeros have their zeros blank
        counts.eliminate_zeros()
    return pd.DataFrame(columns, index=range(counts.shape[0])), counts


def _sparse(rows: Rows, targets: Array, head: Head, path: Path) -> Sparse:
    sizes = np.diff(np.searchsorted(rows.places, rows.starts), prepend=0, append=len(rows.places))
    column = rows.places - np.repeat(np.append(-len(targets), rows.starts), sizes)
    is_value = (column < np.repeat(np.append(0, rows.widths), sizes)) & (targets.take(column, mode="clip") >= 0)
    texts, column = rows.cells.filter(is_value), column[is_value]
    offsets = np.append(np.searchsorted(rows.places[is_value], rows.starts), len(column))
    values, is_bad = plain_numbers(texts, "float32"), np.zeros(len(texts), bool)
    if values is None:
        words = cleaned(texts)
        values = numbers_of(pd.Series(words, dtype=object)).to_numpy(np.float32)
        is_bad = np.isnan(values) & (words != "")
    is_fraction = (np.rint(values) != values) & ~np.isnan(values)
    if 0 < is_fraction.sum() < len(values) / 2 and not is_bad.any():  # among whole counts, 1.200 may be 1200
        is_bad = is_fraction & tables.may_be_thousands(texts.filter(is_fraction))
    if is_bad.any():
        at = int(is_bad.argmax())
        label = rows.row(int(np.searchsorted(offsets, at, "right")) - 1)[0]
        raise BadInputError(
            "BAD_VALUES",
            f"{path} has {texts[at].as_py()!r} as the {head.columns[column[at]]} of the row that starts {label}. "
            "Write plain numbers, without thousands separators.",
        )
    matrix = sparse.csr_matrix(
        (np.array(values), targets[column], offsets), shape=(len(rows.starts), targets.max() + 1)
    )
    matrix.eliminate_zeros()
    return matrix
