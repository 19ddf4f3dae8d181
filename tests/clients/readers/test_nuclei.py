"""Nuclei under spots, and Visium HD's bins summed into larger ones or into cells."""

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from scipy.spatial import KDTree

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.slides import nuclei as finding
from tests.benchmarks import images as benchmark
from tests.clients.readers import instruments, layouts
from tests.clients.readers.instruments import GENES
from tests.clients.readers.layouts import PIXELS_PER_MICRON, dense

SPOTS, SIZE = layouts.tissue(), (1200, 900)
MADE = instruments.section()
FRAME = np.array([[0.1, 2, 30], [2, -0.1, 40]])  # the slide is mirrored and a little turned


def read(source, **options):
    return read_dataset(
        source, ReadOptions(**{name: str(it) if hasattr(it, "stem") else it for name, it in options.items()})
    )


@pytest.fixture(scope="module")
def planted():
    """Centres in pixels, none near a spot's edge or another, and each spot's number."""
    rng = np.random.default_rng(0)
    grid = np.array([(x, y) for x in range(20, SIZE[0], 18) for y in range(20, SIZE[1] - 9, 18)]) + 0.5
    centres = grid[rng.random(len(grid)) < grid[:, 0] / SIZE[0]]
    distances, spots = KDTree(SPOTS.positions).query(centres)
    distances /= PIXELS_PER_MICRON
    is_clear = np.abs(distances - 27.5) > 2
    return centres[is_clear], np.bincount(spots[is_clear & (distances < 27.5)], minlength=len(SPOTS))


@pytest.fixture
def visium(tmp_path):
    return layouts.write_visium(tmp_path / "s", SPOTS)


@pytest.mark.parametrize("name", ["scan.jpg", "scan.tif"])
def test_planted_nuclei_are_counted_once_across_tiles(visium, planted, monkeypatch, name):
    monkeypatch.setattr(finding, "TILE", 250)
    Image.fromarray(instruments.h_and_e(planted[0], SIZE, 1 / PIXELS_PER_MICRON)).save(scan := visium.parent / name)
    counted = read(visium, image=scan, image_scale=1, nuclei="image").rows["counted_nuclei"]
    np.testing.assert_array_equal(counted, planted[1])


def test_a_coarse_image_is_not_counted(visium, planted):
    with pytest.raises(BadInputError, match="--image"):
        read(visium, nuclei="image")
    pixels = instruments.h_and_e(planted[0], SIZE, 1 / PIXELS_PER_MICRON)
    Image.fromarray(pixels).reduce(2).save(visium.parent / "half.png")
    with pytest.raises(BadInputError, match=r"too coarse .* 1\.4 µm"):
        read(visium, image=visium.parent / "half.png", image_scale=0.5, nuclei="image")


def test_noise_is_no_nucleus():
    from littoral.readers.slides.detection import find_blobs

    assert len(find_blobs(np.random.default_rng(0).normal(0, 0.3, (400, 400)), 1.0)) <= 1


def test_the_users_nuclei_in_each_form(visium, planted, tmp_path):
    centres, expected = planted
    discs = shapely.buffer(shapely.points(centres), 5)
    kinds = ["annotation", *["detection"] * len(discs)]
    instruments.write_geojson(tmp_path / "a.geojson", [shapely.box(0, 0, 900, 900), *discs], objectType=kinds)
    instruments.write_geojson(tmp_path / "b.geojson", shapely.points(centres))
    table = pd.DataFrame(centres / PIXELS_PER_MICRON, columns=["Centroid X µm", "Centroid Y µm"]).assign(Image="a")
    table.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    pd.DataFrame(centres, columns=["x", "y"]).to_csv(tmp_path / "d.csv", index=False)
    mask = np.zeros(SIZE[::-1], np.uint16)
    for label, (x, y) in enumerate(centres.astype(int), 1):
        mask[y - 4 : y + 5, x - 4 : x + 5] = label
    tifffile.imwrite(tmp_path / "e.tif", mask)
    for name in ("a.geojson", "b.geojson", "c.tsv", "d.csv", "e.tif"):
        np.testing.assert_array_equal(read(visium, nuclei=tmp_path / name).rows["counted_nuclei"], expected, name)
    (tmp_path / "sheet.csv").write_text("section,path,nuclei\nA,s,d.csv\nB,s,\n")
    counted = read(tmp_path / "sheet.csv").rows["counted_nuclei"]
    assert list(counted[:30]) == list(expected) and counted[30:].isna().all()


def test_spots_outside_the_users_region_have_no_count(visium, planted, tmp_path):
    pd.DataFrame(planted[0][planted[0][:, 1] < 400], columns=["x", "y"]).to_csv(tmp_path / "n.csv", index=False)
    counted = read(visium, nuclei=tmp_path / "n.csv").rows["counted_nuclei"]
    assert counted[SPOTS.positions[:, 1] > 500].isna().all()
    assert list(counted[:12]) == list(planted[1][:12])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([shapely.box(0, 0, 900, 900)], "no nucleus is"),
        ([shapely.box(9000, 0, 9009, 9)], "lie beside"),
        ([], "holds no nuclei"),
    ],
)
def test_what_is_no_nuclei_of_this_section_is_refused(visium, tmp_path, shapes, message):
    with pytest.raises(BadInputError, match=message):
        read(visium, nuclei=instruments.write_geojson(tmp_path / "n.geojson", shapes))


def test_real_nuclei_are_counted_within_a_fifth(shared_data):
    for name, (found, true) in benchmark.real_nuclei().items():
        assert len(found) == pytest.approx(len(true), rel=0.2), name
        assert (KDTree(true).query(found)[0] < 5).mean() > 0.75, name


@pytest.mark.parametrize("size", [6, 50])
def test_hd_takes_any_multiple_of_its_bins(tmp_path, size):
    own = instruments.write_hd(tmp_path, MADE, FRAME)
    summed = read(tmp_path, bin_size=size)
    row, column = (own[name] * 2 // size for name in ("row", "column"))
    ids = [f"s_{size:03d}um_{y:05d}_{x:05d}-1" for y, x in zip(row, column, strict=True)]
    expected = pd.crosstab(np.array(ids), own["gene"]).reindex(summed.rows.index, columns=GENES, fill_value=0)
    np.testing.assert_array_equal(dense(summed), expected)
    assert dense(summed).sum() == len(own) and summed.rows["bins"].sum() == 5000
    microns = (summed.rows[["array_col", "array_row"]].to_numpy() + 0.5) * size
    np.testing.assert_allclose(summed.positions, microns @ FRAME[:, :2].T + FRAME[:, 2])
    assert summed.sections[0].spot_diameter * summed.sections[0].microns_per_unit == pytest.approx(size)
    with pytest.raises(BadInputError, match="no 5 µm bins"):
        read(tmp_path, bin_size=5)


def test_hd_bins_become_cells(tmp_path):
    own = instruments.write_hd(run := tmp_path / "run", MADE, FRAME)
    rings = shapely.transform(
        MADE.rings(instruments.NUCLEUS_RADIUS), lambda points: points @ FRAME[:, :2].T + FRAME[:, 2]
    )
    path = instruments.write_geojson(tmp_path / "nucleus_segmentations.geojson", rings, cell_id=range(1, 99))
    bins = (own[["column", "row"]].to_numpy() * 2 + 1) @ FRAME[:, :2].T + FRAME[:, 2]
    inside = shapely.intersects_xy(rings[:, None], *bins.T)
    nuclear = read(run, segmented=True, nuclei=path, expansion=0)
    np.testing.assert_array_equal(dense(nuclear), inside @ pd.get_dummies(own["gene"], dtype=int)[GENES].to_numpy())
    assert nuclear.rows.index[0] == "cellid_000000001-1"

    Image.fromarray(instruments.h_and_e(nuclear.positions, (280, 480), 0.5)).save(tmp_path / "scan.png")
    for options in ({"nuclei": path}, {"nuclei": "image", "image": tmp_path / "scan.png", "image_scale": 1}):
        cells = read(run, segmented=True, **options)
        order = KDTree(cells.positions).query(nuclear.positions)[1]
        assert len(cells.rows) == len(MADE.centres)
        assert np.abs(dense(cells)[order] - MADE.counts()).sum() < 0.35 * MADE.counts().sum()
        assert cells.rows["bins"].sum() + cells.set_aside["bins in no cell"] == 5000
