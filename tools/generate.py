"""Turn protos/ into the stubs, the job table and the SDK's typed methods.

usage: generate.py [--check] [--image FILE]
--check fails if a generated file is out of date. --image also writes the descriptors, for buf.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
from importlib import import_module
from pathlib import Path

from google.longrunning import operations_pb2
from google.protobuf import descriptor_pb2 as descriptors
from google.protobuf import timestamp_pb2

from littoral.contracts import TABLE_KINDS, FieldSpec, JobSpec, snake_case

ROOT = Path(__file__).resolve().parents[1]
STUBS = ROOT / "clients/littoral/v1"
PROGRAMS = Path(sys.executable).parent
HEADER = '"""Generated from protos/ by `make protos`. Do not edit."""\n'
Field = descriptors.FieldDescriptorProto
SCALARS = {Field.TYPE_STRING: "str", Field.TYPE_BOOL: "bool", Field.TYPE_DOUBLE: "float"} | dict.fromkeys(
    (Field.TYPE_INT32, Field.TYPE_INT64, Field.TYPE_UINT32, Field.TYPE_UINT64), "int"
)
INPUT_TYPES = {"data": "DataInput", "model": "ModelInput"} | dict.fromkeys(TABLE_KINDS, "TableInput")
PARSERS = {"int": int, "float": float, "bool": {"true": True, "false": False}.__getitem__}


def compile_protos(scratch):
    """Google's own protos come from their installed descriptors, so nothing is vendored or downloaded."""
    known = {}

    def add(file):
        for dependency in file.dependencies:
            add(dependency)
        known[file.name] = descriptors.FileDescriptorProto.FromString(file.serialized_pb)

    add(operations_pb2.DESCRIPTOR)
    add(timestamp_pb2.DESCRIPTOR)
    google, image = scratch / "google.binpb", scratch / "image.binpb"
    google.write_bytes(descriptors.FileDescriptorSet(file=known.values()).SerializeToString())
    protos = sorted(str(path.relative_to(ROOT / "protos")) for path in (ROOT / "protos").rglob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_in={google}"]
    command += [f"--python_out={scratch}", f"--mypy_out=quiet:{scratch}", f"--descriptor_set_out={image}"]
    command += [f"--plugin=protoc-gen-mypy={PROGRAMS / 'protoc-gen-mypy'}", "--include_source_info"]
    if subprocess.run([*command, "--include_imports", *protos], cwd=ROOT / "protos").returncode:
        sys.exit(1)
    return image.read_bytes(), {path.name: path.read_text() for path in (scratch / "littoral/v1").iterdir()}


def comments(file):
    """Each element's comment as paragraphs, by its path in the file's descriptor."""
    return {
        tuple(place.path): "\n\n".join(" ".join(part.split()) for part in place.leading_comments.split("\n\n")).strip()
        for place in file.source_code_info.location
    }


def field_spec(field, doc, enums, options):
    rules = field.options.Extensions[options.rules]
    repeated, choices = field.label == Field.LABEL_REPEATED, ()
    if field.type == Field.TYPE_ENUM:
        kind, enum = "choice", enums[field.type_name.rpartition(".")[2]]
        assert [value.number for value in enum.value] == list(range(len(enum.value))), f"{enum.name} skips a number"
        choices = tuple(value.name.lower().removeprefix(f"{snake_case(enum.name)}_") for value in enum.value[1:])
    elif field.type_name == ".littoral.v1.Reference":
        kind = "reference"
        assert rules.reads in INPUT_TYPES, f"{field.name} must say what it reads: one of {list(INPUT_TYPES)}"
    elif field.type_name.endswith("Entry"):
        kind, repeated = "mapping", False
    else:
        kind = SCALARS[field.type]
        has_presence = field.proto3_optional or repeated or kind in ("str", "bool") or rules.required
        assert has_presence, f"{field.name} must be `optional`, so that zero differs from unset"
    assert doc, f"{field.name} needs a comment"
    default = PARSERS.get(kind, str)(rules.default) if rules.HasField("default") else None
    if kind == "bool" and not field.proto3_optional:
        assert not default, f"{field.name} must be `optional` to default to true"
        default = False
    assert not choices or default in (None, *choices), f"{field.name}'s default must be one of {choices}"
    bounds = [getattr(rules, end) if rules.HasField(end) else None for end in ("min", "max")]
    return FieldSpec(field.name, kind, doc, repeated, rules.required, default, rules.reads, choices, *bounds)


def job_specs(image):
    options = import_module("littoral.v1.options_pb2")
    files = [file for file in descriptors.FileDescriptorSet.FromString(image).file if file.package == "littoral.v1"]
    enums = {enum.name: enum for file in files for enum in file.enum_type}
    for file in files:
        docs = comments(file)
        messages = {message.name: (at, message) for at, message in enumerate(file.message_type)}
        for service_at, service in enumerate(file.service):
            for method_at, method in enumerate(service.method):
                if method.output_type != ".google.longrunning.Operation":
                    continue
                at, request = messages[f"{method.name}Request"]
                rules = method.options.Extensions[options.job]
                fields = (field_spec(each, docs[4, at, 2, n], enums, options) for n, each in enumerate(request.field))
                yield JobSpec(
                    name=snake_case(method.name),
                    rpc=method.name,
                    service=f"{file.package}.{service.name}",
                    topic=Path(file.name).stem,
                    served_by=service.options.Extensions[options.served_by],
                    doc=docs[6, service_at, 2, method_at],
                    fields=tuple(fields),
                    rows_file=rules.rows_file,
                    report_adds=tuple(map(snake_case, rules.report_adds)),
                    bytes_per_row=rules.bytes_per_row,
                    writes=tuple(rules.writes),
                    amends=rules.amends,
                )


def parameter(field):
    special = {"reference": INPUT_TYPES.get(field.reads), "mapping": "Mapping[str, str]"}
    annotation = f"Literal{list(field.choices)}" if field.choices else special.get(field.type, field.type)
    if field.repeated:
        annotation = "LabelsInput" if field.reads == "labels" else f"Sequence[{annotation}]"
    if field.must_be_given:
        return f"{field.name}: {annotation}"
    return f"{field.name}: {annotation}{' | None' if field.default is None else ''} = {field.default!r}"


def method_source(job):
    leading = [field for field in job.fields if field.required]
    keywords = [field for field in job.fields if not field.required]
    signature = ["self", *map(parameter, leading), *(["*", *map(parameter, keywords)] if keywords else [])]
    paragraphs = [textwrap.fill(paragraph, 108) for paragraph in job.doc.split("\n\n")]
    indents = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    described = [textwrap.fill(f"{field.name}: {field.doc}", 108, **indents) for field in job.fields]
    doc = "\n\n".join([*paragraphs, "\n".join(["Args:", *described])]).replace("\\", "\\\\")
    arguments = ", ".join(f"{field.name}={field.name}" for field in job.fields)
    body = f'"""{doc}\n"""\nreturn self._call({job.name!r}, {arguments})\n'
    return f"    def {job.name}({', '.join(signature)}) -> Outcome:\n{textwrap.indent(body, ' ' * 8)}"


CALLS = '''
from __future__ import annotations
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from littoral.inputs import DataInput, LabelsInput, ModelInput, TableInput

Outcome = TypeVar("Outcome")

class Calls(ABC, Generic[Outcome]):
    """One method for each job that the services offer."""

    @abstractmethod
    def _call(self, name: str, /, **arguments: Any) -> Outcome: ...

'''


def sdk_sources(jobs):
    table = "".join(f"{job.name!r}: {job!r}," for job in jobs)
    sources = {
        "jobs.py": f"{HEADER}from littoral.contracts import FieldSpec, JobSpec\nJOBS: dict[str, JobSpec] = {{{table}}}",
        "calls.py": HEADER + CALLS + "\n".join(map(method_source, jobs)),
    }
    command = [PROGRAMS / "ruff", "format", "--stdin-filename=generated.py"]
    return {name: subprocess.check_output(command, input=text, text=True, cwd=ROOT) for name, text in sources.items()}


def update(sources, check):
    for name, text in sources.items():
        path = STUBS / name
        if not path.exists() or path.read_text() != text:
            if check:
                sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make protos`.")
            staged = path.with_name(f".{name}.{os.getpid()}")
            staged.write_text(text)
            staged.replace(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--image", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        image, stubs = compile_protos(Path(scratch))
    update(stubs, arguments.check)
    jobs = list(job_specs(image))
    assert len({job.command for job in jobs}) == len(jobs), "two RPCs share a name"
    update(sdk_sources(jobs), arguments.check)
    for stale in (path for path in STUBS.glob("*_pb2.py*") if path.name not in stubs):
        stale.unlink()
    if arguments.image:
        arguments.image.write_bytes(image)


if __name__ == "__main__":
    main()
