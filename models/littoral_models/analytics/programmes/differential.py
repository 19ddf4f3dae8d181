"""Differential expression between two sets of rows, compared within strata."""

import numpy as np
import pandas as pd
from scipy.special import betainc

from littoral_models.analytics.mixed_model import MixedModel
from littoral_models.analytics.programmes.contrasts import Contrast
from littoral_models.analytics.status import OK
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, indicator
from littoral_models.numerics.statistics import benjamini_hochberg, ratio, student_p

FEWEST_COUNTS = 10
LEAST_FLAGGED_FOLD = 1.25
LEVEL_FLOOR = 1e-3  # of a marker's level, which keeps a fold change finite


def differential_expression(genes: Array, pair: Contrast, monitor: Monitor = SILENT) -> pd.DataFrame:
    """A row for each gene, in the data's order. Genes that cannot be tested have no p-value, and `status` says why."""
    model = pair.model
    other, own = model.side_weights @ pair.counts
    enough = pair.counts.sum(axis=0).round() >= FEWEST_COUNTS
    counts, difference, p = pair.counts.compress(enough, axis=1), (own - other)[enough], np.full(len(genes), np.nan)
    p[enough] = np.maximum(model.side_p_values(counts, difference, monitor), _quasi_binomial(model, counts, difference))
    # Half a count on the smaller side keeps a gene that is absent there from an infinite fold change.
    floor = 0.5 / np.bincount(model.units.labels, model.exposure).min()
    table = pd.DataFrame(
        {
            "gene": genes,
            "log2_fold_change": np.log2((own.clip(0) + floor) / (other.clip(0) + floor)),
            "per_million": own * 1e6,
            "per_million_versus": other * 1e6,
            "share_detected": pair.detected[1],
            "share_detected_versus": pair.detected[0],
            "wilcoxon_z": pair.wilcoxon_z,
            "p_value": p,
            "fdr": benjamini_hochberg(p),
            "status": np.select(
                [~enough, np.isnan(p)], [f"fewer than {FEWEST_COUNTS} counts", "does not vary within a section"], OK
            ),
        }
    )
    return _with_spillover(table, pair, enough, "per_million", 1e6)


def differential_levels(markers: Array, pair: Contrast, monitor: Monitor = SILENT) -> pd.DataFrame:
    """The same for levels of protein, which are means over cells and have no counting noise."""
    other, own = pair.model.side_weights @ pair.counts
    p = np.maximum(pair.model.side_p_values(pair.counts, own - other, monitor), _t_test(pair.model, pair.counts))
    floor = LEVEL_FLOOR * (own + other) + 1e-12
    table = pd.DataFrame(
        {
            "gene": markers,
            "log2_fold_change": np.log2((own.clip(0) + floor) / (other.clip(0) + floor)),
            "level": own,
            "level_versus": other,
            "share_detected": pair.detected[1],
            "share_detected_versus": pair.detected[0],
            "wilcoxon_z": pair.wilcoxon_z,
            "p_value": p,
            "fdr": benjamini_hochberg(p),
            "status": np.where(np.isnan(p), "no variation within sections", OK),
        }
    )
    return _with_spillover(table, pair, np.isfinite(p), "level", 1)


def _with_spillover(table: pd.DataFrame, pair: Contrast, enough: Array, rate: str, unit: float) -> pd.DataFrame:
    if pair.raw_rates is None:
        return table
    (other, own), left = pair.raw_rates, (table[rate] - table[f"{rate}_versus"]).to_numpy() / unit
    share = 1 - ratio(left * np.sign(own - other), np.abs(own - other), 1).clip(0, 1)
    is_spilled = enough & (share > 0.5) & (np.maximum(own, other) >= LEAST_FLAGGED_FOLD * np.minimum(own, other))
    raw = {rate: own * unit, f"{rate}_versus": other * unit}
    return table.assign(**raw, spill_over_share=share, spill_over=is_spilled)


def _t_test(model: MixedModel, sums: Array) -> Array:
    """Of the difference that is reported, between units: the mixed model's slope can stand out where that is nil."""
    sides, weights = model.units.labels + 2 * model.units.strata, np.diff(model.side_weights, axis=0)[0]
    members, exposure = indicator(sides, sides.max() + 1), model.exposure[:, None]
    residuals = sums - exposure * ratio(members @ sums, members @ exposure, 0)[sides]
    freedom = max(len(sides) - len(np.unique(sides)), 1)
    variance = (residuals**2 / exposure).sum(axis=0) / freedom * (weights**2 @ exposure)
    return student_p(weights @ sums / np.sqrt(variance + 1e-30), freedom)


def _quasi_binomial(model: MixedModel, counts: Array, difference: Array) -> Array:
    """A floor on each p-value: the Gaussian mixed model would call one burst in a small group significant."""
    strata, sides = model.units.strata, model.units.labels
    by_stratum = indicator(strata, strata.max() + 1)
    within, totals = model.exposure / (by_stratum @ model.exposure)[strata], by_stratum @ counts
    residuals = counts - within[:, None].astype(counts.dtype) * totals[strata]
    total, own = counts.sum(axis=0, dtype=np.float64), sides @ counts
    share = ratio(by_stratum @ (sides * within) @ totals, total, 0.5)
    dispersion = np.maximum(ratio(np.einsum("ij,ij->j", residuals, residuals), total, 1), 1)
    events, share = np.where(difference > 0, own, total - own) / dispersion, np.where(difference > 0, share, 1 - share)
    tail = betainc(np.maximum(events, 0) + 0.5, np.maximum(total / dispersion - events, 0) + 0.5, share.clip(0, 1))
    return np.asarray(np.minimum(2 * tail, 1))
