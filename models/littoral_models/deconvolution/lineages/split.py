"""Divide one lineage among its states: the equations of docs/methods/lineages.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, gammaincinv

from littoral_models.atlas.levels import MARKER_LEVEL
from littoral_models.deconvolution.interface import State
from littoral_models.numerics.arrays import Array, Sparse, masks_of, shares_of

TINY = 1e-9
MARKER_FOLD = 10.0  # a marker's level in its own state, over that in the lineage's other states
FOLD_SHAPE = 10.0  # of the gamma prior of a state's level of a gene
REFERENCE_GENES = 40  # for each state
PRIOR_COUNTS = 0.5  # what is expected of a spot is worth this many of its own counts
OWN_NOISE, OTHERS_NOISE = 0.2, 0.5  # the squared relative variation of a gene in the lineage, and in the other cells
SHORTFALL = 4.0  # how many times below its known level a gene may be, beside the other genes
SHARED = 2.0  # a gene that the lineage's classes all have within this factor marks none of its states
STEPS, ROUNDS = 12, 6


@dataclass(frozen=True)
class Contrast:
    """How a lineage's states differ."""

    genes: Array  # positions among the spots'
    levels: Array  # states × those genes: the known shares of a cell's RNA
    is_own: Array  # likewise: whether the gene marks the state
    size: Array  # states: RNA in a cell

    @staticmethod
    def of(children: Sequence[State], like: Array, usable: Array) -> "Contrast":
        """`like` is all genes × the atlas's classes of this lineage, if it has any."""
        references = np.array([state.reference for state in children if state.reference is not None])
        if len(references) < len(children):
            listed = masks_of((state.markers for state in children), len(like))
            if like.shape[1] > 1:
                usable = usable & (SHARED * like.min(axis=1) < like.max(axis=1, initial=MARKER_LEVEL))
            genes = np.flatnonzero(usable & listed.any(axis=0) & ~listed.all(axis=0))
            peak = like[genes].max(axis=1, initial=MARKER_LEVEL)
            levels = np.where(listed[:, genes], peak, peak / MARKER_FOLD)
            return Contrast(genes, levels, listed[:, genes], np.ones(len(children)))
        shares = shares_of(np.nan_to_num(references)) + TINY
        mean = shares.mean(axis=0)
        merit = (
            (shares * np.log(shares / mean) - shares + mean)
            * (shares > mean)
            / np.sqrt(mean)
            * usable
            * np.isfinite(references[0])
        )
        genes = np.unique(np.argsort(-merit, axis=1, kind="stable")[:, :REFERENCE_GENES])
        genes = genes[merit[:, genes].any(axis=0)]
        levels = (shares + mean / MARKER_FOLD)[:, genes]
        is_own = levels == levels.max(axis=0)
        # A state that leads in no gene is known by its whole profile.
        return Contrast(
            genes, levels, is_own | ~is_own.any(axis=1, keepdims=True), np.nansum(references, axis=1) + TINY
        )

    def only(self, kept: Array) -> "Contrast":
        return replace(self, genes=self.genes[kept], levels=self.levels[:, kept], is_own=self.is_own[:, kept])

    def best_mixture(self, rates: Array) -> Array:
        """The states' shares of the RNA that best give the lineage's rates, on the log scale: no one gene decides."""
        amounts = np.full(len(self.levels), (rates.sum() + TINY) / (self.levels.sum() + TINY))
        for _ in range(STEPS * ROUNDS):
            expected = amounts @ self.levels + TINY
            say = self.levels / expected
            amounts = amounts * np.exp(say @ np.log(rates / expected + TINY).clip(-1, 1) / (say.sum(axis=1) + TINY))
        return shares_of(shares_of(amounts) + 1 / MARKER_FOLD / len(amounts))

    def least_rates(self, rates: Array) -> Array:
        """A state whose own genes are missing is missing too, so a rate may fall only so far below the known one."""
        known = self.best_mixture(rates) @ self.levels
        return np.asarray(np.maximum(rates, known * np.median(rates / known) / SHORTFALL)) if len(rates) else rates

    def folds(self, shares: Array) -> Array:
        """Each state's levels as multiples of the lineage's, if these are its shares."""
        return np.asarray(self.levels / (shares @ self.levels), np.float32)


@dataclass(frozen=True)
class Counts:
    """Spots × the contrast's genes."""

    seen: Array
    own: Array  # expected of the lineage
    others: Array  # expected of the other cells

    def weighted(self, folds: Array) -> tuple[Array, Array]:
        """The lineage's expected counts, less for noise beyond Poisson's; and those times seen over expected."""
        own = self.own * folds
        expected = own + self.others + TINY
        weighted = self.own / (1 + (OWN_NOISE * own**2 + OTHERS_NOISE * self.others**2) / expected)
        return weighted, weighted * self.seen / expected


@dataclass(frozen=True)
class Tally:
    """Spots × states: the counts that each state gave, and those that it would give if it were the whole lineage."""

    given: Array
    exposure: Array

    @staticmethod
    def of(counts: Counts, folds: Array, prior: Array) -> "Tally":
        # What all of the states give tells none apart.
        shares, beyond = prior, (folds - folds.min(axis=0)).T
        for _ in range(STEPS):
            weighted, ratios = counts.weighted(shares @ folds)
            tally = Tally(shares * (ratios @ beyond), weighted @ beyond)
            shares = tally.shares(prior)
        return tally

    def rates(self, prior: Array) -> Array:
        return np.asarray((self.given + PRIOR_COUNTS * prior) / (self.exposure + PRIOR_COUNTS))

    def shares(self, prior: Array) -> Array:
        return shares_of(self.rates(prior))

    def resolved(self, prior: Array) -> Array:
        """The part of each share that the spot's own counts account for."""
        return np.asarray(self.given / (self.given + PRIOR_COUNTS * prior))

    def limits(self, prior: Array) -> tuple[Array, Array]:
        """Of each state's share, as for a Poisson count."""
        scale = (self.exposure + PRIOR_COUNTS) * self.rates(prior).sum(axis=1, keepdims=True)
        low, high = gammaincinv(self.given + TINY, 0.05) / scale, gammaincinv(self.given + 1, 0.95) / scale
        return np.nan_to_num(low).clip(0, 1), high.clip(0, 1)


def presence(counts: Counts, folds: Array, shares: Array, prior: Array) -> Array:
    """Spots × states: the chance that the lineage's cells there include the state, taking them to be about three."""
    odds = np.log((1 - prior).clip(min=TINY) ** -3 - 1 + TINY)
    for state, own in enumerate(folds):
        rest = shares_of(shares * (np.arange(len(folds)) != state) + TINY) @ folds
        share = shares[:, [state]].clip(min=1 / 3)
        without, within = (counts.own * each + counts.others + TINY for each in (rest, rest + share * (own - rest)))
        gain = counts.seen * np.log(within / without) - within + without
        odds[:, state] += (gain / (1 + OTHERS_NOISE * without)).sum(axis=1)
    return np.asarray(expit(odds))


def learn_shares(contrast: Contrast, counts: Counts, rates: Array, members: Sparse) -> tuple[Array, Array]:
    """The states' folds, and sections × states of their shares of the lineage's RNA. `members` is sections × spots."""
    usual = contrast.best_mixture(rates)
    folds, sections = contrast.folds(usual), np.tile(usual, (members.shape[0], 1)).astype(np.float32)
    known = folds
    for _ in range(ROUNDS):
        prior = members.T @ sections
        tally = Tally.of(counts, folds, prior)
        shares = tally.shares(prior)
        weighted, ratios = counts.weighted(shares @ folds)
        folds = (folds * (shares.T @ ratios) + FOLD_SHAPE) / (shares.T @ weighted + FOLD_SHAPE / known)
        sections = Tally(members @ tally.given, members @ tally.exposure).shares(usual).astype(np.float32)
    return folds, sections
