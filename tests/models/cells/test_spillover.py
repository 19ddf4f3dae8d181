import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import cKDTree

from littoral_models.cells.spillover import removal
from littoral_models.numerics import arrays
from tests.benchmarks.spillover_cases import corrected, kept_in_nests, planted, removed_and_kept

TYPES, GENES = 4, 100


@pytest.fixture(scope="module")
def pure():
    """Each type has twenty genes that no other makes, and twenty are common to all."""
    rng, codes = np.random.default_rng(0), np.arange(1200) % TYPES
    profiles = rng.lognormal(0, 0.7, GENES) * np.c_[np.eye(TYPES).repeat(20, axis=1), np.full((TYPES, 20), 0.3)]
    return sparse.csr_matrix(rng.poisson(4 * profiles[codes] * rng.gamma(4, 0.25, (1200, GENES)))), codes


@pytest.fixture(scope="module")
def tissue(pure):
    return planted(*pure, cells=1600)


def test_planted_spill_over_is_measured_and_removed(tissue):
    counts, foreign, types, positions = tissue
    clean, found = corrected(counts, types, positions)
    removed, kept = removed_and_kept(counts, foreign, clean)
    assert removed > 0.78
    assert kept > 0.97
    truth = foreign.sum(axis=1) / counts.sum(axis=1).A1
    assert np.corrcoef(found.foreign_share, truth)[0, 1] > 0.9
    assert found.foreign_share.mean() == pytest.approx(truth.mean(), abs=0.03)


def test_cells_without_spill_over_keep_their_counts(pure):
    counts, _, types, positions = planted(*pure, share=1e-6, cells=1600)
    clean, found = corrected(counts, types, positions)
    assert clean.sum() > 0.995 * counts.sum()
    assert not found.is_doublet.any()


def test_genes_left_out_of_the_fit_are_corrected(tissue):
    counts, foreign, types, positions = tissue
    clean = corrected(counts, types, positions, genes=np.flatnonzero(np.arange(GENES) % 5))[0]
    assert removed_and_kept(counts[:, :80:5], foreign[:, :80:5], clean[:, :80:5])[0] > 0.95


def test_two_cells_segmented_as_one_are_a_doublet(pure):
    counts, _, types, positions = planted(*pure, share=0.05, cells=1600)
    counts, rows = counts.tolil(), np.arange(0, 1600, 40)
    counts[rows] += pure[0][(types[rows] + 1) % TYPES]
    is_doublet = corrected(counts.tocsr(), types, positions)[1].is_doublet
    assert is_doublet[rows].mean() > 0.85
    assert np.delete(is_doublet, rows).mean() < 0.01


def test_a_cell_loses_only_what_its_neighbours_of_other_types_hold(tissue):
    counts, _, types, positions = tissue
    positions = positions + 100.0 * (np.arange(len(types)) == 7)[:, None]
    spilled = corrected(counts, types, positions)[1].spilled.toarray()
    near = cKDTree(positions).query(positions, 25)[1]
    assert (spilled <= (counts.toarray()[near] * (types[near] != types[:, None])[..., None]).sum(axis=1)).all()
    assert (spilled <= counts.toarray()).all() and not (spilled % 1).any()
    assert not spilled[7].any()


def test_a_gene_of_any_lineage_planted_in_a_nest_is_kept(pure):
    counts, _, types, positions = planted(*pure, cells=2500)
    nests = kept_in_nests(counts, types, positions)
    assert len(nests) >= 9 and nests["kept"].min() > 0.75


def test_wide_panels_and_large_tissues_are_corrected_as_small_ones_are(tissue, monkeypatch):
    counts, _, types, positions = tissue
    types = np.where(np.arange(len(types)) < 5, -1, types)
    clean = corrected(counts, types, positions)[0]
    assert (clean[:5] != counts[:5]).nnz == 0
    monkeypatch.setattr(arrays, "WHOLE_PRODUCT_FOLD", 0)
    monkeypatch.setattr(removal, "HELD_VALUES", 20_000)
    assert (corrected(counts, types, positions)[0] != clean).nnz < 5
