"""`littoral study`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from littoral.cli.analyses import command_for
from littoral.cli.outputs import closing_words, run_record
from littoral.errors import explained
from littoral.study_plan import ROW_FILES, STUDY, TABLE_FILES

if TYPE_CHECKING:
    import pandas as pd

    from littoral.cli.out_folder import OutFolder
    from littoral.lab import Lab
    from littoral.study import Study


def _perform(lab: Lab, arguments: dict[str, Any], folder: OutFolder, dry_run: bool) -> tuple[object, str]:
    from littoral.exports.annotated import write_h5ad
    from littoral.input_files import holds_data
    from littoral.report.page import write_page
    from littoral.run_record import REPORT_FILE, RESULT_FILE, write_record
    from littoral.study import FITS, fit_options, rows_of

    options = {field.name: arguments[field.name] for field in STUDY.fields}
    if dry_run:
        rows = rows_of(options["source"].view, options["rows"])
        checked = lab.check(FITS[rows], source=options["source"], **fit_options(options))
        return {"rows": rows, "input_notes": checked["input_notes"]}, "The inputs are in order."
    study = lab.study(**options)
    with explained(), folder.draft() as draft:
        summary = study.summary()
        _write_tables(study, summary, draft)
        write_h5ad(study.view, draft / RESULT_FILE)
        if folder.report:
            write_page([study.view], draft / REPORT_FILE, skipped=study.skipped)
        record = run_record(study) | {
            "command": STUDY.command,
            "input_hashes": run_record(study.fit)["input_hashes"] | {"source": options["source"].id},
            "parameters": {each.name: options[each.name] for each in STUDY.fields if each.type != "reference"},
            "seed": options["seed"] or 0,
            "steps": study.steps.to_dict("records"),
            "beside_data": holds_data(folder.path),
        }
        record = write_record(draft, record)
    return record, closing_words(summary, study.notes, folder, record["files"])


def _write_tables(study: Study, summary: pd.DataFrame, folder: Path) -> None:
    """The few that most people want. `littoral export` writes every one."""
    import pandas as pd

    from littoral.exports import write_csv

    view = study.view
    steps = [step for step in view.steps if step.id in set(study.steps["result"]) and step.stored.added_columns]
    columns = {
        step.kind: pd.DataFrame({name: view.column(name) for name in step.stored.added_columns}) for step in steps
    }
    per_row = {name: columns[kind] for kind, name in ROW_FILES.items() if kind in columns}
    per_row["labels"] = pd.concat(columns.values(), axis=1)
    if "proportions" in study.fit.matrices:
        per_row["proportions"] = view.matrix("proportions")
    tables = {"summary": summary, "steps": study.steps}
    tables |= {name: view.table(name) for name in TABLE_FILES if name in view.table_names}
    for name, table in (tables | {name: rows.rename_axis("id") for name, rows in per_row.items()}).items():
        write_csv(table, folder / f"{name}.csv")


command = command_for(STUDY, _perform)
