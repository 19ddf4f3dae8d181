"""What a user's input stands for: an id, an --out folder, an export or plain data. It is stored if need be."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from littoral.contracts import ID_PATTERN
from littoral.errors import BadInputError, DamagedError, NotFoundError, explained
from littoral.exports.staging import clear_drafts
from littoral.input_files import holds_data, named_files
from littoral.readers import MarkerTable, ReadOptions, read_dataset, read_input
from littoral.readers.files import extension, is_r_file
from littoral.readers.molecules.unassigned import with_unassigned
from littoral.restore import Export, RestoredStep, open_export, restore
from littoral.restore.embeddings import own_embeddings
from littoral.result import Result
from littoral.run_record import RESULT_FILE, RunRecord, read_record
from littoral.store.model_file import read_model
from littoral.store.output import Output
from littoral.transport.transfer import Transfers
from littoral.v1.catalog_pb2 import Artifact, BeginUploadRequest, Origin
from littoral.v1.jobs import JOBS

log = logging.getLogger(__name__)
NO_OPTIONS = ReadOptions()
HELD_BY_RESULTS = ("data", "model", "markers", "gene_sets")
COUNT_FILES = (".h5ad", ".h5", ".gem", ".mtx")
TABLE_FILES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
OUTPUT_FILES = (".csv", ".html", ".safetensors")


def stored_id(source: object) -> str | None:
    """The id, if `source` is a result or an id."""
    if isinstance(source, Result):
        return source.id
    is_id = isinstance(source, str | os.PathLike) and re.fullmatch(ID_PATTERN, str(source))
    return str(source) if is_id and not Path(str(source)).exists() else None


def path_of(source: object) -> Path | None:
    if isinstance(source, str | os.PathLike) and os.path.exists(path := Path(source).expanduser()):  # noqa: PTH110
        return path.resolve()
    return None


def files_of(source: object) -> set[Path]:
    """The files and folders that an input is read from."""
    if isinstance(source, list | tuple):
        return {path for each in source for path in files_of(each)}
    paths = {*filter(None, [path_of(source.source if isinstance(source, MarkerTable) else source)])}
    paths |= {named.resolve() for path in paths for named in named_files(path)}
    return paths | {path / RESULT_FILE for path in paths if read_record(path) and not holds_data(path)}


def store(
    transfers: Transfers, reads: str, source: Any, options: ReadOptions = NO_OPTIONS, genes: Sequence[str] = ()
) -> Artifact:
    """`genes` are the data's, against which a table of markers is read."""
    if known := stored_id(source):
        if options != NO_OPTIONS:
            raise BadInputError("BAD_OPTION", "Options for reading apply to files, not to a stored result.")
        return transfers.describe(known)
    with explained():
        record = _record_in(source) if reads in HELD_BY_RESULTS else None
        artifact = _data_beside(transfers, record, options) if record and reads == "data" else None
        if artifact is None and reads in HELD_BY_RESULTS:
            artifact = result_in(transfers, source, options)
        return artifact or upload(transfers, reads, source, options, genes)


def store_reference(transfers: Transfers, source: Any, data: str = "") -> Artifact:
    """Labelled cells, or a table of mean profiles. `data` is the id of what it is a reference for."""
    try:
        return store(transfers, "data", source)
    except BadInputError as error:
        if error.reason == "STACKED_SECTIONS":
            return store(transfers, "data", source, ReadOptions(section_column="none"))
        if error.reason == "NO_COUNTS" and data and transfers.view(data).dataset.values == "intensities":
            return store(transfers, "data", source, ReadOptions(values="intensities"))
        path = path_of(source)
        if not _may_be_profiles(path or source, error):
            if " --" not in error.message:
                raise
            remedy = "Options for reading do not reach a reference: give them to `littoral upload`, and pass its id."
            raise BadInputError(error.reason, f"{error} {remedy}") from error
    from littoral.readers.profiles import read_profiles

    with explained():
        artifact = upload(transfers, "data", read_profiles(path or source))
    transfers.note_inputs(artifact.id, files_of(source))
    return artifact


def _may_be_profiles(source: Any, error: BadInputError) -> bool:
    if not isinstance(source, Path):
        return isinstance(source, pd.DataFrame)
    if is_r_file(source) and error.reason == "UNKNOWN_FORMAT":
        from littoral.readers.r_files import read_tables

        return bool(read_tables(source))
    is_no_sheet = error.reason == "MISSING_COLUMN" and extension(source) == ".xlsx"  # a workbook is first read as one
    return is_no_sheet or (error.reason == "UNKNOWN_FORMAT" and extension(source) in TABLE_FILES)


def result_in(transfers: Transfers, source: Any, options: ReadOptions = NO_OPTIONS) -> Artifact | None:
    """The result that an --out folder or an export holds, or None if `source` is neither."""
    record = _record_in(source)
    artifact = _stored_result(transfers, record) if record and options == NO_OPTIONS else None
    if artifact is None:
        if (export := _export_in(source, record)) is None:
            return None
        steps = restore(export, options)
        _announce(steps[0].output)
        artifact = _send_chain(steps, transfers.upload)
    transfers.note_inputs(artifact.id, {record.folder / RESULT_FILE} if record else files_of(source))
    return artifact


def upload(
    transfers: Transfers, reads: str, source: Any, options: ReadOptions = NO_OPTIONS, genes: Sequence[str] = ()
) -> Artifact:
    """Reads it as plain data, a table or a model file."""
    declaration, output = _read(reads, source, options, genes)
    _announce(output)
    artifact = transfers.upload(declaration, output, None)
    if output.dataset:
        transfers.originals[artifact.id] = {
            each.name: each.originals for each in output.dataset.sections if each.originals
        }
    transfers.note_inputs(artifact.id, files_of(source))
    return artifact


def identify(transfers: Transfers, source: Any) -> str:
    """The id under which it is stored, if it is. Nothing is sent."""
    if known := stored_id(source):
        return known
    record = _record_in(source)
    if record and not _is_edited(record):
        return record.result
    if export := _export_in(source, record):
        steps = restore(export, NO_OPTIONS)
        return _send_chain(steps, transfers.identify).id if steps[-1].is_edited else steps[-1].origin
    if isinstance(source, str | os.PathLike) and not path_of(source):
        return str(source)
    is_model = (path := path_of(source)) is not None and path.suffix == ".safetensors"
    return transfers.identify(*_read("model" if is_model else "data", source, NO_OPTIONS), None).id


def _read(
    reads: str, source: Any, options: ReadOptions, genes: Sequence[str] = ()
) -> tuple[BeginUploadRequest, Output]:
    with explained():
        if reads == "data":
            dataset = read_dataset(source, options)
            embeddings = own_embeddings(Export(source), len(dataset.rows), slice(None))
            return BeginUploadRequest(kind="dataset"), with_unassigned(Output(dataset=dataset, matrices=embeddings))
        if reads == "model":
            return BeginUploadRequest(kind="model"), Output(model=read_model(Path(source)))
        table = read_input(reads, source, genes)
        return BeginUploadRequest(kind=reads), Output(tables={reads: table}, notes=tuple(table.attrs.get("notes", ())))


def _announce(output: Output) -> None:
    for note in output.dataset.notes if output.dataset else output.notes:
        log.info("%s", note)


def _record_in(source: object) -> RunRecord | None:
    if (path := path_of(source)) is None or not path.is_dir():
        return None
    clear_drafts(path)
    return read_record(path)


def _is_edited(record: RunRecord) -> bool:
    is_checkable = RESULT_FILE in record.checksums and (record.folder / RESULT_FILE).exists()
    return is_checkable and not record.is_unchanged(RESULT_FILE)


def _stored_result(transfers: Transfers, record: RunRecord) -> Artifact | None:
    """The folder's result, if this store holds it whole and result.h5ad still says the same."""
    tables = [name for name in record.checksums if name.endswith(".csv") and (record.folder / name).exists()]
    if changed := [name for name in tables if not record.is_unchanged(name)]:
        log.warning(
            "Changes to %s are not read. To use them, give the file to add-columns, or edit %s.",
            ", ".join(changed),
            RESULT_FILE,
        )
    if not _is_edited(record):
        with suppress(NotFoundError, DamagedError):
            return transfers.describe(record.result, verify=True)
    return None


def _export_in(source: Any, record: RunRecord | None) -> Export | None:
    if record is None:
        folder = path_of(source)
        # An --out folder that has lost its record.
        others = (
            (each for each in folder.iterdir() if each.suffix not in OUTPUT_FILES) if folder and folder.is_dir() else ()
        )
        is_result = [each.name for each in others if not each.name.startswith(".")] == [RESULT_FILE]
        return open_export(folder / RESULT_FILE if folder and is_result else source)
    if export := open_export(record.folder / RESULT_FILE):
        return export
    raise NotFoundError(
        "RESULT_NOT_HERE",
        f"{record.folder / RESULT_FILE} is missing, is damaged, or does not hold a whole result, as those of 0.1.0 do "
        "not. Copy it again, use the store that the result was made in (LITTORAL_HOME or --address), or run "
        f"`littoral {record.command}` again.",
    )


def _data_beside(transfers: Transfers, record: RunRecord, options: ReadOptions) -> Artifact | None:
    """A folder of data that also served as --out stands for its result only while that is a result of these data."""
    folder, hint = record.folder, f"For the result of `littoral {record.command}`, give {record.folder / RESULT_FILE}."
    if not record.beside_data:
        for path in folder.iterdir():
            is_counts = Path(path.name.lower().removesuffix(".gz")).suffix in COUNT_FILES
            if is_counts and path.name not in record.files and not path.name.startswith("."):
                export = open_export(path)
                if export is None or export.data_id != record.data:
                    raise BadInputError(
                        "DATA_OR_RESULT",
                        f"{folder} holds both a result and {path.name}. {hint} For the data, give {path}.",
                    )
        return None
    if not holds_data(folder):
        return None
    try:
        data = upload(transfers, "data", folder, options)
    except BadInputError as error:
        raise BadInputError(error.reason, f"{error} {hint}") from error
    if data.id == record.data:
        return None
    log.warning("The result in %s is not of the data that it now holds, so only the data are read. %s", folder, hint)
    return data


def _send_chain(steps: list[RestoredStep], send: Callable[[BeginUploadRequest, Output, Any], Artifact]) -> Artifact:
    dataset, artifact = steps[0].output.dataset, Artifact()
    assert dataset
    for step in steps:
        origin = Origin(id=step.origin, edited=step.is_edited)
        declaration = BeginUploadRequest(
            kind=step.kind, origin=origin, source=artifact.id, code_version=step.code_version, device=step.device
        )
        if step.kind in JOBS:
            declaration.request.Pack(JOBS[step.kind].request(step.parameters))
        elif step.kind != "dataset":
            raise BadInputError("NEWER_FORMAT", f"This holds a result of {step.kind}. Upgrade Littoral to use it.")
        artifact = send(declaration, step.output, dataset.rows.index)
    return artifact
