"""What counted nuclei add to deconvolution, on real cells summed in squares and on the breast Visium section."""

import json

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import jensenshannon

import littoral
from tests.benchmarks.harness import DATA, figure, scratch

SQUARES = {
    "breast Xenium": ("real/breast_xenium/cells.h5ad", 50, "cell_type_major"),
    "hypothalamus": ("single_cells/hypothalamus_merfish.h5ad", 70, "cell_type"),
    "cortex": ("zones/prefrontal_starmap.h5ad", 600, "cell_type"),
}
MISCOUNT = 0.25  # the standard deviation of a count's log


def in_squares(path, side, label):
    """The last section, or the right half of a single one, is the reference."""
    cells = ad.read_h5ad(DATA / path)
    sections, places = pd.factorize(cells.obs.get("section", pd.Series(0, cells.obs_names)))[0], cells.obsm["spatial"]
    is_apart = sections == sections.max() if sections.any() else places[:, 0] > np.median(places[:, 0])
    reference = ad.AnnData(cells.X[is_apart], cells.obs.loc[is_apart, [label]].astype(str), cells.var[[]])
    owners, keys = pd.factorize(pd.MultiIndex.from_arrays(np.c_[sections, places[:, :2] // side][~is_apart].T))
    keys, members = np.array(keys.tolist()), sparse.csr_matrix((np.ones(len(owners)), (owners, np.arange(len(owners)))))
    rows = pd.DataFrame({"section": keys[:, 0].astype(str)}, [f"s{at}" for at in range(len(keys))])
    spots = ad.AnnData(sparse.csr_matrix(members @ cells.X[~is_apart]), rows, cells.var[[]])
    spots.obsm["spatial"] = (keys[:, 1:] + 0.5) * side
    truth = pd.crosstab(owners, cells.obs[label].astype(str).to_numpy()[~is_apart]).set_axis(spots.obs_names)
    return spots, {"reference": reference, "label": label}, truth, truth.sum(axis=1), {}


def visium():
    spots = ad.read_h5ad(DATA / "real/breast_visium/spots.h5ad")
    truth = pd.read_csv(DATA / "real/breast_visium/truth.csv", index_col=0)
    run = next(run for run in json.loads((DATA / "panel/runs.json").read_text()) if run["case"] == "breast_visium")
    classes = {state: name for name, states in run["classes"].items() for state in states}
    counted = spots.obs["xenium_cells_50um"].where(spots.obs_names.isin(truth.index))
    return spots, {"markers": DATA / "deconvolution/breast_8_states/markers.csv"}, truth, counted, classes


def error(fit, truth, classes):
    found, true = (each.rename(columns=classes).T.groupby(level=0).sum().T for each in (fit["proportions"], truth))
    found = found.loc[true.index].loc[lambda shares: shares.sum(axis=1) > 0]
    return np.nanmean(jensenshannon(found, true.reindex_like(found).fillna(0), axis=1, base=2) ** 2)


def main():
    cases = {name: in_squares(*case) for name, case in SQUARES.items()} | {"breast Visium": visium()}
    with scratch() as home, littoral.connect(home=home) as lab:
        for name, (spots, states, truth, counted, classes) in cases.items():
            errors = [error(lab.deconvolve(spots, **states), truth, classes)]
            noise = np.random.default_rng(0).lognormal(0, MISCOUNT, len(counted))
            spots.obs["counted_nuclei"] = np.rint(counted * noise)
            errors.append(error(lab.deconvolve(spots, **states), truth, classes))
            figure(f"{name}: JSD without and with counts", "{:.3f}, {:.3f}".format(*errors))
