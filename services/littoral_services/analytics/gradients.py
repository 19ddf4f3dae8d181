"""Pseudospace and trajectories."""

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_ROWS, STATES, Labelling, Table
from littoral.store.output import Chart, Output
from littoral.store.view import View
from littoral.v1 import programmes_pb2 as messages
from littoral_models.analytics.programmes import trajectories
from littoral_models.analytics.programmes.profiles import long_profile, profile
from littoral_models.analytics.programmes.pseudospace import pseudospace as find_pseudospace
from littoral_models.analytics.tissue import Labels
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.analytics import selection
from littoral_services.analytics.scene import MIXED_MODEL
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labellings import have_same_weights

WEAK_AGREEMENT = 0.5


def pseudospace(request: messages.PseudospaceRequest, context: Context) -> Output:
    view = context.open(request.source)
    data, by = selection.expression_of(view, stratified=True), request.by or selection.first_column(view)
    chosen = selection.rows_with(view, by, request.regions)
    if request.states:
        chosen &= selection.proportions_of(view, request.states).sum(axis=1).to_numpy() > request.min_share
    is_joint = len(view.dataset.sections) > 1 and "latent" in view.matrix_names
    space = request.embedding or ("latent" if is_joint else "expression")
    found = find_pseudospace(
        data,
        chosen,
        None if space == "expression" else selection.embedding_of(view, space),
        Labels.of(selection.regions_of(view, by)).codes if by else None,
        _start(request, context, by) if request.start else None,
        request.seed,
        context.monitor,
    )
    tables = {"pseudospace_genes": found.genes, "pseudospace_modules": found.modules}
    charts = [
        Chart("map", "Pseudospace", "pseudospace", caption="Places of like colour lie together on the main gradient."),
        Chart(
            "lines",
            "Gene modules along pseudospace",
            "pseudospace_modules",
            "pseudospace",
            "expression",
            group="module",
        ),
    ]
    along = {"proportions": selection.proportions_of(view)} if "proportions" in view.matrix_names else {}
    if "pathway_scores" in view.matrix_names:
        along["pathway_scores"] = view.matrix("pathway_scores")
    if "tumour_anchor" in view.column_names:
        along["tumour_anchors"] = pd.get_dummies(view.column("tumour_anchor"), dtype=np.float32)
    for name, values in along.items():
        means = profile(np.where(values.isna().any(axis=1), np.nan, found.axis), values.fillna(0).to_numpy())
        tables[f"pseudospace_{name}"] = long_profile(means, values.columns, "pseudospace", "name", "mean")
        title = f"{name.replace('_', ' ').capitalize()} along pseudospace"
        charts.append(Chart("lines", title, f"pseudospace_{name}", "pseudospace", "mean", group="name"))
    notes = [] if request.start else ["The axis has no direction of its own. Give start to say where it starts."]
    if found.agreement < WEAK_AGREEMENT:
        notes.append("Two halves of the genes order the tissue differently, so no single gradient dominates.")
    return Output(
        columns=pd.DataFrame({"pseudospace": found.axis}),
        tables=tables,
        meanings=dict.fromkeys(tables, OF_ROWS)
        | dict.fromkeys(("pseudospace_proportions", "pseudospace_tumour_anchors"), Table({"name": STATES})),
        facts={
            "rows_ordered": int(np.isfinite(found.axis).sum()),
            "genes_tested": int(found.genes["p_value"].notna().sum()),
            "modules": found.modules["module"].nunique(),
            "axis_agreement": found.agreement,
        },
        notes=tuple(notes),
        charts=tuple(charts),
        method="Spots or cells were ordered by a principal curve (Hastie and Stuetzle 1989) through a diffusion map "
        f"(Haghverdi et al. 2015) of {space}, from scanpy (Wolf et al. 2018). Variable genes were tested for linear "
        "and quadratic trends on that axis and on one fitted without them, "
        f"keeping the larger p-value. {MIXED_MODEL} Modules are clusters of smoothed profiles.",
    )


def find_trajectory(request: messages.FindTrajectoryRequest, context: Context) -> Output:
    view = context.open(request.source)
    space, by = selection.embedding_name(view, request.embedding), request.by or selection.first_column(view)
    embedding, zones = selection.embedding_of(view, space), selection.regions_of(view, by)
    names = list(zones.categories)
    start, end = (
        names.index(selection.known(by, [each], names)[0]) if each else None for each in (request.start, request.end)
    )
    found = trajectories.fit_trajectory(
        embedding, zones.codes, start, end, request.nodes, request.seed, context.monitor
    )
    placed = found.place(embedding)
    cells, position = view, placed["path_position"].to_numpy()
    shares = trajectories.shares_along(position, zones.codes, names)
    notes = ["Pseudotime orders cells by likeness; it does not show that cells move or change in that order."]
    if request.dissociated.id:
        cells = context.open(request.dissociated)
        if embedded_alike(cells, view, space):
            position = found.place(selection.embedding_of(cells, space))["path_position"].to_numpy()
        elif _predicted_from(cells, view):
            chances = cells.matrix("zone_chances")
            codes = chances.columns.get_indexer(view.column("zone"))
            position = trajectories.borrowed_positions(chances.to_numpy(), codes, position, request.seed)
            notes.append("Dissociated cells were placed by their predicted zones, so their genes change zone by zone.")
        else:
            raise InputError(
                "OTHER_EMBEDDING",
                "The dissociated cells have no place on this tree. Give the result of predict_zones with this tissue, "
                f"or cells whose {space} came from the same frozen model.",
            )
    tables = {"trajectory_nodes": found.nodes(), "trajectory_regions": shares}
    tables["trajectory_tree"] = found.in_plane(embedding, zones, request.seed).rename(columns={"label": by})
    charts = [
        Chart("map", "Pseudotime", "pseudotime", caption="Distance along the tree from its root."),
        Chart(
            "tree",
            "The principal tree",
            "trajectory_tree",
            "axis_1",
            "axis_2",
            group=by,
            low="parent_axis_1",
            high="parent_axis_2",
            caption="The tree and a sample of cells or spots, on its two main axes. Crossing branches do not meet.",
        ),
        Chart("lines", "Regions along the path", "trajectory_regions", "path_position", "share", group="region"),
    ]
    if cells.dataset.values == "counts" or request.genes:
        index = gene_index(cells, context.optional_table(request.gene_names))
        tables["trajectory_expression"] = trajectories.expression_along(
            selection.expression_of(cells),
            np.where(selection.rows_with(cells, "cell_type", request.cell_types), position, np.nan),
            np.unique([index.find(gene) for gene in request.genes]) if request.genes else None,
            request.seed,
        )
        title = "Genes along the path"
        charts.append(Chart("lines", title, "trajectory_expression", "path_position", "expression", group="gene"))
    else:
        notes.append("These data are intensities, so no genes are followed along the path.")
    return Output(
        columns=placed,
        facts={"branches": int(found.branches().max()) + 1, "rows_on_path": int(placed["path_position"].count())},
        tables=tables,
        meanings={
            "trajectory_branch": Labelling([str(name) for name in placed["trajectory_branch"].dropna().unique()]),
            **dict.fromkeys(tables, Table({"branch": "trajectory_branch", "region": by, by: by})),
        },
        notes=tuple(notes),
        charts=tuple(charts),
        method=f"A principal tree (SimplePPT; Mao et al. 2015) was fitted to {space}, short branches were pruned, and "
        "rows were projected on to its edges. Pseudotime is the distance from the root along the tree.",
    )


def _start(request: messages.PseudospaceRequest, context: Context, by: str) -> Array:
    view = context.open(request.source)
    regions = selection.regions_of(view, by) if by else pd.Categorical([])
    if request.start in regions.categories:
        return np.asarray(regions == request.start, float)
    index = gene_index(view, context.optional_table(request.gene_names))
    return selection.level_of(view, request.start, index, "region", regions.categories)


def _predicted_from(cells: View, tissue: View) -> bool:
    """Whether the cells' zones were predicted from the zones that this tissue now has."""
    if "zone_chances" not in cells.matrix_names or "zone" not in tissue.column_names:
        return False
    asked = next(step for step in cells.steps if step.stored is cells.matrix_names["zone_chances"]).parameters
    first = [step.id for step in tissue.steps].index(tissue.authors(("column", "zone"))[-1].id)
    has_same_names = set(tissue.column("zone").dropna().unique()) <= set(cells.matrix("zone_chances"))
    return has_same_names and asked.get("tissue") in [step.origin for step in tissue.steps[first:]]


def embedded_alike(cells: View, tissue: View, space: str) -> bool:
    """Whether one model made both embeddings. Otherwise their axes are not comparable."""
    return space in cells.matrix_names and have_same_weights(tissue.matrix_names[space], cells.matrix_names[space])
