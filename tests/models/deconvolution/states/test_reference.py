from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral_models.deconvolution.states.reference import (
    marker_table,
    reference_states,
    separability,
    separability_notes,
)
from littoral_models.deconvolution.states.review import review_states
from littoral_models.errors import InputError
from littoral_models.simulation.reference import LabelledCells, sample_reference, synthetic_reference


def test_prefers_a_states_own_genes_to_those_that_it_shares():
    rates = np.ones((3, 60))
    rates[0, :6], rates[1, 6:12], rates[2, 12:18], rates[:2, 18:30] = 5, 5, 5, 12
    codes = np.repeat(np.arange(3), 80)
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(rates[codes]).astype(np.float32))
    table = marker_table(LabelledCells(counts, codes, ("a", "b", "c"), tuple(map(str, range(60)))), 6)
    found = table.groupby("state").gene.agg(lambda genes: sorted(map(int, genes)))
    assert list(found) == [list(range(6)), list(range(6, 12)), list(range(12, 18))]


def test_one_state_under_two_labels_is_confusable_and_still_gets_markers():
    cells = synthetic_reference(3, 300, 160)
    twin = (cells.codes == 2) & (np.arange(len(cells.codes)) % 2 == 0)
    cells = replace(cells, codes=cells.codes + twin, states=(*cells.states, "Twin"))
    pairs = separability(cells)
    assert list(pairs.verdict) == ["confusable"] + ["distinct"] * 5
    assert pairs.auroc[0] == pytest.approx(0.5, abs=0.13)

    found = reference_states(cells, np.array(["other", *cells.genes]), np.arange(300) + 1)
    assert "State 3 and Twin" in separability_notes(found.tables["separability"])[0]
    assert all(len(state.markers) >= 5 and np.isnan(state.reference[0]) for state in found.states)
    np.testing.assert_allclose(found.states[0].reference[1:], cells.counts[:160].toarray().mean(axis=0), atol=0.002)


def test_leaves_out_unlabelled_cells_and_says_which_labels_were_too_few():
    cells = synthetic_reference(2, 100, 10)
    labels = pd.Series(["b"] * 9 + [None, "lone", " ", " ", " "] + ["a"] * 6, name="type")
    reference, notes = sample_reference(cells.counts, labels, np.array(cells.genes))
    assert reference.states == ("a", "b")
    assert list(reference.codes) == [1] * 9 + [0] * 6
    assert "lone" in notes[0]
    with pytest.raises(InputError, match="'barcode' has 0 labels"):
        sample_reference(cells.counts, pd.Series(range(20), name="barcode"), np.array(cells.genes))


STATES, ARCHETYPES = {"T": ["a", "b"], "B": ["c"], "NK": ["b", "d"]}, {"X": ["x"], "Y": ["y"], "Z": ["z"]}


def test_review_accepts_renames_pools_and_replaces():
    reviewed = review_states(STATES, ARCHETYPES, ["X"], {"NK": "T", "Y": "B"}, ["B"])
    assert reviewed == {"T": ["a", "b", "d"], "X": ["x"], "B": ["y"]}


@pytest.mark.parametrize(
    ("review", "reason"),
    [
        ((["W"], {}, []), "UNKNOWN_NAME"),
        ((["X"], {}, ["X"]), "CONFLICTING_REVIEW"),
        (([], {"T": " "}, []), "EMPTY_NAME"),
        (([], {}, ["T", "B"]), "TOO_FEW_STATES"),
    ],
)
def test_review_refuses(review, reason):
    with pytest.raises(InputError) as raised:
        review_states(STATES, ARCHETYPES, *review)
    assert raised.value.reason == reason
