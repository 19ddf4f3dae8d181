"""Real counts with and without planted gains and losses."""

from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from littoral.readers import read_dataset
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.tumours.genome import locate
from littoral_models.analytics.tumours.malignancy import call_copy_number
from littoral_models.atlas.levels import FOLDER, levels_of
from littoral_models.genes.matching import GeneIndex
from tests.benchmarks.programmes_cases import gene_positions, grid


def section(path):
    data = read_dataset(path)
    return Expression(data.counts[:], np.array(data.genes.index), np.zeros(len(data.rows), int), data.positions)


def dissociated(path, column):
    cells = ad.read_h5ad(path)
    counts = sparse.csr_matrix(cells.X, dtype=np.float32)
    return Expression(counts, np.array(cells.var_names), np.zeros(cells.n_obs, int)), cells.obs[column]


def carcinoma(rng, malignant, normal=0.0, side=18):
    """Spots of the atlas's fibroblasts and glands, with these shares of aneuploid and of normal epithelium.

    Returns the data and the genes' positions. The tumour gains chromosomes 1 and 5, and loses 2.
    """
    atlas = np.load(FOLDER / "human.npz")["genes"].astype(str)
    _, levels, names = levels_of(atlas)
    levels = levels[:, [names.index("fibroblast"), names.index("glandular epithelium")]]
    kept = rng.permutation(np.argsort(-levels.min(axis=1) - levels.max(axis=1) / 20)[:3200])
    positions = gene_positions(len(kept)).assign(gene=atlas[kept])
    stroma, gland = levels[kept].T.clip(1e-6, 3e-3) * rng.lognormal(0, 0.4, len(kept))  # the instrument's bias
    tumour = gland * np.array([1.5, 0.5, 1, 1, 1.5, 1, 1, 1])[positions["chromosome"] - 1]
    profiles = np.stack([stroma, tumour * rng.lognormal(0, 0.3, len(kept)), gland])
    shares = np.stack(np.broadcast_arrays(1 - malignant - normal, malignant, normal), axis=1)
    counts = sparse.csr_matrix(
        rng.poisson(4000 * shares @ (profiles / profiles.sum(axis=1)[:, None])), dtype=np.float32
    )
    return Expression(counts, atlas[kept], np.zeros(side**2, int), grid(side)), positions


def located_genes(data, positions):
    return locate(GeneIndex(data.genes), positions)[0]


def shuffled_order(located, rng):
    shuffled, placed, place = located.copy(), located.index[located["reason"] == ""], ["chromosome", "start"]
    shuffled.loc[placed, place] = located.loc[rng.permutation(placed), place].to_numpy()
    return shuffled


def called(data, located, **options):
    return call_copy_number(data, located, pd.Categorical(["P"] * len(data.sections)), **options)


def planted(data, located, rng, clones=2):
    """Each clone is a patch of a fifth of the rows. All share a gain and a loss of a whole chromosome, of those up to
    12, and each has another gain and loss of its own. Counts are thinned, so their noise stays real.
    """
    truth, chromosomes = np.zeros(len(data.sections), int), rng.permutation(12) + 1
    copies = np.full((clones + 1, len(located)), 2.0)
    for clone in range(1, clones + 1):
        free = np.flatnonzero(truth == 0)
        apart = np.linalg.norm(data.positions[free] - data.positions[rng.choice(free)], axis=1)
        truth[free[np.argsort(apart)[: len(truth) // 5]]] = clone
        for chromosome, number in zip(chromosomes[[0, 1, 2 * clone, 2 * clone + 1]], (3, 1, 3, 1), strict=True):
            copies[clone, located["chromosome"] == chromosome] = number
    counts = data.counts.tocoo()
    kept = rng.binomial(counts.data.astype(int), copies[truth[counts.row], counts.col] / 3)
    counts = sparse.csr_matrix((kept, (counts.row, counts.col)), counts.shape, dtype=np.float32)
    counts.eliminate_zeros()
    return replace(data, counts=counts), truth
