"""The spot model on the whole panel of real cases, through the SDK: its error, intervals, calls and verdicts."""

import numpy as np
import pandas as pd

import littoral
from tests.benchmarks.harness import figure, scratch
from tests.benchmarks.panel_cases import PANEL, beside_truth, moved, panel_scorer, panel_trial

MOST_OF_CLASS = 0.7  # a state is judged by its class's truth if it holds this much of the class


def fitted_and_checked(lab, run):
    source = run["with"] if run["given"] == "builtin" else PANEL / run["with"]
    given = {"reference": source, "label": "cell_type"} if run["given"] == "reference" else {"markers": source}
    fit = lab.deconvolve(PANEL / run["spots"], **given)
    verdicts = lab.validate(fit)["verdicts"].set_index("state")["verdict"]
    return *(fit[f"proportions{end}"] for end in ("", "_low", "_high")), verdicts


def judged_states(run, proportions, verdicts):
    truth, pooled = beside_truth(run, proportions)
    class_of = {name: pool for pool, names in run.get("classes", {}).items() for name in names}
    for state, verdict in verdicts.items():
        pool = class_of.get(state, state)
        if pool in truth and proportions[state].mean() >= MOST_OF_CLASS * pooled[pool].mean():
            error = (truth[pool] - pooled[pool]).abs().mean() / (truth[pool] + pooled[pool]).mean()
            yield {"verdict": verdict, "r": truth[pool].corr(pooled[pool]), "error": error, "true": truth[pool].mean()}


def moved_by_shuffling(run):
    trial = panel_trial(run)
    shuffled = trial.only(np.random.default_rng(0).permutation(len(trial.rows)))
    return moved(trial.proportions(), shuffled.proportions()).mean()


def main():
    scores, coverage, states = {}, [], []
    for name, run in panel_scorer().runs().items():
        with scratch() as home, littoral.connect(home=home) as lab:
            proportions, low, high, verdicts = fitted_and_checked(lab, run)
        scores[name] = panel_scorer().score(run, proportions)
        truth, low, high = (each.to_numpy() for each in beside_truth(run, low, high))
        covered = (low - 1e-4 <= truth) & (truth <= high + 1e-4)
        coverage.append([covered.mean(), covered[truth > 0].mean(), (high.clip(max=1) - low).mean()])
        states += judged_states(run, proportions, verdicts)
    table, figures = panel_scorer().summary(pd.DataFrame(scores).T)
    for name, row in table.iterrows():
        figure(
            name, f"{row.jsd:.3f}", f"best known {row.best:.3f} ({row.by}); the true mean everywhere {row.constant:.3f}"
        )
    figure("The panel", figures, "to_rctd 0.85; to_best 1.05, worst 1.4; at most 2 lost")
    figure(
        "Coverage of true shares; of those above zero; mean width", np.mean(coverage, axis=0).round(3), "0.85 to 0.95"
    )
    for verdict, own in pd.DataFrame(states).groupby("verdict"):
        medians = own[["r", "error"]].median().round(2).to_dict()
        figure(f"{len(own)} states called {verdict}, which truly hold at most {own.true.max():.1%}", medians)
    worst = max(map(moved_by_shuffling, panel_scorer().runs().values()))
    figure("The average spot's change when the rows are shuffled, in the worst run", float(worst), "under 0.005")
