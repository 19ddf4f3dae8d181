"""A heatmap along the genome, divided and labelled by chromosome, with arms and landmark genes."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from littoral.plots.chart_data import ChartData
from littoral.plots.colours import BLUE_TO_RED, INK, Scale
from littoral.plots.drawing import Axis, Boxes, Drawing, FigurePanel, Label, Mark, Path, heading, name_axis, text_width

MOST_ROWS, MOST_BINS = 60, 320
WIDTH, GENE_ROOM, GENE_SPACING = 820, 62, 12  # in pixels
# A log ratio's scale reaches at least this far, so that the noise of a flat genome stays pale.
LEAST_REACH = 0.1


def genome(data: ChartData) -> Drawing:
    chart = data.chart
    data.limit(chart.size or chart.y, MOST_ROWS)
    data.keep((data.table[chart.x].notna() & data.table[chart.group].notna()).to_numpy())
    if data.table.empty:
        return Drawing([])
    (chromosome, chromosomes), (row, rows) = data.places(chart.group), data.places(chart.y)
    windows, window = np.unique(np.c_[chromosome, data.places(chart.x)[0]], axis=0, return_inverse=True)
    edges = np.searchsorted(windows[:, 0], np.arange(len(chromosomes) + 1))
    window = window.ravel()
    # Windows narrower than a few pixels are averaged, but never across chromosomes.
    step = -(-len(windows) // MOST_BINS)
    left = window - (window - edges[chromosome]) % step
    means = pd.Series(data.numbers(chart.value)).groupby([row, chromosome, left]).mean()
    row, chromosome, left = (means.index.get_level_values(level).to_numpy() for level in range(3))
    values = means.to_numpy()
    finite = np.abs(values[np.isfinite(values)])
    reach = max(LEAST_REACH, float(np.quantile(finite, 0.99)) if finite.size else 0)
    scale = Scale(heading(chart.value), -reach, reach, BLUE_TO_RED, bool((finite > reach).any()))
    names = [name.removeprefix("chr") for name in chromosomes]
    bands = _first(data, chart.size, chart.y) if chart.size else rows
    tips = [
        f"{bands[y]}, chromosome {names[x]}: {value:.2f}" if np.isfinite(value) else ""
        for y, x, value in zip(row, chromosome, values, strict=True)
    ]
    right = np.minimum(left + step, edges[chromosome + 1])
    marks: list[Mark] = [Boxes(left, right, row - 0.5, row + 0.5, scale.colours(values), tips)]
    marks += [Path(np.full(2, edge), np.array([-0.5, len(rows) - 0.5]), INK, 0.5) for edge in edges]
    starts = [at for at, band in enumerate(bands) if not at or (chart.size and band != bands[at - 1])]
    marks += [Path(edges[[0, -1]], np.full(2, level - 0.5), INK, 0.5) for level in (*starts, len(rows))]
    by_window, row_height = data.table.groupby(window).first(), 24 if len(rows) < 12 else 10 if chart.size else 14
    if chart.low:
        arms = by_window[chart.low].to_numpy()
        centromeres = np.setdiff1d(np.flatnonzero(arms[1:] != arms[:-1]) + 1, edges)
        ends = np.array([-0.5, len(rows) - 0.5])
        marks += [
            Path(np.full(2, at), ends, INK, 0.4, f"{arms[at - 1]}, {arms[at]}", is_dashed=True) for at in centromeres
        ]
    genes = _gene_marks(by_window[chart.high].fillna("").astype(str), row_height) if chart.high else []
    top = GENE_ROOM / row_height * bool(genes)
    # Where names would touch, the longer chromosome keeps its own.
    named: dict[float, str] = {}
    for at in np.argsort(-np.diff(edges), kind="stable"):
        middle, per_pixel = float(edges[at] + edges[at + 1]) / 2, len(windows) / WIDTH
        needed = {place: (text_width([names[at] + name]) / 2 + 4) * per_pixel for place, name in named.items()}
        if all(abs(middle - place) >= room for place, room in needed.items()):
            named[middle] = names[at]
    ticks = dict(sorted(named.items()))
    down = name_axis(rows, chart.y, downwards=True)
    if chart.size:
        middles = {(first + last - 1) / 2: bands[first] for first, last in pairwise([*starts, len(rows)])}
        down = replace(down, label="", ticks=middles)
    axes = Axis(0, len(windows), heading(chart.group), ticks), replace(down, end=down.end - top)
    return Drawing([FigurePanel(*axes, WIDTH, (len(rows) + top) * row_height, marks + genes)], scale=scale)


def _first(data: ChartData, column: str, by: str) -> list[str]:
    return [str(name) for name in data.table[column].groupby(data.places(by)[0]).first()]


def _gene_marks(genes: pd.Series, row_height: float) -> list[Mark]:
    """Above the heatmap, each name moved right as far as it must to clear the last."""
    marks, place, per_pixel = list[Mark](), -np.inf, len(genes) / WIDTH
    for window, names in enumerate(genes):
        for name in names.split():
            place = max(window + 0.5, place + GENE_SPACING * per_pixel)
            marks.append(Path(np.array([window + 0.5, place]), -0.5 - np.array([0, 6]) / row_height, INK, 0.5))
            marks.append(Label(place, -0.5 - 8 / row_height, name, "left", angle=90))
    return marks
