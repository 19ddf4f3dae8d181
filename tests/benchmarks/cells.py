"""Cell types through the CLI, beside logistic regression, RCTD and TACCO; calibration; and the unknown class."""

import anndata as ad
import numpy as np
import pandas as pd

import littoral
from littoral_models.cells.annotation import Cells, annotate_from_reference
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.reference import prepare_reference
from littoral_models.genes.expression import row_totals
from tests.benchmarks.cells_cases import (
    as_anndata,
    chosen_panels,
    logistic_regression,
    macro_f1,
    peer_calls,
    small_panels,
    transfer_cases,
)
from tests.benchmarks.harness import DATA, figure, real_scorer, run_command, score_real, scratch

XENIUM, BREAST_CELLS = DATA / "real/breast_xenium/cells.h5ad", DATA / "single_cells/breast_tnbc.h5ad"
PEERS = ("rctd", "tacco")
FEWEST_LEFT_OUT = 50
# The subsets of T cells are left in: none differs from the others as a type does.
T_CELLS = ("CD4+", "CD8+")


def annotate(source, out, *options):
    run = run_command("annotate", source, "--out", out, "--no-report", *options)
    return run, pd.read_csv(out / "cell_types.csv", index_col=0).rename(index=str)


def call_types(case, **options):
    genes = np.arange(case.tissue.shape[1])
    cells = Cells(case.tissue, case.genes.tolist(), np.flatnonzero(row_totals(case.tissue)), genes)
    reference = prepare_reference(case.reference, pd.Series(case.labels), genes, genes, seed=0)
    found = annotate_from_reference(cells, reference, **options)
    return found.labels


def confident(name, calls, is_right):
    sure = (calls["cell_type_confidence"] >= 0.9).to_numpy() & (calls["cell_type"] != UNKNOWN).to_numpy()
    figure(f"{name}: right, of the {sure.mean():.0%} called at 0.9 or more", float(is_right[sure].mean()), "≥ 0.90")


def xenium():
    def lineages(labels):
        return real_scorer().pooled(pd.get_dummies(labels.astype(str)).astype(float)).idxmax(axis=1)

    truth = ad.read_h5ad(XENIUM).obs["cell_type_major"]
    truth = truth[truth != "Unassigned"]
    given = {"breast_tnbc": ("--reference", BREAST_CELLS), "markers": ("--markers", "tumour_microenvironment")}
    with scratch() as folder:
        for name, options in given.items():
            run, calls = annotate(XENIUM, folder / name, *options)
            figure(
                f"Xenium with {name}, in {run.seconds:.1f} s", score_real("xenium", folder / name / "cell_types.csv")
            )
            calls = calls.loc[truth.index]
            confident(f"Xenium with {name}", calls, (lineages(calls["cell_type"]) == lineages(truth)).to_numpy())
        for peer in PEERS:
            run, calls = peer_calls(peer, XENIUM, BREAST_CELLS, folder)
            if run:
                calls.to_csv(folder / "calls.csv")
                figure(f"Xenium by {peer}, in {run.seconds:.1f} s", score_real("xenium", folder / "calls.csv"))


def accuracy(case):
    with scratch() as folder:
        tissue, reference = folder / "tissue.h5ad", folder / "reference.h5ad"
        as_anndata(case.tissue, case.genes).write_h5ad(tissue)
        as_anndata(case.reference, case.genes, cell_type=case.labels).write_h5ad(reference)
        rivals = {"logistic regression": logistic_regression(case)}
        for peer in PEERS:
            if (calls := peer_calls(peer, tissue, reference, folder)[1]) is not None:
                rivals[peer] = macro_f1(case.truth, calls.to_numpy(str))
        calls = annotate(tissue, folder / "out", "--reference", reference)[1]
    called = calls["cell_type"].to_numpy(str)
    listed = ", ".join(f"{name} {value:.3f}" for name, value in rivals.items())
    figure(f"Macro-F1: {case.name}", macro_f1(case.truth, called), f"above {listed}")
    confident(case.name, calls, called == case.truth)


def left_out_types():
    trials = {}
    for case in (case for case in transfer_cases(DATA) if "third" not in case.name):
        for label, size in zip(*np.unique(case.truth, return_counts=True), strict=True):
            if size >= FEWEST_LEFT_OUT and not label.startswith(T_CELLS):
                unknown, lacking = call_types(case.without(label)) == UNKNOWN, case.truth == label
                trials[f"{label} ({case.name.split(',')[0]})"] = unknown[lacking].mean(), unknown[~lacking].mean()
    missed = [name for name, (own, _) in trials.items() if own < 0.7]
    figure(f"Left-out types, of {len(trials)}, with 70% of their cells unknown", len(trials) - len(missed), "≥ 20")
    figure("Missed", ", ".join(missed))
    figure("Other cells called unknown, at most", float(max(others for _, others in trials.values())), "≤ 0.05")


def curated():
    """A frozen model of Xenium's sub-clusters, and a reference of mean profiles."""
    with scratch() as home, littoral.connect(home=home) as lab:
        typed = lab.annotate(XENIUM, markers="tumour_microenvironment")
        figure("Xenium from markers: pericytes", int(typed["cell_type"].str.startswith("Pericytes").sum()))
        common = typed["cell_type"].value_counts().index[:4]
        frozen = lab.annotate(finer := lab.subcluster(typed, list(common)), model=finer, spillover=False).facts
        text = "{cell_types} labels: {labels_given_back:.3f}; {unseen_labels_right:.3f}".format(**frozen)
        figure("Xenium's sub-clusters frozen: given back; of cells not yet seen", text, "0.95")
        known = ad.read_h5ad(BREAST_CELLS)
        profiles = known.to_df().groupby(known.obs["cell_type"], observed=True).mean().T * 1000
        called = lab.annotate(XENIUM, reference=profiles, spillover=False)["cell_type"].astype(object)
        truth = ad.read_h5ad(XENIUM).obs["cell_type_major"]
        figure("Xenium with breast_tnbc's mean profiles", real_scorer().score_types(truth, called)["macro_f1"])


def published():
    cells = ad.read_h5ad(DATA / "zones/prefrontal_starmap.h5ad")
    known, other = (cells[cells.obs["section"] == name].copy() for name in ("BZ9", "BZ5"))
    truth = other.obs.pop("cell_type").to_numpy(str)
    with scratch() as home, littoral.connect(home=home) as lab:
        calls = (lab.annotate(other, reference=known, preset="published", seed=seed)["cell_type"] for seed in range(3))
        scores = [round(macro_f1(truth, called.to_numpy(str)), 3) for called in calls]
    figure("The published preset: STARmap's BZ5 from BZ9, three seeds", scores, "SPARROW's code, 0.57")


def main():
    xenium()
    for case in (*transfer_cases(DATA), *small_panels(DATA)):
        accuracy(case)
    for case in chosen_panels(DATA):
        figure(
            case.name, macro_f1(case.truth, call_types(case)), f"logistic regression {logistic_regression(case):.3f}"
        )
    left_out_types()
    curated()
    published()
