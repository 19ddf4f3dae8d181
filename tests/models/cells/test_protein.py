import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from skimage.filters import threshold_otsu

from littoral_models.cells.annotation import Cells
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.naming import Markers
from littoral_models.cells.protein import annotation
from littoral_models.cells.protein.classifier import IntensityClassifier
from littoral_models.cells.protein.gates import STRETCH, find_gates
from littoral_models.cells.reference import sample_labelled
from littoral_models.errors import InputError

NAMES, EVERY = np.array(["B", "Macrophage", "NK", "T", "Tumour"]), np.arange(12)
LISTS = {name: np.array([2 * code, 2 * code + 1]) for code, name in enumerate(NAMES.tolist())}


def draw(seed, shares=(0.2,) * 5, cells=800):
    rng = np.random.default_rng(seed)
    types = rng.choice(5, cells, p=shares)
    return rng.lognormal(2.5 * (types[:, None] == EVERY // 2), 0.4), NAMES[types]


def stained(values, batches=None, gates=None):
    cells = Cells(sparse.csr_matrix(values), [f"M{at}" for at in EVERY], np.arange(len(values)), EVERY)
    return annotation.Stained(cells, np.zeros(len(values), int) if batches is None else batches, gates or {})


def from_markers(tissue):
    return annotation.annotate_from_markers(tissue, Markers({name: ["a", "b"] for name in LISTS}, LISTS))


def from_reference(values, reference, labels):
    labelled = sample_labelled(pd.Series(labels), np.ones(len(labels), bool), np.random.default_rng(0))
    return annotation.annotate_from_reference(stained(values), stained(reference), labelled, (EVERY, EVERY))


def test_markers_name_cells_despite_staining_that_differs_between_sections():
    (values, truth), rng, sections = draw(0), np.random.default_rng(0), np.arange(800) % 2
    values = values * rng.lognormal(3, 2, 12) * rng.lognormal(0, 0.5, (2, 12))[sections]
    assert (from_markers(stained(values, sections)).labels == truth).mean() > 0.97


def test_a_listed_type_that_the_tissue_lacks_is_not_invented():
    values, truth = draw(0, (0.25, 0.25, 0, 0.25, 0.25))
    found = from_markers(stained(values))
    assert (found.labels == "NK").mean() < 0.005 and (found.labels == truth).mean() > 0.97
    assert found.gating.is_positive[:, LISTS["NK"]].mean() < 0.1


def test_a_given_gate_is_obeyed_and_changes_the_types():
    values, truth = draw(0)
    found = from_markers(stained(values, gates={0: np.array([1e3]), 1: np.array([1e3]), 2: np.array([10.0])}))
    np.testing.assert_array_equal(found.gating.is_positive[:, 2], values[:, 2] > 10)
    assert (found.labels[truth == "B"] == UNKNOWN).mean() > 0.95


@pytest.mark.parametrize("share", [0.05, 0.4, 0.9])
def test_gates_part_two_populations_as_scikit_image_does(share):
    rng = np.random.default_rng(0)
    is_positive = rng.random(3000) < share
    levels = rng.lognormal(np.where(is_positive, 1, -2)[:, None], 0.3, (3000, 2))
    found, logged = levels[:, 0] > find_gates(levels)[0], np.arcsinh(STRETCH * levels[:, 0])
    assert (found == is_positive).mean() > 0.99 and (found == (logged > threshold_otsu(logged))).mean() > 0.99


@pytest.mark.parametrize("change", [lambda x: x / 65535, lambda x: x * np.exp(np.sin(EVERY)), lambda x: x - x.mean(0)])
def test_a_reference_crosses_a_change_of_unit_staining_and_make_up(change):
    values, truth = draw(1, (0.6, 0.3, 0, 0.05, 0.05))
    assert (from_reference(change(values), *draw(0)).labels == truth).mean() > 0.97


def test_a_type_that_the_reference_lacks_is_unknown():
    values, truth = draw(1)
    is_unknown = from_reference(values, *draw(0, (0.25, 0.25, 0, 0.25, 0.25))).labels == UNKNOWN
    assert is_unknown[truth == "NK"].mean() > 0.9 and is_unknown[truth != "NK"].mean() < 0.02


def test_a_frozen_model_knows_cells_unlike_its_own_and_refuses_damage():
    arrays, (values, truth) = from_markers(stained(draw(0, (0.25, 0.25, 0, 0.25, 0.25))[0])).model, draw(1)
    labels = annotation.annotate_with_model(stained(values), IntensityClassifier.from_arrays(arrays), EVERY).labels
    assert (labels == np.where(truth == "NK", UNKNOWN, truth)).mean() > 0.95
    for name in set(arrays) - {"method"}:
        with pytest.raises(InputError, match="not a usable model"):
            IntensityClassifier.from_arrays(arrays | {name: np.ones((3, 1))})


def test_debris_that_glows_in_every_channel_is_found_and_no_cell_is():
    values, sections = draw(0)[0], np.arange(800) % 2
    values[:3] = 60
    tissue = stained(values * (1 + 4 * sections)[:, None], sections)
    assert np.flatnonzero(annotation.bright_debris(tissue)).tolist() == [0, 1, 2]


def test_noise_has_no_clusters():
    values = np.random.default_rng(0).lognormal(2, 0.4, (1200, 12))
    assert annotation.annotate_by_clustering(stained(values)).types == (UNKNOWN,)
