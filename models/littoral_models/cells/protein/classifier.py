"""A logistic regression on levels of protein, which can be frozen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from littoral_models.cells.calls import (
    INTENSITIES,
    KIND,
    Calls,
    distinct_types,
    empty_calls,
    explained_rows,
    model_arrays,
    record_calls,
)
from littoral_models.cells.groups import COMPONENTS
from littoral_models.cells.learning import logistic_regression
from littoral_models.cells.perceptron import Perceptron
from littoral_models.cells.protein.gates import find_gates
from littoral_models.cells.protein.staining import Staining, type_levels
from littoral_models.genes.expression import principal_axes
from littoral_models.genes.importance import attribution_table
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, block_of, group_means, indicator, runs
from littoral_models.numerics.parallel import in_threads

# Types differ among the brightest cells in one marker and among the dimmest in another, so each has three scales.
STRETCHES = np.array([1, 30, 1000], np.float32)
PENALTY, BALANCE = 2.0, 0.5  # a class's cells are weighed by its size to the power -BALANCE
DISTANCE_QUANTILE, DISTANCE_MARGIN = 0.999, 1.25
LEAST_SPREAD = 0.25


def stretched(levels: Array) -> Array:
    """Cells × (stretches × markers)."""
    return np.asarray(np.arcsinh(levels[:, None] * STRETCHES[:, None]).reshape(len(levels), -1))


@dataclass(frozen=True)
class IntensityClassifier:
    genes: tuple[str, ...]
    classes: tuple[str, ...]
    regression: Perceptron
    centre: Array  # the mean of the stretched levels
    axes: Array  # markers × latent, for the asinh of the levels
    levels: Array  # classes × markers: what another slide's staining is matched to
    usual: Array  # `Staining.usual`, of the slides that it learned from
    means: Array  # classes × markers, of the asinh of the levels
    spreads: Array
    gates: Array  # markers, as levels
    markers: Array  # markers × classes: a class that has any is given only to cells that are positive for one
    most_distance: float

    @property
    def lineages(self) -> tuple[str, ...]:
        return ("",) * len(self.classes)

    def features(self, levels: Array, measured: Array) -> Array:
        return np.asarray((stretched(levels) - self.centre) * np.tile(measured, len(STRETCHES)))

    def matched(self, staining: Staining) -> Staining:
        """Matching can confirm a wrong start, so it takes the one whose cells lie nearest to their types."""
        measured = staining.columns >= 0

        def classify(levels: Array) -> Array:
            return np.asarray(self.regression.logits(self.features(levels, measured)).argmax(axis=1))

        def misfit(start: Staining) -> float:
            levels = start.sample_levels
            departures = self.departures(np.arcsinh(levels), classify(levels)) * measured
            return float(np.median(np.linalg.norm(departures, axis=1)))

        return min(staining.starts(self.usual), key=misfit).matched(classify, self.levels)

    def departures(self, logged: Array, classes: Array) -> Array:
        """In standard deviations of each row's class."""
        return np.asarray((logged - self.means[classes]) / self.spreads[classes])

    def call(self, staining: Staining, gates: Array, monitor: Monitor = SILENT) -> tuple[Calls, Array]:
        """Also whether each cell is positive for each marker. `gates` has a row for each of the staining's batches."""
        cells, measured = staining.intensities.shape[0], staining.columns >= 0
        calls, is_positive = empty_calls(cells, self.axes.shape[1]), np.empty((cells, len(self.genes)), bool)
        markers = self.markers * measured[:, None]

        def fill(rows: slice) -> int:
            levels = staining.levels(block_of(staining.intensities, rows), rows)
            features, is_positive[rows] = self.features(levels, measured), levels > gates[staining.batches[rows]]
            allowed = (is_positive[rows] @ markers > 0) | ~markers.any(axis=0)
            chances = softmax(self.regression.logits(features), axis=1)
            record_calls(calls, rows, chances, self.classes, self.lineages, allowed)
            calls.latent[rows], calls.totals[rows] = features[:, : len(self.genes)] @ self.axes, 1
            departures = self.departures(np.arcsinh(levels), calls.classes[rows]) * measured
            calls.is_novel[rows] = np.linalg.norm(departures, axis=1) > self.most_distance
            return int(rows.stop)

        for done in in_threads(fill, runs(0, cells)):
            monitor.report("Typing cells", done, cells)
        return calls, is_positive

    def explain(self, staining: Staining, calls: Calls, seed: int) -> pd.DataFrame:
        """Each marker's part in the logit of the cell's type."""
        chosen, types = explained_rows(calls.best[staining.rows], seed), distinct_types(self.classes)
        rows, above = staining.rows[chosen], self.features(staining.sample_levels[chosen], staining.columns >= 0)
        parts = self.regression.slopes(above, calls.classes[rows]) * above
        parts, above = (each.reshape(len(rows), len(STRETCHES), -1).sum(axis=1) for each in (parts, above))
        return attribution_table(parts, above, calls.best[rows], types, self.genes, "cell_type")

    def to_arrays(self) -> Arrays:
        return model_arrays(self, INTENSITIES)

    @staticmethod
    def from_arrays(arrays: Arrays) -> "IntensityClassifier":
        stored = ModelArrays(arrays, KIND)
        genes, classes = (tuple(map(str, stored.text(name, None))) for name in ("genes", "classes"))
        if not genes or not classes:
            raise damaged_model("it has no markers or no types")
        if (usual := stored.numbers("usual", 3, len(genes)))[1].min() <= 0:
            raise damaged_model("usual holds impossible values")
        width, shape = len(STRETCHES) * len(genes), (len(classes), len(genes))
        return IntensityClassifier(
            genes,
            classes,
            Perceptron.from_arrays(stored, width, len(classes)),
            stored.numbers("centre", width),
            stored.numbers("axes", len(genes), None),
            stored.numbers("levels", *shape, least=0),
            usual,
            stored.numbers("means", *shape),
            stored.numbers("spreads", *shape, least=LEAST_SPREAD),
            stored.numbers("gates", len(genes)),
            stored.numbers("markers", *shape[::-1], least=0),
            float(stored.numbers("most_distance", least=0)),
        )


def components_of(levels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The principal components of the z-scored asinh of the levels, and the axes that give them from the asinh."""
    logged = np.arcsinh(levels)
    spread = np.where(logged.std(axis=0) > 1e-6, logged.std(axis=0), np.inf)
    axes = (principal_axes(logged / spread, COMPONENTS, rng)[1] / spread[:, None]).astype(np.float32)
    return (logged - logged.mean(axis=0)) @ axes, axes


def fit_intensity_classifier(
    levels: Array,
    codes: Array,
    genes: tuple[str, ...],
    classes: tuple[str, ...],
    usual: Array,
    rng: np.random.Generator,
) -> IntensityClassifier:
    """Every class has some cells."""
    features, logged, sizes = stretched(levels), np.arcsinh(levels), np.bincount(codes)
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    weights = sizes[codes] ** -BALANCE
    targets = indicator(codes, len(classes)).toarray().T * (weights / weights.mean()).astype(np.float32)[:, None]
    slopes, bias = logistic_regression((features - centre) / spread, targets, PENALTY)
    means = group_means(logged, codes)
    spreads = np.sqrt(group_means((logged - means[codes]) ** 2, codes) + LEAST_SPREAD**2)
    distances = np.linalg.norm((logged - means[codes]) / spreads[codes], axis=1)
    return IntensityClassifier(
        genes,
        classes,
        Perceptron.linear(slopes / spread[:, None], bias),
        centre,
        components_of(levels, rng)[1],
        type_levels(levels, codes, len(classes)),
        usual,
        means,
        spreads,
        find_gates(levels),
        np.zeros((len(genes), len(classes)), np.float32),
        DISTANCE_MARGIN * float(np.quantile(distances, DISTANCE_QUANTILE)),
    )
