"""Some rows of a dataset. What lies in a store stays there until it is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from littoral.store.dataset import Array, Boundaries, Dataset, RowSlices

OMITTED = "omitted_rows"  # a subset's table of where the other rows of its sections lay


class Deferred:
    """An array that is computed when its values are first asked for."""

    def __init__(self, compute: Callable[[], Array], shape: tuple[int, ...]) -> None:
        self._compute, self.shape = compute, shape

    @cached_property
    def _values(self) -> Array:
        return self._compute()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype, copy=copy)


def select_values(values: pd.Series, rows: Array) -> pd.Series:
    """Labels that no kept row has are dropped, since scanpy fails on an empty group."""
    kept = values.iloc[rows]
    if not isinstance(kept.dtype, pd.CategoricalDtype):
        return kept
    # pandas' own remove_unused_categories sorts the rows.
    is_used = np.bincount(kept.cat.codes + np.int64(1), minlength=len(kept.cat.categories) + 1)[1:] > 0
    return kept.cat.set_categories(kept.cat.categories[is_used])


def select_rows(dataset: Dataset, rows: Array, counts: RowSlices) -> Dataset:
    """`rows` are ascending positions, and `counts` theirs. A section with no row left is dropped."""
    columns = {name: select_values(values, rows) for name, values in dataset.rows.items()}
    sections = dataset.rows["section"].cat.categories.get_indexer(columns["section"].cat.categories)
    boundaries = dataset.boundaries
    if boundaries is not None:
        sizes, is_kept = np.diff(np.asarray(boundaries.offsets)), np.zeros(len(dataset.rows), bool)
        is_kept[rows] = True
        offsets = np.append(0, np.cumsum(sizes[rows]))
        boundaries = Boundaries(_taken(boundaries.vertices, lambda: np.repeat(is_kept, sizes), offsets[-1]), offsets)
    return replace(
        dataset,
        counts=counts,
        rows=pd.DataFrame({name: values.array for name, values in columns.items()}, dataset.rows.index[rows]),
        sections=tuple(dataset.sections[at] for at in sections),
        positions=None if dataset.positions is None else dataset.positions[rows],
        measured=None if dataset.measured is None else dataset.measured[sections],
        patches=None if dataset.patches is None else _taken(dataset.patches, lambda: rows, len(rows)),
        boundaries=boundaries,
    )


def _taken(values: Array, chosen: Callable[[], Array], length: int) -> Array:
    deferred = Deferred(lambda: np.asarray(values)[chosen()], (int(length), *values.shape[1:]))
    return np.asarray(deferred) if isinstance(values, np.ndarray) else cast("Array", deferred)
