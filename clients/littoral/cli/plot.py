"""Figures from the command line."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from littoral.cli.options import connected
from littoral.errors import BadInputError
from littoral.plots.options import SHAPES, PlotOptions
from littoral.readers.options import flag

if TYPE_CHECKING:
    from littoral.lab import Lab

FORMATS = ("pdf", "svg", "png", "tiff", "tif", "jpg", "jpeg", "eps")
OWNED_AS = "figure"


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> str | list[float] | None:
    try:
        return [float(part) for part in text.split(",")] if text and "," in text else text
    except ValueError:
        return text


def _names(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for each in given for name in each.split(",")] or None


def _palette(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> object:
    if given and all("=" in each for each in given):
        return dict(each.rsplit("=", 1) for each in given)
    colours = [colour.strip() for each in given for colour in each.split(",")]
    return colours[0] if len(colours) == 1 else colours or None


SETTINGS: dict[str, dict[str, Any]] = {
    "section": {"multiple": True},
    "molecules": {"multiple": True, "callback": _names},
    "highlight": {"multiple": True},
    "palette": {"multiple": True, "callback": _palette},
    "crop": {"callback": _numbers},
    "limits": {"callback": _numbers},
    "shape": {"type": click.Choice(SHAPES)},
    "columns": {"type": int},
    **{name: {"type": float} for name in ("opacity", "size", "width")},
}


def _option(field: dataclasses.Field[Any]) -> click.Option:
    settings, text = SETTINGS.get(field.name, {}), field.metadata["help"]
    if isinstance(field.default, bool):
        return click.Option([f"{flag(field.name)}/--no-{field.name}"], default=field.default, help=text)
    return click.Option([flag(field.name)], help=text + " May be repeated." * ("multiple" in settings), **settings)


@connected(
    click.Argument(["result"]),
    click.Argument(["names"], nargs=-1),
    click.Option(["--out"], required=True, metavar="PATH", help="A .pdf, .svg, .png or .tiff; with --all, a folder."),
    click.Option(["--all", "every_chart"], is_flag=True, help="Write every chart of the result, each to its own file."),
    click.Option(["--format"], type=click.Choice(FORMATS), help="Default: by suffix, or pdf with --all."),
    click.Option(["--dpi"], type=click.IntRange(30, 1200), default=300, show_default=True, help="Of what is pixels."),
    click.Option(
        ["--files", "originals"], metavar="PATH", help="The instrument's files, for molecules and sharp crops."
    ),
    *map(_option, dataclasses.fields(PlotOptions)),
)
def plot_command(
    lab: Lab,
    result: str,
    names: tuple[str, ...],
    out: str,
    every_chart: bool,
    format: str,
    dpi: int,
    originals: str | None,
    **options: Any,
) -> tuple[object, str]:
    """Draw genes, states, labels or a chart, as a figure for a paper.

    RESULT is data, an --out folder, an export or an id. NAMES are genes, states, columns or labels, or one chart's
    title. With none, the result's first chart is drawn.
    """
    from littoral.exports.names import NOT_IN_FILE_NAMES, storable
    from littoral.exports.ownership import check_target, published
    from littoral.plots.paper import charts_of
    from littoral.sources import files_of

    options = {name: None if value == () else value for name, value in options.items()}
    format = format or ("pdf" if every_chart else Path(out).suffix.lower().removeprefix("."))
    if format not in FORMATS:
        raise BadInputError("UNKNOWN_FORMAT", f"The name {out} does not give a format. End it in .pdf, .svg or .png.")
    if every_chart and (names or originals or PlotOptions(**options) != PlotOptions()):
        raise BadInputError("BAD_OPTION", "--all draws each chart as it is. Leave it out to give names or options.")
    if not every_chart and Path(out).is_dir():
        raise BadInputError("CANNOT_WRITE", f"{out} is a folder. Give a file's name, or --all.")
    check_target(out, OWNED_AS, inputs := files_of([result, originals]))
    drawn, files = lab.upload(result), [out]
    with published(out, OWNED_AS, inputs) as draft:
        if every_chart:
            draft.mkdir()
            titles = list(charts_of(drawn.view))
            files = [f"{name}.{format}" for name in storable(titles, NOT_IN_FILE_NAMES)]
            for title, file in zip(titles, files, strict=True):
                drawn.plot(title).savefig(draft / file, dpi=dpi)
        else:
            drawn.plot(names, files=originals, **options).savefig(draft, format=format, dpi=dpi)
    return {"path": out, "files": files}, f"Wrote {out}" + f": {', '.join(files)}" * every_chart
