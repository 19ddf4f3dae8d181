"""run.json, which says what an --out folder stands for and which of its files Littoral wrote."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from littoral.exports.staging import checksum

RUN_RECORD, RESULT_FILE, REPORT_FILE, MODEL_FILE = "run.json", "result.h5ad", "report.html", "model.safetensors"


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    command: str
    result: str
    data: str  # the id of the data that the result was computed from
    files: tuple[str, ...]
    checksums: dict[str, str]  # none unless the record's own checksum holds
    beside_data: bool  # the folder held data of its own when this was written

    def is_unchanged(self, name: str) -> bool:
        return name in self.checksums and checksum(self.folder / name) == self.checksums[name]


def _digest(record: dict[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != "record_sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_record(draft: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Completes it with the files of the draft, and writes it there."""
    checksums = {file.name: checksum(file) for file in sorted(draft.iterdir())}
    record = record | {"files": sorted([RUN_RECORD, *checksums]), "sha256": checksums}
    record["record_sha256"] = _digest(record)
    (draft / RUN_RECORD).write_text(json.dumps(record, indent=2) + "\n")
    return record


def read_record(folder: Path) -> RunRecord | None:
    try:
        content = (folder / RUN_RECORD).read_bytes()
        record = json.loads(content)
        is_intact = record.get("record_sha256") == _digest(record)
        return RunRecord(
            folder,
            command=str(record["command"]),
            result=str(record["littoral_result"] and record["job"]),
            data=str(record["lineage"][0]["id"]),
            files=tuple(Path(name).name for name in record["files"]),
            checksums=record["sha256"] | {RUN_RECORD: hashlib.sha256(content).hexdigest()} if is_intact else {},
            beside_data=bool(record.get("beside_data", True)),
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def outputs_in(folder: Path) -> tuple[str, ...]:
    """The names in a folder that are a command's outputs, and so no part of any data beside them."""
    record = read_record(folder)
    return record.files if record else ()


def is_for_results(folder: Path) -> bool:
    """Whether a command has written there, other than beside data that was there first."""
    record = read_record(folder)
    return (folder / RUN_RECORD).exists() and not (record and record.beside_data)
