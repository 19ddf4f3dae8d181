"""The one test behind every comparison of groups: a t-test on one value for each patient."""

from collections.abc import Callable
from math import comb

import numpy as np
import pandas as pd
from scipy import special

from littoral_models.analytics.cohorts.design import Cohort
from littoral_models.analytics.tissue import with_fdr
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE, ratio, student_p

FEWEST_PATIENTS = 3
FEWEST_TO_MODERATE = 100
MOST_BORROWED = 30  # degrees of freedom
TOO_FEW = f"fewer than {FEWEST_PATIENTS} patients in a group"
CONFOUNDED = "batch coincides with group"
CONSTANT = "does not vary between patients"


def compare(
    cohort: Cohort, features: pd.DataFrame, values: Array, shown: Array | None = None, moderate: bool = False
) -> pd.DataFrame:
    """Each case group less the control, for each column of `values` (units × features; NaN where unknown).

    `features` labels the columns. The groups' means are those of `shown`, where the tested scale is hard to read.
    With `moderate`, features borrow from each other's variances.
    """
    shown = values if shown is None else shown
    groups = cohort.unit_table["group"].to_numpy()
    patients = pd.factorize(cohort.unit_table["patient"])[0]
    tables = []
    for case in cohort.cases:
        sides = {"case": groups == case, "control": groups == cohort.control}
        known = np.isfinite(values) & (sides["case"] | sides["control"])[:, None]
        table = features.assign(case=case, control=cohort.control)
        for name, side in sides.items():
            table[f"{name}_patients"] = sizes = known[side].sum(axis=0)
            table[f"{name}_mean"] = ratio(np.where(known, shown, 0)[side].sum(axis=0), sizes)
        effect, error, freedom = estimates = np.full((3, len(table)), np.nan)
        patterns = pd.DataFrame(np.packbits(known, axis=0).T)
        for columns in patterns.groupby(list(patterns)).indices.values():
            units = np.flatnonzero(known[:, columns[0]])
            own = values[np.ix_(units, columns)]
            estimates[:, columns] = _estimate(own, sides["case"][units], patients[units], cohort.batches[units])
        few = table[["case_patients", "control_patients"]].min(axis=1).to_numpy() < FEWEST_PATIENTS
        constant = error <= 1e-9 * np.abs(np.where(known, values, 0)).max(axis=0)
        error = np.where(few | constant, np.nan, error)
        if moderate and np.isfinite(error).sum() >= FEWEST_TO_MODERATE:
            error, freedom = _moderated(error, freedom, np.nanmean(values, axis=0))
        reach = special.stdtrit(freedom, 0.975) * error
        table = table.assign(effect=effect, low=effect - reach, high=effect + reach)
        table["p_value"] = student_p(effect / error, freedom)
        tables.append(with_fdr(table, {TOO_FEW: few, CONSTANT: constant, CONFOUNDED: np.isnan(error)}))
    return pd.concat(tables, ignore_index=True).sort_values("p_value", kind="stable", ignore_index=True)


def design_notes(cohort: Cohort, name: Callable[[str], str] = str) -> tuple[str, ...]:
    """What the design can and cannot show, in sentences."""
    groups, patients = cohort.unit_table["group"].to_numpy(), cohort.unit_table["patient"].to_numpy()
    notes = []
    for case in cohort.cases:
        units = np.flatnonzero((groups == case) | (groups == cohort.control))
        in_case = groups[units] == case
        first, second = int(in_case.sum()), int((~in_case).sum())
        pairs = len(units) - len(set(patients[units]))
        paired = f"; {pairs} are in both and serve as their own controls" if pairs >= FEWEST_PATIENTS else ""
        notes.append(f"Patients compared: {first} in {name(case)} and {second} in {name(cohort.control)}{paired}.")
        smallest_p = 2 / (2**pairs if pairs == first == second else comb(first + second, first))
        if min(first, second) < FEWEST_PATIENTS:
            notes.append(
                f"That is too few patients to test: each group needs {FEWEST_PATIENTS}. Differences are shown without "
                "p-values. More sections or cells from the same patients would not help."
            )
        elif smallest_p > FALSE_DISCOVERY_RATE:
            notes.append(
                f"With so few patients an exact two-sided test cannot go below p = {smallest_p:.2g}; smaller "
                "p-values here rest on assuming that patients vary normally."
            )
        if cohort.batches.size and _design(in_case, patients[units], cohort.batches[units]) is None:
            notes.append(
                f"Batch coincides with group for {case} and {cohort.control}, so a difference may be technical and "
                "none is tested. Process some patients of both groups together."
            )
        elif cohort.batches.size:
            notes.append("Differences are adjusted for batch.")
    return tuple(dict.fromkeys(notes))


def _estimate(values: Array, in_case: Array, patients: Array, batches: Array) -> Array:
    """Each column's effect, standard error and degrees of freedom. The last two are NaN where there is no test."""
    unknown = np.full(values.shape[1], np.nan)
    if in_case.all() or not in_case.any():
        return np.array([unknown] * 3)
    difference = values[in_case].mean(axis=0) - values[~in_case].mean(axis=0)
    if min(in_case.sum(), (~in_case).sum()) < FEWEST_PATIENTS:
        return np.array([difference, unknown, unknown])
    if np.count_nonzero(batches.any(axis=0)) < 2:
        return np.array([difference, *_overlapping(values, in_case, patients)])
    if (design := _design(in_case, patients, batches)) is None:
        return np.array([difference, unknown, unknown])
    inverse = np.linalg.pinv(design, rcond=1e-9)
    freedom = len(design) - np.linalg.matrix_rank(design)
    spread = ((values - design @ (inverse @ values)) ** 2).sum(axis=0) / freedom
    return np.array([inverse[0] @ values, np.sqrt(spread * (inverse[0] ** 2).sum()), np.full(len(spread), freedom)])


def _moderated(error: Array, freedom: Array, level: Array) -> tuple[Array, Array]:
    """Standard errors shrunk towards their trend with the mean level, by empirical Bayes (Smyth 2004)."""
    tested = np.isfinite(error)
    half = freedom[tested] / 2
    logs = 2 * np.log(error[tested]) - special.digamma(half) + np.log(half)
    powers = np.vander(level - level[tested].mean(), 4)
    trend = powers @ np.linalg.lstsq(powers[tested], logs)[0]
    scatter = np.var(logs - trend[tested]) - special.polygamma(1, half).mean()
    candidates = np.geomspace(MOST_BORROWED, 0.01, 200)
    borrowed = np.interp(scatter, special.polygamma(1, candidates / 2), candidates)
    prior = np.exp(trend + special.digamma(borrowed / 2) - np.log(borrowed / 2))
    return np.sqrt((borrowed * prior + freedom * error**2) / (borrowed + freedom)), freedom + borrowed


def _overlapping(values: Array, in_case: Array, patients: Array) -> tuple[Array, Array]:
    """The test of Derrick et al. (2017), which is Welch's with no pairs and the paired t-test with only pairs."""
    sides = values[in_case], values[~in_case]
    sizes = np.array([[len(side)] for side in sides])
    parts = np.array([side.var(axis=0, ddof=1) for side in sides]) / sizes
    welch = ratio(parts.sum(axis=0) ** 2, (parts**2 / (sizes - 1)).sum(axis=0), 1)
    _, *paired = np.intersect1d(patients[in_case], patients[~in_case], return_indices=True)
    pairs = len(paired[0])
    if pairs < FEWEST_PATIENTS:
        return np.sqrt(parts.sum(axis=0)), welch
    first, second = (side[rows] - side[rows].mean(axis=0) for side, rows in zip(sides, paired, strict=True))
    correlation = ratio((first * second).sum(axis=0), np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0)), 0)
    variance = parts.sum(axis=0) - 2 * correlation * pairs * np.sqrt(parts.prod(axis=0) / sizes.prod())
    return np.sqrt(np.maximum(variance, 0)), pairs - 1 + (welch - pairs + 1) * (1 - 2 * pairs / len(values))


def _design(in_case: Array, patients: Array, batches: Array) -> Array | None:
    """Group, batch and, where most are paired, patient. None where these leave nothing to tell group from batch."""
    codes = pd.factorize(patients)[0]
    mostly_paired = 4 * (len(codes) - codes.max() - 1) > len(codes)
    others = np.c_[batches, np.eye(codes.max() + 1)[codes]] if mostly_paired else batches
    design = np.c_[in_case, others]
    return design if np.linalg.matrix_rank(others) < np.linalg.matrix_rank(design) < len(design) else None
