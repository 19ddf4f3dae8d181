"""Undrawn tissue is the rest, a subset keeps the tissue's geometry, and a user's flags last."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import littoral
from littoral import knowledge
from littoral.errors import BadInputError

LYMPHOCYTES = ["CD4", "CD8"]


@pytest.fixture(scope="module")
def section():
    """Lymphocytes gather in four nests among tumour cells. G0 is fourfold in the left third."""
    rng = np.random.default_rng(0)
    places = rng.random((1500, 2)) * 1000
    in_nest = (np.abs(places % 500 - 250) < 110).all(axis=1)
    types = np.where(in_nest & (rng.random(1500) < 0.6), rng.choice(LYMPHOCYTES, 1500), "Tumour")
    rates = np.full((1500, 40), 5.0)
    rates[places[:, 0] < 333, 0] *= 4
    obs = pd.DataFrame({"cell_type": pd.Categorical(types)}, [f"c{at}" for at in range(1500)])
    obs["side"] = pd.Categorical(np.where(places[:, 1] < 500, "top", "bottom"))
    counts, genes = sparse.csr_matrix(rng.poisson(rates).astype(np.float32)), [f"G{at}" for at in range(40)]
    return ad.AnnData(counts, obs, pd.DataFrame(index=genes), obsm={"spatial": places})


@pytest.fixture(scope="module")
def data(lab, section):
    return lab.upload(section, microns_per_unit=2)


def drawn(path, **spans):
    def feature(name, left, right):
        ring = [[left, 0], [right, 0], [right, 1000], [left, 1000], [left, 0]]
        return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": {"name": name}}

    path.write_text(json.dumps([feature(name, *span) for name, span in spans.items()]))
    return path


def test_undrawn_tissue_is_the_rest(lab, data, section, tmp_path):
    x = section.obsm["spatial"][:, 0]
    one = lab.import_regions(data, drawn(tmp_path / "one.geojson", Left=(0, 333)), scale=1)
    frequency = lab.measure_composition(one)["region_frequency"].set_index("region")["share"]
    assert frequency.to_dict() == pytest.approx({"Left": (x < 333).mean(), "the rest": (x >= 333).mean()})
    genes = lab.differential_expression(one)["differential_expression"].set_index("gene")
    assert set(genes["region"]) == {"Left"} and genes.loc["G0", "log2_fold_change"] == pytest.approx(1.9, abs=0.1)
    assert lab.find_contacts(one)["contact_differences"]["p_value"].notna().any()
    assert lab.measure_association(one, x=["annotation"], y=["G0"])["association"]["value"][0] > 0.2

    two = lab.import_regions(data, drawn(tmp_path / "two.geojson", Left=(0, 333), Edge=(900, 1000)), scale=1)
    for versus, others in (([], x < 900), (["Left"], x < 333), (["the rest"], (x > 333) & (x < 900))):
        compared = lab.differential_expression(two, regions=["Edge"], versus=versus)["compared_regions"]
        assert compared["rows_versus"][0] == others.sum()


def test_a_blank_section_beside_fully_labelled_ones_is_unlabelled(lab, section):
    section = section.copy()
    section.obs["section"], x = section.obs["side"], section.obsm["spatial"][:, 0]
    is_top = section.obs["side"] == "top"
    section.obs["layer"] = pd.Series(np.where(x < 500, "L1", "L2"), section.obs_names).where(is_top & (x < 950))
    section.obs["focus"] = section.obs["layer"].where(x < 100)
    for by, blank in (("layer", 0), ("focus", (~is_top).sum())):
        rows = lab.measure_composition(section, by=by)["region_frequency"].groupby("section")["rows"].sum()
        assert rows.to_dict() == {"top": is_top.sum(), "bottom": blank}


def pairs(result, name, *figures):
    table = result[name]
    table = table[table["state"].isin(LYMPHOCYTES) & table["partner"].isin(LYMPHOCYTES)]
    return table.set_index(["state", "partner"]).sort_index()[list(figures)]


def test_a_subset_by_type_gives_the_results_of_the_whole(lab, data):
    part = lab.subset(data, keep=LYMPHOCYTES)
    for method, name, figures in (
        ("find_contacts", "contacts", ("contacts", "expected", "log2_enrichment", "z")),
        ("colocalise", "colocalisation", ("cross_correlation", "z")),
    ):
        whole, own = (pairs(getattr(lab, method)(each), name, *figures) for each in (data, part))
        pd.testing.assert_frame_equal(own, whole, rtol=1e-3)
    shuffled = pairs(lab.find_contacts(part, permutations=99), "contacts", "p_shuffled")
    assert (shuffled["p_shuffled"] == 0.01).all()
    whole, own = (lab.moran(each, features=["CD4", "G0"])["moran"].set_index("feature") for each in (data, part))
    assert own.loc["CD4", "morans_i"] == pytest.approx(whole.loc["CD4", "morans_i"], rel=1e-4)
    whole, own = (lab.cross_k(each, "CD4", "CD8")["cross_k"] for each in (data, part))
    pd.testing.assert_frame_equal(own[["distance", "h", "expected"]], whole[["distance", "h", "expected"]], atol=0.01)
    whole, own = (lab.tessellate(each).columns[["tile_area", "tile_neighbours"]] for each in (data, part))
    pd.testing.assert_frame_equal(own, whole.loc[own.index], rtol=1e-2)
    without = lab.subset(data, drop=["CD8"])
    whole, own = (lab.find_regions(each, margin_um=100)["tumour_distance"] for each in (data, without))
    pd.testing.assert_series_equal(own, whole.loc[own.index], atol=1)
    assert lab.find_hubs(part, hubs=2)["hub"].notna().all()

    exported, expected = part.to_anndata(), pairs(lab.find_contacts(part), "contacts", "contacts", "expected")
    with littoral.connect(project="geometry") as elsewhere:
        assert pairs(elsewhere.find_contacts(exported), "contacts", "contacts", "expected").equals(expected)
        exported.obsm["spatial"] = exported.obsm["spatial"] / 10
        assert "omitted_rows" not in elsewhere.upload(exported).view.table_names


def test_chance_in_a_subset_by_place_is_that_of_the_place(lab, data):
    top, lymphocytes = lab.subset(data, keep=["top"]), lab.subset(data, keep=LYMPHOCYTES)
    whole = lab.find_contacts(data, by="side")["contacts_by_region"].query("region == 'top'")
    expected = pairs({"contacts": whole}, "contacts", "contacts", "expected")
    for part, tolerance in (
        (top, 1e-4),
        (lab.subset(top, keep=LYMPHOCYTES), 1e-4),
        (lab.subset(data, keep=["top", *LYMPHOCYTES]), 1e-4),
        (lab.subset(lymphocytes, keep=["top"]), 0.1),
    ):
        found = pairs(lab.find_contacts(part), "contacts", "contacts", "expected")
        pd.testing.assert_frame_equal(found, expected, rtol=tolerance)


def test_own_flags_count_without_a_check_and_outlive_every_check(lab, section, tmp_path):
    section = section.copy()
    section.X = sparse.csr_matrix(sparse.diags(np.r_[100, 100, np.ones(1498)]) @ section.X, dtype=np.float32)
    section.obs["quality"] = "high"
    in_fold = section.obsm["spatial"][:, 0] > 950
    assert not in_fold[:3].any()
    folded = lab.import_regions(section, drawn(tmp_path / "folds.geojson", Fold=(950, 1000)), column="quality")
    assert list(lab.tessellate(folded)["tile_status"] == "failed quality control: Fold") == list(in_fold)

    checked = lab.check_quality(folded)
    assert list(checked["quality"][:2]) == ["high depth"] * 2 and list(checked["quality"] == "Fold") == list(in_fold)
    edited = lab.add_columns(checked, pd.Series({"c0": "good"}, name="quality")).to_anndata()
    edited.obs.loc["c2", "quality"] = "high depth"
    again = lab.check_quality(lab.check_quality(edited).to_anndata())
    assert list(again["quality"][:3]) == ["good", "high depth", "high depth"]
    assert list(again["quality"] == "Fold") == list(in_fold)
    assert (lab.tessellate(again)["tile_status"] != "ok").sum() == in_fold.sum() + 2


@pytest.mark.parametrize("zones", [9, 11, 126, 130])
def test_a_trajectory_takes_any_number_of_zones(lab, section, zones):
    section = section.copy()
    along = section.obsm["spatial"][:, 0] / 1000
    section.obs["zone"] = pd.Categorical([f"z{int(each * zones)}" for each in along])
    section.obsm["X_line"] = np.c_[along, section.obsm["spatial"][:, 1] / 50_000]
    found = lab.find_trajectory(section, embedding="X_line", start="z0")
    assert found["pseudotime"].corr(pd.Series(along, section.obs_names)) > 0.95


def test_a_kept_table_need_not_be_given(lab, data, cli, section, tmp_path, monkeypatch):
    monkeypatch.setenv("LITTORAL_HOME", str(tmp_path / "home"))
    with pytest.raises(BadInputError, match="littoral knowledge add gene_sets"):
        lab.score_pathways(data)
    (tmp_path / "sets.gmt").write_text("Left\t\tG0\tG1\n")
    knowledge.add("gene_sets", tmp_path / "sets.gmt")
    assert list(lab.score_pathways(data)["pathway_scores"]) == ["Left"]
    section.write_h5ad(tmp_path / "section.h5ad")
    cli("score-pathways", "section.h5ad", "--out=scores", "--no-report")
    assert (tmp_path / "scores/pathway_scores.csv").exists()
