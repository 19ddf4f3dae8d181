"""Cell types."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.output import Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1 import cells_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.analytics.strata import crossed
from littoral_models.cells import annotation as models
from littoral_models.cells.annotation import Annotation, Cells, TypedSample
from littoral_models.cells.batches import batch_corrected
from littoral_models.cells.calls import KIND, UNKNOWN
from littoral_models.cells.classifier import ProfileClassifier
from littoral_models.cells.intensities import annotate_intensities, bright_debris
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.cells.naming import Markers
from littoral_models.cells.reference import prepare_reference, require_shared_genes
from littoral_models.cells.transfer import scarce_types
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.genes.matching import GeneIndex, MatchedPanels, MatchedSets, gene_sets
from littoral_models.genes.projection import median_depth
from littoral_models.numerics.arrays import Array, Counts, HeldCounts
from littoral_models.quality.screening import PUBLISHED_TRIM, screen_cells
from littoral_models.quality.seams.search import find_seams
from littoral_services.runtime.context import Context
from littoral_services.shared.batches import batches_of, fields_of, seam_note
from littoral_services.shared.counts import CORRECTED, RAW
from littoral_services.shared.genes import gene_index
from littoral_services.shared.markers import marker_method, match_markers
from littoral_services.shared.panels import genes_to_learn, measured_everywhere, measured_pairs, model_columns
from littoral_services.shared.tissue import tissue_sections
from littoral_services.zones.cell_outputs import types_output, with_spillover
from littoral_services.zones.spillover import SPOT_PLATFORMS, measure_spillover
from littoral_services.zones.spillover import check_correct_spillover as check_correct_spillover
from littoral_services.zones.spillover import correct_spillover as correct_spillover

DEFAULT_LABEL = "cell_type"
NETWORK = "a zero-inflated negative-binomial variational autoencoder with a classifier (SPARROW; Zhao et al., 2024)"
PROFILES = "a mixture of the types' expression profiles, which allows for spill-over, joined to a logistic regression"
ADAPTED = (
    " The profiles were adapted to the tissue's platform, and clusters that no reference type explained were called "
    "unknown."
)
CLUSTERS = "These are clusters, not yet types. Read their markers, then name them with rename_labels."
NO_CLUSTERS = "No clusters were found: the cells differ by no more than noise, so all are unknown."


def check_annotate(request: messages.AnnotateRequest, context: Context) -> None:
    view = context.open(request.source)
    given = [name for name in ("reference", "markers", "model") if getattr(request, name).id]
    if len(given) > 1:
        raise InputError("BAD_OPTION", f"Types come from one source: give only one of {' and '.join(given)}.")
    if request.label and not request.reference.id:
        raise InputError("BAD_OPTION", "label names a column of the reference. Give the reference too.")
    has_intensities = [each.dataset.values == "intensities" for each in (view, *_reference(request, context))]
    if any(has_intensities) and (request.reference.id or request.model.id):
        raise InputError(
            "NOT_COUNTS",
            f"The {'data hold' if has_intensities[0] else 'reference holds'} intensities, and references and frozen "
            "models work on counts. Give markers to name the cells, or nothing to cluster them.",
        )
    for reference in _reference(request, context):
        if (label := request.label or DEFAULT_LABEL) not in reference.column_names:
            raise InputError(
                "UNKNOWN_NAME",
                f"The reference has no column named {label!r}. Its columns are: {', '.join(reference.column_names)}. "
                "Give the one that holds cell types as label.",
            )
        _match_reference(view, _index(request, context), reference)
    genes = genes_to_learn(view, request.exclude_genes)
    if request.batch:
        batches_of(view, request.batch)
    if request.markers.id:
        _match_markers(view, _index(request, context), context.table(request.markers), genes)


def annotate(request: messages.AnnotateRequest, context: Context) -> Output:
    view = context.open(request.source)
    counts = HeldCounts(view.dataset.counts)
    output, found = type_cells(request, context, counts, totals := row_totals(counts))
    assert output.columns is not None
    data, sample, is_typed = view.dataset, found.sample, output.columns["cell_type"].notna().to_numpy()
    is_segmented = data.values == "counts" and data.positions is not None and data.platform not in SPOT_PLATFORMS
    view.counts_used = RAW * (data.values == "counts")  # for the markers
    if request.spillover and is_segmented and request.preset != PRESET_PUBLISHED and len(found.classes) > 1:
        # A type that the reference lacks may be several, so classes are the sources here.
        codes, genes = np.where(is_typed, found.calls.classes, -1), genes_to_learn(view, request.exclude_genes)
        spilled, rows, corrected = measure_spillover(
            view, counts, totals, codes, [*found.classes], genes, request.seed, context
        )
        view.counts_used = CORRECTED
        output, learned = with_spillover(output, spilled), pd.Index(view.genes).get_indexer(sample.genes)
        columns = genes if len(genes) <= len(learned) or (learned < 0).any() else learned
        logged = log_normalise(corrected[:, columns], median_depth(corrected[:, columns]))
        sample = TypedSample(logged, found.calls.best[rows], [view.genes[column] for column in columns])
    return replace(output, tables=output.tables | marker_tables(sample.logged, sample.codes, found.types, sample.genes))


def type_cells(
    request: messages.AnnotateRequest, context: Context, counts: Counts, totals: Array
) -> tuple[Output, Annotation]:
    """Types for these counts of the source's cells, without spill-over or markers."""
    view = context.open(request.source)
    sections, is_counts = tissue_sections(view), view.dataset.values == "counts"
    context.monitor.report("Checking the cells")
    is_published = request.preset == PRESET_PUBLISHED
    fewest = request.min_counts if is_counts else 0
    reasons = screen_cells(
        totals if is_counts else np.abs(totals), sections, fewest, PUBLISHED_TRIM * (is_counts and is_published)
    )
    cells = Cells(counts, view.genes, np.flatnonzero(reasons.isna()), genes_to_learn(view, request.exclude_genes))
    batches, notes = _batches(request, context, counts, totals, look_for_seams=not is_published)
    if is_counts:
        cells = replace(cells, counts=batch_corrected(counts, batches, cells.candidates, request.seed))
    else:
        batches = crossed(view.section_codes, [batches])
        reasons = reasons.add_categories([artefact := "bright in every channel"])
        reasons[reasons.isna() & bright_debris(cells, batches, request.seed)] = artefact
        cells = replace(cells, candidates=np.flatnonzero(reasons.isna()))
    found, method = _by_route(request, context, cells, batches)
    if cells.counts is not counts:
        method += " Each batch's and field of view's efficiency of each gene was divided out first."

    too_shallow = reasons.isna() & (found.calls.totals < fewest)
    reasons = reasons.add_categories([on_model := f"fewer than {fewest} counts on the modelled genes"])
    reasons[too_shallow] = on_model
    if view.dataset.platform in SPOT_PLATFORMS:
        notes.append("These spots each hold several cells, so one type misdescribes them. Use deconvolve.")
    if request.markers.id:
        method += f" {marker_method(context.table(request.markers))}"
    found = replace(found, notes=(*found.notes, *notes))
    return types_output(view, found, reasons, request.min_confidence, method), found


def _batches(
    request: messages.AnnotateRequest, context: Context, counts: Counts, totals: Array, *, look_for_seams: bool
) -> tuple[Array, list[str]]:
    """Each cell's batch, divided at any seams between fields of view; and a note on those."""
    view = context.open(request.source)
    batches = batches_of(view, request.batch) if request.batch else np.zeros(len(view.ids), np.int64)
    if not look_for_seams or view.dataset.positions is None:
        return batches, []
    sections, intensities = np.where(totals != 0, tissue_sections(view), -1), view.dataset.values == "intensities"
    seams = find_seams(
        counts, view.positions, sections, fields_of(view), intensities=intensities, monitor=context.monitor
    )
    return seams.split(batches), [seam_note(len(seams.borders))] * bool(len(seams.borders))


def _by_route(
    request: messages.AnnotateRequest, context: Context, cells: Cells, batches: Array
) -> tuple[Annotation, str]:
    """The types by whichever route the request asks for, and the sentences that describe it."""
    view, index, seed, monitor = context.open(request.source), _index(request, context), request.seed, context.monitor
    is_published = request.preset == PRESET_PUBLISHED
    classifier_text = NETWORK if is_published else PROFILES
    if request.model.id:
        classifier = models.load_classifier(context.model(request.model, KIND))
        panel = _learnable(measured_pairs(view, index.match_panel(classifier.genes)), cells)
        found = models.annotate_with_model(
            cells, classifier, model_columns(panel, len(classifier.genes)), seed, monitor
        )
        text = PROFILES if isinstance(classifier, ProfileClassifier) else NETWORK
        return _with_matches(found, panel), f"Cells were typed by a frozen model: {text}."
    for source in _reference(request, context):
        panel, label = _learnable(_match_reference(view, index, source), cells), request.label or DEFAULT_LABEL
        require_shared_genes(len(panel.own), len(cells.shared), "reference")
        reference = prepare_reference(
            source.dataset.counts, source.column(label).rename(label), panel.other, panel.own, seed
        )
        found = models.annotate_from_reference(cells, reference, published=is_published, seed=seed, monitor=monitor)
        if scarce := [f"{mention('cell_type', name)} ({size})" for name, size in scarce_types(reference).items()]:
            note = f"The reference has too few cells to call these types reliably: {', '.join(scarce)}."
            found = replace(found, notes=(note, *found.notes))
        method = f"Types were transferred from the reference's {label} by {classifier_text}."
        return _with_matches(found, panel), method + ADAPTED * (not is_published)

    matched, markers = None, None
    if request.markers.id:
        table = context.table(request.markers)
        matched, supplied = _match_markers(view, index, table, cells.shared), gene_sets(table)
        markers = Markers(supplied, {name: matched.columns.get(name, cells.shared[:0]) for name in supplied})
    naming = " and named by their markers" if markers else ""
    method = f"Cells were clustered (Louvain){naming}, and assigned by {classifier_text}."
    if view.dataset.values == "intensities":
        found = annotate_intensities(cells, batches, markers, request.resolution, seed, monitor)
        method = (
            "Intensities were divided by each section's 99th percentile, asinh-transformed and z-scored. Cells were "
            f"clustered (Louvain) on principal components{naming}, and assigned by linear discriminant analysis."
        )
    elif markers:
        found = models.annotate_from_markers(
            cells, markers, request.resolution, published=is_published, seed=seed, monitor=monitor
        )
    else:
        found = models.annotate_by_clustering(
            cells, request.resolution, published=is_published, seed=seed, monitor=monitor
        )
        method += " Clusters that independent halves of the cells' counts could not tell apart were joined." * (
            not is_published
        )
    if matched is None:
        return replace(found, notes=(CLUSTERS if found.types != (UNKNOWN,) else NO_CLUSTERS,)), method
    absent = [name for name in matched.columns if name not in found.types and name not in found.unresolved]
    notes = (f"No cell was found for these types: {', '.join(absent)}.",) if absent else ()
    found = replace(found, tables=found.tables | {"cell_marker_audit": matched.audit.reset_index()}, notes=notes)
    return _with_matches(found, matched), method


def _learnable(panel: MatchedPanels, cells: Cells) -> MatchedPanels:
    kept = np.isin(panel.own, cells.shared)
    return replace(panel, own=panel.own[kept], other=panel.other[kept])


def _reference(request: messages.AnnotateRequest, context: Context) -> list[View]:
    return [context.open(request.reference)] if request.reference.id else []


def _index(request: messages.AnnotateRequest, context: Context) -> GeneIndex:
    return gene_index(context.open(request.source), context.optional_table(request.gene_names))


def _match_reference(view: View, index: GeneIndex, reference: View) -> MatchedPanels:
    panel = measured_pairs(view, index.match_panel(reference.genes), measured_everywhere(reference))
    require_shared_genes(len(panel.own), int(measured_everywhere(view).sum()), "reference")
    # A reference always has genes that a panel lacks; listing them would only alarm.
    return replace(panel, notes=tuple(note for note in panel.notes if "not measured" not in note))


def _match_markers(view: View, index: GeneIndex, table: pd.DataFrame, usable: Array) -> MatchedSets:
    matched = match_markers(index, table)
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
