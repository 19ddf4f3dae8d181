"""A hub model knows its states by name, so it must follow them when they are renamed."""

import hashlib
import json

import numpy as np

from littoral.amending.parts import Parts, name_of
from littoral.amending.renaming import replayed
from littoral.store.meanings import STATES, UNASSIGNED
from littoral_models.analytics.structure.hubs import KIND, HubModel
from littoral_models.errors import InputError
from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Arrays
from littoral_services.analytics.scene import Scene
from littoral_services.shared.labellings import is_analysis

FITTED_ON, FITTED_STATES = "fitted.on", "fitted.states"


def frozen(model: HubModel, scene: Scene) -> Arrays:
    """With which labelling it was fitted on, and the names that its states had then."""
    return model.to_arrays() | {FITTED_ON: np.array(_stages(scene)[-1]), FITTED_STATES: np.array(model.states)}


def under_current_names(arrays: Arrays, scene: Scene) -> Arrays:
    """On the labelling that it was fitted on, it takes every renaming since. On any other, its own names count."""
    stored, states = ModelArrays(arrays, KIND), HubModel.from_arrays(arrays).states
    fitted, stages = stored.text(FITTED_STATES, len(states)).tolist(), _stages(scene)
    if (stage := str(stored.text(FITTED_ON))) in stages:
        renames = Parts.of_view(scene.view).renames(scene.labelling)[stages.index(stage) :]
        states = tuple(replayed(renames, state) for state in fitted)
    if len(set(states)) < len(states) or (scene.labelling == STATES and UNASSIGNED in states):
        raise InputError(
            "MERGED_STATES",
            "These hubs tell apart states or types that were merged afterwards. Find the hubs again, or give both the "
            "source and the model from before the merger.",
        )
    return arrays | {"states": np.array(states)}


def _stages(scene: Scene) -> list[str]:
    """A digest of the labelling as it was first written, and after each renaming."""
    view, labelling = scene.view, scene.labelling
    owner = view.authors(name_of(labelling))[0]
    origin, renames = owner.origin if is_analysis(owner) else view.steps[0].id, Parts.of_view(view).renames(labelling)
    described = (json.dumps([origin, labelling, renames[:count]], sort_keys=True) for count in range(len(renames) + 1))
    return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in described]
