"""Colocalisation, contacts, Moran's statistics, cross K and distance profiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_ROWS
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, plain
from littoral.v1 import neighbourhood_pb2 as messages
from littoral_models.analytics.neighbourhood import colocalisation, contacts, distances, ripley
from littoral_models.analytics.neighbourhood.moran import local_moran, morans_i
from littoral_models.analytics.neighbourhood.touching import touching_graph
from littoral_models.analytics.signalling.partners import JOINER
from littoral_models.analytics.tissue import WHOLE, Labels, Tissue
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.matching import GeneIndex
from littoral_models.numerics.arrays import Array, Sparse, sample_rows
from littoral_services.analytics import selection
from littoral_services.analytics.scene import (
    CORRECTED_NULL,
    MIXED_MODEL,
    NO_STATES,
    Facts,
    Scene,
    count_tests,
    significant,
    untested,
)
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index

MOST_TESTS = 2_000_000
MAPPED_FEATURES = 6
PROFILED_FEATURES = 200
ROWS_TO_CHOOSE_GENES = 5000
TOUCH = "Spots touched if adjacent on their grid, and cells if their Voronoi tiles shared an edge."
NO_POSITIONS = "Nothing was measured, because these data have no positions in tissue."


def colocalise(request: messages.ColocaliseRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by)
    tissue = scene.optional_tissue
    if tissue.positions is None or len(tissue.states) < 2:
        return Output(notes=(NO_POSITIONS if tissue.positions is None else f"This needs two states. {NO_STATES}",))
    tissue = tissue.whole
    graph = touching_graph(tissue, scene.distance(request.max_distance_um), context.monitor)
    regions, notes = _regions_within_limit(tissue, scene.on_whole(scene.regions))
    notes += scene.subset_notes
    table = colocalisation.colocalise(tissue, graph, regions, context.monitor)
    network = significant(table).query("cross_correlation > 0")[
        ["region", "state", "partner", "cross_correlation", "fdr"]
    ]
    overall = _both_ways(table[table["region"] == WHOLE], "cross_correlation", tissue.states)
    heat = "Above 0, two states tend to be neighbours. Shares sum to one, so most pairs fall a little below 0."
    edges = "A line joins states that are neighbours more than chance would give; a thicker line, more so."
    charts = [
        Chart(
            "heatmap",
            "Which states lie together",
            "colocalisation_matrix",
            "partner",
            "state",
            "cross_correlation",
            caption=heat,
        ),
        Chart(
            "network",
            "Neighbours",
            "colocalisation_network",
            "state",
            "partner",
            "cross_correlation",
            "region",
            caption=edges,
        ),
    ]
    tables = {"colocalisation": table, "colocalisation_matrix": overall, "colocalisation_network": network}
    circular = "Regions found from these same states shape the correlations within them: read those as a ranking."
    return Output(
        tables=tables,
        meanings=scene.meanings(tables),
        facts=count_tests(table, "state_pairs"),
        notes=(*notes, *scene.absence_notes, *untested(table, "pairs"), *([circular] if regions else [])),
        charts=tuple(chart for chart in charts if len(tables[chart.source])),
        method="Colocalisation was the spatial cross-correlation index (He et al. 2024) over neighbours, "
        f"averaged over sections. {TOUCH} {CORRECTED_NULL}",
    )


def find_contacts(request: messages.FindContactsRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by)
    tissue = scene.optional_tissue
    regions = scene.required_regions if request.regions else scene.regions
    if tissue.positions is None or not (tissue.states or regions):
        return Output(notes=(NO_POSITIONS if tissue.positions is None else NO_STATES,))
    if regions and request.regions:
        names = selection.known("region", request.regions, regions.names)
        regions = Labels(regions.column().set_categories(names).codes.astype(np.intp), tuple(names))
    regions, notes = _regions_within_limit(tissue, regions)
    if regions and not tissue.states:
        notes.append(f"These are contacts between regions, not between types. {NO_STATES}")
        place = scene.sections, scene.positions, scene.strata, scene.omitted(scene.region_column)
        tissue, regions = Tissue.of_types(regions, *place), None
        scene = replace(scene, label=scene.region_column)
    tissue, regions = tissue.whole, scene.on_whole(regions)
    graph = touching_graph(tissue, scene.distance(request.max_distance_um), context.monitor)
    table = contacts.find_contacts(tissue, graph, request.permutations, request.seed, context.monitor)
    tables = {"contacts": table, "contact_matrix": _both_ways(table, "log2_enrichment", tissue.states)}
    facts, method = count_tests(table, "contact_pairs"), ""
    notes += [*scene.subset_notes, *scene.absence_notes, *untested(table, "pairs")]
    caption = "1 means twice the contacts that chance would give, and -1 half."
    charts = [
        Chart("heatmap", "Who touches whom", "contact_matrix", "partner", "state", "log2_enrichment", caption=caption)
    ]
    if regions and len(regions) > 1:
        differences = contacts.compare_contacts(tissue, graph, regions, context.monitor)
        tables["contacts_by_region"] = contacts.contacts_by_region(tissue, graph, regions)
        tables["contact_differences"] = differences
        facts |= count_tests(differences, "contact_differences")
        notes += untested(differences, "comparisons between regions")
        notes.append("Zones and hubs are found from neighbours, so contacts are partly bound to differ between them.")
        method = " Each type's share in contact with each partner was compared between a region and the others."
        method += f" {MIXED_MODEL}"
    return Output(
        tables=tables,
        meanings=scene.meanings(tables),
        facts=facts,
        notes=tuple(notes),
        charts=tuple(charts) if len(tables["contact_matrix"]) else (),
        method=f"{TOUCH} Contacts were compared with those expected by chance. {CORRECTED_NULL}{method}",
    )


def moran(request: messages.MoranRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, keep_unknown=False, named=request.features)
    tissue = scene.optional_tissue
    states, genes = _features(
        scene, request.features, gene_index(scene.view, context.optional_table(request.gene_names))
    )
    if not request.features and scene.view.dataset.values == "counts":
        rows = sample_rows(np.arange(len(tissue.shares)), ROWS_TO_CHOOSE_GENES, np.random.default_rng(request.seed))
        genes = scene.expression.variable(rows)[0]
    kept, tissue = len(tissue.shares), tissue.whole
    graph = touching_graph(tissue, scene.distance(request.max_distance_um), context.monitor)
    kinds: dict[str, tuple[Array | Sparse, list[str], Array]] = {}
    if len(states):
        kinds["state"] = tissue.shares[:, states], _state_names(scene, states), tissue.analysed
    if len(genes):
        logged, measuring = scene.logged(genes), np.pad(scene.expression.measuring(genes), (0, graph.shape[0] - kept))
        logged.resize(len(measuring), len(genes))
        kinds["gene"] = logged, list(scene.expression.genes[genes]), measuring
    if not kinds:
        raise InputError("NO_STATES", f"No gene varies here. {NO_STATES}")
    tables = []
    local: dict[str, Array] = {}
    for kind, (values, names, usable) in kinds.items():
        table = morans_i(tissue, graph, values, names, usable, request.permutations, request.seed, context.monitor)
        table.insert(1, "kind", kind)
        tables.append(table)
        leading = list(table["feature"][:MAPPED_FEATURES])
        columns = values[:, [names.index(name) for name in leading]]
        mapped = local_moran(tissue, graph, columns if isinstance(columns, np.ndarray) else columns.toarray(), usable)
        taken = set(map(plain, local))
        local |= {f"{name} (gene)" if name in taken else name: own for name, own in zip(leading, mapped.T, strict=True)}
    table = pd.concat(tables).sort_values("morans_i", ascending=False, kind="stable", ignore_index=True)
    bars = "Near 1, a gene or state forms patches; near 0, it is scattered."
    spots = "High where a place and its neighbours are all well above, or all well below, the section's mean."
    return Output(
        matrices={"local_moran": pd.DataFrame(local)[:kept]},
        tables={"moran": table},
        meanings={"moran": OF_ROWS},
        facts=count_tests(table, "features"),
        notes=(*scene.absence_notes, *untested(table, "features")),
        charts=(
            Chart("bars", "What forms patches", "moran", "feature", "morans_i", group="kind", caption=bars),
            Chart("map", "Where the patches are", "local_moran", caption=spots),
        ),
        method="Global and local Moran statistics (Moran 1950; Anselin 1995) were computed within sections, "
        "patients and microarray cores, and tested by their moments under randomisation (Cliff and Ord 1981), with "
        f"false discovery rates. {TOUCH}",
    )


def cross_k(request: messages.CrossKRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by, named=[request.feature, request.around])
    tissue, index = scene.optional_tissue, gene_index(scene.view, context.optional_table(request.gene_names))
    scene.require_one_scale()
    marks, titles, chosen = [], [], scene.within(request.region)
    for name in (request.feature, request.around):
        parts = [name] if name in (*tissue.states, *tissue.absent) else name.split(JOINER)
        states, genes = _features(scene, parts, index, name)
        titles.append(JOINER.join(mention(scene.labelling, part) if part in tissue.states else part for part in parts))
        found = [tissue.shares[:, states]]
        if len(genes):
            found.append(scene.logged(genes).toarray() > 0)
        marks.append(np.hstack(found).prod(axis=1))
        chosen = chosen & (scene.expression.measuring(genes) if len(genes) else tissue.analysed)
    if {request.feature, request.around} <= set(tissue.states):  # the genes of omitted cells are not known
        chosen, tissue = tissue.extended(chosen) & tissue.whole.analysed, tissue.whole
        marks = [np.pad(mark, (0, len(chosen) - len(mark))) for mark in marks]
    k = ripley.cross_k(
        tissue, marks[0], marks[1], chosen, scene.distance(request.max_distance_um), request.seed, context.monitor
    )
    curves = [
        k.curve[["cell_radii", name]].set_axis(["cell_radii", "excess_distance"], axis=1) for name in ("h", "expected")
    ]
    lines = pd.concat(
        [curves[0].assign(curve="Observed"), curves[1].assign(curve="Chance").join(k.curve[["low", "high"]])]
    )
    caption = "Above the band, the two lie together more than by chance; below it, apart. The p-value tests only above."
    facts: Facts = {"sections_used": k.sections, "cell_radius": k.cell_radius, "distance_unit": scene.unit}
    if k.p_value is not None:
        facts["cross_k_p_value"] = k.p_value
    title = " around ".join(titles)
    return Output(
        tables={"cross_k": k.curve, "cross_k_curves": lines},
        meanings={"cross_k_curves": OF_ROWS},
        facts=facts,
        notes=("There is no test, because one of the two is the same everywhere.",) if k.p_value is None else (),
        charts=(
            Chart(
                "lines",
                title,
                "cross_k_curves",
                "cell_radii",
                "excess_distance",
                "",
                "curve",
                "",
                "low",
                "high",
                caption=caption,
            ),
        ),
        method="Ripley's (1977) cross K, with isotropic edge correction, was compared with its value for sources "
        "placed among the same spots or cells. The envelope allows for autocorrelation (Clifford et al. 1989) and "
        "holds at 5% over all distances at once.",
    )


def distance_profiles(request: messages.DistanceProfilesRequest, context: Context) -> Output:
    scene = Scene(context.open(request.source), request.label, request.by, named=[request.origin, *request.features])
    tissue, index = scene.tissue, gene_index(scene.view, context.optional_table(request.gene_names))
    scene.require_one_scale()
    if len(request.features) > PROFILED_FEATURES:
        raise InputError("BAD_SETTING", f"Name at most {PROFILED_FEATURES} states or genes to follow.")
    states, genes = _features(scene, request.features, index)
    sources = scene.within(request.region) & (tissue.shares[:, tissue.state(request.origin)] > request.origin_share)
    apart = distances.distance_to(tissue, sources)
    kinds = [(tissue.shares[:, states], _state_names(scene, states), tissue.analysed)] * bool(len(states))
    if len(genes):
        kinds.append((scene.logged(genes), list(scene.expression.genes[genes]), scene.expression.measuring(genes)))
    profiles = [
        distances.distance_profiles(
            tissue, np.where(usable, apart, np.nan), values, names, scene.distance(request.max_distance_um)
        )
        for values, names, usable in kinds
    ]
    title = f"By distance from {mention(scene.labelling, request.origin)}"
    caption = f"A state's share or a gene's log expression, by distance in {scene.unit}. Bands are the sections' s.d."
    return Output(
        columns=pd.DataFrame({"origin_distance": apart}),
        tables={"distance_profiles": pd.concat(profiles, ignore_index=True)},
        meanings={"distance_profiles": OF_ROWS},
        facts={"origins": int(sources.sum()), "distance_unit": scene.unit},
        notes=("Places in a section without an origin have no distance.",) if np.isnan(apart).any() else (),
        charts=(
            Chart(
                "lines", title, "distance_profiles", "distance", "mean_level", "", "feature", "", "low", "high", caption
            ),
        ),
        method=f"Values were averaged in each section by distance to the nearest place with over "
        f"{request.origin_share:.0%} {request.origin}, smoothed, and averaged over sections (He et al. 2024).",
    )


def _regions_within_limit(tissue: Tissue, regions: Labels | None) -> tuple[Labels | None, list[str]]:
    """The regions, unless there are too many to give every pair of states in each; and then a note."""
    if regions and len(regions) * len(tissue.states) ** 2 > MOST_TESTS:
        return None, [f"Regions were ignored: they would take over {MOST_TESTS:,} tests. Use broader types or regions."]
    return regions, []


def _features(scene: Scene, names: Sequence[str], index: GeneIndex, typed: str = "") -> tuple[Array, Array]:
    """The positions of the named states and of the named genes. With no names, every state."""
    tissue = scene.optional_tissue
    known = tissue.states
    if names and set(names) <= set(tissue.absent):
        tissue.named(names)  # refuses them
    states, genes = [], []
    for name in names or known:
        if name in known:
            states.append(known.index(name))
        if name in (*known, *tissue.absent):
            continue
        try:
            genes.append(index.find(name.strip()))
        except InputError as error:
            if error.reason != "UNKNOWN_NAME":
                raise
            raise unknown_name("state or gene", typed or name, [*known, *index.genes]) from None
    return np.unique(np.array(states, np.intp)), np.unique(np.array(genes, np.intp))


def _state_names(scene: Scene, states: Array) -> list[str]:
    """As they stand among genes."""
    return [mention(scene.labelling, scene.optional_tissue.states[state]) for state in states]


def _both_ways(pairs: pd.DataFrame, value: str, states: Sequence[str]) -> pd.DataFrame:
    """Each pair in both orders, for a square heat map."""
    half = pairs[["state", "partner", value]].dropna()
    both = pd.concat([half, half.rename(columns={"state": "partner", "partner": "state"})])
    order = {state: place for place, state in enumerate(states)}
    both = both.drop_duplicates(["state", "partner"])
    return both.sort_values(["state", "partner"], key=lambda column: column.map(order), ignore_index=True)
