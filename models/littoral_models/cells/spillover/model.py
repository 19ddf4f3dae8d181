"""A cell's counts as its own plus other sources': equations 10 to 12 of docs/methods/cells.md."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from littoral_models.cells.groups import group_profiles
from littoral_models.numerics.arrays import Array, Sparse, shares_of, values_at

KIN, MOST_SOURCES = 0.08, 24  # types nearer than this squared Hellinger distance are one source
SHAPE = 0.5  # of the gamma prior on the counts from one source
FIRST_RATE, BACKGROUND_EXPOSURE = 0.15, 0.03
DOUBLET_SHARE, DOUBLET_COUNTS = 0.25, 5
MOST_EXCESS = 3.0  # a source gives a cell at most this many times what its neighbours lead one to expect
REGRESSION_ROUNDS, FREE_ROUNDS, PROFILE_ROUNDS, STEPS = 6, 2, 10, 3
# Genes spill over at different rates, as their RNA lies near the nucleus or far out. The prior is in counts.
MOBILITIES, MOBILITY_PRIOR = (0.5, 4.0), 20.0
ANCHORS, ANCHOR_QUANTILE = 10, 0.1
# A source's floor is at most this, and at most so many times its share of the tissue's RNA.
MOST_FLOOR, FLOOR_REACH = 0.4, 2.0
# A gene is foreign to a source if another has it RIVAL_FOLD times higher, and if what seems its own is no more than
# what its neighbours gave it and FLOOR_FOLD times the floor.
RIVAL_FOLD, FLOOR_FOLD = 2.0, 2.0


@dataclass(frozen=True)
class Mixture:
    """Sources are groups of like types, and last a flat background."""

    profiles: Array  # sources × genes; rows sum to one
    rates: Array  # for each source: the share of a cell's counts that it gives at an exposure of one

    def amounts(self, counts: Array, own: Array, exposures: Array, steps: int = STEPS) -> Array:
        """Cells × sources: the counts from each. With no steps, as the neighbours alone predict them."""
        totals, mine = counts.sum(axis=1), (np.arange(len(own)), own)
        expected = self.rates * exposures * totals[:, None]
        weight, transposed = expected / (expected + SHAPE), np.ascontiguousarray(self.profiles.T)
        amounts = expected.copy()
        for step in range(steps + 1):
            if step:
                ratios = amounts @ self.profiles + 1e-9
                amounts = weight * (SHAPE + amounts * (np.divide(counts, ratios, out=ratios) @ transposed))
                np.minimum(amounts[:, :-1], MOST_EXCESS * expected[:, :-1], out=amounts[:, :-1])
            # Were most of its counts another's, the cell would have had that type.
            largest = np.ascontiguousarray(amounts.T).max(axis=0)  # far quicker than along a short last axis
            amounts *= (cut := np.minimum(0.49 * totals / (largest + 1e-9), 1))[:, None]
            amounts[mine] = np.maximum(totals - np.einsum("nj->n", amounts), 1.01 * cut * largest) + 1e-6
        return np.asarray(amounts)

    def doublets(self, counts: Array, own: Array) -> Array:
        """A doublet's other cell lies within it, so any source may have given any amount."""
        totals, is_doublet = counts.sum(axis=1), np.zeros(len(own), bool)
        is_foreign = (self.profiles == 0).astype(np.float32)
        odd = (counts @ is_foreign.T)[np.arange(len(own)), own] > DOUBLET_SHARE / 2 * totals
        # A linear estimate of each source's share spares most cells the fit.
        parts = (self.profiles / (self.profiles.sum(axis=0) + 1e-12)).T
        pure = self.profiles @ parts
        rough = (counts @ parts - totals[:, None] * pure[own]) / np.maximum(pure.diagonal() - pure[own], 1e-3)
        odd &= (rough * (np.arange(len(pure)) != own[:, None]))[:, :-1].max(axis=1) > 0.6 * DOUBLET_SHARE * totals
        anywhere = 1 - np.eye(len(self.rates), dtype=np.float32)[own[odd]]
        anywhere[:, -1] = BACKGROUND_EXPOSURE
        found = Mixture(self.profiles, np.full_like(self.rates, FIRST_RATE)).amounts(counts[odd], own[odd], anywhere)
        second = (found * anywhere)[:, :-1].max(axis=1)
        is_doublet[odd] = second >= np.maximum(DOUBLET_SHARE * totals[odd], DOUBLET_COUNTS)
        return is_doublet


def sources_of(profiles: Array) -> Array:
    """For each type, its source. What passes between close relatives cannot be told from their own counts."""
    if len(profiles) < 2:
        return np.zeros(len(profiles), np.int64)
    distances = np.maximum(1 - np.sqrt(profiles) @ np.sqrt(profiles).T, 0)
    tree = hierarchy.linkage(squareform(distances, checks=False), "average")
    height = max([KIN, *tree[: max(len(profiles) - MOST_SOURCES, 0), 2]])
    return np.asarray(hierarchy.fcluster(tree, height, "distance") - 1, np.int64)


def fit_mixture(counts: Array, own: Array, exposures: Array) -> Mixture:
    """First by regression on the neighbours, which cannot take a type's own variety for spill-over; then freely."""
    members, totals = np.eye(exposures.shape[1], dtype=np.float32)[own], counts.sum(axis=1)
    means = shares_of(members.T @ counts + 0.01)
    model = Mixture(means, np.full(len(means), FIRST_RATE, np.float32))
    for done in range(REGRESSION_ROUNDS + FREE_ROUNDS):
        is_free = done >= REGRESSION_ROUNDS
        amounts = model.amounts(counts, own, exposures, STEPS * is_free)
        ratios = counts / (amounts @ model.profiles + 1e-9)
        given = (amounts * (1 - members) * (ratios @ model.profiles.T)).sum(axis=0)
        gains = (given + 1) / (model.rates * (totals @ exposures) + 1)
        # A profile is learned from its own cells, not from what they shed. Squared gains converge sooner.
        profiles = shares_of(model.profiles * ((amounts * members).T @ ratios) + 1e-3 * means)
        model = Mixture(profiles, (model.rates * gains ** (1 if is_free else 2)).clip(1e-3, 1).astype(np.float32))
    return model


def own_profiles(counts: Sparse, own: Array, amounts: Array, abundance: Array) -> Array:
    """Each source's profile over every gene, given how many counts each cell holds of each source."""
    members = np.eye(amounts.shape[1], dtype=np.float32)[own]
    profiles = means = shares_of((counts.T @ members).T + 0.01)
    cells, ratios = np.repeat(np.arange(len(own)), np.diff(counts.indptr)), counts.copy()
    mine, others, mobility = amounts * members, amounts * (1 - members), np.ones(counts.shape[1], np.float32)
    for _ in range(PROFILE_ROUNDS):
        whole = values_at(np.c_[mine, others], np.r_[profiles, profiles * mobility], cells, counts.indices)
        ratios.data = counts.data / (whole + 1e-9)
        given = mobility * ((ratios.T @ others).T * profiles).sum(axis=0)
        mobility = ((given + MOBILITY_PRIOR) / (others.sum(axis=0) @ profiles + MOBILITY_PRIOR)).clip(*MOBILITIES)
        profiles = shares_of(profiles * (ratios.T @ mine).T + 1e-3 * means)
    received = (members.T @ others)[:-1] @ profiles * mobility / mine.sum(axis=0)[:-1, None]
    made = profiles[:-1] * ~foreign_genes(profiles[:-1], means[:-1], abundance, received)
    return np.asarray(np.r_[shares_of(made), profiles[-1:]], np.float32)


def without_foreign_genes(counts: Sparse, types: Array) -> Sparse:
    """For judging clusters, whose cells' neighbours are not known: only the genes that each one's source makes."""
    own = sources_of(group_profiles(counts, types, types.max() + 1)[0])[types]
    means, sizes = group_profiles(counts, own, own.max() + 1)
    is_made = ~foreign_genes(means, means, shares_of(sizes))[np.repeat(own, np.diff(counts.indptr)), counts.indices]
    return sparse.csr_matrix((counts.data * is_made, counts.indices, counts.indptr), counts.shape)


def foreign_genes(profiles: Array, means: Array, abundance: Array, received: Array | float = 0.0) -> Array:
    """Sources × genes. `profiles` are the `means` without what was `received` from known neighbours."""
    explained = received + FLOOR_FOLD * floor_shares(profiles, abundance) @ profiles
    return np.asarray((RIVAL_FOLD * means < means.max(axis=0)) & (profiles < explained))


def floor_shares(profiles: Array, abundance: Array) -> Array:
    """Receivers × givers: the spill-over that no neighbour accounts for, as from above and below the section.

    It shows in the giver's most particular genes, all of which then stand at one share of their level there.
    """
    floor = np.zeros((len(profiles), len(profiles)), np.float32)
    others = (profiles.sum(axis=0) - profiles) / max(len(profiles) - 1, 1)
    folds = profiles / (others + 0.3 / profiles.shape[1]) * (profiles == profiles.max(axis=0))
    for giver, own in enumerate(folds):
        anchors = np.argsort(-own)[:ANCHORS]
        if len(anchors := anchors[own[anchors] > 1]):
            floor[:, giver] = np.quantile(profiles[:, anchors] / profiles[giver, anchors], ANCHOR_QUANTILE, axis=1)
    np.fill_diagonal(floor, 0)
    # A scarce source cannot fill other cells: genes that they share with it at a high level are their own.
    return np.asarray(np.minimum(floor, np.minimum(MOST_FLOOR, FLOOR_REACH * abundance)), np.float32)
