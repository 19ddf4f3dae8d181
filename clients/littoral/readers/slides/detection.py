"""Find nuclei as blobs of haematoxylin or of a nuclear dye, by differences of Gaussians at several sizes."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from littoral.store.dataset import Array

# In µm. A disc of radius r answers most to a Gaussian of r / √2, so these span nuclei about 4 to 16 µm across.
SIGMAS = 1.2 * 1.5 ** np.arange(6)
MARGIN_MICRONS = 4 * SIGMAS[-1]
# Ruifrok and Johnston's optical densities of haematoxylin and eosin, in red, green and blue.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
_UNMIXING = np.linalg.inv([*_STAINS, np.cross(*_STAINS)])[:, 0].astype(np.float32)
_DENSITY = -np.log10((np.arange(256, dtype=np.float32) + 8) / 263)
LEAST_CONTRAST = 0.02  # how far a blob stands above its surroundings, in optical density or decimal logs
NOISE_DEVIATIONS = 5
MOST_ELONGATION = 10  # of curvatures. A fibre or an edge is no blob.


def haematoxylin(colours: Array) -> Array:
    return np.asarray(np.maximum(_DENSITY[colours] @ _UNMIXING, 0))


def log_brightness(values: Array, dark: float, bright: float) -> Array:
    """Nuclei differ several-fold in brightness. The offset keeps the log from magnifying the background's noise."""
    return np.asarray(np.log10(np.maximum(values.astype(np.float32) - dark, 0) / max(bright - dark, 1e-9) + 0.2))


def find_blobs(signal: Array, microns_per_pixel: float, *, is_log: bool = False) -> Array:
    """A row of x, y and radius for each, in pixels."""
    if min(signal.shape) < 3:
        return np.empty((0, 3))
    sigmas, noise = SIGMAS / microns_per_pixel, NOISE_DEVIATIONS * _noise(signal)
    blurred = [ndimage.gaussian_filter(signal.astype(np.float32), sigmas[0], truncate=3)]
    for step in np.sqrt(np.diff(sigmas**2)):
        blurred.append(ndimage.gaussian_filter(blurred[-1], step, truncate=3))
    found = [
        _peaks(finer - coarser, max(LEAST_CONTRAST, noise * _gain(small, large)), np.sqrt(2 * small * large))
        for finer, coarser, small, large in zip(blurred, blurred[1:], sigmas, sigmas[1:], strict=False)
    ]
    blobs = np.concatenate(found)
    blobs = blobs[np.argsort(-blobs[:, 3], kind="stable"), :3]
    blobs = blobs[_apart(blobs, blurred[0])]
    return np.column_stack([blobs[:, :2], _half_widths(blobs, 10**signal if is_log else signal)])


def _half_widths(blobs: Array, signal: Array) -> Array:
    """Where the stain, averaged around each blob, has fallen halfway. The filters' own sizes are too coarse."""
    steps, turns = np.linspace(0, 1.5, 10), np.exp(2j * np.pi * np.arange(8) / 8)
    around = blobs[:, 2, None, None] * steps[:, None] * turns
    places = [blobs[:, 1, None, None] - 0.5 + around.imag, blobs[:, 0, None, None] - 0.5 + around.real]
    rings = np.median(ndimage.map_coordinates(signal, places, order=1, mode="nearest"), axis=2)
    shares = (rings - rings.min(axis=1, keepdims=True)) / (np.ptp(rings, axis=1, keepdims=True) + 1e-12)
    # The area under a profile that falls from 1 to 0 is its width at half height.
    return np.asarray(blobs[:, 2] * np.trapezoid(shares, steps, axis=1).clip(0.5, None))


def _noise(signal: Array) -> float:
    """The standard deviation of a pixel's own noise, from differences that cancel any smooth change."""
    return float(np.median(np.abs(np.diff(np.diff(signal, axis=0)[::3], axis=1))) / (2 * 0.6745))


def _gain(small: float, large: float) -> float:
    """What a difference of two Gaussians leaves of white noise."""
    return float(np.sqrt((1 / small**2 + 1 / large**2 - 4 / (small**2 + large**2)) / (4 * np.pi)))


def _peaks(response: Array, least: float, radius: float) -> Array:
    inner = response[1:-1, 1:-1]
    is_top = (inner > least) & (inner >= response[1:-1, 2:]) & (inner > response[1:-1, :-2])
    y, x = np.add(np.nonzero(is_top & (inner >= response[2:, 1:-1]) & (inner > response[:-2, 1:-1])), 1)
    top = response[y, x]
    xx, yy = response[y, x + 1] + response[y, x - 1] - 2 * top, response[y + 1, x] + response[y - 1, x] - 2 * top
    xy = (response[y + 1, x + 1] + response[y - 1, x - 1] - response[y + 1, x - 1] - response[y - 1, x + 1]) / 4
    is_round = (xx * yy - xy**2) * (MOST_ELONGATION + 1) ** 2 > MOST_ELONGATION * (xx + yy) ** 2
    return np.asarray(np.column_stack([x + 0.5, y + 0.5, np.full(len(x), radius), top])[is_round])


def _apart(blobs: Array, signal: Array) -> Array:
    """Strongest first, each blob removes the weaker ones of its own nucleus.

    Those are the ones that it covers, and those that it touches with no valley between, as at a long nucleus's tips.
    """
    pairs = KDTree(blobs[:, :2]).query_pairs(2 * blobs[:, 2].max(initial=0), output_type="ndarray")
    one, other = blobs[pairs[:, 0]], blobs[pairs[:, 1]]
    distances = np.hypot(*(one - other)[:, :2].T)
    x, y = np.moveaxis(np.linspace(one[:, :2], other[:, :2], 7).astype(int), 2, 0)
    valley = np.minimum(signal[y[0], x[0]], signal[y[-1], x[-1]]) - signal[y, x].min(axis=0)
    is_joined = (distances < one[:, 2] + other[:, 2]) & (valley < LEAST_CONTRAST)
    pairs = pairs[is_joined | (distances < np.maximum(one[:, 2], other[:, 2]))]
    is_kept = np.ones(len(blobs), bool)
    for stronger, weaker in pairs[np.argsort(pairs[:, 0], kind="stable")].tolist():
        if is_kept[stronger]:
            is_kept[weaker] = False
    return is_kept
