"""Which states share a lineage, and which markers each level may use: docs/methods/lineages.md."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.atlas.levels import MARKER_LEVEL, TRACE, levels_of, match_lists
from littoral_models.deconvolution.interface import UNRESOLVED, Spots, State, lineage_name
from littoral_models.deconvolution.model import MOST_STATES
from littoral_models.deconvolution.sample import SpotSample, draw_sample
from littoral_models.deconvolution.states.found import FoundStates
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array

CARCINOMA = "Epithelial or tumour cells"
EPITHELIUM = ("EPCAM", "KRT8", "KRT18", "KRT19", "KRT7", "CDH1", "ELF3", "CLDN4", "CLDN3", "CLDN7", "CD24", "SPINT2")
GLANDS = "glandular epithelium"
# The atlas's classes that are too alike to be fitted side by side. The grouping is model-labelled.
KIN = {
    "T cells": ("regulatory T", "CD8 T", "T"),
    "NK cells": ("NK",),
    "B cells": ("B",),
    "Plasma cells": ("plasma",),
    "Myeloid cells": ("plasmacytoid dendritic", "dendritic", "microglia", "monocyte", "macrophage"),
    "Endothelial cells": ("endothelial", "lymphatic"),
    "Fibroblasts": ("fibroblast",),
    "Mural cells": ("mural",),
}
FINE = 5  # a list with this many states of one lineage is finer than the atlas's levels can tell apart
SURE, FOLD, LINEAGE_MARKERS = 0.3, 4.0, 15
FEWEST_VOTES, COHERENT = 3, 0.5


@dataclass(frozen=True)
class Atlas:
    levels: Array  # genes × classes
    classes: tuple[str, ...]
    weights: Array  # states × classes, summing to the confidence of each match
    typical: Array  # genes: the level in the median class

    @staticmethod
    def of(genes: Array, states: Sequence[State]) -> "Atlas":
        matches = match_lists(genes, [state.markers for state in states])
        return Atlas(levels_of(genes)[1], matches.names, matches.weights * matches.confidence[:, None], matches.typical)

    def kin(self, places: Sequence[int]) -> Array:
        """A mask of the classes that these states resemble, and of their kin. Empty where the atlas is unsure."""
        weights = self.weights[list(places)].sum(axis=0)
        if weights.sum() < SURE:
            return np.zeros(len(weights), bool)
        best = self.classes[weights.argmax()]
        return np.isin(self.classes, next((own for own in KIN.values() if best in own), (best,)))

    def peak(self, classes: Array) -> Array:
        return np.asarray(self.levels[:, classes].max(axis=1, initial=0))


def grow_tree(
    spots: Spots,
    states: Sequence[State],
    declared: Mapping[str, str],
    seed: int = 0,
    by_lineage: bool = False,
    in_text: Callable[[str], str] = str,
) -> FoundStates:
    """The states to fit, each lineage's followed by the one that stands for it. A list that is no tree is unchanged.

    `declared` gives states' lineages. A state that is named as its lineage gives that lineage's own markers.
    `by_lineage` keeps the lineages alone.
    """
    if not declared and len(states) <= FINE:
        return FoundStates(list(states))
    atlas = Atlas.of(spots.genes, states)
    lineages = [declared.get(state.name) or state.name for state in states] if declared else _by_atlas(states, atlas)
    members = {name: [at for at, own in enumerate(lineages) if own == name] for name in lineages}
    if len(members) in (1, len(states)):
        return FoundStates(list(states))
    sample = draw_sample(spots, seed=seed)
    kin = {name: atlas.kin(places) for name, places in members.items()}
    is_held = np.any([*kin.values(), np.isin(atlas.classes, GLANDS)], axis=0)
    grown, left_out = list[State](), list[str]()
    for name, places in members.items():
        own, rivals = atlas.peak(kin[name]), atlas.peak(is_held & ~kin[name])
        family = [states[place] for place in places]
        if len(family) == 1:
            if (state := _alone(family[0], own, rivals, atlas, sample, bool(declared))) is None:
                left_out.append(family[0].name)
            grown += [state] if state else []
            continue
        head = next((state for state in family if lineage_name(state.name) == name), None)
        children = [state for state in family if state is not head]
        head = replace(head or _lineage(children, atlas, kin[name], rivals, sample), name=name + UNRESOLVED)
        # Where the atlas lacks the lineage, only the tissue can say whose a marker is.
        is_own = (np.maximum(own, MARKER_LEVEL / 2) >= np.maximum(rivals, FOLD * atlas.typical)) | ~kin[name].any()
        grown += [replace(each, markers=each.markers[is_own[each.markers]], parent=head.name) for each in children]
        grown.append(head)
    notes = []
    if not declared:
        named = str if by_lineage else in_text
        families = {state.parent: [each.name for each in grown if each.parent == state.parent] for state in grown}
        told = [f"{lineage_name(head)}: {', '.join(map(named, own))}" for head, own in families.items() if head]
        notes.append(f"The atlas grouped these states into lineages. {'. '.join(told)}. A lineage column overrides it.")
    if left_out:
        notes.append(
            "These states were left out, since they resemble no cells of the atlas, and the tissue does not bear out "
            f"their markers: {', '.join(left_out)}. To keep one, give its lineage."
        )
    if (carcinoma := _carcinoma(grown, sample)) is not None:
        grown.append(carcinoma)
        notes.append(f"The tissue holds epithelium that no listed state describes, so {in_text(CARCINOMA)} was added.")
    if by_lineage:
        grown = [replace(state, name=lineage_name(state.name)) for state in grown if not state.parent]
    if len(grown) > MOST_STATES or len({state.name for state in grown}) < len(grown):
        raise InputError(
            "BAD_STATES",
            f"With a column for each lineage, there may be {MOST_STATES} states, each with a name of its own. "
            f"Merge some states, and end no name with{UNRESOLVED}.",
        )
    return FoundStates(grown, tuple(notes))


def _by_atlas(states: Sequence[State], atlas: Atlas) -> list[str]:
    """A reference says how its own states differ, so only marker lists are grouped."""
    names, masks = [state.name for state in states], np.array([np.isin(atlas.classes, own) for own in KIN.values()])
    weights = atlas.weights @ masks.T
    codes = np.where(weights.max(axis=1) >= SURE, weights.argmax(axis=1), -1)
    sizes = Counter(codes[codes >= 0])
    if any(state.has_profile for state in states) or len(sizes) < 2 or max(sizes.values()) < FINE:
        return names
    # A state of tumours, which the atlas lacks, still lists some genes that one lineage has more than the others.
    held = np.array([*sizes])
    peaks = np.stack([*(atlas.peak(masks[code]) for code in held), atlas.peak(np.isin(atlas.classes, GLANDS))], axis=1)
    is_telling = peaks > FOLD * (np.median(peaks, axis=1, keepdims=True) + TRACE / 10)
    for place in map(int, np.flatnonzero((codes < 0) & (atlas.weights.max(axis=1) < SURE))):
        ballots = is_telling[states[place].markers]
        votes = ballots.sum(axis=0)
        if votes[:-1].max() >= max(FEWEST_VOTES, ballots.any(axis=1).sum() / 2, votes[-1] + 1):
            codes[place] = held[votes[:-1].argmax()]
    return [[*KIN][code] if code >= 0 else name for code, name in zip(codes, names, strict=True)]


def _lineage(children: Sequence[State], atlas: Atlas, kin: Array, rivals: Array, sample: SpotSample) -> State:
    """Fine lists leave out what their states share, so a lineage's markers come from the atlas where they can."""
    pooled = np.unique(np.concatenate([state.markers for state in children]))
    if references := [state.reference for state in children if state.reference is not None]:
        return State("", pooled, np.mean(references, axis=0))
    if not kin.any():
        return State("", pooled)
    level = np.median(atlas.levels[:, kin], axis=1)
    merit = np.sqrt(level) * np.log((level + TRACE) / (rivals + TRACE) / FOLD).clip(min=0)
    merit *= sample.eligible & (sample.expression > 0)
    best = np.argsort(-merit, kind="stable")[: min(LINEAGE_MARKERS, np.count_nonzero(merit))]
    return State("", best if len(best) >= FEWEST_VOTES else pooled)


def _alone(state: State, own: Array, rivals: Array, atlas: Atlas, sample: SpotSample, declared: bool) -> State | None:
    """A lineage of one state, without the markers that other lineages express more."""
    if state.has_profile:
        return state
    if own.any() or declared:
        kept = state.markers[(np.maximum(own, MARKER_LEVEL) >= rivals)[state.markers] | ~own.any()]
        state = replace(state, markers=kept if len(kept) else state.markers)
    if declared or match_lists(sample.genes, [state.markers]).confidence[0] == 1:
        return state
    is_restricted = FOLD * atlas.typical <= atlas.levels.max(axis=1)
    kept = state.markers[is_restricted[state.markers]]
    is_borne_out = np.count_nonzero(sample.expression[kept]) > 1 and sample.coherence([kept])[0] >= COHERENT
    return replace(state, markers=kept) if is_borne_out else None


def _carcinoma(states: Sequence[State], sample: SpotSample) -> State | None:
    """If the tissue is rich in the genes of glands and their tumours, and no state lists them or has a profile."""
    markers = np.flatnonzero(np.isin(np.char.upper(sample.genes.astype(str)), EPITHELIUM))
    if len(markers) < FEWEST_VOTES or any(state.has_profile or state.name == CARCINOMA for state in states):
        return None
    if any(FOLD * np.isin(state.markers, markers).sum() > len(state.markers) for state in states):
        return None
    known, levels, classes = levels_of(sample.genes)
    glands = levels[markers, classes.index(GLANDS)].sum() / levels[:, classes.index(GLANDS)].sum()
    is_held = sample.expression[markers].sum() / sample.expression[known].sum() >= glands / 20
    return State(CARCINOMA, markers) if is_held else None
