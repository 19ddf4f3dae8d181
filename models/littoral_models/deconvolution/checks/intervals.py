"""How sure each answer is: equation 15 of docs/methods/deconvolution.md."""

import numpy as np
from scipy.special import ndtr

from littoral_models.numerics.arrays import Array

# The posterior takes the profiles as known, so a 90% interval is wider than its own. These are half-widths on the scale
# of arcsin √proportion: for each standard deviation of the posterior, for any state, and for an error in its level.
POSTERIOR, PROFILE, LEVEL = 2.2, 0.1, 0.5
Z_90 = 1.645


def angle(proportions: Array) -> Array:
    return np.asarray(np.arcsin(np.sqrt(proportions.clip(0, 1))))


def intervals(proportions: Array, variance: Array) -> tuple[Array, Array]:
    """Spots × states: the ends of the 90% interval. `variance` is that of each proportion's root."""
    reach = np.sqrt(POSTERIOR**2 * variance + PROFILE**2 + LEVEL**2 * proportions * (1 - proportions))
    low, high = (np.sin((angle(proportions) + side * reach).clip(0, np.pi / 2)) ** 2 for side in (-1, 1))
    return np.minimum(low, proportions), np.maximum(high, proportions)


def beyond_error(proportions: Array) -> Array:
    """The chance that each share is more than the profiles' error alone would give."""
    return np.asarray(ndtr(angle(proportions) * (Z_90 / PROFILE)))
