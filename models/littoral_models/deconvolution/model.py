"""A fitted model of either method, and its form as plain arrays."""

from dataclasses import dataclass, field, replace

import numpy as np

from littoral_models.deconvolution.interface import DEFAULT, PUBLISHED
from littoral_models.model_files import ModelArrays, damaged_model
from littoral_models.numerics.arrays import Array, Arrays

KIND = "spots"
MOST_STATES, MOST_FACTORS = 100, 64
LATENT, PICTURE_SIDE = 10, 8
NETWORK = "network."


@dataclass(frozen=True)
class SpotModel:
    """It holds the listed states alone. Capture and the unassigned are learned anew for each set of sections."""

    preset: str
    states: tuple[str, ...]
    genes: Array  # the name of every gene of the fitted data
    modelled: Array  # positions among `genes` of those that the profiles cover
    markers: Array  # states × genes, bool
    profiles: Array  # states × (modelled genes, then the pooled rest)
    factors: Array  # factors × the same
    cell_size: Array  # states
    reference: Array | None = None  # states × genes, as State.reference with zeros for NaN, if the fit had one
    pictures: Array | None = None  # states × side × side × RGB: a spot full of each, if the default saw histology
    network: Arrays = field(default_factory=dict)  # Starfysh's weights
    parents: Array | None = None  # in a tree: the position of the state that stands for each one's lineage

    @property
    def has_histology(self) -> bool:
        return self.pictures is not None or f"{NETWORK}painter.bias" in self.network

    def select(self, rows: Array, parents: Array | None = None) -> "SpotModel":
        """With the states at these positions."""
        names = ("markers", "profiles", "cell_size", "reference", "pictures")
        by_state = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        return replace(self, states=tuple(self.states[row] for row in rows), parents=parents, **by_state)

    def to_arrays(self) -> Arrays:
        numbers = {name: getattr(self, name) for name in ("profiles", "factors", "cell_size", "reference", "pictures")}
        return {
            "kind": np.array(KIND),
            "preset": np.array(self.preset),
            "states": np.array(self.states, str),
            "genes": np.asarray(self.genes, str),
            "modelled": self.modelled,
            "markers": self.markers,
            **{name: values.astype(np.float32) for name, values in numbers.items() if values is not None},
            **({} if self.parents is None else {"parents": self.parents}),
            **self.network,
        }

    @staticmethod
    def from_arrays(arrays: Arrays) -> "SpotModel":
        stored = ModelArrays(arrays, KIND)
        preset, states, genes = str(stored.text("preset")), stored.text("states", None), stored.text("genes", None)
        modelled = stored.integers("modelled", None, least=0)
        if preset not in (DEFAULT, PUBLISHED) or not 2 <= len(states) == len(set(states)) <= MOST_STATES:
            raise damaged_model("its preset or its states are not valid")
        if not len(modelled) or modelled.max() >= len(genes) or (np.diff(modelled) <= 0).any():
            raise damaged_model("its genes are out of order")
        count, width = len(states), len(modelled) + 1
        parents = stored.integers("parents", count, least=0) if "parents" in arrays else None
        if parents is not None and (parents.max() >= count or (parents[parents] != parents).any()):
            raise damaged_model("its lineages are not valid")
        return SpotModel(
            preset,
            tuple(map(str, states)),
            genes,
            modelled,
            stored.flags("markers", count, len(genes)),
            stored.numbers("profiles", count, width, least=0),
            stored.numbers("factors", range(MOST_FACTORS + 1), width),
            stored.numbers("cell_size", count, least=1e-6),
            stored.numbers("reference", count, len(genes), least=0) if "reference" in arrays else None,
            stored.numbers("pictures", count, PICTURE_SIDE, PICTURE_SIDE, 3) if "pictures" in arrays else None,
            {name: values for name, values in arrays.items() if name.startswith(NETWORK) and preset == PUBLISHED},
            parents,
        )
