"""What states and spots must offer before either method starts."""

from collections.abc import Sequence

import numpy as np

from littoral_models.deconvolution.checks.quality import gene_contributions
from littoral_models.deconvolution.interface import PUBLISHED, Spots, State
from littoral_models.deconvolution.model import MOST_STATES, SpotModel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array, shares_of

# A frozen model needs this share of its genes, and of the evidence that they carry for each state.
FEWEST_GENES, LEAST_EVIDENCE = 0.5, 0.2


def check_frozen(model: SpotModel, spots: Spots, columns: Array) -> None:
    genes = columns[model.modelled]
    measured = np.ones((1, len(spots.genes)), bool) if spots.measured is None else spots.measured
    matched = measured[:, genes] & (genes >= 0)
    evidence = gene_contributions(model.profiles)[:, :-1].clip(min=0)
    kept = shares_of(evidence) @ matched.T
    if matched.mean(axis=1).min() < FEWEST_GENES or kept.min() < LEAST_EVIDENCE:
        raise InputError(
            "TOO_FEW_GENES",
            f"Only {matched.sum(axis=1).min()} of the model's {len(genes)} genes are measured in these data, and they "
            f"hold {kept.min():.0%} of the evidence for {model.states[kept.min(axis=1).argmin()]!r}. A frozen model "
            f"needs {FEWEST_GENES:.0%} of its genes and {LEAST_EVIDENCE:.0%} of each state's evidence. "
            "Check the species and gene names, or fit these data afresh with markers.",
        )


def check_states(states: Sequence[State], preset: str) -> None:
    if not 2 <= len(states) <= MOST_STATES:
        raise InputError(
            "BAD_STATES",
            f"Deconvolution needs from 2 to {MOST_STATES} states, and {len(states)} were given. "
            "List every major state of the tissue, one to a column.",
        )
    unknown = [
        state.name for state in states if not len(state.markers) and (not state.has_profile or preset == PUBLISHED)
    ]
    if unknown:
        raise InputError(
            "NO_MARKERS",
            f"No marker of {', '.join(map(repr, unknown))} is among the measured genes. "
            "Add markers that these data measure, or remove the state.",
        )
    lists: dict[frozenset[int], str] = {}
    for state in states:
        if not state.has_profile and (twin := lists.setdefault(frozenset(state.markers), state.name)) != state.name:
            raise InputError(
                "SAME_MARKERS",
                f"{twin!r} and {state.name!r} have the same measured markers, so nothing can tell them apart. "
                "Merge them, or give each a marker of its own.",
            )


def check_detected(states: Sequence[State], sample: SpotSample) -> None:
    detected = np.bincount(sample.counts.indices, minlength=sample.counts.shape[1]) > 0
    if not any(state.has_profile or detected[state.markers].any() for state in states):
        raise InputError(
            "NO_MARKERS", "No marker has a single count in these spots. Check that the markers are for this tissue."
        )
