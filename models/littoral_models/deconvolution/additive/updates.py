"""The maximisation step: equations 13 and 14 of docs/methods/deconvolution.md."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.deconvolution.additive.composition import Hyperparameters
from littoral_models.deconvolution.additive.likelihood import Parameters, Regression
from littoral_models.deconvolution.additive.posterior import Messages
from littoral_models.deconvolution.additive.prior import Prior
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.panel import Panel
from littoral_models.numerics.arrays import Array, shares_of


@dataclass(frozen=True)
class Estimate:
    """Per-spot arrays are spots × states."""

    parameters: Parameters
    hyper: Hyperparameters
    spread: Array  # states × genes: of the profiles about their prior's
    amounts: Array  # with their background
    numbers: Array  # of cells, by each spot's own counts
    scores: Array  # spots × factors
    penalty: float = np.inf  # the priors' part of the objective
    sites: Messages | None = None


def maximised(prior: Prior, now: Estimate, sections: Iterable[tuple[int, Regression]], settings: Settings) -> Estimate:
    """Each section's effects, and then the profiles, factors and dispersion that all sections share."""
    parameters, penalty = now.parameters, 0.0
    profiles, factors, effects = parameters.profiles, parameters.factors, parameters.effects.copy()
    states, scores = slice(len(profiles)), slice(len(profiles), None)
    between = np.maximum(settings.tumour_spread * prior.tumour, settings.tail)[:, None] + 0 * profiles
    by_profiles = by_factors = None
    for section, regression in sections:
        offset, measured = np.r_[0 * profiles + parameters.probe_background[section], factors], effects[section] > 0
        if len(effects) > 1:
            own = regression.of(states, profiles * measured, offset)
            effects[section], _, cost = _adapted(
                effects[section] + ~measured, own, between, settings.capture_spread, settings
            )
            effects[section], penalty = effects[section] * measured, penalty + cost
        own = regression.of(states, prior.profiles * effects[section], offset)
        by_profiles = own if by_profiles is None else by_profiles + own
        own = regression.of(scores, 1, np.r_[offset[states] + profiles * effects[section], 0 * factors])
        by_factors = own if by_factors is None else by_factors + own

    assert by_profiles and by_factors
    # Scaling a profile against its amounts changes no count, so take the scale that the prior likes best.
    logs, weights = np.log(profiles / prior.profiles), now.spread**-2
    for _ in range(settings.newton_steps):
        scale = np.exp(np.average(logs - np.average(logs, 0, weights), 1, weights))[:, None]
        logs = logs - np.log(scale)
    scale = profiles / prior.profiles / np.exp(logs)
    by_profiles = by_profiles.of(states, scale, 0 * profiles)
    ratios, deviations, cost = _adapted(np.exp(logs), by_profiles, now.spread, settings.platform_spread, settings)
    information = by_profiles.gram.diagonal().T * (ratios * now.spread) ** 2
    squares, determined = ((deviations / prior.spread) ** 2).sum(axis=1), (information / (1 + information)).sum(axis=1)
    squares, determined = (np.bincount(prior.source, each)[prior.source] for each in (squares, determined))
    spread = prior.spread * np.sqrt((squares + settings.prior_weight) / (determined + settings.prior_weight))[:, None]

    system = by_factors.gram.T + np.eye(len(factors)) / settings.factor_spread**2
    factors = np.linalg.solve(system, by_factors.target.T[..., None])[..., 0].T.astype(np.float32)
    excess, weight = by_profiles.noise + settings.prior_weight * np.array([[settings.dispersion], [1]])
    # The moment estimate oscillates unless it moves only halfway.
    dispersion = np.sqrt(parameters.dispersion * np.maximum(excess / weight, settings.least_dispersion))
    penalty += cost + (np.log1p(information).sum() + (factors**2).sum() / settings.factor_spread**2) / 2
    profiles, dispersion = (each.astype(np.float32) for each in (prior.profiles * ratios * scale, dispersion))
    parameters = replace(parameters, profiles=profiles, factors=factors, dispersion=dispersion, effects=effects)
    return replace(now, parameters=parameters, spread=spread, penalty=penalty)


def _adapted(
    ratios: Array, regression: Regression, spread: Array, shared: float, settings: Settings
) -> tuple[Array, Array, float]:
    """Newton steps on states × genes of ratios, whose logs are a gene's `shared` effect plus a state's deviation.

    Returns the ratios, the deviations and their penalty.
    """
    precision, states = spread**-2, np.arange(len(ratios))
    total = precision.sum(axis=0) + shared**-2

    def deviations_of(logs: Array) -> Array:
        return np.asarray(logs - (precision * logs).sum(axis=0) / total)

    for _ in range(settings.newton_steps):
        slope = ratios * (regression.target - (regression.gram * ratios).sum(axis=1))
        curvature = regression.gram * ratios * ratios[:, None] - precision * precision[:, None] / total
        curvature[states, states] += precision + np.abs(slope) / 2
        slope -= precision * deviations_of(np.log(ratios))
        step = np.linalg.solve(curvature.T, slope.T[..., None])[..., 0].T
        ratios = ratios * np.where(step > 0, 1 + step, np.exp(step.clip(-1, 0)))
    deviations = deviations_of(np.log(ratios))
    return ratios, deviations, float((precision * deviations * np.log(ratios)).sum() / 2)


def cell_sizes(
    panel: Panel, prior: Prior, profiles: Array, amounts: Array, size: Array, settings: Settings
) -> tuple[Array, float]:
    """RNA per cell, from known levels and from how depth goes with composition, and their penalty."""
    implied = (prior.level_weights * np.log(prior.levels / profiles)).sum(axis=1)
    # Only the states' levels relative to each other are known.
    known = np.diag(prior.level_precision) - np.outer(prior.level_precision, shares_of(prior.level_precision))
    logs, even = np.log(size), np.eye(len(size)) / settings.size_spread**2
    spots = min(settings.depth_spots, len(amounts) / settings.values_a_factor)
    for _ in range(settings.newton_steps):
        cells = amounts / np.exp(logs)
        shares = panel.layout.within_sections(shares_of(cells))
        excess = panel.layout.within_sections(np.log(cells.sum(axis=1, keepdims=True) + 1))[:, 0]
        variance = (excess @ excess + 1) / spots
        precision = shares.T @ shares / variance + known + even
        logs = logs + np.linalg.solve(precision, shares.T @ excess / variance - known @ (logs - implied) - even @ logs)
    penalty = spots * np.log(variance) + (logs - implied) @ known @ (logs - implied) + logs @ even @ logs
    return np.exp(logs).astype(np.float32), float(penalty / 2)
