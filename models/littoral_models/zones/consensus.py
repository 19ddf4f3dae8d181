"""What a few mixtures agree on.

One mixture depends on its start, and the likeliest is often not the anatomical one. Their consensus repeats from seed
to seed, and how well they agree on a zone is its stability.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, sample_rows
from littoral_models.numerics.parallel import in_threads
from littoral_models.zones.mixture import Discriminant, merging_mixtures
from littoral_models.zones.neighbourhoods import Neighbourhoods

FITTED_ROWS, JUDGED_ROWS = 4000, 4000
ROUNDS = 3
Member: TypeAlias = tuple[Array, dict[int, Discriminant]]  # neighbourhood means, and a mixture of each size on them


@dataclass(frozen=True)
class Ensemble:
    members: list[Member]
    judged: Array  # the nodes on which mixtures are compared

    def votes(self, size: int) -> Array:
        """Mixtures × nodes: the label that each mixture of this size gives."""
        return np.array([mixtures[size].scores(means).argmax(axis=0) for means, mixtures in self.members], np.int8)

    @cached_property
    def ballots(self) -> dict[int, Array]:
        """The votes on the judged nodes, for each size."""
        judged = Ensemble([(means[self.judged], mixtures) for means, mixtures in self.members], self.judged)
        return {size: judged.votes(size) for size in self.members[0][1]}


def fit_ensemble(
    around: Neighbourhoods, states: Array, most: int, rng: np.random.Generator, monitor: Monitor
) -> Ensemble:
    """`states` holds the nodes' memberships."""
    nodes, settings = np.arange(len(states)), around.settings

    def fit(own: np.random.Generator) -> Member:
        # Cells get random weights (the Bayesian bootstrap), so that chance clumps do not recur in every mixture.
        means = around.means(own.exponential(size=len(nodes)) + 1e-6 if settings.bootstrap else None)
        rows = sample_rows(nodes, FITTED_ROWS, own)
        mixtures = merging_mixtures(means[rows], states[rows], most, settings.ridge, own)
        return means, {len(mixture.bias): mixture for mixture in mixtures}

    members: list[Member] = []
    for member in in_threads(fit, rng.spawn(settings.mixtures)):
        members.append(member)
        monitor.report("Clustering neighbourhoods", len(members), settings.mixtures)
    return Ensemble(members, sample_rows(nodes, JUDGED_ROWS, rng))


def consensus(votes: Array, size: int) -> Array:
    """Equation 11. From the most typical mixture, each node joins the group that it is most often put with."""
    every = 1 + votes.shape[1] // (JUDGED_ROWS + 1)

    def stability(labels: Array) -> float:
        return float(stabilities(votes[:, ::every], labels[::every], size).mean())

    labels: Array = max(votes, key=stability).astype(np.intp)
    for _ in range(ROUNDS):
        tables = _cross_tables(votes[:, ::every], labels[::every], size)
        shares = (tables / np.maximum(tables.sum(axis=1, keepdims=True), 1)).astype(np.float32)
        joined = np.argmax(sum(table.T[vote] for table, vote in zip(shares, votes, strict=True)), axis=1)
        if stability(joined) <= stability(labels):  # as when a group that few mixtures have would be emptied
            break
        labels = joined
    return labels


def stabilities(votes: Array, labels: Array, size: int) -> Array:
    """Equation 12: each group's overlap (Jaccard) with its best match in a mixture, averaged over the mixtures."""
    shared = _cross_tables(votes, labels, size)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=2, keepdims=True) - shared
    return np.asarray((shared / np.maximum(either, 1)).max(axis=2).mean(axis=0))


def _cross_tables(votes: Array, labels: Array, size: int) -> Array:
    """Mixtures × labels × their components."""
    pairs = labels.astype(np.intp) * size
    return np.array([np.bincount(pairs + vote, minlength=size**2).reshape(size, size) for vote in votes])
