"""Turn what a user passes into a request, uploading whatever is not yet a reference."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from littoral import knowledge, sources
from littoral.contracts import KEPT_TABLES, FieldSpec, JobSpec
from littoral.errors import BadInputError, DamagedError, NotFoundError
from littoral.readers import MARKER_KINDS, MarkerTable
from littoral.result import Result
from littoral.run_record import RESULT_FILE, read_record
from littoral.store.dataset import Dataset
from littoral.study_plan import ROW_FILES, STUDY
from littoral.transport.transfer import Transfers
from littoral.v1.jobs import JOBS
from littoral.v1.options_pb2 import Reference

if TYPE_CHECKING:
    from anndata import AnnData
    from pandas import DataFrame

    # A string may be a path, a result's id, or the --out folder of an earlier command.
    Located: TypeAlias = Result | str | os.PathLike[str]
    DataInput: TypeAlias = Located | AnnData | Dataset | DataFrame
    TableInput: TypeAlias = Located | Sequence[Located] | MarkerTable | DataFrame | Mapping[str, Sequence[str]]
    ModelInput: TypeAlias = Located
    LabelsInput: TypeAlias = Sequence[str] | Mapping[str, str | Sequence[str]]


class Requests:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self._kept: dict[tuple[str, Path, int], str] = {}

    def build(self, job: JobSpec, arguments: Mapping[str, Any]) -> Any:
        request = job.request_type()
        # Options first, so that a slip is reported before a large file is read. Markers are read against the data.
        order = {"": 0, "data": 2} | dict.fromkeys(MARKER_KINDS, 3)
        for field in sorted(job.fields, key=lambda field: order.get(field.reads, 1)):
            given = arguments.get(field.name)
            if field.reads in ("data", *MARKER_KINDS):
                require_unedited(job, given, is_markers=field.reads != "data")
            if given is not None and field.reads in MARKER_KINDS and not sources.stored_id(given):
                given = sources.store(self._transfers, field.reads, given, genes=self._genes(job, request)).id
            if given is not None and field.name == "reference" and not sources.stored_id(given):
                data = getattr(request, job.source_field.name).id if job.source_field else ""
                given = sources.store_reference(self._transfers, given, data).id
            if given is None and field.reads in KEPT_TABLES and not field.repeated:
                given = self._kept_table(field.reads)
                if given is None and field.required:
                    raise BadInputError(
                        "MISSING_OPTION",
                        f"{job.name} needs {field.name}. Give it, or keep a table for every analysis with `littoral "
                        f"knowledge add {field.reads} FILE` or `littoral knowledge download {field.reads}`.",
                    )
            if given is None:
                continue
            if field.reads == "labels" and isinstance(given, Mapping):
                given = [f"{column}={label}" for column, labels in given.items() for label in _listed(labels)]
            is_many = field.repeated and not isinstance(given, str | os.PathLike | Result | int | float)
            values = [self._value(field, each) for each in (given if is_many else [given])]
            try:
                request.MergeFrom(job.request_type(**{field.name: values if field.repeated else values[0]}))
            except (TypeError, ValueError, AttributeError):
                raise _bad_option(field, given) from None
        return request

    def _genes(self, job: JobSpec, request: Any) -> list[str]:
        source = job.source_field and getattr(request, job.source_field.name).id
        if not source or not (view := self._transfers.view(source)).has_dataset:
            return []
        return [*view.genes, *view.dataset.genes.get("gene_id", ())]

    def _kept_table(self, kind: str) -> str | None:
        if (path := knowledge.default_table(kind)) is None:
            return None
        key = (kind, path, path.stat().st_mtime_ns)
        with suppress(KeyError, NotFoundError, DamagedError):
            return self._transfers.describe(self._kept[key], verify=True).id
        self._kept[key] = sources.upload(self._transfers, kind, path).id
        return self._kept[key]

    def _value(self, field: FieldSpec, given: Any) -> Any:
        if field.type == "reference":
            return Reference(id=sources.stored_id(given) or sources.store(self._transfers, field.reads, given).id)
        converters: dict[str, Any] = {
            "choice": lambda name: field.choices.index(name) + 1,
            "mapping": lambda pairs: {str(key): str(value) for key, value in pairs.items()},
            "str": lambda name: name if isinstance(name, str) else str(operator.index(name)),
            "int": operator.index,
            "float": float,
            "bool": {True: True, False: False}.__getitem__,
        }
        try:
            return converters[field.type](given)
        except (TypeError, ValueError, KeyError, AttributeError):
            raise _bad_option(field, given) from None


def require_unedited(job: JobSpec, source: Any, is_markers: bool = False) -> None:
    """An --out folder stands for the result as it was computed, so a correction to its CSV would be lost."""
    # `add_columns` is how a correction is read.
    if job.name == "add_columns" or not isinstance(source, str | os.PathLike):
        return
    if not (record := read_record(Path(source).expanduser())):
        return
    writers = (each for each in JOBS.values() if each.command == record.command)
    main = [each.rows_file or each.command.replace("-", "_") for each in writers]
    main = ["labels", *ROW_FILES.values()] if record.command == STUDY.command else main
    for name in (f"{stem}.csv" for stem in (["markers"] if is_markers else main)):
        if name in record.checksums and (record.folder / name).exists() and not record.is_unchanged(name):
            remedy = "give the file itself" if is_markers else "pass it to add_columns"
            raise BadInputError(
                "EDITED_OUTPUT",
                f"{record.folder / name} has changed, and the folder stands for the result as it was computed. To use "
                f"the changes, {remedy}. To go on without them, give {record.folder / RESULT_FILE}.",
            )


def _listed(labels: Any) -> list[Any]:
    """An empty list stands for a label that no row has, rather than for no condition."""
    return (list(labels) or [""]) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]


def _bad_option(field: FieldSpec, given: object) -> BadInputError:
    kinds = {"int": "a whole number, not negative", "float": "a number", "bool": "True or False", "str": "text"}
    wanted = f"one of {', '.join(field.choices)}" if field.choices else kinds.get(field.type, "a mapping of names")
    return BadInputError("BAD_OPTION", f"{field.name} must be {wanted}, not {given!r}.")
