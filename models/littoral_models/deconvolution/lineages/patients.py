"""Each patient's own tumour states, and the programmes that recur among patients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from littoral_models.atlas.lineages import lineages_of_profiles
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import UNRESOLVED, SpotFit, Spots, State, lineage_name
from littoral_models.deconvolution.layout import SpotGraph
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.deconvolution.states.naming import name_state
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, indicator, masks_of, shares_of

GENES, MARKERS = 1500, 50
MOSTLY = 0.5  # the tumour's share of a gene's counts, or of a spot's
FEWEST_SPOTS, MOST_STATES = 20, 3
# An axis divides a tumour if its variance is this many times what noise reaches, and neighbours agree on it this far.
ABOVE_NOISE, SPATIAL = 1.5, 0.3
SIGNIFICANCE = 0.05
COLUMNS = ["state", "patient", "spots", "markers", "programme", "patients_with_programme", "shared_genes"]


@dataclass(frozen=True)
class Found:
    patient: str
    sections: tuple[int, ...]
    spots: int
    profile: Array  # shares of the chosen genes' counts
    markers: Array  # positions among them, best first. Empty for a tumour that is not divided


def patient_states(
    spots: Spots,
    states: Sequence[State],
    patients: Sequence[str],
    seed: int,
    monitor: Monitor,
    in_text: Callable[[str], str] = str,
) -> FoundStates:
    """With the commonest epithelial state divided into each patient's own. `patients` names each section's."""
    heads = [state for state in states if not state.parent]
    whole = fit(spots, heads, seed, monitor)
    sample, rna = whole.sample, shares_of(whole.answers.proportions[whole.sample.rows] * whole.cell_size)
    rna, is_split = np.nan_to_num(rna), [any(state.parent == head.name for state in states) for head in heads]
    is_epithelial = lineages_of_profiles(list(sample.genes), whole.expression[:-1]) == "epithelial"
    abundance = rna[:, :-1].mean(axis=0) * is_epithelial * ~np.array(is_split)
    tumour = int(abundance.argmax())
    genes, found = _tumour_genes(whole, rna, tumour), list[Found]()
    for patient in dict.fromkeys(patients) if abundance.any() and len(genes) >= MARKERS else ():
        sections = tuple(code for code, own in enumerate(patients) if own == patient)
        rows = np.flatnonzero(np.isin(sample.sections, sections) & (rna[:, tumour] > MOSTLY))
        if len(rows) >= FEWEST_SPOTS:
            positions = None if sample.positions is None else sample.positions[rows]
            layout = SpotGraph(sample.sections[rows], len(patients), positions)
            counts = sample.counts[rows][:, genes].toarray()
            found += _divided(counts, _groups(counts, rna[rows], layout, seed), patient, sections)
    if len({each.patient for each in found}) < 2:
        return FoundStates(list(states))

    head = replace(heads[tumour], name=lineage_name(heads[tumour].name) + UNRESOLVED)
    grown, usual = (
        [state for state in states if state is not heads[tumour]],
        np.mean([f.profile for f in found], axis=0),
    )
    place = next(at for at, state in enumerate(states) if state is heads[tumour])
    children = list[State]()
    for each in found:
        markers = genes[each.markers if len(each.markers) else _raised(each.profile, usual)]
        reference = np.full(sample.width, np.nan)
        reference[genes] = each.profile
        taken = [state.name.rpartition(": ")[2] for state in children]
        name = f"{lineage_name(head.name)}: {name_state(map(str, sample.genes[markers]), taken)}"
        children.append(State(name, markers, reference, parent=head.name, sections=each.sections))
    grown[place:place] = [*children, head]
    table = _recurrence(found, children, sample.genes[genes])
    recurring = table["programme"][table["patients_with_programme"] > 1].nunique()
    note = (
        f"{in_text(head.name)} keeps what was not divided among {len(children)} states of single patients. "
        f"Programmes that recur in several patients: {recurring}. See tumour_states."
    )
    return FoundStates(grown, (note,), {"tumour_states": table})


def _tumour_genes(whole: SpotFit, rna: Array, tumour: int) -> Array:
    """The most abundant of those that the tumour expresses at least as much as the tissue's other cells do."""
    others = shares_of(rna.mean(axis=0) * (np.arange(rna.shape[1]) != tumour) + 1e-9) @ whole.expression
    level = whole.expression[tumour] * (whole.expression[tumour] >= others) * whole.sample.eligible
    level *= ~whole.sample.immunoglobulins
    return np.sort(np.argsort(-level, kind="stable")[: min(GENES, np.count_nonzero(level))])


def _groups(counts: Array, rna: Array, layout: SpotGraph, seed: int) -> Array:
    """A code for each spot. Depth, sections and the other cells in a spot are no states of its tumour."""
    depths = counts.sum(axis=1, keepdims=True) + 1
    expected = depths * shares_of(counts.sum(axis=0)) + 0.1
    residuals = layout.within_sections((counts - expected) / np.sqrt(expected))
    nuisance = layout.within_sections(np.c_[rna, np.log(depths)])
    residuals -= nuisance @ np.linalg.lstsq(nuisance, residuals, rcond=1e-2)[0]
    residuals /= residuals.std(axis=0) + 1e-6
    variances, axes = np.linalg.eigh(residuals @ residuals.T)
    variances, scores = variances[:-MOST_STATES:-1], (axes * np.sqrt(variances.clip(min=0)))[:, :-MOST_STATES:-1]
    noise = np.sqrt(residuals.shape).sum() ** 2  # Marchenko and Pastur's edge
    scores = scores[:, (variances > ABOVE_NOISE * noise) & (layout.autocorrelation(scores) > SPATIAL)]
    while scores.shape[1]:
        codes = kmeans2(layout.smoothed(scores), scores.shape[1] + 1, minit="++", seed=seed)[1]
        if np.bincount(codes, minlength=scores.shape[1] + 1).min() >= FEWEST_SPOTS / 2:
            return np.asarray(codes)
        scores = scores[:, :-1]
    return np.zeros(len(counts), int)


def _divided(counts: Array, codes: Array, patient: str, sections: tuple[int, ...]) -> list[Found]:
    sums = indicator(codes, int(codes.max()) + 1) @ counts + 1
    profiles, rests = shares_of(sums), shares_of(sums.sum(axis=0) - sums + 1)
    return [
        Found(patient, sections, int(size), own, _raised(own, rest)[: MARKERS * (len(sums) > 1)])
        for size, own, rest in zip(np.bincount(codes), profiles, rests, strict=True)
    ]


def _raised(profile: Array, rest: Array) -> Array:
    return np.argsort(np.sqrt(rest) - np.sqrt(profile), kind="stable")[:MARKERS]


def _recurrence(found: Sequence[Found], states: Sequence[State], genes: Array) -> pd.DataFrame:
    """Two patients' states are one programme if each is the other's best match, and they share more than by chance.

    Markers lean to abundant genes, so chance draws from the genes that mark any state, not from all.
    """
    marks = masks_of((each.markers for each in found), len(genes))
    owners, overlaps = np.array([each.patient for each in found]), marks @ marks.T.astype(int)
    pairs = [(one, other) for one, other in combinations(range(len(found)), 2) if owners[one] != owners[other]]
    links, pool = np.zeros(overlaps.shape, bool), max(marks.any(axis=0).sum(), MARKERS)
    for one, other in pairs:
        best = max(overlaps[one, owners == owners[other]].max(), overlaps[other, owners == owners[one]].max())
        chance = hypergeom.sf(overlaps[one, other] - 1, pool, MARKERS, MARKERS)
        links[one, other] = overlaps[one, other] == best and chance * len(pairs) < SIGNIFICANCE
    codes, rows = connected_components(links, directed=False)[1], []
    for each, state, code in zip(found, states, codes, strict=True):
        votes = marks[codes == code].sum(axis=0)
        shared = genes[np.argsort(-votes, kind="stable")[: min(np.count_nonzero(votes > 1), 10)]]
        markers = " ".join(genes[each.markers[:10]])
        rows.append(
            (state.name, each.patient, each.spots, markers, code + 1, len({*owners[codes == code]}), " ".join(shared))
        )
    return pd.DataFrame(rows, columns=COLUMNS)
