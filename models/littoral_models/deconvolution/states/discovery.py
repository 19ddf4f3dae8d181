"""States that the tissue holds and the marker list lacks.

What a fit leaves unassigned becomes a state first. Then the counts are split into programmes without the markers'
help, and each that no state accounts for is tried as one more. A true addition frees the listed states to follow their
markers more closely, or fills spots of its own at no cost to them; a mere variant of a listed state takes that state's
markers away from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from littoral_models.deconvolution.additive.fit import learn
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.interface import Spots, State
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.deconvolution.states.naming import FEWEST_MARKERS, is_own, marker_genes, name_state
from littoral_models.deconvolution.states.programmes import (
    FAINT,
    Programmes,
    colocation,
    factorise,
    find_programmes,
    join_programmes,
)
from littoral_models.deconvolution.states.survey import Survey, survey_spots
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, shares_of
from littoral_models.numerics.metrics import correlations

SPARE_PROGRAMMES = 4
MOST_PROGRAMMES = 60
MOST_REJECTED = 8
LEAST_PROGRAMME = 0.04
# A programme is accounted for when a listed state has both its map and its markers, to this degree.
ACCOUNTED = 0.85
LEAST_SHARE = 0.08
LEAST_OWN_GENES = 0.005  # as a share of the informative genes
LEAST_RIVAL = 0.01
# Changes in the mean correlation of a state's map with its markers, summed over the listed states and for any one.
CLEAR_GAIN, MOST_LOSS, MOST_OWN_LOSS = 0.03, 0.05, 0.1
STRANGER, KIN = 0.3, 0.67
# A related state that is this pure in some spots is distinct from its relative.
ALONE = 0.9
MOST_COLOCATION, LEAST_PURITY, LEAST_FOLLOWING = 0.5, 0.6, 0.3
COLUMNS = ["state", "markers", "share", "purity", "gain", "nearest", "kinship", "verdict"]
ADDED = "added"
TRIAL = Settings(coverage=0, lack=1, least_depth=0, most_rounds=6)  # a trial leaves nothing unassigned


@dataclass(frozen=True)
class Trial:
    """A fit of some states to the sample."""

    states: list[State]
    programmes: Programmes
    genes: Array
    cell_shares: Array  # each state's mean share of a spot's cells
    following: list[Array]  # for each state, the correlation of its map with each of its markers

    @property
    def share(self) -> float:
        """The last state's, of RNA or of cells, whichever is greater."""
        return float(max(self.programmes.abundance[-1], self.cell_shares[-1]))

    def contrast(self, informative: Array) -> tuple[Array, Array]:
        """The informative genes, and their profiles in the last state and in any other that the tissue holds."""
        kept, abundance = np.isin(self.genes, informative), self.programmes.abundance
        held = np.r_[abundance[:-1] >= min(LEAST_RIVAL, abundance[:-1].max()), True]
        return self.genes[kept], self.programmes.profiles[held][:, kept]


def discover_states(
    spots: Spots, listed: Sequence[State], seed: int = 0, monitor: Monitor = SILENT, in_text: Callable[[str], str] = str
) -> FoundStates:
    """The listed states, followed by any that were missing. `in_text` writes a state's name within a sentence."""
    rng = np.random.default_rng(seed)
    survey = survey_spots(spots, [state.markers for state in listed], seed, monitor)
    many = find_programmes(survey, min(3 * len(listed) + 3, MOST_PROGRAMMES, survey.capacity), rng, monitor)
    cut = list(join_programmes(survey, many))[-min(len(listed) + SPARE_PROGRAMMES, len(many))]
    programmes = factorise(survey, many.grouped(cut.groups).shares, many.coherence, monitor)

    states, rows = list(listed), list[tuple[object, ...]]()
    if found := _unassigned_state(survey, programmes, states, monitor):
        states.append(found[0])
        rows.append(
            (found[0].name, " ".join(spots.genes[found[0].markers[:10]]), *found[1:], np.nan, "", np.nan, ADDED)
        )

    current = _try(survey.sample, states, programmes.coherence, monitor)
    untried = (programmes.abundance >= LEAST_PROGRAMME) & (programmes.purity >= FAINT)
    while len(rows) - (len(current.states) - len(listed)) < MOST_REJECTED:
        accounted = _accounted_for(survey, programmes, current)
        promise = programmes.abundance * (1 - accounted) * (untried & (accounted < ACCOUNTED))
        if not promise.any():
            break
        chosen = int(promise.argmax())
        untried[chosen] = False
        candidate = State("", survey.genes[marker_genes(programmes.profiles, chosen)])
        trial = _try(survey.sample, [*current.states, candidate], programmes.coherence, monitor)
        *evidence, verdict = _evidence(survey, current, trial, len(listed), in_text)
        # The programme may have been only part of its state, so the fitted profile gives the better markers.
        genes, rivals = trial.contrast(survey.genes)
        markers = genes[marker_genes(rivals, -1)]
        name = name_state(map(str, spots.genes[markers]), [state.name for state in current.states])
        if verdict == ADDED:
            trial = _try(survey.sample, [*current.states, State(name, markers)], programmes.coherence, monitor)
            if trial.share >= LEAST_SHARE / 2:
                current = trial
            else:
                verdict = "vanishes when fitted from its own markers"
        rows.append((name, " ".join(spots.genes[markers[:10]]), *evidence, verdict))

    added = ", ".join(in_text(state.name) for state in current.states[len(listed) :])
    note = (
        f"Discovered and added what no listed state accounts for, named after its leading genes: {added}."
        if added
        else "Discovery added no state. It passes over rare populations and variants of the listed states."
    )
    return FoundStates(current.states, (note,), {"discovery": pd.DataFrame(rows, columns=COLUMNS)})


def _try(sample: SpotSample, states: list[State], coherence: float, monitor: Monitor) -> Trial:
    learned = learn(sample, states, TRIAL, monitor)
    amounts, parameters = learned.estimate.amounts + 1e-9, learned.estimate.parameters
    shares = shares_of(amounts)
    following = [
        correlations(shares[:, [place]], sample.counts[:, state.markers].toarray() / sample.depths[:, None])[0]
        for place, state in enumerate(states)
    ]
    programmes = Programmes(shares, parameters.profiles[:, :-1], coherence)
    return Trial(
        states,
        programmes,
        learned.panel.genes,
        shares_of(amounts / learned.estimate.hyper.cell_size).mean(axis=0),
        following,
    )


def _unassigned_state(
    survey: Survey, programmes: Programmes, states: list[State], monitor: Monitor
) -> tuple[State, float, float] | None:
    """What a fit of these states leaves unassigned, as a state; its share of the RNA; and its purity."""
    sample = survey.sample
    learned = learn(sample, states, monitor=monitor)
    markers = learned.unassigned_genes()
    # The unassigned may be several missing states. Keep the genes of one, and leave the others to be tried.
    levels = programmes.profiles[:, pd.Index(survey.genes).get_indexer(markers)] * np.isin(markers, survey.genes)
    nearness = levels / (levels.max(axis=0) + 1e-12)
    markers = markers[nearness[nearness.sum(axis=1).argmax()] >= STRANGER]
    if len(markers) < FEWEST_MARKERS:
        return None
    shares, name = (
        shares_of(learned.estimate.amounts)[:, -1],
        name_state(sample.genes[markers], [s.name for s in states]),
    )
    return State(name, markers), float(shares.mean()), float(np.quantile(shares, 0.98))


def _accounted_for(survey: Survey, programmes: Programmes, fitted: Trial) -> Array:
    """For each programme, from 0 to 1: how far one state both lies where it does and has markers that peak in it."""
    nearness = programmes.profiles / (programmes.profiles.max(axis=0) + 1e-12)
    likeness = np.maximum(correlations(programmes.shares, fitted.programmes.shares), 0) ** 2
    for place, state in enumerate(fitted.states):
        markers = np.isin(survey.genes, state.markers)
        if markers.any():
            likeness[:, place] = np.minimum(likeness[:, place], np.median(nearness[:, markers], axis=1))
    return np.asarray(likeness.max(axis=1))


def _evidence(
    survey: Survey, before: Trial, after: Trial, listed: int, in_text: Callable[[str], str]
) -> tuple[float, float, float, str, float, str]:
    fitted, profiles = after.programmes, after.programmes.profiles
    pairs = zip(before.following, after.following[:-1], strict=True)
    changes = np.array([(new - old).mean() if len(old) else 0.0 for old, new in pairs])
    # A discovered state's markers were read from its own fit, so any narrowing of it would look like a gain.
    changes[listed:] = np.minimum(changes[listed:], 0)
    gain, purity = float(changes.sum()), float(fitted.purity[-1])
    # One abundant marker can relate two states, as the subtypes of a lineage may share little else.
    weights = np.array([np.isin(after.genes, state.markers) for state in before.states]) / np.sqrt(
        profiles.max(0) + 1e-12
    )
    levels = profiles @ weights.T
    kinships = levels[-1] / (levels.max(axis=0) + 1e-12)
    nearest, kinship = before.states[int(kinships.argmax())].name, float(kinships.max())
    has_ground = (
        fitted.spatial
        and (kinship < STRANGER or colocation(survey, fitted.shares)[-1, :-1].max() <= MOST_COLOCATION)
        and purity >= LEAST_PURITY
        and after.following[-1][:10].mean() >= LEAST_FOLLOWING
    )
    if after.share < LEAST_SHARE:
        verdict = "too rare"
    elif is_own(after.contrast(survey.genes)[1], -1).sum() < max(2, LEAST_OWN_GENES * len(survey.genes)):
        verdict = "too few genes of its own"
    elif gain < -MOST_LOSS or (gain < (0 if kinship < STRANGER else CLEAR_GAIN) and changes.min() < -MOST_OWN_LOSS):
        verdict = f"takes markers from {in_text(before.states[int(changes.argmin())].name)}"
    elif has_ground:
        verdict = ADDED
    elif kinship > KIN and purity < ALONE:
        verdict = f"a variant of {in_text(nearest)}"
    else:
        verdict = ADDED if gain >= CLEAR_GAIN else "makes no listed state clearer"
    return after.share, purity, gain, nearest, kinship, verdict
