"""Test whether features follow a covariate within strata, when neighbouring rows are not independent.

A feature's rate in each unit is the stratum's mean, plus a slope on the covariate, plus a Matérn random field, plus
noise. The field's range and variance differ by feature and are unknown, so the slope's tail probability is averaged
over a grid of both, weighted by restricted likelihood. The equations are in docs/methods/differences.md.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import softmax, stdtr

from littoral_models.analytics.units import Units
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.spatial import section_rows, spacing
from littoral_models.numerics.statistics import ratio

FEWEST_UNITS = 8
# The field's range in spacings of the units, and its variance as a multiple of the noise of a typical unit.
RANGES = (0.7, 2.0, 6.0, 18.0)
VARIANCE_RATIOS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
# Where the labels lie in layers, a field may too: these ranges across the layers, and so many times as far along them.
LAYERED_RANGES, STRETCH = (1.0, 3.0), 8.0
GRAIN_SPACINGS, LEAST_GRAIN = 5.0, 0.1
# Counts are noisier where their rate is high, which one noise level cannot express: widen the slope's variance for it.
VARIANCE_ALLOWANCE = 1.3
NEGLIGIBLE, TAIL_TOLERANCE = 1e-30, 1e-3


@dataclass(frozen=True)
class Slopes:
    """One-sided p-values, as covariates × features. NaN marks what never varies in a stratum, or has too few units."""

    rising: Array
    falling: Array

    def p_values(self, observed: Array | None = None) -> Array:
        """Two-sided. With `observed`, only a slope of the same sign as that raw effect counts as evidence."""
        rising = self.rising < self.falling if observed is None else observed > 0
        return np.asarray(np.minimum(2 * np.where(rising, self.rising, self.falling), 1))


@dataclass(frozen=True)
class _Stratum:
    units: Array
    root: Array  # of each unit's weight
    bases: Array  # fields × directions × units: the field's eigenvectors, orthogonal to the stratum's mean
    precisions: Array  # fields × variance ratios × directions


@dataclass(frozen=True)
class MixedModel:
    """Noise falls with each unit's `exposure`, such as its total counts."""

    units: Units
    exposure: Array

    @cached_property
    def _strata(self) -> list[_Stratum]:
        positive = self.exposure > 0
        root = np.sqrt(self.exposure / self.exposure[positive].mean()) if positive.any() else self.exposure
        members = [inside for inside in section_rows(np.where(positive, self.units.strata, -1)) if len(inside) > 1]
        places = [_in_spacings(self.units.centres[inside]) for inside in members]
        grains = [_grain(places[at], self.units.labels[inside], root[inside]) for at, inside in enumerate(members)]
        # The strata share one grid of fields.
        is_layered = bool(members) and np.average(np.abs(grains), weights=list(map(len, members))) > LEAST_GRAIN
        return [
            _Stratum(inside, root[inside], *_spectra(_distances(own, grain if is_layered else None), root[inside]))
            for inside, own, grain in zip(members, places, grains, strict=True)
        ]

    def slopes(self, sums: Array, covariates: Array, monitor: Monitor = SILENT) -> Slopes:
        """Test each feature's rate, `sums / exposure`, on each covariate in turn. Both are units × columns."""
        fields = len(self._strata[0].bases) if self._strata else 1
        shape = (covariates.shape[1], fields, len(VARIANCE_RATIOS), sums.shape[1])
        xy, xx, yy, determinant = np.zeros(shape), np.zeros(shape), np.zeros(shape[1:]), np.zeros(shape[1:])
        ordinary_variance, freedom = np.zeros(shape), np.full(sums.shape[1], -1)
        for stratum in self._strata:
            inside, precision = stratum.units, stratum.precisions
            monitor.report("Fitting spatial models", int(inside[0]), len(self.exposure))
            if np.ptp(covariates[inside], axis=0).max() < 1e-9:
                continue
            rates = sums[inside] / self.exposure[inside, None].astype(np.result_type(sums, np.float32))
            # A stratum where a feature is constant (not measured, say) holds no evidence about its noise either.
            varies = np.ptp(rates, axis=0) > 1e-6 * np.abs(rates).max(axis=0)
            y = (rates - rates.mean(axis=0)).astype(np.float32) * varies * stratum.root[:, None].astype(np.float32)
            along_y = stratum.bases.astype(np.float32) @ y
            along_x = np.moveaxis(stratum.bases @ (covariates[inside] * stratum.root[:, None]), 2, 0)[:, :, None]
            yy += precision.astype(np.float32) @ along_y**2
            xy += (precision * along_x).astype(np.float32) @ along_y
            xx += (along_x**2 * precision).sum(axis=3)[..., None] * varies
            ordinary_variance += (along_x**2 / precision).sum(axis=3)[..., None] * varies
            determinant -= np.log(precision).sum(axis=2)[..., None] * varies
            freedom += (len(inside) - 1) * varies
        tails = np.full((2, shape[0], shape[-1]), np.nan)
        for covariate, (cross, spread) in enumerate(zip(xy, xx, strict=True)):
            fit = (freedom >= FEWEST_UNITS - 2) & (spread.min(axis=(0, 1)) > 1e-12)
            explained = cross[..., fit] ** 2 / spread[..., fit]
            residual = np.maximum(yy[..., fit] - explained, 1e-6 * yy[..., fit])
            noise = VARIANCE_ALLOWANCE * residual / freedom[fit]
            deviance = freedom[fit] * np.log(residual) + determinant[..., fit] + np.log(spread[..., fit])
            weights = softmax(-deviance / 2, axis=(0, 1))
            # The generalised slope sees sharp borders. The ordinary one also sees a gradient that sections share.
            generalised = cross[..., fit] / np.sqrt(spread[..., fit] * noise)
            ordinary = cross[0, 0, fit] / np.sqrt(ordinary_variance[covariate][..., fit] * noise)
            tails[:, covariate, fit] = 2 / sum(1 / _tails(t, weights, freedom[fit]) for t in (generalised, ordinary))
        return Slopes(*tails)

    def side_p_values(self, sums: Array, observed: Array, monitor: Monitor = SILENT) -> Array:
        """For units labelled 1 and 0: whether each rate differs between the two, in the direction `observed`."""
        return np.asarray(self.slopes(sums, self.units.labels[:, None].astype(float), monitor).p_values(observed)[0])

    @cached_property
    def side_weights(self) -> Array:
        """2 × units: turns the units' sums into each side's rate, with each stratum counting alike on both."""
        cell = 2 * self.units.strata + self.units.labels
        totals = np.bincount(cell, self.exposure, 2 * self.units.strata.max() + 2).reshape(-1, 2)
        share = ratio(totals.prod(axis=1), totals.sum(axis=1), 0)
        weights = ratio(share[self.units.strata], share.sum() * totals.ravel()[cell], 0)
        return np.stack([weights * (self.units.labels == side) for side in (0, 1)])


def _tails(t: Array, weights: Array, freedom: Array) -> Array:
    """Both one-sided p-values, averaged over the grid. Each is summed apart, so that none is lost to rounding."""
    small = np.full(t.shape, 0.5)
    # The likeliest point bounds each sum from below. Points too light to add to that keep a tail of one half.
    at_likeliest = np.abs(np.where(weights == weights.max(axis=(0, 1)), t, 0)).max(axis=(0, 1))
    least = weights.max(axis=(0, 1)) * stdtr(freedom, -at_likeliest)
    likely = weights > np.maximum(TAIL_TOLERANCE * least, NEGLIGIBLE)
    small[likely] = stdtr(np.broadcast_to(freedom, t.shape)[likely], -np.abs(t[likely]))
    sums = [(weights * np.where(agrees, small, 1 - small)).sum(axis=(0, 1)) for agrees in (t > 0, t < 0)]
    return np.asarray(np.maximum(sums, NEGLIGIBLE))


def _in_spacings(centres: Array) -> Array:
    """As complex numbers."""
    # Units of different labels in one tile nearly coincide, so the nearest neighbour alone understates the spacing.
    step = max(spacing(centres), float(np.sqrt(np.prod(np.ptp(centres, axis=0)) / len(centres))) / 2) or 1.0
    return np.asarray(centres @ np.array([1, 1j]) / step)


def _grain(places: Array, labels: Array, root: Array) -> complex:
    """Equation 5. Its angle is twice the direction across which labels change. Its size is 0 for round patches."""
    first, second = cKDTree(np.c_[places.real, places.imag]).query_pairs(GRAIN_SPACINGS, output_type="ndarray").T
    turns, weights = np.exp(2j * np.angle(places[first] - places[second])), (root[first] * root[second]) ** 2
    if not (changes := weights * (labels[first] != labels[second])).any():
        return 0j
    return complex(np.average(turns, weights=changes) - np.average(turns, weights=weights))


def _distances(places: Array, grain: complex | None) -> Array:
    """Fields × units × units, in each field's ranges."""
    apart = places[:, None] - places
    distances = np.abs(apart) / np.array(RANGES)[:, None, None]
    if grain is None:
        return np.asarray(distances)
    apart = apart * np.exp(-0.5j * np.angle(grain))
    stretched = np.hypot(apart.real, apart.imag / STRETCH)
    return np.concatenate([distances, stretched / np.array(LAYERED_RANGES)[:, None, None]])


def _spectra(distances: Array, root: Array) -> tuple[Array, Array]:
    scaled = np.sqrt(3) * distances
    covariances, mean = (1 + scaled) * np.exp(-scaled) * np.outer(root, root), root / np.linalg.norm(root)
    # Project the stratum's mean out, and give it an eigenvalue of -1, so that it comes first and can be dropped.
    along = covariances @ mean
    along -= np.outer(along @ mean - 1, mean) / 2
    covariances -= along[:, :, None] * mean + mean[:, None] * along[:, None]
    variances, directions = np.linalg.eigh(covariances)
    precisions = 1 / (1 + np.array(VARIANCE_RATIOS)[:, None] * np.maximum(variances[:, None, 1:], 0))
    return np.swapaxes(directions[..., 1:], 1, 2), precisions
