"""A result as an .rds file of plain lists, vectors and data frames, which R reads without any package."""

import gzip
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.exports.provenance import lineage, methods_text
from littoral.store.corrected import CORRECTED, corrected_counts
from littoral.store.dataset import Array, Section, Sparse
from littoral.store.view import View

R_LARGEST_INTEGER = np.iinfo(np.int32).max


class _Attributed:
    """An R vector or list, with attributes such as its class."""

    def __init__(self, values: Any, **attributes: Any) -> None:
        self.values, self.attributes = values, attributes


def write_rds(view: View, path: Path) -> None:
    from rdata.conversion import convert_python_to_r_data
    from rdata.unparser import unparse_fileobj

    def convert(given: _Attributed, converter: Any) -> Any:
        made = converter.convert_to_r_object(given.values)
        made.attributes = converter.convert_to_r_attributes(given.attributes)
        made.info = replace(made.info, attributes=True, object="class" in given.attributes)
        return made

    converted = convert_python_to_r_data(_contents(view), constructor_dict={_Attributed: convert})
    # rdata's own gzip takes the slowest level.
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
        unparse_fileobj(file, converted)


def _contents(view: View) -> dict[str, Any]:
    data, ids = view.dataset, _texts(view.ids)
    if view.steps[0].stored.counts.nnz > R_LARGEST_INTEGER:
        raise BadInputError("TOO_LARGE", "R's sparse matrices hold under 2³¹ counts. Export a subset of the sections.")
    counts, names = data.counts[:], [_texts(view.genes), ids]
    corrected = corrected_counts(view)
    positions = None if data.positions is None else pd.DataFrame(data.positions, columns=["x", "y"])
    return {
        "counts": _sparse(counts, names),
        **({CORRECTED: _sparse(replace(corrected, counts=counts)[:], names)} if corrected else {}),
        "rows": _frame(pd.DataFrame({name: view.column(name) for name in view.column_names}), ids),
        "genes": _frame(data.genes, names[0]),
        "positions": None if positions is None else _frame(positions, ids),
        "matrices": {name: _matrix(view.matrix(name), ids) for name in view.matrix_names},
        "tables": {name: _frame(view.table(name)) for name in view.table_names},
        "sections": {section.name: _section(section) for section in data.sections},
        "values": data.values,
        "notes": _texts([note for step in view.steps for note in step.stored.notes]),
        "methods": methods_text(view.steps),
        "lineage": json.dumps(lineage(view), default=str),
    }


def _sparse(counts: Sparse, names: list[Array]) -> dict[str, Any]:
    """The arguments of Matrix::sparseMatrix, for genes by rows."""
    slots = {"i": counts.indices, "p": counts.indptr, "x": counts.data.astype(float)}
    return slots | {"dims": np.array(counts.shape[::-1]), "dimnames": names, "index1": False}


def _matrix(matrix: pd.DataFrame, ids: Array) -> _Attributed:
    values = matrix.to_numpy(float).ravel("F")
    return _Attributed(values, dim=np.array(matrix.shape), dimnames=[ids, _texts(matrix.columns)])


def _frame(table: pd.DataFrame, ids: Array | None = None) -> _Attributed:
    if ids is None and table.index.name is not None:
        table = table.reset_index()
    attributes = {"names": _texts(table.columns), "class": "data.frame"}
    rows = np.arange(1, len(table) + 1) if ids is None else ids
    return _Attributed([_vector(values) for _, values in table.items()], **attributes, **{"row.names": rows})


def _vector(values: pd.Series) -> Any:
    """What is missing is NA, whatever its type."""
    missing = values.isna().to_numpy()
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = np.ma.array(values.cat.codes.to_numpy(np.int32) + 1, mask=missing)
        return _Attributed(codes, levels=_texts(values.cat.categories), **{"class": "factor"})
    if values.dtype.kind == "b":
        return np.ma.array(values.to_numpy(bool, na_value=False), mask=missing)
    if values.dtype.kind in "iu" and not (values.abs() > R_LARGEST_INTEGER).any():
        return np.ma.array(values.to_numpy(np.int32, na_value=0), mask=missing)
    if values.dtype.kind == "f":
        return values.to_numpy(float, na_value=np.nan)
    return _texts(values)  # R has no longer integers, and a double would round an id


def _texts(values: Any) -> Array:
    return np.array([None if pd.isna(value) else str(value) for value in values], dtype=object)


def _section(section: Section) -> dict[str, Any]:
    image = section.image
    return {
        "microns_per_unit": section.microns_per_unit,
        "spot_diameter": section.spot_diameter,
        "image": np.asarray(image.pixels, np.int32) if image else None,
        "image_scale": image.scale if image else None,
    }
