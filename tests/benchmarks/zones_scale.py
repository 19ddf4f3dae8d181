"""A million cells to zones as a whole command, beside release 0.2.0."""

import anndata as ad
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from tests.benchmarks.harness import figure, run_command, run_released, scratch


def write_cells(path, count):
    cells = simulate_cells(count, 5, "mixed", sections=4, profiles=synthetic_profiles(12, 400), seed=8)
    rows = pd.DataFrame({"section": pd.Categorical(cells.sections.astype(str))}).rename(index=str)
    genes = pd.DataFrame(index=list(cells.profiles.gene_names))
    ad.AnnData(cells.counts, rows, genes, obsm={"spatial": cells.positions}).write_h5ad(path)
    return cells.zones


def main():
    for count in (100_000, 1_000_000):
        with scratch() as folder:
            truth = write_cells(folder / "cells.h5ad", count)
            for name, run in {"0.2.0": run_released, "now": run_command}.items():
                done = run("zones", folder / "cells.h5ad", "--zones", 5, "--out", folder / name, "--no-report")
                found = pd.read_csv(folder / name / "zones.csv", usecols=["zone"])["zone"].fillna("none")
                figure(f"{count:,} cells × 400 genes, {name}: s", done.seconds, "half of 0.2.0's")
                figure(f"{count:,} cells × 400 genes, {name}: peak GiB", done.peak_gib, "4")
                figure(f"{count:,} cells × 400 genes, {name}: ARI", adjusted_rand_score(truth, found))
