import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral.errors import BadInputError
from littoral_models.numerics.metrics import score_proportions
from tests.models.deconvolution.tissues import cells_and_states, shares, tissue

NAMES = ["Mono/Macro", "gene", "CD8+ T", "β cells"]


@pytest.fixture(scope="module")
def section():
    """An AnnData whose fourth spot is empty, its markers and its truth."""
    spots, states, cells = tissue(spots=400)
    counts = sparse.csr_matrix(spots.counts.multiply((np.arange(400) != 3)[:, None]))
    ids = pd.Index([f"{row:04d}" for row in range(400)])
    data = ad.AnnData(
        counts, pd.DataFrame(index=ids), pd.DataFrame(index=spots.genes), obsm={"spatial": spots.positions}
    )
    markers = {
        name: [str(gene) for gene in spots.genes[state.markers]] for name, state in zip(NAMES, states, strict=True)
    }
    markers["gene"].append("NOTHERE")
    return data, markers, pd.DataFrame(shares(cells), ids, NAMES).drop("0003")


@pytest.fixture(scope="module")
def fit(lab, section):
    return lab.deconvolve(section[0], markers=section[1])


def test_the_command_writes_the_contract_and_agrees_with_another_process(run_cli, tmp_path, section, fit):
    data, markers, truth = section
    data.write_h5ad(tmp_path / "spots.h5ad")
    pd.DataFrame({name: pd.Series(genes) for name, genes in markers.items()}).to_csv(tmp_path / "m.csv", index=False)
    run_cli("deconvolve", "spots.h5ad", "--markers", "m.csv", "--out", "out", "--no-report")
    written = pd.read_csv(tmp_path / "out/proportions.csv", dtype={0: str}).set_index("id")
    assert list(written.index) == list(data.obs_names) and list(written.columns) == [*NAMES, "unassigned"]
    assert written.loc["0003"].isna().all()
    assert ad.read_h5ad(tmp_path / "out/result.h5ad").obs["spot_status"].iloc[3] == "no counts"
    np.testing.assert_allclose(written.dropna().sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(written, fit["proportions"], atol=1e-6)
    assert score_proportions(truth, written.dropna()).jsd < 0.015


def test_a_fit_says_what_it_rests_on(section, fit):
    audit = fit["marker_audit"].set_index("state")
    assert audit.loc["gene", ["supplied", "matched", "not_measured"]].tolist() == [9, 8, 1]
    assert fit["states"]["call"].tolist() == ["present"] * 4 + ["absent"]
    assert fit["driver_genes"].groupby("state").head(3)["fold_over_next_state"].min() > 1
    assert (fit["proportions_low"].dropna() <= fit["proportions"].dropna()).all(axis=None)
    assert any("no counts" in note for note in fit.notes)


def test_counts_are_divided_among_the_states(lab, section, fit):
    data, markers, truth = section
    gene = markers["CD8+ T"][0]
    divided = lab.state_expression(fit, genes=[gene, "G0001"])
    counts, levels = divided["state_counts"].dropna(), divided["state_expression"].dropna()
    np.testing.assert_allclose(
        counts.filter(like=gene).sum(axis=1), data[truth.index, gene].X.toarray()[:, 0], atol=0.01
    )
    assert levels.filter(like=gene).mean().idxmax() == f"{gene} in CD8+ T"
    with pytest.raises(BadInputError, match="no state named"):
        lab.state_expression(fit, genes=[gene], states=["CD8 T"])


def test_an_exported_model_keeps_its_states(lab, section, fit, tmp_path):
    fit.export_model(tmp_path / "model.safetensors")
    later = section[0][200:, ::-1].copy()
    frozen = lab.deconvolve(later, model=tmp_path / "model.safetensors")
    assert (frozen["proportions"] - fit["proportions"]).abs().mean(axis=None) < 0.02
    with pytest.raises(BadInputError, match=r"Only \d+ of the model's \d+ genes"):
        lab.deconvolve(later[:, :60].copy(), model=fit)


def test_states_can_come_from_a_reference(lab, section):
    cells = cells_and_states()[0]
    labels = pd.DataFrame({"kind": np.array(NAMES)[cells.codes]}).rename(index=str)
    reference = ad.AnnData(cells.counts, labels, pd.DataFrame(index=list(cells.genes)))[:, ::-1].copy()
    found = lab.deconvolve(section[0], reference=reference, label="kind")["proportions"].dropna()
    assert score_proportions(section[2], found).jsd < 0.015


def test_predicted_histology_follows_the_image(lab, fit):
    made = lab.simulate_spots(spots=400, states=3, genes=200, histology=True)
    pictured = lab.deconvolve(made, markers=made)
    assert "histology" in set(pictured["context_weights"]["source"])
    seen = np.asarray(made.view.dataset.patches).mean(axis=(1, 2))
    truth = made["truth"].to_numpy()
    by_true_cells = truth @ np.linalg.lstsq(truth, seen[:, 1])[0]
    assert np.corrcoef(lab.predict_histology(pictured)["predicted_colour"]["green"], by_true_cells)[0, 1] > 0.9
    with pytest.raises(BadInputError, match="saw no histology"):
        lab.predict_histology(fit)


def test_bad_requests_name_their_cause(lab, section):
    data, markers, _ = section
    human = data[:, :4].copy()
    human.var_names = ["CD3E", "MS4A1", "COL1A1", "EPCAM"]
    requests = {
        "NO_COORDINATES": (ad.AnnData(data.X, var=data.var), {"markers": markers}),
        "NO_MARKERS": (data, {"markers": {name: [f"NOT{name[-1]}"] for name in markers}}),
        "WRONG_SPECIES": (human, {"markers": {"T": ["Cd3e", "Trbc2", "H2-K1"], "B": ["Ms4a1", "Ighm", "Cd79a"]}}),
        "BAD_OPTION": (data, {"markers": markers, "states": 3}),
    }
    for reason, (source, options) in requests.items():
        with pytest.raises(BadInputError) as refusal:
            lab.deconvolve(source, **options)
        assert refusal.value.reason == reason


def test_a_table_of_mean_profiles_serves_as_a_reference(lab, section, tmp_path):
    cells = cells_and_states()[0]
    means = pd.DataFrame(cells.counts.toarray(), columns=list(cells.genes)).groupby(np.array(NAMES)[cells.codes]).mean()
    means.T.to_csv(tmp_path / "genes_in_rows.csv")
    means.to_csv(tmp_path / "states_in_rows.tsv", sep="\t")
    found = [
        lab.deconvolve(section[0], reference=tmp_path / name)["proportions"].dropna()
        for name in ("genes_in_rows.csv", "states_in_rows.tsv")
    ]
    assert score_proportions(section[2], found[0]).jsd < 0.015
    pd.testing.assert_frame_equal(*found, atol=1e-3)
    np.log(means.T + 1e-3).to_csv(tmp_path / "logged.csv")
    with pytest.raises(BadInputError, match="log"):
        lab.deconvolve(section[0], reference=tmp_path / "logged.csv")


def test_a_state_left_off_the_list_is_unassigned_and_can_be_discovered(lab, section):
    data, markers, truth = section
    fewer = {name: genes for name, genes in markers.items() if name != "CD8+ T"}
    partial = lab.deconvolve(data, markers=fewer)
    assert partial["proportions"]["unassigned"].corr(truth["CD8+ T"]) > 0.9
    assert set(partial["unassigned_genes"]["gene"]) & set(markers["CD8+ T"])
    whole = lab.deconvolve(data, markers=fewer, discover=True)["proportions"]
    assert whole.iloc[:, 3].corr(truth["CD8+ T"]) > 0.9
    assert whole["unassigned"].mean() < 0.02


def test_a_listed_state_may_be_called_unassigned(lab, section):
    data, markers, truth = section
    renamed = {"unassigned" if name == "gene" else name: genes for name, genes in markers.items()}
    found = lab.deconvolve(data, markers=renamed)["proportions"]
    assert found["unassigned (listed)"].corr(truth["gene"]) > 0.9
    assert found["unassigned"].mean() < 0.02


def test_validation_gives_each_state_a_verdict(lab, section):
    data, markers, truth = section
    data = data.copy()
    data.obs["section"] = np.where(np.arange(400) < 200, "a", "b")
    data.obs["region"] = (truth["CD8+ T"].reindex(data.obs_names) > 0.3).map({True: "infiltrate", False: "rest"})
    fitted = lab.deconvolve(data, markers=markers)
    checked = lab.validate(fitted, regions="region", expect={"infiltrate": "CD8+ T", "rest": "β cells"})
    verdicts = checked["verdicts"].set_index("state")
    assert verdicts.loc["CD8+ T", "expected_region_auroc"] > 0.95
    assert verdicts.loc["CD8+ T", "verdict"] == "sound"
    assert (verdicts["held_out_markers"] > 0.5).all()
    assert checked["sections_alone"]["share_moved"].max() < 0.1
    shares = checked["region_states"].set_index(["region", "state"])["mean_proportion"]
    assert shares["infiltrate", "CD8+ T"] > 0.3 > shares["rest", "CD8+ T"]
    mistaken = lab.validate(fitted, regions="region", expect={"rest": "CD8+ T"})["verdicts"].set_index("state")
    assert mistaken.loc["CD8+ T", "verdict"] == "unreliable"
    with pytest.raises(BadInputError, match="infiltrate"):
        lab.validate(fitted, regions="region", expect={"infiltration": "CD8+ T"})
