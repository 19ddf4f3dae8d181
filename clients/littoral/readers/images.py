"""A section's picture, and the patch of histology under each spot."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow

from littoral.errors import BadInputError
from littoral.readers import image_fit
from littoral.readers.files import check_claim, check_limit, existing, extension, optional, reading
from littoral.readers.options import ReadOptions
from littoral.readers.originals import Files
from littoral.readers.scales import neighbour_distances
from littoral.readers.slides.pictures import Picture, as_bytes, picture_of
from littoral.readers.slides.pyramids import COLOUR_MODES, IMAGE, TIFFS, open_picture, open_pyramid
from littoral.store.dataset import Array, Dataset, Image

PATCH_SIDE = 26
PICTURE_SIDE = 2000
FEWEST_PIXELS_ACROSS = 2.5
MOST_PATCHES = 250_000
BAND_PIXELS = 2**25
USUAL_SIDES = {"lowres": 600, "hires": 2000}
SHARE_INSIDE, SMALLEST_REACH = 0.98, 0.3


@dataclass(frozen=True)
class Scan:
    """A picture that came with the data: a file or an array, and its pixels in one unit of the coordinates."""

    source: Any
    scale: float
    full_size: tuple[float, float] | None = None  # of the image that the coordinates refer to
    other_scales: tuple[float, ...] = ()  # it may be another of the run's images, under this one's name
    usual_side: int | None = None  # of the image that `scale` was stated for
    is_stated: bool = False  # by the user, so that pale tissue is not taken for glass


def scans_of(images: Mapping[str, Any], factors: Mapping[str, float]) -> list[Scan]:
    """Space Ranger's pictures, the sharpest first."""
    scales = {size: factors.get(f"tissue_{size}_scalef") for size in dict.fromkeys(["hires", "lowres", *images])}
    stated = tuple(filter(None, scales.values()))
    return [
        Scan(images[size], scale, None, stated, USUAL_SIDES.get(size))
        for size, scale in scales.items()
        if scale and size in images
    ]


def with_images(dataset: Dataset, own: dict[str, list[Scan]], options: ReadOptions, may_swap: bool = False) -> Dataset:
    """Adds each section's first usable picture. A bad one is a note, unless the user named it.

    `may_swap` is for positions whose order of x and y only a convention gives.
    """
    if options.skip_images or not (options.image or any(own.values())):
        return dataset
    if dataset.positions is None or (options.image and len(dataset.sections) > 1):
        if not options.image:
            return dataset
        raise BadInputError(
            "BAD_IMAGE", "An image needs one section with coordinates. For several, use a sample sheet."
        )
    if options.image and dataset.platform in ("xenium", "merscope") and not (options.image_scale or any(own.values())):
        raise BadInputError(
            "BAD_IMAGE",
            f"The positions are in µm, not in the pixels of {options.image}. Give its --alignment, as Xenium "
            "Explorer saves it, or its pixels in one µm with --image-scale if it lies as the instrument's frame does.",
        )
    notes, sections, patches = list(dataset.notes), list(dataset.sections), None
    is_tissue = np.broadcast_to(dataset.rows.get("in_tissue", True), len(dataset.rows))
    is_tissue = is_tissue | ~is_tissue.any()
    for at, section in enumerate(sections):
        rows = np.flatnonzero(dataset.rows["section"].cat.codes == at)
        positions, scans = np.asarray(dataset.positions)[rows], own.get(section.name, [])
        diameter = section.spot_diameter
        if options.image and not diameter and len(spacings := neighbour_distances(positions)):
            diameter = float(np.median(spacings))
        tissue = positions[np.isfinite(positions).all(axis=1) & is_tissue[rows]]
        loaded, is_swapped = _first_to_fit(options, scans, tissue, diameter, may_swap, notes)
        if loaded is None:
            continue
        if is_swapped:
            notes.append(f"The coordinates of {section.name} had y first, as its image shows. They were swapped.")
            dataset, positions = _swapped(dataset, rows), positions[:, ::-1]
        picture, scale, files = loaded
        sections[at] = replace(section, image=_drawable(picture, scale), originals=files)
        if diameter and (reason := _why_no_patches(picture, diameter * scale, len(dataset.rows))):
            if options.image and len(dataset.rows) <= MOST_PATCHES:
                raise BadInputError("BAD_IMAGE", f"{options.image} gives no histology: {reason}. Supply the H&E scan.")
            notes.append(f"The image of {section.name} is drawn but gives no histology: {reason}.")
        elif diameter:
            if patches is None:
                patches = np.zeros((len(dataset.rows), PATCH_SIDE, PATCH_SIDE, 3), np.uint8)
            patches[rows] = _cut_patches(picture, positions * scale, diameter * scale)
    return replace(dataset, sections=tuple(sections), patches=patches, notes=tuple(notes))


def _first_to_fit(
    options: ReadOptions, own: list[Scan], tissue: Array, diameter: float | None, may_swap: bool, notes: list[str]
) -> tuple[tuple[Pillow.Image, float, Files] | None, bool]:
    """Also returns whether it fits only with x and y swapped, which takes a clean fit."""
    problems: list[BadInputError] = []
    for scan in [named_scan(options, own)] if options.image else own:
        for is_swapped in (False, True) if may_swap else (False,):
            try:
                asked = (
                    (tissue[:, ::-1], diameter, 2 * image_fit.USUAL_ON_GLASS) if is_swapped else (tissue, diameter, 1)
                )
                loaded = _load(scan, *asked)
            except BadInputError as error:
                problems.append(error)
            else:
                if not options.image and scan is not own[0]:
                    notes.append(f"Read without an image: {problems[0]}")
                return loaded, is_swapped
    if options.image:
        raise problems[0]
    notes += [f"Read without an image: {error}" for error in problems[:1]]
    return None, False


def _swapped(dataset: Dataset, rows: Array) -> Dataset:
    is_own = np.isin(np.arange(len(dataset.rows)), rows)[:, None]
    positions, drawn = np.asarray(dataset.positions), dataset.boundaries
    if drawn is not None:
        is_owned = np.repeat(is_own, np.diff(drawn.offsets), axis=0)
        drawn = replace(drawn, vertices=np.where(is_owned, drawn.vertices[:, ::-1], drawn.vertices))
    return replace(dataset, positions=np.where(is_own, positions[:, ::-1], positions), boundaries=drawn)


def named_scan(options: ReadOptions, own: list[Scan]) -> Scan:
    path = existing(str(options.image))
    full_size = None
    with optional([], "an image"):
        full_size = tuple(side / own[0].scale for side in _size_of(own[0].source)) if own else None
    if full_size is None:
        return Scan(path, options.image_scale or 1.0, is_stated=bool(options.image_scale))
    size = _size_of(path)
    for scale in [options.image_scale] if options.image_scale else [1.0, *(scan.scale for scan in own)]:
        if np.allclose(size, np.multiply(full_size, scale), rtol=0.02):
            return Scan(path, scale, (full_size[0], full_size[1]), is_stated=bool(options.image_scale))
    raise BadInputError(
        "BAD_IMAGE",
        f"The image {path} is {size[0]} × {size[1]} pixels, but the coordinates refer to one of about "
        f"{full_size[0]:.0f} × {full_size[1]:.0f}. Supply that scan, or give a resized copy's scale "
        "with --image-scale.",
    )


def _load(
    scan: Scan, positions: Array, diameter: float | None, most_on_glass: float
) -> tuple[Pillow.Image, float, Files]:
    """The picture, shrunk as far as the patches allow, and the scale that puts the spots on its tissue."""
    name = scan.source if isinstance(scan.source, Path) else "within the data"
    size, remedy = _size_of(scan.source), "Supply the scan that the coordinates refer to, or give --image-scale."
    is_usual = max(size) in USUAL_SIDES.values()
    resized = [scan.scale * max(size) / scan.usual_side] if scan.usual_side and is_usual else []
    scales = [each for each in (*resized, scan.scale, *scan.other_scales) if _lie_inside(positions * each, size)]
    reach = positions.max(axis=0, initial=0) * scan.scale
    is_vouched_for = scan.full_size is not None or scan.scale != 1
    is_too_large = not is_vouched_for and (reach < np.multiply(size, SMALLEST_REACH)).all()
    if is_too_large or not (scan.scale in scales or (scales and is_usual)):
        raise BadInputError(
            "BAD_IMAGE",
            f"The image {name} has the wrong size or scale: it is {size[0]} × {size[1]} pixels, and the spots reach "
            f"to {reach[0]:.0f}, {reach[1]:.0f}. {remedy}",
        )
    most = max(size) / PICTURE_SIDE
    if diameter and len(positions) <= MOST_PATCHES:
        most = min(most, diameter * scan.scale / PATCH_SIDE)
    with reading(name, IMAGE):
        picture, shrunk = _decode(scan.source, max(1, int(most)))
    glass = image_fit.glass_of(picture)
    shares = {each: image_fit.share_on(glass, positions * each / size) for each in scales}
    scale = next(each for each in scales if shares[each] <= min(shares.values()) + 0.05)
    places = positions * scale / size
    is_off = not scan.is_stated and image_fit.is_mostly_off(glass, places)
    if is_off or shares[scale] > most_on_glass or image_fit.fits_elsewhere(glass, places):
        raise BadInputError(
            "BAD_IMAGE",
            f"The image {name} does not fit: {shares[scale]:.0%} of the spots lie on bare glass, as if it were "
            f"turned, resized or of another section. {remedy}",
        )
    return picture, scale / shrunk, scan_files(scan.source, scale)


def scan_files(source: Any, scale: float) -> Files:
    """The scan at full size, in which nuclei may be counted."""
    name, frame = source.name if isinstance(source, Path) else "the data's image", np.diag([1 / scale, 1 / scale, 1])

    def pictures(_: list[str]) -> list[Picture]:
        pyramid = open_pyramid(source, keep=True)
        return [picture_of(name, [(replace(pyramid, is_colour=len(pyramid.names) in (3, 4)), frame)])]

    return Files(pictures)


def _lie_inside(pixels: Array, size: tuple[int, int]) -> bool:
    return bool(((pixels >= 0) & (pixels <= size)).all(axis=1).sum() >= max(1, SHARE_INSIDE * len(pixels)))


def _size_of(source: Any) -> tuple[int, int]:
    return open_pyramid(source).sizes[0] if isinstance(source, Path) else (source.shape[1], source.shape[0])


def _decode(source: Any, shrink: int) -> tuple[Pillow.Image, float]:
    if isinstance(source, Path) and extension(source) in TIFFS:
        return _decode_tiff(source, shrink)
    picture = open_picture(source) if isinstance(source, Path) else _from_array(np.asarray(source))
    width = picture.width
    picture.draft(None, (picture.width // shrink, picture.height // shrink))  # JPEG decodes at a half to an eighth
    check_limit("pixels decoded at once", picture.width * picture.height, source)
    drafted = round(width / picture.width)
    mode = "RGB" if picture.mode in COLOUR_MODES else "L"
    picture = picture if picture.mode == mode else picture.convert(mode)
    return picture.reduce(max(1, shrink // drafted)), drafted * max(1, shrink // drafted)


def _decode_tiff(path: Path, shrink: int) -> tuple[Pillow.Image, float]:
    """From the smallest pyramid level that is fine enough, one band of rows at a time."""
    pyramid = open_pyramid(path)
    check_claim(np.prod(pyramid.sizes[0], dtype=float), path)
    steps = [pyramid.sizes[0][0] / width for width, _ in pyramid.sizes]
    level = max(at for at, step in enumerate(steps) if step <= shrink * 1.01)
    (width, rows), factor = pyramid.sizes[level], max(1, int(shrink / steps[level]))
    check_limit("pixels decoded at once", width * rows / factor**2, path)
    height, channels = max(1, BAND_PIXELS // width // factor) * factor, range(3 if len(pyramid.names) in (3, 4) else 1)
    bands = [
        np.asarray(
            _from_array(pyramid.read(level, (0, top, width, min(top + height, rows)), 1, channels)).reduce(factor)
        )
        for top in range(0, rows, height)
    ]
    return Pillow.fromarray(np.concatenate(bands)), steps[level] * factor


def _from_array(pixels: Array) -> Pillow.Image:
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] in (3, 4) else pixels[..., 0]
    return Pillow.fromarray(as_bytes(pixels))


def _drawable(picture: Pillow.Image, scale: float) -> Image:
    shrink = max(1, int(np.ceil(max(picture.size) / PICTURE_SIDE)))
    return Image(np.asarray(picture.reduce(shrink).convert("RGB")), scale / shrink)


def _why_no_patches(picture: Pillow.Image, pixels_across: float, rows: int) -> str | None:
    if picture.mode != "RGB":
        return "it does not have the three colour channels of an H&E image"
    if pixels_across < FEWEST_PIXELS_ACROSS:
        return f"at this scale a spot is only {pixels_across:.1f} pixels across"
    return f"histology is read for at most {MOST_PATCHES:,} spots" if rows > MOST_PATCHES else None


def _cut_patches(picture: Pillow.Image, centres: Array, side: float) -> Array:
    """A spot that lies off the picture gets an all-zero patch, which means "no image"."""
    patches = np.zeros((len(centres), PATCH_SIDE, PATCH_SIDE, 3), np.uint8)
    boxes = np.hstack([centres - side / 2, centres + side / 2]).clip(0, picture.size * 2)
    for row in np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= side / 2).all(axis=1)):
        patch = picture.resize((PATCH_SIDE, PATCH_SIDE), Pillow.Resampling.BILINEAR, tuple(boxes[row]))
        patches[row] = np.asarray(patch)
    return patches
