"""Deconvolution cases with known truth: the six public ones, and more built from public single cells.

Markers always come from cells that are in no spot. Tune on SHARED and DEVELOPMENT; HELD_OUT is for final figures.
"""

from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.genes.expression import log_normalise
from littoral_models.genes.ranking import rank_genes
from littoral_models.numerics.arrays import indicator
from littoral_models.simulation.reference import LabelledCells
from littoral_models.simulation.spots import SpotDesign, simulate_spots

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
BUILT_IN = files("littoral") / "marker_sets/tumour_microenvironment.csv"
SHARED = (
    "blood_7_states",
    "breast_3_states",
    "breast_8_states",
    "cortex_starmap",
    "hypothalamus_merfish",
    "sorted_cell_lines",
)


@dataclass(frozen=True)
class Case:
    counts: sparse.csr_matrix
    genes: tuple[str, ...]
    positions: np.ndarray
    sections: np.ndarray  # codes
    markers: dict[str, list[str]]
    truth: pd.DataFrame  # spots × states

    def write(self, folder):
        """As the public cases are laid out: spots.h5ad, markers.csv and truth.csv."""
        folder.mkdir(parents=True, exist_ok=True)
        ids = pd.Index([f"spot_{row}" for row in range(len(self.truth))], name="spot")
        rows = pd.DataFrame({"section": pd.Categorical([f"s{code}" for code in self.sections])}, index=ids)
        spots = ad.AnnData(self.counts, rows, pd.DataFrame(index=list(self.genes)), obsm={"spatial": self.positions})
        spots.write_h5ad(folder / "spots.h5ad")
        pd.DataFrame({state: pd.Series(genes) for state, genes in self.markers.items()}).to_csv(
            folder / "markers.csv", index=False
        )
        self.truth.set_axis(ids).to_csv(folder / "truth.csv")
        return folder


def read_case(folder):
    spots = ad.read_h5ad(folder / "spots.h5ad")
    sections = pd.factorize(spots.obs["section"])[0] if "section" in spots.obs else np.zeros(spots.n_obs, int)
    markers = {state: list(genes.dropna()) for state, genes in pd.read_csv(folder / "markers.csv").items()}
    truth = pd.read_csv(folder / "truth.csv", dtype={0: str}, index_col=0).rename(index=str).loc[spots.obs_names]
    counts = sparse.csr_matrix(spots.X, dtype=np.float32)
    return Case(counts, tuple(spots.var_names), np.asarray(spots.obsm["spatial"], float), sections, markers, truth)


def load_case(name, data=DATA):
    return read_case(data / "deconvolution" / name) if name in SHARED else (DEVELOPMENT | HELD_OUT | HARD)[name](data)


def read_cells(data, file, column, fewest=20):
    """The reference, with states of too few cells unlabelled, and the file it came from."""
    cells = ad.read_h5ad(data / "single_cells" / f"{file}.h5ad")
    labels = cells.obs[column].astype(str)
    sizes = labels.value_counts()
    states = tuple(sorted(set(sizes.index[sizes >= fewest]) - {"Ambiguous"}))
    return as_reference(cells, pd.Index(states).get_indexer(labels), states), cells


def as_reference(cells, codes, states):
    counts = sparse.csr_matrix(cells.X, dtype=np.float32)
    seen = counts.getnnz(axis=0) >= 3
    return LabelledCells(counts[:, seen], codes, tuple(states), tuple(cells.var_names[seen]))


def usual_markers(reference):
    """What users bring: significant Wilcoxon hits against all other cells, by fold change."""
    most = 30 if len(reference.genes) > 2000 else 10
    ranking = rank_genes(log_normalise(reference.counts, 1e4), reference.codes, len(reference.states))
    markers = {}
    for state, name in enumerate(reference.states):
        z, change = ranking.z[state], ranking.log2_fold_change[state]
        hits = np.flatnonzero((z >= min(3.5, np.sort(z)[-3])) & (ranking.detected[state] >= 0.2) & (change > 0.5))
        markers[name] = [reference.genes[gene] for gene in hits[np.argsort(-change[hits])][:most]]
    return markers


def spoil(markers, genes, rng):
    """Five of each state's markers, two of another state's and three genes picked at random."""
    lists = list(markers.values())
    return {
        state: [
            str(gene)
            for gene in dict.fromkeys(
                [*rng.permutation(own)[:5], *rng.permutation(lists[place - 1])[:2], *rng.choice(genes, 3)]
            )
        ]
        for place, (state, own) in enumerate(markers.items())
    }


def mixed(file, column, seed, data, *, fewest=20, abundance=None, poor_markers=False, **design):
    rng = np.random.default_rng(seed)
    for_markers, for_spots = read_cells(data, file, column, fewest)[0].split(rng)
    shares = tuple((abundance or {}).get(state, 1.0) for state in for_spots.states)
    spots = simulate_spots(for_spots, replace(SpotDesign(spots=1600, abundance=shares), **design), seed)
    markers = usual_markers(for_markers)
    if poor_markers:
        markers = spoil(markers, spots.genes, rng)
    return Case(spots.counts[:], spots.genes, spots.positions, spots.sections, markers, spots.truth)


def hard(file, column, seed, data, *, abundance, tumour=None, markers=None, unlisted=(), fewest=20, **design):
    """As hard as tissue. `markers` maps each state to one of the built-in tumour set, whose genes it then takes."""
    for_markers, for_spots = read_cells(data, file, column, fewest)[0].split(np.random.default_rng(seed))
    states = for_spots.states
    design |= {"abundance": tuple(abundance.get(state, 1.0) for state in states)}
    design |= {"tumour": tumour and states.index(tumour)}
    spots = simulate_spots(for_spots, replace(SpotDesign(**LIKE_TISSUE), **design), seed)
    lists = usual_markers(for_markers)
    if markers:
        built_in = pd.read_csv(BUILT_IN)
        lists |= {state: list(built_in[name].dropna()) for state, name in markers.items()}
    listed = {state: genes for state, genes in lists.items() if state not in unlisted}
    return Case(spots.counts[:], spots.genes, spots.positions, spots.sections, listed, spots.truth_without(unlisted))


def binned(file, column, side, for_markers, data, *, fewest=20):
    """Real tissue, summed in squares. `for_markers` picks the cells that give the markers instead."""
    reference, cells = read_cells(data, file, column, fewest)
    return in_squares(reference, cells, side, np.asarray(for_markers(cells)))


def in_squares(reference, cells, side, chosen):
    """The `chosen` cells give the markers, and the others the squares."""
    labelled = reference.codes >= 0
    inside = labelled & ~chosen
    sections = pd.factorize(cells.obs["section"][inside])[0] if "section" in cells.obs else np.zeros(inside.sum(), int)
    corners = np.floor(np.asarray(cells.obsm["spatial"])[inside] / side).astype(int)
    squares, codes = np.unique(np.c_[sections, corners], axis=0, return_inverse=True)
    members = indicator(codes.ravel(), len(squares))
    numbers = (members @ indicator(reference.codes[inside], len(reference.states)).T).toarray().astype(float)
    truth = pd.DataFrame(numbers / numbers.sum(axis=1, keepdims=True), columns=list(reference.states))
    markers = usual_markers(reference.subset(np.flatnonzero(labelled & chosen)))
    counts = members @ reference.counts[inside]
    return Case(counts, reference.genes, squares[:, 1:] * float(side), squares[:, 0], markers, truth)


def every_third(cells):
    return np.arange(cells.n_obs) % 3 == 0


def last_section(cells):
    return cells.obs["section"] == "bregma+0.26"


BREAST = ("breast_tnbc", "cell_type")
BLOOD = ("blood_sorted", "cell_type")
LUNG = ("lung_cosmx", "cell_type")
PANCREAS = ("pancreatic_tumour", "cell_type")
BRAIN = ("hypothalamus_merfish", "cell_type")
FINE_BRAIN = ("hypothalamus_merfish", "cell_type_fine")
BINS = {"spots": 10_000, "cells_per_spot": 1.5, "patch_size": 10}
COHORT = {"spots": 500, "sections": 4, "batch_effect": 0.4, "composition_shift": 0.8, "patch_size": 4}

DEVELOPMENT = {
    "breast_rare": partial(mixed, *BREAST, 1, abundance={"Myeloid": 0.1, "Plasmablasts": 0.05, "T-cells": 0.15}),
    "breast_absent": partial(mixed, *BREAST, 2, abundance={"Endothelial": 0, "Plasmablasts": 0}),
    "breast_poor_markers": partial(mixed, *BREAST, 3, poor_markers=True),
    "breast_20_states": partial(mixed, "breast_tnbc", "cell_type_minor", 4, fewest=7, spots=2500),
    "blood_shallow": partial(mixed, *BLOOD, 5, depth=300),
    "blood_ambient": partial(mixed, *BLOOD, 6, ambient=0.15, capture_spread=0.5, cells_per_spot=20),
    "blood_bins": partial(mixed, *BLOOD, 7, depth=120, **BINS),
    "blood_cohort": partial(mixed, *BLOOD, 8, **COHORT),
    "pancreas": partial(mixed, *PANCREAS, 9, fewest=8),
    "lung_squares": partial(binned, *LUNG, 250, every_third, fewest=90),
}
HELD_OUT = {
    "blood_rare": partial(mixed, *BLOOD, 11, abundance={"CD14+": 0.06, "NK cell": 0.1}),
    "blood_10_states": partial(mixed, "blood_sorted", "sorted_population", 12),
    "lung_absent": partial(mixed, *LUNG, 13, fewest=90, depth=1500, abundance={"mast": 0, "fibroblast": 0}),
    "lung_17_states": partial(mixed, *LUNG, 14, fewest=16, depth=1500, spots=2500),
    "breast_shallow": partial(mixed, *BREAST, 15, depth=400, cells_per_spot=6),
    "breast_bins": partial(mixed, *BREAST, 16, depth=150, **BINS),
    "breast_cohort": partial(mixed, *BREAST, 17, **COHORT),
    "pancreas_poor_markers": partial(mixed, *PANCREAS, 18, fewest=30, poor_markers=True),
    "brain_mixed": partial(mixed, *BRAIN, 19, depth=1000),
    "brain_squares": partial(binned, *FINE_BRAIN, 55, last_section, fewest=100),
}
LIKE_TISSUE = {
    "spots": 900,
    "cells_per_spot": 25,
    "mixing": 0.4,
    "ambient": 0.15,
    "ambient_bias": 0.3,
    "bleeding": 0.2,
    "regional_variation": 0.8,
    "patch_size": 3,
}
TUMOUR = {
    "tumour": "Cancer Epithelial",
    "ambient": 0.4,
    "ambient_bias": 0.5,
    "mixing": 0.6,
    "cells_per_spot": 40,
    "depth": 2500,
    "abundance": {"Cancer Epithelial": 4, "CAFs": 5, "PVL": 0.5, "Plasmablasts": 0.3, "B-cells": 0},
    "markers": {
        "Cancer Epithelial": "Epithelial or tumour cells",
        "CAFs": "Fibroblasts",
        "Endothelial": "Endothelial cells",
        "PVL": "Pericytes and smooth muscle",
        "T-cells": "T cells",
        "B-cells": "B cells",
        "Plasmablasts": "Plasma cells",
        "Myeloid": "Myeloid cells",
    },
}
PATIENTS = {"sections": 4, "spots": 500, "composition_shift": 0.7, "batch_effect": 0.2}
HARD = {
    "hard_breast": partial(hard, *BREAST, 21, **TUMOUR),
    "hard_breast_cohort": partial(hard, *BREAST, 22, **TUMOUR, **PATIENTS),
    "hard_breast_no_tumour_listed": partial(hard, *BREAST, 23, **TUMOUR, unlisted=["Cancer Epithelial"]),
    "hard_blood": partial(hard, *BLOOD, 24, abundance={"T cell": 6, "CD34+": 0.3}, size_spread=0.3),
    "hard_blood_no_b_listed": partial(hard, *BLOOD, 25, abundance={"T cell": 2, "B cell": 2}, unlisted=["B cell"]),
    "hard_lung": partial(hard, *LUNG, 26, fewest=90, depth=2500, abundance={"tumor 5": 6, "mast": 0}, tumour="tumor 5"),
}
