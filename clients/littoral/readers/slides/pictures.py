"""Pictures in the positions' frame, put together from channels and fields of view that each have their own."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image as Pillow

from littoral.errors import BadInputError
from littoral.readers.files import some
from littoral.readers.slides.pyramids import Pyramid
from littoral.store.dataset import Array, Stain
from littoral.store.pixels import transformed

USUAL_CHANNELS = 4
# Under full strength, so that overlapping stains do not saturate.
TINTS = {
    "blue": (0.15, 0.3, 1),
    "green": (0, 0.55, 0),
    "magenta": (0.7, 0, 0.5),
    "yellow": (0.6, 0.5, 0),
    "red": (0.8, 0.05, 0),
    "cyan": (0, 0.5, 0.5),
}
CONTRAST = 0.02, 0.998  # the quantiles that become black and full brightness
COARSER = 1.5  # a pyramid's level may be this much coarser than what is drawn, which spares reading the next


@dataclass(frozen=True)
class Field:
    """One file's part of a channel: one of its channels, or its red, green and blue."""

    pyramid: Pyramid
    channels: Sequence[int]
    frame: Array  # 3 × 3, from its finest pixels to positions

    @property
    def pixel(self) -> float:
        """Its side, in the positions' unit."""
        return math.sqrt(abs(np.linalg.det(self.frame)))

    @property
    def box(self) -> Array:
        return mapped_box([0, 0, *self.pyramid.sizes[0]], self.frame)

    def holds(self, positions: Array) -> Array:
        pixels = transformed(positions, np.linalg.inv(self.frame)[:2])
        return np.asarray(((pixels >= 0) & (pixels <= self.pyramid.sizes[0])).all(axis=1))

    def sampled(self, box: Array, step: float, coarser: float = COARSER) -> tuple[Pillow.Image, Array] | None:
        """A box of its finest pixels, at about `step` of them to one. Also the map from the result to positions."""
        sizes = np.array(self.pyramid.sizes)
        steps = sizes[0] / sizes
        level = max([0, *np.flatnonzero(steps[:, 0] <= step * coarser)])
        left, top = np.floor(box[:2] / steps[level]).clip(0, sizes[level]).astype(int).tolist()
        right, bottom = np.ceil(box[2:] / steps[level]).clip(0, sizes[level]).astype(int).tolist()
        if right <= left or bottom <= top:
            return None
        # Without a fitting level, each pixel is the mean of a few that are spread over it.
        factor = max(1, int(step * coarser / steps[level, 0]))
        averaged = factor if factor < 4 else 2
        stride = factor // averaged
        pixels = self.pyramid.read(level, (left, top, right, bottom), stride, self.channels)
        picture = Pillow.fromarray(as_bytes(pixels) if len(self.channels) == 3 else pixels[..., 0].astype(np.float32))
        scale, start = steps[level] * stride * averaged, steps[level] * np.subtract([left, top], (stride - 1) / 2)
        frame = self.frame @ [[scale[0], 0, start[0]], [0, scale[1], start[1]], [0, 0, 1]]
        return picture.reduce(averaged) if averaged > 1 else picture, frame


@dataclass(frozen=True)
class Channel:
    name: str
    fields: Sequence[Field]

    @property
    def is_colour(self) -> bool:
        return len(self.fields[0].channels) == 3

    def holds(self, positions: Array) -> Array:
        return np.asarray(np.any([field.holds(positions) for field in self.fields], axis=0))


@dataclass(frozen=True)
class Picture:
    """One colour image, or channels of fluorescence, of which the first stains nuclei."""

    name: str
    channels: Sequence[Channel]
    is_usual: bool = True  # otherwise it is drawn only when it is named


def picture_of(name: str, parts: Iterable[tuple[Pyramid, Array]]) -> Picture:
    """Each part is a field of view, with the map from its pixels to positions."""
    fields: dict[str, list[Field]] = {}
    for pyramid, frame in parts:
        for at, own in enumerate([name] if pyramid.is_colour else pyramid.names):
            channel = name if len(pyramid.names) == 1 else f"{name} {own}" if own.isdigit() else own
            fields.setdefault(channel, []).append(Field(pyramid, (0, 1, 2) if pyramid.is_colour else (at,), frame))
    return Picture(name, [Channel(channel, own) for channel, own in fields.items()])


def chosen(pictures: Sequence[Picture], names: str) -> list[Picture]:
    """Names are of pictures, or of channels, which then make one picture together."""
    whole = {picture.name.casefold(): picture for picture in pictures}
    channels = {each.name.casefold(): each for picture in pictures[::-1] for each in picture.channels}
    found, mixed = [], []
    for name in filter(None, map(str.strip, names.split(","))):
        if name.casefold() in channels and not channels[name.casefold()].is_colour:
            mixed.append(channels[name.casefold()])
        elif name.casefold() in whole:
            picture = whole[name.casefold()]
            found.append(Picture(picture.name, picture.channels[:USUAL_CHANNELS]))
        else:
            raise BadInputError("UNKNOWN_NAME", f"There is no image or stain named {name!r}. {on_offer(pictures)}")
    if not 0 < len(found) + len(mixed) <= len(TINTS):
        raise BadInputError("BAD_OPTION", f"--stains takes from 1 to {len(TINTS)} names. {on_offer(pictures)}")
    return [Picture(", ".join(each.name for each in mixed), mixed)] * bool(mixed) + found


def on_offer(pictures: Sequence[Picture]) -> str:
    listed = (
        each.name + f" ({', '.join(channel.name for channel in each.channels)})" * (len(each.channels) > 1)
        for each in pictures
    )
    return f"The files have: {some(listed) or 'no image that can be placed'}."


def mapped_box(box: Sequence[float] | Array, frame: Array) -> Array:
    corners = transformed(np.asarray(box, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]], frame[:2])
    return np.asarray(np.r_[corners.min(axis=0), corners.max(axis=0)])


def drawn(picture: Picture, box: Array, side: int) -> Stain | None:
    """What it shows of a box of positions, at most `side` pixels long. None if it shows nothing there."""
    boxes = np.array([field.box for channel in picture.channels for field in channel.fields])
    box = np.r_[np.maximum(box[:2], boxes[:, :2].min(axis=0)), np.minimum(box[2:], boxes[:, 2:].max(axis=0))]
    if ((extent := box[2:] - box[:2]) <= 0).any():
        return None
    step = max(extent.max() / side, min(channel.fields[0].pixel for channel in picture.channels))
    size = np.maximum(1, np.rint(extent / step)).astype(int)
    frame = np.array([[extent[0] / size[0], 0, box[0]], [0, extent[1] / size[1], box[1]], [0, 0, 1]])
    if picture.channels[0].is_colour:
        canvas, is_covered = _stitched(picture.channels[0], frame, size)
        if is_covered.any() and np.median(np.asarray(canvas)[::7, ::7][is_covered[::7, ::7]]) > 127:
            canvas.paste("white", mask=Pillow.fromarray(~is_covered))  # glass is bright in H&E
        key = picture.name
    else:
        canvas, key = _blended(picture.channels, frame, size)
    encoded = io.BytesIO()
    canvas.save(encoded, "JPEG", quality=85)
    return Stain(picture.name, key, np.frombuffer(encoded.getvalue(), np.uint8), tuple(box.tolist()))


def _blended(channels: Sequence[Channel], frame: Array, size: Array) -> tuple[Pillow.Image, str]:
    tints = dict(list(TINTS.items())[: len(channels)]) if len(channels) > 1 else {"white": (1, 1, 1)}
    total = np.zeros((size[1], size[0], 3), np.uint16)
    for channel, tint in zip(channels, tints.values(), strict=True):
        canvas, is_covered = _stitched(channel, frame, size)
        values = np.nan_to_num(np.asarray(canvas))
        dark, bright = contrast(values[::3, ::3][is_covered[::3, ::3]])
        levels = ((values - dark) * np.float32(255 / (bright - dark))).clip(0, 255).astype(np.uint8)
        total += np.rint(255 * np.linspace(0, 1, 256)[:, None] ** 0.8 * tint).astype(np.uint8).take(levels, axis=0)
    key = ", ".join(f"{channel.name} ({tint})" for channel, tint in zip(channels, tints, strict=True))
    return Pillow.fromarray(total.clip(max=255).astype(np.uint8)), key


def contrast(values: Array) -> tuple[float, float]:
    """Zeros are mostly what lay outside every field of view."""
    dark, bright = np.quantile(values[values > 0], CONTRAST).tolist() if (values > 0).any() else (0, 1)
    return (dark, bright) if bright > dark else (0, bright)


def _stitched(channel: Channel, frame: Array, size: Array) -> tuple[Pillow.Image, Array]:
    """`frame` maps the canvas's pixels to positions. Also returns which of them a field covers."""
    canvas, covered = (Pillow.new(mode, tuple(size.tolist())) for mode in ("RGB" if channel.is_colour else "F", "L"))
    for field in channel.fields:
        own = mapped_box(field.box, np.linalg.inv(frame))
        (left, top), (right, bottom) = np.clip([np.floor(own[:2]), np.ceil(own[2:])], 0, size).astype(int).tolist()
        wanted = mapped_box([left, top, right, bottom], np.linalg.inv(field.frame) @ frame)
        if right <= left or bottom <= top or not (part := field.sampled(wanted, frame[0, 0] / field.pixel)):
            continue
        to_part = np.linalg.inv(part[1]) @ frame @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
        warp = (right - left, bottom - top), Pillow.Transform.AFFINE, to_part[:2].ravel().tolist()
        mask = Pillow.new("L", part[0].size, 255).transform(*warp)
        canvas.paste(part[0].transform(*warp, Pillow.Resampling.BILINEAR), (left, top), mask.convert("1"))
        covered.paste(255, (left, top), mask)
    return canvas, np.asarray(covered) > 0


def as_bytes(pixels: Array) -> Array:
    if pixels.dtype == np.uint16:
        pixels = pixels >> 8
    elif pixels.dtype.kind == "f":
        pixels = (np.nan_to_num(pixels) * (255 if np.nanmax(pixels) <= 1 else 1)).round().clip(0, 255)
    return np.ascontiguousarray(pixels, dtype=np.uint8)
