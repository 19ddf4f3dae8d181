"""The levels of a zone model's tree, as named columns and as a table."""

from collections import Counter

import numpy as np
import pandas as pd

from littoral.store.placeholders import mention
from littoral_models.numerics.arrays import Array


def zone_names(zones: int) -> list[str]:
    return [f"zone_{code + 1}" for code in range(zones)]


def level_column(size: int) -> str:
    return f"zone_level_{size}"


def level_names(tree: Array, zones: int) -> list[list[str]]:
    """Each level's labels by code. A set of leaves has one name at every level.

    Unions of zones are `group_1`, `group_2`, …, and the parts of `zone_3` are `zone_3.1`, `zone_3.2`, …
    """
    own, given = tree[zones - 2], Counter[str]()
    whole = [mention("zone", name) for name in zone_names(zones)]
    known = {(own == code).tobytes(): name for code, name in enumerate(whole)}

    def name(leaves: Array) -> str:
        if (key := leaves.tobytes()) not in known:
            prefix = "group_" if np.ptp(own[leaves]) else f"{whole[own[leaves][0]]}."
            given[prefix] += 1
            known[key] = f"{prefix}{given[prefix]}"
        return known[key]

    return [[name(level == code) for code in range(size)] for size, level in enumerate(tree, 2)]


def level_columns(tree: Array, zones: int, leaves: Array) -> dict[str, pd.Categorical]:
    """`leaves` holds each row's leaf, or -1."""
    return {
        level_column(len(names)): pd.Categorical.from_codes(np.r_[level, -1].astype(np.int8)[leaves], names)
        for level, names in zip(tree, level_names(tree, zones), strict=True)
    }


def level_table(tree: Array, zones: int, leaves: Array, stabilities: list[Array] | None) -> pd.DataFrame:
    """A row for each label of each level, with the label that holds it one level up."""
    cells, names, rows = np.bincount(leaves[leaves >= 0], minlength=tree.shape[1]), level_names(tree, zones), []
    for row, level in enumerate(tree):
        for code, label in enumerate(names[row]):
            within = names[row - 1][tree[row - 1][level == code][0]] if row else None
            rows.append((level_column(row + 2), label, within, int(cells[level == code].sum())))
    table = pd.DataFrame(rows, columns=["level", "label", "within", "cells"])
    return table if stabilities is None else table.assign(stability=np.concatenate(stabilities))
