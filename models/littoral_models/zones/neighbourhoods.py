"""What is clustered: each cell's surroundings, at a broad and at a narrow width.

A mixture weighs the two for each zone, so a layer one spot thick can lie beside a broad zone that needs averaging.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from littoral_models.numerics.arrays import Array, Sparse
from littoral_models.zones.layout import averages, averaging
from littoral_models.zones.settings import ZoneSettings

FOLDS = 5
LEAST_HOPS = 0.01  # so that a hidden cell has neighbours to be read from


@dataclass(frozen=True)
class Neighbourhoods:
    own: Array  # nodes × spatial axes
    average: Sparse
    hops: float
    settings: ZoneSettings

    @classmethod
    def of(cls, features: Array, graph: Sparse, hops: float, settings: ZoneSettings) -> "Neighbourhoods":
        return cls(spatial_components(features, graph, settings.whitening_ridge), averaging(graph), hops, settings)

    def means(self, weights: Array | None = None) -> Array:
        """Equation 8. `weights` are the cells' in the broad average."""
        return np.asarray(np.c_[self._mean(self.hops, weights), self._even_narrow])

    def without_self(self) -> Array:
        """Each node's means, with the node itself hidden."""
        folds = np.arange(len(self.own)) % FOLDS  # nodes are in tile order, so a fold is spread evenly
        found = np.empty((len(folds), 2 * self.own.shape[1]), np.float32)
        for hidden in folds == np.arange(FOLDS)[:, None]:
            found[hidden] = np.c_[self._mean(self.hops, ~hidden)[hidden], self._narrow(~hidden)[hidden]]
        return found

    @cached_property
    def _even_narrow(self) -> Array:
        return self._narrow(None)

    def _narrow(self, weights: Array | None) -> Array:
        return self.settings.narrow_weight * self._mean(self.hops * self.settings.narrow_share, weights)

    def _mean(self, hops: float, weights: Array | None) -> Array:
        column = np.ones((len(self.own), 1), np.float32) if weights is None else weights[:, None].astype(np.float32)
        whole, part = divmod(max(hops, LEAST_HOPS), 1)
        fewer, more = averages(self.average, np.c_[self.own * column, column], [int(whole), int(whole) + 1])
        sums = (1 - part) * fewer + part * more
        return np.asarray(sums[:, :-1] / np.maximum(sums[:, -1:], 1e-9))


def spatial_components(features: Array, graph: Sparse, ridge: float) -> Array:
    """Equation 6: the maximum autocorrelation factors, each scaled by its pattern."""
    centred = features - features.mean(axis=0)
    shared = (centred.T @ (averaging(graph, with_self=False) @ centred)).astype(np.float64) / len(centred)
    total = (centred.T @ centred).astype(np.float64) / len(centred)
    total[np.diag_indices_from(total)] += ridge * np.trace(total) / len(total) + 1e-12
    correlations, axes = eigh((shared + shared.T) / 2, total)
    return np.asarray(centred @ (axes * np.sqrt(np.maximum(correlations, 0))).astype(np.float32))
