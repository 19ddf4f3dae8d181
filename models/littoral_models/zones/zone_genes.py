"""The genes that set each zone apart from the rest of the tissue."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from littoral_models.genes.expression import gene_moments
from littoral_models.genes.projection import log_expression, median_depth
from littoral_models.numerics.arrays import Array, Sparse, group_means, indicator, sample_rows
from littoral_models.numerics.spatial import section_rows

HIGH_GENES, LOW_GENES = 15, 5
CELLS_COMPARED = 1500  # of each zone
# The weight of the comparison across strata. It decides only for a zone that has its strata to itself.
ACROSS_STRATA = 0.01


def rows_to_compare(labels: Array, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    samples = [sample_rows(rows, CELLS_COMPARED, rng) for rows in section_rows(labels)]
    return np.sort(np.concatenate([np.zeros(0, np.intp), *samples]))


def zone_genes(
    counts: Sparse, labels: Array, strata: Array, names: Sequence[str], genes: Sequence[str], intensities: bool = False
) -> pd.DataFrame:
    """Equation 21 of docs/methods/zones.md: each zone's standardised difference from the others, within strata."""
    logged = log_expression(counts, 0 if intensities else median_depth(counts))
    members, present = indicator(labels, len(names)).toarray(), np.unique(labels)
    strata = np.unique(strata, return_inverse=True)[1]
    within = members - group_means(members.T, strata)[strata].T
    contrasts = (within + ACROSS_STRATA * (members - members.mean(axis=1, keepdims=True)))[present]
    differences = (logged.T @ contrasts.T).T / np.maximum((contrasts * members[present]).sum(axis=1), 1e-6)[:, None]
    effects = differences / np.sqrt(gene_moments(logged)[1] + 1e-12)
    order = np.argsort(-effects, axis=1, kind="stable")
    leading = np.c_[order[:, :HIGH_GENES], order[:, HIGH_GENES:][:, ::-1][:, :LOW_GENES]]
    zone, rank = np.indices(leading.shape).reshape(2, -1)
    effect = effects[zone, leading.ravel()]
    return pd.DataFrame(
        {
            "zone": np.asarray(names)[present[zone]],
            "gene": np.asarray(genes)[leading.ravel()],
            "rank": rank + 1,
            "importance": np.abs(effect),
            "attribution": effect,
            "expression": np.where(effect > 0, "high", "low"),
        }
    )
