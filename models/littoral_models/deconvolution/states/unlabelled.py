"""States from the counts alone."""

import numpy as np
import pandas as pd

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.deconvolution.states.naming import as_states
from littoral_models.deconvolution.states.programmes import (
    DOMINANT,
    FAINT,
    Programmes,
    factorise,
    find_programmes,
    join_programmes,
)
from littoral_models.deconvolution.states.survey import Survey, has_structure, survey_spots
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor

MOST_STATES = 40
# Programmes fitted for each state wanted, one number an attempt.
SURPLUS = (3, 2, 3)
PROGRAMMES_TO_COUNT = 27
# About what it costs to join two states of 4% each that share neither genes nor many spots.
LEAST_GAP = 0.06
ABOVE_NOISE = 2.0


def find_states(spots: Spots, number: int | None = None, seed: int = 0, monitor: Monitor = SILENT) -> FoundStates:
    """`number` states, or as many as can be told apart; commonest first."""
    rng = np.random.default_rng(seed)
    survey = survey_spots(spots, (), seed, monitor)
    most = min(MOST_STATES, survey.capacity)
    notes, tables = [], {}
    if number is None:
        number, why, tables["state_number"] = choose_number(survey, rng, monitor)
        notes.append(why)
    if not 2 <= number <= most:
        raise InputError("BAD_STATE_COUNT", f"This data can be split into 2 to {most} states, not {number}.")

    def attempt(surplus: int) -> Programmes:
        many = find_programmes(survey, min(surplus * number, survey.capacity), rng, monitor)
        joined = many.grouped(list(join_programmes(survey, many))[-number].groups)
        return factorise(survey, joined.shares, joined.coherence, monitor)

    best = max(map(attempt, SURPLUS), key=_distinctness)
    notes.append(
        "No markers were given, so the states were found in the counts and named after their leading genes. A state "
        "may be a cell type, part of one, or types that always lie together: read its markers before naming it."
    )
    return FoundStates(as_states(survey, best, spots.genes), tuple(notes), tables)


def choose_number(survey: Survey, rng: np.random.Generator, monitor: Monitor = SILENT) -> tuple[int, str, pd.DataFrame]:
    """The most states whose closest two are still clearly apart, why, and the evidence for every number."""
    if not has_structure(survey, rng):
        raise InputError(
            "NO_STATES_FOUND",
            "These spots differ no more than counting noise explains, so no states can be found in them. "
            "Supply markers, or sum the spots into larger bins.",
        )
    many = find_programmes(survey, min(PROGRAMMES_TO_COUNT, survey.capacity), rng, monitor)
    cuts = list(join_programmes(survey, many))[-2::-1]
    gaps = np.array([cut.gap for cut in cuts])
    # The last splits of so many programmes divide only noise, so they estimate it.
    needed = max(LEAST_GAP, ABOVE_NOISE * float(np.median(gaps[len(gaps) // 2 :])))
    purities = [many.grouped(cut.groups).purity for cut in cuts]
    least_purity = np.array([purity.min() for purity in purities])
    apart = (gaps >= needed) & (many.spatial | (least_purity >= DOMINANT))
    last = int(np.flatnonzero(apart).max(initial=0))
    number = max(2, int((purities[last] >= FAINT).sum()))
    why = (
        f"Chose {number} states. Split into {last + 2} groups, the closest two differ in "
        f"{'genes and place' if many.spatial else 'genes'} by {gaps[last]:.3f}, "
        f"where {needed:.3f} stands clear of noise."
    )
    if last + 1 < len(gaps) and gaps[last + 1] < needed:
        why += f" With one more they would differ by {gaps[last + 1]:.3f}."
    elif last + 1 < len(gaps):
        why += " One more would dominate no spot."
    if number < last + 2:
        why += f" {last + 2 - number} groups, under {FAINT:.0%} of even their richest spots, were not counted."
    table = pd.DataFrame(
        {"groups": np.arange(len(cuts)) + 2, "gap": gaps, "needed": needed, "least_purity": least_purity}
    )
    return number, f"{why} Set the number of states to choose another.", table


def _distinctness(programmes: Programmes) -> float:
    """High when every state has genes of its own."""
    second, first = np.sqrt(np.sort(programmes.profiles, axis=0)[-2:])
    own = np.bincount(programmes.profiles.argmax(axis=0), (first - second) ** 2, len(programmes))
    return float(np.log(own + 1e-9).mean())
