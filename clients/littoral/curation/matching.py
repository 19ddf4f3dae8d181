"""Which of a table's rows describes each spot or cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from littoral.curation.keys import IDS, PROBES, SECTION_COLUMNS, Key, KeyFinder, texts, two_readings
from littoral.curation.sections import UNSTATED, Sections
from littoral.errors import BadInputError
from littoral.readers import legacy_st
from littoral.readers.annotations import ROW_NAMES
from littoral.readers.files import some
from littoral.readers.tables import find_column
from littoral.store.dataset import Array, Dataset


@dataclass(frozen=True)
class Matcher:
    dataset: Dataset
    groups: Mapping[str, pd.Series]  # later steps' columns, such as patient, that a table without ids may be keyed by
    former: Sequence[str] = ()  # the sections that a subset left out
    takes_first: bool = False  # of a table's rows that disagree on a spot or cell; otherwise they are refused

    def values(
        self, table: pd.DataFrame, file: str, sections: Sections, code: int, key: str = ""
    ) -> tuple[pd.DataFrame, Array]:
        """The table without its keys, and for each of the data's rows a position in it, or -1.

        `code` is the section that the file is of, unless a column says otherwise.
        """
        stated, codes = _stated_sections(table, file, sections, code)
        here = self._codes == code if code >= 0 and stated is None else slice(None)
        ids = [self.dataset.rows.index[here], *[self._own_ids[here]] * ("original_id" in self.dataset.rows)]
        if headless := "" if key else _id_in_header(table, ids):
            table, codes = _with_header_as_row(table, headless), np.r_[code, codes]
        groups = {**dict(self.dataset.rows.items()), **self.groups}
        finder = KeyFinder(table, file, ids, groups, stated)
        keys = [finder.given(key)] if key else [Key(headless)] if headless else finder.readings()
        spare = [stated, "section", ROW_NAMES, "Row.names"]
        if keys:
            places = self._agreed(keys, _Rows(table, file, sections, codes), groups, stated)
            spare.append(keys[0].column)
        elif self.dataset.platform == "legacy_st" and {"x", "y"} <= set(table):
            places, spare = self._by_array_position(table, file, sections, code), [*spare, "x", "y"]
        else:
            places = np.full(len(self._codes), -1)
        if (places < 0).all():
            within = f" in {sections.names[code]}" if code >= 0 and len(sections.names) > 1 else ""
            wanted = ids[-1] if not keys or keys[0].target == IDS else groups[keys[0].target].dropna().unique()
            cause = (
                f"{file} matches no row{within} by {keys[0]} ({some(wanted)})."
                if keys
                else f"No column of {file} holds the data's ids{within} ({some(wanted)}), sections or patients."
            )
            raise BadInputError("MISMATCHED_FILES", f"{cause} Give it a column that does, and name that as key.")
        return table.drop(columns=spare, errors="ignore"), places

    @cached_property
    def _codes(self) -> Array:
        return np.asarray(self.dataset.rows["section"].cat.codes, np.intp)

    @cached_property
    def _own_ids(self) -> pd.Index:
        """The instrument's, which may repeat between sections."""
        rows = self.dataset.rows
        return texts(rows["original_id"].fillna(rows.index.to_series())) if "original_id" in rows else rows.index

    def _agreed(self, keys: list[Key], rows: "_Rows", groups: Mapping[str, pd.Series], stated: str | None) -> Array:
        """Full ids need no section, so they may stand beside barcodes that do."""
        found, failures = {}, []
        for key in keys:
            try:
                found[key] = self._places(key, rows, groups, stated)
            except BadInputError as error:
                if error.reason != "WHICH_SECTION":
                    raise
                failures.append(error)
        if not found:
            raise failures[0]
        first, *others = found.values()
        if not all(np.array_equal(first, other) for other in others):
            raise two_readings(rows.file, list(found))
        return first

    def _places(self, key: Key, rows: "_Rows", groups: Mapping[str, pd.Series], stated: str | None) -> Array:
        keys = texts(rows.table[key.column])
        if key.target == "section":
            named = rows.codes if key.column == stated else rows.sections.of_values(keys.fillna(""))
            keys = pd.Index(np.array([*rows.sections.names, None, None], object)[named])
        if key.target != IDS:
            wanted = texts(groups[key.target])
            is_id = key.target != "section" and self._is_id(wanted)
        else:
            index = self.dataset.rows.index
            is_full = (index.get_indexer(keys[:: len(keys) // PROBES + 1]) >= 0).any()
            wanted, is_id = index if is_full else self._own_ids, True
        if not (rows.codes == UNSTATED).all():
            return self._by_section(rows, keys, wanted)
        places = self._positions(rows.table, keys, wanted, rows.file)
        # Barcodes repeat between slides, so those that several sections have do not say which is meant.
        if is_id and not wanted.is_unique and len(np.unique(self._codes[places >= 0])) > 1:
            raise rows.sections.unstated(rows.file)
        return places

    def _is_id(self, values: pd.Index) -> bool:
        """Whether a column of the data names each row of a section, as an instrument's own numbering does."""
        return not pd.DataFrame({"section": self._codes, "value": values}).duplicated().any()

    def _by_section(self, rows: "_Rows", keys: pd.Index, wanted: pd.Index) -> Array:
        places = np.full(len(wanted), -1)
        for code in np.unique(rows.codes[rows.codes >= 0]):
            own, here = np.flatnonzero(rows.codes == code), self._codes == code
            places[here] = np.append(own, -1)[self._positions(rows.table.iloc[own], keys[own], wanted[here], rows.file)]
        return places

    def _by_array_position(self, table: pd.DataFrame, file: str, sections: Sections, code: int) -> Array:
        if code == UNSTATED:
            raise sections.unstated(file)
        places, here = np.full(len(self._codes), -1), self._codes == code
        numbered = table[["x", "y"]].assign(place=np.arange(len(table)))
        places[here] = legacy_st.by_spot(list(self._own_ids[here]), numbered, file)["place"].fillna(-1)
        return places

    def _positions(self, table: pd.DataFrame, keys: pd.Index, wanted: pd.Index, file: str) -> Array:
        usable = np.flatnonzero(keys.notna() & ~keys.duplicated())
        if not keys.is_unique and not self.takes_first:
            distinct = table.drop(columns=ROW_NAMES, errors="ignore").assign(**{ROW_NAMES: keys.to_numpy()})
            differing = keys[keys.isin(wanted) & keys.notna() & ~distinct.duplicated().to_numpy()]
            if differing.has_duplicates:
                repeated = some(differing[differing.duplicated()].unique())
                raise BadInputError("REPEATED_IDS", f"{file} annotates {repeated} in two ways. Give each one row.")
        return np.asarray(np.append(usable, -1)[keys[usable].get_indexer(wanted)])


@dataclass(frozen=True)
class _Rows:
    table: pd.DataFrame
    file: str
    sections: Sections
    codes: Array  # each row's section


def _stated_sections(table: pd.DataFrame, file: str, sections: Sections, code: int) -> tuple[str | None, Array]:
    """The column that states sections, if one does, and each row's section."""
    for column in filter(None, (find_column(table.columns, [name]) for name in SECTION_COLUMNS)):
        places, values = pd.factorize(texts(table[column]).fillna(""))
        if ((codes := sections.of_values(values)) >= 0).any():
            return column, codes[places]
        # One unknown name may be what this section was once called, and a sample need not be a section.
        is_section = find_column([column], ["section"]) and (code < 0 or len(values) > 1)
        if is_section or any(map(sections.is_elsewhere if code >= 0 else sections.former.count, values)):
            raise sections.others(file, list(values))
    return None, np.full(len(table), code)


def _id_in_header(table: pd.DataFrame, ids: Sequence[pd.Index]) -> str:
    """A number may be a heading, such as a cluster's, unless it comes first and heads other ids."""
    for at, name in enumerate(table):
        if any(name in each for each in ids) and (not name.isdecimal() or (at == 0 and table[name].is_unique)):
            return str(name)
    return ""


def _with_header_as_row(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """For a table with no header, whose first row was taken for one."""
    first = {name: [pd.to_numeric(name, "coerce") if table[name].dtype.kind in "iuf" else name] for name in table}
    others = table.columns.drop(key)
    names = {name: f"annotation_{at}" if at > 1 else "annotation" for at, name in enumerate(others, 1)}
    return pd.concat([pd.DataFrame(first), table], ignore_index=True).rename(columns=names)
