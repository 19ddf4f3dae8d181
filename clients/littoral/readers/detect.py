"""Choosing a reader by the files that are there, never by a folder's name."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from littoral.errors import BadInputError
from littoral.readers import beads, cell_tables, cohort, imaging, legacy_st, originals, spatialdata, visium, visium_hd
from littoral.readers.anndata_files import read_anndata, slots_in_memory, slots_on_disk
from littoral.readers.files import Bundle, entries, existing, extension, is_r_file, prefix_before, reading, some
from littoral.readers.large_text import read_head
from littoral.readers.molecules.table import holds_molecules
from littoral.readers.options import FROM_IMAGE, ReadOptions
from littoral.readers.sample_sheet import is_sample_sheet, read_sample_sheet
from littoral.run_record import RESULT_FILE, is_for_results, outputs_in
from littoral.store.dataset import Dataset

Reader: TypeAlias = Callable[[ReadOptions], Dataset]


def _read_ten_x(bundle: Bundle, options: ReadOptions, matrix: Path | None = None) -> Dataset:
    """A GEO deposit gives Xenium's matrix the same plain name as Visium's or Chromium's."""
    cells = bundle.find(*imaging.XENIUM_CELLS)
    if cells and (extension(cells) == ".parquet" or "x_centroid" in read_head(cells).columns):
        return imaging.read_xenium(bundle, options)
    return visium.read_space_ranger(bundle, options, matrix)


# A platform is known by any of its files, so that a missing companion is reported as that.
_BUNDLES: tuple[tuple[tuple[str, ...], tuple[str, ...], Callable[[Bundle, ReadOptions], Dataset]], ...] = (
    (imaging.XENIUM, ("experiment.xenium", "cells.parquet"), imaging.read_xenium),
    (imaging.MERSCOPE, ("cell_metadata.csv",), imaging.read_merscope),
    (imaging.COSMX, ("metadata_file.csv",), imaging.read_cosmx),
    (beads.SLIDESEQ + beads.CURIO, ("BeadLocationsForR.csv", "MatchedBeadLocation.csv"), beads.read_slideseq),
    (visium_hd.CELLS, ("cell_segmentations.geojson",), visium_hd.read_hd_cells),
    ((*visium.RAW, *visium.FILTERED), visium.POSITIONS, _read_ten_x),
)
_TEXT = (".csv", ".tsv", ".txt")
_OTHER_FORMATS = {
    ".qs": "save it from R with saveRDS",
    ".qs2": "save it from R with saveRDS",
    ".h5seurat": "save it from R with saveRDS",
    ".gef": "convert it to GEM with `saw convert gef2gem`",
    ".fcs": "export the cells as CSV",
    ".cloupe": "use the pipeline's output folder",
    ".zip": "unpack it first",
    ".tar": "unpack it first",
    ".tgz": "unpack it first",
    ".xls": "save it as .xlsx",
}


def read_source(source: Any, options: ReadOptions) -> Dataset:
    options.check()
    if isinstance(source, Dataset):
        options.refuse_all_but("Data that was already read")
        return source
    if hasattr(source, "obs") and hasattr(source, "var"):
        return _with_nuclei(partial(read_anndata, slots_in_memory(source)), options)
    if not isinstance(source, str | os.PathLike):
        raise BadInputError("UNKNOWN_FORMAT", f"Expected a path or an AnnData, not a {type(source).__name__}.")
    path = existing(source)
    with reading(path, "spatial or single-cell data"):
        if path.is_file() and is_sample_sheet(path):
            return read_sample_sheet(path, options, _read_sample)
        return _read_sample(path, options)


def _with_nuclei(read: Reader, options: ReadOptions) -> Dataset:
    """Nuclei that become rows are the reader's own affair. Any layout of spots can have them counted."""
    options.check_together()
    if not options.nuclei or options.segmented or options.molecules:
        return read(options)
    from littoral.readers.slides.nuclei import with_nuclei

    if options.nuclei != FROM_IMAGE:
        existing(options.nuclei)
    return with_nuclei(read(options.without("nuclei")), options)


def _read_sample(path: Path, options: ReadOptions) -> Dataset:
    return _with_nuclei(partial(_read_files, path), options)


def _read_files(path: Path, options: ReadOptions) -> Dataset:
    if path.is_dir():
        samples = _samples_in(path, options, tables=False) or _samples_in(path, options, tables=True)
        if not samples and RESULT_FILE in outputs_in(path):
            return _read_files(existing(path / RESULT_FILE), options)
    else:
        samples = _samples_of_file(path, options)
    if not samples:
        found = f"It holds {some(each.name for each in entries(path)) or 'nothing'}. " if path.is_dir() else ""
        if advice := _OTHER_FORMATS.get(extension(path)):
            raise BadInputError("UNKNOWN_FORMAT", f"Littoral does not read {path}: {advice}.")
        raise BadInputError(
            "UNKNOWN_FORMAT",
            f"{path} is no layout that Littoral knows. {found}Expected an .h5ad, a Zarr store, an .rds, a sample "
            "sheet with a path column, a table of cells with x and y, or the output of Visium, Xenium, MERSCOPE, "
            "CosMx, Slide-seq, Stereo-seq or legacy ST.",
        )
    if len(samples) == 1:
        return next(iter(samples.values()))(options)
    cohort.refuse_one_image(options, path)
    parts = [cohort.as_sample(read(options), name) for name, read in samples.items()]
    dataset = cohort.concatenate(parts, path)
    is_legacy_study = (path / "ST-cnts").is_dir()
    passed_over = [
        each.name
        for each in entries(path)
        if each.is_dir() and not any(name.startswith(each.stem) for name in samples) and not is_legacy_study
    ]
    if passed_over:
        dataset = replace(dataset, notes=(*dataset.notes, f"No sample was found in {some(passed_over)}."))
    if is_legacy_study and all(re.fullmatch(r"[A-Z]\d", name) for name in samples):
        patients = dataset.rows["section"].astype(str).str[0].astype("category")
        note = "In this layout a section's letter is its patient."
        return replace(dataset, rows=dataset.rows.assign(patient=patients), notes=(*dataset.notes, note))
    return dataset


def _samples_of_file(path: Path, options: ReadOptions) -> dict[str, Reader]:
    for anchors, companions, read in _BUNDLES:
        endings = (*anchors, *companions, *(imaging.XENIUM_CELLS if anchors is imaging.XENIUM else ()))
        named = [prefix for ending in endings if (prefix := prefix_before(path, ending)) is not None]
        if named and named[0] in (present := _prefixes(path.parent, anchors)):
            bundle = _bundle(path.parent, named[0], present)
            if read is _read_ten_x and extension(path) in (".h5", ".mtx"):
                return {bundle.name: partial(_read_ten_x, bundle, matrix=path)}
            return {bundle.name: partial(read, bundle)}
    if extension(path) == ".h5":
        return {path.stem: partial(visium.read_space_ranger, Bundle(path.parent, path.stem, False), matrix=path)}
    reader = _file_reader(path, options)
    return {legacy_st.section_name(path): reader} if reader else {}


def _file_reader(path: Path, options: ReadOptions) -> Reader | None:
    if extension(path) == ".h5ad":
        return lambda settings: read_anndata(slots_on_disk(path), settings)
    if is_r_file(path):
        from littoral.readers.r_objects import read_r_file

        return partial(read_r_file, path)
    if extension(path) == ".gem":
        return partial(beads.read_gem, path)
    if extension(path) == ".parquet" and holds_molecules(path):
        return partial(originals.read_molecules, path)
    if extension(path) in _TEXT:
        head = read_head(path, cell_tables.KNOWN_COLUMNS)
        if beads.is_gem(head):
            return partial(beads.read_gem, path)
        if (options.molecules or options.bin_size) and holds_molecules(path):
            return partial(originals.read_molecules, path)
        if cell_tables.has_cells(head, options):
            return None if {"new_x", "pixel_x"} <= set(head.columns[:7]) else partial(cell_tables.read_cell_table, path)
        if legacy_st.is_legacy_table(head):
            return partial(legacy_st.read_legacy, path)
    return None


def _prefixes(folder: Path, anchors: tuple[str, ...]) -> list[str]:
    found = (
        next((prefix for anchor in anchors if (prefix := prefix_before(path, anchor)) is not None), None)
        for path in entries(folder)
    )
    return [prefix for prefix in dict.fromkeys(found) if prefix is not None]


def _bundle(folder: Path, prefix: str, prefixes: list[str]) -> Bundle:
    return Bundle(folder, prefix, len(prefixes) == 1, tuple(each for each in prefixes if each.startswith(f"{prefix}_")))


def _samples_in(folder: Path, options: ReadOptions, depth: int = 0, *, tables: bool) -> dict[str, Reader]:
    """Loose text tables count only with `tables`: beside a vendor's output they are annotations."""
    name = Bundle(folder).name
    if spatialdata.tables_of(folder):
        return {folder.stem: partial(spatialdata.read_spatialdata, folder)}
    if (folder / "obs").is_dir() and (folder / "var").is_dir():
        return {folder.stem: lambda settings: read_anndata(slots_on_disk(folder), settings)}
    if visium_hd.hd_bins(folder) or (folder / "segmented_outputs").is_dir():
        return {name: partial(visium_hd.read_hd, folder)}
    for anchors, _, read in _BUNDLES:
        if prefixes := _prefixes(folder, anchors):
            bundles = [_bundle(folder, prefix, prefixes) for prefix in prefixes]
            return {bundle.name: partial(read, bundle) for bundle in bundles}
    for inner in ("outs", "ST-cnts"):
        if (folder / inner).is_dir():
            return _samples_in(folder / inner, options, depth, tables=tables or inner == "ST-cnts")
    files = [path for path in entries(folder) if path.is_file()]
    stored = [path for path in files if extension(path) in (".h5ad", ".gem")]
    for _, companions, read in () if stored else _BUNDLES:
        if Bundle(folder).find(*companions):
            return {name: partial(read, Bundle(folder))}
    samples: dict[str, Reader] = {}
    for path in entries(folder) if depth < 2 else ():
        is_sample = path.is_dir() and not is_for_results(path)
        inside = _samples_in(path, options, depth + 1, tables=tables) if is_sample else {}
        for each, reader_of_sample in inside.items():
            samples[path.name.removesuffix(".zarr") if len(inside) == 1 else f"{path.name}_{each}"] = reader_of_sample
    for path in files if tables else stored:
        is_passed_over = extension(path) == ".parquet" and not (options.molecules or options.bin_size)
        if not is_passed_over and (reader := _file_reader(path, options)):
            stem = legacy_st.section_name(path)
            samples[path.name if stem in samples else stem] = reader
    return samples
