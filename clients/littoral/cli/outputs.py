"""What a command leaves in its --out folder."""

from __future__ import annotations

import logging
import platform
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from littoral import __version__
from littoral.cli.options import as_table
from littoral.errors import BadInputError, DamagedError, NotFoundError, explained
from littoral.v1.jobs import JOBS

if TYPE_CHECKING:
    import pandas as pd

    from littoral.cli.out_folder import OutFolder
    from littoral.lab import Lab
    from littoral.result import Result

log = logging.getLogger(__name__)
LIBRARIES = ("numpy", "pandas", "scipy", "torch", "zarr")
SUMMARISED = ("deconvolve", "annotate", "validate")
MOST_NOTES, MOST_STATES, MOST_FILES = 3, 30, 7
FIRST_FILES = ("report.html", "summary.csv", "proportions.csv", "cell_types.csv", "zones.csv", "result.h5ad")


def output_options() -> list[click.Parameter]:
    return [
        click.Option(["--out"], required=True, metavar="DIR", help="The folder to write."),
        click.Option(["--report/--no-report"], default=True, help="Write report.html."),
    ]


def write_outputs(lab: Lab, result: Result, folder: OutFolder) -> tuple[dict[str, Any], str]:
    """The analyses that a report adds appear in the report alone."""
    from littoral.exports.annotated import write_h5ad
    from littoral.input_files import holds_data
    from littoral.report.page import write_page
    from littoral.report.summary import worst_first
    from littoral.run_record import MODEL_FILE, REPORT_FILE, RESULT_FILE, write_record

    view = result.view
    notes = worst_first(view, view.history[-1:])
    reported = _with_default_analyses(lab, result).view if folder.report else None
    with explained(), folder.draft() as draft:
        # The counts are most of the writing, and the tables can be formatted meanwhile.
        with ThreadPoolExecutor(1) as pool:
            tables = pool.submit(_write_tables, result, draft)
            write_h5ad(view, draft / RESULT_FILE)
            tables.result()
        if view.steps[-1].stored.has_model:
            (draft / MODEL_FILE).write_bytes(result._model_file())
        if reported:
            write_page([reported], draft / REPORT_FILE)
        folder.give_way(draft)
        record = write_record(draft, run_record(result) | {"notes": notes, "beside_data": holds_data(folder.path)})
    states = result.summary() if result.kind in SUMMARISED else None
    return record, closing_words(states, notes, folder, record["files"])


def closing_words(states: pd.DataFrame | None, notes: Sequence[str], folder: OutFolder, files: Sequence[str]) -> str:
    """Logs the states and the worst notes, and returns what was written."""
    if states is not None:
        shown = states[:MOST_STATES].assign(share=states["share"].map("{:.1%}".format)).astype(object).fillna("-")
        more = f"\nand {len(states) - MOST_STATES} rarer" * (len(states) > MOST_STATES)
        log.info("\n%s%s\n", as_table(shown.to_dict("records"), list(states.columns[:-1]))[1], more)
    for note in notes[:MOST_NOTES]:
        log.info("Note: %s", note)
    if (rest := len(notes) - MOST_NOTES) > 0:
        place = folder.path / ("report.html" if folder.report else "run.json")
        log.info("%s in %s.", "1 more note is" if rest == 1 else f"{rest} more notes are", place)
    named = files if len(files) <= MOST_FILES else [name for name in FIRST_FILES if name in files]
    others = f" and {len(files) - len(named)} more files" * (len(named) < len(files))
    return f"Wrote {folder.path}: {', '.join(named)}{others}"


def _with_default_analyses(lab: Lab, result: Result) -> Result:
    seed = result.describe()["parameters"].get("seed")
    for name in JOBS[result.kind].report_adds:
        try:
            result = lab.submit._for_report(name, **{JOBS[name].fields[0].name: result}, seed=seed).wait()
        except (DamagedError, NotFoundError):
            raise
        except BadInputError as error:
            log.warning("The report leaves out `%s`: %s", JOBS[name].command, error)
    return result


def _write_tables(result: Result, folder: Path) -> None:
    from littoral.exports import write_csv
    from littoral.exports.annotated import COORDINATES
    from littoral.store.output import SOURCES
    from littoral.store.selection import OMITTED

    job, stored = JOBS[result.kind], result.view.history[-1].stored
    per_row = {name: result[name] for name in stored.matrix_names if not name.endswith(COORDINATES) and name != SOURCES}
    if stored.added_columns:
        name = job.rows_file or job.command.replace("-", "_")
        is_taken = name in (*per_row, *stored.table_names)
        per_row[f"{name}_by_row" if is_taken else name] = result.columns[stored.added_columns]
    of_data = {name: result.view.table(name) for name in result.view.steps[0].stored.table_names}
    for name, table in (of_data | result.tables).items():
        if name != OMITTED:
            write_csv(table, folder / f"{Path(name).name}.csv")
    for name, table in per_row.items():
        write_csv(table.rename_axis("id"), folder / f"{Path(name).name}.csv")


def run_record(result: Result) -> dict[str, Any]:
    from littoral.exports.provenance import lineage

    described = result.describe()
    references = [field.name for field in JOBS[result.kind].fields if field.type == "reference"]
    loaded = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    return {
        "littoral_result": result.id,
        "command": JOBS[result.kind].command,
        "job": result.id,
        "created": described["created"],
        "input_hashes": {name: value for name, value in result.view.steps[-1].parameters.items() if name in references},
        "parameters": {name: value for name, value in described["parameters"].items() if name not in references},
        "seed": described["parameters"].get("seed"),
        "device": described["device"],
        "versions": {
            "littoral": __version__,
            "code": described["code_version"],
            "python": platform.python_version(),
            **loaded,
        },
        "facts": {name: None if value != value else value for name, value in result.facts.items()},
        "notes": result.notes,
        "input_notes": result.input_notes,
        "lineage": [
            {key: value for key, value in step.items() if key not in ("code_version", "facts", "notes")}
            for step in lineage(result.view)
        ],
    }
