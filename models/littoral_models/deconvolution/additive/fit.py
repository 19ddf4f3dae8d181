"""Learn from a sample, by expectation–maximisation: equations 12 to 14 of docs/methods/deconvolution.md."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from operator import add, itemgetter

import numpy as np

from littoral_models.deconvolution.additive.composition import Hyperparameters, Known, Surroundings, tuned
from littoral_models.deconvolution.additive.likelihood import Evidence, Expansion, Parameters, Regression
from littoral_models.deconvolution.additive.lists import Lists, choose_panel, read_lists, telling_genes
from littoral_models.deconvolution.additive.posterior import Messages, broad_sites, propagate
from littoral_models.deconvolution.additive.prior import Prior, profile_prior
from littoral_models.deconvolution.additive.settings import DEFAULTS, Settings
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.panel import Block, Panel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, shares_of
from littoral_models.numerics.parallel import in_threads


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


@dataclass(frozen=True)
class Learned:
    panel: Panel
    lists: Lists
    estimate: Estimate
    objective: list[float]  # for each spot, after each round
    converged: bool

    @property
    def hyper(self) -> Hyperparameters:
        """For all spots. They keep to the sample's shares, from which shallow ones would drift."""
        hyper = self.estimate.hyper
        shares = shares_of(self.panel.layout.section_sums(shares_of(self.estimate.amounts / hyper.cell_size)))
        return replace(hyper, known=replace(hyper.known, shares=shares, trust=np.ones_like(hyper.known.trust)))

    def unassigned_genes(self, settings: Settings = DEFAULTS) -> Array:
        """Positions among the spots' genes of those that most set the unassigned apart, if they hold any RNA."""
        parameters, usable = self.estimate.parameters, self.panel.usable
        profiles = self.panel.unpooled(parameters.profiles)
        usable = usable & (profiles[-1] > profiles[:-1].T @ shares_of(parameters.shares.mean(axis=0)[:-1]))
        most = settings.following_genes * (len(profiles) > len(self.panel.markers))
        return np.asarray(telling_genes(profiles, usable, most)[-1])


def learn(
    sample: SpotSample,
    states: Sequence[State],
    settings: Settings = DEFAULTS,
    monitor: Monitor = SILENT,
    genes: Array | None = None,
) -> Learned:
    """`genes` are those of a frozen model."""
    sample = sample.deepened(settings.least_depth)
    lists = read_lists(sample, states, settings)
    panel = choose_panel(sample, states, lists, settings)
    panel = panel if genes is None else replace(panel, genes=genes)
    prior = profile_prior(panel, states, lists, settings)
    if not lists.shares[:, -1].any():
        prior = prior.without_unassigned()
    least_shape = settings.shape if all(state.start is None for state in states) else settings.least_shape
    best = now = _start(panel, prior, lists, least_shape, settings)
    objective: list[float] = []
    for done in range(settings.most_rounds + 1):
        monitor.report("Learning the states", done)
        value, inferred, now = _round(panel, prior, now, settings)
        fall = objective[-1] - value if objective else np.inf
        # The start is only a guess, so its value is no guide.
        if done and fall > 0:
            best = inferred
            objective.append(value)
        if fall < settings.tolerance:
            return Learned(panel, lists, best, objective, True)
    return Learned(panel, lists, best, objective, False)


def _start(panel: Panel, prior: Prior, lists: Lists, least_shape: float, settings: Settings) -> Estimate:
    (states, genes), amounts, sums = prior.profiles.shape, prior.amounts, panel.layout.section_sums
    # Any small, distinct factors will do: the rounds turn them towards what the states leave unexplained.
    count = max(min(settings.factors, (min(genes, len(amounts)) - states) // settings.values_a_factor), 0)
    factors = settings.factor_spread / 2 * np.cos(np.outer(np.arange(count) + 1, np.arange(genes) ** 2))
    capture = (sums(panel.counts) + settings.outlier) / (sums(amounts) @ prior.profiles + settings.outlier)
    parameters = Parameters(
        prior.profiles,
        factors.astype(np.float32),
        np.full(genes, settings.dispersion, np.float32),
        (panel.measured * capture ** (len(capture) > 1))[:, None].repeat(states, axis=1).astype(np.float32),
        prior.probe_background,
        shares_of(sums(amounts)),
    )
    trust = settings.hold * lists.atlas.confidence * lists.atlas.confidence.mean()
    trust, tumour = (np.append(each, 0)[:states].astype(np.float32) for each in (trust, lists.tumour))
    shares = shares_of(sums(shares_of(amounts)))
    known = Known(shares, trust, settings.tumour_depth * tumour, least_shape, panel.sample.least_background)
    size, _ = _cell_sizes(panel, prior, prior.profiles, amounts, np.ones(states), settings)
    background = np.maximum(known.background, np.array([settings.ambient, 0], np.float32))
    hyper = Hyperparameters(
        known, np.zeros(2, np.float32), 0 * known.shares, settings.cells, settings.shape, background, size
    )
    scores = np.zeros((len(amounts), count), np.float32)
    return Estimate(parameters, hyper, prior.spread, amounts, shares_of(amounts / size) * hyper.cells, scores)


def _round(panel: Panel, prior: Prior, now: Estimate, settings: Settings) -> tuple[float, Estimate, Estimate]:
    """The objective at `now`; `now` with the spots' posterior; and the next estimate."""
    parameters, hyper = now.parameters, now.hyper
    bases = [parameters.basis(section) for section in range(len(panel.measured))]

    def expanded(block: Block) -> tuple[Expansion, float]:
        expansion = Expansion(
            bases[block.section], block.counts, now.amounts[block.rows], now.scores[block.rows], settings
        )
        return expansion, expansion.constant()

    expansions, constants = zip(*in_threads(expanded, panel.blocks), strict=True)
    parts = zip(*(vars(each.evidence).values() for each in expansions), strict=True)
    evidence = Evidence(*(np.hstack(part) for part in parts))
    context = Surroundings.of(panel.layout, now.amounts, now.numbers, hyper, settings)
    expected = context.expect(hyper, settings)
    sites = now.sites or propagate(evidence, expected, broad_sites(expected.rates), settings).sites
    posterior = propagate(evidence, expected, sites, settings)
    value = (now.penalty - sum(constants) - posterior.log_evidence.sum()) / len(now.amounts)
    own, covariance = posterior.mean * expected.unit, posterior.covariance * expected.unit * expected.unit[:, None]
    amounts, cavities = own + expected.background, posterior.cavities.in_amounts(expected.unit, expected.background)
    numbers = context.own_numbers(expected, cavities, settings)
    scores = np.hstack(
        [each.scores(amounts[:, block.rows]) for each, block in zip(expansions, panel.blocks, strict=True)]
    )
    now = replace(
        now,
        amounts=amounts.T + settings.damping * (now.amounts - amounts.T),
        numbers=numbers,
        scores=scores.T + settings.damping * (now.scores - scores.T),
        sites=posterior.sites,
    )

    def regressed(part: tuple[Block, Expansion]) -> tuple[int, Regression]:
        (section, rows, _), expansion = part
        return section, expansion.regression(amounts[:, rows], scores[:, rows], covariance[..., rows])

    blocks = groupby(in_threads(regressed, zip(panel.blocks, expansions, strict=True)), itemgetter(0))
    following = _maximised(
        prior, now, ((code, reduce(add, map(itemgetter(1), each))) for code, each in blocks), settings
    )
    scale = following.parameters.profiles.sum(axis=1)
    profiles, amounts = following.parameters.profiles / scale[:, None], now.amounts * scale
    size, penalty = _cell_sizes(panel, prior, profiles, own.T * scale, hyper.cell_size, settings)
    shares = shares_of(panel.layout.section_sums(amounts))
    return (
        value,
        now,
        replace(
            following,
            parameters=replace(following.parameters, profiles=profiles, shares=shares),
            hyper=replace(tuned(hyper, context, cavities, settings), cell_size=size),
            amounts=amounts,
            penalty=following.penalty + penalty,
        ),
    )


def _maximised(prior: Prior, now: Estimate, sections: Iterable[tuple[int, Regression]], settings: Settings) -> Estimate:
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
            effects[section], deviations, cost = _adapted(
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


def _cell_sizes(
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
