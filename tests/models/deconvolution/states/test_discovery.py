import numpy as np
import pytest

from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.states.discovery import discover_states
from littoral_models.numerics.metrics import correlations


@pytest.mark.parametrize(("kept", "design"), [(3, {}), (2, {}), (3, {"patch_size": 0})])
def test_finds_the_states_left_out(planted, kept, design):
    tissue = planted(**design)
    found = discover_states(tissue.spots, tissue.states[:kept])
    assert [state.name for state in found.states[:kept]] == list(tissue.truth)[:kept]
    assert len(found.states) == 4
    proportions = fit(tissue.spots, found.states, seed=0).answers.proportions
    assert correlations(tissue.truth.to_numpy()[:, kept:], proportions[:, kept:]).max(axis=1).min() > 0.9
    assert all(state.name in found.notes[0] for state in found.states[kept:])


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"depth": 150},
        {"ambient": 0.2},
        {"abundance": (1, 1, 0, 1)},
        {"spots": 250, "sections": 3, "batch_effect": 0.4},
    ],
)
def test_invents_nothing_from_a_complete_list(planted, design):
    tissue = planted(seed=1, **design)
    found = discover_states(tissue.spots, tissue.states)
    assert [state.name for state in found.states] == list(tissue.truth)
    assert not np.any(found.tables["discovery"].verdict == "added")
