"""The frame of the section's full image, in which QuPath and Xenium Explorer write GeoJSON."""

from collections.abc import Sequence

import numpy as np

from littoral.store.dataset import Array, Section

XENIUM_MICRONS_PER_PIXEL = 0.2125


def pixel_affine(section: Section, platform: str) -> Array | None:
    """The 2 × 3 map from positions to pixels. None where positions are in µm or mm and the pixel's size is unknown."""
    if section.to_pixels:
        return np.reshape(section.to_pixels, (2, 3))
    if platform == "xenium" and section.microns_per_unit:
        return np.eye(2, 3) * section.microns_per_unit / XENIUM_MICRONS_PER_PIXEL
    return None if section.microns_per_unit in (1, 1000) else np.eye(2, 3)


def square(affine: Sequence[float] | Array) -> Array:
    """A 2 × 3 map as 3 × 3, which can be chained and inverted."""
    return np.vstack([np.reshape(affine, (2, 3)), [0, 0, 1]])


def transformed(positions: Array, affine: Array) -> Array:
    return np.asarray(positions @ affine[:, :2].T + affine[:, 2])
