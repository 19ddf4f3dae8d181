"""H&E-like pictures of the cells that are truly in each spot.

A state only shifts the odds of a cell's looks, so a picture helps to tell states apart and never settles it.
"""

import numpy as np

from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, indicator

SIDE = 32
# How often the best possible classifier, given a cell's exact looks, names its state.
RECOGNISABLE = 0.65
# A cell's looks: nuclear radius, elongation, haematoxylin, cytoplasmic radius and eosin. Radii are shares of the side.
TYPICAL = np.array([0.055, 1.4, 0.9, 0.115, 0.45])
LOG_SPREAD = np.array([0.25, 0.25, 0.4, 0.2, 0.5])
# The optical density of each stain in red, green and blue (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)
MATRIX_EOSIN = 0.12
STAINING_SPREAD = 0.08
CAMERA_NOISE = 4.0
CELLS_AT_ONCE = 4096


def render_patches(cells: Array, side: int = SIDE, seed: int = 0, monitor: Monitor = SILENT) -> Array:
    """Spots × side × side × 3 (uint8) from spots × states of cell numbers. One seed gives one set of looks."""
    rng = np.random.default_rng(seed)
    centres, scatter = _state_looks(cells.shape[1], rng)
    patches = np.empty((len(cells), side, side, 3), np.uint8)
    step = max(1, CELLS_AT_ONCE // max(int(cells.sum(axis=1).mean()), 1))
    for start in range(0, len(cells), step):
        monitor.report("Drawing histology", start, len(cells))
        block = cells[start : start + step]
        spot, state = np.divmod(np.repeat(np.arange(block.size), block.ravel()), block.shape[1])
        standardised = (centres[state] + rng.normal(0, scatter, (len(state), len(TYPICAL)))) / np.hypot(1, scatter)
        drawn = _draw_cells(TYPICAL * np.exp(LOG_SPREAD * standardised), side, rng)
        stain = (indicator(spot, len(block)) @ drawn.reshape(-1, 2 * side**2)).reshape(-1, side, side, 2)
        stain[..., 1] += MATRIX_EOSIN
        stain *= rng.lognormal(0, STAINING_SPREAD, (len(block), 1, 1, 2))
        light = 245 * np.exp(-stain.reshape(-1, 2) @ STAINS).reshape(-1, side, side, 3)
        light += CAMERA_NOISE * rng.standard_normal(light.shape, np.float32)
        patches[start : start + step] = np.clip(light, 0, 255)
    return patches


def mosaic(patches: Array, grid: Array, most_pixels: int = 2000) -> tuple[Array, int]:
    """One section's patches laid at their (column, row) places, and the pixels that a place takes."""
    extent = grid.max(axis=0) + 1
    stride = min(int(np.ceil(extent.max() * patches.shape[1] / most_pixels)), patches.shape[1])
    small = patches[:, ::stride, ::stride]
    side = small.shape[1]
    tiles = np.full((extent[1], extent[0], side, side, 3), 245, np.uint8)
    tiles[grid[:, 1], grid[:, 0]] = small
    return tiles.transpose(0, 2, 1, 3, 4).reshape(extent[1] * side, extent[0] * side, 3), side


def _state_looks(states: int, rng: np.random.Generator) -> tuple[Array, float]:
    """Each state's mean looks, and the scatter around them that leaves cells just `RECOGNISABLE`."""
    centres = rng.standard_normal((states, len(TYPICAL)))
    state = np.arange(4000) % states
    noise = rng.standard_normal((len(state), len(TYPICAL)))
    low, high = 0.0, 20.0
    for _ in range(16):
        scatter = (low + high) / 2
        nearest = ((centres[state] + scatter * noise) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        low, high = (scatter, high) if (nearest == state).mean() > RECOGNISABLE else (low, scatter)
    return centres, high


def _draw_cells(looks: Array, side: int, rng: np.random.Generator) -> Array:
    """Cells × side × side × (haematoxylin, eosin): a soft-edged nucleus in its cytoplasm, anywhere in the patch."""
    nucleus, elongation, haematoxylin, body, eosin = looks.astype(np.float32).T[:, :, None, None]
    x, y, turn = rng.random((3, len(looks), 1, 1), np.float32)
    pixels = (np.arange(side, dtype=np.float32) + 0.5) / side
    across, down = pixels - (0.12 + 0.76 * x), pixels[:, None] - (0.12 + 0.76 * y)
    cosine, sine = np.cos(np.pi * turn), np.sin(np.pi * turn)
    distance = np.sqrt(
        (across * cosine + down * sine) ** 2 / elongation + (down * cosine - across * sine) ** 2 * elongation
    )
    in_nucleus, in_body = (np.clip((radius - distance) * side + 0.5, 0, 1) for radius in (nucleus, body))
    return np.stack([haematoxylin * in_nucleus, eosin * in_body * (1 - in_nucleus)], axis=-1)
