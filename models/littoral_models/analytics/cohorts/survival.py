"""Cox models and Kaplan–Meier curves, on one value for each patient. See docs/methods/outcome.md."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from littoral_models.analytics.cohorts.design import Outcome
from littoral_models.analytics.tissue import with_fdr
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import normal_p

FEWEST_EVENTS, EVENTS_PER_TERM, SOUND_EVENTS_PER_TERM = 5, 3, 10
TOO_FEW = "too few events for the terms of the model"
CONSTANT = "does not vary between patients"
COLLINEAR = "follows from the covariates or batch"
UNBOUNDED = "separates the outcomes so fully that its hazard ratio has no bound"
LARGEST_ERROR = 10.0  # of a log hazard ratio for one s.d.; only a likelihood without a maximum gives more
Z = float(special.ndtri(0.975))
ESTIMATES = ("effect", "error", "sd", "ph_p_value")


def cox(outcome: Outcome, features: pd.DataFrame, values: Array) -> pd.DataFrame:
    """A model for each column of `values` (patients × features; NaN where unknown). Effects are for one s.d."""
    known = np.isfinite(values)
    fits = [_fit(outcome, rows, column[rows]) for rows, column in zip(known.T, values.T, strict=True)]
    status = np.array([reason for reason, _ in fits], object)
    effect, error, spread, proportional = np.array([numbers for _, numbers in fits]).reshape(-1, len(ESTIMATES)).T
    table = features.assign(patients=known.sum(axis=0), events=outcome.events.astype(int) @ known)
    table = table.assign(hazard_ratio=np.exp(effect), low=np.exp(effect - Z * error), high=np.exp(effect + Z * error))
    table = table.assign(sd=spread, ph_p_value=proportional, p_value=normal_p(effect / error))
    table = with_fdr(table, {reason: status == reason for reason in (TOO_FEW, CONSTANT, COLLINEAR, UNBOUNDED)})
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def _fit(outcome: Outcome, rows: Array, values: Array) -> tuple[str, Sequence[float]]:
    from statsmodels.duration.hazard_regression import PHReg

    times, events, strata, nothing = outcome.times[rows], outcome.events[rows], outcome.strata[rows], [np.nan] * 4
    if events.sum() < FEWEST_EVENTS:
        return TOO_FEW, nothing
    if values.std() <= 1e-9 * np.abs(values).max():
        return CONSTANT, nothing
    # Only those at risk at some event of their batch inform the model.
    first = pd.Series(np.where(events, times, np.inf)).groupby(strata).transform("min").to_numpy()
    design = np.c_[outcome.covariates[rows], values][times >= first]
    times, events, strata = (each[times >= first] for each in (times, events, strata))
    design = design - pd.DataFrame(design).groupby(strata).transform("mean").to_numpy()
    is_new = _adds_to_earlier(design)
    if not is_new[-1]:
        return COLLINEAR, nothing
    if events.sum() < EVENTS_PER_TERM * is_new.sum():
        return TOO_FEW, nothing
    spread = values.std(ddof=1)
    design = design[:, is_new] / np.r_[design[:, is_new][:, :-1].std(axis=0), spread]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # judged below, by the feature's own error
        try:
            fit = PHReg(times, design, events, strata=strata, ties="efron").fit(method="bfgs", gtol=1e-6, maxiter=200)
            effect, error = fit.params[-1], fit.bse[-1]
        except (np.linalg.LinAlgError, ValueError):
            return UNBOUNDED, nothing
        if not error < LARGEST_ERROR:
            return UNBOUNDED, nothing
        # Grambsch and Therneau's test, against the rank of time.
        scaled = events.sum() * fit.schoenfeld_residuals[events] @ fit.cov_params()[:, -1]
        ranks = pd.Series(times[events]).rank().to_numpy() - (events.sum() + 1) / 2
        drift = (ranks @ scaled) ** 2 / (events.sum() * error**2 * (ranks**2).sum())
    return "", (effect, error, spread, special.chdtrc(1, drift))


def _adds_to_earlier(design: Array) -> Array:
    """Whether each column holds anything that those before it do not."""
    kept: list[int] = []
    for at, column in enumerate(design.T):
        rest = column - design[:, kept] @ np.linalg.lstsq(design[:, kept], column)[0]
        kept += [at] * bool(np.linalg.norm(rest) > 1e-7 * np.maximum(np.linalg.norm(column), 1e-6))
    return np.isin(np.arange(design.shape[1]), kept)


def halves(values: Array) -> Array:
    """Whether each value is in the upper half. Ties at the median go to the side that leaves the halves most even."""
    above, from_median = values > np.median(values), values >= np.median(values)
    return np.asarray(min(above, from_median, key=lambda side: abs(side.mean() - 0.5)))


def kaplan_meier(times: Array, events: Array) -> pd.DataFrame:
    """A row for time zero and each later time, with Greenwood's 95% interval on the log-log scale."""
    from statsmodels.duration.survfunc import SurvfuncRight

    steps = np.unique(np.r_[0, times])
    survival, error = np.ones(len(steps)), np.zeros(len(steps))
    with np.errstate(all="ignore"):
        if events.any():
            curve = SurvfuncRight(times, events)
            last = np.searchsorted(curve.surv_times, steps, side="right")
            survival, error = np.r_[1, curve.surv_prob][last], np.r_[0, curve.surv_prob_se][last]
        power = np.nan_to_num(np.exp(-Z * error / (survival * np.log(survival))), nan=1)
    at = np.searchsorted(steps, times)
    ended, died = (np.bincount(at, each, len(steps)).astype(int) for each in (None, events))
    counts = {"at_risk": len(times) - ended.cumsum() + ended, "events": died, "censored": ended - died}
    return pd.DataFrame(
        {"time": steps, "survival": survival, "low": survival**power, "high": survival ** (1 / power)} | counts
    )
