"""Zones within zones: the choice of a number, and the tree of coarser and finer levels around it."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from littoral_models.numerics.arrays import Array, group_means
from littoral_models.zones.consensus import Ensemble, consensus, stabilities
from littoral_models.zones.layout import CELLS_PER_ZONE
from littoral_models.zones.neighbourhoods import Neighbourhoods

ZONE_COST = 0.02  # real tissue has detail at every level, so without a cost the merits nearly tie


def rate_numbers(ensemble: Ensemble, around: Neighbourhoods) -> pd.DataFrame:
    """For each number of `zones`: what it `explained`, as a share of the most, its `stability`, and its `merit`."""
    hidden, sizes = around.without_self(), sorted(ensemble.members[0][1])
    explained = np.mean(
        [
            [_explained(around.own, mixtures[size].scores(hidden).argmax(axis=0)) for size in sizes]
            for _, mixtures in ensemble.members
        ],
        axis=0,
    )
    shares = np.maximum(explained, 1e-12) / max(explained.max(), 1e-12)
    ballots = [(ensemble.ballots[size], size) for size in sizes]
    stable = [stabilities(votes, consensus(votes, size), size).mean() for votes, size in ballots]
    merits = shares * stable - ZONE_COST * np.array(sizes)
    return pd.DataFrame({"zones": sizes, "explained": shares, "stability": stable, "merit": merits})


def _explained(values: Array, labels: Array) -> float:
    """For equation 17: the share of centred values' variance that lies between groups, less what chance gives."""
    sizes = np.bincount(labels)
    share = sizes @ (group_means(values, labels) ** 2).sum(axis=1) / (np.einsum("ij,ij->", values, values) + 1e-12)
    return float(1 - (1 - share) * (len(labels) - 1) / (len(labels) - np.count_nonzero(sizes)))


def draft_leaves(ensemble: Ensemble, labels: Array, size: int) -> tuple[Array, Array]:
    """Each node's part of its zone, and each part's zone. The parts are the groups of a finer consensus."""
    zones, fine = labels.max() + 1, consensus(ensemble.votes(size), size)
    table = np.bincount(labels * size + fine, minlength=zones * size).reshape(zones, size)
    # A group belongs to the zone that holds most of it, and every zone keeps at least its largest piece.
    kept = (np.arange(zones)[:, None] == table.argmax(axis=0)) & (table >= CELLS_PER_ZONE)
    kept[np.arange(zones), table.argmax(axis=1)] = True
    parents = np.nonzero(kept)[0]
    leaves = np.where(kept, np.cumsum(kept).reshape(kept.shape) - 1, -1)[labels, fine]
    means, strays = ensemble.members[0][0], leaves < 0
    centres = group_means(means[~strays], leaves[~strays])
    leaves[strays] = leaf_within(means[strays] @ centres.T - (centres**2).sum(axis=1) / 2, parents, labels[strays])
    return leaves, parents


def leaf_within(scores: Array, parents: Array, labels: Array) -> Array:
    """Each node's best leaf among those of its zone."""
    return np.asarray(np.where(parents == labels[:, None], scores, -np.inf).argmax(axis=1))


def build_tree(ensemble: Ensemble, leaves: Array, parents: Array) -> Array:
    """Equation 18. Levels × leaves: row r gives each leaf's label among r + 2 zones, numbered from the largest.

    Leaves that the mixtures of all sizes most often put together merge first, and those of one zone before any others.
    """
    count, judged = len(parents), leaves[ensemble.judged]
    sizes, together = np.maximum(np.bincount(judged, minlength=count), 1)[:, None], np.zeros((count, count))
    for size, votes in ensemble.ballots.items():
        for vote in votes:
            shares = np.bincount(judged * size + vote, minlength=count * size).reshape(count, size) / sizes
            together += shares @ shares.T
    # The small increasing term breaks ties, which cut_tree cannot order.
    distances = squareform(1 - together / together.max() + 2 * (parents != parents[:, None]), checks=False)
    tree = cut_tree(linkage(distances + 1e-9 * np.arange(len(distances)), "average"))[:, -2::-1].T
    cells = np.bincount(leaves, minlength=count)
    tree = np.array([np.argsort(np.argsort(-np.bincount(level, cells), kind="stable"))[level] for level in tree])
    tree[parents.max() - 1] = parents
    return np.asarray(tree)


def level_stabilities(ensemble: Ensemble, leaves: Array, tree: Array) -> list[Array]:
    """Each zone's stability at each level, against the mixtures of that size."""
    judged, largest = leaves[ensemble.judged], max(ensemble.ballots)
    return [
        stabilities(ensemble.ballots[min(size, largest)], level[judged], size) for size, level in enumerate(tree, 2)
    ]
