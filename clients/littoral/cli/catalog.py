"""Commands on stored data and results."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from littoral.cli.options import as_table, connected, read_options
from littoral.exports.formats import FORMATS, choose_format

if TYPE_CHECKING:
    from littoral.lab import Lab

RESULT = click.Argument(["result"])
OUT_FILE = click.Option(["--out"], required=True, metavar="PATH", help="Where to write it.")


@connected(click.Argument(["input"]), *read_options())
def upload_command(lab: Lab, input: str, **options: Any) -> tuple[object, str]:
    """Store data once, and print the id that other commands take in its place."""
    data = lab.upload(input, **options)
    return data.describe() | {"input_notes": data.input_notes}, data.id


@connected()
def list_command(lab: Lab) -> tuple[object, str]:
    """List the project's data and results, and any that are unfinished or damaged."""
    listed = [each.describe() for each in lab.list(unusable=True)]
    return as_table(listed, ["id", "kind", "state", "created", "rows", "size_bytes"])


@connected(RESULT)
def describe_command(lab: Lab, result: str) -> tuple[object, str]:
    """Show the lineage, parameters and size of RESULT: an id, an --out folder or an export."""
    described = lab.get(result).describe()
    return described, json.dumps(described, indent=2)


@connected(RESULT, click.Option(["--with-results"], is_flag=True, help="Also erase every result that depends on it."))
def delete_command(lab: Lab, result: str, with_results: bool) -> tuple[object, str]:
    """Erase stored data or a result for good.

    RESULT is an id, an --out folder, an export, or data that was uploaded. Files outside the store are not touched.
    """
    erased = lab.delete(result, with_results=with_results)
    return {"erased": erased}, "\n".join(f"Erased {each}" for each in erased)


@connected(
    RESULT,
    OUT_FILE,
    click.Option(["--format"], type=click.Choice([*FORMATS, "model"]), help="Default: by suffix."),
    click.Option(
        ["--label"],
        help="For a viewer: the one labelling to write. Default: all that fit. For a model: a column to learn.",
    ),
)
def export_command(lab: Lab, result: str, out: str, format: str | None, label: str | None) -> tuple[object, str]:
    """Write a result for another program, or its frozen model as one .safetensors file."""
    from littoral.exports.ownership import check_target
    from littoral.sources import files_of

    is_model = format == "model" or (not format and out.endswith(".safetensors"))
    check_target(out, "model" if is_model else choose_format(Path(out), format), files_of(result))
    if is_model:
        (lab.upload(result) if label else lab.get(result)).export_model(out, label=label)
    else:
        lab.upload(result).export(out, format, label=label)
    return {"path": out}, f"Wrote {out}"


@connected(
    click.Argument(["results"], nargs=-1, required=True),
    OUT_FILE,
    click.Option(["--gene", "genes"], multiple=True, metavar="NAME", help="Map this gene too. May be repeated."),
    click.Option(
        ["--column", "columns"],
        multiple=True,
        metavar="NAME",
        help="Show this column, though it may be clinical. May be repeated.",
    ),
)
def report_command(
    lab: Lab, results: tuple[str, ...], out: str, genes: tuple[str, ...], columns: tuple[str, ...]
) -> tuple[object, str]:
    """Write one offline page about one or more results."""
    from littoral.exports.ownership import check_target

    check_target(out, "report")
    lab.report([lab.get(result) for result in results], out, genes=genes, columns=columns)
    return {"path": out}, f"Wrote {out}"
