"""One made-up section with its molecules and stains, written as each imaging instrument would write it."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
import tifffile
from PIL import Image
from scipy import ndimage, sparse

from tests.clients.readers import layouts

GENES = ["NEGR1", "NKX2-1", "HLA-A", "Tuba1a/b/c", *(f"G{at}" for at in range(8))]
CELL_RADIUS, NUCLEUS_RADIUS, PITCH = 7, 3.5, 20
COSMX_PIXEL, FIELD = 0.5, 200


@dataclass
class Section:
    centres: np.ndarray  # µm
    molecules: pd.DataFrame  # x, y, gene, qv, cell (or -1) and nuclear

    def counts(self, chosen=True):
        """Cells × genes, by pandas alone."""
        kept = self.molecules[chosen & (self.molecules["cell"] >= 0)]
        table = pd.crosstab(kept["cell"], kept["gene"])
        return table.reindex(range(len(self.centres)), columns=GENES, fill_value=0).to_numpy()

    def tissue(self, chosen=True, scale=1):
        return layouts.Tissue(sparse.csr_matrix(self.counts(chosen)), GENES, None, self.centres * scale)

    def rings(self, radius=CELL_RADIUS):
        return shapely.buffer(shapely.points(self.centres), radius, quad_segs=4)


def section(molecules=6000, seed=0):
    """Cells on a jittered grid of 200 × 100 µm, with a gap that tells its mirror images apart."""
    rng = np.random.default_rng(seed)
    grid = np.array([(x, y) for x in range(10) for y in range(5) if y < 2 or x % 5 < 1])
    made = Section((grid + 0.5) * PITCH + rng.uniform(-2, 2, grid.shape), None)
    places = rng.uniform(0, [200, 100], (molecules, 2)).round(3)
    table = pd.DataFrame(places, columns=["x", "y"]).assign(cell=-1, nuclear=False)
    for at, (cell, nucleus) in enumerate(zip(made.rings(), made.rings(NUCLEUS_RADIUS), strict=True)):
        table.loc[shapely.contains_xy(cell, places), "cell"] = at
        table.loc[shapely.contains_xy(nucleus, places), "nuclear"] = True
    table["gene"] = rng.choice([*GENES, "Blank-1"], molecules)
    made.molecules = table.assign(qv=rng.choice([12.5, 19.999, 20, 40], molecules))
    return made


def stained(centres, size, microns, radius=NUCLEUS_RADIUS):
    """From 0 to 1 within soft discs. `centres` are in pixels."""
    seeds = np.ones(size[::-1], bool)
    seeds[tuple(centres[((centres >= 0) & (centres < size)).all(axis=1)].astype(int).T[::-1])] = False
    return ndimage.gaussian_filter(1.0 * (ndimage.distance_transform_edt(seeds) * microns < radius), 0.5 / microns)


def dapi(centres, size, microns):
    return (200 + 3000 * stained(centres, size, microns)).astype(np.uint16)


def h_and_e(centres, size, microns):
    nuclei = stained(centres, size, microns)[..., None]
    return ((1 - nuclei) * [230, 170, 215] + nuclei * [80, 50, 140]).astype(np.uint8)


def write_pyramid(path, pixels, levels=2, **options):
    options = {"tile": (64, 64), "compression": "zlib", "photometric": "rgb" if pixels.ndim == 3 else None} | options
    description = options.pop("description", None)
    with tifffile.TiffWriter(path, ome=False) as tiff:
        tiff.write(pixels, subifds=levels, description=description, metadata=None, **options)
        for level in range(1, levels + 1):
            blurred = ndimage.uniform_filter(pixels, 2**level, origin=-1, axes=(0, 1))
            tiff.write(blurred[:: 2**level, :: 2**level], subfiletype=1, metadata=None, **options)


def write_xenium(folder, made, suffix=".parquet"):
    tissue = made.tissue(made.molecules["qv"] >= 20)
    layouts.write_xenium(folder, tissue)
    (folder / "experiment.xenium").write_text(json.dumps({"pixel_size": 0.25}))
    vertices, owners = shapely.get_coordinates(made.rings(), return_index=True)
    ids = np.array([*tissue.barcodes, "UNASSIGNED"])
    outlines = pd.DataFrame(vertices, columns=["vertex_x", "vertex_y"]).assign(cell_id=ids[owners])
    outlines.to_parquet(folder / "cell_boundaries.parquet")
    own = made.molecules
    table = pd.DataFrame({"cell_id": ids[own["cell"]], "overlaps_nucleus": own["nuclear"].astype(np.uint8)})
    table = table.assign(feature_name=own["gene"], x_location=own["x"], y_location=own["y"], qv=own["qv"])
    if suffix == ".parquet":  # early versions write bytes
        table["feature_name"] = table["feature_name"].str.encode("ascii")
        table.to_parquet(folder / "transcripts.parquet", row_group_size=1000)
    else:
        table.to_csv(folder / f"transcripts{suffix}", index=False)
    return folder


def add_xenium_images(folder, made):
    """Two channels in files of their own, and an H&E that was scanned on its side."""
    (folder / "morphology_focus").mkdir()
    header = '<OME xmlns="x"><Image><Pixels><Channel Name="DAPI"/><Channel Name="ATP1A1"/></Pixels></Image></OME>'
    nuclei = dapi(made.centres / 0.25, (800, 400), 0.25)
    for at, pixels in enumerate([nuclei, np.full_like(nuclei, 1) + np.eye(400, 800, dtype=np.uint16)]):
        write_pyramid(folder / f"morphology_focus/morphology_focus_000{at}.ome.tif", pixels, description=header)
    alignment = np.array([[0, 2, -40], [-2, 0, 420], [0, 0, 1]])
    places = np.c_[made.centres / 0.25, np.ones(len(made.centres))] @ np.linalg.inv(alignment)[:2].T
    write_pyramid(folder / "run_he_image.ome.tif", h_and_e(places, (220, 440), 0.5))
    np.savetxt(folder / "run_he_imagealignment.csv", alignment, delimiter=",")
    return folder


def write_merscope(folder, made, with_ids=False):
    tissue = made.tissue()
    layouts.write_merscope(folder, tissue)
    ids, own = np.array([*layouts.merscope_ids(tissue), "-1"]), made.molecules
    outlines = {"EntityID": ids[:-1].astype(np.int64), "Geometry": shapely.to_wkb(made.rings()), "ZIndex": 0}
    pd.DataFrame(outlines).to_parquet(folder / "cell_boundaries.parquet")
    table = pd.DataFrame({"global_x": own["x"], "global_y": own["y"], "x": 1.0, "y": 2.0, "gene": own["gene"]})
    table.assign(**{"cell_id": ids[own["cell"]]} if with_ids else {}).to_csv(folder / "detected_transcripts.csv")
    (folder / "images").mkdir()
    (folder / "images/micron_to_mosaic_pixel_transform.csv").write_text("4 0 40\n0 4 20\n0 0 1\n")
    nuclei = dapi(made.centres * 4 + [40, 20], (900, 450), 0.25)
    for plane in range(3):
        tifffile.imwrite(folder / f"images/mosaic_DAPI_z{plane}.tif", nuclei * (plane == 1), byteorder=">")
    return folder


def write_cosmx(folder, made, local_runs_down=True, is_flipped=None):
    """Two fields side by side. Global y runs up the image, unless an export has flipped it."""
    folder.mkdir()
    is_flipped = not local_runs_down if is_flipped is None else is_flipped
    pixels = made.centres / COSMX_PIXEL
    fields = (pixels[:, 0] // FIELD).astype(int) + 1
    numbers = pd.Series(fields).groupby(fields).cumcount().to_numpy() + 1
    local = np.c_[pixels[:, 0] % FIELD, FIELD - pixels[:, 1] if local_runs_down else pixels[:, 1]]
    labels = [f"{field},{number}" for field, number in zip(fields, numbers, strict=True)]
    layouts.write_dense(folder / "run_exprMat_file.csv", ["fov", "cell_ID", *GENES], labels, made.tissue().counts)
    places = dict(
        zip(
            [f"Center{x}_{frame}_px" for frame in ("local", "global") for x in "XY"],
            np.c_[local, pixels].T,
            strict=True,
        )
    )
    cells = pd.DataFrame({"fov": fields, "cell_ID": numbers, **places, "Area": 4.0, "Area.um2": 1.0})
    cells.to_csv(folder / "run_metadata_file.csv", index=False)
    own = made.molecules
    table = {"fov": np.append(fields, 1)[own["cell"]], "cell_ID": np.append(numbers, 0)[own["cell"]], "cell": "c_1"}
    table |= {"x_local_px": 1, "y_local_px": 2, "x_global_px": own["x"] * 2, "y_global_px": own["y"] * 2}
    table |= {"target": own["gene"], "CellComp": np.where(own["nuclear"], "Nuclear", "Cytoplasm")}
    pd.DataFrame(table).to_csv(folder / "run_tx_file.csv.gz", index=False)
    (folder / "CellComposite").mkdir()
    for field in (1, 2):
        nuclei = stained(local[fields == field], (FIELD, FIELD), COSMX_PIXEL)[:: -1 if is_flipped else 1]
        Image.fromarray((nuclei[..., None] * [200, 200, 255]).astype(np.uint8)).save(
            folder / f"CellComposite/CellComposite_F{field:03d}.jpg"
        )
    return folder


def write_hd(folder, made, frame):
    """The molecules in 2 µm bins. `frame` maps µm to the scan's pixels. Returns each molecule's column and row."""
    own = made.molecules[made.molecules["gene"] != "Blank-1"]
    grid = (own[["x", "y"]].to_numpy() // 2).astype(int)
    everywhere = np.array([(row, column) for row in range(50) for column in range(100)])
    parts = np.ones(len(own), np.int32), (grid[:, 1] * 100 + grid[:, 0], own["gene"].map(GENES.index))
    positions = np.c_[everywhere[:, ::-1] * 2 + 1, np.ones(5000)] @ frame.T
    layouts.write_hd(
        folder, layouts.Tissue(sparse.csr_matrix(parts, (5000, len(GENES))), GENES, everywhere, positions), 2
    )
    return own.assign(column=grid[:, 0], row=grid[:, 1])


def write_geojson(path, shapes, **properties):
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {k: v[at] for k, v in properties.items()},
        }
        for at, shape in enumerate(shapes)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)
