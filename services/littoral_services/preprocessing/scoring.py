"""A fit's proportions against the truth, or against its own markers."""

import numpy as np
import pandas as pd

from littoral.readers.tables import numbers_of
from littoral.store.meanings import STATES, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1.simulation_pb2 import ScoreFitRequest
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.deconvolution.states.signatures import marker_means
from littoral_models.errors import InputError
from littoral_models.genes.matching import gene_sets
from littoral_models.numerics import metrics
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.spots import require_fit


def check_score_fit(request: ScoreFitRequest, context: Context) -> None:
    require_fit(context.open(request.source))


def score_fit(request: ScoreFitRequest, context: Context) -> Output:
    view = context.open(request.source)
    estimate = view.matrix("proportions")
    if request.truth.id:
        truth = _supplied_truth(context.table(request.truth), view.ids)
    elif "truth" in view.matrix_names:
        truth = view.matrix("truth")
    else:
        return _against_markers(view, estimate)

    known = truth.notna().all(axis=1).to_numpy()
    truth, estimate = truth[known], estimate[known]
    paired = metrics.pair_unnamed(truth, estimate.drop(columns=UNASSIGNED, errors="ignore"))
    estimate = estimate.rename(columns=paired)
    score, errors = metrics.score_proportions(truth, estimate), np.full(len(known), np.nan)
    errors[known] = metrics.divergences(*metrics.aligned(truth, estimate))
    by_state = metrics.state_scores(truth, estimate)
    fitted_as = {true: fitted for fitted, true in paired.items()}
    by_state.insert(1, "fitted_as", [fitted_as.get(state, state if state in estimate else "") for state in truth])
    notes = [
        f"Scored {mention(STATES, fitted)} as {true}, the true state that it overlaps most."
        for fitted, true in paired.items()
    ]
    if not known.all():
        notes.append(f"{(~known).sum():,} spots have no truth and were not scored.")
    return Output(
        columns=pd.DataFrame({"jsd": errors, "score_status": np.where(known, "ok", "no truth")}),
        tables={"state_scores": by_state},
        facts={"jsd": score.jsd, "rmse": score.rmse, "pearson": score.pearson},
        notes=tuple(notes),
        charts=(
            Chart("map", "Error in each spot", "jsd", caption="From 0, the true mixture, to 1, no state in common."),
            Chart("bars", "Correlation with the truth", "state_scores", "state", "pearson"),
        ),
        meanings={"state_scores": Table({"fitted_as": STATES})},
        method="Proportions were scored by the mean Jensen–Shannon divergence of a spot (bits), the root mean square "
        "error, and the mean Pearson correlation of a state. Mass given to a state that the truth lacks counted as "
        "error, and an unanalysed spot as an even mixture.",
    )


def _supplied_truth(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """In the data's order and summing to one; NaN for a spot that it lacks."""
    values = table.iloc[:, 1:].apply(numbers_of).set_axis(table.iloc[:, 0].astype(str))
    if values.shape[1] < 2 or not values.index.is_unique or not (np.isfinite(values) & (values >= 0)).all(axis=None):
        raise InputError(
            "BAD_TRUTH",
            "The truth needs unique spot ids in its first column, then a column for each of two or more states, "
            "holding only numbers of zero or more.",
        )
    shares = values.div(values.sum(axis=1), axis=0).reindex(ids)
    if shares.isna().all(axis=None):
        raise InputError("BAD_TRUTH", f"None of the truth's spots is in the data, whose ids look like {ids[0]!r}.")
    return shares


def _against_markers(view: View, estimate: pd.DataFrame) -> Output:
    listed = gene_sets(view.table("markers"))
    matched = gene_index(view).match_sets({state: listed[state] for state in estimate if state in listed}).columns
    analysed = estimate.notna().all(axis=1).to_numpy()
    signatures = marker_means(view.dataset.counts, list(matched.values()))[analysed]
    proportions = estimate[list(matched)].to_numpy()[analysed]
    following = np.diag(metrics.correlations(signatures, proportions))
    return Output(
        tables={"state_scores": pd.DataFrame({"state": list(matched), "pearson_with_markers": following})},
        facts={"signature_distance": metrics.signature_distance(signatures, proportions)},
        notes=(
            "There is no truth, so this says only how closely the fit follows its markers, not whether it is right: "
            "the marker scores themselves would do best.",
        ),
        charts=(Chart("bars", "Correlation with the markers", "state_scores", "state", "pearson_with_markers"),),
        meanings={"state_scores": Table({"state": STATES})},
        method="Correlations of signatures with proportions were compared with those among the signatures, by their "
        "root mean square difference, after He et al. (2024).",
    )
