"""How well each spot is fitted, and which genes carry each state's estimate."""

import numpy as np

from littoral_models.numerics.arrays import Array
from littoral_models.numerics.device import DeviceArray, namespace

VARIATION = 0.25  # of a gene between spots of one composition, beyond Poisson
USUAL_DEPTH = 2000


def fit_quality(counts: DeviceArray, expected: DeviceArray, usual: DeviceArray) -> DeviceArray:
    """Spots × 2: the cosine of counts and expected counts, each gene scaled by its `usual` Poisson noise, and the
    share of counts that lie beyond what the states can give."""
    xp, scale = namespace(counts), 1 / (usual + 1e-9)
    products = [(one * other) @ scale for one, other in ((counts, expected), (counts, counts), (expected, expected))]
    # About three standard deviations, and never less than one count.
    excess = (counts - 2 * xp.sqrt(expected) - (1 + 3 * VARIATION) * expected - 1).clip(min=0)
    cosine = products[0] / (xp.sqrt(products[1]) * xp.sqrt(products[2]) + 1e-12)
    return xp.stack([cosine.clip(0, 1), excess.sum(axis=1) / counts.sum(axis=1).clip(min=1)], axis=1)


def gene_scales(profiles: Array) -> Array:
    """The inverse of each gene's noise, in a usual spot that is an even mixture."""
    mean = profiles.mean(axis=0, dtype=float) + 1e-12
    return np.asarray(1 / np.sqrt(mean + USUAL_DEPTH * (VARIATION * mean) ** 2))


def gene_contributions(profiles: Array) -> Array:
    """States × genes, rows summing to about one: each gene's part in the estimate that a state's own RNA gives."""
    scaled = profiles * gene_scales(profiles)
    return np.asarray(np.linalg.pinv(scaled, rtol=1e-3).T * scaled, np.float32)
