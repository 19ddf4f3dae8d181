"""Upload, download, describe, list and delete."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from google.protobuf.message import DecodeError

from littoral.contracts import ID_PATTERN, PIECE_BYTES, TABLE_KINDS
from littoral.errors import BadInputError, DamagedError, NotAllowedError, NotFoundError, UnavailableError
from littoral.store.files import is_intact, listing_digest
from littoral.store.lineage import parameters_of
from littoral.store.stored import malformed
from littoral.store.upgrade import FORMAT_VERSION
from littoral.v1 import catalog_pb2 as messages
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.jobs import JOBS
from littoral_services.catalog import deletion
from littoral_services.catalog.validation import validate_store
from littoral_services.runtime.artifacts import Artifacts, new_folder
from littoral_services.runtime.processes import this_process
from littoral_services.runtime.requests import REQUEST_BYTES, code_version
from littoral_services.runtime.state import Call

PAGE_SIZE = 500
LARGEST_FILE_BYTES = 64 << 20
PATH_PATTERN = r"([\w-]+/){0,8}([\w-]+|zarr\.json)"
UPLOAD_KINDS = ("dataset", "model", *TABLE_KINDS)


def begin_upload(request: messages.BeginUploadRequest, call: Call) -> messages.BeginUploadResponse:
    artifacts, declared = call.artifacts, _declare(request)
    if call.check_only:
        return messages.BeginUploadResponse(id=declared.id)
    if (upload := artifacts.find(declared.id) or artifacts.find(declared.id, "uploads")) is None:
        artifacts.require_room(declared.size_bytes)
        if call.runtime.is_embedded:
            declared.uploader.CopyFrom(this_process())
        upload = artifacts.create("uploads", declared)
    return messages.BeginUploadResponse(id=upload.id, missing=artifacts.damaged_files(upload))


def _declare(request: messages.BeginUploadRequest) -> Artifact:
    is_result = request.kind in JOBS and request.HasField("origin")
    if not is_result and (request.kind not in UPLOAD_KINDS or request.source):
        raise BadInputError("WRONG_KIND", f"An upload's kind is one of {', '.join(UPLOAD_KINDS)}.")
    files = sorted(request.files, key=lambda file: file.path)
    if not all(re.fullmatch(PATH_PATTERN, file.path, re.ASCII) and len(file.path) < 250 for file in files):
        raise malformed("a file's path is not a plain relative one")
    if len({file.path for file in files}) < len(files) or not files:
        raise malformed("it lists no files, or one twice")
    if any(file.size_bytes > LARGEST_FILE_BYTES for file in files):
        raise malformed(f"a file is larger than {LARGEST_FILE_BYTES >> 20} MiB")
    declared = Artifact(kind=request.kind, files=files, format_version=FORMAT_VERSION, code_version=code_version())
    if request.HasField("origin"):
        _declare_origin(request, declared)
    # Never a job's id, so that no upload can pass for what a request would give. Unedited data is named by content.
    is_derived = is_result or request.origin.edited
    origin = [declared.source, declared.origin.id, str(declared.origin.edited)] if is_derived else []
    declared.id = listing_digest(files, request.kind, *origin)[:32]
    declared.folder, declared.size_bytes = new_folder(declared.id), sum(file.size_bytes for file in files)
    declared.create_time.GetCurrentTime()
    return declared


def _declare_origin(request: messages.BeginUploadRequest, declared: Artifact) -> None:
    is_named = all(re.fullmatch(ID_PATTERN, each) for each in (request.origin.id, request.source or request.origin.id))
    if not is_named or request.request.ByteSize() + len(request.code_version + request.device) > REQUEST_BYTES:
        raise malformed("its lineage is not valid")
    declared.origin.CopyFrom(request.origin)
    declared.request.CopyFrom(request.request)
    declared.source, declared.code_version, declared.device = request.source, request.code_version, request.device
    declared.parents.extend(filter(None, [request.source]))
    try:
        parameters_of(declared)
    except DecodeError:
        raise malformed("its lineage is not valid") from None


def diagnose(request: messages.DiagnoseRequest, call: Call) -> messages.DiagnoseResponse:
    from littoral_services import doctor

    if not call.is_operator:
        raise NotAllowedError("NOT_ALLOWED", "Only an admin of every project may check the server.")
    return messages.DiagnoseResponse(checks=doctor.diagnose(call.runtime.settings))


def _incomplete() -> UnavailableError:
    return UnavailableError("UPLOAD_INCOMPLETE", "Some files have not arrived. Begin the upload again to resume it.")


def _destination(artifacts: Artifacts, upload_id: str) -> Artifact:
    """The stored artifact, if it is being repaired or somebody else has just finished the same upload."""
    upload = artifacts.find(upload_id, "uploads")
    if (destination := artifacts.find(upload_id) or upload) is None:
        raise _incomplete()
    return destination


def write_files(pieces: Iterable[messages.WriteFilesRequest], call: Call) -> messages.WriteFilesResponse:
    artifacts = call.artifacts
    for upload_id, upload_pieces in groupby(pieces, lambda piece: piece.id):
        upload = _destination(artifacts, upload_id)
        files = {file.path: file for file in upload.files}
        content, current = bytearray(), ""
        for piece in upload_pieces:
            if piece.path not in files or (content and piece.path != current):
                raise malformed("a file was not declared, or was cut short")
            file, current = files[piece.path], piece.path
            content += piece.data
            if len(content) >= file.size_bytes:
                if not is_intact(file, content):
                    raise UnavailableError("BAD_CHECKSUM", "A file changed on its way to the server. Send it again.")
                artifacts.bucket.put(f"{artifacts.folder_of(upload)}/{file.path}", content)
                content = bytearray()
        if not (artifacts.find(upload_id, "uploads") or artifacts.find(upload_id)):
            artifacts.erase_folder(upload.folder)  # it was deleted while its files arrived
    return messages.WriteFilesResponse()


def finish_upload(request: messages.FinishUploadRequest, call: Call) -> Artifact:
    artifacts = call.artifacts
    upload = _destination(artifacts, request.id)
    if not {file.path for file in upload.files} <= set(artifacts.bucket.list(artifacts.folder_of(upload))):
        raise _incomplete()
    if (committed := artifacts.find(upload.id)) is None:
        try:
            upload.rows, upload.genes = validate_store(artifacts, upload)
        except DamagedError:
            raise _incomplete() from None
        except BadInputError:
            artifacts.erase_folder(upload.folder)
            raise
        upload.ClearField("uploader")
        if upload.source:
            upload.source_sha256 = listing_digest(artifacts.get(upload.source).files)
        committed = artifacts.commit(upload)
    artifacts.bucket.delete(artifacts.key("uploads", upload.id))
    return committed


def read_files(request: messages.ReadFilesRequest, call: Call) -> Iterator[messages.ReadFilesResponse]:
    artifact = call.artifacts.get(request.id)
    files = {file.path: file for file in artifact.files}
    if not set(request.paths) <= set(files):
        raise NotFoundError("NOT_FOUND", f"{artifact.id} has no such file.")
    for path in request.paths or files:
        content = call.artifacts.read(artifact, files[path])
        for start in range(0, max(len(content), 1), PIECE_BYTES):
            yield messages.ReadFilesResponse(path=path, data=content[start : start + PIECE_BYTES])


def get_artifact(request: messages.GetArtifactRequest, call: Call) -> Artifact:
    if request.verify:
        call.artifacts.verify(request.id)
    return call.artifacts.get(request.id)


def list_artifacts(request: messages.ListArtifactsRequest, call: Call) -> messages.ListArtifactsResponse:
    found = {each.id: each for each in call.artifacts.all() if request.show_unusable or not each.state}
    for upload in call.artifacts.all("uploads") if request.show_unusable else ():
        listed = Artifact(id=upload.id, kind=upload.kind, size_bytes=upload.size_bytes, create_time=upload.create_time)
        listed.state = Artifact.STATE_UNFINISHED
        found.setdefault(upload.id, listed)
    remaining = [found[name] for name in sorted(found) if name > request.page_token]
    next_token = remaining[PAGE_SIZE - 1].id if len(remaining) > PAGE_SIZE else ""
    return messages.ListArtifactsResponse(artifacts=remaining[:PAGE_SIZE], next_page_token=next_token)


def delete_artifact(request: messages.DeleteArtifactRequest, call: Call) -> messages.DeleteArtifactResponse:
    return messages.DeleteArtifactResponse(ids=deletion.delete(call.artifacts, request.id, request.with_results))
