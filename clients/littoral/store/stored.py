"""Read one store, a part at a time."""

import copy
import json
from collections.abc import Callable, Set
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import anndata as ad
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from zarr.storage import StoreLike

from littoral.errors import BadInputError
from littoral.store.dataset import Array, Boundaries, Dataset, Image, Section, Sparse, Stain
from littoral.store.meanings import MODEL, Model, meaning_from_json
from littoral.store.model_file import decode_model, encode_arrays
from littoral.store.output import SOURCES, Amendment, Chart
from littoral.store.placeholders import plain
from littoral.store.selection import select_rows, select_values
from littoral.store.supersession import Name, Slot, names_of
from littoral.store.templates import by_plain_text, key_of
from littoral.store.upgrade import upgraded_store
from littoral.store.writing import CHUNK_VALUES

MOST_CACHED_VALUES = 50_000


def malformed(cause: str) -> BadInputError:
    return BadInputError("MALFORMED_STORE", f"The stored data is malformed: {cause}. Upload it again with the SDK.")


class StoredCounts:
    """A CSR matrix that stays in its store."""

    def __init__(self, group: Any) -> None:
        rows, genes = group.attrs["shape"]
        self.shape = (int(rows), int(genes))
        self._data, self._indices = group["data"], group["indices"]
        self.starts = group["indptr"][:]
        self.nnz = int(self._data.shape[0])
        # scipy trusts these arrays, and reads outside its memory when they lie.
        is_whole = len(self.starts) == rows + 1 and self.starts[0] == 0 and (np.diff(self.starts) >= 0).all()
        if not is_whole or not self.starts[-1] == self.nnz == self._indices.shape[0]:
            raise malformed("the counts' row offsets do not match their values")

    def __getitem__(self, rows: slice, /) -> Sparse:
        start, stop, _ = rows.indices(self.shape[0])
        starts = self.starts[start : max(start, stop) + 1]
        span = slice(int(starts[0]), int(starts[-1]))
        indices = self._indices[span]
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise malformed("the counts name genes that do not exist")
        parts = (self._data[span], indices, starts - starts[0])
        return sparse.csr_matrix(parts, shape=(len(starts) - 1, self.shape[1]))


class SelectedCounts(StoredCounts):
    """Some of its rows, by ascending position."""

    def __init__(self, whole: StoredCounts, rows: Array) -> None:
        self._whole, self._rows = whole, rows
        self.shape = (len(rows), whole.shape[1])
        self.starts = np.append(0, np.cumsum(np.diff(whole.starts)[rows]))
        self.nnz = int(self.starts[-1])

    def __getitem__(self, rows: slice, /) -> Sparse:
        if not len(wanted := self._rows[rows]):
            return self._whole[0:0]
        # A few chunks at a time, so that scattered rows take no more memory than adjacent ones.
        runs = np.split(wanted, np.flatnonzero(np.diff(self._whole.starts[wanted] // (4 * CHUNK_VALUES))) + 1)
        parts = [self._whole[run[0] : run[-1] + 1][run - run[0]] for run in runs]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


class Stored:
    """What `write_store` wrote. Per-row parts come back indexed by position."""

    def __init__(self, store: StoreLike) -> None:
        self.root: Any = zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=True)
        self._describe(upgraded_store(json.loads(ad.io.read_elem(self.root["uns/littoral"]))))

    def described_as(self, contents: dict[str, Any]) -> "Stored":
        if contents is self.contents:
            return self
        new = copy.copy(self)
        new._describe(contents)
        return new

    def _describe(self, contents: dict[str, Any]) -> None:
        self.contents = contents
        self.facts: dict[str, str | float | int | bool] = self.contents["facts"]
        self.notes: list[str] = [*self.contents.get("dataset", {}).get("notes", []), *self.contents["notes"]]
        self.method: str = self.contents["method"]
        self.charts = [Chart(**chart) for chart in self.contents["charts"]]
        self.added_columns: list[str] = self.contents["columns"]
        self.column_names: list[str] = [column["name"] for column in self.contents["obs"]]
        self.matrix_names: list[str] = list(self.contents["matrices"])
        self.table_names: list[str] = list(self.contents["tables"])
        self.has_dataset = "dataset" in self.contents
        self.has_model: bool = self.contents["has_model"]
        self.reads: frozenset[Name] = frozenset((slot, name) for slot, name in self.contents["reads"])
        self.amendment = Amendment.from_json(self.contents["amendment"])
        self.meanings = {key: meaning_from_json(each) for key, each in self.contents["meanings"].items()}
        self.templates: list[str] = self.contents["templates"]  # of its notes, titles, captions and facts
        self._rewritten: dict[Name, Stored] = {}
        self._model_names: dict[str, list[str]] = {}
        self._cache: dict[Name, Any] = {}
        self._described = {column["name"]: column for column in self.contents["obs"]}

    @property
    def names(self) -> frozenset[Name]:
        return names_of(self.column_names, self.matrix_names, self.table_names)

    @property
    def model_meaning(self) -> Model | None:
        return cast("Model | None", self.meanings.get(key_of(MODEL, MODEL)))

    @cached_property
    def kept_rows(self) -> Array | None:
        return self.root["uns/kept_rows"][:] if "uns/kept_rows" in self.root else None

    def narrowed(self, kept: Set[Name], available: Set[Name]) -> "Stored":
        """With only these of its outputs, and the charts that can still be drawn from what is `available`."""
        own_labels = names_of((label for labels in self.contents["matrices"].values() for label in labels), (), ())
        drawable = own_labels | available
        charts = [chart for chart in self.charts if chart.can_draw(drawable)]
        if self.names <= kept and charts == self.charts:
            return self
        narrow = copy.copy(self)
        narrow.charts = charts
        narrow.column_names = [name for name in self.column_names if ("column", name) in kept]
        narrow.added_columns = [name for name in self.added_columns if ("column", name) in kept]
        narrow.matrix_names = [name for name in self.matrix_names if ("matrix", name) in kept]
        narrow.table_names = [name for name in self.table_names if ("table", name) in kept]
        if self.added_columns and not narrow.added_columns:
            narrow.facts = {}  # they count labels that have been replaced
        return narrow

    def amended(self, later: "Stored", names: Set[Name]) -> "Stored":
        """With these of its outputs as a later step rewrote them."""
        amendment, new = later.amendment, copy.copy(self)
        if not (names or amendment.rewording or amendment.model_names or amendment.drops & self.names):
            return self
        new.templates = [amendment.rewording.get(template, template) for template in self.templates]
        template_of = by_plain_text(self.templates)

        def reworded(value: Any) -> Any:
            return plain(text) if (text := amendment.rewording.get(template_of(value))) else value

        def rewritten(slot: Slot, described: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in described.items() if (slot, name) in names}

        new._rewritten = self._rewritten | dict.fromkeys(names, later)
        keys = {key_of(*name) for name in names}
        new.meanings = {key: meaning for key, meaning in self.meanings.items() if key not in keys}
        new.meanings |= {key: meaning for key, meaning in later.meanings.items() if key in keys}
        if self.model_meaning:
            new._model_names = self._model_names | amendment.model_names.get(self.model_meaning.gives, {})
        new._described = self._described | rewritten("column", later._described)
        new.contents = self.contents | {
            "obs": list(new._described.values()),
            "matrices": self.contents["matrices"] | rewritten("matrix", later.contents["matrices"]),
            "tables": self.contents["tables"] | rewritten("table", later.contents["tables"]),
            "notes": list(map(reworded, self.contents["notes"])),
        }
        new.notes = list(map(reworded, self.notes))
        new.charts = [replace(each, title=reworded(each.title), caption=reworded(each.caption)) for each in self.charts]
        is_outdated = not amendment.keeps_facts and bool(names or amendment.drops & self.names)
        new.facts = {} if is_outdated else {name: reworded(value) for name, value in self.facts.items()}
        return new

    @cached_property
    def ids(self) -> pd.Index:
        return pd.Index(ad.io.read_elem(self.root["obs/_index"]), dtype=object)

    def column(self, name: str) -> pd.Series:
        if later := self._rewritten.get(("column", name)):
            return later.column(name)
        return self._column(name)

    def label_count(self, name: str) -> int:
        """How many different labels a column has, without reading it. A column of numbers has none."""
        if later := self._rewritten.get(("column", name)):
            return later.label_count(name)
        categories = self.root.get(f"obs/{self._described[name]['key']}/categories")
        return 0 if categories is None else int(categories.shape[0])

    def texts(self, table: str, column: dict[str, Any]) -> list[str]:
        """The distinct texts in a table's column, or with no table in a per-row one, without reading the rows."""
        categories = self.root.get(f"{f'uns/tables/{table}' if table else 'obs'}/{column['key']}/categories")
        return [] if categories is None else list(map(str, categories[:].tolist()))

    def matrix(self, name: str) -> pd.DataFrame:
        if later := self._rewritten.get(("matrix", name)):
            return later.matrix(name)
        return pd.DataFrame(self._values(name), columns=self.contents["matrices"][name], copy=False)

    def table(self, name: str) -> pd.DataFrame:
        if later := self._rewritten.get(("table", name)):
            return later.table(name)
        described = self.contents["tables"][name]
        return self._cached(("table", name), lambda: _read_frame(self.root[f"uns/tables/{name}"], described))

    def _cached(self, name: Name, read: Callable[[], Any]) -> Any:
        """A command reads each small table for its CSV, its export and its report."""
        if name not in self._cache:
            if (values := read()).size > MOST_CACHED_VALUES:
                return values
            self._cache[name] = values
        return self._cache[name].copy()

    def _column(self, name: str) -> pd.Series:
        return self._cached(("column", name), lambda: _read_column(self.root["obs"], self._described[name]))

    def _values(self, name: str) -> Array:
        return np.asarray(self.root["obsm"][name][:])

    def spilled(self) -> StoredCounts | None:
        if later := self._rewritten.get(("matrix", SOURCES)):
            return later.spilled()
        has_spilled = self.contents["has_spilled"] and SOURCES in self.matrix_names
        return self._own_rows(StoredCounts(self.root["uns/spilled"])) if has_spilled else None

    def _own_rows(self, counts: StoredCounts) -> StoredCounts:
        return counts

    def model_file(self) -> bytes:
        file = bytes(self.root["uns/model"][:].tobytes())
        names = {name: np.array(labels, str) for name, labels in self._model_names.items()}
        return encode_arrays(decode_model(file) | names) if names else file

    def model(self) -> dict[str, Array]:
        return decode_model(self.model_file())

    @cached_property
    def counts(self) -> StoredCounts:
        return StoredCounts(self.root["X"])

    @cached_property
    def dataset(self) -> Dataset:
        """Counts, patches, images and outlines stay in the store until they are sliced or given to `np.asarray`."""
        described = self.contents["dataset"]
        sections = tuple(
            Section(
                section["name"],
                section["microns_per_unit"],
                section["spot_diameter"],
                Image(self.root[f"uns/image_{at}"], section["image_scale"]) if section["image_scale"] else None,
                section["to_pixels"] and tuple(section["to_pixels"]),
                tuple(
                    Stain(name, key, self.root[f"uns/stain_{at}_{number}"], tuple(box))
                    for number, (name, key, box) in enumerate(section.get("stains", ()))
                ),
            )
            for at, section in enumerate(described["sections"])
        )
        own_columns = [column for column in self.contents["obs"] if column["name"] not in self.contents["columns"]]
        gene_names = pd.Index(ad.io.read_elem(self.root["var/_index"]), dtype=object)
        positions, measured, vertices = map(self.root.get, ("obsm/spatial", "uns/measured", "uns/vertices"))
        return Dataset(
            counts=self.counts,
            rows=_read_frame(self.root["obs"], own_columns, self.ids),
            genes=_read_frame(self.root["var"], self.contents["var"], gene_names),
            sections=sections,
            positions=None if positions is None else positions[:],
            platform=described["platform"],
            values=described["values"],
            measured=None if measured is None else measured[:],
            patches=cast("Array | None", self.root.get("obsm/patches")),
            boundaries=None if vertices is None else Boundaries(vertices, self.root["uns/offsets"]),
            notes=tuple(described["notes"]),
            set_aside=described["set_aside"],
        )


class SelectedRows(Stored):
    """A store as if it held only some of its rows, by ascending position."""

    def __init__(self, whole: Stored, rows: Array) -> None:
        vars(self).update({name: value for name, value in vars(whole).items() if not hasattr(SelectedRows, name)})
        self._whole, self._rows = whole, rows
        if self.has_dataset:
            described, kept = self.contents["dataset"], set(self.column("section").cat.categories)
            sections = [section for section in described["sections"] if section["name"] in kept]
            self.contents = self.contents | {"dataset": described | {"sections": sections}}

    @cached_property
    def ids(self) -> pd.Index:
        return self._whole.ids[self._rows]

    def _column(self, name: str) -> pd.Series:
        return select_values(self._whole.column(name), self._rows).reset_index(drop=True)

    def _values(self, name: str) -> Array:
        return np.asarray(super()._values(name)[self._rows])

    def _own_rows(self, counts: StoredCounts) -> StoredCounts:
        return SelectedCounts(counts, self._rows)

    @cached_property
    def counts(self) -> StoredCounts:
        return SelectedCounts(self._whole.counts, self._rows)

    @cached_property
    def dataset(self) -> Dataset:
        return select_rows(self._whole.dataset, self._rows, self.counts)


def _read_column(group: Any, described: dict[str, Any]) -> pd.Series:
    values = pd.Series(ad.io.read_elem(group[described["key"]]), name=described["name"])
    return values.astype(object) if described["is_text"] else values


def _read_frame(group: Any, columns: list[dict[str, Any]], index: pd.Index | None = None) -> pd.DataFrame:
    if not columns:
        return pd.DataFrame(index=index)
    frame = pd.concat([_read_column(group, described) for described in columns], axis=1)
    return frame if index is None else frame.set_axis(index)
