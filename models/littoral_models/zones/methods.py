"""Open a frozen zone model, whichever method made it. Only those with a network import torch."""

import numpy as np

from littoral_models.errors import InputError
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.numerics.arrays import Array, Arrays
from littoral_models.zones.default import DefaultLabeller
from littoral_models.zones.familiarity import Familiarity
from littoral_models.zones.model import ATTENTION, KIND, METHODS, SPARROW, ZoneModel

MOST_NEIGHBOURS = 30
MOST_GENES = 100_000


def method_of(arrays: Arrays) -> str:
    if str(arrays.get("kind")) != KIND:
        raise InputError("WRONG_MODEL", f"This is a model of kind '{arrays.get('kind')}'. Give a model of zones.")
    return ModelArrays(arrays, KIND).choice("method", METHODS)


def load_model(arrays: Arrays) -> ZoneModel:
    """Every size is bounded, or checked against the weights themselves, before memory is taken for it."""
    method, stored = method_of(arrays), ModelArrays(arrays, KIND)
    genes = tuple(stored.text("genes", range(1, MOST_GENES + 1)).tolist())
    neighbours = stored.count("neighbours", MOST_NEIGHBOURS)

    def familiarity(genes: int, zones: int, features: int) -> Familiarity | None:
        return Familiarity.from_arrays(stored, genes, zones, features) if stored.flags("has_familiarity") else None

    if method == ATTENTION:
        from littoral_models.zones.attention import AttentionLabeller

        return ZoneModel(AttentionLabeller.from_arrays(stored, genes, neighbours), neighbours)
    if method == SPARROW:
        from littoral_models.zones.sparrow.method import SparrowLabeller

        sparrow = SparrowLabeller.from_arrays(stored, neighbours)
        familiar = familiarity(len(sparrow.genes), sparrow.zones, sparrow.network.shape.inputs)
        return ZoneModel(sparrow, neighbours, None, familiar)
    labeller = DefaultLabeller.from_arrays(stored, genes)
    familiar = familiarity(len(genes), labeller.zones, labeller.embedding.states.shape[1])
    return ZoneModel(labeller, neighbours, _tree(stored, labeller.parents), familiar)


def _tree(stored: ModelArrays, parents: Array) -> Array:
    tree = stored.integers("tree", len(parents) - 1, len(parents), least=0)
    if (tree.max(axis=1) != np.arange(1, len(parents))).any() or (tree[parents.max() - 1] != parents).any():
        raise damaged_model("its levels do not fit its zones")
    return tree
