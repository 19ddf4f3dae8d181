from dataclasses import replace

import numpy as np
import pytest
import torch

from littoral_models.deconvolution.additive.method import apply, fit
from littoral_models.deconvolution.model import SpotModel
from littoral_models.deconvolution.starfysh import method as starfysh
from littoral_models.monitor import Monitor
from littoral_models.numerics import device
from littoral_models.simulation.histology import render_patches
from tests.models.deconvolution.tissues import error, tissue

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_torch_gives_numpys_answer_and_its_model_moves(monkeypatch, name):
    spots, states, cells = tissue(sections=2, batch_effect=0.3, spots=256)
    spots = replace(spots, patches=render_patches(cells))
    monkeypatch.setattr(device, "_found", lambda: name)
    assert isinstance(device.to_device(cells), torch.Tensor)
    through_torch = fit(spots, states)
    monkeypatch.setattr(device, "_found", lambda: None)
    assert np.abs(fit(spots, states).answers.proportions - through_torch.answers.proportions).mean() < 0.001
    moved = apply(SpotModel.from_arrays(through_torch.model.to_arrays()), spots, np.arange(len(spots.genes)))
    assert error(cells, moved.answers.proportions) < 1.15 * error(cells, through_torch.answers.proportions)


class Impatient(Monitor):
    """Makes any wait for the device an error, from a run's second step to its last."""

    guarded = 0

    def report(self, stage, done=0, total=0):
        inside = stage.startswith("Training") and 0 < done < total - 1
        self.guarded += inside
        torch.cuda.set_sync_debug_mode("error" if inside else "default")


@needs_gpu
def test_no_training_step_waits_for_the_device():
    spots, states, cells = tissue()
    monitor = Impatient()
    starfysh.fit(replace(spots, patches=render_patches(cells)), states, 0, monitor, replace(starfysh.PAPER, epochs=2))
    assert monitor.guarded > 20
