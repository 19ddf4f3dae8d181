"""A result and its lineage as AnnData, laid out as scanpy and squidpy expect."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from zarr.codecs import BloscCodec

from littoral.exports.contents import CountsChecksum, add_contents
from littoral.exports.hdf5 import new_hdf5
from littoral.exports.names import NOT_IN_KEYS, storable
from littoral.exports.provenance import STATUS, lineage, methods_text
from littoral.exports.references import references_in
from littoral.plots.colours import Palette, is_text
from littoral.plots.tissue import row_diameter
from littoral.store.corrected import CORRECTED, corrected_counts
from littoral.store.dataset import BLANK_IMAGE, Array, Image, RowSlices, Section
from littoral.store.view import View
from littoral.store.writing import CHUNK_VALUES, read_ahead

HDF5_CHUNK = 1 << 14  # a file holds whole chunks, however few its counts
COORDINATES = ("latent", "embedding", "umap")  # scanpy takes these as plain arrays only
BLANK_SIDE = 200


def to_anndata(view: View) -> ad.AnnData:
    """Counts, every column, matrix and table, the images, the models and the lineage, all in memory."""
    adata = annotations(view)
    adata.X = view.dataset.counts[:]
    if corrected := corrected_counts(view):
        adata.layers[CORRECTED] = replace(corrected, counts=adata.X)[:]
    add_contents(adata, view, CountsChecksum([adata.X]))
    return adata


def write_h5ad(view: View, path: Path) -> None:
    with new_hdf5(path) as file:
        _write(view, file, chunks=(HDF5_CHUNK,))


def write_zarr(view: View, path: Path) -> None:
    root = zarr.open_group(path, mode="w", zarr_format=3)
    _write(view, root, chunks=(CHUNK_VALUES,), compressors=BloscCodec(cname="lz4", shuffle="shuffle"))


def annotations(view: View, unfit: re.Pattern[str] = NOT_IN_KEYS) -> ad.AnnData:
    """Everything but the counts. Labels that cannot be keys stand exactly in `uns[NAME + "_names"]`."""
    dataset = view.dataset
    uns: dict[str, Any] = {}

    def keyed(name: str, frame: pd.DataFrame, unfit: re.Pattern[str] = NOT_IN_KEYS) -> pd.DataFrame:
        keys = storable(frame.columns, unfit)
        if keys != list(frame.columns):
            uns[f"{name}_names"] = _strings(frame.columns)
        return pd.DataFrame({key: _writable(frame.iloc[:, at]) for at, key in enumerate(keys)}, index=frame.index)

    obsm: dict[str, Any] = {} if dataset.positions is None else {"spatial": dataset.positions}
    columns = {name: view.column(name) for name in view.column_names}
    for name in view.matrix_names:
        matrix = view.matrix(name)
        labels = list(matrix.columns)
        uns[f"{name}_names"] = _strings(labels)
        is_labelled = storable(labels) == labels and not name.endswith(COORDINATES) and not name.startswith("X_")
        obsm[name] = matrix if is_labelled else matrix.to_numpy()
        if name == "proportions":
            # scanpy and squidpy colour by columns of obs, and refuse a name that a gene has too.
            clashes = any(label in columns or label in dataset.genes.index for label in labels)
            columns |= {f"proportion_{label}" if clashes else label: values for label, values in matrix.items()}

    libraries = storable(section.name for section in dataset.sections)
    if libraries != [section.name for section in dataset.sections]:
        columns["library_id"] = pd.Categorical.from_codes(view.section_codes, libraries)
    obs = keyed("obs", pd.DataFrame(columns, index=view.ids), unfit)
    palette = Palette([view])
    for name, key in zip(columns, obs, strict=True):
        if name in palette.columns and not name.endswith(STATUS):
            uns[f"{key}_colors"] = _strings(palette.colours(obs[key].cat.categories))
    for name in view.table_names:
        uns[name] = keyed(name, view.table(name))
    if dataset.positions is not None and any(section.image for section in dataset.sections):
        uns["spatial"] = {
            library: _library(section, dataset.positions[view.section_codes == at])
            for at, (library, section) in enumerate(zip(libraries, dataset.sections, strict=True))
        }
    uns["littoral"] = {
        "lineage": json.dumps(lineage(view), default=str),
        "methods": (methods := methods_text(view.steps)),
        "references": "\n".join(references_in(methods)),
        "values": dataset.values,
        "microns_per_unit": np.array([section.microns_per_unit for section in dataset.sections], dtype=float),
    }
    varm = {} if dataset.measured is None else {"measured": dataset.measured.T}
    return ad.AnnData(obs=obs, var=keyed("var", dataset.genes, unfit), obsm=obsm, varm=varm, uns=uns)


def _strings(labels: Any) -> Array:
    return np.array([str(label) for label in labels], dtype=object)


def _writable(values: pd.Series) -> Any:
    """AnnData writes text with gaps only as categories, and scanpy orders colours by the categories in use."""
    if is_text(values):
        values = values.astype(pd.CategoricalDtype(pd.Index(values.dropna().unique(), dtype=object).sort_values()))
    return values.array


def _library(section: Section, positions: Array) -> dict[str, Any]:
    """scanpy and squidpy fail on a library without an image, so such a section gets a white one."""
    image = section.image or _blank_image(positions)
    metadata: dict[str, Any] = {"microns_per_unit": section.microns_per_unit} if section.microns_per_unit else {}
    return {
        "images": {"hires": np.asarray(image.pixels)},
        "scalefactors": {"tissue_hires_scalef": image.scale, "spot_diameter_fullres": row_diameter(section, positions)},
        "metadata": metadata | ({} if section.image else {BLANK_IMAGE: True}),
    }


def _blank_image(positions: Array) -> Image:
    ends = 1.05 * np.nanmax(np.vstack([positions, [1, 1]]), axis=0)
    width, height = np.ceil(ends * (scale := BLANK_SIDE / float(ends.max()))).astype(int)
    return Image(np.full((height, width, 3), 255, np.uint8), scale)


def _write(view: View, root: Any, **layout: object) -> None:
    adata = annotations(view)
    counts = view.steps[0].stored.counts
    layout["indptr_dtype"] = np.int32 if counts.nnz < np.iinfo(np.int32).max else np.int64
    with ad.settings.override(allow_write_nullable_strings=True, auto_shard_zarr_v3=False):
        add_contents(adata, view, _stream_counts(counts, root, "X", layout))
        if corrected := corrected_counts(view):
            ad.io.write_elem(root, "layers", {})
            _stream_counts(corrected, root["layers"], CORRECTED, layout)
        # anndata writes a whole file only from counts in memory.
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        mappings = {"obsm": {**adata.obsm}, "varm": {**adata.varm}, "uns": {**adata.uns}}
        for name, part in ({"obs": adata.obs, "var": adata.var} | mappings).items():
            ad.io.write_elem(root, name, part)


def _stream_counts(counts: RowSlices, parent: Any, name: str, layout: dict[str, object]) -> CountsChecksum:
    ad.io.write_elem(parent, name, sparse.csr_matrix((0, counts.shape[1]), dtype=np.float32), dataset_kwargs=layout)
    stored, checksum = ad.io.sparse_dataset(parent[name]), CountsChecksum()
    for block in read_ahead(counts):
        stored.append(block)
        checksum.add(block)
    return checksum
