from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from littoral_models.deconvolution import sample
from littoral_models.deconvolution.additive.method import apply, fit
from littoral_models.deconvolution.additive.reading import Reader
from littoral_models.deconvolution.additive.settings import Settings
from littoral_models.deconvolution.checks.calls import detection_calls, section_calls
from littoral_models.deconvolution.interface import STATUSES, Spots, State
from littoral_models.deconvolution.model import SpotModel
from littoral_models.deconvolution.starfysh import method as starfysh
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise
from littoral_models.genes.scores import signature_prior
from littoral_models.monitor import Monitor
from littoral_models.simulation.histology import render_patches
from tests.benchmarks.panel_cases import Trial, in_shallow_bins
from tests.models.baselines import signature_scores
from tests.models.deconvolution.tissues import cells_and_states, error, shares, tissue


@pytest.fixture(scope="module")
def fitted():
    spots, states, cells = tissue()
    return spots, states, cells, fit(spots, states)


def with_reference(states):
    cells = cells_and_states()[0]
    return [
        replace(state, reference=cells.counts[cells.codes == code].mean(axis=0).A1) for code, state in enumerate(states)
    ]


def marker_error(spots, states, cells):
    scores = signature_scores(log_normalise(spots.counts, 1000), [state.markers for state in states])
    return error(cells, signature_prior(scores))


def test_planted_proportions_are_recovered_far_better_than_by_marker_scores(fitted):
    spots, states, cells, result = fitted
    assert error(cells, result.answers.proportions) < min(0.015, 0.3 * marker_error(spots, states, cells))
    np.testing.assert_allclose(result.answers.proportions.sum(axis=1), 1, atol=1e-5)


def test_the_objective_falls_until_the_fit_stops_on_it(fitted):
    spots, states, _, result = fitted
    assert result.details.converged
    # A fit drops a round that does not lower the objective, so ask for rounds that it would have to keep.
    objective = fit(spots, states, settings=Settings(tolerance=-np.inf, most_rounds=5)).details.objective
    assert len(objective) == 5 and objective[0] - objective[-1] > 1
    assert result.details.objective[-1] <= objective[2]


def test_shallow_bins_give_the_tissue_that_whole_spots_give(fitted):
    spots, states, _, result = fitted
    bins = in_shallow_bins(Trial(spots, states, None)).spots
    means = np.nanmean(fit(bins, states).answers.proportions, axis=0)
    assert np.abs(means - result.answers.proportions.mean(axis=0)).sum() / 2 < 0.05


def test_profiles_cell_sizes_and_drivers_are_the_planted_ones(fitted):
    _, states, _, result = fitted
    reference = cells_and_states()[0]
    means = np.array([reference.counts[reference.codes == state].mean(axis=0).A1 for state in range(4)])
    assert np.abs(result.expression[:4] - shares(means)).sum(axis=1).max() < 0.12
    sizes = np.log(means.sum(axis=1))
    np.testing.assert_allclose(np.log(result.cell_size[:4]), sizes - sizes.mean(), atol=0.2)
    assert (means[:, result.contributions[:4].argmax(axis=1)].argmax(axis=0) == np.arange(len(states))).all()


def test_intervals_cover_and_calls_are_right(fitted):
    _, _, cells, result = fitted
    cells = np.pad(cells, ((0, 0), (0, 1)))
    answers, truth = result.answers, shares(cells)
    assert ((answers.low <= truth + 1e-6) & (truth <= answers.high + 1e-6))[cells > 0].mean() > 0.85
    assert (answers.high - answers.low)[cells > 0].mean() < 0.5
    calls = detection_calls(answers.presence)
    assert (cells[calls == 1] > 0).mean() > 0.98
    assert (cells[calls == -1] == 0).mean() > 0.95
    assert (calls[cells > 0] == 1).mean() > 0.75


def test_latent_space_and_density_follow_the_truth(fitted):
    _, _, cells, result = fitted
    design = np.c_[result.answers.latent, np.ones(len(cells))]
    assert np.abs(design @ np.linalg.lstsq(design, shares(cells))[0] - shares(cells)).mean() < 0.04
    assert np.corrcoef(result.answers.density, np.log(cells.sum(axis=1)))[0, 1] > 0.7


def test_the_same_seed_gives_the_same_result(fitted):
    spots, states, _, result = fitted
    again = fit(spots, states).answers
    np.testing.assert_array_equal(again.proportions, result.answers.proportions)
    np.testing.assert_array_equal(again.latent, result.answers.latent)


def test_an_absent_state_gets_nothing():
    spots, states, _ = tissue(abundance=(1, 1, 1, 0))
    result = fit(spots, states)
    assert result.answers.proportions[:, 3].mean() < 0.01
    assert section_calls(result.answers, spots.sections, 1, result.groups).overall.tolist() == [1, 1, 1, -1, -1]


@pytest.mark.parametrize("given", [list, with_reference])
def test_the_order_of_the_states_and_of_the_genes_does_not_matter(given):
    spots, states, _ = tissue(depth=100)
    states, order = given(states), np.random.default_rng(0).permutation(len(spots.genes))
    shuffled = replace(spots, counts=spots.counts[:, order], genes=spots.genes[order])
    backwards = [
        State(state.name, np.argsort(order)[state.markers], state.reference[order] if state.has_profile else None)
        for state in states[::-1]
    ]
    first, second = (fit(*each).answers.proportions[:, :-1] for each in [(spots, states), (shuffled, backwards)])
    np.testing.assert_allclose(first, second[:, ::-1], atol=2e-3)


def test_a_state_that_the_counts_cannot_exclude_is_not_absent_and_keeps_its_share():
    spots, states, _ = tissue(depth=300)
    states = with_reference(states)
    twin = State("twin", states[0].markers[:1], states[0].reference)
    result = fit(spots, [*states, twin])
    assert section_calls(result.answers, spots.sections, 1, result.groups).overall[4] != -1
    assert result.answers.proportions[:, 4].mean() > 0.03


def test_a_state_is_called_for_each_section():
    (first, states, _), (second, *_) = tissue(spots=256), tissue(1, spots=256, abundance=(1, 0, 1, 1))
    both = Spots(
        sparse.vstack([first.counts, second.counts], "csr"),
        first.genes,
        np.repeat([0, 1], 256),
        np.r_[first.positions, second.positions],
    )
    result = fit(both, states)
    calls = section_calls(result.answers, both.sections, 2, result.groups).calls
    assert calls[:, :4].tolist() == [[1, 1, 1, 1], [1, -1, 1, 1]]


def test_no_spot_is_called_for_a_state_whose_markers_it_lacks():
    spots, states, _ = tissue(depth=60)
    present = detection_calls(fit(spots, states).answers.presence) == 1
    for place, state in enumerate(states):
        assert present[:, place].sum() > 50
        assert spots.counts[present[:, place]][:, state.markers].sum(axis=1).min() > 0


def test_states_that_share_their_cells_are_also_called_as_one():
    spots, states, cells = tissue()
    halves = [State(name, states[0].markers[half::2]) for half, name in enumerate(("one", "other"))]
    result = fit(spots, [*halves, *states[1:]])
    assert [group.tolist() for group in result.groups] == [[0, 1]]
    called = detection_calls(result.answers.presence[:, -1]) == 1
    assert (cells[called, 0] > 0).mean() > 0.95 and called[cells[:, 0] > 1].mean() > 0.9


def test_a_state_left_out_is_unassigned_and_described(fitted):
    spots, states, cells = tissue(abundance=(1, 1, 1, 0.3))
    result = fit(spots, states[:3])
    assert error(cells, result.answers.proportions) < 0.015
    assert np.isin(states[3].markers, result.details.unassigned_genes).mean() > 0.7
    assert not fitted[3].answers.proportions[:, -1].any()


@pytest.mark.parametrize("design", [{"ambient": 0.25}, {"bleeding": 0.2, "regional_variation": 0.8}])
def test_rna_from_elsewhere_is_not_read_as_cells(design):
    spots, states, cells = tissue(patch_size=2, **design)
    unaware = Settings(most_ambient=0, most_bleeding=0)
    with_model, without = (fit(spots, with_reference(states), settings=each).answers for each in (Settings(), unaware))
    assert error(cells, with_model.proportions) < error(cells, without.proportions)
    assert with_model.background.mean() > 0.05


def test_spots_off_the_tissue_and_negative_probes_measure_the_background(fitted):
    spots, rng = fitted[0], np.random.default_rng(0)
    inside = spots.positions[:, 0] < 1800
    ambient = rng.poisson(0.2 * spots.counts[inside].mean(axis=0).A1, spots.counts.shape)
    counts = sparse.csr_matrix(spots.counts.multiply(inside[:, None]) + ambient, dtype=np.float32)
    probes = rng.poisson(counts.sum(axis=1).A1 * 1e-4 * 20) / 20
    drawn = sample.draw_sample(replace(spots, counts=counts, in_tissue=inside, negative_probes=probes))
    np.testing.assert_allclose(drawn.least_background[0], [0.2 / 1.2, 0], atol=0.02)
    assert drawn.probe_background[0] == pytest.approx(1e-4, rel=0.1)
    assert not sample.draw_sample(spots).least_background.any()


def test_a_probes_background_is_not_read_as_cells():
    spots, states, _ = tissue(depth=400)
    rate = spots.counts.sum(axis=1).A1 / 300
    noisy = sparse.csr_matrix(spots.counts + np.random.default_rng(0).poisson(rate[:, None], spots.counts.shape))
    planted = shares(np.array([state.reference for state in with_reference(states)]))
    blind, told = (fit(replace(spots, counts=noisy, negative_probes=probes), states) for probes in (None, rate))
    assert told.details.probe_background[0] == pytest.approx(0.5, rel=0.05)
    errors = [np.abs(each.model.profiles[:, :-1] - planted[:, each.model.modelled]).sum() for each in (blind, told)]
    assert errors[1] < 0.7 * errors[0]


def test_a_probe_that_failed_in_the_deeper_section_leaves_the_fit_right():
    spots, states, cells = tissue(depth=20_000)
    rng, is_shallow = np.random.default_rng(0), np.arange(len(cells)) % 2 == 1
    probes, capture = np.where(is_shallow, 0.2, 20), np.where(is_shallow, 0.01, 1)[:, None]
    counts = rng.binomial(spots.counts.toarray().astype(int), capture) + rng.poisson(
        probes[:, None], spots.counts.shape
    )
    counts[~is_shallow, states[0].markers[0]] = 0
    both = replace(spots, counts=sparse.csr_matrix(counts, dtype=np.float32), sections=is_shallow.astype(int))
    proportions = fit(replace(both, negative_probes=probes), with_reference(states)).answers.proportions
    assert error(cells[~is_shallow], proportions[~is_shallow]) < 0.02


@pytest.mark.parametrize("given", [list, with_reference])
def test_immunoglobulins_are_modelled_only_as_markers(given):
    spots, states, _ = tissue()
    listed = np.concatenate([state.markers for state in states])
    followers = np.setdiff1d(fit(spots, given(states)).model.modelled, listed)[:3]
    genes, renamed = spots.genes.astype("U20"), np.r_[states[0].markers[:3], followers]
    genes[renamed] = [f"IGHV{gene}" for gene in renamed]
    modelled = fit(replace(spots, genes=genes), given(states)).model.modelled
    assert list(np.isin(renamed, modelled)) == [True] * 3 + [False] * 3


def test_neighbours_help_shallow_spots_and_meaningless_coordinates_do_no_harm():
    spots, states, cells = tissue(depth=60, spots=1600)
    jumbled = replace(spots, positions=np.random.default_rng(0).permutation(spots.positions))
    placed, misplaced, alone = (fit(each, states).answers for each in (spots, jumbled, replace(spots, positions=None)))
    assert error(cells, placed.proportions) < 0.7 * error(cells, alone.proportions)
    assert error(cells, misplaced.proportions) < 1.05 * error(cells, alone.proportions)


def test_a_picture_helps_and_a_blank_or_shuffled_one_does_no_harm():
    spots, states, cells = tissue(depth=40, spots=1600, patch_size=0, cells_per_spot=4)
    patches = render_patches(cells, side=20)
    pictures = (None, patches, np.random.default_rng(0).permutation(patches), np.full_like(patches, 255))
    none, true, shuffled, blank = (
        error(cells, fit(replace(spots, patches=each), states).answers.proportions) for each in pictures
    )
    assert true < 0.97 * none
    assert max(shuffled, blank) < 1.03 * none


@pytest.fixture(scope="module")
def cohort():
    return tissue(spots=256, sections=3, batch_effect=0.5, composition_shift=0.8)


def test_section_effects_do_not_pass_for_composition(cohort):
    spots, states, cells = cohort
    joint = fit(spots, states).answers.proportions
    parts = [slice(start, start + 256) for start in range(0, 768, 256)]
    alone = [
        replace(spots, counts=spots.counts[rows], sections=np.zeros(256, int), positions=spots.positions[rows])
        for rows in parts
    ]
    assert error(cells, joint) < min(
        0.01, error(cells, np.vstack([fit(each, states).answers.proportions for each in alone]))
    )
    np.testing.assert_allclose(
        *(each.reshape(3, -1, 4).mean(axis=1) for each in (joint[:, :4], shares(cells))), atol=0.04
    )


def test_unmeasured_genes_are_not_read_as_zero(cohort):
    spots, states, cells = cohort
    measured = np.ones((3, len(spots.genes)), bool)
    measured[1, ::3] = measured[1, states[0].markers[:4]] = False
    counts = sparse.csr_matrix(spots.counts.multiply(measured[spots.sections]))
    found = fit(replace(spots, counts=counts, measured=measured), states).answers.proportions
    assert error(cells[spots.sections == 1], found[spots.sections == 1]) < 0.025


def test_other_workers_read_sections_alike_and_row_order_does_not_matter(cohort):
    spots, states, cells = cohort

    class Elsewhere(Monitor):
        def spread(self, parts, work, shared):
            read = Reader.from_arrays(shared(), spots, self).read
            return ((part, read(part)) for part in reversed(range(parts)))

    here = fit(spots, states).answers.proportions
    np.testing.assert_allclose(fit(spots, states, monitor=Elsewhere()).answers.proportions, here, atol=1e-5)
    order = np.random.default_rng(0).permutation(len(cells))
    mixed = replace(spots, counts=spots.counts[order], sections=spots.sections[order], positions=spots.positions[order])
    np.testing.assert_allclose(fit(mixed, states).answers.proportions, here[order], atol=1e-3)


def test_a_sample_keeps_a_rare_state_and_loses_little(monkeypatch):
    spots, states, cells = tissue(spots=4900, abundance=(1, 1, 1, 0.01))
    monkeypatch.setattr(sample, "USUAL_ROWS", 600)
    result = fit(spots, states)
    assert len(result.sample.rows) < 800
    assert error(cells, result.answers.proportions) < 0.015
    assert np.corrcoef(result.answers.proportions[:, 3], shares(cells)[:, 3])[0, 1] > 0.9


def test_rows_that_cannot_be_analysed_keep_their_place(fitted):
    spots, states, cells, _ = fitted
    counts, inside, positions = spots.counts.tolil(), np.ones(len(cells), bool), spots.positions.copy()
    counts[3], inside[7], positions[9] = 0, False, np.nan
    answers = fit(replace(spots, counts=counts.tocsr(), in_tissue=inside, positions=positions), states).answers
    assert {row: STATUSES[code] for row, code in enumerate(answers.status) if code} == {
        3: "no counts",
        7: "outside the tissue",
    }
    assert np.flatnonzero(np.isnan(answers.proportions).any(axis=1)).tolist() == [3, 7]


@pytest.mark.parametrize("seed", range(6))
def test_any_small_table_of_counts_gives_valid_answers(fitted, seed):
    rng = np.random.default_rng(seed)
    rows, genes = rng.integers(14, 60), rng.integers(4, 30)
    counts = rng.poisson(rng.gamma(0.5, 10.0 ** rng.integers(1, 6), (rows, genes))) * (np.arange(genes) != 2)
    sections = np.sort(np.arange(rows) % (1 + seed % 3))
    spots = replace(fitted[0], counts=sparse.csr_matrix(counts), genes=fitted[0].genes[:genes], sections=sections)
    states = [State(name, np.array([gene])) for gene, name in enumerate("abc")]
    answers = fit(replace(spots, positions=rng.integers(0, 1 + 3 * seed, (rows, 2)) * 1.0), states).answers
    np.testing.assert_allclose(answers.proportions.sum(axis=1), 1, atol=1e-5)
    assert ((answers.low <= answers.proportions) & (answers.proportions <= answers.high)).all()
    assert answers.proportions[:, 2].mean() < 0.02


@pytest.mark.parametrize(
    ("markers", "reason"), [([[0]], "BAD_STATES"), ([[0], []], "NO_MARKERS"), ([[0, 1], [1, 0]], "SAME_MARKERS")]
)
def test_states_that_cannot_be_fitted_are_refused(fitted, markers, reason):
    with pytest.raises(InputError) as refusal:
        fit(fitted[0], [State(f"s{place}", np.array(genes, int)) for place, genes in enumerate(markers)])
    assert refusal.value.reason == reason


def test_a_frozen_model_suits_an_unseen_section_with_its_genes_in_another_order(fitted):
    model = SpotModel.from_arrays(fitted[3].model.to_arrays())
    spots, states, cells = tissue(seed=5, batch_effect=0.3, composition_shift=0.7)
    refit = error(cells, fit(spots, states).answers.proportions)
    backwards = replace(spots, counts=spots.counts[:, ::-1], genes=spots.genes[::-1])
    columns = np.arange(len(spots.genes))[::-1]
    assert error(cells, apply(model, backwards, columns).answers.proportions) < 1.15 * refit
    with pytest.raises(InputError, match=f"of the model's {len(model.modelled)} genes"):
        apply(model, backwards, np.where(columns < 100, columns, -1))


def test_every_array_of_a_model_is_checked(fitted):
    arrays = fitted[3].model.to_arrays()
    for name, value in arrays.items():
        spoiled = [None, value[None], *([np.full_like(value, np.nan)] if value.dtype.kind == "f" else [])]
        for replacement in spoiled:
            with pytest.raises(InputError, match="not a usable model"):
                SpotModel.from_arrays(arrays | {name: replacement})


def test_the_published_preset_learns_with_histology_and_freezes(fitted):
    spots, states, cells, _ = fitted
    brief = replace(starfysh.PAPER, width=32, side=6, epochs=12, rate=1e-2, decay=0.3, restarts=2)
    result = starfysh.fit(replace(spots, patches=render_patches(cells, side=12)), states, settings=brief)
    assert error(cells, result.answers.proportions) < 1.5 * marker_error(spots, states, cells)
    frozen = starfysh.apply(SpotModel.from_arrays(result.model.to_arrays()), spots, np.arange(len(spots.genes))).answers
    assert np.abs(frozen.proportions - result.answers.proportions).mean() < 0.03
