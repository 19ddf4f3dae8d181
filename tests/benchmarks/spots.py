"""The spot model's accuracy and trust on tissues of known composition."""

import os

import numpy as np
import pandas as pd

from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.checks.calls import section_calls
from littoral_models.deconvolution.interface import UNASSIGNED, Spots, State
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.scores import signature_prior
from littoral_models.numerics.metrics import divergences
from tests.benchmarks.cases import (
    BLOOD,
    BREAST,
    DEVELOPMENT,
    HARD,
    HELD_OUT,
    LIKE_TISSUE,
    SHARED,
    load_case,
    mixed,
    read_cells,
)
from tests.benchmarks.harness import DATA, figure, run_command, score, scratch
from tests.models.baselines import signature_scores

# Mean JSD of Starfysh 1.2.0 and of marker scores alone, as measured with the public cases.
PEERS = {
    "blood_7_states": (0.194, 0.216),
    "breast_3_states": (0.040, 0.030),
    "breast_8_states": (0.188, 0.212),
    "cortex_starmap": (0.276, 0.247),
    "hypothalamus_merfish": (0.290, 0.274),
    "sorted_cell_lines": (0.086, 0.068),
}


def inputs_of(case):
    places = {gene: place for place, gene in enumerate(case.genes)}
    states = [
        State(name, np.array([places[gene] for gene in case.markers[name] if gene in places]))
        for name in (case.markers if set(case.markers) - set(case.truth) else case.truth)
        if name != UNASSIGNED
    ]
    return Spots(case.counts, np.array(case.genes), case.sections, case.positions), states


def error(truth, proportions):
    """A last column beyond the truth's, the unassigned, counts as error."""
    truth = np.pad(np.asarray(truth), ((0, 0), (0, proportions.shape[1] - truth.shape[1])))
    return float(divergences(truth, np.nan_to_num(proportions, nan=1 / truth.shape[1]).astype(float)).mean())


def marker_shares(spots, states):
    logged = log_normalise(spots.counts, float(np.median(spots.counts.sum(axis=1).A1)))
    return signature_prior(signature_scores(logged, [state.markers for state in states]))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def interval_score(low, high, truth):
    return float(np.mean(high - low + 20 * (np.maximum(low - truth, 0) + np.maximum(truth - high, 0))))


def deconvolve(folder, out, *options):
    return run_command(
        "deconvolve", folder / "spots.h5ad", "--markers", folder / "markers.csv", "--out", out, "--no-report", *options
    )


def six_cases(*options):
    """Through the CLI. Returns a row for each spot and state."""
    ratios, entries = [], []
    for name in SHARED:
        folder, (starfysh, markers) = DATA / "deconvolution" / name, PEERS[name]
        with scratch() as out:
            run = deconvolve(folder, out, *options)
            jsd = score("proportions", folder / "truth.csv", out / "proportions.csv")["jsd"]
            files = [
                folder / "truth.csv",
                *(out / f"{part}.csv" for part in ("proportions", "proportions_low", "proportions_high", "detection")),
            ]
            tables = [pd.read_csv(file, index_col=0).stack() for file in files]
        entries.append(pd.concat(tables, axis=1, keys=["truth", "estimate", "low", "high", "call"]).assign(case=name))
        ratios.append(jsd / starfysh)
        label = " ".join([name, *options])
        figure(
            f"{label}: JSD (in {run.seconds:.1f} s and {run.peak_gib:.2f} GiB)", jsd, f"under {min(starfysh, markers)}"
        )
    figure(
        " ".join(["JSD as a ratio to Starfysh's, six cases", *options]),
        geometric_mean(ratios),
        "at most 1.05" if options else "at most 0.42",
    )
    return pd.concat(entries)


def trust(entries):
    for name, rows in [("six cases", entries), *entries.groupby("case")]:
        held, called = rows[rows.truth > 0], rows[rows.call == 1]
        covered = ((held.low <= held.truth + 1e-5) & (held.truth <= held.high + 1e-5)).mean()
        reach = (held.estimate - held.truth).abs().quantile(0.9)
        constant = interval_score((held.estimate - reach).clip(0, 1), (held.estimate + reach).clip(0, 1), held.truth)
        figure(f"{name}: coverage of 90% intervals", covered, "0.85 to 0.95")
        own = interval_score(held.low, held.high, held.truth)
        figure(f"{name}: interval score", own, f"under {constant:.3f}, the constant width chosen with the truth")
        found = (held.call == 1).mean()
        figure(f"{name}: present calls that are wrong ({found:.0%} found)", (called.truth == 0).mean(), "at most 0.10")


def further_cases():
    for group, names in (("development", DEVELOPMENT), ("held-out", HELD_OUT), ("hard", HARD)):
        ratios, covered = [], []
        for name in names:
            case = load_case(name)
            spots, states = inputs_of(case)
            result, baseline = fit(spots, states), error(case.truth, marker_shares(spots, states))
            jsd = error(case.truth, result.answers.proportions)
            ratios.append(jsd / baseline)
            truth, low, high = case.truth.to_numpy(), result.answers.low[:, :-1], result.answers.high[:, :-1]
            if truth.shape == low.shape:
                covered.append(((low <= truth + 1e-5) & (truth <= high + 1e-5))[truth > 0].mean())
            figure(f"{name}: JSD", jsd, f"under marker scores' {baseline:.3f}")
            calls = section_calls(result.answers, spots.sections, spots.sections.max() + 1, result.groups).overall
            for place in np.flatnonzero(case.truth.sum() == 0):
                called = ", called " + ("uncertain", "present", "absent")[calls[place]]
                mean = float(np.nanmean(result.answers.proportions[:, place]))
                figure(f"{name}: share of the absent {states[place].name}{called}", mean, "under 0.01")
        figure(f"JSD as a ratio to marker scores', {group} cases", geometric_mean(ratios))
        figure(f"90% intervals' coverage of true shares above zero, {group} cases", float(np.mean(covered)))


def absent_states():
    """Each state of two kinds of tissue in turn is left out of the spots, and kept in the markers."""
    shares, absent = {}, 0
    for source, design in ((BREAST, {}), (BLOOD, {}), (BLOOD, LIKE_TISSUE)):
        for place, state in enumerate(read_cells(DATA, *source)[0].states):
            spots, states = inputs_of(mixed(*source, 40 + place, DATA, abundance={state: 0}, **design))
            result = fit(spots, states)
            shares[f"{state} in {source[0]}{', hard' * bool(design)}"] = result.answers.proportions[:, place].mean()
            absent += section_calls(result.answers, spots.sections, 1, result.groups).overall[place] == -1
    over = ", ".join(f"{name}: {share:.1%}" for name, share in shares.items() if share >= 0.01)
    figure(f"Absent states called absent, of {len(shares)}", absent, "all")
    figure("Absent states given 1% or more", over or "none", "none")


def main():
    trust(six_cases().dropna())
    further_cases()
    absent_states()
    if os.environ.get("SLOW"):  # about a quarter of an hour
        six_cases("--preset", "published")
