import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from littoral_models.numerics.k_means import one_hot
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from littoral_models.zones.classifier import softmax_regression
from littoral_models.zones.dissociated import predict_zones
from littoral_models.zones.features import measure_pattern, shows_pattern
from littoral_models.zones.layout import averaging, lay_out
from littoral_models.zones.mixture import discriminant, soften
from littoral_models.zones.neighbourhoods import Neighbourhoods
from littoral_models.zones.scale import estimate_hops
from littoral_models.zones.sections import Design, kinds_of_section
from littoral_models.zones.settings import DEFAULT
from littoral_models.zones.zone_genes import zone_genes
from tests.models.zones.planted import fitted, tissue_of


def graph_of(cells):
    layout = lay_out(tissue_of(cells), 6)
    return layout, layout.graph


def test_no_edge_crosses_a_section_or_a_hole():
    cells = simulate_cells(2000, 2, sections=2)
    kept = np.flatnonzero(np.abs(cells.positions[:, 0] - 190) > 30)
    layout = lay_out(tissue_of(cells, kept), 6)
    piece = 2 * layout.sections + (layout.positions[:, 0] > 190)
    np.testing.assert_array_equal(*piece[np.array(layout.graph.nonzero())])


def test_the_discriminant_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    features = (rng.normal(size=(600, 4)) + rng.normal(size=(3, 4))[labels]).astype(np.float32)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(
        soften(discriminant(features, one_hot(labels, 3)).scores(features)).T, expected, atol=5e-3
    )


def test_the_scale_follows_the_pattern_and_the_noise_down_to_none():
    positions, rng = np.indices((50, 50)).reshape(2, -1).T.astype(float), np.random.default_rng(0)

    def hops(period, noise):
        waves = np.sin(2 * np.pi * positions / period) + noise * rng.normal(size=(4, 2500, 2))
        return estimate_hops(np.hstack(waves).astype(np.float32), positions, np.zeros(2500, int), DEFAULT)

    assert hops(4, 0.3) < 0.5 and hops(50, 0.1) < 0.5
    assert 1 < hops(12, 1) < hops(50, 1) / 3 and 1 < hops(50, 0.3) < hops(50, 1) / 3


def test_a_hidden_cell_has_no_part_in_its_own_neighbourhood():
    layout, graph = graph_of(simulate_cells(600, 2))
    noise = np.random.default_rng(0).normal(size=(len(layout.rows), 8)).astype(np.float32)
    for hops in (0, 2.5):
        around = Neighbourhoods(noise, averaging(graph), hops, DEFAULT)
        seen, hidden = ((each[:, :8] * noise).mean() for each in (around.means(), around.without_self()))
        assert seen > 0.07 and abs(hidden) < 0.04


def test_sections_with_one_pattern_are_of_one_kind_however_far_apart_they_are():
    rng, sections = np.random.default_rng(0), np.repeat(np.arange(4), 900)
    positions = np.tile(np.indices((30, 30)).reshape(2, -1).T, (4, 1)).astype(float)
    # The first two sections vary along one axis, and the last two along another.
    pattern = np.sin(positions[:, :1] / 5) * np.eye(6)[sections // 2] + rng.normal(size=(3600, 6))

    def kinds(offsets):
        features = (pattern + offsets[sections]).astype(np.float32)
        return kinds_of_section(features, positions, sections, Design.of_one_kind(sections))[::900]

    first, second, third, fourth = kinds(rng.normal(0, 9, (4, 6)))
    assert first == second != third == fourth
    assert not kinds(rng.normal(0, 0.05, (4, 6))).any()


def test_the_softmax_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    inputs = ((rng.normal(size=(3000, 4)) + rng.normal(size=(3, 4))[labels]) @ rng.normal(size=(4, 4))).astype("f4")
    weights, bias = softmax_regression(inputs, labels, 3)
    expected = LogisticRegression(C=1e4, max_iter=2000, tol=1e-8).fit(inputs, labels).predict_proba(inputs)
    assert np.abs(softmax(inputs @ weights + bias, axis=1) - expected).mean() < 0.005


def test_shuffled_cells_seldom_show_a_pattern():
    cells, rng = simulate_cells(1000, 3, profiles=synthetic_profiles(genes=60)), np.random.default_rng(0)
    layout, graph = graph_of(cells)
    values, others = np.log1p(cells.counts.toarray()), averaging(graph, with_self=False)

    def shows(rows):
        return shows_pattern([measure_pattern(values[rows], others, layout.sections)])

    assert shows(layout.rows) and sum(shows(rng.permutation(layout.rows)) for _ in range(200)) <= 2


def test_zone_genes_are_those_planted_and_not_those_of_a_patient():
    rng = np.random.default_rng(0)
    patient = np.repeat([0, 1], 1000)
    labels = (rng.random(2000) < np.where(patient, 0.9, 0.1)).astype(int)
    rates = np.full((2000, 50), 5.0)
    rates[labels == 1, 0], rates[labels == 1, 1], rates[patient == 1, 2] = 8, 3, 20
    counts, genes = sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), [f"G{gene}" for gene in range(50)]
    own = zone_genes(counts, labels, patient, ["a", "b"], genes).query("zone == 'b'")
    assert list(own["gene"][own["importance"] > 0.3]) == ["G0", "G1"]
    assert list(own["expression"][own["importance"] > 0.3]) == ["high", "low"]
    assert zone_genes(counts, labels, 0 * patient, ["a", "b"], genes).query("zone == 'b'")["gene"].iloc[0] == "G2"


def test_dissociated_cells_of_another_platform_get_calibrated_predictions():
    cells, _, seen = fitted()
    rng, new, genes = np.random.default_rng(0), cells.sections == 2, np.arange(cells.counts.shape[1])
    counts = rng.binomial(cells.counts[new].toarray().astype(int), np.minimum(rng.lognormal(-0.5, 0.6, len(genes)), 1))
    counts[0] = 0
    found = predict_zones(cells.counts[seen], cells.zones[seen], 4, sparse.csr_matrix(counts), (genes, genes))
    assert np.isnan(found.chances[0]).all()
    accuracy = (found.chances[1:].argmax(axis=1) == cells.zones[new][1:]).mean()
    assert accuracy > found.majority + 0.15
    assert found.chances[1:].max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)
