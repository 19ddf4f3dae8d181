"""Imaging platforms that count transcripts in segmented cells: Xenium, MERSCOPE and CosMx."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from littoral.errors import BadInputError
from littoral.readers import matrices, tenx
from littoral.readers.assemble import Draft, assemble, coordinates, join, outlines, polygon_outlines, scaling
from littoral.readers.axes import microns_by_columns
from littoral.readers.delimited import read_text
from littoral.readers.files import Bundle, extension, optional, reading, some
from littoral.readers.large_text import read_columns, read_head, read_matrix
from littoral.readers.molecules.table import open_molecules
from littoral.readers.options import FOR_EVERY_LAYOUT, ReadOptions
from littoral.readers.originals import OF_ORIGINALS, Files, for_cells, with_originals
from littoral.readers.slides.instruments import cosmx_pictures, merscope_pictures, xenium_pictures
from littoral.readers.slides.pictures import Picture
from littoral.readers.tables import column_key, find_column, need_column, numbers_of, read_parquet
from littoral.store.dataset import Boundaries, Dataset, Section
from littoral.store.pixels import XENIUM_MICRONS_PER_PIXEL

XENIUM = ("cell_feature_matrix.h5", "cell_feature_matrix")
XENIUM_CELLS = ("cells.parquet", "cells.csv")
MERSCOPE = ("cell_by_gene.csv",)
COSMX = ("exprMat_file.csv",)
COSMX_PIXEL = 0.120280945
_MERSCOPE_IDS = ("EntityID", "cell", "cell_id", "X", "Unnamed: 0", "")
_MOSAIC_FRAMES = ("micron_to_mosaic_pixel_transform.csv", "manifest.json")
_MERSCOPE_OUTLINES = ("cell_boundaries.parquet", "cellpose_micron_space.parquet", "watershed_micron_space.parquet")


def _place(draft: Draft, cells: pd.DataFrame, columns: tuple[str, str], path: Path) -> None:
    """Joins the table of cells, indexed by id, to the matrix."""
    rows = join(draft.rows.index, cells, draft.source, path)
    extra = len(cells.index.difference(draft.rows.index)) if len(cells) > len(rows) else 0
    if extra and draft.platform != "xenium":
        # A dense table cut at the end of a line looks whole; only its companion can tell.
        raise BadInputError(
            "MISMATCHED_FILES",
            f"{draft.source} has no row for {extra:,} of the {len(cells):,} cells in {path} "
            f"({some(cells.index.difference(draft.rows.index))}). It is truncated or from another sample: "
            "use the files of one run, whole.",
        )
    if extra:
        draft.set_aside["cells that are not in the matrix"] = extra
    draft.positions = coordinates(rows, [need_column(rows, [name], path) for name in columns], path)
    draft.rows = rows.drop(columns="", errors="ignore").dropna(axis=1, how="all")


def _finished(
    draft: Draft, bundle: Bundle, options: ReadOptions, pictures: Callable[[list[str]], list[Picture]], *tables: str
) -> Dataset:
    dataset = assemble(draft, for_cells(options))
    files = Files(pictures, lambda: open_molecules(bundle.need("the table of transcripts", *tables)))
    return with_originals(dataset, [files] * len(dataset.sections), options)


def read_xenium(bundle: Bundle, options: ReadOptions) -> Dataset:
    draft = tenx.read_counts(bundle.need("the count matrix", *XENIUM, "matrix.mtx"), "xenium")
    path = bundle.need("the table of cells", *XENIUM_CELLS)
    cells = read_columns(path, ["cell_id"])
    _place(draft, cells.set_index(need_column(cells, ["cell_id"], path)), ("x_centroid", "y_centroid"), path)
    microns = _xenium_pixel(bundle, draft.notes)
    draft.section = Section(
        bundle.name, 1.0, to_pixels=None if microns == XENIUM_MICRONS_PER_PIXEL else scaling(1 / microns)
    )
    if not options.skip_images and (drawn := bundle.find("cell_boundaries.parquet", "cell_boundaries.csv")):
        with optional(draft.notes, "cell outlines"), reading(drawn, "a table of cell_id, vertex_x and vertex_y"):
            draft.boundaries = _xenium_outlines(drawn, draft.rows.index)
    pictures = partial(xenium_pictures, bundle, microns, np.asarray(draft.positions))
    return _finished(draft, bundle, options, pictures, "transcripts.parquet", "transcripts.csv")


def _xenium_pixel(bundle: Bundle, notes: list[str]) -> float:
    if run := bundle.find("experiment.xenium"):
        with optional(notes, "the run's pixel size"), reading(run, "JSON", AttributeError):
            if 0 < (microns := float(json.load(read_text(run)).get("pixel_size", 0))) < np.inf:
                return microns
    return XENIUM_MICRONS_PER_PIXEL


def _xenium_outlines(path: Path, ids: pd.Index) -> Boundaries:
    if extension(path) != ".parquet":
        table = read_columns(path, ["cell_id"])
        return outlines(ids.get_indexer(table["cell_id"]), table[["vertex_x", "vertex_y"]].to_numpy(float), len(ids))
    # There are 25 vertices to a cell, so their ids never become Python strings.
    stored = read_parquet(path, ["cell_id", "vertex_x", "vertex_y"])
    runs = pc.run_end_encode(stored["cell_id"].combine_chunks())
    owners = pc.index_in(runs.values.cast(pa.string()), pa.array(ids.to_numpy(object), pa.string())).fill_null(-1)
    vertices = np.column_stack([stored["vertex_x"].to_numpy(), stored["vertex_y"].to_numpy()])
    return outlines(np.repeat(owners.to_numpy(), np.diff(runs.run_ends.to_numpy(), prepend=0)), vertices, len(ids))


def read_merscope(bundle: Bundle, options: ReadOptions) -> Dataset:
    matrix = bundle.need("the count matrix", *MERSCOPE)
    options.refuse_all_but(matrix, *FOR_EVERY_LAYOUT, *OF_ORIGINALS)  # before minutes of reading
    head = read_head(matrix)
    labels, genes, counts = read_matrix(matrix, head, 2 if head.columns[1:2] == ["cell"] else 1)
    draft = Draft(
        matrix,
        "merscope",
        counts,
        pd.DataFrame(index=labels.iloc[:, -1]),
        pd.DataFrame(index=genes),
        origin=matrix.name,
    )
    path = bundle.need("the table of cells", "cell_metadata.csv")
    cells = read_columns(path, _MERSCOPE_IDS)
    _place(draft, cells.set_index(need_column(cells, _MERSCOPE_IDS, path)), ("center_x", "center_y"), path)
    draft.section = Section(bundle.name, 1.0)
    with optional(draft.notes, "the mosaic's frame"):
        draft.section = Section(bundle.name, 1.0, to_pixels=_mosaic_frame(bundle))
    if not options.skip_images and (drawn := bundle.find(*_MERSCOPE_OUTLINES)):
        with optional(draft.notes, "cell outlines"), reading(drawn, "a table of EntityID and Geometry"):
            import shapely

            table = read_columns(drawn, ["EntityID"])
            if "ZIndex" in table:  # a cell has a polygon in each plane: take the one nearest the middle
                table = table.iloc[
                    np.argsort((table["ZIndex"] - table["ZIndex"].median()).abs().to_numpy(), kind="stable")
                ]
            table = table.drop_duplicates("EntityID")
            shapes = shapely.from_wkb(table["Geometry"].to_numpy(), on_invalid="ignore")
            owners = draft.rows.index.get_indexer(table["EntityID"])
            draft.boundaries = polygon_outlines(owners, shapes, len(draft.rows))
    pictures = partial(merscope_pictures, bundle, draft.section, np.asarray(draft.positions))
    return _finished(draft, bundle, options, pictures, "detected_transcripts.csv", "detected_transcripts.parquet")


def _mosaic_frame(bundle: Bundle) -> tuple[float, ...] | None:
    places = (bundle, Bundle(bundle.folder / "images"))
    for path in (place.find(name) for name in _MOSAIC_FRAMES for place in places):
        with reading(path, "MERSCOPE's map from µm to pixels"):
            if path and path.suffix == ".json":
                stated = json.load(read_text(path))
                left, top, right, bottom = map(float, stated["bbox_microns"])
                x, y = stated["mosaic_width_pixels"] / (right - left), stated["mosaic_height_pixels"] / (bottom - top)
                return x, 0.0, -left * x, 0.0, y, -top * y
            if path:
                return tuple(np.array(read_text(path).read().replace(",", " ").split(), float).reshape(9)[:6].tolist())
    return None


def read_cosmx(bundle: Bundle, options: ReadOptions) -> Dataset:
    matrix = bundle.need("the count matrix", *COSMX)
    options.refuse_all_but(matrix, *FOR_EVERY_LAYOUT, *OF_ORIGINALS)
    head = read_head(matrix)
    leading = [at for at, name in enumerate(head.columns[:6]) if column_key(name) in ("fov", "cellid", "cell")]
    labels, genes, counts = read_matrix(matrix, head, max(leading, default=0) + 1)
    ids = _cosmx_ids(labels, matrix)
    is_cell = ~ids.str.startswith("0_")  # cell 0 holds what fell outside every cell of its field
    counts = matrices.keep_rows(counts, np.flatnonzero(is_cell))
    draft = Draft(
        matrix, "cosmx", counts, pd.DataFrame(index=ids[is_cell]), pd.DataFrame(index=genes), origin=matrix.name
    )
    draft.notes.append("A cell's id is CELL_FOV, as cell_ID restarts in each field.")
    draft.set_aside |= {} if is_cell.all() else {"background rows": int((~is_cell).sum())}
    path = bundle.need("the table of cells", "metadata_file.csv")
    cells = read_columns(path)
    cells = cells.set_axis(_cosmx_ids(cells, path))
    _place(draft, cells[~cells.index.str.startswith("0_")], ("CenterX_global_px", "CenterY_global_px"), path)
    draft.section = Section(bundle.name, _cosmx_pixel(draft, options))
    if not options.skip_images and (drawn := bundle.find("polygons.csv")):
        with optional(draft.notes, "cell outlines"), reading(drawn, "a table of fov, cellID and global vertices"):
            table = read_columns(drawn)
            codes, owners = pd.MultiIndex.from_frame(table[["fov", "cellID"]]).factorize()
            rows = draft.rows.index.get_indexer([f"{cell}_{fov}" for fov, cell in owners])
            vertices = table[["x_global_px", "y_global_px"]].to_numpy(float)
            draft.boundaries = outlines(rows[codes], vertices, len(draft.rows))
    pictures = partial(cosmx_pictures, bundle, draft.rows.filter(regex="^fov$|^Center"))
    return _finished(draft, bundle, options, pictures, "tx_file.csv")


def _cosmx_ids(table: pd.DataFrame, path: Path) -> pd.Index:
    columns = [need_column(table, [name], path) for name in ("cell_ID", "fov")]
    with reading(path, "a CosMx table with a whole cell_ID and fov in each row"):
        cells, fields = (numbers_of(table[name]).astype(np.int64).tolist() for name in columns)
    return pd.Index([f"{cell}_{field}" for cell, field in zip(cells, fields, strict=True)])


def _cosmx_pixel(draft: Draft, options: ReadOptions) -> float | None:
    """Prototypes had pixels of 0.18 and 0.168 µm. Newer exports give areas or places in two units, which fixes it."""
    rows = draft.rows
    if (square_microns := find_column(rows.columns, ["Area.um2"])) and "Area" in rows:
        return float(np.sqrt(rows[square_microns].sum() / rows["Area"].sum()))
    if microns := microns_by_columns(np.asarray(draft.positions), rows):
        return microns
    if draft.features.index.str.match("SystemControl").any():  # only the commercial instrument's panels have these
        return COSMX_PIXEL
    if not options.microns_per_unit:
        draft.notes.append(
            "The files do not show the pixel's size, so the scale is unknown. Give --microns-per-unit: 0.1203 for the "
            "commercial instrument, and 0.18 or 0.168 for its prototypes, as the data's read-me says."
        )
    return None
