"""The first Spatial Transcriptomics arrays: a dense table whose spots are named AxB, and a selection file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.assemble import Draft, assemble, coordinates, join
from littoral.readers.files import entries, extension, optional, some
from littoral.readers.images import Scan, with_images
from littoral.readers.large_text import Head, read_head, read_matrix
from littoral.readers.options import ReadOptions
from littoral.readers.scales import microns_from_grid
from littoral.readers.tables import find_column, need_column, read_table
from littoral.store.dataset import Array, Dataset, Section

PITCH, DIAMETER = 200.0, 100.0
_SPOT_NAME = re.compile(r"X?(\d+(?:\.\d+)?)x(\d+(?:\.\d+)?)")
_PICTURES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")


def array_positions(names: Sequence[str]) -> Array | None:
    if not len(names) or not all(_SPOT_NAME.fullmatch(name) for name in names):
        return None
    return np.array([name.lstrip("X").split("x") for name in names], dtype=float)


def is_legacy_table(head: Head) -> bool:
    names = (*next(iter(head.rows), [])[:2], *head.columns[1:2])
    return (
        len(head.columns) > 2
        and any(_SPOT_NAME.fullmatch(name.strip()) for name in names)
        and "label" not in head.columns
    )


def section_name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem.removesuffix("_stdata")


def read_legacy(path: Path, options: ReadOptions) -> Dataset:
    head = read_head(path)
    labels, columns, counts = read_matrix(
        path, head, 2 if head.rows and _SPOT_NAME.fullmatch("".join(head.rows[0][1:2])) else 1
    )
    ids, genes = list(labels.iloc[:, -1]), columns
    if array_positions(ids) is None:
        ids, genes, counts = genes, ids, counts.T.tocsr()
    draft = Draft(path, "legacy_st", counts, pd.DataFrame(index=ids), pd.DataFrame(index=genes), origin=path.name)
    name, grid = section_name(path), _need_positions(ids, path)
    draft.positions, microns, scans = grid, PITCH, []
    if selection := _beside(path, f"{name}_selection", "ST-spotfiles"):
        table = read_table(selection, ["x", "y", "pixel_x", "pixel_y"])
        spots = join(spot_keys(grid), table.set_axis(spot_keys(table_grid(table, selection))), path, selection)
        if find_column(spots.columns, ["new_x"]):
            draft.positions = grid = table_grid(spots, selection, "new_")
        if find_column(spots.columns, ["pixel_x"]):
            draft.positions = table_grid(spots, selection, "pixel_")
            microns = microns_from_grid(draft.positions, grid * PITCH) or PITCH
            folder = path.resolve().parent.parent / "ST-imgs" / name[:1] / name
            scans = [Scan(picture, 1.0) for picture in entries(folder) if extension(picture) in _PICTURES]
    if labelled := _beside(path, f"{name}_labeled_coordinates", "ST-pat/lbl"):
        with optional(draft.notes, "the pathologist's labels"):
            table = read_table(labelled, ["x", "y", "label"])
            draft.rows["label"] = by_spot(ids, table, labelled)[need_column(table, ["label"], labelled)].to_numpy()
    draft.section = Section(name, microns, DIAMETER / microns)
    dataset = assemble(draft, options.without("image"))
    return with_images(dataset, {section.name: scans for section in dataset.sections}, options)


def _need_positions(ids: Sequence[str], source: object) -> Array:
    grid = array_positions(ids)
    if grid is None:
        odd = [name for name in ids if not _SPOT_NAME.fullmatch(name)]
        raise BadInputError("BAD_COORDINATES", f"{source} has spots that are not named like 12x7: {some(odd)}.")
    return grid


def _beside(path: Path, stem: str, folder: str) -> Path | None:
    listed = [*entries(path.parent), *entries(path.resolve().parent.parent / folder)]
    return next((each for each in listed if section_name(each) == stem), None)


def table_grid(table: pd.DataFrame, source: object, prefix: str = "") -> Array:
    return coordinates(table, [need_column(table, [prefix + axis], source) for axis in "xy"], source)


def spot_keys(grid: Array) -> list[str]:
    """Adjusted positions such as 16.92x9.015 are joined on the array position that they round to."""
    return [f"{x:.0f}x{y:.0f}" for x, y in grid]


def by_spot(ids: Sequence[str], table: pd.DataFrame, source: object) -> pd.DataFrame:
    """The row of a table with x and y for each spot, empty where it has none."""
    keyed = table.where(table != "").set_axis(spot_keys(table_grid(table, source)))
    return keyed[~keyed.index.duplicated(keep=False)].reindex(spot_keys(_need_positions(ids, source)))
