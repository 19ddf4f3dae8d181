"""Space Ranger's output, of every version, and Cell Ranger's, which is the same without `spatial`."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers import tenx
from littoral.readers.assemble import Draft, assemble, coordinates, join
from littoral.readers.files import Bundle, extension, optional, reading, small_bytes, some
from littoral.readers.images import Scan, scans_of, with_images
from littoral.readers.large_text import read_columns
from littoral.readers.options import ReadOptions
from littoral.readers.scales import VISIUM_DIAMETER, microns_from_grid, visium_microns
from littoral.readers.tables import need_column, read_grids, read_table, to_table
from littoral.store.dataset import Array, Dataset, Section

_FORMS = ("feature_bc_matrix.h5", "feature_bc_matrix", "feature_bc_matrix_matrix.mtx", "gene_bc_matrices_h5.h5")
FILTERED = (*(f"filtered_{form}" for form in _FORMS), "matrix.mtx")
RAW = tuple(f"raw_{form}" for form in _FORMS)
POSITIONS = (
    "tissue_positions.parquet",
    "tissue_positions.csv",
    "tissue_positions_list.csv",
    "tissue_positions_list.txt",
)
IMPOSSIBLE_DIAMETER = 20_000  # µm, wider than a slide
UNLISTED_SHARE = 0.025
_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
_SCALE_FACTORS = "scalefactors_json.json"


def is_in_tissue(flags: pd.Series) -> Array:
    return np.asarray(~flags.isin([0, False, "0", "0.0", "FALSE", "False", "false"]))


def read_space_ranger(bundle: Bundle, options: ReadOptions, matrix: Path | None = None) -> Dataset:
    matrix = matrix or bundle.need("a count matrix", *(RAW if options.raw else FILTERED + RAW))
    called = f"{matrix.parent.name if '.mtx' in matrix.suffixes else ''}{matrix.name}"
    options = options.without("raw") if re.search("raw_(feature|gene)", called) else options
    if packed := None if bundle.find(*POSITIONS) else bundle.find("spatial.tar", "spatial.tgz", "spatial.zip"):
        raise BadInputError("MISSING_FILE", f"The spots' positions are in {packed}. Unpack it first.")
    if not bundle.find(*POSITIONS, _SCALE_FACTORS, "spatial", "tissue_lowres_image.png", "tissue_hires_image.png"):
        draft = tenx.read_counts(matrix, "chromium")
        draft.section = Section(bundle.name)
        return assemble(draft, options)
    draft = tenx.read_counts(matrix, "visium")
    listed = bundle.need("the spots' positions", *POSITIONS)
    table = _read_positions(listed)
    unlisted = draft.rows.index.difference(table.index) if "raw" in matrix.name else []
    if 0 < len(unlisted) <= UNLISTED_SHARE * len(draft.rows):
        # Most of a raw matrix is not tissue, so a few unplaced barcodes need not block the rest.
        table = pd.concat([table, pd.DataFrame({"in_tissue": "0"}, index=unlisted)])
        draft.notes.append(
            f"Warning: {listed.name} has no row for {len(unlisted)} of the raw matrix's barcodes ({some(unlisted)}). "
            "They keep their rows, without a position, and count as outside the tissue."
        )
    spots = join(draft.rows.index, table, matrix, listed)
    draft.positions = coordinates(spots, ["pxl_col_in_fullres", "pxl_row_in_fullres"], listed)
    grid = coordinates(spots, ["array_row", "array_col"], listed)
    draft.rows[["array_row", "array_col"]] = grid.astype(np.int32) if np.isfinite(grid).all() else grid
    draft.rows["in_tissue"] = ("filtered" in called) | is_in_tissue(spots["in_tissue"])
    if outside := int((~draft.rows["in_tissue"]).sum()):
        draft.notes.append(f"{outside:,} spots lie outside the tissue. They keep their rows, with in_tissue false.")
    libraries = _libraries(draft, bundle)
    if options.bin_size and options.bin_size == scale_factors(bundle, []).get("bin_size_um"):
        options = options.without("bin_size")
    dataset, sections, scans = assemble(draft, options.without("image")), [], {}
    notes, platform = list(dataset.notes), "visium_hd" if listed.suffix == ".parquet" else "visium"
    for section in dataset.sections:
        own = (dataset.rows["section"] == section.name).to_numpy()
        library = libraries.get(section.name, bundle)
        factors = scale_factors(library, notes)
        if "bin_size_um" in factors or platform == "visium_hd":
            bins = grid[::97] * factors.get("bin_size_um", 0)
            by_pitch = microns_from_grid(draft.positions[::97], bins, exact=True) if len(bins) > 9 else None
            platform, microns = "visium_hd", factors.get("microns_per_pixel")
            microns = microns if microns and abs(np.log((by_pitch or microns) / microns)) < 0.05 else by_pitch
        else:
            # `spot_diameter_fullres` stands for 55 µm in some versions and 65 µm in others; the pitch never changes.
            microns = microns_from_grid(draft.positions[own], visium_microns(*grid[own].T))
        diameter = factors.get("spot_diameter_fullres") or (
            VISIUM_DIAMETER / microns if microns and not factors else None
        )
        if microns and diameter and microns * diameter > IMPOSSIBLE_DIAMETER:
            raise BadInputError(
                "BAD_COORDINATES",
                f"The positions in {listed} are far too close together for spots {diameter:.0f} pixels wide. They must "
                "be in full-resolution pixels, without thousands separators: use Space Ranger's own file.",
            )
        microns, diameter = section.microns_per_unit or microns, section.spot_diameter or diameter
        sections.append(replace(section, microns_per_unit=microns, spot_diameter=diameter))
        scans[section.name] = scans_in(factors, library)
    return with_images(
        replace(dataset, sections=tuple(sections), platform=platform, notes=tuple(notes)), scans, options
    )


def _libraries(draft: Draft, bundle: Bundle) -> dict[str, Bundle]:
    """Each section's files. `spaceranger aggr` joins slides, and numbers each in its barcodes' suffix."""
    draft.section = Section(bundle.name)
    barcodes = draft.rows.index.tolist()
    if len({barcode[-2:] for barcode in barcodes}) == 1:
        return {bundle.name: bundle}
    suffixes = pd.Series([barcode.rpartition("-")[2] for barcode in barcodes])
    if len(numbers := suffixes.unique()) > len(suffixes) // 2 or not all(map(str.isdigit, numbers)):
        return {bundle.name: bundle}
    listed = bundle.find("aggregation.csv", "aggregation_csv.csv")
    stated = dict(enumerate(read_table(listed).iloc[:, 0], 1)) if listed else {}
    names = {number: stated.get(int(number), f"{bundle.name}_{number}") for number in numbers}
    draft.section_labels = suffixes.map(names)
    draft.notes.append("Sections are from the barcodes' suffixes.")
    return {name: Bundle(bundle.folder / "spatial" / Path(name).name) for name in names.values()}


def _read_positions(path: Path) -> pd.DataFrame:
    if extension(path) == ".parquet":
        table = read_columns(path, ["barcode"])
    else:
        grid = next(iter(read_grids(path).values()))
        has_header = any(row[-1][:1].isalpha() and len(row) >= len(_COLUMNS) - 1 for row in grid[:10])
        table = to_table(grid if has_header or not grid else [_COLUMNS, *grid], path, _COLUMNS)
        table = table.rename(columns={"": "barcode"} if "barcode" not in table else {})
        if len(table) and not all(table.iloc[-1].tail(2)):
            table = table.iloc[:-1]  # a line cut short; the join says if its spot is needed
    return (
        table[[need_column(table, [name], path) for name in _COLUMNS]].set_axis(_COLUMNS, axis=1).set_index("barcode")
    )


def scale_factors(bundle: Bundle, notes: list[str]) -> dict[str, float]:
    with optional(notes, "scale factors or images"):
        path = bundle.need("scale factors", _SCALE_FACTORS)
        with reading(path, "JSON"):
            return usable_factors(dict(json.loads(small_bytes(path))))
    return {}


def usable_factors(factors: dict[str, Any]) -> dict[str, float]:
    numbers = {name: float(value) for name, value in factors.items() if isinstance(value, int | float | np.number)}
    return {name: value for name, value in numbers.items() if 0 < value < np.inf}


def scans_in(factors: dict[str, float], bundle: Bundle) -> list[Scan]:
    # In Visium HD each bin size links to the run's images, and the links break when the folder is copied.
    places = [bundle, *(Bundle(folder) for folder in bundle.folder.resolve().parents[:2] if _is_hd_run(folder))]
    found = (
        (size, place.find(f"tissue_{size}_image.png", f"tissue_{size}_image.jpg"))
        for place in places[::-1]
        for size in ("hires", "lowres")
    )
    return scans_of({size: path for size, path in found if path}, factors)


def _is_hd_run(folder: Path) -> bool:
    return (folder / "binned_outputs").is_dir()
