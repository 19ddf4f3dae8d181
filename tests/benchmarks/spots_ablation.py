"""What each of the default method's settings is worth: the scores with it switched off or changed."""

from dataclasses import fields, replace

import anndata as ad
import numpy as np
import pandas as pd
from littoral_models.deconvolution.settings import DEFAULTS

from littoral.readers import read_dataset
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import UNASSIGNED, Spots, State
from littoral_models.deconvolution.states.reference import reference_states
from littoral_models.numerics.metrics import score_proportions
from littoral_models.simulation.reference import sample_reference
from tests.benchmarks.cases import BUILT_IN, SHARED, load_case, with_reference
from tests.benchmarks.harness import figure, real_scorer
from tests.benchmarks.spots import PEERS, geometric_mean, inputs_of
from tests.benchmarks.spots_real import BREAST_CELLS, HER2ST, SEQFISH, VISIUM

CHANGES = {
    "variable_genes": 0,
    "following_genes": 0,
    "reference_values": 0,
    "atlas": False,
    "platform_spread": 0.1,
    "held_spread": 3.0,
    "free_spread": 0.2,
    "off_marker": 1.0,
    "lineage_off_marker": 1.0,
    "atlas_beside_reference": 0.0,
    "patient_spread": 0.0,
    "rough_spots": 5000.0,
    "smooth_spots": 100.0,
    "rough_reference_spots": 2000.0,
    "smooth_reference_spots": 50.0,
    "anchoring": 0.0,
    "variable_level": 1.0,
    "variable_level_weight": 0.0,
    "section_level_weight": 0.0,
    "size_spread": 0.01,
    "cells_per_spot": (10.0,),
    "factors": 0,
    "neighbour_instrument": 0.0,
    "most_ambient": 0.0,
    "most_bleeding": 0.0,
    "most_secreted": 0.0,
    "probe_quantile": 0.0,
    "audit": False,
    "least_coverage": 0.0,
    "free_leeway": 1.0,
    "rough_tolerance": 1e-6,
    "smooth_tolerance": 0.004,
    "most_rounds": 1,
}


def spots_of(data):
    sections = pd.factorize(data.obs["section"])[0] if "section" in data.obs else np.zeros(data.n_obs, int)
    return Spots(data.X.astype(np.float32), np.array(data.var_names), sections, np.asarray(data.obsm["spatial"]))


def listed(spots, file=BUILT_IN):
    return [State(name, np.flatnonzero(np.isin(spots.genes, own.dropna()))) for name, own in pd.read_csv(file).items()]


def referenced(spots, cells):
    shared = np.flatnonzero(cells.var_names.isin(spots.genes))
    reference = sample_reference(cells.X, cells.obs["cell_type"], np.array(cells.var_names), shared)[0]
    return reference_states(reference, spots.genes, pd.Index(spots.genes).get_indexer(reference.genes)).states


def trials():
    """For each name: the spots, the states, and a function from their proportions to figures."""
    scorer, data = real_scorer(), read_dataset(HER2ST)
    tumours = ad.AnnData(data.counts[:], data.rows, data.genes, obsm={"spatial": data.positions})
    her2st, section = replace(spots_of(tumours), measured=data.measured), ad.read_h5ad(VISIUM / "spots.h5ad")
    visium, truth = spots_of(section), pd.read_csv(VISIUM / "truth.csv", index_col=0)
    pooled = ad.read_h5ad(SEQFISH / "spots.h5ad")

    def by_xenium(found):
        return [scorer.score_shares(truth, found.set_axis(section.obs_names))["jsd"]]

    def by_pathologist(found):
        return [*scorer.score_her2st(tumours, found.set_axis(tumours.obs_names)).values(), found[UNASSIGNED].mean()]

    def by(truth):
        return lambda found: [score_proportions(truth, found).jsd]

    def by_lineage(truth):
        return lambda found: [scorer.score_shares(truth.reset_index(drop=True), found)["jsd"]]

    known = pd.read_csv(SEQFISH / "truth.csv", index_col=0)
    all_trials = {
        "Visium": (visium, listed(visium), by_xenium),
        "Visium, reference": (visium, referenced(visium, ad.read_h5ad(BREAST_CELLS)), by_xenium),
        "seqFISH": (
            spots_of(pooled),
            referenced(spots_of(pooled), ad.read_h5ad(SEQFISH / "reference.h5ad")),
            by(known),
        ),
        "her2st": (her2st, listed(her2st), by_pathologist),
        "her2st, another list": (
            her2st,
            listed(her2st, VISIUM.parents[1] / "deconvolution/breast_8_states/markers.csv"),
            lambda found: [found[UNASSIGNED].mean()],
        ),
    }
    for name in ("cosmx_squares", "hard_breast", "hard_breast_no_tumour_listed", "blood_bins", *SHARED):
        case = load_case(name)
        all_trials[name] = (*inputs_of(case), (by_lineage if name.endswith("squares") else by)(case.truth))
    case, cells = with_reference("breast_8_states")
    spots = Spots(case.counts, np.array(case.genes), case.sections, case.positions)
    return all_trials | {"breast, reference": (spots, referenced(spots, cells), by(case.truth))}


def main():
    assert list(CHANGES) == [field.name for field in fields(DEFAULTS)]
    cases = trials()
    figure("Columns", "; ".join([*(name for name in cases if name not in SHARED), "six cases over Starfysh"]))
    for label, change in [("defaults", {}), *((f"{name} = {value}", {name: value}) for name, value in CHANGES.items())]:
        scores = {}
        for name, (spots, states, judge) in cases.items():
            found = fit(spots, states, settings=replace(DEFAULTS, **change)).answers.proportions
            scores[name] = judge(pd.DataFrame(found, columns=[*(state.name for state in states), UNASSIGNED]))
        ratio = geometric_mean([scores.pop(name)[0] / PEERS[name][0] for name in SHARED])
        figure(label, "; ".join(" ".join(f"{value:.3f}" for value in each) for each in [*scores.values(), [ratio]]))
