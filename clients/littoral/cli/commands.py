"""The commands, and how their failures become exit codes. Nothing heavy is imported until a command runs."""

import json
import logging
import os
import sys
import traceback
from importlib import import_module

import click

from littoral import __version__
from littoral.cli import Terminated
from littoral.contracts import JobSpec
from littoral.errors import BadInputError, CancelledError, LittoralError, UnavailableError, from_system_error
from littoral.v1.jobs import JOBS

FIRST_COMMANDS = {
    "Start here": ["study", "inspect"],
    "One step at a time": ["check-quality", "deconvolve", "annotate", "zones", "compare-composition"],
    "Correct a result": ["rename-labels", "subset"],
    "Show and hand over": ["report", "plot", "export"],
}
JOB_HEADINGS = {
    "deconvolution": "Cell states in spots",
    "zones": "Cell types and zones",
    "preprocessing": "Quality, markers and simulation",
    "curation": "Curation",
    "analytics": "Analyses of a result",
}
# Each command's module and attribute, under its heading.
OTHER_COMMANDS = {
    "Files and stored data": {
        "inspect": "inspect.command",
        "knowledge": "knowledge.command",
        **{name: f"catalog.{name}_command" for name in ("upload", "list", "describe", "delete", "export", "report")},
        "plot": "plot.plot_command",
    },
    "Jobs": {name: f"jobs.{name}_command" for name in ("jobs", "wait", "cancel")},
    "Shared servers": {
        **{name: f"servers.{name}_command" for name in ("login", "logout", "project", "serve", "migrate")},
        "doctor": "doctor.doctor_command",
        "export-mar": "torchserve.export_mar_command",
    },
}
LOCATIONS = {name: place for commands in OTHER_COMMANDS.values() for name, place in commands.items()}
LOCATIONS["study"] = "study.command"
JOB_COMMANDS = {job.command: job for job in JOBS.values()}


def _group_of(job: JobSpec) -> str:
    return job.topic if job.topic == "curation" else job.served_by


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*JOB_COMMANDS, *LOCATIONS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in JOB_COMMANDS:
            from littoral.cli.analyses import command_for

            return command_for(JOB_COMMANDS[cmd_name])
        if cmd_name not in LOCATIONS:
            return None
        module, attribute = LOCATIONS[cmd_name].split(".")
        command: click.Command = getattr(import_module(f"littoral.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = {
            heading: [name for name, job in JOB_COMMANDS.items() if _group_of(job) == service]
            for service, heading in JOB_HEADINGS.items()
        }
        every = {"A whole study": ["study"]} | groups | {key: list(value) for key, value in OTHER_COMMANDS.items()}
        for heading, names in (every if ctx.meta.get("every_command") else FIRST_COMMANDS).items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            if not commands:
                continue
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str(150)) for name, command in commands.items()])
        if not ctx.meta.get("every_command"):
            formatter.write_paragraph()
            formatter.write_text(f"`littoral --help-all` lists all {len(self.list_commands(ctx))} commands.")


def _help_all(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        ctx.meta["every_command"] = True
        click.echo(ctx.get_help())
        ctx.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.option("--help-all", is_flag=True, expose_value=False, callback=_help_all, help="List every command and exit.")
@click.version_option(__version__, prog_name="littoral")
def littoral() -> None:
    """Find the cell states in spots, and the cell types and zones in single-cell sections.

    Exit codes: 0 done, 2 bad input, 71 out of memory or quota, 75 worth retrying, 77 not allowed, 130 cancelled,
    1 a fault in Littoral.
    """


def run() -> int:
    logging.getLogger("littoral").addHandler(logging.StreamHandler())
    logging.getLogger("littoral").setLevel(logging.INFO)
    try:
        return littoral.main(standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return _fail(BadInputError("USAGE", error.format_message()), is_shown=True)
    except (click.Abort, KeyboardInterrupt):
        return _fail(CancelledError("INTERRUPTED", "Interrupted. Run the same command to carry on."))
    except Terminated:
        return _fail(UnavailableError("TERMINATED", "Stopped by SIGTERM. Run the same command to carry on."))
    except Exception as error:
        if os.environ.get("LITTORAL_DEBUG"):
            traceback.print_exc()
        fault = f"Littoral failed through a fault of its own ({error!r}). LITTORAL_DEBUG=1 shows where."
        return _fail(from_system_error(error) or LittoralError("INTERNAL", fault))


def _fail(error: LittoralError, is_shown: bool = False) -> int:
    if not is_shown:
        click.echo(f"Error: {error}", err=True)
    if "--json" in sys.argv:
        facts = {"reason": error.reason, "message": error.message, "exit_code": error.exit_code}
        click.echo(json.dumps({"error": facts}))
    return error.exit_code
