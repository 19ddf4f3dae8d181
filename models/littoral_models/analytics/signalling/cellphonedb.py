"""CellPhoneDB's score for each ligand, receptor, sender and receiver, in the whole tissue and within regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.analytics.nulls import Statistic, group_statistic
from littoral_models.analytics.signalling.partners import (
    LEAST_DETECTED,
    Interactions,
    combination_table,
    combinations,
    group_levels,
    limiting_subunit,
    representatives,
)
from littoral_models.analytics.status import OK
from littoral_models.analytics.tissue import (
    FEWEST_ROWS,
    WHOLE,
    Labels,
    Tissue,
    each_region,
    long_table,
)
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.statistics import benjamini_hochberg, permutation_p, ratio, shuffled

SHUFFLES_AT_ONCE = 50
ROWS_AT_ONCE = 2048
KEY = ["ligand", "receptor", "sender", "receiver"]


@dataclass(frozen=True)
class Signalling:
    tests: pd.DataFrame
    pairs: pd.DataFrame  # every pair supplied, and why it was not tested
    groups: pd.DataFrame  # every state in every region, likewise


def score_interactions(
    tissue: Tissue,
    logged: Sparse,
    found: Interactions,
    top_share: float,
    regions: Labels | None = None,
    permutations: int = 0,
    seed: int = 0,
    monitor: Monitor = SILENT,
    mixtures: tuple[Array, Array] | None = None,
    sides: tuple[Sequence[int], Sequence[int]] | None = None,
    sources: Array | bool = True,
) -> Signalling:
    """`logged` holds every row's log-normalised expression of `found.genes`.

    For spots, `mixtures` holds each row's shares of RNA and each state's rates of those genes. `sides` are the states
    that may send, and those that may receive. `sources` says which states can express which genes.
    """
    rng = np.random.default_rng(seed)
    tests, groups, every = [], [], np.arange(len(tissue.states))
    allowed = [np.isin(every, side)[:, None] for side in sides or (every, every)]
    for region, chosen in each_region(regions, len(tissue.shares)):
        monitor.report("Testing interactions")
        located = chosen if tissue.positions is None else chosen & (tissue.placed >= 0)
        codes = representatives(tissue, located, top_share)
        sizes = np.bincount(codes + 1, minlength=len(tissue.states) + 1)[1:]
        alone = np.count_nonzero(sizes) < 2
        status = np.select(
            [sizes == 0, alone], [f"fewer than {FEWEST_ROWS} spots or cells", "no other state to compare"], OK
        )
        groups.append(long_table({"region": [region], "state": tissue.states}, rows=sizes, status=status))
        table = _test(tissue, logged, found, np.where(alone, -1, codes), allowed, sources, permutations, rng, monitor)
        if mixtures is not None:
            table = table.assign(**_own_shares(table, codes, *mixtures))
        table.insert(0, "region", region)
        tests.append(table)
    table = pd.concat(tests, ignore_index=True)
    table["region"] = pd.Categorical(table["region"], dict.fromkeys([WHOLE, *(regions.names if regions else ())]))

    tested = pd.MultiIndex.from_frame(found.audit[KEY[:2]]).isin(pd.MultiIndex.from_frame(table[KEY[:2]]).unique())
    scarce = (found.audit["status"] == OK) & ~tested
    too_rare = (
        f"ligand or receptor is in at most {LEAST_DETECTED:.0%} of the spots or cells of every state that could make it"
    )
    pairs = found.audit.assign(status=found.audit["status"].mask(scarce, too_rare))
    return Signalling(table, pairs, pd.concat(groups, ignore_index=True))


def conclude(tests: pd.DataFrame) -> pd.DataFrame:
    """The strongest first, each beside what a test without regions gives it."""
    if len(tests["region"].cat.categories) > 2:
        overall = tests.loc[tests["region"] == WHOLE, [*KEY, "fdr"]].rename(columns={"fdr": "fdr_ignoring_regions"})
        tests = tests.merge(overall, how="left", on=KEY)
    return tests.sort_values(["p_value", "score"], ascending=[True, False], ignore_index=True)


def _test(
    tissue: Tissue,
    logged: Sparse,
    found: Interactions,
    codes: Array,
    allowed: list[Array],
    sources: Array | bool,
    permutations: int,
    rng: np.random.Generator,
    monitor: Monitor,
) -> pd.DataFrame:
    """A row for each combination that is expressed."""
    states = len(tissue.states)
    means, detected = group_levels(logged, codes, states)
    sends, receives = (limiting_subunit(detected * sources, side) > LEAST_DETECTED for side in _sides(found))
    pair, sender, receiver = combinations(sends & allowed[0], receives & allowed[1])
    table = combination_table(tissue, found, pair, sender, receiver).assign(range=found.ranges[pair])
    # Only the genes that some test needs are worth a correlogram.
    genes = np.unique([side[np.unique(pair)] for side in _sides(found)])
    narrow = replace(found, **{name: np.searchsorted(genes, getattr(found, name)) for name in ("ligands", "receptors")})
    strata = list(tissue.by_stratum(codes >= 0))
    statistic = Statistic.none(states, len(genes))
    for rows in strata:
        monitor.report("Testing interactions")
        points = None if tissue.positions is None else tissue.points[rows]
        statistic += group_statistic(points, codes[rows], states, logged[rows][:, genes])
    sizes = np.bincount(codes + 1, minlength=states + 1)[1:, None]
    statistic, means = statistic * ratio(np.ones(1), sizes, 0), means[:, genes]

    halves, gene_p = [], np.nan_to_num(statistic.p_greater(), nan=1)
    for name, state, side in (("ligand", sender, narrow.ligands), ("receptor", receiver, narrow.receptors)):
        scarcest = side[pair, means[state[:, None], side[pair]].argmin(axis=1)]
        table[f"{name}_gene"] = genes[scarcest]
        table[f"{name}_mean"] = means[state, scarcest]
        table[f"{name}_p"] = gene_p[state, scarcest]
        halves.append(statistic[state, scarcest])
    table["score"] = (table["ligand_mean"] + table["receptor_mean"]) / 2
    both = halves[0] + halves[1]
    # A state that signals to itself has the same rows in both halves, so allow that they move as one.
    overlap = 2 * np.sqrt(halves[0].variance * halves[1].variance) * (sender == receiver)
    both = replace(both, variance=both.variance + overlap, third_moment=both.third_moment * (1 + 3 * (overlap > 0)))
    table["excess"] = both.excess / 2
    table["z"], table["p_value"] = np.nan_to_num(both.z), np.nan_to_num(both.p_greater(), nan=1)
    if permutations:
        parts = [(codes[rows], logged[rows][:, genes]) for rows in strata]
        exceedances = np.zeros(len(table))
        level = (2 * (1 - 1e-5) * table[["score"]]).to_numpy(np.float32)
        for start in range(0, permutations if len(table) else 0, SHUFFLES_AT_ONCE):
            monitor.report("Shuffling", start, permutations)
            draws = min(SHUFFLES_AT_ONCE, permutations - start)
            sums = np.asarray(sum(_shuffled_sums(*part, states, draws, rng) for part in parts))
            null = ratio(sums, sizes, 0).astype(np.float32).transpose(2, 1, 0).copy()
            ligand, receptor = (null.take(side, axis=0, mode="clip").min(axis=1) for side in _sides(narrow))
            exceedances += (ligand[pair, sender] + receptor[pair, receiver] >= level).sum(axis=1)
        table["p_shuffled"] = permutation_p(exceedances, permutations)
    table["fdr"] = benjamini_hochberg(table["p_value"].to_numpy())
    return table


def _own_shares(table: pd.DataFrame, codes: Array, shares: Array, rates: Array) -> dict[str, Array]:
    """How much of the ligand in the sender's spots is the sender's own, and likewise of the receptor."""
    amounts = indicator(codes, len(rates)) @ shares
    own = ratio(np.diag(amounts)[:, None] * rates, amounts @ rates, 0)
    return {
        f"{gene}_from_{side}": own[table[side].cat.codes, table[f"{gene}_gene"]]
        for gene, side in (("ligand", "sender"), ("receptor", "receiver"))
    }


def _sides(found: Interactions) -> tuple[Array, Array]:
    return found.ligands, found.receptors


def _shuffled_sums(codes: Array, logged: Sparse, states: int, draws: int, rng: np.random.Generator) -> Array:
    """Draws × states × genes. Each block of rows is read once for all the draws."""
    labels = np.stack([shuffled(codes, rng) for _ in range(draws)])
    offsets = np.arange(draws, dtype=np.int32) * states
    sums = np.zeros((draws * states, logged.shape[1]))
    for start in range(0, len(codes), ROWS_AT_ONCE):
        slots = (labels[:, start : start + ROWS_AT_ONCE].T + offsets).ravel()
        members = sparse.csc_matrix(
            (np.ones(len(slots), np.float32), slots, np.arange(0, len(slots) + 1, draws, dtype=np.int32)),
            (draws * states, len(slots) // draws),
        )
        sums += members @ logged[start : start + ROWS_AT_ONCE].toarray()
    return sums.reshape(draws, states, -1)
