"""Labelled sections, sections with planted fine structure, and the plain method to beat on them."""

from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from littoral_models.genes.expression import log_normalise, row_totals
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from tests.benchmarks.harness import DATA

SIDE = 80  # cells


def as_anndata(counts, positions, zones):
    rows = pd.DataFrame({"region": pd.Categorical(zones), "section": "one"}, index=np.arange(len(zones)).astype(str))
    genes = pd.DataFrame(index=[f"GENE{gene + 1}" for gene in range(counts.shape[1])])
    return ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32), rows, genes, obsm={"spatial": positions})


def simulated(cells, zones, layout, genes=200):
    made = simulate_cells(cells, zones, layout, profiles=synthetic_profiles(genes=genes, seed=11), seed=11)
    return as_anndata(made.counts, made.positions, made.zones)


def real_cells(file, period, niches, purity):
    """Real cells dealt into wavy bands, with borders three cells wide between them and niches of 30 to 100 cells.

    Zones differ only in their types: `purity` of a zone's cells are of its own, and the rest of any.
    """
    rng, source = np.random.default_rng(11), ad.read_h5ad(DATA / "single_cells" / file)
    points = rng.uniform(0, SIDE, (SIDE**2, 2))
    across = points[:, 0] + 3 * np.sin(points[:, 1] / 8) + period / 2
    zones = np.where(across % period < 3, 2, across // period % 2).astype(int)
    for centre in rng.uniform(4, SIDE - 4, (niches, 2)):
        zones[np.argsort(np.linalg.norm(points - centre, axis=1))[: rng.integers(30, 101)]] = 3
    types = rng.permutation(source.obs["cell_type"].value_counts().index.drop("Ambiguous", errors="ignore")[:8])
    drawn = np.where(rng.random(len(zones)) < purity, zones, rng.integers(0, len(types), len(zones)))
    rows = np.zeros(len(zones), int)
    for code, name in enumerate(types):
        rows[drawn == code] = rng.choice(np.flatnonzero(source.obs["cell_type"] == name), np.sum(drawn == code))
    counts = sparse.csr_matrix(source.X)[rows]
    counts.data = rng.binomial(counts.data.astype(int), 0.7)  # so that no two cells are copies
    return as_anndata(counts, 12 * points, zones)


def thin_layers(file, layers, widths):
    """Real spots dealt into wavy bands on a grid. Layers 1 and 3 of the four are one spot thick."""
    rng, source = np.random.default_rng(0), ad.read_h5ad(DATA / file)
    bands = np.repeat(np.arange(len(widths)) % 4, widths)
    points = np.indices((len(bands), len(bands))).reshape(2, -1).T.astype(float)
    zones = bands[np.round(points[:, 0] + 1.5 * np.sin(points[:, 1] / 4)).astype(int) % len(bands)]
    rows = np.zeros(len(zones), int)
    for code, layer in enumerate(layers):
        pool = np.flatnonzero(source.obs["region"].cat.codes == layer)
        rows[zones == code] = rng.permutation(np.resize(rng.permutation(pool), np.sum(zones == code)))
    counts = sparse.csr_matrix(source.X)[rows]
    counts.data = rng.binomial(counts.data.astype(int), 0.7)
    return as_anndata(counts, points, zones)


def as_cores(cells):
    """Each region of each section as a section of its own."""
    cells = cells[cells.obs["region"].notna()].copy()
    cells.obs["section"] = cells.obs.groupby(
        cells.obs.columns.intersection(["section", "region"]).tolist(), observed=True
    ).ngroup()
    return cells


def cortex(section):
    import scanpy as sc

    folder = DATA / "spots/dlpfc" / section
    spots = sc.read_10x_h5(folder / "filtered_feature_bc_matrix.h5")
    places = pd.read_csv(folder / "spatial/tissue_positions_list.csv", header=None, index_col=0).loc[spots.obs_names]
    layers = pd.read_csv(folder / "layers.csv", index_col=0).iloc[:, 0].reindex(spots.obs_names)
    return as_anndata(spots.X, places[[5, 4]].to_numpy(float), layers)


def breast(section):
    folder = DATA / "spots/her2st"
    counts = pd.read_csv(folder / f"ST-cnts/{section}.tsv.gz", sep="\t", index_col=0)
    labels = pd.read_csv(folder / f"ST-pat/lbl/{section}_labeled_coordinates.tsv", sep="\t").dropna(subset=["x", "y"])
    labels = labels["label"].groupby([f"{round(x)}x{round(y)}" for x, y in labels[["x", "y"]].to_numpy()]).first()
    positions = np.array([spot.split("x") for spot in counts.index], float)
    return as_anndata(counts.to_numpy(), positions, labels[labels != "undetermined"].reindex(counts.index))


LABELLED = {
    name: partial(ad.read_h5ad, DATA / "zones" / f"{name}.h5ad")
    for name in ("dlpfc_151673", "hypothalamus_merfish", "prefrontal_starmap")
}
BEYOND_CORTEX = {
    name: partial(ad.read_h5ad, DATA / "tissues" / f"{name}.h5ad")
    for name in ("olfactory_bulb", "spleen_compartments", "tonsil_codex")
}
OTHER_TISSUE = {
    **{f"dlpfc_{name}": partial(cortex, name) for name in ("151675", "151676")},
    "pancreatic_tumour": partial(ad.read_h5ad, DATA / "spots/pancreatic_tumour.h5ad"),
    **{f"her2st_{name}": partial(breast, name) for name in ("A1", "B1", "C1", "D1", "E1", "F1", "G2", "H1")},
}
EVERY_TISSUE = LABELLED | BEYOND_CORTEX | OTHER_TISSUE  # a name's first word is its tissue
FINE = {
    "simulated, sparse borders and niches": lambda: simulated(SIDE**2, 5, "mixed"),
    "MERFISH cells, dense borders and niches": lambda: real_cells("hypothalamus_merfish.h5ad", 14, 14, 0.75),
    "CosMx cells, some borders and niches": lambda: real_cells("lung_cosmx.h5ad", 27, 14, 0.6),
    "DLPFC spots, thin layers": lambda: thin_layers("zones/dlpfc_151673.h5ad", (2, 6, 4, 0), (14, 1, 13, 1, 4, 1, 2)),
    "Bulb spots, thin layers": lambda: thin_layers("tissues/olfactory_bulb.h5ad", range(4), (8, 1, 7, 1, 1)),
}


def plain_rivals(cells, zones, rounds=(1, 6)):
    """Labels from k-means without space, then from a tied Gaussian mixture after each of `rounds` of averaging."""
    near = cKDTree(cells.obsm["spatial"]).query(cells.obsm["spatial"], 8)[1]
    average = sparse.csr_matrix((np.full(near.size, 1 / 8, np.float32), near.ravel(), np.arange(0, near.size + 1, 8)))
    counts = sparse.csr_matrix(cells.X, dtype=np.float32)
    values = log_normalise(counts, float(np.median(row_totals(counts))))
    # Of a whole transcriptome, the genes that a twentieth of the spots show.
    values = values[:, (counts.shape[1] < 2000) | (counts.getnnz(axis=0) > counts.shape[0] / 20)].toarray()
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    yield KMeans(zones, n_init=3, random_state=0).fit_predict(PCA(20, random_state=0).fit_transform(values))
    for done in range(1, max(rounds) + 1):
        values = average @ values
        if done in rounds:
            components = PCA(20, random_state=0).fit_transform(values)
            mixture = GaussianMixture(zones, covariance_type="tied", n_init=3, random_state=0).fit(components)
            yield (average @ (average @ mixture.predict_proba(components))).argmax(axis=1)
