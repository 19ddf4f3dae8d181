"""Which columns are coordinates, their unit and their frame."""

import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.summary import summarise
from tests.clients.readers import layouts

MADE = layouts.tissue(400)
X, Y = MADE.positions.T


def with_columns(**columns):
    adata = layouts.annotated(MADE)
    del adata.obsm["spatial"]
    adata.obs = adata.obs.assign(**columns)
    return adata


def as_table(folder, **columns):
    pd.DataFrame(MADE.counts.toarray(), columns=MADE.genes).assign(**columns).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


@pytest.mark.parametrize(
    ("name", "microns"),
    [
        *((name, None) for name in ("{}coord", "sdim{}", "Cell {} Position", "Location_Center_{}", "global_{}")),
        *(("{}_slide_mm", 1000), ("pos.{}.um", 1), ("{} (µm)", 1), ("centroid_{}_microns", 1)),
    ],
)
def test_coordinates_and_their_unit_are_known_by_their_words(tmp_path, name, microns):
    columns = {"x_local_px": X % 7, "y_local_px": Y % 5, name.format("y"): Y, name.format("x"): X}
    for source in (with_columns(**columns), as_table(tmp_path, **columns)):
        dataset = read_dataset(source)
        np.testing.assert_allclose(dataset.positions, MADE.positions)
        assert (dataset.sections[0].microns_per_unit, list(dataset.genes.index)) == (microns, MADE.genes)


@pytest.mark.parametrize("name", ["nCount.{}", "chr{}", "umap_{}", "{}_FOV_px", "min_{}"])
def test_other_pairs_of_columns_are_no_coordinates(name):
    assert read_dataset(with_columns(**{name.format("x"): X, name.format("y"): Y})).positions is None


@pytest.mark.parametrize(("key", "microns"), [("X_spatial_um", 1), ("centroids", None), ("xy_mm", 1000)])
def test_so_is_a_matrix_of_them(key, microns):
    adata = with_columns()
    adata.obsm = {"X_umap": np.ones((400, 2)), "X_spatial_pca": np.ones((400, 2)), key: MADE.positions}
    dataset = read_dataset(adata)
    np.testing.assert_array_equal(dataset.positions, MADE.positions)
    assert dataset.sections[0].microns_per_unit == microns
    adata.obsm["X_umap"] = MADE.positions
    assert read_dataset(adata, ReadOptions(coordinates="X_umap")).sections[0].microns_per_unit is None


def test_columns_with_a_unit_give_the_scale_of_the_same_places():
    adata = layouts.annotated(MADE)
    adata.obs = adata.obs.assign(x_slide_mm=X * 0.00012 + 3, y_slide_mm=9 - Y * 0.00012)
    assert read_dataset(adata).sections[0].microns_per_unit == pytest.approx(0.12)
    adata.obs["x_slide_mm"] = np.roll(adata.obs["x_slide_mm"], 7)
    assert read_dataset(adata).sections[0].microns_per_unit is None


@pytest.mark.parametrize("coordinates", [None, "col,row", "row,col", "grid"])
def test_visiums_indices_become_micrometres(coordinates):
    adata = with_columns(row=MADE.grid[:, 0], col=MADE.grid[:, 1])
    adata.obsm["grid"] = MADE.grid
    dataset = read_dataset(adata, ReadOptions(coordinates=coordinates))
    np.testing.assert_allclose(dataset.positions, (MADE.positions - 200) / layouts.PIXELS_PER_MICRON, atol=0.01)
    assert (len(dataset.sections), summarise(dataset)["units"]) == (1, "micrometres")


@pytest.mark.parametrize("stretch", [1, 0.3, 3])
def test_a_line_of_a_grid_is_no_section(stretch):
    line, place = MADE.grid.T
    assert len(read_dataset(with_columns(x=place, y=line * stretch, line=line, place=place)).sections) == 1


def test_columns_show_that_a_matrix_has_y_first():
    adata = with_columns(imagerow=Y, imagecol=X)
    adata.obsm["spatial"] = adata.obs.to_numpy()
    np.testing.assert_array_equal(read_dataset(adata).positions, MADE.positions)
    adata = with_columns(x_pixel=Y, y_pixel=X)  # as SpaGCN names them
    adata.obsm["spatial"] = MADE.positions
    np.testing.assert_array_equal(read_dataset(adata).positions, MADE.positions)


def test_visium_hds_ids_give_its_scale():
    adata, (row, column) = layouts.annotated(MADE), np.divmod(np.arange(400), 20)
    adata.obs_names = [f"s_016um_{down:05d}_{across:05d}-1" for down, across in zip(row, column, strict=True)]
    adata.obsm["spatial"] = 500 + 58.4 * np.c_[column, row]
    dataset = read_dataset(adata, ReadOptions(bin_size=16))
    section = dataset.sections[0]
    assert dataset.platform == "visium_hd"
    assert (section.microns_per_unit, section.spot_diameter) == pytest.approx((16 / 58.4, 58.4), rel=1e-4)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("V1,barcode_id,global_x,global_y,global_z,x,y,fov,gene", "each transcript"),
        ("transcript_id,overlaps_nucleus,x_location,y_location,z_location,qv,feature_name", "each transcript"),
        ("fov,cell_ID,x_global_px,y_global_px,x_local_px,y_local_px,z,target", "each transcript"),
        ("x,y,count,gene", "each transcript"),
        ("fov,cellID,x_local_px,y_local_px,x_global_px,y_global_px,note", "no columns of markers or genes"),
        ("EntityID,fov,volume,center_x,center_y,min_x,max_x,min_y,max_y,note", "no columns of markers or genes"),
    ],
)
def test_tables_of_molecules_outlines_or_metadata_are_no_cells(tmp_path, header, cause):
    *numbers, words = header.split(",")
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, 900, (60, len(numbers))), columns=numbers)
    table.assign(**{words: MADE.genes * 5}).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(BadInputError, match=cause):
        read_dataset(tmp_path / "table.csv")


def test_regions_in_pixels_are_not_laid_over_data_of_unknown_scale():
    import shapely

    from littoral.curation.shapes import locate

    regions = [shapely.box(300, 300, 1200, 1200), shapely.box(1600, 1600, 1900, 1900)]
    in_pixels = pd.DataFrame({"shape": shapely.transform(regions, lambda points: 2 * points), "unit": "pixels"})
    section = read_dataset(layouts.annotated(MADE)).sections[0]
    with pytest.raises(BadInputError, match="state their scale"):
        locate(in_pixels, MADE.positions, section, "anndata", None)
    found = locate(in_pixels, MADE.positions, section, "anndata", 0.5)
    np.testing.assert_array_equal(found == 1, shapely.intersects_xy(regions[1], X, Y))
