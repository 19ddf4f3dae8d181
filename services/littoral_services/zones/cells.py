"""Cell types."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.dataset import MIXED_PLATFORMS, PROFILES
from littoral.store.output import Output
from littoral.v1 import cells_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.cells.annotation import Annotation, TypedSample
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.genes.projection import median_depth
from littoral_models.numerics.arrays import Array, Counts, HeldCounts
from littoral_services.runtime.context import Context
from littoral_services.shared.batches import batches_of
from littoral_services.shared.counts import CORRECTED, RAW
from littoral_services.shared.panels import genes_to_learn
from littoral_services.zones import cell_routes as routes
from littoral_services.zones.cell_inputs import prepare
from littoral_services.zones.cell_outputs import types_output, with_spillover
from littoral_services.zones.gates import given_gates, with_gates
from littoral_services.zones.spillover import check_correct_spillover as check_correct_spillover
from littoral_services.zones.spillover import correct_spillover as correct_spillover
from littoral_services.zones.spillover import measure_spillover


def check_annotate(request: messages.AnnotateRequest, context: Context) -> None:
    view = context.open(request.source)
    given = [name for name in ("reference", "markers", "model") if getattr(request, name).id]
    if len(given) > 1:
        raise InputError("BAD_OPTION", f"Types come from one source: give only one of {' and '.join(given)}.")
    if request.label and given and not request.reference.id:
        raise InputError("BAD_OPTION", f"label names a column of types to learn, so it does not go with {given[0]}.")
    if request.preset == PRESET_PUBLISHED and view.dataset.values != "counts":
        raise InputError("WRONG_VALUES", "The published preset models counts, and these are intensities. Leave it out.")
    if request.reference.id:
        reference = context.open(request.reference)
        routes.require_values(view, reference.dataset.values, "reference")
        label = request.label or routes.DEFAULT_LABEL
        if reference.dataset.platform != PROFILES and label not in reference.column_names:
            raise InputError(
                "UNKNOWN_NAME",
                f"The reference has no column named {label!r}. Its columns are: {', '.join(reference.column_names)}. "
                "Give the one that holds cell types as label.",
            )
        routes.match_reference(request, context)
    elif request.label and request.label not in view.column_names:
        raise unknown_name("column", request.label, view.column_names)
    elif request.label and request.preset == PRESET_PUBLISHED:
        raise InputError("BAD_OPTION", "The published preset learns labels only from a reference. Give one.")
    genes = genes_to_learn(view, request.exclude_genes)
    given_gates(view, request.gates)
    if request.batch:
        batches_of(view, request.batch)
    if request.markers.id:
        routes.match_lists(request, context, genes)


def annotate(request: messages.AnnotateRequest, context: Context) -> Output:
    view = context.open(request.source)
    counts = HeldCounts(view.dataset.counts)
    output, found = type_cells(request, context, counts, totals := row_totals(counts))
    assert output.columns is not None
    data, sample, is_typed = view.dataset, found.sample, output.columns["cell_type"].notna().to_numpy()
    is_segmented = data.values == "counts" and data.positions is not None and data.platform not in MIXED_PLATFORMS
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
    view, prepared = context.open(request.source), prepare(request, context, counts, totals)
    found, method = routes.by_route(request, context, prepared)
    reasons, notes = prepared.reasons, [*found.notes, *prepared.notes]
    if not prepared.stained:
        reasons = reasons.add_categories([on_model := f"fewer than {request.min_counts} counts on the modelled genes"])
        reasons[reasons.isna() & (found.calls.totals < request.min_counts)] = on_model
    if view.dataset.platform in MIXED_PLATFORMS:
        notes.append("These spots each hold several cells, so one type misdescribes them. Use deconvolve.")
    found = replace(found, notes=tuple(notes))
    output = types_output(view, found, reasons, request.min_confidence, f"{method} {prepared.method}".strip())
    if found.gating and prepared.stained:
        output = with_gates(output, view, found.gating, prepared.stained)
    return output, found
