"""What each part of the spot model is worth on the panel, and how much its settings owe to having been chosen there."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral_models.deconvolution.additive.settings import DEFAULTS
from tests.benchmarks.harness import figure
from tests.benchmarks.panel_cases import HER2ST, TUMOUR, by_pathologist, panel_scorer, panel_trial, trial_of

WITHOUT = {
    "the atlas": {"atlas": 0.0},
    "its contrasts in other genes": {"atlas_contrast": 0.0},
    "genes beyond the markers": {"following_genes": 0},
    "factors": {"factors": 0},
    "dispersion by gene, and spread by state": {"prior_weight": 1e9},
    "freedom of the profiles": {"reference_spread": 0.01, "marker_spread": 0.06},
    "RNA per cell": {"size_spread": 0.01},
    "whole cells": {"cells": 80.0, "cell_variance": 3.0},
    "ambient RNA and bleeding": {"most_ambient": 0.0, "most_bleeding": 0.0},
    "an estimated probe background": {"probe_quantile": 0.0},
    "the prior on a section's shares": {"hold": 0.0},
    "a tumour's less sure level": {"tumour_give": 0.0},
    "depth as a sign of tumour": {"tumour_depth": 0.0},
    "the unassigned": {"coverage": 0.0, "lack": 1.0},
}
# The settings that moved the panel's mean most, each with the other values that were tried.
TRIED = {
    "factor_spread": (0.15, 0.3),
    "even_share": (0.02, 0.08),
    "reference_spread": (0.15, 0.5),
    "reference_level": (0.2, 0.5),
    "reference_genes": (20, 100),
    "size_spread": (0.3, 1.2),
    "most_cells": (20.0, 40.0),
    "tail": (0.01, 0.03),
}


def scores(trials, **changes):
    scorer, settings = panel_scorer(), replace(DEFAULTS, **changes)
    found = {name: scorer.score(run, trial.proportions(settings)) for name, (run, trial) in trials.items()}
    return pd.DataFrame(found).T


def left_out(trials):
    """Each case's scores, with every tried setting at the value that the other cases prefer."""
    base, ratios = panel_scorer().summary(scores(trials))[0].to_best, {}
    for name, values in TRIED.items():
        ratios[name] = {getattr(DEFAULTS, name): base}
        ratios[name] |= {value: panel_scorer().summary(scores(trials, **{name: value}))[0].to_best for value in values}
    parts = []
    for case in dict.fromkeys(run["case"] for run, _ in trials.values()):
        own = {name: each for name, each in trials.items() if each[0]["case"] == case}
        chosen = {
            name: min(tried.items(), key=lambda each: np.log(each[1].drop(list(own))).mean())[0]
            for name, tried in ratios.items()
        }
        parts.append(scores(own, **chosen))
    return pd.concat(parts)


def main():
    trials = {name: (run, panel_trial(run)) for name, run in panel_scorer().runs().items()}
    her2st = trial_of(HER2ST, TUMOUR)
    for part, changes in ({"nothing": {}} | WITHOUT).items():
        guards = by_pathologist(her2st, her2st.proportions(replace(DEFAULTS, **changes)))
        to_best = panel_scorer().summary(scores(trials, **changes))[1]["to_best"]
        figure(f"Without {part}: to_best; her2st", f"{to_best}; {np.round(list(guards.values()), 2)}")
    unplaced = {
        name: (run, replace(trial, spots=replace(trial.spots, positions=None))) for name, (run, trial) in trials.items()
    }
    figure("Without neighbours: to_best", panel_scorer().summary(scores(unplaced))[1]["to_best"])
    figure("With settings chosen leaving each case out", panel_scorer().summary(left_out(trials))[1])
