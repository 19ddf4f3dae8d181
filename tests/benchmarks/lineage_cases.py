"""Fine states with a known truth, as inputs for fits in this process."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from littoral.readers import read_input
from littoral_models.deconvolution.interface import Spots, State
from littoral_models.deconvolution.lineages.method import fit
from littoral_models.deconvolution.lineages.tree import grow_tree
from littoral_models.deconvolution.states.reference import reference_states
from littoral_models.genes.matching import GeneIndex
from littoral_models.simulation.reference import sample_reference
from littoral_services.shared.markers import declared_lineages, match_markers
from tests.benchmarks.harness import DATA
from tests.benchmarks.panel_cases import Trial

# The states of Wu et al. (2021) that those of the fine set describe, and their shares. The pairing is model-labelled.
WU = {
    "Epithelial or tumour cells": ("Cancer LumB SC_2", 25),
    "Naive T cells": ("T_cells_c0_CD4+_CCR7", 4),
    "Memory CD4 T cells": ("T_cells_c1_CD4+_IL7R", 6),
    "Regulatory T cells": ("T_cells_c2_CD4+_T-regs_FOXP3", 4),
    "Follicular helper T cells": ("T_cells_c3_CD4+_Tfh_CXCL13", 2),
    "Effector memory CD8 T cells": ("T_cells_c5_CD8+_GZMK", 6),
    "Exhausted CD8 T cells": ("T_cells_c8_CD8+_LAG3", 3),
    "Plasma cells": ("Plasmablasts", 3),
    "Monocytes": ("Myeloid_c8_Monocyte_2_S100A9", 3),
    "Resident macrophages": ("Myeloid_c10_Macrophage_1_EGR1", 4),
    "Lipid macrophages": ("Myeloid_c1_LAM1_FABP5", 4),
    "Interferon macrophages": ("Myeloid_c9_Macrophage_2_CXCL10", 2),
    "cDC2": ("Myeloid_c11_cDC2_CD1C", 2),
    "Myofibroblastic CAFs": ("CAFs myCAF like s5", 12),
    "Inflammatory CAFs": ("CAFs MSC iCAF-like s1", 8),
    "Venous endothelium": ("Endothelial ACKR1", 5),
    "Capillary and arterial endothelium": ("Endothelial CXCL12", 3),
}
XENIUM = {
    "T cells": ("CD4+_T_Cells", "CD8+_T_Cells"),
    "Myeloid cells": ("Macrophages_1", "Macrophages_2", "IRF7+_DCs", "LAMP3+_DCs"),
    "Myoepithelium": ("Myoepi_ACTA2+", "Myoepi_KRT15+"),
    "Tumour": ("DCIS_1", "DCIS_2", "Invasive_Tumor"),
}
SIDE, SQUARE_MICRONS = 24, 60


def with_markers(spots, markers):
    """The states of a marker list, and the lineages that it declares."""
    table = read_input("markers", markers)
    lists = match_markers(GeneIndex(spots.genes), table).columns
    return [State(name, own) for name, own in lists.items()], declared_lineages(table)


def proportions(spots, states, lineages=None):
    """Without `lineages`, even empty, the states are fitted side by side."""
    states = states if lineages is None else grow_tree(spots, states, lineages).states
    return Trial(spots, states, pd.DataFrame(index=range(len(spots.sections)))).table(
        fit(spots, states).answers.proportions
    )


def mixed_profiles(depth=8000, cells=12, seed=0):
    """Spots of whole cells, with Poisson counts about Wu's mean profiles. Returns them and the true shares."""
    rng, (names, weights) = np.random.default_rng(seed), zip(*WU.values(), strict=True)
    profiles = pd.read_csv(DATA / "real/breast_visium/wu_profiles.csv.gz", index_col=0)[list(names)]
    places = np.indices((SIDE, SIDE)).reshape(2, -1).T.astype(float)
    fields = np.sin(places @ rng.normal(0, 0.3, (2, len(names))) + rng.uniform(0, 2 * np.pi, len(names)))
    odds = np.exp(1.5 * fields) * weights
    truth = rng.multinomial(cells, odds / odds.sum(axis=1, keepdims=True)) / cells
    capture = rng.lognormal(0, 0.5, len(profiles))
    rates = truth @ (profiles / profiles.sum()).to_numpy().T * capture
    counts = sparse.csr_matrix(rng.poisson(depth * rates / rates.sum(axis=1, keepdims=True)), dtype=np.float32)
    spots = Spots(counts, np.array(profiles.index), np.zeros(len(places), int), places)
    return spots, pd.DataFrame(truth, columns=list(WU))


def xenium_squares():
    """Half of the section in squares, with the other half's cells as a reference: spots, states, lineages, truth."""
    cells = ad.read_h5ad(DATA / "real/breast_xenium/cells.h5ad")
    cells = cells[~cells.obs["cell_type"].str.contains("Hybrid|Unlabeled")]
    places, genes, counts = cells.obsm["spatial"], np.array(cells.var_names), sparse.csr_matrix(cells.X, dtype="f4")
    is_spot, types = (places[:, 0] // (5 * SQUARE_MICRONS)) % 2 == 0, cells.obs["cell_type"].astype(str)
    corners, square = np.unique(places[is_spot] // SQUARE_MICRONS, axis=0, return_inverse=True)
    members = sparse.csr_matrix(pd.get_dummies(square.ravel()).T.to_numpy(np.float32))
    truth = pd.crosstab(square.ravel(), types[is_spot].to_numpy(), normalize="index")
    spots = Spots(members @ counts[is_spot], genes, np.zeros(len(corners), int), corners * SQUARE_MICRONS)
    labelled = sample_reference(counts[~is_spot], types[~is_spot], genes, np.arange(len(genes)))[0]
    states = reference_states(labelled, genes, pd.Index(genes).get_indexer(labelled.genes)).states
    return spots, states, {state: name for name, own in XENIUM.items() for state in own}, truth
