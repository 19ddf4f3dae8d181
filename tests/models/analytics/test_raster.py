import numpy as np
import pytest

from littoral_models.analytics.raster import Raster


@pytest.mark.parametrize("height", [0, 3, 80])
def test_smoothing_at_the_rows_alone_agrees_with_smoothing_the_grid(height):
    rng = np.random.default_rng(height)
    raster, values = Raster(rng.random((300, 2)) * [50, height], 4, 2), rng.random((300, 3))
    found = raster.lines(1) @ (raster.lines(0).T @ values)
    np.testing.assert_allclose(found, raster.at_rows(raster.smoothed(values)), rtol=1e-5)
