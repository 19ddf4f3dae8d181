"""Gaussian mixtures with one shared covariance, small and quick enough to fit at every size.

Memberships are groups × rows, so that the sums over groups run along whole rows of memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from littoral_models.numerics.arrays import Array
from littoral_models.numerics.k_means import k_means, one_hot

ROUNDS, TOLERANCE = 30, 0.003


@dataclass(frozen=True)
class Discriminant:
    """Log-probabilities of groups, up to a constant, as a linear function of features."""

    weights: Array  # groups × features
    bias: Array

    def scores(self, features: Array) -> Array:
        return np.asarray(self.weights @ features.T + self.bias[:, None])


def soften(scores: Array) -> Array:
    """Softmax over groups. The floor keeps clear of denormal numbers, which are a hundred times slower."""
    shares = np.exp(np.maximum(scores - scores.max(axis=0), -30))
    return np.asarray(shares / shares.sum(axis=0))


def discriminant(
    features: Array, memberships: Array, moments: Array | None = None, ridge: float = 1e-4
) -> Discriminant:
    """Linear discriminant analysis, which is also a mixture's M step (equation 9).

    Pass `moments`, the features' mean outer product, to spare computing it. `ridge` is a share of the mean variance.
    """
    moments = _moments(features) if moments is None else moments
    sizes = memberships.sum(axis=1, dtype=np.float64) + 1e-3
    means = memberships @ features / sizes[:, None]
    within = moments - (means.T * sizes) @ means / len(features)
    within[np.diag_indices_from(within)] += ridge * np.trace(moments) / len(moments) + 1e-12
    weights = np.linalg.solve(within, means.T).T
    bias = np.log(sizes / len(features)) - (weights * means).sum(axis=1) / 2
    return Discriminant(weights.astype(np.float32), bias.astype(np.float32))


def merging_mixtures(
    features: Array, states: Array, most: int, ridge: float, rng: np.random.Generator
) -> Iterator[Discriminant]:
    """A mixture of each size from `most` down to 2, by merging two components at a time.

    Merging escapes the local optima in which a large zone is split and a small one lost. The pair merged is the one
    whose cells' `states` (rows × states) tell least about which of the two they lie in.
    """
    features = np.asfortranarray(features)
    moments, memberships = _moments(features), one_hot(k_means(features, most, rng), most)
    for _ in range(most - 1):
        for _ in range(ROUNDS):
            mixture = discriminant(features, memberships, moments, ridge)
            before, memberships = memberships, soften(mixture.scores(features))
            if np.abs(memberships - before).sum() < TOLERANCE * len(features):
                break
        yield mixture
        kept, merged = _most_alike(memberships @ states + 1e-3)
        memberships[kept] += memberships[merged]
        memberships = np.delete(memberships, merged, axis=0)


def _moments(features: Array) -> Array:
    precise = features.astype(np.float64)
    return np.asarray(precise.T @ precise / len(features))


def _most_alike(tallies: Array) -> tuple[int, int]:
    """Equation 10: the two rows of counts whose sum loses the least multinomial likelihood, for the root of their size.

    The plain loss would merge every small zone before two halves of a large one; the loss per cell would keep strays.
    """

    def negative_log_likelihood(table: Array) -> Array:
        return np.asarray(-(table * np.log(table / table.sum(axis=-1, keepdims=True))).sum(axis=-1))

    apart = negative_log_likelihood(tallies)
    sizes = tallies.sum(axis=1)
    loss = negative_log_likelihood(tallies[:, None] + tallies) - apart - apart[:, None]
    loss *= np.sqrt(1 / sizes + 1 / sizes[:, None])
    np.fill_diagonal(loss, np.inf)
    first, second = divmod(int(loss.argmin()), len(tallies))
    return first, second
