"""What is compared between groups: composition, colocalisation, expression and signalling, each patient by patient."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral_models.analytics.cohorts.comparison import compare
from littoral_models.analytics.cohorts.design import Cohort
from littoral_models.analytics.cohorts.survival import cox
from littoral_models.analytics.neighbourhood.colocalisation import pair_table, stratum_graphs
from littoral_models.analytics.programmes import state_specific
from littoral_models.analytics.programmes.differential import LEVEL_FLOOR
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.spillover import Covariate, less_spillover, modelled
from littoral_models.analytics.signalling.partners import (
    LEAST_DETECTED,
    Interactions,
    combination_table,
    combinations,
    group_levels,
    limiting_subunit,
    representatives,
)
from littoral_models.analytics.strata import crossed
from littoral_models.analytics.structure.composition import amounts, cells_in, region_sizes
from littoral_models.analytics.structure.footprint import UM2_PER_MM2, Extent
from littoral_models.analytics.structure.objects import burden
from littoral_models.analytics.tissue import FEWEST_ROWS, Labels, Tissue, long_table
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, indicator
from littoral_models.numerics.statistics import benjamini_hochberg, ratio

LEAST_MEAN_COUNT = 5
UNTESTED_NOISE = 0.1  # of a gene's level, where too few patients give no interval
MISFIT = "the states' shares cannot explain its counts"
UNMEASURED = "not measured in every section"
TOO_FAINT = f"under {LEAST_MEAN_COUNT} counts a patient"


@dataclass(frozen=True)
class PatientValues:
    features: pd.DataFrame
    values: Array  # units × features, on the scale of the groups' means

    def table(self, cohort: Cohort, wanted: pd.DataFrame) -> pd.DataFrame:
        """A row for each patient and each of the `wanted` features, which keep their other columns."""
        wanted = wanted.merge(self.features.assign(place=np.arange(len(self.features))))
        values = self.values[:, wanted.pop("place")]
        table = wanted.merge(cohort.unit_table, how="cross").assign(value=values.T.ravel())
        return table.dropna(subset="value", ignore_index=True)


@dataclass(frozen=True)
class Comparison:
    tests: pd.DataFrame
    patients: PatientValues
    values: pd.DataFrame | None = None  # what was compared, for each section
    tested: Array | None = None  # units × features, on the scale that was tested


def compare_composition(cohort: Cohort, kinds: Mapping[str, Tissue], chosen: Array) -> Comparison:
    """The share of the chosen rows in each state of each kind (types, regions). The effect is a log2 odds ratio."""
    samples = _samples(cohort, chosen)
    found = [amounts(tissue, samples) for tissue in kinds.values()]
    sizes = [region_sizes(tissue, samples).round() for tissue in kinds.values()]
    shares = np.hstack([ratio(part, size * (size >= FEWEST_ROWS)) for part, size in zip(found, sizes, strict=True)])
    by_unit = cohort.by_unit(shares)
    # One pseudocount for all sections, or small ones would seem richer in absent states.
    floor = 0.5 / max(float(np.median(sizes)), FEWEST_ROWS)
    odds = np.log2((by_unit + floor) / (1 - np.minimum(by_unit, 1) + floor))
    return _tested(cohort, _features(kinds), odds, by_unit, share=shares)


def compare_densities(cohort: Cohort, tissue: Tissue, extent: Extent, chosen: Array) -> Comparison:
    """Each state's cells in all of a patient's chosen tissue, over its area. The effect is a log2 ratio."""
    cells, areas = cells_in(tissue, _samples(cohort, chosen), extent)
    cells, areas = np.nan_to_num(cells), areas * np.isfinite(cells[:, :1])  # a section may have no count of nuclei
    by_unit, features = cohort.pooled(cells, areas), _features({"density": tissue})
    logs = np.log2(by_unit + _half_a_count(cohort, areas))
    return _tested(cohort, features, logs, by_unit, area_mm2=areas, cells_per_mm2=ratio(cells, areas))


def compare_structures(
    cohort: Cohort, kinds: Mapping[str, Array], sizes: Array, extent: Extent, chosen: Array
) -> Comparison:
    """`kinds` gives each row's structure, for all structures and for some sorts of them. Effects are log2 ratios."""
    samples, names, parts = _samples(cohort, chosen), list[tuple[str, str]](), list[tuple[Array, Array, float]]()
    for kind, structures in kinds.items():
        found = burden(structures, sizes, extent.areas, samples)
        count, area = found["structures"].to_numpy(), found["area_mm2"].to_numpy()
        covered, half = found["share_of_area"].fillna(0).to_numpy() * area, _half_a_count(cohort, area)
        own = {"per mm²": (count, area, half)}
        if not names:
            smallest = sizes.min(initial=UM2_PER_MM2) / UM2_PER_MM2
            own |= {
                "share of area": (covered, area, half * smallest),
                "mean area (µm²)": (UM2_PER_MM2 * covered, count, 0),
            }
        names += [(f"{kind}: {measure}", "structures") for measure in own]
        parts += own.values()
    totals, bases, floors = (np.array(each).T for each in zip(*parts, strict=True))
    by_unit, features = cohort.pooled(totals, bases), pd.DataFrame(names, columns=["state", "kind"])
    return _tested(cohort, features, np.log2(by_unit + floors), by_unit, value=ratio(totals, bases))


def _half_a_count(cohort: Cohort, areas: Array) -> float:
    """In the median patient's tissue. It is the same for all, or small biopsies would seem richer in what they lack."""
    totals = np.bincount(cohort.sample_table["unit"], areas.ravel())
    return 0.5 / float(np.median(totals[totals > 0])) if totals.any() else np.nan


def _features(kinds: Mapping[str, Tissue]) -> pd.DataFrame:
    pairs = [(state, kind) for kind, tissue in kinds.items() for state in tissue.states]
    return pd.DataFrame(pairs, columns=["state", "kind"])


def _tested(cohort: Cohort, features: pd.DataFrame, values: Array, shown: Array, **by_sample: Array) -> Comparison:
    """Between the groups, or against the outcome."""
    tests = cox(cohort.outcome, features, values) if cohort.outcome else compare(cohort, features, values, shown)
    return Comparison(tests, PatientValues(features, shown), _by_sample(cohort, features, **by_sample), values)


def compare_colocalisation(cohort: Cohort, tissue: Tissue, graph: Sparse, chosen: Array) -> Comparison:
    """Each section's SCI is an effect size, so unlike a z-score it does not grow with the section."""
    states = len(tissue.states)
    features = pair_table(tissue, False)
    sums, rows = np.zeros((2, len(cohort.sample_table), states * states))
    samples = _samples(cohort, chosen)
    strata = None if tissue.strata is None else crossed(tissue.strata, [samples.codes])
    for stratum in stratum_graphs(replace(tissue, sections=samples, strata=strata), graph, chosen):
        index = stratum.cross_correlation()[0].ravel()
        sums[stratum.section] += len(stratum.rows) * np.nan_to_num(index)
        rows[stratum.section] += len(stratum.rows) * np.isfinite(index)
    indices, features = ratio(sums, rows)[:, features.index], features.reset_index(drop=True)
    by_unit = cohort.by_unit(indices)
    return _tested(cohort, features, by_unit, by_unit, cross_correlation=indices)


def compare_expression(cohort: Cohort, data: Expression, chosen: Array, monitor: Monitor = SILENT) -> Comparison:
    """Pseudobulk counts of the chosen rows, scaled by the median ratio. The effect is a log2 fold change."""
    units = np.where(chosen, cohort.units, -1)
    members = indicator(units, len(cohort.unit_table))
    sums = data.sums(members, monitor).toarray().astype(np.float64)
    sums[:, ~data.shared] = 0
    enough = (np.bincount(units + 1, minlength=len(sums) + 1)[1:] >= FEWEST_ROWS) & sums.any(axis=1)
    scaled = np.full(sums.shape, np.nan)
    if enough.any():
        own = sums[enough]
        if data.spillover:
            own = _less_spillover(cohort, enough, own, modelled(data.spillover, members[enough], data.totals))
        scaled[enough] = own / _size_factors(own)[:, None]
    faint = sums[enough].sum(axis=0) < LEAST_MEAN_COUNT * enough.sum()
    per_million = 1e6 * ratio(sums, sums.sum(axis=1, keepdims=True))
    features = pd.DataFrame({"gene": data.genes})
    tests = compare(cohort, features[~faint], np.log2(scaled[:, ~faint] + 0.5), per_million[:, ~faint], moderate=True)
    skipped = features[faint].assign(status=np.where(data.shared[faint], TOO_FAINT, UNMEASURED))
    return Comparison(
        _with_skipped(tests, skipped), PatientValues(features, np.where(enough[:, None], per_million, np.nan))
    )


def compare_levels(cohort: Cohort, data: Expression, chosen: Array, monitor: Monitor = SILENT) -> Comparison:
    """The same for the mean intensities of proteins. The median ratio takes out each patient's overall brightness."""
    members = indicator(np.where(chosen, cohort.units, -1), len(cohort.unit_table))
    sizes = members.getnnz(axis=1)[:, None]
    means = ratio(
        data.sums(members, monitor).toarray().astype(np.float64) * data.shared, sizes * (sizes >= FEWEST_ROWS)
    )
    means[~(enough := np.nansum(means, axis=1) > 0)] = np.nan
    if enough.any():
        means[enough] /= _size_factors(means[enough])[:, None]
    features, usual = pd.DataFrame({"gene": data.genes}), means[enough].sum(axis=0) / max(enough.sum(), 1)
    seen = means[:, usual > 0]
    tests = compare(cohort, features[usual > 0], np.log2(seen + LEVEL_FLOOR * usual[usual > 0]), seen)
    skipped = features[usual <= 0].assign(status=np.where(data.shared[usual <= 0], "no signal", UNMEASURED))
    return Comparison(_with_skipped(tests, skipped), PatientValues(features, means))


def _less_spillover(cohort: Cohort, used: Array, sums: Array, covariate: Covariate) -> Array:
    groups, depths = cohort.unit_table["group"].to_numpy()[used], sums.sum(axis=1)
    control, *cases = ((groups == name) / max((groups == name).sum(), 1) for name in (cohort.control, *cohort.cases))
    contrasts = np.stack([case - control for case in cases]) / depths
    return less_spillover(sums, depths, np.zeros(len(sums), int), contrasts, [covariate]).clip(0)


def compare_state_expression(
    cohort: Cohort, data: Expression, shares: Array, states: Sequence[int], chosen: Array, monitor: Monitor = SILENT
) -> list[Comparison]:
    """Each state's own rates, from spots whose RNA has these `shares`. The effect is a log2 fold change."""
    samples = np.where(chosen & (data.totals > 0) & shares.any(axis=1), cohort.samples, -1)
    patients = cohort.sample_table["unit"].to_numpy()
    found = state_specific.patient_rates(data, shares, samples, patients, states, monitor)
    return [_compare_rates(cohort, data, rates, tested) for rates, tested in found]


def _compare_rates(cohort: Cohort, data: Expression, rates: Array, tested: Array) -> Comparison:
    """An estimated rate may be negative, and its log would fall with its noise, so rates are tested as they are."""
    features, rates = pd.DataFrame({"gene": data.genes}), 1e6 * rates[:, tested]
    level = np.maximum(np.nansum(rates, axis=0) / max(np.isfinite(rates).any(axis=1).sum(), 1), 1)
    # The added log changes no difference, and lets variances be moderated among genes of like level.
    tests = compare(cohort, features[tested], rates / level + np.log(level), rates, moderate=True)
    scale = tests["gene"].map(dict(zip(data.genes[tested], level, strict=True)))
    middle = (tests["case_mean"] + tests["control_mean"]) / 2
    noise = ((tests["high"] - tests["low"]) / 8).fillna(UNTESTED_NOISE) * scale
    if (
        impossible := tests[["case_mean", "control_mean"]].min(axis=1) < (tests["low"] - tests["high"]) / 2 * scale
    ).any():
        tests.loc[impossible, ["effect", "low", "high", "p_value"]], tests.loc[impossible, "status"] = np.nan, MISFIT
        tests["fdr"] = tests.groupby("case")["p_value"].transform(lambda p: benjamini_hochberg(p.to_numpy()))
        tests = tests.iloc[np.argsort(impossible.to_numpy(), kind="stable")]

    def positive(rate: pd.Series) -> pd.Series:
        """Equation 8: a rate that its noise swamps is small, and never zero."""
        return (rate + np.hypot(rate, 2 * noise)) / 2

    for name in ("effect", "low", "high"):
        half = tests[name] * scale / 2
        tests[name] = np.log2(positive(middle + half) / positive(middle - half))
    tests[["case_mean", "control_mean"]] = tests[["case_mean", "control_mean"]].apply(positive)
    skipped = features[~tested].assign(status=np.where(data.shared[~tested], state_specific.NOT_EXPRESSED, UNMEASURED))
    return Comparison(_with_skipped(tests, skipped), PatientValues(features[tested], np.maximum(rates, 0)))


def by_state(comparisons: dict[str, Comparison]) -> Comparison:
    """As one table that names the states. Each keeps its own false discovery rates."""

    def named(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return (
            pd.concat(list(tables), keys=list(comparisons), names=["state"]).reset_index(level=0).reset_index(drop=True)
        )

    tests = named(each.tests for each in comparisons.values()).sort_values("p_value", kind="stable", ignore_index=True)
    patients = [each.patients for each in comparisons.values()]
    values = np.concatenate([each.values for each in patients], axis=1)
    return Comparison(tests, PatientValues(named(each.features for each in patients), values))


def _with_skipped(tests: pd.DataFrame, skipped: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([tests, skipped], ignore_index=True) if len(skipped) else tests


def compare_signalling(
    cohort: Cohort,
    tissue: Tissue,
    logged: Sparse,
    found: Interactions,
    chosen: Array,
    top_share: float,
    monitor: Monitor = SILENT,
    sources: Array | bool = True,
) -> Comparison:
    """Each patient's own CellPhoneDB score. Combinations are chosen blind to the groups.

    The log is taken after the mean: a mean of logs falls with sequencing depth, which may differ between groups.
    """
    units, states = np.where(chosen, cohort.units, -1), len(tissue.states)
    codes = np.full(len(units), -1)
    for unit in range(len(cohort.unit_table)):
        monitor.report("Scoring patients", unit, len(cohort.unit_table))
        own = representatives(tissue, units == unit, top_share)
        codes[own >= 0] = unit * states + own[own >= 0]
    means, detected = (
        levels.reshape(-1, states, logged.shape[1])
        for levels in group_levels(logged.expm1(), codes, len(cohort.unit_table) * states)
    )
    means = np.log1p(means)
    # A signal of one group alone must pass, so it needs only half as many patients as the smallest group has.
    needed = max(cohort.unit_table["group"].value_counts().min() / 2, 1)
    pair, sender, receiver = combinations(
        *(
            (limiting_subunit(detected * sources, side) > LEAST_DETECTED).sum(axis=0) >= needed
            for side in (found.ligands, found.receptors)
        )
    )
    scores = (
        limiting_subunit(means, found.ligands)[:, sender, pair]
        + limiting_subunit(means, found.receptors)[:, receiver, pair]
    ) / 2
    features = combination_table(tissue, found, pair, sender, receiver)
    return Comparison(compare(cohort, features, scores), PatientValues(features, scores))


def _size_factors(sums: Array) -> Array:
    """The median ratio to the mean profile (Anders and Huber 2010), which a few abundant genes cannot sway."""
    totals = sums.sum(axis=1)
    common = np.log(sums[:, (sums > 0).all(axis=0)])
    logs = np.median(common - common.mean(axis=0), axis=1) if common.size else np.log(totals)
    return np.asarray(np.exp(logs - logs.mean()))


def _samples(cohort: Cohort, chosen: Array) -> Labels:
    return Labels(np.where(chosen, cohort.samples, -1), tuple(cohort.sample_table["section"]))


def _by_sample(cohort: Cohort, features: pd.DataFrame, **values: Array) -> pd.DataFrame:
    table = long_table({"sample": np.arange(len(cohort.sample_table)), "feature": np.arange(len(features))}, **values)
    labels = (
        cohort.sample_table[["section", "patient", "group"]].take(table.pop("sample")),
        features.take(table.pop("feature")),
    )
    return pd.concat([*(part.reset_index(drop=True) for part in labels), table], axis=1).dropna(ignore_index=True)
