"""Spots' image patches at another size, and the picture of a spot that one state fills."""

import numpy as np

from littoral_models.deconvolution.model import PICTURE_SIDE
from littoral_models.numerics.arrays import Array, shares_of


def resized(patches: Array, side: int) -> Array:
    """Rows × any side × any side × 3 of bytes, to rows × side × side × 3 from 0 to 1, by averaging over areas."""
    edges = np.linspace(0, patches.shape[1], side + 1)
    covered = np.diff((edges[:, None] - np.arange(patches.shape[1])).clip(0, 1), axis=0)
    weights = shares_of(covered).astype(np.float32)
    return np.asarray(np.einsum("ai,bj,nijc->nabc", weights, weights / 255, patches, optimize=True))


def state_pictures(patches: Array, proportions: Array) -> Array | None:
    """States × side × side × RGB, by regressing the patches on the proportions; None if no spot has a picture."""
    shown = patches.any(axis=(1, 2, 3)) & np.isfinite(proportions).all(axis=1)
    if not shown.any():
        return None
    pixels, shares = resized(patches[shown], PICTURE_SIDE).reshape(shown.sum(), -1), proportions[shown]
    slopes = np.linalg.solve(shares.T @ shares + np.eye(shares.shape[1]), shares.T @ (pixels - pixels.mean(axis=0)))
    return np.asarray((pixels.mean(axis=0) + slopes).reshape(-1, PICTURE_SIDE, PICTURE_SIDE, 3), np.float32)
