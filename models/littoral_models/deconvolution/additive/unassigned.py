"""Whether a fit needs a state for cells that no list describes."""

from collections.abc import Sequence

import numpy as np

from littoral_models.atlas.levels import AtlasMatches
from littoral_models.deconvolution.additive.genes import enriched, telling_genes, usable_genes
from littoral_models.deconvolution.additive.levels import Levels
from littoral_models.deconvolution.additive.likelihood import TINY
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.numerics.arrays import Array


def fails_as_a_whole(levels: Levels, atlas: AtlasMatches, depths: Array, settings: Settings) -> bool:
    """Markers account for a spot if they vary together or reach a known level. In many spots, do none?"""
    reached = np.minimum(levels.peak * settings.leeway / (levels.known + TINY), 1)
    usual = np.maximum(levels.lowest, np.quantile(levels.scores, 1 - settings.rare, axis=0))
    covered = levels.fill(usual, settings) @ np.maximum(levels.coherence, atlas.confidence * reached)
    # A shallow spot may lack its markers by chance.
    return bool((covered + settings.first_counts / depths < settings.coverage).mean() > settings.uncovered)


def unlisted_cells(sample: SpotSample, markers: Sequence[Array], levels: Levels, settings: Settings) -> Array:
    """Each spot's share of a population that has genes of its own and no listed state's markers; zeros without one."""
    fill, means = levels.fill(np.maximum(levels.lowest, levels.peak), settings), sample.layout.section_means
    covered = fill.sum(axis=1) / (means(fill).sum(axis=1) + TINY)
    usable, score = usable_genes(sample) & ~np.isin(np.arange(sample.width), np.concatenate(markers)), -covered
    for _ in range(settings.newton_steps):
        profile = enriched(sample, (score >= np.quantile(score, 1 - settings.uncovered))[:, None].astype(np.float32))
        genes = telling_genes(np.r_[profile, [sample.expression]], usable, settings.own_genes)[0]
        scores = sample.marker_scores([genes])
        score = (scores / (means(scores) + TINY))[:, 0]
    rich = score >= np.quantile(score, 1 - settings.uncovered / 2)
    usual, lack = np.median(score), 1 - covered[rich].mean()
    is_foreign = lack > settings.lack and fill[rich].mean(axis=0).max() < settings.kinship
    if not is_foreign or not all(map(len, markers)) or sample.coherence([genes])[0] < settings.coherence:
        return np.zeros(len(score))
    return np.asarray((lack * (score - usual) / (score[rich].mean() - usual + TINY)).clip(0, 1 - settings.tail))
