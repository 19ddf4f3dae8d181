"""Nuclei against real ones, and the memory that a large slide takes. SLIDE_GB sets the slide's size."""

import os
import shutil

import numpy as np
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree

from littoral.readers import ReadOptions, read_dataset
from littoral.readers.images import scan_files
from littoral.readers.slides.nuclei import nuclei_of
from littoral.readers.spatialdata import read_shapes
from littoral.store.dataset import Section
from tests.benchmarks.harness import DATA, figure, run_command, scratch
from tests.clients.readers import instruments, layouts

CULTURE_MICRONS = 0.65  # assumed: the file states no pixel size
TILE = 1024


def real_nuclei():
    """Those found and the true ones, in µm."""
    store, cases = DATA / "molecules/breast_xenium.zarr", {}
    data, true = read_dataset(store), read_shapes(store / "shapes/nucleus_boundaries")[["x", "y"]].to_numpy()
    for name, stain in (("breast H&E", "he_image"), ("breast DAPI", "morphology_focus")):
        found = nuclei_of(data.sections[0], "xenium", data.positions, ReadOptions(nuclei="image", stains=stain))
        cases[name] = found.centres, true[found.seen.holds(true)]
    mask = tifffile.imread(DATA / "molecules/nuclei/mask.tif")
    true = (np.array(ndimage.center_of_mass(mask, mask, np.unique(mask)[1:]))[:, ::-1] + 0.5) * CULTURE_MICRONS
    section = Section(
        "culture", 1, originals=scan_files(DATA / "molecules/nuclei/fluorescence.tif", 1 / CULTURE_MICRONS)
    )
    cases["cultured cells"] = nuclei_of(section, "", true, ReadOptions(nuclei="image")).centres, true
    return cases


def matched(found, true, reach=5):
    """Pairs of which each is the other's nearest."""
    distances, nearest = KDTree(true).query(found)
    return int(((KDTree(found).query(true)[1][nearest] == np.arange(len(found))) & (distances < reach)).sum())


def write_slide(path, side, tile, levels):
    """One tile repeated, and encoded once, so that a slide of any size is quick to write."""
    import imagecodecs

    with tifffile.TiffWriter(path, bigtiff=True, ome=False) as tiff:
        for level in range(levels + 1):
            own = np.tile(tile[:: 2**level, :: 2**level], (2**level, 2**level, 1)[: tile.ndim])
            count, content = (-(-(side >> level) // TILE)) ** 2, imagecodecs.zlib_encode(own)
            tiff.write(
                iter([content] * count),
                shape=(side >> level, side >> level, *tile.shape[2:]),
                dtype=tile.dtype,
                tile=(TILE, TILE),
                compression="zlib",
                metadata=None,
                **({"subfiletype": 1} if level else {"subifds": levels}),
            )


def spread(cells, microns):
    made = layouts.tissue(cells)
    made.positions = np.random.default_rng(0).uniform(0, microns, (cells, 2))
    return made


def show(name, run):
    figure(f"{name}: CPU, s", run.cpu_seconds)
    figure(f"{name}: peak, GiB", run.peak_gib, "under 2")


def main():
    for name, (found, true) in real_nuclei().items():
        figure(f"{name}: found, true, matched within 5 µm", f"{len(found)}, {len(true)}, {matched(found, true)}", "20%")
    size = float(os.environ.get("SLIDE_GB", 20)) * 1e9
    centres, side = np.random.default_rng(0).uniform(0, TILE, (300, 2)), int(np.sqrt(size / 2))
    tile = instruments.dapi(centres, (TILE, TILE), 0.2125)
    with scratch() as folder:
        run = layouts.write_xenium(folder / "xenium", spread(100_000, side * 0.2125))
        write_slide(run / "morphology_focus.ome.tif", side, tile, 6)
        show("Xenium's pyramid, uploaded", run_command("upload", run))
        show(
            "a crop of it, plotted", run_command("plot", run, "--crop", "900,900,1300,1300", "--out", folder / "a.png")
        )
        run = layouts.write_merscope(folder / "merscope", spread(100_000, side / 10))
        (run / "images").mkdir()
        (run / "images/micron_to_mosaic_pixel_transform.csv").write_text("10 0 0\n0 10 0\n0 0 1\n")
        # A file with holes, which takes no room on the disk.
        tifffile.memmap(run / "images/mosaic_DAPI_z3.tif", shape=(side, side), dtype=np.uint16)[:TILE, :TILE] = tile
        show("MERSCOPE's mosaic, without a pyramid, uploaded", run_command("upload", run))
        shutil.rmtree(run)

        spots, side = layouts.tissue(4900), int(np.sqrt(size / 3))
        spots.positions = spots.positions / layouts.PIXELS_PER_MICRON / 0.11
        run = layouts.write_visium(folder / "visium", spots)
        layouts.write_scale_factors(run / "spatial/scalefactors_json.json", spot_diameter_fullres=500)
        write_slide(folder / "scan.tif", side, instruments.h_and_e(centres[:60], (TILE, TILE), 0.11), 5)
        options = ("--image", folder / "scan.tif", "--image-scale", 1, "--nuclei", "image")
        show("an H&E under 4,900 spots, with its nuclei counted", run_command("upload", run, *options))
