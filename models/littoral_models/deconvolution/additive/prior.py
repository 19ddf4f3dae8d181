"""The prior on the states' profiles: equation 7 of docs/methods/deconvolution.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.deconvolution.additive.likelihood import TINY, Basis
from littoral_models.deconvolution.additive.lists import Lists
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.interface import State
from littoral_models.deconvolution.panel import Panel
from littoral_models.numerics.arrays import Array, shares_of


@dataclass(frozen=True)
class Prior:
    """Arrays are states × genes unless stated. The unassigned come last."""

    profiles: Array  # on the tissue's platform
    spread: Array
    source: Array  # states: a code that those from one reference share, since it misleads as far on each
    levels: Array  # the known counts in one cell, on any one scale
    level_weights: Array  # each gene's say in a state's level
    level_precision: Array  # states
    tumour: Array  # states, from 0 to 1: how far the profile may differ between sections
    probe_background: Array  # sections × genes
    amounts: Array  # spots × states, to start from

    def with_rows(self, states: list[int], **rows: Array | float) -> "Prior":
        arrays = {name: getattr(self, name).copy() for name in rows}
        for name, values in rows.items():
            arrays[name][states] = values
        return replace(self, **arrays)

    def without_unassigned(self) -> "Prior":
        rows = {name: values[:-1] for name, values in vars(self).items() if name not in ("probe_background", "amounts")}
        listed = shares_of(self.amounts[:, :-1] + TINY) * self.amounts.sum(axis=1, keepdims=True)
        return replace(self, **rows, amounts=listed)


def profile_prior(panel: Panel, states: Sequence[State], lists: Lists, settings: Settings) -> Prior:
    prior = _from_markers(panel, lists, settings)
    if given := [place for place, state in enumerate(states) if state.reference is not None]:
        prior = _with_references(prior, panel, given, np.array([states[place].reference for place in given]), settings)
    found = [place for place, state in enumerate(states) if state.start is not None]
    if found:
        # They were found in these spots, so nothing but depth tells their RNA per cell.
        starts = shares_of(panel.pooled(np.array([states[place].start for place in found])) + TINY)
        profiles = shares_of(starts + settings.rare * starts.mean(axis=0))
        prior = prior.with_rows(found, profiles=profiles, spread=settings.found_spread, level_precision=0)
    if not any(state.has_profile for state in states):
        return prior
    amounts, usual = prior.amounts.copy(), shares_of(prior.amounts[:, :-1].sum(axis=0))
    for section, rows, counts in panel.blocks:
        own = prior.profiles[:-1] * panel.measured[section] + prior.probe_background[section]
        basis = Basis(own, own[:0], np.float32(settings.dispersion), usual)
        amounts[rows, :-1] = basis.first_amounts(counts, settings) * (1 - lists.shares[rows, -1:])
    return replace(prior, amounts=amounts)


def _from_markers(panel: Panel, lists: Lists, settings: Settings) -> Prior:
    listed, tissue, atlas = np.r_[panel.listed, [0 * panel.tissue]], panel.tissue, lists.atlas
    confidence, is_marker = np.append(atlas.confidence, 0), listed.any(axis=0)
    known = panel.pooled(np.r_[atlas.profiles, [panel.sample.expression]]) + TINY
    of_owner = shares_of(panel.listed.T)
    own, least = of_owner @ lists.own + ~is_marker, of_owner @ (lists.least / lists.own) + ~is_marker
    # The atlas says how far one state lacks another's marker only where it recognises both.
    sure = confidence[:, None] * (of_owner @ atlas.confidence) * panel.pooled(atlas.known[None]).clip(max=1)
    relative = known / (known * listed + TINY).max(axis=0)
    lacking = own * least * np.minimum((relative + settings.lacking_level) / least, 1) ** sure
    usual = known.mean(axis=0)
    fold = (known + settings.rare * usual) / (1 + settings.rare) / usual
    contrast = fold ** (settings.atlas_contrast * confidence[:, None])
    levels = tissue * np.where(listed, np.append(lists.own, 1)[:, None], np.where(is_marker, lacking, contrast))
    lacks = sure / (1 + (relative / settings.rare) ** 2)
    spread = settings.marker_spread * (settings.lacking_spread / settings.marker_spread) ** (lacks * (1 - listed))
    precision = confidence / settings.level_spread**2 + (1 - confidence) / (2 * settings.level_spread) ** 2
    amounts, markers = lists.shares * panel.depths[:, None], listed.sum(axis=1)
    profiles = shares_of(levels * tissue / (shares_of(amounts.sum(axis=0)) @ shares_of(levels)))
    probes = np.nan_to_num(panel.sample.probe_background)
    return Prior(
        profiles.astype(np.float32),
        spread,
        np.arange(len(levels)),
        levels,
        shares_of(listed * levels**settings.marker_power),
        markers / (markers / precision + 1),
        np.append(atlas.variable, 1),
        _probe_background(panel, probes, settings),
        amounts,
    )


def _with_references(prior: Prior, panel: Panel, given: list[int], references: Array, settings: Settings) -> Prior:
    sample, references = panel.sample, np.nan_to_num(references)
    # A reference from the same platform holds the probes' background already, and so leaves none to find.
    totals = (sample.expression * sample.depths.sum())[panel.usable]
    flat = _best_mixture(totals, np.r_[shares_of(references[:, panel.usable]), [0 * totals + 1]], settings)[-1]
    found = min(flat, np.quantile(totals, settings.probe_quantile) * bool(settings.probe_quantile))
    probes = _probe_background(panel, np.fmin(sample.probe_background, found / sample.depths.sum()), settings)
    levels = panel.pooled(references) + TINY
    size = levels.sum(axis=1, keepdims=True)
    levels = (levels / size + settings.reference_floor * (levels / size).mean(axis=0)) * size
    totals = panel.depths.sum() * (panel.tissue - probes.mean(axis=0)).clip(min=0)
    amounts = _best_mixture(totals, shares_of(levels), settings)
    platform = (totals + 1) / (amounts @ shares_of(levels) + 1)
    distance = np.sqrt(np.cov(np.log(platform), aweights=np.minimum(totals / settings.first_counts, 1) + TINY))
    profiles = shares_of(levels) * platform
    start = prior.amounts.copy()
    start[:, given] = start[:, given].sum(axis=1, keepdims=True) * shares_of(amounts * profiles.sum(axis=1))
    # Markers' levels are on another scale than the reference's, so the two cannot be compared.
    prior = replace(prior, level_precision=0 * prior.level_precision, probe_background=probes, amounts=start)
    return prior.with_rows(
        given,
        profiles=shares_of(profiles),
        spread=settings.reference_spread,
        source=given[0],
        levels=levels,
        level_weights=1 / len(totals),
        level_precision=1 / (settings.reference_level * distance + settings.tail) ** 2,
    )


def _probe_background(panel: Panel, rates: Array, settings: Settings) -> Array:
    """Sections × columns, from each section's share of all counts on one probe. No gene is all background."""
    rates = rates * panel.sample.depths.sum() / panel.depths.sum()
    genes = np.minimum(rates[:, None], settings.most_background * shares_of(panel.layout.section_sums(panel.counts)))
    return np.asarray(genes * (np.arange(len(panel.tissue)) < len(panel.genes)), np.float32)


def _best_mixture(totals: Array, profiles: Array, settings: Settings) -> Array:
    """The amounts that best give these totals on the log scale, so that no one gene decides."""
    amounts = totals.sum() / len(profiles) / profiles.sum(axis=1)
    for _ in range(settings.mixture_steps):
        expected = amounts @ profiles + 1
        say = profiles / expected
        amounts = amounts * np.exp(say @ np.log((totals + 1) / expected).clip(-1, 1) / say.sum(axis=1))
    return np.asarray(amounts)
