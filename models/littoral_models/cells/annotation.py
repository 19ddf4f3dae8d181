"""Type every cell: from a reference, a frozen model, a marker list, or by clustering alone.

SPARROW's network, and so torch, is imported only for the published preset and for models that hold one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.atlas.lineages import lineages_of_profiles
from littoral_models.cells.calls import KIND, METHODS, PROFILES, UNKNOWN, Calls, Classifier, distinct_types
from littoral_models.cells.classifier import ProfileClassifier
from littoral_models.cells.groups import find_groups, group_profiles
from littoral_models.cells.learning import (
    DEFAULTS,
    ClassifierSettings,
    Examples,
    class_profiles,
    fit_classifier,
    follow_labels,
)
from littoral_models.cells.mixing import mixing_tables
from littoral_models.cells.naming import Markers, marker_evidence, name_counts, numbered, unmixed
from littoral_models.cells.reference import Labelled, Reference, discriminating_genes, redrawn
from littoral_models.cells.sample import MOST_CELLS, draw_sample, informative_genes, pilot_sample
from littoral_models.cells.separation import stable_clusters
from littoral_models.cells.spillover.model import without_foreign_genes
from littoral_models.cells.transfer import transfer_types
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.projection import median_depth
from littoral_models.model_files import ModelArrays
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, sample_rows, take

RESOLUTION = 0.8
# Clusters that will be named are cut finer: two of one type are joined again, but one of two types cannot be parted.
NAMED_RESOLUTION = 3.0
MODEL_GENES_NEEDED = 0.8
POOR_FIT = "doubtful", "the reference fits most cells poorly, as one of another tissue or species would"
# What was learned from the tissue needs no adapting to it.
OWN_CELLS = replace(DEFAULTS, adaptation_rounds=0, tumour_pooling=0)
# Markers name a rare type less surely than a reference does, so its rarity counts in full.
NAMED_CELLS = replace(OWN_CELLS, abundance_power=1)


@dataclass(frozen=True)
class Cells:
    counts: Counts
    genes: Sequence[str]
    candidates: Array  # the rows to learn from
    shared: Array  # the genes to learn from: every section measured them, and the user did not leave them out


@dataclass(frozen=True)
class TypedSample:
    """Some typed cells, from which to rank markers."""

    logged: Sparse
    codes: Array
    genes: Sequence[str]


@dataclass(frozen=True)
class Gating:
    gates: pd.DataFrame  # batches × markers, in the data's own unit
    is_positive: Array  # cells × markers


@dataclass(frozen=True)
class Annotation:
    classes: tuple[str, ...]
    lineages: tuple[str, ...]
    calls: Calls
    model: Arrays
    sample: TypedSample
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unresolved: dict[str, str] = field(default_factory=dict)  # types that are never called, and why
    stability: Array | None = None  # of each class, if they are clusters
    verdicts: dict[str, tuple[str, str]] = field(default_factory=dict)  # by type, or "" for all: a word, and why
    gating: Gating | None = None
    is_frozen: bool = False

    @property
    def types(self) -> tuple[str, ...]:
        return distinct_types(self.classes)

    @property
    def labels(self) -> Array:
        """Each cell's type by name, whatever its confidence."""
        is_withheld = self.calls.is_unsupported | (self.calls.is_novel & self.is_frozen)
        return np.where(is_withheld, UNKNOWN, np.array(self.types, object)[self.calls.best])


def annotate_from_reference(
    cells: Cells,
    reference: Reference,
    *,
    published: bool = False,
    seed: int = 0,
    monitor: Monitor = SILENT,
    settings: ClassifierSettings = DEFAULTS,
) -> Annotation:
    rng = np.random.default_rng(seed)
    reference = discriminating_genes(reference, pilot_sample(cells.counts, cells.candidates, rng))
    genes = tuple(cells.genes[column] for column in reference.columns)
    sample = draw_sample(cells.counts, cells.candidates, reference.columns, rng, monitor)
    if published:
        from littoral_models.cells.published import from_reference

        network, labels = from_reference(sample, genes, reference, seed, monitor), np.array(reference.types)
        found = _apply(cells.counts, network, reference.columns, sample, seed, monitor)
        tables = mixing_tables(network, sample, reference.counts, labels[reference.codes], rng)
        return replace(found, tables=found.tables | tables)
    transfer = transfer_types(sample, genes, reference, rng, monitor, settings)
    counts, codes = redrawn(reference, transfer.efficiency, median_depth(sample), rng)
    tables = mixing_tables(
        transfer.classifier, sample, sparse.csr_matrix(counts), np.array(reference.types)[codes], rng
    )
    tables["platform_efficiency"] = pd.DataFrame({"gene": genes, "log2_efficiency": np.log2(transfer.efficiency)})
    found = _apply(cells.counts, transfer.classifier, reference.columns, sample, seed, monitor)
    verdicts = transfer.verdicts | ({"": POOR_FIT} if transfer.fits_poorly else {})
    return replace(found, tables=found.tables | tables, unresolved=transfer.unresolved, verdicts=verdicts)


def annotate_from_markers(
    cells: Cells,
    markers: Markers,
    resolution: float | None = None,
    *,
    published: bool = False,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Annotation:
    rng = np.random.default_rng(seed)
    columns, genes, sample = _sample(cells, [*markers.columns.values()], rng, monitor)
    monitor.report("Clustering")
    usable = markers.usable(columns)
    clusters = find_groups(sample, rng, resolution or NAMED_RESOLUTION)
    named = name_counts(sample, genes, clusters, usable)
    if published:
        from littoral_models.cells.published import from_labels

        classifier: Classifier = from_labels(sample, genes, named.codes, named.classes, seed, monitor)
    else:
        dense = sample.toarray()
        examples = unmixed(dense, named, usable)
        fitted = fit_classifier(dense, examples, genes, named.classes, rng, NAMED_CELLS)
        classifier = replace(fitted, evidence=marker_evidence(fitted, dense, clusters, examples.codes, usable))
    found = _apply(cells.counts, classifier, columns, sample, seed, monitor)
    return replace(found, unresolved=markers.unresolved() | named.unresolved)


def annotate_by_clustering(
    cells: Cells, resolution: float | None = None, *, published: bool = False, seed: int = 0, monitor: Monitor = SILENT
) -> Annotation:
    """A classifier learns the clusters of a sample, so that they reach every cell and can be frozen."""
    rng = np.random.default_rng(seed)
    columns, genes, sample = _sample(cells, [], rng, monitor)
    if published:
        from littoral_models.cells.published import clusters, from_labels

        codes = clusters(sample, genes, resolution or RESOLUTION, seed, monitor)
        network = from_labels(sample, genes, codes, numbered(codes), seed, monitor)
        return _apply(cells.counts, network, columns, sample, seed, monitor)
    monitor.report("Clustering")
    codes, stability = stable_clusters(sample, find_groups(sample, rng, resolution or RESOLUTION), rng)
    if codes.max() > 1:  # cells of one type also cluster by what spilled into them
        codes = stable_clusters(without_foreign_genes(sample, codes), codes, rng)[0]
        codes, stability = stable_clusters(sample, codes, rng)  # the correction itself makes clusters look stable
    classes, dense = numbered(codes) if codes.any() else (UNKNOWN,), sample.toarray()
    lineages = tuple(lineages_of_profiles(genes, group_profiles(sample, codes, len(classes))[0]).tolist())
    examples = Examples(dense, codes, class_profiles(dense, codes, len(classes)), lineages)
    classifier = fit_classifier(dense, examples, genes, classes, rng, OWN_CELLS)
    return replace(_apply(cells.counts, classifier, columns, sample, seed, monitor), stability=stability)


def learn_labels(cells: Cells, labelled: Labelled, seed: int = 0) -> tuple[ProfileClassifier, Array]:
    """A model of the cells' own labels; and whether it got each of the sample while that was held out, or NaN."""
    rng, sample = np.random.default_rng(seed), take(cells.counts, labelled.rows, cells.shared)
    own = Reference(sample, labelled.codes, labelled.types, np.arange(len(cells.shared)))
    own = discriminating_genes(own, sample)
    genes, dense = tuple(cells.genes[column] for column in cells.shared[own.columns]), own.counts.toarray()
    lineages = lineages_of_profiles(genes, group_profiles(own.counts, own.codes, len(own.types))[0])
    examples = Examples(dense, own.codes, class_profiles(dense, own.codes, len(own.types)), tuple(lineages.tolist()))
    return follow_labels(examples, genes, own.types, rng)


def load_classifier(arrays: Arrays) -> Classifier:
    if ModelArrays(arrays, KIND).choice("method", METHODS) == PROFILES:
        return ProfileClassifier.from_arrays(arrays)
    from littoral_models.cells.network_classifier import NetworkClassifier

    return NetworkClassifier.from_arrays(arrays)


def annotate_with_model(
    cells: Cells, classifier: Classifier, columns: Array, seed: int = 0, monitor: Monitor = SILENT
) -> Annotation:
    """`columns` gives the position of each of the model's genes, or -1."""
    notes = missing_genes_note(classifier.genes, columns)
    rows = sample_rows(cells.candidates, MOST_CELLS, np.random.default_rng(seed))
    sample = take(cells.counts, rows, np.maximum(columns, 0)).multiply(columns >= 0).tocsr().astype(np.float32)
    return replace(_apply(cells.counts, classifier, columns, sample, seed, monitor, is_frozen=True), notes=notes)


def missing_genes_note(genes: Sequence[str], columns: Array) -> tuple[str, ...]:
    """Refuses data that lack too many of a model's genes."""
    missing = [gene for gene, column in zip(genes, columns, strict=True) if column < 0]
    listed = ", ".join(missing[:8]) + (", …" if len(missing) > 8 else "")
    if (columns >= 0).mean() < MODEL_GENES_NEEDED:
        raise InputError(
            "TOO_FEW_SHARED_GENES",
            f"The data lack {len(missing)} of the model's {len(genes)} genes ({listed}). A frozen model needs "
            f"{MODEL_GENES_NEEDED:.0%} of them: use it on the panel that it learned from, or annotate afresh.",
        )
    return (f"{len(missing)} of the model's genes were not measured, and were left out: {listed}.",) * bool(missing)


def _sample(
    cells: Cells, markers: list[Array], rng: np.random.Generator, monitor: Monitor
) -> tuple[Array, tuple[str, ...], Sparse]:
    columns = cells.shared[informative_genes(pilot_sample(cells.counts, cells.candidates, rng)[:, cells.shared])]
    columns = np.unique(np.concatenate([columns, *markers]))
    genes = tuple(cells.genes[column] for column in columns)
    return columns, genes, draw_sample(cells.counts, cells.candidates, columns, rng, monitor)


def _apply(
    counts: Counts,
    classifier: Classifier,
    columns: Array,
    sample: Sparse,
    seed: int,
    monitor: Monitor,
    *,
    is_frozen: bool = False,
) -> Annotation:
    monitor.report("Explaining the types")
    sampled = classifier.call(sample)
    return Annotation(
        classifier.classes,
        classifier.lineages,
        classifier.call(counts, columns, monitor, judge=is_frozen),
        classifier.to_arrays(),
        TypedSample(log_normalise(sample, median_depth(sample)), sampled.best, classifier.genes),
        {"cell_type_attribution": classifier.explain(sample, sampled, seed)},
        is_frozen=is_frozen,
    )
