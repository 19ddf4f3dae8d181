"""Zones in tissue, and zones predicted for dissociated cells. Only the parts with a network import torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from littoral.store.output import Output
from littoral.store.view import View
from littoral.v1 import zones_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.cells.reference import prepare_reference, require_shared_genes
from littoral_models.errors import InputError
from littoral_models.genes.matching import MatchedPanels
from littoral_models.numerics.arrays import Array, Arrays, HeldCounts
from littoral_models.zones.default import fit_zones
from littoral_models.zones.layout import Tissue, check_number
from littoral_models.zones.methods import load_model, method_of
from littoral_models.zones.model import KIND, SPARROW, Fit, require_model_genes, section_work
from littoral_services.runtime.context import Context
from littoral_services.shared.batches import batches_of, fields_of
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labelled import require_counts
from littoral_services.shared.panels import genes_to_learn, measured_everywhere, measured_pairs, model_columns
from littoral_services.shared.tissue import tissue_sections
from littoral_services.zones import zone_outputs, zone_text
from littoral_services.zones.zone_levels import zone_names

DEFAULT_LABEL = "cell_type"


def check_find_zones(request: messages.FindZonesRequest, context: Context) -> None:
    view = context.open(request.source)
    tissue, published = _tissue(view, request), request.preset == PRESET_PUBLISHED
    given = {"zones": request.zones, "scale_um": request.scale_um, "preset": published}
    given |= {"reference": bool(request.reference.id), "label": bool(request.label)}
    if request.model.id:
        if chosen := [name for name, value in given.items() if value]:
            raise InputError("BAD_OPTION", f"A frozen model is applied as it is. Leave out {' and '.join(chosen)}.")
        arrays = context.model(request.model, KIND)
        genes, published = load_model(arrays).genes, method_of(arrays) == SPARROW
        require_model_genes(model_columns(_match(request, context, genes), len(genes)))
    if published and request.batch:
        raise InputError("BAD_OPTION", "The published method corrects no batches. Leave out batch, or use the default.")
    if request.model.id:
        return
    if published and (request.scale_um or not request.zones):
        raise InputError("BAD_OPTION", "The published preset has a fixed scale and needs zones. Give only that.")
    if request.label and not request.reference.id:
        raise InputError("BAD_OPTION", "label names a column of the reference. Give the reference too.")
    if request.reference.id:
        if not published:
            raise InputError("BAD_OPTION", "Only the published preset learns from a reference. Leave it out.")
        _match_reference(request, context)
    if request.scale_um and view.microns is None:
        raise InputError(
            "NO_SCALE",
            "The data do not say how long a unit of their coordinates is, so scale_um cannot be used. "
            "Give microns_per_unit when reading them, or let the scale be estimated.",
        )
    check_number(request.zones or None, len(tissue.sections))


def find_zones(request: messages.FindZonesRequest, context: Context) -> Output:
    view, seed, monitor = context.open(request.source), request.seed, context.monitor
    tissue = _tissue(view, request)
    if request.model.id:
        model = load_model(arrays := context.model(request.model, KIND))
        panel = _match(request, context, model.genes)
        columns = model_columns(panel, len(model.genes))
        output = zone_outputs.labelled(
            view, tissue, Fit(model, columns, model.transfer(tissue, columns, monitor)), seed
        )
        return _with_matches(replace(output, method=zone_text.frozen_method(arrays) + output.method), panel)
    if request.preset == PRESET_PUBLISHED:
        return _as_published(request, context, tissue)
    fit = fit_zones(tissue, request.zones or None, radius=request.scale_um or None, seed=seed, monitor=monitor)
    monitor.report("Finding each zone's genes")
    return zone_outputs.fitted(view, tissue, fit, seed)


def _as_published(request: messages.FindZonesRequest, context: Context, tissue: Tissue) -> Output:
    from littoral_models.zones.sparrow import method as sparrow

    reference, panel = None, None
    if request.reference.id:
        cells, label = context.open(request.reference), request.label or DEFAULT_LABEL
        panel = _match_reference(request, context)
        labels = cells.column(label).rename(label)
        reference = prepare_reference(cells.dataset.counts, labels, panel.other, panel.own, request.seed)
    fit = sparrow.fit_zones(tissue, request.zones, reference, seed=request.seed, monitor=context.monitor)
    output = zone_outputs.labelled(context.open(request.source), tissue, fit, request.seed)
    output = replace(output, method=zone_text.published_method(reference is not None) + output.method)
    return output if panel is None else _with_matches(output, replace(panel, notes=()))


def assist_find_zones(request: messages.FindZonesRequest, context: Context, shared: Arrays) -> Callable[[int], Arrays]:
    return section_work(load_model(shared), _tissue(context.open(request.source), request), shared, context.monitor)


def check_predict_zones(request: messages.PredictZonesRequest, context: Context) -> None:
    _pair(request, context)


def predict_zones(request: messages.PredictZonesRequest, context: Context) -> Output:
    from littoral_models.zones import dissociated
    from littoral_models.zones.sparrow import dissociated as sparrow
    from littoral_models.zones.sparrow.method import SparrowLabeller

    cells, tissue = context.open(request.source), context.open(request.tissue)
    arrays, own, panel = _pair(request, context)
    counts, seed, monitor = cells.dataset.counts, request.seed, context.monitor
    if arrays and isinstance(labeller := load_model(arrays).labeller, SparrowLabeller):
        context.model(request.tissue, KIND)  # so that the runtime gives the zones the names that the model has
        columns = own, model_columns(panel, len(own))
        found = sparrow.predict_zones(labeller, _tissue(tissue), counts, columns, seed, monitor)
        names, notes = zone_names(labeller.zones), () if labeller.is_shared else (zone_text.NOT_SHARED,)
    else:
        zones = tissue.column("zone").astype("category").cat
        names, notes, columns = list(map(str, zones.categories)), (), (own[panel.other], panel.own)
        found = dissociated.predict_zones(
            tissue.dataset.counts, np.asarray(zones.codes), len(names), counts, columns, seed, monitor
        )
    output = zone_outputs.predicted(cells, found, names, len(panel.own))
    return _with_matches(replace(output, notes=(*notes, *output.notes)), panel)


def _tissue(view: View, request: messages.FindZonesRequest | None = None) -> Tissue:
    data, microns, genes = view.dataset, view.microns, genes_to_learn(view, request.exclude_genes if request else ())
    return Tissue(
        HeldCounts(data.counts),
        view.genes,
        view.positions if microns is None else microns,
        tissue_sections(view),
        intensities=data.values == "intensities",
        columns=None if len(genes) == len(view.genes) else genes,
        batches=batches_of(view, request.batch) if request and request.batch else None,
        fields=fields_of(view),
    )


def _match(
    request: messages.FindZonesRequest | messages.PredictZonesRequest, context: Context, genes: Sequence[str]
) -> MatchedPanels:
    """Those of `genes` that the source may use."""
    view = context.open(request.source)
    panel = gene_index(view, context.optional_table(request.gene_names)).match_panel(genes)
    excluded = request.exclude_genes if isinstance(request, messages.FindZonesRequest) else ()
    return _keeping(panel, np.isin(panel.own, genes_to_learn(view, excluded)))


def _match_reference(request: messages.FindZonesRequest, context: Context) -> MatchedPanels:
    view, cells = context.open(request.source), context.open(request.reference)
    require_counts(cells)
    cells.column(request.label or DEFAULT_LABEL)
    panel = measured_pairs(view, _match(request, context, cells.genes), measured_everywhere(cells))
    require_shared_genes(len(panel.own), int(measured_everywhere(view).sum()), "reference")
    return panel


def _pair(request: messages.PredictZonesRequest, context: Context) -> tuple[Arrays | None, Array, MatchedPanels]:
    """The tissue's model, unless its zones are the user's own; its genes' positions there; and their matches."""
    cells, tissue = context.open(request.source), context.open(request.tissue)
    if "zone" not in tissue.column_names:
        raise InputError("NO_ZONES", "The tissue has no zones yet. Find them, and pass that result as tissue.")
    if "intensities" in (cells.dataset.values, tissue.dataset.values):
        raise InputError("NOT_COUNTS", "Zones are predicted from counts, and one of these holds intensities.")
    arrays = tissue.model(KIND) if "zone_embedding" in tissue.matrix_names else None
    genes = load_model(arrays).genes if arrays else tissue.genes
    # A transferred model may name its genes otherwise than the tissue does.
    own = model_columns(measured_pairs(tissue, gene_index(tissue).match_panel(genes)), len(genes))
    panel = _match(request, context, genes)
    panel = _keeping(panel, own[panel.other] >= 0)
    require_shared_genes(len(panel.own), len(genes), "set of dissociated cells")
    return arrays, own, panel


def _keeping(panel: MatchedPanels, kept: Array) -> MatchedPanels:
    return replace(panel, own=panel.own[kept], other=panel.other[kept])


def _with_matches(output: Output, panel: MatchedPanels) -> Output:
    renamings = {"zone_gene_renamings": panel.renamings} if len(panel.renamings) else {}
    return replace(output, tables=output.tables | renamings, notes=(*panel.notes, *output.notes))
