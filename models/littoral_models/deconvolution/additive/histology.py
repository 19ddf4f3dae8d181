"""What a spot's picture says of its composition.

Nobody labels the cells, so the picture learns from the counts. A patch becomes the mean of many random features of
its stains' local texture, which adds up over cells as RNA does, and a ridge regression predicts each spot's
composition from all the other spots.
"""

import numpy as np
from scipy import ndimage

from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, runs, shares_of
from littoral_models.numerics.device import to_device, to_host, torch_device
from littoral_models.numerics.parallel import in_threads

FEATURES, FEATURE_GAIN, THRESHOLD_RANGE = 192, 0.5, 6.0
# The optical density of haematoxylin and eosin in red, green and blue (Ruifrok and Johnston, 2001).
STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11))
FEWEST_PICTURES, SCALING_PATCHES, PATCHES_AT_ONCE = 50, 200, 64
PENALTIES = np.geomspace(1e-4, 30, 12)
LEAST_KEPT = 0.2  # a picture may cut a state's expected share to this part, and never rule the state out


def picture_features(patches: Array, rows: Array, seed: int, monitor: Monitor) -> Array | None:
    """The given rows × features, NaN for a row that has no picture; None if too few have one."""
    shown = np.flatnonzero(patches.max(axis=(1, 2, 3))[rows])
    if len(shown) < FEWEST_PICTURES:
        return None
    # Chosen by brightness, so that the order of the rows does not matter.
    scaling = rows[shown][np.argsort(patches.sum(axis=(1, 2, 3), dtype=np.uint32)[rows[shown]])]
    rng, usual = (
        np.random.default_rng(seed),
        np.concatenate(_textures(patches[scaling[:: -(-len(shown) // SCALING_PATCHES)]])),
    )
    weights = FEATURE_GAIN * rng.standard_normal((usual.shape[1], FEATURES)) / (usual.std(axis=0)[:, None] + 1e-3)
    weights[-1] = 0
    weights[-1] = THRESHOLD_RANGE * (rng.random(FEATURES) - 0.5) - usual.mean(axis=0) @ weights
    layer, features = to_device(weights.astype(np.float32)), np.full((len(rows), FEATURES), np.nan, np.float32)

    def fill(span: slice) -> int:
        textures, own = to_device(_textures(patches[rows[shown[span]]])), shown[span]
        # One patch's activations fit in a processor's cache.
        for part in runs(0, len(own), len(own) if torch_device() else 1):
            features[own[part]] = to_host((textures[part] @ layer).clip(min=0).mean(axis=1))
        return int(span.stop)

    for done in in_threads(fill, runs(0, len(shown), PATCHES_AT_ONCE)):
        monitor.report("Reading the histology", done, len(shown))
    return features


def picture_expert(features: Array, own: Array, expected: Array) -> Array:
    """Spots × states: the log of the factor by which the picture changes the `expected` shares.

    `own` are the shares by the counts alone.
    """
    shown, expert = np.isfinite(features[:, 0]), np.zeros_like(expected)
    features, own, expected = features[shown], own[shown], expected[shown]
    known = np.c_[np.ones(len(expected)), expected[:, 1:]]

    def unexpected(values: Array) -> Array:
        slopes = np.linalg.solve(known.T @ known + 1e-6 * np.eye(known.shape[1]), known.T @ values)
        return np.asarray(values - known @ slopes)

    features, target = unexpected(features), unexpected(own)
    sizes, axes = np.linalg.eigh(features.T @ features)
    features = features @ axes
    squares, products = features**2, features.T @ target

    def left_out(penalty: float) -> Array:
        """The closed form of a regression that leaves each spot out in turn."""
        inverse = 1 / (sizes + penalty * sizes.mean() + 1e-6)
        leverage = (squares @ inverse)[:, None]
        return np.asarray((features @ (inverse[:, None] * products) - leverage * target) / (1 - leverage))

    best = min(map(left_out, PENALTIES), key=lambda guess: ((guess - target) ** 2).sum())
    expert[shown] = np.log(shares_of(np.maximum(expected + best, LEAST_KEPT * expected)) / expected)
    return expert


def _textures(patches: Array) -> Array:
    """Patches × every other pixel × (each stain there, and its mean, most and least nearby; then a constant)."""
    density = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)[patches]
    stains = np.moveaxis(density @ np.linalg.pinv(STAINS).astype(np.float32), -1, 0)
    filters = [
        (ndimage.uniform_filter, 3),
        (ndimage.uniform_filter, 5),
        (ndimage.maximum_filter, 3),
        (ndimage.minimum_filter, 3),
    ]
    layers = [stains, *(function(stains, side, axes=(2, 3)) for function, side in filters), np.ones_like(stains[:1])]
    return np.ascontiguousarray(np.moveaxis(np.concatenate(layers).reshape(11, len(patches), -1)[..., ::2], 0, -1))
