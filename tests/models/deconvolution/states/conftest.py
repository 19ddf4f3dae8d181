from types import SimpleNamespace

import numpy as np
import pytest

from littoral_models.deconvolution.interface import Spots, State
from littoral_models.simulation.reference import synthetic_reference
from littoral_models.simulation.spots import SpotDesign, simulate_spots
from tests.models.baselines import derive_markers


@pytest.fixture(scope="session")
def planted():
    """Makes a tissue of four states, with markers from cells that are in no spot."""

    def make(seed=0, **design):
        first, second = synthetic_reference(4, 400, 120, seed).split(np.random.default_rng(seed))
        simulated = simulate_spots(second, SpotDesign(**{"spots": 625, "patch_size": 3, "depth": 2000} | design), seed)
        markers = derive_markers(first.counts, first.codes, first.states, first.genes, 15)
        return SimpleNamespace(
            spots=Spots(simulated.counts[:], np.array(first.genes), simulated.sections, simulated.positions),
            truth=simulated.truth,
            states=[State(name, np.searchsorted(first.genes, genes)) for name, genes in markers.items()],
        )

    return make
