"""Any window of an image file, read by the tiles or rows that it touches."""

import io
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from littoral.readers.files import check_claim, check_limit, extension, open_bytes, reading
from littoral.store.dataset import Array

Window: TypeAlias = tuple[int, int, int, int]  # left, top, right, bottom
Piece: TypeAlias = tuple[int, int, Array]  # left, top, and height × width × channels
IMAGE = "a JPEG, PNG or TIFF image"
TIFFS = (".tif", ".tiff", ".btf", ".svs", ".qptiff")
PICTURES = (".jpg", ".jpeg", ".png", *TIFFS)
COLOUR_MODES = ("RGB", "RGBA", "P", "CMYK", "YCbCr")
BLOCK_SIDE = 4096
_LIFTING = threading.Lock()


@dataclass(frozen=True)
class Pyramid:
    """`read(level, window, stride, channels)` gives every stride-th pixel, as height × width × channels."""

    sizes: Sequence[tuple[int, int]]  # each level's width and height, the finest first
    names: Sequence[str]  # of its channels
    is_colour: bool
    read: Callable[[int, Window, int, Sequence[int]], Array]
    microns_per_pixel: float | None = None


def open_pyramid(source: Any, *, keep: bool = False) -> Pyramid:
    """A file, or an array of height × width × channels. `keep` holds on to a JPEG or PNG once it is decoded."""
    if not isinstance(source, Path):
        pixels = np.atleast_3d(source)
        names = [str(at) for at in range(pixels.shape[2])]
        return Pyramid([pixels.shape[1::-1]], names, len(names) in (3, 4), lambda _, *asked: _cut(pixels, *asked))
    with reading(source, IMAGE):
        return tiff_pyramid(source) if extension(source) in TIFFS else _decoded_pyramid(source, keep)


def _cut(pixels: Array, window: Window, stride: int, channels: Sequence[int]) -> Array:
    return pixels[window[1] : window[3] : stride, window[0] : window[2] : stride][..., list(channels)]


def _gathered(pieces: Iterable[Piece], window: Window, stride: int, channels: int, dtype: Any) -> Array:
    left, top, right, bottom = window
    whole = np.zeros((len(range(top, bottom, stride)), len(range(left, right, stride)), channels), dtype)
    for x, y, piece in pieces:
        row, column = max(0, -((top - y) // stride)), max(0, -((left - x) // stride))
        part = piece[top + row * stride - y : bottom - y : stride, left + column * stride - x : right - x : stride]
        whole[row : row + part.shape[0], column : column + part.shape[1]] = part
    return whole


def open_picture(path: Path) -> ImageFile:
    with open_bytes(path) as file:
        content = io.BytesIO(file.read(2**24 + 4 * path.stat().st_size))  # GEO gzips images
    kind = PngImageFile if content.getvalue().startswith(b"\x89PNG") else JpegImageFile
    # Pillow refuses real scans as bombs, by a limit that only a global can change; ours is checked instead.
    with _LIFTING:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            picture = kind(content)
        finally:
            Image.MAX_IMAGE_PIXELS = usual
    check_claim(picture.width * picture.height, path)
    return picture


def _decoded_pyramid(path: Path, keep: bool) -> Pyramid:
    """A JPEG decodes at a half to an eighth of its size, which serve as its levels."""
    first = open_picture(path)
    (width, height), is_colour = first.size, first.mode in COLOUR_MODES
    steps = [step for step in ((1, 2, 4, 8) if first.format == "JPEG" else (1,)) if step <= min(width, height)]
    sizes = [(-(-width // step), -(-height // step)) for step in steps]

    @lru_cache(maxsize=int(keep))
    def decoded(level: int) -> Array:
        with reading(path, IMAGE):
            picture = open_picture(path)
            picture.draft(None, (width // steps[level], height // steps[level]))
            check_limit("pixels decoded at once", picture.width * picture.height, path)
            return np.atleast_3d(np.asarray(picture.convert("RGB") if is_colour and picture.mode != "RGB" else picture))

    names = ["red", "green", "blue"] if is_colour else [path.stem]
    return Pyramid(sizes, names, is_colour, lambda level, *asked: _cut(decoded(level), *asked))


def tiff_pyramid(path: Path, *, alone: bool = False) -> Pyramid:
    """Of a stack in depth, the middle plane. `alone` ignores the other files that an OME header names."""
    import tifffile

    def opened(file: Any) -> Any:
        return tifffile.TiffFile(file, is_ome=False) if alone else tifffile.TiffFile(file)

    with open_bytes(path) as file, opened(file) as tiff:
        series, page = tiff.series[0], tiff.series[0].keyframe
        sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in series.levels]
        pages, samples, dtype = _channel_pages(series), page.samplesperpixel, series.dtype
        stated, microns = _ome_facts(page.description if page.is_ome else "")
    count = len(pages) * samples

    def read(level: int, window: Window, stride: int, channels: Sequence[int]) -> Array:
        parts = []
        with reading(path, IMAGE), open_bytes(path) as file, opened(file) as tiff:
            for at in dict.fromkeys(channel // samples for channel in channels):
                page = tiff.series[0].levels[level].pages[pages[at]]
                own = [channel % samples for channel in channels if channel // samples == at]
                is_planar = page.keyframe.planarconfig == 2 and samples > 1
                for plane, chosen in [(each, [0]) for each in own] if is_planar else [(0, own)]:
                    pieces = _page_pieces(page, file, plane, window, stride, path)
                    whole = _gathered(pieces, window, stride, 1 if is_planar else samples, dtype)
                    parts.append(whole if chosen == list(range(whole.shape[2])) else whole[..., chosen])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    names = stated if len(stated) == count and all(stated) else [str(at) for at in range(count)]
    return Pyramid(sizes, names, samples in (3, 4) and dtype == np.uint8, read, microns)


def _channel_pages(series: Any) -> list[int]:
    leading = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YXS"}
    places = tuple(size // 2 if axis == "Z" else 0 if axis == "T" else slice(None) for axis, size in leading.items())
    return list(np.arange(math.prod(leading.values())).reshape(tuple(leading.values()))[places].ravel().tolist())


def _ome_facts(description: str) -> tuple[list[str], float | None]:
    """The channels' names, and the pixel's size in µm."""
    pixels = ElementTree.fromstring(description).find(".//{*}Pixels") if description else None
    if pixels is None:
        return [], None
    unit = {"µm": 1, "um": 1, "nm": 1e-3, "mm": 1e3}.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
    microns = float(pixels.get("PhysicalSizeX", 0)) * unit
    return [channel.get("Name", "") for channel in pixels.findall("{*}Channel")], microns if microns > 0 else None


def tiff_channel_names(path: Path) -> list[str]:
    import tifffile

    with reading(path, IMAGE), tifffile.TiffFile(path, is_ome=False) as tiff:
        return _ome_facts(tiff.pages.first.description if tiff.pages.first.is_ome else "")[0]


def _page_pieces(page: Any, file: Any, plane: int, window: Window, stride: int, path: Path) -> Iterator[Piece]:
    key, (left, top, right, bottom) = page.keyframe, window
    width, height = key.imagewidth, key.imagelength
    wide, tall = (key.tilewidth, key.tilelength) if key.is_tiled else (width, min(key.rowsperstrip, height))
    across, down = -(-width // wide), -(-height // tall)
    if not key.is_tiled and key.compression == 1 and key.bitspersample == 8 * key.dtype.itemsize:
        # MERSCOPE's mosaic may be one strip of many gigabytes. Uncompressed, a row can be read alone.
        dtype, samples = key.dtype.newbyteorder(page.parent.byteorder), key.shaped[-1]
        size = samples * dtype.itemsize
        for y in range(top, bottom, stride):
            file.seek(page.dataoffsets[plane * down + y // tall] + (y % tall * width + left) * size)
            yield left, y, np.frombuffer(file.read((right - left) * size), dtype).reshape(1, right - left, samples)
        return
    check_limit("pixels decoded at once", wide * tall, path)
    check_claim(wide * tall, path)
    for row in sorted({y // tall for y in range(top, bottom, stride)}):
        for column in range(left // wide, -(-right // wide)):
            index = (plane * down + row) * across + column
            if page.databytecounts[index]:
                file.seek(page.dataoffsets[index])
                content = file.read(page.databytecounts[index])
                yield column * wide, row * tall, key.decode(content, index, jpegtables=page.jpegtables)[0][0]


def zarr_pyramid(levels: Sequence[Any], names: Sequence[str], is_colour: bool, path: Path) -> Pyramid:
    """Arrays of channels × height × width, perhaps with planes of depth after the channels."""

    def read(level: int, window: Window, stride: int, channels: Sequence[int]) -> Array:
        array, (left, top, right, bottom) = levels[level], window
        middle = [size // 2 for size in array.shape[1:-2]]
        tall, wide = (side * max(1, BLOCK_SIDE // side) for side in array.chunks[-2:])

        def pieces() -> Iterator[Piece]:
            for y in range(top - top % tall, bottom, tall):
                for x in range(left - left % wide, right, wide):
                    rows, columns = slice(max(y, top), min(y + tall, bottom)), slice(max(x, left), min(x + wide, right))
                    yield (
                        columns.start,
                        rows.start,
                        np.moveaxis(array.oindex[[*channels], *middle, rows, columns], 0, 2),
                    )

        with reading(path, "a SpatialData image"):
            check_limit("pixels decoded at once", math.prod(array.chunks), path)
            return _gathered(pieces(), window, stride, len(channels), array.dtype)

    return Pyramid([level.shape[:-3:-1] for level in levels], names, is_colour, read)
