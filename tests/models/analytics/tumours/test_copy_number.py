from itertools import islice

import numpy as np
import pandas as pd
import pytest

from littoral_models.analytics.tumours.genome import arrange, locate
from littoral_models.analytics.tumours.infercnv import infer_copy_number
from littoral_models.errors import InputError
from littoral_models.genes.matching import GeneIndex
from tests.benchmarks import programmes_cases as cases


def infer(data, positions, **options):
    located = locate(GeneIndex(data.genes), positions)[0]
    return infer_copy_number(data, located, pd.Categorical(["P"] * len(data.totals)), **options)


@pytest.fixture(scope="module")
def tissue():
    return cases.aneuploid_tissue(np.random.default_rng(0))


def test_recovers_gains_losses_and_subclones(tissue):
    data, clone = tissue
    found = infer(data, cases.gene_positions(), normal=(clone == 0) & (np.arange(324) % 2 == 0))
    assert cases.area_under_curve(found.rows["copy_number_score"], clone > 0) > 0.99
    assert pd.crosstab(clone, found.rows["copy_number_clone"]).max(axis=1).sum() > 0.97 * len(clone)
    means = found.along.chromosomes.groupby(clone).mean()
    assert means.loc[1].idxmax() == "chr1" and means.loc[1].idxmin() == "chr2" and means.loc[2].idxmax() == "chr5"
    assert means.loc[0].abs().max() < 0.02 and found.patients["genomic_agreement"][0] > 0.8
    assert len(found.along.tree) == 2


def test_scattered_differences_in_expression_do_not_agree_along_the_genome(tissue):
    data, clone = tissue
    scattered = cases.gene_positions().assign(gene=np.random.default_rng(0).permutation(data.genes))
    assert infer(data, scattered, normal=clone == 0).patients["genomic_agreement"][0] < 0.3


def test_smoothing_matches_infercnvpy(tissue):
    infercnvpy, anndata = pytest.importorskip("infercnvpy"), pytest.importorskip("anndata")
    data, clone = tissue
    positions, logged = cases.gene_positions(), data.logged(np.arange(324)) * 3  # tripled, so that some are clipped
    reference = np.asarray(logged[clone == 0].mean(axis=0)).ravel()
    genome = arrange(locate(GeneIndex(data.genes), positions)[0], np.ones(2400, bool))
    genes = positions.set_index("gene").assign(chromosome=lambda t: "chr" + t["chromosome"].astype(str), end=0)
    theirs = infercnvpy.tl.infercnv(
        anndata.AnnData(logged, var=genes), reference=reference, window_size=101, dynamic_threshold=None,
        inplace=False, n_jobs=1,
    )[1]  # fmt: skip
    np.testing.assert_allclose(genome.smooth(logged, reference), theirs.toarray(), atol=1e-4)


def test_unplaced_and_duplicated_genes_are_listed_and_the_rest_carries_on(tissue):
    data, clone = tissue
    whole = cases.gene_positions()
    repeats = [whole[400:700], whole[700:710].assign(chromosome=8), whole[710:720].assign(chromosome="HG1_PATCH")]
    flawed = (
        pd.concat([whole[whole.index % 6 > 0], *repeats]).astype({"chromosome": str}).sample(frac=1, random_state=0)
    )
    flawed["chromosome"] = flawed["chromosome"].where(flawed["chromosome"].str.len() > 1, "chr" + flawed["chromosome"])
    found = infer(data, flawed, normal=clone == 0)
    reasons = found.along.genome.unplaced.set_index("gene")["reason"]
    assert reasons["G0"] == "no position" and reasons["G701"] == "on more than one chromosome"
    assert not {"G401", "G711"} & set(reasons.index)
    assert (
        found.along.genome.coverage["genes_used"].sum() + len(reasons) == 2400 and len(found.along.genome.coverage) == 8
    )
    assert cases.area_under_curve(found.rows["copy_number_score"], clone > 0) > 0.99


def test_mouse_has_no_arms_and_refuses_human_positions(shared_data):
    mouse, human = (cases.ensembl_positions(shared_data, name) for name in ("grcm38", "grch38"))
    genes = GeneIndex(mouse.query("biotype == 'protein_coding'")["gene"].dropna().unique())
    assert locate(genes, mouse)[0].set_index("gene")["arm"]["Erbb2"] == "11"
    assert list(locate(GeneIndex(["TP53", "ERBB2", "MYC"]), human)[0]["arm"]) == ["17p", "17q", "8q"]
    with pytest.raises(InputError, match="positions are human and the data are mouse"):
        locate(genes, human)


def test_without_markers_or_positions_it_says_what_to_supply(tissue):
    with pytest.raises(InputError, match="Name the normal rows"):
        infer(tissue[0], cases.gene_positions())
    with pytest.raises(InputError, match="needs 500 expressed genes"):
        infer(tissue[0], cases.gene_positions()[:100], normal=tissue[1] == 0)


def test_separates_the_pathologists_cancer_spots_without_labels(shared_data):
    positions = cases.ensembl_positions(shared_data)
    for _, data, labels in islice(cases.her2st_sections(shared_data), 1):
        assert cases.cancer_auc(infer(data, positions).rows["copy_number_score"].to_numpy(), labels) > 0.9
