"""The correction of spill-over: planted among real cells, and on real sections by genes kept out of the fit."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import cKDTree

import littoral
from tests.benchmarks.cells import BREAST_CELLS, XENIUM
from tests.benchmarks.cells_cases import biased_panel, split
from tests.benchmarks.harness import DATA, figure, scratch
from tests.benchmarks.spillover_cases import (
    coexpressing,
    corrected,
    kept_in_nests,
    nest,
    planted,
    removed_and_kept,
    two_sided,
)

MERFISH = DATA / "single_cells/hypothalamus_merfish.h5ad"
COSMX = DATA / "single_cells/lung_cosmx.h5ad"  # no constant was chosen on it
EXCLUSIVE = {
    "Xenium": {
        "T-cells": ["CD3E", "TRAC"],
        "Cancer Epithelial": ["EPCAM", "KRT8"],
        "CAFs": ["LUM", "POSTN"],
        "Myeloid": ["CD163", "C1QA"],
        "Endothelial": ["VWF", "CLEC14A"],
    },
    "MERFISH": {
        "Astrocyte": ["Aqp4"],
        "Inhibitory": ["Gad1"],
        "OD Mature": ["Ermn"],
        "Microglia": ["Selplg"],
        "Endothelial": ["Fn1"],
    },
    "CosMx": {
        "tumor": ["EPCAM", "KRT8"],
        "fibroblast": ["LUM", "DCN"],
        "macrophage": ["CD163", "C1QA"],
        "endothelial": ["VWF", "CLEC14A"],
        "T": ["CD3E", "CD3D"],
    },
}


def planted_cases():
    breast, blood = ad.read_h5ad(BREAST_CELLS), ad.read_h5ad(DATA / "single_cells/blood_sorted.h5ad")
    panel = breast[:, breast.var_names.intersection(ad.read_h5ad(XENIUM).var_names)]
    yield "breast_tnbc on the Xenium panel", sparse.csr_matrix(panel.X), panel.obs["cell_type"].to_numpy(str)
    for name, cells, label in (("breast_tnbc", breast, "cell_type"), ("blood_sorted", blood, "sorted_population")):
        rng = np.random.default_rng(0)
        case = biased_panel(split(name, cells, label, rng.random(len(cells)) < 0.5), rng)
        yield f"{name} on 300 genes", case.reference, case.labels


def real_section(lab, name, path, label, **options):
    cells, markers = ad.read_h5ad(path), EXCLUSIVE[name]
    typed = lab.annotate(path, exclude_genes=[gene for genes in markers.values() for gene in genes], **options)
    before, after = sparse.csr_matrix(cells.X), typed.to_anndata().layers["corrected"]
    columns, truth = [cells.var_names.get_indexer(genes) for genes in markers.values()], cells.obs[label].to_numpy(str)
    shares = f"{coexpressing(before, columns):.2f} → {coexpressing(after, columns):.2f}"
    figure(f"{name}: cells with markers of two lineages", shares, "halved")
    # Without its markers a cell may be given another type, which is no fault of the correction.
    commonest = pd.Series(truth).groupby(typed["cell_type"].to_numpy(str)).transform(lambda own: own.mode()[0])
    agreed = np.where(commonest == truth, truth, "")
    kept = {
        own: round(float(after[agreed == own][:, at].sum() / before[agreed == own][:, at].sum()), 2)
        for own, at in zip(markers, columns, strict=True)
        if (agreed == own).any()
    }
    figure(f"{name}: own markers kept, in cells typed as their authors typed them", kept)
    if (is_ambiguous := truth == "Ambiguous").any():
        flagged = typed["doublet"].fillna(False).to_numpy(bool)
        shares = f"{flagged[is_ambiguous].mean():.0%}; {flagged[~is_ambiguous].mean():.0%}"
        figure(f"{name}: flagged as doublets, of the authors' ambiguous cells; of the others", shares)
    types = pd.factorize(typed["cell_type"])[0]
    sections = pd.factorize(cells.obs["section"])[0] if "section" in cells.obs else None
    for level in (4, 2):
        trials = (kept_in_nests(before, types, cells.obsm["spatial"], sections, level, seed) for seed in range(3))
        nests = pd.concat(trials)
        lost = nests[nests["kept"] < 0.75]
        figure(
            f"{name}: of {len(nests)} nests planted at {level} counts, keep three quarters; the median; the least",
            f"{len(nests) - len(lost)}; {nests['kept'].median():.0%}; {nests['kept'].min():.0%}",
        )
        figure("The others", [f"{cells.var_names[row.gene]} on {row.counts_before:.1f}" for row in lost.itertuples()])


def tested(lab, source, cell_type, **options):
    found = lab.differential_expression(source, by="side", regions=["left"], cell_types=[cell_type], **options)
    return found["differential_expression"].dropna(subset="p_value").set_index("gene")


def simulated_nulls(lab):
    """Cells of one type differ only in their neighbours."""
    tissues = [two_sided(seed, raised=0) for seed in range(10)]
    for cells in tissues:
        cells.obs["cell_type"] = cells.obs["kind"]
    measured = [lab.correct_spillover(cells) for cells in tissues]
    for spillover in (False, True):
        p = pd.concat(tested(lab, each, "type 0", spillover=spillover) for each in measured)["p_value"]
        figure(f"Simulated nulls, spillover={spillover}: genes with p under 0.05", f"{(p < 0.05).mean():.1%}", "5%")


def real_tests(lab):
    """On Xenium: a neighbour's genes in the cells beside it, and genes planted in nests of tumour cells."""
    cells, rng = ad.read_h5ad(XENIUM), np.random.default_rng(0)
    types, positions, counts = cells.obs["cell_type_major"].astype(str), cells.obsm["spatial"], cells.X.toarray()
    cells.obs = pd.DataFrame({"cell_type": types})
    levels = (
        pd.DataFrame(counts / counts.sum(axis=1, keepdims=True).clip(1), types, cells.var_names).groupby(level=0).mean()
    )
    tumour, found = "Cancer Epithelial", {True: np.zeros(4, int), False: np.zeros(4, int)}
    for host, giver in (
        ("T-cells", tumour),
        ("CAFs", tumour),
        ("CAFs", "T-cells"),
        ("Myeloid", "Endothelial"),
        (tumour, "CAFs"),
    ):
        cells.obs["side"] = np.where(cKDTree(positions[types == giver]).query(positions)[0] < 20, "left", "right")
        measured = lab.correct_spillover(cells)
        for spillover, tally in found.items():
            table = tested(lab, measured, host, spillover=spillover)
            table = table[(levels.loc[giver] > 4 * levels.loc[host])[table.index]]
            tally[:2] += ((table["fdr"] < 0.05) & (table["log2_fold_change"] > 0)).sum(), len(table)
    for gene in "CXCL12", "LUM", "CD3E", "CD68", "LYZ", "VWF", "MS4A1", "MZB1", "ACTA2", "IL7R":
        rows, changed = nest(positions, types == tumour, rng), counts.copy()
        changed[rows, cells.var_names.get_loc(gene)] += rng.poisson(4, len(rows))
        cells.X, cells.obs["side"] = changed, np.where(np.isin(np.arange(len(types)), rows), "left", "right")
        measured = lab.correct_spillover(cells)
        for spillover, tally in found.items():
            tally[2:] += tested(lab, measured, tumour, spillover=spillover)["fdr"][gene] < 0.05, 1
    for spillover, tally in found.items():
        text = "{} of {}; {} of {}".format(*tally)
        figure(f"Xenium, spillover={spillover}: neighbours' genes called raised; planted genes found", text)


def main():
    for name, cells, labels in planted_cases():
        counts, foreign, types, positions = planted(cells, pd.factorize(labels)[0])
        removed, kept = removed_and_kept(counts, foreign, corrected(counts, types, positions)[0])
        figure(f"Planted in {name}: foreign counts removed; own kept", f"{removed:.0%}; {kept:.0%}", "75%; 95%")
    with scratch() as home, littoral.connect(home=home) as lab:
        real_section(lab, "Xenium", XENIUM, "cell_type_major", reference=BREAST_CELLS)
        real_section(lab, "MERFISH", MERFISH, "cell_type")
        real_section(lab, "CosMx", COSMX, "cell_type", markers="tumour_microenvironment")
        simulated_nulls(lab)
        real_tests(lab)
