"""Each state's expression: over the tissue for every gene, and in each spot for the genes that are asked for."""

from dataclasses import dataclass

import numpy as np

from littoral_models.numerics.arrays import Array, Sparse

DESCENT_ROUNDS = 40
# A state's rate of a gene varies between spots as a gamma of this shape, which says how far one spot may move it.
RATE_SHAPE = 2.0


def tissue_expression(counts: Sparse, amounts: Array, sections: Array, measured: Array) -> Array:
    """States × genes, for each unit of amount: non-negative least squares of every gene on the states' amounts."""
    weighted = amounts / (amounts.sum(axis=1, keepdims=True) + 1e-6)
    grams = np.stack([weighted[sections == code].T @ amounts[sections == code] for code in range(len(measured))])
    patterns, pattern = (
        np.unique(measured, axis=1, return_inverse=True) if not measured.all() else (measured[:, :1], None)
    )
    target = (counts.T @ weighted).T
    expression = np.zeros_like(target)
    for code, sections_with in enumerate(patterns.T):
        genes = slice(None) if pattern is None else pattern.ravel() == code
        expression[:, genes] = _non_negative(grams[sections_with].sum(axis=0), target[:, genes])
    return np.asarray(expression, np.float32)


def _non_negative(gram: Array, target: Array) -> Array:
    """A state that is nowhere in the tissue leans to the tissue's mean instead of being undetermined."""
    mean = target.sum(axis=0) / (gram.sum() + 1e-20)
    pull = 1e-4 * gram.trace() / len(gram) + 1e-20
    gram, target = gram + pull * np.eye(len(gram), dtype=gram.dtype), target + pull * mean
    solution = np.maximum(np.linalg.solve(gram, target), 0)
    for state in list(range(len(gram))) * DESCENT_ROUNDS:
        step = (target[state] - gram[state] @ solution) / gram[state, state]
        solution[state] = np.maximum(solution[state] + step, 1e-3 * mean)
    return np.asarray(solution)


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
