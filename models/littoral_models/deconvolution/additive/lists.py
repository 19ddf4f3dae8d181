"""What the tissue and the atlas say of the marker lists: equations 4 and 5 of docs/methods/deconvolution.md.

A score or a level is the markers' share of the counts, as a multiple of that in the whole tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.atlas.levels import AtlasMatches, match_lists
from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.panel import Panel
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array, shares_of
from littoral_models.numerics.spatial import section_rows


@dataclass(frozen=True)
class Levels:
    """Of each listed state."""

    scores: Array  # spots × states
    coherence: Array
    known: Array  # in the atlas's like cells
    lowest: Array  # the least that is believable: a tumour may fall far short of the atlas
    peak: Array
    own: Array  # in a spot that the state fills
    least: Array  # in the spots that have least of it
    baseline: Array  # the part of that which other states give

    @staticmethod
    def of(sample: SpotSample, markers: Sequence[Array], atlas: AtlasMatches, settings: Settings) -> "Levels":
        scores, tissue = sample.marker_scores(markers), sample.expression + TINY
        least, peak = np.quantile(scores, [settings.rare, 1 - settings.tail], axis=0)
        least, peak = np.maximum(least, settings.tail), np.maximum(peak, 1 + settings.rare)
        known, shared = np.zeros(len(markers)), np.ones(len(markers))
        for state, listed in enumerate(markers):
            if len(genes := listed[atlas.known[listed] & (sample.measured[:, listed].any(axis=0))]):
                levels = atlas.profiles[:, genes] + TINY
                logs = np.log(levels[state] / tissue[genes])
                logs = logs.clip(*np.median(logs) + settings.marker_range * np.array([-1, 1]))
                known[state] = np.exp(np.average(logs, weights=levels[state] ** settings.marker_power))
                shared[state] = np.median(np.delete(levels, state, axis=0).mean(axis=0) / levels[state])
        own, sure = peak * np.maximum(known / peak, 1) ** atlas.confidence, atlas.confidence * atlas.confidence.mean()
        # The peak of markers that do not vary together is noise, so they are taken to be as abundant as other lists'.
        coherence, abundance = (
            sample.coherence(markers),
            own * [tissue[each].mean() if len(each) else 1 for each in markers],
        )
        doubt = 1 - np.maximum(np.minimum(coherence / settings.proof, 1), atlas.confidence)
        own = own * np.maximum(np.median(abundance) / abundance, 1) ** doubt
        baseline = least * np.minimum((shared + settings.lacking_level) * own / least, 1) ** sure
        return Levels(
            scores,
            coherence,
            known,
            known**atlas.confidence / settings.leeway**atlas.variable,
            peak,
            own,
            least,
            baseline,
        )

    def fill(self, full: Array, settings: Settings) -> Array:
        """Spots × states: the part of each spot that a state fills, if its level is `full`."""
        return np.asarray((self.scores - self.baseline).clip(min=0) / np.maximum(full - self.baseline, settings.rare))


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
    markers, tissue = (
        [_without_immunoglobulins(state.markers, sample) for state in states],
        sample.expression + TINY,
    )
    atlas = match_lists(sample.genes, markers)
    tumour, known = atlas.variable * atlas.confidence, atlas.known & sample.eligible
    atlas = replace(
        atlas,
        profiles=np.where(
            atlas.known, atlas.profiles * (tissue @ known / ((atlas.profiles @ known).mean() + TINY)), tissue
        ),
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
    if _fails_as_a_whole(levels, atlas, sample.depths, settings) and all(map(len, markers)):
        # Shares need not add up to the tissue now, so only the markers' levels can bound them.
        shares = shares * np.maximum(coherence**2, settings.tail)
        least, most = 1 - coherence**2 * (1 - least), shares.mean(axis=0)
        unassigned = (1 - settings.slack * shares.sum(axis=1)).clip(min=0)
    else:
        unassigned = _unlisted_cells(sample, markers, levels, settings)
        # What known levels leave of a section is mostly the tumour's, whose level is the least sure.
        means, give = sample.layout.section_means(shares), 1 + settings.tumour_give * atlas.variable * atlas.confidence
        for _ in range(settings.steps):
            step = (means.sum(axis=1, keepdims=True) + unassigned.mean()) ** -(
                give / (shares_of(means) @ give)[:, None] / 2
            )
            means, shares = means * step, shares * step
    shares = np.c_[shares_of(shares) * (1 - unassigned[:, None]), unassigned]
    return Lists(atlas, markers, levels.own, least, tumour, most, shares.astype(np.float32))


def _fails_as_a_whole(levels: Levels, atlas: AtlasMatches, depths: Array, settings: Settings) -> bool:
    """Markers account for a spot if they vary together or reach a known level. In many spots, do none?"""
    proof = np.maximum(
        levels.coherence, atlas.confidence * np.minimum(levels.peak * settings.leeway / (levels.known + TINY), 1)
    )
    covered = (
        levels.fill(np.maximum(levels.lowest, np.quantile(levels.scores, 1 - settings.rare, axis=0)), settings) @ proof
    )
    # A shallow spot may lack its markers by chance.
    return bool((covered + settings.first_counts / depths < settings.coverage).mean() > settings.uncovered)


def _unlisted_cells(sample: SpotSample, markers: Sequence[Array], levels: Levels, settings: Settings) -> Array:
    """Each spot's share of a population that has genes of its own and no listed state's markers; zeros without one."""
    fill, means = levels.fill(np.maximum(levels.lowest, levels.peak), settings), sample.layout.section_means
    covered = fill.sum(axis=1) / (means(fill).sum(axis=1) + TINY)
    usable, score = _usable(sample) & ~np.isin(np.arange(sample.width), np.concatenate(markers)), -covered
    for _ in range(settings.newton_steps):
        profile = _enriched(sample, (score >= np.quantile(score, 1 - settings.uncovered))[:, None].astype(np.float32))
        genes = telling_genes(np.r_[profile, [sample.expression]], usable, settings.own_genes)[0]
        scores = sample.marker_scores([genes])
        score = (scores / (means(scores) + TINY))[:, 0]
    rich = score >= np.quantile(score, 1 - settings.uncovered / 2)
    usual, lack = np.median(score), 1 - covered[rich].mean()
    is_foreign = lack > settings.lack and fill[rich].mean(axis=0).max() < settings.kinship
    if not is_foreign or not all(map(len, markers)) or sample.coherence([genes])[0] < settings.coherence:
        return np.zeros(len(score))
    return np.asarray((lack * (score - usual) / (score[rich].mean() - usual + TINY)).clip(0, 1 - settings.tail))


def _usable(sample: SpotSample) -> Array:
    return np.asarray(sample.eligible & (sample.expression > 0) & ~sample.immunoglobulins)


def _enriched(sample: SpotSample, weights: Array) -> Array:
    """Profiles of the spots that each column weighs, relative to their sections', whose own genes mark no state."""
    both = (weights, sample.layout.section_means(weights))
    rich, usual = ((sample.counts.T @ (each / sample.depths[:, None])).T for each in both)
    return np.asarray(rich * sample.expression / (usual + TINY))


def _without_immunoglobulins(markers: Array, sample: SpotSample) -> Array:
    others = markers[~sample.immunoglobulins[markers]]
    return others if sample.expression[others].any() else markers


def choose_panel(sample: SpotSample, states: Sequence[State], lists: Lists, settings: Settings) -> Panel:
    """The markers, and the genes that most set each state apart, by its profile or by the spots richest in it."""
    detected, usable = sample.expression > 0, _usable(sample)
    given = np.array([*(state.reference is not None for state in states), False])
    genes = [own[detected[own]] for own, state in zip(lists.markers, states, strict=True) if state.reference is None]
    if given.any():
        references = np.array([state.reference for state in states if state.reference is not None])
        usable &= references.sum(axis=0) > 0
        each = max(settings.reference_genes, settings.least_values // len(references) // len(sample.sections))
        genes.append(telling_genes(references, usable, each).ravel())
    present = lists.shares.any(axis=0)
    guesses = _enriched(sample, shares_of(lists.shares.T[present] ** 2).T)
    if starts := [state.start for state in states if state.start is not None]:
        genes.append(telling_genes(np.array(starts), usable, settings.found_genes).ravel())
    genes.append(telling_genes(guesses, usable, settings.following_genes)[~given[present]].ravel())
    return Panel(sample, np.unique(np.concatenate(genes)), lists.markers, usable)


def telling_genes(profiles: Array, usable: Array, most: int) -> Array:
    """Profiles × positions of genes, best first."""
    shares = shares_of(profiles[:, usable])
    mean = shares.mean(axis=0)
    floor = np.median(mean) + TINY if usable.any() else 0
    merit = np.sqrt(shares) * np.log((shares + floor) / (mean + floor))
    return np.asarray(np.flatnonzero(usable)[np.argsort(-merit, axis=1, kind="stable")[:, :most]])
