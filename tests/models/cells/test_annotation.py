from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax

from littoral_models.cells import annotation, sample
from littoral_models.cells.batches import batch_corrected
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.groups import group_profiles
from littoral_models.cells.learning import logistic_regression
from littoral_models.cells.marker_tables import marker_tables
from littoral_models.cells.naming import Markers
from littoral_models.cells.platform import fit_platform
from littoral_models.cells.reference import (
    prepare_reference,
    reference_from_profiles,
    require_shared_genes,
    sample_labelled,
)
from littoral_models.errors import InputError

TYPES, GENES = 5, 100
NAMES = np.array(["B", "Mono/Macro", "NK", "T", "Tumour"])
MARKERS = {name: np.arange(8 * code, 8 * code + 8) for code, name in enumerate(NAMES)}
EFFICIENCY = np.random.default_rng(1).lognormal(0, 1, GENES)


def draw(sizes, depth, efficiency=1.0, seed=0, genes=GENES):
    rng = np.random.default_rng(seed)
    profiles = np.tile(np.random.default_rng(0).lognormal(0, 0.5, genes), (TYPES, 1))
    for code, markers in enumerate(MARKERS.values()):
        profiles[code, markers] *= 12
    types = rng.permutation(np.repeat(np.arange(TYPES), sizes))
    rates = profiles[types] * efficiency * rng.gamma(5, size=(len(types), genes))
    rates *= rng.lognormal(np.log(depth), 0.3, (len(types), 1)) / rates.sum(axis=1, keepdims=True)
    return sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), types


def cells_of(counts):
    rows, genes = counts.shape
    return annotation.Cells(counts, [f"G{gene}" for gene in range(genes)], np.arange(rows), np.arange(genes))


def reference_of(sizes, genes=GENES):
    counts, types = draw(sizes, 10 * genes, seed=5, genes=genes)
    return prepare_reference(counts, pd.Series(NAMES[types]), np.arange(genes), np.arange(genes), 0)


def listed(columns):
    return Markers({name: [f"G{gene}" for gene in genes] for name, genes in columns.items()}, columns)


def called(found):
    return found.labels


@pytest.fixture(scope="module")
def tissue():
    return draw([100, 200, 40, 260, 900], 120, EFFICIENCY)


@pytest.fixture(scope="module")
def transferred(tissue):
    return annotation.annotate_from_reference(cells_of(tissue[0]), reference_of([200, 200, 200, 200, 30]))


def test_types_cross_a_change_of_depth_efficiency_and_make_up(tissue, transferred):
    right = called(transferred) == NAMES[tissue[1]]
    assert pd.Series(right).groupby(tissue[1]).mean().min() > 0.9
    assert abs(transferred.calls.confidence.mean() - right.mean()) < 0.05
    assert transferred.tables["modality_mixing"]["mixing"].min() > 0.3


@pytest.mark.parametrize("table", ["cell_type_markers", "cell_type_attribution"])
def test_planted_markers_lead(transferred, table):
    drawn = transferred.sample
    tables = transferred.tables | marker_tables(drawn.logged, drawn.codes, transferred.types, drawn.genes)
    leading = tables[table].query("rank == 1")
    assert len(leading) == TYPES
    assert all(int(row.gene[1:]) in MARKERS[row.cell_type] for row in leading.itertuples())


def test_planted_efficiencies_are_recovered(tissue):
    reference = reference_of([200] * TYPES)
    platform = fit_platform(tissue[0], group_profiles(reference.counts, reference.codes, TYPES)[0])
    assert np.std(np.log(platform.efficiency / EFFICIENCY)) < 0.15


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_foreign_when_the_reference_has_every_type(seed):
    rng, reference = np.random.default_rng(seed), reference_of([150] * TYPES)
    counts, _ = draw(rng.integers(30, 400, TYPES), 40 * 3**seed, rng.lognormal(0, 1, GENES), seed)
    assert UNKNOWN not in annotation.annotate_from_reference(cells_of(counts), reference).types


def test_the_far_corners_of_a_varied_type_are_not_foreign(tissue):
    reference = reference_of([60, 60, 60, 200, 200])
    lumped = replace(reference, codes=np.maximum(reference.codes - 2, 0), types=reference.types[2:])
    assert UNKNOWN not in annotation.annotate_from_reference(cells_of(tissue[0]), lumped).types


def test_a_type_that_the_reference_lacks_is_unknown(tissue):
    found = annotation.annotate_from_reference(cells_of(tissue[0]), reference_of([200, 0, 200, 200, 200]))
    unknown = called(found) == UNKNOWN
    assert unknown[tissue[1] == 1].mean() > 0.9
    assert unknown[tissue[1] != 1].mean() < 0.02


def test_whole_transcriptomes_are_cut_to_the_genes_that_tell_types_apart():
    counts, _ = draw([20] * TYPES, 2000, genes=1500)
    kept = annotation.discriminating_genes(reference_of([30] * TYPES, genes=1500), counts).columns
    assert len(kept) == sample.MOST_GENES
    assert set(range(8 * TYPES)) <= set(kept)


def test_a_frozen_model_types_a_new_section_that_lacks_a_few_genes(transferred):
    counts, types = draw([100] * TYPES, 120, EFFICIENCY, seed=9)
    columns = np.where(np.arange(GENES) % 10 == 3, -1, np.arange(GENES))
    found = annotation.annotate_with_model(cells_of(counts), annotation.load_classifier(transferred.model), columns)
    assert (called(found) == NAMES[types]).mean() > 0.9
    assert "10 of the model's genes" in found.notes[0]
    with pytest.raises(InputError, match="lack 55 of the model's 100 genes"):
        annotation.annotate_with_model(
            cells_of(counts), annotation.load_classifier(transferred.model), np.where(columns < 50, columns, -1)
        )


def test_clusters_are_pure(tissue):
    found = annotation.annotate_by_clustering(cells_of(tissue[0]))
    table = pd.crosstab(found.calls.best, tissue[1])
    assert table.max(axis=1).sum() > 0.95 * len(tissue[1])
    assert len(table) == TYPES
    assert found.stability.min() > 0.8


def test_markers_name_their_types_and_leave_the_rest_unknown(tissue):
    markers = {name: genes[:4] for name, genes in MARKERS.items() if name != "T"} | {"Absent": np.arange(90, 94)}
    found = annotation.annotate_from_markers(cells_of(tissue[0]), listed(markers))
    assert (called(found) == np.where(tissue[1] == 3, UNKNOWN, NAMES[tissue[1]])).mean() > 0.93


def test_the_sample_keeps_a_type_that_a_plain_draw_would_miss(monkeypatch):
    monkeypatch.setattr(sample, "MOST_CELLS", 500)
    monkeypatch.setattr(sample, "PILOT_CELLS", 300)
    counts, types = draw([10, 5000, 5000, 5000, 5000], 150)
    labelled = sparse.hstack([counts, 1e-3 * (types == 0)[:, None]], format="csr")
    drawn = sample.draw_sample(labelled, np.arange(len(types)), np.arange(GENES + 1), np.random.default_rng(0))
    assert drawn.shape[0] == 500
    assert drawn[:, -1].nnz >= 8


@pytest.mark.parametrize("labels", [["T"] * 100, [f"cell {number}" for number in range(100)], [None] * 100])
def test_a_column_that_is_not_of_types_is_refused(labels):
    with pytest.raises(InputError, match="Name a column of cell types"):
        prepare_reference(draw([20] * TYPES, 100)[0], pd.Series(labels), np.arange(GENES), np.arange(GENES), 0)


def test_a_small_panel_needs_fewer_shared_genes():
    require_shared_genes(30, 33, "reference")
    with pytest.raises(InputError, match="shares only 30 of the data's 400 genes"):
        require_shared_genes(30, 400, "reference")


@pytest.mark.parametrize(("genes", "rate"), [(60, 3.0), (300, 0.5), (900, 0.1)])
def test_noise_has_no_clusters(genes, rate):
    rng = np.random.default_rng(genes)
    counts = rng.poisson(rate * rng.lognormal(0, 1, genes) * rng.lognormal(0, 0.4, (1200, 1)))
    assert annotation.annotate_by_clustering(cells_of(sparse.csr_matrix(counts, dtype=np.float32))).types == (UNKNOWN,)


def test_a_frozen_model_knows_cells_unlike_any_that_it_saw():
    fitted = annotation.annotate_by_clustering(cells_of(draw([300, 300, 0, 300, 300], 150)[0]))
    counts, types = draw([200] * TYPES, 150, seed=3)
    stored = annotation.load_classifier(fitted.model)
    is_novel = annotation.annotate_with_model(cells_of(counts), stored, np.arange(GENES)).calls.is_novel
    assert is_novel[types == 2].mean() > 0.9
    assert is_novel[types != 2].mean() < 0.01


def test_types_that_the_genes_cannot_tell_apart_are_named_and_never_called(tissue):
    counts, types = draw([100, 100, 100, 2400, 100], 300, seed=5)
    labels = np.where((types == 3) & (np.arange(len(types)) % 2 == 0), "T twin", NAMES[types])
    reference = prepare_reference(counts, pd.Series(labels), np.arange(GENES), np.arange(GENES), 0)
    found = annotation.annotate_from_reference(cells_of(tissue[0]), reference)
    assert set(found.unresolved) == {"T", "T twin"}
    assert (called(found) == np.where(tissue[1] == 3, UNKNOWN, NAMES[tissue[1]])).mean() > 0.95


def test_one_weak_marker_of_a_long_list_names_nothing(tissue):
    markers = listed(MARKERS | {"Rare": np.array([95]), "Unmeasured": np.zeros(0, int)})
    markers = replace(markers, supplied=markers.supplied | {"Rare": ["G95", *"ABCDEFG"], "Unmeasured": ["X"]})
    found = annotation.annotate_from_markers(cells_of(tissue[0]), markers)
    assert found.unresolved == {
        "Unmeasured": "none of its markers is measured",
        "Rare": "only one of its 8 markers is measured",
    }
    assert set(found.types) == set(NAMES)


def test_a_batch_makes_no_clusters_and_keeps_its_own_make_up():
    effect = np.random.default_rng(2).lognormal(0, 0.6, GENES)
    (first, one), (second, other) = draw([250] * TYPES, 200), draw([40, 40, 40, 80, 700], 200, effect, seed=1)
    counts, types, batches = sparse.vstack([first, second]).tocsr(), np.r_[one, other], np.repeat([0, 1], [1250, 900])
    assert len(annotation.annotate_by_clustering(cells_of(counts)).types) > TYPES
    found = annotation.annotate_by_clustering(cells_of(batch_corrected(counts, batches, np.arange(len(types)), 0)))
    table = pd.crosstab(found.calls.best, types)
    assert len(table) == TYPES
    assert table.max(axis=1).sum() > 0.97 * len(types)


def test_the_regression_agrees_with_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    counts, types = draw([100] * TYPES, 25)
    features = np.log1p(counts.toarray())
    weights, bias = logistic_regression(features, np.eye(TYPES, dtype=np.float32)[types], 10)
    theirs = LogisticRegression(C=0.1, max_iter=500).fit(features, types).predict_proba(features)
    np.testing.assert_allclose(softmax(features @ weights + bias, axis=1), theirs, atol=0.02)


def test_a_rare_type_does_not_grow_on_cells_that_lack_its_markers():
    counts, types = draw([300, 300, 150, 300, 300], 150)
    dense, rare = counts.toarray(), MARKERS["NK"][:3]
    lacking = (types == 2) & (np.arange(len(types)) % 2 == 0)  # like that type in every gene but its listed ones
    dense[np.ix_(types != 2, rare)] = dense[np.ix_(lacking, rare)] = 0
    found = annotation.annotate_from_markers(cells_of(sparse.csr_matrix(dense)), listed(MARKERS | {"NK": rare}))
    assert (called(found)[(types == 2) & ~lacking] == "NK").mean() > 0.9
    assert (called(found)[lacking] == "NK").mean() < 0.05
    frozen = annotation.load_classifier(found.model)
    again = annotation.annotate_with_model(cells_of(sparse.csr_matrix(dense)), frozen, np.arange(GENES))
    assert (called(again) == called(found)).mean() > 0.99


def test_a_shallow_cell_takes_its_clusters_type():
    counts, types = draw([300] * TYPES, 25)
    markers = {name: genes[:2] for name, genes in MARKERS.items()}
    lacking = counts.toarray()[np.arange(len(types))[:, None], np.array([*markers.values()])[types]].sum(axis=1) == 0
    found = annotation.annotate_from_markers(cells_of(counts), listed(markers))
    assert lacking.sum() > 50 and (called(found) == NAMES[types])[lacking].mean() > 0.6


def test_mean_profiles_serve_as_a_reference(tissue):
    counts, types = draw([100] * TYPES, 1000, seed=5)
    profiles = pd.DataFrame(counts.toarray()).groupby(NAMES[types]).mean()
    found = annotation.annotate_from_reference(
        cells_of(tissue[0]), reference_from_profiles(profiles, np.arange(GENES), 120, 0)
    )
    assert (called(found) == NAMES[tissue[1]]).mean() > 0.95


def test_labels_that_expression_does_not_tell_are_known_by_the_held_out_cells(tissue):
    rng = np.random.default_rng(0)
    names = np.where(tissue[1] == 4, rng.choice(["left", "right"], len(tissue[1])), NAMES[tissue[1]])
    labelled = sample_labelled(pd.Series(names), np.ones(len(names), bool), rng)
    right = pd.Series(annotation.learn_labels(cells_of(tissue[0]), labelled)[1])
    assert right[tissue[1] != 4].mean() > 0.9 and right[tissue[1] == 4].mean() < 0.65
