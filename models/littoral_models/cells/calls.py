"""What any classifier says of each cell."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Arrays, Counts, Sparse

KIND = "cell types"
PROFILES, NETWORK = METHODS = ("profiles", "network")
UNKNOWN = "unknown"


class Calls(NamedTuple):
    """One row for each cell. Types are positions in `distinct_types` of the classes."""

    best: Array
    confidence: Array
    second: Array  # -1 where there is only one type
    classes: Array  # the likeliest class of the best type
    lineages: Array  # the likeliest class of the best lineage
    is_novel: Array  # whether the cell resembles nothing that the classifier learned from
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

    def call(self, counts: Counts, columns: Array | None = None, monitor: Monitor = SILENT) -> Calls:
        """`columns` gives each gene's position in `counts`, or -1. By default they line up."""

    def explain(self, sample: Sparse, calls: Calls, seed: int) -> pd.DataFrame:
        """The genes behind each type, from cells over the model's genes and their calls."""

    def to_arrays(self) -> Arrays: ...


def distinct_types(classes: Sequence[str]) -> tuple[str, ...]:
    """Each name once, in order of first use, but unknown last."""
    return tuple(sorted(dict.fromkeys(classes), key=lambda name: name == UNKNOWN))


def empty_calls(cells: int, latent: int) -> Calls:
    best, second, classes, lineages = np.empty((4, cells), np.int32)
    confidence, totals = np.empty((2, cells), np.float32)
    coordinates = np.empty((cells, latent), np.float32)
    return Calls(best, confidence, second, classes, lineages, np.zeros(cells, bool), totals, coordinates)


def record_calls(calls: Calls, rows: slice, chances: Array, classes: Sequence[str], lineages: Sequence[str]) -> None:
    """Fill in some rows from their chances of each class."""
    pooled, calls.best[rows], calls.classes[rows] = _pooled(chances, classes)
    calls.lineages[rows] = _pooled(chances, [own or name for own, name in zip(lineages, classes, strict=True)])[2]
    calls.confidence[rows] = pooled.max(axis=1).clip(max=1)
    pooled[np.arange(len(pooled)), calls.best[rows]] = -1
    calls.second[rows] = pooled.argmax(axis=1) if pooled.shape[1] > 1 else -1


def _pooled(chances: Array, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The chance of each name, the best name, and the best class of that name."""
    distinct = distinct_types(names)
    codes = np.array([distinct.index(name) for name in names])
    pooled = chances @ np.eye(len(distinct), dtype=np.float32)[codes]
    best = pooled.argmax(axis=1)
    return pooled, best, np.where(codes == best[:, None], chances, -1).argmax(axis=1)
