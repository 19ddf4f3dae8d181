"""Every spot's cells, from what the reading pass left of its counts."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import ndtr

from littoral_models.deconvolution.additive.composition import Hyperparameters, Surroundings, tuned
from littoral_models.deconvolution.additive.histology import picture_expert
from littoral_models.deconvolution.additive.likelihood import TINY, Evidence
from littoral_models.deconvolution.additive.posterior import Expectation, Messages, Posterior, broad_sites, propagate
from littoral_models.deconvolution.additive.reading import spans
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.layout import SpotGraph
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Arrays, shares_of
from littoral_models.numerics.device import to_device, to_host
from littoral_models.numerics.parallel import in_threads


@dataclass(frozen=True)
class Cells:
    """Spots × states, unless stated."""

    proportions: Array
    variance: Array  # of the root of each proportion
    most: Array  # the mean shares, were every state equally likely
    presence: Array  # spots × (states, then groups)
    amounts: Array  # the spot's own RNA
    background: Array
    hyper: Hyperparameters


def infer_cells(
    reading: Arrays,
    sections: Array,
    positions: Array | None,
    pictures: Array | None,
    tuning: Array,
    hyper: Hyperparameters,
    groups: Array,
    settings: Settings,
    monitor: Monitor,
    nuclei: Array | None = None,
) -> Cells:
    """Infer each spot, give its neighbours the result, and infer it again.

    `tuning` are the sample's rows, and `groups` is groups × states, 0 or 1.
    """
    amounts, evidence = reading["amounts"], Evidence(reading["precision"].T, reading["shift"].T)
    (count, states), layout = amounts.shape, SpotGraph(sections, len(hyper.background), positions)
    numbers, parts = shares_of(amounts / hyper.cell_size) * hyper.cells, list(spans(count, states**2))
    sites, cavities = (Messages(*np.empty((2, states, count), np.float32)) for _ in range(2))
    tuning = tuning[:: -(-len(tuning) // settings.tuning_spots)]
    context = Surroundings.of(layout, amounts, numbers, hyper, settings, nuclei)

    def swept(span: slice, is_first: bool) -> tuple[Expectation, Posterior, Messages]:
        expected = context[span].expect(hyper, settings)
        start = broad_sites(expected.rates) if is_first else sites[:, span]
        given = Evidence(*map(to_device, vars(evidence[span]).values()))
        posterior = propagate(given, expected.on_device(), start.through(to_device), settings)
        return expected, posterior, posterior.cavities.through(to_host).in_amounts(expected.unit, expected.background)

    def count_cells(span: slice) -> int:
        expected, posterior, cavities[:, span] = swept(span, True)
        sites[:, span] = posterior.sites.through(to_host)
        numbers[span] = context[span].own_numbers(expected, cavities[:, span], settings)
        amounts[span] = (to_host(posterior.mean) * expected.unit + expected.background).T
        return int(span.stop)

    def retuned(hyper: Hyperparameters) -> Hyperparameters:
        some = context[tuning], cavities[:, tuning]
        for _ in range(settings.tuning_steps):
            hyper = replace(tuned(hyper, *some, settings), background=hyper.background)
        return hyper

    for stop in in_threads(count_cells, parts):
        monitor.report("Counting cells", stop, count)
    context = Surroundings.of(layout, amounts, numbers, hyper, settings, nuclei)
    hyper = retuned(hyper)
    if pictures is not None:
        expert = picture_expert(pictures, shares_of(numbers), shares_of(context.expect(hyper, settings).rates.T))
        context = replace(context, experts=np.r_[context.experts, expert.T[None]])
        hyper = retuned(replace(hyper, weights=np.pad(hyper.weights, (0, 1))))

    widths = {field.name: states + len(groups) * (field.name == "presence") for field in fields(Cells)[:-1]}
    cells = Cells(**{name: np.empty((count, width), np.float32) for name, width in widths.items()}, hyper=hyper)

    def conclude(span: slice) -> int:
        expected, posterior, own = swept(span, False)
        tilted, even = (
            expected.numbers(own, settings, rates) for rates in (None, 0 * expected.rates + expected.rates.mean(axis=0))
        )
        means, roots, absence, most = (
            each.reshape(states, -1).T
            for each in (tilted.number(), tilted.number(0.5), tilted.weights[0], even.number())
        )
        # The posterior's centre in Hellinger distance, which leaves no mass on a faint chance.
        cells.proportions[span], cells.most[span] = shares_of(roots**2 + TINY), shares_of(most + TINY)
        cells.variance[span] = np.maximum(means - roots**2, 0) / np.maximum(means.sum(axis=1, keepdims=True), 1)
        mean, covariance = to_host(posterior.mean), to_host(posterior.covariance)
        cells.amounts[span], cells.background[span] = (mean * expected.unit).T, expected.background.T
        # A sum can be sure where its parts are not, since their errors cancel.
        spread = np.sqrt(np.einsum("gj,jkn,gk->gn", groups, covariance, groups).clip(min=TINY))
        cells.presence[span] = np.c_[1 - absence, ndtr((groups @ mean - 0.5) / spread).T]
        return int(span.stop)

    for stop in in_threads(conclude, parts):
        monitor.report("Sharing between neighbours", stop, count)
    return cells
