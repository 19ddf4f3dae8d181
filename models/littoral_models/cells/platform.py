"""How the tissue's platform differs from the reference's, and reference cells as that platform would have seen them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from littoral_models.genes.expression import row_totals
from littoral_models.numerics.arrays import Array, Sparse, shares_of

ROUNDS = 20
# Pseudocounts that shrink each efficiency towards one.
EFFICIENCY_PRIOR = 2.0


@dataclass(frozen=True)
class Platform:
    """A tissue cell's genes are drawn from its type's profile × `efficiency`, or from the `background`."""

    efficiency: Array
    background: Array  # shares of the genes: the average tissue cell, which is what spills over from neighbours
    spill: float  # the share of a cell's counts that come from the background
    abundance: Array  # each type's share of the tissue's cells

    def expected(self, profiles: Array) -> Array:
        return np.asarray((1 - self.spill) * shares_of(profiles * self.efficiency) + self.spill * self.background)

    def memberships(self, tissue: Sparse, profiles: Array) -> Array:
        """Cells × types: the chance of each."""
        evidence = tissue @ np.log(self.expected(profiles)).T.astype(np.float32)
        return np.asarray(softmax(evidence + np.log(self.abundance), axis=1))


def fit_platform(tissue: Sparse, profiles: Array) -> Platform:
    """Expectation-maximisation of a mixture of multinomials whose profiles are known up to the platform."""
    observed = np.asarray(tissue.sum(axis=0), np.float64).ravel()
    background = shares_of(observed + 0.5)
    abundance = _bulk_abundance(background, profiles)
    efficiency, spill = background / (abundance @ profiles), 0.1
    abundance = np.full(len(profiles), 1 / len(profiles))
    for _ in range(ROUNDS):
        memberships = Platform(efficiency, background, spill, abundance).memberships(tissue, profiles)
        abundance = shares_of(memberships.sum(axis=0) + 1)
        sums = (tissue.T @ memberships).T
        for _ in range(3):
            own = (1 - spill) * shares_of(profiles * efficiency)
            kept = sums * own / (own + spill * background)
            spill = float(np.clip(1 - kept.sum() / sums.sum(), 1e-3, 0.5))
            exposure = (kept.sum(axis=1) / (profiles @ efficiency)) @ profiles
            efficiency = (kept.sum(axis=0) + EFFICIENCY_PRIOR) / (exposure + EFFICIENCY_PRIOR)
            efficiency /= np.median(efficiency)
    return Platform(efficiency, background, spill, abundance)


def _bulk_abundance(bulk: Array, profiles: Array) -> Array:
    """The mixture of types that leaves the least spread in log efficiency: a start that a change of make-up between
    reference and tissue does not mislead."""
    abundance = np.full(len(profiles), 1 / len(profiles))
    for _ in range(200):
        mixed = abundance @ profiles
        misfit = np.log(bulk / mixed)
        slope = (profiles / mixed) @ (misfit - misfit.mean()) / len(bulk)
        abundance = shares_of(abundance * np.exp(np.clip(slope, -1, 1)))
    return abundance


def translate(
    reference: Sparse, profiles: Array, platform: Platform, depths: Array, rng: np.random.Generator
) -> Sparse:
    """Redraw reference cells on the tissue's platform, with about `depths` counts each.

    `profiles` has a row for each cell. Where the platform sees more of a gene than the cell holds, the rest comes
    from the profile, since copying molecules would add noise that no real cell has.
    """
    totals = np.maximum(row_totals(reference), 1)
    scale = (1 - platform.spill) * depths / totals / (profiles @ platform.efficiency)
    wanted = (scale[:, None] * platform.efficiency).astype(np.float32)
    kept = np.minimum(wanted, 1)
    rows = np.repeat(np.arange(reference.shape[0]), np.diff(reference.indptr))
    drawn = rng.poisson(
        (wanted - kept) * profiles * totals[:, None] + platform.spill * depths[:, None] * platform.background
    )
    drawn[rows, reference.indices] += rng.binomial(np.rint(reference.data).astype(int), kept[rows, reference.indices])
    return sparse.csr_matrix(drawn, dtype=np.float32)
