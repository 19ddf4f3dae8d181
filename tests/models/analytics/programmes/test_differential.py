from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from littoral_models.analytics.programmes.contrasts import Contrasts
from littoral_models.analytics.programmes.differential import differential_expression
from littoral_models.analytics.programmes.spillover import Surroundings
from littoral_models.analytics.units import MOST_UNITS, make_units
from littoral_models.errors import InputError
from tests.benchmarks.programmes_cases import (
    contrast,
    differential_p_values,
    expression,
    grid,
    rejections,
    zoned_tissue,
)


def compared(data, sides):
    return differential_expression(data.genes, contrast(data, sides))


def test_calibrated_under_autocorrelated_nulls_and_finds_a_doubling():
    assert rejections(differential_p_values, 8) <= 0.07
    assert rejections(differential_p_values, 8, fold=2) >= 0.8


def test_wilcoxon_matches_scipy_whose_p_values_are_far_too_small_here():
    rng = np.random.default_rng(0)
    rates, zone = zoned_tissue(rng)
    data = expression(rates, rng, grid(24))
    logged = data.logged(np.arange(576)).toarray()
    oracle = stats.mannwhitneyu(logged[zone == 1], logged[zone == 0], use_continuity=False).pvalue
    table = compared(data, zone)
    np.testing.assert_allclose(2 * stats.norm.sf(table["wilcoxon_z"].abs()), oracle, rtol=1e-3)
    assert (oracle < 0.05).mean() > 0.3
    assert not (table["fdr"] < 0.05).any()


def test_a_difference_between_sections_is_not_taken_for_one_between_zones():
    rng = np.random.default_rng(1)
    sections = np.arange(2).repeat(400)
    zone = (rng.random(800) < np.where(sections, 0.85, 0.15)).astype(int)
    rates = np.full((800, 60), 5.0)
    rates[sections == 1, 0] *= 4
    rates[zone == 1, 1] *= 2
    table = compared(expression(rates, rng, np.tile(grid(20), (2, 1)), sections), zone)
    assert table["log2_fold_change"][:2].tolist() == pytest.approx([0, 1], abs=0.15)
    assert table["p_value"][0] > 0.05 and table["fdr"][1] < 1e-6


def test_sides_in_different_sections_are_refused():
    sections = np.arange(2).repeat(50)
    with pytest.raises(InputError, match="do not share sections"):
        contrast(expression(np.ones((100, 20)), np.random.default_rng(0), sections=sections), sections)


def test_one_burst_in_a_small_group_is_no_discovery_and_an_absent_gene_has_a_reason():
    rng = np.random.default_rng(2)
    data = expression(np.full((400, 30), 3.0), rng, grid(20))
    counts = data.counts.toarray()
    counts[:, :2], counts[0, 0] = 0, 60
    table = compared(replace(data, counts=sparse.csr_matrix(counts)), (np.arange(400) % 50 == 0).astype(int))
    assert table["fdr"][0] > 0.05
    assert np.isnan(table["p_value"][1]) and table["status"][1] == "fewer than 10 counts"


def test_a_neighbours_marker_is_flagged_and_the_cells_own_change_is_not():
    rng = np.random.default_rng(3)
    positions, focal = grid(30), rng.random(900) < 0.4
    left = positions[:, 0] < 15
    rates = np.full((900, 40), 2.0)
    rates[:, 0] = np.where(left, np.where(focal, 2, 20), 0.2)
    rates[focal & left, 1] *= 4
    data = expression(rates, rng, positions)
    sides = np.where(focal, left, -1)
    pair = Contrasts(data, sides, [1], [0], surroundings=Surroundings.of(data, sides, focal)).contrast(1)
    table = differential_expression(data.genes, pair)
    assert np.flatnonzero(table["spill_over"]).tolist() == [0]
    assert table["fdr"][0] > 0.5 and table["fdr"][1] < 1e-4
    assert compared(data, sides)["fdr"][0] < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_units_are_few_and_never_mix_sections_or_strata(seed):
    rng = np.random.default_rng(seed)
    positions = rng.random((5000, 2)) * [1, 10.0 ** -rng.integers(0, 4)]
    positions[:9] = np.nan
    sections, strata = rng.integers(0, 3, 5000), rng.integers(-1, 3, 5000)
    units = make_units(positions, sections, strata)
    assert (units.members.getnnz(axis=0) == (strata >= 0)).all()
    assert np.bincount(units.strata).max() <= MOST_UNITS
    unit, row = units.members.nonzero()
    assert (units.strata[unit] == sections[row]).all()
    np.testing.assert_allclose(units.means(strata[:, None])[unit, 0], strata[row])


def test_a_gradient_with_no_sharp_border_is_found_when_sections_share_it():
    rng = np.random.default_rng(0)
    positions, rates = np.tile(grid(12), (8, 1)), np.full((8 * 144, 40), 20.0)
    rates[:, 0] *= 1 + positions[:, 0] / 4
    data = expression(rates, rng, positions, np.arange(8).repeat(144))
    assert compared(data, (positions[:, 0] > 5).astype(int))["fdr"][0] < 0.01
