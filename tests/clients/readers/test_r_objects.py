"""Objects written by R itself, and real ones as R reads them."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset, read_input
from littoral.readers.profiles import read_profiles
from littoral.sources import store_reference
from tests.clients.readers import layouts
from tests.clients.readers.fuzzing import fuzz
from tests.clients.readers.layouts import dense
from tests.clients.readers.test_options import ignored_options
from tests.conftest import ROOT

MADE = layouts.tissue(100, 40, 20)
COLOURS = np.random.default_rng(0).integers(20, 200, (len(MADE), 3))
pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs Rscript with Seurat; .ci/run installs it")


def run_r(folder, *arguments):
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    done = subprocess.run(["Rscript", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    if run_r(folder, "-e", "cat(nzchar(system.file(package = 'Seurat')))") != "TRUE":
        pytest.skip("needs Seurat; .ci/run installs it")
    layouts.write_visium(folder / "visium", MADE)
    layouts.write_market(folder / "visium/filtered_feature_bc_matrix", MADE)
    layouts.write_scale_factors(folder / "visium/spatial/scalefactors_json.json", fiducial_diameter_fullres=140)
    pixels = np.full((150, 180, 3), 255, np.uint8)
    for (x, y), colour in zip((MADE.positions / 10).astype(int), COLOURS, strict=True):
        pixels[y - 5 : y + 6, x - 5 : x + 6] = colour
    Image.fromarray(pixels).save(folder / "visium/spatial/tissue_lowres_image.png")
    run_r(folder, Path(__file__).with_name("write_objects.R"))
    return folder


def read(folder, name, **options):
    if "v5" in name and not (folder / name).exists():
        pytest.skip("needs Seurat 5")
    dataset = read_dataset(folder / name, ReadOptions(**options))
    copies = len(dataset.rows) // len(MADE)
    assert list(dataset.genes.index) == MADE.genes
    np.testing.assert_array_equal(dense(dataset), np.tile(MADE.counts.toarray(), (copies, 1)))
    assert [row.split("_")[-1] for row in dataset.rows.index] == MADE.barcodes * copies
    assert dataset.rows["type"].astype(object).fillna("").tolist()[:3] == ["T cell", "Épithélial", ""]
    if dataset.positions is not None:
        np.testing.assert_allclose(dataset.positions, np.tile(MADE.positions, (copies, 1)))
    return dataset


def assert_shows_each_spot(section):
    x, y = (MADE.positions * section.image.scale).astype(int).T
    np.testing.assert_array_equal(section.image.pixels[y, x], COLOURS)


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        *((f"visium_{version}.rds", ["slice1"]) for version in ("v4", "v5", "v5_rows_first")),
        *((f"two_{version}.rds", ["slice1", "slice2"]) for version in ("v4", "v5")),
        ("list.rds", ["left", "right"]),
    ],
)
def test_seurats_visium(written, name, sections):
    dataset = read(written, name)
    assert (dataset.platform, [section.name for section in dataset.sections]) == ("visium", sections)
    assert dataset.patches.any(axis=(1, 2, 3)).all()
    for section in dataset.sections:
        assert section.microns_per_unit == pytest.approx(1 / layouts.PIXELS_PER_MICRON, rel=1e-3)
        assert_shows_each_spot(section)


@pytest.mark.parametrize("version", ["v4", "v5"])
def test_seurats_fields_of_view(written, version):
    dataset = read(written, f"imaging_{version}.rds")
    assert (dataset.platform, [(each.name, each.microns_per_unit) for each in dataset.sections]) == (
        "xenium",
        [("fov", 1)],
    )
    assert (dataset.set_aside, set(dataset.rows["control_counts"])) == ({"control features": 2}, {2})
    corners = dataset.boundaries.vertices.reshape(len(MADE), -1, 2)
    np.testing.assert_allclose(corners.min(axis=1), MADE.positions - 2, rtol=1e-6)


@pytest.mark.parametrize("kind", ["v4", "v5", "sct", "sce", "triplets", "code"])
def test_references_give_their_raw_counts_and_nothing_in_them_runs(written, monkeypatch, kind):
    monkeypatch.chdir(written)
    assert read(written, f"reference_{kind}.rds").positions is None
    assert not (written / "evaluated").exists()


def test_vectors_longer_than_one_read(written, monkeypatch):
    monkeypatch.setattr("littoral.readers.r_files.PIECE_BYTES", 1000)
    assert_shows_each_spot(read(written, "visium_v4.rds").sections[0])


def test_spatial_experiment(written):
    dataset = read(written, "spatial.rda")
    assert (dataset.positions is not None, dataset.set_aside) == (True, {"control features": 2})
    assert_shows_each_spot(dataset.sections[0])


def test_beads_and_atomx(written):
    assert read(written, "beads.rds").positions is not None
    assert read(written, "atomx.rds").sections[0].microns_per_unit == 1000


@pytest.mark.parametrize(
    ("options", "assay", "diameter"),
    [({"bin_size": 8}, "008um", 32), ({"bin_size": 16}, "016um", 64), ({"segmented": True}, "Polygons", None)],
)
def test_seurats_visium_hd(written, options, assay, diameter):
    dataset = read(written, "hd_v5.rds", **options)
    section = dataset.sections[0]
    assert dataset.rows.index.str.startswith(assay).all()
    assert (dataset.platform, section.microns_per_unit, section.spot_diameter) == ("visium_hd", 0.25, diameter)
    if diameter is None:
        np.testing.assert_allclose(dataset.boundaries.vertices[::4], MADE.positions - 2, rtol=1e-6)


def test_spatial_feature_experiment_is_in_the_instruments_frame(written):
    dataset = read(written, "features.rds")
    assert dataset.sections[0].microns_per_unit == 1
    np.testing.assert_allclose(dataset.boundaries.vertices[::5], MADE.positions - 2, rtol=1e-6)


@pytest.mark.parametrize("name", ["visium_v4", "imaging_v4", "list", "reference_v4", "reference_sce", "features"])
def test_no_option_is_ignored(written, tmp_path, name):
    assert ignored_options(written / f"{name}.rds", tmp_path) == []


def test_viewers_get_the_barcodes_of_a_merged_object(written, lab, tmp_path):
    lab.upload(written / "two_v4.rds").export(tmp_path / "loupe", "loupe")
    assert list(pd.read_csv(tmp_path / "loupe/slice2.csv")["Barcode"]) == MADE.barcodes


@pytest.mark.parametrize("name", ["markers_list.RData", "markers_tests.rds", "markers_table.rds"])
def test_markers_saved_from_r(written, name):
    found = read_input("markers", written / name).groupby("state")["gene"].agg(list).to_dict()
    assert found == {"T cell": ["CD3E", "CD4"], "Myeloid": ["LYZ", "CD68"]}


def test_a_workspace_gives_its_only_profiles_and_no_guess_among_lists(written, lab):
    assert store_reference(lab._transfers, written / "profiles.RData").kind == "dataset"
    np.testing.assert_array_equal(
        read_profiles(written / "profiles.RData").counts.toarray(), MADE.counts[:3].toarray() * 10
    )
    with pytest.raises(BadInputError, match="markerList, found"):
        read_input("markers", written / "two_lists.RData")


def test_millions_of_tiny_vectors_are_refused_before_they_are_read(tmp_path):
    header = b"X\n" + np.array([2, 0x40000, 0x20300, 19, 8_000_000], ">i4").tobytes()
    (tmp_path / "tiny.rds").write_bytes(gzip.compress(header))
    with pytest.raises(BadInputError, match="separate vectors"):
        read_dataset(tmp_path / "tiny.rds")


def test_objects_and_assays_are_chosen_by_name(written):
    assert list(read(written, "workspace.RData", object="reference").rows["ident"][:2]) == ["a", "b"]
    assert list(read_dataset(written / "imaging_v4.rds", ReadOptions(assay="ControlProbe")).genes.index) == [
        "first",
        "second",
    ]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("workspace.RData", {}, "old, reference. Choose one with --object"),
        ("factor.rds", {}, r"holds factor \(factor\). Expected a Seurat"),
        ("ascii.rds", {}, "without ascii"),
        ("visium_v4.rds", {"assay": "RNA"}, "It has Spatial"),
        ("visium_v4.rds", {"layer": "data"}, "log-normalised"),
    ],
)
def test_what_cannot_be_read_names_its_cause(written, name, options, cause):
    with pytest.raises(BadInputError, match=cause):
        read_dataset(written / name, ReadOptions(**options))


def test_the_manuals_lines_put_a_result_back_into_seurat(written, run_cli, tmp_path):
    shutil.copy(written / "two_v4.rds", tmp_path / "tumour.rds")
    (tmp_path / "markers.csv").write_text("Mono/Macro,T cell\nG4,G20\nG5,G21\nG6,G22\n")
    run_cli("deconvolve", "tumour.rds", "--markers", "markers.csv", "--out", "fit", "--no-report")
    lines = re.search(r"```r\n(.*?)```", (ROOT / "docs/inputs.md").read_text(), re.DOTALL)[1]
    (tmp_path / "back.R").write_text(f"{lines}write.csv(tumour[[]], 'back.csv')")
    run_r(tmp_path, "back.R")
    ours, back = (pd.read_csv(tmp_path / name, index_col=0) for name in ("fit/proportions.csv", "back.csv"))
    assert ours["T cell"].std() > 0
    pd.testing.assert_frame_equal(back.iloc[:, -3:].set_axis(ours.columns, axis=1), ours, check_names=False)


def test_an_r_object_serves_as_a_reference(written, lab):
    fit = lab.deconvolve(written / "visium_v4.rds", reference=written / "reference_sce.rds", label="type")
    assert sorted(fit["proportions"].columns) == ["T cell", "unassigned", "Épithélial"]


@pytest.mark.parametrize(
    ("name", "counts", "places"),
    [
        ("pbmc_seurat.rda", "x@assays$RNA@counts", None),
        *(
            (name, "x@assays@data@listData$counts", "x@int_colData@listData$spatialCoords")
            for name in ("cosmx_spe.rda", "visium_spe.rds")
        ),
    ],
)
def test_real_objects_are_what_r_reads(shared_data, written, tmp_path, name, counts, places):
    path = shared_data / "r_objects" / name
    script = (
        f"library(Matrix); x <- readRDS('{path}')"
        if name.endswith("rds")
        else f"library(Matrix); x <- get(load('{path}'))"
    )
    script += f"; write.csv(t(as.matrix({counts})), 'counts.csv'); write.csv({places or 'NULL'}, 'places.csv')"
    run_r(tmp_path, "-e", f"`@` <- function(x, name) attr(x, deparse(substitute(name))); {script}")
    dataset, theirs = read_dataset(path), pd.read_csv(tmp_path / "counts.csv", index_col=0)
    assert list(dataset.rows.index) == list(theirs.index)
    np.testing.assert_array_equal(dense(dataset), theirs)
    if places:
        np.testing.assert_allclose(dataset.positions, pd.read_csv(tmp_path / "places.csv", index_col=0))


def test_damaged_objects_end_in_a_result_or_a_refusal(written, tmp_path):
    for name in ("visium_v4.rds", "reference_code.rds", "spatial.rda", "two_v5.rds", "imaging_v5.rds"):
        if (written / name).exists():
            (tmp_path / name).write_bytes(gzip.decompress((written / name).read_bytes()))
    assert fuzz("data", sorted(tmp_path.iterdir()), rounds=40) == []
