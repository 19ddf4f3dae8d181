"""Mixing, association, and displays of an embedding."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_ROWS, STATES, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1 import validation_pb2 as messages
from littoral_models.analytics.status import OK
from littoral_models.analytics.validation import mixing
from littoral_models.analytics.validation import umap as layout
from littoral_models.analytics.validation.density import FEWEST_ROWS, densities, frequencies
from littoral_models.analytics.validation.information import association
from littoral_models.errors import InputError
from littoral_models.genes.matching import GeneIndex
from littoral_models.numerics.arrays import BLOCK_ROWS, Array
from littoral_services.analytics import selection
from littoral_services.analytics.gradients import embedded_alike
from littoral_services.analytics.imaging import compare_imaging as compare_imaging
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index

JOINT_CHARTS = (
    Chart(
        "scatter",
        "Tissue and reference in one UMAP",
        "joint_umap",
        "umap_1",
        "umap_2",
        "cell_type",
        "data",
        caption="Like types should lie close. Platforms differ in depth, so they may lie side by side.",
    ),
    Chart("scatter", "Mixing of tissue and reference", "joint_umap", "umap_1", "umap_2", group="data"),
)
ADVICE = {
    "well mixed": "Sections mix, and the places that were brought together are alike.",
    "poorly mixed": "Sections stay apart. That is right for each patient's own tumour, but immune states should mix.",
    "over-corrected": "The embedding joins places that differ in expression, or loses differences that sections show "
    "on their own. See which labels are forced, and analyse those sections apart.",
}
MOST_PAIRS = 200
UMAP_AXES = ["umap_1", "umap_2"]


def check_mixing(request: messages.CheckMixingRequest, context: Context) -> Output:
    view = context.open(request.source)
    batches = selection.labels_of(view, request.batch)
    space = selection.embedding_name(view, request.embedding, selection.OWN_EXPRESSION_FIRST)
    view.allows_spillover = False  # embeddings are of raw counts
    data = selection.expression_of(view, batches.codes.astype(int))
    slides = view.section_codes if space == "zone_embedding" else None
    embedding = selection.embedding_of(view, space)
    found = mixing.mixing(data, embedding, request.neighbours, slides, request.seed, context.monitor)
    overall = found.summary(np.zeros(len(batches))).iloc[0]
    labellings = {request.batch: batches}
    labellings |= {
        name: selection.labels_of(view, name) for name in selection.LABEL_COLUMNS if name in view.column_names
    }
    if "proportions" in view.matrix_names:
        labellings["state"] = selection.proportions_of(view).dropna().idxmax(axis=1).reindex(view.ids)
    summaries = {
        name: found.summary(labels).rename(index=partial(mention, name if name in view.column_names else STATES))
        for name, labels in labellings.items()
    }
    table = pd.concat(summaries, names=["by", "label"])
    verdict = mixing.verdict(*overall[["mixing", "forced", "structure_kept"]])
    return Output(
        columns=pd.DataFrame({"mixing_entropy": found.entropy}),
        tables={"mixing": table.reset_index()},
        meanings={"mixing": OF_ROWS},
        facts={"verdict": verdict, **overall.dropna().to_dict()},
        notes=(ADVICE[verdict],),
        charts=(
            Chart(
                "bars", "Mixing", "mixing", "label", "mixing", group="by", caption="1 is as mixed as shuffled labels."
            ),
            Chart(
                "bars",
                "Over-correction",
                "mixing",
                "label",
                "forced",
                group="by",
                caption="The share of places set among unlike ones of other sections.",
            ),
            Chart("map", "Mixing entropy", "mixing_entropy", caption="Low where only this section has such tissue."),
        ),
        method=f"Mixing was the entropy of {request.batch} among {request.neighbours} neighbours in {space} (He et al. "
        "2024), relative to shuffled labels. Over-correction was judged against expression within each of them.",
    )


def measure_association(request: messages.MeasureAssociationRequest, context: Context) -> Output:
    view = context.open(request.source)
    if len(request.x) * len(request.y) > MOST_PAIRS:
        raise InputError("TOO_LARGE", f"At most {MOST_PAIRS} pairs can be measured at once. Name fewer variables.")
    index = gene_index(view, context.optional_table(request.gene_names))
    variables = {name: _variable(view, name, index) for name in dict.fromkeys([*request.x, *request.y])}
    states = set(view.matrix(STATES) if STATES in view.matrix_names else ()).difference(view.column_names)
    rows, names = [], {name: mention(STATES, name) if name in states else name for name in variables}
    for x, y in product(request.x, request.y):
        try:
            rows.append(
                (names[x], names[y], *association(variables[x], variables[y], request.seed, context.monitor), OK)
            )
        except InputError as error:
            rows.append((names[x], names[y], "", np.nan, np.nan, 0, str(error)))
    return Output(
        tables={
            "association": pd.DataFrame(rows, columns=["x", "y", "measure", "value", "shuffled", "rows", "status"])
        },
        meanings={"association": OF_ROWS},
        notes=("Two smooth maps are somewhat associated by chance, so `shuffled` is a floor and not a test.",),
        charts=(
            Chart("heatmap", "Association", "association", "x", "y", "value", caption="1 when one decides the other."),
        ),
        method="Dependence was measured by the maximal information coefficient (Reshef et al. 2011) for numbers, and "
        "by adjusted mutual information (Vinh et al. 2010) for labels.",
    )


def umap(request: messages.UmapRequest, context: Context) -> Output:
    view = context.open(request.source)
    space = selection.embedding_name(view, request.embedding, selection.OWN_EXPRESSION_FIRST)
    own, reference = (
        selection.embedding_of(view, space),
        context.open(request.reference) if request.reference.id else None,
    )
    if reference and not embedded_alike(reference, view, space):
        raise InputError(
            "OTHER_EMBEDDING",
            f"The reference needs a {space} from the same model. Run annotate on it with this result as the model, "
            "and give that result.",
        )
    both = np.vstack([own, selection.embedding_of(reference, space)]) if reference else own
    plane = layout.umap(both, request.neighbours, request.min_distance, request.seed, context.monitor)
    colours = [name for name in (*selection.LABEL_COLUMNS, "section") if name in view.column_names]
    return Output(
        matrices={"umap": pd.DataFrame(plane[: len(own)], columns=UMAP_AXES)},
        tables={"joint_umap": _joint_table(plane, view, reference)} if reference else {},
        meanings={"joint_umap": Table({"cell_type": "cell_type"})},
        notes=("Near points in a UMAP are alike; the sizes of its islands and the gaps between them mean little.",),
        charts=JOINT_CHARTS * bool(reference)
        + tuple(
            Chart("scatter", f"UMAP by {name.replace('_', ' ')}", "umap", "umap_1", "umap_2", group=name)
            for name in colours
        ),
        method=f"The {space} was displayed by UMAP (McInnes et al. 2018) in scanpy (Wolf et al. 2018), with "
        f"{request.neighbours} neighbours and a minimum distance of {request.min_distance:g}."
        + " The reference's cells were laid out with the tissue's."
        * bool(reference),
    )


def _joint_table(plane: Array, tissue: View, reference: View) -> pd.DataFrame:
    """The reference's cells keep any types of their own, so that the figure can disagree with the model."""
    parts = []
    for name, view in {"Tissue": tissue, "Reference": reference}.items():
        own = view.dataset.rows.get("cell_type") if view is reference else None
        types = view.column("cell_type") if own is None and "cell_type" in view.column_names else own
        parts.append(pd.DataFrame({"id": view.ids, "data": name, "cell_type": types}).astype(object))
    table = pd.concat(parts, ignore_index=True)
    return table.assign(data=pd.Categorical(table["data"], ["Tissue", "Reference"])).join(
        pd.DataFrame(plane, columns=UMAP_AXES)
    )


def latent_density(request: messages.LatentDensityRequest, context: Context) -> Output:
    view = context.open(request.source)
    by = request.group or selection.first_column(view, ["group", "section"])
    labels = selection.regions_of(view, by)
    others = selection.rows_with(view, by, [request.control] if request.control else []) & ~labels.isna()
    sides = np.select([selection.rows_with(view, by, [request.case]), others], [1, 0], -1)
    if "umap" in view.matrix_names and not request.embedding:
        plane, matrices = selection.embedding_of(view, "umap"), {}
    else:
        plane = layout.umap(selection.embedding_of(view, request.embedding), seed=request.seed, monitor=context.monitor)
        matrices = {"umap": pd.DataFrame(plane, columns=UMAP_AXES)}
    owners, parts = selection.patients_of(view).codes.astype(int), {"all together": sides}
    if "cell_type" in view.column_names:
        types = selection.labels_of(view, "cell_type")
        parts |= {name: np.where(types == name, sides, -1) for name in types.categories}
    if (overall := densities(plane, sides, owners)) is None:
        raise InputError("NOT_TESTABLE", f"Each group needs {FEWEST_ROWS} embedded rows. Choose two that have them.")
    grids: dict[str, pd.DataFrame] = {}
    distances = []
    for name, part in parts.items():
        found = densities(plane, part, owners)
        distances.append((name, found.distance, OK) if found else (name, np.nan, f"under {FEWEST_ROWS} rows on a side"))
        grids |= {name: found.table()} if found else {}
    tables = {
        "latent_density": pd.concat(grids, names=["cell_type"]).reset_index(level=0),
        "latent_distances": pd.DataFrame(distances, columns=["cell_type", "distance", "status"]),
    }
    if zone := selection.first_column(view, selection.REGION_COLUMNS):
        zones = selection.regions_of(view, zone)
        shares = {name: frequencies(zones, part, owners) for name, part in parts.items()}
        tables["latent_frequencies"] = pd.concat(shares, names=["cell_type"]).reset_index(level=0)
    return Output(
        columns=pd.DataFrame({"density_difference": overall.at_rows}),
        matrices=matrices,
        tables=tables,
        meanings=dict.fromkeys(tables, Table({"cell_type": "cell_type", "region": zone})),
        facts={"density_distance": overall.distance},
        notes=("Descriptive only, since a UMAP distorts density. To test a difference, compare groups of patients.",),
        charts=(
            Chart(
                "scatter",
                "Difference in density",
                "umap",
                "umap_1",
                "umap_2",
                "density_difference",
                caption=f"Positive where {mention(by, request.case)} is denser.",
            ),
            Chart(
                "bars",
                "How far the groups differ",
                "latent_distances",
                "cell_type",
                "distance",
                caption="0 when alike, 1 when apart.",
            ),
        ),
        method="Both groups were laid out in one UMAP (McInnes et al. 2018) in scanpy (Wolf et al. 2018). Kernel "
        "densities of unit mass, with one grid and bandwidth and equal weight for each patient, were subtracted.",
    )


def _variable(view: View, name: str, index: GeneIndex) -> pd.Series:
    if name in view.column_names:
        values = view.column(name)
        is_drawn = isinstance(values.dtype, pd.CategoricalDtype) and values.nunique() <= selection.MOST_LABELS
        return pd.Series(selection.regions_of(view, name), values.index) if is_drawn else values
    if name == "histology":
        if (patches := view.dataset.patches) is None:
            raise InputError("NO_IMAGE", "The data has no histology. Upload it with its image.")
        means = [patches[at : at + BLOCK_ROWS].mean(axis=(1, 2, 3)) for at in range(0, len(view.ids), BLOCK_ROWS)]
        return pd.Series(255 - np.concatenate(means)).where(np.concatenate(means) > 0)
    return pd.Series(selection.level_of(view, name, index, "column", [*view.column_names, "histology"]))
