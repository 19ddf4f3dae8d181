"""Copy number as inferCNV gives it (Tirosh et al. 2016): smoothed expression, cut into a set number of clones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.tumours import copy_number as common
from littoral_models.analytics.tumours.copy_number import FEWEST_NORMAL, AlongGenome, CopyNumber
from littoral_models.analytics.tumours.genome import FEWEST_GENES, WINDOW, Genome
from littoral_models.analytics.tumours.malignancy import call_copy_number
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise, principal_axes
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, blocks, indicator, sample_rows
from littoral_models.numerics.clustering import by_size
from littoral_models.numerics.spatial import section_rows
from littoral_models.numerics.statistics import ratio

SAMPLED_ROWS = 12_000
PATIENT_ROWS = (400, 3000)
CLONES = 3
NORMAL_SHARE = 0.2
COMPONENTS = 10


@dataclass(frozen=True)
class _Patient:
    reference: Array  # mean log expression of the normal rows
    offset: Array  # their mean smoothed profile
    direction: Array  # the other rows' mean profile, scaled so that projecting on it gives log units
    clones: Array  # clones × windows
    agreement: float


def infer_copy_number(
    data: Expression,
    located: pd.DataFrame,
    patients: pd.Categorical,
    normal: Array | None = None,
    clones: int = CLONES,
    window: int = WINDOW,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> CopyNumber:
    """Without a mask of `normal` rows, each patient's least malignant fifth by the default method stands for them."""
    rng, size, stated = np.random.default_rng(seed), len(data.totals), normal is not None
    codes = np.where(data.totals > 0, patients.codes, -1)
    if normal is None:
        called = call_copy_number(data, located, patients, window=window, seed=seed).rows
        ordered = called.assign(code=codes).sort_values(["malignant_share", "epithelial_share"]).groupby("code")
        normal = (ordered.cumcount() < NORMAL_SHARE * ordered["code"].transform("size")).sort_index().to_numpy()
    members, reference = {int(codes[rows[0]]): rows for rows in section_rows(codes)}, normal & (codes >= 0)
    if reference.sum() < FEWEST_NORMAL:
        raise InputError("NO_REFERENCE", f"Copy number needs {FEWEST_NORMAL} normal rows, not {reference.sum()}.")
    most = int(np.clip(SAMPLED_ROWS // len(members), *PATIENT_ROWS))
    drawn = [sample_rows(rows[reference[rows] == side], most // 2, rng) for rows in members.values() for side in (0, 1)]
    sample = np.sort(np.concatenate(drawn))
    logged = data.logged(sample)
    genome = common.expressed_genome(located, logged, data.shared, window)
    if genome is None:
        raise InputError(
            "TOO_FEW_GENES",
            f"inferCNV needs {FEWEST_GENES} expressed genes with a position. Use whole-transcriptome data, and "
            "positions that name genes as the data do.",
        )
    logged = logged[:, genome.genes]

    fits: dict[int, _Patient] = {}
    for code in members:
        monitor.report("Finding clones", len(fits), len(members))
        own = codes[sample] == code
        if (own & reference[sample]).sum() >= FEWEST_NORMAL:
            normal_rows = logged[own & reference[sample]]
        elif stated:
            normal_rows = logged[reference[sample]]
        else:
            continue
        others = own & ~reference[sample]
        others = others if others.any() else own
        fits[code] = _fit(genome, normal_rows, logged[others], data.totals[sample[others]], clones, rng)
    if not fits:
        raise InputError("NO_REFERENCE", "No patient has enough rows to find normal ones among. Name the normal rows.")

    chromosome, names = pd.factorize(genome.windows["chromosome"])
    averaging = (indicator(chromosome, len(names)).toarray() / np.bincount(chromosome)[:, None]).T.astype(np.float32)
    score, clone = np.full(size, np.nan), np.full(size, -1)
    by_chromosome = np.full((size, len(names)), np.nan, np.float32)
    first = dict(zip(fits, np.cumsum([0, *(len(fit.clones) for fit in fits.values())]), strict=False))
    for span, block in blocks(data.counts):
        monitor.report("Smoothing along the genome", span.start, size)
        block = log_normalise(block[:, genome.genes], data.depth, data.totals[span])
        for inside in section_rows(np.where(np.isin(codes[span], list(fits)), codes[span], -1)):
            rows = inside + span.start
            fit = fits[codes[rows[0]]]
            smoothed = genome.profiles(block[inside], fit.reference) - fit.offset
            score[rows], by_chromosome[rows] = smoothed @ fit.direction, smoothed @ averaging
            clone[rows] = first[codes[rows[0]]] + ((fit.clones**2).sum(1) - 2 * smoothed @ fit.clones.T).argmin(axis=1)

    own = [
        {f"{patients.categories[code]} clone {at + 1}": centre for at, centre in enumerate(fit.clones)}
        for code, fit in fits.items()
    ]
    profiles, analysed = {name: centre for each in own for name, centre in each.items()}, ~np.isnan(score)
    per_row = {
        "copy_number_score": np.where(analysed, _neighbourhood_means(data, codes, np.nan_to_num(score)), np.nan),
        "copy_number_clone": pd.Categorical.from_codes(clone, list(profiles)),
        "copy_number_reference": reference & analysed,
        "copy_number_status": common.row_statuses(data, analysed),
    }
    summary = [
        (patients.categories[code], len(members[code]), int(reference[members[code]].sum()), fit.agreement)
        for code, fit in fits.items()
    ]
    return CopyNumber(
        pd.DataFrame(per_row),
        pd.DataFrame(summary, columns=["patient", "rows", "normal_rows", "genomic_agreement"]),
        AlongGenome(
            genome,
            pd.DataFrame(by_chromosome, columns=names, copy=False),
            common.window_table(genome, profiles),
            common.clone_tree(own),
            {},
        ),
    )


def _neighbourhood_means(data: Expression, patients: Array, values: Array) -> Array:
    """Means over each row and those that touch it, by depth. The neighbours together count as much as the row."""
    graph, weighted = common.touching_rows(data, patients), values * data.totals
    share = 1 / np.maximum(graph.getnnz(axis=1), 1)
    return ratio(weighted + share * (graph @ weighted), data.totals + share * (graph @ data.totals), 0)


def _fit(
    genome: Genome, normal: Sparse, others: Sparse, depths: Array, clones: int, rng: np.random.Generator
) -> _Patient:
    reference = np.asarray(normal.mean(axis=0)).ravel()
    offset = genome.profiles(normal, reference).mean(axis=0)
    smoothed = genome.profiles(others, reference) - offset
    mean = np.average(smoothed, axis=0, weights=depths)
    codes = np.zeros(len(smoothed), int)
    if len(smoothed) > clones:
        centre, axes = principal_axes(smoothed, COMPONENTS, rng)
        codes = by_size(fcluster(linkage((smoothed - centre) @ axes, "ward"), clones, "maxclust"))
    centres = indicator(codes, codes.max() + 1) @ smoothed / np.bincount(codes)[:, None]
    change = np.asarray(others.mean(axis=0)).ravel() - reference
    change -= np.polyval(np.polyfit(reference + change / 2, change, 2), reference + change / 2)
    direction = ratio(mean, np.sqrt(len(mean) * mean @ mean), 0)
    return _Patient(reference, offset, direction, centres, common.genomic_agreement(genome, change))
