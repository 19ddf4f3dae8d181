"""Whether a sender's ligand lies near a receiver's receptor. The equations are in docs/methods/signalling.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from littoral_models.analytics.neighbourhood.touching import cell_radius
from littoral_models.analytics.nulls import DistanceClasses, Statistic, centre, correlation_statistic
from littoral_models.analytics.programmes.state_specific import Regression
from littoral_models.analytics.raster import TRUNCATE, Raster
from littoral_models.analytics.signalling.partners import CONTACT, SECRETED
from littoral_models.analytics.tissue import FEWEST_ROWS, Labels, Tissue, each_region, with_fdr
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE, ratio

SECRETED_MICRONS = 100.0
RAISED = 0.05  # the p-value below which a gene counts as raised in a state
LEAST_OWN_SHARE = 0.25  # of a gene's counts in a state's richest spots
PIXELS_PER_BANDWIDTH = 2
BINS_PER_ROW = 0.5  # for correlograms, which neighbourhood sums make smooth
NO_OVERLAP = 1e-6
MAPPED_VALUES, FEWEST_MAPS = 10_000_000, 20
NOT_RAISED = "the {gene} is not raised in the {side}"
NOT_OWN = "the {gene} in the {side}'s spots comes from other states"
AUTOCRINE = "in spots, a state's signal to itself cannot be told from its own patches"
HOMOPHILIC = "one gene in one state has no test"
APART = "no section has senders and receivers within range"


@dataclass(frozen=True)
class SignallingData:
    """The measured ligands and receptors in a tissue, and its neighbour graph."""

    tissue: Tissue
    counts: Sparse  # rows × the interactions' genes
    totals: Array
    shares: Array  # rows × states, and then any unassigned: of the RNA
    rates: Array  # those states × genes, over the whole tissue
    touching: Sparse
    secreted_range: float

    def patches(self, chosen: Array) -> Iterator["Patch"]:
        usable = chosen & self.tissue.analysed & (self.totals > 0)
        return (Patch(self, rows) for rows in self.tissue.by_stratum(usable) if len(rows) >= FEWEST_ROWS)


@dataclass(frozen=True)
class Kernel:
    """Symmetric weights between different rows."""

    sum_of: Callable[[Array], Array]  # rows × columns to the weighted sums over each row's neighbours
    total: float
    total_of_squares: float

    def saturating(self) -> "Kernel":
        """For cells' centred types. The first contact matters most, and a count would mostly measure the layout."""
        return replace(self, sum_of=lambda types: -np.expm1(-self.sum_of(types - types.min(axis=0))))


@dataclass(frozen=True)
class Half:
    """Rows × columns, each a gene in a state (equations 2 to 4)."""

    rate: Array  # for each column: the gene's share of the state's RNA in this patch
    level: Array
    residual: Array
    noise: Array  # the residual's variance, up to a factor for each column


@dataclass(frozen=True)
class Patch:
    """The rows of one stratum within one region."""

    inputs: SignallingData
    rows: Array

    @cached_property
    def points(self) -> Array:
        return np.asarray(self.inputs.tissue.points[self.rows])

    @cached_property
    def distance_classes(self) -> DistanceClasses:
        return DistanceClasses(self.points, BINS_PER_ROW)

    def kernel(self, kind: str) -> Kernel:
        """Equation 1."""
        if kind == CONTACT:
            graph = self.inputs.touching[self.rows][:, self.rows]
            return Kernel(lambda values: np.asarray(graph @ values), graph.nnz, graph.nnz)
        raster = Raster(
            self.points, max(self.inputs.secreted_range / TRUNCATE, cell_radius(self.points)), PIXELS_PER_BANDWIDTH
        )

        def summing(narrowing: float) -> Callable[[Array], Array]:
            across, down = raster.lines(0, narrowing).T.tocsr(), raster.lines(1, narrowing)
            return lambda values: np.asarray(down @ (across @ values) - values)

        sum_of, ones = summing(1), np.ones((len(self.rows), 1))
        return Kernel(sum_of, float(sum_of(ones).sum()), float(summing(np.sqrt(2))(ones).sum()))

    def half(self, states: Array, genes: Array) -> Half:
        shares, totals, rates = (
            self.inputs.shares[self.rows],
            self.inputs.totals[self.rows],
            self.inputs.rates[:, genes],
        )
        counts = self.inputs.counts[self.rows][:, genes].toarray()
        local = Regression.of(shares, totals, np.zeros(len(totals), int), 1).weights.T @ counts
        expected, overall = shares @ local, shares @ rates
        # A cell makes all of its own counts. A spot's are divided by what its states are expected to give.
        own = ratio(shares[:, states] * rates[states, np.arange(len(states))], overall, 0).astype(np.float32)
        weights = own * (2 / (totals + np.median(totals))).astype(np.float32)[:, None]
        depths = totals.astype(np.float32)[:, None]
        residual = weights * (counts - depths * expected)
        residual -= own * ratio(residual.sum(axis=0), own.sum(axis=0), 0).astype(np.float32)
        rate = np.maximum(local[states, np.arange(len(states))], 0)
        return Half(rate, np.maximum(shares[:, states] * rate + residual, 0), residual, weights**2 * depths * overall)


def state_rates(counts: Sparse, totals: Array, shares: Array) -> Array:
    """States × genes: each gene's share of a state's RNA."""
    usable = (totals > 0) & shares.any(axis=1)
    weights = Regression.of(shares, totals, np.where(usable, 0, -1), 1).weights
    return np.asarray(np.maximum((counts.T @ weights).T, 0), np.float32)


def spatial_signals(
    inputs: SignallingData, candidates: pd.DataFrame, regions: Labels | None, monitor: Monitor = SILENT
) -> pd.DataFrame:
    """Add the test to `candidates`, which come from `score_interactions`, and correct it within each region."""
    tables = []
    for region, chosen in each_region(regions, len(inputs.totals)):
        table = candidates[candidates["region"] == region]
        reasons = _exclusions(table, in_spots=inputs.tissue.types is None)
        passed = table[~np.any(list(reasons.values()), axis=0)]
        found = [_test(inputs, chosen, passed[passed["range"] == kind], kind, monitor) for kind in (CONTACT, SECRETED)]
        table = table.join(pd.concat(found))
        tables.append(with_fdr(table, reasons | {APART: table["p_value"].isna().to_numpy()}))
    return pd.concat(tables)


def _exclusions(table: pd.DataFrame, *, in_spots: bool) -> dict[str, Array]:
    """Reasons not to test a signal. None uses nearness, so filtering by them does not bias the test."""
    reasons = {}
    for gene, side in (("ligand", "sender"), ("receptor", "receiver")):
        reasons[NOT_RAISED.format(gene=gene, side=side)] = (table[f"{gene}_p"] >= RAISED).to_numpy()
        if in_spots:
            reasons[NOT_OWN.format(gene=gene, side=side)] = (table[f"{gene}_from_{side}"] < LEAST_OWN_SHARE).to_numpy()
    one_state, one_gene = table["sender"] == table["receiver"], table["ligand_gene"] == table["receptor_gene"]
    return reasons | {AUTOCRINE: one_state.to_numpy() & in_spots, HOMOPHILIC: (one_state & one_gene).to_numpy()}


def _halves(table: pd.DataFrame, side: str, gene: str) -> tuple[Array, Array]:
    """The distinct states and genes on one side, as 2 × columns, and each signal's column."""
    pairs = np.stack([table[side].cat.codes.to_numpy(int), table[f"{gene}_gene"].to_numpy(int)])
    columns, places = np.unique(pairs, axis=1, return_inverse=True)
    return columns, places.ravel()


def _test(inputs: SignallingData, chosen: Array, table: pd.DataFrame, kind: str, monitor: Monitor) -> pd.DataFrame:
    (ligands, sent), (receptors, received) = _halves(table, "sender", "ligand"), _halves(table, "receiver", "receptor")
    sender, receiver = ligands[0][sent], receptors[0][received]
    layout, induction, coexpression = (Statistic.none(len(table)) for _ in range(3))
    observed, expected = np.zeros((2, len(table)))
    for patch in inputs.patches(chosen) if len(table) else ():
        monitor.report("Testing neighbours")
        if (kernel := patch.kernel(kind)).total < 1:
            continue
        x, y, shares = patch.half(*ligands), patch.half(*receptors), centre(inputs.shares[patch.rows])
        ligand, receptor = x.rate[sent], y.rate[received]
        exposure = kernel.saturating() if kind == CONTACT and inputs.tissue.types is not None else kernel
        layout += _association(patch, kernel, shares, shares)[sender, receiver] * (ligand * receptor)
        induction += _association(patch, exposure, shares, y.residual, y.noise)[sender, received] * ligand
        induction += _association(patch, exposure, shares, x.residual, x.noise)[receiver, sent] * receptor
        coexpression += _association(patch, kernel, x.residual, y.residual, y.noise)[sent, received]
        around, degrees = kernel.sum_of(x.level), kernel.sum_of(np.ones((len(patch.rows), 1), np.float32))
        observed += (around.T @ y.level)[sent, received]
        expected += around.sum(axis=0)[sent] * (degrees.T @ y.level)[0, received] / kernel.total
    # A state lies near itself whatever it expresses, and a patchy gene is coexpressed with itself.
    parts = {
        "p_induction": np.where(sender != receiver, induction.p_greater(), np.nan),
        "p_coexpression": np.where(ligands[1][sent] != receptors[1][received], coexpression.p_greater(), np.nan),
    }
    p_value = _simes(np.stack(list(parts.values())))
    # That the states lie together is the same for every pair that they express, so it is no signal.
    parts = {"p_layout": np.where(sender != receiver, layout.p_greater(), np.nan)} | parts
    figures = {"z": -special.ndtri(p_value.clip(1e-300, 0.5)), "p_value": p_value}
    return pd.DataFrame({"enrichment": ratio(np.maximum(observed, 0), expected)} | parts | figures, table.index)


def _simes(p_values: Array) -> Array:
    """One p-value for each column, from those that are not NaN (equation 8)."""
    ranks = np.arange(1, len(p_values) + 1)[:, None]
    return np.asarray(np.fmin.reduce(np.sort(p_values, axis=0) * np.isfinite(p_values).sum(axis=0) / ranks))


def _association(patch: Patch, kernel: Kernel, x: Array, y: Array, noise: Array | None = None) -> Statistic:
    """Columns of `x` × columns of `y`, both centred: the weighted sum of their products over neighbours (5 to 7)."""
    rows, around = len(x), centre(kernel.sum_of(x)).astype(np.float64)
    found = correlation_statistic(patch.distance_classes, around, y)
    if noise is not None:
        # A residual varies only where its state lies, so only the neighbourhoods there count.
        weights, squares = ratio(noise, noise.sum(axis=0), 0), around * around
        mean, second, third = (power.T @ weights for power in (around, squares, squares * around))
        overlap = ratio(second - mean**2, squares.mean(axis=0)[:, None], 0)
        third = (
            (third - 3 * mean * second + 2 * mean**3) * (y * y * y).sum(axis=0) * np.nan_to_num(found.inflation) ** 2
        )
        found = replace(found * np.sqrt(overlap * (overlap > NO_OVERLAP)), excess=found.excess, third_moment=third)
    # x and y come from the same rows, so the products at an edge's two ends are correlated.
    covariance = (x.T @ y).astype(np.float64) / rows
    tied = kernel.total_of_squares * covariance**2 * (1 if noise is None else _concentration(noise, kernel))
    excess = found.excess + kernel.total * covariance / (rows - 1)
    is_possible = found.variance > 0
    return replace(found, excess=excess * is_possible, variance=found.variance + tied * is_possible)


def _concentration(noise: Array, kernel: Kernel) -> Array:
    """How many times more often than by chance the rows that carry each column are neighbours."""
    weights = ratio(noise, noise.mean(axis=0), 0).astype(np.float32)
    return np.asarray((weights * kernel.sum_of(weights)).sum(axis=0) / kernel.total)


def signal_maps(inputs: SignallingData, tests: pd.DataFrame, monitor: Monitor = SILENT) -> pd.DataFrame:
    """Rows × pairs, the strongest first (equation 9). `tests` is sorted by p-value."""
    tested = tests.dropna(subset="p_value").astype({"ligand": str, "receptor": str})
    tested = tested.assign(pair=tested["ligand"] + " → " + tested["receptor"])
    is_found = tested["fdr"] < FALSE_DISCOVERY_RATE
    shown = pd.concat(
        [tested[is_found], tested[~tested["pair"].isin(tested["pair"][is_found])].drop_duplicates("pair")]
    )
    pairs = pd.Index(shown["pair"].unique()[: max(MAPPED_VALUES // len(inputs.totals), FEWEST_MAPS)])
    shown = shown[shown["pair"].isin(pairs)].drop_duplicates(["pair", "sender", "receiver"])
    maps = np.full((len(inputs.totals), len(pairs)), np.nan, np.float32)
    for patch in inputs.patches(np.ones(len(maps), bool)):
        monitor.report("Mapping signals")
        own = np.zeros((len(patch.rows), len(pairs)), np.float32)
        for kind, table in shown.groupby("range", observed=True):
            kernel = patch.kernel(str(kind))
            ligands, sent = _halves(table, "sender", "ligand")
            receptors, received = _halves(table, "receiver", "receptor")
            around = kernel.sum_of(patch.half(*ligands).level) * (len(own) / max(kernel.total, 1))
            products = np.maximum(around, 0)[:, sent] * patch.half(*receptors).level[:, received]
            own += products @ indicator(pairs.get_indexer(table["pair"]), len(pairs)).T
        maps[patch.rows] = 1e4 * np.sqrt(own)
    return pd.DataFrame(maps, columns=pairs, copy=False)
