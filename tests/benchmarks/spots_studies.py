"""The spot model on cohorts, with histology and frozen; and on real sections against the pathologist."""

from dataclasses import replace

import numpy as np

from littoral.readers import read_dataset, read_input
from littoral_models.deconvolution.additive.method import apply, fit
from littoral_models.deconvolution.interface import Spots, State
from littoral_models.genes.matching import GeneIndex, gene_sets
from littoral_models.simulation.histology import render_patches
from littoral_models.simulation.spots import SpotDesign, simulate_spots
from tests.benchmarks.cases import BLOOD, BREAST, Case, load_case, read_cells, usual_markers
from tests.benchmarks.harness import DATA, figure
from tests.benchmarks.spots import error, inputs_of

HER2ST, BREAST_MARKERS = DATA / "spots/her2st", DATA / "deconvolution/breast_8_states/markers.csv"


def simulated_histology():
    for source in (BREAST, BLOOD):
        for_markers, cells = read_cells(DATA, *source)[0].split(np.random.default_rng(1))
        for layout, patch_size in (("smooth tissue", 6), ("no spatial pattern", 0)):
            made = simulate_spots(cells, SpotDesign(depth=100, patch_size=patch_size), 1)
            case = Case(
                made.counts[:], made.genes, made.positions, made.sections, usual_markers(for_markers), made.truth
            )
            (spots, states), patches = inputs_of(case), render_patches(made.cells, seed=1)
            without = error(case.truth, fit(spots, states).answers.proportions)
            pictures = [("true", patches, "at most 0.80")]
            if patch_size:
                pictures.append(("shuffled", np.random.default_rng(0).permutation(patches), "0.97 to 1.03"))
                pictures.append(("blank", np.full_like(patches, 255), "0.97 to 1.03"))
            for name, shown, target in pictures:
                jsd = error(case.truth, fit(replace(spots, patches=shown), states).answers.proportions)
                figure(f"{source[0]}, 100 counts, {layout}: JSD with the {name} image over none", jsd / without, target)


def cohorts():
    for name in ("blood_cohort", "breast_cohort"):
        case = load_case(name)
        (spots, states), truth = inputs_of(case), case.truth.to_numpy()
        sections = [spots.sections == code for code in np.unique(spots.sections)]
        joint = fit(spots, states).answers.proportions
        apart = np.vstack([fit(spots.only(np.flatnonzero(rows)), states).answers.proportions for rows in sections])
        figure(f"{name}: JSD of the joint fit", error(truth, joint), f"under separate fits' {error(truth, apart):.3f}")
        true, found = (
            np.array([each[rows].mean(axis=0) - each.mean(axis=0) for rows in sections])
            for each in (truth, joint[:, :-1])
        )
        figure(
            f"{name}: share of the difference in composition kept",
            float((true * found).sum() / (true**2).sum()),
            "near 1",
        )
        unseen, model = sections[-1], fit(spots.only(np.flatnonzero(~sections[-1])), states).model
        frozen = apply(model, spots.only(np.flatnonzero(unseen)), np.arange(len(spots.genes))).answers.proportions
        for label, refit in (("that section", apart), ("the cohort", joint)):
            ratio = error(truth[unseen], frozen) / error(truth[unseen], refit[unseen])
            figure(f"{name}: JSD of a frozen model over a refit of {label}", ratio, "at most 1.15")


def real_histology():
    """Half of the molecules are fitted, and the other half judge."""
    for name, folder, markers in (("her2st", HER2ST, BREAST_MARKERS), ("DLPFC", DATA / "spots/dlpfc", "brain")):
        data = read_dataset(folder)
        genes, sections = np.array(data.genes.index), data.rows.section.cat.codes.to_numpy(int)
        columns = GeneIndex(genes).match_sets(gene_sets(read_input("markers", markers))).columns
        states = [State(state, own) for state, own in columns.items() if len(own)]
        whole = Spots(data.counts[:], genes, sections, data.positions, data.measured, data.patches)
        whole = whole.only(np.flatnonzero(data.patches.any(axis=(1, 2, 3))))
        half = whole.counts.copy()
        half.data = np.random.default_rng(0).binomial(half.data.astype(int), 0.5).astype(np.float32)
        fits = [fit(replace(whole, counts=half, patches=patches), states) for patches in (None, whole.patches)]
        likelihoods = []
        for result in fits:
            held = (whole.counts - half)[:, result.model.modelled].toarray()
            rna = np.nan_to_num(result.answers.proportions, nan=1) * result.cell_size
            rates = rna @ result.expression[:, result.model.modelled] + 1e-12
            likelihoods.append((held * np.log(rates / rates.sum(axis=1, keepdims=True))).sum(axis=1, dtype=float))
        gain = likelihoods[1] - likelihoods[0]
        spread = gain.std() / np.sqrt(len(gain))
        figure(f"{name}: held-out log-likelihood gained by histology, a spot (± {spread:.2g})", float(gain.mean()))
        moved = np.nanmean(np.abs(fits[0].answers.proportions - fits[1].answers.proportions).sum(axis=1)) / 2
        figure(f"{name}: share of cells that histology moves", float(moved))


def main():
    cohorts()
    simulated_histology()
    real_histology()
