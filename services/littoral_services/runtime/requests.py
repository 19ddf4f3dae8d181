"""Fill in a job's request, check it before it is queued, and name it by what decides its result."""

import hashlib
import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import littoral
import littoral_models
import littoral_services
from littoral import __version__
from littoral.contracts import TABLE_KINDS, FieldSpec, JobSpec
from littoral.errors import BadInputError, ExhaustedError
from littoral.store.upgrade import FORMAT_VERSION
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.options_pb2 import Reference
from littoral_services.runtime.artifacts import Artifacts
from littoral_services.runtime.context import Context, check_of
from littoral_services.runtime.screening import sees_all_rows

BASE_MEMORY_BYTES = 600 << 20
USUAL_BYTES_PER_ROW = 1000
REQUEST_BYTES = 1 << 20


@cache
def code_version() -> str:
    digest = hashlib.sha256()
    for package in (littoral, littoral_models, littoral_services):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"


def draft(job: JobSpec, request: Any, project: str, for_report: bool = False) -> Artifact:
    """The record of the result to come. An omitted default and a stated one give the same id."""
    request.DiscardUnknownFields()
    if request.ByteSize() > REQUEST_BYTES:
        raise BadInputError("REQUEST_TOO_LARGE", "A request may be at most 1 MiB. Upload tables instead.")
    given = job.parameters(request)
    for field in job.fields:
        if field.name in given:
            _check_value(field, given[field.name])
        elif field.required:
            raise BadInputError("MISSING_OPTION", f"{job.name} needs {field.name}. {field.doc}")
    with_defaults(job, request)
    decisive = json.dumps([project, job.name, job.parameters(request), code_version(), for_report])
    artifact = Artifact(
        id=hashlib.sha256(decisive.encode()).hexdigest()[:32],
        kind=job.name,
        format_version=FORMAT_VERSION,
        for_report=for_report,
        parents=dict.fromkeys(parent for _, parent in references(job, request)),
        source=given.get(job.source_field.name, "") if job.source_field else "",
    )
    artifact.request.Pack(request)
    return artifact


def with_defaults(job: JobSpec, request: Any) -> Any:
    given = job.parameters(request)
    for field in job.fields:
        if field.name not in given and field.default is not None:
            default = field.choices.index(str(field.default)) + 1 if field.choices else field.default
            setattr(request, field.name, default)
    return request


def references(job: JobSpec, request: Any) -> list[tuple[FieldSpec, str]]:
    given = job.parameters(request)
    fields = [field for field in job.fields if field.type == "reference" and field.name in given]
    return [(field, each) for field in fields for each in _values(field, given[field.name])]


def _values(field: FieldSpec, value: Any) -> list[Any]:
    return list(value) if field.repeated else [value]


def _check_value(field: FieldSpec, given: Any) -> None:
    for value in _values(field, given):
        wanted = ""
        if field.choices and value not in field.choices:
            wanted = f"one of {', '.join(field.choices)}"
        elif field.type == "float" and not math.isfinite(value):
            wanted = "a finite number"
        elif field.minimum is not None and value < field.minimum:
            wanted = f"at least {field.minimum:.10g}"
        elif field.maximum is not None and value > field.maximum:
            wanted = f"at most {field.maximum:.10g}"
        if wanted:
            raise BadInputError("BAD_OPTION", f"{field.name} must be {wanted}, not {value}.")


def check(job: JobSpec, request: Any, artifacts: Artifacts, worker_memory_bytes: int) -> None:
    context = Context(artifacts, all_rows=sees_all_rows(job))
    rows = 0
    for field, parent in references(job, request):
        artifact = artifacts.get(parent)
        if not _holds(artifact, field.reads, context):
            wanted = "spots or cells" if field.reads == "data" else field.reads.replace("_", " ")
            raise BadInputError("WRONG_KIND", f"{field.name} must hold {wanted}, but {parent} is {artifact.kind}.")
        rows += artifact.rows if field.reads == "data" else 0
    needed = BASE_MEMORY_BYTES + rows * (job.bytes_per_row or USUAL_BYTES_PER_ROW)
    if needed > worker_memory_bytes:
        raise ExhaustedError(
            "OUT_OF_MEMORY",
            f"{job.name} on {rows:,} rows needs about {needed / 2**30:.1f} GiB, and a worker has "
            f"{worker_memory_bytes / 2**30:.1f} GiB. Give it more memory, or fewer sections at a time.",
        )
    artifacts.require_room(1)
    if own_check := check_of(job):
        own_check(request, context)


def _holds(artifact: Artifact, reads: str, context: Context) -> bool:
    if reads == "data":
        return artifact.rows > 0
    if artifact.kind in TABLE_KINDS:
        return reads == artifact.kind or {reads, artifact.kind} == {"markers", "gene_sets"}
    view = context.open(Reference(id=artifact.id))
    if reads == "model":
        return any(step.stored.has_model for step in view.steps)
    return reads in ("markers", "gene_sets") and "markers" in view.table_names
