"""10x Genomics' matrices: HDF5, or Matrix Market with its two lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import matrices
from littoral.readers.assemble import Draft, mismatch
from littoral.readers.features import ENSEMBL, features_of
from littoral.readers.files import Bundle, check_claim, check_limit, entries, open_bytes, prefix_before, reading
from littoral.readers.tables import padded, read_grids

_BARCODES = ("barcodes.tsv", "barcodes.csv", "barcodes.txt")
_FEATURES = tuple(name + end for end in (".tsv", ".csv", ".txt") for name in ("features", "genes"))


def read_counts(path: Path, platform: str) -> Draft:
    """`path` is an .h5 file, an .mtx file, or the folder of one."""
    if path.is_dir():
        path = Bundle(path).need("a matrix", "matrix.mtx")
    if path.suffix == ".h5":
        return _read_h5(path, platform)
    return read_market(path, Bundle(path.parent, prefix_before(path, "matrix.mtx") or "", alone=False), platform)


def _texts(stored: Any) -> list[str]:
    values = stored[:].tolist()
    return b"\0".join(values).decode().split("\0") if stored.dtype.kind in "SO" and values else list(map(str, values))


def _read_h5(path: Path, platform: str) -> Draft:
    @contextmanager
    def open_group() -> Iterator[Any]:
        with h5py.File(path, locking=False) as file:
            yield file["matrix" if "matrix" in file or len(file) != 1 else next(iter(file))]  # by genome before v3

    with reading(path, "a 10x HDF5 matrix"), open_group() as group:
        matrices.check_stored(group, path)
        shape = matrices.check_shape(group["shape"][:][::-1], path)
        if "features" in group:
            stored = group["features"]
            names, columns = stored["name"], {"gene_id": stored.get("id"), "kind": stored.get("feature_type")}
        else:
            names, columns = group["gene_names"], {"gene_id": group["genes"]}
        known = {name: _texts(column) for name, column in columns.items() if column is not None}
        features = pd.DataFrame(known, index=_texts(names))
        rows = pd.DataFrame(index=_texts(group["barcodes"]))
    return Draft(path, platform, matrices.stored_csr(open_group, shape, path), rows, features, origin=path.name)


def read_market(path: Path, bundle: Bundle, platform: str) -> Draft:
    """A Matrix Market file, either way round. Its own size says whether its two lists have headers."""
    from scipy.io import mminfo, mmread

    barcodes = _read_list(bundle.need("the barcodes", *_BARCODES))
    listed = _read_list(
        bundle.find(*_FEATURES) or _shared_features(bundle.folder) or bundle.need("the features", *_FEATURES)
    )
    with reading(path, "a Matrix Market file"):
        with open_bytes(path) as file:
            *shape, stored = mminfo(_WithoutSeek(file))[:3]
        check_limit("values held in memory", stored, path)
        check_claim(4 * stored, path)
        fitting = [each for each in (shape, shape[::-1]) if {len(listed) - each[0], len(barcodes) - each[1]} <= {0, 1}]
        if not fitting:
            raise mismatch(path, shape[::-1], len(barcodes), len(listed))
        with open_bytes(path) as file:
            matrix = sparse.coo_matrix(mmread(_WithoutSeek(file), spmatrix=True))
        matrix.data = matrix.data.astype(np.float32)
    counts = (matrix.T if fitting[0] == shape else matrix).tocsr()
    barcodes, listed = (
        _without_header(table, size) for table, size in zip((barcodes, listed), counts.shape, strict=True)
    )
    draft = Draft(path, platform, counts, pd.DataFrame(index=barcodes.iloc[:, 0].tolist()), features_of(_by_id(listed)))
    draft.origin = f"{path.parent.name}/{path.name}"
    return draft


def _shared_features(folder: Path) -> Path | None:
    """A GEO series may have one list, which is no sample's own, beside its samples' files or folders."""
    for place in (folder, folder.resolve().parent):
        listed = entries(place)
        samples = {prefix_before(path, ending) for path in listed for ending in _BARCODES}
        named = ((path, prefix_before(path, ending)) for path in listed for ending in _FEATURES)
        if shared := [path for path, prefix in named if prefix is not None and prefix not in samples]:
            return shared[0] if len(shared) == 1 else None
    return None


class _WithoutSeek:
    """scipy's parser seeks a stream when it is collected, and aborts the process if that stream is closed."""

    def __init__(self, file: Any) -> None:
        self.read = file.read


def _read_list(path: Path) -> pd.DataFrame:
    grid = next(iter(read_grids(path).values()))
    if not grid:
        raise BadInputError("EMPTY_FILE", f"{path} is empty. Copy it again.")
    if len(grid[0]) == len(grid[-1]) - 1:  # R's write.table leaves out the corner
        grid[0].insert(0, "")
    return pd.DataFrame(padded(grid), dtype=object)


def _without_header(table: pd.DataFrame, size: int) -> pd.DataFrame:
    if len(table) > size:
        table = table[1:].set_axis(table.iloc[0], axis=1).pipe(lambda named: named.loc[:, ~named.columns.duplicated()])
    is_numbered = table.shape[1] > 1 and all(map(str.isdigit, table.iloc[:, 0])) and table.columns[0] == ""
    return table.iloc[:, int(is_numbered) :]


def _by_id(listed: pd.DataFrame) -> pd.DataFrame:
    """Cell Ranger's order is id, symbol and type. With a header, or ids in another place, the cells decide."""
    if listed.columns[0] != 0:
        return listed.set_axis(listed.iloc[:, 0].tolist())
    has_ids_second = (
        listed.shape[1] > 1 and ENSEMBL.fullmatch(listed.iat[0, 1]) and not ENSEMBL.fullmatch(listed.iat[0, 0])
    )
    names = ["symbol", "gene_id"] if has_ids_second or listed.shape[1] == 1 else ["gene_id", "symbol"]
    listed = listed.rename(columns=dict(enumerate([*names, "feature_type"])))
    return listed.set_axis(listed["symbol"].where(listed["symbol"] != "", listed[names[0]]).tolist())
