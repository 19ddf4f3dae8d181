"""How high each list's markers stand in a spot that its state fills: equation 5 of docs/methods/deconvolution.md.

A score or a level is the markers' share of the counts, as a multiple of that in the whole tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from littoral_models.atlas.levels import AtlasMatches
from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array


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
        coherence = sample.coherence(markers)
        abundance = own * [tissue[each].mean() if len(each) else 1 for each in markers]
        doubt = 1 - np.maximum(np.minimum(coherence / settings.proof, 1), atlas.confidence)
        own = own * np.maximum(np.median(abundance) / abundance, 1) ** doubt
        baseline = least * np.minimum((shared + settings.lacking_level) * own / least, 1) ** sure
        lowest = known**atlas.confidence / settings.leeway**atlas.variable
        return Levels(scores, coherence, known, lowest, peak, own, least, baseline)

    def fill(self, full: Array, settings: Settings) -> Array:
        """Spots × states: the part of each spot that a state fills, if its level is `full`."""
        return np.asarray((self.scores - self.baseline).clip(min=0) / np.maximum(full - self.baseline, settings.rare))
