"""From RNA to whole cells: the prior of equation 8 in docs/methods/deconvolution.md, and the posterior under it.

Measured in cells, that prior is a spike at zero and some Gaussians, so expectation propagation (Minka, 2001) has closed
forms throughout. Arrays are states × spots. The kernels run on NumPy arrays or GPU tensors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from littoral_models.deconvolution.additive.likelihood import TINY, Evidence
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.numerics.device import DeviceArray, beside, cast, namespace, to_device
from littoral_models.numerics.symmetric import sweep, unpack

# The numbers of cells that the prior tells apart. Each stands for those around it.
NUMBERS = np.array([0, 1, 2, 3, 5, 8, 14, 25, 45], np.float32)[:, None]
WIDTHS = np.gradient(NUMBERS, axis=0)
# Guards of the arithmetic: the narrowest variance, the most by which a site may sharpen its cavity or the cavity
# outweigh it, and the least exponent, which keeps products out of the slow subnormal range.
NARROWEST, SHARPEST, FAINTEST = 1e-4, 100.0, -30.0


@dataclass(frozen=True)
class Messages:
    """Gaussian factors, in natural form."""

    precision: DeviceArray
    shift: DeviceArray

    def __getitem__(self, place: object) -> "Messages":
        return Messages(self.precision[place], self.shift[place])

    def __setitem__(self, place: object, other: "Messages") -> None:
        self.precision[place], self.shift[place] = other.precision, other.shift

    def through(self, move: Callable[[DeviceArray], DeviceArray]) -> "Messages":
        return Messages(move(self.precision), move(self.shift))

    def in_cells(self, unit: DeviceArray, background: DeviceArray) -> "Messages":
        """From factors on amounts, which are background + unit × cells."""
        return Messages(self.precision * unit**2, (self.shift - self.precision * background) * unit)

    def in_amounts(self, unit: DeviceArray, background: DeviceArray) -> "Messages":
        return self.in_cells(1 / unit, -background / unit)


def number_prior(rates: DeviceArray, shape: float) -> DeviceArray:
    """NUMBERS × the flattened `rates`: their negative binomial chances."""
    xp, rates = namespace(rates), rates.ravel()
    base = (gammaln(NUMBERS + shape) - gammaln(NUMBERS + 1) + np.log(WIDTHS)).astype(np.float32)
    chances = xp.exp((beside(base, rates) - beside(NUMBERS, rates) * xp.log1p(shape / rates)).clip(min=FAINTEST))
    chances /= chances.sum(axis=0)
    return chances


class Tilted:
    """Each number of cells under its cavity and the prior's `chances`. Results are flattened."""

    def __init__(self, cavities: Messages, chances: DeviceArray, settings: Settings) -> None:
        xp, precision, self.shift = namespace(chances), cavities.precision.ravel(), cavities.shift.ravel()
        variances = settings.cell_variance * NUMBERS + (WIDTHS - 1) ** 2 / 4 + NARROWEST
        self.numbers, self.variances = beside(NUMBERS, chances), beside(variances, chances)
        self.kept = 1 / (self.variances * precision + 1)
        exponent = (self.shift / precision - self.numbers) ** 2
        exponent *= self.kept
        exponent *= -precision / 2
        self.peak = xp.amax(exponent, axis=0)
        exponent -= self.peak
        self.weights = xp.exp(exponent.clip(min=FAINTEST))
        self.weights *= xp.sqrt(self.kept)
        self.weights *= chances
        self.total = self.weights.sum(axis=0)
        self.weights /= self.total

    def number(self, power: float = 1.0) -> DeviceArray:
        """The mean of this power of the number of cells."""
        return self.numbers[:, 0] ** power @ self.weights

    def moments(self) -> tuple[DeviceArray, DeviceArray]:
        """The mean and variance of their RNA, measured in cells."""
        centres = (self.variances * self.shift + self.numbers) * self.kept
        mean = (self.weights * centres).sum(axis=0)
        return mean, (((centres - mean) ** 2 + self.kept * self.variances) * self.weights).sum(axis=0)


@dataclass(frozen=True)
class Expectation:
    """What the prior says of some spots."""

    unit: DeviceArray  # the RNA of one cell
    background: DeviceArray  # the RNA that is not the spot's own
    rates: DeviceArray  # the expected number of cells
    shape: float  # of their negative binomial
    order: list[int]  # in which a sweep takes the states

    def on_device(self) -> "Expectation":
        return replace(
            self, unit=to_device(self.unit), background=to_device(self.background), rates=to_device(self.rates)
        )

    def numbers(self, cavities: Messages, settings: Settings, rates: DeviceArray | None = None) -> Tilted:
        """The posterior of the numbers of cells, from cavities on the amounts."""
        chances = number_prior(self.rates if rates is None else rates, self.shape)
        return Tilted(cavities.in_cells(self.unit, self.background), chances, settings)


@dataclass(frozen=True)
class Posterior:
    """Of the spot's own RNA, measured in cells."""

    mean: DeviceArray
    covariance: DeviceArray  # states × states × spots
    sites: Messages  # the Gaussian stand-ins for the prior, from which the next sweep can start
    cavities: Messages  # each state's posterior without its own prior
    log_evidence: DeviceArray  # spots


def broad_sites(rates: DeviceArray) -> Messages:
    """Gaussians around the expected numbers of cells, to start from."""
    precision = 1 / (1 + rates) ** 2
    return Messages(precision, precision * rates)


def propagate(evidence: Evidence, expected: Expectation, sites: Messages, settings: Settings) -> Posterior:
    """One sweep, a state at a time."""
    unit, background, rates = expected.unit, expected.background, expected.rates
    xp, states = namespace(unit), np.arange(len(unit))
    # A sharp site swamps its cavity, which single precision could not recover.
    covariance, sites = cast(unpack(evidence.precision), "float64"), sites.through(lambda each: cast(each, "float64"))
    own = evidence.shift - (covariance * background).sum(axis=1)
    log_evidence, own = ((evidence.shift + own) * background).sum(axis=0) / 2, own * unit
    covariance *= unit * unit[:, None]
    covariance[states, states] += sites.precision
    log_evidence -= sweep(covariance, range(len(unit))) / 2
    covariance *= -1
    mean, cavities = (covariance * (own + sites.shift)).sum(axis=1), Messages(xp.empty_like(unit), xp.empty_like(unit))
    log_evidence += (mean * (own + sites.shift)).sum(axis=0) / 2
    for state in expected.order:
        column = cast(covariance[state], "float64")
        variance = column[state]
        precision = (1 / variance - sites.precision[state]).clip(min=NARROWEST)
        shift = mean[state] * (precision + sites.precision[state]) - sites.shift[state]
        cavities[state] = Messages(precision, shift)
        tilted = Tilted(cavities[state], number_prior(rates[state], expected.shape), settings)
        target, spread = tilted.moments()
        site = (1 / spread - precision).clip(precision.clip(max=1) / SHARPEST, SHARPEST * (precision + 1))
        # The prior's exact integral under the cavity takes the place of the site's.
        log_evidence += xp.log(tilted.total + TINY**5) + tilted.peak + shift**2 / precision / 2
        log_evidence -= (mean[state] ** 2 / variance + xp.log(variance)) / 2
        mean += column * ((target - mean[state]) / variance)
        covariance += column[:, None] * (column * ((1 / (precision + site) - variance) / variance**2))
        sites[state] = Messages(site, target * (precision + site) - shift)
    mean, sites = cast(mean.clip(min=NARROWEST), "float32"), sites.through(lambda each: cast(each, "float32"))
    return Posterior(mean, cast(covariance, "float32"), sites, cavities, log_evidence)
