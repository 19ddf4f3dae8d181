"""Counting molecules, beside pandas and a spatial join, and summing Visium HD's bins. MILLIONS lists the sizes."""

import os
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from scipy import sparse

from tests.benchmarks.harness import figure, run_command, run_program, scratch
from tests.clients.readers import instruments, layouts

GENES, FIELD_CELLS, FIELD_MOLECULES, PITCH = 5000, 70, 1_000_000, 12  # a field has 70 × 70 cells
MOST_FOR_PEERS, MOST_AS_TEXT = 30, 10  # millions
READ = """
import sys
from littoral.readers import ReadOptions, read_dataset
from littoral.readers.matrices import blocks
print(int(sum(block.data.sum(dtype=float) for block in blocks(read_dataset(sys.argv[1], ReadOptions({})).counts))))
"""
PANDAS = """
import sys, pandas as pd
from scipy import sparse
columns = ["feature_name", "qv", *{keys}]
path = sys.argv[1]
table = pd.read_parquet(path, columns=columns) if path.endswith("parquet") else pd.read_csv(path, usecols=columns)
table = table[table["qv"] >= 20]
if "cell_id" in table:
    table = table[table["cell_id"] != "UNASSIGNED"]
    rows = table["cell_id"]
else:
    rows = (table["y_location"] // 50).astype(int) * 100_000 + (table["x_location"] // 50).astype(int)
counts = table.groupby([rows, "feature_name"], observed=True).size()
print(sparse.csr_matrix((counts.to_numpy(), tuple(counts.index.codes))).sum())
"""
# The way that sopa and SpatialData aggregate points: geopandas' join.
JOIN = """
import sys, geopandas as gpd, pandas as pd
table = pd.read_csv(sys.argv[1] + "/detected_transcripts.csv", usecols=["global_x", "global_y", "gene"])
outlines = pd.read_parquet(sys.argv[1] + "/cell_boundaries.parquet")["Geometry"]
cells = gpd.GeoSeries.from_wkb(outlines).to_frame("geometry")
points = gpd.GeoDataFrame(table[["gene"]], geometry=gpd.points_from_xy(table["global_x"], table["global_y"]))
print(gpd.sjoin(cells, points).groupby([pd.Grouper(level=0), "gene"]).size().sum())
"""


def fields(millions):
    """As Xenium lists them: field by field, and in no order within one. Each is a table, counts and centres."""
    rng, names = np.random.default_rng(0), pa.array(layouts.tissue(genes=GENES).genes)
    rates, cells = rng.lognormal(0, 1.5, GENES), FIELD_CELLS**2
    genes = rng.choice(GENES, FIELD_MOLECULES, p=rates / rates.sum()).astype(np.int32)
    grid = np.column_stack(np.divmod(np.arange(cells), FIELD_CELLS)) + 0.5
    for at in range(millions):
        centres, owners = (grid + np.multiply(divmod(at, 10), FIELD_CELLS)) * PITCH, rng.integers(0, cells, len(genes))
        x, y = (centres[owners] + rng.uniform(-PITCH / 2, PITCH / 2, (len(genes), 2))).astype(np.float32).T
        reach, quality = np.hypot(x - centres[owners, 0], y - centres[owners, 1]), rng.uniform(17, 40, len(genes))
        ids = pa.array([*(f"BC{at * cells + cell:07d}-1" for cell in range(cells)), "UNASSIGNED"])
        table = {
            "cell_id": ids.take(np.where(reach < 6, owners, cells)),
            "overlaps_nucleus": (reach < 3).view(np.uint8),
        }
        table |= {"feature_name": names.take(genes), "x_location": x, "y_location": y, "z_location": x % 9}
        table["qv"] = quality = quality.astype(np.float32)
        kept = (reach < 6) & (quality >= 20)
        counts = sparse.csr_matrix((np.ones(kept.sum(), np.int32), (owners[kept], genes[kept])), (cells, GENES))
        yield pa.table(table), counts, centres


def write_run(folder, millions):
    counts, centres, writer = [], [], None
    for table, own, places in fields(millions):
        writer = writer or pq.ParquetWriter(folder / "molecules", table.schema)
        writer.write_table(table)
        counts.append(own), centres.append(places)
    writer.close()
    made = layouts.Tissue(
        sparse.vstack(counts, "csr"), layouts.tissue(genes=GENES).genes, None, np.concatenate(centres)
    )
    (folder / "molecules").rename(layouts.write_xenium(folder / "xenium", made) / "transcripts.parquet")
    return folder / "xenium", made


def show(name, run, peer=None):
    assert peer is None or abs(int(peer.stdout) - int(run.stdout)) <= 1e-5 * int(peer.stdout), (peer.stdout, run.stdout)
    figure(f"{name}: CPU, s; peak, GiB", f"{run.cpu_seconds:.1f}; {run.peak_gib:.2f}", "under 4 GiB")
    if peer:
        figure(f"{name}, the peer", f"{peer.cpu_seconds:.1f}; {peer.peak_gib:.2f}", "twice Littoral's CPU")


def python(script, path):
    return run_program(sys.executable, "-c", script, path)


def as_text(folder, run, made):
    table = pq.read_table(run / "transcripts.parquet")
    from pyarrow import csv

    csv.write_csv(table, path := folder / "transcripts.csv", csv.WriteOptions(quoting_style="none"))
    show("CSV, cells", python(READ.format("molecules='cells'"), path), python(PANDAS.format(keys=["cell_id"]), path))
    made = layouts.Tissue(made.counts[:, :12], made.genes[:12], None, made.positions)
    run = layouts.write_merscope(folder / "merscope", made)
    shapes = shapely.to_wkb(shapely.buffer(shapely.points(made.positions), 5.9))
    pd.DataFrame({"EntityID": layouts.merscope_ids(made), "Geometry": shapes}).to_parquet(
        run / "cell_boundaries.parquet"
    )
    genes = pa.array(made.genes).take(np.arange(len(table)) % 12)
    table = pa.table({"global_x": table["x_location"], "global_y": table["y_location"], "gene": genes})
    csv.write_csv(table, run / "detected_transcripts.csv", csv.WriteOptions(quoting_style="none"))
    show("CSV, by outlines", python(READ.format("molecules='cells'"), run), python(JOIN, run))


def visium_hd(folder, side):
    bins = layouts.tissue(side**2, 18_000, 8)
    bins.grid = np.column_stack(np.divmod(np.arange(side**2), side))
    bins.positions = bins.grid[:, ::-1] * 8.0
    layouts.write_hd(folder, bins, 2)
    show(f"{side**2:,} bins of 2 µm, to 10 µm", run_command("upload", folder, "--bin-size", 10))
    centres = np.mgrid[20 : side * 8 : 48, 20 : side * 8 : 48].reshape(2, -1).T
    path = instruments.write_geojson(
        folder / "nuclei.geojson", shapely.buffer(shapely.points(centres), 14, quad_segs=4)
    )
    show(f"the same, to {len(centres):,} cells", run_command("upload", folder, "--segmented", "--nuclei", path))


def main():
    for millions in map(int, os.environ.get("MILLIONS", "10 30 100").split()):
        with scratch() as folder:
            run, made = write_run(folder, millions)
            for name, option, keys in (
                ("cells", "molecules='cells'", ["cell_id"]),
                ("squares", "bin_size=50", ["x_location", "y_location"]),
            ):
                path = run / "transcripts.parquet"
                peer = python(PANDAS.format(keys=keys), path) if millions <= MOST_FOR_PEERS else None
                show(f"{millions} million, {name}", python(READ.format(option), path), peer)
            show(f"{millions} million, the folder uploaded", run_command("upload", run, "--molecules", "cells"))
            if millions <= MOST_AS_TEXT:
                as_text(folder, run, made)
    if side := int(os.environ.get("HD_SIDE", 3350)):
        with scratch() as folder:
            visium_hd(folder, side)
