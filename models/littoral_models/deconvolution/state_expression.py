"""Each state's expression: over the tissue for every gene, and in each spot for the genes that are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.atlas.levels import MARKER_LEVEL, match_lists
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array, Sparse, shares_of

DESCENT_ROUNDS = 40
# A state's rate of a gene varies between spots as a gamma of this shape, which says how far one spot may move it.
RATE_SHAPE = 2.0
# A rate lies about its known level by this part of that level, and by this part of the gene's mean in the tissue.
SPREAD, LEEWAY = 1.0, 0.03
PLATFORM = 20.0  # two spreads between platforms: a gene that exceeds its known levels further has another source
FAINT = 1e-7  # no level is lower
WORTH = 100  # the proportions' own errors leave a gene's counts worth no more than this many


@dataclass(frozen=True)
class KnownLevels:
    levels: Array  # states × genes: shares of a cell's RNA
    sure: Array  # likewise, from 0 to 1

    @staticmethod
    def of(genes: Array, states: Sequence[State], count: int) -> "KnownLevels":
        """From each state's reference, or else from the atlas. Any further of the `count` states are unknown."""
        atlas = match_lists(genes, [state.markers for state in states])
        levels, sure = np.tile(atlas.typical + FAINT, (count, 1)), np.zeros((count, len(genes)), np.float32)
        for place, state in enumerate(states):
            if state.reference is None:
                levels[place] += atlas.confidence[place] * (atlas.profiles[place] - atlas.typical)
                levels[place, state.markers] = levels[place, state.markers].clip(min=MARKER_LEVEL)
                sure[place] = atlas.stable[place] * atlas.known
            else:
                given = np.isfinite(state.reference)
                levels[place, given] = shares_of(state.reference[given]) + FAINT
                sure[place] = atlas.stable[place] * given
        return KnownLevels(levels, sure)

    def multiples(self, genes: Array | slice, shares: Array, mean: Array) -> Array:
        """Of each gene's `mean`. What known levels cannot account for is expected of the least known states."""
        levels, doubt = self.levels[:, genes], 1 + LEEWAY - self.sure[:, genes]
        levels = levels + (mean / PLATFORM - shares @ levels).clip(min=0) * doubt / (shares @ doubt)
        return np.asarray(levels / (shares @ levels))


def informed_expression(sample: SpotSample, amounts: Array, states: Sequence[State]) -> Array:
    known = KnownLevels.of(sample.genes, states, amounts.shape[1])
    return tissue_expression(sample.counts, amounts, sample.sections, sample.measured, known)


def tissue_expression(
    counts: Sparse, amounts: Array, sections: Array, measured: Array, known: KnownLevels | None = None
) -> Array:
    """States × genes, for each unit of amount: non-negative least squares of every gene on the states' amounts.

    Known levels are its prior. Without them, a state that is nowhere in the tissue leans to the tissue's mean.
    """
    weighted = amounts / (amounts.sum(axis=1, keepdims=True) + 1e-6)
    grams = np.stack([weighted[sections == code].T @ amounts[sections == code] for code in range(len(measured))])
    patterns, pattern = (
        np.unique(measured, axis=1, return_inverse=True) if not measured.all() else (measured[:, :1], None)
    )
    target = (counts.T @ weighted).T
    expression = np.zeros_like(target)
    for code, sections_with in enumerate(patterns.T):
        genes = slice(None) if pattern is None else pattern.ravel() == code
        gram, own = grams[sections_with].sum(axis=0, dtype=float), target[:, genes]
        mean = own.sum(axis=0) / (gram.sum() + 1e-20) + 1e-20
        centre, pull = np.ones(own.shape), np.full(own.shape, 1e-4 * gram.trace() / len(gram) + 1e-20)
        if known is not None:
            centre = known.multiples(genes, shares_of(gram.sum(axis=1) + 1e-20), mean)
            pull = (1 + own.sum(axis=0) / WORTH) / (mean * (SPREAD * centre + LEEWAY) ** 2)
        expression[:, genes] = mean * _non_negative(gram, own / mean, centre, pull)
    return np.asarray(expression, np.float32)


def _non_negative(gram: Array, target: Array, centre: Array, pull: Array) -> Array:
    """Rates as multiples of each gene's mean, drawn to their `centre`."""
    solution = centre.copy()
    for state in list(range(len(gram))) * DESCENT_ROUNDS:
        slope = target[state] - gram[state] @ solution + pull[state] * (centre[state] - solution[state])
        solution[state] = np.maximum(solution[state] + slope / (gram[state, state] + pull[state]), 1e-3)
    return solution


@dataclass(frozen=True)
class StateExpression:
    """Some genes in some spots, to be divided among the states."""

    counts: Array  # spots × genes
    amounts: Array  # spots × states: the RNA that each state gave, over all genes
    rates: Array  # states × genes: each gene's share of a state's RNA

    @staticmethod
    def of(counts: Array, totals: Array, proportions: Array, cell_size: Array, rates: Array) -> "StateExpression":
        """`totals` are the spots' counts over all genes. Spots without proportions come out as NaN."""
        rna = proportions * cell_size
        return StateExpression(counts, rna * (totals / rna.sum(axis=1))[:, None], rates + 1e-12)

    def attributed(self, state: int) -> Array:
        """Spots × genes: the observed counts that this state gave. Over all states they add up to the counts."""
        return np.asarray(
            self.counts * np.outer(self.amounts[:, state], self.rates[state]) / (self.amounts @ self.rates)
        )

    def level(self, state: int) -> Array:
        """Spots × genes: counts per 10,000 within the state's cells there; its usual level where it has none."""
        expected = np.outer(self.amounts[:, state], self.rates[state])
        return np.asarray(1e4 * self.rates[state] * (RATE_SHAPE + self.attributed(state)) / (RATE_SHAPE + expected))
