import numpy as np
import pytest
from scipy import sparse, stats

from littoral_models.analytics import nulls
from littoral_models.analytics.nulls import DistanceClasses, centre, correlation_statistic, group_statistic
from tests.benchmarks import tissue_trials as trials


def two_sided(statistic):
    return 2 * np.minimum(statistic.p_greater(), (statistic * -1).p_greater())


def test_rings_hold_every_pair_of_different_rows_once_each_way():
    rng = np.random.default_rng(0)
    values = rng.normal(1, 1, (300, 2)).astype(np.float32)
    rings = DistanceClasses(rng.random((300, 2)))
    assert rings.pairs.sum() == 300 * 299
    assert np.allclose(rings.correlogram(values) @ rings.pairs, values.sum(0) ** 2 - (values**2).sum(0), rtol=1e-3)


def test_wrapping_the_longest_offsets_hardly_changes_the_inflation(monkeypatch):
    rng = np.random.default_rng(0)
    points = trials.scatter(2000, rng)
    x, y = (np.hstack([trials.fields(points, length, 5, rng) for length in (2, 15)]) for _ in range(2))
    exact = correlation_statistic(points, x, y).inflation
    monkeypatch.setattr(nulls, "EXACT_OFFSETS", 0)
    changes = correlation_statistic(points, x, y).inflation / exact
    assert np.quantile(changes, [0.1, 0.5, 0.9]) == pytest.approx([1, 1, 1], abs=0.1)


@pytest.mark.parametrize("outline", ["square", "islands"])
def test_smooth_patterns_fool_a_shuffle_but_not_the_widened_null(outline):
    rng = np.random.default_rng(0)
    points = trials.scatter(3000, rng)
    points = points[np.argsort(trials.fields(points, 4, 1, rng)[:, 0])[:800]] if outline == "islands" else points[:800]
    x, y = trials.fields(points, 5, 10, rng), trials.fields(points, 5, 150, rng)
    for statistic in (correlation_statistic(points, x, y), group_statistic(points, x.argmax(axis=1), 10, y)):
        assert (np.abs(statistic.excess) > 1.96 * np.sqrt(statistic.shuffled_variance)).mean() > 0.4
        assert 0.02 < (two_sided(statistic) < 0.05).mean() < 0.075


def test_independent_rows_give_pearsons_test():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 2000, 1))
    found = two_sided(correlation_statistic(rng.random((2000, 2)), x, y + 0.05 * x)).item()
    assert found == pytest.approx(stats.pearsonr(x[:, 0], (y + 0.05 * x)[:, 0]).pvalue, rel=0.15)


def test_a_true_difference_between_two_halves_does_not_hide_itself():
    rng = np.random.default_rng(0)
    points = trials.grid(30)
    half = (points[:, 0] > 14).astype(int)
    values = sparse.csr_matrix(rng.poisson(1 + 2 * half[:, None], (900, 20)))
    assert np.median(group_statistic(points, half, 2, values).p_greater()[1]) < 1e-10


@pytest.mark.parametrize("points", [np.zeros((20, 2)), np.c_[np.arange(20.0), np.zeros(20)]])
def test_degenerate_positions_and_constant_columns_are_safe(points):
    values = np.c_[np.arange(20) % 3, np.full(20, 0.1)]
    assert not centre(values)[:, 1].any()
    p = group_statistic(points, np.arange(20) % 2, 2, values).p_greater()
    assert np.isfinite(p[:, 0]).all() and np.isnan(p[:, 1]).all()


@pytest.mark.parametrize("trial", trials.TRIALS, ids=lambda trial: trial.__name__)
def test_each_test_is_calibrated_and_finds_its_stated_effect(trial):
    """The quick form of the benchmark. At a true 5%, more than 7 of 50 happens once in 300 times."""
    assert trials.rejected(trial, effect=False, simulations=50) <= 7 / 50
    assert trials.rejected(trial, effect=True, simulations=10) >= 0.7


@pytest.mark.parametrize("angle", [0, 0.4])
def test_unrelated_patterns_in_the_same_layers_are_not_called_related(angle):
    rng, points = np.random.default_rng(0), trials.grid(50)
    x, y = (trials.layered_fields(points, angle, 60, rng) for _ in range(2))
    noisy = (each + rng.normal(0, 0.5, each.shape) for each in (x, y))
    assert 0.02 < (correlation_statistic(points, *noisy).p_greater() < 0.05).mean() < 0.08
    found = np.array([trials.between_layers(points, x[:, at], y, rng) for at in range(4)])
    false_positives, power = (found < 0.05).mean(axis=(0, 2))
    assert false_positives < 0.08 and power > 0.7
