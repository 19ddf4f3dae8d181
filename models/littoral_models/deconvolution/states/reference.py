"""Markers and profiles from labelled single cells, and which of their states cannot be told apart."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.deconvolution.states.survey import can_mark
from littoral_models.errors import InputError
from littoral_models.genes.expression import gene_moments, log_normalise, normalise, row_totals, variable_genes
from littoral_models.genes.ranking import rank_genes
from littoral_models.numerics.arrays import Array, Sparse, indicator, shares_of
from littoral_models.simulation.reference import LabelledCells

MARKERS_PER_STATE = 30
FEWEST_MARKERS = 5
LEAST_Z = 3.0
LEAST_DETECTED = 0.1
LEAST_FOLD = 1.5
# Counts a cell, added to both sides of a fold change so that barely seen genes cannot lead.
PSEUDOCOUNT = 0.05
LEAST_AUROC = 0.8
FEWEST_TO_COMPARE = 4
PAIRS_NAMED = 8
UNSEEN_COUNTS = 0.3
FAINT_PROFILE = 0.5  # of the average gene's level: added to rivals' levels in a table, as PSEUDOCOUNT is for cells
MOST_FOLD = 10


def marker_table(reference: LabelledCells, most: int = MARKERS_PER_STATE) -> pd.DataFrame:
    """Each state's genes that stand highest above its closest rival, best first.

    A state with too few such genes is topped up with those that it shares with its kin but not with the rest.
    """
    counts, codes, size = reference.counts, reference.codes, len(reference.states)
    if size < 2:
        raise InputError("TOO_FEW_STATES", "Markers tell states apart, so the reference needs at least two labels.")
    totals = row_totals(counts)
    depth = float(np.median(totals))
    ranking = rank_genes(log_normalise(counts, depth, totals), codes, size)
    means = _means(normalise(counts, depth, totals), codes, size) + PSEUDOCOUNT
    genes = np.array(reference.genes)
    eligible = can_mark(genes)
    parts = []
    for state, name in enumerate(reference.states):
        others, z = np.delete(means, state, axis=0), ranking.z[state]
        fold, over_rest = means[state] / others.max(axis=0), means[state] / others.mean(axis=0)
        raised = eligible & (z > 0) & (ranking.detected[state] >= LEAST_DETECTED)
        specific = raised & (z >= LEAST_Z) & (fold >= LEAST_FOLD)
        merit = (
            np.where(specific, np.log(fold), np.log(np.maximum(over_rest, 1)) * np.minimum(fold, 1)) * np.abs(z) ** 0.5
        )
        order = np.lexsort((-merit, ~specific, ~raised))
        best = order[: min(most, raised.sum(), max(specific.sum(), FEWEST_MARKERS))]
        columns = {
            "log2_over_rival": np.log2(fold),
            "detected": ranking.detected[state],
            "detected_in_rest": ranking.detected_in_rest[state],
            "z": z,
            "specific": specific,
        }
        parts.append(pd.DataFrame({"state": name, "gene": genes[best]} | {k: v[best] for k, v in columns.items()}))
    return pd.concat(parts, ignore_index=True)


def separability(reference: LabelledCells, seed: int = 0) -> pd.DataFrame:
    """For each two states, how well a rule learnt on half of their cells tells the other half apart; worst first."""
    totals = row_totals(reference.counts)
    normalised = normalise(reference.counts, float(np.median(totals)), totals)
    logged = normalised[:, variable_genes(normalised, 2000)].log1p()
    rng, halves = np.random.default_rng(seed), []
    for state in range(len(reference.states)):
        cells = logged[rng.permutation(np.flatnonzero(reference.codes == state))]
        halves.append([_Half(cells[start::2]) for start in range(2)] if cells.shape[0] >= FEWEST_TO_COMPARE else [])
    rows = []
    for (first, one), (second, other) in combinations(zip(reference.states, halves, strict=True), 2):
        auroc = np.nan
        if one and other:
            auroc = float(
                np.mean([_auroc(one[half], other[half], one[1 - half], other[1 - half]) for half in range(2)])
            )
        verdict = "too few cells" if np.isnan(auroc) else "distinct" if auroc >= LEAST_AUROC else "confusable"
        rows.append((first, second, auroc, verdict))
    table = pd.DataFrame(rows, columns=["state", "other_state", "auroc", "verdict"])
    return table.sort_values("auroc", kind="stable", ignore_index=True)


def separability_notes(pairs: pd.DataFrame, name: Callable[[str], str] = str) -> tuple[str, ...]:
    confusable = pairs[pairs.verdict == "confusable"]
    if confusable.empty:
        return ()
    named = "; ".join(
        f"{name(pair.state)} and {name(pair.other_state)}" for pair in confusable.head(PAIRS_NAMED).itertuples()
    )
    more = f"; and {len(confusable) - PAIRS_NAMED} more pairs" if len(confusable) > PAIRS_NAMED else ""
    return (
        f"Even the reference's own cells do not tell these states apart (AUROC under {LEAST_AUROC}): {named}{more}. "
        "Trust each pair's sum rather than its parts, or give both one label.",
    )


def reference_states(reference: LabelledCells, genes: Array, columns: Array, seed: int = 0) -> FoundStates:
    """States for spots with these `genes`, of which the reference's genes are `columns`, in its order."""
    markers, pairs = marker_table(reference), separability(reference, seed)
    means = _means(reference.counts, reference.codes, len(reference.states))
    # A gene that a state's few cells happen to lack is not taken to be impossible in it.
    cells = np.bincount(reference.codes[reference.codes >= 0], minlength=len(means))[:, None]
    means += UNSEEN_COUNTS * np.minimum(means.mean(axis=0) * cells + 0.1, 1) / np.maximum(cells, 1)
    profiles = pd.DataFrame(means, reference.states, reference.genes)
    return FoundStates(_states(profiles, markers, genes, columns), tables={"separability": pairs})


def profile_states(profiles: pd.DataFrame, genes: Array, columns: Array) -> FoundStates:
    """The same from states × genes of mean expression, on any linear scale. Equal totals imply equal cells."""
    shares = shares_of(profiles.to_numpy(float))
    faint = FAINT_PROFILE / shares.shape[1]
    parts, eligible = [], can_mark(profiles.columns)
    for state, name in enumerate(profiles.index):
        others = np.delete(shares, state, axis=0) + faint
        fold, over_rest = shares[state] / others.max(axis=0), shares[state] / np.median(others, axis=0)
        merit = np.log(np.maximum(over_rest, 1)) * np.minimum(fold, MOST_FOLD) * eligible
        best = np.argsort(-merit, kind="stable")[
            : np.clip((fold >= LEAST_FOLD).sum(), FEWEST_MARKERS, MARKERS_PER_STATE)
        ]
        parts.append(pd.DataFrame({"state": name, "gene": profiles.columns[best[merit[best] > 0]]}))
    floor = 0.1 * faint * profiles.sum(axis=1)
    return FoundStates(_states(profiles.add(floor, axis=0), pd.concat(parts), genes, columns))


def _states(profiles: pd.DataFrame, markers: pd.DataFrame, genes: Array, columns: Array) -> list[State]:
    positions, placed = pd.Series(columns, index=profiles.columns), np.full((len(profiles), len(genes)), np.nan)
    placed[:, columns] = profiles
    return [
        State(name, positions[markers.gene[markers.state == name]].to_numpy(), reference=profile)
        for name, profile in zip(profiles.index, placed, strict=True)
    ]


def _means(cells: Sparse, codes: Array, size: int) -> Array:
    members = indicator(codes, size)
    return np.asarray((members @ cells).toarray() / np.maximum(members.getnnz(axis=1), 1)[:, None])


class _Half:
    def __init__(self, cells: Sparse) -> None:
        self.cells = cells
        self.mean, self.variance = gene_moments(cells)


def _auroc(one: _Half, other: _Half, one_unseen: _Half, other_unseen: _Half) -> float:
    """Of a diagonal discriminant whose weights are shrunk by their standard errors."""
    variance = (one.variance + other.variance) / 2 + 0.02
    error = np.sqrt(variance * (1 / one.cells.shape[0] + 1 / other.cells.shape[0]))
    difference = one.mean - other.mean
    weights = np.sign(difference) * np.maximum(np.abs(difference) - error, 0) / variance
    above = np.subtract.outer(one_unseen.cells @ weights, other_unseen.cells @ weights)
    return float((np.sign(above).mean() + 1) / 2)
