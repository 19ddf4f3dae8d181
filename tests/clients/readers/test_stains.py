"""The instruments' images come to lie under their cells, and any window of a file is read exactly."""

import io
from functools import partial

import numpy as np
import pytest
import tifffile
from PIL import Image

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.slides.pyramids import open_pyramid
from tests.clients.readers import instruments

MADE = instruments.section(1500)


def read(source, **options):
    return read_dataset(source, ReadOptions(**options))


def brightness(stain, places):
    pixels = np.asarray(Image.open(io.BytesIO(np.asarray(stain.jpeg).tobytes()))).max(axis=2).astype(float)
    shares = (places - stain.box[:2]) / np.subtract(stain.box[2:], stain.box[:2])
    return pixels[tuple((shares.clip(0, 0.999)[:, ::-1] * pixels.shape).astype(int).T)]


def assert_under(dataset, stain, sign=1):
    """A nucleus's edge is 3.5 µm from its centre, so this holds only within about a micrometre."""
    for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]) / dataset.sections[0].microns_per_unit:
        inside, outside = (brightness(stain, dataset.positions + reach * way) for reach in (2.3, 5))
        assert (sign * (inside - outside)).min() > 45


def xenium(folder, made):
    return instruments.add_xenium_images(instruments.write_xenium(folder, made), made)


@pytest.mark.parametrize(
    "write",
    [
        xenium,
        instruments.write_merscope,
        *(
            partial(instruments.write_cosmx, local_runs_down=down, is_flipped=flip)
            for down in (1, 0)
            for flip in (1, 0)
        ),
    ],
)
def test_nuclei_lie_under_their_cells(tmp_path, write):
    dataset = read(write(tmp_path / "s", MADE))
    assert_under(dataset, dataset.sections[0].stains[0])


def test_cosmxs_raw_channels_are_read_on_request(tmp_path):
    (raw := instruments.write_cosmx(tmp_path / "s", MADE) / "Morphology2D").mkdir()
    for path in (tmp_path / "s/CellComposite").iterdir():
        channels = np.zeros((5, instruments.FIELD, instruments.FIELD), np.uint16)
        channels[4] = np.asarray(Image.open(path))[..., 2]
        tifffile.imwrite(raw / f"run_C902_P99_N99_{path.stem[-4:]}.TIF", channels, compression="lzw")
    assert [stain.name for stain in read(tmp_path / "s").sections[0].stains] == ["composite"]
    dataset = read(tmp_path / "s", stains="morphology")
    assert_under(dataset, dataset.sections[0].stains[0])


def test_xeniums_channels_and_aligned_h_and_e(tmp_path):
    dataset = read(folder := xenium(tmp_path / "s", MADE))
    morphology, h_and_e = dataset.sections[0].stains
    assert morphology.key == "DAPI (blue), ATP1A1 (green)"
    assert_under(dataset, h_and_e, -1)
    assert [stain.key for stain in read(folder, stains="atp1a1").sections[0].stains] == ["ATP1A1 (white)"]
    assert not read(folder, skip_images=True).sections[0].stains
    with pytest.raises(BadInputError, match=r"morphology \(DAPI, ATP1A1\), H&E"):
        read(folder, stains="CD3")
    for side in (100, 300):  # from the pyramid's smaller levels
        assert_under(dataset, dataset.sections[0].originals.stain("DAPI", np.array([0, 0, 200, 100.0]), 2 * side))


def test_the_users_image_needs_a_sound_alignment(tmp_path):
    folder = xenium(tmp_path / "s", MADE)
    scan = (folder / "run_he_image.ome.tif").rename(tmp_path / "scan.tif")
    matrix = (folder / "run_he_imagealignment.csv").rename(tmp_path / "matrix.csv")
    dataset = read(folder, image=str(scan), alignment=str(matrix))
    assert_under(dataset, dataset.sections[0].stains[0], -1)
    for text, message in (("1,0,9e4\n0,1,0\n0,0,1", "0% of the cells"), ("1,2\n3,4", "no alignment")):
        matrix.write_text(text)
        with pytest.raises(BadInputError, match=message):
            read(folder, image=str(scan), alignment=str(matrix))


def test_a_bad_image_in_the_folder_blocks_nothing(tmp_path):
    folder = xenium(tmp_path / "s", MADE)
    (folder / "run_he_imagealignment.csv").unlink()
    path = folder / "morphology_focus/morphology_focus_0000.ome.tif"
    path.write_bytes(path.read_bytes()[:3000])
    dataset = read(folder)
    assert len(dataset.rows) == len(MADE.centres) and not dataset.sections[0].stains
    assert sum(note.startswith("Read without") for note in dataset.notes) == 2


@pytest.mark.parametrize(
    "layout",
    [
        {"tile": (32, 48), "compression": "zlib"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"rowsperstrip": 7, "byteorder": ">"},
        {},
    ],
)
@pytest.mark.parametrize("axes", ["YXS", "SYX", "CYX", "ZCYX"])
def test_any_window_of_a_tiff(tmp_path, layout, axes):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 60_000, (101, 131, 3), np.uint16)
    stored = pixels if axes == "YXS" else np.moveaxis(pixels, 2, 0)
    stored = np.stack([0 * stored, stored, 0 * stored]) if axes == "ZCYX" else stored
    kind = {
        "photometric": "rgb" if "S" in axes else "minisblack",
        "planarconfig": "separate" if axes == "SYX" else None,
    }
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stored, metadata={"axes": axes}, **kind, **layout)
    pyramid = open_pyramid(path)
    for stride, channels in ((1, [0, 1, 2]), (2, [2]), (5, [0, 2]), (40, [1])):
        (left, right), (top, bottom) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (131, 101))
        expected = pixels[top:bottom:stride, left:right:stride, channels]
        np.testing.assert_array_equal(pyramid.read(0, (left, top, right, bottom), stride, channels), expected)


def test_spatialdatas_turned_images_lie_under_their_cells(shared_data):
    dataset = read(shared_data / "molecules/breast_xenium.zarr")
    stains, everywhere = (
        {each.name: each for each in dataset.sections[0].stains},
        np.random.default_rng(0).random((3000, 2)),
    )
    everywhere = [1525, 2755] + everywhere * [180, 150]
    nuclear = brightness(stains["morphology_focus"], everywhere)
    assert np.corrcoef(nuclear, brightness(stains["he_image"], everywhere))[0, 1] < -0.6
    assert brightness(stains["morphology_focus"], dataset.positions).mean() > 2 * nuclear.mean()
