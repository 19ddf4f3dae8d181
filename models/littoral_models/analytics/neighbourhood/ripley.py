"""Ripley's cross K: at which distances two kinds of row lie together."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial import cKDTree

from littoral_models.analytics.neighbourhood.touching import section_radii
from littoral_models.analytics.nulls import Statistic, correlation_statistic
from littoral_models.analytics.structure.footprint import Footprint
from littoral_models.analytics.tissue import FEWEST_ROWS, Tissue
from littoral_models.errors import InputError
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

STEPS = 10
USUAL_RADII = 10
MOST_RADII = 100
PAIRS_AT_ONCE = 1_000_000
CELL_SPACING_UM = 10.0
LEVEL = 0.05
DRAWS = 20_000


@dataclass(frozen=True)
class CrossK:
    curve: pd.DataFrame
    p_value: float | None  # over all distances at once; None where no distance could be tested
    sections: int
    cell_radius: float


def cross_k(
    tissue: Tissue,
    sources: Array,
    targets: Array,
    chosen: Array,
    furthest: float | None = None,
    seed: int = 0,
    monitor: Monitor = SILENT,
) -> CrossK:
    """K for sources (ligand-positive rows, say) around targets, among the chosen rows. Both are weights from 0 to 1.

    The null keeps the targets, and lets the sources be any like pattern over the chosen rows, so that the tissue's
    own outline and density are part of what is expected. Strata are averaged by their numbers of targets.
    """
    radius = float(np.median(section_radii(tissue)))
    if furthest and furthest > MOST_RADII * radius:
        raise InputError(
            "BAD_SETTING", f"Cross K reaches at most {MOST_RADII} cell radii, here {MOST_RADII * radius:.4g}."
        )
    distances = np.arange(1, STEPS + 1) * (furthest or USUAL_RADII * radius) / STEPS
    statistic, k, covariance = Statistic.none(1, STEPS), np.zeros(STEPS), np.zeros((STEPS, STEPS))
    weight, sections = 0.0, set()
    for rows in tissue.by_stratum(chosen):
        points, source, target = tissue.points[rows], sources[rows].astype(float), targets[rows].astype(float)
        if len(rows) < FEWEST_ROWS or not (np.ptp(points, axis=0).all() and source.any() and target.any()):
            continue
        step = int(max(1, PAIRS_AT_ONCE / max(distances[-1] / radius, 1) ** 2))
        near = _targets_near(points, target, distances, step, monitor)
        scale = _area(points, radius) / source.sum()
        k += scale * source @ near
        statistic += correlation_statistic(points, source[:, None], near) * scale
        covariance += np.cov(near.T) * scale**2 * source.var() * len(rows)
        weight += target.sum()
        sections.add(tissue.sections.codes[rows[0]])
    if not sections:
        raise InputError(
            "NOT_TESTABLE", f"No section has both kinds of row among {FEWEST_ROWS} or more. Choose others."
        )
    statistic, k = (statistic * (1 / weight))[0, :], k / weight
    tests = _effective_tests(covariance, np.random.default_rng(seed))
    p_values = np.minimum(statistic.p_greater() * tests, 1)
    expected = k - statistic.excess
    reach = _envelope(statistic, LEVEL / tests)
    curve = pd.DataFrame({"distance": distances, "cell_radii": distances / radius, "k": k})
    for name, values in {"h": k, "expected": expected, "low": expected - reach, "high": expected + reach}.items():
        curve[name] = np.sqrt(np.maximum(values, 0) / np.pi) - distances
    curve["p_value"] = p_values
    return CrossK(curve, None if np.isnan(p_values).all() else float(np.nanmin(p_values)), len(sections), radius)


def _area(points: Array, radius: float) -> float:
    """The tissue's, but no more than the bounding rectangle's, for whose edge the pairs are corrected."""
    microns = CELL_SPACING_UM / (2 * radius)  # the unit may be unknown, so rows are laid out as cells of a usual size
    covered = Footprint(points * microns, CELL_SPACING_UM).areas.sum() / microns**2
    return float(min(covered, np.ptp(points, axis=0).prod()))


def _targets_near(points: Array, targets: Array, distances: Array, step: int, monitor: Monitor) -> Array:
    """Rows × distances: the other targets within each distance, corrected for the edge of the bounding rectangle."""
    tree = cKDTree(points, balanced_tree=False)
    margins = np.minimum(points - points.min(axis=0), points.max(axis=0) - points)
    centres = tree.indices[targets[tree.indices] > 0]  # in the tree's order, so that each batch is compact
    near, to_edge = np.zeros(len(points) * STEPS), margins.min(axis=1)
    for start in range(0, len(centres), step):
        monitor.report("Counting pairs", start, len(centres))
        batch = centres[start : start + step]
        pairs = cKDTree(points[batch]).sparse_distance_matrix(tree, distances[-1], output_type="ndarray")
        centre, other, apart = batch[pairs["i"]], pairs["j"], pairs["v"]
        weights = targets[centre] * (centre != other) * (apart < distances[-1])
        cut = np.flatnonzero(to_edge[centre] < apart)
        weights[cut] /= _share_inside(margins[centre[cut]], apart[cut])
        np.add.at(near, other * STEPS + np.minimum((apart / distances[0]).astype(np.intp), STEPS - 1), weights)
    return near.reshape(-1, STEPS).cumsum(axis=1)


def _share_inside(margins: Array, radii: Array) -> Array:
    """The share of a circle that lies in the rectangle, given its centre's distances to the two nearest sides."""
    arcs = np.arccos(np.minimum(margins / radii[:, None], 1)).sum(axis=1)
    return np.asarray(np.where(radii**2 <= (margins**2).sum(axis=1), 1 - arcs / np.pi, 3 / 4 - arcs / (2 * np.pi)))


def _effective_tests(covariance: Array, rng: np.random.Generator) -> float:
    """How many independent tests the largest deviation over the distances amounts to."""
    spread = np.sqrt(np.diag(covariance))
    correlation = ratio(covariance, np.outer(spread, spread), 0)
    largest = rng.multivariate_normal(np.zeros(STEPS), correlation, DRAWS, check_valid="ignore").max(axis=1)
    return float(max(LEVEL / special.ndtr(-np.quantile(largest, 1 - LEVEL)), 1))


def _envelope(statistic: Statistic, level: float) -> Array:
    """The excess at which each distance's test would reach the level."""
    t = np.geomspace(1, 100, 400)[:, None]
    trials = replace(statistic, excess=t * np.sqrt(statistic.variance))
    return np.asarray(np.where(trials.p_greater() <= level, trials.excess, trials.excess[-1]).min(axis=0))
