import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from littoral_models.analytics.structure import lymphoid
from littoral_models.analytics.structure.footprint import extent_of
from tests.benchmarks import structure_cases as cases


@pytest.mark.parametrize("case", cases.DISCS)
def test_planted_discs_come_back_one_by_one(case):
    points, labelled, discs = cases.planted(np.random.default_rng(100), *cases.DISCS[case])
    found = cases.structures_of(points, labelled)
    assert len(found.areas) == len(cases.RADII)
    assert np.abs(cases.area_errors(found, discs)).max() < 0.2
    truth = (np.linalg.norm(points[:, None] - cases.CENTRES, axis=2) - cases.RADII).min(axis=1)
    assert np.median(np.abs(found.distances - truth)) < 10
    assert ((found.distances < 0) == (found.labels.codes >= 0)).all()
    np.testing.assert_allclose(shapely.area(found.shapes), found.areas, rtol=0.05)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.5])
def test_a_label_scattered_at_random_has_no_structure(share):
    rng = np.random.default_rng(1)
    points = cases.scattered(5000, rng)
    assert not len(cases.structures_of(points, rng.random(len(points)) < share).areas)


def test_shapes_are_those_of_a_ring_a_bar_and_a_cut_disc():
    points = cases.scattered(8000, np.random.default_rng(2))
    x, y = points.T
    reach = np.hypot(x - 500, y - 700)
    ring, bar, half = (
        (reach < 300) & (reach > 180),
        (abs(x - 1200) < 40) & (abs(y - 700) < 400),
        np.hypot(x - 2000, y - 700) < 150,
    )
    found = cases.structures_of(points, ring | bar | half)
    table = found.measures()
    np.testing.assert_allclose(table["area_um2"], [np.pi * (300**2 - 180**2), 80 * 800, np.pi * 150**2 / 2], rtol=0.08)
    np.testing.assert_allclose(table["perimeter_um"], [2 * np.pi * 480, 1760, 150 * (np.pi + 2)], rtol=0.12)
    assert shapely.get_num_interior_rings(found.shapes).tolist() == [1, 0, 0]
    assert table["length_um"][1] == pytest.approx(800, rel=0.05)
    np.testing.assert_allclose(table["edge_share"], [0, 0, 2 / (np.pi + 2)], atol=0.12)
    assert (found.distances[reach < 100] > 60).all()


def test_discs_that_a_thin_bridge_joins_are_two():
    points = cases.scattered(6000, np.random.default_rng(3))
    discs = cases.disc_of(points, np.array([[600, 700], [950, 700]]), np.array([150, 150]))
    bridge = (abs(points[:, 0] - 775) < 40) & (abs(points[:, 1] - 700) < 12)
    np.testing.assert_allclose(cases.structures_of(points, (discs >= 0) | bridge).areas, [np.pi * 150**2] * 2, rtol=0.1)


@pytest.mark.parametrize(("hexagonal", "tile"), [(True, 100**2 * 0.75**0.5), (False, 100**2)])
def test_a_spot_stands_for_its_tile(hexagonal, tile):
    points = cases.grid(100, hexagonal)
    discs = cases.disc_of(points)
    found = cases.structures_of(points, 0.05 + 0.6 * (discs >= 0))
    np.testing.assert_allclose(found.areas, np.sort(np.bincount(discs[discs >= 0]))[::-1] * tile)
    assert np.isnan(extent_of(cases.tissue_at(points), None).cells).all()


@pytest.mark.parametrize("density", [1000, 8000])
def test_the_area_leaves_out_holes_and_the_gaps_between_pieces(density):
    piece = cases.scattered(density, np.random.default_rng(4))
    piece = piece[cases.disc_of(piece) < 0]
    points = np.r_[piece, piece + 1e6]
    truth = shapely.box(0, 0, *cases.SIZE) - shapely.union_all(
        shapely.buffer(shapely.points(cases.CENTRES), cases.RADII)
    )
    assert extent_of(cases.tissue_at(points), None).areas.sum() == pytest.approx(2 * truth.area / 1e6, rel=0.04)


def test_loose_stroma_is_tissue():
    rng = np.random.default_rng(5)
    dense, loose = cases.scattered(10_000, rng), cases.scattered(1200, rng)
    points = np.r_[dense[dense[:, 0] < 1000], loose[loose[:, 0] >= 1000]]
    areas = extent_of(cases.tissue_at(points), None).areas
    assert areas[points[:, 0] >= 1000].sum() == pytest.approx(1.5, rel=0.06)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 150), st.sampled_from([0, 0.01, 30, 1e3, 1e7]), st.sampled_from([0, 30, 300]), st.booleans())
def test_any_layout_gives_valid_outlines(rows, width, height, is_rounded):
    points = np.random.default_rng(rows).uniform(0, [width, height], (rows, 2))
    points = points.round(-1) if is_rounded else points
    found = cases.structures_of(points, points[:, 0] <= width / 2, fewest=1)
    assert shapely.is_valid(found.shapes).all() and (found.areas > 0).all()
    assert np.isfinite(found.measures().to_numpy()).all()
    assert set(found.labels.codes) - {-1} == set(range(len(found.areas)))


def test_lymphocytes_are_known_by_the_usual_names():
    b = ["B", "B cells", "B-cells Memory", "Fol B cells", "GCB", "B_cell", "Naive B", "CD19+", "B or plasma cells"]
    t = ["T", "CD4+ T cell", "T_cells_c4_CD8+_ZFP36", "CD8 T", "Treg", "Tfh", "T or NK", "CD8+", "CD3+ CD4+", "T-cells"]
    others = ["Luminal B", "Plasmablasts", "Mast cells", "Club cells", "Tumour", "CD4(+)CD8(-)cDC", "Fat cells", "CK+"]
    assert lymphoid.named_like("B", b + t + others) == b
    assert lymphoid.named_like("T", b + t + others) == t
