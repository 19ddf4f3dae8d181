"""A state's own expression, estimated from mixed counts and compared with composition held fixed.

The equations are in docs/methods/state-expression.md.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.analytics.mixed_model import MixedModel
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.status import OK
from littoral_models.analytics.units import Units, shared_strata
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.spatial import section_rows
from littoral_models.numerics.statistics import benjamini_hochberg, ratio, student_p

FEWEST_COUNTS = 20  # of a gene, from the state
LEAST_PART = 0.5  # a state must reach this part of a gene's highest rate in any state, or of its counts
FEWEST_SPOTS = 0.5  # a side or a section must hold this many spots' worth of the state's RNA
GENES_PER_STATE = 5  # fewer cannot tell a change in expression from an error in the proportions
RIDGE = 1e-6
BIWEIGHT, ROBUST_ROUNDS = 4.685, 5
FIGURES = ("log2_fold_change", "per_million", "per_million_versus", "p_value", "fdr")
TOO_SCARCE = "no section has enough of this state on both sides"
NOT_EXPRESSED = "too few counts, or mostly from other states"


@dataclass(frozen=True)
class Regression:
    """Least squares of each gene's rate on the states' shares of the RNA, within groups of rows (equation 2)."""

    weights: Array  # rows × states: a state's rate in a group is the sum of these times the rows' counts
    information: Array  # groups × states: the counts of the pure state that would be as informative
    spots: Array  # groups × states: spots' worth of each

    @staticmethod
    def of(shares: Array, totals: Array, groups: Array, count: int) -> "Regression":
        weights, information = np.zeros(shares.shape, np.float32), np.zeros((count, shares.shape[1]))
        for rows in section_rows(groups):
            own = shares[rows].astype(np.float64)
            gram = (own.T * totals[rows]) @ own
            inverse = np.linalg.inv(gram + RIDGE * gram.trace() * np.eye(len(gram)))
            weights[rows], information[groups[rows[0]]] = own @ inverse, own.any(axis=0) / np.diag(inverse)
        return Regression(weights, information, indicator(groups, count) @ shares)

    def summing(self, codes: Array, count: int, states: Sequence[int]) -> Sparse:
        """(States × codes) × rows: sums each state's weighted counts over the rows of each code."""
        return sparse.vstack([indicator(codes, count).multiply(self.weights[:, state]) for state in states])


def composition_error(change: Array, profiles: Array, variance: Array) -> Array:
    """Genes × states: finds the mixture of `profiles` that best explains a change in all genes (equation 4).

    An error in the proportions moves every gene of a state together. The biweight leaves out the genes that move alone.
    """
    precision = ratio(np.ones(1), variance, 0)
    weights = precision
    for _ in range(ROBUST_ROUNDS):
        operator = (profiles * weights).T @ np.linalg.pinv((profiles * weights) @ profiles.T, 1e-9, hermitian=True)
        residuals = np.abs(change - change @ operator @ profiles) * np.sqrt(precision)
        scale = BIWEIGHT * 1.4826 * np.median(residuals[precision > 0]) if precision.any() else 0.0
        weights = precision * np.maximum(1 - ratio(residuals, np.array(scale), 0) ** 2, 0) ** 2
    return np.asarray(operator)


def require_genes(data: Expression, states: int) -> None:
    if (genes := int(data.shared.sum())) < GENES_PER_STATE * states:
        raise InputError(
            "TOO_FEW_GENES",
            f"Telling a state's expression from its share needs {GENES_PER_STATE} genes for each of the {states} "
            f"states, and there are {genes}. Fit fewer states.",
        )


def expressed(rates: Array, amounts: Array) -> Array:
    """States × genes: those worth testing (equation 6). `amounts` is groups × states, and `rates` that × genes.

    A gene that is mostly another state's would show that state's variation wherever the two lie together.
    """
    counts = np.maximum(np.einsum("ck,ckg->kg", amounts, rates), 0)
    pooled = ratio(counts, amounts.sum(axis=0)[:, None], 0)
    highest = np.where(counts >= FEWEST_COUNTS, pooled, 0).max(axis=0)
    is_own = (pooled >= LEAST_PART * highest) | (counts >= LEAST_PART * counts.sum(axis=0))
    return np.asarray(is_own & (counts >= FEWEST_COUNTS))


def compare_sides(
    data: Expression, shares: Array, units: Units, states: Sequence[int], monitor: Monitor = SILENT
) -> list[pd.DataFrame]:
    """For each of `states`, a row for each gene. Units are labelled 1 and 0; `shares` are of each row's RNA."""
    strata, every = np.unique(units.strata, return_inverse=True)[1], range(shares.shape[1])
    group, count = 2 * strata + units.labels, 2 * strata.max() + 2
    groups = np.append(group, -1)[units.codes]
    fit = Regression.of(shares, data.totals, groups, count)
    parts = fit.summing(groups, count, every), fit.summing(units.codes, len(group), states)
    sums = data.sums(sparse.vstack(parts), monitor)
    rates = sums[: parts[0].shape[0]].toarray().reshape(len(every), count, -1).swapaxes(0, 1)
    amounts = indicator(groups, count) @ (shares * data.totals[:, None])
    own_genes = expressed(rates, amounts)
    paired = (fit.information[..., None] * rates).reshape(-1, 2, *rates.shape[1:]).sum(axis=1)
    profiles = ratio(paired, fit.information.reshape(-1, 2, len(every), 1).sum(axis=1), 0)
    tables = []
    for at, state in enumerate(states):
        weights = fit.weights[:, state].astype(np.float64) * data.totals
        information = fit.information[group, state]
        leverage = units.members @ (weights * fit.weights[:, state])
        leverage = ratio(leverage, np.bincount(group, leverage)[group], 0)
        enough = shared_strata(strata, np.where(fit.spots[group, state] >= FEWEST_SPOTS, units.labels, -1)) >= 0
        model = MixedModel(units, leverage * information * enough)
        if not enough.any():
            tables.append(pd.DataFrame({"gene": data.genes} | dict.fromkeys(FIGURES, np.nan) | {"status": TOO_SCARCE}))
            continue
        first, mixed = parts[0].shape[0] + at * len(group), units.members @ (weights[:, None] * shares)
        levels = sums[first : first + len(group)].toarray()
        for code, own in enumerate(section_rows(group)):
            # Equation 3: each unit's part in its side's estimate, as a rate.
            residuals = ratio(levels[own] - mixed[own] @ rates[code], leverage[own, None], 0)
            levels[own] = rates[code, state] + residuals
        for code, own in enumerate(section_rows(strata)):
            if enough[own].any():
                levels[own] = _adjusted(levels[own], model.exposure[own], units.labels[own], profiles[code])
        tables.append(_test(data.genes, model, levels * model.exposure[:, None], own_genes[state]))
    return tables


def patient_rates(
    data: Expression, shares: Array, samples: Array, patients: Array, states: Sequence[int], monitor: Monitor = SILENT
) -> Iterator[tuple[Array, Array]]:
    """For each state: patients × genes of rates (equation 7), NaN where it is too scarce; and the genes worth testing.

    `samples` has a code for each row, and `patients` one for each sample.
    """
    count, every = len(patients), shares.shape[1]
    fit = Regression.of(shares, data.totals, samples, count)
    rates = data.sums(fit.summing(samples, count, range(every)), monitor).toarray().reshape(every, count, -1)
    amounts = indicator(samples, count) @ (shares * data.totals[:, None])
    tissue_rate = ratio(np.einsum("ck,kcg->g", amounts, rates), amounts.sum(), 0)
    profiles = ratio(np.einsum("ck,kcg->kg", fit.information, rates), fit.information.sum(axis=0)[:, None], 0)
    own_genes = expressed(rates.swapaxes(0, 1), amounts) & data.shared
    for state in states:
        members = indicator(np.where(fit.spots[:, state] >= FEWEST_SPOTS, patients, -1), patients.max() + 1)
        information = members @ fit.information[:, state]
        own = ratio(members @ (fit.information[:, state, None] * rates[state]), information[:, None])
        variance = (tissue_rate + np.abs(profiles[state])) * data.shared
        for patient in np.flatnonzero(information > 0):
            change = own[patient] - profiles[state]
            own[patient] -= change @ composition_error(change, profiles, variance) @ profiles
        yield own, own_genes[state]


def _adjusted(levels: Array, weights: Array, sides: Array, profiles: Array) -> Array:
    """One stratum's units, less whatever an error in their proportions explains."""
    means = np.stack([np.average(levels, axis=0, weights=weights * (sides == side)) for side in (0, 1)])
    variance = weights @ (levels - means[sides]) ** 2
    operator = composition_error(means[1] - means[0], profiles, variance + (variance > 0) * np.median(variance) / 10)
    return np.asarray(levels - (levels - np.average(levels, axis=0, weights=weights)) @ operator @ profiles)


def _test(genes: Array, model: MixedModel, sums: Array, tested: Array) -> pd.DataFrame:
    other, own = model.side_weights @ sums
    error, freedom = _robust_error(model, sums)
    p, difference = np.full(len(genes), np.nan), own - other
    # The mixed model has one level of noise, but the other states make each side as noisy as they are plentiful.
    floor = student_p(ratio(difference, error), freedom)
    p[tested] = np.maximum(model.side_p_values(sums[:, tested], difference[tested]), floor[tested])
    own, other = np.maximum(own, 0), np.maximum(other, 0)
    least = np.maximum(error / 2, 0.5 / model.exposure.sum())
    return pd.DataFrame(
        {
            "gene": genes,
            "log2_fold_change": np.where(tested, np.log2(np.maximum(own, least) / np.maximum(other, least)), np.nan),
            "per_million": own * 1e6,
            "per_million_versus": other * 1e6,
            "p_value": p,
            "fdr": benjamini_hochberg(p),
            "status": np.select([~tested, np.isnan(p)], [NOT_EXPRESSED, "does not vary within a section"], OK),
        }
    )


def _robust_error(model: MixedModel, sums: Array) -> tuple[Array, float]:
    """The sandwich standard error of the difference between the sides, and its degrees of freedom."""
    group = 2 * model.units.strata + model.units.labels
    members, weights = indicator(group, group.max() + 1), model.side_weights.sum(axis=0)
    share = ratio(model.exposure, (members @ model.exposure)[group], 0)
    residuals = sums - share[:, None] * (members @ sums)[group]
    parts = weights**2 * model.exposure
    freedom = max(float(ratio(parts.sum() ** 2, (parts**2).sum(), 1)) - 1, 1)
    return np.sqrt(ratio(weights**2, 1 - share, 0) @ residuals**2), freedom
