from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats

from littoral_models.cells import model as cell_model
from littoral_models.cells.model import PUBLISHED, CellModel, NetworkSettings, fit_embedding, fit_network
from littoral_models.cells.network import INVERSE_DISPERSION, zinb_log_kernel
from littoral_models.errors import InputError
from littoral_models.numerics.clustering import nearest_neighbours
from littoral_models.numerics.training import Schedule
from littoral_models.simulation.cells import simulate_cells, synthetic_profiles

# Corrected for depth and platform, as SPARROW's zones train it beside a reference.
CORRECTED = NetworkSettings(
    hidden=128,
    latent=24,
    head=(64,),
    batch=256,
    schedule=Schedule(steps=400, rate=8e-3, decay=0.1, weight_decay=0.1),
    label_weight=20.0,
    corrected=True,
)


def brief(settings, steps=80):
    return replace(settings, schedule=replace(settings.schedule, steps=steps))


@pytest.fixture(scope="module")
def tissue():
    return simulate_cells(cells=600, profiles=synthetic_profiles(types=4, genes=60))


@pytest.fixture(scope="module")
def model(tissue):
    return fit_embedding(tissue.counts, list(tissue.profiles.gene_names), settings=brief(CORRECTED))[0]


def test_likelihood_agrees_with_scipy():
    rng = np.random.default_rng(0)
    counts, odds, dropouts = rng.poisson(1.5, 500).astype(float), rng.normal(0, 3, 500), rng.normal(0, 3, 500)
    r, dropped = INVERSE_DISPERSION, special.expit(dropouts)
    expected = np.log(dropped * (counts == 0) + (1 - dropped) * stats.nbinom.pmf(counts, r, special.expit(-odds)))
    constant = special.gammaln(counts + r) - special.gammaln(r) - special.gammaln(counts + 1)
    found = zinb_log_kernel(*map(torch.tensor, (counts, odds, dropouts))).numpy()
    np.testing.assert_allclose(found + constant, expected, atol=1e-6)


@pytest.mark.parametrize("settings", [CORRECTED, PUBLISHED])
def test_latent_neighbours_share_a_type(tissue, settings):
    model, columns = fit_embedding(tissue.counts, list(tissue.profiles.gene_names), settings=brief(settings))
    nearest = nearest_neighbours(model.embed(tissue.counts, columns), 5)
    assert (tissue.types[nearest] == tissue.types[:, None]).mean() > 0.85


def test_a_seed_repeats_and_leaves_the_global_generator_out_of_it(tissue, model):
    torch.manual_seed(123)
    again = fit_embedding(tissue.counts, list(model.genes), settings=brief(CORRECTED))[0]
    np.testing.assert_array_equal(again.embed(tissue.counts), model.embed(tissue.counts))


def test_a_frozen_model_reads_genes_in_any_order(tissue, model):
    order = np.random.default_rng(0).permutation(60)
    thawed = CellModel.from_arrays(model.to_arrays())
    np.testing.assert_allclose(
        thawed.embed(tissue.counts[:, order], np.argsort(order)), model.embed(tissue.counts), atol=1e-5
    )


def test_any_missing_or_misshapen_array_is_refused(model):
    arrays = model.to_arrays()
    for name in arrays:
        for damaged in ({key: value for key, value in arrays.items() if key != name}, arrays | {name: np.ones((3, 1))}):
            with pytest.raises(InputError, match="not a usable model"):
                CellModel.from_arrays(damaged)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_trains_without_waiting_and_agrees_with_the_cpu(tissue, monkeypatch):
    real_train = cell_model.train

    def strict_train(network, loss, *args, **options):
        def strict_loss(generator):
            torch.cuda.set_sync_debug_mode("error")
            try:
                return loss(generator)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return real_train(network, strict_loss, *args, **options)

    monkeypatch.setattr(cell_model, "train", strict_train)
    network = fit_network(tissue.counts, tissue.counts, np.tile(np.eye(4)[tissue.types], (2, 1)), brief(CORRECTED), 0)
    model = CellModel(network, tuple(tissue.profiles.gene_names))
    assert network.centre.is_cuda
    assert (network(model.features(tissue.counts)).argmax(1).cpu().numpy() == tissue.types).mean() > 0.95
    on_gpu = model.embed(tissue.counts)
    network.cpu()
    np.testing.assert_allclose(model.embed(tissue.counts), on_gpu, atol=1e-3)
