"""Counts from tables of molecules, against pandas, shapely and the instruments' own matrices."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import shapely

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.molecules import locating, table, tally
from tests.clients.readers import instruments
from tests.clients.readers.instruments import GENES
from tests.clients.readers.layouts import dense

MADE = instruments.section()
OWN = MADE.molecules
WRITERS = {
    "xenium": instruments.write_xenium,
    "xenium text": partial(instruments.write_xenium, suffix=".csv.gz"),
    "merscope": partial(instruments.write_merscope, with_ids=True),
    "merscope by outlines": instruments.write_merscope,
    "cosmx": instruments.write_cosmx,
}


def read(source, **options):
    return read_dataset(source, ReadOptions(**options))


def passing(name):
    return (OWN["qv"] >= 20) | (not name.startswith("xenium"))


@pytest.fixture(autouse=True)
def _many_batches(monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 700)
    monkeypatch.setattr(table, "TEXT_BYTES", 40_000)
    monkeypatch.setattr(tally, "LEAST_MERGED", 50)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write(tmp_path_factory.mktemp("run") / "s", MADE) for name, write in WRITERS.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_the_rebuilt_matrix_is_the_instruments(folders, name):
    rebuilt, stated = read(folders[name], molecules="cells"), read(folders[name])
    np.testing.assert_array_equal(dense(rebuilt), dense(stated))
    assert rebuilt.rows.index.equals(stated.rows.index) and rebuilt.genes.equals(stated.genes)
    assert "They equal the instrument's matrix." in rebuilt.notes
    kept = OWN[passing(name)]
    assert rebuilt.rows["control_counts"].sum() == ((kept["gene"] == "Blank-1") & (kept["cell"] >= 0)).sum()

    kept, found = kept[kept["gene"] != "Blank-1"], rebuilt.sections[0].unassigned
    is_free = kept["cell"] < 0
    assert found.genes.set_index("gene")["share"].to_dict() == is_free.groupby(kept["gene"]).mean().to_dict()
    by_place = is_free.groupby([kept["y"] // 50, kept["x"] // 50]).mean()
    np.testing.assert_allclose(found.places["share"], by_place)
    around = by_place[pd.MultiIndex.from_arrays(MADE.centres.T[::-1] // 50)]
    np.testing.assert_allclose(rebuilt.rows["share_in_no_cell"], around, 1e-6)


@pytest.mark.parametrize("name", ["xenium", "xenium text", "cosmx"])
def test_counts_from_nuclei_alone(folders, name):
    nuclear = read(folders[name], molecules="nuclei")
    np.testing.assert_array_equal(dense(nuclear), MADE.counts(passing(name) & OWN["nuclear"]))


def test_merscope_needs_nuclei_and_takes_the_users(folders, tmp_path):
    with pytest.raises(BadInputError, match="--nuclei FILE"):
        read(folders["merscope"], molecules="nuclei")
    in_pixels = shapely.transform(MADE.rings(instruments.NUCLEUS_RADIUS), lambda points: points * 4 + [40, 20])
    own = read(
        folders["merscope"], molecules="nuclei", nuclei=instruments.write_geojson(tmp_path / "n.geojson", in_pixels)
    )
    np.testing.assert_array_equal(dense(own), MADE.counts(OWN["nuclear"]))
    found = read(folders["merscope"], molecules="nuclei", nuclei="image")
    assert len(found.rows) == len(MADE.centres)
    assert dense(found).sum() == pytest.approx(dense(own).sum(), rel=0.35)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("side", [7.5, 60])
def test_squares_hold_every_molecule(folders, name, side):
    squares, kept = read(folders[name], bin_size=side, skip_images=True), OWN[passing(name)]
    ids = "square_" + (kept["x"] // side).astype(int).astype(str) + "_" + (kept["y"] // side).astype(int).astype(str)
    expected = pd.crosstab(ids, kept["gene"])
    assert set(squares.rows.index) == set(expected.index)
    np.testing.assert_array_equal(dense(squares), expected.loc[squares.rows.index, GENES])
    (section,) = squares.sections
    assert section.spot_diameter * section.microns_per_unit == pytest.approx(side)
    corners = squares.rows.index.str.extract(r"_(\d+)_(\d+)").astype(int) * side
    np.testing.assert_allclose(squares.positions * section.microns_per_unit, corners + side / 2)


def test_quality_can_be_chosen_only_where_there_is_one(folders):
    np.testing.assert_array_equal(dense(read(folders["xenium"], molecules="cells", min_quality=0)), MADE.counts())
    strict = read(folders["xenium"], molecules="cells", min_quality=30)
    assert strict.set_aside["molecules of low quality"] == (OWN["qv"] < 30).sum()
    assert not strict.sections[0].unassigned.doubt
    with pytest.raises(BadInputError, match="no qv"):
        read(folders["cosmx"], molecules="cells", min_quality=30)


def test_a_table_alone_gives_squares_or_its_cells(folders, tmp_path):
    path = folders["xenium"] / "transcripts.parquet"
    with pytest.raises(BadInputError, match="--bin-size"):
        read(path)
    cells = read(path, molecules="cells")
    order = cells.rows.index.argsort()
    np.testing.assert_array_equal(
        dense(cells)[order][:, cells.genes.index.get_indexer(GENES)], MADE.counts(OWN["qv"] >= 20)
    )
    assert np.abs(cells.positions[order] - MADE.centres).max() < 3
    OWN[["x", "y", "gene"]].assign(x=-OWN["x"]).to_csv(plain := tmp_path / "m.tsv", sep="\t", decimal=",", index=False)
    with pytest.raises(BadInputError, match="--microns-per-unit"):
        read(plain, bin_size=50)
    squares = read(plain, bin_size=50, microns_per_unit=1)
    assert len(squares.rows) == 8 and squares.positions[:, 0].max() == -25
    assert dense(squares).sum() == (OWN["gene"] != "Blank-1").sum()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own.assign(cell_id="other" + own["cell_id"]), "files of one run"),
        (lambda own: own.assign(x_location=own["x_location"].mask(own.index == 900)), "Molecule 901 .* no x_location"),
        (lambda own: own.assign(x_location=own["x_location"].mask(own.index > 9, 1e12)), "from the origin"),
        (lambda own: own.drop(columns="feature_name"), "needs a gene"),
        (lambda own: own.assign(count=2), "not single molecules"),
        (lambda own: own[:0], "no molecules"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, change, message):
    path = instruments.write_xenium(tmp_path / "s", MADE) / "transcripts.parquet"
    change(pd.read_parquet(path)).to_parquet(path)
    with pytest.raises(BadInputError, match=message):
        read(path.parent, molecules="cells")
    assert len(read(path.parent).rows) == len(MADE.centres)


def test_cosmx_cells_stay_apart_in_any_letter_case(folders, tmp_path):
    saved = pd.read_csv(folders["cosmx"] / "run_tx_file.csv.gz").rename(columns=str.upper).to_csv(index=False)
    (tmp_path / "tx.csv").write_text(saved + "  \n")
    assert set(read(tmp_path / "tx.csv", molecules="cells").rows.index) == set(read(folders["cosmx"]).rows.index)


def test_a_truncated_table_is_noticed(tmp_path):
    path = instruments.write_xenium(tmp_path / "s", MADE, ".csv") / "transcripts.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:3000]))
    assert "of the cells' counts" in read(path.parent, bin_size=20).sections[0].unassigned.doubt
    path.write_text("".join(lines[:3000])[:-20])
    with pytest.raises(BadInputError, match="truncated"):
        read(path.parent, bin_size=20)
    path.unlink()
    with pytest.raises(BadInputError, match="lacks the table of transcripts"):
        read(path.parent, bin_size=20)


@pytest.mark.parametrize("seed", range(3))
def test_a_tally_is_a_sum_in_any_batches(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice(rng.integers(0, 2**44, 40).repeat(5) + np.arange(200), 5000)
    pairs = pd.DataFrame({"row": rows, "gene": rng.choice([0, 7, 499_999], 5000), "count": rng.integers(1, 9, 5000)})
    summing = tally.Tally()
    for _, part in pairs.groupby(rng.integers(0, 9, 5000)):
        summing.add(*part.to_numpy().T)
    met, counts = summing.finish(500_000)
    expected = pairs.pivot_table("count", "row", "gene", "sum", 0)
    assert list(met) == list(expected.index)
    np.testing.assert_array_equal(counts[:][:, expected.columns].toarray(), expected)


def test_points_are_located_as_shapely_does(monkeypatch):
    monkeypatch.setattr(locating, "MOST_PREPARED", 5)
    monkeypatch.setattr(locating, "POINTS_AT_ONCE", 999)
    rng = np.random.default_rng(0)
    shapes = shapely.buffer(shapely.linestrings(rng.uniform(-50, 50, (60, 1, 2)) + rng.normal(0, 4, (60, 3, 2))), 1.5)
    shapes[3], points = None, rng.uniform(-80, 80, (5000, 2))
    inside = shapely.intersects_xy(shapes[:, None], *points.T)
    expected = np.where(inside.any(axis=0), inside.argmax(axis=0), -1)
    np.testing.assert_array_equal(locating.Locator(shapes)(*points.T), expected)


def test_a_real_xenium_matrix_is_rebuilt(shared_data):
    """The store is a crop, so cells at its edge have lost molecules."""
    store = shared_data / "molecules/breast_xenium.zarr"
    stated, rebuilt = read(store, skip_images=False), read(store, molecules="cells", skip_images=True)
    is_whole = shapely.within(locating.polygons_of(stated.boundaries), shapely.box(1520.5, 2750.5, 1710.5, 2911.5))
    assert is_whole.sum() > 80
    np.testing.assert_array_equal(dense(rebuilt)[is_whole], dense(stated)[is_whole])


@pytest.mark.parametrize("name", ["xenium_sfe", "merscope_sfe", "cosmx_sfe"])
def test_a_sample_of_real_molecules_never_exceeds_the_instruments_counts(shared_data, name):
    stated, rebuilt = (read(shared_data / "vendor" / name, molecules=asked) for asked in (None, "cells"))
    assert (dense(rebuilt) <= dense(stated)).all() and dense(rebuilt).sum() > 2500
    assert rebuilt.sections[0].unassigned.doubt
