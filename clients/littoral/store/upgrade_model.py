"""Bring a model that an earlier release saved to today's arrays, in memory. No other code knows an earlier model.

Version 1 was written by 0.1.0 and 0.2.0, and does not name its method: only its arrays tell.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from littoral.errors import BadInputError
from littoral.store.dataset import Array

MODEL_FORMAT_VERSION = 2
Arrays: TypeAlias = dict[str, Array]


def require_known(version: int) -> None:
    if version > MODEL_FORMAT_VERSION:
        raise BadInputError("NEWER_FORMAT", "A newer Littoral wrote this model. Upgrade Littoral to use it.")


def needs_checksum(version: int) -> bool:
    return version >= 2


def upgraded_model(arrays: Arrays, version: int) -> Arrays:
    """The arrays may have come from anybody. The model that loads them checks them."""
    kind = arrays["kind"].item()
    if version > 1:
        return arrays
    if "renamed.old" in arrays:
        arrays = arrays | {"renamed.suffix": np.full(arrays["renamed.old"].shape, "")}
    return FROM_1[kind](arrays) if kind in FROM_1 else arrays


def _hubs_from_1(arrays: Arrays) -> Arrays:
    """It does not say which labelling it was fitted on."""
    return arrays | {"fitted.on": np.array(""), "fitted.states": arrays.get("states", np.empty(0))}


def _cell_types_from_1(arrays: Arrays) -> Arrays:
    if "profiles" not in arrays:
        return arrays | {"method": np.array("network")}
    # It has no hidden layer, and asks no evidence of a cell's markers.
    genes, classes = (arrays[name].size if name in arrays else 0 for name in ("genes", "classes"))
    shapes = {"inner": (genes, 0), "inner_bias": (0,), "outer": (0, classes)}
    added = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return arrays | added | {"method": np.array("profiles"), "evidence": np.array("none")}


def _zones_from_1(arrays: Arrays) -> Arrays:
    if "network.blend" in arrays:
        method = "attention"  # the default of 0.1.0
    else:
        method = "sparrow" if "network.head.weight" in arrays else "regression"
    has_familiarity = method == "regression" or "familiarity.limit" in arrays
    if method == "regression":  # which read intensities in the unit that they came in, and knew one kind of section
        kinds = np.zeros((1, 2, *arrays.get("states", np.empty(0)).shape[1:2]), np.float32)
        arrays = arrays | {"staining": np.zeros(0, np.float32), "kinds": kinds}
    return arrays | {"method": np.array(method), "has_familiarity": np.array(has_familiarity)}


def _spots_from_1(arrays: Arrays) -> Arrays:
    """Its factors were added to the profiles, and now multiply them. A frozen model learns the dispersion anew."""
    kept = {
        name: values for name, values in arrays.items() if name not in ("supported", "factor_variance", "dispersion")
    }
    spread = np.sqrt(arrays["factor_variance"].mean(axis=0))[:, None]
    kept["factors"] = arrays["factors"] * spread / arrays["profiles"].mean(axis=0)
    if arrays["preset"].item() == "default" and "network.painter.bias" in arrays:
        # Release 0.1.0 decoded pictures linearly from each state's place in a network's latent space.
        weight, bias = (np.split(arrays[f"network.painter.{name}"], 2)[0] for name in ("weight", "bias"))
        places = np.split(arrays["network.places"], 2, axis=1)[0]
        kept["pictures"] = (places @ weight.T + bias).reshape(len(places), 8, 8, 3)
    return kept


# A kind that is not listed has the same arrays in both versions.
FROM_1: dict[str, Callable[[Arrays], Arrays]] = {
    "cell types": _cell_types_from_1,
    "hubs": _hubs_from_1,
    "spots": _spots_from_1,
    "zones": _zones_from_1,
}
