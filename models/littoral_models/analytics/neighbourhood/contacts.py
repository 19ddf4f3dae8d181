"""Which types touch more often than chance, and whether a type's contacts differ between regions."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from littoral_models.analytics.mixed_model import MixedModel
from littoral_models.analytics.neighbourhood.colocalisation import (
    CONSTANT,
    TOO_FEW,
    Stratum,
    pair_table,
    stratum_graphs,
)
from littoral_models.analytics.neighbourhood.moran import Weights
from littoral_models.analytics.nulls import Statistic, centre
from littoral_models.analytics.tissue import (
    FEWEST_ROWS,
    Labels,
    Tissue,
    each_region,
    long_table,
    one_sided_columns,
    with_fdr,
)
from littoral_models.analytics.units import Units, make_units
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.statistics import normal_p, permutation_p, ratio, shuffled

# Below this expected count the chi-squared approximation fails (Cochran's rule).
SPARSE_TABLE = 5
PRESENT = 0.05
MOST_UNITS = 200  # in a stratum, as each type has a spatial model of its own
SHUFFLES_AT_ONCE = 50


def find_contacts(
    tissue: Tissue, graph: Sparse, permutations: int = 0, seed: int = 0, monitor: Monitor = SILENT
) -> pd.DataFrame:
    """For each pair of types, and each type with itself: contacts, and those expected within each stratum."""
    rng = np.random.default_rng(seed)
    shape = (len(tissue.states),) * 2
    own = np.eye(len(tissue.states))
    statistic, observed, expected = Statistic.none(*shape), np.zeros(shape), np.zeros(shape)
    found = list(stratum_graphs(tissue, graph, tissue.analysed))
    for stratum in found:
        monitor.report("Counting contacts")
        counted, by_chance = _contacts(stratum)
        observed, expected = observed + counted, expected + by_chance
        # A type's contacts with itself are its autocorrelation, so their null is Moran's.
        _, scale, alone = Weights(stratum.graph).moran(centre(stratum.shares))
        statistic += stratum.statistic() * (1 - own) + alone * (own * ratio(np.ones(1), scale, 0))
    columns = _counts(observed, expected) | one_sided_columns(statistic)
    if permutations:
        columns["p_shuffled"] = _shuffled_p(tissue, found, observed, permutations, rng, monitor)
    table = pair_table(tissue, True, **columns)
    table = with_fdr(table, {TOO_FEW: np.full(len(table), not found), CONSTANT: table["p_value"].isna()})
    return table.sort_values("z", ascending=False, kind="stable", ignore_index=True)


def contacts_by_region(tissue: Tissue, graph: Sparse, regions: Labels) -> pd.DataFrame:
    """The contacts within each region, against those expected from the region's own mixture of types."""
    tables = []
    for region, chosen in each_region(regions, len(tissue.shares)):
        totals = np.zeros((2, len(tissue.states), len(tissue.states)))
        for stratum in stratum_graphs(tissue, graph, chosen):
            totals += _contacts(stratum)
        table = pair_table(tissue, True, **_counts(*totals))
        table.insert(0, "region", region)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def compare_contacts(tissue: Tissue, graph: Sparse, regions: Labels, monitor: Monitor = SILENT) -> pd.DataFrame:
    """For each type, region and partner: does the type touch that partner more often here than in the other regions?

    Each focal row counts once, as touching or not. A spot is taken to hold every state above 5%.
    """
    present = tissue.shares > PRESENT
    touches = graph @ present.astype(np.float32) > 0
    strata = tissue.sections.codes if tissue.strata is None else tissue.strata
    tables = []
    for code, state in enumerate(tissue.states):
        monitor.report("Comparing contacts", code, len(tissue.states))
        rows = np.flatnonzero(present[:, code] & (regions.codes >= 0) & (tissue.placed >= 0))
        codes, values = regions.codes[rows], touches[rows].astype(np.float32)
        sizes, touching = np.bincount(codes, minlength=len(regions))[:, None], indicator(codes, len(regions)) @ values
        z = _difference_z(make_units(tissue.points[rows], strata[rows], codes, MOST_UNITS), values, len(regions))
        table = long_table(
            {"state": [state], "region": regions.names, "partner": tissue.states},
            rows=sizes,
            rows_elsewhere=len(rows) - sizes,
            **_two_by_two(touching.astype(np.float64), sizes.astype(np.float64), z),
        )
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    few = table[["rows", "rows_elsewhere"]].min(axis=1) < FEWEST_ROWS
    reasons = {
        f"fewer than {FEWEST_ROWS} of this type in the region or outside it": few,
        "contact does not vary within any section that has both": table["z"].isna(),
    }
    return with_fdr(table, reasons).sort_values("p_value", kind="stable", ignore_index=True)


def _difference_z(units: Units, touches: Array, regions: int) -> Array:
    """Regions × partners: the normal deviate of the mixed model's p-value, in the direction of the raw difference."""
    sums, inside = units.members @ touches, np.eye(regions)[units.labels]
    by_stratum = indicator(units.strata, units.strata.max(initial=0) + 1)
    means = ratio(by_stratum @ sums, (by_stratum @ units.sizes)[:, None], 0)[units.strata]
    observed = inside.T @ (sums - units.sizes[:, None] * means)
    p = MixedModel(units, units.sizes).slopes(sums, inside).p_values(observed)
    return np.asarray(-np.sign(observed) * special.ndtri(p / 2))


def _two_by_two(touching: Array, sizes: Array, z: Array) -> dict[str, Array]:
    total, all_touching = sizes.sum(), touching.sum(axis=0)
    margins = sizes * (total - sizes) * all_touching * (total - all_touching)
    here, elsewhere = ratio(touching, sizes), ratio(all_touching - touching, total - sizes)
    chi_squared, p_value = ratio(total * (touching * total - sizes * all_touching) ** 2, margins), normal_p(z)
    rarest = np.minimum(sizes, total - sizes) * np.minimum(all_touching, total - all_touching)
    for region, partner in np.argwhere((rarest < SPARSE_TABLE * total) & (margins > 0)):
        from scipy.stats import fisher_exact

        own, size, anywhere = touching[region, partner], sizes[region, 0], all_touching[partner]
        exact = fisher_exact([[own, size - own], [anywhere - own, total - size - anywhere + own]]).pvalue
        p_value[region, partner] = np.maximum(p_value[region, partner], exact)
    return {
        "touching": here,
        "touching_elsewhere": elsewhere,
        "difference": here - elsewhere,
        "chi_squared": chi_squared,
        "z": z,
        "p_value": p_value,
    }


def _contacts(stratum: Stratum) -> tuple[Array, Array]:
    """Over ordered pairs of neighbours: the contacts, and their mean over shuffles."""
    sums, rows = stratum.shares.sum(axis=0, dtype=np.float64), len(stratum.rows)
    distinct_pairs = np.outer(sums, sums) - stratum.shares.T @ stratum.shares
    return stratum.shares.T @ (stratum.graph @ stratum.shares), stratum.graph.nnz * distinct_pairs / (rows * (rows - 1))


def _counts(observed: Array, expected: Array) -> dict[str, Array]:
    """A contact within one type was counted from both ends."""
    observed, expected = (counts / (1 + np.eye(len(counts))) for counts in (observed, np.maximum(expected, 0)))
    enrichment = np.where(expected > 0, np.log2((observed + 0.5) / (expected + 0.5)), np.nan)
    return {"contacts": observed, "expected": expected, "log2_enrichment": enrichment}


def _shuffled_p(
    tissue: Tissue, found: list[Stratum], observed: Array, permutations: int, rng: np.random.Generator, monitor: Monitor
) -> Array:
    halves = [sparse.triu(stratum.graph, format="csr") for stratum in found]
    exceedances = np.zeros(observed.shape)
    for start in range(0, permutations, SHUFFLES_AT_ONCE):
        monitor.report("Shuffling", start, permutations)
        counts = np.zeros((min(SHUFFLES_AT_ONCE, permutations - start), *observed.shape))
        for stratum, half in zip(found, halves, strict=True):
            if tissue.types is None:
                shuffles = (rng.permutation(stratum.shares) for _ in counts)
                counts += [shares.T @ (half @ shares) for shares in shuffles]
            else:
                # Cells of other types are coded -1, and shuffled as one more type.
                states = len(observed)
                kinds = states + (tissue.others is not None)
                types = tissue.types[stratum.rows] % kinds
                counts += _shuffled_contacts(types, half, kinds, len(counts), rng)[:, :states, :states]
        exceedances += (counts + counts.swapaxes(1, 2) >= observed * (1 - 1e-6)).sum(axis=0)
    return permutation_p(exceedances, permutations)


def _shuffled_contacts(types: Array, half: Sparse, states: int, draws: int, rng: np.random.Generator) -> Array:
    """Draws × states × states. While their joint table stays small, two draws share one pass over the edges."""
    first, second = np.array(half.nonzero(), np.intp)
    cells, together = states**2, 2 if states**4 <= len(first) else 1
    counts = []
    for _ in range(0, draws, together):
        packed = np.zeros(len(types), np.int32)
        for _ in range(together):
            packed = packed * cells + shuffled(types, rng)
        pairs = (packed * states).take(first, mode="clip")
        pairs += packed.take(second, mode="clip")
        joint = np.bincount(pairs, minlength=cells**together).reshape(cells, -1)
        counts += [joint.sum(axis=1), joint.sum(axis=0)][:together]
    return np.reshape(counts[:draws], (draws, states, states))
