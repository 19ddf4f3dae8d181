import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from littoral.errors import BadInputError


@pytest.fixture(scope="module")
def tissue(lab):
    return lab.simulate_cells(cells=2400, zones=3, layout="layers", sections=2, genes=80)


@pytest.fixture(scope="module")
def zones(lab, tissue):
    return lab.find_zones(tissue, scale_um=40)


def test_planted_zones_are_found_and_their_number_explained(tissue, zones):
    assert zones.facts["zones"] == 3 and zones.notes[0].startswith("3 zones were chosen")
    merits = zones["zone_number"].query("curve == 'merit'").set_index("zones")["score"]
    assert merits.idxmax() == 3 and "highest merit" in zones.notes[0]
    assert zones.facts["zone_scale_um"] == pytest.approx(40, rel=0.1)
    assert adjusted_rand_score(tissue["true_zone"], zones["zone"]) > 0.85
    assert zones["zone_embedding"].shape == (2400, 3)
    assert set(zones["zone_genes"]["zone"]) == set(zones["zone"])


def test_levels_are_columns_that_follow_their_zones_names(lab, tissue, zones):
    levels = zones["zone_levels"]
    assert levels["stability"].between(0, 1).all() and set(levels.groupby("level")["cells"].sum()) == {2400}
    for row in levels.dropna(subset="within").itertuples():
        coarser = f"zone_level_{int(row.level.split('_')[-1]) - 1}"
        assert set(zones[coarser][zones[row.level] == row.label]) == {row.within}
    assert (zones["zone_level_8"].astype(str).str.split(".").str[0] == zones["zone"].astype(str)).all()

    named = lab.rename_labels(zones, names={"zone_1": "Cortex"})
    for result in (named, lab.find_zones(tissue, model=named)):
        parts = set(result["zone_level_12"][result["zone"] == "Cortex"])
        assert all(part.startswith("Cortex.") for part in parts) and parts <= set(result["zone_levels"]["label"])
    merged = lab.rename_labels(zones, names={"zone_1": "Grey", "zone_2": "Grey"})
    assert merged["zone_level_12"].nunique() == 12


def test_a_batch_and_excluded_genes_do_not_shape_the_zones(lab, tissue):
    cells, rng = tissue.to_anndata(), np.random.default_rng(0)
    counts, (x, y) = cells.X.toarray().astype(int), cells.obsm["spatial"].T
    in_run, in_bubble = x + y > np.median(x + y), np.hypot(x - x.mean(), y - y.mean()) < np.ptp(x) / 4
    counts[in_run, 6::3] = rng.binomial(counts[in_run, 6::3], 0.2)
    counts[in_bubble, :6] += rng.poisson(6, (in_bubble.sum(), 6))
    spoiled = ad.AnnData(counts, cells.obs[["section"]].assign(run=in_run), cells.var, obsm=cells.obsm)
    both = {"batch": "run", "exclude_genes": list(cells.var_names[:6])}
    found = [lab.find_zones(spoiled, zones=3, **{name: both[name] for name in names}) for names in (both, *zip(both))]
    scores = [adjusted_rand_score(tissue["true_zone"], each["zone"]) for each in found]
    assert scores[0] > 0.85 > max(scores[1:])


def test_shuffled_cells_get_no_zones_from_a_fit_or_a_model(lab, tissue, zones, tmp_path):
    cells = tissue.to_anndata()
    shuffled = ad.AnnData(np.random.default_rng(0).permutation(cells.X.toarray()), cells.obs[["section"]], cells.var)
    shuffled.obsm["spatial"] = cells.obsm["spatial"]
    with pytest.raises(BadInputError, match="no zones"):
        lab.find_zones(shuffled)
    found = lab.find_zones(shuffled, model=zones)
    assert set(found["zone_status"]) == {"unfamiliar"} and found["zone"].isna().all()
    lab.report(found, tmp_path / "report.html")
    assert "resembles nothing" in (tmp_path / "report.html").read_text()


def test_the_seam_in_lung_is_reported_and_is_no_zone(lab, shared_data):
    lung = ad.read_h5ad(shared_data / "single_cells/lung_cosmx.h5ad")
    is_above = lung.obsm["spatial"][:, 1] > 158_925
    zones = lab.find_zones(lung, zones=5)
    assert max(np.corrcoef(zones["zone"] == name, is_above)[0, 1] for name in set(zones["zone"])) < 0.5
    assert "TYK2" not in set(zones["zone_leading_genes"]["gene"].str.split().str[0])
    assert adjusted_rand_score(is_above, lab.find_zones(lung)["zone"]) < 0.1
    lung.obs["fov"] = lung.obs_names.str.split("_").str[2]
    quality = lab.check_quality(lung)
    assert "TYK2" in quality["section_quality"]["problems"][0] and quality["seam_genes"]["gene"][0] == "TYK2"
    assert dict(quality["field_quality"][["field", "quality"]].to_numpy()) == {"1": "good", "6": "poor"}


def test_quality_control_reads_fields_and_cell_sizes(lab, tissue):
    cells, rng = tissue.to_anndata(), np.random.default_rng(0)
    fields, volumes = np.digitize(cells.obsm["spatial"][:, 0], [100, 200, 300]), rng.lognormal(6, 0.4, 2400)
    is_dim, volumes[:2] = (fields == 1) & (cells.obs["section"] == "section_2").to_numpy(), [5, 40_000]
    counts = rng.binomial(cells.X.toarray().astype(int), np.where(is_dim, 0.25, 1)[:, None])
    rows = cells.obs[["section"]].assign(fov=fields, volume=volumes)
    found = lab.check_quality(ad.AnnData(counts, rows, cells.var, obsm=cells.obsm))
    assert list(found["quality"][found["quality"].isin(["very small", "very large"])]) == ["very small", "very large"]
    poor = found["field_quality"].query("quality == 'poor'")
    assert poor[["section", "field"]].to_numpy().tolist() == [["section_2", "1"]]


def test_an_exported_model_labels_a_file_and_keeps_every_row(tissue, zones, run_cli, tmp_path):
    cells = tissue.to_anndata()
    cells = cells[cells.obs["section"] == "section_2"][:, cells.var_names[::-1]].copy()
    cells.X = cells.X.multiply((np.arange(cells.n_obs) > 0)[:, None]).tocsr()
    cells.write_h5ad(tmp_path / "new.h5ad")
    zones.export_model(tmp_path / "zones.safetensors")
    run_cli("zones", "new.h5ad", "--model", "zones.safetensors", "--out", "out")

    table = pd.read_csv(tmp_path / "out/zones.csv", index_col=0)
    assert list(table.index) == list(cells.obs_names) and table.columns[0] == "zone"
    assert pd.isna(table["zone"].iloc[0])
    assert ad.read_h5ad(tmp_path / "out/result.h5ad").obs["zone_status"].iloc[0] == "no counts"
    assert (table["zone"] == zones["zone"][table.index].astype(str)).mean() > 0.98
    assert "Genes behind each zone" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("preset", ["default", "published"])
def test_dissociated_cells_get_zones_that_are_marked_as_predictions(lab, tissue, zones, preset):
    if preset == "published":
        tissue = lab.simulate_cells(cells=600, zones=2, layout="layers", genes=60)
        zones = lab.find_zones(tissue, zones=2, preset=preset, reference=tissue, label="true_cell_type")
    cells = tissue.to_anndata()
    found = lab.predict_zones(ad.AnnData(cells.X, obs=cells.obs[[]], var=cells.var[[]]), tissue=zones)
    assert set(found["zone_source"]) == {"predicted"} and "predictions" in " ".join(found.notes)
    assert (found["zone"] == zones["zone"]).mean() > zones["zone"].value_counts(normalize=True).max() + 0.1
    assert not any("never saw" in note for note in found.notes)
    assert found["zone_confidence"].between(0.3, 1).all()


def test_bad_requests_name_their_cause(lab, tissue, zones):
    cells = tissue.to_anndata()
    loose = ad.AnnData(cells.X, var=cells.var[[]])
    unscaled = ad.AnnData(cells.X[:1200], var=cells.var[[]], obsm={"spatial": cells.obsm["spatial"][:1200]})
    strange = ad.AnnData(cells.X, var=pd.DataFrame(index=[f"OTHER{gene}" for gene in range(80)]))
    for call, reason in [
        (lambda: lab.find_zones(loose), "NO_COORDINATES"),
        (lambda: lab.find_zones(tissue, zones=500), "TOO_MANY_ZONES"),
        (lambda: lab.find_zones(unscaled, scale_um=50), "NO_SCALE"),
        (lambda: lab.find_zones(tissue, zones=4, model=zones), "BAD_OPTION"),
        (lambda: lab.find_zones(tissue, preset="published"), "BAD_OPTION"),
        (lambda: lab.find_zones(tissue, reference=tissue), "BAD_OPTION"),
        (lambda: lab.find_zones(tissue, zones=3, preset="published", reference=tissue), "UNKNOWN_NAME"),
        (lambda: lab.find_zones(tissue, batch="slide"), "UNKNOWN_NAME"),
        (lambda: lab.find_zones(tissue, exclude_genes=["Absent"]), "UNKNOWN_NAME"),
        (lambda: lab.find_zones(unscaled[:, :20].copy(), model=zones), "TOO_FEW_SHARED_GENES"),
        (lambda: lab.predict_zones(loose, tissue=tissue), "NO_ZONES"),
        (lambda: lab.predict_zones(strange, tissue=zones), "TOO_FEW_SHARED_GENES"),
        (lambda: lab.simulate_cells(reference=tissue, label="kind"), "UNKNOWN_NAME"),
    ]:
        with pytest.raises(BadInputError) as caught:
            call()
        assert caught.value.reason == reason


def test_cells_are_simulated_from_a_reference(lab, tissue):
    made = lab.simulate_cells(cells=600, zones=4, reference=tissue, label="true_cell_type", genes=50).to_anndata()
    assert made.shape == (600, 50) and set(made.obs["true_cell_type"]) == set(tissue["true_cell_type"])
