"""How wide a neighbourhood should be, in hops: rounds of averaging over neighbours. Its radius grows as their root."""

import numpy as np
from scipy.spatial import cKDTree

from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import section_rows
from littoral_models.zones.settings import ZoneSettings

PROBES, TOUCHING, FARTHEST = 2000, 4, 512  # cells
MOST_HOPS = 200


def estimate_hops(features: Array, positions: Array, sections: Array, settings: ZoneSettings) -> float:
    """Equation 7: as wide as the noise calls for, and no wider than the pattern allows. It may be zero."""
    centred = np.r_[features - features.mean(axis=0), np.zeros_like(features[:1])]
    near = _nearest(positions, sections)
    probes = centred[near[:, 0]]
    covariances = np.array([np.einsum("ij,ij->j", probes, centred.take(rank, axis=0)) for rank in near.T], np.float64)
    # Features count by their correlation between touching cells, so that those without a pattern have no say.
    weights = np.maximum(covariances[1 : 1 + TOUCHING].mean(axis=0), 0) / (covariances[0] + 1e-12)
    by_rank = covariances @ weights
    shared = by_rank[1 : 1 + TOUCHING].mean() + 1e-12
    noise, patch = by_rank[0] / shared - 1, 1 + np.cumsum(by_rank[1:]).max() / shared
    return float(max(min(settings.hops_per_noise * noise, patch / settings.patch_per_hop - 1), 0))


def _nearest(positions: Array, sections: Array) -> Array:
    """Probes × ranks: each probe, and then its nearest cells. One past the last cell where a section has no more."""
    found = []
    for rows in section_rows(sections):
        probes = positions[rows[:: 1 + len(positions) // PROBES]]
        places = cKDTree(positions[rows], balanced_tree=False).query(probes, FARTHEST + 1)[1]
        found.append(np.r_[rows, len(positions)][places])
    return np.concatenate(found)


def hops_for(radius: float, step: float) -> float:
    """The hops that reach `radius` micrometres when one reaches `step`."""
    if not 0 < radius <= step * MOST_HOPS**0.5:
        raise InputError(
            "BAD_SCALE",
            f"A neighbourhood of {radius:g} µm is out of range: for cells this far apart it must be above 0 and at "
            f"most {step * MOST_HOPS**0.5:.0f} µm. Choose such a scale, use larger bins, or let it be estimated.",
        )
    return (radius / step) ** 2


def doubling(hops: int) -> list[int]:
    """The widths that a classifier sees: the cell itself, then 1, 2, 4, … up to the neighbourhood's."""
    return [0, *(2**power for power in range(max(hops, 4).bit_length()))]
