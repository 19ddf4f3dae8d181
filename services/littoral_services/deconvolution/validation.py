"""How far each state of a fit can be trusted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.meanings import STATES, Table, by_label
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral.v1.deconvolution_pb2 import ValidateRequest
from littoral_models.deconvolution.checks import validation
from littoral_models.deconvolution.interface import DEFAULT, Spots, State
from littoral_models.deconvolution.lineages import method as default
from littoral_models.deconvolution.model import KIND, SpotModel
from littoral_models.deconvolution.sample import SpotSample, draw_sample
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.matching import gene_sets
from littoral_models.numerics.arrays import Array
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index
from littoral_services.shared.panels import model_columns
from littoral_services.shared.spots import require_fit, require_unmerged, spots_of

USUAL_REGIONS = "label"
MOST_REGIONS = 200
MOST_MOVED = 0.2  # of a section's cells, between the joint fit and its own


def quick_checks(view: View, sample: SpotSample, markers: Sequence[Array], proportions: Array) -> pd.DataFrame:
    """Listed states × the checks that need no further fit."""
    checks = pd.DataFrame({"follows_markers": validation.agreement(sample, markers, proportions[sample.rows])})
    if "patient" in view.column_names:
        codes, count = view.section_codes, len(view.dataset.sections)
        # A section that holds several patients, as a microarray does, is nobody's replicate.
        patients = pd.Series(pd.factorize(view.column("patient"))[0]).groupby(codes).agg(["min", "max"])
        only = patients["min"].where(patients["min"] == patients["max"]).reindex(range(count)).fillna(-1).to_numpy()
        change = validation.replicate_change(validation.section_means(proportions, codes, count), only)
        if change is not None:
            checks["replicate_change"] = change[: len(markers)]
    return checks


def verdict_notes(checks: pd.DataFrame) -> list[str]:
    notes = []
    if len(absent := checks["state"][checks["verdict"] == validation.ABSENT]):
        notes.append(
            f"These states are absent, since the counts allow no more than a trace of them: {mentions(STATES, absent)}."
        )
    for (verdict, reason), states in checks.groupby(["verdict", "reason"])["state"]:
        if verdict in (validation.DOUBTFUL, validation.UNRELIABLE):
            notes.append(f"{verdict.capitalize()}, since {reason}: {mentions(STATES, states)}.")
    return notes


def check_validate(request: ValidateRequest, context: Context) -> None:
    view = context.open(request.source)
    require_fit(view)
    require_unmerged(view)
    _expected(request, view, _regions(request, view))


def validate(request: ValidateRequest, context: Context) -> Output:
    view = context.open(request.source)
    model, proportions = SpotModel.from_arrays(view.model(KIND)), view.matrix("proportions")
    names, spots, states = list(proportions.columns[: len(model.states)]), spots_of(view), _states_of(view, model)
    markers = [state.markers for state in states]
    sample = draw_sample(spots, markers, request.seed, context.monitor)
    checks = quick_checks(view, sample, markers, proportions.to_numpy())
    tables: dict[str, pd.DataFrame] = {}
    charts, notes = [], []
    if model.preset == DEFAULT:
        refitted, tables = _refitted(spots, sample, states, request, context)
        checks = checks.join(refitted[: len(names)])
    else:
        notes.append("The published preset takes minutes for each fit, so only the checks that need none were made.")
    if (regions := _regions(request, view)) is not None:
        tables["region_states"] = validation.region_shares(proportions, regions, view.section_codes)
        caption = "The mean share of each state's cells in your regions."
        charts.append(
            Chart(
                "stacked",
                "States by region",
                "region_states",
                "region",
                "mean_proportion",
                group="state",
                caption=caption,
            )
        )
        checks["expected_region_auroc"] = (
            validation.expected_aurocs(proportions, regions, view.section_codes, _expected(request, view, regions))
            .reindex(names)
            .to_numpy()
        )
    table = validation.verdicts(
        checks.dropna(axis=1, how="all").set_axis(names), view.table("states").set_index("state")["call"]
    )
    return Output(
        tables={"verdicts": table} | tables,
        facts={f"{verdict}_states": int(count) for verdict, count in table["verdict"].value_counts().items()},
        notes=(*notes, *(verdict_notes(table) or ["Every state passed every check."])),
        charts=(*charts, *_charts(table)),
        meanings={
            "verdicts": by_label("state", STATES),
            "region_states": Table({"region": request.regions or USUAL_REGIONS, "state": STATES}),
            "sections_alone": Table(basis="sections", derived_from=[STATES]),
        },
        method="Each state was checked by its correlation with its markers"
        + (
            ", also with half of them hidden from the fit, and by the change in its share of each section when leading "
            "markers were dropped or the section was fitted alone"
        )
        * (model.preset == DEFAULT)
        + ". Sections of one patient, and the user's regions, were compared where there were any.",
    )


def _refitted(
    spots: Spots,
    sample: SpotSample,
    states: list[State],
    request: ValidateRequest,
    context: Context,
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    def refit(some: Spots, listed: Sequence[State]) -> Array:
        return default.fit(some, listed, request.seed, context.monitor).answers.proportions

    own = replace(spots.only(sample.rows), sections=sample.sections, measured=sample.measured)
    refits = validation.Refits(sample, own, states, refit, refit(own, states), context.monitor)
    checks = {
        "held_out_markers": np.append(refits.held_out_markers(), np.nan),
        "dropped_marker_change": refits.dropped_marker_change(),
    }
    if (sample.layout.sizes >= validation.FEWEST_SPOTS).sum() < 2:
        return pd.DataFrame(checks), {}
    joint, alone = refits.fitted_alone()
    sections = [section.name for section in context.open(request.source).dataset.sections]
    moved = pd.DataFrame({"section": sections, "share_moved": np.abs(joint - alone).sum(axis=1) / 2}).dropna()
    is_moved = moved["share_moved"] > MOST_MOVED
    moved["verdict"] = np.where(is_moved, validation.DOUBTFUL, validation.SOUND)
    moved["reason"] = np.where(is_moved, f"over {MOST_MOVED:.0%} of its cells change state when it is fitted alone", "")
    return pd.DataFrame(checks | {"alone_change": validation.relative_change(joint, alone)}), {"sections_alone": moved}


def _charts(table: pd.DataFrame) -> list[Chart]:
    if "held_out_markers" not in table:
        return []
    caption = "The correlation of a state's map with markers that the fit did not see. Near zero, do not trust the map."
    return [
        Chart("bars", "Held-out markers", "verdicts", "state", "held_out_markers", group="verdict", caption=caption)
    ]


def _states_of(view: View, model: SpotModel) -> list[State]:
    """As the fit was given them."""
    index = gene_index(view)
    markers = index.match_sets(gene_sets(view.table("markers"))).columns
    columns = model_columns(index.match_panel(list(model.genes)), len(model.genes))
    states = default.states_of(model, columns, len(view.genes))
    return [replace(state, markers=markers.get(state.name, np.zeros(0, np.int64))) for state in states]


def _regions(request: ValidateRequest, view: View) -> pd.Series | None:
    if not request.regions and not request.expect and USUAL_REGIONS not in view.column_names:
        return None
    regions = view.column(request.regions or USUAL_REGIONS)
    if 1 <= regions.nunique() <= MOST_REGIONS:
        return regions
    if request.regions or request.expect:
        raise InputError(
            "BAD_LABELS", f"Regions need from 1 to {MOST_REGIONS} labels, and that column has {regions.nunique():,}."
        )
    return None


def _expected(request: ValidateRequest, view: View, regions: pd.Series | None) -> dict[str, list[str]]:
    states, expected = list(view.table("states")["state"]), {}
    labels = [] if regions is None else sorted(regions.dropna().astype(str).unique())
    for region, text in sorted(request.expect.items()):
        if region not in labels:
            raise unknown_name("region", region, labels)
        # A state's own name may hold a plus, as CD8+ T does.
        named = [text] if text in states else [part.strip() for part in text.split(" + " if " + " in text else "+")]
        if unknown := [name for name in named if name not in states]:
            raise unknown_name("state", unknown[0], states)
        expected[region] = named
    return expected
