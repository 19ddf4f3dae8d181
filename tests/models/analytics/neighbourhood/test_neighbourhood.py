import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import sparse, stats
from scipy.spatial.distance import cdist

from littoral_models.analytics.neighbourhood.colocalisation import colocalise
from littoral_models.analytics.neighbourhood.contacts import compare_contacts, find_contacts
from littoral_models.analytics.neighbourhood.distances import distance_profiles, distance_to
from littoral_models.analytics.neighbourhood.moran import local_moran, morans_i
from littoral_models.analytics.neighbourhood.ripley import cross_k
from littoral_models.analytics.neighbourhood.touching import tile_areas, touching_graph
from littoral_models.analytics.tissue import Labels
from tests.benchmarks.tissue_trials import cells_of, draw, fields, grid, logged, row, scatter, spots_of


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    points = scatter(800, rng)
    tissue = cells_of(draw(0.3 * fields(points, 3, 4, rng), rng), points)
    return tissue, touching_graph(tissue)


def annotated(tissue, graph, values=None):
    import anndata

    obs = pd.DataFrame({"type": pd.Categorical(tissue.types)}, index=np.arange(graph.shape[0]).astype(str))
    return anndata.AnnData(values, obs, obsp={"spatial_connectivities": graph})


def test_spots_touch_four_on_a_square_grid_and_six_on_a_hexagonal_one():
    square = grid(10)
    hexagonal = np.c_[square[:, 0] + square[:, 1] % 2 / 2, square[:, 1] * 0.75**0.5]
    for points, neighbours in [(square, 4), (hexagonal, 6)]:
        assert touching_graph(spots_of(np.ones((100, 1)), points))[55].nnz == neighbours


def test_sections_on_the_same_coordinates_are_never_neighbours():
    points = np.tile(scatter(200, np.random.default_rng(0)), (2, 1))
    tissue = cells_of(np.repeat([0, 1], 200), points, 2)
    graph = touching_graph(tissue)
    assert graph[:200, 200:].nnz == 0 and graph[:200, :200].nnz > 1000
    assert row(find_contacts(tissue, graph), state="A", partner="B")["contacts"] == 0


def test_no_contact_crosses_a_gap_and_repeated_or_missing_positions_are_safe():
    core = scatter(200, np.random.default_rng(0))
    points = np.r_[core, core + 40, core[:1], [[np.nan, np.nan]]]
    graph = touching_graph(cells_of(np.zeros(402, int), points))
    assert graph[:200, 200:400].nnz == 0 and graph[400, 0] == 1 and graph[401].nnz == 0


def test_tile_areas_match_shapely(cells):
    points = cells[0].points
    tiles = shapely.voronoi_polygons(shapely.multipoints(points), ordered=True).geoms
    expected = shapely.area(
        shapely.intersection(list(tiles), shapely.buffer(shapely.points(points), 1.2, quad_segs=64))
    )
    assert np.allclose(tile_areas(cells[0], 2.4), expected, rtol=2e-3)


def test_the_cross_correlation_index_is_the_papers_formula():
    rng = np.random.default_rng(0)
    points, shares = grid(12), rng.dirichlet(np.ones(3), 144)
    tissue, weights = spots_of(shares, points), cdist(points, points) == 1
    x, y = (shares[:, :2] - shares[:, :2].mean(axis=0)).T
    expected = 144 / (2 * weights.sum()) * (x @ weights @ y) / np.sqrt((x @ x) * (y @ y))
    table = colocalise(tissue, touching_graph(tissue))
    assert row(table, state="A", partner="B")["cross_correlation"] == pytest.approx(expected, rel=1e-4)


def test_a_pair_without_spread_is_marked_and_the_rest_are_tested():
    shares = np.c_[np.random.default_rng(0).dirichlet(np.ones(2), 144), np.zeros(144)]
    tissue = spots_of(shares, grid(12))
    table = colocalise(tissue, touching_graph(tissue), Labels((np.arange(144) < 5).astype(int), ("large", "tiny")))
    assert row(table, region="large", state="A", partner="B")["status"] == "ok"
    assert "does not vary" in row(table, region="large", state="A", partner="C")["status"]
    assert "fewer than 10" in row(table, region="tiny", state="A", partner="B")["status"]
    assert np.array_equal(table["status"] == "ok", np.isfinite(table["fdr"]))


def test_contacts_and_their_shuffles_match_squidpy(cells):
    import squidpy

    z, counts = squidpy.gr.nhood_enrichment(annotated(*cells), "type", seed=0, copy=True, show_progress_bar=False)
    table = find_contacts(*cells, permutations=1999)
    state, partner = (table[end].map(cells[0].states.index).to_numpy() for end in ("state", "partner"))
    assert np.array_equal(table["contacts"] * (1 + (state == partner)), counts[state, partner])
    assert np.allclose(table["p_shuffled"], stats.norm.sf(z[state, partner]), atol=0.06)


def test_shuffled_proportions_give_the_same_p_values_as_shuffled_types(cells):
    tissue, graph = cells
    by_type = find_contacts(tissue, graph, 1000)
    mixed = find_contacts(spots_of(tissue.shares + 1e-9, tissue.points), graph, 1000)
    assert np.allclose(by_type["p_shuffled"], mixed["p_shuffled"], atol=0.07)


def test_contacts_between_zones_count_each_cell_once_and_match_scipy(cells):
    tissue, graph = cells
    zones, focal = (tissue.points[:, 0] > 10).astype(int), tissue.types == 0
    counted = pd.crosstab(zones[focal], (graph @ (tissue.types == 1))[focal] > 0)
    found = row(compare_contacts(tissue, graph, Labels(zones, ("x", "y"))), state="A", partner="B", region="y")
    assert found["rows"] + found["rows_elsewhere"] == focal.sum()
    assert found["chi_squared"] == pytest.approx(stats.chi2_contingency(counted, correction=False).statistic)


def test_moran_matches_squidpy_and_its_local_parts_and_its_own_shuffles(cells):
    import squidpy

    tissue, graph = cells
    rng = np.random.default_rng(0)
    values = logged(rng.poisson(np.exp(fields(tissue.points, 2, 6, rng) * [0, 0, 0, 0.1, 0.2, 1])))
    names = list("012345")
    table = morans_i(tissue, graph, values, names, tissue.analysed, 5000).set_index("feature").loc[names]
    theirs = squidpy.gr.spatial_autocorr(annotated(tissue, graph, values), transformation=False, copy=True)
    assert np.allclose(table["morans_i"], theirs["I"][names], atol=1e-5)
    assert np.allclose(table["p_value"], table["p_shuffled"], atol=0.04) and table["fdr"]["5"] < 1e-10
    local = local_moran(tissue, graph, values.toarray(), tissue.analysed)
    assert np.allclose(local.sum(axis=0) / graph.nnz, table["morans_i"], atol=1e-5)


def test_moran_is_calibrated_for_genes_found_in_few_cells(cells):
    tissue, graph = cells
    values = sparse.random(800, 2000, 0.008, "csr", np.float32, np.random.default_rng(0), np.ones)
    assert (morans_i(tissue, graph, values, list(range(2000)), tissue.analysed)["p_value"] < 0.05).mean() < 0.06


def test_cross_k_matches_a_direct_sum_with_arcs_measured_by_shapely(cells):
    tissue = cells[0]
    sources, targets = tissue.types == 0, tissue.types == 1
    box, apart = (
        shapely.box(*tissue.points.min(axis=0), *tissue.points.max(axis=0)),
        cdist(*(tissue.points[m] for m in (targets, sources))),
    )
    centres, radii = tissue.points[targets][np.nonzero(apart < 2)[0]], apart[apart < 2]
    circles = shapely.boundary(shapely.buffer(shapely.points(centres), radii, quad_segs=32))
    weights = shapely.length(circles) / shapely.length(shapely.intersection(circles, box))
    curve = cross_k(tissue, sources, targets, tissue.analysed, furthest=2).curve
    expected = [box.area / apart.size * weights[radii < distance].sum() for distance in curve["distance"]]
    assert np.allclose(curve["k"], expected, rtol=1e-3)


def test_cross_k_leaves_its_envelope_at_the_planted_distance_and_ignores_self_pairs():
    rng = np.random.default_rng(0)
    points = scatter(2000, rng)
    angles = rng.uniform(0, 2 * np.pi, 60)
    points[60:120] = points[:60] + 1.4 * np.c_[np.cos(angles), np.sin(angles)]
    tissue, rank = cells_of(np.zeros(2000, int), points), np.arange(2000) // 60
    found = cross_k(tissue, rank == 1, rank == 0, tissue.analysed, furthest=5)
    above = found.curve["h"] > found.curve["high"]
    assert found.curve["distance"][above].min() == 1.5 and found.p_value < 1e-4
    assert np.array_equal(above, found.curve["p_value"] <= 0.05)
    assert cross_k(tissue, rank == 5, rank == 5, tissue.analysed).p_value > 0.05


def test_a_profile_follows_a_planted_slope_and_skips_a_section_without_sources():
    points = grid(60, 3)
    tissue = spots_of(np.ones((len(points), 1)), points, 3)
    apart = distance_to(tissue, (points[:, 0] == 0) & (tissue.sections.codes < 2))
    values = 100 - 2 * points[:, :1] + 4 * tissue.sections.codes[:, None]
    middle = distance_profiles(tissue, apart, values, ["gene"], furthest=40).query("10 <= distance <= 30")
    assert np.allclose(middle["mean_level"], 102 - 2 * middle["distance"]) and np.allclose(middle["sd"], 8**0.5)
    assert len(middle) == 21 and (middle["sections"] == 2).all()


def test_cross_k_of_unrelated_cells_is_near_zero_in_an_irregular_outline():
    rng = np.random.default_rng(0)
    points = scatter(20_000, rng)
    points = points[np.abs(points[:, 0] - points[:, 1]) < 0.2 * points.max()]
    tissue = cells_of(rng.integers(0, 2, len(points)), points)
    curve = cross_k(tissue, tissue.types == 0, tissue.types == 1, tissue.analysed).curve
    assert (curve["h"] / curve["distance"]).abs().max() < 0.1
