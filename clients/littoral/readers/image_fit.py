"""Whether spots lie on a picture's tissue. Places are x and y as shares of the picture's sides."""

import numpy as np
from PIL import Image as Pillow

from littoral.readers.scales import neighbour_distances
from littoral.store.dataset import Array

GLASS_TOLERANCE = 15
# Shares of the spots. Their own image leaves under USUAL_ON_GLASS, unless the tissue has fat.
USUAL_ON_GLASS, MOST_ON_GLASS = 0.02, 0.15
# The share of glass just outside the spots, less that under them. A whole section on its own image has about 0.8.
CLEAR_OUTLINE, CLEARER = 0.55, 0.05


def glass_of(picture: Pillow.Image) -> Array:
    """Where a small copy of the picture is as bare as its background: bright for H&E, dark for fluorescence."""
    pixels = np.asarray(picture.reduce(1 + max(picture.size) // 200).convert("RGB"), float)
    level = pixels.max(axis=2) if np.median(pixels) < 50 else 255 - pixels.min(axis=2)
    is_bare = level < np.quantile(level, 0.1) + GLASS_TOLERANCE
    has_both = is_bare.mean() < 0.99 and np.quantile(level, 0.1) < 128
    return np.asarray(is_bare & has_both)


def share_on(glass: Array, places: Array) -> float:
    return float(glass[_pixels(glass, places)].mean())


def is_mostly_off(glass: Array, places: Array) -> bool:
    """Fat is as pale as glass, so a large share counts only where chance, or a turned picture, does as well."""
    turned = min(share_on(glass, each) for each in _turns(places))
    return bool(share_on(glass, places) > max(MOST_ON_GLASS, min(0.9 * glass.mean(), 3 * turned)))


def fits_elsewhere(glass: Array, places: Array) -> bool:
    """Whether the spots' outline is clearly the tissue's once they are moved or turned, as the next section's is."""
    if share_on(glass, places) < USUAL_ON_GLASS:
        return False
    from scipy.ndimage import distance_transform_edt
    from scipy.signal import fftconvolve

    reach = max(glass.shape) // 8
    padded, shifts = np.pad(glass.astype(float), reach, "edge"), np.hypot(*np.indices([2 * reach + 1] * 2) - reach)
    swapped = places[:, ::-1] * np.divide(glass.shape, glass.shape[::-1])
    stated = None
    for each in (*_turns(places), swapped):
        spots = np.zeros(glass.shape)
        np.add.at(spots, _pixels(glass, each), 1 / len(each))
        spacings, away = neighbour_distances(np.argwhere(spots)), distance_transform_edt(spots == 0)
        spacing = np.median(spacings) if len(spacings) else np.inf
        if not (rim := (away > 0.75 * spacing + 0.5) & (away <= 2 * spacing + 1.5)).any():
            return False
        under, outside = (fftconvolve(padded, mask[::-1, ::-1], "valid") for mask in (spots, rim / rim.sum()))
        outline, is_new = outside - under, stated is not None
        stated = stated or (under[reach, reach], outline[reach, reach])
        best = np.argmax(outline)
        is_clearer = outline.flat[best] > max(CLEAR_OUTLINE, stated[1] + CLEARER)
        is_cleaner = under.flat[best] < min(stated[0], MOST_ON_GLASS / 2)
        if is_clearer and is_cleaner and (is_new or shifts.flat[best] > spacing):
            return True
    return False


def _turns(places: Array) -> list[Array]:
    return [np.abs(flip - each) for each in (places, places[:, ::-1]) for flip in np.ndindex(2, 2)]


def _pixels(glass: Array, places: Array) -> tuple[Array, Array]:
    x, y = np.clip(places * glass.shape[::-1], 0, np.subtract(glass.shape[::-1], 1)).astype(int).T
    return y, x
