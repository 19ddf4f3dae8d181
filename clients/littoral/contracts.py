"""What the protos say about each job, in a form that needs no heavy import. `make protos` fills it in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, TypeAlias

from littoral.errors import BadInputError

SERVICES = ("catalog", "preprocessing", "deconvolution", "zones", "analytics")
TABLE_KINDS = ("markers", "gene_sets", "gene_names", "interactions", "gene_positions", "annotations", "table")
KEPT_TABLES = ("gene_names", "gene_sets", "interactions", "gene_positions")  # by `littoral knowledge`
DEFAULT_PROJECT = "default"
DEFAULT_SCOPES = "openid profile offline_access"
PROJECT_HEADER = "littoral-project"
REQUEST_ID_HEADER = "x-request-id"
PIECE_BYTES = 2 << 20
MESSAGE_BYTES = 16 << 20
TOKEN_BYTES = 56 << 10
CHECK_ONLY_HEADER = "littoral-check-only"
FOR_REPORT_HEADER = "littoral-for-report"
PROJECT_PATTERN = "[a-z0-9][a-z0-9-]{0,62}"
ID_PATTERN = "[0-9a-f]{32}"

FieldType: TypeAlias = Literal["reference", "choice", "mapping", "str", "int", "float", "bool"]


def require_project_name(name: str) -> None:
    if not re.fullmatch(PROJECT_PATTERN, name):
        raise BadInputError(
            "BAD_PROJECT", "A project's name is up to 63 lower-case letters a to z, digits and hyphens."
        )


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True)
class FieldSpec:
    name: str
    type: FieldType
    doc: str
    repeated: bool = False
    required: bool = False
    default: str | float | bool | None = None
    reads: str = ""
    choices: tuple[str, ...] = ()  # in the enum's order, from 1
    minimum: float | None = None
    maximum: float | None = None

    @property
    def must_be_given(self) -> bool:
        """By the user. The client fills in a table that it keeps."""
        return self.required and self.reads not in KEPT_TABLES


@dataclass(frozen=True)
class JobSpec:
    name: str  # of the SDK method, the handler, and the result's kind
    rpc: str
    service: str
    topic: str  # the proto file's name, and the handler module's
    served_by: str
    doc: str
    fields: tuple[FieldSpec, ...]
    rows_file: str = ""
    report_adds: tuple[str, ...] = ()
    bytes_per_row: int = 0
    writes: tuple[str, ...] = ()
    amends: bool = False

    @property
    def command(self) -> str:
        return self.name.removeprefix("find_").replace("_", "-")

    @property
    def request_type(self) -> Any:
        return getattr(import_module(f"littoral.v1.{self.topic}_pb2"), f"{self.rpc}Request")

    @property
    def source_field(self) -> FieldSpec | None:
        """The input that the result adds to: the first field, when that is one reference to data."""
        first = self.fields[0] if self.fields else None
        return first if first and first.reads == "data" and not first.repeated else None

    def parameters(self, request: Any) -> dict[str, Any]:
        """A request's set fields as plain values, with references as ids and choices by name."""
        present = {field.name: value for field, value in request.ListFields()}
        return {field.name: _plain(field, present[field.name]) for field in self.fields if field.name in present}

    def request(self, parameters: Mapping[str, Any]) -> Any:
        """The reverse of `parameters`. Options that this release lacks are left out."""
        known = [field for field in self.fields if field.name in parameters]
        return self.request_type(**{field.name: _typed(field, parameters[field.name]) for field in known})


def _plain(field: FieldSpec, value: Any) -> Any:
    if field.type == "mapping":
        return dict(sorted(value.items()))
    values = list(value) if field.repeated else [value]
    if field.type == "reference":
        values = [reference.id for reference in values]
    if field.type == "choice":
        values = [field.choices[number - 1] if 0 < number <= len(field.choices) else number for number in values]
    return values if field.repeated else values[0]


def _typed(field: FieldSpec, value: Any) -> Any:
    values = value if field.repeated and not isinstance(value, str) else [value]  # an option may have become repeated
    if field.type == "reference":
        values = [{"id": each} for each in values]
    if field.type == "choice":
        values = [field.choices.index(name) + 1 if name in field.choices else 0 for name in values]
    return values if field.repeated else values[0]
