"""States without markers, the built-in sets and the rendered histology."""

import numpy as np
import pandas as pd

from littoral.readers.markers import read_markers
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import Spots, State
from littoral_models.deconvolution.states.unlabelled import find_states
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.matching import GeneIndex
from littoral_models.numerics.metrics import score_proportions
from littoral_models.simulation.histology import render_patches
from littoral_services.shared.markers import match_markers
from tests.benchmarks.cases import DATA, load_case, read_cells
from tests.benchmarks.harness import figure
from tests.models.baselines import match_states, signature_scores

STARFYSH_WITH_MARKERS = {
    "blood_7_states": 0.194,
    "breast_3_states": 0.040,
    "breast_8_states": 0.188,
    "cortex_starmap": 0.276,
    "hypothalamus_merfish": 0.290,
    "sorted_cell_lines": 0.086,
}
FURTHER = ("blood_rare", "lung_absent", "breast_shallow", "brain_mixed", "brain_squares")
# For a built-in set and some labelled cells: each state's label there.
BUILT_IN = {
    ("tumour_microenvironment", "breast_tnbc", "cell_type"): {
        "Epithelial or tumour cells": "Cancer Epithelial",
        "Fibroblasts": "CAFs",
        "Endothelial cells": "Endothelial",
        "Pericytes and smooth muscle": "PVL",
        "T cells": "T-cells",
        "B cells": "B-cells",
        "Plasma cells": "Plasmablasts",
        "Myeloid cells": "Myeloid",
    },
    ("tumour_fine", "breast_tnbc", "cell_type_minor"): {
        "Myofibroblastic CAFs": "CAFs myCAF-like",
        "Inflammatory CAFs": "CAFs MSC iCAF-like",
        "Venous endothelium": "Endothelial ACKR1",
        "Monocytes": "Monocyte",
        "Resident macrophages": "Macrophage",
        "Effector memory CD8 T cells": "T cells CD8+",
    },
    ("lymphoid_tissue", "blood_sorted", "sorted_population"): {
        "NK cells": "CD56+ NK",
        "B cells": "CD19+ B",
        "Monocytes": "CD14+ Monocyte",
    },
    ("lung", "lung_cosmx", "cell_type"): {
        "Endothelial cells": "endothelial",
        "Fibroblasts": "fibroblast",
        "Plasma cells": "plasmablast",
        "Myeloid cells": "macrophage",
        "Mast cells": "mast",
    },
    ("immune", "blood_sorted", "sorted_population"): {
        "CD4 T cells": "CD4+ T Helper2",
        "CD8 T cells": "CD8+ Cytotoxic T",
        "Regulatory T cells": "CD4+/CD25 T Reg",
        "NK cells": "CD56+ NK",
        "B cells": "CD19+ B",
        "Monocytes": "CD14+ Monocyte",
    },
    ("immune", "lung_cosmx", "cell_type"): {
        "Plasma cells": "plasmablast",
        "Macrophages": "macrophage",
        "Mast cells": "mast",
        "Neutrophils": "neutrophil",
    },
    ("brain", "hypothalamus_merfish", "cell_type"): {
        "Excitatory neurons": "Excitatory",
        "Inhibitory neurons": "Inhibitory",
        "Astrocytes": "Astrocyte",
        "Oligodendrocytes": "OD Mature",
        "Oligodendrocyte precursors": "OD Immature",
        "Microglia": "Microglia",
        "Endothelial cells": "Endothelial",
        "Pericytes and smooth muscle": "Pericytes",
    },
}


def inputs(name):
    case = load_case(name)
    listed = GeneIndex(case.genes).match_sets(case.markers).columns
    spots = Spots(case.counts, np.array(case.genes), case.sections, case.positions)
    return spots, [State(state, columns) for state, columns in listed.items()], case.truth.reset_index(drop=True)


def proportions(spots, states):
    return pd.DataFrame(
        fit(spots, states, seed=0).answers.proportions[:, :-1], columns=[state.name for state in states]
    )


def without_markers(name):
    spots, _, truth = inputs(name)
    truth = truth.loc[:, truth.any()]
    estimate = proportions(spots, find_states(spots, truth.shape[1]).states)
    jsd = score_proportions(truth, estimate.rename(columns=match_states(truth, estimate))).jsd
    figure(f"No markers, {name}: JSD", jsd)
    figure(f"No markers, {name}: states chosen, of {truth.shape[1]}", len(find_states(spots).states))
    return jsd


def built_in_aurocs(name, file, column, data=DATA):
    """How well each state's score picks out the cells that the data's authors gave the same type."""
    from sklearn.metrics import roc_auc_score

    cells = read_cells(data, file, column)[0]
    cells = cells.subset(np.flatnonzero(cells.codes >= 0))
    columns = match_markers(GeneIndex(cells.genes), read_markers(name)).columns
    scores = signature_scores(log_normalise(cells.counts, 1000), list(columns.values()))
    return {
        state: roc_auc_score(cells.codes == cells.states.index(label), scores[:, list(columns).index(state)])
        for state, label in BUILT_IN[name, file, column].items()
    }


def cell_recognition(states, cells=6000):
    """A classifier's accuracy on rendered cells, one to a picture, from their stain and shape."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    codes = np.arange(cells) % states
    density = -np.log((render_patches(np.eye(states, dtype=int)[codes]) + 1.0) / 246)
    density -= np.median(density, axis=(1, 2), keepdims=True)
    places = np.indices(density.shape[1:3]).reshape(2, -1).T
    features = []
    for stain in (density[..., 0], density[..., 1] - density[..., 0]):
        values = stain.reshape(cells, -1)
        peak = np.sort(values, axis=1)[:, -4:].mean(axis=1)
        mass = np.where(values > 0.4 * peak[:, None], values, 0) + 1e-9
        centre = mass @ places / mass.sum(axis=1, keepdims=True)
        moments = np.einsum("cp,pi,pj->cij", mass, places, places, optimize=True) / mass.sum(axis=1)[:, None, None]
        features += [peak, mass.sum(axis=1), *np.linalg.eigvalsh(moments - centre[:, :, None] * centre[:, None]).T]
    features, half = scale(np.log(np.maximum(np.transpose(features), 1e-3))), cells // 2
    return LogisticRegression(max_iter=500).fit(features[:half], codes[:half]).score(features[half:], codes[half:])


def main():
    ratios = [without_markers(name) / peer for name, peer in STARFYSH_WITH_MARKERS.items()]
    figure("No markers: JSD as a ratio to Starfysh's with markers", float(np.exp(np.log(ratios).mean())), "≤ 0.42")
    for name in FURTHER:
        without_markers(name)
    for name, file, column in BUILT_IN:
        aurocs = pd.Series(built_in_aurocs(name, file, column))
        figure(f"Built-in {name} on {file}: median AUROC", float(aurocs.median()))
        figure(f"Built-in {name} on {file}: least AUROC ({aurocs.idxmin()})", float(aurocs.min()))
    for states in (2, 5, 10):
        figure(f"Rendered cells of {states} states named by a classifier", cell_recognition(states), "≤ 0.70")
