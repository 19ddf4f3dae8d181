"""SPARROW's cell model: a variational autoencoder with a classifier."""

from dataclasses import replace

import numpy as np

from littoral_models.cells.model import PUBLISHED, CellModel, NetworkSettings, fit_network
from littoral_models.cells.network_classifier import NetworkClassifier
from littoral_models.cells.reference import Reference
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Sparse
from littoral_models.numerics.clustering import cluster

NEIGHBOURS = 5
# At the paper's weight of one, the likelihood of hundreds of genes drowns the labels. Small batches give more steps.
LABELLED = replace(PUBLISHED, batch=512, label_weight=32.0, schedule=replace(PUBLISHED.schedule, steps=500))


def from_reference(
    tissue: Sparse,
    genes: tuple[str, ...],
    reference: Reference,
    seed: int,
    monitor: Monitor,
    settings: NetworkSettings = LABELLED,
) -> NetworkClassifier:
    targets = np.eye(len(reference.types) + 1)[np.r_[np.full(tissue.shape[0], -1), reference.codes], :-1]
    network = fit_network(tissue, reference.counts, targets, settings, seed, monitor)
    return NetworkClassifier(CellModel(network, genes), reference.types)


def from_labels(
    tissue: Sparse, genes: tuple[str, ...], codes: Array, classes: tuple[str, ...], seed: int, monitor: Monitor
) -> NetworkClassifier:
    network = fit_network(tissue, None, np.eye(len(classes))[codes], LABELLED, seed, monitor)
    return NetworkClassifier(CellModel(network, genes), classes)


def clusters(tissue: Sparse, genes: tuple[str, ...], resolution: float, seed: int, monitor: Monitor) -> Array:
    model = CellModel(fit_network(tissue, None, None, PUBLISHED, seed, monitor, "Learning the embedding"), genes)
    return cluster(model.embed(tissue), np.random.default_rng(seed), NEIGHBOURS, resolution, monitor=monitor)
