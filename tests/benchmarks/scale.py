"""Whole commands on 100,000 and 1,000,000 rows, beside the fastest peer and release 0.2.0."""

import shutil

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import littoral
from littoral_models.numerics.arrays import blocks
from littoral_models.simulation.spots import SpotDesign, simulate_spots
from tests.benchmarks.cases import BREAST, read_cells, usual_markers
from tests.benchmarks.cells_cases import thin
from tests.benchmarks.harness import DATA, figure, run_command, run_peer, run_released, score, scratch

RARE_STATE, RARE_ABUNDANCE = "Plasmablasts", 0.035
TILED = DATA / "deconvolution/breast_8_states"


def write_spots(folder, count):
    """Distinct spots of about 2,000 counts from half of a tumour's cells; the other half is the reference."""
    reference, mixed = read_cells(DATA, *BREAST)[0].split(np.random.default_rng(8))
    abundance = tuple(RARE_ABUNDANCE if state == RARE_STATE else 1.0 for state in mixed.states)
    spots = simulate_spots(mixed, SpotDesign(spots=count, depth=2000, abundance=abundance), seed=8)
    ids, genes = pd.Index([f"spot_{row}" for row in range(count)]), pd.DataFrame(index=list(spots.genes))
    ad.AnnData(None, pd.DataFrame(index=ids), genes, obsm={"spatial": spots.positions}).write_h5ad(
        folder / "spots.h5ad"
    )
    with h5py.File(folder / "spots.h5ad", "a") as file:
        for rows, block in blocks(spots.counts):
            if rows.start:
                ad.io.sparse_dataset(file["X"]).append(block)
            else:
                ad.io.write_elem(file, "X", block, dataset_kwargs={"indptr_dtype": np.int64, "chunks": (1 << 16,)})
    labelled = reference.codes >= 0
    labels = pd.DataFrame({"cell_type": np.array(reference.states)[reference.codes[labelled]]}).rename(index=str)
    ad.AnnData(sparse.csr_matrix(reference.counts[labelled]), labels, genes).write_h5ad(folder / "cells.h5ad")
    markers = {state: pd.Series(listed) for state, listed in usual_markers(reference).items()}
    pd.DataFrame(markers).to_csv(folder / "markers.csv", index=False)
    spots.truth.set_axis(ids).to_csv(folder / "truth.csv")


def write_tiles(folder):
    """The case of ../shared/peers: breast_8_states 63 times over, each copy thinned to half its depth."""
    rng, spots = np.random.default_rng(0), ad.read_h5ad(TILED / "spots.h5ad")
    counts, places = sparse.csr_matrix(spots.X, dtype=np.float32), np.asarray(spots.obsm["spatial"], float)
    step = np.ptp(places, axis=0) + np.diff(np.unique(places[:, 0])).min()
    positions = np.vstack([places + step * divmod(copy, 8) for copy in range(63)])
    ids = pd.Index([f"spot_{row}" for row in range(len(positions))])
    tiles = sparse.vstack([thin(counts, 0.5, rng) for _ in range(63)], format="csr")
    ad.AnnData(tiles, pd.DataFrame(index=ids), spots.var, obsm={"spatial": positions}).write_h5ad(folder / "spots.h5ad")
    truth = pd.read_csv(TILED / "truth.csv", index_col=0).loc[spots.obs_names]
    pd.concat([truth] * 63).set_axis(ids).to_csv(folder / "truth.csv")
    cells = ad.read_h5ad(DATA / "single_cells/breast_tnbc.h5ad")
    cells[cells.obs["cell_type"].isin(truth.columns)].write_h5ad(folder / "cells.h5ad")
    shutil.copyfile(TILED / "markers.csv", folder / "markers.csv")


def deconvolve(name, folder, run, target=""):
    with scratch() as out:
        done = run(
            "deconvolve", folder / "spots.h5ad", "--markers", folder / "markers.csv", "--out", out, "--no-report"
        )
        report(name, done, folder, out / "proportions.csv", target)


def report(name, run, folder, result, target=""):
    error = score("proportions", folder / "truth.csv", result)["jsd"]
    figure(f"{name}: s; peak GiB; JSD", f"{run.seconds:.1f}; {run.peak_gib:.2f}; {error:.3f}", target)


def beside_flashdeconv(folder):
    write_tiles(folder)
    if peer := run_peer("run_flashdeconv.py", folder / "spots.h5ad", folder / "cells.h5ad", folder / "peer.csv"):
        report("100,800 spots, FlashDeconv", peer, folder, folder / "peer.csv")
    deconvolve("100,800 spots, 0.2.0", folder, run_released)
    deconvolve("100,800 spots", folder, run_command, "half of FlashDeconv's time and memory, less error")


def million_spots(folder):
    write_spots(folder, 1_000_000)
    deconvolve("1,000,000 spots, 0.2.0", folder, run_released)
    deconvolve("1,000,000 spots", folder, run_command, "half the time")


def million_cells(folder):
    with littoral.connect(home=folder / "home") as lab:
        tissue = lab.simulate_cells(cells=1_000_000, sections=4, genes=400, seed=8)
        truth = tissue.columns
        cells = tissue.to_anndata()
        ad.AnnData(cells.X, cells.obs[["section"]], cells.var, obsm=cells.obsm).write_h5ad(folder / "cells.h5ad")
        cells = lab.simulate_cells(cells=5000, genes=400, seed=9).to_anndata()
        ad.AnnData(cells.X, cells.obs[["true_cell_type"]], cells.var).write_h5ad(folder / "reference.h5ad")
    shutil.rmtree(folder / "home")
    labelled = ["--reference", folder / "reference.h5ad", "--label", "true_cell_type"]
    for name, run in {", 0.2.0": run_released, "": run_command}.items():
        with scratch() as out:
            steps = {
                "types": ["annotate", folder / "cells.h5ad", *labelled],
                "zones": ["zones", out / "types", "--zones", 5],
            }
            runs = [run(*step, "--out", out / own, "--no-report", home=out / "home") for own, step in steps.items()]
            types, zones = (pd.read_csv(out / own).iloc[:, 1] for own in ("types/cell_types.csv", "zones/zones.csv"))
        peak = max(each.peak_gib for each in runs)
        right = np.mean(types == truth["true_cell_type"].to_numpy())
        agreement = adjusted_rand_score(truth["true_zone"], zones.fillna("none"))
        figure(
            f"1,000,000 cells × 400 genes{name}: s to types + to zones; peak GiB; types right; ARI",
            f"{runs[0].seconds:.1f} + {runs[1].seconds:.1f}; {peak:.2f}; {right:.3f}; {agreement:.3f}",
            "" if name else "half the time, 4 GiB",
        )


def main():
    for measure in (beside_flashdeconv, million_spots, million_cells):
        with scratch() as folder:
            measure(folder)
