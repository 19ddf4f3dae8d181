"""Renaming, correcting, subsetting and sub-clustering, and rows that failed quality control."""

import json
import re
from itertools import count

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import littoral
from littoral.errors import BadInputError, NotFoundError
from littoral.store.dataset import Boundaries
from littoral.store.model_file import decode_model, encode_arrays
from tests.clients.results import grid_dataset
from tests.end_to_end.test_travel import assert_same_outputs
from tests.small_data import typed_section

PROJECTS = count()


@pytest.fixture(scope="module")
def cells(lab):
    return lab.simulate_cells(cells=700, zones=3, layout="layers", genes=40, types=3, seed=21)


@pytest.fixture(scope="module")
def zones(lab, cells):
    return lab.find_zones(cells, zones=3)


@pytest.fixture(scope="module")
def spots(lab):
    return lab.simulate_spots(spots=150, sections=2, states=3, genes=120, histology=True, seed=31)


@pytest.fixture(scope="module")
def fit(lab, spots):
    return lab.deconvolve(spots, markers=spots)


@pytest.fixture(scope="module")
def hubs(lab):
    section = typed_section(rows=300)
    section.obs["section"] = np.where(section.obsm["spatial"][:, 1] < 500, "upper", "lower")
    section.obs["patient"] = np.where(section.obs["section"] == "upper", "P1", "P2")
    return lab.find_hubs(section, hubs=3)


def assert_travels(result):
    with littoral.connect(project=f"curated-{next(PROJECTS)}") as elsewhere:
        adata = result.to_anndata()
        copy = elsewhere.upload(adata)
        assert_same_outputs(copy, result)
        assert copy.to_anndata().uns["littoral"]["lineage"] == adata.uns["littoral"]["lineage"]


def test_renamed_zones_reach_every_table_the_model_and_the_report(lab, cells, zones, tmp_path):
    contacts = lab.find_contacts(zones, label="true_cell_type")
    names = {"zone_1": "zone_2", "zone_2": "zone_1", "zone_3": "Deep/white"}
    renamed = lab.rename_labels(contacts, names, column="zone")
    assert list(renamed["zone"]) == list(zones["zone"].map(names))
    expected = contacts["contacts_by_region"]
    assert renamed["contacts_by_region"].equals(
        expected.assign(region=expected["region"].replace(names).astype(object))
    )
    renamed.export(tmp_path / "tables", "csv")
    assert not [file.name for file in (tmp_path / "tables").iterdir() if "zone_3" in file.read_text()]
    page = lab.report(renamed, tmp_path / "report.html").read_text()
    assert not [line for line in page.splitlines() if "zone_3" in line and "<td>rename_labels</td>" not in line]
    assert renamed.view.steps[1].stored.facts == zones.facts
    assert_travels(renamed)

    merged = lab.rename_labels(renamed, {"Deep/white": "zone_1"})
    assert merged["zone_counts"].set_index("zone")["cells"].to_dict() == merged["zone"].value_counts().to_dict()
    with pytest.raises(NotFoundError):
        merged["contacts_by_region"]
    merged.export_model(tmp_path / "model.safetensors")
    applied = lab.find_zones(cells, model=tmp_path / "model.safetensors")
    assert list(applied["zone"]) == list(merged["zone"])
    assert list(lab.find_zones(cells, model=applied)["zone"]) == list(merged["zone"])
    assert [step.kind for step in lab.find_zones(merged, model=zones).view.steps[1:]] == ["find_zones"]

    model = decode_model((tmp_path / "model.safetensors").read_bytes())
    (tmp_path / "forged.safetensors").write_bytes(encode_arrays(model | {"renamed.new": np.arange(2)}))
    with pytest.raises(BadInputError, match="not a usable model"):
        lab.find_zones(cells, model=tmp_path / "forged.safetensors")


def test_merged_hubs_have_the_composition_of_their_rows(lab, hubs):
    merged = lab.rename_labels(hubs, {"Hub 2": "Tumour", "Hub 3": "Tumour"})
    afresh = lab.measure_composition(merged)
    for own, expected in {"hub_composition": "composition", "hub_frequency": "region_frequency"}.items():
        pd.testing.assert_frame_equal(merged[own], afresh[expected].rename(columns={"region": "hub"}))
    # The hub and the cell type now share a name, and only the hub must change.
    with pytest.raises(BadInputError, match="cell_type and hub each have 'Tumour'"):
        lab.rename_labels(merged, {"Tumour": "Core"})
    core = lab.rename_labels(merged, {"Tumour": "Core"}, column="hub")["hub_composition"]
    assert set(core["hub"]) == {"Hub 1", "Core"} and "Tumour" in set(core["state"])
    assert list(lab.find_hubs(hubs, model=merged)["hub"]) == list(merged["hub"])


def test_merged_states_add_up_in_the_fit_and_in_its_model(lab, spots, fit):
    first, second, third, _ = fit["proportions"]
    named = lab.rename_labels(fit, {first: "Carcinoma"}, column="proportions")
    assert named.view.model()["states"].tolist() == ["Carcinoma", second, third]
    assert set(named["markers"]["state"]) == {"Carcinoma", second, third}
    merged = lab.rename_labels(named, {second: "Stroma", third: "Stroma"}, column="proportions")
    assert list(merged["proportions"]) == ["Carcinoma", "Stroma", "unassigned"] == list(merged["states"]["state"])
    expected = fit["proportions"][second] + fit["proportions"][third]
    np.testing.assert_allclose(merged["proportions"]["Stroma"], expected, atol=1e-6)
    by_section = merged["section_states"].query("state == 'Stroma'")["mean_proportion"]
    np.testing.assert_allclose(by_section, expected.groupby(fit["section"], observed=True).mean(), rtol=1e-4)
    gene = fit["markers"].query("state == @second")["gene"].iloc[0]
    parts, whole = (lab.state_expression(each, genes=[gene])["state_counts"].sum() for each in (fit, merged))
    assert whole[f"{gene} in Stroma"] == pytest.approx(parts.filter(regex=f"{second}|{third}").sum(), rel=0.1)
    applied = lab.deconvolve(spots, model=merged)["proportions"]
    assert list(applied) == list(merged["proportions"]) and applied["Stroma"].corr(expected) > 0.98
    assert_travels(merged)
    with pytest.raises(BadInputError, match="before that"):
        lab.validate(merged)
    with pytest.raises(BadInputError, match="is no state"):
        lab.rename_labels(fit, {"unassigned": "Fat"})


def test_attached_columns_count_as_labels_and_outlive_later_analyses(lab, hubs, tmp_path):
    ids = hubs["hub"].index
    own = pd.DataFrame({"grade": ["high", "low"] * 50, "hub": "Necrosis", "score": np.arange(100)}, ids[:100])[::-1]
    added = lab.add_columns(lab.find_contacts(hubs), own)
    assert added["score"].dropna().to_dict() == own["score"].to_dict() and added["grade"].isna().sum() == 200
    assert list(added["hub"]) == ["Necrosis"] * 100 + list(hubs["hub"][100:])
    assert not {"contacts", "hub_composition"} & set(added.view.table_names)
    added = lab.add_columns(added, pd.DataFrame({"Patient": ["P2", "P1"], "GROUP": ["treated", "control"]}))
    assert (added["group"] == "treated").equals(hubs["patient"] == "P2")
    added = lab.rename_labels(lab.rename_labels(added, {"high": "G3"}), {"T cell": "CD8 T"})
    assert_travels(added)

    again = lab.find_hubs(added, hubs=2)
    assert set(again["hub"]) == {"Hub 1", "Hub 2", "Necrosis"} and again["grade"].equals(added["grade"])
    assert (again["hub"] == "Necrosis").equals(added["hub"] == "Necrosis")
    found = lab.measure_composition(again, by="grade")["composition"]
    assert set(found["region"]) == {"G3", "low", "the rest"} and "CD8 T" in set(found["state"])
    again.export(tmp_path / "loupe", "loupe")
    assert {"grade", "cell_type", "hub"} <= set(pd.read_csv(tmp_path / "loupe/upper.csv"))
    assert "From the data: cell_type" not in lab.report(again, tmp_path / "report.html").read_text()


def test_a_subset_holds_its_own_rows_and_no_figure_of_the_others(lab, fit, tmp_path):
    name = fit.view.dataset.sections[1].name
    part = lab.subset(lab.colocalise(fit), sections=[name])
    whole, own = fit.to_anndata(), part.to_anndata()
    expected = whole[whole.obs["section"] == name]
    assert (own.X != expected.X).nnz == 0 and list(own.uns["spatial"]) == [name]
    assert own.obsm["proportions"].equals(expected.obsm["proportions"])
    np.testing.assert_array_equal(own.obsm["histology_patches"], expected.obsm["histology_patches"])
    np.testing.assert_allclose(part["states"]["mean_proportion"], own.obsm["proportions"].mean(), rtol=1e-5)
    assert set(part["section_states"]["section"]) == {name} and "colocalisation" not in own.uns
    assert_travels(part)
    assert lab.report([fit, part], tmp_path / "both.html").read_text().count("<h2>Cell states") == 2

    state = own.obsm["proportions"].mean().idxmax()
    inner = lab.subset(part, keep={"proportions": [state]})
    assert list(inner["section"].index) == list(own.obs_names[own.obsm["proportions"].idxmax(axis=1) == state])
    assert len(lab.state_expression(inner, genes=fit.view.genes[:1])["state_counts"]) == inner.facts["rows"]


def test_subsets_by_label_keep_outlines_and_merge_their_labels_back(lab, hubs):
    dataset, rng = grid_dataset(), np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(0, 5, len(dataset.rows))])
    outlines = Boundaries(rng.random((offsets[-1], 2), np.float32), offsets)
    rows = dataset.rows.assign(dose=rng.choice(["x=1", "x=2"], len(dataset.rows)))
    data = lab.upload(type(dataset)(**vars(dataset) | {"boundaries": outlines, "rows": rows}))
    kept = lab.subset(data, drop=["x=1"]).view.dataset
    is_kept = (rows["dose"] == "x=2").to_numpy()
    np.testing.assert_array_equal(kept.boundaries.vertices, outlines.vertices[np.repeat(is_kept, np.diff(offsets))])

    part = lab.subset(hubs, keep=["Hub 1", "T cell", "cell_type=Tumour"])
    is_in = (hubs["hub"] == "Hub 1") & (hubs["cell_type"] != "Mono/Macro")
    assert list(part["hub"].index) == list(is_in.index[is_in])
    finer = lab.find_hubs(lab.subset(hubs, keep=["Hub 1"]), hubs=2)
    back = lab.merge_labels(hubs, finer)
    expected = ("Hub 1: " + finer["hub"].astype(str)).combine_first(hubs["hub"].astype(str))
    assert back["hub"].astype(str).to_dict() == expected.to_dict()
    assert lab.merge_labels(hubs, finer, into="niche")["niche"].dropna().equals(finer["hub"].rename("niche"))
    with pytest.raises(BadInputError, match="are not in the source"):
        lab.merge_labels(finer, hubs, column="hub")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("rename_labels", {"names": {"hub 1": "Core"}}, "Nearest: Hub 1"),
        ("rename_labels", {"names": {"Hub 1": "Core", "T cell": "T"}}, "one labelling at a time"),
        ("rename_labels", {"names": {"Hub 1": " "}}, "is empty"),
        ("rename_labels", {"names": {"upper": "lower"}}, "sample sheet"),
        ("subset", {}, "Say what to keep"),
        ("subset", {"keep": ["hubs=Hub 1"]}, "no column named 'hubs'"),
        ("subset", {"keep": {"hub": []}, "sections": ["upper"]}, "no hub named ''"),
        ("subset", {"keep": ["P1"], "sections": ["lower"]}, "no spot or cell whose"),
        ("add_columns", {"annotations": pd.DataFrame({"grade": ["high"] * 300})}, "holds the data's ids"),
        ("add_columns", {"annotations": pd.Series(["a", "b"], ["spot-1", "spot-1"])}, "in two ways"),
        ("add_columns", {"annotations": pd.Series({"spot-1": "Treated", "spot-2": "treated"}, name="group")}, "spells"),
    ],
)
def test_a_slip_is_refused_with_its_cause(lab, hubs, method, options, message):
    with pytest.raises(BadInputError, match=message):
        getattr(lab, method)(hubs, **options)


def test_subclusters_recover_the_types_within_a_lineage(lab, cells):
    truth = cells["true_cell_type"].astype(str)
    other = truth.value_counts().index[-1]
    lineages = lab.add_columns(cells, truth.where(truth == other, "Lymphoid").rename("lineage"))
    found = lab.subcluster(lineages, "Lymphoid", resolution=0.2)
    assert (found["lineage"] == other).equals(truth == other)
    inside = found["lineage"][truth != other]
    assert adjusted_rand_score(inside, truth[truth != other]) > 0.7
    named = lab.rename_labels(found, {"Lymphoid.1": "T cell"})
    assert set(named["subcluster_markers"]["subcluster"]) == set(named["lineage"]) - {other, "Lymphoid"}
    assert_travels(named)


def test_the_report_lists_curation_in_one_part_and_keeps_what_still_holds(lab, cells, tmp_path):
    markers = {name: cells.view.genes[at:20:3] for at, name in enumerate(["Tumour", "CD4 T", "CD8 T"])}
    typed = lab.annotate(cells, markers=markers)
    merged = lab.rename_labels(typed, {"CD4 T": "T cell", "CD8 T": "T cell"})
    assert not {"CD4 T", "CD8 T"} & set(merged["cell_lineage"]) and "spillover" not in merged.view.table_names
    finer = lab.subcluster(merged, "T cell", resolution=0.2)
    assert (typed["cell_type_status"] == "likely doublet")[merged["cell_type"] == "T cell"].any()
    assert list(finer["cell_type_status"]) == list(typed["cell_type_status"])
    assert list(finer["cell_marker_audit"]["matched"]) == list(typed["cell_marker_audit"]["matched"])
    assert finer.plot().get_suptitle() == "Cell types"

    page = lab.report(finer, tmp_path / "report.html").read_text()
    parts = dict(re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL))
    assert list(parts)[-3:] == ["Cell types", "Curation", "Methods"]
    assert "<h3>Cell types" in parts["Cell types"] and "<h3>Cell types" not in parts["Curation"]
    assert "CD4 T + CD8 T were merged as T cell" in parts["Curation"]
    assert "Flagged as “likely doublet”" in parts["Cell types"] and "T cell.1" in parts["Leading genes"]


def test_rows_that_fail_quality_control_take_no_part_and_keep_their_place(lab, spots):
    adata = spots.to_anndata()
    del adata.uns["littoral"]
    counts = adata.X.toarray()
    counts[[3, 200]] = np.eye(2, adata.n_vars)
    counts[7] *= 300
    adata = ad.AnnData(
        sparse.csr_matrix(counts), adata.obs[["section"]], adata.var, obsm={"spatial": adata.obsm["spatial"]}
    )
    checked, failed = lab.check_quality(adata), adata.obs_names[[3, 7, 200]]
    fit = lab.deconvolve(checked, markers=spots)
    reasons = [f"failed quality control: {depth} depth" for depth in ("low", "high", "low")]
    assert list(fit["spot_status"][failed]) == reasons and fit["proportions"].index.equals(adata.obs_names)
    without = lab.deconvolve(lab.subset(checked, keep=["quality=good"]), markers=spots)
    assert fit["proportions"].dropna().equals(without["proportions"])
    with littoral.connect(project=f"curated-{next(PROJECTS)}") as elsewhere:
        assert list(elsewhere.tessellate(checked.to_anndata())["tile_status"][failed]) == reasons

    accepted = lab.rename_labels(checked, {"high depth": "good"})
    folded = lab.add_columns(accepted, pd.Series("fold", adata.obs_names[:2], name="quality"))
    statuses = lab.tessellate(folded)["tile_status"]
    assert list(np.flatnonzero(statuses != "ok")) == [0, 1, 3, 200] and statuses.iloc[0].endswith("fold")
    adata.obs["quality"] = "poor"
    assert set(lab.tessellate(adata)["tile_status"]) == {"ok"}


def test_own_zones_and_embeddings_count_without_a_model(lab, cells, zones, tmp_path):
    plain = cells.to_anndata()
    del plain.uns["littoral"]
    plain.obs["zone"] = zones["zone"].map({"zone_1": "Cortex", "zone_2": "Medulla", "zone_3": "Capsule"})
    plain.obsm["X_pca"] = zones["zone_embedding"].to_numpy()
    plain.write_h5ad(tmp_path / "plain.h5ad")
    edited = zones.to_anndata()
    edited.obs["zone"], edited.obsm["X_pca"] = plain.obs["zone"], plain.obsm["X_pca"]
    for source in (tmp_path / "plain.h5ad", edited):
        np.testing.assert_array_equal(lab.upload(source).to_anndata().obsm["X_pca"], plain.obsm["X_pca"])
    data = lab.upload(plain)
    assert "Cortex" in set(lab.find_trajectory(data, embedding="X_pca")["trajectory_regions"]["region"])
    assert (lab.predict_zones(cells, tissue=data)["zone"].astype(str) == plain.obs["zone"].astype(str)).mean() > 0.45
    data.export(tmp_path / "zones.geojson")
    assert "Cortex" in (tmp_path / "zones.geojson").read_text()


def test_commands_chain_through_their_folders_on_empty_stores(cli, tmp_path):
    typed_section().write_h5ad(tmp_path / "a.h5ad")
    cli("rename-labels", "a.h5ad", "--names", "T cell=+ve cells", "--out=named", "--no-report")
    cli("add-columns", "a.h5ad", "--annotations=named/labels.csv", "--out=added", "--no-report")
    done = cli("subset", "added", "--keep=+ve cells", "--keep=Tumour", "--out=part", "--json", home="empty")
    assert [step["kind"] for step in json.loads(done.stdout)["lineage"]] == ["dataset", "add_columns", "subset"]
    assert set(ad.read_h5ad(tmp_path / "part/result.h5ad").obs["cell_type"]) == {"+ve cells", "Tumour"}
