"""Which of a table's columns its rows are joined by, and to what in the data.

Ids of text cannot match by chance. Whole numbers can, as row numbers, patients and counts do, so a column of them is
taken for ids only where nothing else could be meant.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.errors import BadInputError
from littoral.readers.annotations import ID_COLUMNS, ROW_NAMES
from littoral.readers.files import some
from littoral.readers.tables import column_key, find_column

IDS, INDEX = "id", "index"  # what a user calls the data's ids, and a table's nameless first column
SECTION_COLUMNS = ("section", "section_id", "sample", "sample_id", "library_id")
DESIGN_COLUMNS = ("patient", "group", "batch")
NAMES_ROWS = re.compile(r"(ids?|names?|barcodes?)$|^(cell|spot|bead|bin|object)(no|number|index|label)?$")
NAMELESS = re.compile(r"index|x|unnamed\d+|rownames|1")  # as `column_key` spells them
PROBES = 2000


@dataclass(frozen=True)
class Key:
    column: str
    target: str = IDS  # or a column of the data

    @property
    def shown(self) -> str:
        return INDEX if self.column == ROW_NAMES else self.column

    @property
    def option(self) -> str:
        return self.shown if self.column == self.target != IDS else f"{self.shown}={self.target}"

    def __str__(self) -> str:
        column = "its nameless first column" if self.column == ROW_NAMES else self.column
        return f"{column} as the data's {'ids' if self.target == IDS else self.target}"


def texts(values: pd.Series) -> pd.Index:
    is_text = pd.api.types.infer_dtype(values) == "string"
    return pd.Index(values if is_text else as_text(values), dtype=object)


def two_readings(file: str, keys: Sequence[Key]) -> BadInputError:
    return BadInputError(
        "AMBIGUOUS_KEY",
        f"{file} can be joined in several ways: by {', or by '.join(map(str, keys))}. "
        f"Give key as {' or '.join(repr(key.option) for key in keys)}.",
    )


@dataclass(frozen=True)
class KeyFinder:
    table: pd.DataFrame
    file: str
    ids: Sequence[pd.Index]  # of the rows that the table may describe: Littoral's, and the instrument's if they differ
    groups: Mapping[str, pd.Series]  # the data's columns that a key may name, with section
    sections: str | None  # the table's column that states sections

    def given(self, key: str) -> Key:
        """`key` is a column of the table, and may add `=` and what it holds."""
        name, sign, target = (key, "", "") if key in self.table else key.partition("=")
        if (column := find_column(self.table.columns, [name])) is None:
            if ROW_NAMES not in self.table or not NAMELESS.fullmatch(column_key(name)):
                known = some(Key(each).shown for each in self.table)
                raise BadInputError("MISSING_COLUMN", f"{self.file} has no column named {name}; it has {known}.")
            column = ROW_NAMES
        if sign and target == IDS:
            return Key(column)
        if (named := find_column(self.groups, [target or name])) is not None:
            return Key(column, named)
        if not sign and find_column([column], SECTION_COLUMNS):
            return Key(column, "section")
        if sign or self._is_design(column):
            raise BadInputError(
                "MISSING_COLUMN",
                f"The data has no column named {target or name} to match {self.file} by. Add it first, by section.",
            )
        if column == ROW_NAMES or self._is_declared(column):
            return Key(column)
        found = [Key(column, group) for group in self._samples if self._share_among(column, group) > 0.5]
        found += [Key(column)] * (column in self._matching)
        if len(found) > 1:
            raise two_readings(self.file, found)
        if found and found[0].target == IDS and self._matching[column] and not self._is_plausible(column):
            raise self._unsure(column)
        return found[0] if found else Key(column)

    def readings(self) -> list[Key]:
        """The keys that fit equally well. They may still join alike."""
        words = [name for name, is_number in self._matching.items() if not is_number]
        if words:
            named = [name for name in words if name == ROW_NAMES or find_column([name], ID_COLUMNS)]
            return list(map(Key, named or list(filter(self._is_distinct, words)) or words))
        if declared := list(filter(self._is_declared, self._matching)):
            # Whatever its name, a column that counts the rows may be no more than that.
            rivals = [name for name in self._matching if name not in declared and self._names_rows(name)]
            return list(map(Key, declared + rivals * all(map(self._counts_rows, declared))))
        return self._by_numbers()

    def _by_numbers(self) -> list[Key]:
        distinct = list(filter(self._is_distinct, self._matching))
        numbering = [name for name in distinct if name == ROW_NAMES or self._counts_rows(name)]
        whole = [name for name in numbering if self._is_every_id(name)]
        others = [name for name in distinct if name not in numbering and self._share_of_ids(name) > 0.5]
        named = list(filter(self._names_rows, others))
        if sample := self._sample_key():
            return [sample, *(Key(name) for name in named if name != sample.column)]
        if named:
            return list(map(Key, named))
        fitting = whole or [name for name in numbering if not self._counts_rows(name)]
        foreign = self._foreign_ids()
        if shared := [name for name in foreign if name in self.groups and self._share_among(name, name) > 0.5]:
            return [Key(name, name) for name in shared]
        if fitting and not foreign:
            return list(map(Key, fitting + others))
        if covering := list(filter(self._is_plausible, others)):
            return list(map(Key, covering))
        if doubtful := numbering + others:
            raise self._unsure(doubtful[0])
        return []

    def _unsure(self, column: str) -> BadInputError:
        key = Key(column)
        return BadInputError(
            "AMBIGUOUS_KEY",
            f"Nothing in {self.file} matches the data but {key}, and those numbers may as well count its rows or "
            f"stand for something else. Give it a column of the data's ids ({some(self.ids[-1])}), or give key as "
            f"{key.option!r} if they are ids.",
        )

    @cached_property
    def _matching(self) -> dict[str, bool]:
        """The columns that hold some ids, and whether those are all whole numbers."""
        found = {}
        for name, values in self.table.items():
            if name == self.sections or self._is_design(name) or find_column([name], SECTION_COLUMNS):
                continue
            if values.dtype.kind != "b" and len(hits := self._hits(name)):
                found[name] = bool(hits.str.fullmatch(r"-?\d+").all())
        return found

    @cached_property
    def _samples(self) -> list[str]:
        return [name for name in ("section", *DESIGN_COLUMNS) if name in self.groups]

    def _probes(self, name: str) -> pd.Index:
        values = self.table[name].dropna()
        return texts(values.iloc[:: len(values) // PROBES + 1]).unique()

    def _hits(self, name: str) -> pd.Index:
        probes = self._probes(name)
        return probes[np.any([distinct.get_indexer(probes) >= 0 for distinct in self._distinct_ids], axis=0)]

    @cached_property
    def _distinct_ids(self) -> list[pd.Index]:
        return [ids if ids.is_unique else ids.unique() for ids in self.ids]

    def _share_of_ids(self, name: str) -> float:
        """Of the column's values or of the ids, whichever are fewer, the share that the other has too."""
        values = self.table[name].nunique()
        return float(len(self._hits(name)) / len(self._probes(name)) * values / min(values, len(self.ids[0])))

    def _share_among(self, name: str, group: str) -> float:
        values, known = self._probes(name), texts(self.groups[group].drop_duplicates()).dropna()
        return float(values.isin(known).sum() / max(len(values), 1))

    def _is_design(self, name: str) -> bool:
        return find_column([name], DESIGN_COLUMNS) is not None

    def _is_declared(self, name: str) -> bool:
        """Named as ids of cells or spots are, or an index of text, as AnnData's is. A bare `id` may be a patient's."""
        if name == ROW_NAMES:
            return bool(self.table[name].dtype.kind == "O")
        return column_key(name) != IDS and find_column([name], ID_COLUMNS) is not None

    def _names_rows(self, name: str) -> bool:
        return bool(NAMES_ROWS.search(column_key(name))) and self._is_distinct(name)

    def _is_plausible(self, name: str) -> bool:
        return self._names_rows(name) or 2 * self.table[name].nunique() > len(self._distinct_ids[-1])

    def _is_distinct(self, name: str) -> bool:
        """Within a section, and but for a few slips."""
        keys = self.table[[name, *filter(None, [self.sections])]].dropna(subset=name)
        return bool(keys.duplicated().sum() <= 0.05 * len(keys))

    def _counts_rows(self, name: str) -> bool:
        numbers = pd.Index(self.table[name]) if self.table[name].dtype.kind in "iuf" else texts(self.table[name])
        counted = (pd.RangeIndex(first, first + len(numbers)) for first in (0, 1))
        return any(numbers.equals(each.astype(numbers.dtype if numbers.dtype != object else str)) for each in counted)

    def _is_every_id(self, name: str) -> bool:
        """Row numbers that are the data's ids, in the data's order, give one answer however they are meant."""
        return any(len(ids) == len(self.table) and texts(self.table[name]).equals(ids) for ids in self.ids)

    def _foreign_ids(self) -> list[str]:
        """The columns that name the rows, though not by the data's ids."""
        return [name for name in self.table if name not in (*self._matching, self.sections) and self._names_rows(name)]

    def _sample_key(self) -> Key | None:
        """The finest of section, patient, group and batch that has one row for each."""
        rows = self.table.drop(columns=ROW_NAMES, errors="ignore")
        for target in self._samples:
            column = self.sections if target == "section" else find_column(rows.columns, [target, f"{target}_id"])
            if column in rows and rows.drop_duplicates()[column].dropna().is_unique:
                return Key(str(column), target)
        return None
