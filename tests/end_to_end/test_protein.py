import anndata as ad
import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError

MARKERS = {"B": ["CD20", "PAX5"], "T": ["CD3", "CD5"], "Macrophage": ["CD68", "CD163"]}
PANEL = [*(marker for own in MARKERS.values() for marker in own), *(f"M{at}" for at in range(14))]


def slide(seed, sections=2, cells=500):
    """M0 is twice as bright in T cells on the left, and M1 in the T cells of treated patients."""
    rng, section = np.random.default_rng(seed), np.arange(sections).repeat(cells)
    types, positions = rng.integers(3, size=len(section)), rng.uniform(0, 300, (len(section), 2))
    values = 50 * rng.lognormal(2.5 * (np.arange(len(PANEL)) // 2 == types[:, None]), 0.4)
    is_left, is_treated = positions[:, 0] < 150, section % 2 == 1
    values[(types == 1) & is_left, 6] *= 2
    values[(types == 1) & is_treated, 7] *= 2
    values *= (rng.lognormal(0, 1, (sections, 1)) * rng.lognormal(0, 0.05, (sections, len(PANEL))))[section]
    rows = {
        "section": [f"s{at}" for at in section],
        "patient": [f"p{at}" for at in section],
        "group": np.where(is_treated, "treated", "control"),
        "side": np.where(is_left, "left", "right"),
        "truth": np.array([*MARKERS])[types],
    }
    rows, genes = pd.DataFrame(rows).rename(index=str), pd.DataFrame(index=PANEL)
    return ad.AnnData(values.astype(np.float32), rows, genes, obsm={"spatial": positions})


@pytest.fixture(scope="module")
def cells():
    return slide(0, sections=8, cells=300)


@pytest.fixture(scope="module")
def typed(lab, cells):
    return lab.annotate(cells, markers=MARKERS)


def right(result, cells):
    return (result["cell_type"].to_numpy() == cells.obs["truth"].to_numpy()).mean()


def test_a_model_and_a_centred_reference_type_the_next_slide(lab, cells, typed, tmp_path):
    assert right(typed, cells) > 0.97
    lab.rename_labels(typed, {"T": "T cell"}, column="cell_type").export_model(tmp_path / "model.safetensors")
    other = slide(1)
    found = lab.annotate(other, model=tmp_path / "model.safetensors")["cell_type"]
    assert (found.to_numpy() == other.obs["truth"].replace("T", "T cell").to_numpy()).mean() > 0.97
    centred = slide(2, sections=1)
    centred.X = (centred.X - centred.X.mean(axis=0)) / centred.X.std(axis=0)
    assert right(lab.annotate(other, reference=centred, label="truth"), other) > 0.97
    with pytest.raises(BadInputError, match="hold counts, and the model is of intensities"):
        lab.annotate(lab.simulate_cells(cells=200, genes=40), model=typed)


def test_gates_are_found_for_each_section_and_can_be_given(lab, run_cli, tmp_path):
    (cells := slide(1)).write_h5ad(tmp_path / "slide.h5ad")
    run_cli("annotate", "slide.h5ad", "--gates", "CD3=300", "--gates", "s1:CD3=90.5", "--out", "out", "--no-report")
    gates = pd.read_csv(tmp_path / "out/marker_gates.csv").set_index(["gene", "section"])
    assert gates.query("set_by == 'user'")["gate"].to_dict() == {("CD3", "s0"): 300, ("CD3", "s1"): 90.5}
    positive = lab.upload(tmp_path / "out")["marker_positive"]
    for marker in ("CD3", "CD20"):
        above = cells.to_df()[marker] > cells.obs["section"].map(gates["gate"][marker]).astype(float)
        assert (positive[f"{marker}+"].to_numpy() == above.to_numpy()).mean() > 0.995
    assert (positive["CD20+"].to_numpy() == (cells.obs["truth"] == "B").to_numpy()).mean() > 0.98
    for given, cause in (({"CD9": 1}, "no marker named 'CD9'"), ({"CD3": "high"}, "Give a number")):
        with pytest.raises(BadInputError, match=cause):
            lab.annotate(cells, gates=given)


def test_differential_expression_finds_the_planted_marker_alone(lab, typed):
    table = lab.differential_expression(typed, by="side", regions=["left"], cell_types=["T"])["differential_expression"]
    assert table["gene"][table["fdr"] < 0.05].tolist() == ["M0"]
    assert table["log2_fold_change"].iloc[0] > 0.9 and table.set_index("gene")["share_detected"]["CD3"] > 0.95
    null = lab.differential_expression(typed, by="side", cell_types=["B", "Macrophage"], spillover=False)
    assert (null["differential_expression"]["p_value"] < 0.05).mean() <= 0.1


def test_groups_differ_in_the_planted_marker_whatever_each_slides_brightness(lab, typed):
    table = lab.compare_expression(typed, each_state=True, control="control")["expression_comparison"]
    assert table[table["fdr"] < 0.05][["state", "gene"]].to_numpy().tolist() == [["T", "M1"]]


def test_a_reference_beats_the_plain_regression_on_real_spleen(lab, shared_data):
    from tests.benchmarks.cells_cases import macro_f1

    cells = ad.read_h5ad(shared_data / "tissues/spleen_codex.h5ad")
    red, white = (cells[cells.obs["section"] == name].copy() for name in ("red_pulp", "white_pulp"))
    truth = white.obs.pop("cell_type").dropna()
    called = lab.annotate(white, reference=red)["cell_type"][truth.index]
    assert macro_f1(truth.to_numpy(str), called.to_numpy(str)) > 0.9
