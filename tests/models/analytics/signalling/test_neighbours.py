import numpy as np
import pytest

from littoral_models.analytics.neighbourhood.touching import touching_graph
from littoral_models.analytics.signalling.neighbours import APART
from littoral_models.analytics.signalling.partners import CONTACT, SECRETED
from littoral_models.analytics.signalling.sources import sources_by_atlas, sources_by_rate
from tests.benchmarks.tissue_trials import cells_of, interactions, neighbour_signals, row, scatter


def signal(types, points, kind, ligand=5, receptor=5):
    """A's ligand and B's receptor are so many times as high as in the other types."""
    rates = np.c_[np.where(types == 0, ligand, 1), np.where(types == 1, receptor, 1), np.full(len(types), 100)]
    counts = np.random.default_rng(1).poisson(rates)
    return row(neighbour_signals(cells_of(types, points), counts, kind), sender="A", receiver="B")


@pytest.fixture(scope="module")
def nests():
    """Nests of A within a ring of C, and that within a ring of B: A is near B, and never touches it."""
    rng = np.random.default_rng(0)
    points = scatter(8000, rng)
    centres = 12 * np.indices((8, 8)).reshape(2, -1).T[rng.random(64) < 0.3] + 3
    reach = np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1)
    return np.select([reach < 1.2, reach < 3, reach < 4], [0, 2, 1], 2), points


def test_a_secreted_ligand_crosses_a_gap_that_a_bound_one_does_not(nests):
    assert signal(*nests, SECRETED)["enrichment"] > 1 > 0.2 > signal(*nests, CONTACT)["enrichment"]
    assert signal(*nests, CONTACT)["status"] == APART


def test_lying_together_is_no_signal_until_the_ligand_rises_beside_the_receiver(nests):
    types, points = np.array([0, 2, 1])[nests[0]], nests[1]
    types[(types == 1) & (np.linalg.norm(points[:, None] - points[types == 0], axis=2).min(axis=1) > 2)] = 2
    together = signal(types, points, CONTACT)
    assert together["p_layout"] < 1e-6 and together["p_value"] > 0.05
    types[(types == 1) & (points[:, 0] % 12 < 3)] = 2  # so that one side of each nest touches none
    induced = 5 + 15 * (touching_graph(cells_of(types, points)) @ (types == 1) > 0)
    assert signal(types, points, CONTACT, induced)["fdr"] < 1e-3
    assert signal(types, np.random.default_rng(0).permutation(points), CONTACT, induced)["fdr"] > 0.05


def test_a_state_cannot_stand_for_its_neighbours_genes():
    genes = np.array(["LCK", "THY1", "CCL21", "CXCL13", "CXCR4", "NOT_A_GENE"])
    lists = [["MS4A1", "CD79A", "CD19", "BANK1"], ["CD3D", "CD3E", "CD2", "LCK"], ["EPCAM", "KRT8", "KRT18"], []]
    b_cells, t_cells, tumour, unlisted = (list(genes[own]) for own in sources_by_atlas(genes, lists))
    assert b_cells == ["CXCL13", "CXCR4", "NOT_A_GENE"] and t_cells == ["LCK", *b_cells]
    assert tumour == unlisted == list(genes)
    assert sources_by_rate(np.array([[100.0], [20], [5]]))[:, 0].tolist() == [True, True, False]


@pytest.mark.parametrize(("gene", "side"), [("ligand", "sender"), ("receptor", "receiver")])
def test_one_raised_half_is_no_signal(nests, gene, side):
    found = signal(*nests, SECRETED, **{gene: 0.8})
    assert found["status"] == f"the {gene} is not raised in the {side}" and np.isnan(found["fdr"])


def test_a_ligands_family_sets_its_range():
    genes = ["CD274", "PDCD1", "CXCL13", "CXCR5"]
    assert interactions(genes, genes[:2], genes[2:]).ranges.tolist() == [CONTACT, SECRETED]
