import numpy as np
import pytest

from littoral_models.analytics.structure.margins import find_margins
from littoral_models.errors import InputError
from tests.benchmarks.tissue_trials import cells_of, grid, scatter, spots_of


def spots(tumour, points, sections=1):
    return spots_of(np.c_[tumour, 1 - tumour], points, sections)


def test_distances_follow_a_planted_disc_whatever_a_few_mistyped_cells():
    rng = np.random.default_rng(0)
    points = 15 * scatter(6400, rng)
    truth = np.linalg.norm(points - 600, axis=1) - 350
    is_tumour = (truth < 0) ^ (rng.random(6400) < 0.05)
    found = find_margins(cells_of(is_tumour.astype(int), points), is_tumour * 1.0, 0.5, 100, 300)
    assert np.quantile(np.abs(found.distances - truth), 0.95) < 25
    assert (found.bands.codes == np.digitize(truth, [-100, 100])).mean() > 0.95
    assert np.quantile(np.abs(np.linalg.norm(found.border[["x", "y"]] - 600, axis=1) - 350), 0.95) < 30


@pytest.mark.parametrize(("radius", "least", "most"), [(60, 20, 35), (500, 100, 200)])
def test_the_margin_fits_the_nests_so_that_small_ones_have_cores(radius, least, most):
    points = 15 * scatter(6400, np.random.default_rng(0))
    is_tumour = (
        np.linalg.norm(points % (1200 if radius > 100 else 300) - (600 if radius > 100 else 150), axis=1) < radius
    )
    found = find_margins(cells_of(is_tumour.astype(int), points), is_tumour * 1.0, 0.5, None, 300)
    assert least < found.margin < most and found.inside[is_tumour].mean() > 0.95
    assert 0.2 < (found.bands.column()[is_tumour] == "Core").mean() < 0.55


def test_a_cut_edge_is_no_border_and_no_distance_crosses_sections():
    points = 100 * grid(20, 3)
    tumour = np.r_[points[:400, 0] < 1000, np.ones(400), np.zeros(400)]
    found = find_margins(spots(tumour, points, 3), tumour, 0.5, 300, 300)
    np.testing.assert_allclose(found.distances[:400], points[:400, 0] - 950, atol=15)
    assert np.isnan(found.distances[400:]).all()
    assert set(found.bands.column()[400:800]) == {"Core"} and set(found.bands.column()[800:]) == {"Stroma"}


def test_tissue_without_tumour_is_refused():
    with pytest.raises(InputError, match="the most is 10%"):
        find_margins(spots(np.full(100, 0.1), grid(10)), np.full(100, 0.1), 0.5, 3, 1)
