"""Figures for papers. Matplotlib is loaded only when one is asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from littoral.plots.options import PlotOptions, listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from littoral.store.dataset import Originals
    from littoral.store.view import View


def figures(view: "View") -> "dict[str, Figure]":
    """Every chart of a result and of what it was made from, by title."""
    from littoral.plots.paper import charts_of

    return {title: figure(view, title) for title in charts_of(view)}


def figure(
    view: "View",
    names: str | Sequence[str] | None = None,
    originals: "Mapping[str, Originals] | None" = None,
    **options: Any,
) -> "Figure":
    """A chart by its title or source, or any genes, states, columns or labels. By default, the result's first chart.

    `originals` are the sections' own files, from which molecules and close-ups are read.
    """
    from littoral.plots.paper import make_figure

    return make_figure(view, listed(names), PlotOptions(**options), originals or {})
