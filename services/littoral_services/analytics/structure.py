"""Hubs, composition and Voronoi tiles."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import (
    DENSITIES,
    FRACTION,
    FULL_COUNT,
    MODEL,
    STATES,
    SUM,
    Detail,
    Labelling,
    Model,
    Table,
    by_label,
    mean,
)
from littoral.store.output import Chart, Output
from littoral.v1 import structure_pb2 as messages
from littoral_models.analytics.neighbourhood.touching import tile_areas, touching_graph
from littoral_models.analytics.status import status_of
from littoral_models.analytics.structure import composition, hubs
from littoral_models.analytics.tissue import Labels
from littoral_services.analytics import frozen_hubs, selection
from littoral_services.analytics.objects import check_find_structures as check_find_structures
from littoral_services.analytics.objects import find_structures as find_structures
from littoral_services.analytics.regions import find_regions as find_regions
from littoral_services.analytics.scene import NO_STATES, Scene
from littoral_services.runtime.context import Context

UNFAMILIAR_SHARE = 0.05
NOTED_UNASSIGNED = 0.01


def find_hubs(request: messages.FindHubsRequest, context: Context) -> Output:
    scene, arrays = Scene(context.open(request.source), request.label), None
    if request.model.id and scene.labelling in (*scene.view.column_names, STATES):
        arrays = frozen_hubs.under_current_names(context.model(request.model, hubs.KIND), scene)
        scene = replace(scene, named=arrays["states"].tolist())
    tissue = scene.optional_tissue
    if not tissue.states or not tissue.analysed.any():
        return Output(notes=(f"No hubs were found. {NO_STATES}",))
    if arrays:
        model = hubs.HubModel.from_arrays(arrays)
        method = "Spots or cells were assigned to hubs found earlier, by the nearest of their prototype mixtures."
    else:
        settings = request.hubs or None, request.neighbours, request.resolution, request.min_difference
        model = hubs.fit_hubs(tissue, *settings, request.seed, context.monitor)
        arrays = frozen_hubs.frozen(model, scene)
        joined = f"{request.hubs} were left" if request.hubs else f"they differed by {request.min_difference:.0%}"
        method = (
            f"Hubs (He et al. 2024) were PhenoGraph communities (Levine et al. 2015; {request.neighbours} neighbours) "
            f"of the mixtures of states in all sections, with like communities joined until {joined}."
        )
    labels, unfamiliar = model.assign(tissue, context.monitor)
    found = _describe(scene, labels, "hub", "hub", request.seed)
    notes = list(found.notes)
    if unfamiliar > UNFAMILIAR_SHARE:
        notes.append(f"{unfamiliar:.0%} of this tissue is unlike any that the hubs came from; it has the nearest hub.")
    if request.hubs > len(labels):
        notes.append(f"The data hold only {len(labels)} distinct hubs, not the {request.hubs} asked for.")
    status = status_of({"no proportions or cell type": ~tissue.analysed, "no position": labels.codes < 0})
    return replace(
        found,
        columns=pd.DataFrame({"hub": labels.column(), "hub_status": status}),
        model=arrays,
        meanings={
            **found.meanings,
            "hub": Labelling(labels.names),
            "hub_status": Detail("hub", "status"),
            MODEL: Model("hub", {"states": scene.labelling}, count="hubs"),
        },
        facts={"hubs": len(labels), "unfamiliar_share": unfamiliar},
        notes=tuple(notes),
        charts=(Chart("map", "Hubs", "hub", caption="Places with a like mixture of cells."), *found.charts),
        method=f"{method} {found.method}".strip(),
    )


def measure_composition(request: messages.MeasureCompositionRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by)
    labels = scene.regions or Labels.whole(len(scene.view.ids))
    found = _describe(scene, labels, "region", scene.region_column or "region", request.seed)
    return replace(found, facts={"regions": len(labels), "states": len(scene.optional_tissue.states)})


def _describe(scene: Scene, labels: Labels, label: str, noun: str, seed: int) -> Output:
    """`label` begins the tables' names and heads their column of regions; `noun` is what the charts call one."""
    tissue, noun = scene.optional_tissue, noun.replace("_", " ")
    mix = "hub_composition" if label == "hub" else "composition"
    tables, charts, notes, method = {}, [], [*scene.absence_notes, *scene.extent_notes], ""
    # Hubs can be counted again from their own column. Other regions' rows also depend on which rows were analysed.
    regions, rows, share = ("hub", FULL_COUNT, FRACTION) if label == "hub" else (scene.region_column, SUM, SUM)
    pooled = {"amount": SUM, "share": mean(), "share_of_state": SUM, "enrichment": mean()} | DENSITIES
    meanings = {
        mix: Table({label: regions, "state": scene.labelling} | (pooled if label == "hub" else {}), derived_from=()),
        f"{mix}_by_section": Table({"state": scene.labelling}, derived_from=()),
        f"{label}_markers": by_label(label, "hub", "gene", ranks="markers")
        if label == "hub"
        else Table({label: regions}),
    }
    if tissue.states:
        tables[mix] = composition.composition(tissue, labels, label, scene.extent)
        tables[f"{mix}_by_section"] = composition.composition(tissue, scene.sections, "section", scene.extent)
        caption = f"Each bar is one {noun}, divided by the share of its cells in each state."
        charts.append(Chart("stacked", f"What each {noun} holds", mix, label, "share", group="state", caption=caption))
        if tissue.unassigned is not None and (rest := tissue.unassigned[tissue.analysed].mean()) > NOTED_UNASSIGNED:
            notes.append(f"{rest:.0%} of the cells belong to no state, so the states' shares sum to less than one.")
    else:
        notes.append(f"Only the size and marker genes of each {noun} are given. {NO_STATES}")
    samples = {"section": scene.sections}
    for column in ("patient", "group"):
        if column in scene.view.column_names:
            samples[column] = Labels.of(scene.view.column(column))
    for sample, members in samples.items():
        name = f"{label}_frequency" + ("" if sample == "section" else f"_by_{sample}")
        tables[name] = composition.frequency(labels, members, label, sample, scene.extent)
        keys = {sample: sample, label: regions} if label == "hub" else {label: regions, sample: sample}
        meanings[name] = Table(
            keys | {"rows": rows, "share": share} | DENSITIES, "sections" if sample == "section" else "rows"
        )
        if len(labels) > 1 and sample != "patient" and (len(members) > 1 or not charts):
            title, caption = f"Share of each {noun}, by {sample}", f"How much of each {sample} each {noun} takes up."
            charts.append(Chart("stacked", title, name, sample, "share", group=label, caption=caption))
    if len(labels) > 1 and scene.view.dataset.values == "counts":
        tables[f"{label}_markers"] = composition.region_markers(scene.expression, labels, label, seed)
        method = f"Marker genes of each {noun} were ranked by Wilcoxon statistics against all others."
    return Output(tables=tables, charts=tuple(charts), notes=tuple(notes), method=method, meanings=meanings)


def tessellate(request: messages.TessellateRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source))
    tissue, longest = scene.optional_tissue, scene.distance(request.max_distance_um)
    colour = request.by or selection.first_column(scene.view) or "tile_area"
    selection.known("column", [colour], [*scene.view.column_names, *scene.view.matrix_names, "tile_area"])
    placed = tissue.placed >= 0
    graph = touching_graph(tissue.whole, longest, context.monitor)[: len(placed)]
    columns = {
        "tile_area": tile_areas(tissue, longest),
        "tile_neighbours": np.where(placed, np.diff(graph.indptr), np.nan),
        "tile_status": status_of({"outside the tissue": scene.sections.codes < 0, "no position": ~placed}),
    }
    return Output(
        columns=pd.DataFrame(columns),
        facts={"touching_pairs": graph[:, : len(placed)].nnz // 2, "distance_unit": scene.unit},
        charts=(Chart("voronoi", "Voronoi map", colour, caption="A tile is the area nearest to one cell or spot."),),
        method="Each section's centroids were tessellated into Voronoi tiles, clipped so that none spans a hole.",
    )
