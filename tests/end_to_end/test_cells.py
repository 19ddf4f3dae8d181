import anndata as ad
import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from tests.benchmarks.spillover_cases import two_sided

PROFILES = synthetic_profiles(types=4, genes=60)
NAMES = np.array(["B", "Mono/Macro", "NA cells", "T"])


def cells(seed, count=500):
    made = simulate_cells(cells=count, sections=2, profiles=PROFILES, seed=seed)
    rows = {"truth": NAMES[made.types], "section": np.array(["left", "right"])[made.sections]}
    return ad.AnnData(
        made.counts,
        pd.DataFrame(rows, [f"{row:03}" for row in range(count)]),
        pd.DataFrame(index=PROFILES.gene_names),
        obsm={"spatial": made.positions},
    )


@pytest.fixture(scope="module")
def tissue():
    data = cells(0)
    counts = data.X.tolil()
    counts[:2] = 0
    counts[1, 0] = 2
    data.X = counts.tocsr()
    return data


@pytest.fixture(scope="module")
def reference():
    data = cells(1)[:, ::-1].copy()
    data.obs.loc[data.obs_names[:20], "truth"] = None
    del data.obsm["spatial"]
    return data


@pytest.fixture(scope="module")
def typed(lab, tissue, reference):
    return lab.annotate(tissue, reference=reference, label="truth")


def test_command_keeps_every_cell_under_its_id(run_cli, tmp_path, tissue, reference):
    tissue.write_h5ad(tmp_path / "tissue.h5ad")
    reference.write_h5ad(tmp_path / "reference.h5ad")
    run_cli("annotate", "tissue.h5ad", "--reference", "reference.h5ad", "--label", "truth", "--out", "out")
    table = pd.read_csv(tmp_path / "out/cell_types.csv", dtype=str)
    assert table.iloc[:, 0].tolist() == tissue.obs_names.tolist()
    assert table.columns[1] == "cell_type"
    assert (table["cell_type"].to_numpy() == tissue.obs["truth"].to_numpy())[2:].mean() > 0.97
    assert table["cell_type"][:2].isna().all()
    assert table["cell_type_status"][:2].tolist() == ["no counts", "fewer than 5 counts"]
    assert (table["cell_type_status"][2:] == "ok").mean() > 0.9
    assert (tmp_path / "out/report.html").stat().st_size


def test_what_was_set_aside_is_tabled(typed):
    assert typed["cells_set_aside"]["cells"].sum() == typed.facts["cells_set_aside"] == 2
    assert typed["cell_latent"].notna().all(axis=1).tolist() == [False] * 2 + [True] * 498


def test_a_renamed_model_is_exported_and_types_a_new_section(lab, typed, tmp_path):
    renamed = lab.rename_labels(typed, names={"B": "Lymphocyte", "T": "Lymphocyte"}, column="cell_type")
    assert (renamed["cell_type"] == "Lymphocyte").equals(typed["cell_type"].isin(["B", "T"]))
    assert set(renamed["cell_type_markers"]["cell_type"]) == {"Lymphocyte", "Mono/Macro", "NA cells"}
    renamed.export_model(tmp_path / "model.safetensors")
    new = cells(2)[:, ::-1].copy()
    called = lab.annotate(new, model=tmp_path / "model.safetensors")["cell_type"]
    assert (called.to_numpy() == new.obs["truth"].replace(["B", "T"], "Lymphocyte").to_numpy()).mean() > 0.97


def test_doubtful_cells_are_unknown_and_keep_their_guess(lab, tissue, typed):
    confidence = typed["cell_type_confidence"]
    strict = lab.annotate(tissue, model=typed, min_confidence=float(confidence.quantile(0.1)))
    doubtful = strict["cell_type_status"] == "low confidence"
    assert 40 <= doubtful.sum() <= 55
    assert (strict["cell_type"][doubtful] == "unknown").all()
    assert strict["cell_type_runner_up"][doubtful].tolist() == typed["cell_type"][doubtful].tolist()


def test_markers_name_types(lab, tissue):
    markers = {name: list(PROFILES.gene_names[code:20:4]) for code, name in enumerate(NAMES.tolist())}
    found = lab.annotate(tissue, markers=markers | {"Absent": ["NOT_A_GENE"]})
    assert (found["cell_type"].to_numpy() == tissue.obs["truth"].to_numpy()).mean() > 0.95
    assert any("Absent" in note for note in found.notes)


def test_published_clustering_trims_a_tenth_and_says_from_which_clusters(lab):
    found = lab.annotate(cells(3, 300), preset="published")
    assert found["cells_set_aside"]["cells"].sum() == pytest.approx(30, abs=4)
    assert found["cells_set_aside"]["cell_type"].str.startswith("cluster").all()


def test_intensities_are_clustered_and_never_meet_the_count_model(lab, shared_data, reference):
    codex = lab.upload(shared_data / "vendor/codex_spacec")
    found = lab.annotate(codex)
    assert found.facts["cell_types"] > 2
    assert "foreign_share" not in found.columns
    with pytest.raises(BadInputError, match="intensities"):
        lab.annotate(codex, reference=reference, label="truth")


def test_bad_input_names_its_cause(lab, tissue, reference, typed):
    with pytest.raises(BadInputError, match=r"no column named 'kind'.*truth"):
        lab.annotate(tissue, reference=reference, label="kind")
    with pytest.raises(BadInputError, match="shares only 8 of the data's 60 genes"):
        lab.annotate(tissue, reference=reference[:, :8].copy(), label="truth")
    with pytest.raises(BadInputError, match="only one of reference and model"):
        lab.annotate(tissue, reference=reference, model=typed)
    with pytest.raises(BadInputError, match="needs 20 or more"):
        lab.annotate(tissue[:12].copy())
    with pytest.raises(BadInputError, match="no cell type named 'NK'"):
        lab.rename_labels(typed, names={"NK": "T"}, column="cell_type")


def test_quality_finds_the_section_with_many_controls(lab, tissue):
    data = tissue.copy()
    data.obs["control_counts"] = np.where(data.obs["section"] == "right", 30, 0)
    found = lab.check_quality(data)
    assert found["section_quality"]["problems"].tolist() == ["", "many control counts"]
    assert found["quality"].iloc[0] == "no counts"


def test_spots_outside_the_tissue_do_not_count_against_their_section(lab, tissue):
    data = tissue.copy()
    data.obs["in_tissue"] = np.arange(len(data)) % 2 == 1
    found = lab.check_quality(data)
    assert (found["quality"][::2] == "outside the tissue").all()
    assert found["section_quality"][["quality", "rows"]].values.tolist() == [["good", 125]] * 2


def test_a_frozen_model_says_which_cells_it_has_not_seen(lab):
    spilled = two_sided()
    known = spilled[spilled.obs["kind"] != "type 2"].copy()
    known.X = known.X.multiply(np.arange(80) // 20 != 2).tocsr()
    fitted = lab.annotate(known, exclude_genes=["G70"])
    assert "G70" not in set(fitted["cell_type_attribution"]["gene"])
    status = lab.annotate(spilled, model=fitted)["cell_type_status"]
    assert (status[spilled.obs["kind"] == "type 2"] == "like nothing that the model learned from").mean() > 0.9
    assert (lab.annotate(known, model=fitted)["cell_type"] == "unknown").mean() < 0.01
    with pytest.raises(BadInputError, match="no gene named 'G99'"):
        lab.annotate(spilled, exclude_genes=["G99"])


def test_a_panel_that_lacks_a_types_markers_does_not_invent_it(lab, shared_data):
    found = lab.annotate(shared_data / "single_cells/lung_cosmx.h5ad", markers="immune")
    assert "Plasmacytoid dendritic cells" in set(found["unresolved_types"]["type"]) - set(found["cell_type"])
    is_vessel = ad.read_h5ad(shared_data / "single_cells/lung_cosmx.h5ad").obs["cell_type"] == "endothelial"
    assert (found["cell_type"][is_vessel] == "unknown").mean() > 0.85
    assert (found["cell_lineage"][is_vessel] == "endothelial").mean() > 0.6
