"""Write data or a result as a Zarr store in AnnData's encoding. The same content gives the same bytes."""

import json
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.store.dataset import Array, Dataset, RowSlices, Sparse
from littoral.store.model_file import encode_arrays
from littoral.store.output import Output
from littoral.store.placeholders import is_template
from littoral.store.templates import as_stored, texts_of
from littoral.store.upgrade import FORMAT_VERSION
from littoral.store.zarr_files import ZarrWriter

FIRST_BLOCK_ROWS, MOST_BLOCK_ROWS = 2048, 16384
# Small enough for the allocator to reuse a block's memory, which is quicker than being given new pages.
BLOCK_VALUES = 1 << 22
CHUNK_VALUES = 1 << 20
CHUNK_BYTES = 8 << 20
CHUNK_LABELS = 1 << 18
LARGEST_COUNT = 1 << 24  # counts are stored as float32, which holds every whole number up to here


def write_store(folder: Path, output: Output, ids: pd.Index | None = None) -> None:
    """`ids` names the rows that the per-row parts describe, unless the output brings its own data."""
    store, templates = ZarrWriter(folder), sorted(set(filter(is_template, texts_of(output))))
    output = as_stored(output)
    for name in ("obsm", "uns", "uns/tables"):
        store.add_group(name, _encoding("dict"))
    contents: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "facts": {name: np.asarray(value).item() for name, value in output.facts.items()},
        "notes": list(output.notes),
        "charts": [asdict(chart) for chart in output.charts],
        "method": output.method,
        "matrices": {name: [str(label) for label in matrix.columns] for name, matrix in output.matrices.items()},
        "columns": [] if output.columns is None else [str(name) for name in output.columns],
        "has_model": output.model is not None,
        "has_spilled": output.spilled is not None,
        "meanings": {key: meaning.to_json() for key, meaning in output.meanings.items()},
        "templates": templates,
        "reads": sorted(output.reads),
        "amendment": output.amendment.to_json(),
    }
    if output.kept_rows is not None:
        _write_array(store, "uns/kept_rows", output.kept_rows)
    rows, genes = pd.DataFrame(index=pd.Index([], dtype=object)), pd.DataFrame(index=pd.Index([], dtype=object))
    if output.dataset is not None:
        rows, genes = output.dataset.rows, output.dataset.genes
        contents["dataset"] = _write_dataset(store, output.dataset)
    elif output.columns is not None or output.matrices:
        rows = pd.DataFrame(index=ids)
    if output.columns is not None:
        added = output.columns.set_axis(rows.index)
        rows = pd.concat([rows.drop(columns=added.columns, errors="ignore"), added], axis=1)
    for name, matrix in output.matrices.items():
        if len(matrix) != len(rows):
            raise ValueError(f"The matrix {name} has {len(matrix)} rows, not {len(rows)}.")
        _write_array(store, f"obsm/{name}", matrix.to_numpy())
    if output.spilled is not None:
        _write_counts(store, "uns/spilled", output.spilled)
    if output.model is not None:
        _write_array(store, "uns/model", np.frombuffer(encode_arrays(output.model), np.uint8))

    contents["obs"] = _write_frame(store, "obs", rows)
    contents["var"] = _write_frame(store, "var", genes)
    contents["tables"] = {
        name: _write_frame(store, f"uns/tables/{name}", table.reset_index(drop=True))
        for name, table in output.tables.items()
    }
    store.add_array("uns/littoral", np.array(json.dumps(contents), dtype=object), 1, _encoding("string", "0.2.0"))
    store.finish(_encoding("anndata"))


def _encoding(kind: str, version: str = "0.1.0") -> dict[str, Any]:
    return {"encoding-type": kind, "encoding-version": version}


def _write_dataset(store: ZarrWriter, dataset: Dataset) -> dict[str, Any]:
    _write_counts(store, "X", dataset.counts, dataset)
    arrays = {"obsm/spatial": dataset.positions, "obsm/patches": dataset.patches, "uns/measured": dataset.measured}
    if dataset.boundaries is not None:
        arrays |= {"uns/vertices": dataset.boundaries.vertices, "uns/offsets": dataset.boundaries.offsets}
    arrays |= {f"uns/image_{at}": part.image.pixels for at, part in enumerate(dataset.sections) if part.image}
    for at, part in enumerate(dataset.sections):
        arrays |= {f"uns/stain_{at}_{number}": stain.jpeg for number, stain in enumerate(part.stains)}
    for path, values in arrays.items():
        if values is not None:
            _write_array(store, path, values)
    return {
        "platform": dataset.platform,
        "values": dataset.values,
        "notes": list(dataset.notes),
        "set_aside": {kind: int(count) for kind, count in dataset.set_aside.items()},
        "sections": [
            {
                "name": section.name,
                "microns_per_unit": section.microns_per_unit and float(section.microns_per_unit),
                "spot_diameter": section.spot_diameter and float(section.spot_diameter),
                "image_scale": section.image and float(section.image.scale),
                "to_pixels": section.to_pixels or None,
            }
            | ({"stains": [[each.name, each.key, each.box] for each in section.stains]} if section.stains else {})
            for section in dataset.sections
        ],
    }


def _write_array(store: ZarrWriter, path: str, values: Array) -> None:
    row_bytes = values.dtype.itemsize * math.prod(max(1, length) for length in values.shape[1:])
    chunk_rows = max(1, min(values.shape[0], CHUNK_BYTES // row_bytes))
    store.add_array(path, np.asarray(values), chunk_rows, _encoding("array", "0.2.0"))


def _write_counts(store: ZarrWriter, path: str, counts: RowSlices, dataset: Dataset | None = None) -> None:
    """One pass over the rows, holding two blocks at a time. A dataset's counts are checked."""
    shape = [int(length) for length in counts.shape]
    store.add_group(path, {**_encoding("csr_matrix"), "shape": shape})
    data, indices = _GrowingArray(store, f"{path}/data", np.float32), _GrowingArray(store, f"{path}/indices", np.int32)
    lengths = [np.zeros(1, np.int64)]
    for block in read_ahead(counts):
        if dataset and dataset.values == "counts" and block.nnz and block.data.max() > LARGEST_COUNT:
            raise _impossible_count(dataset, block, sum(map(len, lengths)) - 1)
        data.extend(block.data)
        indices.extend(block.indices)
        lengths.append(np.diff(block.indptr))
    data.finish()
    indices.finish()
    _write_array(store, f"{path}/indptr", np.cumsum(np.concatenate(lengths)))


def _impossible_count(dataset: Dataset, block: Sparse, first_row: int) -> BadInputError:
    at = block.data.argmax()
    row = dataset.rows.index[first_row + np.searchsorted(block.indptr, at, side="right") - 1]
    return BadInputError(
        "BAD_VALUES",
        f"{row} has a count of {block.data[at]:.3g} for {dataset.genes.index[block.indices[at]]}, past the limit of "
        f"{LARGEST_COUNT:,}. It may be an id, a total or a code for a missing value. Correct it, or remove the row.",
    )


def read_ahead(counts: RowSlices) -> Iterator[Sparse]:
    """Blocks of about BLOCK_VALUES values, each read while the one before it is written."""
    rows, stop = counts.shape[0], min(FIRST_BLOCK_ROWS, counts.shape[0])
    block = counts[0:stop]
    with ThreadPoolExecutor(1) as reader:
        while stop < rows:
            size = min(BLOCK_VALUES * block.shape[0] // max(block.nnz, 1) + 1, MOST_BLOCK_ROWS)
            start, stop = stop, min(stop + size, rows)
            ahead = reader.submit(counts.__getitem__, slice(start, stop))
            yield block
            block = ahead.result()
    yield block


class _GrowingArray:
    """Writes each chunk once it is full, even one of zeros."""

    def __init__(self, store: ZarrWriter, path: str, dtype: type[np.generic]) -> None:
        self._store, self._path = store, path
        self._chunk: Array = np.empty(CHUNK_VALUES, dtype)
        self._length = 0

    def extend(self, values: Array) -> None:
        while len(values):
            index, filled = divmod(self._length, CHUNK_VALUES)
            part, values = values[: CHUNK_VALUES - filled], values[CHUNK_VALUES - filled :]
            self._chunk[filled : filled + len(part)] = part
            self._length += len(part)
            if self._length % CHUNK_VALUES == 0:
                self._store.add_chunk(self._path, index, self._chunk, self._chunk.shape)

    def finish(self) -> None:
        index, filled = divmod(self._length, CHUNK_VALUES)
        if filled:
            self._store.add_chunk(self._path, index, self._chunk[:filled], self._chunk.shape)
        self._store.describe_array(self._path, self._chunk.dtype, [self._length], self._chunk.shape, {})


def _write_frame(store: ZarrWriter, path: str, frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Columns are stored under keys that any file system takes; the returned list keeps their true names."""
    keys, described = _keys(frame.columns), []
    store.add_group(path, _encoding("dataframe", "0.2.0") | {"_index": "_index", "column-order": keys})
    _write_labels(store, f"{path}/_index", frame.index)
    for key, (label, column) in zip(keys, frame.items(), strict=True):
        values = column.infer_objects()
        is_text = not isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.kind not in "biuf"
        if is_text:
            values = values.astype(object).map(str, na_action="ignore").astype("category")
        _write_column(store, f"{path}/{key}", values)
        described.append({"name": str(label), "key": key, "is_text": is_text})
    return described


def _keys(labels: pd.Index) -> list[str]:
    keys, taken = [], {"_index", "zarr_json"}
    for label in labels:
        key = re.sub(r"[^A-Za-z0-9_-]+", "_", str(label)).strip("_")[:80] or "column"
        while key.casefold() in taken:
            key += "_"
        taken.add(key.casefold())
        keys.append(key)
    return keys


def _write_column(store: ZarrWriter, path: str, values: pd.Series) -> None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        store.add_group(path, _encoding("categorical", "0.2.0") | {"ordered": values.cat.ordered})
        _write_array(store, f"{path}/codes", values.cat.codes.to_numpy())
        _write_labels(store, f"{path}/categories", values.cat.categories)
    elif isinstance(values.dtype, np.dtype):
        _write_array(store, path, values.to_numpy())
    elif values.dtype.kind == "f":
        _write_array(store, path, values.to_numpy(values.dtype.numpy_dtype, na_value=np.nan))
    else:
        store.add_group(path, _encoding("nullable-boolean" if values.dtype.kind == "b" else "nullable-integer"))
        plain = values.dtype.numpy_dtype
        _write_array(store, f"{path}/values", values.to_numpy(plain, na_value=plain.type(0).item()))
        _write_array(store, f"{path}/mask", values.isna().to_numpy())


def _write_labels(store: ZarrWriter, path: str, labels: pd.Index) -> None:
    if labels.dtype.kind in "iu":
        _write_array(store, path, labels.to_numpy())
    else:
        chunk_rows = max(1, min(len(labels), CHUNK_LABELS))
        texts = np.array([*map(str, labels.to_numpy(object))], object)  # the codec refuses NumPy's own strings
        store.add_array(path, texts, chunk_rows, _encoding("string-array", "0.2.0"))
