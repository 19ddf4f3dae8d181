"""The one path from a text file to its cells: ftfy names the encoding, and Arrow's CSV reader splits the text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ftfy
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from littoral.errors import BadInputError
from littoral.readers.files import check_limit, open_bytes, small_bytes
from littoral.store.dataset import Array

PROBE_BYTES, BLOCK_CHARACTERS = 2**16, 2**19
_END = "\x1e"
_AS_TEXT = csv.ConvertOptions(check_utf8=False, column_types={"cell": pa.string()})


def read_text(path: Path) -> IO[str]:
    return io.StringIO(ftfy.guess_bytes(small_bytes(path))[0].removeprefix("\ufeff"), newline=None)


def open_text(path: Path) -> IO[str]:
    """A file too large to decode at once, in the encoding of its first lines."""
    with open_bytes(path) as file:
        start = file.read(PROBE_BYTES)
    encoding = ftfy.guess_bytes(start if len(start) < PROBE_BYTES else start.rpartition(b"\n")[0])[1]
    return io.TextIOWrapper(open_bytes(path), re.sub("utf-8.*", "utf-8-sig", encoding))


@dataclass(frozen=True)
class Rows:
    """Rows of any widths, as one run of cells. Where most read 0, as counts do, only the others are held."""

    cells: Any
    places: Array  # each held cell's in the run
    starts: Array
    widths: Array

    def texts(self, places: Array) -> Any:
        if len(self.places) == self.places[-1] + 1:
            return self.cells.take(places)
        found = np.searchsorted(self.places, places)
        return self.cells.take(pa.array(found, mask=self.places[found] != places)).fill_null("0")

    def row(self, at: int, most: int | None = None) -> Any:
        return self.texts(self.starts[at] + np.arange(self.widths[at])[:most])


def read_rows(file: IO[str], source: object, size: int = BLOCK_CHARACTERS, lines: int = 1) -> Iterator[Rows]:
    """Blocks of `size` characters, and so many further line ends."""
    delimiter, text, total = "", "", 0
    while more := file.read(size + len(text)) + "".join(file.readline(2**26 + 1) for _ in range(lines)):
        text, total = text + more, total + len(more)
        check_limit("bytes in one line", len(text) - size, source)
        check_limit("bytes of text", total, source)
        if "\0" in more or _END in more:
            raise BadInputError("DAMAGED_FILE", f"{source} is not text. Save it as CSV (UTF-8) or as .xlsx.")
        delimiter = delimiter or delimiter_of(text)
        if rows := _split(text, delimiter):
            text = ""
            yield rows
    if text:
        raise BadInputError("DAMAGED_FILE", f"{source} opens a quotation mark that it never closes. Remove or pair it.")


def delimiter_of(text: str) -> str:
    """The one that splits the most lines. On a tie the rarer wins, since commas also occur in names and numbers."""
    lines = re.sub(r'"[^"]*"', '""', text[:PROBE_BYTES]).split("\n", 200)[:200]
    marks = "\t;,|" + " " * any('"" ""' in line for line in lines[:2])  # R's write.table
    return max(marks, key=lambda mark: sum(mark in line for line in lines if not line.startswith("#")))


def _split(text: str, delimiter: str) -> Rows | None:
    """None if the text ends inside quotes.

    Each cell goes to Arrow as a line of its own: it refuses ragged rows, and is slow with thousands of columns.
    """
    if '"' in text and delimiter != " ":
        text = re.sub(rf'{re.escape(delimiter)} +"', f'{delimiter}"', text)
    encoded = (text.removesuffix("\n") + "\n").encode().replace(b"\n", f"\r{_END}\n".encode())
    lines = np.frombuffer(encoded.translate(bytes.maketrans(delimiter.encode(), b"\r")), np.uint8)
    is_zero = (lines[:-2] == ord("\r")) & (lines[1:-1] == ord("0")) & (lines[2:] == ord("\r"))
    places = None
    if np.count_nonzero(is_zero) > len(lines) / 8:
        is_held = np.ones(len(lines), bool)
        is_held[1:-1] = ~is_zero
        is_held[2:] &= ~is_zero
        held = np.flatnonzero(is_held)
        rest = lines[held]
        cells, ends = _parse(rest), np.flatnonzero((rest == ord("\r")) | (rest == ord("\n")))
        if len(cells) == len(ends):  # otherwise a zero may have stood within quotes
            places = np.arange(len(ends)) + (held[ends] - ends) // 2
    if places is None:
        cells = _parse(lines)
        places = np.arange(len(cells))
        if '"' in text:
            cells = pc.replace_substring(pc.replace_substring(cells, f"\r{_END}\n", "\n"), "\r", delimiter)
    if cells[-1].as_py() != _END:
        return None
    ends = places[pc.indices_nonzero(pc.equal(cells, _END))]
    starts = np.append(0, ends[:-1] + 1)
    return Rows(cells, places, starts, ends - starts)


def _parse(lines: Array) -> Any:
    return csv.read_csv(
        pa.py_buffer(lines),
        csv.ReadOptions(column_names=["cell"], use_threads=False, block_size=len(lines) + 1),
        csv.ParseOptions(delimiter="\x1f", newlines_in_values=True, ignore_empty_lines=False),
        _AS_TEXT,
        pa.system_memory_pool(),  # Arrow's own pool hands its pages back after each block
    )["cell"].chunk(0)
