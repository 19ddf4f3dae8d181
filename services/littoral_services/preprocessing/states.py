"""Markers: audited against spots, derived from cells, or reviewed."""

from functools import partial

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_FIT, SHARES, Labelling, Matrix, Table, by_label
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, mentions
from littoral.v1.states_pb2 import AuditMarkersRequest, DeriveMarkersRequest, ReviewStatesRequest
from littoral_models.deconvolution.sample import draw_sample
from littoral_models.deconvolution.states import reference, review, signatures
from littoral_models.deconvolution.states.found import marker_rows
from littoral_models.errors import InputError
from littoral_models.genes.matching import gene_sets
from littoral_models.genes.scores import signature_prior
from littoral_models.numerics.metrics import correlations
from littoral_services.preprocessing.archetypes import check_find_archetypes, find_archetypes
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.labelled import check_labelled, labelled_cells, require_counts
from littoral_services.shared.markers import match_markers
from littoral_services.shared.spots import spots_of

__all__ = ["check_find_archetypes", "find_archetypes"]

LEAST_AGREEMENT = 0.1
MOST_CORRELATION = 0.8


def check_audit_markers(request: AuditMarkersRequest, context: Context) -> None:
    require_counts(context.open(request.source))


def audit_markers(request: AuditMarkersRequest, context: Context) -> Output:
    view, listed = context.open(request.source), context.table(request.markers)
    matched = match_markers(gene_index(view, context.optional_table(request.gene_names)), listed)
    markers = {state: columns for state, columns in matched.columns.items() if len(columns)}
    if not markers:
        raise InputError(
            "NO_MARKERS_MEASURED", f"No marker is among the data's genes, which look like {view.genes[0]!r}."
        )
    spots = spots_of(view)
    sample = draw_sample(spots, list(markers.values()), request.seed, monitor=context.monitor)
    scores = signatures.spot_scores(spots, sample, list(markers.values()), context.monitor)
    scored = np.isfinite(scores[:, 0])
    anchors = signatures.anchor_rows(scores, min(request.anchors, max(1, int(scored.sum()) // 10)))
    rows, codes = np.concatenate(anchors), np.repeat(np.arange(len(markers)), [len(own) for own in anchors])
    names, anchor = np.array(list(markers)), np.full(len(scores), -1)
    # A spot that anchors several states is shown with the one that it scores highest.
    weakest_first = np.argsort(scores[rows, codes], kind="stable")
    anchor[rows[weakest_first]] = codes[weakest_first]

    evidence = signatures.marker_evidence(sample, markers, spots.genes)
    likeness = correlations(scores[sample.rows], scores[sample.rows]) - 2 * np.eye(len(markers))
    audit = matched.audit.join(evidence.groupby("state")[["detected", "agreement"]].mean())
    if len(markers) > 1:
        closest = {"closest_state": names[likeness.argmax(axis=1)], "correlation": likeness.max(axis=1)}
        audit = audit.join(pd.DataFrame(closest, index=names))
    return Output(
        columns=pd.DataFrame(
            {
                "anchor": pd.Categorical.from_codes(anchor, names),
                "signature_status": np.where(scored, "ok", "empty or outside the tissue"),
            }
        ),
        matrices={
            "signature_scores": pd.DataFrame(scores, columns=names),
            "signature_prior": pd.DataFrame(signature_prior(scores), columns=names),
        },
        tables={
            "markers": marker_rows({state: spots.genes[columns] for state, columns in markers.items()}),
            "marker_audit": audit.rename_axis("state").reset_index(),
            "marker_evidence": evidence,
            "marker_renamings": matched.renamings,
            "anchors": pd.DataFrame({"state": names[codes], "spot": view.ids[rows], "score": scores[rows, codes]}),
        },
        facts={"markers_supplied": int(audit.supplied.sum()), "markers_matched": int(audit.matched.sum())},
        notes=(*matched.notes, *_warnings(audit)),
        charts=(
            Chart("map", "Signature prior", "signature_prior", caption="What the markers alone say, before any fit."),
            Chart("map", "Anchor spots", "anchor", caption="The spots in which each state's markers score highest."),
            Chart(
                "bars",
                "Agreement among each state's markers",
                "marker_audit",
                "state",
                "agreement",
                caption="Near zero, the state is absent or rare, or the genes do not mark it in this tissue.",
            ),
        ),
        meanings={
            "anchor": Labelling(),
            "signature_scores": Matrix("anchor"),
            "signature_prior": Matrix("anchor", SHARES),
            **dict.fromkeys(("markers", "marker_evidence"), by_label("state", "anchor", "gene")),
            "marker_audit": Table({"state": "anchor", "closest_state": "anchor"}, "input"),
            "marker_renamings": OF_FIT,
            "anchors": Table({"state": "anchor"}),
        },
        method="Each state was scored as the mean log-normalised expression of its markers less that of genes of like "
        "expression. Positive scores, scaled to sum to one, gave the prior, and the highest the anchors "
        "(He et al., 2024).",
    )


def _warnings(audit: pd.DataFrame) -> list[str]:
    troubles = {
        "These states have no measured marker, and are not in this result's markers": audit.matched == 0,
        "The markers of these states hardly vary together, so they may be absent or ill marked": (
            audit.agreement < LEAST_AGREEMENT
        ),
        "These states score much like another, so a fit may trade one for the other": (
            audit.reindex(columns=["correlation"]).correlation > MOST_CORRELATION
        ),
    }
    return [f"{text}: {mentions('anchor', audit.index[states])}." for text, states in troubles.items() if states.any()]


def check_derive_markers(request: DeriveMarkersRequest, context: Context) -> None:
    check_labelled(context.open(request.source), request.label)


def derive_markers(request: DeriveMarkersRequest, context: Context) -> Output:
    view, columns = context.open(request.source), None
    if request.panel.id:
        panel = gene_index(context.open(request.panel), context.optional_table(request.gene_names))
        columns = panel.match_panel(view.genes).other
    cells, notes = labelled_cells(view, request.label, request.seed, columns)
    context.monitor.report("Ranking genes")
    markers = reference.marker_table(cells, request.markers_per_state)
    context.monitor.report("Comparing states")
    pairs = reference.separability(cells, request.seed)
    if unspecific := [state for state in cells.states if not markers.specific[markers.state == state].any()]:
        notes += (f"No gene sets these states apart from their closest kin: {mentions(request.label, unspecific)}.",)
    return Output(
        tables={"markers": markers[["state", "gene"]], "marker_statistics": markers, "separability": pairs},
        facts={"states": len(cells.states), "confusable_pairs": int((pairs.verdict == "confusable").sum())},
        notes=(*notes, *reference.separability_notes(pairs, partial(mention, request.label))),
        meanings={
            **dict.fromkeys(("markers", "marker_statistics"), by_label("state", request.label, "gene")),
            "separability": Table({"state": request.label, "other_state": request.label}, "fit"),
        },
        charts=(
            Chart(
                "heatmap",
                "How well two states can be told apart",
                "separability",
                "state",
                "other_state",
                "auroc",
                caption="On cells not used to learn the rule: 1 is perfect, and 0.5 is chance.",
            ),
        ),
        method=f"Markers were genes raised in a state (Wilcoxon z ≥ {reference.LEAST_Z:g}) and at least "
        f"{reference.LEAST_FOLD:g} times as high as in any other; a state with under {reference.FEWEST_MARKERS} was "
        "given the genes most raised over the rest. Pairs of states were compared by two-fold cross-validated AUROC.",
    )


def check_review_states(request: ReviewStatesRequest, context: Context) -> None:
    review_states(request, context)


def review_states(request: ReviewStatesRequest, context: Context) -> Output:
    view, archetypes = context.open(request.source), {}
    if "archetype_markers" in view.table_names:
        archetypes = gene_sets(view.table("archetype_markers").rename(columns={"archetype": "state"}))
    states = gene_sets(context.table(request.source))
    reviewed = review.review_states(states, archetypes, list(request.accept), dict(request.rename), list(request.drop))
    method = f"After review, these states were kept: {', '.join(reviewed)}."
    tables = {"markers": marker_rows(reviewed)}
    return Output(tables=tables, facts={"states": len(reviewed)}, method=method, meanings={"markers": OF_FIT})
