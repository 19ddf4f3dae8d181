"""Where an AnnData's rows lie: coordinates, sections, scales and images."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers import axes, scales
from littoral.readers.assemble import Draft, coordinates
from littoral.readers.files import is_r_file, some
from littoral.readers.images import Scan, scans_of
from littoral.readers.legacy_st import DIAMETER, PITCH, array_positions
from littoral.readers.options import ReadOptions
from littoral.readers.sections import SECTION_COLUMNS, are_depths, are_side_by_side, find_sections
from littoral.readers.tables import find_column, numbers_of
from littoral.readers.visium import is_in_tissue, usable_factors
from littoral.store.dataset import BLANK_IMAGE, Array, Dataset, Section

# For CosMx, spatialdata-io and squidpy keep each field's local coordinates in "spatial" and the true ones elsewhere.
_GLOBAL_KEYS = ("global", "spatial_fov")
_GLOBAL_COLUMNS = ("CenterX_global_px", "CenterY_global_px")
_KEYS = ("spatial", "X_spatial", "spatial_coords", "coords", "coordinates", "X_xy", "xy", "X_coords", "spatial3d")
_HD_BIN = re.compile(r"s_(\d{3})um_(\d+)_(\d+)")
MOST_PLANES = 200


def libraries_of(stored: Any) -> dict[str, Any]:
    if not isinstance(stored, Mapping):
        return {}
    return {str(name): library for name, library in stored.items() if isinstance(library, Mapping)}


def place_rows(
    draft: Draft, obsm: Mapping[str, Callable[[], Any]], libraries: dict[str, Any], name: str, options: ReadOptions
) -> None:
    """Fills in the draft's positions and sections."""
    rows = draft.rows
    planes = _find_positions(draft, obsm, options)
    if {"x_centroid", "transcript_counts"} <= set(rows) or {"cell_area", "control_probe_counts"} <= set(rows):
        draft.platform = "xenium"
    if draft.platform in ("xenium", "merscope") and draft.positions is not None:
        draft.section = Section("", draft.section.microns_per_unit or _microns_of_cells(draft.positions, rows))
    if draft.platform in ("xenium", "spatial_feature_experiment") and not options.coordinates:
        _restore_y(draft)
    draft.section = replace(draft.section, name=next(iter(libraries)) if len(libraries) == 1 else name)
    # Each library has its own frame of coordinates, so no section may span two.
    libraries_column = _libraries_column(rows, libraries)
    is_spanned = (
        libraries_column
        and "section" in rows
        and (rows.groupby("section", observed=True)[libraries_column].nunique() > 1).any()
    )
    if (
        planes is not None
        and not options.section_column
        and find_column(rows.columns, SECTION_COLUMNS) is None
        and not are_depths(np.asarray(draft.positions), planes)
    ):
        draft.section_labels, notes = planes, ["Each value of the third coordinate is a section."]
    else:
        first = ["section"] * (not is_spanned) + [libraries_column] * bool(libraries_column)
        draft.section_labels, notes = find_sections(rows, draft.positions, options, draft.source, first)
    draft.notes += notes
    if "in_tissue" in rows:
        rows["in_tissue"] = is_in_tissue(rows["in_tissue"])
    if "section" in rows and getattr(draft.section_labels, "name", None) != "section":
        rows["original_section"] = rows["section"]


def _restore_y(draft: Draft) -> None:
    """SpatialFeatureExperiment negates y to draw it upwards. Viewers and drawn regions use the instrument's."""
    if draft.positions is not None and (draft.positions[:, 1] < 0).any() and not (draft.positions[:, 1] > 0).any():
        draft.positions = draft.positions * [1, -1]
        if draft.boundaries is not None:
            draft.boundaries = replace(
                draft.boundaries, vertices=draft.boundaries.vertices * np.array([1, -1], np.float32)
            )
        draft.notes.append("Every y was negative. They were negated, to match the instrument's frame.")


def _microns_of_cells(positions: Array, rows: pd.DataFrame) -> float | None:
    """These instruments write µm, but people put their images' pixels in obsm."""
    if {"x_centroid", "y_centroid"} <= set(rows):
        microns = scales.microns_from_grid(positions, coordinates(rows, ["x_centroid", "y_centroid"], ""), exact=True)
        if microns:
            return round(microns, 6)
    return 1.0 if "cell_area" not in rows or scales.suits_cells(positions, numbers_of(rows["cell_area"])) else None


def _libraries_column(rows: pd.DataFrame, libraries: dict[str, Any]) -> str:
    columns = rows.select_dtypes(exclude="number").items() if len(libraries) > 1 else ()
    return next(
        (
            name
            for name, column in columns
            if {*map(str, column.dropna().unique())} <= {*libraries} and column.nunique() > 1
        ),
        "",
    )


def _find_positions(draft: Draft, obsm: Mapping[str, Callable[[], Any]], options: ReadOptions) -> Array | None:
    """Returns each row's plane, where a third coordinate has a few values."""
    rows, planes = draft.rows, None
    columns, indices = axes.coordinate_columns(rows.columns, options.coordinates), axes.visium_indices(rows)
    keys = (*_GLOBAL_KEYS, *(() if columns == list(_GLOBAL_COLUMNS) else _KEYS))
    key = find_column(obsm, [options.coordinates] if options.coordinates else keys)
    if key is None and not (columns or options.coordinates) and len(places := [*filter(axes.is_place, obsm)]) == 1:
        key = places[0]
    is_r = is_r_file(draft.source)
    if key is not None:
        table, origin = pd.DataFrame(obsm[key]()), f"the object's {key!r}" if is_r else f"obsm[{key!r}]"
        if table.shape[1] < 2 or len(table) != len(rows):
            raise BadInputError("BAD_COORDINATES", f"In {draft.source}, {origin} needs x and y for every row.")
        named = axes.coordinate_columns(table.columns)
        draft.positions = coordinates(table, named or table.columns[:2], draft.source)
        # Tools differ on whether x, and even pxl_col, runs across the image. Seurat's imagecol always does.
        seurats = None if named else axes.coordinate_columns(rows.columns, "imagerow,imagecol")
        if seurats and np.array_equal(draft.positions, axes.numbers(rows, seurats), equal_nan=True):
            draft.positions, origin = draft.positions[:, ::-1], f"{origin}, which has {seurats[0]!r} first"
        depth = numbers_of(table.iloc[:, 2]) if table.shape[1] == 3 else None
        if depth is not None and 1 < depth.nunique() <= min(MOST_PLANES, len(rows) // 20):
            planes = np.asarray(depth)
        columns = named or [key]
    elif columns:
        draft.positions = coordinates(rows, columns, draft.source)
        origin = f"the columns {columns[0]!r} and {columns[1]!r}"
    elif options.coordinates:
        raise BadInputError(
            "BAD_COORDINATES",
            f"{draft.source} has no coordinates {options.coordinates!r}. Name two of its columns as X,Y "
            f"({some(rows.select_dtypes('number')) or 'none'}), or one of its matrices ({some(obsm) or 'none'}).",
        )
    elif indices is not None:
        draft.positions, origin = indices, "the columns of array indices"
    else:
        draft.notes.append("No coordinates were found. If it has some, name their columns with --coordinates.")
        return None
    draft.section = Section("", axes.unit_of(columns[0]) if columns else None)
    draft.notes.append(f"Coordinates are from {origin}.")
    place_array_indices(draft, options)
    return planes


def place_array_indices(draft: Draft, options: ReadOptions) -> None:
    """Visium's columns step by two, so its indices are no distances."""
    indices, positions = axes.visium_indices(draft.rows), np.asarray(draft.positions)
    if indices is not None and any(np.array_equal(indices, each) for each in (positions, positions[:, ::-1])):
        if options.microns_per_unit or options.spot_diameter:
            raise BadInputError(
                "BAD_OPTION",
                f"The coordinates of {draft.source} are indices of Visium's array, whose scale is known. Leave out "
                "--microns-per-unit and --spot-diameter.",
            )
        draft.positions, draft.section = scales.visium_microns(*indices.T), Section("", 1.0, scales.VISIUM_DIAMETER)
        draft.notes.append("The coordinates are indices of Visium's array, and were turned into µm.")


def with_scales(dataset: Dataset, libraries: dict[str, Any]) -> tuple[Dataset, dict[str, list[Scan]]]:
    """Each section's scale and pictures, from Space Ranger's scale factors or the array's own geometry."""
    if dataset.positions is None:
        return dataset, {}
    sections, scans, platform = [], {}, dataset.platform
    indices, legacy = axes.visium_indices(dataset.rows), _legacy_grid(dataset.rows.index)
    grid = None if indices is None else scales.visium_microns(*indices.T)
    codes = dataset.rows["section"].cat.codes.to_numpy()
    for at, (section, library) in enumerate(
        zip(dataset.sections, _libraries_by_section(dataset, libraries), strict=True)
    ):
        factors = usable_factors(dict(library.get("scalefactors", {})))
        microns, diameter = factors.get("microns_per_pixel"), factors.get("spot_diameter_fullres")
        microns = usable_factors(dict(library.get("metadata", {}))).get("microns_per_unit", microns)
        known, rows = grid if grid is not None else legacy, np.flatnonzero(codes == at)
        probes = rows[:: 1 + len(rows) // 1000]
        if (bins := _hd_bins(dataset.rows.index[probes])) is not None:
            side, places = bins
            by_pitch = scales.microns_from_grid(dataset.positions[probes], side * places, exact=True)
            platform, microns = "visium_hd", microns or (by_pitch and round(by_pitch, 6))
            diameter = side / microns if microns else diameter
        elif not microns and (known is not None or (diameter and not section.microns_per_unit)):
            own = dataset.positions[rows]
            microns = (
                scales.microns_from_pitch(own) if known is None else scales.microns_from_grid(own, known[codes == at])
            )
            if microns:
                platform, width = (
                    ("legacy_st", DIAMETER)
                    if grid is None and legacy is not None
                    else ("visium", scales.VISIUM_DIAMETER)
                )
                diameter = diameter if diameter and 0.7 < diameter * microns / width < 1.4 else width / microns
        microns = microns or axes.microns_by_columns(dataset.positions[probes], dataset.rows.iloc[probes])
        microns, diameter = section.microns_per_unit or microns, section.spot_diameter or diameter
        sections.append(replace(section, microns_per_unit=microns, spot_diameter=diameter))
        images = {size: image for size, image in library.get("images", {}).items() if np.ndim(image) in (2, 3)}
        scans[section.name] = [] if BLANK_IMAGE in library.get("metadata", {}) else scans_of(images, factors)
    return replace(dataset, sections=tuple(sections), platform=platform), scans


def _libraries_by_section(dataset: Dataset, libraries: dict[str, Any]) -> list[Any]:
    """By the section's name, or by a column that names libraries. Sections side by side share the only one."""
    rows, column = dataset.rows, _libraries_column(dataset.rows, libraries)
    names = (
        rows.groupby("section", observed=True)[column].first().astype(str)
        if column
        else [each.name for each in dataset.sections]
    )
    found = [libraries.get(find_column(libraries, [name]), {}) for name in names]
    if (
        len(libraries) == 1
        and not any(found)
        and (len(found) == 1 or are_side_by_side(np.asarray(dataset.positions), rows["section"]))
    ):
        return [*libraries.values()] * len(found)
    return found


def _hd_bins(ids: pd.Index) -> tuple[int, Array] | None:
    """Visium HD's ids give the bin's side in µm, its row and its column."""
    found = [match.groups() for match in map(_HD_BIN.search, ids) if match]
    numbers = np.array(found, int)
    return (int(numbers[0, 0]), numbers[:, 1:]) if len(found) == len(ids) > 0 else None


def _legacy_grid(ids: pd.Index) -> Array | None:
    grid = array_positions(ids)
    return grid * PITCH if grid is not None and grid.max() < 36 else None  # the array is 33 × 35
