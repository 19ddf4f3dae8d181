"""Fit the spot model, or apply a frozen one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from littoral.store.dataset import PROFILES
from littoral.store.meanings import STATES
from littoral.store.output import Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1.deconvolution_pb2 import DeconvolveRequest
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.deconvolution.additive.reading import Reader
from littoral_models.deconvolution.interface import DEFAULT, PUBLISHED, Spots, State, lineage_name, method_of
from littoral_models.deconvolution.lineages.method import states_of
from littoral_models.deconvolution.lineages.tree import grow_tree
from littoral_models.deconvolution.model import KIND, SpotModel
from littoral_models.deconvolution.requirements import check_frozen, check_states
from littoral_models.deconvolution.states.found import FoundStates, marker_rows
from littoral_models.errors import InputError
from littoral_models.genes.matching import MatchedPanels, gene_sets
from littoral_models.numerics.arrays import Arrays
from littoral_services.deconvolution.fit_output import fit_output
from littoral_services.deconvolution.on_demand import (
    check_predict_histology,
    check_state_expression,
    predict_histology,
    state_expression,
)
from littoral_services.deconvolution.validation import check_validate, validate
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labelled import check_labelled, labelled_cells, mean_profiles, require_counts
from littoral_services.shared.markers import declared_lineages, marker_method, match_markers
from littoral_services.shared.panels import model_columns
from littoral_services.shared.spots import spots_of

__all__ = [
    "check_predict_histology",
    "check_state_expression",
    "check_validate",
    "predict_histology",
    "state_expression",
    "validate",
]

NAMED = partial(mention, STATES)


def check_deconvolve(request: DeconvolveRequest, context: Context) -> None:
    view = context.open(request.source)
    require_counts(view)
    if not np.isfinite(view.positions).any():
        raise InputError("NO_COORDINATES", "No spot has coordinates. Give the spots columns x and y.")
    sources = [name for name in ("markers", "reference", "model") if getattr(request, name).id]
    sources += ["states"] * bool(request.states)
    if len(sources) > 1:
        raise InputError("BAD_OPTION", f"{' and '.join(sources)} each say what the states are. Give only one of them.")
    if request.discover and not (request.markers.id or request.reference.id):
        raise InputError(
            "BAD_OPTION", "discover adds to the states of markers or a reference. Give one, or leave it out."
        )
    if request.lineage and not request.reference.id:
        raise InputError("BAD_OPTION", "lineage names a column of a reference. In markers, head that column lineage.")
    if (request.lineage or request.by_lineage) and request.preset == PRESET_PUBLISHED:
        raise InputError("BAD_OPTION", "The published preset has no lineages. Leave out preset.")
    if request.markers.id:
        check_states(_listed(request, context).states, _preset(request))
    elif request.reference.id:
        check_labelled(context.open(request.reference), request.label)
        _lineages(request, context)
    elif request.model.id:
        if request.preset == PRESET_PUBLISHED:
            raise InputError("BAD_OPTION", "A frozen model keeps the preset that it was fitted with. Leave out preset.")
        model, panel = _frozen(request, context)
        check_frozen(model, spots_of(view), model_columns(panel, len(model.genes)))


def deconvolve(request: DeconvolveRequest, context: Context) -> Output:
    view, seed, monitor = context.open(request.source), request.seed, context.monitor
    spots = spots_of(view, histology=request.histology)
    if request.model.id:
        model, panel = _frozen(request, context)
        if request.by_lineage and model.parents is not None:
            model = model.select(np.unique(model.parents))
            model = replace(model, states=tuple(map(lineage_name, model.states)))
        columns = model_columns(panel, len(model.genes))
        result = method_of(model.preset).apply(model, spots, columns, seed, monitor)
        states = states_of(model, columns, len(spots.genes))
        markers = marker_rows({name: model.genes[own] for name, own in zip(model.states, model.markers, strict=True)})
        matched = (
            f"{(columns[model.modelled] >= 0).sum():,} of the frozen model's {len(model.modelled):,} genes matched."
        )
        found = FoundStates(states, (matched, *panel.notes), {"marker_audit": _audit(request, context, markers)})
    else:
        found = _states(request, context, spots)
        result = method_of(_preset(request)).fit(spots, found.states, seed, monitor)
    markers = found.markers(spots.genes)
    supplied = found.tables.get("marker_audit")
    audit = pd.concat([supplied, _audit(request, context, markers)]).drop_duplicates("state")
    output = fit_output(view, result, found, markers, audit, frozen=bool(request.model.id))
    listed = f" {marker_method(context.table(request.markers))}" if request.markers.id else ""
    return replace(output, method=output.method + listed)


def assist_deconvolve(request: DeconvolveRequest, context: Context, shared: Arrays) -> Callable[[int], Arrays]:
    return Reader.from_arrays(shared, spots_of(context.open(request.source)), context.monitor).read


def _preset(request: DeconvolveRequest) -> str:
    return PUBLISHED if request.preset == PRESET_PUBLISHED else DEFAULT


def _states(request: DeconvolveRequest, context: Context, spots: Spots) -> FoundStates:
    if request.markers.id:
        found = _listed(request, context)
    elif request.reference.id:
        found = _referenced(request, context, spots)
    else:
        from littoral_models.deconvolution.states.unlabelled import find_states

        return find_states(spots, request.states or None, request.seed, context.monitor)
    if _preset(request) == DEFAULT:
        lineages = _lineages(request, context)
        found = found.then(grow_tree(spots, found.states, lineages, request.seed, request.by_lineage, NAMED))
    if not request.discover:
        return found
    from littoral_models.deconvolution.states.discovery import discover_states

    heads = [state for state in found.states if not state.parent]
    more = discover_states(spots, heads, request.seed, context.monitor, NAMED)
    found = found.then(replace(more, states=[*found.states, *more.states[len(heads) :]]))
    patients = _patients(context.open(request.source))
    if len(set(patients)) < 2 or request.by_lineage or _preset(request) != DEFAULT:
        return found
    from littoral_models.deconvolution.lineages.patients import patient_states

    return found.then(patient_states(spots, found.states, patients, request.seed, context.monitor, NAMED))


def _patients(view: View) -> list[str]:
    """Each section's. None, unless every section is of one known patient."""
    if "patient" not in view.column_names:
        return []
    own = view.column("patient").groupby(view.section_codes)
    is_known = len(own) == len(view.dataset.sections) and (own.nunique() == 1).all()
    return list(map(str, own.first())) * bool(is_known)


def _lineages(request: DeconvolveRequest, context: Context) -> dict[str, str]:
    """Those that the user declared, by state."""
    if request.markers.id:
        return declared_lineages(context.table(request.markers))
    if not request.lineage:
        return {}
    cells = context.open(request.reference)
    pairs = pd.DataFrame({"state": cells.column(request.label), "lineage": cells.column(request.lineage)})
    pairs = pairs.dropna().astype(str).drop_duplicates()
    if len(twice := pairs["state"][pairs["state"].duplicated()]):
        raise InputError(
            "BAD_LABELS", f"Cells labelled {twice.iloc[0]!r} have several lineages. Give each label one lineage."
        )
    return declared_lineages(pairs)


def _referenced(request: DeconvolveRequest, context: Context, spots: Spots) -> FoundStates:
    from littoral_models.deconvolution.states.reference import profile_states, reference_states, separability_notes

    cells = context.open(request.reference)
    panel = _match(request, context, cells.genes)
    columns = pd.Series(panel.own, index=np.array(cells.genes)[panel.other])
    if cells.dataset.platform == PROFILES:
        profiles, notes = mean_profiles(cells, panel.other), tuple[str, ...]()
        derived = profile_states(profiles, spots.genes, columns[profiles.columns].to_numpy())
    else:
        reference, notes = labelled_cells(cells, request.label, request.seed, panel.other)
        derived = reference_states(reference, spots.genes, columns[list(reference.genes)].to_numpy(), request.seed)
        notes += separability_notes(derived.tables["separability"], NAMED)
    return FoundStates(derived.states, (*panel.notes, *notes, *derived.notes), derived.tables)


def _listed(request: DeconvolveRequest, context: Context) -> FoundStates:
    index = gene_index(context.open(request.source), context.optional_table(request.gene_names))
    matched = match_markers(index, context.table(request.markers))
    tables = {"marker_audit": matched.audit.reset_index()}
    if len(matched.renamings):
        tables["marker_renamings"] = matched.renamings
    return FoundStates([State(name, columns) for name, columns in matched.columns.items()], matched.notes, tables)


def _audit(request: DeconvolveRequest, context: Context, markers: pd.DataFrame) -> pd.DataFrame:
    index = gene_index(context.open(request.source), context.optional_table(request.gene_names))
    return index.match_sets(gene_sets(markers)).audit.reset_index()


def _match(request: DeconvolveRequest, context: Context, genes: list[str]) -> MatchedPanels:
    return gene_index(context.open(request.source), context.optional_table(request.gene_names)).match_panel(genes)


def _frozen(request: DeconvolveRequest, context: Context) -> tuple[SpotModel, MatchedPanels]:
    model = SpotModel.from_arrays(context.model(request.model, KIND))
    return model, _match(request, context, list(model.genes))
