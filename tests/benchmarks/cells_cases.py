"""Label-transfer problems made from the public data, each with the truth held back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.genes.expression import gene_moments, log_normalise
from tests.benchmarks.harness import run_peer

PANEL_GENES = 300
PLATFORM_BIAS = 1.0  # the standard deviation of each gene's log efficiency


@dataclass(frozen=True)
class Case:
    name: str
    reference: sparse.csr_matrix
    labels: np.ndarray
    tissue: sparse.csr_matrix
    truth: np.ndarray
    genes: np.ndarray

    def without(self, label):
        kept = self.labels != label
        return replace(self, reference=self.reference[kept], labels=self.labels[kept])


def transfer_cases(data: Path, seed=0) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for name, path, section in [
        ("MERFISH", "single_cells/hypothalamus_merfish.h5ad", "bregma-0.29"),
        ("STARmap", "zones/prefrontal_starmap.h5ad", "BZ5"),
    ]:
        cells = ad.read_h5ad(data / path)
        cells = cells[cells.obs["cell_type"] != "Ambiguous"]
        case = split(f"{name}, held-out section", cells, "cell_type", (cells.obs["section"] == section).to_numpy())
        yield case
        yield replace(case, name=f"{name}, a third of the depth", tissue=thin(case.tissue, 1 / 3, rng))
    for name, label in [("breast_tnbc", "cell_type"), ("blood_sorted", "sorted_population")]:
        cells = ad.read_h5ad(data / f"single_cells/{name}.h5ad")
        yield biased_panel(split(f"{name}, biased panel", cells, label, rng.random(len(cells)) < 0.5), rng)


def small_panels(data: Path, draws=3) -> Iterator[Case]:
    """MERFISH cut to 30 genes at random, at a third of its depth."""
    case = next(transfer_cases(data))
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        panel = np.sort(rng.choice(case.tissue.shape[1], 30, replace=False))
        tissue = thin(case.tissue[:, panel], 1 / 3, rng)
        yield replace(
            case,
            name=f"MERFISH, 30 genes, draw {draw + 1}",
            reference=case.reference[:, panel],
            tissue=tissue,
            genes=case.genes[panel],
        )


def chosen_panels(data: Path) -> Iterator[Case]:
    """Five tissues on 30 genes: each type's leading ones in the reference, or a random draw."""
    cases = [case for case in transfer_cases(data) if "third" not in case.name]
    cells = ad.read_h5ad(data / "real/breast_xenium/cells.h5ad")
    third = np.arange(len(cells)) % 3
    for case in (*cases, split("Xenium, its own cells", cells[third < 2], "cell_type_major", third[third < 2] == 1)):
        means = pd.DataFrame(np.log1p(case.reference.toarray())).groupby(case.labels).mean()
        ranks = (means - means.mean()).rank(axis=1, ascending=False, method="first").min().to_numpy()
        drawn = np.random.default_rng(5).choice(len(case.genes), 30, replace=False)
        for kind, panel in (("chosen", ranks.argsort(kind="stable")[:30]), ("random", drawn)):
            kept = np.ravel(case.tissue[:, panel].sum(axis=1)) >= 5
            tissue, name = case.tissue[kept][:, panel], f"{case.name}, 30 {kind} genes"
            yield Case(name, case.reference[:, panel], case.labels, tissue, case.truth[kept], case.genes[panel])


def split(name, cells, label, held_out):
    counts, labels = sparse.csr_matrix(cells.X, dtype=np.float32), cells.obs[label].to_numpy(str)
    return Case(
        name, counts[~held_out], labels[~held_out], counts[held_out], labels[held_out], cells.var_names.to_numpy(str)
    )


def thin(counts, share, rng):
    thinned = counts.copy()
    thinned.data = rng.binomial(counts.data.astype(int), np.broadcast_to(share, counts.shape[1])[counts.indices])
    thinned.eliminate_zeros()
    return thinned.astype(np.float32)


def biased_panel(case, rng):
    """Keep the reference's most variable genes, and scale each in the tissue by its own efficiency."""
    variance = gene_moments(log_normalise(case.reference, 1e4))
    panel = np.sort(np.argsort(-variance[1] / np.sqrt(variance[0] + 0.1))[:PANEL_GENES])
    efficiency = rng.lognormal(0, PLATFORM_BIAS, PANEL_GENES)
    tissue = case.tissue[:, panel]
    whole = np.floor(efficiency).astype(np.float32)
    tissue = tissue @ sparse.diags(whole) + thin(tissue, efficiency - whole, rng)
    return replace(case, reference=case.reference[:, panel], tissue=sparse.csr_matrix(tissue), genes=case.genes[panel])


def macro_f1(truth, called):
    """Over the true types. A cell called unknown, or left without a type, is a miss."""
    return float(
        np.mean(
            [
                2 * np.sum((truth == label) & (called == label)) / (np.sum(truth == label) + np.sum(called == label))
                for label in np.unique(truth)
            ]
        )
    )


def logistic_regression(case):
    """The best score of four usual recipes: with or without scaling each data set, and balancing the types."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    depth = float(np.median(case.reference.sum(axis=1).A))
    logged = [log_normalise(counts, depth).toarray() for counts in (case.reference, case.tissue)]
    return max(
        macro_f1(case.truth, LogisticRegression(max_iter=200, class_weight=weights).fit(x, case.labels).predict(y))
        for x, y in (logged, [scale(values.astype(float)) for values in logged])
        for weights in (None, "balanced")
    )


def peer_calls(peer, tissue: Path, reference: Path, folder: Path):
    """The run and each cell's likeliest type, or None twice without the peers' environment."""
    if (run := run_peer("run_reference.py", peer, tissue, reference, "cell_type", folder / "peer.csv")) is None:
        return None, None
    shares = pd.read_csv(folder / "peer.csv", index_col=0)
    return run, shares.fillna(0).idxmax(axis=1).where(shares.notna().any(axis=1), "unknown").rename("cell_type")


def as_anndata(counts, genes, **columns):
    return ad.AnnData(
        counts.astype(np.float32),
        pd.DataFrame(columns, pd.Index([f"cell{row}" for row in range(counts.shape[0])], dtype=object)).astype(object),
        pd.DataFrame(index=pd.Index(genes, dtype=object)),
    )
