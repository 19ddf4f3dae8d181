import numpy as np
from scipy import sparse

from littoral_models.genes.intensities import scale_intensities

BATCHES = np.repeat([0, 1, 2], 500)
GLOW = np.random.default_rng(0).lognormal(3, 1, (1500, 9))


def scaled(values, batches=BATCHES, usual=None):
    return scale_intensities(sparse.csr_matrix(values), batches, usual)


def test_no_unit_matters_whether_of_all_the_data_a_marker_or_a_section():
    expected = scaled(GLOW)[:].toarray()
    for unit in (1 / 65_535, 10.0 ** np.arange(9), np.where(BATCHES == 1, 256, 1)[:, None]):
        np.testing.assert_allclose(scaled(GLOW * unit)[:].toarray(), expected, rtol=1e-4)


def test_a_section_that_lacks_a_marker_does_not_have_its_noise_raised():
    values = GLOW * np.where((BATCHES == 2)[:, None] & (np.arange(9) == 0), 0.01, 1)
    found = scaled(values)[:].toarray()[:, 0]
    assert found[BATCHES == 2].mean() < 0.05 * found[BATCHES < 2].mean()


def test_a_section_alone_is_scaled_as_it_was_among_the_others():
    whole, alone = scaled(GLOW), np.zeros(500, int)
    np.testing.assert_allclose(scaled(GLOW[:500] / 99, alone, whole.usual)[:].toarray(), whole[:500].toarray(), 1e-4)


def test_blank_markers_and_unmeasured_rows_stay_finite():
    values, batches = GLOW * (np.arange(9) > 0), np.where(BATCHES == 1, -1, BATCHES)
    found = scaled(values, batches)[:].toarray()
    assert np.isfinite(found).all() and 0.5 < found[batches < 0].mean() / found[batches >= 0].mean() < 2
