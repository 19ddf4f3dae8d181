"""Open an export, in memory, as .h5ad or as Zarr, and read its parts one at a time."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import pandas as pd
import zarr

from littoral.errors import BadInputError, LittoralError
from littoral.store.sizes import most_decoded_bytes
from littoral.store.upgrade import upgraded_export

CONTENTS = "uns/littoral/contents"
FLAWS = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class Export:
    def __init__(self, source: Any) -> None:
        self.source = source
        self.path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None

    @cached_property
    def contents(self) -> dict[str, Any]:
        with self.reading():
            return upgraded_export(json.loads(self.get(CONTENTS)), self.get)

    @property
    def data_id(self) -> str:
        with self.reading():
            return str(self.contents["steps"][0]["id"])

    @cached_property
    def obs(self) -> pd.DataFrame:
        return self.get("obs")

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except LittoralError:
            raise
        except FLAWS as error:
            raise BadInputError(
                "DAMAGED_FILE",
                f"{self.path or 'The AnnData'} does not hold the result that it describes ({error!r:.200}). Export it "
                "again, or remove uns['littoral'] to read it as plain data.",
            ) from error

    def get(self, key: str) -> Any:
        """A part, by its path in AnnData's encoding, or None."""
        if self.path is None:
            slot, *names = key.split("/")
            part = getattr(self.source, slot)
            for name in names:
                part = part.get(name) if isinstance(part, Mapping) else None
            return part
        if self.path.is_dir():
            return self._read(zarr.open_group(self.path, mode="r", use_consolidated=False), key)
        with h5py.File(self.path, locking=False) as file:
            return self._read(file, key)

    def names_in(self, slot: str) -> list[str]:
        """Empty for anything but an AnnData, in memory or on disk."""
        if self.path is None:
            return sorted(getattr(self.source, slot)) if isinstance(self.source, ad.AnnData) else []
        with suppress(*FLAWS):
            if self.path.suffix.lower() == ".zarr":
                return sorted(zarr.open_group(self.path / slot, mode="r", use_consolidated=False))
            if self.path.suffix.lower() == ".h5ad":
                with h5py.File(self.path, locking=False) as file:
                    return sorted(file[slot])
        return []

    def _read(self, root: Any, key: str) -> Any:
        if key not in root:
            return None
        sizes = list(_sizes(root[key]))
        if sum(claimed for claimed, _ in sizes) > most_decoded_bytes(sum(stored for _, stored in sizes)):
            raise ValueError(f"{key} claims more values than the file holds")
        return ad.io.read_elem(root[key])


def _sizes(node: Any) -> Iterator[tuple[int, int]]:
    """Each array's bytes in memory and on disk."""
    if not hasattr(node, "shape"):
        yield from (sizes for name in node for sizes in _sizes(node[name]))
        return
    stored = node.id.get_storage_size() if isinstance(node, h5py.Dataset) else node.nbytes_stored()
    yield math.prod(node.shape or ()) * node.dtype.itemsize, stored


def open_export(source: Any) -> Export | None:
    """None for anything else, which the readers then read or refuse."""
    export = Export(source)
    if export.path is None:
        is_anndata = isinstance(source, ad.AnnData)
    else:
        is_anndata = export.path.suffix.lower() == ".h5ad" or os.path.exists(export.path / CONTENTS)  # noqa: PTH110
    try:
        return export if is_anndata and export.get(CONTENTS) is not None else None
    except FLAWS:
        return None
