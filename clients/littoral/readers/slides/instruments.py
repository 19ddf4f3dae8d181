"""Where Xenium, MERSCOPE and CosMx keep their images, and how each lies under the cells."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.readers.features import STAIN
from littoral.readers.files import Bundle, entries, extension, optional, reading
from littoral.readers.slides.pictures import Channel, Field, Picture, picture_of
from littoral.readers.slides.pyramids import (
    IMAGE,
    PICTURES,
    TIFFS,
    Pyramid,
    open_pyramid,
    tiff_channel_names,
    tiff_pyramid,
)
from littoral.readers.tables import numbers_of, read_grids
from littoral.store.dataset import Array, Section
from littoral.store.pixels import square, transformed

MORPHOLOGY = "morphology"
SHARE_COVERED = 0.5
JUDGED_FIELDS, MOST_GZIPPED_BYTES = 3, 2**26
_XENIUM_SINGLE = ("morphology_focus.ome.tif", "morphology_mip.ome.tif", "morphology.ome.tif")
_XENIUM_ALIGNED = {"H&E": "he_image", "immunofluorescence": "if_image"}
_COSMX_PLACES = ["CenterX_local_px", "CenterY_local_px", "CenterX_global_px", "CenterY_global_px"]


def read_alignment(path: Path) -> Array:
    """Xenium Explorer's matrix, from an image's pixels to the instrument's."""
    with reading(path, "a matrix of three columns"):
        rows = [numbers_of(pd.Series([*filter(None, row)])) for row in next(iter(read_grids(path).values()), [])]
    matrix = np.array([row.to_numpy(float) for row in rows if len(row) == 3 and row.notna().all()])
    is_affine = len(matrix) == 2 or (len(matrix) == 3 and np.allclose(matrix[2], [0, 0, 1]))
    if not is_affine or not np.isfinite(matrix).all() or abs(np.linalg.det(matrix[:2, :2])) < 1e-12:
        raise BadInputError(
            "BAD_ALIGNMENT",
            f"{path} is no alignment. Expected three rows of three numbers, the last 0,0,1, that map the image's "
            "pixels to the instrument's. Xenium Explorer saves this as the alignment matrix.",
        )
    return square(matrix[:2])


def _seekable(path: Path) -> Path:
    if path.suffix == ".gz" and path.stat().st_size > MOST_GZIPPED_BYTES:
        raise BadInputError("BAD_IMAGE", f"{path} is gzipped, so it cannot be read by tiles. Unpack it first.")
    return path


def aligned_picture(name: str, image: Path, alignment: Path, to_positions: Array) -> Picture:
    pyramid = open_pyramid(_seekable(image), keep=True)
    if name == "H&E" and len(pyramid.names) == 3:  # some converters save the colours as three channels
        pyramid = replace(pyramid, is_colour=True)
    return picture_of(name, [(pyramid, to_positions @ read_alignment(alignment))])


def covering(picture: Picture, positions: Array, source: object, least: float = SHARE_COVERED) -> Picture:
    probes = positions[:: 1 + len(positions) // 2000]
    if (share := picture.channels[0].holds(probes[np.isfinite(probes).all(axis=1)]).mean()) < least:
        raise BadInputError(
            "BAD_IMAGE",
            f"{source} lies under {share:.0%} of the cells, as if it were cropped, resized or of another section. "
            "Supply the original, or give it as --image with its --alignment.",
        )
    return picture


def xenium_pictures(bundle: Bundle, microns: float, positions: Array, notes: list[str]) -> list[Picture]:
    """`microns` is the side of the instrument's pixel."""
    found = []
    with optional(notes, "the morphology image"):
        folder = bundle.find("morphology_focus")
        if files := [path for path in entries(folder) if extension(path) in TIFFS] if folder else []:
            found.append(covering(_xenium_channels(files, microns), positions, folder))
        elif path := bundle.find(*_XENIUM_SINGLE):
            pyramid = open_pyramid(_seekable(path))
            frame = np.diag([pyramid.microns_per_pixel or microns] * 2 + [1])
            found.append(covering(picture_of("DAPI", [(pyramid, frame)]), positions, path))
    for name, ending in _XENIUM_ALIGNED.items():
        if path := bundle.find(f"{ending}.ome.tif", f"{ending}.ome.tiff"):
            with optional(notes, f"the {name} image"):
                alignment = bundle.need(f"the alignment of {path.name}", f"{ending}alignment.csv")
                picture = aligned_picture(name, path, alignment, np.diag([microns, microns, 1]))
                found.append(covering(picture, positions, path, 0.01))
    return found


def _xenium_channels(files: list[Path], microns: float) -> Picture:
    """Each channel is a numbered file, whose header names them all."""
    channels = []
    for at, path in enumerate(files):
        number = int(found[0]) if (found := re.search(r"\d{4}", path.name)) else at
        with reading(path, IMAGE):
            pyramid, stated = tiff_pyramid(path, alone=True), tiff_channel_names(path)
        name = stated[number] if number < len(stated) else ""
        name = name or ("DAPI" if number == 0 else re.sub(r"^ch\d+_", "", path.name.split(".")[0]))
        channels.append(
            Channel(name, [Field(pyramid, (0,), np.diag([pyramid.microns_per_pixel or microns] * 2 + [1]))])
        )
    return Picture(MORPHOLOGY, channels)


def merscope_pictures(bundle: Bundle, section: Section, positions: Array, notes: list[str]) -> list[Picture]:
    """Each stain's middle plane."""
    planes: dict[str, dict[int, Path]] = {}
    for path in (*entries(bundle.folder / "images"), *entries(bundle.folder)):
        is_own = bundle.alone or path.name.startswith(f"{bundle.prefix}_")
        if is_own and (found := re.search(r"mosaic_(.+)_z(\d+)\.tiff?$", path.name)):
            planes.setdefault(found[1], {})[int(found[2])] = path
    if planes and not section.to_pixels:
        notes.append("Read without the mosaics: micron_to_mosaic_pixel_transform.csv, which places them, is missing.")
    channels: list[Channel] = []
    for name in sorted(planes, key=lambda name: (not STAIN.match(name), name != "PolyT", name)):
        path = planes[name][sorted(planes[name])[len(planes[name]) // 2]]
        with optional(notes, f"the {name} mosaic"), reading(path, IMAGE):
            if section.to_pixels:
                picture = picture_of(name, [(open_pyramid(_seekable(path)), np.linalg.inv(square(section.to_pixels)))])
                channels += covering(picture, positions, path).channels
    return [Picture(MORPHOLOGY, channels)] if channels else []


def cosmx_pictures(bundle: Bundle, rows: pd.DataFrame, notes: list[str]) -> list[Picture]:
    """A file for each field of view, placed by its own cells' local and global positions."""
    found: list[Picture] = []
    for name, folder in (("composite", "CellComposite"), (MORPHOLOGY, "Morphology2D")):
        places = [bundle.folder / folder, *sorted(bundle.folder.glob(f"*/{folder}"))] if bundle.alone else []
        files = {
            int(number[-1]): path
            for place in places
            for path in entries(place)
            if extension(path) in PICTURES and (number := re.findall(r"_F(?:OV)?(\d+)", path.name))
        }
        with optional(notes, f"the images of {folder}"), reading(bundle.folder / folder, "images of CosMx's fields"):
            if parts := list(_cosmx_fields(files, rows)) if files else []:
                picture = picture_of(name, parts)
                # The instrument's five channels end with the nuclear stain.
                order = [4, 0, 1, 2, 3] if len(picture.channels) == 5 else range(len(picture.channels))
                # Beside the composites, which are quick, these would add minutes.
                found.append(Picture(name, [picture.channels[at] for at in order], is_usual=not found))
    return found


def _cosmx_fields(files: dict[int, Path], rows: pd.DataFrame) -> Iterator[tuple[Pyramid, Array]]:
    """Exports differ in whether local y runs up or down, and do not say. Cells lie where the image is bright."""
    places = rows[_COSMX_PLACES].astype(float).set_axis(rows["fov"].astype(int)).dropna()
    spread = (places - places.groupby(level=0).transform("mean")).to_numpy()
    signs = np.where((spread[:, :2] * spread[:, 2:]).sum(axis=0) < 0, -1, 1)
    fields = {number: own.to_numpy() for number, own in places.groupby(level=0) if number in files}
    pyramids = {number: open_pyramid(files[number]) for number in fields}

    def from_pixels(number: int, is_flipped: bool) -> Array:
        """To local positions."""
        return np.array([[1, 0, 0], [0, -1, pyramids[number].sizes[0][1]], [0, 0, 1]]) if is_flipped else np.eye(3)

    usual, brightness = bool(signs[1] > 0), np.zeros(2)
    for number in sorted(fields, key=lambda number: -len(fields[number]))[:JUDGED_FIELDS]:
        pyramid = pyramids[number]
        stride = 1 + pyramid.sizes[-1][0] // 600
        pixels = pyramid.read(len(pyramid.sizes) - 1, (0, 0, *pyramid.sizes[-1]), stride, range(len(pyramid.names)))
        grey = (pixels / (pixels.mean(axis=(0, 1)) + 1e-9)).sum(axis=2)
        for is_flipped in (False, True):
            shares = transformed(fields[number][:, :2], from_pixels(number, is_flipped)[:2]) / pyramid.sizes[0]
            x, y = (shares.clip(0, 0.9999) * grey.shape[::-1]).astype(int).T
            brightness[int(is_flipped)] += grey[y, x].sum()
    is_flipped = usual if brightness[int(not usual)] <= 1.05 * brightness[int(usual)] else not usual
    for number, own in fields.items():
        x, y = np.median(own[:, 2:] - signs * own[:, :2], axis=0)
        yield pyramids[number], [[signs[0], 0, x], [0, signs[1], y], [0, 0, 1]] @ from_pixels(number, is_flipped)
