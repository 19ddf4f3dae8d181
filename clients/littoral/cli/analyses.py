"""One command for each job in the protos."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from littoral.cli.options import READ_OPTIONS, connected, marker_options, marker_table, read_options
from littoral.cli.outputs import output_options, write_outputs
from littoral.contracts import FieldSpec, JobSpec
from littoral.readers import MARKER_KINDS
from littoral.readers.options import flag

if TYPE_CHECKING:
    from littoral.cli.out_folder import OutFolder
    from littoral.lab import Lab

log = logging.getLogger(__name__)
TYPES = {"int": click.INT, "float": click.FLOAT}
METAVARS = {"reference": "FILE", "mapping": "NAME=VALUE"}


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write each as NAME=VALUE, or as OLD=NEW for new names")
    return dict(pair.split("=", 1) for pair in given) or None


def _option(field: FieldSpec) -> click.Option:
    is_many = field.repeated or field.type == "mapping"
    names = f"{flag(field.name)}/--no-{flag(field.name)[2:]}" if field.type == "bool" else flag(field.name)
    settings: dict[str, Any] = {} if field.required or is_many else {"default": field.default}
    if field.type != "bool":
        settings["type"] = click.Choice(field.choices) if field.choices else TYPES.get(field.type, click.STRING)
    return click.Option(
        [names],
        multiple=is_many,
        required=field.must_be_given,
        show_default=True,
        metavar=METAVARS.get(field.type),
        callback=_pairs if field.type == "mapping" else None,
        help=field.doc + (" May be given more than once." if is_many else ""),
        **settings,
    )


def _input_files(job: JobSpec, arguments: dict[str, Any]) -> set[Path]:
    from littoral.sources import files_of

    names = [
        "input",
        "image",
        "alignment",
        "nuclei",
        *(field.name for field in job.fields if field.type == "reference"),
    ]
    given = (value if isinstance(value := arguments.get(name), tuple) else [value] for name in names)
    return {path for values in given for value in values for path in files_of(value)}


def _run_job(lab: Lab, arguments: dict[str, Any], folder: OutFolder, dry_run: bool) -> tuple[object, str]:
    if dry_run:
        return lab.check(folder.job.name, **arguments), "The inputs are in order."
    submitted = lab.submit._call(folder.job.name, **arguments)
    log.info("Job %s", submitted.id)
    return write_outputs(lab, submitted.wait(), folder)


def command_for(job: JobSpec, perform: Callable[..., tuple[object, str]] = _run_job) -> click.Command:
    source = job.source_field
    parameters: list[click.Parameter] = [_option(field) for field in job.fields if field is not source]
    markers = next((field.name for field in job.fields if field.reads in MARKER_KINDS), None)
    parameters += [*(marker_options() if markers else ()), *output_options()]
    parameters.append(click.Option(["--dry-run"], is_flag=True, help="Read and check the inputs, and run nothing."))
    described = job.doc
    if source:
        parameters = [click.Argument(["input"], required=source.required), *parameters, *read_options()]
        described += f"\n\nINPUT: {source.doc} Give a file or folder of data, an --out folder, an export or an id."
    if "seed" not in (field.name for field in job.fields):
        parameters.append(click.Option(["--seed"], type=int, hidden=True, expose_value=False))

    def run(lab: Lab, out: str, report: bool, dry_run: bool, **options: Any) -> tuple[object, str]:
        from littoral.cli.out_folder import OutFolder
        from littoral.input_files import holds_data
        from littoral.inputs import require_unedited
        from littoral.readers import ReadOptions, read_dataset
        from littoral.sources import path_of

        arguments = {name: None if value == () else value for name, value in options.items()}
        folder = OutFolder(Path(out).resolve(), job, report, _input_files(job, arguments))
        folder.check()
        if markers:
            arguments[markers] = marker_table(arguments[markers], arguments)
        reading = {name: arguments.get(name) for name in READ_OPTIONS}
        if source and arguments["input"] is None:
            ReadOptions(**reading).refuse_all_but("An INPUT that is not given")
        elif source:
            given = arguments["input"]
            if path_of(given) == folder.path and holds_data(folder.path):
                # The result beside the data is the one that this run replaces.
                given, reading = read_dataset(given, ReadOptions(**reading)), {}
            require_unedited(job, given)
            arguments[source.name] = lab.upload(given, **reading)
        return perform(lab, arguments, folder, dry_run)

    run.__name__, run.__doc__ = job.command, described
    return connected(*parameters)(run)
