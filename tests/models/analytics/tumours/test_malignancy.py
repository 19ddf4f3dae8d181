from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from littoral_models.analytics.tumours.malignancy import EPITHELIUM, NOTHING, malignant_parts
from tests.benchmarks import copy_number_cases as genomes
from tests.benchmarks import programmes_cases as cases


@pytest.fixture(scope="module")
def tissue():
    data, clone = cases.aneuploid_tissue(np.random.default_rng(0))
    return data, genomes.located_genes(data, cases.gene_positions()), clone


def agreement(truth, found):
    return adjusted_rand_score(truth, found.rows["copy_number_clone"].cat.codes)


def test_chooses_the_number_of_clones_and_names_their_changes(tissue):
    data, located, clone = tissue
    found = genomes.called(data, located, normal=(clone == 0) & (np.arange(324) % 2 == 0))
    assert found.patients["clones"][0] == 2 and agreement(clone, found) > 0.9
    assert ((found.rows["copy_number_call"] == "malignant") == (clone > 0)).mean() > 0.97
    segments = found.along.details["segments"]
    first = segments[segments["clone"] == found.rows["copy_number_clone"][160]]
    signs = set(zip(first["chromosome"], np.sign(first["log_ratio"]), strict=True))
    assert signs == {("chr1", 1), ("chr2", -1)}
    assert genomes.called(data, located, normal=clone == 0, most_clones=1).patients["clones"][0] == 1


def test_the_same_changes_in_a_shuffled_order_are_no_clone(tissue):
    data, located, clone = tissue
    found = genomes.called(data, genomes.shuffled_order(located, np.random.default_rng(0)), normal=clone == 0)
    assert found.patients["clones"][0] == 0 and set(found.rows["copy_number_call"]) == {"not malignant"}


def test_a_shallow_clone_counts_if_its_changes_are_large(tissue):
    data, located, clone = tissue
    thinned = np.random.default_rng(0).binomial(
        data.counts.toarray().astype(int), np.where(clone == 1, 0.25, 1)[:, None]
    )
    found = genomes.called(
        replace(data, counts=sparse.csr_matrix(thinned, dtype=np.float32)), located, normal=clone == 0
    )
    assert agreement(clone, found) > 0.8


def test_calibrated_for_patchy_genes_and_finds_one_gain():
    assert cases.rejections(cases.copy_number_p_values, 20) <= 0.1
    assert cases.rejections(cases.copy_number_p_values, 5, fold=1.5) >= 0.8


THIRD = np.arange(324) // 108


def carcinoma(malignant, normal=(0, 0, 0), **options):
    truth = np.array(malignant, float)[THIRD]
    data, positions = genomes.carcinoma(np.random.default_rng(0), truth, np.array(normal)[THIRD])
    located = None if options.pop("unplaced", False) else genomes.located_genes(data, positions)
    return genomes.called(data, located, **options), truth


@pytest.mark.parametrize(
    ("malignant", "normal"),
    [
        pytest.param((0, 0, 0.4), (0.9, 0.8, 0), id="the cancer is the richest in stroma"),
        pytest.param((0.9, 0.8, 0.7), (0, 0, 0), id="nothing is normal"),
        pytest.param((0, 0.8, 0), (0, 0, 0.8), id="stroma, cancer and glands"),
        pytest.param((0, 0, 0), (0.1, 0.5, 0.9), id="no cancer"),
    ],
)
def test_the_malignant_share_is_recovered_without_named_normal(malignant, normal):
    found, truth = carcinoma(malignant, normal)
    assert (found.rows["malignant_share"] - truth).abs().mean() < 0.1
    assert ((found.rows["copy_number_call"] == "malignant") == (truth > 0)).mean() > 0.93


def test_without_positions_only_named_normal_epithelium_gives_a_call():
    found, _ = carcinoma((0, 0.8, 0), (0, 0, 0.8), unplaced=True)
    assert found.patients["evidence"][0] == NOTHING and found.rows["copy_number_call"].isna().all()
    assert found.rows["epithelial_share"][THIRD > 0].mean() == pytest.approx(0.8, abs=0.1)
    data, _ = genomes.carcinoma(np.random.default_rng(0), 0.8 * (THIRD == 1), 0.8 * (THIRD == 2))
    found = genomes.called(data, None, normal=THIRD == 2)
    assert found.patients["evidence"][0] == EPITHELIUM
    assert ((found.rows["copy_number_call"] == "malignant") == (THIRD == 1)).mean() > 0.95


def test_malignant_cells_come_from_the_most_malignant_epithelium_first():
    shares = pd.DataFrame({"Duct": [0.2, 0.9], "Cancer": [0.5, 0.0], "Myeloid": [0.3, 0.0], "Acinus": [0.0, 0.1]})
    parts = malignant_parts(np.array([0.6, np.nan]), shares, ["Duct", "Cancer", "Acinus"])
    assert parts.to_dict("list") == {"Cancer": [0.5, 0], "Duct": [0.1, 0]}


def test_the_desmoplastic_pancreatic_cancer_is_malignant_and_the_normal_pancreas_is_not(shared_data):
    path = shared_data / "spots/pancreatic_tumour.h5ad"
    data, regions = genomes.section(path), ad.read_h5ad(path).obs["region"].to_numpy()
    found = genomes.called(data, genomes.located_genes(data, cases.ensembl_positions(shared_data)))
    called = (found.rows["copy_number_call"] == "malignant").groupby(regions, observed=True).mean()
    assert called["Cancer"] >= 0.7 and called[["Duct Epithelium", "Pancreatic"]].max() <= 0.15


def test_a_section_that_is_all_cancer_is_malignant_and_gains_erbb2(shared_data):
    _, data, labels = next(cases.her2st_sections(shared_data))
    found = genomes.called(data, genomes.located_genes(data, cases.ensembl_positions(shared_data)))
    assert (found.rows["copy_number_call"] == "malignant")[(labels == "invasive cancer").to_numpy()].mean() >= 0.6
    segments = found.along.details["segments"].query("cancer_genes.str.contains('ERBB2')")
    assert len(segments) and (segments["log_ratio"] > 0).all() and set(segments["arms"]) == {"17q"}


def test_normal_brain_has_no_clone_until_some_are_planted(shared_data):
    data, rng = genomes.section(shared_data / "spots/dlpfc/151673"), np.random.default_rng(0)
    located = genomes.located_genes(data, cases.ensembl_positions(shared_data))
    assert genomes.called(data, located).rows["copy_number_clone"].notna().mean() <= 0.05
    changed, truth = genomes.planted(data, located, rng)
    assert agreement(truth, genomes.called(changed, located)) >= 0.8
    assert genomes.called(changed, genomes.shuffled_order(located, rng)).patients["clones"][0] == 0
