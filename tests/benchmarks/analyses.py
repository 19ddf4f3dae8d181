"""Signalling, tumour margins, copy number and a state's own expression, on real tissue and real cells."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import littoral
from tests.benchmarks import copy_number_cases as genomes
from tests.benchmarks import state_cases
from tests.benchmarks.cases import read_cells, usual_markers
from tests.benchmarks.harness import DATA, figure, scratch
from tests.benchmarks.programmes_cases import ensembl_positions, her2st_sections
from tests.benchmarks.tissue_trials import fields, grid

LUNG_MICRONS, SHUFFLES, FEWEST_SPOTS = 0.18, 3, 10
REAL_CELLS = (("blood_sorted", "sorted_population"), ("breast_tnbc", "cell_type"))


def lung_signals(lab, data, seed=None, **options):
    """The tested signals, after shuffling the cells' places if there is a seed."""
    cells = ad.read_h5ad(data / "single_cells/lung_cosmx.h5ad")
    if seed is not None:
        cells.obsm["spatial"] = np.random.default_rng(seed).permutation(cells.obsm["spatial"])
    cells = lab.upload(cells, microns_per_unit=LUNG_MICRONS)
    tests = lab.find_signalling(cells, interactions=data / "knowledge/cellphonedb", **options)["signalling"]
    return tests.dropna(subset="p_value")


def signalling(lab):
    for seed in (None, *range(SHUFFLES)):
        tests, places = lung_signals(lab, DATA, seed), "as they are" if seed is None else f"shuffled, seed {seed}"
        figure(f"Lung, places {places}: signals; tests", f"{(tests['fdr'] < 0.05).sum()}; {len(tests)}")


def neighbouring_states(lab, file, column, seed):
    """The tests of spots mixed from real cells, in which all states but the first two follow two fields.

    Cells are drawn without regard to their neighbours, so no signal is true.
    """
    for_markers, cells = read_cells(DATA, file, column, 40)[0].split(np.random.default_rng(0))
    rng, points = np.random.default_rng(seed), grid(40)
    odds = np.exp(1.5 * fields(points, 3, 4, rng)[:, [2, 3, *np.arange(len(cells.states) - 2) % 2]])
    numbers = rng.multinomial(10, odds / odds.sum(axis=1, keepdims=True))
    spots, states = (each.ravel().repeat(numbers.ravel()) for each in np.indices(numbers.shape))
    members = [np.flatnonzero(cells.codes == code) for code in range(len(cells.states))]
    drawn = [rng.choice(members[state]) for state in states]
    mixing = sparse.csr_matrix((np.ones(len(spots)), (spots, drawn)), (len(points), len(cells.codes)))
    section = ad.AnnData(mixing @ cells.counts, var=pd.DataFrame(index=cells.genes), obsm={"spatial": 100.0 * points})
    fit = lab.deconvolve(lab.upload(section, microns_per_unit=1), markers=usual_markers(for_markers))
    return lab.find_signalling(fit, interactions=DATA / "knowledge/cellphonedb")["signalling"].dropna(subset="p_value")


def layout_alone(lab):
    for file, column in REAL_CELLS:
        tests = pd.concat(neighbouring_states(lab, file, column, seed) for seed in range(3))
        together = tests[tests["p_layout"] < 0.05]
        label = f"Fitted states of {file} that only lie together"
        figure(
            f"{label}: false positives in {len(together):,} tests", (together["p_value"] < 0.05).mean(), "at most 0.07"
        )
        figure(f"{label}: signals at an FDR of 5%, of {len(tests):,}", (tests["fdr"] < 0.05).sum(), "0")


def is_cancer(labels):
    """The pathologist's verdict on the spots that have one."""
    return labels[labels.notna() & (labels != "undetermined")].astype(str).str.contains("cancer")


def her2st_margins(lab, data, seed):
    return lab.find_regions(lab.deconvolve(data / "spots/her2st", markers="tumour_microenvironment", seed=seed))


def against_the_pathologist(regions):
    """By section, and in all: the cancer spots that are core or margin, and the other spots that are core."""
    cancer, bands, sections = is_cancer(regions["label"]), regions["tumour_band"], regions["section"]
    shares = {
        "cancer": bands[cancer.index[cancer]].isin(["Core", "Margin"]),
        "other": bands[cancer.index[~cancer]] == "Core",
    }
    table = pd.DataFrame({name: each.groupby(sections.astype(str)).mean() for name, each in shares.items()})
    table.loc["all"] = [each.mean() for each in shares.values()]
    return table


def margins(lab):
    first, second = (her2st_margins(lab, DATA, seed) for seed in (0, 1))
    for name, own in against_the_pathologist(first).iterrows():
        figure(f"her2st {name}: cancer spots that are core or margin", own["cancer"], "at least 0.8")
        figure(f"her2st {name}: other spots that are core", own["other"], "at most 0.15")
    same = (first["tumour_band"].cat.codes == second["tumour_band"].cat.codes).groupby(first["section"], observed=True)
    figure("her2st: spots in the same band with another seed, in the worst section", same.mean().min(), "at least 0.95")


def called_shares(lab, source, column):
    """By section and label: the share of spots that are called malignant."""
    found = lab.copy_number(source, gene_positions=DATA / "knowledge/gene_positions_grch38.tsv.gz")
    is_called = found["copy_number_call"] == "malignant"
    return found, is_called.groupby([found["section"], found[column]], observed=True).agg(["mean", "size"])


def malignant_spots(lab):
    for name, column in (("pancreatic_tumour.h5ad", "region"), ("her2st", "label")):
        spots = lab.upload(DATA / "spots" / name)
        for kind, source in (("bare", spots), ("fitted", lab.deconvolve(spots, markers="tumour_microenvironment"))):
            found, shares = called_shares(lab, source, column)
            for label, own in shares[shares["size"] >= FEWEST_SPOTS].groupby(column, observed=True):
                called = own["mean"]
                spread = f"{np.average(called, weights=own['size']):.0%}; {called.min():.0%}–{called.max():.0%}"
                figure(f"{name}, {kind}: {label} called malignant, in all; by section", spread)
    for section, own in against_the_pathologist(lab.find_regions(found)).iterrows():
        figure(f"her2st {section}, after copy number: cancer that is core or margin", own["cancer"], "at least 0.8")
        figure(f"her2st {section}, after copy number: other spots that are core", own["other"], "at most 0.15")


def nests(lab):
    for name, column, tumour, microns in (
        ("real/breast_xenium/cells.h5ad", "cell_type_major", ["Cancer Epithelial"], 1),
        ("single_cells/lung_cosmx.h5ad", "cell_type", ["tumor 5", "tumor 9", "tumor 12"], LUNG_MICRONS),
    ):
        found = lab.find_regions(lab.upload(DATA / name, microns_per_unit=microns), label=column, tumour_states=tumour)
        own = found[column].isin(tumour)
        inside, core = (found["tumour_distance"][own] < 0).mean(), (found["tumour_band"][own] == "Core").mean()
        figure(
            f"{name}: margin; tumour cells inside; core", f"{found.facts['margin']:.0f} µm; {inside:.0%}; {core:.0%}"
        )


def copy_number():
    positions = ensembl_positions(DATA)
    for number, path in enumerate(sorted(path for path in (DATA / "spots/dlpfc").iterdir() if path.is_dir())):
        data = genomes.section(path)
        located = genomes.located_genes(data, positions)
        found = genomes.called(data, located)
        figure(f"Brain {path.name}: spots in a clone", found.rows["copy_number_clone"].notna().mean(), "at most 0.05")
        for clones in (1, 2, 3):
            rng = np.random.default_rng([number, clones])
            changed, truth = genomes.planted(data, located, rng, clones)
            codes = genomes.called(changed, located).rows["copy_number_clone"].cat.codes
            figure(f"Brain {path.name}, {clones} planted: ARI", adjusted_rand_score(truth, codes), "at least 0.8")
            shuffled = genomes.called(changed, genomes.shuffled_order(located, rng))
            figure(f"Brain {path.name}, {clones} planted, genes shuffled: clones", shuffled.patients["clones"][0], "0")
    for name, data, _ in her2st_sections(DATA):
        located = genomes.shuffled_order(genomes.located_genes(data, positions), np.random.default_rng(0))
        figure(f"her2st {name}, genes shuffled: clones", genomes.called(data, located).patients["clones"][0], "0")


def state_expression():
    """Spots are mixed from real cells and fitted from markers. Twenty of a rare state's own genes may be tripled."""
    for file, column in REAL_CELLS:
        cells, markers = state_cases.real_cells(DATA, file, column)
        for design, p_values in (("regions", state_cases.between_regions), ("groups", state_cases.between_groups)):
            states = (0, 2, len(cells.states) - 1)
            null = pd.concat([p_values(cells, np.random.default_rng(state), state, markers)[0] for state in states])
            tripled = [p_values(cells, np.random.default_rng(state), state, markers, 3) for state in states]
            planted = pd.concat([p[genes] for p, genes in tripled])
            label = f"A state at 5% of {file}, between {design}"
            figure(f"{label}: false positives in {null.count():,} tests", (null.dropna() < 0.05).mean(), "at most 0.07")
            figure(
                f"{label}: power in the {planted.count()} of {len(planted)} genes that are tested",
                (planted.dropna() < 0.05).mean(),
                "at least 0.8",
            )


def main():
    with scratch() as home, littoral.connect(home=home) as lab:
        signalling(lab)
        layout_alone(lab)
        margins(lab)
        malignant_spots(lab)
        nests(lab)
    copy_number()
    state_expression()
