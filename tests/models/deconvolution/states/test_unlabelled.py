from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import Spots
from littoral_models.deconvolution.states.naming import name_state
from littoral_models.deconvolution.states.unlabelled import find_states
from littoral_models.errors import InputError
from littoral_models.numerics.metrics import score_proportions
from tests.models.baselines import match_states


def best_score(tissue, spots, states):
    estimate = pd.DataFrame(fit(spots, states, seed=0).answers.proportions)
    return score_proportions(tissue.truth, estimate.rename(columns=match_states(tissue.truth, estimate)))


@pytest.mark.parametrize("design", [{}, {"patch_size": 0}, {"spots": 300, "sections": 3, "batch_effect": 0.3}])
def test_chooses_the_planted_number_and_recovers_the_states(planted, design):
    tissue = planted(**design)
    found = find_states(tissue.spots)
    assert len(found.states) == 4
    assert found.notes[0].startswith("Chose 4 states")
    assert best_score(tissue, tissue.spots, found.states).pearson > 0.9
    shared = [[len(np.intersect1d(own.markers, true.markers)) for true in tissue.states] for own in found.states]
    assert sorted(np.argmax(shared, axis=1)) == [0, 1, 2, 3]


def test_names_do_not_depend_on_the_seed(planted):
    spots = planted().spots
    first, second = ({state.name for state in find_states(spots, 4, seed).states} for seed in (1, 2))
    assert first == second


def test_a_name_ignores_rank_and_is_never_repeated():
    assert name_state(["C", "A", "B", "D"], []) == name_state(["B", "C", "A"], []) == "A_B_C"
    assert name_state(["C", "A", "B"], ["A_B_C", "A_B_C_2"]) == "A_B_C_3"


def test_counting_noise_holds_no_states():
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(rng.poisson(np.outer(rng.lognormal(0, 0.5, 400), rng.gamma(1, 2, 300))))
    spots = Spots(counts, np.arange(300).astype(str), np.zeros(400, int), rng.random((400, 2)))
    with pytest.raises(InputError, match="counting noise"):
        find_states(spots)


def test_a_gene_that_one_section_lacks_marks_nothing(planted):
    spots = planted(spots=300, sections=2).spots
    measured = np.ones((2, 400), bool)
    measured[1, ::3] = False
    counts = sparse.csr_matrix(spots.counts.multiply(measured[spots.sections]))
    found = find_states(replace(spots, counts=counts, measured=measured), 4)
    assert all((state.markers % 3).all() for state in found.states)


@pytest.mark.parametrize("number", [1, 41])
def test_refuses_an_impossible_number(planted, number):
    with pytest.raises(InputError, match="2 to 40 states"):
        find_states(planted().spots, number)
