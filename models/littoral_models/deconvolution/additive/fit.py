"""Learn from a sample, by expectation–maximisation: equation 12 of docs/methods/deconvolution.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from operator import add, itemgetter

import numpy as np

from littoral_models.deconvolution.additive.composition import Hyperparameters, Known, Surroundings, tuned
from littoral_models.deconvolution.additive.genes import telling_genes
from littoral_models.deconvolution.additive.likelihood import TINY, Evidence, Expansion, Parameters, Regression
from littoral_models.deconvolution.additive.lists import Lists, choose_panel, read_lists
from littoral_models.deconvolution.additive.posterior import FAINTEST, broad_sites, propagate
from littoral_models.deconvolution.additive.prior import Prior, profile_prior
from littoral_models.deconvolution.additive.settings import DEFAULTS, Settings
from littoral_models.deconvolution.additive.updates import Estimate, cell_sizes, maximised
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.panel import Block, Panel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.genes.expression import principal_axes
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, shares_of
from littoral_models.numerics.parallel import in_threads


@dataclass(frozen=True)
class Learned:
    panel: Panel
    lists: Lists
    estimate: Estimate
    objective: list[float]  # for each spot, after each round
    converged: bool
    states: Sequence[State]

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
    # Summing neighbours that are not alike would only blur the states.
    if sample.likeness([state.markers for state in states]) > settings.least_likeness:
        sample = sample.deepened(settings.least_depth)
    lists = read_lists(sample, states, settings)
    panel = choose_panel(sample, states, lists, settings)
    panel = panel if genes is None else replace(panel, genes=genes)
    prior = profile_prior(panel, states, lists, settings)
    if not lists.shares[:, -1].any():
        prior = prior.without_unassigned()
    best = now = _start(panel, prior, lists, states, settings)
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
            return Learned(panel, lists, best, objective, True, states)
    return Learned(panel, lists, best, objective, False, states)


def _start(panel: Panel, prior: Prior, lists: Lists, listed: Sequence[State], settings: Settings) -> Estimate:
    (states, genes), amounts, sums = prior.profiles.shape, prior.amounts, panel.layout.section_sums
    capture = (sums(panel.counts) + settings.outlier) / (sums(amounts) @ prior.profiles + settings.outlier)
    factors = _first_factors(panel, prior, capture, settings)
    parameters = Parameters(
        prior.profiles,
        factors,
        np.full(genes, settings.dispersion, np.float32),
        (panel.measured * capture ** (len(capture) > 1))[:, None].repeat(states, axis=1).astype(np.float32),
        prior.probe_background,
        shares_of(sums(amounts)),
    )
    trust = settings.hold * lists.atlas.confidence * lists.atlas.confidence.mean()
    trust, tumour = (np.append(each, 0)[:states].astype(np.float32) for each in (trust, lists.tumour))
    shares = shares_of(sums(shares_of(amounts)))
    least_shape = settings.shape if all(state.start is None for state in listed) else settings.least_shape
    known = Known(shares, trust, settings.tumour_depth * tumour, least_shape, panel.sample.least_background)
    size, _ = cell_sizes(panel, prior, prior.profiles, amounts, np.ones(states), settings)
    background = np.maximum(known.background, np.array([settings.ambient, 0], np.float32))
    # A state without one count of its markers would be free to take any cells.
    is_unseen = [not state.has_profile and not panel.sample.expression[state.markers].any() for state in listed]
    offsets = (0 * shares + FAINTEST * np.append(is_unseen, False)[:states]).astype(np.float32)
    hyper = Hyperparameters(known, np.zeros(2, np.float32), offsets, settings.cells, settings.shape, background, size)
    scores = np.zeros((len(amounts), len(factors)), np.float32)
    return Estimate(parameters, hyper, prior.spread, amounts, shares_of(amounts / size) * hyper.cells, scores)


def _first_factors(panel: Panel, prior: Prior, capture: Array, settings: Settings) -> Array:
    """The principal axes of what the states leave unexplained. An arbitrary start would let the genes' order count."""
    (states, genes), shares = prior.profiles.shape, shares_of(prior.amounts)
    count = min(settings.factors, (min(genes, len(shares)) - states) // settings.values_a_factor)
    if count < 1:
        return np.zeros((0, genes), np.float32)
    expected = prior.amounts @ prior.profiles * (capture * panel.measured)[panel.sample.sections] + TINY
    residuals = (panel.counts - expected) / np.sqrt(expected * (1 + settings.dispersion * expected))
    residuals = residuals.clip(-settings.outlier, settings.outlier).astype(np.float32)
    # What goes with the shares is the profiles' to learn.
    residuals -= shares @ (np.linalg.pinv(shares, rcond=TINY**0.5) @ residuals)
    axes = principal_axes(residuals, count, np.random.default_rng(0))[1]
    return np.asarray(axes.T * settings.first_loading * genes**0.5, np.float32)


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
    following = maximised(
        prior, now, ((code, reduce(add, map(itemgetter(1), each))) for code, each in blocks), settings
    )
    scale = following.parameters.profiles.sum(axis=1)
    profiles, amounts = following.parameters.profiles / scale[:, None], now.amounts * scale
    size, penalty = cell_sizes(panel, prior, profiles, own.T * scale, hyper.cell_size, settings)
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
