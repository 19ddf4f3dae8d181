import csv
import json
import resource
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import shapely

from littoral.errors import BadInputError, UnavailableError
from littoral.exports import FORMATS, export, to_anndata
from littoral.exports.staging import staged
from littoral.readers import ReadOptions, read_dataset
from littoral.restore import open_export, restore
from littoral.store import writing
from littoral.store.output import Output
from littoral.store.view import View
from tests.clients.results import SECTIONS, STATES, grid_dataset, hubs_output, stored_view, study
from tests.forked import snapshot


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return study(tmp_path_factory.mktemp("study"))


def assert_holds_study(adata, view):
    assert list(adata.obs_names) == list(view.ids)
    assert (view.dataset.counts[:] != adata.X).nnz == 0
    assert list(adata.uns["proportions_names"]) == STATES
    np.testing.assert_array_equal(adata.obsm["proportions"], view.matrix("proportions"))
    np.testing.assert_array_equal(adata.obsm["spatial"], view.positions)
    assert list(adata.obs["hub"].cat.codes) == list(view.column("hub").cat.codes)
    assert list(adata.uns["marker_audit"]["state"]) == STATES
    assert set(STATES) < set(adata.uns["wide_names"])
    assert {"stage T/N", *STATES} < set(adata.uns["obs_names"])
    steps = json.loads(adata.uns["littoral"]["lineage"])
    assert [step["kind"] for step in steps] == ["dataset", "deconvolve", "find_hubs"]


@pytest.mark.parametrize(("name", "read"), [("a.h5ad", ad.read_h5ad), ("a.zarr", ad.read_zarr)])
def test_counts_streamed_by_blocks_and_awkward_names_read_back(view, tmp_path, monkeypatch, name, read):
    monkeypatch.setattr(writing, "FIRST_BLOCK_ROWS", 7)
    monkeypatch.setattr(writing, "BLOCK_VALUES", 1500)
    export(view, tmp_path / name)
    assert_holds_study(read(tmp_path / name), view)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_littoral_reads_its_own_export_with_the_scale(tmp_path):
    export(study(tmp_path, with_images=False), tmp_path / "a.h5ad")
    sections = read_dataset(tmp_path / "a.h5ad").sections
    assert [(section.name, section.microns_per_unit) for section in sections] == [(name, 2) for name in SECTIONS]


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_user_can_save_the_anndata_as_it_is(view, tmp_path):
    to_anndata(view).write_h5ad(tmp_path / "saved.h5ad")
    assert_holds_study(ad.read_h5ad(tmp_path / "saved.h5ad"), view)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("with_images", [True, False])
def test_scanpy_and_squidpy_plot_the_file_directly(tmp_path, with_images):
    sc, sq = pytest.importorskip("scanpy"), pytest.importorskip("squidpy")
    export(study(tmp_path, sections=["only"], with_images=with_images), tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    (by_scanpy,) = sc.pl.spatial(adata, color="Tumour", spot_size=None if with_images else 40, show=False)
    by_squidpy = sq.pl.spatial_scatter(adata, color="hub", shape="circle" if with_images else None, return_ax=True)
    assert len(by_scanpy.images) == len(by_squidpy.images) == with_images
    first_spot = by_scanpy.collections[0].get_paths()[0].vertices
    assert np.ptp(first_spot[:, 0]) == pytest.approx(40 * (0.2 if with_images else 1))


@pytest.mark.filterwarnings("ignore")
def test_scanpy_and_squidpy_plot_a_cohort_in_which_only_some_sections_have_images(tmp_path):
    sc, sq = pytest.importorskip("scanpy"), pytest.importorskip("squidpy")
    dataset = grid_dataset(["with", "without"])
    dataset = replace(dataset, sections=(dataset.sections[0], replace(dataset.sections[1], image=None)))
    export(stored_view(tmp_path, dataset=Output(dataset=dataset), find_hubs=hubs_output(dataset)), tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    by_squidpy = sq.pl.spatial_scatter(adata, color="hub", library_key="section", return_ax=True)
    by_scanpy = sc.pl.spatial(adata[adata.obs["section"] == "without"], color="hub", library_id="without", show=False)
    for axes in (by_squidpy[1], by_scanpy[0]):
        spots = np.concatenate(
            [
                path.vertices
                for each in axes.collections
                for path in each.get_paths()
                if each.get_array() is not None or len(path) > 20
            ]
        )
        assert np.asarray(axes.images[0].get_array()).min() == 255
        assert spots.max() < max(axes.images[0].get_extent())
    restored = restore(open_export(tmp_path / "a.h5ad"), ReadOptions())[0].output.dataset
    plain = read_dataset(tmp_path / "a.h5ad")
    assert restored.sections[0].image and restored.sections[1].image is plain.sections[1].image is None
    assert not [note for note in plain.notes if "without" in note]


@pytest.mark.filterwarnings("ignore")
def test_spatialdata_places_shapes_on_their_image(view, tmp_path):
    spatialdata = pytest.importorskip("spatialdata")
    export(view, tmp_path / "a.zarr", "spatialdata")
    data = spatialdata.read_zarr(tmp_path / "a.zarr")
    assert_holds_study(data["table"], view)
    assert sorted(data.coordinate_systems) == ["left_1", "right"]
    assert spatialdata.get_extent(data["right_image"], "right")["x"] == pytest.approx((0, 650))
    shapes = data["right_shapes"]
    rows = spatialdata.match_table_to_element(data, "right_shapes")
    np.testing.assert_array_equal(shapely.get_coordinates(shapes.geometry), rows.obsm["spatial"])


@pytest.mark.filterwarnings("ignore")
def test_every_format_takes_data_without_an_image(lab, tmp_path):
    pytest.importorskip("spatialdata")
    hubs = lab.find_hubs(lab.simulate_cells(cells=300, genes=30, types=3), label="true_cell_type")
    for format in FORMATS:
        hubs.export(tmp_path / format, format)
    assert {path.name for path in tmp_path.iterdir()} == set(FORMATS)


def test_parquet_keeps_names_and_ids_exactly(view, tmp_path):
    export(view, tmp_path / "tables", "parquet")
    export(view, tmp_path / "rows.parquet")
    shares = pd.read_parquet(tmp_path / "tables/proportions.parquet").set_index("id")
    pd.testing.assert_frame_equal(shares, view.matrix("proportions"), check_names=False, check_index_type=False)
    assert list(pd.read_parquet(tmp_path / "tables/wide.parquet")) == list(view.table("wide"))
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "rows.parquet")["proportions: =1+1"], shares["=1+1"])


@pytest.mark.parametrize("format", ["csv", "loupe", "xenium_explorer"])
def test_no_csv_holds_a_formula(view, tmp_path, format):
    export(view, tmp_path, format)
    cells = {cell for file in tmp_path.iterdir() for row in csv.reader(file.read_text().splitlines()) for cell in row}
    assert "Hub 1" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_viewers_get_the_instruments_ids_one_section_a_file(view, tmp_path):
    export(view, tmp_path / "loupe", "loupe")
    export(view, tmp_path / "xenium", "xenium_explorer")
    right = (view.column("section") == SECTIONS[1]).to_numpy()
    loupe = pd.read_csv(tmp_path / "loupe/right.csv", dtype=str)
    assert list(loupe) == ["Barcode", "stage T/N", "hub", "dominant_state"]
    assert list(loupe["Barcode"]) == list(view.column("original_id")[right])
    assert "Mono/Macro" in set(loupe["dominant_state"])
    groups = pd.read_csv(tmp_path / "xenium/left_1.csv", dtype=str)
    assert list(groups) == ["cell_id", "group", "color"]
    assert list(groups["group"]) == list(view.column("hub")[~right].dropna())
    assert "Mono/Macro" in set(pd.read_csv(tmp_path / "xenium/right.dominant_state.csv")["group"])
    export(view, tmp_path / "chosen", "xenium_explorer", label="dominant_state")
    assert sorted(file.name for file in (tmp_path / "chosen").iterdir()) == ["left_1.csv", "right.csv"]
    assert "Mono/Macro" in set(pd.read_csv(tmp_path / "chosen/right.csv")["group"])
    with pytest.raises(BadInputError, match="There are: stage T/N, hub, dominant_state"):
        export(view, tmp_path / "typo", "geojson", label="hubs")
    with pytest.raises(BadInputError, match="Give a folder"):
        export(view, tmp_path / "one.csv", "loupe")


def test_outlines_hold_their_own_spots_and_no_others(view, tmp_path):
    export(view, tmp_path, "geojson")
    features = json.loads((tmp_path / "left_1.geojson").read_text())["features"]
    assert [feature["properties"]["classification"]["name"] for feature in features] == ["Hub 1", "Hub 2"]
    left = view.section_codes == 0
    for feature in features:
        shape = shapely.geometry.shape(feature["geometry"])
        assert shape.is_valid
        own = view.column("hub")[left] == feature["properties"]["name"]
        assert list(shapely.contains_xy(shape, *view.positions[left].T)) == list(own)
    assert shapely.geometry.shape(features[0]["geometry"]).area == pytest.approx(36 * 50**2, rel=0.01)


def test_a_store_replaces_an_earlier_export_but_nobody_elses_folder(view, tmp_path):
    export(view, tmp_path / "a.zarr")
    export(view, tmp_path / "a.zarr")
    with pytest.raises(BadInputError, match="not an earlier export"):
        export(view, tmp_path, "zarr")
    export(view, tmp_path, "csv")
    assert ad.read_zarr(tmp_path / "a.zarr").n_obs == len(view.ids)


@pytest.mark.parametrize(
    ("name", "format", "changed"),
    [
        ("a.zarr", None, "a.zarr/obs/mine.txt"),
        ("a.zarr", None, "a.zarr/X/zarr.json"),
        ("a.h5ad", None, "a.h5ad"),
        ("a.csv", None, "a.csv"),
        ("tables", "csv", "tables/rows.csv"),
        ("outlines", "geojson", "outlines/right.geojson"),
    ],
)
def test_an_export_replaces_itself_until_somebody_changes_it(view, tmp_path, name, format, changed):
    export(View(view.history[:2]), tmp_path / name, format)
    first = snapshot(tmp_path)
    export(view, tmp_path / name, format)
    assert snapshot(tmp_path) != first
    with (tmp_path / changed).open("ab") as file:
        file.write(b" ")
    before = snapshot(tmp_path)
    with pytest.raises(BadInputError, match="has changed since"):
        export(View(view.history[:2]), tmp_path / name, format)
    assert snapshot(tmp_path) == before


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(UnavailableError, match="no room"), staged(tmp_path / "a.csv") as draft:
        draft.symlink_to("/dev/full")
        draft.write_text("new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_an_unknown_format_lists_the_known(view, tmp_path):
    with pytest.raises(BadInputError, match="h5ad, zarr"):
        export(view, tmp_path / "result.loom")


def test_a_failed_write_is_one_message(view, tmp_path, capfd):
    export(view, tmp_path / "whole.h5ad")
    size, limits = (tmp_path / "whole.h5ad").stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    for share in (0.01, 0.5, 0.8, 0.99):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
        try:
            with pytest.raises(UnavailableError, match=r"no room for .*cut\.h5ad"):
                export(view, tmp_path / "cut.h5ad")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (capfd.readouterr().err, [path.name for path in tmp_path.iterdir()]) == ("", ["whole.h5ad"])
