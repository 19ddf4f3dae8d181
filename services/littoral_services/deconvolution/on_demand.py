"""What a fit can give when asked, but is too large to keep with every fit."""

import numpy as np
import pandas as pd

from littoral.store.meanings import STATES
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.v1.deconvolution_pb2 import PredictHistologyRequest, StateExpressionRequest
from littoral_models.deconvolution.interface import PUBLISHED, UNASSIGNED, method_of
from littoral_models.deconvolution.model import KIND, SpotModel
from littoral_models.errors import InputError, unknown_name
from littoral_models.numerics.arrays import Array
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.spots import require_fit, require_unmerged, state_expression_of

MOST_VALUES, MOST_COLUMNS, MOST_MAPS = 200_000_000, 20_000, 48
CHANNELS = ("red", "green", "blue")


def check_state_expression(request: StateExpressionRequest, context: Context) -> None:
    _chosen(request, context)


def state_expression(request: StateExpressionRequest, context: Context) -> Output:
    view = context.open(request.source)
    genes, states = _chosen(request, context)
    divided = state_expression_of(view, genes)
    symbols = np.array(view.genes)[genes]
    names = [f"{gene} in {mention(STATES, state)}" for state in states for gene in symbols]
    caption = "The part of a spot's counts of the gene that the state gave."
    return Output(
        matrices={
            name: pd.DataFrame(np.hstack([part(place) for place in states.values()]), columns=names)
            for name, part in (("state_expression", divided.level), ("state_counts", divided.attributed))
        },
        notes=("Where a spot holds none of a state, that state's expression is its usual level, not a measurement.",),
        charts=(Chart("map", "Counts by state", "state_counts", caption=caption),) if len(names) <= MOST_MAPS else (),
        method="Each gene's counts in a spot were divided among the states in proportion to their expected counts, "
        "at rates whose prior, in the default model, is the levels of a reference or an atlas. A "
        "state's expression there is the posterior mean of a gamma rate centred on its tissue-wide level.",
    )


def _chosen(request: StateExpressionRequest, context: Context) -> tuple[Array, dict[str, int]]:
    """The genes' positions, and each state's."""
    view = context.open(request.source)
    require_fit(view)
    index, fitted = gene_index(view, context.optional_table(request.gene_names)), list(view.table("states")["state"])
    holds_unassigned = view.table("states").set_index("state")["mean_proportion"].get(UNASSIGNED, 0) > 0
    for name in request.states:
        if name not in fitted:
            raise unknown_name("state", name, fitted)
    states = {
        name: fitted.index(name)
        for name in request.states or fitted
        if request.states or name != UNASSIGNED or holds_unassigned
    }
    genes = pd.unique(np.array([index.find(name) for name in request.genes]))
    most = min(MOST_COLUMNS, MOST_VALUES // len(view.ids))
    if len(genes) * len(states) > most:
        raise InputError(
            "TOO_MANY_GENES", f"For these spots, ask for at most {most:,} pairs of gene and state at once."
        )
    return genes, states


def check_predict_histology(request: PredictHistologyRequest, context: Context) -> None:
    view = context.open(request.source)
    require_fit(view)
    require_unmerged(view)
    if not SpotModel.from_arrays(view.model(KIND)).has_histology:
        raise InputError("NO_HISTOLOGY", "This fit saw no histology. Deconvolve data that have an H&E image.")


def predict_histology(request: PredictHistologyRequest, context: Context) -> Output:
    view = context.open(request.source)
    model = SpotModel.from_arrays(view.model(KIND))
    patches = method_of(model.preset).predict_histology(
        model, *(view.matrix(name).to_numpy(np.float32) for name in ("proportions", "latent"))
    )
    side = range(patches.shape[1])
    pixels = [f"{channel}_{row}_{column}" for row in side for column in side for channel in CHANNELS]
    return Output(
        matrices={
            "predicted_colour": pd.DataFrame(patches.mean(axis=(1, 2)), columns=list(CHANNELS)),
            "predicted_patches": pd.DataFrame(patches.reshape(len(patches), -1), columns=pixels),
        },
        notes=("The model learned from the fitted spots' images, so this is a reconstruction there.",),
        charts=(Chart("map", "Predicted histology", "predicted_colour", caption="Each patch's mean, from 0 to 1."),),
        method="Each spot's image patch was decoded from its latent position (He et al., 2024)."
        if model.preset == PUBLISHED
        else "Each spot's image patch was predicted from its proportions by ridge regression.",
    )
