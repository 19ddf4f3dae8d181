"""The level above which a cell is positive for a marker."""

from collections.abc import Iterable

import numpy as np

from littoral_models.numerics.arrays import Array

POSITIVE = "marker_positive"  # the matrix of cells × markers
STRETCH = 2.0  # gates are sought on the asinh of this many times the level
BINS, SMOOTHING = 64, np.array([1, 2, 3, 2, 1])
NOISE_WIDTHS = 3.0
# A marker's peak is its background if its bright side is this many times as wide as its dim side. A type that fills the
# tissue makes a round peak too, but then other markers follow it.
SKEWED, ROUND, FOLLOWED = 1.5, 0.75, 0.5
ONE_PEAK = 0.7  # a threshold explains 0.64 of the variance of a normal distribution, and 0.75 of a flat one


def positive_names(markers: Iterable[str]) -> list[str]:
    return [f"{marker}+" for marker in markers]


def find_gates(levels: Array) -> Array:
    """For each marker, Otsu's (1979) threshold. That would halve pure noise, so the gate stays above the noise."""
    logged = np.arcsinh(STRETCH * levels.astype(np.float64))
    scores = (logged - logged.mean(axis=0)) / (logged.std(axis=0) + 1e-9)
    explained = 1 - 1 / np.linalg.inv(scores.T @ scores / len(scores) + 1e-3 * np.eye(levels.shape[1])).diagonal()
    otsu, parted = np.array([*map(_otsu, logged.T)]).T
    noise = np.array([*map(_above_noise, levels.T, np.where(explained > FOLLOWED, SKEWED, ROUND))])
    # One peak that no other marker follows is all noise, its tail included.
    spread = 1.48 * np.median(np.abs(levels - np.median(levels, axis=0)), axis=0)
    tail = (np.median(levels, axis=0) + NOISE_WIDTHS * spread) * ((explained <= FOLLOWED) & (parted < ONE_PEAK))
    return np.asarray(np.max([np.sinh(otsu) / STRETCH, noise, tail], axis=0), np.float32)


def _otsu(values: Array) -> tuple[float, float]:
    """The threshold, and the share of the variance that it explains."""
    values, below = np.sort(values), np.arange(1, len(values))
    between = np.cumsum(values - values.mean())[:-1] ** 2 / (below * (len(values) - below))
    return float(values[between.argmax() :][:2].mean()), float(between.max() / (values.var() + 1e-30))


def _above_noise(values: Array, least_skew: float) -> float:
    """Zero if the peak is not the background."""
    values = np.minimum(values, np.quantile(values, 0.995))
    heights, edges = np.histogram(values, BINS)
    peak = edges[np.convolve(heights, SMOOTHING, "same").argmax() :][:2].mean()
    sides = values[values <= peak], values[values >= peak]
    dim, bright = (np.sqrt(np.sum((side - peak) ** 2) / max(len(side), 1)) for side in sides)
    return float(peak + NOISE_WIDTHS * dim) if bright >= least_skew * dim else 0.0
