"""Where cell types come from: a frozen model, the data's own labels, a reference, a marker list, or clustering."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.dataset import PROFILES
from littoral.store.frozen_types import AGREEMENT, CELL_TYPE, is_outdated
from littoral.store.view import View
from littoral.v1.cells_pb2 import AnnotateRequest
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.cells import annotation as counts
from littoral_models.cells.annotation import Annotation, Cells
from littoral_models.cells.calls import INTENSITIES, KIND, METHODS, NETWORK, UNKNOWN
from littoral_models.cells.calls import PROFILES as MIXTURE
from littoral_models.cells.naming import Markers
from littoral_models.cells.protein import annotation as protein
from littoral_models.cells.protein.classifier import IntensityClassifier
from littoral_models.cells.reference import (
    prepare_reference,
    reference_from_profiles,
    require_shared_genes,
    sample_labelled,
)
from littoral_models.errors import InputError
from littoral_models.genes.matching import GeneIndex, MatchedPanels, MatchedSets, gene_sets
from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Array, Arrays
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labelled import mean_profiles
from littoral_services.shared.markers import marker_method, match_markers
from littoral_services.shared.panels import measured_everywhere, measured_pairs, model_columns
from littoral_services.zones.cell_inputs import Prepared, prepare_other

DEFAULT_LABEL = CELL_TYPE
FOLLOWED_CELLS = 40_000
LEAST_RIGHT, FEWEST_UNSEEN = 0.5, 10
CLASSIFIERS = {
    MIXTURE: "a mixture of the types' profiles, which allows for spill-over, joined to a logistic regression",
    NETWORK: "a zero-inflated negative-binomial variational autoencoder with a classifier (SPARROW; Zhao et al., 2024)",
    INTENSITIES: "a logistic regression on the asinh of the intensities",
}
ADAPTED = (
    " The profiles were adapted to the tissue's platform, and the reference was checked against the markers of known "
    "lineages."
)
FOREIGN = " Clusters that no reference type explained were called unknown."
SUPPORTED = " A cell was given only a type whose markers it showed, or, if it was shallow, its cluster did."
GATED = " A cell was given only a type for one of whose markers it was positive."
JOINED = " Clusters that independent halves of the cells' counts could not tell apart were joined."
CLUSTERS = "These are clusters, not yet types. Read their markers, then name them with rename_labels."
NO_CLUSTERS = "No clusters were found: the cells differ by no more than noise, so all are unknown."


def by_route(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    """The types, and the sentences that describe how they were found."""
    if request.model.id:
        return _from_model(request, context, prepared)
    if request.reference.id:
        return _from_reference(request, context, prepared)
    if request.label:
        return _from_own_labels(request, context, prepared)
    return (_from_markers if request.markers.id else _by_clustering)(request, context, prepared)


def _from_model(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    source = context.screened(request.model).whole
    if not is_outdated(source):
        found = _applied(context.model(request.model, KIND), request, context, prepared)
        return found, f"Cells were typed by a frozen model: {_classifier(found)}."
    require_values(context.open(request.source), source.dataset.values, "model")
    first = source.authors(("column", CELL_TYPE))[0].parameters
    options = {name: first[name] for name in ("batch", "exclude_genes", "min_counts") if name in first}
    if options.get("batch") not in source.column_names:
        options.pop("batch", None)
    labels = context.open(request.model).column(CELL_TYPE).rename(CELL_TYPE)
    model, held_out = _learned(prepare_other(request.model, context, **options), labels, request.seed, context)
    found = _applied(model, request, context, prepared)
    found = _with_agreement(found, labels, prepared, held_out) if request.model.id == request.source.id else found
    return found, f"Cells were typed by a model of the curated labels: {_classifier(found)} with a hidden layer."


def _from_own_labels(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    labels = context.open(request.source).column(request.label).rename(request.label)
    model, held_out = _learned(prepared, labels, request.seed, context)
    found = _applied(model, request, context, prepared)
    method = f"The labels of {request.label} were learned by {_classifier(found)} with a hidden layer."
    return _with_agreement(found, labels, prepared, held_out), method


def _learned(prepared: Prepared, labels: pd.Series, seed: int, context: Context) -> tuple[Arrays, Array]:
    """Also whether it got each cell's label while that was held out. NaN for the cells that never were."""
    context.monitor.report("Learning the labels")
    labelled = sample_labelled(labels, prepared.reasons.isna(), np.random.default_rng(seed), FOLLOWED_CELLS)
    stained, held_out = prepared.stained, np.full(len(labels), np.nan)
    model, held_out[labelled.rows] = (
        protein.learn_labels(stained, labelled, seed)
        if stained
        else counts.learn_labels(prepared.cells, labelled, seed)
    )
    return model.to_arrays(), held_out


def _with_agreement(found: Annotation, labels: pd.Series, prepared: Prepared, held_out: Array) -> Annotation:
    """How many of its labels a model gives back: of the cells that it learned, and of those that it had not seen."""
    found, used = replace(found, is_frozen=False), labels.notna().to_numpy() & prepared.reasons.isna()
    given = labels[used].astype("category").map(lambda name: str(name).strip(), na_action=None).to_numpy(object)
    cells = pd.DataFrame({CELL_TYPE: given, "same": found.labels[used] == given, "held": held_out[used]})
    table = cells.groupby(CELL_TYPE, as_index=False).agg(
        cells=("same", "size"),
        given_back=("same", "mean"),
        unseen_cells=("held", "count"),
        unseen_right=("held", "mean"),
    )
    verdicts = {
        row.cell_type: ("doubtful", f"the model finds only {row.unseen_right:.0%} of such cells that it has not seen")
        for row in table.itertuples()
        if row.unseen_right < LEAST_RIGHT and row.unseen_cells >= FEWEST_UNSEEN and row.cell_type in found.types
    }
    return replace(found, tables=found.tables | {AGREEMENT: table}, verdicts=verdicts)


def _applied(arrays: Arrays, request: AnnotateRequest, context: Context, prepared: Prepared) -> Annotation:
    view, stored = context.open(request.source), ModelArrays(arrays, KIND)
    require_values(view, INTENSITIES if stored.choice("method", METHODS) == INTENSITIES else "counts", "model")

    def columns_of(genes: tuple[str, ...]) -> tuple[MatchedPanels, Array]:
        panel = _learnable(measured_pairs(view, _index(request, context).match_panel(genes)), prepared.cells)
        return panel, model_columns(panel, len(genes))

    if prepared.stained:
        panel, columns = columns_of((own := IntensityClassifier.from_arrays(arrays)).genes)
        found = protein.annotate_with_model(prepared.stained, own, columns, request.seed, context.monitor)
    else:
        panel, columns = columns_of((classifier := counts.load_classifier(arrays)).genes)
        found = counts.annotate_with_model(prepared.cells, classifier, columns, request.seed, context.monitor)
    return _with_matches(found, panel)


def _from_reference(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    source, cells, seed = context.open(request.reference), prepared.cells, request.seed
    panel, label = _learnable(match_reference(request, context), cells), request.label or DEFAULT_LABEL
    require_shared_genes(len(panel.own), len(cells.shared), "reference")
    is_published, is_table = request.preset == PRESET_PUBLISHED, source.dataset.platform == PROFILES
    if prepared.stained:
        other = prepare_other(request.reference, context)
        assert other.stained
        labelled = sample_labelled(
            source.column(label).rename(label), other.reasons.isna(), np.random.default_rng(seed)
        )
        found = protein.annotate_from_reference(
            prepared.stained, other.stained, labelled, (panel.own, panel.other), seed, context.monitor
        )
    else:
        if is_table:
            depth = float(np.median(prepared.totals[cells.candidates]))
            reference = reference_from_profiles(mean_profiles(source, panel.other), panel.own, depth, seed)
        else:
            labels = source.column(label).rename(label)
            reference = prepare_reference(source.dataset.counts, labels, panel.other, panel.own, seed)
        found = counts.annotate_from_reference(
            cells, reference, published=is_published, seed=seed, monitor=context.monitor
        )
    if is_table:  # its cells were drawn, so where they lie says nothing
        drawn = ("modality_mixing", "reference_latent")
        found = replace(found, tables={name: table for name, table in found.tables.items() if name not in drawn})
    origin = "cells drawn from the reference's mean profiles" if is_table else f"the reference's {label}"
    method = f"Types were transferred from {origin} by {_classifier(found)}."
    return _with_matches(found, panel), method + (ADAPTED * (not prepared.stained) + FOREIGN) * (not is_published)


def _from_markers(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    table, cells, seed, monitor = context.table(request.markers), prepared.cells, request.seed, context.monitor
    matched, supplied = match_lists(request, context, cells.shared), gene_sets(table)
    markers = Markers(supplied, {name: matched.columns.get(name, cells.shared[:0]) for name in supplied})
    if prepared.stained:
        found, rule = protein.annotate_from_markers(prepared.stained, markers, request.resolution, seed, monitor), GATED
    else:
        is_published = request.preset == PRESET_PUBLISHED
        found = counts.annotate_from_markers(
            cells, markers, request.resolution, published=is_published, seed=seed, monitor=monitor
        )
        rule = SUPPORTED * (not is_published)
    absent = [name for name in matched.columns if name not in found.types and name not in found.unresolved]
    notes = (f"No cell was found for these types: {', '.join(absent)}.",) if absent else ()
    found = replace(found, tables=found.tables | {"cell_marker_audit": matched.audit.reset_index()}, notes=notes)
    method = f"Cells were clustered (Louvain) and named by their markers, and assigned by {_classifier(found)}.{rule}"
    return _with_matches(found, matched), f"{method} {marker_method(table)}"


def _by_clustering(request: AnnotateRequest, context: Context, prepared: Prepared) -> tuple[Annotation, str]:
    is_published, resolution = request.preset == PRESET_PUBLISHED, request.resolution
    if prepared.stained:
        found = protein.annotate_by_clustering(prepared.stained, resolution, request.seed, context.monitor)
    else:
        found = counts.annotate_by_clustering(
            prepared.cells, resolution, published=is_published, seed=request.seed, monitor=context.monitor
        )
    method = f"Cells were clustered (Louvain), and assigned by {_classifier(found)}."
    notes = (CLUSTERS if found.types != (UNKNOWN,) else NO_CLUSTERS,)
    return replace(found, notes=notes), method + JOINED * (not is_published and not prepared.stained)


def require_values(view: View, theirs: str, other: str) -> None:
    if view.dataset.values != theirs:
        raise InputError(
            "NOT_COUNTS",
            f"The data hold {view.dataset.values}, and the {other} is of {theirs}. RNA and protein do not type each "
            f"other: give a {other} of {view.dataset.values}, or markers to name the cells.",
        )


def match_reference(request: AnnotateRequest, context: Context) -> MatchedPanels:
    view, reference = context.open(request.source), context.open(request.reference)
    panel = measured_pairs(view, _index(request, context).match_panel(reference.genes), measured_everywhere(reference))
    require_shared_genes(len(panel.own), int(measured_everywhere(view).sum()), "reference")
    # A reference always has genes that a panel lacks; listing them would only alarm.
    return replace(panel, notes=tuple(note for note in panel.notes if "not measured" not in note))


def match_lists(request: AnnotateRequest, context: Context, usable: Array) -> MatchedSets:
    view, matched = (
        context.open(request.source),
        match_markers(_index(request, context), context.table(request.markers)),
    )
    columns = {name: genes[np.isin(genes, usable)] for name, genes in matched.columns.items()}
    if not any(map(len, columns.values())):
        raise InputError(
            "NO_MARKERS",
            f"None of the markers was measured in every section. The data's genes look like: "
            f"{', '.join(view.genes[:6])}. {' '.join(matched.notes)}",
        )
    if len(Markers({}, columns).unresolved()) == len(columns):
        raise InputError(
            "SAME_MARKERS", "No type has measured markers of its own. Give each some that the others lack."
        )
    return replace(matched, columns=columns)


def _with_matches(found: Annotation, matched: MatchedPanels | MatchedSets) -> Annotation:
    renamings = {"cell_gene_renamings": matched.renamings} if len(matched.renamings) else {}
    return replace(found, tables=found.tables | renamings, notes=(*matched.notes, *found.notes))


def _learnable(panel: MatchedPanels, cells: Cells) -> MatchedPanels:
    kept = np.isin(panel.own, cells.shared)
    return replace(panel, own=panel.own[kept], other=panel.other[kept])


def _index(request: AnnotateRequest, context: Context) -> GeneIndex:
    return gene_index(context.open(request.source), context.optional_table(request.gene_names))


def _classifier(found: Annotation) -> str:
    return CLASSIFIERS[str(found.model["method"])]
