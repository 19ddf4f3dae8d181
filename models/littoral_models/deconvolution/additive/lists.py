"""What the marker lists say of each spot, before any fit: equation 6 of docs/methods/deconvolution.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.atlas.levels import AtlasMatches, match_lists
from littoral_models.deconvolution.additive.genes import enriched, telling_genes, usable_genes
from littoral_models.deconvolution.additive.levels import Levels
from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.additive.unassigned import fails_as_a_whole, unlisted_cells
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.panel import Panel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array, masks_of, shares_of
from littoral_models.numerics.spatial import section_rows


@dataclass(frozen=True)
class Lists:
    atlas: AtlasMatches  # on the scale of the measured genes; it has no confidence in a reference's states
    markers: Sequence[Array]
    own: Array
    least: Array
    tumour: Array  # listed states, from 0 to 1: how surely each is of a class that forms tumours
    most: Array  # listed states: a bound on the mean share
    shares: Array  # spots × states, with the unassigned: what the markers alone say


def read_lists(sample: SpotSample, states: Sequence[State], settings: Settings) -> Lists:
    markers = [_without_immunoglobulins(state.markers, sample) for state in states]
    atlas, tissue = match_lists(sample.genes, markers), sample.expression + TINY
    tumour, known = atlas.variable * atlas.confidence, atlas.known & sample.eligible
    scale = tissue @ known / ((atlas.profiles @ known).mean() + TINY)
    atlas = replace(
        atlas,
        profiles=np.where(atlas.known, atlas.profiles * scale, tissue),
        # A reference says more of its own states than the atlas can.
        confidence=atlas.confidence * settings.atlas * [state.reference is None for state in states],
    )
    levels = Levels.of(sample, markers, atlas, settings)
    shares = levels.fill(levels.own, settings).clip(max=1)
    # Where the atlas gives a level, a section needs no other to read its markers.
    for rows in section_rows(sample.sections) if len(sample.measured) > 1 and atlas.confidence.any() else ():
        here = Levels.of(sample.only(rows), markers, atlas, settings)
        shares[rows] += atlas.confidence * (here.fill(here.own, settings).clip(max=1) - shares[rows])
    shares, least, most = shares + settings.tail / len(states), levels.least, np.ones(len(states))
    coherence = levels.coherence
    if fails_as_a_whole(levels, atlas, sample.depths, settings) and all(map(len, markers)):
        # Shares need not add up to the tissue now, so only the markers' levels can bound them.
        shares = shares * np.maximum(coherence**2, settings.tail)
        least, most = 1 - coherence**2 * (1 - least), shares.mean(axis=0)
        unassigned = (1 - settings.slack * shares.sum(axis=1)).clip(min=0)
    else:
        unassigned = unlisted_cells(sample, markers, levels, settings)
        # What known levels leave of a section is mostly the tumour's, whose level is the least sure.
        means, give = sample.layout.section_means(shares), 1 + settings.tumour_give * atlas.variable * atlas.confidence
        for _ in range(settings.steps):
            total = means.sum(axis=1, keepdims=True) + unassigned.mean()
            step = total ** -(give / (shares_of(means) @ give)[:, None] / 2)
            means, shares = means * step, shares * step
    shares = np.c_[shares_of(shares) * (1 - unassigned[:, None]), unassigned]
    # Immunoglobulins may be all that tells plasma cells from B cells. But those found in the spots may be mere spread.
    markers = [state.markers if state.start is None else own for state, own in zip(states, markers, strict=True)]
    return Lists(atlas, markers, levels.own, least, tumour, most, shares.astype(np.float32))


def _without_immunoglobulins(markers: Array, sample: SpotSample) -> Array:
    others = markers[~sample.immunoglobulins[markers]]
    return others if sample.expression[others].any() else markers


def choose_panel(sample: SpotSample, states: Sequence[State], lists: Lists, settings: Settings) -> Panel:
    """The markers, and the genes that most set each state apart, by its profile or by the spots richest in it."""
    detected, usable = sample.expression > 0, usable_genes(sample)
    usable |= masks_of(lists.markers, sample.width).any(axis=0) & detected & sample.eligible
    given = np.array([*(state.reference is not None for state in states), False])
    genes = [own[detected[own]] for own, state in zip(lists.markers, states, strict=True) if state.reference is None]
    if given.any():
        references = np.array([state.reference for state in states if state.reference is not None])
        usable &= references.sum(axis=0) > 0
        each = max(settings.reference_genes, settings.least_values // len(references) // len(sample.sections))
        genes.append(telling_genes(references, usable, each).ravel())
    present = lists.shares.any(axis=0)
    guesses = enriched(sample, shares_of(lists.shares.T[present] ** 2).T)
    if starts := [state.start for state in states if state.start is not None]:
        genes.append(telling_genes(np.array(starts), usable, settings.found_genes).ravel())
    genes.append(telling_genes(guesses, usable, settings.following_genes)[~given[present]].ravel())
    return Panel(sample, np.unique(np.concatenate(genes)), lists.markers, usable)
