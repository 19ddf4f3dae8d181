"""Marks, axes and keys in matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from littoral.plots.colours import INK, MISSING, UNKNOWN, Scale
from littoral.plots.drawing import (
    FONT_SIZE,
    Axis,
    Boxes,
    Drawing,
    FigurePanel,
    Label,
    Mark,
    Path,
    Points,
    panel_letter,
    percent,
    shorten,
    text_width,
)
from littoral.plots.fonts import add_fallback_fonts, no_font

PIXELS_PER_INCH, POINTS_PER_PIXEL = 96, 0.75
LEGEND_ROWS, MOST_IN_LEGEND, WIDEST_ROW = 20, 60, 900
# Beyond this many marks, a vector file grows slow to open.
MOST_VECTOR_MARKS = 5000
STYLE: Any = {
    "font.size": FONT_SIZE * POINTS_PER_PIXEL * 0.92,
    "axes.titlesize": "medium",
    "figure.dpi": 150,
    "text.parse_math": False,
    "text.usetex": False,
}
SAVING = {"savefig.dpi": 300, "pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}


class PaperFigure(Figure):
    """Saves at print resolution, with text that stays text in PDF and SVG, as journals ask."""

    def savefig(self, fname: Any, **options: Any) -> None:
        suffix = fspath(fname).rpartition(".")[2] if isinstance(fname, str | PathLike) else ""
        with mpl.rc_context(STYLE | SAVING), warnings.catch_warnings():
            if lacking := add_fallback_fonts(self):
                if (options.get("format") or suffix).lower() != "svg":
                    raise no_font(lacking)
                warnings.filterwarnings("ignore", "Glyph .* missing")
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows figures by itself only once pyplot is loaded."""
        self.savefig(picture := io.BytesIO(), format="png", dpi=130)
        return picture.getvalue()


def drawing_figure(title: str, drawing: Drawing, has_letters: bool) -> Figure:
    count = max(1, len(drawing.panels))
    width = max((panel.width + sum(panel.margins[::2]) for panel in drawing.panels), default=0)
    columns = min(count, max(2, int(WIDEST_ROW // max(width, 1))))
    rows = math.ceil(count / columns)
    height = max((panel.height + sum(panel.margins[1::2]) for panel in drawing.panels), default=0) * rows
    keys = [*drawing.legend, *drawing.sizes]
    key_width = _legend_width([*keys, drawing.size_label] if drawing.sizes else keys)
    width = max(width * columns + key_width + (80 if drawing.scale else 0), 1.3 * text_width([title]), 300)
    note = textwrap.wrap(drawing.note, int(width / 6))
    height = max(height + 14 * len(note), 17 * min(len(keys), LEGEND_ROWS), 120) + (36 if title else 10)
    figure = PaperFigure(figsize=(width / PIXELS_PER_INCH, height / PIXELS_PER_INCH), layout="constrained")
    if title:
        figure.suptitle(title, fontweight="bold")
    all_axes = [figure.add_subplot(rows, columns, at + 1) for at in range(len(drawing.panels))]
    for at, (axes, panel) in enumerate(zip(all_axes, drawing.panels, strict=True)):
        _draw_panel(axes, panel)
        if has_letters and count > 1:
            place: Any = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
            axes.annotate(panel_letter(at), (0, 1), (-5, 6), fontweight="bold", fontsize="large", **place)
    if drawing.scale:
        shrink = min(0.9, 150 / sum(panel.height for panel in drawing.panels[::columns]))
        add_scale(figure, drawing.scale, None, 26, ax=all_axes, shrink=shrink, aspect=16, pad=0.02)
    _add_legend(figure, drawing)
    if note:
        figure.supxlabel("\n".join(note), fontsize="small", color="#55636e")
    return figure


def colour_map(scale: Scale) -> dict[str, Any]:
    colours = LinearSegmentedColormap.from_list("littoral", scale.stops).with_extremes(bad=MISSING)
    return {"cmap": colours, "norm": Normalize(scale.low, scale.high)}


def add_scale(figure: Figure, scale: Scale, axes: Axes | None, label_letters: int, **placement: Any) -> None:
    extend = ("both" if scale.low < 0 else "max") if scale.is_clipped else "neither"
    bar = figure.colorbar(ScalarMappable(**colour_map(scale)), cax=axes, extend=extend, **placement)
    bar.set_label(textwrap.fill(shorten(scale.label), max(14, label_letters)), fontsize="small", labelpad=3)
    if scale.is_share:
        ticks = np.linspace(scale.low, scale.high, 3)
        bar.set_ticks([*ticks], labels=[percent(tick) for tick in ticks])
    bar.ax.tick_params(length=2, width=0.5, pad=1.5, labelsize="small")
    bar.ax.spines["outline"].set_visible(False)


def _legend_width(names: Sequence[str]) -> float:
    return math.ceil(min(len(names), MOST_IN_LEGEND) / LEGEND_ROWS) * (text_width(map(shorten, names)) + 40)


def _add_legend(figure: Figure, drawing: Drawing) -> None:
    keys = [(name, colour, 4.5) for name, colour in drawing.legend.items()][:MOST_IN_LEGEND]
    keys += [(name, UNKNOWN, radius) for name, radius in drawing.sizes.items()]
    if keys:
        dot: Any = {"linestyle": "", "marker": "o", "markeredgewidth": 0.5}
        handles = [
            Line2D(
                [],
                [],
                color=colour,
                markersize=2 * radius * POINTS_PER_PIXEL,
                markeredgecolor=INK if colour == "#ffffff" else colour,
                **dot,
            )
            for _, colour, radius in keys
        ]
        figure.legend(
            handles,
            [shorten(name) for name, _, _ in keys],
            title=drawing.size_label if drawing.sizes else None,
            loc="outside right center",
            ncols=math.ceil(len(keys) / LEGEND_ROWS),
            frameon=False,
            labelspacing=1 if drawing.sizes else 0.5,
        )


def _draw_panel(axes: Axes, panel: FigurePanel) -> None:
    for mark in panel.marks:
        _draw_mark(axes, mark)
    axes.set(xlim=(panel.x.start, panel.x.end), ylim=(panel.y.start, panel.y.end), axisbelow=True)
    axes.set(xlabel=panel.x.label, ylabel=panel.y.label, title=panel.title)
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if panel.slants_labels else {}
    axes.set_xticks([*panel.x.ticks], [*panel.x.ticks.values()], parse_math=False, **slant, **_font(panel.x))
    axes.set_yticks([*panel.y.ticks], [*panel.y.ticks.values()], parse_math=False, **_font(panel.y))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for drawn, axis in ((axes.xaxis, panel.x), (axes.yaxis, panel.y)):
        if axis.has_grid:
            drawn.grid(color="#e6e9ec", linewidth=0.6)
    if not panel.x.ticks and not panel.y.ticks:
        axes.set_aspect("equal")


def _font(axis: Axis) -> dict[str, Any]:
    return {"fontstyle": "italic" if axis.is_italic else "normal"}


def _draw_mark(axes: Axes, mark: Mark) -> None:
    match mark:
        case Boxes(left, right, bottom, top, colours):
            corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]]).transpose(2, 0, 1)
            axes.add_collection(PolyCollection(list(corners), facecolors=colours, edgecolors="face", linewidths=0.1))
        case Points(x, y, radii, colours) if len(x):
            areas, is_many = (2 * radii * POINTS_PER_PIXEL) ** 2, len(x) > MOST_VECTOR_MARKS
            dots = axes.scatter(x, y, areas, colours, alpha=mark.opacity, edgecolors=mark.outline, linewidths=0.4)
            dots.set(rasterized=is_many, clip_on=False)
        case Path(x, y, colour, 0):
            axes.fill(x, y, color=colour, alpha=mark.opacity, linewidth=0)
        case Path(x, y, colour, width):
            axes.plot(
                x,
                y,
                color=colour,
                alpha=mark.opacity,
                linewidth=width * POINTS_PER_PIXEL,
                linestyle="--" if mark.is_dashed else "-",
                zorder=1,
            )
        case Label(x, y, text, align, colour, angle):
            axes.text(x, y, text, ha=align, va="center", color=colour, rotation=angle, rotation_mode="anchor")
