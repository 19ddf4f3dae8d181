import numpy as np
import pytest
import tifffile
from PIL import Image

from littoral.errors import BadInputError
from littoral.readers import ReadOptions, read_dataset
from tests.clients.readers import layouts

MADE = layouts.tissue(16)
COLOURS = np.random.default_rng(0).integers(20, 235, (len(MADE), 3))


def scan():
    """Each spot is a square of its own colour, on a slide that is wider than it is high."""
    pixels = np.full((800, 1000, 3), 255, np.uint8)
    for (x, y), colour in zip(MADE.positions.astype(int), COLOURS, strict=True):
        pixels[y - 58 : y + 58, x - 58 : x + 58] = colour
    return pixels


@pytest.fixture
def folder(tmp_path):
    folder = layouts.write_visium(tmp_path / "s", MADE)
    Image.fromarray(scan()).reduce(2).save(folder / "spatial/tissue_hires_image.png")
    Image.fromarray(scan()).reduce(10).save(folder / "spatial/tissue_lowres_image.png")
    return folder


def assert_shows_each_spot(dataset):
    assert dataset.patches.shape == (len(MADE), 26, 26, 3)
    np.testing.assert_allclose(dataset.patches.mean(axis=(1, 2)), COLOURS, atol=4)
    image = dataset.sections[0].image
    x, y = (MADE.positions * image.scale).astype(int).T
    np.testing.assert_allclose(image.pixels[y, x], COLOURS, atol=4)


def write_pyramid(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(scan(), tile=(128, 128), subifds=1, compression="zlib")
        tiff.write(scan()[::2, ::2], tile=(128, 128), subfiletype=1)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jpg", lambda path: Image.fromarray(scan()).save(path, quality=95)),
        ("a.png", lambda path: Image.fromarray(scan()).convert("RGBA").save(path)),
        ("a.tif", lambda path: tifffile.imwrite(path, scan())),
        ("a.tiff", lambda path: tifffile.imwrite(path, scan().transpose(2, 0, 1) * np.uint16(257), photometric="rgb")),
        ("a.btf", write_pyramid),
    ],
)
def test_patches_are_cut_from_a_full_size_scan(folder, monkeypatch, name, write):
    monkeypatch.setattr("littoral.readers.images.PICTURE_SIDE", 300)
    monkeypatch.setattr("littoral.readers.images.BAND_PIXELS", 50_000)
    write(folder / name)
    assert_shows_each_spot(read_dataset(folder, ReadOptions(image=str(folder / name))))


def test_space_rangers_images_are_used_and_a_damaged_one_blocks_nothing(folder):
    assert_shows_each_spot(read_dataset(folder))
    hires = folder / "spatial/tissue_hires_image.png"
    hires.write_bytes(hires.read_bytes()[:300])
    dataset = read_dataset(folder)
    assert dataset.sections[0].image.scale == 0.1
    assert any("tissue_hires_image.png" in note for note in dataset.notes)


def test_an_anndatas_own_image_is_used():
    adata = layouts.annotated(MADE)
    factors = {"tissue_hires_scalef": 0.5, "spot_diameter_fullres": layouts.SPOT_PIXELS}
    adata.uns["spatial"] = {"s": {"images": {"hires": scan()[::2, ::2] / 255}, "scalefactors": factors}}
    assert_shows_each_spot(read_dataset(adata))


@pytest.mark.parametrize("is_visium", [True, False])
@pytest.mark.parametrize(
    "picture",
    [
        lambda image: image.reduce(3),
        lambda image: image.resize((4000, 3200), Image.Resampling.NEAREST),
        lambda image: image.crop((0, 0, 400, 800)),
        lambda image: image.convert("L"),
    ],
)
def test_an_image_of_the_wrong_size_scale_or_channels_is_refused(folder, picture, is_visium):
    picture(Image.fromarray(scan())).save(folder / "wrong.jpg")
    with pytest.raises(BadInputError, match=r"wrong\.jpg") as caught:
        read_dataset(folder if is_visium else layouts.annotated(MADE), ReadOptions(image=str(folder / "wrong.jpg")))
    assert caught.value.reason == "BAD_IMAGE"


def test_a_resized_scan_is_read_with_its_scale(folder):
    Image.fromarray(scan()).reduce(4).save(folder / "small.png")
    assert_shows_each_spot(read_dataset(folder, ReadOptions(image=str(folder / "small.png"), image_scale=0.25)))


def lopsided(folder):
    """Tissue in one corner of a slide, so that any turn of the picture moves it off the spots."""
    pixels = np.full((2400, 2400, 3), 245, np.uint8)
    pixels[140:640, 130:780] = scan()[140:640, 130:780].clip(0, 220)
    (folder / "spatial/tissue_hires_image.png").unlink()
    return Image.fromarray(pixels)


@pytest.mark.parametrize("turn", list(Image.Transpose)[:5])
def test_a_turned_image_gives_no_histology_and_says_why(folder, turn):
    picture = lopsided(folder).reduce(10)
    picture.save(folder / "spatial/tissue_lowres_image.png")
    assert read_dataset(folder).patches is not None
    picture.transpose(turn).save(folder / "spatial/tissue_lowres_image.png")
    dataset = read_dataset(folder)
    assert dataset.patches is None
    assert any("bare glass" in note for note in dataset.notes)


def test_the_sharp_image_under_the_small_ones_name_gets_its_own_scale(folder):
    (folder / "spatial/tissue_hires_image.png").replace(folder / "spatial/tissue_lowres_image.png")
    assert_shows_each_spot(read_dataset(folder))


def test_one_slides_image_is_not_lent_to_a_section_that_lies_on_it():
    adata = layouts.annotated(MADE)
    adata.obs["sample"], adata.obsm["spatial"][8:] = ["a"] * 8 + ["b"] * 8, MADE.positions[:8]
    adata.uns["spatial"] = {"s": {"images": {"hires": scan()}, "scalefactors": {"tissue_hires_scalef": 1}}}
    assert [section.image for section in read_dataset(adata).sections] == [None, None]


def section_and_image(seed):
    """A grid of spots on a lumpy disc. Two seeds give like outlines, a little apart."""
    rng = np.random.default_rng(seed)
    centre, phase = np.array([2500 + 250 * seed, 2700]), rng.uniform(0, 0.2)

    def is_inside(points):
        offsets = (points - centre) @ [1, 1j]
        return np.abs(offsets) < 1700 + 250 * np.cos(3 * np.angle(offsets) + phase)

    made = layouts.tissue(1600)
    adata = layouts.annotated(made)[is_inside(made.positions)].copy()
    pixels = np.where(is_inside(10.0 * np.indices((600, 600)).T)[..., None], [150, 60, 160], 240).astype(np.uint8)
    factors = {"tissue_lowres_scalef": 0.1, "spot_diameter_fullres": layouts.SPOT_PIXELS}
    adata.uns["spatial"] = {"s": {"images": {"lowres": pixels}, "scalefactors": factors}}
    return adata, pixels


def test_the_image_shows_that_positions_have_y_first():
    adata, _ = section_and_image(0)
    right = read_dataset(adata)
    adata.obsm["spatial"] = adata.obsm["spatial"][:, ::-1].copy()
    swapped = read_dataset(adata)
    np.testing.assert_array_equal(swapped.positions, right.positions)
    np.testing.assert_array_equal(swapped.patches, right.patches)
    assert any("swapped" in note for note in swapped.notes)
    np.testing.assert_array_equal(
        read_dataset(adata, ReadOptions(coordinates="spatial")).positions, adata.obsm["spatial"]
    )


def test_the_next_sections_image_is_refused_and_a_part_of_the_tissue_keeps_its_own(tmp_path):
    adata, _ = section_and_image(0)
    Image.fromarray(section_and_image(1)[1]).save(tmp_path / "next.png")
    with pytest.raises(BadInputError, match="another section"):
        read_dataset(adata, ReadOptions(image=str(tmp_path / "next.png"), image_scale=0.1))
    assert read_dataset(adata[adata.obsm["spatial"][:, 0] < 1800].copy()).patches is not None


def test_real_neighbouring_sections_images_are_told_apart(shared_data):
    folders = sorted((shared_data / "spots/dlpfc").iterdir())
    for folder, other in zip(folders, np.roll(folders, -1), strict=True):
        assert (
            read_dataset(folder, ReadOptions(image=str(folder / "spatial/tissue_lowres_image.png"))).sections[0].image
        )
        with pytest.raises(BadInputError, match="another section"):
            read_dataset(folder, ReadOptions(image=str(other / "spatial/tissue_lowres_image.png")))
