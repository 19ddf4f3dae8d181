"""Present, absent or uncertain: for each spot and for each section. A state is present only where its markers are."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from littoral_models.deconvolution.interface import ANALYSED, Answers
from littoral_models.numerics.arrays import Array, indicator, masks_of, shares_of

PRESENT, ABSENT = 0.9, 0.1  # the chances beyond which a spot is called
UNMARKED = 0.85  # the most that the chance can be without the state's own markers
# A section holds a state when this share of its spots is called for it, and their markers stand this far out.
FEWEST_PRESENT, LEAST_FOLD, LEAST_Z = 0.002, 1.3, 4.0
# A state is absent where it has under the first share, and would have under the second were all equally likely.
TRACE, MOST_ALLOWED = 0.005, 0.02
# States that reach this part of each other's markers' levels, on average, are also reported as one.
GROUP_KINSHIP = 0.3


def inseparable_groups(profiles: Array, listed: Array) -> list[Array]:
    """The positions of the states in each group of two or more. One that holds every state would say nothing."""
    # Each profile's level of each list's markers, over that of the list's own state.
    levels = np.log(profiles + 1e-12) @ shares_of(listed * profiles**0.25).T
    logs = levels - levels.diagonal() - 50 * ~listed.any(axis=1)
    distances = squareform(np.maximum(-(logs + logs.T) / 2, 0), checks=False)
    codes = hierarchy.fcluster(hierarchy.linkage(distances, "average"), -np.log(GROUP_KINSHIP), "distance")
    members = (np.flatnonzero(codes == code) for code in dict.fromkeys(codes))
    return [each for each in members if 1 < len(each) < len(codes)]


def membership(states: int, groups: list[Array]) -> Array:
    """(States, then groups) × states, 0 or 1."""
    return masks_of([*range(states), *groups], states).astype(np.float32)


def specific_markers(profiles: Array, listed: Array, sums: Array) -> Array:
    """(States, then groups) × genes, 0 or 1: the markers that are higher in it than in any other state.

    Failing any, all of its markers serve.
    """
    lists = (sums @ listed) > 0
    inside, outside = (np.array([profiles[own].max(axis=0) for own in side]) for side in (sums > 0, sums == 0))
    is_specific = lists & (inside > outside)
    return np.where(is_specific.any(axis=1, keepdims=True), is_specific, lists).astype(np.float32)


def marked_presence(presence: Array, marker_counts: Array, marker_background: Array, markers: Array) -> Array:
    shows = (marker_counts > marker_background) | ~markers.any(axis=1)
    return np.asarray(np.where(shows, presence, np.minimum(presence, UNMARKED)))


def detection_calls(presence: Array) -> Array:
    """1 for present, -1 for absent and 0 for uncertain. NaN stays NaN."""
    return np.where(np.isnan(presence), presence, (presence >= PRESENT).astype(np.int8) - (presence <= ABSENT))


@dataclass(frozen=True)
class SectionCalls:
    """Each is sections × (states, then groups)."""

    calls: Array  # as detection_calls gives them
    means: Array
    present: Array  # the share of the spots that is called for it
    marker_fold: Array  # where it probably lies: its markers' counts over those that the other states would give
    spots: Array  # sections

    @property
    def overall(self) -> Array:
        """Present in any section, or absent from all."""
        return np.asarray(self.calls[self.spots > 0].max(axis=0))


def section_calls(answers: Answers, sections: Array, count: int, groups: list[Array]) -> SectionCalls:
    members = indicator(np.where(answers.status == ANALYSED, sections, -1), count)
    spots, sums = np.diff(members.indptr), membership(answers.proportions.shape[1], groups)
    means = members @ answers.proportions @ sums.T / np.maximum(spots, 1)[:, None]
    called = members @ (answers.presence >= PRESENT).astype(np.float32)
    # The spots are chosen before their markers are looked at, so that a chance count cannot choose its own spot.
    likely = answers.presence >= UNMARKED - 1e-3
    seen, others = (members @ (likely * each) for each in (answers.marker_counts, answers.marker_background))
    fold = (seen + 1) / (others + 1)
    stands_out = (fold >= LEAST_FOLD) & (seen - others >= LEAST_Z * np.sqrt(others + 1))
    # The unassigned, and a reference's state with no gene of its own, have no markers to stand out.
    stands_out |= np.nansum(answers.marker_background, axis=0) == 0
    is_present = stands_out & (called >= np.maximum(FEWEST_PRESENT * spots, 2)[:, None])
    is_excluded = (means < TRACE) & (members @ answers.most @ sums.T < MOST_ALLOWED * spots[:, None])
    calls = np.select([is_present, is_excluded], [1, -1], 0)
    return SectionCalls(calls, means, called / np.maximum(spots, 1)[:, None], fold, spots)
