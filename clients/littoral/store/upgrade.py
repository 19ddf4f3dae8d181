"""Bring what an earlier release stored to today's format, in memory. No other code knows an earlier format.

Version 1 was written by 0.1.0, and by 0.2.0 with more keys, each left out when it was empty.
"""

from typing import Any, TypeAlias

from littoral.errors import BadInputError
from littoral.v1.catalog_pb2 import Artifact

FORMAT_VERSION = 2  # of stores, their records, and the descriptions in exports
Described: TypeAlias = dict[str, Any]


def needs_checksums(record: Artifact) -> bool:
    """Of the record itself, and of its source."""
    return record.format_version >= 2


def upgraded_store(contents: Described) -> Described:
    """A store's `uns/littoral`."""
    if _version(contents["format_version"], "stored") == 1:
        contents = _outputs_from_1(contents)
        if "dataset" in contents:
            contents["dataset"] = _dataset_from_1(contents["dataset"])
    return contents | {"format_version": FORMAT_VERSION}


def upgraded_export(contents: Described) -> Described:
    """An export's `uns["littoral"]["contents"]`. A superseded step has a lineage there, but no outputs."""
    if _version(contents["version"], "exported") == 1:
        steps = [_outputs_from_1(step) if "columns" in step else step for step in contents["steps"]]
        contents = contents | {"steps": steps, "dataset": _dataset_from_1(contents["dataset"])}
    return contents | {"version": FORMAT_VERSION}


def _version(version: int, verb: str) -> int:
    if version > FORMAT_VERSION:
        raise BadInputError("NEWER_FORMAT", f"A newer Littoral {verb} this. Upgrade Littoral to open it.")
    return version


def _outputs_from_1(step: Described) -> Described:
    """What stores and exports both say of one step. 0.1.0 did not record what a step read."""
    unamended = {"drops": [], "rewording": {}, "keeps_facts": False, "edited": []}
    return (
        {"reads": [], "amendment": unamended, "meanings": {}, "templates": []}
        | step
        | {"reads_are_known": bool(step.get("reads"))}
    )


def _dataset_from_1(dataset: Described) -> Described:
    return dataset | {"sections": [{"to_pixels": None} | section for section in dataset["sections"]]}
