"""Records and checkpoints as bytes that carry their own checksum."""

import hashlib

from google.protobuf.message import DecodeError

from littoral.store.model_file import decode_arrays, encode_arrays
from littoral.store.upgrade import needs_checksums, upgraded_record
from littoral.v1.catalog_pb2 import Artifact
from littoral_models.numerics.arrays import Arrays

DIGEST_BYTES = 32
# The checksum is a field, so that a release that does not know it still reads the record.
FIELD_HEADER = Artifact(record_sha256=bytes(DIGEST_BYTES)).SerializeToString()[:-DIGEST_BYTES]
TRAILER_BYTES = len(FIELD_HEADER) + DIGEST_BYTES


def _trailer(body: bytes) -> bytes:
    return FIELD_HEADER + hashlib.sha256(body).digest()


def _verified(content: bytes) -> bytes | None:
    body = content[:-TRAILER_BYTES]
    return body if content[-TRAILER_BYTES:] == _trailer(body) else None


def encode_record(artifact: Artifact) -> bytes:
    body = artifact.SerializeToString()
    return body + _trailer(body)


def decode_record(content: bytes, artifact_id: str, has_store: bool = True) -> Artifact | None:
    """None if it is damaged."""
    has_checksum = content[-TRAILER_BYTES:].startswith(FIELD_HEADER)
    body = _verified(content) if has_checksum else content
    try:
        artifact = Artifact.FromString(body or b"")
    except DecodeError:
        return None
    if needs_checksums(artifact) and not has_checksum:
        return None
    if artifact.id != artifact_id or artifact.size_bytes != sum(file.size_bytes for file in artifact.files):
        return None
    is_whole = artifact.folder.startswith(artifact_id) if has_store else artifact.HasField("request")
    return upgraded_record(artifact) if is_whole else None


def encode_checkpoint(arrays: Arrays) -> bytes:
    body = encode_arrays(arrays)
    return body + _trailer(body)


def decode_checkpoint(content: bytes | None) -> Arrays | None:
    """None if it is missing or damaged: the work is then done again."""
    body = content and _verified(content)
    return decode_arrays(body) if body else None
