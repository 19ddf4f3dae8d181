"""Seurat, SpatialExperiment and SingleCellExperiment objects, laid out as an AnnData's parts and read as those are."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.errors import BadInputError
from littoral.readers import cohort, matrices
from littoral.readers.anndata_files import Slots, read_anndata
from littoral.readers.assemble import outlines
from littoral.readers.axes import coordinate_columns
from littoral.readers.features import GENES
from littoral.readers.files import check_claim, optional, reading, some
from littoral.readers.options import ReadOptions
from littoral.readers.r_files import PARSE_ERRORS, Value, read_objects
from littoral.store.dataset import Array, Boundaries, Dataset, RowSlices, Sparse

_GENE_ASSAYS = re.compile(r"Spatial.008um|(Spatial|Xenium|Vizgen|Nanostring)\b|RNA$|originalexp$")
_CONTROL_ASSAYS = re.compile(r"control|blank|^neg|falsecode|unassigned", re.IGNORECASE)
_HD_ASSAY = re.compile(r"(\d{3})um$|Polygons$")
_PLATFORMS = {"Xenium": "xenium", "Vizgen": "merscope", "Nanostring": "cosmx"}
_VISIUM_COLUMNS = {"row": "array_row", "col": "array_col", "tissue": "in_tissue"}


@contextmanager
def _without_collector() -> Iterator[None]:
    """Searching millions of new objects for cycles would double the time to read a segmentation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collector()
def read_r_file(path: Path, options: ReadOptions) -> Dataset:
    with reading(path, "an R object", *PARSE_ERRORS):
        objects = read_objects(path)
        found = {name: samples for name, value in objects.items() if (samples := _samples(name, value))}
        if not found:
            held = some(f"{name} ({some(value.classes) or 'a plain value'})" for name, value in objects.items())
            raise BadInputError(
                "UNKNOWN_FORMAT",
                f"{path} holds {held or 'nothing'}. Expected a Seurat, SpatialExperiment or SingleCellExperiment "
                "object.",
            )
        chosen = options.object or next(iter(found))
        if chosen not in found or (len(found) > 1 and not options.object):
            raise BadInputError("CHOOSE_OBJECT", f"{path} has the objects {some(found)}. Choose one with --object.")
        if len(found[chosen]) > 1:
            cohort.refuse_one_image(options, path)
        parts = {
            name: (_seurat if value.slot("meta.data") else _experiment)(value, name, options.without("object"))
            for name, value in found[chosen].items()
        }
    if len(parts) == 1:
        return next(iter(parts.values()))
    return cohort.concatenate([cohort.as_sample(part, name) for name, part in parts.items()], path)


def _samples(name: str, value: Value) -> dict[str, Value]:
    """The object, or those of a list. They are known by their slots, so that subclasses count."""
    listed = {name: value} if value.slot("assays") else value.named()
    return {
        key: each
        for key, each in listed.items()
        if each.slot("assays") and (each.slot("meta.data") or each.slot("colData"))
    }


def _matrix(value: Value) -> Sparse:
    """R's features × cells, as cells × features."""
    value = value.slot("seed") or value  # a DelayedMatrix around one in memory
    if not (value.slot("Dim") or (value.slot("dim") and len(value.array())) or "data.frame" in value.classes):
        raise BadInputError(
            "UNKNOWN_FORMAT",
            f"{value.path} keeps its counts as a {some(value.classes) or 'plain value'}, not as a matrix within the "
            "file. In R, convert them with as(counts, 'dgCMatrix') and save the object again.",
        )
    if not value.slot("Dim"):
        dense = value.matrix().T if value.slot("dim") else np.array([each.array() for each in value.entries()])
        return matrices.sliced(lambda: nullcontext(dense), matrices.check_shape(dense.shape, value.path), value.path)[:]
    shape = matrices.check_shape(value.slot("Dim").array().tolist()[::-1], value.path)
    check_claim(4 * shape[0], value.path)
    i, j, p, x = (value.slot(name).array() for name in "ijpx")
    x = x.astype(np.float32)
    if value.slot("p"):
        counts = sparse.csr_matrix((x, i, p), shape) if value.slot("i") else sparse.csc_matrix((x, j, p), shape)
        counts.check_format()
        return counts.tocsr()
    return sparse.csr_matrix((x, (j, i)), shape) if value.slot("i") else sparse.csr_matrix(x.reshape(shape))


def _with_controls(
    read: Callable[[], tuple[Sparse, pd.DataFrame]], controls: list[Callable[[], tuple[Sparse, pd.DataFrame]]]
) -> tuple[RowSlices, pd.DataFrame]:
    """Both classes keep negative controls apart from the genes. They rejoin them, to be counted as in any layout."""
    counts, var = read()
    extra = [(part, names) for part, names in (each() for each in controls) if part.shape[0] == counts.shape[0]]
    if not extra:
        return counts, var
    kinds = [names[[]].assign(feature_types="control") for _, names in extra]
    return sparse.hstack([counts, *(part for part, _ in extra)], "csr"), pd.concat(
        [var.assign(feature_types=GENES), *kinds]
    )


def _seurat(seurat: Value, name: str, options: ReadOptions) -> Dataset:
    assays = seurat.slot("assays").named()
    active = list(seurat.slot("active.assay").array())

    def rank(assay: str) -> tuple[bool, ...]:
        """SCTransform's counts are corrected ones, and a sketch has only some of the cells."""
        is_derived = "SCTAssay" in assays[assay].classes or assay in ("integrated", "sketch")
        return is_derived, not _GENE_ASSAYS.match(assay), assay not in active, not assay.endswith("008um")

    ending = f"{options.bin_size:03g}um" if options.bin_size else "Polygons" if options.segmented else ""
    fitting = [assay for assay in assays if assay.endswith(ending)]
    if not fitting and any(map(_HD_ASSAY.search, assays)):
        raise BadInputError(
            "NO_SUCH_BIN", f"{seurat.path} has the assays {some(assays)}. Choose with --bin-size or --segmented."
        )
    chosen = options.assay or min(fitting or assays, key=rank)
    options = options.without("assay", *(("bin_size", "segmented") if chosen in fitting else ()))
    if chosen not in assays:
        raise BadInputError("BAD_OPTION", f"{seurat.path} has no assay {chosen!r}. It has {some(assays)}.")
    layers, cells = _layers(assays[chosen])
    rows = seurat.slot("meta.data").frame()
    if "ident" not in rows and len(identities := seurat.slot("active.ident").column()) == len(rows):
        rows["ident"] = identities
    rows = rows if rows.index.equals(cells) else rows.loc[cells]
    others = (_layers(each) for key, each in assays.items() if _CONTROL_ASSAYS.search(key) and key != chosen)
    controls = [own["counts"] for own, names in others if "counts" in own and names.equals(cells)]
    found = {layer: partial(_with_controls, read, controls) for layer, read in layers.items()}
    notes = [f"Read the assay {chosen!r}." + f" Choose another of {some(assays)} with --assay." * (len(assays) > 1)]
    obsm: dict[str, Any] = {
        key: partial(lambda each: each.frame().set_axis(each.dimnames(0)).reindex(cells), each.slot("cell.embeddings"))
        for key, each in seurat.slot("reductions").named().items()
    }
    images = seurat.slot("images").named()
    positions, owners = _seurat_positions(images, cells)
    libraries, boundaries = {}, None
    if owners.notna().any():
        rows["library_id"], obsm["spatial"] = owners.array, lambda: positions[["x", "y"]]
        grid = positions.drop(columns=["x", "y"]).dropna(axis=1, how="all")
        rows = rows.assign(**grid)
        libraries = {key: _seurat_library(key, images) for key in owners.dropna().unique()}
        with optional(notes, "cell outlines"), reading(seurat.path, "Seurat's segmentations"):
            boundaries = None if options.skip_images else _seurat_outlines(images, owners)
    platform = _PLATFORMS.get(chosen, "visium_hd" if _HD_ASSAY.search(chosen) else "seurat")
    uns = {"spatial": libraries}.get
    return read_anndata(
        Slots(seurat.path, name, rows, found, obsm, uns, None, platform, boundaries, tuple(notes)), options
    )


def _layers(assay: Value) -> tuple[dict[str, Callable[[], tuple[Sparse, pd.DataFrame]]], pd.Index]:
    """An assay's matrices and its cells. Version 5 may split each matrix by sample, as counts.1, counts.2 and so on."""
    if not assay.slot("layers"):
        stored = {name: each for name in ("counts", "data") if len((each := assay.slot(name)).dimnames(1))}
        described = assay.slot("meta.features").frame()
        readers = {
            name: partial(lambda each: (_matrix(each), described.reindex(each.dimnames(0))), each)
            for name, each in stored.items()
        }
        return dict(readers), pd.Index(assay.slot("data").dimnames(1))
    layers, (cells, features) = assay.slot("layers").named(), (assay.slot(name) for name in ("cells", "features"))
    names, ids = features.dimnames(0), pd.Index(cells.dimnames(0))

    def joined(parts: list[str]) -> tuple[Sparse, pd.DataFrame]:
        rows, columns = ([np.flatnonzero(each.frame()[part]) for part in parts] for each in (cells, features))
        blocks = [
            matrices.move_columns(_matrix(layers[part]), to, len(names))[:]
            for part, to in zip(parts, columns, strict=True)
        ]
        order = np.concatenate(rows)
        if not np.array_equal(np.sort(order), np.arange(len(ids))):
            raise BadInputError(
                "NO_COUNTS", f"In {assay.path}, the layers {some(parts)} must hold each cell once. Run JoinLayers."
            )
        counts = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, "csr")[np.argsort(order)]
        return counts, assay.slot("meta.data").frame(len(names)).set_axis(names)

    families: dict[str, list[str]] = {}
    for layer in layers:
        family = re.sub(r"^(counts|data)\..*", r"\1", layer)
        families.setdefault(layer if family in layers else family, []).append(layer)
    return {family: partial(joined, parts) for family, parts in families.items() if family != "scale.data"}, ids


def _seurat_positions(images: dict[str, Value], cells: pd.Index) -> tuple[pd.DataFrame, pd.Series]:
    """Each cell's place and its image. A crop repeats another image's cells, so the largest image comes first."""
    tables = []
    for name, image in images.items():
        if image.slot("coordinates"):  # VisiumV1, SlideSeq and STARmap
            table = image.slot("coordinates").frame().select_dtypes("number")
            x, y = coordinate_columns(table.columns) or table.columns[:2]  # ReadSlideSeq keeps the file's names
            grid = table.filter(list(_VISIUM_COLUMNS)).rename(columns=_VISIUM_COLUMNS)
            table = grid.assign(x=table[x], y=table[y])
        else:
            kinds = image.slot("boundaries").entries()
            centroids = next((each for each in kinds if each.slot("coords")), None)
            if centroids:
                table = pd.DataFrame(centroids.slot("coords").matrix(), centroids.slot("cells").array(), ["x", "y"])
            else:
                table = _centroids(_vertices(image))
            if "VisiumV2" in image.classes and "horizontal" not in image.slot("coords_x_orientation").array():
                table = table.set_axis(["y", "x"], axis=1)  # Seurat put the image's rows first until it added that slot
        tables.append(table[table.index.isin(cells)].assign(image=name))
    placed = pd.concat(sorted(tables, key=len, reverse=True)) if tables else pd.DataFrame(columns=["image"])
    placed = placed[~placed.index.duplicated()].reindex(cells)
    return placed.drop(columns="image"), placed["image"]


def _vertices(image: Value) -> pd.DataFrame:
    """The x and y of the first segmentation, by cell. Visium HD's is a table, and the others' are sp's polygons."""
    for boundary in image.slot("boundaries").entries():
        if {"x", "y", "cell"} <= set(listed := boundary.slot("sf.data").named()):
            return pd.DataFrame({axis: listed[axis].array() for axis in "xy"}, np.asarray(listed["cell"].column()))
        if shapes := boundary.slot("polygons").entries():
            rings = [each.slot("Polygons").entries()[0].slot("coords").matrix() for each in shapes]
            cells = np.repeat([each.slot("ID").array()[0] for each in shapes], list(map(len, rings)))
            return pd.DataFrame(np.concatenate(rings), cells, ["x", "y"])
    return pd.DataFrame(columns=["x", "y"], dtype=float)


def _centroids(vertices: pd.DataFrame) -> pd.DataFrame:
    import shapely

    owners, cells = pd.factorize(vertices.index)
    order = np.argsort(owners, kind="stable")
    rings = shapely.linearrings(vertices.to_numpy()[order], indices=owners[order])
    return pd.DataFrame(shapely.get_coordinates(shapely.centroid(shapely.polygons(rings))), cells, ["x", "y"])


def _seurat_outlines(images: dict[str, Value], owners: pd.Series) -> Boundaries | None:
    vertices = pd.concat([_vertices(images[name]).assign(image=name) for name in owners.dropna().unique()])
    if vertices.empty:
        return None
    rows = owners.index.get_indexer(vertices.index)
    is_own = vertices["image"].to_numpy() == owners.to_numpy()[rows]
    return outlines(np.where(is_own, rows, -1), vertices[["x", "y"]].to_numpy(), len(owners))


def _scale_factors(image: Value) -> dict[str, Any]:
    return {name: each.array()[0] for name, each in image.slot("scale.factors").named().items() if len(each.array())}


def _seurat_library(name: str, images: dict[str, Value]) -> dict[str, Any]:
    image, factors, microns = images[name], _scale_factors(images[name]), None
    # Seurat drops Visium HD's pixel size. A bin's side gives it, also for the cells of that slice.
    for key, each in sorted(images.items(), key=lambda item: item[0] != name):
        named = _HD_ASSAY.search("".join(each.slot("assay").array()))
        side, pixels_across = named and named[1], _scale_factors(each).get("spot", 0)
        if side and pixels_across > 1 and key.rpartition(".")[0] == name.rpartition(".")[0]:
            microns = microns or int(side) / pixels_across
    is_segmented = "".join(image.slot("assay").array()).endswith("Polygons")
    sizes = {"microns_per_pixel": microns, "spot_diameter_fullres": None if is_segmented else factors.get("spot")}
    stated = {f"tissue_{size}_scalef": factors.get(size) for size in ("hires", "lowres")}
    pixels = {"lowres": image.slot("image").matrix()} if len(image.slot("image").array()) > 1 else {}
    return {"images": pixels, "scalefactors": stated | sizes}


def _experiment(experiment: Value, name: str, options: ReadOptions) -> Dataset:
    internal = experiment.slot("int_colData").named()
    rows = experiment.slot("colData").frame(int(experiment.slot("colData", "nrows").array()[0]))
    if "spatialData" in internal:  # before version 1.5
        rows = rows.assign(**internal["spatialData"].frame(len(rows)).set_axis(rows.index))
    others = internal["altExps"].named() if "altExps" in internal else {}
    alternatives = (_assays(each.slot("se") or each) for key, each in others.items() if _CONTROL_ASSAYS.search(key))
    controls = [own["counts"] for own in alternatives if "counts" in own]
    assays = _assays(experiment)
    if options.assay and options.layer in (None, options.assay):  # two words for one thing here
        options = replace(options, layer=options.assay, assay=None)
    found = {layer: partial(_with_controls, read, controls) for layer, read in assays.items()}
    obsm: dict[str, Any] = (
        {key: each.frame for key, each in internal["reducedDims"].named().items()} if "reducedDims" in internal else {}
    )
    if "spatialCoords" in internal and len(internal["spatialCoords"].array()):
        obsm["spatial"] = internal["spatialCoords"].frame
    notes: list[str] = []
    libraries: dict[str, Any] = {}
    with optional(notes, "images"), reading(experiment.path, "SpatialExperiment's images"):
        pictures = experiment.slot("int_metadata").named().get("imgData")
        libraries = _experiment_libraries(pictures, notes) if pictures and not options.skip_images else {}
    platform = "spatial_experiment" if "spatialCoords" in internal else "single_cell_experiment"
    unit, boundaries = experiment.slot("int_metadata").named().get("unit"), None
    if unit and "micron" in unit.array() and "spatial" in obsm and not options.coordinates:  # SpatialFeatureExperiment
        obsm["spatial"] = lambda: internal["spatialCoords"].frame().iloc[:, :2].set_axis(["x_um", "y_um"], axis=1)
    if "colGeometries" in internal:
        platform = "spatial_feature_experiment"
        with optional(notes, "cell outlines"), reading(experiment.path, "polygons of sf"):
            cells = None if options.skip_images else internal["colGeometries"].named().get("cellSeg")
            boundaries = _sf_outlines(cells) if cells else None
    uns = {"spatial": libraries}.get
    return read_anndata(
        Slots(experiment.path, name, rows, found, obsm, uns, None, platform, boundaries, tuple(notes)), options
    )


def _sf_outlines(cells: Value) -> Boundaries:
    """A polygon is a list of rings, the outer one first. A multipolygon is a list of polygons."""
    shapes = cells.named()[cells.slot("sf_column").array()[0]].entries()
    parts = (shape.entries() if "MULTIPOLYGON" in shape.classes else [shape] for shape in shapes)
    outer = ([part.entries()[0].matrix()[:, :2] for part in each if part.entries()] for each in parts)
    rings = [max(each, key=len, default=np.empty((0, 2))) for each in outer]
    return outlines(np.repeat(np.arange(len(rings)), list(map(len, rings))), np.concatenate(rings), len(rings))


def _assays(experiment: Value) -> dict[str, Callable[[], tuple[Sparse, pd.DataFrame]]]:
    ranges = experiment.slot("rowRanges")
    names = (ranges.slot("partitioning", "NAMES") or ranges.slot("ranges", "NAMES") or experiment.slot("NAMES")).array()

    def read(assay: Value) -> tuple[Sparse, pd.DataFrame]:
        counts = _matrix(assay)
        var = (ranges or experiment).slot("elementMetadata").frame(counts.shape[1])
        return counts, var.set_axis(names) if len(names) else var

    return {name: partial(read, assay) for name, assay in experiment.slot("assays", "data").named().items()}


def _experiment_libraries(pictures: Value, notes: list[str]) -> dict[str, Any]:
    libraries: dict[str, Any] = {}
    table = pictures.frame(int(pictures.slot("nrows").array()[0]))
    stored = pictures.named()["data"].entries() if len(table) else []
    for entry, picture in zip(table.to_dict("records"), stored, strict=True):
        library = libraries.setdefault(str(entry["sample_id"]), {"images": {}, "scalefactors": {}})
        library["scalefactors"][f"tissue_{entry['image_id']}_scalef"] = entry["scaleFactor"]
        if raster := picture.slot("image"):
            library["images"][entry["image_id"]] = _pixels(raster)
        else:
            notes.append(f"The image of {entry['sample_id']} is a link, which is not followed. Give it with --image.")
    return libraries


def _pixels(raster: Value) -> Array:
    """A raster has a colour such as #f4dfefff for each pixel, row by row."""
    codes, colours = pd.factorize(raster.array(), use_na_sentinel=False)
    hexes = (each if str(each).startswith("#") else "#ffffff" for each in colours)
    palette = np.frombuffer(bytes.fromhex("".join(each[1:7] for each in hexes)), np.uint8).reshape(len(colours), 3)
    return np.asarray(palette[codes].reshape(*raster.slot("dim").array(), 3))
