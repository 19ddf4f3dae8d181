"""Comparisons against a time to an event, such as death or relapse."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.store.cautions import Rank, whole_caution
from littoral.store.meanings import Table
from littoral.store.output import Chart, Output
from littoral.store.view import View
from littoral_models.analytics.cohorts import measures, survival
from littoral_models.analytics.cohorts.design import Cohort
from littoral_models.errors import InputError
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE
from littoral_services.analytics import selection
from littoral_services.analytics.scene import count_tests, significant, untested

LEADING, WITH_CURVES = 30, 12
EVENTS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
METHOD = (
    "The patient was the unit. Each value was standardised and entered a proportional hazards model (Cox 1972) of its "
    "own{}, fitted by statsmodels with Efron's rule for ties. Wald tests were corrected by the method of Benjamini "
    "and Hochberg (1995). Survival curves (Kaplan and Meier 1958) divide the patients at the median."
)


def follow_up(view: View, time: str, event: str, covariates: Sequence[str]) -> pd.DataFrame:
    """By row: the time, whether the event happened, and then the covariates."""
    if not (time and event):
        raise InputError("BAD_OPTION", "An outcome needs both time and event: the columns of follow-up and of status.")
    event, _, value = (event, "", "") if event in view.column_names else event.partition("=")
    names = selection.known("column", [time, event, *covariates], view.column_names)
    if len(names) < 2 + len(covariates):
        raise InputError("BAD_OPTION", "The time, the event and each covariate must be different columns.")
    times = view.column(time)
    numbers = pd.to_numeric(times.astype(object) if times.dtype.kind == "O" else times, errors="coerce")
    if len(wrong := times[times.notna() & ~(np.isfinite(numbers.astype(float)) & (numbers >= 0))]):
        raise InputError("BAD_OUTCOME", f"{time} must hold times of zero or more, and it has {str(wrong.iloc[0])!r}.")
    status = as_text(view.column(event))
    labels = list(status.cat.categories)
    if value:
        happened = {label: label == selection.known(f"value of {event}", [value], labels)[0] for label in labels}
    elif all(label.lower() in EVENTS for label in labels):
        happened = {label: EVENTS[label.lower()] for label in labels}
    else:
        raise InputError(
            "BAD_OUTCOME",
            f"{event} holds {', '.join(labels[:6])}, not 0 and 1. Say which is the event, as in {event}={labels[-1]}.",
        )
    columns = {time: numbers.astype(float), event: status.map(happened).astype(float)}
    return pd.DataFrame(columns | {name: _covariate(view.column(name), name) for name in covariates})


def _covariate(values: pd.Series, name: str) -> pd.Series:
    """One stray word in a column of ages would otherwise make each age a category."""
    if values.dtype.kind != "O":
        return values.astype(float).replace([np.inf, -np.inf], np.nan)
    labels = as_text(values).cat.remove_unused_categories()
    is_number = pd.to_numeric(labels.cat.categories, errors="coerce").notna()
    if is_number.sum() > max(5, (~is_number).sum()):
        if not is_number.all():
            word = labels.cat.categories[~is_number][0]
            raise InputError("BAD_OUTCOME", f"{name} holds numbers, and also {word!r}. Make that a number, or blank.")
        return labels.astype(float)
    return labels


def outcome_output(
    topic: str,
    cohort: Cohort,
    found: measures.Comparison,
    label: Callable[[pd.DataFrame], pd.Series],
    columns: dict[str, str],
    method: str,
) -> Output:
    """`columns` gives the labelling of each column of labels."""
    outcome, name, tests = cohort.outcome, f"{topic}_outcome", found.tests
    assert outcome is not None and found.values is not None and found.tested is not None
    tested, keys = tests.dropna(subset="p_value"), list(found.patients.features)
    wanted = tests[keys].assign(feature=label(tests))
    patients = found.patients.table(cohort, wanted)
    patients["tested_value"] = measures.PatientValues(found.patients.features, found.tested).table(cohort, wanted)[
        "value"
    ]
    followed = cohort.unit_table.assign(time=outcome.times, event=outcome.events.astype(int))
    patients = patients.drop(columns="group")  # and no follow-up, which a report would show
    leading = np.log2(tested[["hazard_ratio", "low", "high"]]).rename(columns={"hazard_ratio": "log2_hazard_ratio"})
    tables = {
        name: tests,
        f"{name}_leading": leading.assign(fdr=tested["fdr"], feature=label(tested)).head(LEADING),
        f"{name}_patients": patients,
        f"{name}_sections": found.values.drop(columns="group"),
        f"{name}_curves": _curves(patients.merge(followed), label(tested.head(WITH_CURVES))),
    }
    events, terms = int(outcome.events.sum()), 1 + outcome.covariates.shape[1]
    notes = [f"Patients followed: {len(followed)}, of whom {events} had the event.", *outcome.notes]
    notes += untested(tests, "features")
    if drifting := int((significant(tests)["ph_p_value"] < FALSE_DISCOVERY_RATE).sum()):
        notes.append(
            f"For {drifting} of the findings the hazard ratio changes with time, and is an average: see ph_p_value."
        )
    if events < survival.SOUND_EVENTS_PER_TERM * terms:
        reason = (
            f"{events} events carry {terms} term(s), and a Cox model wants {survival.SOUND_EVENTS_PER_TERM} for each"
        )
        tables[f"{name}_checks"] = whole_caution("outcome_model", "unsteady", reason, Rank.DOUBT)
    charts = (
        Chart(
            "intervals",
            f"{topic.capitalize()} and outcome",
            f"{name}_leading",
            "feature",
            "log2_hazard_ratio",
            low="low",
            high="high",
            caption="Each point is log2 of the hazard ratio for one s.d. between patients, with its 95% interval. "
            f"Above 0, the event comes sooner. Intervals do not allow for {len(tested):,} looks; "
            f"{len(significant(tests)):,} hold at a false discovery rate of 5%.",
        ),
        Chart(
            "survival",
            f"Kaplan–Meier curves by {topic}",
            f"{name}_curves",
            "time",
            "survival",
            "feature",
            "half",
            low="low",
            high="high",
            caption="Patients are divided at the median, without adjustment. Ticks mark those who were censored. These "
            "are the leading features, so their curves lie further apart than they would in new patients.",
        ),
    )
    adjusted = f", with {', '.join(outcome.adjusted_for)}" * bool(outcome.adjusted_for)
    return Output(
        tables=tables,
        meanings=dict.fromkeys(tables, Table(columns)),
        facts={"patients": len(followed), "events": events} | count_tests(tests, "hazards"),
        notes=tuple(notes),
        charts=charts if len(tested) else (),
        method=f"{method} {METHOD.format(adjusted + ', stratified by batch' * bool(outcome.strata.any()))}",
    )


def _curves(patients: pd.DataFrame, features: pd.Series) -> pd.DataFrame:
    curves = []
    for feature in features:
        own = patients[patients["feature"] == feature]
        is_high = survival.halves(own["value"].to_numpy())
        for half, rows in (("lower half", own[~is_high]), ("upper half", own[is_high])):
            curve = survival.kaplan_meier(rows["time"].to_numpy(), rows["event"].to_numpy() > 0)
            curves.append(pd.DataFrame({"feature": feature, "half": half, **curve}))
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=["feature", "half"], dtype=object)
