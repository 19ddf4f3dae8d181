"""A section's nuclei, found in its image or read from the user's file, and their number under each spot."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from littoral.errors import BadInputError
from littoral.readers.annotations import GEOJSON, features_in, is_detection
from littoral.readers.assemble import coordinates
from littoral.readers.files import check_claim, existing, extension, open_bytes, reading
from littoral.readers.large_text import read_columns
from littoral.readers.options import FROM_IMAGE, ReadOptions
from littoral.readers.scales import VISIUM_DIAMETER
from littoral.readers.slides import detection
from littoral.readers.slides.pictures import Channel, Field, chosen, contrast, mapped_box
from littoral.readers.slides.pyramids import TIFFS, open_pyramid
from littoral.readers.tables import find_column
from littoral.store.dataset import NUCLEI, SQUARE_PLATFORMS, Array, Dataset, Section
from littoral.store.pixels import pixel_affine, square, transformed

WORKING_MICRONS, COARSEST_MICRONS = 1.0, 1.25  # a pixel's side. At the second a lymphocyte is four pixels across.
TILE, BAND_PIXELS = 1024, 2**23
USUAL_RADIUS, POSSIBLE_RADII = 3.5, (0.7, 25.0)  # µm


@dataclass(frozen=True)
class Nuclei:
    """In the positions' frame."""

    ids: pd.Index
    centres: Array
    radii: Array
    shapes: Array | None  # shapely polygons, where the outlines are known
    origin: str  # follows "The nuclei were"
    seen: Channel | None = None  # the image that was searched

    def outlines(self) -> Array:
        if self.shapes is not None:
            return self.shapes
        return np.asarray(shapely.buffer(shapely.points(self.centres), self.radii, quad_segs=3))


def nuclei_of(section: Section, platform: str, positions: Array, options: ReadOptions) -> Nuclei:
    """Only the image near `positions` is searched."""
    if not (microns := section.microns_per_unit):
        raise BadInputError("UNKNOWN_SCALE", f"Nuclei need the scale of {section.name}. Give --microns-per-unit.")
    positions = positions[np.isfinite(positions).all(axis=1)]
    if options.nuclei == FROM_IMAGE:
        return _found(_searched_channel(section, options), positions, microns, section.spot_diameter or 50 / microns)
    path, affine = existing(str(options.nuclei)), pixel_affine(section, platform)
    nuclei = _read(path, np.eye(3) if affine is None else np.linalg.inv(square(affine)), microns, options)
    if not POSSIBLE_RADII[0] < (radius := np.median(nuclei.radii) * microns) < POSSIBLE_RADII[1]:
        raise BadInputError(
            "BAD_NUCLEI",
            f"The outlines in {path} are about {2 * radius:.3g} µm across, which no nucleus is. Export detections, "
            "not regions, in the pixels of the full-resolution image.",
        )
    ends = [np.r_[each.min(axis=0), each.max(axis=0)] for each in (nuclei.centres, positions)]
    reach = (section.spot_diameter or 0) + 50 / microns
    if (ends[0][:2] > ends[1][2:] + reach).any() or (ends[0][2:] < ends[1][:2] - reach).any():
        spans = ["x {0:,.0f} to {2:,.0f} and y {1:,.0f} to {3:,.0f}".format(*each) for each in ends]
        raise BadInputError(
            "BAD_NUCLEI",
            f"The nuclei in {path} lie beside {section.name}: they span {spans[0]}, and the tissue {spans[1]}. "
            "Check that they were found in this section's full-resolution image.",
        )
    return nuclei


def with_nuclei(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Adds the number of nuclei whose centres lie in each spot. It is empty where nobody looked."""
    if dataset.positions is None or not all(section.spot_diameter for section in dataset.sections):
        raise BadInputError(
            "BAD_OPTION",
            "--nuclei counts the nuclei in spots or squares, and these rows have no size. For spots, give "
            "--spot-diameter. For an imaging platform, add --bin-size or --molecules nuclei.",
        )
    if len(dataset.sections) > 1 and options.nuclei != FROM_IMAGE:
        raise BadInputError("BAD_OPTION", "A file of nuclei is one section's. Give each its own in a sample sheet.")
    counts, notes = np.full(len(dataset.rows), np.nan, np.float32), []
    is_placed = np.isfinite(dataset.positions).all(axis=1)
    for code, section in enumerate(dataset.sections):
        rows = np.flatnonzero((dataset.rows["section"].cat.codes == code).to_numpy() & is_placed)
        positions = dataset.positions[rows]
        nuclei = nuclei_of(section, dataset.platform, positions, options)
        # Space Ranger's diameter stands for 65 µm in some versions, though the spots are always 55.
        is_visium = dataset.platform == "visium" and not options.spot_diameter
        width = VISIUM_DIAMETER / (section.microns_per_unit or 1) if is_visium else section.spot_diameter or 0
        is_square = dataset.platform in SQUARE_PLATFORMS
        own = KDTree(nuclei.centres).query_ball_point(
            positions, width / 2, np.inf if is_square else 2, return_length=True
        )
        if nuclei.seen:
            is_seen = nuclei.seen.holds(positions)
        else:  # a user may have segmented only part of the slide
            hull = shapely.convex_hull(shapely.multipoints(nuclei.centres)).buffer(
                max(width, 50 / (section.microns_per_unit or 1))
            )
            shapely.prepare(hull)
            is_seen = shapely.intersects_xy(hull, positions)
        counts[rows] = np.where(is_seen, own, np.nan)
        notes.append(
            f"{len(nuclei.centres):,} nuclei were {nuclei.origin}. The column {NUCLEI} has those of each spot: "
            f"{own[is_seen].sum() / max(1, is_seen.sum()):.3g} on average."
            + f" {(~is_seen).sum():,} spots lie outside what was searched, and have no count."
            * (not is_seen.all())
        )
    return replace(dataset, rows=dataset.rows.assign(**{NUCLEI: counts}), notes=(*dataset.notes, *notes))


def _searched_channel(section: Section, options: ReadOptions) -> Channel:
    pictures = section.originals.pictures() if section.originals else []
    if not pictures:
        raise BadInputError(
            "NO_IMAGE", f"{section.name} has no image to count nuclei in. Give the full-resolution scan with --image."
        )
    return (chosen(pictures, options.stains) if options.stains else pictures)[0].channels[0]


def _found(channel: Channel, positions: Array, microns: float, reach: float) -> Nuclei:
    if (pixel := channel.fields[0].pixel * microns) > COARSEST_MICRONS:
        raise BadInputError(
            "IMAGE_TOO_COARSE",
            f"The image is too coarse to count nuclei: a pixel is {pixel:.2g} µm, and at most {COARSEST_MICRONS} will "
            "do. Give the full-resolution scan with --image, or leave out --nuclei.",
        )
    blobs = np.concatenate(
        [np.empty((0, 3)), *(b for f in channel.fields for b in _blobs(f, positions, microns, reach))]
    )
    if not len(blobs):
        raise BadInputError("NO_NUCLEI", f"No nuclei were found in {channel.name}. Supply an H&E or a nuclear stain.")
    origin = f"found in {channel.name}, at {pixel:.2g} µm a pixel"
    return Nuclei(_numbered(len(blobs)), blobs[:, :2], blobs[:, 2], None, origin, channel)


def _blobs(field: Field, positions: Array, microns: float, reach: float) -> Iterator[Array]:
    """Tile by tile, with margins, in bands across the image, since a striped file is decoded across its width."""
    pixel = field.pixel * microns
    step, margin, near = max(1.0, WORKING_MICRONS / pixel), detection.MARGIN_MICRONS / pixel, reach / field.pixel
    side, to_pixels = TILE * step, np.linalg.inv(field.frame)
    wanted = transformed(positions, to_pixels[:2])
    corners = np.concatenate([wanted + near * np.array(way) for way in ((-1, -1), (-1, 1), (1, -1), (1, 1))])
    corners = corners[
        (corners > -2 * near).all(axis=1) & (corners < np.add(field.pyramid.sizes[0], 2 * near)).all(axis=1)
    ]
    x, y = (corners.clip(0, np.subtract(field.pyramid.sizes[0], 1)) // side).astype(int).T
    tiles = pd.DataFrame({"x": x, "y": y}).drop_duplicates()
    is_colour = len(field.channels) == 3
    if (
        not is_colour
        and len(tiles)
        and (overview := field.sampled(mapped_box(field.box, to_pixels), max(step, max(field.pyramid.sizes[0]) / 2000)))
    ):
        dark, bright = contrast(np.asarray(overview[0]))
    for row, columns in tiles.groupby("y")["x"]:
        box = np.array([columns.min(), row, columns.max() + 1, row + 1]) * side + np.array([-1, -1, 1, 1]) * margin
        if not (band := field.sampled(box, step, 1.0)):
            continue
        picture, frame = band
        size = float(np.sqrt(abs(np.linalg.det(frame))))
        for column in sorted(columns):
            own = np.array([column, row, column + 1, row + 1]) * side
            left, _, right, _ = mapped_box(own + np.array([-1, -1, 1, 1]) * margin, np.linalg.inv(frame) @ field.frame)
            left, right = max(0, int(left)), min(picture.width, int(right) + 1)
            pixels = np.asarray(picture.crop((left, 0, right, picture.height)))
            signal = detection.haematoxylin(pixels) if is_colour else detection.log_brightness(pixels, dark, bright)
            blobs = detection.find_blobs(signal, size * microns, is_log=not is_colour)
            centres = transformed(blobs[:, :2] + [left, 0], frame[:2])
            places = transformed(centres, to_pixels[:2])
            yield np.c_[centres, blobs[:, 2] * size][((places >= own[:2]) & (places < own[2:])).all(axis=1)]


def _numbered(count: int) -> pd.Index:
    return pd.Index([f"nucleus_{at + 1}" for at in range(count)])


def _read(path: Path, frame: Array, microns: float, options: ReadOptions) -> Nuclei:
    """`frame` maps the full image's pixels to positions."""
    origin = f"read from {path.name}"
    if extension(path) in GEOJSON:
        ids, rings = _geojson_rings(path)
        owners = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
        return _outlined(ids, owners, np.concatenate(rings), frame, microns, path)
    if extension(path) in (*TIFFS, ".png"):
        table = _mask_centroids(path)
        radii = np.sqrt(table["pixels"].to_numpy() * abs(np.linalg.det(frame)) / np.pi)
        ids = pd.Index([f"nucleus_{label}" for label in table.index])
        return Nuclei(ids, transformed(table[["x", "y"]].to_numpy(), frame[:2]), radii, None, origin)
    table = read_columns(path, ["cell_id"])
    if {"cell_id", "vertex_x", "vertex_y"} <= set(table):  # Xenium's, in µm
        owners, ids = pd.factorize(table["cell_id"])
        if "label_id" in table:  # a cell may have several nuclei
            table = table[table["label_id"] == table.groupby("cell_id")["label_id"].transform("first")]
        vertices = coordinates(table, ["vertex_x", "vertex_y"], path)
        return _outlined(ids, owners[table.index], vertices, np.diag([1 / microns] * 2 + [1]), microns, path)
    centres, origin = _centroids(table, path, frame, microns, options)
    return Nuclei(_numbered(len(centres)), centres, np.full(len(centres), USUAL_RADIUS / microns), None, origin)


def _centroids(
    table: pd.DataFrame, path: Path, frame: Array, microns: float, options: ReadOptions
) -> tuple[Array, str]:
    """QuPath's measurements, or a plain x and y in pixels."""
    origin = f"read from {path.name}"
    named = [next((name for name in table if name.lower().startswith(f"centroid {axis}")), None) for axis in "xy"]
    axes = [own or find_column(table.columns, [axis]) for own, axis in zip(named, "xy", strict=True)]
    if None in axes:
        raise BadInputError(
            "MISSING_COLUMN",
            f"{path} needs a row for each nucleus, with Centroid X and Centroid Y as QuPath writes them, or x and y in "
            "the full image's pixels. GeoJSON and a mask of labels are read too.",
        )
    if (images := find_column(table.columns, ["Image"])) and table[images].nunique() > 1:
        raise BadInputError("BAD_NUCLEI", f"{path} holds the nuclei of several images. Export each image's own.")
    if kind := find_column(table.columns, ["Object type"]):
        table = table[~table[kind].astype(str).str.contains("annotation|core|image", case=False)]
    centres = coordinates(table, axes, path)
    if not len(centres) or not np.isfinite(centres).all():
        raise BadInputError("BAD_NUCLEI", f"{path} has no nuclei, or one without a position. Export it again.")
    if named[0] and named[0].lower().endswith("m"):
        stated = open_pyramid(existing(options.image)).microns_per_pixel if options.image else None
        centres /= stated or microns * np.sqrt(abs(np.linalg.det(frame)))
        origin += "" if stated else ", in µm by the data's own scale (GeoJSON, in pixels, is more exact)"
    return transformed(centres, frame[:2]), origin


def _outlined(ids: pd.Index, owners: Array, vertices: Array, frame: Array, microns: float, path: Path) -> Nuclei:
    if not np.isfinite(vertices).all():
        raise BadInputError("BAD_NUCLEI", f"{path} has a vertex that is no number. Export it again.")
    vertices = transformed(vertices, frame[:2])
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    if (sizes < 3).any():  # points, as a counting tool leaves
        centres = np.column_stack([np.bincount(owners, along) / sizes for along in vertices.T])
        return Nuclei(ids, centres, np.full(len(ids), USUAL_RADIUS / microns), None, f"read from {path.name}")
    shapes = shapely.polygons(shapely.linearrings(vertices[order], indices=owners[order]))
    centres = shapely.get_coordinates(shapely.centroid(shapes))
    return Nuclei(ids, centres, np.sqrt(shapely.area(shapes) / np.pi), shapes, f"read from {path.name}")


def compact_outline(item: dict[str, Any]) -> Any:
    """Each outline becomes an array as it is parsed; as lists of floats it takes ten times the memory."""
    if item.get("type") == "MultiPolygon":
        return max((np.array(rings[0], float) for rings in item["coordinates"]), key=len)
    if item.get("type") == "Point":
        return np.array([item["coordinates"]], float)
    return np.array(item["coordinates"][0], float) if item.get("type") == "Polygon" else item


def _geojson_rings(path: Path) -> tuple[pd.Index, list[Array]]:
    """QuPath's detections, with a cell's nucleus where it has one, or Space Ranger's nuclei."""
    with reading(path, "GeoJSON of nuclei", AttributeError), open_bytes(path) as file:
        features = list(features_in(json.load(file, object_hook=compact_outline)))
        features = [feature for feature in features if is_detection(feature)] or features
        rings = [feature.get("nucleusGeometry", feature["geometry"])[:, :2] for feature in features]
        stated = [(feature.get("properties") or {}).get("cell_id") for feature in features]
    if not rings:
        raise BadInputError("BAD_NUCLEI", f"{path} holds no nuclei. Export the detections as GeoJSON.")
    ids = pd.Index([f"cellid_{each:0>9}-1" if str(each).isdigit() else str(each) for each in stated])
    return ids if ids.is_unique and None not in stated else _numbered(len(rings)), rings


def _mask_centroids(path: Path) -> pd.DataFrame:
    pyramid = open_pyramid(path, keep=True)
    width, height = pyramid.sizes[0]
    check_claim(width * height / 10, path)

    def band(top: int, bottom: int) -> Array:
        return pyramid.read(0, (0, top, width, min(bottom, height)), 1, [0])[..., 0]

    is_mask = len(pyramid.names) == 1 and band(0, 1).dtype.kind in "iu"
    table = label_centroids(band, width, height) if is_mask else pd.DataFrame()
    if len(table) < 2 or table["pixels"].sum() > 0.9 * width * height:
        raise BadInputError(
            "BAD_NUCLEI",
            f"{path} is no mask, with a whole number for each nucleus and 0 between them. To count the nuclei in a "
            f"scan, give it as --image, with --nuclei {FROM_IMAGE}.",
        )
    return table


def label_centroids(band: Any, width: int, height: int) -> pd.DataFrame:
    """Each label's x, y and pixels. `band(top, bottom)` gives those rows of the mask."""
    step, sums = max(1, BAND_PIXELS // width), []
    for top in range(0, height, step):
        labels = band(top, top + step)
        *_, y, x = filled = np.nonzero(labels)
        sums.append(pd.DataFrame({"x": x + 0.5, "y": y + top + 0.5, "pixels": 1}).groupby(labels[filled]).sum())
    totals = pd.concat(sums).groupby(level=0).sum()
    return totals.assign(x=totals["x"] / totals["pixels"], y=totals["y"] / totals["pixels"])
