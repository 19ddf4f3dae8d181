"""Colours that colour-blind readers can tell apart, and that a name keeps in every figure."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd

from littoral.plots.contrast import distinct_colours
from littoral.store.dataset import Array
from littoral.store.view import View

# Okabe and Ito's seven and Tol's indigo. Each later one is the colour farthest (CIEDE2000) from those before it
# under simulated protanopia, deuteranopia and tritanopia.
CATEGORIES = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288", "#443311", "#aa2244"),
    *("#44ffaa", "#775577"),
)
VIRIDIS = (
    *("#440154", "#482475", "#414487", "#355f8d", "#2a788e", "#21918c"),
    *("#22a884", "#44bf70", "#7ad151", "#bddf26", "#fde725"),
)
BLUE_TO_RED = ("#2065ab", "#4393c3", "#90c4dd", "#d1e5f0", "#f7f6f6", "#fddbc7", "#f3a481", "#d6604d", "#b1182b")
MISSING, UNKNOWN, INK, PLAIN = "#d9d9d9", "#a6a6a6", "#1d2b36", "#41677f"
FADED = "#e4e7ea"  # the tissue around what is highlighted
# Fixed colours: grey for labels that mean no result, and one for each verdict.
FIXED = (
    dict.fromkeys(("unknown", "unassigned", "undetermined", "other", "none", "absent"), UNKNOWN)
    | dict.fromkeys(("ok", "good", "sound"), "#c4d7e2")
    | {"doubtful": "#e0a030", "unreliable": "#b1182b"}
    | {"malignant": "#b1182b", "malignant cells": "#b1182b", "not malignant": "#90c4dd"}
)
CELLS, AREAS, OTHERS = range(3)  # the order in which labellings choose their colours
# A column of the data with more labels than this holds ids or notes, and is no labelling.
MOST_LABELS, MOST_COLOURS = 60, 300
DESIGN_COLUMNS = ("section", "group", "patient", "batch")
# A scale ends where this share of values lies beyond it, so that a few outliers do not flatten the rest.
OUTLYING = 0.005
# A scale of shares reaches at least this far, so that a rare state is not stretched to look abundant.
LEAST_SHARE = 0.2


def channels(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def natural_order(names: Iterable[str]) -> list[str]:
    """Zone 2 comes before Zone 10."""
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), name))


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def is_text(values: pd.Series) -> bool:
    return values.dtype.kind == "O" and not isinstance(values.dtype, pd.CategoricalDtype)


def as_labels(values: pd.Series) -> pd.Categorical:
    """Any column as categories named by text: in their own order where they have one, else in natural order."""
    labels = pd.Categorical(values)
    labels = labels.rename_categories(
        [f"{name:.12g}" if isinstance(name, float) else str(name) for name in labels.categories]
    )
    return labels.reorder_categories(natural_order(labels.categories)) if is_text(values) else labels


def as_numbers(values: pd.Series) -> Array:
    return np.asarray(values.to_numpy(dtype=float, na_value=np.nan))


class Palette:
    """Each state, type, hub, zone and label has a colour of its own. A later analysis does not change it.

    Kinds of cell take `CATEGORIES`. Every other labelling takes colours that are far from those and from each other.
    """

    def __init__(self, views: Sequence[View]) -> None:
        self._colours: dict[str, str] = {}
        self._on_maps = list(CATEGORIES)
        self.columns: set[str] = set()
        stores = {step.id: step.stored for view in views for step in view.steps}.values()
        labellings: list[tuple[int, Iterable[str]]] = []
        for stored in stores:
            if "proportions" in stored.matrix_names:
                labellings.append((CELLS, stored.contents["matrices"]["proportions"]))
            for name in stored.column_names:
                is_added = name in stored.added_columns
                if (
                    0
                    < stored.label_count(name)
                    <= (MOST_COLOURS if is_added or name in DESIGN_COLUMNS else MOST_LABELS)
                ):
                    rank = CELLS if is_added and name == "cell_type" else OTHERS if _is_metadata(name) else AREAS
                    labellings.append((rank, as_labels(stored.column(name)).categories))
                    self.columns.add(name)
        for rank, names in sorted(labellings, key=lambda labelling: labelling[0]):
            chosen = self._choose(list(names), rank)
            self._colours = chosen | self._colours
            self._on_maps += [] if rank == OTHERS else chosen.values()

    def __contains__(self, name: object) -> bool:
        return name in self._colours

    def recolour(self, colours: dict[str, str]) -> None:
        self._colours |= colours

    def mapping(self, names: Iterable[object]) -> dict[str, str]:
        return self._choose([str(name) for name in names], OTHERS)

    def colours(self, names: Iterable[object]) -> list[str]:
        return list(self.mapping(names).values())

    def _choose(self, names: list[str], rank: int) -> dict[str, str]:
        known = {name: colour for name in names if (colour := self._colours.get(name) or FIXED.get(name.lower()))}
        new = [name for name in names if name not in known]
        free = [colour for colour in CATEGORIES if colour not in self._colours.values()]
        known |= dict(zip(new, free if rank == CELLS else [], strict=False))
        new = [name for name in new if name not in known]
        avoided = CATEGORIES if rank == OTHERS else self._on_maps
        more = distinct_colours(min(len(new), MOST_COLOURS), list(known.values()), avoided)
        known |= dict(zip(new, cycle(more)))
        return {name: known[name] for name in names}


def _is_metadata(column: str) -> bool:
    """Whether its labels describe the study or the analysis, or are seldom on a map."""
    return column in DESIGN_COLUMNS or column.endswith(("status", "quality")) or column.startswith("zone_level_")


@dataclass(frozen=True)
class Scale:
    """Numbers as colours: viridis, or blue to red around zero where there are both signs."""

    label: str
    low: float
    high: float
    stops: tuple[str, ...]
    is_clipped: bool = False
    is_share: bool = False

    @classmethod
    def of(cls, label: str, values: Array) -> "Scale":
        finite = values[np.isfinite(values)]
        if not finite.size:
            return cls(label, 0, 1, VIRIDIS)
        low, high = map(float, np.quantile(finite, [OUTLYING, 1 - OUTLYING], method="nearest"))
        least, most = float(finite.min()), float(finite.max())
        if min(-least, most) > 1e-4 * max(-least, most):
            reach = max(-low, high) or max(-least, most)
            return cls(label, -reach, reach, BLUE_TO_RED, max(-least, most) > reach)
        if low == high or most - least < 1.05 * (high - low):
            low, high = least, most
        high = most if most - high < 0.01 * (high - low) else high
        # Shares and counts start from zero.
        low = 0 if 0 <= least <= high / 2 else low
        return cls(label, low, high if high > low else low + 1, VIRIDIS, most > high)

    @classmethod
    def of_shares(cls, label: str, values: Array, least: float = LEAST_SHARE) -> "Scale":
        high = min(1, math.ceil(max(least, cls.of(label, values).high if np.nansum(values) else 0) * 10 - 1e-4) / 10)
        return cls(label, 0, high, VIRIDIS, bool((values > high + 1e-6).any()), is_share=True)

    def colours(self, values: Array) -> list[str]:
        places = np.linspace(self.low, self.high, len(self.stops))
        known = np.nan_to_num(values)
        mixed = [np.interp(known, places, channel) for channel in zip(*map(channels, self.stops), strict=True)]
        packed = (np.round(mixed).astype(int).T @ [1 << 16, 1 << 8, 1]).tolist()
        return [MISSING if gap else f"#{colour:06x}" for colour, gap in zip(packed, np.isnan(values), strict=True)]
