"""The sections and neighbours of the spots being fitted."""

import numpy as np

from littoral_models.numerics.arrays import Array, indicator
from littoral_models.numerics.spatial import neighbour_graph

NEIGHBOURS = 8
SMOOTHING = 0.7


def by_position(sections: Array, positions: Array | None) -> Array:
    """An order of the rows that their order in a file cannot change. On a grid, it settles which neighbours tie."""
    return np.lexsort([sections] if positions is None else [*positions.T, sections])


class SpotGraph:
    """Values are spots × columns."""

    def __init__(self, sections: Array, count: int, positions: Array | None) -> None:
        placed = np.zeros((len(sections), 2)) + (np.nan if positions is None else positions)
        self.sections, order = sections, by_position(sections, placed)
        known = np.where(np.isfinite(placed).all(axis=1), sections, -1)
        self.graph = neighbour_graph(placed[order], known[order], NEIGHBOURS)
        if (np.diff(order) < 0).any():
            places = np.argsort(order).astype(np.int32)
            self.graph = self.graph[places]
            self.graph.indices = order[self.graph.indices].astype(self.graph.indices.dtype)
            self.graph.has_sorted_indices = False
        self.degrees = np.diff(self.graph.indptr).astype(np.float32)[:, None]
        self.members = indicator(sections, count)
        self.sizes = np.diff(self.members.indptr).astype(np.float32)[:, None]

    def section_sums(self, values: Array) -> Array:
        return np.asarray(self.members @ values)

    def section_means(self, values: Array) -> Array:
        """For each spot, the mean of its section."""
        return np.asarray((self.section_sums(values) / np.maximum(self.sizes, 1))[self.sections])

    def within_sections(self, values: Array) -> Array:
        return np.asarray(values - self.section_means(values))

    def nearby(self, values: Array) -> Array:
        """The mean of each spot's neighbours; zero if it has none."""
        return np.asarray(self.graph @ values / np.maximum(self.degrees, 1))

    def autocorrelation(self, values: Array) -> Array:
        """For each column, from 0 to 1: its correlation with the mean of the neighbours."""
        placed = self.degrees[:, 0] > 0
        if not placed.any():
            return np.zeros(values.shape[1], np.float32)
        return np.asarray(np.maximum(correlation(values[placed], self.nearby(values)[placed]), 0))

    def smoothed(self, values: Array) -> Array:
        """Each column drawn towards its neighbours as far as it is like them."""
        pull = SMOOTHING * self.autocorrelation(values) * (self.degrees > 0)
        return np.asarray(values + pull * (self.nearby(values) - values), np.float32)


def correlation(first: Array, second: Array) -> Array:
    """Of each column with its counterpart; zero for one that is constant."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray((first * second).sum(axis=0) / (lengths + 1e-20))
