"""Which of a table's columns are coordinates, and in what unit."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from littoral.readers import scales
from littoral.readers.tables import column_key, find_column, numbers_of
from littoral.store.dataset import Array

# A coordinate's name is its axis and these words alone. So x_local_px, chrX and the nCount.x of R's merge are none.
_WORDS = (
    "(?:global|slide|centroids?|cent(?:er|re)|cell|spot|bead|spatial|sdim|coord(?:inate)?s?|pos(?:ition)?|loc(?:ation)?"
    "|image|img|in|fullres|pixels?|pxl?|mm|[uµμ]m|microns?|micromet(?:er|re)s?)*"
)
_ACROSS = re.compile(f"({_WORDS})(x|col)({_WORDS})|(spatial)(1)()")
_DOWN = {"x": "y", "col": "row", "1": "2"}
_PREFERRED = ("global|slide", "centroid", "cent", "col", "pix|px", "^..+(?<!1)$", "^x$", "")
_UNITS = {"mm": 1000.0, "[uµμ]m|microns?|micromet(er|re)s?": 1.0}
_PARTIAL = re.compile(f"(?:{_WORDS}(?:local|fov|min|max))?{_WORDS}[xyz]{_WORDS}(?:(?:local|fov|min|max){_WORDS})?")
FEWEST_ON_GRID = 20


def coordinate_pairs(columns: Iterable[Any]) -> list[list[Any]]:
    """The x and y of each pair, the likeliest first: a slide's before a field's, and a centroid's before plain x."""
    listed = list(columns)
    by_key = {column_key(name): name for name in reversed(listed)}
    by_key |= {axis: axis for axis in "xy" if axis in listed}  # beside X, R's row numbers
    pairs = []
    for key in dict.fromkeys(map(column_key, listed)):
        if match := _ACROSS.fullmatch(key):
            before, axis, after = (each for each in match.groups() if each is not None)
            down = by_key.get(before + _DOWN[axis] + after)
            if down is not None and (axis != "col" or re.search("image|img|pix|px", key)):  # or an array's index
                pairs.append(
                    (next(at for at, words in enumerate(_PREFERRED) if re.search(words, key)), [by_key[key], down])
                )
    return [pair for _, pair in sorted(pairs, key=lambda each: each[0])]


def coordinate_columns(columns: Iterable[Any], asked: str | None = None) -> list[Any] | None:
    if not asked:
        return next(iter(coordinate_pairs(columns)), None)
    found = [find_column(columns, [name]) for name in asked.split(",")]
    return found if len(found) == 2 and None not in found else None


def is_coordinate(name: object) -> bool:
    """Also a depth, a bound, or a place within a field of view."""
    return bool(_PARTIAL.fullmatch(column_key(name)))


def is_place(name: object) -> bool:
    """For a matrix of x and y, such as X_spatial_um or centroids."""
    return bool(
        re.fullmatch(f"x?{_WORDS}(?:spatial|centroid|coord|position|location|xy)(?:inate)?s?{_WORDS}", column_key(name))
    )


def unit_of(name: object) -> float | None:
    """In µm, where the name's last word gives it."""
    return next((size for unit, size in _UNITS.items() if re.search(rf"(?i)[\W_]({unit})\W?$", str(name))), None)


def microns_by_columns(positions: Array, rows: pd.DataFrame) -> float | None:
    """The scale of one section's positions, if columns with a unit hold the same places."""
    for pair in coordinate_pairs(rows.columns):
        known = unit_of(pair[0])
        if known and (found := scales.microns_from_grid(positions, known * numbers(rows, pair), exact=True)):
            return round(found, 9)
    return None


def numbers(rows: pd.DataFrame, columns: Iterable[Any]) -> Array:
    return np.column_stack([numbers_of(rows[name]).to_numpy(float, na_value=np.nan) for name in columns])


def visium_indices(rows: pd.DataFrame) -> Array | None:
    """Each spot's row and column in Visium's array, where the sum of the two is always even."""
    names = [find_column(rows.columns, [f"array_{axis}", axis]) for axis in ("row", "col")]
    if None in names or (names[0] == "row" and len(rows) < FEWEST_ON_GRID and "imagerow" not in rows):
        return None
    indices = numbers(rows, names)
    return indices if (indices.sum(axis=1) % 2 == 0).all() and (indices % 2 == 1).any() else None
