"""Zones from each cell's own expression and its surroundings: a softmax regression on averages at several widths.

Averaging blurs borders and rounds niches. The regression learns how far to trust each width, and so redraws them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Array, Arrays, Sparse, group_means, sample_rows
from littoral_models.numerics.k_means import one_hot
from littoral_models.zones.layout import MOST_LEAVES, averages
from littoral_models.zones.mixture import discriminant, soften
from littoral_models.zones.settings import ZoneSettings

PRIOR_CELLS = 0.5  # of each state, in each zone
EXAMPLES, MOST_SHUFFLES = 20_000, 8
ITERATIONS, PENALTY, WHITENING_FLOOR = 30, 1e-4, 0.02


@dataclass(frozen=True)
class Classifier:
    enrichment: Array  # states × zones
    directions: Array  # components × zones
    weights: Array  # widths × evidence × zones
    bias: Array

    def logits(self, features: Array, states: Array, average: Sparse, widths: list[int]) -> Array:
        """Equation 14, summed from the widest inwards (Horner's rule), so that only one column a zone is averaged."""
        evidence = _evidence(features, states, self.enrichment, self.directions)
        logits = evidence @ self.weights[-1]
        for place in range(len(widths) - 1, 0, -1):
            logits = averages(average, logits, [widths[place] - widths[place - 1]])[0]
            logits += evidence @ self.weights[place - 1]
        return np.asarray(logits + self.bias)

    def keeping(self, zones: Array) -> "Classifier":
        """For some of the zones. The others' evidence is still read."""
        return replace(self, weights=self.weights[:, :, zones], bias=self.bias[zones])

    def to_arrays(self, prefix: str) -> Arrays:
        return {prefix + name: values for name, values in vars(self).items()}

    @classmethod
    def from_arrays(
        cls, stored: ModelArrays, prefix: str, zones: int, states: Array, widths: list[int]
    ) -> "Classifier":
        enrichment = stored.numbers(prefix + "enrichment", len(states), range(zones, 2 * MOST_LEAVES), least=1e-30)
        return cls(
            enrichment,
            stored.numbers(prefix + "directions", states.shape[1], enrichment.shape[1]),
            stored.numbers(prefix + "weights", len(widths), 2 * enrichment.shape[1], zones),
            stored.numbers(prefix + "bias", zones),
        )


def fit_classifier(
    features: Array,
    states: Array,
    average: Sparse,
    widths: list[int],
    labels: Array,
    settings: ZoneSettings,
    rng: np.random.Generator,
) -> Classifier:
    """Equation 16. `states` holds the nodes' memberships, and `labels` counts from 0.

    In a share of the examples, cells are shuffled within their zones. There the labels are exactly right, so the
    regression learns how to find this tissue's shapes in its noise, and not the labels' own errors.
    """
    zones, nodes = int(labels.max()) + 1, np.arange(len(labels))
    members, overall = one_hot(labels, zones), np.maximum(states.mean(axis=0), 1e-9)[:, None]
    tallies = states.T @ members.T + PRIOR_CELLS * len(overall) * overall
    enrichment = tallies / tallies.sum(axis=0) / overall
    directions = discriminant(features, members, ridge=settings.ridge).weights.T
    evidence = _evidence(features, states, enrichment, directions)

    # Shuffling is faithful to the tissue only so far as its cells are independent within zones.
    share = settings.shuffle / design_effect(evidence[:, :zones], average, labels)
    observed = np.concatenate(averages(average, evidence, widths), axis=1)
    by_zone, source, inputs, wanted = np.argsort(labels, kind="stable"), nodes.copy(), [], []
    for _ in range(int(np.clip(EXAMPLES // len(labels), 1, MOST_SHUFFLES))):
        source[by_zone] = np.lexsort((rng.random(len(labels)), labels))
        rows = sample_rows(nodes, EXAMPLES, rng)
        shuffled = np.concatenate([each[rows] for each in averages(average, evidence[source], widths)], axis=1)
        inputs.append(np.where(rng.random((len(rows), 1)) < share, shuffled, observed[rows]))
        wanted.append(labels[rows])
    weights, bias = softmax_regression(np.concatenate(inputs), np.concatenate(wanted), zones)
    return Classifier(enrichment, directions, weights.reshape(len(widths), -1, zones), bias)


def _evidence(features: Array, states: Array, enrichment: Array, directions: Array) -> Array:
    """Equation 13. Two scores a zone: how common the cell's state is there, and one that sees shifts within states."""
    return np.concatenate([np.log(states @ enrichment), features @ directions], axis=1, dtype=np.float32)


def design_effect(scores: Array, average: Sparse, labels: Array) -> float:
    """Equation 15: one where zones are uniform inside; more where they hold gradients or patches of their own."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    residuals = scores - group_means(scores, labels)[labels]
    if_independent = (average.power(2) @ (residuals**2).sum(axis=1)).sum()
    return max(1.0, float(((average @ residuals) ** 2).sum() / (if_independent + 1e-12)))


def softmax_regression(inputs: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """The weights (inputs × classes) and biases. The inputs are highly correlated, so they are whitened first."""
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6
    inputs = (inputs - mean) / spread
    variances, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
    whitening = axes / np.sqrt(np.maximum(variances, 0) + WHITENING_FLOOR)
    white = np.concatenate([whitening.T @ inputs.T, np.ones((1, len(inputs)), np.float32)])
    wanted, examples = one_hot(labels, classes), np.arange(len(labels))

    def loss(flat: Array) -> tuple[float, Array]:
        chances = soften(flat.reshape(classes, -1).astype(np.float32) @ white)
        value = -np.log(chances[labels, examples]).mean(dtype=np.float64) + PENALTY * (flat @ flat) / 2
        return value, ((chances - wanted) @ white.T).ravel() / len(labels) + PENALTY * flat

    start = np.zeros(classes * len(white))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS}).x.reshape(classes, -1)
    weights = whitening @ found[:, :-1].T / spread[:, None]
    return weights.astype(np.float32), (found[:, -1] - mean @ weights).astype(np.float32)
