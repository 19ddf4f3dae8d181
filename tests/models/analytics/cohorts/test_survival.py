from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from littoral_models.analytics.cohorts import survival
from tests.benchmarks.structure_cases import followed, hazards


def test_models_and_curves_agree_with_lifelines():
    lifelines = pytest.importorskip("lifelines")
    rng = np.random.default_rng(0)
    value, age = rng.normal(size=(2, 120))
    outcome = replace(followed(rng, 0.6 * value + 0.5 * age, 60 + 9 * age[:, None]), strata=np.arange(120) % 2)
    ours = hazards(outcome, 3 * value[:, None]).iloc[0]
    frame = pd.DataFrame({"time": outcome.times, "event": outcome.events, "batch": outcome.strata, "age": age})
    frame["value"] = value / value.std(ddof=1)
    fit = lifelines.CoxPHFitter().fit(frame, "time", "event", strata="batch")
    theirs = fit.summary.loc["value", ["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]]
    np.testing.assert_allclose(ours[["hazard_ratio", "low", "high", "p_value"]].astype(float), theirs, rtol=2e-3)

    curve = survival.kaplan_meier(outcome.times, outcome.events)
    other = lifelines.KaplanMeierFitter().fit(outcome.times, outcome.events)
    np.testing.assert_allclose(curve["survival"], other.survival_function_.iloc[:, 0], atol=1e-9)
    np.testing.assert_allclose(curve[["low", "high"]][:-1], other.confidence_interval_.iloc[:-1], atol=1e-6)
    assert curve["at_risk"].tolist() == other.event_table["at_risk"].tolist()


def test_p_values_hold_under_the_null_and_a_confounder_is_adjusted_away():
    rng = np.random.default_rng(1)
    trials = []
    for _ in range(10):
        stage = rng.normal(size=60)
        outcome, values = followed(rng, stage, stage[:, None]), stage[:, None] + rng.normal(size=(60, 20))
        trials.append(hazards(outcome, values))
    # Of 200 sound tests, under one time in a hundred do more than 17 fall below 5%.
    assert (pd.concat(trials)[["p_value", "ph_p_value"]] < 0.05).sum().max() <= 17
    assert (hazards(replace(outcome, covariates=np.zeros((60, 0))), values)["p_value"] < 0.05).mean() > 0.7


def test_a_hazard_that_reverses_with_time_is_noticed():
    rng = np.random.default_rng(2)
    side = np.arange(200) % 2
    outcome = replace(followed(rng, np.zeros(200)), times=rng.weibull(0.6 + 2 * side), events=np.ones(200, bool))
    assert hazards(outcome, side[:, None] * 1.0)["ph_p_value"].item() < 1e-4


def test_what_cannot_be_estimated_keeps_its_row_with_the_reason():
    rng = np.random.default_rng(3)
    age = rng.normal(size=40)
    outcome = replace(followed(rng, age, age[:, None]), times=np.arange(40.0) + 1)
    scarce = np.where(np.arange(40) < 4, age, np.nan)
    table = hazards(outcome, np.c_[np.ones(40), 2 * age, scarce, np.arange(40) < 20, rng.normal(size=40)])
    assert table["status"].tolist() == [
        survival.CONSTANT,
        survival.COLLINEAR,
        survival.TOO_FEW,
        survival.UNBOUNDED,
        "ok",
    ]
    assert table[["hazard_ratio", "p_value", "fdr"]].notna().sum().tolist() == [1, 1, 1]


def test_halves_keep_ties_together():
    assert survival.halves(np.array([0, 0, 0, 0, 1, 2])).sum() == 2
    assert survival.halves(np.array([0, 1, 2, 2, 2, 2])).sum() == 4
