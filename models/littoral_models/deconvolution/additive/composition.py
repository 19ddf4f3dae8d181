"""What to expect of a spot before its counts are read: equations 9 to 11 of docs/methods/deconvolution.md.

Its own cells follow a product of experts: its section, its nearer and farther neighbours, and its picture. Each one's
weight climbs the evidence, so coordinates or an image that say nothing get none.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import digamma, softmax

from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.additive.posterior import NUMBERS, Expectation, Messages, number_prior
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.layout import NEIGHBOURS, SpotGraph
from littoral_models.numerics.arrays import Array, Sparse, indicator, shares_of


@dataclass(frozen=True)
class Known:
    """What the fit is told, and does not learn."""

    shares: Array  # sections × states: by the markers' counts and levels alone
    trust: Array  # states, from 0 to 1: how far the prior keeps to those shares
    tumour: Array  # states, from 0 to 1
    shape: float  # the least
    background: Array  # sections × (ambient, bleeding): the least, as spots off the tissue show them


@dataclass(frozen=True)
class Hyperparameters:
    known: Known
    weights: Array  # of each expert beyond the section
    offsets: Array  # sections × states: they set each state's mean share, which the experts would shift
    cells: float  # in the median spot
    shape: float  # of the negative binomial: low where states keep apart
    background: Array  # sections × (ambient, bleeding): shares of the usual spot's RNA
    cell_size: Array  # states: RNA in a cell, relative to the usual state's


@dataclass(frozen=True)
class Surroundings:
    """Spots lie along the last axis."""

    sections: Array
    shares: Array  # states × spots: those of the section's cells
    experts: Array  # experts × states × spots: log shares relative to the section's
    sources: Array  # (ambient, bleeding) × states × spots: the amounts that each adds at a share of one
    rna: Array  # spots
    crowding: Array  # spots: cells relative to the median spot's
    cell_rna: Array  # states × spots: a cell's share of the spot's own RNA, times the spot's cells

    @staticmethod
    def of(
        layout: SpotGraph,
        amounts: Array,
        numbers: Array,
        hyper: Hyperparameters,
        settings: Settings,
        nuclei: Array | None = None,
    ) -> "Surroundings":
        """From spots × states: estimates of the amounts, and of the numbers of cells by each spot's own counts."""
        cell_size = hyper.cell_size
        shares = shares_of(layout.section_sums(numbers) + 1 / len(cell_size))[layout.sections]
        near = layout.graph @ numbers
        # Two steps lead back to the spot once for each neighbour. Left in, its estimate would feed its own prior.
        far = np.maximum(layout.graph @ near - layout.degrees * numbers, 0) / NEIGHBOURS
        rings = [np.log(shares_of(ring + settings.section_cells * shares) / shares).T for ring in (near, far)]
        rna, cells = amounts.sum(axis=1) + TINY, amounts @ (1 / cell_size) + TINY
        sources = np.stack([layout.section_means(amounts).T, layout.nearby(amounts).T])
        # A shallow spot may hold few cells or capture poorly. Only the second lowers its background, so go halfway.
        sources *= np.sqrt(rna / (sources.sum(axis=1, keepdims=True) + TINY))
        crowding, cell_rna = (cells / np.median(cells)) ** settings.crowding, cell_size[:, None] * (cells / rna)
        if nuclei is not None and (is_counted := np.isfinite(nuclei)).any():
            # A spot also holds parts of cells whose nuclei lie outside it, so the level is still learned.
            crowding[is_counted] = (nuclei[is_counted] + 1) / (np.median(nuclei[is_counted]) + 1)
        # Tumour cells are large and packed, so RNA beyond the section's usual is more likely theirs.
        shares = shares_of(shares * np.exp(layout.within_sections(np.log(rna)[:, None]) * hyper.known.tumour))
        return Surroundings(layout.sections, shares.T, np.stack(rings), sources, rna, crowding, cell_rna)

    def __getitem__(self, rows: slice | Array) -> "Surroundings":
        return Surroundings(*(values[..., rows] for values in vars(self).values()))

    def expect(self, hyper: Hyperparameters, settings: Settings) -> Expectation:
        background = (hyper.background[self.sections].T[:, None] * self.sources).sum(axis=0)
        background *= np.minimum(settings.most_background * self.rna / (background.sum(axis=0) + TINY), 1)
        cells = self.crowding * hyper.cells
        logs = np.log(self.shares) + hyper.offsets[self.sections].T + np.tensordot(hyper.weights, self.experts, 1)
        unit = self.cell_rna * ((self.rna - background.sum(axis=0)) / cells)
        # Where states are alike, the first in a sweep takes more. Their order in the user's file must not decide that.
        order = np.argsort(-hyper.known.shares.sum(axis=0)).tolist()
        return Expectation(unit, background, softmax(logs, axis=0) * cells + TINY, hyper.shape, order)

    def own_numbers(self, expected: Expectation, cavities: Messages, settings: Settings) -> Array:
        """Spots × states: the cells that a spot reports to its neighbours, under a prior that leaves them out."""
        rates = self.shares * expected.rates.sum(axis=0) + TINY
        return np.asarray(expected.numbers(cavities, settings, rates).number().reshape(rates.shape).T)


def tuned(hyper: Hyperparameters, context: Surroundings, cavities: Messages, settings: Settings) -> Hyperparameters:
    """One scoring step up the evidence, with the cavities on the amounts held as they are."""
    expected = context.expect(hyper, settings)
    rates, tilted = expected.rates, expected.numbers(cavities, settings)
    scaled, chances = cavities.in_cells(expected.unit, expected.background), number_prior(rates, hyper.shape)
    moments = *tilted.moments(), tilted.number(), NUMBERS[:, 0] @ chances
    mean, variance, after, before = (each.reshape(rates.shape) for each in moments)
    # The slopes of each state's log evidence in its log rate, its log unit and its background.
    by_rate, pull = (after - before) / (1 + rates / hyper.shape), scaled.shift - scaled.precision * mean
    by_unit, by_background = pull * mean - scaled.precision * variance, pull / expected.unit
    centred = context.experts - (context.experts * rates).sum(axis=1, keepdims=True) / rates.sum(axis=0)
    by_shape = (digamma(NUMBERS + hyper.shape)[:, 0] @ (tilted.weights - chances)).reshape(rates.shape)
    by_shape = hyper.shape * (by_shape - (after - before) / (hyper.shape + rates))
    # What is held at its bound must not steer the rest.
    by_shape *= hyper.shape < settings.shape if by_shape.sum() > 0 else hyper.shape > hyper.known.shape
    by_cells = (by_rate - by_unit).clip(-settings.outlier, settings.outlier)
    step = _scoring_steps(np.r_[centred * by_rate, [by_shape, by_cells]], indicator(0 * context.sections, 1))[0]
    # Background also leaves less RNA for each of the spot's own cells.
    lost = context.sources.sum(axis=1, keepdims=True) / (context.rna - expected.background.sum(axis=0))
    steepest = settings.outlier * hyper.cells
    slopes = (by_background * context.sources - by_unit * lost).clip(-steepest, steepest)
    known, members = hyper.known, indicator(context.sections, len(hyper.background))
    is_free = (members @ slopes.sum(axis=1).T > 0) | (hyper.background > known.background)
    slopes *= is_free[context.sections].T[:, None]
    change = _scoring_steps(slopes * settings.ambient, members) * settings.ambient
    # In a few spots, background cannot be told from compositions that are alike.
    spots = np.diff(members.indptr)[:, None]
    most = spots / (spots + settings.background_spots) * [settings.most_ambient, settings.most_bleeding]
    due, seen = (shares_of(members @ each.T + settings.section_cells) for each in (rates, rates * after / before))
    shift = np.log(seen / due) + known.trust * np.log((known.shares + settings.tail) / (seen + settings.tail))
    return replace(
        hyper,
        weights=hyper.weights + step[:-2],
        offsets=(hyper.offsets + shift).astype(np.float32),
        shape=float(np.clip(hyper.shape * np.exp(step[-2]), known.shape, settings.shape)),
        # A whole step overshoots where spots hold few cells, and the fit would stop there.
        cells=float(np.clip(hyper.cells * np.exp(step[-1].clip(-0.5, 0.5)), 1, settings.most_cells)),
        background=(hyper.background + change).clip(max=most).clip(min=known.background).astype(np.float32),
    )


def _scoring_steps(slopes: Array, members: Sparse) -> Array:
    """Groups × parameters, each at most one, from parameters × states × spots.

    The slopes' own scatter stands for the curvature (Berndt, Hall, Hall and Hausman, 1974).
    """
    size = len(slopes)
    scatter = members @ np.einsum("pkn,qkn->npq", slopes, slopes).reshape(-1, size * size)
    steps = np.linalg.solve(scatter.reshape(-1, size, size) + np.eye(size), (members @ slopes.sum(axis=1).T)[..., None])
    return np.asarray(steps[..., 0].clip(-1, 1), np.float32)
