"""Accuracy of zones: on labelled tissue, across seeds, in transfer, for dissociated cells and on fine structure."""

from dataclasses import replace
from itertools import combinations

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from littoral_models.cells.reference import prepare_reference
from littoral_models.numerics.clustering import vote
from littoral_models.zones.default import fit_zones
from littoral_models.zones.dissociated import predict_zones
from littoral_models.zones.layout import Tissue
from littoral_models.zones.sparrow import dissociated as sparrow_dissociated
from littoral_models.zones.sparrow import method as sparrow
from tests.benchmarks.harness import DATA, figure, run_peer, score, scratch
from tests.benchmarks.zones_cases import BEYOND_CORTEX, EVERY_TISSUE, FINE, LABELLED, as_cores, plain_rivals

# The best plain rival of each file, as ../shared/peers/README.md gives it. On the others they are run here.
PLAIN = {"dlpfc_151673": 0.63, "hypothalamus_merfish": 0.53, "prefrontal_starmap": 0.84}
PLAIN |= {"olfactory_bulb": 0.53, "spleen_compartments": 0.42, "tonsil_codex": 0.56}
SEEDS = range(3)


def sections_of(cells):
    return pd.factorize(cells.obs["section"])[0] if "section" in cells.obs else np.zeros(cells.n_obs, int)


def tissue_of(cells):
    positions, intensities = np.asarray(cells.obsm["spatial"], float), cells.uns.get("values") == "intensities"
    counts = sparse.csr_matrix(cells.X, dtype=np.float32)
    return Tissue(counts, list(cells.var_names), positions, sections_of(cells), intensities)


def labels_of(zoning):
    return zoning.by_row(zoning.labels, -1)


def fit(cells, seed=0, zones=None):
    return fit_zones(tissue_of(cells), zones or cells.obs["region"].nunique(), seed=seed)


def mean_ari(cells, labels):
    sections, truth = sections_of(cells), cells.obs["region"].cat.codes.to_numpy()
    scored = [(sections == section) & (truth >= 0) for section in set(sections)]
    return float(np.mean([adjusted_rand_score(truth[rows], labels[rows]) for rows in scored]))


def by_tissue(table):
    """Means over each tissue's files, so that eight sections of breast count as much as one bulb."""
    return table.groupby(table.index.str.split("_").str[0], sort=False).mean()


def labelled_tissue():
    scores, rivals = {}, {}
    for name, make in EVERY_TISSUE.items():
        cells = make()
        zones, found = cells.obs["region"].nunique(), [labels_of(fit(cells, seed).zoning) for seed in SEEDS]
        scores[name] = {
            "ARI": np.mean([mean_ari(cells, labels) for labels in found]),
            "least ARI between seeds": min(adjusted_rand_score(*pair) for pair in combinations(found, 2)),
        }
        rivals[name] = [PLAIN[name]] * 3 if name in PLAIN else [mean_ari(cells, x) for x in plain_rivals(cells, zones)]
        if name in LABELLED and sections_of(cells).any():
            pooled = float(np.mean([adjusted_rand_score(cells.obs["region"], labels) for labels in found]))
            figure(f"{name}: pooled ARI", pooled, f"within 0.05 of {scores[name]['ARI']:.3f}")
            left_out(name, cells, found[0])
    scores = pd.DataFrame(scores).T
    tissues, best = by_tissue(scores), by_tissue(pd.DataFrame(rivals).T).max(axis=1)
    for name, row in tissues.iterrows():
        figure(f"{name}: ARI", row["ARI"], f"above the best plain rival, {best[name]:.3f}")
        figure(f"{name}: least ARI between seeds", row["least ARI between seeds"], "at least 0.85")
    figure("Mean ARI of all tissues", tissues["ARI"].mean(), f"above {best.mean():.3f}")
    margins = (scores["ARI"] - pd.Series(PLAIN)).dropna()
    figure("Margin over the best plain rival in zones/ and tissues/: mean", margins.mean(), "at least 0.05")
    figure("Margin over the best plain rival in zones/ and tissues/: worst", margins.min(), "at least -0.02")


def cores_units_and_numbers():
    for name, make in (LABELLED | BEYOND_CORTEX).items():
        cells = make()
        fewer = cells[np.random.default_rng(0).random(cells.n_obs) < 0.9]
        numbers = [
            fit_zones(tissue_of(each), seed=seed).model.zones for each, seed in ((cells, 0), (cells, 1), (fewer, 0))
        ]
        figure(f"{name}: zones chosen; by another seed; from nine tenths of the rows", "; ".join(map(str, numbers)))
        if name != "olfactory_bulb":  # whose layers are lines of spots
            cores = as_cores(cells)
            ari = adjusted_rand_score(cores.obs["region"], labels_of(fit(cores).zoning))
            figure(f"{name}: pooled ARI with each region as a section", ari, "0.9 on STARmap")
    cells = ad.read_h5ad(DATA / "tissues/spleen_codex.h5ad")
    tissue = tissue_of(cells)
    found = [labels_of(fit_zones(replace(tissue, counts=tissue.counts / unit), 5).zoning) for unit in (1, 65_535)]
    figure("spleen_codex: ARI between two units of intensity", adjusted_rand_score(*found), "at least 0.95")


def left_out(name, cells, seen):
    """Each section in turn is kept from the fit, then labelled with and without its coordinates."""
    sections, rows = sections_of(cells), []
    for section in set(sections):
        known, new = cells[sections != section].copy(), cells[sections == section].copy()
        learnt = fit(known, zones=cells.obs["region"].nunique())
        labels, placed = labels_of(learnt.zoning), labels_of(learnt.model.transfer(tissue_of(new), learnt.columns))
        genes = learnt.columns, learnt.columns
        chances = predict_zones(
            tissue_of(known).counts, labels, learnt.model.zones, tissue_of(new).counts, genes
        ).chances
        scores = mean_ari(new, placed), mean_ari(new, seen[sections == section])
        rows.append((*scores, np.mean(placed < 0), np.mean(chances.argmax(axis=1) == placed)))
    transferred, fitted, unlabelled, predicted = map(float, np.mean(rows, axis=0))
    figure(f"{name}: ARI of a section left out", transferred, f"within 0.05 of {fitted:.3f}")
    figure(f"{name}: share of a section left out that gets no zone", unlabelled)
    figure(f"{name}: accuracy from expression alone", predicted, "0.80")


def published_preset():
    """The last section serves as scRNA-seq, read by a platform that sees each gene less well by its own factor."""
    cells, rng = LABELLED["hypothalamus_merfish"](), np.random.default_rng(0)
    is_last, genes = sections_of(cells) == sections_of(cells).max(), np.arange(cells.n_vars)
    known, new = tissue_of(cells[~is_last].copy()), tissue_of(cells[is_last].copy())
    kept = np.minimum(rng.lognormal(-1, 0.8, len(genes)), 1)
    loose = sparse.csr_matrix(rng.binomial(new.counts.toarray().astype(int), kept), dtype=np.float32)
    learnt = sparrow.fit_zones(known, 8, prepare_reference(loose, cells.obs["cell_type"][is_last], genes, genes, 0))
    labeller, zoning, columns = learnt.model.labeller, learnt.zoning, learnt.columns
    figure("Published preset on MERFISH: ARI", mean_ari(cells[~is_last], labels_of(zoning)))
    for name, tissue, counts in [("the tissue's own", known, known.counts), ("another section's", new, loose)]:
        there = learnt.model.transfer(tissue, columns)
        wanted = there.by_row(there.logits.argmax(axis=1), -1)
        chances = sparrow_dissociated.predict_zones(labeller, known, counts, (columns, columns)).chances
        voted = vote(zoning.embedded.features, zoning.labels.astype(int), labeller.cells.embed(counts, columns))
        target = f"at least latent voting's {np.mean(voted == wanted):.3f}"
        figure(f"Published preset: {name} cells, dissociated", float(np.mean(chances.argmax(axis=1) == wanted)), target)


def fine_structure():
    for name, make in FINE.items():
        cells = make()
        plain = max(
            mean_ari(cells, labels) for labels in plain_rivals(cells, cells.obs["region"].nunique(), (1, 2, 3, 6))
        )
        ari = mean_ari(cells, labels_of(fit(cells).zoning))
        figure(f"Fine structure ({name}): ARI", ari, f"0.10 above the best plain rival, {plain:.3f}")
        with scratch() as folder:
            cells.write_h5ad(folder / "cells.h5ad")
            if run_peer("run_zones.py", "banksy", folder / "cells.h5ad", folder / "zones.csv"):
                peer = score("zones", folder / "cells.h5ad", folder / "zones.csv")["ari"]
                figure(f"Fine structure ({name}): BANKSY's ARI", peer, f"below {ari:.3f}")


def main() -> None:
    labelled_tissue()
    cores_units_and_numbers()
    fine_structure()
    published_preset()
