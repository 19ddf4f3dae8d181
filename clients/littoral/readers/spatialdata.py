"""SpatialData stores: one table, with the positions of the shapes or labels that it annotates."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.anndata_files import read_anndata, slots_on_disk
from littoral.readers.assemble import join, polygon_outlines
from littoral.readers.files import check_claim, entries, optional, reading, some
from littoral.readers.options import ReadOptions
from littoral.readers.sections import SECTION_COLUMNS
from littoral.readers.tables import find_column
from littoral.store.dataset import Array, Dataset

BAND_PIXELS = 2**23


def tables_of(store: Path) -> dict[str, Path]:
    return {
        path.name: path for path in entries(store / "tables") or entries(store / "table") if (path / "obs").is_dir()
    }


def read_spatialdata(store: Path, options: ReadOptions) -> Dataset:
    tables = tables_of(store)
    hd = f"square_{options.bin_size:03d}um" if options.bin_size else "cell_segmentations" if options.segmented else None
    name = options.table or (hd if hd in tables else None)
    options = options.without("table", *(("bin_size", "segmented") if name == hd else ()))
    name = next(iter(tables)) if name is None and len(tables) == 1 else name
    if name not in tables:
        raise BadInputError("CHOOSE_TABLE", f"{store} has the tables {some(tables)}. Choose one with --table.")
    slots = replace(slots_on_disk(tables[name]), name=store.stem, platform="spatialdata")
    link = slots.uns("spatialdata_attrs") or {}
    notes, shapes = [f"Read the table {name!r}."], None
    if {link.get("region_key"), link.get("instance_key")} <= set(slots.obs):
        regions, instances = (slots.obs[link[key]].astype(str) for key in ("region_key", "instance_key"))
        is_one_slide = "global" in slots.obsm  # CosMx: each field of view is a region
        if regions.nunique() > 1 and not is_one_slide and find_column(slots.obs.columns, SECTION_COLUMNS) is None:
            options = replace(options, section_column=options.section_column or link["region_key"])
        if not is_one_slide and "spatial" not in slots.obsm:
            positions, shapes = _geometry(store, regions, instances)
            slots = replace(slots, obsm={**slots.obsm, "spatial": lambda: positions})
        elif not is_one_slide and not options.skip_images and (store / "shapes" / regions.iloc[0]).is_dir():
            with optional(notes, "cell outlines"):
                shapes = _geometry(store, regions, instances)[1]
    boundaries = None if shapes is None else polygon_outlines(np.arange(len(shapes)), shapes, len(shapes))
    return read_anndata(replace(slots, boundaries=boundaries, notes=tuple(notes)), options)


def _geometry(store: Path, regions: pd.Series, instances: pd.Series) -> tuple[Array, Array | None]:
    """Centroids in each element's own units, and the polygons if they are that. Transforms serve images only."""
    import shapely

    positions, shapes = np.empty((len(regions), 2)), np.full(len(regions), None)
    for region in regions.unique():
        rows = (regions == region).to_numpy()
        known = {path.name: path for kind in ("labels", "shapes") for path in entries(store / kind)}
        if region not in known:
            raise BadInputError("MISSING_FILE", f"The table of {store} annotates {region!r}, which the store lacks.")
        with reading(known[region], "a SpatialData element"):
            if known[region].parent.name == "labels":
                table = _label_centroids(known[region])
            else:
                table = pd.read_parquet(known[region] / "shapes.parquet", columns=["geometry"])
                table["geometry"] = shapely.from_wkb(table["geometry"].to_numpy(), on_invalid="ignore")
                centres = shapely.centroid(table["geometry"].to_numpy())
                table = table.assign(x=shapely.get_x(centres), y=shapely.get_y(centres))
        table = join(instances[rows], table.set_axis(table.index.astype(str)), f"the table of {store}", known[region])
        positions[rows] = table[["x", "y"]]
        shapes[rows] = table["geometry"].to_numpy() if "geometry" in table else None
    return positions, shapes if (shapely.area(shapes) > 0).any() else None


def _label_centroids(path: Path) -> pd.DataFrame:
    import zarr

    group = zarr.open_group(path, mode="r", use_consolidated=False)
    labels: Any = group["0" if "0" in group else "s0"]
    check_claim(labels.nbytes / 10, path)  # a mask is mostly background
    height, sums = max(1, BAND_PIXELS // labels.shape[-1]), []
    for top in range(0, labels.shape[-2], height):
        band = labels[..., top : top + height, :]
        *_, y, x = filled = np.nonzero(band)
        sums.append(pd.DataFrame({"x": x + 0.5, "y": y + top + 0.5, "pixels": 1}).groupby(band[filled]).sum())
    totals = pd.concat(sums).groupby(level=0).sum()
    return totals[["x", "y"]].div(totals["pixels"], axis=0)
