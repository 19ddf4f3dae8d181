"""Fit Starfysh, or apply a frozen fit. Its proportions are shares of RNA, and it leaves nothing unassigned."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from littoral_models.deconvolution.checks import calls
from littoral_models.deconvolution.checks.intervals import angle, intervals
from littoral_models.deconvolution.checks.quality import fit_quality, gene_contributions
from littoral_models.deconvolution.interface import (
    ANALYSED,
    OUTSIDE,
    PUBLISHED,
    Answers,
    SpotFit,
    Spots,
    State,
    statuses,
)
from littoral_models.deconvolution.model import NETWORK, SpotModel
from littoral_models.deconvolution.panel import Panel
from littoral_models.deconvolution.pictures import resized
from littoral_models.deconvolution.requirements import check_detected, check_frozen, check_states
from littoral_models.deconvolution.sample import SpotSample, draw_sample
from littoral_models.deconvolution.starfysh import training
from littoral_models.deconvolution.starfysh.network import CONCENTRATION, STORED_NAMES, Batch, SpotNetwork
from littoral_models.deconvolution.state_expression import tissue_expression
from littoral_models.genes.expression import gene_moments, most_dispersed, normalise
from littoral_models.model_files import damaged_model
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, block_of, gather, masks_of, runs, shares_of
from littoral_models.numerics.weights import best_device, load_weights, weights_of

PAPER = training.StarfyshSettings()
ONE_CELL = 0.05  # the model has no zeros, so a state is present above this share
BLOCK_ROWS = 2048


def fit(
    spots: Spots,
    states: Sequence[State],
    seed: int = 0,
    monitor: Monitor = SILENT,
    settings: training.StarfyshSettings = PAPER,
) -> SpotFit:
    check_states(states, PUBLISHED)
    markers = [state.markers for state in states]
    sample = draw_sample(spots, markers, seed, monitor)
    check_detected(states, sample)
    panel = _panel(
        sample, np.unique(np.concatenate([_variable(sample, settings.genes), *markers])).astype(int), markers
    )
    shown = spots.patches is not None and bool(spots.patches[sample.rows].any())
    priors = training.signature_composition(panel), training.neighbourhood_library(sample)
    pixels = _pixels(spots, sample.rows, 3 * settings.side**2 * shown)
    data = Batch(*[*map(_tensor, (panel.counts, panel.measured[sample.sections], *priors)), pixels])
    network = training.train_network(data, settings, seed, monitor)
    profiles, names = shares_of(panel.pooled(_expression(network, panel)[0]) + 1e-12), tuple(s.name for s in states)
    listed = masks_of(markers, sample.width)
    model = SpotModel(PUBLISHED, names, spots.genes, panel.genes, listed, profiles, profiles[:0], np.ones(len(states)))
    return _applied(replace(model, network=weights_of(network, NETWORK, STORED_NAMES)), network, panel, spots, monitor)


def apply(model: SpotModel, spots: Spots, columns: Array, seed: int = 0, monitor: Monitor = SILENT) -> SpotFit:
    check_frozen(model, spots, columns)
    markers = [columns[own & (columns >= 0)] for own in model.markers]
    panel = _panel(draw_sample(spots, markers, seed, monitor), columns[model.modelled], markers)
    return _applied(model, _network_of(model), panel, spots, monitor)


@torch.inference_mode()
def predict_histology(model: SpotModel, proportions: Array, latent: Array) -> Array:
    """Spots × side × side × RGB, from 0 to 1."""
    network = _network_of(model)
    side = math.isqrt(network.pixels // 3)
    return network.picture(_tensor(latent)).mean.clamp(0, 1).view(len(latent), side, side, 3).cpu().numpy()


def _variable(sample: SpotSample, most: int) -> Array:
    moments = gene_moments(normalise(sample.counts, float(np.median(sample.depths)), sample.depths))
    mean, variance = (each[sample.eligible] for each in moments)
    return np.asarray(np.flatnonzero(sample.eligible)[most_dispersed(mean, variance, most)])


def _panel(sample: SpotSample, genes: Array, markers: Sequence[Array]) -> Panel:
    return Panel(sample, genes, markers, np.ones(sample.width, bool))


def _network_of(model: SpotModel) -> SpotNetwork:
    width, pixels = (np.size(model.network.get(f"{NETWORK}{layer}.bias", ())) for layer in ("trunk.0", "painter"))
    if not 1 <= width <= PAPER.width or pixels not in (6 * side**2 for side in range(PAPER.side + 1)):
        raise damaged_model("its network has the wrong shape")
    network = SpotNetwork(len(model.modelled) + 1, len(model.states), width, pixels // 2)
    load_weights(network, model.network, NETWORK, STORED_NAMES)
    return network.to(best_device()).eval()


def _tensor(values: Array) -> Tensor:
    return torch.tensor(values, device=best_device())


def _pixels(spots: Spots, rows: Array | slice, pixels: int) -> Tensor:
    if spots.patches is None or not pixels:
        return _tensor(np.zeros((len(spots.sections[rows]), 0), np.float32))
    return _tensor(resized(spots.patches[rows], math.isqrt(pixels // 3))).flatten(1)


@torch.inference_mode()
def _expression(network: SpotNetwork, panel: Panel) -> tuple[Array, Array]:
    """Each state's expression of every gene, and the sample's amounts."""
    sample = panel.sample
    amounts = network.composition(_tensor(panel.counts).log1p()).cpu().numpy() * sample.depths[:, None]
    return shares_of(tissue_expression(sample.counts, amounts, sample.sections, sample.measured)), amounts


@torch.inference_mode()
def _applied(model: SpotModel, network: SpotNetwork, panel: Panel, spots: Spots, monitor: Monitor) -> SpotFit:
    (expression, amounts), states = _expression(network, panel), len(model.states)
    profiles, typical = model.profiles, amounts.mean(axis=0)
    groups = calls.inseparable_groups(profiles, panel.listed)
    sums = calls.membership(states + 1, groups)
    markers = calls.specific_markers(np.r_[profiles, 0 * profiles[:1]], np.pad(panel.listed, ((0, 1), (0, 0))), sums)
    parts = []
    for rows in runs(0, len(spots.sections), BLOCK_ROWS):
        monitor.report("Reading every spot", rows.start, len(spots.sections))
        gathered = gather(block_of(spots.counts, rows), panel.columns, len(panel.genes) + 2)
        counts = gathered[:, :-1]
        inputs, depth = _tensor(counts).log1p(), counts.sum(axis=1, keepdims=True)
        shares = network.composition(inputs)
        latent = network.joined(network.latent(network.trunk(inputs), shares), _pixels(spots, rows, network.pixels))
        library = network.library(inputs, _tensor(depth).log1p()).mean
        expected = shares.cpu().numpy() * depth @ profiles * panel.measured[spots.sections[rows]]
        quality = fit_quality(counts[:, :-1], expected[:, :-1], (typical @ profiles)[:-1])
        inferred = [each.cpu().numpy() for each in (shares, latent.mean, library[:, 0])]
        parts.append([statuses(gathered), depth, counts @ markers.T, quality, *inferred])
    status, *columns = map(np.concatenate, zip(*parts, strict=True))
    if spots.in_tissue is not None:
        status[~spots.in_tissue] = OUTSIDE
    depth, marker_counts, quality, proportions, latents, density = (each[status == ANALYSED] for each in columns)

    chances = ndtr((angle(proportions @ sums[:, :states].T) - ONE_CELL**0.5) * 2 * CONCENTRATION**0.5)
    low, high = intervals(proportions, np.full_like(proportions, 1 / (4 * CONCENTRATION)))
    others = proportions * depth @ (profiles @ markers.T * (1 - sums[:, :states].T))

    def widened(values: Array) -> Array:
        return np.pad(values, ((0, 0), (0, 1)))

    answers = Answers.placed(
        status,
        proportions=widened(proportions),
        low=widened(low),
        high=widened(high),
        most=widened(proportions),
        presence=calls.marked_presence(chances, marker_counts, others, markers),
        marker_counts=marker_counts,
        marker_background=others,
        density=density - np.median(density),
        fit=quality[:, 0],
        unexplained=quality[:, 1],
        background=0 * density,
        latent=latents,
    )
    contributions = panel.unpooled(gene_contributions(profiles))
    expression, contributions = (widened(each.T).T for each in (expression, contributions))
    return SpotFit(model, answers, panel.sample, groups, np.ones(states + 1), expression, contributions)
