"""Each row's share of malignant cells, and each patient's clones. The equations are in docs/methods/copy-number.md."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.tumours import copy_number as common
from littoral_models.analytics.tumours.copy_number import FEWEST_NORMAL, AlongGenome, CopyNumber
from littoral_models.analytics.tumours.diploid import Diploid
from littoral_models.analytics.tumours.genome import WINDOW, Genome
from littoral_models.analytics.tumours.groups import FEWEST_ROWS, GROUPS, Groups, blending
from littoral_models.analytics.tumours.runs import Change, RunTest
from littoral_models.analytics.tumours.subclones import Baseline, Clones, find_clones
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, blocks, indicator, sample_rows
from littoral_models.numerics.spatial import section_rows
from littoral_models.numerics.statistics import ratio

SAMPLED_ROWS, PATIENT_ROWS = 12_000, (600, 3000)
CALLS = ("malignant", "not malignant")
# What a patient's calls rest on.
RUNS, EPITHELIUM, NOTHING = "runs along the genome", "epithelium that is not named normal", "none"
SURE_GENES = 2000  # with fewer, to find no runs is no sign that there are none
LEAST_EPITHELIUM = 0.25  # a clone with less is of another lineage, as a sarcoma is
STRAY = 0.1  # of a tumour spot's malignant counts: so many may have spread from elsewhere
STRIPS = 56
SEGMENT_COLUMNS = ["patient", "clone", "chromosome", "start", "end", "genes", "arms", "cancer_genes", "log_ratio", "z"]


@dataclass(frozen=True)
class _Patient:
    name: str
    rows: Array
    sample: Array  # the rows that were grouped
    groups: Groups
    clones: Clones | None
    evidence: str
    filters: Array  # genes × (epithelial share, malignant share, each clone's strength)
    is_carcinoma: bool = True

    @property
    def changes(self) -> dict[str, Change]:
        found = self.clones.changes if self.clones else []
        return {f"{self.name} clone {at + 1}": change for at, change in enumerate(found)}

    def rows_in(self, groups: Array) -> Array:
        return np.asarray(self.sample[np.append(groups, False)[self.groups.codes]])


def call_copy_number(
    data: Expression,
    located: pd.DataFrame | None,
    patients: pd.Categorical,
    normal: Array | None = None,
    most_clones: int = GROUPS,
    window: int = WINDOW,
    seed: int = 0,
    monitor: Monitor = SILENT,
    epithelial: Array | None = None,
    are_cells: bool = False,
) -> CopyNumber:
    """`epithelial` is each row's share of the cells that could be malignant, by a fit. Without it the atlas says."""
    rng, codes = np.random.default_rng(seed), np.where(data.totals > 0, patients.codes, -1)
    members = [own for own in section_rows(codes) if len(own) >= FEWEST_ROWS]
    if not members:
        raise InputError("TOO_FEW_ROWS", f"Copy number needs a patient with {FEWEST_ROWS} spots or cells.")
    most, diploid = int(np.clip(SAMPLED_ROWS // len(members), *PATIENT_ROWS)), Diploid(data.genes, data.shared)
    rows = np.sort(np.concatenate([sample_rows(own, most, rng) for own in members]))
    identity = sparse.identity(len(codes), np.float32, "csr")
    blend = identity if are_cells else blending(common.touching_rows(data, codes), data.totals)
    to_rates = sparse.csr_matrix(blend @ sparse.diags(ratio(np.ones(1), data.totals, 0)))
    named = indicator(np.where(False if normal is None else normal, codes, -1), len(patients.categories))
    read = data.sums(sparse.vstack([identity[rows], to_rates[rows], named]))
    usable = data.shared if normal is not None else diploid.known
    genome = None if located is None else common.expressed_genome(located, read[: len(rows)], usable, window)
    if normal is None and not diploid:
        raise InputError("NO_REFERENCE", "The atlas knows too few of these genes. Name the normal rows.")
    if genome and normal is not None and named.nnz < FEWEST_NORMAL:
        raise InputError("NO_REFERENCE", f"Copy number needs {FEWEST_NORMAL} normal rows, not {named.nnz}.")
    test = RunTest(genome, window, seed, diploid.levels[genome.genes]) if genome else None
    stated, fits = read[2 * len(rows) :].toarray().astype(np.float64), list[_Patient]()
    for own in members:
        monitor.report("Finding clones", len(fits), len(members))
        code, drawn = codes[own[0]], np.flatnonzero(codes[rows] == codes[own[0]])
        groups, clones = Groups(read[drawn], read[drawn + len(rows)], data.shared, genome, rng), None
        shares = diploid.epithelial(groups.pools) if epithelial is None else groups.means(epithelial[rows[drawn]])
        if genome and test:
            counts = (stated[code] if named[code].nnz >= FEWEST_NORMAL else stated.sum(axis=0))[genome.genes]
            baseline = None if normal is None else Baseline(counts, groups.means(normal[rows[drawn]]) > 0.5)
            clones = find_clones(groups.pools[:, genome.genes], groups.sizes, shares, baseline, test, most_clones)
        if clones and (clones.changes or len(counts) >= SURE_GENES):
            evidence = NOTHING if clones.is_undecided else RUNS
        else:
            evidence = EPITHELIUM if normal is not None and diploid else NOTHING
        name = str(patients.categories[code])
        fits.append(_Patient(name, own, rows[drawn], groups, clones, evidence, *_filters(groups, clones, shares)))

    estimates, chromosomes = _read_rows(data, genome, fits, monitor)
    estimates = to_rates @ estimates
    per_row = _call_rows(fits, estimates, blend @ data.totals, epithelial, normal, test, are_cells)
    analysed = per_row["epithelial_share"].notna().to_numpy()
    per_row["copy_number_status"] = common.row_statuses(data, analysed, per_row["copy_number_call"].isna().to_numpy())
    table = _patient_table(fits, per_row, genome, test)
    if not (genome and test):
        return CopyNumber(per_row, table, None)
    samples = [read[np.flatnonzero(np.isin(rows, fit.sample))][:, genome.genes] for fit in fits]
    return CopyNumber(per_row, table, AlongGenome(genome, chromosomes, *_tables(genome, test, fits, samples, per_row)))


def malignant_parts(malignant: Array, shares: pd.DataFrame, epithelial: list[str]) -> pd.DataFrame:
    """Rows × states: takes each row's malignant share from its states, the epithelial and most malignant first."""
    malignant = np.nan_to_num(malignant)
    ranks = (malignant @ shares / shares.sum()).fillna(0) + shares.columns.isin(epithelial)
    ordered = shares[ranks.sort_values(ascending=False, kind="stable").index]
    parts = (malignant[:, None] - (ordered.cumsum(axis=1) - ordered)).clip(0, ordered).round(6)
    return parts.loc[:, parts.any()]


def _filters(groups: Groups, clones: Clones | None, epithelial: Array) -> tuple[Array, bool]:
    if not (clones and clones.changes):
        return groups.filters(np.c_[epithelial, np.zeros(len(epithelial))]), True
    is_carcinoma = bool(epithelial[clones.owners >= 0].max() >= LEAST_EPITHELIUM)
    malignant = clones.malignant_shares(epithelial if is_carcinoma else np.ones(len(epithelial)), groups.sizes)
    return groups.filters(np.c_[epithelial, malignant, clones.strengths]), is_carcinoma


def _read_rows(
    data: Expression, genome: Genome | None, fits: list[_Patient], monitor: Monitor
) -> tuple[Array, pd.DataFrame]:
    """Each row's counts times its patient's filters, and its log ratio on each chromosome."""
    size, names = len(data.sections), genome.chromosome_names if genome else []
    owners, width = np.full(size, -1), max(fit.filters.shape[1] for fit in fits)
    filters = np.zeros((len(fits), len(data.genes), len(names) + width), np.float32)
    for at, fit in enumerate(fits):
        owners[fit.rows], filters[at, :, len(names) : len(names) + fit.filters.shape[1]] = at, fit.filters
        if genome:
            filters[at, genome.genes, genome.chromosomes] = fit.groups.weights[genome.genes]
    sums = np.zeros((size, len(names) + width), np.float32)
    for span, block in blocks(data.counts):
        monitor.report("Calling rows", span.start, size)
        for inside in section_rows(owners[span]):
            sums[inside + span.start] = block[inside] @ filters[owners[span][inside[0]]]
    ratios = np.full((size, len(names)), np.nan, np.float32)
    for fit, own in zip(fits, filters, strict=True):
        if genome and fit.clones:
            observed, usual = sums[fit.rows, : len(names)], fit.clones.baseline.counts @ own[genome.genes, : len(names)]
            logs = np.log((observed + 1) / (observed.sum(axis=1, keepdims=True) * usual / usual.sum() + 1))
            logs += fit.clones.baseline.runs_by(genome.chromosomes)
            ratios[fit.rows] = logs - np.median(logs, axis=1, keepdims=True)
    return sums[:, len(names) :], pd.DataFrame(ratios, columns=names, copy=False)


def _call_rows(
    fits: list[_Patient],
    estimates: Array,
    depths: Array,
    fitted: Array | None,
    normal: Array | None,
    test: RunTest | None,
    are_cells: bool,
) -> pd.DataFrame:
    """Equations 9 and 10."""
    size, labels = len(depths), list[str]()
    epithelial = (estimates[:, 0] if fitted is None else fitted).clip(0, 1)
    fraction = ratio(estimates[:, 1], estimates[:, 0].clip(0), 0).clip(0, 1)
    share, score, call, clone = np.full(size, np.nan), np.full(size, np.nan), np.full(size, -1), np.full(size, -1)
    analysed, reference = np.zeros(size, bool), np.zeros(size, bool) if normal is None else normal.copy()
    for fit in fits:
        rows, analysed[fit.rows], least, fewest = fit.rows, True, 0.5, 0.0
        if fit.clones and normal is None:
            reference[fit.rows_in(fit.clones.baseline.groups)] = True
        if fit.evidence == NOTHING:
            continue
        own = (1 if fit.evidence == EPITHELIUM else fraction[rows]) * epithelial[rows]
        share[rows] = (own if fit.is_carcinoma else estimates[rows, 1].clip(0, 1)) * (normal is None or ~normal[rows])
        score[rows] = 0 if fit.evidence == RUNS else np.nan
        if fit.clones and fit.changes and test:
            counts, rest = share[rows] * depths[rows], fit.rows_in(fit.clones.baseline.groups)
            least = min(0.5, (_typical(share[rows], counts) + np.median(share[rest] if len(rest) else 0)) / 2)
            fewest = 0 if are_cells else STRAY * _typical(counts, counts)
            strengths = estimates[rows, 2 : 2 + len(fit.changes)]
            best, amplitudes = strengths.argmax(axis=1), np.array([*map(test.amplitude, fit.clones.changes)])
            clone[rows], score[rows] = best + len(labels), strengths.max(axis=1) * amplitudes[best]
            labels += fit.changes
        call[rows] = (share[rows] <= least) | (share[rows] * depths[rows] < fewest)
    per_row = {
        "malignant_share": share,
        "epithelial_share": np.where(analysed, epithelial, np.nan),
        "copy_number_call": pd.Categorical.from_codes(call, CALLS),
        "copy_number_clone": pd.Categorical.from_codes(np.where(call == 0, clone, -1), labels),
        "copy_number_score": score,
        "copy_number_reference": reference & analysed,
    }
    return pd.DataFrame(per_row)


def _typical(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])


def _patient_table(
    fits: list[_Patient], per_row: pd.DataFrame, genome: Genome | None, test: RunTest | None
) -> pd.DataFrame:
    def described(fit: _Patient) -> dict[str, object]:
        rows, agreement = per_row.iloc[fit.rows], np.nan
        if genome and test and fit.clones:
            chosen = fit.clones.owners >= 0 if fit.changes else ~fit.clones.baseline.groups
            change = fit.clones.baseline.change((chosen @ fit.groups.pools)[genome.genes], test)
            agreement = common.genomic_agreement(genome, change.log_ratio * change.weights)
        return {
            "patient": fit.name,
            "evidence": fit.evidence,
            "rows": len(rows),
            "normal_rows": rows["copy_number_reference"].sum(),
            "aneuploid_reference": fit.clones.baseline.aneuploid if fit.clones else np.nan,
            "genomic_agreement": agreement,
            "p_value": fit.clones.p_value if fit.clones else np.nan,
            "clones": len(fit.changes),
            "malignant_rows": (rows["copy_number_call"] == CALLS[0]).sum(),
        }

    return pd.DataFrame(map(described, fits))


def _tables(
    genome: Genome, test: RunTest, fits: list[_Patient], samples: list[Sparse], per_row: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, pd.DataFrame]]:
    """The profiles of the clones, their tree, their segments, and the profiles of strips of like rows."""

    def smoothed(change: Change) -> Array:
        means = genome.means(change.log_ratio, change.weights)
        return np.asarray(means - np.median(means))

    clones = [{name: smoothed(change) for name, change in fit.changes.items()} for fit in fits]
    profiles, strips, kinds = dict[str, Array](), list[Array](), list[str]()
    for fit, sample, own in zip(fits, samples, clones, strict=True):
        assert fit.clones
        rows, rest = per_row.iloc[fit.sample], f"{fit.name} {CALLS[1] if fit.evidence == RUNS else 'other'}"
        kind, profiles = rows["copy_number_clone"].astype(object).fillna(rest).to_numpy(), profiles | own
        if (kind == rest).any():
            profiles[rest] = smoothed(fit.clones.baseline.change((kind == rest).astype(float) @ sample, test))
        order = np.argsort(-rows["malignant_share"].to_numpy(), kind="stable")
        for name in [name for name in [*own, rest] if name in kind]:
            chosen = order[kind[order] == name]
            count = int(np.clip(STRIPS / len(fits) * len(chosen) / len(rows), 1, len(chosen)))
            for strip in np.array_split(chosen, count):
                strips.append(smoothed(fit.clones.baseline.change(np.ones(len(strip)) @ sample[strip], test)))
                kinds.append(name)
    segments = [
        (fit.name, name, *genome.span(segment.first, segment.last), segment.log_ratio, segment.z)
        for fit in fits
        for name, change in fit.changes.items()
        for segment in test.segments(change)
    ]
    by_strip = common.window_table(genome, dict(enumerate(strips, 1))).rename(columns={"clone": "strip"})
    details = {
        "segments": pd.DataFrame(segments, columns=SEGMENT_COLUMNS),
        "strips": by_strip.assign(clone=np.repeat(kinds, len(genome.windows))),
    }
    return common.window_table(genome, profiles), common.clone_tree(clones), details
