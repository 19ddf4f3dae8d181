"""The genes that set a state apart."""

import numpy as np

from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array, shares_of


def usable_genes(sample: SpotSample) -> Array:
    return np.asarray(sample.eligible & (sample.expression > 0) & ~sample.immunoglobulins)


def enriched(sample: SpotSample, weights: Array) -> Array:
    """Profiles of the spots that each column weighs, relative to their sections', whose own genes mark no state."""
    both = (weights, sample.layout.section_means(weights))
    rich, usual = ((sample.counts.T @ (each / sample.depths[:, None])).T for each in both)
    return np.asarray(rich * sample.expression / (usual + TINY))


def telling_genes(profiles: Array, usable: Array, most: int) -> Array:
    """Profiles × positions of genes, best first."""
    shares = shares_of(profiles[:, usable])
    mean = shares.mean(axis=0)
    floor = np.median(mean) + TINY if usable.any() else 0
    merit = np.sqrt(shares) * np.log((shares + floor) / (mean + floor))
    return np.asarray(np.flatnonzero(usable)[np.argsort(-merit, axis=1, kind="stable")[:, :most]])
