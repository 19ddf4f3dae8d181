import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from littoral.errors import BadInputError
from littoral.plots.expression import GeneValues
from tests.benchmarks.spillover_cases import coexpressing, nest, two_sided

NEIGHBOURS_GENES = {f"G{gene}" for gene in range(20, 40)}


@pytest.fixture(scope="module")
def cells():
    return two_sided()


@pytest.fixture(scope="module")
def typed(lab, cells):
    return lab.annotate(cells, exclude_genes=["G70"])  # that gene makes a true subtype


@pytest.fixture(scope="module")
def measured(lab, cells):
    return lab.correct_spillover(cells, label="kind")


def same(first, second):
    return first.shape == second.shape and (first != second).nnz == 0


def test_corrected_counts_are_exported_and_travel(lab, cells, typed, tmp_path):
    assert typed.facts["cell_types"] == 3
    assert typed["cluster_stability"]["stability"].min() > 0.9
    assert 0.05 < typed["foreign_share"].mean() < 0.2
    assert typed["spillover"].query("cell_type == from_type")["share_of_counts"].eq(0).all()
    is_first = (cells.obs["kind"] == "type 0").to_numpy()
    for name in ("result.h5ad", "result.zarr"):
        typed.export(tmp_path / name)
        exported = (ad.read_h5ad if name.endswith("h5ad") else ad.read_zarr)(tmp_path / name)
        corrected = exported.layers["corrected"]
        assert same(exported.X, cells.X)
        assert corrected[is_first, 20:60].sum() < 0.1 * cells.X[is_first, 20:60].sum()
        assert corrected[is_first, :20].sum() > 0.99 * cells.X[is_first, :20].sum()
        np.testing.assert_array_equal((cells.X - corrected).sum(axis=1).A1, exported.obs["spilled_counts"])
        assert same(lab.upload(tmp_path / name).to_anndata().layers["corrected"], corrected)
    merged = lab.rename_labels(lab.upload(exported), names={"cluster 1": "A", "cluster 2": "A"})
    assert same(merged.to_anndata().layers["corrected"], corrected)
    assert "foreign_share" not in lab.annotate(cells, spillover=False).view.column_names


def test_each_cell_keeps_its_correction_in_a_subset(lab, cells, measured):
    whole, rows, genes = measured.to_anndata(), (cells.obs["side"] == "left").to_numpy(), np.arange(70, 5, -1)
    assert same(
        lab.subset(measured, keep=["side=left"]).to_anndata().layers["corrected"], whole.layers["corrected"][rows]
    )
    part = whole[rows, genes].copy()
    assert same(lab.upload(part).to_anndata().layers["corrected"], part.layers["corrected"])


def test_cells_that_failed_quality_control_are_left_as_they_are(lab, cells):
    cells = cells.copy()
    cells.X = cells.X.multiply(np.where(np.arange(1600) % 200 == 3, 40, 1)[:, None]).tocsr()
    found = lab.annotate(lab.check_quality(cells), exclude_genes=["G70"]).to_anndata()
    removed = (found.X - found.layers["corrected"]).sum(axis=1).A1
    assert found.obs["spilled_counts"][3::200].isna().all() and found.layers["corrected"].min() == 0
    np.testing.assert_array_equal(removed, found.obs["spilled_counts"].fillna(0))


def test_a_second_correction_replaces_the_first(lab, typed, measured):
    again = lab.correct_spillover(typed, label="kind")
    assert same(again.to_anndata().layers["corrected"], measured.to_anndata().layers["corrected"])
    assert same(lab.upload(again.to_anndata()).to_anndata().layers["corrected"], again.to_anndata().layers["corrected"])


@pytest.mark.parametrize("has_contents", [True, False])
def test_the_corrected_layer_is_never_read_as_raw_counts(lab, cells, measured, has_contents):
    import scanpy as sc

    adata = measured.to_anndata()
    corrected, adata.raw = adata.layers["corrected"].copy(), adata.copy()
    if not has_contents:
        del adata.uns["littoral"]
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    back = lab.upload(adata).to_anndata()
    assert same(back.X, cells.X)
    assert same(back.layers["corrected"], corrected) if has_contents else "corrected" not in back.layers
    del adata.raw
    with pytest.raises(BadInputError, match="counts"):
        lab.upload(adata)


def test_the_corrected_layer_is_refused_by_name_and_in_place_of_the_counts(lab, measured):
    adata = measured.to_anndata()
    with pytest.raises(BadInputError, match="reads only raw counts"):
        lab.upload(adata, layer="corrected")
    adata.X = adata.layers["corrected"]
    with pytest.raises(BadInputError, match="already removed"):
        lab.upload(adata[:900].copy())


def test_without_the_layer_an_analysis_says_that_its_counts_are_raw(lab, measured):
    adata = measured.to_anndata()
    adata.layers["corrected"] = adata.layers["corrected"].log1p()
    scores = lab.score_pathways(adata, gene_sets={"theirs": sorted(NEIGHBOURS_GENES)})
    assert scores.facts["counts_used"] == "raw"
    assert any("Run correct_spillover" in note for note in scores.notes)


def test_a_types_genes_by_region_are_its_own_and_the_test_says_what_it_used(lab, measured):
    def raised(**options):
        result = lab.differential_expression(lab.subset(measured, keep=["kind=type 0"]), by="side", **options)
        table = result["differential_expression"].query("region == 'left'")
        return result, table, set(table.query("fdr < 0.05 and log2_fold_change > 0")["gene"])

    (plain, raw, found), (allowed, table, own) = raised(spillover=False), raised()
    assert len(found & NEIGHBOURS_GENES) >= 10 and own == {"G70"}
    assert found & NEIGHBOURS_GENES <= set(table["gene"][table["spill_over"]]) and "spill_over" not in raw
    np.testing.assert_allclose(*(each.sort_values("gene")["per_million"] for each in (raw, table)), rtol=1e-4)
    assert (plain.facts["counts_used"], allowed.facts["counts_used"]) == ("raw", "raw, with spill-over as a covariate")
    for result, method, caption in ((plain, "no allowance", "From raw counts."), (allowed, "covariate", "spill-over.")):
        assert method in result.view.steps[-1].stored.method
        assert all(chart.caption.endswith(caption) for chart in result.view.steps[-1].stored.charts)


def test_gene_sets_and_scores_do_not_follow_the_neighbours(lab, cells, measured):
    sets, part = {"theirs": sorted(NEIGHBOURS_GENES)}, lab.subset(measured, keep=["kind=type 0"])
    is_left = part["side"] == "left"
    for spillover in (True, False):
        tested = lab.enrichment(part, gene_sets=sets, by="side", spillover=spillover)
        assert (tested["enrichment"]["p_value"].min() > 0.05) == spillover
        scored = lab.score_pathways(part, gene_sets=sets, spillover=spillover)
        scores = scored["pathway_scores"]["theirs"]
        assert (abs(scores[is_left].mean() - scores[~is_left].mean()) < 0.05) == spillover
        assert scored.facts["counts_used"] == ("corrected for spill-over" if spillover else "raw")


def test_patients_whose_cells_have_other_neighbours_do_not_differ(lab):
    sections = {}
    for patient in range(10):
        section = two_sided(patient + 1, raised=0, cells=900)
        section = section[section.obs["side"] == ("left" if patient % 2 else "right")].copy()
        extra = np.random.default_rng(patient).poisson(4 * (patient % 2), section.n_obs)
        section.X = section.X.toarray() + np.outer(extra, np.arange(80) == 70)
        section.obs["patient"] = f"P{patient}"
        section.obs["group"] = "case" if patient % 2 else "control"
        sections[f"P{patient}"] = section
    study = lab.correct_spillover(ad.concat(sections, label="section", index_unique="-"), label="kind")

    def differing(**options):
        result = lab.compare_expression(study, label="kind", state="type 0", control="control", **options)
        return set(result["expression_comparison"].query("fdr < 0.05")["gene"])

    assert len(differing(spillover=False) & NEIGHBOURS_GENES) >= 10
    assert differing() == {"G70"}


def test_a_receivers_own_gene_is_not_a_signal_from_the_cells_that_it_spills_into(lab, measured):
    pairs = pd.DataFrame(
        {"ligand": [f"G{gene}" for gene in range(20, 30)], "receptor": [f"G{gene}" for gene in range(30, 40)]}
    )
    found = lab.find_signalling(measured, interactions=pairs, label="kind")
    assert found.facts["counts_used"] == "corrected for spill-over"
    signals = found["signalling"].query("fdr < 0.05")
    assert set(signals["sender"]) | set(signals["receiver"]) <= {"type 1"}


def test_a_figure_says_which_counts_it_draws(lab, cells, measured):
    def drawn(source, genes, **options):
        figure = source.plot(genes, **options)
        return " ".join(text.get_text() for text in figure.findobj(Text)).replace("\n", " ").lower()

    for genes, options in ((["G20"], {}), (["G0", "G20"], {"by": "kind"})):
        assert "raw counts" in drawn(measured, genes, **options)
        assert "corrected counts" in drawn(measured, genes, corrected=True, **options)
    values = GeneValues.read(measured.view, ["G20"], corrected=True).values[0]
    np.testing.assert_array_equal(values, measured.to_anndata().layers["corrected"][:, 20].toarray()[:, 0])
    with pytest.raises(BadInputError, match="Run correct_spillover"):
        drawn(lab.upload(cells), "G20", corrected=True)


def test_on_real_xenium_nests_keep_their_genes_and_lineages_come_apart(lab, shared_data):
    cells, rng = ad.read_h5ad(shared_data / "real/breast_xenium/cells.h5ad"), np.random.default_rng(0)
    raw, labels, positions = cells.X.copy(), cells.obs.pop("cell_type_major").astype(str), cells.obsm["spatial"]
    hosts = {
        "Cancer Epithelial": ["CXCL12", "CD3E", "CD68", "PECAM1", "MS4A1"],
        "CAFs": ["KRT7", "MZB1", "CD8A"],
        "T-cells": ["ESR1", "ACTA2"],
    }
    counts = raw.toarray()
    nests = {gene: nest(positions, labels == host, rng) for host, genes in hosts.items() for gene in genes}
    for gene, rows in nests.items():
        counts[rows, cells.var_names.get_loc(gene)] += rng.poisson(4, len(rows))
    cells.X = counts
    typed = lab.annotate(cells, reference=shared_data / "single_cells/breast_tnbc.h5ad")
    corrected = typed.to_anndata().layers["corrected"]
    for gene, rows in nests.items():
        at = cells.var_names.get_loc(gene)
        assert corrected[rows, at].sum() > 0.75 * counts[rows, at].sum(), gene
    markers = [["CD3D", "TRAC"], ["EPCAM", "KRT8"], ["LUM", "POSTN"], ["CD163", "C1QA"], ["VWF", "CLEC14A"]]
    lineages = [cells.var_names.get_indexer(genes) for genes in markers]
    assert coexpressing(corrected, lineages) < coexpressing(raw, lineages) / 2
