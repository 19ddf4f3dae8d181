"""Turn programmes into states: each gets its marker genes, a name made from them, and a profile over all genes."""

from collections.abc import Iterable

import numpy as np

from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.states.programmes import Programmes
from littoral_models.deconvolution.states.survey import Survey
from littoral_models.numerics.arrays import Array

MOST_MARKERS, MOST_PANEL_MARKERS = 30, 10
PANEL_GENES = 500
FEWEST_MARKERS = 3
GENES_IN_NAME = 3
OWN_FOLD = 2.0


def name_state(markers: Iterable[str], taken: Iterable[str]) -> str:
    """The leading markers in alphabetical order, so that a change in their ranks does not change the name."""
    name, used = "_".join(sorted(list(markers)[:GENES_IN_NAME])), set(taken)
    return next(option for n in range(1, len(used) + 2) if (option := name if n == 1 else f"{name}_{n}") not in used)


def is_own(profiles: Array, programme: int) -> Array:
    """The genes at least twice as high here as in any other programme."""
    return np.asarray(profiles[programme] > OWN_FOLD * np.delete(profiles, programme, axis=0).max(axis=0))


def marker_genes(profiles: Array, programme: int) -> Array:
    """Its own genes, by the evidence that a count of them gives.

    Where there are too few, those furthest above the average programme follow.
    """
    profile, others = profiles[programme], np.delete(profiles, programme, axis=0)
    own = is_own(profiles, programme)
    lead = np.sqrt(profile) - np.sqrt(np.where(own, others.max(axis=0), others.mean(axis=0)))
    most = MOST_MARKERS if len(profile) > PANEL_GENES else MOST_PANEL_MARKERS
    return np.lexsort((-lead, ~own))[: np.clip(own.sum(), FEWEST_MARKERS, most)]


def as_states(survey: Survey, programmes: Programmes, genes: Array) -> list[State]:
    """Commonest first."""
    full = full_profiles(survey, programmes)
    states: list[State] = []
    for programme in np.argsort(-programmes.abundance, kind="stable"):
        markers = survey.genes[marker_genes(programmes.profiles, programme)]
        name = name_state(map(str, genes[markers]), [state.name for state in states])
        states.append(State(name, markers, start=full[programme]))
    return states


def full_profiles(survey: Survey, programmes: Programmes) -> Array:
    """Programmes × all genes, by non-negative least squares on the shares, weighted as counts are."""
    amounts = programmes.shares * (survey.counts.sum(axis=1, keepdims=True) + 1e-3)
    gram, pull = programmes.shares.T @ amounts, (survey.sample.counts.T @ programmes.shares).T
    profiles = pull / gram.sum(axis=1, keepdims=True)
    for _ in range(40):
        profiles *= pull / (gram @ profiles + 1e-12)
    profiles[:, survey.genes] = programmes.profiles
    return np.asarray(profiles)
