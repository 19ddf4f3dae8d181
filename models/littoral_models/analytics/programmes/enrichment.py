"""Gene sets: over-representation, GSEA, a spatial test of each set's activity, and a score for every row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from littoral_models.analytics.programmes.contrasts import Contrast
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.status import OK
from littoral_models.errors import InputError
from littoral_models.genes.expression import gene_moments, log_normalise
from littoral_models.genes.scores import score_weights
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, blocks, sample_rows
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE, benjamini_hochberg, permutation_p, ratio

FEWEST_GENES = 5
PERMUTATIONS = 1000
LEADING_GENES = 15
SAMPLED_ROWS = 10_000
MOST_SCORES = 500_000_000


def enrich(
    pair: Contrast, genes: pd.DataFrame, sets: Mapping[str, Array], seed: int = 0, monitor: Monitor = SILENT
) -> pd.DataFrame:
    """A row for each set, from `differential_expression`'s table. The background is the genes that were tested."""
    tested = genes["p_value"].notna().to_numpy()
    background, place = genes[tested], np.cumsum(tested) - 1
    members = {name: place[columns[tested[columns]]] for name, columns in sets.items()}
    table = pd.DataFrame({"gene_set": list(sets), "genes_tested": [len(each) for each in members.values()]})
    table["status"] = np.select(
        [table["genes_tested"] < FEWEST_GENES, table["genes_tested"] > len(background) - FEWEST_GENES],
        [f"fewer than {FEWEST_GENES} of its genes were tested", "holds nearly every tested gene"],
        OK,
    )
    usable = table.index[table["status"] == OK]
    chosen = [members[name] for name in table["gene_set"][usable]]
    found = gsea(background["wilcoxon_z"].to_numpy(), chosen, np.random.default_rng(seed), monitor)
    names = background["gene"].to_numpy()
    found["leading_genes"] = [", ".join(names[edge[:LEADING_GENES]]) for edge in found["leading_genes"]]
    significant = background["fdr"].to_numpy() < FALSE_DISCOVERY_RATE
    for direction, sign in (("up", 1), ("down", -1)):
        hits = significant & (background["log2_fold_change"].to_numpy() * sign > 0)
        found[f"genes_{direction}"], found[f"hypergeometric_p_{direction}"] = over_representation(hits, chosen)
    found["activity"], found["p_value"] = _activity(pair, np.flatnonzero(tested), chosen, monitor)
    found["fdr"] = benjamini_hochberg(found["p_value"].to_numpy())
    table = table.join(found.set_axis(usable)).fillna({"leading_genes": ""})
    first = ["gene_set", "genes_tested", "activity", "p_value", "fdr"]
    return table[[*first, *found.columns.drop(first[2:]), "status"]].sort_values("p_value", kind="stable")


def over_representation(hits: Array, sets: list[Array]) -> tuple[Array, Array]:
    """Each set's number of hits, and the hypergeometric chance of at least so many."""
    from scipy.stats import hypergeom

    overlap = np.array([hits[members].sum() for members in sets], int)
    return overlap, hypergeom.sf(overlap - 1, len(hits), [len(members) for members in sets], hits.sum())


def gsea(statistic: Array, sets: list[Array], rng: np.random.Generator, monitor: Monitor = SILENT) -> pd.DataFrame:
    """Weighted running-sum enrichment (Subramanian et al. 2005), against random sets of the same size."""
    order = np.argsort(-statistic, kind="stable")
    rank, weights = np.argsort(order), np.abs(statistic[order]) + 1e-12
    draws = _random_sets(len(order), max(map(len, sets)), rng) if sets else np.empty((0, 0), int)
    nulls: dict[int, Array] = {}
    rows = []
    for done, members in enumerate(sets):
        monitor.report("Testing gene sets", done, len(sets))
        if len(members) not in nulls:
            nulls[len(members)] = _running_sum(weights, np.sort(draws[:, : len(members)], axis=1))[0]
        ranks = np.sort(rank[members])
        (score,), (peak,) = _running_sum(weights, ranks[None])
        alike = np.abs(nulls[len(members)][nulls[len(members)] * score > 0])
        edge = ranks[: peak + 1] if score > 0 else ranks[peak:][::-1]
        normalised = score / alike.mean() if len(alike) else np.nan
        p_value = float(permutation_p((alike >= abs(score)).sum(), len(alike)))
        rows.append((score, normalised, p_value, order[edge]))
    return pd.DataFrame(rows, columns=["gsea_score", "gsea_normalised", "gsea_nominal_p", "leading_genes"])


def pathway_scores(
    data: Expression, sets: Mapping[str, Array], seed: int = 0, monitor: Monitor = SILENT
) -> pd.DataFrame:
    """Rows × sets: mean log expression less that of control genes. Rows with no counts have no score."""
    size = data.counts.shape[0]
    if size * len(sets) > MOST_SCORES:
        raise InputError(
            "TOO_LARGE", f"{len(sets):,} scores for each of {size:,} rows is too many. Name the sets that you need."
        )
    sample = sample_rows(np.flatnonzero(data.totals > 0), SAMPLED_ROWS, np.random.default_rng(seed))
    weights = score_weights(gene_moments(data.logged(sample))[0] * data.shared, list(sets.values()))
    scores = np.empty((size, len(sets)), np.float32)
    for rows, block in blocks(data.counts):
        monitor.report("Scoring gene sets", rows.start, size)
        scores[rows] = log_normalise(block, data.depth, data.totals[rows]) @ weights
    scores[data.totals == 0] = np.nan
    return pd.DataFrame(scores, columns=list(sets), copy=False)


def _random_sets(genes: int, size: int, rng: np.random.Generator) -> Array:
    """Permutations × size. Each shuffle of the genes is cut into as many sets as it holds."""
    each = genes // size
    shuffles = rng.permuted(np.tile(np.arange(genes, dtype=np.int32), (-(-PERMUTATIONS // each), 1)), axis=1)
    return shuffles[:, : each * size].reshape(-1, size)[:PERMUTATIONS]


def _running_sum(weights: Array, ranks: Array) -> tuple[Array, Array]:
    """For each row of ascending ranks: the walk's furthest point from zero, and the member at which it lies."""
    steps = weights[ranks] / weights[ranks].sum(axis=1, keepdims=True)
    after = steps.cumsum(axis=1) - (ranks - np.arange(ranks.shape[1])) / (len(weights) - ranks.shape[1])
    before = after - steps
    rises = after.max(axis=1) > -before.min(axis=1)
    return np.where(rises, after.max(1), before.min(1)), np.where(rises, after.argmax(1), before.argmin(1))


def _activity(pair: Contrast, tested: Array, sets: list[Array], monitor: Monitor) -> tuple[Array, Array]:
    """The difference in each set's mean standardised rate, less that of all genes, and its p-value.

    Testing the set as one feature respects the correlation among its genes, which shuffling genes ignores.
    """
    if not sets:
        return np.empty(0), np.empty(0)
    counts, exposure = pair.counts[:, tested].astype(np.float64), pair.model.exposure
    mean = counts.sum(axis=0) / exposure.sum()
    variance = (1 / exposure) @ counts**2 / exposure.sum() - mean**2
    scaled = counts * ratio(np.ones(len(mean)), np.sqrt(np.maximum(variance, 0)), 0)
    sums = np.stack([scaled[:, members].mean(axis=1) for members in sets], axis=1) - scaled.mean(axis=1, keepdims=True)
    other, own = pair.model.side_weights @ sums
    return own - other, pair.model.side_p_values(sums, own - other, monitor)
