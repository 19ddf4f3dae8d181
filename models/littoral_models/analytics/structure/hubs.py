"""Hubs: groups of spots with a like mixture of states, wherever they lie."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from littoral_models.analytics.tissue import Labels, Tissue
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Sparse, indicator, sample_rows
from littoral_models.numerics.clustering import (
    MOST_CLUSTERED,
    by_size,
    jaccard_graph,
    louvain,
    nearest_neighbours,
    vote,
)
from littoral_models.numerics.spatial import neighbour_graph

KIND = "hubs"
# Communities that share less of their links than this have a valley between them, unless they are all but identical.
VALLEY = 0.002
IDENTICAL = 0.02
CELLS_AROUND = 20
ROWS_PER_PROTOTYPE = 8
UNFAMILIAR_QUANTILE = 0.99


@dataclass(frozen=True)
class HubModel:
    """A row belongs to the hub of the nearest prototype. Prototypes are means, so no patient's spot is saved."""

    states: tuple[str, ...]
    prototypes: Array
    hubs: Array
    reach: float  # how far from a prototype nearly all fitted rows lay

    def assign(self, tissue: Tissue, monitor: Monitor = SILENT) -> tuple[Labels, float]:
        """Each row's hub, and the share of rows that resemble none of those fitted."""
        if new := [state for state in tissue.states if state not in self.states]:
            raise InputError(
                "STATES_DIFFER",
                f"These hubs were found among other states, without {', '.join(new[:5])}. Analyse this section with "
                "the same markers or model as the first, or find its hubs afresh.",
            )
        rows, own = _mixtures(tissue)
        mixtures = np.zeros((len(rows), len(self.states)), np.float32)
        mixtures[:, [self.states.index(state) for state in tissue.states]] = own
        nearest = vote(self.prototypes, np.arange(len(self.hubs)), mixtures, 1, monitor)
        codes = np.full(len(tissue.shares), -1)
        codes[rows] = self.hubs[nearest]
        unfamiliar = np.linalg.norm(mixtures - self.prototypes[nearest], axis=1) > max(2 * self.reach, IDENTICAL)
        return Labels(codes, tuple(f"Hub {hub + 1}" for hub in range(self.hubs.max() + 1))), float(unfamiliar.mean())

    def to_arrays(self) -> Arrays:
        parts = {"states": self.states, "prototypes": self.prototypes, "hubs": self.hubs, "reach": self.reach}
        return {name: np.asarray(part) for name, part in parts.items()} | {"kind": np.array(KIND)}

    @staticmethod
    def from_arrays(arrays: Arrays) -> "HubModel":
        states, prototypes, hubs, reach = (
            arrays.get(name, np.empty(0)) for name in ("states", "prototypes", "hubs", "reach")
        )
        sound = (
            str(arrays.get("kind")) == KIND
            and (states.ndim, hubs.ndim, reach.ndim) == (1, 1, 0)
            and prototypes.shape == (len(hubs), len(states))
            and prototypes.size > 0
            and (prototypes.dtype.kind, hubs.dtype.kind, reach.dtype.kind) == ("f", "i", "f")
            and np.isfinite(prototypes).all()
            and 0 <= hubs.min() <= hubs.max() < len(hubs)
        )
        if not sound:
            raise InputError("BAD_MODEL", "This is not a usable model of hubs. Give a result of finding hubs.")
        return HubModel(tuple(map(str, states)), prototypes, hubs, float(reach))


def fit_hubs(
    tissue: Tissue,
    hubs: int | None,
    neighbours: int,
    resolution: float,
    min_difference: float,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> HubModel:
    """PhenoGraph, which cuts even one cloud of spots into pieces, and then the like pieces joined again.

    Pieces join while under `min_difference` of their cells differ, or until `hubs` are left.
    """
    rng = np.random.default_rng(seed)
    mixtures = _mixtures(tissue)[1]
    mixtures = mixtures[sample_rows(np.arange(len(mixtures)), MOST_CLUSTERED, rng)]
    labels = np.zeros(len(mixtures), np.intp)
    if len(mixtures) > 3:
        monitor.report("Finding hubs")
        graph = jaccard_graph(nearest_neighbours(mixtures, min(neighbours, len(mixtures) // 4 + 1)))
        labels = louvain(graph, rng, resolution)
        for finer in (2, 4, 8, 16):
            if hubs and labels.max() + 1 < hubs:
                labels = louvain(graph, rng, resolution * finer)
        labels = _join(mixtures, graph, labels, hubs, min_difference)
    parts = [_prototypes(mixtures[labels == hub], rng) for hub in range(labels.max() + 1)]
    prototypes = np.concatenate(parts)
    distances = np.linalg.norm(mixtures - prototypes[nearest_neighbours(prototypes, 1, mixtures)[:, 0]], axis=1)
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    reach = float(np.quantile(distances, UNFAMILIAR_QUANTILE))
    # A later section may hold a state that these lack.
    prototypes = np.pad(prototypes, ((0, 0), (0, len(tissue.absent))))
    return HubModel((*tissue.states, *tissue.absent), prototypes, owners, reach)


def _mixtures(tissue: Tissue) -> tuple[Array, Array]:
    """The rows that can have a hub, and their mixtures. A cell's mixture is that of the cells around it."""
    rows = np.flatnonzero(tissue.analysed)
    if tissue.types is None or tissue.positions is None:
        mixtures = tissue.shares[rows]
    else:
        whole = tissue.whole
        is_omitted = np.arange(len(whole.shares)) >= len(tissue.shares)
        cells = np.flatnonzero((whole.analysed | is_omitted) & (whole.placed >= 0))
        rows = rows[tissue.placed[rows] >= 0]
        around = neighbour_graph(whole.points[cells], whole.placed[cells], CELLS_AROUND)
        around = (around + sparse.identity(len(cells), np.float32, "csr"))[: len(rows)]
        mixtures = around @ whole.shares[cells] / (around @ whole.analysed[cells].astype(np.float32))[:, None]
    if not mixtures.size:
        raise InputError("NO_STATES", "Hubs need proportions or cell types. Deconvolve or annotate the data first.")
    return rows, mixtures


def _join(mixtures: Array, graph: Sparse, labels: Array, hubs: int | None, min_difference: float) -> Array:
    members = indicator(labels, labels.max() + 1)
    sums, sizes = members @ mixtures, np.bincount(labels).astype(float)
    links = (members @ graph @ members.T).toarray()
    while len(sizes) > (hubs or 1):
        means = sums / sizes[:, None]
        apart = np.abs(means[:, None] - means).sum(axis=2) / 2
        if hubs:
            cost = apart**2 / (1 / sizes[:, None] + 1 / sizes)
        else:
            touching = links > VALLEY * np.minimum.outer(links.sum(axis=1), links.sum(axis=1))
            cost = np.where((apart < min_difference) & (touching | (apart < IDENTICAL)), apart, np.inf)
        np.fill_diagonal(cost, np.inf)
        kept, gone = sorted(np.unravel_index(cost.argmin(), cost.shape))
        if np.isinf(cost[kept, gone]):
            break
        renumbered = np.arange(len(sizes)) - (np.arange(len(sizes)) > gone)
        renumbered[gone] = kept
        merge = indicator(renumbered, len(sizes) - 1)
        labels, sums, sizes, links = renumbered[labels], merge @ sums, merge @ sizes, merge @ (merge @ links).T
    return by_size(labels)


def _prototypes(mixtures: Array, rng: np.random.Generator) -> Array:
    """The means of the rows nearest to each of some random ones."""
    seeds = mixtures[rng.choice(len(mixtures), max(1, len(mixtures) // ROWS_PER_PROTOTYPE), replace=False)]
    nearest = np.unique(nearest_neighbours(seeds, 1, mixtures)[:, 0], return_inverse=True)[1]
    return np.asarray(indicator(nearest, nearest.max() + 1) @ mixtures / np.bincount(nearest)[:, None], np.float32)
