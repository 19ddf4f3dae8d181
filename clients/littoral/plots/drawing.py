"""A chart as plain marks. Matplotlib draws these for papers, and the report draws the same ones as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Literal, TypeAlias
from unicodedata import east_asian_width

import numpy as np

from littoral.plots.colours import Scale
from littoral.store.dataset import Array

# Lengths that are not in data units are CSS pixels.
FONT_SIZE = 11
LETTER_WIDTH = 0.57 * FONT_SIZE
LONGEST_LABEL = 40


@dataclass(frozen=True)
class Axis:
    """Runs from `start` (left or bottom) to `end`. Categories stand at 0, 1, 2, …"""

    start: float
    end: float
    label: str = ""
    ticks: dict[float, str] = field(default_factory=dict)
    has_grid: bool = False
    is_italic: bool = False  # as journals set genes


@dataclass(frozen=True)
class Boxes:
    left: Array
    right: Array
    bottom: Array
    top: Array
    colours: Sequence[str]
    tips: Sequence[str]


@dataclass(frozen=True)
class Points:
    x: Array
    y: Array
    radii: Array
    colours: Sequence[str]
    tips: Sequence[str] = ()
    opacity: float = 1
    outline: str = "none"


@dataclass(frozen=True)
class Path:
    """A line, or with no width a filled shape."""

    x: Array
    y: Array
    colour: str
    width: float = 0
    tip: str = ""
    opacity: float = 1
    is_dashed: bool = False


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    align: Literal["left", "center", "right"] = "center"
    colour: str = "#1d2b36"
    angle: float = 0  # degrees anticlockwise


Mark: TypeAlias = Boxes | Points | Path | Label


@dataclass(frozen=True)
class FigurePanel:
    x: Axis
    y: Axis
    width: float
    height: float
    marks: Sequence[Mark]
    title: str = ""

    @property
    def slants_labels(self) -> bool:
        """Whether two neighbours would touch if they lay level."""
        places = np.array([*self.x.ticks]) * self.width / (self.x.end - self.x.start)
        widths = np.array([text_width([text]) for text in self.x.ticks.values()])
        room = 6 if widths.max(initial=0) > 3 * LETTER_WIDTH else 1
        return bool((np.abs(np.diff(places)) < (widths[1:] + widths[:-1]) / 2 + room).any())

    @property
    def margins(self) -> tuple[float, float, float, float]:
        """The room that labels need: left, top, right, bottom."""
        left = text_width(self.y.ticks.values()) + 10 + (20 if self.y.label else 0)
        below = 18.0 if self.x.ticks else 4
        if self.slants_labels:
            below = 0.72 * text_width(self.x.ticks.values()) + 18
            for place, text in self.x.ticks.items():
                reach = 0.72 * text_width([text]) - self.width * (place - self.x.start) / (self.x.end - self.x.start)
                left = max(left, reach + 6)
        return left, 26 if self.title else 8, 18, below + (24 if self.x.label else 4)


@dataclass(frozen=True)
class Drawing:
    panels: Sequence[FigurePanel]
    legend: dict[str, str] = field(default_factory=dict)  # name: colour
    scale: Scale | None = None
    sizes: dict[str, float] = field(default_factory=dict)  # name: radius
    size_label: str = ""
    note: str = ""  # what was left out to keep it legible


def text_width(texts: Iterable[str]) -> float:
    return LETTER_WIDTH * max(map(text_length, texts), default=0)


def text_length(text: str) -> int:
    """In narrow letters. Chinese, Japanese and Korean ones take the room of two."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(letter) in "WF") for letter in text)


def panel_letter(at: int) -> str:
    """a to z, then aa."""
    return (panel_letter(at // 26 - 1) if at >= 26 else "") + ascii_lowercase[at % 26]


def shorten(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"


def heading(name: str) -> str:
    """A column's name as words."""
    words = [WORDS.get(word, word) for word in name.split("_")]
    text = (
        " ".join(words)
        .replace("per (mm²)", "per mm²")
        .replace("p value", "p-value")
        .replace("wilcoxon z", "Wilcoxon z")
    )
    return text[:1].upper() + text[1:] if text[:2].islower() and text[1:2].isalpha() else text


WORDS = {"um": "(µm)", "um2": "(µm²)", "mm2": "(mm²)", "id": "ID", "jsd": "JSD"} | {
    word: word.upper() for word in ("fdr", "umap", "nes", "mic", "tcr", "cnv", "rna", "auroc", "rmse", "ari")
}


def number(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "no value"
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "−")


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"


def round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is not below `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))


def number_axis(label: str, *values: Array, margin: float = 0.04) -> Axis:
    finite = np.concatenate([part[np.isfinite(part)] for part in values])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if math.isclose(low, high, abs_tol=1e-300):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    pad, step = margin * (high - low), round_step((high - low) / 6)
    start, end = low - pad * (low != 0), high + pad
    ticks = [at * step for at in range(math.ceil(start / step - 1e-9), math.floor(end / step + 1e-9) + 1)]
    digits = max(3, math.ceil(math.log10(max(abs(start), abs(end)) / step)) + 1)
    return Axis(start, end, heading(label), {tick: number(tick, digits) for tick in ticks}, has_grid=True)


def name_axis(names: Sequence[str], label: str = "", *, downwards: bool = False, every: int = 1) -> Axis:
    ends = (-0.5, max(1, len(names)) - 0.5)
    ticks = {float(at): shorten(name) for at, name in enumerate(names) if at % every == 0}
    return Axis(ends[downwards], ends[not downwards], heading(label).strip(), ticks, is_italic=label == "gene")
