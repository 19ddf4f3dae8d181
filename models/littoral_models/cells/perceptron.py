"""A softmax regression with one hidden layer beside it, for labels whose borders are not straight."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import softmax

from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Array, Arrays, shares_of

HIDDEN, BATCH = 96, 256
EPOCHS, STEPS = 35, (600, 4000)
RATE, DECAY, MOMENTUM, MEMORY = 0.01, 0.5, 0.9, 0.99  # AdamW's
HELD_OUT, CHECKED_AT = 0.1, 0.7  # a share of the cells, and of the steps


@dataclass(frozen=True)
class Perceptron:
    """Without hidden units it is the regression alone."""

    weights: Array  # features × classes
    bias: Array
    inner: Array  # features × hidden units
    inner_bias: Array
    outer: Array  # hidden units × classes

    @staticmethod
    def linear(weights: Array, bias: Array) -> "Perceptron":
        arrays = weights, bias, weights[:, :0], bias[:0], weights[:0]
        return Perceptron(*(each.astype(np.float32) for each in arrays))

    def hidden(self, features: Array) -> Array:
        return np.asarray(np.maximum(features @ self.inner + self.inner_bias, 0))

    def logits(self, features: Array) -> Array:
        linear = features @ self.weights + self.bias
        return np.asarray(linear + self.hidden(features) @ self.outer if len(self.outer) else linear)

    def slopes(self, features: Array, classes: Array) -> Array:
        """Cells × features: the gradient of each cell's class's logit, less the mean logit's."""
        direct, outer = ((each - each.mean(axis=1, keepdims=True)).T[classes] for each in (self.weights, self.outer))
        return np.asarray(direct + ((self.hidden(features) > 0) * outer) @ self.inner.T)

    def to_arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_arrays(stored: ModelArrays, features: int, classes: int) -> "Perceptron":
        inner = stored.numbers("inner", features, None)
        return Perceptron(
            stored.numbers("weights", features, classes),
            stored.numbers("bias", classes),
            inner,
            stored.numbers("inner_bias", inner.shape[1]),
            stored.numbers("outer", inner.shape[1], classes),
        )


def fit_perceptron(
    features: Array, codes: Array, offsets: Array, noise: float, rng: np.random.Generator
) -> tuple[Perceptron, Array]:
    """Minimises the cross-entropy of `offsets` plus its logits by AdamW. Rare classes are drawn more often.

    `features` are centred, and get `noise` in their standard deviations. It can learn even random labels by heart, so
    some cells join late. Also returns whether each of those was right before it joined, and NaN for the others.
    """
    (cells, width), classes = features.shape, offsets.shape[1]
    spread = features.std(axis=0)
    spread += 0.1 * spread.mean() + 1e-6
    scaled, chances = (features / spread).astype(np.float32), np.bincount(codes)[codes] ** -0.5
    shapes = (width, classes), (classes,), (width, HIDDEN), (HIDDEN,), (HIDDEN, classes)
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    values, first, second = np.zeros((3, ends[-1]), np.float32)
    model = Perceptron(*(part.reshape(shape) for part, shape in zip(np.split(values, ends), shapes, strict=False)))
    model.inner[:] = rng.normal(0, width**-0.5, model.inner.shape)

    steps = int(np.clip(EPOCHS * cells // BATCH, *STEPS))
    jitter, is_held = noise * rng.standard_normal((8 * BATCH, width), np.float32), rng.random(cells) < HELD_OUT
    early, is_right = int(CHECKED_AT * steps), np.full(cells, np.nan)
    draws = ((early, chances * ~is_held), (steps - early, chances * (1 + 2 * is_held)))
    for step, rows in enumerate(
        np.concatenate([rng.choice(cells, (n, BATCH), p=shares_of(own)) for n, own in draws]), 1
    ):
        if step == early:
            is_right[is_held] = (offsets[is_held] + model.logits(scaled[is_held])).argmax(axis=1) == codes[is_held]
        inputs = scaled[rows] + jitter[(start := rng.integers(7 * BATCH)) : start + BATCH]
        hidden = model.hidden(inputs)
        errors = softmax(offsets[rows] + inputs @ model.weights + model.bias + hidden @ model.outer, axis=1)
        errors[np.arange(BATCH), codes[rows]] -= 1
        errors *= np.abs(errors) > 1e-9  # denormal numbers are slow
        back = errors @ model.outer.T * (hidden > 0)
        parts = inputs.T @ errors, errors.sum(axis=0), inputs.T @ back, back.sum(axis=0), hidden.T @ errors
        gradient = np.concatenate([part.ravel() for part in parts]) + 1e-12
        first += (1 - MOMENTUM) * (gradient - first)
        second += (1 - MEMORY) * (gradient**2 - second)
        rate = RATE * (1 - step / (steps + 1))
        values *= 1 - rate * DECAY
        values -= rate * (1 - MEMORY**step) ** 0.5 / (1 - MOMENTUM**step) * first / (np.sqrt(second) + 1e-6)
    return replace(model, weights=model.weights / spread[:, None], inner=model.inner / spread[:, None]), is_right
