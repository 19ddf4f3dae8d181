"""Maps of the tissue or of an embedding in matplotlib, laid out in inches at the size that they will be printed."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection, EllipseCollection, LineCollection, PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from littoral.errors import BadInputError
from littoral.plots.colours import FADED, INK, MISSING, Scale
from littoral.plots.drawing import number, panel_letter, round_step, shorten, text_length
from littoral.plots.layers import Layer
from littoral.plots.options import PlotOptions
from littoral.plots.outlines import rings_of
from littoral.plots.paper_marks import MOST_VECTOR_MARKS, PaperFigure, add_scale, colour_map
from littoral.plots.tissue import borders
from littoral.plots.underlays import draw_molecules, draw_stain, molecule_colours
from littoral.plots.viewports import Viewport
from littoral.store.dataset import Array, Image

MOST_PANELS, MOST_COLUMNS, MOST_IN_LEGEND = 600, 12, 120
MM_PER_INCH = 25.4
FONT_POINTS, LEAST_SPOT_POINTS, LEAST_DOT_POINTS = 7, 4, 1.2
# In inches.
MARGIN, GAP, LINE, LETTER, SCALE_WIDTH, BAR_HEIGHT = 0.06, 0.06, 0.14, 0.058, 0.62, 0.16
LETTER_ROOM = 0.17
USUAL_TINT = 0.15
LONGEST_IMAGE_SIDE, MOST_OUTLINED = 2500, 50_000


@dataclass(frozen=True)
class Key:
    title: str
    colours: dict[str, str]
    is_outline: bool = False

    def shape(self, width: float) -> tuple[int, float]:
        """Its columns and its height."""
        columns = max(1, int(width // (LETTER * max(map(text_length, self.colours), default=0) + 0.32)))
        rows = math.ceil(len(self.colours) / columns)
        return math.ceil(len(self.colours) / rows), LINE * (rows + 1.6)


def map_figure(
    title: str,
    viewports: Sequence[Viewport],
    layers: Sequence[Layer],
    outlined: Layer | None,
    highlighted: Array | None,
    stops: Sequence[str] | None,
    options: PlotOptions,
    notes: Sequence[str],
) -> Figure:
    """Each layer is a block of panels, one for each viewport, with one colour scale.

    The blocks are lettered, or the panels of a single block.
    """
    count = len(layers) * len(viewports)
    if count > MOST_PANELS:
        raise BadInputError(
            "TOO_MANY_MAPS",
            f"That is {count:,} maps, and a figure holds {MOST_PANELS}. Name some of the {len(layers)} to draw, "
            f"or some of the {len(viewports)} sections.",
        )
    columns = min(count, options.columns or _usual_columns(len(layers), len(viewports)))
    block_columns = min(len(viewports), columns)
    blocks_across, block_rows = max(1, columns // len(viewports)), math.ceil(len(viewports) / block_columns)
    width = (options.width or (120 if count == 1 else 180)) / MM_PER_INCH
    block_width = (width - 2 * MARGIN) / blocks_across
    units = {layer.unit for layer in layers if layer.legend is None}
    has_one_unit = len(units) == 1 and len(layers) > 3 and bool(min(units))
    notes = [f"Colour scales: {min(units).lower()}", *notes] if has_one_unit else notes
    footnotes = [line for note in notes for line in textwrap.wrap(note, int(width / LETTER))]
    scale_width = 0 if not units else SCALE_WIDTH - 0.22 * has_one_unit
    panel_width = (block_width - scale_width) / block_columns - GAP
    if panel_width < 0.2:
        raise BadInputError("BAD_OPTION", "So many maps do not fit in a row. Give fewer columns, or more width.")
    shape = np.clip(np.median([each.extent[1] / each.extent[0] for each in viewports]), 0.3, 1.5)
    panel_height = panel_width * float(shape)

    indent = LETTER_ROOM * (options.letters and len(layers) > 1)
    names = [
        _name(layer, block_width - indent) if len(layers) > 1 or not (title or options.title == "") else ""
        for layer in layers
    ]
    name_height = LINE * max(len(name.splitlines()) for name in names)
    # In a table of layers by sections, the sections are named once, above it.
    is_table = len(layers) > 1 and len(viewports) > 1 and block_rows == 1
    above = LINE * (len(viewports) > 1 and not is_table)
    has_one_bar = viewports[0].size is not None
    row_height = above + panel_height + (GAP if has_one_bar else BAR_HEIGHT)
    block_height = name_height + block_rows * row_height
    keys = _keys(viewports, layers, outlined, highlighted)
    top = MARGIN + 1.7 * LINE * bool(title) + LINE * is_table
    bottom = top + block_height * math.ceil(len(layers) / blocks_across) + BAR_HEIGHT * has_one_bar
    height = bottom + LINE * len(footnotes) + sum(key.shape(width)[1] for key in keys) + MARGIN
    figure = PaperFigure(figsize=(width, height))
    if title:
        figure.suptitle(title, y=1 - MARGIN / height, fontweight="bold", fontsize=FONT_POINTS + 2)

    def box(left: float, upper: float, wide: float, tall: float) -> tuple[float, float, float, float]:
        return left / width, 1 - (upper + tall) / height, wide / width, tall / height

    lines = [_borders(each, outlined) for each in viewports] if outlined else [None] * len(viewports)
    corners = [
        (MARGIN + at % blocks_across * block_width, top + at // blocks_across * block_height)
        for at in range(len(layers))
    ]
    scales = [_scale(layer, stops, options) for layer in layers]
    is_vector = sum(len(each.rows) for each in viewports) * len(layers) <= 4 * MOST_VECTOR_MARKS
    lettering: Any = {"fontweight": "bold", "fontsize": FONT_POINTS + 2}
    for block, (layer, scale, name, (left, upper)) in enumerate(zip(layers, scales, names, corners, strict=True)):
        style: Any = {"fontweight": "bold", "fontstyle": "italic" if layer.is_gene else "normal"}
        base = 1 - (upper + name_height - 0.035) / height
        figure.text((left + indent) / width, base, name, fontsize=FONT_POINTS + 0.5, **style)
        if indent:
            figure.text(left / width, base, panel_letter(block), **lettering)
        for at, (viewport, own_lines) in enumerate(zip(viewports, lines, strict=True)):
            row, column = divmod(at, block_columns)
            corner = left + column * (panel_width + GAP), upper + name_height + row * row_height + above
            axes = figure.add_axes(box(*corner, panel_width, panel_height))
            # Matplotlib buffers a whole page for each rasterised artist in a PDF. Rasterised axes share one.
            axes.set_rasterized(not is_vector and count > MOST_COLUMNS)
            _frame(axes, viewport, float(shape))
            if viewport.stain:
                draw_stain(axes, viewport.stain, viewport, min(LONGEST_IMAGE_SIDE, 900 * panel_width))
            elif options.image and viewport.section and viewport.section.image:
                _draw_image(axes, viewport.section.image, viewport.window, panel_width)
            _draw_rows(axes, viewport, layer, scale, highlighted, options, is_vector)
            if own_lines:
                _draw_borders(axes, own_lines, float(np.clip(0.4 * panel_width, 0.5, 1)))
            if viewport.molecules is not None:
                draw_molecules(axes, viewport, panel_width)
            for artist in [*axes.collections, *axes.images]:
                artist.set_clip_path(_clip(axes, viewport.window))
            if len(viewports) > 1 and (not is_table or upper == top):
                level = 1 + (0.04 + name_height * is_table) / panel_height
                figure.text(0.5, level, shorten(viewport.name), ha="center", size=FONT_POINTS, transform=axes.transAxes)
            if options.letters and len(layers) == 1 < len(viewports):
                figure.text(0, level, panel_letter(at), transform=axes.transAxes, **lettering)
            if np.isnan(layer.values[viewport.rows]).all():
                _say_blank(axes, layer)
            if viewport.section is None:
                _name_axes(axes, viewport.axes)
            elif not has_one_bar or (left, upper, column, row) == (MARGIN, corners[-1][1], 0, block_rows - 1):
                _draw_scale_bar(axes, viewport, panel_height)
    for layer, scale, (left, upper) in zip(layers, scales, corners, strict=True):
        if layer.legend is None:
            tall = min(1.2, 0.9 * panel_height)
            corner = left + block_width - scale_width, upper + name_height + above + (panel_height - tall) / 2
            add_scale(
                figure,
                replace(scale, label="") if has_one_unit else scale,
                figure.add_axes(box(*corner, 0.07, tall)),
                round(tall / LETTER * 1.15),
            )
    for footnote in footnotes:
        figure.text(MARGIN / width, 1 - bottom / height, footnote, va="top", fontsize=FONT_POINTS)
        bottom += LINE
    for key in keys:
        _draw_key(figure, key, MARGIN / width, 1 - bottom / height)
        bottom += key.shape(width)[1]
    return figure


def _usual_columns(layers: int, viewports: int) -> int:
    if layers > 1 and viewports > 1:
        return min(viewports, MOST_COLUMNS) * (2 if viewports <= 3 and layers > 4 else 1)
    count = layers * viewports
    return count if count <= 3 else 2 if count == 4 else min(math.ceil(math.sqrt(count)), 4 if layers > 1 else 8)


def _name(layer: Layer, width: float) -> str:
    name = shorten(layer.name) + (f" ({layer.caution.verdict})" if layer.caution else "")
    return textwrap.fill(name, max(8, int(width / (1.12 * LETTER))))


def _scale(layer: Layer, stops: Sequence[str] | None, options: PlotOptions) -> Scale:
    scale = layer.scale
    if stops:
        scale = replace(scale, stops=(*[FADED] * (len(stops) == 1), *stops))
    if options.limits:
        low, high = options.limits
        scale = replace(scale, low=low, high=high, is_clipped=bool((layer.values > high).any()))
    return scale


def _keys(
    viewports: Sequence[Viewport], layers: Sequence[Layer], outlined: Layer | None, chosen: Array | None
) -> list[Key]:
    """Only the labels that are in view."""
    rows = np.concatenate([each.rows for each in viewports])
    keys = []
    for at, layer in enumerate([*layers, *filter(None, [outlined])]):
        is_outline = at == len(layers)
        if is_outline and layer.outlines is not None and len({*(layer.legend or {}).values()}) == 1:
            keys.append(Key("Outlines", {layer.name: min((layer.legend or {}).values())}, is_outline))
            continue
        values = layer.values[rows if chosen is None or is_outline else rows[chosen[rows]]]
        legend, colours = list((layer.legend or {}).items()), {}
        for code in np.unique(values[np.isfinite(values)]).astype(int)[:MOST_IN_LEGEND] if legend else ():
            name, colour = legend[code]
            caution = layer.label_cautions.get(name)
            remarks = "; ".join(filter(None, [layer.kin.get(name), caution.verdict if caution else None]))
            colours[shorten(name) + f" ({remarks})" * bool(remarks)] = colour
        if colours:
            keys.append(Key(f"Outlines: {layer.name}" if is_outline else layer.name, colours, is_outline))
    return keys + ([Key("Molecules", genes)] if (genes := molecule_colours(viewports)) else [])


def _draw_key(figure: Figure, key: Key, left: float, top: float) -> None:
    style: Any = {"linewidth": 1.6} if key.is_outline else {"linestyle": "", "marker": "o", "markersize": 5}
    figure.legend(
        [Line2D([], [], color=colour, **style) for colour in key.colours.values()],
        list(key.colours),
        title=key.title,
        loc="upper left",
        bbox_to_anchor=(left, top),
        ncols=key.shape(figure.get_figwidth())[0],
        alignment="left",
        frameon=False,
        fontsize=FONT_POINTS,
        title_fontproperties={"size": FONT_POINTS, "weight": "bold"},
        borderaxespad=0,
        borderpad=0.2,
        labelspacing=0.4,
        handlelength=1.2,
        handletextpad=0.5,
        columnspacing=1.2,
    )


def _frame(axes: Axes, viewport: Viewport, shape: float) -> None:
    """Fills the panel without stretching, with the window in the middle."""
    width = max(viewport.extent[0], viewport.extent[1] / shape)
    (x, y), half = (viewport.window[:2] + viewport.window[2:]) / 2, width * shape / 2
    axes.set(
        xlim=(x - width / 2, x + width / 2), ylim=(y + half, y - half) if viewport.section else (y - half, y + half)
    )
    axes.set_axis_off()


def _clip(axes: Axes, window: Array) -> Rectangle:
    return Rectangle(tuple(window[:2]), *(window[2:] - window[:2]), transform=axes.transData)


def _draw_image(axes: Axes, image: Image, window: Array, inches: float) -> None:
    size = np.array(image.pixels.shape[1::-1])
    (left, top), (right, bottom) = np.clip(
        [np.floor(window[:2] * image.scale), np.ceil(window[2:] * image.scale)], 0, size
    )
    if right > left and bottom > top:
        step = math.ceil(max(right - left, bottom - top) / min(LONGEST_IMAGE_SIDE, 900 * inches))
        pixels = np.asarray(image.pixels[int(top) : int(bottom), int(left) : int(right)])[::step, ::step]
        extent: Any = np.array([left, right, bottom, top]) / image.scale
        axes.imshow(pixels, extent=extent, aspect="auto")


def _draw_rows(
    axes: Axes,
    viewport: Viewport,
    layer: Layer,
    scale: Scale,
    chosen: Array | None,
    options: PlotOptions,
    is_vector: bool,
) -> None:
    values = layer.values[viewport.rows]
    if layer.legend is None:
        paint = colour_map(scale)
    else:
        colours = ListedColormap([*layer.legend.values()] or [MISSING] if layer.colours is None else layer.colours)
        paint = {"cmap": colours, "norm": Normalize(-0.5, colours.N - 0.5)}
    is_front = np.isfinite(values) if chosen is None else np.isfinite(values) & chosen[viewport.rows]
    has_shape = (
        np.array([len(shape) > 2 for shape in viewport.shapes]) if viewport.shapes else np.zeros(len(values), bool)
    )
    points_per_unit = 72 * axes.bbox.width / axes.figure.dpi / np.ptp(axes.get_xlim())
    # Spots have their true size where that is large enough to see. Cells leave room for an image or an outline.
    diameter = viewport.diameter * (0.8 if options.outline or (axes.images and not viewport.spot_diameter) else 1)
    if viewport.spot_diameter:
        diameter = max(viewport.spot_diameter, min(diameter, LEAST_SPOT_POINTS / points_per_unit))
    is_legible = axes.images and viewport.diameter * points_per_unit > LEAST_SPOT_POINTS
    diameter *= options.size or 1
    # Very small dots are enlarged, since gaps between them make the colours look pale.
    diameter = (
        diameter if options.size else max(diameter, min(1.6 * viewport.diameter, LEAST_DOT_POINTS / points_per_unit))
    )
    # Cells large enough to see into are only tinted, so that a stain or molecules show through.
    has_detail = (viewport.stain is not None and not viewport.spot_diameter) or viewport.molecules is not None
    is_tinted = has_detail and viewport.diameter * points_per_unit > LEAST_SPOT_POINTS
    rim = min(0.35, 0.06 * diameter * points_per_unit)
    # Without an image, rows that are not highlighted are drawn first, in grey.
    for rows in [is_front] if axes.images else [~is_front, is_front]:
        for part in filter(len, (np.flatnonzero(rows & ~has_shape), np.flatnonzero(rows & has_shape))):
            marks: Collection
            if viewport.shapes and has_shape[part[0]]:
                marks = PolyCollection([viewport.shapes[row] for row in part], edgecolors="white", linewidths=rim)
            else:
                place: Any = {"offsets": viewport.positions[part], "offset_transform": axes.transData}
                marks = EllipseCollection(diameter, diameter, 0, units="xy", **place)
                # A white rim separates a spot from the image.
                marks.set(edgecolor="white", linewidth=rim if is_legible else 0)
            marks.set(**(paint | {"array": values[part]} if rows is is_front else {"facecolor": FADED}))
            marks.set(alpha=options.opacity, rasterized=not is_vector)
            if layer.legend == {} and layer.colours is not None and axes.images:  # the cells alone
                marks.set(array=None, facecolor=INK if np.asarray(axes.images[0].get_array()).mean() > 127 else "white")
            if is_tinted:
                _tint(marks, options.opacity, 2 * rim)
            axes.add_collection(marks, autolim=False)


def _tint(marks: Collection, opacity: float | None, line: float) -> None:
    """Outlines in each row's own colour, around a faint fill."""
    marks.set_alpha(None)
    marks.update_scalarmappable()
    edges = np.array(marks.get_facecolor())
    fills = edges * [1, 1, 1, USUAL_TINT if opacity is None else opacity]
    marks.set(array=None, facecolor=fills, edgecolor=edges, linewidth=line)


def _say_blank(axes: Axes, layer: Layer) -> None:
    """It would otherwise look like a section in which nothing was found."""
    text = "Not measured" if layer.is_gene else "No values" if layer.legend is None else "No labels"
    plate = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    axes.figure.text(
        0.5, 0.5, text, ha="center", va="center", size=FONT_POINTS - 1, bbox=plate, transform=axes.transAxes
    )


def _borders(viewport: Viewport, layer: Layer) -> list[tuple[Array, str]]:
    legend = layer.legend or {}
    if layer.outlines is not None and viewport.section:
        rings = rings_of(layer.outlines, viewport.section.name)
        return [(ring, legend[label]) for label, _, ring in rings if label in legend]
    colours = list(legend.values())
    # Borders are traced from a sample: a panel cannot resolve more.
    kept = np.sort(np.random.default_rng(0).permutation(len(viewport.rows))[:MOST_OUTLINED])
    found = borders(viewport.positions[kept], np.nan_to_num(layer.values[viewport.rows[kept]], nan=-1).astype(int))
    return [(line, colours[code]) for code, lines in found.items() for line in lines]


def _draw_borders(axes: Axes, lines: list[tuple[Array, str]], width: float) -> None:
    """A white halo keeps a line visible over any colour."""
    paths, colours = zip(*lines, strict=True)
    for colour, scale in (("white", 2), (colours, 1)):
        drawn = LineCollection(paths, colors=colour, linewidths=scale * width, joinstyle="round", capstyle="round")
        axes.add_collection(drawn, autolim=False)


def _name_axes(axes: Axes, names: Sequence[str]) -> None:
    style: Any = {"transform": axes.transAxes, "fontsize": FONT_POINTS - 1, "color": INK}
    axes.figure.add_artist(Line2D([0, 0, 0.2], [0.2, 0, 0], color=INK, linewidth=0.7, transform=axes.transAxes))
    axes.figure.text(0, -0.012, names[0], va="top", **style)
    axes.figure.text(0.01, 0.03, names[1], rotation=90, **style)


def _draw_scale_bar(axes: Axes, viewport: Viewport, panel_inches: float) -> None:
    """Under the panel, so that it hides no tissue."""
    microns = viewport.section.microns_per_unit if viewport.section else None
    length = round_step(viewport.extent[0] * (microns or 1) / 7)
    unit = "units" if microns is None else "mm" if length >= 1000 else "µm"
    span = np.ptp(axes.get_xlim())
    start = max(axes.get_xlim()[0], viewport.window[0])
    end, level = start + length / (microns or 1), -0.4 * BAR_HEIGHT / panel_inches
    style: Any = {"transform": axes.get_xaxis_transform(), "color": INK}
    axes.figure.add_artist(Line2D([start, end], [level, level], linewidth=1.8, solid_capstyle="butt", **style))
    text = f"{number(length / 1000 if unit == 'mm' else length)} {unit}"
    axes.figure.text(end + 0.03 * span, level, text, va="center_baseline", fontsize=FONT_POINTS - 0.5, **style)
