"""Charts with numbers along an axis."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.plots.chart_data import ChartData
from littoral.plots.colours import INK, UNKNOWN, as_numbers, is_numeric
from littoral.plots.drawing import (
    Axis,
    Boxes,
    Drawing,
    FigurePanel,
    Label,
    Mark,
    Path,
    Points,
    name_axis,
    number_axis,
    shorten,
)
from littoral.store.dataset import Array

MOST_LABELS, MOST_BARS, MOST_LINES = 40, 120, 20
WIDTH, HEIGHT = 440, 290


def bars(data: ChartData) -> Drawing:
    chart = data.chart
    if is_numeric(data.table[chart.x]) and not chart.group and data.table[chart.x].nunique() > 15:
        return _histogram(data)
    places, thickness, axis, height = _rows(data)
    lengths = data.numbers(chart.y)
    group = chart.group or (chart.x if all(name in data.palette for name in data.table[chart.x]) else "")
    colours, legend = data.groups(group)
    ends = np.nan_to_num(lengths, posinf=0, neginf=0)
    left, right = np.minimum(ends, 0), np.maximum(ends, 0)
    boxes = Boxes(left, right, places - thickness / 2, places + thickness / 2, colours, [*data.tips()])
    panel = FigurePanel(number_axis(chart.y, left, right), axis, WIDTH - 80, height, [boxes])
    return Drawing([panel], {} if group == chart.x else legend)


def intervals(data: ChartData) -> Drawing:
    chart = data.chart
    places, _, axis, height = _rows(data)
    estimates, tips = data.numbers(chart.y), data.tips()
    low, high = (data.numbers(name) if name else estimates for name in (chart.low, chart.high))
    colours, legend = data.groups(chart.group)
    across = number_axis(chart.y, estimates, low, high, np.zeros(1))
    low, high = np.clip([low, high], across.start, across.end)
    marks: list[Mark] = [Path(np.zeros(2), np.array([axis.start, axis.end]), UNKNOWN, 1)]
    marks += [
        Path(np.array([low[row], high[row]]), places[[row, row]], colours[row], 2, tips[row])
        for row in np.flatnonzero(np.isfinite(low + high))
    ]
    marks.append(Points(estimates, places, np.full(len(places), 3.5), colours, [*tips]))
    return Drawing([FigurePanel(across, axis, WIDTH - 80, height, marks)], {} if chart.group == chart.x else legend)


def stacked(data: ChartData) -> Drawing:
    chart = data.chart
    data.limit(chart.x, 60)
    parts, part_names = data.places(chart.group)
    is_grey = np.array([colour == UNKNOWN for colour in data.palette.colours(part_names)] + [True])
    data.keep(np.lexsort((parts, is_grey[parts])))
    places, names = data.places(chart.x)
    shares = np.nan_to_num(data.numbers(chart.y), posinf=0, neginf=0)
    ends = pd.Series(shares).groupby(places).cumsum().to_numpy()
    colours, legend = data.groups(chart.group)
    boxes = Boxes(ends - shares, ends, places - 0.4, places + 0.4, colours, [*data.tips()])
    axes = number_axis(chart.y, ends, np.zeros(1), margin=0.001), name_axis(names, chart.x, downwards=True)
    height = len(names) * (24 if len(names) < 20 else 16)
    in_order = sorted(part_names, key=lambda name: legend[name] == UNKNOWN)
    return Drawing([FigurePanel(*axes, WIDTH, height, [boxes])], {name: legend[name] for name in in_order})


def lines(data: ChartData) -> Drawing:
    chart = data.chart
    if chart.group:
        data.limit(chart.group, MOST_LINES)
    (x, x_axis), y = along(data, chart.x), data.numbers(chart.y)
    low, high = (data.numbers(name) if name else y for name in (chart.low, chart.high))
    colours, legend = data.groups(chart.group)
    bands: list[Mark] = []
    curves: list[Mark] = []
    for name, rows in data.split(chart.group):
        rows = rows[np.isfinite(x[rows] + y[rows])]
        rows = rows[np.argsort(x[rows], kind="stable")]
        banded = rows[np.isfinite(low[rows] + high[rows])]
        if chart.low and len(banded):
            edge = np.r_[x[banded], x[banded[::-1]]], np.r_[low[banded], high[banded[::-1]]]
            bands.append(Path(*edge, colours[rows[0]], opacity=0.16))
        if len(rows):
            curves.append(Path(x[rows], y[rows], colours[rows[0]], 1.8, name))
    if len(x) <= 15 * max(1, len(legend)):
        curves.append(Points(x, y, np.full(len(x), 2.5), colours, [*data.tips()]))
    width = WIDTH * (2 if len(x) > WIDTH / 2 * max(1, len(legend)) else 1)
    levels = y if data.guides is None else as_numbers(data.guides["y"])
    panel = FigurePanel(x_axis, number_axis(chart.y, y, low, high, levels), width, HEIGHT, [*bands, *curves])
    return Drawing([with_guides(data, panel)], legend)


def survival(data: ChartData) -> Drawing:
    chart = data.chart
    times, levels, low, high = (data.numbers(name) for name in (chart.x, chart.y, chart.low, chart.high))
    (colours, legend), curves = data.groups(chart.group), data.places(chart.group)[0]
    axes = number_axis(chart.x, times, np.zeros(1)), number_axis(chart.y, np.arange(2.0))
    panels = []
    for title, members in data.split(chart.value):
        marks: list[Mark] = []
        for rows in (members[curves[members] == curve] for curve in np.unique(curves[members])):
            x, held, colour = times[rows].repeat(2)[1:], rows.repeat(2)[:-1], colours[rows[0]]
            ticks = rows[data.numbers("censored")[rows] > 0]
            marks.insert(0, Path(np.r_[x, x[::-1]], np.r_[low[held], high[held[::-1]]], colour, opacity=0.14))
            marks.append(Path(x, levels[held], colour, 1.6, str(data.table[chart.group].iloc[rows[0]])))
            marks += [Path(times[[row, row]], levels[row] + np.array([-0.02, 0.02]), colour, 1) for row in ticks]
        panels.append(FigurePanel(*axes, 190, 130, marks, shorten(title)))
    return Drawing(panels, legend)


def with_guides(data: ChartData, panel: FigurePanel) -> FigurePanel:
    """Adds a dashed, named line for each threshold or choice that the chart's guides hold."""
    if data.guides is None:
        return panel
    marks, (left, right), (bottom, top) = [*panel.marks], (panel.x.start, panel.x.end), (panel.y.start, panel.y.end)
    across, up = (right - left) / panel.width, (top - bottom) / panel.height
    for label, x, y in data.guides[["label", "x", "y"]].astype({"x": float, "y": float}).itertuples(index=False):
        if np.isfinite(x):
            marks.append(Path(np.full(2, x), np.array([bottom, top]), INK, 0.9, label, is_dashed=True))
            is_left = x < (left + right) / 2
            marks.append(
                Label(x + across * (4 if is_left else -4), bottom + 9 * up, label, "left" if is_left else "right")
            )
        else:
            marks.append(Path(np.array([left, right]), np.full(2, y), INK, 0.9, label, is_dashed=True))
            marks.append(Label(right, y + 8 * up, label, "right"))
    return replace(panel, marks=marks)


def along(data: ChartData, column: str, jitter: float = 0) -> tuple[Array, Axis]:
    if is_numeric(data.table[column]):
        return data.numbers(column), number_axis(column, data.numbers(column))
    places, names = data.places(column)
    spread = np.random.default_rng(0).uniform(-jitter, jitter, len(places))
    return np.where(places < 0, np.nan, places + spread), name_axis(names, column, every=len(names) // 60 + 1)


def _rows(data: ChartData) -> tuple[Array, Array, Axis, float]:
    """A row for each label, shared out among the table's rows that have it: places, thicknesses, axis and height."""
    label = data.chart.x
    data.limit(label, int(np.clip(MOST_BARS // data.table[label].value_counts().max(), 1, MOST_LABELS)))
    places, names = data.places(label)
    by_label = pd.Series(places).groupby(places)
    turn, sharers = by_label.cumcount().to_numpy(), by_label.transform("size").to_numpy()
    thickness = 0.76 / sharers
    height = len(names) * max(20 if len(names) < 20 else 15, 8 * int(sharers.max()) + 4)
    return places + (turn - (sharers - 1) / 2) * thickness, thickness, name_axis(names, label, downwards=True), height


def _histogram(data: ChartData) -> Drawing:
    chart = data.chart
    x, heights = data.numbers(chart.x), np.nan_to_num(data.numbers(chart.y), posinf=0, neginf=0)
    half = 0.45 * np.nanmin(np.diff(np.unique(x)))
    bottom, top = np.minimum(heights, 0), np.maximum(heights, 0)
    boxes = Boxes(x - half, x + half, bottom, top, data.groups("")[0], [*data.tips()])
    axes = number_axis(chart.x, x - half, x + half), number_axis(chart.y, bottom, top)
    return Drawing([FigurePanel(*axes, WIDTH, HEIGHT, [boxes])])
