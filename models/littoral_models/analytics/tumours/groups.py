"""One patient's rows in groups of like expression, and the way back from a figure for each group to every row."""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from littoral_models.analytics.tumours.genome import Genome
from littoral_models.genes.expression import gene_moments, principal_axes
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.clustering import by_size
from littoral_models.numerics.statistics import ratio

GROUPS, ROWS_PER_GROUP, FEWEST_ROWS = 12, 25, 10
GENES, COMPONENTS = 1000, 10
HALF_DEPTH = 1000  # a spot with this many counts weighs as much as its neighbours together


def blending(graph: Sparse, totals: Array) -> Sparse:
    """Rows × rows: mixes a shallow spot with those that touch it (equation 1)."""
    trust = totals / (totals + HALF_DEPTH)
    around = graph @ trust
    lent = np.where((around > 0) & (totals > 0), 1 - trust, 0)
    return sparse.csr_matrix(
        sparse.diags(1 - lent) + sparse.diags(ratio(lent, around, 0)) @ graph @ sparse.diags(trust)
    )


class Groups:
    """`rates` holds each row's blended shares of its counts. Groups that are too small have the code -1."""

    def __init__(
        self, counts: Sparse, rates: Sparse, measured: Array, genome: Genome | None, rng: np.random.Generator
    ) -> None:
        totals = np.asarray(counts.sum(axis=1), np.float64).ravel()
        self._trust, self._rates = np.sqrt(totals / (totals + HALF_DEPTH)), rates
        mean, variance = gene_moments(rates)
        # A gene that varies between rows, as a cell type's marker does, says less about copy number.
        self.weights = 1 / np.maximum(ratio(variance, mean, 0) * np.median(totals), 1)
        commonest = np.argsort(-counts.getnnz(axis=0) * measured, kind="stable")[: min(4 * GENES, measured.sum())]
        varied = commonest[np.argsort(-ratio(variance, mean, 0)[commonest], kind="stable")[:GENES]]
        identity = sparse.identity(len(mean), np.float32, "csc")
        views = [identity[:, varied]]
        if genome is not None:
            # Only the even genes, so that the test for runs has the odd ones to itself.
            weights = self.weights[genome.genes] * (np.arange(len(genome.genes)) % 2 == 0)
            views.append(identity[:, genome.genes] @ sparse.diags(weights) @ genome.weights)
        self._axes = np.concatenate([self._leading_axes(view, rng) for view in views], axis=1)
        self._places = rates @ self._axes
        most = int(np.clip(len(totals) // ROWS_PER_GROUP, 2, GROUPS))
        codes = by_size(fcluster(linkage(self._places, "ward"), most, "maxclust"))
        self.codes = np.where(np.bincount(codes)[codes] >= min(FEWEST_ROWS, (codes == 0).sum()), codes, -1)
        self._members, self._totals = indicator(self.codes, self.codes.max() + 1), totals
        self.sizes = np.bincount(self.codes + 1)[1:]
        self.pools = np.asarray((self._members @ counts).toarray(), np.float64)

    def means(self, values: Array) -> Array:
        """Each group's mean of the rows' values, by depth."""
        return np.asarray(self._members @ (values * self._totals) / (self._members @ self._totals))

    def filters(self, figures: Array) -> Array:
        """Genes × figures: a row's rates times this estimate its own figures, from groups × figures."""
        design = np.c_[self._places, np.ones(len(self._places))] * (self._trust * (self.codes >= 0))[:, None]
        slopes = np.linalg.lstsq(design, figures[self.codes] * self._trust[:, None], 1e-8)[0]
        return np.asarray(self._axes @ slopes[:-1] + slopes[-1], np.float32)  # a row's rates sum to one

    def _leading_axes(self, view: Sparse, rng: np.random.Generator) -> Array:
        """Genes × components of a view's standardised columns, scaled to a total variance of one."""
        values = (self._rates @ view).toarray().astype(np.float32)
        values -= np.average(values, axis=0, weights=self._trust**2).astype(np.float32)
        values *= self._trust[:, None].astype(np.float32)
        scale = ratio(np.ones(1), values.std(axis=0), 0).astype(np.float32)
        axes = scale[:, None] * principal_axes(values * scale, COMPONENTS, rng)[1]
        return np.asarray(view @ axes / max(np.sqrt((values @ axes).var(axis=0).sum()), 1e-12))
