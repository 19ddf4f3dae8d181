"""Spill-over planted among real cells, and measures of a correction."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import cKDTree

from littoral_models.cells.spillover.measure import find_spillover
from littoral_models.genes.expression import row_totals


def planted(counts, codes, share=0.2, cells=5000, seed=0):
    """Cells on a shaken grid, in patches that favour some types. Each loses counts to its four nearest neighbours.

    Returns the counts, the part of them that came from another type, each cell's type, and the positions.
    """
    rng, side = np.random.default_rng(seed), int(cells**0.5)
    positions = np.argwhere(np.ones((side, side))) + rng.uniform(0.1, 0.9, (side**2, 2))
    patches = cKDTree(rng.uniform(0, side, (12, 2))).query(positions)[1]
    mixes = rng.dirichlet(np.full(codes.max() + 1, 0.8), 12)
    types = (rng.random((len(patches), 1)) > mixes[patches].cumsum(axis=1)[:, :-1]).sum(axis=1)
    own = counts[[rng.choice(np.flatnonzero(codes == code)) for code in types]].toarray().astype(np.int64)
    near, foreign, received = cKDTree(positions).query(positions, [2, 3, 4, 5])[1], 0 * own, 0 * own
    parts = rng.dirichlet([2, 1.5, 1, 0.5], len(own)) * rng.beta(4, 4 / share - 4, (len(own), 1))
    for place in range(4):
        lost = rng.binomial(own, parts[:, [place]])
        own -= lost
        np.add.at(received, near[:, place], lost)
        np.add.at(foreign, near[:, place], lost * (types[near[:, place]] != types)[:, None])
    return sparse.csr_matrix(own + received, dtype=np.float32), foreign, types, positions


def two_sided(seed=0, raised=4, cells=1600):
    """Type 0 raises gene 70 on the left, which is where type 1 lies. That type's genes are 20 to 39."""
    rng, codes = np.random.default_rng(seed), np.arange(900) % 3
    profiles = (
        np.random.default_rng(0).lognormal(0, 0.5, 80) * np.c_[np.eye(3).repeat(20, axis=1), np.full((3, 20), 0.3)]
    )
    pure = sparse.csr_matrix(rng.poisson(4 * profiles[codes]))
    counts, _, types, positions = planted(pure, codes, cells=cells, seed=seed)
    around = (types[cKDTree(positions).query(positions, 12)[1]] == 1).mean(axis=1)
    is_left, counts = around > np.median(around[types == 0]), counts.toarray()
    counts[:, 70] += rng.poisson(raised, len(types)) * (is_left & (types == 0))
    rows = pd.DataFrame({"kind": [f"type {code}" for code in types], "side": np.where(is_left, "left", "right")})
    genes = pd.DataFrame(index=[f"G{gene}" for gene in range(80)])
    return ad.AnnData(sparse.csr_matrix(counts), rows.rename(index=str), genes, obsm={"spatial": 10 * positions})


def corrected(counts, types, positions, sections=None, genes=None):
    sections = np.zeros(len(types), int) if sections is None else sections
    genes, totals = np.arange(counts.shape[1]) if genes is None else genes, row_totals(counts)
    found = find_spillover(counts, totals, np.where(totals > 0, types, -1), positions, sections, genes)
    return counts - found.spilled, found


def nest(positions, chosen, rng, cells=130):
    """The chosen cells that lie nearest to one of them."""
    pool = np.flatnonzero(chosen)
    return pool[cKDTree(positions[pool]).query(positions[rng.choice(pool)], cells)[1]]


def kept_in_nests(counts, types, positions, sections=None, level=4, seed=0):
    """In a nest of each common type, and one of all types, plants a marker of each other type. Each gene is used once.

    Returns a row for each: the share of the planted counts that correction leaves, beyond what it left before.
    """
    rng, dense, before = np.random.default_rng(seed), counts.toarray(), corrected(counts, types, positions, sections)[0]
    places = positions if sections is None else positions + 1e6 * sections[:, None]
    common = pd.Series(types[types >= 0]).value_counts().loc[lambda sizes: sizes >= 200].index[:7]
    profiles = (
        pd.DataFrame(dense).groupby(types).sum().loc[common].pipe(lambda sums: sums.div(sums.sum(axis=1), axis=0))
    )
    nests = {}
    for host in rng.permutation([*common, -1]):
        for giver in (code for code in common if code != host):
            merit = profiles.loc[giver] ** 1.3 / (profiles.drop(giver).median() + 2e-3)
            gene, rows = merit.drop(list(nests)).idxmax(), nest(places, (types == host) | (host < 0), rng)
            nests[gene] = host, rows, dense[rows, gene].mean(), (added := rng.poisson(level, len(rows))).sum()
            dense[rows, gene] += added
    after = corrected(sparse.csr_matrix(dense), types, positions, sections)[0].toarray()
    return pd.DataFrame(
        [
            (host, gene, usual, (after[rows, gene].sum() - before[rows, gene].sum()) / added)
            for gene, (host, rows, usual, added) in nests.items()
        ],
        columns=["host", "gene", "counts_before", "kept"],
    )


def removed_and_kept(counts, foreign, clean):
    """The shares of foreign counts removed and of the others kept, gene by gene in each cell."""
    counts, clean = counts.toarray(), clean.toarray()
    own = counts - foreign
    return np.minimum(counts - clean, foreign).sum() / foreign.sum(), np.minimum(clean, own).sum() / own.sum()


def coexpressing(counts, lineages):
    """The share of cells that show markers of two lineages or more."""
    return float((sum(counts[:, genes].getnnz(axis=1) > 0 for genes in lineages) >= 2).mean())
