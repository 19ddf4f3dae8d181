"""The options that commands share."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from littoral.cli import stop_if_asked
from littoral.errors import BadInputError
from littoral.readers.options import MarkerTable, ReadOptions, flag

if TYPE_CHECKING:
    from littoral.lab import Lab

READ_OPTIONS = [option.name for option in dataclasses.fields(ReadOptions)]
MARKER_OPTIONS = {f"marker_{option.name}": option for option in dataclasses.fields(MarkerTable)[1:]}


def read_options() -> list[click.Option]:
    options = []
    for option in dataclasses.fields(ReadOptions):
        kind = get_args(option.type)[0]
        shape: dict[str, Any] = {"is_flag": True} if kind is bool else {"type": kind}
        options.append(click.Option([flag(option.name)], default=None, help=option.metadata["help"], **shape))
    return options


def marker_options() -> list[click.Option]:
    return [click.Option([flag(name)], help=option.metadata["help"]) for name, option in MARKER_OPTIONS.items()]


def marker_table(source: str | None, arguments: dict[str, Any]) -> MarkerTable | str | None:
    asked = {option.name: arguments[name] for name, option in MARKER_OPTIONS.items() if arguments[name]}
    if asked and source is None:
        raise BadInputError("BAD_OPTION", "The --marker options describe a table of markers or gene sets. Give one.")
    return MarkerTable(source, **asked) if asked else source


def _load_parameters(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    import yaml

    try:
        # Every value stays text for click to convert, so that a state named "no" or "010" keeps its name.
        given = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise BadInputError("BAD_PARAMETERS", f"{path} is not YAML or JSON: {error}") from error
    if not isinstance(given, dict):
        raise BadInputError("BAD_PARAMETERS", f"{path} must hold `option: value` lines.")
    known = {spelling.lstrip("-"): each for each in context.command.params for spelling in each.opts}
    context.default_map = {}
    for key, value in given.items():
        if (option := known.get(key.replace("_", "-"))) is None:
            raise BadInputError("BAD_PARAMETERS", f"{path} names {key!r}. The options are: {', '.join(known)}.")
        if isinstance(value, dict):
            value = [f"{name}={text}" for name, text in value.items()]
        if value not in ("", "null", "~"):
            is_many = option.multiple or option.nargs == -1
            context.default_map[str(option.name)] = [value] if is_many and isinstance(value, str) else value


def common_options() -> list[click.Option]:
    return [
        click.Option(
            ["--params"],
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            is_eager=True,
            expose_value=False,
            callback=_load_parameters,
            help="A YAML or JSON file of this command's options. The command line wins.",
        ),
        click.Option(
            ["--json", "as_json"], is_flag=True, help="Print the outcome as JSON. Logs stay on standard error."
        ),
        click.Option(["--address"], help="A server's HOST:PORT. Default: LITTORAL_ADDRESS, or no server."),
        click.Option(["--project"], help="Default: LITTORAL_PROJECT, or `default`."),
    ]


def connected(*extra: click.Parameter) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a command of `function(lab, **options)`, which returns its outcome as data and as text."""

    def decorate(function: Callable[..., tuple[object, str]]) -> click.Command:
        def run(address: str | None, project: str | None, as_json: bool, **options: Any) -> None:
            with open_lab(address, project) as lab:
                stop_if_asked()
                data, text = function(lab, **options)
            if as_json or text:
                click.echo(json.dumps(data, default=str) if as_json else text)

        name = function.__name__.removesuffix("_command").replace("_", "-")
        return click.Command(name, callback=run, params=[*extra, *common_options()], help=function.__doc__)

    return decorate


def open_lab(address: str | None, project: str | None) -> Lab:
    from littoral.lab import connect

    return connect(address, project=project)


def as_table(rows: list[dict[str, Any]], columns: list[str]) -> tuple[object, str]:
    cells = [columns, *([str(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return rows, "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
