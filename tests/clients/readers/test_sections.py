import anndata
import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from tests.clients.readers import layouts


def cells(rng, side=24, shift=0.0):
    """Cells keep their distance, and their types come in patches."""
    grid = np.indices((side, side)).reshape(2, -1).T
    positions = 10 * (grid + rng.uniform(-0.3, 0.3, grid.shape) + rng.uniform(0, 1, 2) + [shift * side, 0])
    types = np.where(rng.random(len(grid)) < 0.5, grid[:, 0] // 8, rng.integers(0, 5, len(grid)))
    return pd.DataFrame({"x": positions[:, 0], "y": positions[:, 1], "type": types, "fov": grid[:, 1] // 12})


def as_anndata(table):
    table = table.set_axis([f"cell{row}" for row in range(len(table))])
    return anndata.AnnData(
        np.ones((len(table), 3)), obs=table.drop(columns=["x", "y"]), obsm={"spatial": table[["x", "y"]].to_numpy()}
    )


def stacked(seed, sections=3, shift=0.0):
    rng = np.random.default_rng(seed)
    parts = [cells(rng, shift=shift * at).assign(odd_name=f"s{at}", arm=min(at, 1)) for at in range(sections)]
    return pd.concat(parts, ignore_index=True)


def assert_sections_are(dataset, truth):
    assert len(dataset.sections) == truth.nunique() == len(set(zip(dataset.rows["section"], truth, strict=True)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sections", "shift"), [(2, 0), (3, 0), (10, 0), (2, 0.5)])
def test_overlap_is_found_whatever_the_column_is_called(seed, sections, shift):
    table = stacked(seed, sections, shift).assign(slice=1).sample(frac=1, random_state=seed)
    assert_sections_are(
        read_dataset(as_anndata(table.drop(columns="arm") if sections == 2 else table)), table["odd_name"]
    )


def test_sections_within_a_named_sample_and_in_a_table_of_cells(tmp_path):
    table = pd.concat([stacked(seed, 2).drop(columns="arm").assign(sample=seed) for seed in (1, 2)], ignore_index=True)
    truth = table["odd_name"] + table["sample"].astype(str)
    assert_sections_are(read_dataset(as_anndata(table)), truth)
    table.drop(columns="type").assign(CD3E=np.arange(len(table)) % 3).to_csv(tmp_path / "cells.csv", index=False)
    assert_sections_are(read_dataset(tmp_path / "cells.csv"), truth)


def test_the_ids_may_tell_sections_apart_and_otherwise_they_are_refused():
    table = stacked(0)
    adata = as_anndata(table.drop(columns=["odd_name", "arm"]))
    with pytest.raises(BadInputError, match="--section-column"):
        read_dataset(adata)
    adata.obs_names = adata.obs_names + "-1_" + table["odd_name"].str[1].to_numpy()
    assert_sections_are(read_dataset(adata), table["odd_name"])


@pytest.mark.parametrize("copies", [2, 12])
def test_slides_of_one_grid(copies):
    grid = pd.DataFrame(layouts.tissue(100).positions, columns=["x", "y"])
    table = pd.concat([grid.assign(odd_name=at, depth=np.arange(100) % 7) for at in range(copies)])
    assert_sections_are(read_dataset(as_anndata(table)), table["odd_name"])


@pytest.mark.parametrize("seed", range(10))
def test_one_section_stays_one(seed):
    rng = np.random.default_rng(seed)
    table = cells(rng, 40).assign(
        **{f"cluster{levels}": rng.integers(0, levels, 1600) for levels in (2, 3, 9, 30, 200)}
    )
    shared = table.copy()
    shared.loc[:159, ["x", "y"]] = table.loc[800:959, ["x", "y"]].to_numpy()
    scattered = table.assign(x=rng.uniform(0, 400, 1600), y=rng.uniform(0, 400, 1600)).sort_values("type")
    halves = table[table["y"].between(115, 125)]  # cells that a field's border cut in two
    cut = pd.concat([table, halves.assign(y=halves["y"] + 1, fov=1 - halves["fov"].clip(0, 1))])
    made = layouts.tissue(400)
    grid = pd.DataFrame(np.c_[made.positions, made.grid], columns=["x", "y", "array_row", "array_col"])
    for each in (table, shared, scattered, cut, grid):
        assert len(read_dataset(as_anndata(each)).sections) == 1


def test_space_rangers_aggregate_without_its_list_of_libraries(tmp_path):
    made = layouts.tissue()
    folder = layouts.write_visium(tmp_path / "run", made)
    barcodes = [f"BC{row % 15}-{row // 15 + 1}" for row in range(30)]
    layouts.write_h5(folder / "filtered_feature_bc_matrix.h5", made, barcodes)
    layouts.positions_table(made).assign(barcode=barcodes).to_csv(folder / "spatial/tissue_positions.csv", index=False)
    assert list(read_dataset(folder).rows["section"]) == ["run_1"] * 15 + ["run_2"] * 15


def test_a_named_column_is_taken_at_its_word():
    dataset = read_dataset(as_anndata(stacked(0)), ReadOptions(section_column="arm"))
    assert [section.name for section in dataset.sections] == ["0", "1"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("overlap", [0.15, 0.08])
def test_sections_that_overlap_a_little(seed, overlap):
    rng = np.random.default_rng(seed)
    table = pd.concat([cells(rng, 50, at * (1 - overlap)).assign(odd_name=f"s{at}") for at in range(2)])
    shuffled = table.sample(frac=1, random_state=seed)
    assert_sections_are(read_dataset(as_anndata(shuffled)), shuffled["odd_name"])


def test_a_little_overlap_that_no_column_explains_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(BadInputError, match="--section-column"):
        read_dataset(as_anndata(pd.concat([cells(rng, 50), cells(rng, 50, 0.85)])))


@pytest.mark.parametrize("name", ["zones/prefrontal_starmap", "real/breast_xenium/cells", "tissues/spleen_codex"])
def test_real_sections_that_overlap_a_little(shared_data, name):
    real = read_dataset(shared_data / f"{name}.h5ad")
    one = pd.DataFrame(real.positions[real.rows["section"].cat.codes == 0], columns=["x", "y"])
    table = pd.concat([one.assign(odd_name="a"), one.assign(odd_name="b", x=one["x"] + 0.85 * np.ptp(one["x"]))])
    assert_sections_are(read_dataset(as_anndata(table)), table["odd_name"])


@pytest.mark.parametrize("shift", [0, 37.0])
def test_slides_of_one_grid_that_overlap_a_little(shift):
    grid = pd.DataFrame(layouts.tissue(1600).positions.round(), columns=["x", "y"])
    table = pd.concat([grid.assign(odd_name="a"), grid.assign(odd_name="b", x=grid["x"] + 34 * 140 + shift)])
    assert_sections_are(read_dataset(as_anndata(table)), table["odd_name"])


def test_a_third_coordinate_is_a_section_only_where_the_planes_are_apart():
    rng, table = np.random.default_rng(0), stacked(0)
    for each, planes, sections in ((table, table["odd_name"].str[1].astype(int), 3), (cells(rng), None, 1)):
        adata = as_anndata(each[["x", "y"]])
        adata.obsm["spatial"] = np.c_[each[["x", "y"]], rng.integers(0, 7, len(each)) if planes is None else planes]
        assert len(read_dataset(adata).sections) == sections
