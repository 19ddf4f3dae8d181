import numpy as np
import pytest

from littoral_models.analytics.cohorts.measures import by_state, compare_state_expression
from littoral_models.analytics.programmes.differential import differential_expression
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.state_specific import NOT_EXPRESSED, TOO_SCARCE, compare_sides
from littoral_models.analytics.units import make_units
from tests.benchmarks.programmes_cases import contrast
from tests.benchmarks.tissue_trials import grid, mixed_spots, study

POINTS = grid(30)
SIDES = (POINTS[:, 0] >= 15).astype(int)


def section(fold):
    counts, shares = mixed_spots(np.random.default_rng(0), POINTS, SIDES, fold)
    return Expression(counts, np.arange(60).astype(str), np.zeros(900, int), POINTS), shares


def compared(data, shares):
    return compare_sides(data, shares, make_units(POINTS, data.sections, SIDES), [0])[0]


def test_a_states_markers_follow_its_share_in_the_mixed_counts_but_not_in_its_own():
    data, shares = section(1)
    assert differential_expression(data.genes, contrast(data, SIDES))["log2_fold_change"][::4].median() > 0.5
    own = compared(data, shares)
    assert abs(own["log2_fold_change"][::4].median()) < 0.2 and own["fdr"].min() > 0.05


def test_the_fold_change_is_the_states_own_and_other_states_genes_are_not_tested():
    found = compared(*section(4))
    assert found["log2_fold_change"][0] == pytest.approx(2, abs=0.7) and found["p_value"].idxmin() == 0
    assert (found["status"][np.arange(60) % 4 > 0] == NOT_EXPRESSED).mean() > 0.9


def test_levels_are_positive_and_intervals_wide_where_one_group_lacks_a_gene():
    rng, (cohort, patient, treated) = np.random.default_rng(0), study(225, sections=1)
    counts, shares = mixed_spots(rng, grid(15, 12) + 100 * patient[:, None], 1 - treated, 0)
    data = Expression(counts, np.arange(60).astype(str), patient)
    found = by_state(dict(zip("AB", compare_state_expression(cohort, data, shares, [0, 1], patient >= 0), strict=True)))
    tested = found.tests.dropna(subset="p_value")
    assert tested.iloc[0][["state", "gene"]].tolist() == ["A", "0"] and tested["low"].iloc[0] > 1
    assert tested[["case_mean", "control_mean"]].min(axis=None) > 0 <= np.nanmin(found.patients.values)
    assert (tested["high"] - tested["low"]).min() > 0.01
    assert ((tested["low"] > 0) | (tested["high"] < 0)).equals(tested["p_value"] < 0.05)


def test_a_state_that_one_side_lacks_is_not_tested():
    data, shares = section(1)
    shares[SIDES == 0, 0] = 0
    assert set(compared(data, shares)["status"]) == {TOO_SCARCE}
