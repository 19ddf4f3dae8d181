"""The spot model's guards: a pathologist's labels, another tissue's list, unlisted cells and shallow bins."""

import re
from dataclasses import replace

from tests.benchmarks.harness import figure, real_scorer, run_command, score_real, scratch
from tests.benchmarks.panel_cases import (
    HER2ST,
    TUMOUR,
    false_share,
    in_shallow_bins,
    moved_alone,
    panel_scorer,
    panel_trial,
    trial_of,
    wrong_tissues,
)

UNLISTED = {
    "breast_visium.builtin": "Epithelial",
    "breast_xenium.builtin": "T cells|NK",
    "lung_cosmx.builtin": "Epithelial",
    "breast_8_states.markers": "Myeloid",
    "hypothalamus_merfish.markers": "OD Mature",
    "blood_7_states_uneven.markers": "CD14",
}


def her2st():
    with scratch() as out:
        run = run_command("deconvolve", HER2ST, "--markers", TUMOUR, "--out", out, "--no-report")
        figure(
            f"her2st, in {run.seconds:.1f} s", score_real("her2st", out / "result.h5ad"), "0.85, 0.90, 0.40, 0.15, 0.70"
        )
    trial = trial_of(HER2ST, TUMOUR)
    figure(
        "Most of a section that changes lineage when fitted alone", moved_alone(trial, trial.proportions()).max(), 0.1
    )


def main():
    her2st()
    for name, (trial, pattern) in wrong_tissues().items():
        figure(f"{name}: share of states that it cannot hold", false_share(trial, pattern), 0.03)
    runs = panel_scorer().runs()
    for name, pattern in UNLISTED.items():
        trial = panel_trial(runs[name])
        fewer = replace(trial, states=[state for state in trial.states if not re.match(pattern, state.name)])
        whole, found = trial.proportions().filter(regex=f"^{pattern}").sum(axis=1), fewer.proportions()["unassigned"]
        figure(
            f"{name} without {pattern}: unassigned; its share when listed", f"{found.mean():.2f}; {whole.mean():.2f}"
        )
    for given in ("builtin", "markers", "reference"):
        trial = panel_trial(runs[f"breast_visium.{given}"])
        whole, bins = (real_scorer().pooled(each.proportions()).mean() for each in (trial, in_shallow_bins(trial)))
        figure(f"breast_visium, {given}: change in shallow bins", float((whole - bins).abs().sum() / 2), "under 0.05")
