"""From an artifact's record to a view of it and its sources, wherever their stores lie."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from littoral.errors import NotFoundError, damaged
from littoral.store.files import listing_digest
from littoral.store.stored import Stored
from littoral.store.upgrade import needs_checksums, upgraded_chain
from littoral.store.view import Step, View
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.jobs import JOBS


def request_of(artifact: Artifact) -> Any:
    return JOBS[artifact.kind].request_type.FromString(artifact.request.value)


def parameters_of(artifact: Artifact) -> dict[str, Any]:
    return JOBS[artifact.kind].parameters(request_of(artifact)) if artifact.kind in JOBS else {}


def require_same_source(artifact: Artifact, source: Artifact) -> None:
    """A lost result that is computed again keeps its id, but on other hardware it may not keep its values."""
    is_checked = artifact.source and (needs_checksums(artifact) or artifact.source_sha256)
    if is_checked and artifact.source_sha256 != listing_digest(source.files):
        raise damaged(artifact.id, "its source was lost, and came out differently when computed again")


def chain_of(artifact_id: str, describe: Callable[[str], Artifact]) -> list[Artifact]:
    """From the data to this artifact."""
    chain = [describe(artifact_id)]
    while chain[0].source:
        chain.insert(0, describe(chain[0].source))
        require_same_source(chain[1], chain[0])
    return chain


def view_of(artifact_id: str, describe: Callable[[str], Artifact], open_store: Callable[[Artifact], Stored]) -> View:
    chain = chain_of(artifact_id, describe)
    origins = {artifact.id: artifact.origin.id or artifact.id for artifact in chain}
    for parent in {parent for artifact in chain for parent in artifact.parents} - set(origins):
        with suppress(NotFoundError):
            origins[parent] = describe(parent).origin.id or parent

    def step(artifact: Artifact) -> Step:
        origin, is_edited = origins[artifact.id], artifact.origin.edited
        parameters = {
            name: origins.get(value, value) if isinstance(value, str) else value
            for name, value in parameters_of(artifact).items()
        }
        step_id, edited_from = (artifact.id, origin) if is_edited else (origin, "")
        stored = open_store(artifact)
        return Step(step_id, artifact.kind, parameters, artifact.code_version, stored, edited_from, artifact.device)

    steps = [step(artifact) for artifact in chain]
    described = [(each.kind, each.parameters, each.stored.contents) for each in steps]
    upgraded = upgraded_chain(described, lambda at, table, column: steps[at].stored.texts(table, column))
    return View([replace(each, stored=each.stored.described_as(it)) for each, it in zip(steps, upgraded, strict=True)])
