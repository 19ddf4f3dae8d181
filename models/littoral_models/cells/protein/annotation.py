"""Type cells by their intensities: from labelled cells, a frozen model, a marker list, or by clustering alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.cells.annotation import (
    NAMED_RESOLUTION,
    RESOLUTION,
    Annotation,
    Cells,
    Gating,
    TypedSample,
    missing_genes_note,
)
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.groups import NEIGHBOURS
from littoral_models.cells.naming import OWN_WEIGHT, Markers, numbered
from littoral_models.cells.novelty import FEWEST_IN_GROUP
from littoral_models.cells.perceptron import fit_perceptron
from littoral_models.cells.protein.classifier import IntensityClassifier, components_of, fit_intensity_classifier
from littoral_models.cells.protein.gates import find_gates
from littoral_models.cells.protein.staining import Staining, measure_staining
from littoral_models.cells.reference import Labelled
from littoral_models.cells.sample import MOST_CELLS, require_cells
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, blocks, group_means, masks_of, sample_rows
from littoral_models.numerics.clustering import cluster
from littoral_models.numerics.k_means import one_hot

SHUFFLES, LEAST_EXCESS = 5, 1.15
# Folds and debris glow in every channel, whereas no cell is positive for most markers of a real panel.
BRIGHT_SHARE, SMALLEST_PANEL = 0.8, 6
FOREIGN_DEPARTURE = 3.5  # in standard deviations of a reference type's cells
NOISE = 0.1
NOVELTY_CELLS, NOVELTY_RESOLUTION = 5000, 2.0


@dataclass(frozen=True)
class Stained:
    """Cells whose `counts` are intensities."""

    cells: Cells
    batches: Array
    # By a marker's position: the user's gate in each batch, in the data's own unit, or NaN.
    given_gates: Mapping[int, Array] = field(default_factory=dict)

    def staining(self, columns: Array, rng: np.random.Generator) -> Staining:
        require_cells(len(self.cells.candidates))
        return measure_staining(self.cells.counts, columns, self.batches, self.cells.candidates, rng)

    def names(self, columns: Array) -> tuple[str, ...]:
        return tuple(self.cells.genes[column] for column in columns)

    def gates(self, staining: Staining, found: Array) -> Array:
        """As levels, for each of the staining's batches: the user's, or else those found."""
        gates, own = np.tile(found, (len(staining.scales), 1)), staining.batches[staining.rows]
        for column, given in self.given_gates.items():
            for at in np.flatnonzero(staining.columns == column):
                levels = (given[self.batches[staining.rows]] - staining.floors[own, at]) / staining.scales[own, at]
                gates[own, at] = np.where(np.isnan(levels), found[at], levels)
        return gates


def bright_debris(tissue: Stained, seed: int = 0) -> Array:
    """Which cells stand a standard deviation above the mean in nearly every channel."""
    cells, found = tissue.cells, np.zeros(len(tissue.batches), bool)
    if len(cells.shared) < SMALLEST_PANEL:
        return found
    staining = tissue.staining(cells.shared, np.random.default_rng(seed))
    logged = np.arcsinh(staining.sample_levels)
    bright = np.sinh(logged.mean(axis=0) + logged.std(axis=0))
    for span, block in blocks(cells.counts):
        found[span] = (staining.levels(block, span) > bright).mean(axis=1) > BRIGHT_SHARE
    return found


def annotate_by_clustering(
    tissue: Stained, resolution: float | None = None, seed: int = 0, monitor: Monitor = SILENT
) -> Annotation:
    rng, resolution = np.random.default_rng(seed), resolution or RESOLUTION
    staining = tissue.staining(tissue.cells.shared, rng)
    levels = staining.sample_levels
    components = components_of(levels, rng)[0]
    if _vary_together(np.arcsinh(levels), rng):
        codes = cluster(components, rng, NEIGHBOURS, resolution, monitor=monitor)
        classes, stability = numbered(codes), _stability(components, codes, resolution, rng)
    else:
        codes, classes, stability = np.zeros(len(levels), np.intp), (UNKNOWN,), np.zeros(1)
    staining = staining.matched(lambda _: codes)
    classifier = _learn(tissue, staining, codes, classes, rng)
    return replace(_apply(tissue, staining.columns, classifier, seed, monitor), stability=stability)


def annotate_from_markers(
    tissue: Stained, markers: Markers, resolution: float | None = None, seed: int = 0, monitor: Monitor = SILENT
) -> Annotation:
    rng, lists = np.random.default_rng(seed), markers.usable(tissue.cells.shared).columns
    staining = tissue.staining(tissue.cells.shared, rng)
    members = masks_of(lists.values(), len(staining.columns)).astype(np.float32).T
    staining = staining.matched(lambda levels: _gated(levels, find_gates(levels), members, None))
    levels = staining.sample_levels
    clusters = cluster(components_of(levels, rng)[0], rng, NEIGHBOURS, resolution or NAMED_RESOLUTION, monitor=monitor)
    gates = tissue.gates(staining, find_gates(levels))[staining.batches[staining.rows]]
    used, codes = np.unique(_gated(levels, gates, members, clusters), return_inverse=True)
    classifier = _learn(tissue, staining, codes, tuple((*lists, UNKNOWN)[code] for code in used), rng)
    classifier = replace(classifier, markers=np.pad(members, ((0, 0), (0, 1)))[:, used])
    return replace(_apply(tissue, staining.columns, classifier, seed, monitor), unresolved=markers.unresolved())


def annotate_from_reference(
    tissue: Stained,
    reference: Stained,
    labelled: Labelled,
    columns: tuple[Array, Array],
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Annotation:
    """`columns` holds the shared markers' positions in the tissue, and in the reference."""
    rng, genes = np.random.default_rng(seed), tissue.names(columns[0])
    monitor.report("Learning the types")
    known, usual = _labelled_levels(reference, columns[1], labelled, rng)
    classifier = fit_intensity_classifier(known, labelled.codes, genes, labelled.types, usual, rng)
    staining = classifier.matched(tissue.staining(columns[0], rng))
    levels = staining.sample_levels[sample_rows(np.arange(len(staining.rows)), NOVELTY_CELLS, rng)]

    monitor.report("Looking for types that the reference lacks")
    groups = cluster(components_of(levels, rng)[0], rng, NEIGHBOURS, NOVELTY_RESOLUTION)
    called = classifier.regression.logits(classifier.features(levels, columns[0] >= 0)).argmax(axis=1)
    departures = np.abs(group_means(classifier.departures(np.arcsinh(levels), called), groups)).max(axis=1)
    if (is_foreign := ((departures > FOREIGN_DEPARTURE) & (np.bincount(groups) >= FEWEST_IN_GROUP))[groups]).any():
        new = len(labelled.types) + np.unique(groups[is_foreign], return_inverse=True)[1]
        classes = (*labelled.types, *[UNKNOWN] * len(set(new)))
        known, codes = np.r_[known, levels[is_foreign]], np.r_[labelled.codes, new]
        classifier = fit_intensity_classifier(known, codes, genes, classes, usual, rng)
    return _apply(tissue, staining.columns, classifier, seed, monitor)


def learn_labels(tissue: Stained, labelled: Labelled, seed: int = 0) -> tuple[IntensityClassifier, Array]:
    """A model of the cells' own labels; and whether it got each of the sample while that was held out, or NaN."""
    rng, columns, codes = np.random.default_rng(seed), tissue.cells.shared, labelled.codes
    levels, usual = _labelled_levels(tissue, columns, labelled, rng)
    model = fit_intensity_classifier(levels, codes, tissue.names(columns), labelled.types, usual, rng)
    offsets = np.zeros((len(codes), len(labelled.types)), np.float32)
    regression, is_right = fit_perceptron(model.features(levels, columns >= 0), codes, offsets, NOISE, rng)
    return replace(model, regression=regression), is_right


def annotate_with_model(
    tissue: Stained, classifier: IntensityClassifier, columns: Array, seed: int = 0, monitor: Monitor = SILENT
) -> Annotation:
    """`columns` gives the position of each of the model's markers, or -1."""
    notes = missing_genes_note(classifier.genes, columns)
    return replace(_apply(tissue, columns, classifier, seed, monitor), notes=notes, is_frozen=True)


def _labelled_levels(
    tissue: Stained, columns: Array, labelled: Labelled, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Also the usual staining."""
    staining = tissue.staining(columns, rng)
    matched = staining.matched(lambda _: labelled.every_code[staining.rows])
    return matched.levels_of(labelled.rows), matched.usual


def _learn(
    tissue: Stained, staining: Staining, codes: Array, classes: tuple[str, ...], rng: np.random.Generator
) -> IntensityClassifier:
    """From the labels of the staining's sample. The model keeps the usual batch's gates."""
    levels = staining.sample_levels
    rows = np.union1d(sample_rows(np.arange(len(codes)), MOST_CELLS, rng), np.unique(codes, return_index=True)[1])
    found = fit_intensity_classifier(
        levels[rows], codes[rows], tissue.names(staining.columns), classes, staining.usual, rng
    )
    return replace(found, gates=np.median(tissue.gates(staining, found.gates)[:-1], axis=0))


def _gated(levels: Array, gates: Array, members: Array, clusters: Array | None) -> Array:
    """Each cell's list among `members` (markers × lists), or one past the last.

    It needs most of the list's markers; or one, if its cluster's cells have half of them.
    """
    sizes = members.sum(axis=0)
    shown, scores = (levels > gates) @ members / sizes, np.arcsinh(levels / np.maximum(gates, 1e-3)) @ members
    allowed, scores = shown > 0.5, scores / np.sqrt(sizes)
    if clusters is not None:
        allowed |= (shown > 0) & (group_means(shown, clusters) >= 0.5)[clusters]
        scores = OWN_WEIGHT * scores + (1 - OWN_WEIGHT) * group_means(scores, clusters)[clusters]
    return np.where(allowed.any(axis=1), np.where(allowed, scores, -1).argmax(axis=1), len(sizes))


def _apply(tissue: Stained, columns: Array, classifier: IntensityClassifier, seed: int, monitor: Monitor) -> Annotation:
    """From the start, so that a fit and its frozen model agree."""
    staining = classifier.matched(tissue.staining(columns, np.random.default_rng(seed)))
    gates, measured = tissue.gates(staining, classifier.gates), staining.columns >= 0
    calls, is_positive = classifier.call(staining, gates, monitor)
    genes, places = tissue.names(staining.columns[measured]), np.full(tissue.batches.max() + 1, -1)
    places[tissue.batches] = staining.batches
    in_own_unit = (staining.floors + gates * staining.scales)[places][:, measured]
    logged = sparse.csr_matrix(np.arcsinh(staining.sample_levels[:, measured]))
    return Annotation(
        classifier.classes,
        classifier.lineages,
        calls,
        classifier.to_arrays(),
        TypedSample(logged, calls.best[staining.rows], genes),
        {"cell_type_attribution": classifier.explain(staining, calls, seed)},
        gating=Gating(pd.DataFrame(in_own_unit, columns=genes), is_positive[:, measured]),
    )


def _vary_together(values: Array, rng: np.random.Generator) -> bool:
    """Parallel analysis (Horn, 1965): the leading variance must pass that of markers shuffled among the cells."""
    values = values / (values.std(axis=0) + 1e-6)
    tables = (values, *(rng.permuted(values, axis=0) for _ in range(SHUFFLES)))
    real, *shuffled = (np.linalg.eigvalsh(np.atleast_2d(np.cov(each.T)))[-1] for each in tables)
    return bool(real > LEAST_EXCESS * max(shuffled))


def _stability(components: Array, codes: Array, resolution: float, rng: np.random.Generator) -> Array:
    """Each cluster's best overlap (Jaccard) with the clusters of a random half of the cells."""
    half = rng.random(len(codes)) < 0.5
    again = cluster(components[half], rng, NEIGHBOURS, resolution)
    shared = one_hot(codes[half], codes.max() + 1) @ one_hot(again, again.max() + 1).T
    return np.asarray((shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared)).max(axis=1))
