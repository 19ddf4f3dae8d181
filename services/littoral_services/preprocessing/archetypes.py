"""Archetypes, and the markers that they suggest."""

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_FIT, SHARES, SUM, Detail, Labelling, Matrix, Table, average, by_label
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mentions
from littoral.v1.states_pb2 import FindArchetypesRequest
from littoral_models.deconvolution.states import communities
from littoral_models.deconvolution.states.found import marker_rows
from littoral_models.genes.matching import gene_sets
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labelled import require_counts
from littoral_services.shared.markers import match_markers
from littoral_services.shared.spots import spots_of


def check_find_archetypes(request: FindArchetypesRequest, context: Context) -> None:
    require_counts(context.open(request.source))


def find_archetypes(request: FindArchetypesRequest, context: Context) -> Output:
    view = context.open(request.source)
    spots, listed = spots_of(view), {}
    notes: list[str] = []
    if request.markers.id:
        index = gene_index(view, context.optional_table(request.gene_names))
        matched = match_markers(index, context.table(request.markers))
        listed = {state: columns for state, columns in matched.columns.items() if len(columns)}
        notes += matched.notes
        if unmeasured := [state for state in matched.columns if state not in listed]:
            notes.append(f"These states have no measured marker and were left out: {', '.join(unmeasured)}.")
    settings = communities.ArchetypeSettings(
        request.archetypes or None, request.resolution, request.community_size, request.offered, request.logged
    )
    found = communities.find_archetypes(spots, listed, settings, request.seed, context.monitor)
    names = list(found.summary.archetype)
    if listed:
        own = {state: list(spots.genes[columns]) for state, columns in listed.items()}
        markers = communities.refine_markers(own, found, request.added_markers)
        if offered := list(found.summary.archetype[found.summary.status == communities.OFFERED]):
            notes.append(
                f"Farthest from the listed states, and not in the markers until accepted: "
                f"{mentions('archetype', offered)}."
            )
    else:
        markers = gene_sets(found.markers.rename(columns={"archetype": "state"}))
    notes.append(
        "An archetype is an extreme of expression, which may be a cell type, a variant of one, or damage. Its markers "
        "were read from the spots that define it, so their z-scores rank genes and are not tests."
    )
    analysed = np.isfinite(found.weights[:, 0])
    return Output(
        columns=pd.DataFrame(
            {
                "archetype": pd.Categorical.from_codes(np.where(analysed, found.weights.argmax(axis=1), -1), names),
                "archetype_community": pd.Categorical.from_codes(found.community, names),
                "archetype_status": np.where(analysed, "ok", "empty or outside the tissue"),
            }
        ),
        matrices={"archetype_weights": pd.DataFrame(found.weights, columns=names)},
        tables={
            "markers": marker_rows(markers),
            "archetypes": found.summary,
            "archetype_markers": found.markers,
            "archetype_hierarchy": found.hierarchy,
            "archetype_fits": found.curve,
        },
        facts={"archetypes": len(names), "intrinsic_dimension": found.dimension, "explained_variance": found.explained},
        notes=tuple(notes),
        charts=(
            Chart("map", "Archetypes", "archetype_weights", caption="Each spot as a mixture of the archetypes."),
            Chart("map", "Communities", "archetype_community", caption="The spots nearest each archetype."),
            Chart("bars", "Share of the tissue", "archetypes", "archetype", "share", group="status"),
            Chart("lines", "Variance explained", "archetype_fits", "archetypes", "explained_variance"),
        ),
        meanings={
            "archetype": Labelling(),
            "archetype_community": Detail("archetype"),
            "archetype_status": Detail("archetype", "status"),
            "archetype_weights": Matrix("archetype", SHARES),
            "markers": OF_FIT if listed else by_label("state", "archetype", "gene"),
            "archetypes": Table(
                {"archetype": "archetype", "share": average("archetype_weights"), "merged": SUM}, "labels"
            ),
            "archetype_markers": by_label("archetype", "archetype", "gene"),
            "archetype_hierarchy": Table({"archetype": "archetype"}, "input"),
            "archetype_fits": OF_FIT,
        },
        method=f"{len(found.hierarchy)} archetypes were fitted to the leading principal components of "
        f"{'log-' if request.logged else ''}normalised expression (Cutler and Breiman, 1994) and merged into "
        f"{len(names)}. Their markers were ranked by a Wilcoxon test of the nearest spots against the rest"
        + (", and they were stably matched to the states' anchor spots" if listed else "")
        + " (He et al., 2024).",
    )
