"""The cells that types are learned from, and their batches."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral.v1.cells_pb2 import AnnotateRequest
from littoral.v1.jobs import JOBS
from littoral.v1.options_pb2 import PRESET_PUBLISHED, Reference
from littoral_models.analytics.strata import crossed
from littoral_models.cells.annotation import Cells
from littoral_models.cells.batches import batch_corrected
from littoral_models.cells.protein.annotation import Stained, bright_debris
from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, Counts, HeldCounts
from littoral_models.quality.screening import PUBLISHED_TRIM, screen_cells
from littoral_models.quality.seams.search import find_seams
from littoral_services.runtime.context import Context
from littoral_services.shared.batches import batches_of, fields_of, seam_note
from littoral_services.shared.panels import genes_to_learn
from littoral_services.shared.tissue import tissue_sections
from littoral_services.zones.gates import given_gates

DEBRIS = "bright in every channel"
CORRECTED = "Each batch's and field of view's efficiency of each gene was divided out first."
SCALED = (
    "In each section, batch and field of view, each marker's background was subtracted, and its scale was set so "
    "that cells of one type were equally bright in all."
)


@dataclass(frozen=True)
class Prepared:
    cells: Cells
    totals: Array
    reasons: pd.Categorical  # why a cell gets no type
    notes: tuple[str, ...]
    method: str
    stained: Stained | None = None  # for intensities


def annotate_request(source: Reference, **options: object) -> AnnotateRequest:
    """For a step that runs a part of `annotate`."""
    job = JOBS["annotate"]
    defaults = {field.name: field.default for field in job.fields if field.default is not None}
    request: AnnotateRequest = job.request(defaults | options | {"source": source.id})
    return request


def prepare_other(source: Reference, context: Context, **options: object) -> Prepared:
    """The cells of an input besides the request's source."""
    counts = HeldCounts(context.open(source).dataset.counts)
    return prepare(annotate_request(source, **options), context, counts, row_totals(counts))


def prepare(request: AnnotateRequest, context: Context, counts: Counts, totals: Array) -> Prepared:
    view, is_published = context.open(request.source), request.preset == PRESET_PUBLISHED
    sections, is_counts = tissue_sections(view), view.dataset.values == "counts"
    context.monitor.report("Checking the cells")
    reasons = screen_cells(np.abs(totals), sections, request.min_counts * is_counts, PUBLISHED_TRIM * is_published)
    cells = Cells(counts, view.genes, np.flatnonzero(reasons.isna()), genes_to_learn(view, request.exclude_genes))
    batches = batches_of(view, request.batch) if request.batch else np.zeros(len(view.ids), np.int64)
    notes: tuple[str, ...] = ()
    if not is_published and view.dataset.positions is not None:
        searched, fields = np.where(totals != 0, sections, -1), fields_of(view)
        seams = find_seams(counts, view.positions, searched, fields, intensities=not is_counts, monitor=context.monitor)
        batches, notes = seams.split(batches), (seam_note(len(seams.borders)),) * bool(len(seams.borders))
    if is_counts:
        corrected = batch_corrected(counts, batches, cells.candidates, request.seed)
        return Prepared(replace(cells, counts=corrected), totals, reasons, notes, CORRECTED * (corrected is not counts))

    batches = crossed(view.section_codes, [batches])
    section_of = view.section_codes[np.unique(batches, return_index=True)[1]]
    gates = {column: own[section_of] for column, own in given_gates(view, request.gates).items()}
    reasons = reasons.add_categories([DEBRIS])
    reasons[reasons.isna() & bright_debris(Stained(cells, batches), request.seed)] = DEBRIS
    cells = replace(cells, candidates=np.flatnonzero(reasons.isna()))
    return Prepared(cells, totals, reasons, notes, SCALED, Stained(cells, batches, gates))
