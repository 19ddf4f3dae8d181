"""What a marker list says about the spots before any fit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.genes.expression import gene_moments, log_normalise, row_totals
from littoral_models.genes.scores import score_weights
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Counts, Sparse, blocks
from littoral_models.numerics.metrics import correlations


def logged_sample(sample: SpotSample) -> tuple[Sparse, float]:
    """The sample, log-normalised to its median depth, and that depth."""
    depth = float(np.median(row_totals(sample.counts)))
    return log_normalise(sample.counts, depth), depth


def usable_rows(spots: Spots, rows: slice, block: Sparse) -> Array:
    has_counts = row_totals(block) > 0
    return np.asarray(has_counts if spots.in_tissue is None else has_counts & spots.in_tissue[rows])


def spot_scores(spots: Spots, sample: SpotSample, markers: Sequence[Array], monitor: Monitor = SILENT) -> Array:
    """Spots × states, each from the genes that its section measured; NaN for an empty spot or one off the tissue."""
    logged, depth = logged_sample(sample)
    measuring = np.bincount(sample.sections, minlength=len(sample.measured)) @ sample.measured
    means = gene_moments(logged)[0] * len(sample.rows) / np.maximum(measuring, 1)
    panels, panel_of = np.unique(sample.measured, axis=0, return_inverse=True)
    weights = [score_weights(means * panel, markers) for panel in panels]
    scores = np.full((spots.counts.shape[0], len(markers)), np.nan, np.float32)
    for rows, block in blocks(spots.counts):
        monitor.report("Scoring signatures", rows.start, len(scores))
        panel = np.where(usable_rows(spots, rows, block), panel_of[spots.sections[rows]], -1)
        for code in np.unique(panel[panel >= 0]):
            scores[rows][panel == code] = log_normalise(block[panel == code], depth) @ weights[code]
    return scores


def anchor_rows(scores: Array, number: int) -> list[Array]:
    """Each state's highest-scoring rows, best first. A score of zero or less anchors nothing."""
    anchors = []
    for column in scores.T:
        positive = np.flatnonzero(column > 0)
        anchors.append(positive[np.argsort(-column[positive], kind="stable")[:number]])
    return anchors


def marker_evidence(sample: SpotSample, markers: dict[str, Array], genes: Array) -> pd.DataFrame:
    """For each marker: the share of spots that detect it, and its correlation with its state's other markers."""
    logged, parts = logged_sample(sample)[0], []
    for state, columns in markers.items():
        own = logged[:, columns].toarray()
        agreement = np.diag(correlations(own, own.sum(axis=1, keepdims=True, dtype=np.float64) - own))
        evidence = {"detected": (own > 0).mean(axis=0), "agreement": agreement if len(columns) > 1 else np.nan}
        parts.append(pd.DataFrame({"state": state, "gene": genes[columns]} | evidence))
    return pd.concat(parts, ignore_index=True)


def marker_means(counts: Counts, markers: Sequence[Array]) -> Array:
    """Rows × states: the mean share of a row's counts that a state's markers have."""
    weights = np.zeros((counts.shape[1], len(markers)), np.float32)
    for state, columns in enumerate(markers):
        weights[columns, state] = 1 / max(len(columns), 1)
    return np.concatenate([block @ weights / np.maximum(row_totals(block), 1)[:, None] for _, block in blocks(counts)])
