"""What any classifier says of each cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse, sample_rows
from littoral_models.numerics.spatial import section_rows

KIND = "cell types"
PROFILES, NETWORK, INTENSITIES = METHODS = ("profiles", "network", "intensities")
UNKNOWN = "unknown"
LEAST_ALLOWED = 0.05  # of a cell's chances, that the classes which its markers allow must hold
EXPLAINED_CELLS = 100


class Calls(NamedTuple):
    """One row for each cell. Types are positions in `distinct_types` of the classes."""

    best: Array
    confidence: Array
    second: Array  # -1 where there is only one type
    classes: Array  # the likeliest class of the best type
    lineages: Array  # the likeliest class of the best lineage
    is_novel: Array  # whether the cell resembles nothing that the classifier learned from
    is_unsupported: Array  # whether its markers allow none of the classes that it resembles
    totals: Array  # counts on the model's genes
    latent: Array


class Classifier(Protocol):
    @property
    def genes(self) -> tuple[str, ...]: ...

    @property
    def classes(self) -> tuple[str, ...]:
        """One name for each output. Classes of one name pool their chances."""

    @property
    def lineages(self) -> tuple[str, ...]:
        """Each class's, or "" where it is not known."""

    def call(
        self, counts: Counts, columns: Array | None = None, monitor: Monitor = SILENT, *, judge: bool = False
    ) -> Calls:
        """`columns` gives each gene's position in `counts`, or -1. By default they line up. `judge` seeks novelty."""

    def explain(self, sample: Sparse, calls: Calls, seed: int) -> pd.DataFrame:
        """The genes behind each type, from cells over the model's genes and their calls."""

    def to_arrays(self) -> Arrays: ...


def model_arrays(model: Any, method: str) -> Arrays:
    """A dataclass's fields, in the precision that they are read in, so that applying a model leaves it the same."""
    arrays = {"kind": np.array(KIND), "method": np.array(method)}
    for name, part in vars(model).items():
        if part is not None:
            arrays |= part.to_arrays() if hasattr(part, "to_arrays") else {name: np.asarray(part)}
    return {name: part.astype(np.float32) if part.dtype.kind == "f" else part for name, part in arrays.items()}


def distinct_types(classes: Sequence[str]) -> tuple[str, ...]:
    """Each name once, in order of first use, but unknown last."""
    return tuple(sorted(dict.fromkeys(classes), key=lambda name: name == UNKNOWN))


def empty_calls(cells: int, latent: int) -> Calls:
    best, second, classes, lineages = np.empty((4, cells), np.int32)
    confidence, totals = np.empty((2, cells), np.float32)
    coordinates = np.empty((cells, latent), np.float32)
    is_novel, is_unsupported = np.zeros((2, cells), bool)
    return Calls(best, confidence, second, classes, lineages, is_novel, is_unsupported, totals, coordinates)


def record_calls(
    calls: Calls,
    rows: slice,
    chances: Array,
    classes: Sequence[str],
    lineages: Sequence[str],
    allowed: Array | None = None,
) -> None:
    """Fill in some rows from their chances of each class. Barring one class makes the next no surer."""
    if allowed is not None:
        calls.is_unsupported[rows] = (chances * allowed).sum(axis=1) < LEAST_ALLOWED
        chances = chances * (allowed | calls.is_unsupported[rows, None])
    calls.lineages[rows] = _pooled(chances, [own or name for own, name in zip(lineages, classes, strict=True)])[2]
    pooled, calls.best[rows], calls.classes[rows] = _pooled(chances, classes)
    calls.confidence[rows] = pooled.max(axis=1).clip(max=1)
    pooled[np.arange(len(pooled)), calls.best[rows]] = -1
    calls.second[rows] = pooled.argmax(axis=1) if pooled.shape[1] > 1 else -1


def explained_rows(types: Array, seed: int, most: int = EXPLAINED_CELLS) -> Array:
    rng = np.random.default_rng(seed)
    return np.concatenate([sample_rows(own, most, rng) for own in section_rows(types)])


def _pooled(chances: Array, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The chance of each name, the best name, and the best class of that name."""
    distinct = distinct_types(names)
    codes = np.array([distinct.index(name) for name in names])
    pooled = chances @ np.eye(len(distinct), dtype=np.float32)[codes]
    best = pooled.argmax(axis=1)
    return pooled, best, np.where(codes == best[:, None], chances, -1).argmax(axis=1)
