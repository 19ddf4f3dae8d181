"""Groups of like cells, and their profiles."""

import numpy as np

from littoral_models.genes.expression import log_normalise, principal_axes, row_totals
from littoral_models.numerics.arrays import Array, Sparse, indicator, sample_rows, shares_of
from littoral_models.numerics.clustering import MOST_CLUSTERED, by_size, cluster, nearest_neighbours

COMPONENTS = 30
NEIGHBOURS = 15
# A profile starts from this many counts a gene, spread as in the average cell, so that no share is zero.
PRIOR_COUNTS = 0.1


def group_profiles(counts: Sparse, codes: Array, groups: int) -> tuple[Array, Array]:
    """Groups × genes, each row summing to one, and the counts behind each row.

    Deep cells are weighed down, or a few would dominate their group.
    """
    totals = np.maximum(row_totals(counts), 1)
    weights = np.minimum(1, np.median(totals) / totals)
    sums = (indicator(codes, groups).multiply(weights) @ counts).toarray().astype(np.float64)
    prior = PRIOR_COUNTS * (0.1 + counts.shape[1] * shares_of(sums.sum(axis=0)))
    return shares_of(sums + prior), np.maximum(sums.sum(axis=1), 1)


def find_groups(counts: Sparse, rng: np.random.Generator, resolution: float, most: int = MOST_CLUSTERED) -> Array:
    """Louvain communities in the principal components of log-normalised counts, numbered from the largest.

    Past `most` cells, the others join their nearest.
    """
    logged = log_normalise(counts, float(np.median(row_totals(counts)))).toarray()
    mean, axes = principal_axes(logged, COMPONENTS, rng)
    components, rows = logged @ axes - mean @ axes, sample_rows(np.arange(len(logged)), most, rng)
    codes = cluster(components[rows], rng, NEIGHBOURS, resolution)
    return by_size(
        codes if len(rows) == len(logged) else codes[nearest_neighbours(components[rows], 1, components)[:, 0]]
    )
