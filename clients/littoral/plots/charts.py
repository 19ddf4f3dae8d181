"""From an analysis's `Chart` to what is drawn."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from littoral.plots import distributions, flows, genome, grids, rings, scatters, series
from littoral.plots.chart_data import ChartData
from littoral.plots.colours import Palette
from littoral.plots.drawing import Drawing
from littoral.store.output import GUIDES, Chart
from littoral.store.view import View

MAPS = ("map", "voronoi")
KINDS: dict[str, Callable[[ChartData], Drawing]] = {
    "heatmap": grids.heatmap,
    "dots": grids.dots,
    "genome": genome.genome,
    "bars": series.bars,
    "stacked": series.stacked,
    "lines": series.lines,
    "survival": series.survival,
    "intervals": series.intervals,
    "scatter": scatters.scatter,
    "tree": scatters.tree,
    "volcano": scatters.volcano,
    "points": distributions.points,
    "violins": distributions.violins,
    "network": rings.network,
    "chord": rings.chord,
    "sankey": flows.sankey,
}
# Kinds that read a chart's fields alike, so that one can be drawn as another.
ALIKE = (("heatmap", "dots"), ("network", "chord", "sankey"), ("points", "violins"), ("bars", "intervals"))


def draw(view: View, chart: Chart, palette: Palette, most_points: int) -> Drawing:
    """Any chart but a map."""
    if chart.source in view.table_names:
        table = view.table(chart.source)
    else:
        table = view.matrix(chart.source).reset_index(drop=True)
        chart = replace(chart, x=chart.x or table.columns[0], y=chart.y or table.columns[min(1, table.shape[1] - 1)])
        for name in {chart.value, chart.group} - {"", *table}:
            table[name] = view.column(name).array
    guides = view.table(chart.source + GUIDES) if chart.source + GUIDES in view.table_names else None
    return draw_table(chart, table, palette, most_points, guides)


def draw_table(
    chart: Chart, table: pd.DataFrame, palette: Palette, most_points: int, guides: pd.DataFrame | None = None
) -> Drawing:
    if not all(table[name].notna().any() for name in (chart.x, chart.y) if name in table) or table.empty:
        return Drawing([], note="There is nothing to draw.")
    data = ChartData(chart, table, palette, most_points, guides)
    drawing = KINDS[chart.kind](data)
    return replace(drawing, note=" ".join(data.notes))
