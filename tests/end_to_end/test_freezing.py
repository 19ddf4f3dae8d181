"""A model gives the labels that its result holds, however they were curated."""

import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from tests.benchmarks.cells_cases import as_anndata

PROFILES = synthetic_profiles(types=5, genes=60)
FINE, BROAD = np.array(["B", "CD4", "CD8", "DC", "Macro"]), np.array(["B", "T", "T", "Myeloid", "Myeloid"])


def slide(seed):
    made = simulate_cells(cells=700, profiles=PROFILES, seed=seed)
    cells = as_anndata(made.counts, PROFILES.gene_names, fine=FINE[made.types], broad=BROAD[made.types])
    cells.obsm["spatial"] = made.positions
    return cells


@pytest.fixture(scope="module")
def typed(lab):
    return lab.annotate(slide(0), label="broad")


@pytest.fixture(scope="module")
def finer(lab, typed):
    return lab.subcluster(typed, ["T", "Myeloid"], column="cell_type", resolution=0.2)


def same(one, other):
    return (np.asarray(one, object) == np.asarray(other, object)).mean()


def test_a_column_is_learned_and_its_agreement_is_told(typed):
    assert typed.facts["labels_given_back"] == pytest.approx(same(typed["cell_type"], typed["broad"]), abs=0.005)
    assert typed.facts["labels_given_back"] > 0.98 and typed.facts["unseen_labels_right"] > 0.9


def test_several_labels_are_divided_apart_or_together(lab, typed, finer):
    assert set(finer["cell_type"].dropna()) == {"B", "T.1", "T.2", "Myeloid.1", "Myeloid.2"}
    assert set(finer["subcluster_markers"]["subcluster"]) == {"T.1", "T.2", "Myeloid.1", "Myeloid.2"}
    pooled = lab.subcluster(typed, ["B", "T"], column="cell_type", resolution=0.2, together=True)["cell_type"]
    assert set(pooled.dropna()) == {"B + T.1", "B + T.2", "B + T.3", "Myeloid"}


def test_renamed_subclusters_reach_the_next_slide_by_every_route(lab, finer, run_cli, tmp_path):
    names = pd.crosstab(finer["cell_type"], finer["fine"]).idxmax(axis=1).drop("B").to_dict()
    named, other = lab.rename_labels(finer, names, column="cell_type"), slide(1)
    named.export_model(tmp_path / "model.safetensors")
    assert same(lab.annotate(slide(0), model=tmp_path / "model.safetensors")["cell_type"], named["cell_type"]) > 0.95
    finer.export(tmp_path / "finer.h5ad")
    options = [word for old, new in names.items() for word in ("--names", f"{old}={new}")]
    run_cli("rename-labels", "finer.h5ad", *options, "--column", "cell_type", "--out", "named", "--no-report")
    for model in (named, tmp_path / "model.safetensors", tmp_path / "named/model.safetensors"):
        assert same(lab.annotate(other, model=model)["cell_type"], other.obs["fine"]) > 0.92


@pytest.mark.parametrize("in_scanpy", [False, True])
def test_hand_edits_are_frozen(lab, typed, tmp_path, in_scanpy):
    labels = typed["cell_type"].astype(object).mask(typed["fine"] == "CD8", "Killer")
    if in_scanpy:
        edited = typed.to_anndata()
        edited.obs["cell_type"] = labels.to_numpy()
        edited = lab.upload(edited)
    else:
        edited = lab.add_columns(typed, labels[labels == "Killer"].rename("cell_type"))
    edited.export_model(tmp_path / "model.safetensors")
    other = slide(1)
    called = lab.annotate(other, model=tmp_path / "model.safetensors")["cell_type"]
    assert same(called == "Killer", other.obs["fine"] == "CD8") > 0.95


def test_any_column_of_an_upload_can_be_exported_as_a_model(lab, tmp_path):
    lab.upload(slide(0)).export_model(tmp_path / "model.safetensors", label="fine")
    assert same(lab.annotate(slide(1), model=tmp_path / "model.safetensors")["cell_type"], slide(1).obs["fine"]) > 0.92
    with pytest.raises(BadInputError, match="no column named 'finer'"):
        lab.annotate(slide(0), label="finer")


def test_a_table_of_mean_profiles_is_a_reference(lab, tmp_path):
    known, other = slide(0), slide(1)
    known.to_df().groupby(known.obs["fine"]).mean().T.mul(100).to_csv(tmp_path / "profiles.csv")
    assert same(lab.annotate(other, reference=tmp_path / "profiles.csv")["cell_type"], other.obs["fine"]) > 0.92


def test_clear_b_cells_are_b_cells_though_the_references_are_weak(lab, shared_data):
    typed = lab.annotate(
        shared_data / "real/breast_xenium/cells.h5ad",
        reference=shared_data / "single_cells/breast_tnbc.h5ad",
        spillover=False,
    )
    assert typed["type_checks"][["cell_type", "verdict"]].to_numpy().tolist() == [["B-cells", "weak"]]
    is_clear = typed.to_anndata()[:, ["MS4A1", "BANK1", "CD19"]].X.getnnz(axis=1) == 3
    assert (typed["cell_type"][is_clear] == "B-cells").mean() > 0.9
