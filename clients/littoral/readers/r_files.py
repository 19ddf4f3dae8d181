"""R's .rds and .rda files as trees of plain values. No function, promise or path in one is ever followed."""

import bz2
import gzip
import io
import lzma
import struct
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from rdata.parser import CharFlags, RObject, RObjectType
from rdata.parser._parser import BYTECODE_SPECIAL_SET, get_altrep_name, parse_r_object_info
from rdata.parser._xdr import ParserXDR

from littoral.errors import BadInputError
from littoral.readers.files import check_claim, check_limit, reading
from littoral.store.dataset import Array

PIECE_BYTES = 2**24
BYTES_PER_OBJECT = 200  # about what a parsed object takes in memory
# Each vector takes microseconds to parse. A segmentation has millions, but its coordinates take room in the file.
VECTORS_ALWAYS_READ = 200_000
PARSE_ERRORS = (AssertionError, AttributeError, NameError, struct.error)
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
    b"\x28\xb5": lambda path: pa.input_stream(str(path), "zstd"),
}
_INTEGER, _STRING_HEAD = struct.Struct(">i"), struct.Struct(">ii")
_NULL_SLOT = "\x01NULL\x01"
_BYTECODE = {kind.value for kind in BYTECODE_SPECIAL_SET}
_PAIRS, _STRINGS, _NULL, _REFERENCE = 2, 16, 254, 255
_BYTES, _WEAK_REFERENCE, _PACKAGE, _BASE_NAMESPACE, _UNBOUND = 24, 23, 248, 250, 252  # kinds that rdata lacks
_OWN_KINDS = {_PAIRS, _STRINGS, _BYTES, _WEAK_REFERENCE, _PACKAGE}
_HAS_ATTRIBUTES, _HAS_TAG = 1 << 9, 1 << 10
_info = cache(parse_r_object_info)
_NOTHING = RObject(_info(_NULL), None, None)


class _Parser(ParserXDR):
    """rdata's parser, reading from a stream, within limits, and with each vector of strings as one array."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        super().__init__(memoryview(b""), expand_altrep=False, altrep_constructor_dict={})
        self._stream, self._path, self._spent, self._allowed = file, path, 0, 0
        self._peeked: int | None = None
        self._vectors, self._most_vectors = 0, VECTORS_ALWAYS_READ + path.stat().st_size

    def _expect(self, vectors: int) -> None:
        if self._vectors + vectors > self._most_vectors:
            raise BadInputError(
                "TOO_LARGE",
                f"{self._path} holds over {self._most_vectors:,} separate vectors, which is past the limit for a file "
                "of its size. Save only the object or the list that is to be read, without long lists in its misc.",
            )

    def _spend(self, size: int) -> None:
        if size < 0:
            raise ValueError("a length is negative")
        self._spent += size
        if self._spent > self._allowed:
            check_claim(self._spent, self._path)
            check_limit("bytes of an R object", self._spent, self._path)
            self._allowed = self._spent + PIECE_BYTES

    def parse_string(self, length: int) -> Any:
        """Memory is taken as the bytes arrive, not as the header claims."""
        self._spend(length)
        content: Any = self._stream.read(min(length, PIECE_BYTES))
        content = content if length <= PIECE_BYTES else bytearray(content)
        while len(content) < length:
            if not (piece := self._stream.read(min(length - len(content), PIECE_BYTES))):
                raise EOFError("it ends early")
            content += piece
        return content

    def parse_int(self) -> int:
        value, self._peeked = self._peeked, None
        return int(_INTEGER.unpack(self.parse_string(4))[0]) if value is None else value

    def _parse_array_values(self, dtype: Any, length: int) -> Array:
        stored = np.dtype(dtype).newbyteorder(">")
        values = np.frombuffer(self.parse_string(length * stored.itemsize), stored)
        return (
            values.byteswap(inplace=True).view(stored.newbyteorder())
            if values.flags.writeable
            else values.astype(dtype)
        )

    def _parse_strings(self) -> Array:
        strings: list[str | None] = []
        seen: dict[bytes, str] = {}
        read, length = self._stream.read, self.parse_int()
        self._spend(8 * length)
        for _ in range(length):
            flags, size = _STRING_HEAD.unpack(read(8))
            raw = b"" if size < 0 else read(size) if size < 64 else bytes(self.parse_string(size))
            if raw not in seen:
                self._spend(64)
                seen[raw] = raw.decode("cp1252" if flags >> 12 & CharFlags.LATIN1 else "utf-8", "replace")
            strings.append(None if size < 0 else seen[raw])
        return np.array(strings, object)

    def parse_R_object(  # noqa: N802 (rdata's name)
        self, reference_list: list[RObject] | None = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        """Segmentations hold millions of small objects, so the commonest kinds are read here."""
        references = [] if reference_list is None else reference_list
        self._spent += BYTES_PER_OBJECT
        if info_int in _BYTECODE:
            return super().parse_R_object(references, bytecode_rep_list, info_int)
        flags = self.parse_int()
        kind = flags & 0xFF
        if kind == _REFERENCE:
            return references[((flags >> 8) or self.parse_int()) - 1]
        if kind in (_NULL, _BASE_NAMESPACE, _UNBOUND):
            return _NOTHING
        self._vectors += kind != _PAIRS
        self._expect(int.from_bytes(self._stream.peek(4)[:4]) if kind == RObjectType.VEC.value else 0)
        if kind not in _OWN_KINDS:
            if kind == RObjectType.BCODE.value:  # its table of repeats is allocated before anything else is read
                self._spend(8 * abs(int.from_bytes(self._stream.peek(4)[:4].ljust(4, b"\0"))))
            self._peeked = flags
            return super().parse_R_object(references, bytecode_rep_list)
        found = RObject(_info(kind if kind not in (_WEAK_REFERENCE, _PACKAGE) else _NULL), None, None)
        if kind == _PAIRS:
            return self._parse_pairs(flags, found, references)
        if kind == _PACKAGE:
            self.parse_int()
        if kind in (_STRINGS, _PACKAGE):
            found.value = self._parse_strings()
        elif kind == _BYTES:
            self._parse_array(np.uint8)
        references += [found] * (kind in (_WEAK_REFERENCE, _PACKAGE))
        found.attributes = self.parse_R_object(references) if flags & _HAS_ATTRIBUTES else None
        return found

    def _parse_pairs(self, flags: int, found: RObject, references: list[RObject]) -> RObject:
        """A pairlist as (first value, tail, tagged entries), without a recursion for each entry."""
        entries = []
        while flags & 0xFF == _PAIRS:
            if flags & _HAS_ATTRIBUTES:
                self.parse_R_object(references)
            tag = self.parse_R_object(references) if flags & _HAS_TAG else _NOTHING
            entries.append((tag, self.parse_R_object(references)))
            flags = self.parse_int()
        self._peeked = flags
        found.value = entries[0][1], self.parse_R_object(references), entries
        return found


class Value:
    """One R object. Whatever it lacks is an empty Value, so that chains of slots need no checks."""

    def __init__(self, parsed: RObject | None, path: Path) -> None:
        self.path, self._attributes = path, parsed and parsed.attributes
        if parsed and parsed.info.type == RObjectType.ALTREP:
            self._attributes = parsed.value[2]
        self._parsed = parsed

    def __bool__(self) -> bool:
        return bool(self._parsed and self._parsed.info.type != RObjectType.NILVALUE and self._symbol() != _NULL_SLOT)

    def _symbol(self) -> str:
        is_symbol = self._parsed and self._parsed.info.type == RObjectType.SYM
        return str(self._parsed.value.value.decode(errors="replace")) if self._parsed and is_symbol else ""

    def pairs(self) -> dict[str, "Value"]:
        """A pairlist's entries by their tags."""
        entries = self._parsed.value[2] if self._parsed and self._parsed.info.type == RObjectType.LIST else ()
        return {Value(tag, self.path)._symbol(): Value(entry, self.path) for tag, entry in entries}

    @cached_property
    def _slots(self) -> dict[str, "Value"]:
        return Value(self._attributes, self.path).pairs()

    def slot(self, *names: str) -> "Value":
        """A slot or an attribute, then that one's, and so on."""
        found = self._slots.get(names[0], Value(None, self.path))
        return found.slot(*names[1:]) if names[1:] else found

    @property
    def classes(self) -> list[str]:
        return list(self.slot("class").array())

    def entries(self) -> list["Value"]:
        if self.slot("listData"):  # Bioconductor's lists and data frames
            return self.slot("listData").entries()
        if self._parsed and self._parsed.info.type == RObjectType.ALTREP:  # a wrapper around a list
            return Value(self._parsed.value[1].value[0], self.path).entries() if self._compact == b"wrap_list" else []
        is_list = self._parsed and self._parsed.info.type == RObjectType.VEC
        return [Value(each, self.path) for each in self._parsed.value] if self._parsed and is_list else []

    def named(self) -> dict[str, "Value"]:
        """A list's entries by name, or by number where they have none."""
        names = dict(enumerate((self.slot("listData") or self).slot("names").array()))
        return {names.get(at) or str(at + 1): entry for at, entry in enumerate(self.entries())}

    @property
    def _compact(self) -> bytes:
        is_compact = self._parsed and self._parsed.info.type == RObjectType.ALTREP
        return get_altrep_name(self._parsed.value[0]) if self._parsed and is_compact else b""

    def array(self) -> Array:
        """A vector's values, or none. R stores a sequence, and numbers turned into text, in compact forms."""
        value = self._parsed.value if self._parsed else None
        if self._compact.startswith(b"compact_") and value:
            length, start, step = value[1].value
            check_claim(64 * length, self.path)
            return np.asarray((start + step * np.arange(int(length))).astype(int if b"int" in self._compact else float))
        if self._compact and value:
            inner = Value(value[1].value[0], self.path).array()
            is_text = self._compact == b"deferred_string"
            return np.array([None if pd.isna(each) else f"{each:.15g}" for each in inner], object) if is_text else inner
        if isinstance(value, np.ma.MaskedArray):
            return np.asarray(np.ma.filled(value.astype(float), np.nan))
        return value if isinstance(value, np.ndarray) else np.empty(0, object)

    def matrix(self) -> Array:
        return self.array().reshape(self.slot("dim").array().astype(int), order="F")

    def dimnames(self, axis: int) -> Array:
        names = (self.slot("Dimnames") or self.slot("dimnames")).entries()
        return names[axis].array() if names else np.empty(0, object)

    def column(self) -> Any:
        if self.slot("lengths") and self.slot("values"):  # a run-length encoding
            check_claim(8 * self.slot("lengths").array().sum(dtype=float), self.path)
            return pd.Series(self.slot("values").column()).repeat(self.slot("lengths").array()).array
        if "factor" not in self.classes:
            return self.array()
        merged, levels = pd.factorize(self.slot("levels").array())
        return pd.Categorical.from_codes(np.r_[-1, merged][np.nan_to_num(self.array()).astype(int)], levels)

    @property
    def is_table(self) -> bool:
        return "data.frame" in self.classes or (len(self.slot("dim").array()) == 2 and len(self.array()) > 0)

    def table(self) -> pd.DataFrame:
        """As a file of it would be read: under its row names, unless those are numbers."""
        table = self.frame()
        table = table.set_axis(self.dimnames(0)) if len(self.dimnames(0)) else table
        return table.reset_index(drop=True) if table.index.astype(str).str.isdigit().all() else table

    def frame(self, rows: int | None = None) -> pd.DataFrame:
        """A data frame's or a matrix's plain columns."""
        names = self.slot("row.names").array() if self.slot("row.names") else self.slot("rownames").array()
        if self.slot("dim"):
            return pd.DataFrame(self.matrix(), columns=list(self.dimnames(1)) or None)
        columns = {name: entry.column() for name, entry in self.named().items()}
        is_numbered = names.dtype != object and (len(names) != 2 or np.isnan(names[0]))  # or c(NA, -rows)
        if rows is None:
            rows = int(abs(names[1])) if is_numbered and len(names) == 2 else len(names)
        check_claim(64 * rows, self.path)
        index = names if len(names) == rows and not is_numbered else np.arange(1, rows + 1)
        return pd.DataFrame(
            {name: each for name, each in columns.items() if len(each) == rows}, pd.Index(index).astype(str)
        )


def read_tables(path: Path) -> dict[str, pd.DataFrame]:
    with reading(path, "an R object", *PARSE_ERRORS):
        return {name: value.table() for name, value in read_objects(path).items() if value.is_table}


def read_objects(path: Path) -> dict[str, Value]:
    """An .rda file's objects by name; an .rds file's one object under the file's."""
    with path.open("rb") as plain:
        opener = _DECOMPRESSORS.get(plain.read(2), io.FileIO)
    with io.BufferedReader(opener(path), 2**20) as file, warnings.catch_warnings(action="ignore"):
        start = file.read(2)
        is_workspace = start == b"RD" and file.read(3) in (b"X2\n", b"X3\n")
        if (file.read(2) if is_workspace else start) != b"X\n":
            raise BadInputError(
                "UNKNOWN_FORMAT", f"{path} is not in R's usual format. Write it with saveRDS or save, without ascii."
            )
        whole = Value(_Parser(file, path).parse_all().object, path)
        file.read(1)  # reaching the end checks the checksum
    return whole.pairs() if is_workspace else {path.stem: whole}
