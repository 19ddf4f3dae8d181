"""An --out folder, its result.h5ad, or the AnnData of a result is a whole input where the store has never seen it."""

import json
import shutil
from dataclasses import replace
from itertools import count

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import littoral
from littoral.errors import BadInputError
from littoral.store.dataset import Boundaries
from tests.clients.results import grid_dataset
from tests.small_data import typed_section

PROJECTS = count()


@pytest.fixture
def elsewhere(lab):
    with littoral.connect(project=f"elsewhere-{next(PROJECTS)}") as empty:
        yield empty


@pytest.fixture(scope="module")
def fit(lab):
    tissue = lab.simulate_spots(spots=150, sections=2, states=3, genes=120, histology=True, seed=31)
    return lab.deconvolve(tissue, markers=tissue)


@pytest.fixture(scope="module")
def zones(lab):
    cells = lab.simulate_cells(cells=700, zones=3, layout="layers", genes=40, types=3, seed=31)
    return lab.find_zones(lab.annotate(cells), zones=3)


def assert_same_outputs(one, other):
    for kind in ("column", "matrix", "table"):
        names = list(getattr(one.view, f"{kind}_names"))
        assert names == list(getattr(other.view, f"{kind}_names"))
        for name in names:
            assert getattr(one.view, kind)(name).equals(getattr(other.view, kind)(name)), name
    for own, theirs in zip(one.view.steps, other.view.steps, strict=True):
        for part in ("facts", "notes", "charts", "method", "has_model"):
            assert getattr(own.stored, part) == getattr(theirs.stored, part)


@pytest.mark.parametrize("form", ["a.h5ad", "a.zarr", "memory", "saved"])
def test_a_result_arrives_whole_and_gives_the_same_answers(lab, elsewhere, fit, tmp_path, form):
    source = tmp_path / form if "." in form else fit.to_anndata()
    if "." in form:
        fit.export(source)
    if form == "saved":
        source.write_h5ad(source := tmp_path / "saved.h5ad")
    copy = elsewhere.upload(source)
    assert_same_outputs(copy, fit)
    assert copy.to_anndata().uns["littoral"]["lineage"] == fit.to_anndata().uns["littoral"]["lineage"]
    assert copy.view.steps[-1].stored.model_file() == fit.view.steps[-1].stored.model_file()
    assert_same_outputs(elsewhere.find_hubs(source, hubs=3), lab.find_hubs(fit, hubs=3))
    assert elsewhere.upload(copy.to_anndata()).id == copy.id


def test_data_comes_back_byte_for_byte_and_by_row_when_subset(lab, elsewhere):
    dataset, rng = grid_dataset(), np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(0, 5, len(dataset.rows))])
    dataset = replace(
        dataset,
        patches=rng.integers(0, 255, (len(dataset.rows), 4, 4, 3), np.uint8),
        boundaries=Boundaries(rng.random((offsets[-1], 2), np.float32), offsets),
        measured=np.arange(60).reshape(2, 30) != 47,
        genes=dataset.genes.assign(**{"id/name": [f"G{at}" for at in range(30)]}),
        notes=("As read.",),
    )
    data = lab.upload(dataset)
    adata = data.to_anndata()
    assert elsewhere.upload(adata).id == data.id

    part = elsewhere.upload(adata[200:, 10:]).view.dataset
    (section,) = part.sections
    assert (section.name, section.microns_per_unit, section.image.scale) == ("right", 2, 0.2)
    np.testing.assert_array_equal(part.patches, dataset.patches[200:])
    np.testing.assert_array_equal(part.boundaries.vertices, dataset.boundaries.vertices[offsets[200] :])
    np.testing.assert_array_equal(part.measured, dataset.measured[1:, 10:])
    adata.obs["section"] = adata.obs["section"].map({"left/1": "z", "right": "a"}).astype(str)
    np.testing.assert_array_equal(elsewhere.upload(adata).view.dataset.measured, dataset.measured[::-1])


def test_after_an_edit_later_analyses_and_viewers_see_the_labels_and_embeddings(elsewhere, zones, tmp_path):
    adata = zones.to_anndata()[::2].copy()
    adata.obs["zone"] = adata.obs["zone"].astype(str).replace({"zone_1": "Cortex"})
    adata.obs["reviewer"] = "first"
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    edited = elsewhere.upload(adata)
    assert list(edited["zone"]) == list(adata.obs["zone"]) and set(edited["reviewer"]) == {"first"}
    assert (adata.layers["counts"] != edited.to_anndata().X).nnz == 0
    assert any("edited" in note for note in edited.notes) and not edited.facts
    assert edited["zone_counts"].set_index("zone")["cells"].to_dict() == adata.obs["zone"].value_counts().to_dict()

    assert "Cortex" in set(elsewhere.find_trajectory(edited, start="Cortex")["trajectory_regions"]["region"])
    assert elsewhere.umap(edited)["umap"].shape == (len(adata), 2)
    predicted = elsewhere.predict_zones(zones.to_anndata(), tissue=edited)
    expected = zones["zone"].astype(str).replace({"zone_1": "Cortex"})
    assert (predicted["zone"].astype(str) == expected).mean() > 0.45
    assert len(elsewhere.find_trajectory(edited, dissociated=predicted)["trajectory_expression"])
    for format, suffix in {"loupe": "csv", "xenium_explorer": "csv", "geojson": "geojson"}.items():
        edited.export(tmp_path / f"{format}.{suffix}", format)
        assert "Cortex" in (tmp_path / f"{format}.{suffix}").read_text()
    assert "zone_1" not in elsewhere.report(edited, tmp_path / "report.html").read_text()


def test_tables_by_gene_follow_a_subset_of_the_genes(elsewhere, fit):
    adata, gene = fit.to_anndata(), fit["markers"]["gene"].iloc[0]
    part = elsewhere.upload(adata[:, [*adata.var_names.drop(gene)[:-40:-1], gene]])
    assert part["state_profiles"].iloc[-1].equals(fit["state_profiles"].set_index("gene", drop=False).loc[gene])
    counts = elsewhere.state_expression(part, genes=[gene])["state_counts"].sum()
    assert counts.idxmax() == f"{gene} in {fit['markers']['state'].iloc[0]}"


def test_counts_that_were_normalised_away_or_a_forged_export_are_refused(elsewhere, fit, tmp_path):
    adata = fit.to_anndata()
    adata.X = adata.X.log1p()
    with pytest.raises(BadInputError, match="counts"):
        elsewhere.upload(adata)
    fit.export(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        del file["uns/littoral/model_1"]
        file.create_dataset("uns/littoral/model_1", (2 * 10**9,), np.uint8, chunks=True)
    with pytest.raises(BadInputError, match="claims more values"):
        elsewhere.upload(tmp_path / "a.h5ad")


def test_a_folder_or_its_h5ad_serves_any_command_on_an_empty_store(cli, tmp_path):
    typed_section().write_h5ad(tmp_path / "a.h5ad")
    first = json.loads(cli("hubs", "a.h5ad", "--hubs=2", "--out=hubs", "--no-report", "--json").stdout)
    regions = ("regions", "--no-report", "--json")
    expected = json.loads(cli(*regions, "hubs", "--out=expected").stdout)
    shutil.copy(tmp_path / "hubs/result.h5ad", tmp_path / "alone.h5ad")
    for at, source in enumerate(["hubs", "alone.h5ad"]):
        record = json.loads(cli(*regions, source, f"--out=out{at}", home=f"empty{at}").stdout)
        assert record["lineage"][:2] == first["lineage"]
        assert [name for name, digest in record["sha256"].items() if digest != expected["sha256"][name]] in (
            [],
            ["result.h5ad"],
        )
    cli("hubs", "a.h5ad", "--model=alone.h5ad", "--out=applied", "--no-report", home="empty2")
    cli("export", "hubs", "--out=model.safetensors", home="empty3")
    assert (tmp_path / "model.safetensors").read_bytes() == (tmp_path / "hubs/model.safetensors").read_bytes()
    cli("report", "hubs", "out0", "--out=both.html", home="empty4")
    assert (tmp_path / "both.html").read_text().count("<h2>Hubs") == 1

    ad.read_h5ad(tmp_path / "alone.h5ad")[:100].copy().write_h5ad(tmp_path / "hubs/result.h5ad")
    cli(*regions, "hubs", "--out=part")
    assert len(pd.read_csv(tmp_path / "part/regions.csv")) == 100
    (tmp_path / "hubs/result.h5ad").unlink()
    assert "use the store that the result was made in" in cli.refused(*regions, "hubs", "--out=x", home="empty5")


def test_a_command_with_nothing_to_show_fails(cli, tmp_path):
    section = typed_section()
    del section.obs["cell_type"]
    section.write_h5ad(tmp_path / "a.h5ad")
    assert "Deconvolve or annotate first" in cli.refused("hubs", "a.h5ad", "--out=out")
    assert not (tmp_path / "out").exists()
