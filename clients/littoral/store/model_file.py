"""A frozen model or a checkpoint as one safetensors file: numbers and names, never code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from littoral.errors import BadInputError
from littoral.store.dataset import Array
from littoral.store.sizes import most_decoded_bytes
from littoral.store.upgrade_model import MODEL_FORMAT_VERSION, needs_checksum, require_known, upgraded_model

NAMES = "littoral.names"
LARGEST_MODEL_BYTES = 1 << 30
FLAWS = (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError, RecursionError)


def _digest(numbers: dict[str, Array], names: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(names, sort_keys=True).encode())
    for name, values in sorted(numbers.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


def encode_arrays(named: dict[str, Array]) -> bytes:
    arrays = {name: np.asarray(values, order="C") for name, values in named.items()}
    names = {name: values.tolist() for name, values in arrays.items() if values.dtype.kind in "OUT"}
    numbers = {name: values for name, values in arrays.items() if name not in names}
    described = {"format_version": MODEL_FORMAT_VERSION, "names": names, "sha256": _digest(numbers, names)}
    header = json.dumps(described).encode()
    return safetensors.numpy.save({**numbers, NAMES: np.frombuffer(header, np.uint8)})


def decode_arrays(encoded: bytes) -> dict[str, Array]:
    return _decode(encoded)[0]


def _decode(encoded: bytes) -> tuple[dict[str, Array], int]:
    """The arrays as they were written, and the format's version."""
    arrays = safetensors.numpy.load(encoded)
    header = json.loads(arrays.pop(NAMES).tobytes())
    require_known(version := header["format_version"])
    if (needs_checksum(version) or "sha256" in header) and header["sha256"] != _digest(arrays, header["names"]):
        raise ValueError("it has changed since it was written")
    # Each name takes the room of the longest.
    texts = [np.array(values, dtype=object) for values in header["names"].values()]
    if sum(4 * text.size * max(map(len, text.flat), default=0) for text in texts) > most_decoded_bytes(0) + len(
        encoded
    ):
        raise ValueError("its names are too long")
    return arrays | {name: np.array(values, dtype=str) for name, values in header["names"].items()}, version


def _bad_model() -> BadInputError:
    return BadInputError("BAD_MODEL", "This is not a Littoral model file, or it is damaged. Export the model again.")


def decode_model(encoded: bytes) -> dict[str, Array]:
    """For bytes that may have come from anybody."""
    try:
        return upgraded_model(*_decode(encoded))
    except BadInputError:
        raise
    except FLAWS as error:
        raise _bad_model() from error


def read_model(path: Path) -> dict[str, Array]:
    if not path.is_file() or path.stat().st_size > LARGEST_MODEL_BYTES:
        raise BadInputError("BAD_MODEL", f"{path} is not a model file of up to 1 GiB, nor a result.")
    try:
        # The header alone shows most wrong files, before they are read.
        with safetensors.safe_open(path, "numpy") as file:
            file.get_slice(NAMES)
    except FLAWS as error:
        raise _bad_model() from error
    return decode_model(path.read_bytes())
