"""Damaged files end in a result or a clear refusal, within caps on memory and time."""

import gzip
import io
import struct
import zlib

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.slides.pyramids import open_pyramid
from tests.clients.readers import layouts, test_cell_tables, test_markers
from tests.clients.readers.fuzzing import fuzz
from tests.clients.readers.saving import text, workbook

MADE = layouts.tissue()
TEST = [
    ["p_val_adj", "avg_log2FC", "cluster", "gene"],
    *([0.01, 1.5, state, gene] for state, gene in test_markers.PAIRS),
]


def saved(folder, *saves):
    return [
        save(folder).rename(folder / f"{at}.{'xlsx' if 'workbook' in save.__qualname__ else 'csv'}")
        for at, save in enumerate(saves)
    ]


def test_marker_lists(tmp_path):
    paths = saved(
        tmp_path, *map(text, (test_markers.WIDE, test_markers.LONG, TEST)), workbook({"a": test_markers.WIDE})
    )
    assert fuzz("markers", paths, rounds=60) == []


def test_tables(tmp_path):
    assert fuzz("table", saved(tmp_path, text(test_cell_tables.ROWS[:9])), rounds=100) == []


def test_cell_tables_and_sample_sheets(tmp_path):
    sheet = [["section", "path", "patient", "bin_size"], ["a", layouts.write_visium(tmp_path / "a", MADE), "p", "8"]]
    paths = [*saved(tmp_path, text(test_cell_tables.ROWS), text(sheet)), layouts.write_legacy(tmp_path / "b", MADE)]
    assert fuzz("data", [*paths, layouts.write_gem(tmp_path / "c", MADE)], rounds=50) == []


def claiming(path, key, shape):
    with h5py.File(path, "a") as file:
        dtype, attributes = file[key].dtype, dict(file[key].attrs)
        del file[key]
        file.create_dataset(key, shape, dtype, chunks=True).attrs.update(attributes)
    return path


def test_tiny_files_that_claim_huge_sizes(tmp_path):
    paths = []
    for at, header in enumerate(["12 30 2000000000", "12 2000000000 1", "400000 40000000 1"]):
        paths.append(layouts.write_market(tmp_path / f"market{at}", MADE))
        (paths[-1] / "matrix.mtx.gz").write_text(f"%%MatrixMarket matrix coordinate integer general\n{header}\n1 1 1\n")
    for at, (key, shape) in enumerate(
        [("X/data", (2 * 10**9,)), ("obs/_index", (49 * 10**6,)), ("obsm/spatial", (10**9, 2))]
    ):
        paths.append(claiming(layouts.write_h5ad(tmp_path / f"anndata{at}", MADE), key, shape))
    for key in ("barcodes", "features/name", "indptr"):
        layouts.write_h5(path := tmp_path / f"{key[0]}.h5", MADE, MADE.barcodes)
        paths.append(claiming(path, f"matrix/{key}", (2 * 10**9,)))
    paths.append(layouts.write_zarr(tmp_path, MADE))
    zarr.open_array(paths[-1] / "obsm/spatial", mode="a").resize((2 * 10**9, 2))
    for kind in (13, 14, 16, 19, 24):  # R's vectors of integers, numbers, strings, objects and bytes
        paths.append(tmp_path / f"{kind}.rds")
        paths[-1].write_bytes(gzip.compress(b"X\n" + struct.pack(">5i", 2, 0x40300, 0x20300, kind, 2 * 10**9)))
    assert fuzz("data", paths, rounds=0) == []


def huge_png(small):
    header = b"IHDR" + struct.pack(">ii", 31000, 31000) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


def huge_jpeg(small):
    at = small.index(b"\xff\xc0") + 5
    return small[:at] + struct.pack(">HH", 31000, 31000) + small[at + 4 :]


@pytest.mark.parametrize("form", ["png", "jpeg"])
def test_a_scan_past_pillows_own_limit_is_read_and_the_limit_stays(tmp_path, monkeypatch, form):
    Image.new("RGB", (100, 80), "white").save(path := tmp_path / f"scan.{form}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert open_pyramid(path).read(0, (0, 0, 100, 80), 1, [0]).min() == 255
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("form", ["png", "jpeg", "tiff"])
def test_a_tiny_image_that_claims_a_billion_pixels_is_never_decoded(tmp_path, form):
    path, small = tmp_path / f"scan.{form}", io.BytesIO()
    Image.new("RGB", (8, 8)).save(small, form)
    path.write_bytes({"png": huge_png, "jpeg": huge_jpeg, "tiff": bytes}[form](small.getvalue()))
    if form == "tiff":
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages[0].tags[tag].overwrite(31000)
    adata = layouts.annotated(MADE)
    adata.obsm["spatial"] = np.random.default_rng(0).uniform(0, 30000, (30, 2))
    with pytest.raises(BadInputError, match="claims 961,000,000 bytes"):
        read_dataset(adata, ReadOptions(image=str(path)))
