"""The spot model on many spots, and on bins too shallow to read alone."""

import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from littoral_models.deconvolution import sample
from littoral_models.deconvolution.additive.method import fit
from littoral_models.numerics.arrays import indicator
from tests.benchmarks.cases import BREAST, load_case, mixed
from tests.benchmarks.harness import DATA, figure
from tests.benchmarks.spots import error, inputs_of, marker_shares

RARE = "Myeloid"


def sample_against_all_rows():
    case = mixed(*BREAST, 21, DATA, abundance={RARE: 0.035}, spots=100_000, depth=2000)
    (spots, states), rare = inputs_of(case), case.truth.columns.get_loc(RARE)
    for label, rows in (("a sample", sample.USUAL_ROWS), ("all rows", len(case.truth))):
        started = time.perf_counter()
        with patch.multiple(sample, USUAL_ROWS=rows, MOST_ROWS=max(rows, sample.MOST_ROWS)):
            proportions = fit(spots, states).answers.proportions
        figure(f"100,000 spots, learning from {label}: seconds in the model", time.perf_counter() - started)
        figure(f"100,000 spots, learning from {label}: JSD", error(case.truth, proportions), "within 5% of each other")
        agreement = np.corrcoef(proportions[:, rare], case.truth[RARE])[0, 1]
        figure(f"100,000 spots, learning from {label}: r of the state at 0.5%", float(agreement))


def shallow_bins():
    for name in ("blood_bins", "breast_bins"):
        case = load_case(name)
        spots, states = inputs_of(case)
        side = 2 * np.diff(np.unique(spots.positions)).min()
        corners, square = np.unique(spots.positions // side, axis=0, return_inverse=True)
        summed = indicator(square, len(corners)) @ spots.counts
        coarse = replace(spots, counts=summed, sections=np.zeros(len(corners), int), positions=corners)
        rivals = marker_shares(spots, states), fit(coarse, states).answers.proportions[square]
        target = "under marker scores' {:.3f} and 16 µm bins' {:.3f}".format(
            *(error(case.truth, each) for each in rivals)
        )
        figure(f"{name}: JSD in 8 µm bins", error(case.truth, fit(spots, states).answers.proportions), target)


def main():
    shallow_bins()
    sample_against_all_rows()
