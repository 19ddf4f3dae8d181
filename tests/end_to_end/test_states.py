import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from tests.benchmarks.states import BUILT_IN, built_in_aurocs


@pytest.fixture(scope="module")
def tissue(lab):
    return lab.simulate_spots(spots=625, states=4, genes=400, patch_size_um=300)


@pytest.fixture(scope="module")
def three_of_four(tissue):
    return tissue["markers"].query("state != 'State 4'")


def test_an_offered_archetype_is_accepted_and_refitted(lab, tissue, three_of_four):
    found = lab.find_archetypes(tissue, markers=three_of_four)
    assert set(found["markers"].state) == set(three_of_four.state)
    offered = found["archetypes"].query("status == 'offered'").nlargest(1, "novelty").archetype.item()
    reviewed = lab.review_states(found, rename={offered: "Tumour"})
    fit = lab.deconvolve(tissue, markers=reviewed)
    assert fit["proportions"]["Tumour"].corr(tissue["truth"]["State 4"]) > 0.9


def test_a_discovered_state_is_scored_as_the_missing_one(lab, tissue, three_of_four):
    scores = lab.score_fit(lab.deconvolve(tissue, markers=three_of_four, discover=True))["state_scores"]
    assert scores.pearson.min() > 0.9


def test_the_audit_flags_absent_and_unmeasured_states_and_keeps_empty_spots(lab):
    tissue = lab.simulate_spots(spots=400, states=4, genes=400, abundance={"State 2": "0"})
    spots = tissue.to_anndata()
    spots.X.data[: spots.X.indptr[1]] = 0
    markers = pd.concat([tissue["markers"], pd.DataFrame({"state": ["Ghost"], "gene": ["NOTHING1"]})])
    audit = lab.audit_markers(spots, markers=markers, anchors=15)
    assert [note.split(": ")[-1] for note in audit.notes[-2:]] == ["Ghost.", "State 2."]
    assert "Ghost" not in set(audit["markers"].state)
    assert audit["signature_prior"].iloc[0].isna().all()
    assert audit["signature_status"].iloc[0] != "ok"
    np.testing.assert_allclose(audit["signature_prior"][1:].sum(axis=1), 1, atol=1e-5)
    anchors = audit["anchors"].query("state == 'State 3'").spot
    assert len(anchors) == 15
    assert tissue["truth"].loc[anchors, "State 3"].mean() > 0.8


def test_derived_markers_keep_to_the_panel(lab):
    cells = lab.simulate_cells(cells=900, types=3)
    panel = cells.to_anndata()[:50, ::2].copy()
    derived = lab.derive_markers(cells, label="true_cell_type", panel=panel, markers_per_state=5)
    assert list(derived["markers"].groupby("state", observed=True).size()) == [5, 5, 5]
    assert set(derived["markers"].gene) <= set(panel.var_names)
    assert derived.facts["confusable_pairs"] == 0
    with pytest.raises(BadInputError, match="no column named 'kind'"):
        lab.derive_markers(cells, label="kind")


def test_the_commands_hand_markers_on_through_files(run_cli, tissue, tmp_path):
    tissue.export(tmp_path / "spots.h5ad")
    run_cli("archetypes", "spots.h5ad", "--out", "found")
    first, *others = pd.read_csv(tmp_path / "found/archetypes.csv").query("status == 'state'").archetype
    run_cli("review-states", "found", "--rename", f"{first}=T, cytotoxic", "--out", "reviewed", "--no-report")
    run_cli("audit-markers", "spots.h5ad", "--markers", "reviewed/markers.csv", "--out", "audit", "--no-report")
    assert list(pd.read_csv(tmp_path / "audit/marker_audit.csv").state) == ["T, cytotoxic", *others]


@pytest.mark.parametrize("pairing", BUILT_IN)
def test_built_in_sets_pick_out_their_cells(shared_data, pairing):
    aurocs = built_in_aurocs(*pairing, shared_data)
    assert min(aurocs.values()) > 0.6
    assert np.median(list(aurocs.values())) > 0.9


def test_a_built_in_set_serves_a_small_mouse_panel(lab, shared_data):
    audit = lab.audit_markers(shared_data / "deconvolution/hypothalamus_merfish/spots.h5ad", markers="brain")
    assert "Astrocytes" in audit["signature_prior"]
    assert any("left out: Ependymal cells" in note for note in audit.notes)


def test_declared_lineages_give_both_levels(lab, tissue):
    markers = tissue["markers"][["state", "gene"]]
    markers = markers.assign(lineage=np.where(markers["state"].isin(["State 1", "State 2"]), "Both", ""))
    unmeasured = pd.DataFrame({"state": ["Other"], "gene": ["FOXP3"], "lineage": [""]})
    fit = lab.deconvolve(tissue, markers=pd.concat([markers, unmeasured]))
    shares, whole = fit["proportions"], fit["lineage_proportions"]
    assert any("left out: Other" in note for note in fit.notes)
    assert np.allclose(shares[["State 1", "State 2", "Both (unresolved)"]].sum(axis=1), whole["Both"], atol=1e-4)
    assert shares.corrwith(tissue["truth"]).dropna().min() > 0.8
    assert list(fit["state_lineages"]["lineage"]) == ["Both"] * 3 + ["State 3", "State 4"]
    assert np.allclose(lab.deconvolve(tissue, markers=markers, by_lineage=True)["proportions"], whole, atol=1e-4)
    assert np.allclose(lab.deconvolve(tissue, markers=fit)["proportions"], shares, atol=0.05)
    assert list(lab.validate(fit)["verdicts"]["state"]) == list(shares)[:-1]

    renamed = lab.rename_labels(fit, {"State 1": "First", "State 3": "Rest", "State 4": "Rest"})
    again = lab.deconvolve(tissue, model=renamed)["proportions"]
    assert again.corrwith(renamed["proportions"])[["First", "State 2", "Rest"]].min() > 0.95
    assert list(lab.deconvolve(tissue, model=fit, by_lineage=True)["proportions"]) == list(whole)


def test_a_reference_declares_lineages_in_a_column(lab):
    cells = lab.simulate_cells(cells=600, types=4, genes=200).to_anndata()
    cells.obs["cell_type"] = types = cells.obs["true_cell_type"].astype(str)
    cells.obs["family"] = types.where(types > sorted(set(types))[1], "Both")
    mixed = lab.simulate_spots(reference=cells, spots=225)
    fit = lab.deconvolve(mixed, reference=cells, lineage="family")
    assert "Both" in fit["lineage_proportions"] and fit["proportions"].corrwith(mixed["truth"]).dropna().min() > 0.8
    cells.obs["family"] = np.resize(["one", "other"], cells.n_obs)
    with pytest.raises(BadInputError, match="several lineages"):
        lab.deconvolve(mixed, reference=cells, lineage="family")
