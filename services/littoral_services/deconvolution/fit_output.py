"""A spot fit as tables and charts."""

import numpy as np
import pandas as pd

from littoral.store.cautions import whole_caution
from littoral.store.meanings import STATES
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral_models.deconvolution.checks.calls import SectionCalls, detection_calls, membership, section_calls
from littoral_models.deconvolution.checks.validation import verdicts
from littoral_models.deconvolution.interface import ANALYSED, STATUSES, UNASSIGNED, Details, SpotFit, lineage_name
from littoral_models.deconvolution.lineages.calls import tree_calls
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.numerics.arrays import Array
from littoral_services.deconvolution.fit_meanings import MEANINGS
from littoral_services.deconvolution.fit_text import method_text, notes_of, whole_faults
from littoral_services.deconvolution.validation import quick_checks
from littoral_services.shared.spots import nuclei_of

DECIMALS, DRIVERS = 6, 15
BY_LINEAGE = ("proportions", "proportions_low", "proportions_high", "detection")
CALLS = np.array(["uncertain", "present", "absent"])  # by detection_calls' codes
CHARTS = (
    Chart("map", "Proportions", "proportions", caption="Each state's share of the cells in a spot."),
    Chart("bars", "Share of the tissue", "states", "state", "mean_proportion", caption="The mean over all spots."),
    Chart(
        "map",
        "Unexplained counts",
        "unexplained_share",
        caption="Counts beyond what the states can give. A patch of high values suggests a state that varies there.",
    ),
    Chart(
        "map",
        "Quality of the fit",
        "fit_quality",
        caption="How closely a spot's counts follow the model, from 0 to 1. Spots with few counts score lower.",
    ),
    Chart("map", "Cell density", "cell_density", caption="The log of a spot's cells relative to the median spot's."),
)
BACKGROUND_CHART = Chart(
    "map",
    "RNA from elsewhere",
    "background_share",
    caption="The share of a spot's RNA that is ambient or bled into it.",
)
NUMBERS_CHART = Chart("map", "Numbers of cells", "cell_numbers", caption="Each state's share, times the spot's nuclei.")
LINEAGES_CHART = Chart("map", "Lineages", "lineage_proportions", caption="Each is the sum of its states.")
GROUPS_CHART = Chart(
    "map", "Sums of similar states", "group_proportions", caption="States that the data cannot split well, added up."
)


def fit_output(
    view: View, fit: SpotFit, found: FoundStates, markers: pd.DataFrame, audit: pd.DataFrame, *, frozen: bool
) -> Output:
    answers, genes, sections = fit.answers, np.array(view.genes), [section.name for section in view.dataset.sections]
    # A user's own state may have the name of the last column.
    names = [*(f"{name} (listed)" if name == UNASSIGNED else name for name in fit.model.states), UNASSIGNED]
    group_names = [mentions(STATES, (names[state] for state in group), " + ") for group in fit.groups]
    analysed = answers.status == ANALYSED
    if fit.lineages is None:
        calls, of_lineages = section_calls(answers, view.section_codes, len(sections), fit.groups), None
    else:
        calls, of_lineages = tree_calls(fit, view.section_codes, len(sections))
    columns = pd.DataFrame(
        {
            "cell_density": answers.density,
            "fit_quality": answers.fit,
            "unexplained_share": answers.unexplained,
            "background_share": answers.background,
            "spot_status": pd.Categorical.from_codes(answers.status, STATUSES).remove_unused_categories(),
        }
    )
    overall = _overall(calls, [*names, *group_names])
    states, groups = overall[: len(names)].copy(), overall[len(names) :].rename(columns={"state": "states"})
    widths = ((answers.high - answers.low) * answers.proportions)[analysed].sum(axis=0)
    states["interval_width"] = widths / np.maximum(answers.proportions[analysed].sum(axis=0), 1e-9)
    states["rna_per_cell"] = fit.cell_size
    by_section = _by_section(calls, sections, [*names, *group_names])
    fine = [state.name for state in found.states if state.parent]
    for table in (states, by_section):
        table.loc[table["state"].isin(fine) & (table["call"] == "uncertain"), "call"] = "unresolved"
    profiles = pd.DataFrame(1e4 * fit.expression.T, columns=names)
    profiles.insert(0, "gene_symbol" if "gene" in names else "gene", genes)
    checks = quick_checks(view, fit.sample, [state.markers for state in found.states], answers.proportions)
    tables = found.tables | {
        "marker_audit": audit,
        "states": states,
        "state_checks": verdicts(checks.set_axis(names[:-1]), states.set_index("state")["call"]),
        "section_states": by_section,
        "markers": markers,
        "driver_genes": _drivers(fit, found, names, genes),
        "state_profiles": profiles,
        "context_weights": pd.DataFrame(
            (fit.details.weights if fit.details else {"neighbours": 0.0}).items(), columns=["source", "weight"]
        ),
    }
    tables |= {"state_groups": groups} if group_names else {}
    tables |= _details(fit, fit.details, sections, genes) if fit.details else {}
    matrices = _matrices(fit, names, group_names)
    if fit.lineages and of_lineages:
        lineages = [*map(lineage_name, fit.lineages.model.states), UNASSIGNED]
        whole = _matrices(fit.lineages, lineages, [])
        matrices |= {f"lineage_{name}": whole[name] for name in BY_LINEAGE}
        tables |= {
            "lineages": _overall(of_lineages, lineages).rename(columns={"state": "lineage"}),
            "section_lineages": _by_section(of_lineages, sections, lineages).rename(columns={"state": "lineage"}),
            "state_lineages": pd.DataFrame(
                {"state": names[:-1], "lineage": [lineage_name(each.parent or each.name) for each in found.states]}
            ),
        }
    if faults := "; ".join(whole_faults(tables, columns)):
        tables["fit_verdict"] = whole_caution("fit", "poor", faults)
    facts: dict[str, str | float | int | bool] = {
        "states": len(names) - 1,
        "spots_analysed": int(analysed.sum()),
        "median_fit_quality": float(np.median(answers.fit[analysed])),
        "mean_unexplained_share": float(answers.unexplained[analysed].mean()),
        "mean_unassigned_share": float(states["mean_proportion"].iloc[-1]),
    }
    nuclei, counting = nuclei_of(view), ""
    if nuclei is not None:
        matrices["cell_numbers"] = matrices["proportions"].mul(nuclei, axis=0).round(3)
        counting = " Numbers of cells are the proportions times each spot's counted nuclei"
        counting += ", which also scaled the prior's expected number of cells." if fit.details else "."
    return Output(
        columns=columns,
        matrices=matrices,
        tables=tables,
        model=fit.model.to_arrays(),
        facts=facts,
        notes=(*[f"This fit is poor: {faults}."] * bool(faults), *found.notes, *notes_of(fit, tables, columns)),
        charts=(
            *CHARTS,
            *[NUMBERS_CHART] * (nuclei is not None),
            *[LINEAGES_CHART] * bool(fit.lineages),
            *[GROUPS_CHART] * bool(group_names),
            *[BACKGROUND_CHART] * bool(np.nanmax(answers.background)),
        ),
        method=method_text(fit, len(sections), frozen) + counting,
        meanings=MEANINGS,
    )


def _matrices(fit: SpotFit, names: list[str], group_names: list[str]) -> dict[str, pd.DataFrame]:
    answers, states = fit.answers, len(names)
    proportions, calls = answers.proportions.round(DECIMALS), detection_calls(answers.presence)
    largest = np.arange(len(proportions)), proportions.argmax(axis=1)
    proportions[largest] = (proportions[largest] + 1 - proportions.sum(axis=1, dtype=float)).round(DECIMALS)
    by_state = {
        "proportions": proportions,
        "proportions_low": np.minimum(answers.low.round(4), proportions),
        "proportions_high": np.maximum(answers.high.round(4), proportions),
        "presence": answers.presence[:, :states].round(3),
        "detection": calls[:, :states],
    }
    matrices = {name: pd.DataFrame(values, columns=names, copy=False) for name, values in by_state.items()}
    matrices["latent"] = pd.DataFrame(answers.latent).rename(columns=lambda axis: f"latent_{axis + 1}")
    if group_names:
        sums = (proportions @ membership(states, fit.groups)[states:].T).round(DECIMALS)
        matrices["group_proportions"] = pd.DataFrame(sums, columns=group_names)
        matrices["group_detection"] = pd.DataFrame(calls[:, states:], columns=group_names)
    return matrices


def _overall(calls: SectionCalls, names: list[str]) -> pd.DataFrame:
    weights = calls.spots / calls.spots.sum()
    figures = {"mean_proportion": weights @ calls.means, "share_of_spots_present": weights @ calls.present}
    return pd.DataFrame({"state": names, "call": CALLS[calls.overall]} | figures)


def _by_section(calls: SectionCalls, sections: list[str], names: list[str]) -> pd.DataFrame:
    figures = {
        "call": CALLS[calls.calls],
        "mean_proportion": calls.means,
        "share_of_spots_present": calls.present,
        "marker_fold": calls.marker_fold,
    }
    index = pd.MultiIndex.from_product([sections, names], names=["section", "state"])
    table = pd.DataFrame({name: values.ravel() for name, values in figures.items()}, index)
    return table[np.repeat(calls.spots > 0, len(names))].reset_index()


def _details(fit: SpotFit, details: Details, sections: list[str], genes: Array) -> dict[str, pd.DataFrame]:
    background = pd.DataFrame(details.background, columns=["ambient", "bleeding"])
    background.insert(0, "section", sections)
    tables = {"section_background": background.assign(probe_background=details.probe_background)}
    if len(leading := details.unassigned_genes):
        own, rest = fit.expression[-1, leading], fit.expression[:-1, leading].max(axis=0)
        figures = {"counts_per_10000": 1e4 * own, "fold_over_listed_states": (own + 1e-6) / (rest + 1e-6)}
        tables["unassigned_genes"] = pd.DataFrame({"gene": genes[leading]} | figures)
    return tables


def _drivers(fit: SpotFit, found: FoundStates, names: list[str], genes: Array) -> pd.DataFrame:
    """The genes that carry most of each state's estimate."""
    rows, is_fitted = [], fit.contributions.any(axis=1)
    for place, state in enumerate(found.states):
        others = fit.expression[is_fitted & (np.arange(len(names)) != place)].max(axis=0, initial=0)
        for gene in np.argsort(-fit.contributions[place], kind="stable")[:DRIVERS]:
            fold = (fit.expression[place, gene] + 1e-6) / (others[gene] + 1e-6)
            rows.append((names[place], genes[gene], fit.contributions[place, gene], fold, gene in state.markers))
    table = pd.DataFrame(rows, columns=["state", "gene", "contribution", "fold_over_next_state", "is_marker"])
    return table[table["contribution"] > 0]
