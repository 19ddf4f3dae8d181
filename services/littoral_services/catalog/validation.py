"""Check an uploaded store before anybody can use it. What its headers claim is judged before memory is spent."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import numpy as np
import obstore.exceptions

from littoral.contracts import TABLE_KINDS
from littoral.errors import LittoralError
from littoral.store.sizes import most_decoded_bytes
from littoral.store.stored import Stored, malformed
from littoral.v1.catalog_pb2 import Artifact, File
from littoral_services.runtime.artifacts import PARALLEL_REQUESTS, Artifacts

ENCODINGS, COMPRESSORS = ("bytes", "vlen-utf8"), ("blosc", "zstd")
CHUNK_VALUES = 1 << 26
WHOLE_ARRAY_VALUES = 1 << 28
# Every chunk of these is written, even one of zeros.
NEVER_SPARSE = ("X/data", "X/indices", "uns/spilled/data", "uns/spilled/indices")
STREAMED = (*NEVER_SPARSE, "obsm/patches", "uns/vertices")
STRING_BYTES = 16
BLOSC_HEADER_BYTES = 16


def validate_store(artifacts: Artifacts, upload: Artifact) -> tuple[int, int]:
    """Returns its rows and genes."""
    try:
        (root,) = (file for file in upload.files if file.path == "zarr.json")
        nodes = json.loads(artifacts.read(upload, root))["consolidated_metadata"]["metadata"]
        arrays = {path: node for path, node in nodes.items() if node["node_type"] == "array"}
        _check_arrays(arrays, upload)
        chunks = [file for file in upload.files if _array_of(file) in arrays]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(lambda file: _check_chunk(artifacts, upload, arrays[_array_of(file)], file), chunks))
        return _check_contents(artifacts, upload)
    except (LittoralError, obstore.exceptions.BaseError):
        raise
    except Exception as error:
        raise malformed(f"it is not a Littoral {upload.kind} store") from error


def _array_of(file: File) -> str:
    """The array that this is a chunk of: PATH/c, and then a number for each axis."""
    stem = file.path.rstrip("/0123456789")
    return stem.removesuffix("/c") if stem.endswith("/c") else ""


def _chunk_shape(node: Any) -> list[int]:
    return list(node["chunk_grid"]["configuration"]["chunk_shape"])


def _chunk_bytes(node: Any) -> int:
    width = STRING_BYTES if node["data_type"] == "string" else np.dtype(node["data_type"]).itemsize
    return math.prod(_chunk_shape(node)) * width


def _check_arrays(arrays: dict[str, Any], upload: Artifact) -> None:
    paths, claimed = {file.path for file in upload.files}, 0
    for path, node in arrays.items():
        encoding, *compressors = (codec["name"] for codec in node["codecs"])
        is_usual = node["chunk_key_encoding"] == {"name": "default", "configuration": {"separator": "/"}}
        if encoding not in ENCODINGS or len(compressors) > 1 or not set(compressors) <= {*COMPRESSORS} or not is_usual:
            raise malformed("an array uses a codec that Littoral does not write")
        is_too_long = path not in STREAMED and math.prod(node["shape"]) > WHOLE_ARRAY_VALUES
        if is_too_long or math.prod(_chunk_shape(node)) > CHUNK_VALUES or min(node["shape"], default=0) < 0:
            raise malformed("an array is larger than the limit")
        chunks = math.prod(
            -(-size // max(side, 1)) for size, side in zip(node["shape"], _chunk_shape(node), strict=True)
        )
        claimed += chunks * _chunk_bytes(node)
        if claimed > most_decoded_bytes(upload.size_bytes):
            raise malformed("its arrays claim more values than its files can hold")
        if path in NEVER_SPARSE and any(f"{path}/c/{at}" not in paths for at in range(chunks)):
            raise malformed("part of the counts is missing")


def _check_chunk(artifacts: Artifacts, upload: Artifact, node: Any, file: File) -> None:
    """A chunk states its own size too, and the codecs allocate whatever it states."""
    encoding, *compressors = (codec["name"] for codec in node["codecs"])
    is_text = encoding == "vlen-utf8"
    most = most_decoded_bytes(file.size_bytes) if is_text else _chunk_bytes(node)
    if compressors == ["blosc"]:
        header = artifacts.bucket.get_start(f"{artifacts.folder_of(upload)}/{file.path}", BLOSC_HEADER_BYTES)
        is_sound = not is_text and int.from_bytes(header[4:8], "little") == most
    else:
        content = artifacts.read(upload, file)
        plain = imagecodecs.zstd_decode(content, out=np.empty(most, np.uint8).data) if compressors else content
        count = int.from_bytes(bytes(plain[:4]), "little")
        is_sound = count == math.prod(_chunk_shape(node)) if is_text else len(plain) == most
    if not is_sound:
        raise malformed("a chunk's size is not its array's")


def _check_contents(artifacts: Artifacts, upload: Artifact) -> tuple[int, int]:
    stored = artifacts.open(upload)
    if "uns/kept_rows" in stored.root:
        raise malformed("it selects rows, which only a subset computed here may do")
    if upload.kind == "model":
        stored.model()
    elif upload.kind in TABLE_KINDS:
        stored.table(upload.kind)
    elif upload.source:
        source = artifacts.get(upload.source)
        if stored.has_dataset or not source.rows:
            raise malformed("it does not add to spots or cells")
        if stored.column_names or stored.matrix_names:
            _check_rows(stored, source.rows)
        if (spilled := stored.spilled()) and spilled.shape != (source.rows, source.genes):
            raise malformed("its spilled counts are not those of its data")
        return source.rows, source.genes
    else:
        rows, genes = stored.root["X"].attrs["shape"]
        _check_rows(stored, rows)
        if not genes or stored.root["var/_index"].shape != (genes,) or stored.counts.shape != (rows, genes):
            raise malformed("its parts disagree on the number of genes")
        if len(stored.column("section").cat.categories) != len(stored.contents["dataset"]["sections"]):
            raise malformed("its parts disagree on the sections")
        return rows, genes
    return 0, 0


def _check_rows(stored: Stored, rows: int) -> None:
    arrays = [stored.root["obs/_index"], *stored.root["obsm"].array_values()]
    if not rows or {array.shape[0] for array in arrays} != {rows}:
        raise malformed("its parts disagree on the number of rows")
