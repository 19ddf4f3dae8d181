"""Fine states within lineages: the Starfysh paper's own list on real tumours, and mixtures with a known truth."""

import pandas as pd

import littoral
from littoral_models.numerics.metrics import score_proportions
from tests.benchmarks import lineage_cases as cases
from tests.benchmarks.harness import DATA, figure, scratch
from tests.benchmarks.panel_cases import HER2ST, TUMOUR, panel_scorer, panel_trial

PAPERS_LIST, VISIUM = DATA / "markers/starfysh_full_sigs.csv", DATA / "real/breast_visium"


def t_cells(lab):
    truth = pd.read_csv(VISIUM / "truth.csv", index_col=0)["T-cells"]
    for name, markers in (("The paper's list", PAPERS_LIST), ("tumour_fine", "tumour_fine")):
        found = lab.deconvolve(VISIUM / "spots.h5ad", markers=markers)["lineage_proportions"]["T cells"][truth.index]
        figure(f"{name} on breast_visium: T cells against Xenium's, r", found.corr(truth), "at least 0.65")
        figure(f"{name} on breast_visium: their share over Xenium's", found.mean() / truth.mean(), "0.5 to 2")


def her2st(lab):
    spots = lab.upload(HER2ST)
    fit = lab.deconvolve(spots, markers=PAPERS_LIST)
    shares = fit["proportions"].reindex(columns=["Melanoma", "Normal epithelial"], fill_value=0)
    worst = shares["Melanoma"].groupby(fit["section"], observed=True).mean().max()
    figure("The paper's list on her2st: melanoma in the worst section", worst, "at most 0.03")
    normal = shares["Normal epithelial"][fit["label"] == "invasive cancer"]
    figure("The same: normal epithelium in invasive cancer", normal.mean(), "at most 0.1")
    figure("The same, in the worst section", normal.groupby(fit["section"], observed=True).mean().max())
    fit = lab.deconvolve(spots, markers=TUMOUR)
    for gene, state in (("FOXP3", "T cells"), ("CTLA4", "T cells"), ("ERBB2", "Epithelial or tumour cells")):
        counts = lab.state_expression(fit, genes=[gene])["state_counts"].sum()
        figure(f"her2st: {gene}'s counts given to {state}", counts[f"{gene} in {state}"] / counts.sum(), "at least 0.6")


def scored(label, truth, found):
    """What is unresolved counts as wrong."""
    found = found.set_axis(truth.index).reindex(columns=truth.columns.union(found.columns), fill_value=0)
    scores, unresolved = score_proportions(truth, found), found.filter(like="(unresolved)").sum(axis=1).mean()
    figure(
        f"{label}: JSD; mean r; unresolved", f"{scores.jsd:.3f}; {truth.corrwith(found).mean():.2f}; {unresolved:.0%}"
    )


def fine_level():
    spots, truth = cases.mixed_profiles()
    scored(
        "Wu's 17 states mixed, tumour_fine", truth, cases.proportions(spots, *cases.with_markers(spots, "tumour_fine"))
    )
    spots, states, lineages, truth = cases.xenium_squares()
    scored("Xenium's fine types in squares, as a tree", truth, cases.proportions(spots, states, lineages))
    scored("The same, side by side", truth, cases.proportions(spots, states))
    scored("The same, the true mean in every square", truth, 0 * truth + truth.mean())
    for name, run in panel_scorer().runs().items():
        if name.startswith("melanoma_t_states"):
            trial = panel_trial(run)
            found = cases.proportions(trial.spots, trial.states, {}).set_axis(trial.rows.index)
            figure(f"{name}: JSD", panel_scorer().score(run, found)["jsd"])


def main():
    fine_level()
    with scratch() as folder, littoral.connect(home=folder) as lab:
        t_cells(lab)
        her2st(lab)
