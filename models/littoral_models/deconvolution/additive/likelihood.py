"""The likelihood of a spot's counts: equations 1 to 3 of docs/methods/deconvolution.md.

An amount is the RNA that one state gave to one spot. Around an estimate of the amounts, the log-likelihood is taken to
be quadratic, so a spot's counts reduce to a small matrix and a vector. The kernels run on NumPy arrays or GPU tensors.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.device import DeviceArray, beside, namespace, to_device
from littoral_models.numerics.symmetric import pack, pair_products, sweep, unpack

TINY = 1e-7


@dataclass(frozen=True)
class Parameters:
    """The model of every section's counts. The last gene pools those that are not modelled."""

    profiles: Array  # states × genes; rows sum to one
    factors: Array  # factors × genes: the relative changes by which cells of one state differ
    dispersion: Array  # genes
    effects: Array  # sections × states × genes: capture, times a tumour's deviation; zero where not measured
    probe_background: Array  # sections × genes: the share of a spot's counts that a probe gives with no target
    shares: Array  # sections × states: of the RNA

    def basis(self, section: int) -> "Basis":
        profiles = self.profiles * self.effects[section] + self.probe_background[section]
        return Basis(profiles, self.factors, self.dispersion, self.shares[section])


@dataclass(frozen=True)
class Basis:
    """The model of one section's counts."""

    profiles: DeviceArray
    factors: DeviceArray
    dispersion: DeviceArray
    shares: DeviceArray

    def on_device(self) -> "Basis":
        return Basis(*(to_device(getattr(self, field.name)) for field in fields(self)))

    @cached_property
    def pairs(self) -> DeviceArray:
        return pair_products(namespace(self.profiles).concatenate([self.profiles, self.factors]))

    def first_amounts(self, counts: DeviceArray, settings: Settings) -> DeviceArray:
        """Spots × states: multiplicative steps towards the most likely amounts, from between even and usual ones."""
        depth = counts.sum(axis=1, keepdims=True) + TINY
        amounts = depth * (self.shares + self.shares.mean()) / 2
        for _ in range(settings.steps):
            expected = amounts @ self.profiles + TINY
            weights = 1 / (1 + self.dispersion * expected)
            amounts = amounts * ((counts * weights / expected) @ self.profiles.T) / (weights @ self.profiles.T + TINY)
        return amounts + (depth * self.shares - amounts) / (1 + depth / settings.first_counts)


@dataclass(frozen=True)
class Evidence:
    """A spot's log-likelihood is shift·a − aᵀ·precision·a / 2 in its amounts a. Spots lie along the last axis."""

    precision: DeviceArray  # packed
    shift: DeviceArray

    def __getitem__(self, rows: slice | Array) -> "Evidence":
        return Evidence(self.precision[:, rows], self.shift[:, rows])


class Expansion:
    """The log-likelihood of some spots of one section, to second order, with the factors' scores integrated out.

    `amounts` are spots × states, and `scores` spots × factors. What it returns has spots last.
    """

    def __init__(
        self, basis: Basis, counts: DeviceArray, amounts: DeviceArray, scores: DeviceArray, settings: Settings
    ) -> None:
        xp, self.states, size = namespace(counts), len(basis.profiles), len(basis.profiles) + len(basis.factors)
        self.basis, self.counts, self.settings, self.usual_scores = basis, counts, settings, scores.T
        self.centre = (amounts + settings.even_share * amounts.mean(axis=1, keepdims=True)).T
        self.mixture, self.logs = self.centre.T @ basis.profiles + TINY, scores @ basis.factors
        self.expected = self.mixture * xp.exp(self.logs.clip(-settings.outlier, settings.outlier))
        self.damping = 1 / (1 + basis.dispersion * self.expected)
        # A count's information on its log mean. That on the amounts is divided by the mixture, once for each.
        of_logs, residuals = self.damping * self.expected, self.damping * (counts - self.expected)
        of_both = of_logs / self.mixture
        self.weights = (of_both / self.mixture, of_both, of_logs)
        system = beside(np.zeros((size + 1, size + 1, len(counts)), np.float32), counts)
        system[:size, :size] = self._weighted(basis.pairs, [weights.T for weights in self.weights])
        slopes = basis.profiles @ (residuals / self.mixture).T, basis.factors @ residuals.T - scores.T
        system[:size, size] = system[size, :size] = xp.concatenate(slopes)
        diagonal = np.arange(size)
        system[diagonal, diagonal] *= 1 + 100 * TINY  # so that rounding leaves it positive definite
        system[diagonal[self.states :], diagonal[self.states :]] += 1
        self.log_determinant, self.system = sweep(system, range(self.states, size)), system

    def _weighted(self, pairs: DeviceArray, weights: list[DeviceArray]) -> DeviceArray:
        """Sums of packed products of amounts and scores, each under its own weights."""
        is_score = (np.arange(self.states + len(self.basis.factors)) >= self.states).astype(int)
        power, sums = pack(is_score + is_score[:, None]), pairs[:, :1] * weights[0][:1]
        for scores, own in enumerate(weights):
            rows = np.flatnonzero(power == scores)
            sums[rows] = pairs[rows] @ own
        return unpack(sums)

    @property
    def evidence(self) -> Evidence:
        precision = self.system[: self.states, : self.states]
        return Evidence(pack(precision), self.system[: self.states, -1] + (precision * self.centre).sum(axis=1))

    def scores(self, amounts: DeviceArray) -> DeviceArray:
        """Their mean, given these states × spots."""
        rows, most = self.system[self.states : -1], self.settings.outlier
        return (self.usual_scores + rows[:, -1] - (rows[:, : self.states] * (amounts - self.centre)).sum(axis=1)).clip(
            -most, most
        )

    def improved(self) -> "Expansion":
        """Around the best amounts that are not negative, as far as some rounds of coordinate descent find them."""
        change, rows = 0 * self.centre, self.system[: self.states]
        # A shallow spot's counts alone are a poor guide to their own variance.
        pull = self.settings.first_counts / (self.centre * self.centre.sum(axis=0))
        for state in (-self.basis.shares).argsort().tolist() * self.settings.steps:
            slope = rows[state, -1] - (rows[state, : self.states] * change).sum(axis=0) - pull[state] * change[state]
            change[state] = (change[state] + slope / (rows[state, state] + pull[state])).clip(min=-self.centre[state])
        amounts = self.centre + change + TINY
        return Expansion(self.basis, self.counts, amounts.T, self.scores(amounts).T, self.settings)

    def constant(self) -> float:
        """What `evidence` leaves out of the log-likelihood, but for the counts' factorials."""
        shape, seen = 1 / self.basis.dispersion, np.nonzero(self.counts)
        counts = self.counts[seen].astype(float)
        terms = gammaln(counts + shape[seen[1]]) - gammaln(shape.astype(float))[seen[1]]
        terms += counts * np.log((self.weights[2] / shape)[seen])
        at_centre = terms.sum() + np.log(self.damping).sum(axis=0, dtype=float) @ shape
        slopes = self.evidence.shift.astype(float) + self.system[: self.states, -1]
        squares = (slopes * self.centre).sum() + (self.usual_scores**2).sum()
        return float(at_centre - (squares + (self.system[-1, -1] + self.log_determinant).sum()) / 2)

    def regression(self, amounts: Array, scores: Array, covariance: Array) -> "Regression":
        """From the posterior of the amounts."""
        states = self.states
        slope = -self.system[states:-1, :states]
        across = np.einsum("fkn,kjn->fjn", slope, covariance)
        within = np.einsum("fkn,gkn->fgn", across, slope) - self.system[states:-1, states:-1]
        joint = np.r_[np.concatenate([covariance, across.swapaxes(0, 1)], 1), np.concatenate([across, within], 1)]
        gram = self._weighted(pair_products(np.r_[amounts, scores]) + pack(joint), list(self.weights))
        # The counts as a multiple of their mean, on the scale on which scores add to the mixture.
        relative = self.counts / self.expected + self.logs
        target = np.r_[amounts @ (self.weights[1] * relative), scores @ (self.weights[2] * relative)]
        left = relative - amounts.T @ self.basis.profiles / self.mixture - scores.T @ self.basis.factors
        information = self.weights[2]
        squares = np.minimum(left**2 * information, self.settings.outlier**2)
        noise = [np.einsum("ng,ng->g", information, each) for each in (squares - self.damping, information)]
        return Regression(gram, target, np.stack(noise))


@dataclass(frozen=True)
class Regression:
    """The normal equations of each gene's counts on the amounts and scores. Genes lie along the last axis."""

    gram: Array
    target: Array
    noise: Array  # the weighted variance beyond Poisson, and the part that dispersion multiplies

    def __add__(self, other: "Regression") -> "Regression":
        return Regression(self.gram + other.gram, self.target + other.target, self.noise + other.noise)

    def of(self, rows: slice, scale: Array | float, offset: Array) -> "Regression":
        """On the values x of these rows alone, where the loadings are `offset`, plus `scale` × x in these rows."""
        scale = np.broadcast_to(scale, self.target[rows].shape)
        target = self.target[rows] - (self.gram[rows] * offset).sum(axis=1)
        return replace(self, gram=self.gram[rows, rows] * scale * scale[:, None], target=target * scale)
