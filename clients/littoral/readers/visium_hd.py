"""Visium HD: Space Ranger's bins and cells, and its bins summed into larger ones or around nuclei."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from littoral.errors import BadInputError
from littoral.readers import tenx
from littoral.readers.assemble import Draft, assemble, join, outlines, polygon_outlines
from littoral.readers.cohort import as_sample
from littoral.readers.files import Bundle, entries, open_bytes, reading, some
from littoral.readers.images import named_scan, scan_files, with_images
from littoral.readers.molecules.tally import Tally, in_place
from littoral.readers.options import FROM_IMAGE, ReadOptions
from littoral.readers.tables import read_parquet
from littoral.readers.visium import FILTERED, RAW, read_space_ranger, scale_factors, scans_in
from littoral.store.dataset import Array, Dataset, Section
from littoral.store.pixels import square, transformed

CELLS = ("filtered_feature_cell_matrix.h5", "filtered_feature_cell_matrix")
RAW_CELLS = ("raw_feature_cell_matrix.h5", "raw_feature_cell_matrix")
DEFAULT_BIN, FINEST_BIN = 8, 2
USUAL_EXPANSION = 4.0  # µm
BLOCK_BINS, MOST_GRID_SIDE = 1 << 17, 8000


def hd_bins(folder: Path) -> dict[int, Path]:
    """The bin sizes in µm of a Visium HD run, given the run's folder or its `binned_outputs`."""
    listed = entries(folder / "binned_outputs") or entries(folder)
    return {int(match[1]): path for path in listed if (match := re.fullmatch(r"square_(\d+)um", path.name))}


def read_hd(folder: Path, options: ReadOptions) -> Dataset:
    bins, segmented = hd_bins(folder), Bundle(folder / "segmented_outputs")
    forms = [f"{size} µm bins" for size in bins] + (["segmented cells"] if segmented.find(*CELLS) else [])
    offer = f"This run has {', '.join(forms)}; choose with --bin-size, which takes any multiple, or --segmented."
    if options.segmented and options.nuclei:
        if FINEST_BIN not in bins:
            raise BadInputError(
                "NO_SUCH_BIN", f"Cells are summed from {FINEST_BIN} µm bins, which {folder} lacks. {offer}"
            )
        dataset, chosen = _around_nuclei(Bundle(bins[FINEST_BIN]), options), f"the {FINEST_BIN} µm bins, as cells"
    elif options.segmented or not (bins or options.bin_size):
        dataset, chosen = read_hd_cells(segmented, options), "the segmented cells"
    else:
        size = options.bin_size or min(bins, key=lambda each: (abs(np.log(each / DEFAULT_BIN)), -each))
        if not (part := max((each for each in bins if size % each == 0), default=0)):
            raise BadInputError("NO_SUCH_BIN", f"{folder} has no {size:g} µm bins, or any that add up to them. {offer}")
        if part == size:
            dataset, chosen = read_space_ranger(Bundle(bins[part]), options.without("bin_size")), f"the {part} µm bins"
        else:
            dataset = _larger_bins(Bundle(bins[part]), part, int(size), options)
            chosen = f"the {part} µm bins, summed to {size:g} µm"
    name = Bundle(folder.resolve().parent if folder.resolve().name == "binned_outputs" else folder).name
    return replace(as_sample(dataset, name), platform="visium_hd", notes=(f"Read {chosen}. {offer}", *dataset.notes))


def read_hd_cells(bundle: Bundle, options: ReadOptions) -> Dataset:
    """Segmented output has no positions file: a cell is at the centroid of its outline."""
    import shapely

    from littoral.readers.slides.nuclei import compact_outline

    matrix = bundle.need("the segmented cells' matrix", *(RAW_CELLS if options.raw else CELLS))
    draft = tenx.read_counts(matrix, "visium_hd")
    path = bundle.need("the cells' outlines", "cell_segmentations.geojson")
    with reading(path, "GeoJSON with a cell_id for each polygon"), open_bytes(path) as file:
        features = json.load(file, object_hook=compact_outline)["features"]
        ids = [feature["properties"]["cell_id"] for feature in features]
        rings = [feature["geometry"] for feature in features]
        table = pd.DataFrame(
            {"ring": np.arange(len(rings))},
            index=[f"cellid_{int(each):09d}-1" if str(each).isdigit() else each for each in ids],
        )
        rings = [rings[at] for at in join(draft.rows.index, table, matrix, path)["ring"]]
        owners, vertices = np.repeat(np.arange(len(rings)), list(map(len, rings))), np.concatenate(rings)[:, :2]
        centres = shapely.centroid(shapely.polygons(shapely.linearrings(vertices, indices=owners)))
        draft.positions = np.column_stack([shapely.get_x(centres), shapely.get_y(centres)])
        draft.boundaries = outlines(owners, vertices, len(rings))
    draft.section = Section(bundle.name, scale_factors(bundle, draft.notes).get("microns_per_pixel"))
    return _finished(draft, bundle, options.without("segmented"))


def _finished(draft: Draft, bundle: Bundle, options: ReadOptions) -> Dataset:
    dataset = assemble(draft, options.without("raw", "image"))
    return with_images(dataset, {bundle.name: scans_in(scale_factors(bundle, []), bundle)}, options)


@dataclass(frozen=True)
class Bins:
    """A matrix's bins. Ten million are usual, so their barcodes are dropped once they are placed."""

    draft: Draft
    grid: Array  # column and row
    in_tissue: Array
    frame: Array  # 3 × 3, from the grid to pixels

    def summed(self, owners: Array, rows: pd.DataFrame) -> Draft:
        """`owners` gives each bin's place among the new rows, or -1."""
        tally, counts = Tally(), self.draft.counts
        for start in range(0, len(owners), BLOCK_BINS):
            block = counts[start : start + BLOCK_BINS]
            own = np.repeat(owners[start : start + BLOCK_BINS], np.diff(block.indptr))
            tally.add(own[own >= 0], block.indices[own >= 0], block.data[own >= 0])
        rows = rows.assign(bins=np.bincount(owners[owners >= 0], minlength=len(rows)))
        return replace(self.draft, counts=in_place(*tally.finish(counts.shape[1]), len(rows)), rows=rows)


def _read_bins(bundle: Bundle, size: int, options: ReadOptions) -> Bins:
    draft = tenx.read_counts(bundle.need("a count matrix", *(RAW if options.raw else FILTERED + RAW)), "visium_hd")
    barcodes, draft.rows = pa.array(draft.rows.index.to_numpy(object), pa.string()), pd.DataFrame()
    path = bundle.need("the bins' positions", "tissue_positions.parquet")
    with reading(path, "Space Ranger's positions of bins"):
        rows = pc.index_in(barcodes, read_parquet(path, ["barcode"])["barcode"].cast(pa.string()))
        if rows.null_count or len(barcodes) != draft.counts.shape[0]:
            raise BadInputError(
                "MISMATCHED_FILES",
                f"{path} has no row for {rows.null_count:,} of the bins in {draft.source} "
                f"({some(barcodes.filter(rows.is_null())[:9].to_pylist())}). Use the files of one run, whole.",
            )

        def column(name: str, kind: str) -> Array:
            return np.asarray(read_parquet(path, [name])[name].take(rows).cast(kind).to_numpy())

        grid = np.column_stack([column(f"array_{axis}", "int32") for axis in ("col", "row")])
        probes = slice(None, None, 1 + len(grid) // 100_000)
        pixels = np.column_stack([column(f"pxl_{axis}_in_fullres", "float64")[probes] for axis in ("col", "row")])
        fitted, _, rank, _ = np.linalg.lstsq(np.c_[grid[probes], np.ones(len(pixels))], pixels)
        if rank < 3 or not np.isfinite(fitted).all() or not 0 <= grid.min() <= grid.max() < MOST_GRID_SIDE:
            raise ValueError("its bins form no grid")
        in_tissue = column("in_tissue", "bool") | ("filtered" in str(draft.origin))
    microns = options.microns_per_unit or size / float(np.sqrt(abs(np.linalg.det(fitted[:2]))))
    draft.section = Section(bundle.name, microns)
    return Bins(draft, grid, in_tissue, square(fitted.T))


def _larger_bins(bundle: Bundle, part: int, size: int, options: ReadOptions) -> Dataset:
    bins, factor = _read_bins(bundle, part, options), size // part
    owners, keys = pd.factorize(bins.grid[:, 1] // factor * MOST_GRID_SIDE + bins.grid[:, 0] // factor, sort=True)
    row, column = np.divmod(keys, MOST_GRID_SIDE)
    ids = [f"s_{size:03d}um_{y:05d}_{x:05d}-1" for y, x in zip(row.tolist(), column.tolist(), strict=True)]
    own = {"array_row": row, "array_col": column, "in_tissue": np.bincount(owners, bins.in_tissue) > 0}
    draft = bins.summed(owners, pd.DataFrame(own, ids))
    draft.positions = transformed(np.column_stack([column, row]) * factor + (factor - 1) / 2, bins.frame[:2])
    draft.section = replace(draft.section, spot_diameter=factor * float(np.sqrt(abs(np.linalg.det(bins.frame)))))
    return _finished(draft, bundle, options.without("bin_size"))


def _around_nuclei(bundle: Bundle, options: ReadOptions) -> Dataset:
    """A bin goes to the nucleus over it, or else to the nearest within the expansion."""
    from scipy.ndimage import distance_transform_edt

    from littoral.readers.molecules.locating import Locator
    from littoral.readers.slides.nuclei import nuclei_of

    bins = _read_bins(bundle, FINEST_BIN, options)
    section, pixels = bins.draft.section, transformed(bins.grid, bins.frame[:2])
    if options.nuclei == FROM_IMAGE and options.image:
        scan = named_scan(options, scans_in(scale_factors(bundle, []), bundle))
        section = replace(section, originals=scan_files(scan.source, scan.scale))
    nuclei = nuclei_of(section, "visium_hd", pixels[:: 1 + len(pixels) // 500_000], options)
    shapes, corner = nuclei.outlines(), bins.grid.min(axis=0)
    x, y = (bins.grid - corner).T
    labels = np.full((y.max() + 1, x.max() + 1), -1, np.int32)
    labels[y, x] = Locator(shapes)(*pixels.T)
    # A nucleus may be too small to hold a bin's centre.
    seeds = np.rint(transformed(nuclei.centres, np.linalg.inv(bins.frame)[:2]) - corner).astype(int)
    seeded = np.flatnonzero(((seeds >= 0) & (seeds < labels.shape[::-1])).all(axis=1))
    seeded = seeded[labels[seeds[seeded, 1], seeds[seeded, 0]] < 0]
    labels[seeds[seeded, 1], seeds[seeded, 0]] = seeded
    near_y, near_x = distance_transform_edt(labels < 0, return_distances=False, return_indices=True)[:, y, x]
    reach = USUAL_EXPANSION if options.expansion is None else options.expansion
    owners = np.where(np.hypot(near_x - x, near_y - y) * FINEST_BIN <= reach, labels[near_y, near_x], -1)
    if (labels < 0).all() or not len(kept := np.flatnonzero(np.bincount(owners[owners >= 0]))):
        raise BadInputError("BAD_NUCLEI", f"No nucleus lies over a bin of {bundle.folder}. Use this section's nuclei.")
    places = np.full(len(shapes) + 1, -1)
    places[kept] = np.arange(len(kept))
    draft = bins.summed(places[owners], pd.DataFrame(index=nuclei.ids[kept]))
    draft.rows["cell_area"] = draft.rows["bins"] * float(FINEST_BIN**2)
    draft.positions, draft.boundaries = (
        nuclei.centres[kept],
        polygon_outlines(np.arange(len(kept)), shapes[kept], len(kept)),
    )
    draft.notes.append(
        f"{len(shapes):,} nuclei were {nuclei.origin}. Each cell has its nucleus's outline, and the bins within "
        f"{reach:g} µm of it: {(owners >= 0).mean():.0%} of all bins."
    )
    aside = {"bins in no cell": int((owners < 0).sum()), "nuclei over no bin": len(shapes) - len(kept)}
    draft.set_aside = {kind: count for kind, count in aside.items() if count}
    return _finished(draft, bundle, options.without("segmented", "nuclei", "expansion"))
