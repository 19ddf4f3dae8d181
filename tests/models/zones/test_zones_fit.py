from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from littoral_models.errors import InputError
from littoral_models.monitor import Monitor
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles
from littoral_models.zones.default import fit_zones
from littoral_models.zones.layout import REASONS, UNFAMILIAR, Tissue
from littoral_models.zones.methods import load_model
from littoral_models.zones.model import section_work
from littoral_models.zones.settings import ZoneSettings
from tests.models.zones.planted import agreement, fitted, labels_of, tissue_of


def test_sections_share_one_set_of_planted_zones():
    cells, fit, seen = fitted()
    assert agreement(cells.zones[seen], fit.zoning) > 0.9
    right = cells.zones[seen][fit.zoning.layout.rows] == fit.zoning.labels  # both are numbered from the largest
    assert fit.zoning.confidence[right].mean() > fit.zoning.confidence[~right].mean() + 0.1


def test_niches_and_thin_borders_are_found_from_a_sample_of_tiles():
    cells = simulate_cells(14_000, 4, "mixed", seed=2)
    labels = labels_of(fit_zones(tissue_of(cells), 4, settings=ZoneSettings(learning_cells=8000)).zoning)
    assert adjusted_rand_score(cells.zones, labels) > 0.85
    for fine in (2, 3):
        match = labels == np.bincount(labels[cells.zones == fine]).argmax()
        assert (match & (cells.zones == fine)).sum() / (match | (cells.zones == fine)).sum() > 0.7


def test_layers_one_spot_thick_are_found_beside_broad_zones():
    rng, positions = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1).T.astype(float)
    bands = np.repeat([0, 1, 2, 3, 0], [11, 1, 12, 1, 5])
    truth = bands[np.round(positions[:, 0] + 1.5 * np.sin(positions[:, 1] / 4)).astype(int) % 30]
    counts = rng.poisson(rng.lognormal(0, 0.3, (4, 150))[truth] * rng.gamma(2, 2, 150))
    tissue = Tissue(sparse.csr_matrix(counts, dtype=np.float32), list(map(str, range(150))), positions, 0 * truth)
    assert agreement(truth, fit_zones(tissue, 4).zoning) > 0.95


def test_many_distinct_zones_do_not_crumble_into_cell_types():
    cells = simulate_cells(6000, 16, "patches", profiles=synthetic_profiles(types=20, genes=200))
    assert agreement(cells.zones, fit_zones(tissue_of(cells), 16).zoning) > 0.8


def test_the_number_of_zones_is_chosen_and_another_seed_agrees():
    cells, fit, seen = fitted()
    chosen = fit_zones(tissue_of(cells, seen), seed=1)
    rated = chosen.diagnostics.choice.set_index("zones")
    assert chosen.model.zones == 4 == (rated["explained"] * rated["stability"] - 0.02 * rated.index).idxmax()
    assert agreement(labels_of(fit.zoning), chosen.zoning) > 0.9


def test_batch_effects_are_removed_and_differences_in_make_up_are_kept():
    cells = simulate_cells(6000, 4, sections=2, seed=4)
    rows = np.flatnonzero(np.where(cells.sections == 0, cells.zones != 3, cells.zones >= 2))
    counts, second = cells.counts[rows].toarray(), cells.sections[rows] == 1
    rng = np.random.default_rng(0)
    counts[second] = rng.binomial(counts[second].astype(int), np.minimum(rng.lognormal(-0.6, 0.5, counts.shape[1]), 1))
    found = fit_zones(tissue_of(cells, rows, counts=sparse.csr_matrix(counts)), 4)
    assert agreement(cells.zones[rows], found.zoning) > 0.85


def test_cores_of_one_zone_each_keep_their_biology_and_lose_their_slides_effect():
    cells, rng = simulate_cells(4500, 4, sections=3, seed=1), np.random.default_rng(0)
    cores, slide = 4 * cells.sections + cells.zones, (cells.sections == 0).astype(int)
    assert agreement(cells.zones, fit_zones(tissue_of(cells, sections=cores), 4).zoning) > 0.95
    kept = np.minimum(rng.lognormal(-0.6, 0.6, cells.counts.shape[1]), 1) ** slide[:, None]
    counts = sparse.csr_matrix(rng.binomial(cells.counts.toarray().astype(int), kept))
    tissue = tissue_of(cells, counts=counts, sections=cores, batches=slide)
    fit = fit_zones(tissue, 4)
    assert fit.diagnostics.kinds > 1 and agreement(cells.zones, fit.zoning) > 0.9
    again = load_model(fit.model.to_arrays()).transfer(tissue, fit.columns)
    np.testing.assert_allclose(again.logits, fit.zoning.logits, atol=0.02)


def test_a_frozen_model_labels_a_new_section_with_the_same_zones():
    cells, fit, _ = fitted()
    frozen, new = load_model(fit.model.to_arrays()), np.flatnonzero(cells.sections == 2)
    order = np.random.default_rng(0).permutation(cells.counts.shape[1])[:180]
    columns = np.array([np.r_[np.flatnonzero(order == column), -1][0] for column in fit.columns])
    zoning = frozen.transfer(tissue_of(cells, new, counts=cells.counts[new][:, order]), columns)
    assert (labels_of(zoning) == cells.zones[new]).mean() > 0.93
    with pytest.raises(InputError, match="measure 20 of the model's 200 genes"):
        frozen.transfer(tissue_of(cells, new), np.where(fit.columns < 20, fit.columns, -1))


def test_labels_depend_on_neither_blocks_nor_the_order_of_rows():
    cells, fit, seen = fitted()
    model = replace(fit.model, labeller=replace(fit.model.labeller, block_cells=400))
    order = np.random.default_rng(0).permutation(len(seen))
    zoning = model.transfer(tissue_of(cells, seen[order]), fit.columns)
    whole = fit.zoning.by_row(fit.zoning.logits, np.nan)
    np.testing.assert_allclose(zoning.by_row(zoning.logits, np.nan), whole[order], atol=0.02)


def test_another_worker_gives_a_section_the_same_answer():
    cells, fit, seen = fitted()
    order = np.random.default_rng(0).permutation(len(seen))
    tissue = tissue_of(cells, seen[order])

    class Elsewhere(Monitor):
        def spread(self, parts, work, shared):
            return (
                (part, section_work(load_model(shared()), tissue, shared())(part)) for part in reversed(range(parts))
            )

    np.testing.assert_allclose(
        fit.model.transfer(tissue, fit.columns, Elsewhere()).logits, fit.zoning.logits, atol=1e-4
    )


def test_rows_that_cannot_be_zoned_keep_their_places_and_get_a_reason():
    cells, fit, _ = fitted()
    counts, positions = cells.counts.tolil(), cells.positions.copy()
    counts[0], positions[1], positions[2] = 0, np.nan, 1e6
    tissue = tissue_of(
        cells, counts=counts.tocsr(), positions=positions, sections=np.where(np.arange(4500) == 3, -1, cells.sections)
    )
    zoning = fit.model.transfer(tissue, fit.columns)
    assert [REASONS[code] for code in zoning.layout.reasons[:5]] == [*REASONS[1:UNFAMILIAR], "ok"]
    assert list(np.flatnonzero((labels_of(zoning) < 0) & (zoning.reasons != UNFAMILIAR))) == [0, 1, 2, 3]


def test_intensities_and_a_given_radius():
    cells = simulate_cells(1500, 3, seed=6)
    glow = cells.counts[:, :40].toarray() * 7.3 + np.random.default_rng(0).gamma(4, 2, (1500, 40))
    found = fit_zones(tissue_of(cells, counts=sparse.csr_matrix(glow), intensities=True), 3, radius=45)
    assert found.diagnostics.radius == pytest.approx(45, rel=0.1)
    assert agreement(cells.zones, found.zoning) > 0.8
    dimmed = tissue_of(cells, counts=sparse.csr_matrix(glow / 65_535), intensities=True)
    assert agreement(labels_of(found.zoning), fit_zones(dimmed, 3, radius=45).zoning) > 0.98
    assert (
        agreement(labels_of(found.zoning), load_model(found.model.to_arrays()).transfer(dimmed, found.columns)) > 0.95
    )


def test_levels_are_nested_and_recover_zones_within_zones():
    """Two kinds of tissue with few types in common, each of two zones."""
    halves = [simulate_cells(2000, 2, profiles=synthetic_profiles(genes=100, seed=seed), seed=seed) for seed in (1, 2)]
    counts, truth = sparse.vstack([half.counts for half in halves], "csr"), np.r_[halves[0].zones, halves[1].zones + 2]
    positions = np.r_[halves[0].positions, halves[1].positions + halves[0].positions.max() + 60]
    tissue = tissue_of(halves[0], counts=counts, positions=positions, sections=np.zeros(4000, int))
    for zones in (2, 4):
        fit = fit_zones(tissue, zones)
        levels = fit.model.tree[:, fit.zoning.by_row(fit.zoning.leaves, -1)]
        assert adjusted_rand_score(truth // 2, levels[0]) > 0.98 and adjusted_rand_score(truth, levels[2]) > 0.75
        np.testing.assert_array_equal(levels[zones - 2], labels_of(fit.zoning))
        for size, (coarse, fine) in enumerate(pairwise(levels), 3):
            assert len(set(zip(coarse, fine, strict=True))) == len(set(fine)) == size
        stabilities = fit.diagnostics.stabilities
        assert stabilities[2].min() > 0.75 > np.median(stabilities[-1])


@pytest.mark.parametrize("zones", [None, 3])
@pytest.mark.parametrize("kind", ["Poisson", "shuffled", "two sections that differ"])
def test_noise_gives_no_zones(kind, zones):
    cells, rng = simulate_cells(3000, 4, sections=2), np.random.default_rng(0)
    rates = rng.gamma(1, 1, (2, 200))[cells.sections * (kind != "Poisson")]
    counts = cells.counts[rng.permutation(3000)] if kind == "shuffled" else sparse.csr_matrix(rng.poisson(rates))
    with pytest.raises(InputError, match="no zones"):
        fit_zones(tissue_of(cells, counts=counts), zones)


@pytest.mark.parametrize("told", ["nothing", "fields", "batches"])
def test_a_faulty_field_of_view_is_no_zone(told):
    cells = simulate_cells(4900, 4, "patches", seed=3)
    field, counts = (cells.positions > np.median(cells.positions, axis=0)).all(axis=1), cells.counts.toarray()
    counts[field, ::5] = np.random.default_rng(0).binomial(counts[field, ::5].astype(int), 0.3)
    known = {} if told == "nothing" else {told: field.astype(int)}
    found = fit_zones(tissue_of(cells, counts=sparse.csr_matrix(counts), **known))
    assert found.model.zones == 4 and agreement(cells.zones, found.zoning) > 0.88


def test_a_frozen_model_says_what_it_has_never_seen():
    cells, fit, _ = fitted()
    new, rng = np.flatnonzero(cells.sections == 2), np.random.default_rng(0)

    def unfamiliar(**changes):
        return fit.model.transfer(tissue_of(cells, new, **changes), fit.columns).reasons == UNFAMILIAR

    assert unfamiliar().mean() < 0.02
    assert unfamiliar(positions=rng.permutation(cells.positions[new])).mean() > 0.95
    distances = np.linalg.norm(cells.positions[new] - cells.positions[new].mean(axis=0), axis=1).argsort().argsort()
    foreign = simulate_cells(1500, 2, profiles=synthetic_profiles(types=3, seed=9)).counts.toarray()
    found = unfamiliar(
        counts=sparse.csr_matrix(np.where(distances[:, None] < 200, foreign, cells.counts[new].toarray()))
    )
    assert found[distances < 150].mean() > 0.8 and found[distances > 400].mean() < 0.03


def test_a_section_of_one_zone_is_familiar():
    cells, fit, _ = fitted()
    rows = np.flatnonzero((cells.sections == 2) & (cells.zones == 0))
    assert (labels_of(fit.model.transfer(tissue_of(cells, rows), fit.columns)) == 0).mean() > 0.9


def test_bad_input_is_refused_with_its_cause():
    cells = simulate_cells(400, 2, sections=2)
    tissue = tissue_of(cells)
    stacked = replace(tissue, positions=np.tile(cells.positions[:200], (2, 1)), sections=np.zeros(400, int))
    for changed, options, reason in [
        (replace(tissue, positions=None), {}, "NO_COORDINATES"),
        (replace(tissue, positions=cells.positions * np.nan), {}, "NO_COORDINATES"),
        (stacked, {}, "REPEATED_COORDINATES"),
        (replace(tissue, sections=np.arange(400)), {}, "NO_NEIGHBOURS"),
        (replace(tissue, counts=sparse.csr_matrix(np.ones((400, 200)))), {}, "NO_VARIATION"),
        (tissue, {"zones": 41}, "TOO_MANY_ZONES"),
        (tissue, {"zones": 1}, "BAD_ZONES"),
        (tissue, {"radius": 1e5}, "BAD_SCALE"),
    ]:
        with pytest.raises(InputError) as caught:
            fit_zones(changed, **options)
        assert caught.value.reason == reason


def test_a_collapsed_fit_is_an_error():
    """Two distant islands, each of identical cells, cannot hold five zones."""
    cells = simulate_cells(200, 2)
    island = np.arange(200) % 2
    counts = sparse.csr_matrix(cells.counts[:2].toarray()[island])
    with pytest.raises(InputError, match="collapsed"):
        fit_zones(tissue_of(cells, counts=counts, positions=cells.positions + 1e4 * island[:, None]), 5)


def test_no_damaged_array_gives_a_model():
    arrays = fitted()[1].model.to_arrays()
    for name, value in arrays.items():
        spoiled = [None, np.zeros((3, 1, 2)), np.full(value.shape, np.nan)]
        for damage in spoiled[: 2 if name == "genes" or not value.size else 3]:
            damaged = {key: each for key, each in (arrays | {name: damage}).items() if each is not None}
            with pytest.raises(InputError):
                load_model(damaged)
