"""Pseudotime and branches on a principal tree, and what changes along one path through it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.principal_graph import Tree, fit_tree, project
from littoral_models.analytics.programmes.profiles import long_profile, profile
from littoral_models.errors import InputError
from littoral_models.genes.expression import gene_moments
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, indicator, sample_rows

SAMPLED_ROWS = 10_000
FEWEST_ROWS = 50
MOST_NODES = 100
ROWS_PER_NODE = 15
GENES_SHOWN = 12
DRAWN_ROWS = 5000


@dataclass(frozen=True)
class Trajectory:
    tree: Tree
    path: Array  # nodes, from the root to the chosen end

    def place(self, embedding: Array) -> pd.DataFrame:
        """For each row: its node, branch, pseudotime (0 at the root, 1 at the furthest tip) and place on the path."""
        known = np.flatnonzero(np.isfinite(embedding).all(axis=1))
        segment, along = project(embedding[known], *self.tree.nodes[self.tree.edges.T])
        ends, distances = self.tree.edges[segment], self.tree.walk(int(self.path[0]))[0]
        distance = distances[ends[:, 0]] * (1 - along) + distances[ends[:, 1]] * along
        node = np.where(along < 0.5, ends[:, 0], ends[:, 1])
        branches = self.branches()
        placed = {
            "trajectory_node": pd.array(node, "Int32"),
            "trajectory_branch": pd.Categorical.from_codes(
                branches[node], [f"branch {number + 1}" for number in range(branches.max() + 1)]
            ),
            "pseudotime": distance / distances.max(),
            "path_position": np.where(np.isin(ends, self.path).all(1), distance / distances[self.path[-1]], np.nan),
        }
        return pd.DataFrame(placed, known).reindex(np.arange(len(embedding)))

    def branches(self) -> Array:
        """A code for each node; a new branch starts after every fork."""
        (distances, before), degrees = self.tree.walk(int(self.path[0])), self.tree.degrees
        codes = np.zeros(len(distances), int)
        for node in np.argsort(distances, kind="stable")[1:]:
            codes[node] = codes.max() + 1 if degrees[before[node]] > 2 else codes[before[node]]
        return codes

    def nodes(self) -> pd.DataFrame:
        """Each node with its parent, and its place in the plane of the tree's two main axes."""
        distances, before = self.tree.walk(int(self.path[0]))
        plane = self._projected(self.tree.nodes)
        return pd.DataFrame(
            {
                "node": np.arange(len(plane)),
                "parent": np.maximum(before, -1),
                "branch": [f"branch {code + 1}" for code in self.branches()],
                "pseudotime": distances / distances.max(),
                "on_path": np.isin(np.arange(len(plane)), self.path),
                "axis_1": plane[:, 0],
                "axis_2": plane[:, 1],
                "parent_axis_1": np.where(before >= 0, plane[before.clip(0), 0], np.nan),
                "parent_axis_2": np.where(before >= 0, plane[before.clip(0), 1], np.nan),
            }
        )

    def in_plane(self, embedding: Array, labels: pd.Categorical, seed: int) -> pd.DataFrame:
        """For a figure: the nodes with their parents' places, then a sample of the rows with their labels."""
        nodes, axes = self.nodes(), ["axis_1", "axis_2"]
        parents = nodes[axes].to_numpy()[nodes["parent"].where(nodes["parent"] >= 0, nodes["node"])]
        nodes = nodes[["branch", "pseudotime", *axes]].assign(parent_axis_1=parents[:, 0], parent_axis_2=parents[:, 1])
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(embedding).all(axis=1)))[:DRAWN_ROWS]
        sample = pd.DataFrame(self._projected(embedding[rows]), columns=axes).assign(label=labels[rows])
        return pd.concat([nodes, sample], ignore_index=True)

    def _projected(self, points: Array) -> Array:
        centre = self.tree.nodes.mean(axis=0)
        axes = np.linalg.svd(self.tree.nodes - centre, full_matrices=False)[2][:2]
        return np.asarray(np.c_[(points - centre) @ axes.T, np.zeros(len(points))][:, :2])


def fit_trajectory(
    embedding: Array,
    zones: Array,
    start: int | None = None,
    end: int | None = None,
    nodes: int = 0,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> Trajectory:
    """The path joins the far ends of the zones coded `start` and `end`; one not given is the tree's furthest tip."""
    rng = np.random.default_rng(seed)
    usable = np.isfinite(embedding).all(axis=1)
    if usable.sum() < FEWEST_ROWS or not np.ptp(embedding[usable], axis=0).any():
        raise InputError("TOO_FEW_ROWS", f"A trajectory needs {FEWEST_ROWS} rows whose embeddings differ.")
    rows = sample_rows(np.flatnonzero(usable), SAMPLED_ROWS, rng)
    usual = min(round(15 * max(int(zones.max()) + 1, 1) * np.log10(len(rows))), MOST_NODES, len(rows) // ROWS_PER_NODE)
    tree = fit_tree(embedding[rows].astype(np.float64), nodes or usual, rng, monitor)

    def held_by(zone: int | None) -> Array:
        """The nodes where the zone's rows gather."""
        if zone is None:
            return np.arange(len(tree.nodes))
        inside = sample_rows(np.flatnonzero(usable & (zones == zone)), SAMPLED_ROWS, rng)
        if not len(inside):
            raise InputError("EMPTY_ZONE", "An end of the path is a zone with no embedded rows. Choose another zone.")
        segment, along = project(embedding[inside], *tree.nodes[tree.edges.T])
        sizes = np.bincount(tree.edges[segment, along.round().astype(int)])
        return np.flatnonzero(sizes >= np.median(sizes[sizes > 0]) / 2)

    starts, ends = held_by(start), held_by(end)
    apart = np.stack([tree.walk(int(node))[0][ends] for node in starts])
    first, last = np.unravel_index(apart.argmax(), apart.shape)
    if starts[first] == ends[last]:
        raise InputError("NO_PATH", "Both ends of the path lie on one node. Choose zones that differ more.")
    return Trajectory(tree, tree.path(int(starts[first]), int(ends[last])))


def borrowed_positions(chances: Array, zones: Array, positions: Array, seed: int = 0) -> Array:
    """Each cell draws a zone by its `chances`, and takes the place of one of that zone's tissue cells at random.

    The likeliest zone would leave out those that no cell is sure of, and a mean would crowd the middle of the path.
    """
    rng, borrowed = np.random.default_rng(seed), np.full(len(chances), np.nan)
    drawn = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
    for zone in np.unique(zones[zones >= 0]):
        cells = (drawn == zone) & np.isfinite(chances[:, 0])
        borrowed[cells] = rng.choice(positions[zones == zone], cells.sum())
    return borrowed


def shares_along(position: Array, codes: Array, names: list[str]) -> pd.DataFrame:
    means = profile(np.where(codes >= 0, position, np.nan), indicator(codes, len(names)).T)
    return long_profile(means, names, "path_position", "region", "share")


def expression_along(data: Expression, position: Array, genes: Array | None = None, seed: int = 0) -> pd.DataFrame:
    """Mean log expression along the path. Without `genes`, of those whose variance the path explains best."""
    usable = ~np.isnan(position) & (data.totals > 0 if genes is None else data.measuring(genes))
    rows = sample_rows(np.flatnonzero(usable), SAMPLED_ROWS, np.random.default_rng(seed))
    if not len(rows):
        raise InputError(
            "TOO_FEW_ROWS", "No chosen cell on the path has these genes measured. Choose other types, genes or ends."
        )
    logged = data.logged(rows)
    means = profile(position[rows], logged)
    if genes is None:
        at_rows = profile(position[rows], np.ones((len(rows), 1)))[:, 0] > 0
        sizes = np.histogram(position[rows], len(means), (0, 1))[0][at_rows]
        mean, variance = gene_moments(logged)
        explained = sizes @ (means[at_rows] - mean) ** 2 / (variance + variance.mean())
        genes = np.argsort(-explained * data.shared, kind="stable")[:GENES_SHOWN]
    return long_profile(means[:, genes], data.genes[genes], "path_position", "gene", "expression")
