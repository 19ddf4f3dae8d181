"""Many small symmetric matrices at once. The batch is the last axis, so each step runs over contiguous memory."""

from functools import cache

import numpy as np

from littoral_models.numerics.arrays import Array
from littoral_models.numerics.device import DeviceArray, namespace


@cache
def _triangle(size: int) -> tuple[Array, Array, Array]:
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def pair_products(vectors: DeviceArray) -> DeviceArray:
    """Size × batch to the packed outer products."""
    rows, columns, _ = _triangle(len(vectors))
    return vectors[rows] * vectors[columns]


def pack(matrices: DeviceArray) -> DeviceArray:
    rows, columns, _ = _triangle(len(matrices))
    return matrices[rows, columns]


def unpack(packed: DeviceArray) -> DeviceArray:
    return packed[_triangle(int((2 * len(packed)) ** 0.5))[2]]


def sweep(matrices: DeviceArray, pivots: range) -> DeviceArray:
    """Goodnight's sweep, in place. Sweeping D of [[A, B], [Bᵀ, D]] gives [[A − BD⁻¹Bᵀ, BD⁻¹], [D⁻¹Bᵀ, −D⁻¹]].

    Returns the log of D's determinant.
    """
    log_determinant = 0
    for pivot in pivots:
        log_determinant += namespace(matrices).log(matrices[pivot, pivot])
        inverse = 1 / matrices[pivot, pivot]
        scaled = matrices[pivot] * inverse
        matrices -= matrices[pivot][:, None] * scaled
        scaled[pivot] = -inverse
        matrices[pivot] = matrices[:, pivot] = scaled
    return log_determinant
