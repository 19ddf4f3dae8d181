"""AnnData, in memory, as .h5ad or as Zarr: finding the counts, the symbols, the coordinates and the sections."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import anndata_layout, matrices, values
from littoral.readers.assemble import Draft, assemble, mismatch, no_counts, section_column
from littoral.readers.barcodes import with_instruments_ids
from littoral.readers.features import features_of
from littoral.readers.files import check_claim, check_limit, optional, reading, some
from littoral.readers.images import with_images
from littoral.readers.options import ReadOptions
from littoral.readers.phenotypes import take_phenotypes
from littoral.readers.tables import column_key
from littoral.store.corrected import CORRECTED
from littoral.store.dataset import Boundaries, Dataset, RowSlices

_COUNT_LAYERS = ("counts", "rawcounts", "count", "raw", "umi", "umis", "umicounts")
_NOT_RAW_LAYERS = ("unspliced", "ambiguous", CORRECTED)


@dataclass(frozen=True)
class Slots:
    """An AnnData's parts, each read only when it is asked for."""

    source: object
    name: str
    obs: pd.DataFrame
    matrices: Mapping[str, Callable[[], tuple[RowSlices, pd.DataFrame]]]  # by "X", "raw" or "layers/NAME"
    obsm: Mapping[str, Callable[[], Any]]
    uns: Callable[[str], Any]
    measured: Any  # genes × sections, as Littoral's own exports state it, or None
    platform: str = "anndata"
    boundaries: Boundaries | None = None
    notes: tuple[str, ...] = ()


def slots_in_memory(adata: Any, source: object = "The AnnData", name: str = "section") -> Slots:
    def view(matrix: Any, var: pd.DataFrame) -> Callable[[], tuple[RowSlices, pd.DataFrame]]:
        def read() -> tuple[RowSlices, pd.DataFrame]:
            shape = matrices.check_shape(matrix.shape, source)
            rows = matrix.tocsr() if sparse.issparse(matrix) else matrix
            return matrices.sliced(lambda: nullcontext(rows), shape, source), var

        return read

    found = {"X": view(adata.X, adata.var)} if adata.X is not None else {}
    found |= {f"layers/{key}": view(layer, adata.var) for key, layer in adata.layers.items() if key is not None}
    if adata.raw is not None:
        found["raw"] = view(adata.raw.X, adata.raw.var)
    obsm = {key: (lambda key=key: adata.obsm[key]) for key in adata.obsm}
    return Slots(source, name, adata.obs, found, obsm, adata.uns.get, adata.varm.get("measured"))


def slots_on_disk(path: Path) -> Slots:
    import anndata
    from anndata.io import read_elem

    @cache
    def zarr_node(key: str) -> Any:
        import zarr

        return zarr_node("")[key] if key else zarr.open_group(path, mode="r", use_consolidated=False)

    @contextmanager
    def opened(key: str = "") -> Iterator[Any]:
        if path.is_dir():
            yield zarr_node(key)
        else:
            import h5py

            with h5py.File(path, locking=False) as file:
                yield file[key or "/"]

    def element(key: str) -> Any:
        with reading(path, "AnnData"), opened() as root:
            if key not in root:
                return None
            matrices.check_stored(root[key], path)
            with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
                return read_elem(root[key])

    def frame(key: str) -> pd.DataFrame:
        """SeuratDisk leaves some tables unmarked, and its factors' codes unlinked from their levels."""
        table = element(key)
        with reading(path, "AnnData"):
            if isinstance(table, Mapping):
                columns = {name: each for name, each in table.items() if np.ndim(each) == 1}
                table = pd.DataFrame(columns).set_index("_index")
            for name, levels in (element(f"{key}/__categories") or {}).items():
                if name in table and table[name].dtype.kind == "i":
                    from_one = table[name].max() == len(levels)
                    table[name] = pd.Categorical.from_codes(np.maximum(table[name], from_one - 1) - from_one, levels)
            return pd.DataFrame(table)

    def view(key: str, var: str) -> Callable[[], tuple[RowSlices, pd.DataFrame]]:
        def read() -> tuple[RowSlices, pd.DataFrame]:
            with reading(path, "AnnData"), opened(key) as stored:
                matrices.check_stored(stored, path)
                encoding = stored.attrs.get("encoding-type", "array")
                shape = matrices.check_shape(stored.attrs["shape"] if "matrix" in encoding else stored.shape, path)
                if encoding == "csc_matrix":
                    check_limit("values held in memory", stored["data"].shape[0], path)
                    check_claim(4 * shape[0], path)
                    whole = read_elem(stored)
                    whole.check_format()
                    return sparse.csr_matrix(whole, dtype=np.float32), frame(var)
            lazy = matrices.stored_csr if encoding == "csr_matrix" else matrices.sliced
            return lazy(lambda: opened(key), shape, path), frame(var)

        return read

    with reading(path, "AnnData"), opened() as root:
        if "_index" not in root["obs"].attrs:
            matrices.check_stored(root, path)
            return slots_in_memory(anndata.read_h5ad(path), path, path.stem)  # written before anndata 0.7
        keys = {"X": "X", "raw": "raw/X"} | {f"layers/{key}": f"layers/{key}" for key in root.get("layers", ())}
        found = {
            slot: view(key, "raw/var" if slot == "raw" else "var")
            for slot, key in keys.items()
            if key in root and root[key].attrs.get("encoding-type") != "null"
        }
        obsm = {key: (lambda key=key: element(f"obsm/{key}")) for key in root.get("obsm", ())}
    return Slots(
        path, path.stem, frame("obs"), found, obsm, lambda key: element(f"uns/{key}"), element("varm/measured")
    )


def read_anndata(slots: Slots, options: ReadOptions) -> Dataset:
    own = slots.uns("littoral")
    own = own if isinstance(own, Mapping) else {}  # what Littoral's own exports state
    if own.get("values") == "intensities" and not options.values:
        options = replace(options, values="intensities")
    rows = slots.obs.rename(columns=str)
    rows = rows.assign(
        **{name: _without_stray_spaces(column) for name, column in rows.select_dtypes("category").items()}
    )
    if own and "section" in rows:
        options = replace(options, section_column=options.section_column or "section")
    draft = Draft(slots.source, slots.platform, sparse.csr_matrix((0, 0)), rows, pd.DataFrame())
    draft.boundaries, draft.notes = slots.boundaries, list(slots.notes)
    libraries: dict[str, Any] = {}
    with optional(draft.notes, "images"):
        libraries = anndata_layout.libraries_of(slots.uns("spatial"))
    anndata_layout.place_rows(draft, slots.obsm, libraries, slots.name, options)
    _choose_counts(draft, slots, options)
    obeyed = ("layer", "coordinates", "section_column", *["image"] * (draft.positions is not None))
    dataset = assemble(draft, options.without(*obeyed))
    dataset = dataset if own else with_instruments_ids(dataset)
    if np.shape(slots.measured) == (len(dataset.genes), len(dataset.sections)):
        dataset = replace(dataset, measured=np.asarray(slots.measured, dtype=bool).T)
    elif dataset.measured is None:
        dataset = _with_unmeasured(dataset)
    if len(scales := own.get("microns_per_unit", ())) == len(dataset.sections) and not options.microns_per_unit:
        known = [float(scale) if scale > 0 else None for scale in scales]
        sections = (replace(each, microns_per_unit=scale) for each, scale in zip(dataset.sections, known, strict=True))
        dataset = replace(dataset, sections=tuple(sections))
    dataset, scans = anndata_layout.with_scales(dataset, libraries)
    return with_images(dataset, scans, options, may_swap=not options.coordinates)


def _without_stray_spaces(column: pd.Series) -> pd.Series:
    labels = column.cat.categories
    is_padded = labels.inferred_type == "string" and (labels != labels.str.strip()).any()
    return column.str.strip().astype("category") if is_padded else column


def _choose_counts(draft: Draft, slots: Slots, options: ReadOptions) -> None:
    """The first matrix with whole counts in every section, or else with fractional ones."""

    def rank(slot: str) -> int:
        layer = column_key(slot.removeprefix("layers/")) if slot not in ("X", "raw") else None
        return 0 if layer in _COUNT_LAYERS else 1 if slot == "X" else 3 if layer else 2

    names = sorted((slot for slot in slots.matrices if slot.removeprefix("layers/") not in _NOT_RAW_LAYERS), key=rank)
    if options.layer in (CORRECTED, f"layers/{CORRECTED}") and slots.uns("littoral") is not None:
        raise BadInputError(
            "NOT_RAW_COUNTS",
            f"Littoral derived the layer {CORRECTED!r} of {slots.source}, and reads only raw counts. Leave the layer "
            "out: analyses then allow for spill-over themselves.",
        )
    if options.layer:
        names = [slot for slot in (f"layers/{options.layer}", options.layer) if slot in slots.matrices][:1]
    read = cache(lambda slot: slots.matrices[slot]())
    is_bare = not options.layer and draft.positions is not None and all(_is_blank(read, slot) for slot in names)
    if is_bare and take_phenotypes(draft):
        return
    if not names:
        lacking = f"layer {options.layer!r}" if options.layer else "matrix"
        raise BadInputError("NO_COUNTS", f"{slots.source} has no {lacking}. It has: {some(slots.matrices) or 'none'}.")
    found, sections = {}, section_column(draft)
    for slot in names:
        counts, var = read(slot)
        if counts.shape != (len(draft.rows), len(var)):
            raise mismatch(slots.source, counts.shape, len(draft.rows), len(var))
        judged = values.judge(counts, sections)
        if judged.kind == values.EMPTY:
            sample = next((each for each in matrices.blocks(counts) if each.nnz), judged.sample)
            judged = replace(judged, kind=values.kind_of_values(sample))
        found[slot] = judged, counts, var
        if judged.kind == values.COUNTS or options.values:
            break
    else:
        slot = next((each for each in found if found[each][0].kind == values.FRACTIONAL), "")
    if not slot:
        raise no_counts(slots.source, "; ".join(judged.described(each) for each, (judged, *_) in found.items()))
    draft.judgement, draft.counts, var = found[slot]
    draft.features, draft.origin = features_of(var), slot


def _is_blank(read: Callable[[str], tuple[RowSlices, pd.DataFrame]], slot: str) -> bool:
    """Phenotyped cells are often saved with a matrix of no columns, or of one column of zeros."""
    try:
        counts = read(slot)[0]
    except BadInputError as error:
        if error.reason != "EMPTY_FILE":
            raise
        return True
    return counts.shape[1] == 1 and not any(block.nnz for block in matrices.blocks(counts))


def _with_unmeasured(dataset: Dataset) -> Dataset:
    """An outer join of sections fills in zeros. It shows as many genes that are common elsewhere and wholly absent."""
    codes = dataset.rows["section"].cat.codes.to_numpy()
    if len(dataset.sections) < 2 or dataset.positions is None or dataset.values != "counts":
        return dataset
    starts = np.unique(np.linspace(0, len(codes), 100, endpoint=False).astype(int) // 50 * 50)
    if not _joined_in(_section_totals(dataset, codes, starts, 50)).any():
        return dataset
    totals = _section_totals(dataset, codes, np.arange(0, len(codes), matrices.BLOCK_ROWS), matrices.BLOCK_ROWS)
    measured = ~(_joined_in(totals)[:, None] & (totals == 0) & totals.any(axis=0))
    if measured.all():
        return dataset
    note = (
        f"{(~measured).any(axis=0).sum():,} genes are wholly absent from some sections, as after an outer join. "
        "They count as unmeasured there, not as zero."
    )
    return replace(dataset, measured=measured, notes=(*dataset.notes, note))


def _section_totals(dataset: Dataset, codes: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    totals = np.zeros((len(dataset.sections), dataset.counts.shape[1]))
    for start in starts:
        block, labels = dataset.counts[start : start + size], codes[start : start + size]
        for section in np.unique(labels):
            totals[section] += np.asarray(block[labels == section].sum(axis=0)).ravel()
    return totals


def _joined_in(totals: np.ndarray) -> np.ndarray:
    """The sections that lack over a twentieth of the genes of which the others predict at least 50 counts."""
    depths = totals.sum(axis=1, keepdims=True)
    expected = depths * (totals.sum(axis=0) - totals) / np.maximum(depths.sum() - depths, 1) >= 50
    lacking: np.ndarray = (expected & (totals == 0)).sum(axis=1) > np.maximum(2, 0.05 * expected.sum(axis=1))
    return lacking
