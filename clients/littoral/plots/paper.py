"""From a name and options to a matplotlib figure, made without pyplot and leaving its settings alone."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import cycle

import matplotlib as mpl
import numpy as np
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure

from littoral.errors import BadInputError
from littoral.plots.charts import ALIKE, MAPS, draw, draw_table
from littoral.plots.colours import INK, UNKNOWN, Palette
from littoral.plots.drawing import Drawing
from littoral.plots.layers import Layer, Layers, only_labels, unknown_name
from littoral.plots.options import PlotOptions, listed
from littoral.plots.paper_maps import map_figure
from littoral.plots.paper_marks import STYLE, drawing_figure
from littoral.plots.summaries import summarise
from littoral.plots.underlays import underlay_notes, with_underlays
from littoral.plots.viewports import chosen_sections, viewports_of
from littoral.store.cautions import audit_verdicts, caution_tables, cautions_in
from littoral.store.dataset import Originals
from littoral.store.output import OUTLINES, Chart
from littoral.store.view import View

MOST_POINTS, MOST_NAMES = 200_000, 200
MAP_OPTIONS = [option.name for option in fields(PlotOptions) if option.name not in ("by", "kind")]
CHART_OPTIONS = ["kind", "palette", "title", "letters"]
SUMMARY_OPTIONS = ["by", "section", "normalise", "corrected", *CHART_OPTIONS]
PLAIN_GREY = 0.75
LONGEST_QUALITATIVE = 20  # a matplotlib colour map with more colours than this is a gradient


def charts_of(view: View) -> dict[str, Chart]:
    """Those that can be drawn, oldest first. A repeated title is numbered."""
    charts: dict[str, Chart] = {}
    for chart in (chart for step in view.steps for chart in step.stored.charts):
        title, copy = chart.title, 1
        while title in charts:
            copy += 1
            title = f"{chart.title} ({copy})"
        if chart.kind not in MAPS or view.dataset.positions is not None:
            charts[title] = chart
    return charts


def make_figure(view: View, names: Sequence[str], options: PlotOptions, originals: Mapping[str, Originals]) -> Figure:
    if len(names) > MOST_NAMES:
        raise BadInputError("BAD_OPTION", f"A figure takes at most {MOST_NAMES} names, and {len(names):,} were given.")
    cautions = cautions_in([*caution_tables(view.steps), *audit_verdicts(view)]) if options.cautions else None
    layers = Layers(view, Palette([view]), cautions)
    with mpl.rc_context(STYLE):
        if not names and _shows_tissue(view, options):
            options.allow_only(MAP_OPTIONS, "A map")
            plain = Layer("", np.zeros(len(view.ids), np.float32), {}, colours=np.full((1, 3), PLAIN_GREY))
            return _map(layers, [plain], options.title or "", options, originals)
        chart = _chart_named(view, names, options)
        title = options.title if options.title is not None else chart.title if chart else ""
        if chart and chart.kind == "scatter" and chart.source in view.matrix_names:
            options = replace(options, embedding=chart.source)
            names = [chart.value or chart.group or "section"]
        elif chart and chart.kind in MAPS:
            names = [chart.source]
            if chart.source.startswith("structure") and f"structure{OUTLINES}" in view.table_names:
                options = replace(options, outline=options.outline or "structure")
            options = replace(options, shape=options.shape or "tiles") if chart.kind == "voronoi" else options
        elif chart:
            return drawing_figure(title, _chart(view, chart, layers.palette, options), options.letters)
        shown = layers.named(names, options.normalise, list(charts_of(view)), options.corrected)
        if options.by:
            return drawing_figure(title, _summary(layers, shown, options.by, options), options.letters)
        options.allow_only(MAP_OPTIONS, "A map")
        return _map(layers, shown, title, options, originals)


def _shows_tissue(view: View, options: PlotOptions) -> bool:
    """With no name, the cells alone are drawn if what is under or over them is asked for, or is all that there is."""
    has_stains = view.has_dataset and any(section.stains for section in view.dataset.sections)
    return bool(options.molecules or options.stains or (has_stains and not charts_of(view)))


def _chart_named(view: View, names: Sequence[str], options: PlotOptions) -> Chart | None:
    """By its title, or the newest that draws this source. With no name, the newest result's first."""
    charts, by_step = charts_of(view), [step.stored.charts for step in reversed(view.steps)]
    newest_first = [chart for own in by_step for chart in own if chart in charts.values()]
    if not names:
        # A curation step's charts are listed under the analysis that it amended.
        own = [(chart.kind, chart.source) for chart in view.history[-1].stored.charts[:1]]
        newest_first.sort(key=lambda chart: (chart.kind, chart.source) not in own)
    if not names and not newest_first:
        raise BadInputError("NO_CHART", "This result has no chart of its own. Name a gene or a column to map.")
    if len(names) != 1:
        return None if names else newest_first[0]
    of_source = (chart for chart in newest_first if chart.source == names[0] and not options.by)
    return charts.get(names[0]) or next(of_source, None)


def _chart(view: View, chart: Chart, palette: Palette, options: PlotOptions) -> Drawing:
    options.allow_only(CHART_OPTIONS, f"The chart {chart.title!r}")
    kinds = next((kinds for kinds in ALIKE if chart.kind in kinds and chart.x), (chart.kind,))
    if options.kind not in (None, *kinds):
        raise BadInputError("BAD_OPTION", f"{chart.title!r} can be drawn as: {', '.join(kinds)}.")
    chart = replace(chart, kind=options.kind or chart.kind)  # type: ignore[arg-type]
    drawing = draw(view, chart, palette, MOST_POINTS)
    return draw(view, chart, palette, MOST_POINTS) if _recolour(palette, [drawing.legend], options) else drawing


def _summary(layers: Layers, shown: Sequence[Layer], by: str, options: PlotOptions) -> Drawing:
    options.allow_only(SUMMARY_OPTIONS, "A summary by a labelling")
    rows = np.flatnonzero(np.isin(layers.view.section_codes, chosen_sections(layers.view, options)))
    groups = layers.labelling(by)
    chart, table = summarise(layers.view, shown, groups, rows, options.kind)
    drawing = draw_table(chart, table, layers.palette, MOST_POINTS)
    if _recolour(layers.palette, [drawing.legend or groups.legend or {}], options):
        drawing = draw_table(chart, table, layers.palette, MOST_POINTS)
    return replace(drawing, note=f"{chart.caption} {drawing.note}".strip())


def _map(
    layers: Layers, shown: Sequence[Layer], title: str, options: PlotOptions, originals: Mapping[str, Originals]
) -> Figure:
    outlined = layers.labelling(options.outline) if options.outline else None
    if outlined and (named := [name for name, colour in (outlined.legend or {}).items() if colour != UNKNOWN]):
        outlined = only_labels(outlined, named)  # unknown rows get no outline
    labelled = [layer for layer in shown if layer.legend is not None]
    is_gradient = not labelled and not isinstance(options.palette, Mapping)
    if not is_gradient:
        labelled += [outlined] if outlined and isinstance(options.palette, Mapping) else []
        _recolour(layers.palette, [layer.legend or {} for layer in labelled], options)

    def recoloured(layer: Layer) -> Layer:
        return layer if layer.legend is None else replace(layer, legend=layers.palette.mapping(layer.legend))

    shown, outlined = [recoloured(layer) for layer in shown], outlined and recoloured(outlined)
    is_plain = outlined and (len(outlined.legend or ()) == 1 or outlined.outlines is not None)
    if outlined and is_plain and not isinstance(options.palette, Mapping):
        outlined = replace(outlined, legend=dict.fromkeys(outlined.legend or (), INK))
    highlighted = layers.rows_labelled(listed(options.highlight), shown) if options.highlight else None
    stops = _colours(options.palette, 0) if is_gradient and options.palette else None
    viewports = with_underlays(layers.view, viewports_of(layers, shown, options), originals, options)
    # Measured genes are as they are, however poor a fit.
    cautions = [] if all(layer.is_gene for layer in shown) else layers.whole_cautions
    notes = [
        f"{each.verdict.capitalize()} {each.kind.replace('_', ' ')}: {'; '.join(each.reasons)}." for each in cautions
    ]
    return map_figure(
        title, viewports, shown, outlined, highlighted, stops, options, [*underlay_notes(viewports), *notes]
    )


def _recolour(palette: Palette, legends: Sequence[Mapping[str, str]], options: PlotOptions) -> bool:
    """Gives these legends' names the user's colours, and says whether there are any."""
    names = list(dict.fromkeys(name for legend in legends for name in legend))
    if not options.palette:
        return False
    if not isinstance(options.palette, Mapping):
        palette.recolour(dict(zip(names, cycle(_colours(options.palette, len(names))))))
        return True
    for name in options.palette:
        if str(name) not in names and str(name) not in palette:
            raise unknown_name("label to colour", str(name), names)
    palette.recolour(dict(zip(map(str, options.palette), _colours(list(options.palette.values()), 0), strict=True)))
    return True


def _colours(palette: str | Sequence[str] | Mapping[str, str], count: int) -> list[str]:
    """`count` colours for labels or, if it is 0, the stops of a gradient."""
    if isinstance(palette, str) and palette in mpl.colormaps:
        colours = mpl.colormaps[palette]
        places = np.arange(colours.N) if colours.N <= LONGEST_QUALITATIVE else np.linspace(0, 1, count or 33)
        return [to_hex(colour) for colour in colours(places)]
    given = [palette] if isinstance(palette, str) else list(palette)
    if unknown := [colour for colour in given if not is_color_like(colour)]:
        raise unknown_name("colour or colour map", str(unknown[0]), [*mpl.colormaps, *mpl.colors.CSS4_COLORS])
    return [to_hex(colour) for colour in given]
