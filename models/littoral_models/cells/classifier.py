"""A mixture of profiles and a logistic regression. Equations 1 to 3 of docs/methods/cells.md."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from littoral_models.cells.calls import (
    KIND,
    PROFILES,
    Calls,
    distinct_types,
    empty_calls,
    explained_rows,
    model_arrays,
    record_calls,
)
from littoral_models.cells.evidence import NONE, Evidence, load_evidence
from littoral_models.cells.perceptron import Perceptron
from littoral_models.genes.importance import attribution_table
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import (
    Array,
    Arrays,
    Counts,
    Sparse,
    block_of,
    columns_for,
    gather,
    group_means,
    runs,
    shares_of,
)
from littoral_models.numerics.parallel import in_threads

DAMPING = 8.0  # counts above about this many add ever less evidence, as in a negative binomial
MIXTURE_STEPS = 6
BACKGROUND = 0.03  # the least share of a cell's counts that may be any gene
LEAST_SHARE = 0.03  # below this share of a cell's counts, a class is no less likely for having less
DEEP_CELL = 200  # beyond about this many counts, a cell's excess loss varies with its biology and not by chance
BLOCK_VALUES = 150_000  # so that a block's arrays stay in the processor's cache


def damped(counts: Array) -> Array:
    return np.asarray(DAMPING * np.log1p(counts / DAMPING))


def logged(counts: Array, depth: float) -> Array:
    return np.asarray(np.log1p(counts * (depth / np.maximum(counts.sum(axis=1, keepdims=True), 1))))


def mixture_shares(counts: Array, profiles: Array) -> Array:
    """Cells × profiles: the share of a cell's counts that each gave. Multiplicative updates, squared to go faster."""
    amounts: Array = np.ones((len(counts), len(profiles)), np.float32)
    transposed = np.ascontiguousarray(profiles.T)
    for step in range(MIXTURE_STEPS):
        ratios = amounts @ profiles
        gains = np.divide(counts, ratios, out=ratios) @ transposed + 1e-6
        amounts = shares_of(amounts * gains ** (2 if 0 < step < MIXTURE_STEPS - 1 else 1)) + 1e-12
    return amounts


@dataclass(frozen=True)
class ProfileClassifier:
    genes: tuple[str, ...]
    classes: tuple[str, ...]
    lineages: tuple[str, ...]
    profiles: Array  # classes × genes, of damped counts; rows sum to one
    background: Array  # genes
    regression: Perceptron
    evidence: Evidence | None
    centre: Array  # genes: the mean logged count
    axes: Array  # genes × latent
    depth: float  # the total that cells are scaled to
    mixture_weight: float
    most_excess_loss: float

    def read(self, counts: Array, measured: Array | None = None, *, judge: bool = False) -> tuple[Array, Array, Array]:
        """For dense cells over the genes: their centred features, logits and, to `judge` them, excess loss."""
        features, damped_counts = logged(counts, self.depth) - self.centre, damped(counts)
        profiles = (1 - BACKGROUND) * self.profiles + BACKGROUND * self.background
        if measured is not None:
            features, profiles = features * measured, shares_of(profiles * measured) + 1e-12
        parts = mixture_shares(damped_counts, profiles)
        logits = self.mixture_weight * np.log(parts + LEAST_SHARE) + self.regression.logits(features)
        return features, logits, _excess_loss(damped_counts, parts @ profiles) if judge else 0 * parts[:, 0]

    def call(
        self, counts: Counts, columns: Array | None = None, monitor: Monitor = SILENT, *, judge: bool = False
    ) -> Calls:
        calls, width = empty_calls(counts.shape[0], self.axes.shape[1]), len(self.genes)
        columns = np.arange(width) if columns is None else columns
        measured, places = None if (columns >= 0).all() else columns >= 0, columns_for(columns, counts.shape[1])
        used = np.flatnonzero((evidence.markers.any(axis=1) if (evidence := self.evidence) else False) & (columns >= 0))

        def fill(rows: slice) -> int:
            block, logits = block_of(counts, rows), np.empty((rows.stop - rows.start, len(self.classes)), np.float32)
            marked = np.empty((len(logits), len(used)), np.float32)
            for span in runs(0, len(logits), max(BLOCK_VALUES // width, 64)):
                dense = np.ascontiguousarray(gather(block, places, width + 1, span)[:, :-1])
                features, logits[span], excess_loss = self.read(dense, measured, judge=judge)
                calls.latent[rows][span], calls.totals[rows][span] = features @ self.axes, dense.sum(axis=1)
                calls.is_novel[rows][span] = excess_loss > self.most_excess_loss
                marked[span] = dense[:, used]
            chances, allowed = softmax(logits, axis=1), None
            if evidence:
                markers = evidence.markers[used]
                chances, allowed = evidence.weigh(marked, calls.totals[rows], calls.latent[rows], chances, markers)
            record_calls(calls, rows, chances, self.classes, self.lineages, allowed)
            return int(rows.stop)

        for done in in_threads(fill, runs(0, counts.shape[0])):
            monitor.report("Typing cells", done, counts.shape[0])
        return calls

    def centres(self, counts: Array, groups: Array) -> Array:
        """Each group of dense cells' mean place in the latent space."""
        return np.asarray((group_means(logged(counts, self.depth), groups) - self.centre) @ self.axes)

    def explain(self, sample: Sparse, calls: Calls, seed: int) -> pd.DataFrame:
        """The regression's slopes times its inputs: without hidden units, exactly its Shapley values."""
        rows, types = explained_rows(calls.best, seed), distinct_types(self.classes)
        above = logged(sample[rows].toarray(), self.depth) - self.centre
        parts = self.regression.slopes(above, calls.classes[rows]) * above
        return attribution_table(parts, above, calls.best[rows], types, self.genes, "cell_type")

    def to_arrays(self) -> Arrays:
        return {"evidence": np.array(NONE)} | model_arrays(self, PROFILES)

    @staticmethod
    def from_arrays(arrays: Arrays) -> "ProfileClassifier":
        stored = ModelArrays(arrays, KIND)
        genes, classes = (tuple(map(str, stored.text(name, None))) for name in ("genes", "classes"))
        if not genes or not classes:
            raise damaged_model("it has no genes or no types")
        axes = stored.numbers("axes", len(genes), None)
        return ProfileClassifier(
            genes,
            classes,
            tuple(map(str, stored.text("lineages", len(classes)))),
            stored.numbers("profiles", len(classes), len(genes), least=0),
            stored.numbers("background", len(genes), least=1e-20),
            Perceptron.from_arrays(stored, len(genes), len(classes)),
            load_evidence(stored, len(genes), len(classes), axes.shape[1]),
            stored.numbers("centre", len(genes)),
            axes,
            *(float(stored.numbers(name, least=0)) for name in ("depth", "mixture_weight", "most_excess_loss")),
        )


def _excess_loss(counts: Array, expected: Array) -> Array:
    """Equation 6: how far a cell's counts fall on genes that its best mixture makes rare."""
    totals, logs = np.maximum(counts.sum(axis=1), 1), np.log(expected)
    excess = np.einsum("ig,ig->i", expected, logs) - np.einsum("ig,ig->i", counts, logs) / totals
    return np.asarray(excess / np.sqrt(1 / totals + 1 / DEEP_CELL))
