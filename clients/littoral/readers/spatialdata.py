"""SpatialData stores: one table, with the positions of the shapes or labels that it annotates."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.anndata_files import read_anndata, slots_on_disk
from littoral.readers.assemble import join, polygon_outlines
from littoral.readers.files import check_claim, entries, optional, reading, some
from littoral.readers.molecules.table import MoleculeTable, open_molecules
from littoral.readers.options import ReadOptions
from littoral.readers.originals import Files, for_cells, with_originals
from littoral.readers.sections import SECTION_COLUMNS
from littoral.readers.slides.elements import attributes_of, frames_of, store_pictures, to_positions
from littoral.readers.slides.pictures import Picture
from littoral.readers.tables import find_column
from littoral.store.dataset import Array, Dataset
from littoral.store.pixels import transformed


def tables_of(store: Path) -> dict[str, Path]:
    return {
        path.name: path for path in entries(store / "tables") or entries(store / "table") if (path / "obs").is_dir()
    }


def read_spatialdata(store: Path, options: ReadOptions) -> Dataset:
    tables = tables_of(store)
    hd = f"square_{options.bin_size:03g}um" if options.bin_size else "cell_segmentations" if options.segmented else None
    name = options.table or (hd if hd in tables else None)
    options = options.without("table", *(("bin_size", "segmented") if name == hd else ()))
    name = next(iter(tables)) if name is None and len(tables) == 1 else name
    if name not in tables:
        raise BadInputError("CHOOSE_TABLE", f"{store} has the tables {some(tables)}. Choose one with --table.")
    slots = replace(slots_on_disk(tables[name]), name=store.stem, platform="spatialdata")
    is_own = "spatial" not in slots.obsm and not options.coordinates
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
    dataset = read_anndata(replace(slots, boundaries=boundaries, notes=tuple(notes)), for_cells(options))
    files = [_files(store, dataset, at, link, is_own, "global" in slots.obsm) for at in range(len(dataset.sections))]
    return with_originals(dataset, files, options)


def _files(store: Path, dataset: Dataset, section: int, link: dict[str, str], is_own: bool, is_global: bool) -> Files:
    """`is_own` says that the positions are those of the element that the table annotates."""
    is_in = (dataset.rows["section"].cat.codes == section).to_numpy()
    rows = dataset.rows.loc[
        is_in, [name for name in dataset.rows if name in (link.get("region_key"), link.get("instance_key"), "fov")]
    ]
    positions = np.empty((0, 2)) if dataset.positions is None else dataset.positions[is_in]
    region = str(rows[link["region_key"]].iloc[0]) if link.get("region_key") in rows else ""

    @cache
    def frames() -> dict[str, Array]:
        if is_global:
            return {"global": np.eye(3)}
        own = [path for kind in ("shapes", "labels") for path in entries(store / kind) if path.name == region]
        return frames_of(own[0]) if is_own and own else _frames_under(store, positions, region)

    def pictures(notes: list[str]) -> list[Picture]:
        with optional(notes, "images"):
            return store_pictures(store, frames(), notes) if entries(store / "images") else []
        return []

    def molecules() -> MoleculeTable:
        elements = [path for path in entries(store / "points") if path.is_dir()]
        if len(elements) != 1:
            held = some(each.name for each in elements) or "none"
            raise BadInputError("NO_MOLECULES", f"Molecules need one element of points, and {store} has {held}.")
        frame, stated = to_positions(elements[0], frames()), attributes_of(elements[0]).get("spatialdata_attrs", {})
        if frame is None:
            raise BadInputError("BAD_COORDINATES", f"{elements[0]} shares no coordinate system with the table's cells.")
        roles = {"gene": stated.get("feature_key"), "cell": stated.get("instance_key")}
        table, key = open_molecules(elements[0] / "points.parquet", roles), link.get("instance_key", "")
        ids = rows[key].astype(str) if key in rows else None
        if ids is not None and "field" in table.columns and "fov" in rows:
            ids += "_" + rows["fov"].astype(str)
        is_same = np.allclose(frame, np.eye(3), rtol=0, atol=1e-9)
        columns = {**table.columns, "x": "x", "y": "y"}
        return replace(
            table, columns=columns, frame=None if is_same else frame, cell_ids=None if ids is None else ids.tolist()
        )

    return Files(pictures, molecules)


def _frames_under(store: Path, positions: Array, region: str) -> dict[str, Array]:
    """A table does not say in which frame its positions are. It is that of the shapes that they lie on."""
    from scipy.spatial import KDTree

    probes = positions[np.isfinite(positions).all(axis=1)]
    probes = probes[:: 1 + len(probes) // 200]
    for path in sorted(filter(Path.is_dir, entries(store / "shapes")), key=lambda path: path.name != region):
        with reading(path, "a SpatialData element"):
            centres, own = read_shapes(path)[["x", "y"]].dropna().to_numpy(), frames_of(path)
        for frame in [np.eye(3), *own.values()] if len(centres) > 1 and len(probes) else []:
            distances = KDTree(transformed(centres, frame[:2]), balanced_tree=False).query(probes, 2)[0]
            if np.median(distances[:, 0]) < 0.25 * np.median(distances[:, 1]):
                return {system: each @ np.linalg.inv(frame) for system, each in own.items()}
    raise BadInputError(
        "BAD_COORDINATES",
        f"The positions in the table of {store} lie on none of its shapes, so its images and points cannot be placed. "
        "Remove obsm['spatial'], or save the cells' shapes.",
    )


def read_shapes(path: Path) -> pd.DataFrame:
    import shapely

    table = pd.read_parquet(path / "shapes.parquet", columns=["geometry"])
    table["geometry"] = shapely.from_wkb(table["geometry"].to_numpy(), on_invalid="ignore")
    centres = shapely.centroid(table["geometry"].to_numpy())
    return table.assign(x=shapely.get_x(centres), y=shapely.get_y(centres))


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
            table = (_label_centroids if known[region].parent.name == "labels" else read_shapes)(known[region])
        table = join(instances[rows], table.set_axis(table.index.astype(str)), f"the table of {store}", known[region])
        positions[rows] = table[["x", "y"]]
        shapes[rows] = table["geometry"].to_numpy() if "geometry" in table else None
    return positions, shapes if (shapely.area(shapes) > 0).any() else None


def _label_centroids(path: Path) -> pd.DataFrame:
    import zarr

    from littoral.readers.slides.nuclei import label_centroids

    group = zarr.open_group(path, mode="r", use_consolidated=False)
    labels: Any = group["0" if "0" in group else "s0"]
    check_claim(labels.nbytes / 10, path)  # a mask is mostly background
    return label_centroids(lambda top, bottom: labels[..., top:bottom, :], labels.shape[-1], labels.shape[-2])
