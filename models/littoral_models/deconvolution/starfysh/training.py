"""Starfysh's priors, and the training of its network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from littoral_models.deconvolution.model import LATENT
from littoral_models.deconvolution.panel import Panel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.deconvolution.starfysh.network import Batch, SpotNetwork
from littoral_models.genes.expression import gene_moments, log_normalise
from littoral_models.genes.scores import signature_prior
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, masks_of, shares_of
from littoral_models.numerics.spatial import radius_graph
from littoral_models.numerics.training import Schedule, draw_rows, initialise, train

HELD_OUT = 0.1
LIBRARY_REACH = 2.9  # in spacings
USUAL_THETA = 5.0


@dataclass(frozen=True)
class StarfyshSettings:
    """The paper's."""

    genes: int = 2000  # variable genes, beside the markers
    width: int = 256
    side: int = 26  # of a patch, as the network sees it
    batch: int = 32
    epochs: int = 200
    most_steps: int = 100_000
    rate: float = 1e-3
    decay: float = 0.98**200  # of the rate, over the whole run
    restarts: int = 3


def signature_composition(panel: Panel) -> Array:
    """The prior on composition. The authors bin genes once they are scaled, so any gene may be a marker's control."""
    logged = log_normalise(panel.sample.counts, float(np.median(panel.sample.depths)))
    means, variances = gene_moments(logged)
    members = masks_of(panel.markers, len(means)) & (variances > 0)
    weights = (shares_of(members) - shares_of(~members & (variances > 0))).T / np.sqrt(variances + 1e-12)[:, None]
    return signature_prior(logged @ weights - means @ weights).astype(np.float32)


def neighbourhood_library(sample: SpotSample) -> Array:
    """The prior on library size: the log of the mean depth around each spot."""
    totals = sample.depths
    if sample.positions is not None:
        placed = np.where(np.isfinite(sample.positions).all(axis=1), sample.sections, -1)
        graph = radius_graph(sample.positions, placed, LIBRARY_REACH)
        totals = (totals + graph @ totals) / (1 + np.diff(graph.indptr))
    return np.asarray(np.log(totals), np.float32)[:, None]


def train_network(data: Batch, settings: StarfyshSettings, seed: int, monitor: Monitor) -> SpotNetwork:
    """Of several restarts, the one with the best bound on spots that none of them trained on."""
    device = data.counts.device
    order = torch.randperm(len(data.counts), generator=torch.Generator().manual_seed(seed)).to(device)
    held = max(2, int(HELD_OUT * len(order))) if settings.restarts > 1 else 0
    networks = [
        _trained(data, order[held:], settings, seed + restart, f"Training, run {restart + 1}", monitor)
        for restart in range(settings.restarts)
    ]
    if not held:
        return networks[0]
    batch = _rows(data, order[:held])
    with torch.no_grad():
        bounds = [each.loss(batch, torch.Generator(device).manual_seed(seed)).per_spot(len(order)) for each in networks]
    return networks[int(torch.stack(bounds).argmin())]


def _trained(
    data: Batch, rows: Tensor, settings: StarfyshSettings, seed: int, stage: str, monitor: Monitor
) -> SpotNetwork:
    network = SpotNetwork(data.counts.shape[1], data.composition.shape[1], settings.width, data.pixels.shape[1])
    initialise(network, seed)
    with torch.no_grad():
        _start(network, data.counts.sum(dim=0).cpu() + 1e-3, data.pixels.cpu(), torch.Generator().manual_seed(seed))
    network.to(data.counts.device)

    def loss(generator: torch.Generator) -> Tensor:
        batch = _rows(data, rows[draw_rows(len(rows), settings.batch, generator)])
        return network.loss(batch, generator).per_spot(len(rows))

    steps = min(settings.epochs * -(-len(rows) // settings.batch), settings.most_steps)
    train(network, loss, Schedule(steps, settings.rate, settings.decay), seed=seed, stage=stage, monitor=monitor)
    return network


def _start(network: SpotNetwork, totals: Tensor, pixels: Tensor, generator: torch.Generator) -> None:
    network.decoder.weight.mul_(0.1)
    network.decoder.bias.copy_((totals / totals.sum()).log())
    network.log_theta.fill_(np.log(USUAL_THETA))
    network.library_encoder[-1].get_parameter("weight").zero_()
    network.places[:, :LATENT] = torch.randn(len(network.places), LATENT, generator=generator)
    if network.pixels:
        shown = pixels[pixels.amax(dim=1) > 0]
        network.image_encoder[-1].get_parameter("weight").mul_(0.1)
        network.image_decoder.weight.zero_()
        network.image_decoder.bias.copy_(torch.cat([shown.mean(dim=0), (shown.var(dim=0, correction=0) + 1e-4).log()]))


def _rows(data: Batch, rows: Tensor) -> Batch:
    return Batch(*(values[rows] for values in vars(data).values()))
