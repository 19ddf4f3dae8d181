"""Background as the instrument measured it: in spots off the tissue, and on negative probes."""

import numpy as np
from scipy.optimize import nnls

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.layout import SpotGraph
from littoral_models.numerics.arrays import Array

FEWEST_SPOTS = 30
MOST_SHARE = 0.4


def measured_background(spots: Spots, depths: Array, sections: int) -> Array:
    """Sections × (ambient, bleeding). All the RNA of a spot off the tissue came from elsewhere, so its depth is
    regressed on the mean depth under the tissue and on that of its neighbours."""
    shares = np.zeros((sections, 2), np.float32)
    if spots.in_tissue is None or spots.in_tissue.all():
        return shares
    nearby = SpotGraph(spots.sections, sections, spots.positions).nearby((depths * spots.in_tissue)[:, None])[:, 0]
    for section in range(sections):
        under, off = ((spots.sections == section) & (spots.in_tissue == side) for side in (True, False))
        if min(under.sum(), off.sum()) >= FEWEST_SPOTS:
            # Tissue that the image analysis missed lies among these spots, so the deepest are capped.
            seen = np.minimum(depths[off], np.quantile(depths[off], 0.95))
            shares[section] = nnls(np.c_[np.full(len(seen), depths[under].mean()), nearby[off]], seen)[0]
    return np.minimum(shares, MOST_SHARE)


def probe_background(spots: Spots, depths: Array, sections: int) -> Array:
    """For each section, one negative probe's counts over all genes' counts; NaN where it has none."""
    if spots.negative_probes is None:
        return np.full(sections, np.nan)
    known = np.isfinite(spots.negative_probes)
    probes, genes = (
        np.bincount(spots.sections[known], each[known], sections) for each in (spots.negative_probes, depths)
    )
    return np.asarray(np.where(genes > 0, probes / np.maximum(genes, 1), np.nan))
