"""Stores to and from the catalog, checksummed and resumable, with a local copy of each for this connection."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import pandas as pd

from littoral.contracts import CHECK_ONLY_HEADER, PIECE_BYTES
from littoral.errors import DamagedError, UnavailableError, explained
from littoral.places import Scratch
from littoral.progress import Progress
from littoral.store.dataset import Originals
from littoral.store.files import ListedStore, describe_files, is_intact
from littoral.store.lineage import chain_of, view_of
from littoral.store.output import Output
from littoral.store.stored import Stored
from littoral.store.view import View
from littoral.store.writing import write_store
from littoral.transport.connection import CATALOG, Connection
from littoral.v1 import catalog_pb2 as messages
from littoral.v1.catalog_pb2 import Artifact, BeginUploadRequest, File

METADATA = ("zarr.json", "uns/littoral/c")


class Transfers:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._scratch = Scratch()
        self._records: dict[str, Artifact] = {}
        self._stores: dict[str, Stored] = {}  # by folder, which differs when a result is computed again
        self._inputs: dict[str, set[Path]] = {}
        self.originals: dict[str, dict[str, Originals]] = {}  # of the data that this connection read, by section
        self._downloading = threading.Lock()

    def remember(self, artifact: Artifact) -> Artifact:
        self._records[artifact.id] = artifact
        return artifact

    def forget(self, artifact_id: str) -> None:
        if artifact := self._records.pop(artifact_id, None):
            self._stores.pop(artifact.folder, None)
            shutil.rmtree(self._copy_of(artifact), ignore_errors=True)

    def note_inputs(self, artifact_id: str, paths: set[Path]) -> None:
        self._inputs.setdefault(artifact_id, set()).update(paths)

    def inputs_of(self, artifact_id: str) -> set[Path]:
        """The files that this connection read for it and its sources."""
        ids = {each for artifact in chain_of(artifact_id, self._record) for each in (artifact.id, *artifact.parents)}
        return {path for each in ids for path in self._inputs.get(each, ())}

    def describe(self, artifact_id: str, verify: bool = False) -> Artifact:
        request = messages.GetArtifactRequest(id=artifact_id, verify=verify)
        return self.remember(self.connection.call(CATALOG, request, Artifact))

    @contextmanager
    def _written(self, declaration: BeginUploadRequest, output: Output, ids: pd.Index | None) -> Iterator[Path]:
        self._scratch.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with explained(), tempfile.TemporaryDirectory(dir=self._scratch.path) as staging:
            write_store(folder := Path(staging, "store"), output, ids)
            declaration.files.extend(describe_files(folder))
            yield folder

    def identify(self, declaration: BeginUploadRequest, output: Output, ids: pd.Index | None) -> Artifact:
        """Only the id that an upload would have."""
        with self._written(declaration, output, ids):
            begun = self.connection.call(CATALOG, declaration, messages.BeginUploadResponse, (CHECK_ONLY_HEADER, "1"))
        return Artifact(id=begun.id)

    def upload(self, declaration: BeginUploadRequest, output: Output, ids: pd.Index | None) -> Artifact:
        with Progress() as progress, self._written(declaration, output, ids) as folder:
            missing = [file.path for file in declaration.files]
            send = partial(self._send, declaration, folder, progress, missing)
            artifact = self.connection.retrying(send, remaining=lambda: len(missing))
            with self._downloading:
                if not self._copy_of(artifact).exists():
                    folder.rename(self._copy_of(artifact))
        return self.remember(artifact)

    def _send(self, declaration: BeginUploadRequest, folder: Path, progress: Progress, missing: list[str]) -> Artifact:
        """Leaves in `missing` what the server lacked when this try began."""
        begun = self.connection.call(CATALOG, declaration, messages.BeginUploadResponse, retry=False)
        missing[:] = begun.missing
        sizes = {file.path: file.size_bytes for file in declaration.files}

        def pieces() -> Iterator[messages.WriteFilesRequest]:
            total = sum(sizes.values())
            sent = total - sum(sizes[path] for path in begun.missing)
            for path in begun.missing:
                with (folder / path).open("rb") as file:
                    for _ in range(0, max(sizes[path], 1), PIECE_BYTES):
                        yield messages.WriteFilesRequest(id=begun.id, path=path, data=file.read(PIECE_BYTES))
                sent += sizes[path]
                progress.show("Uploading", sent, total)

        if begun.missing:
            self.connection.send(CATALOG, "WriteFiles", pieces(), messages.WriteFilesResponse)
        return self.connection.call(CATALOG, messages.FinishUploadRequest(id=begun.id), Artifact, retry=False)

    def view(self, artifact_id: str) -> View:
        with suppress(DamagedError):
            return view_of(artifact_id, self._record, self.open)
        # It may have been repaired since its records were fetched.
        self._records.clear()
        return view_of(artifact_id, self._record, self.open)

    def _record(self, artifact_id: str) -> Artifact:
        if (known := self._records.get(artifact_id)) is None:
            with self.connection.reopened():
                return self.describe(artifact_id)
        return known

    def open(self, artifact: Artifact) -> Stored:
        record = self._record(artifact.id)
        with self._downloading:
            if record.folder not in self._stores:
                # The root's metadata repeat those of every node.
                needed = [file for file in record.files if not file.path.endswith("/zarr.json")]
                self._stores[record.folder] = self._opened(record, needed)
            return self._stores[record.folder]

    def reading_notes(self, artifact_id: str) -> list[str]:
        """What the reader chose for an upload, or for the data under a result. Only metadata is downloaded."""
        first = chain_of(artifact_id, self._record)[0]
        with self._downloading:
            stored = self._opened(first, [file for file in first.files if file.path in METADATA])
        return list(stored.contents["dataset"]["notes"] if stored.has_dataset else stored.notes)

    def _opened(self, artifact: Artifact, needed: Sequence[File]) -> Stored:
        self._download(artifact, [file for file in needed if not (self._copy_of(artifact) / file.path).exists()])
        # The store holds this object, and so keeps the local files from being erased while it is in use.
        return Stored(ListedStore(artifact.files, partial(self._read, artifact)))

    def _copy_of(self, artifact: Artifact) -> Path:
        return self._scratch.path / Path(artifact.folder).name

    def _read(self, artifact: Artifact, file: File) -> bytes:
        """The temporary folder may be purged too, while a notebook stays open."""
        path = self._copy_of(artifact) / file.path
        with suppress(FileNotFoundError):
            if is_intact(file, content := path.read_bytes()):
                return content
        self._download(artifact, [file])
        return path.read_bytes()

    def _download(self, artifact: Artifact, files: Sequence[File]) -> None:
        if wanted := {file.path: file for file in files}:
            with explained(), self.connection.reopened(), Progress() as progress:
                self.connection.retrying(lambda: self._fetch(artifact, wanted, progress), lambda: len(wanted))

    def _fetch(self, artifact: Artifact, wanted: dict[str, File], progress: Progress) -> None:
        """Takes each file out of `wanted` as it arrives, so that another try resumes."""
        folder, total, received = self._copy_of(artifact), sum(file.size_bytes for file in wanted.values()), 0
        request = messages.ReadFilesRequest(id=artifact.id, paths=wanted)
        stream = self.connection.receive(CATALOG, "ReadFiles", request, messages.ReadFilesResponse) if wanted else ()
        for path, pieces in groupby(stream, lambda piece: piece.path):
            content, target = b"".join(piece.data for piece in pieces), folder / path
            if not is_intact(wanted[path], content) or ".." in Path(path).parts or Path(path).is_absolute():
                raise UnavailableError("BAD_CHECKSUM", f"A file of {artifact.id} changed on its way. Try again.")
            target.parent.mkdir(parents=True, exist_ok=True)
            # Whole or not at all, since another thread may be reading it.
            (arriving := target.with_name(f"{target.name}.{threading.get_ident()}")).write_bytes(content)
            arriving.replace(target)
            received += wanted.pop(path).size_bytes
            progress.show("Downloading", received, total)
        if wanted:
            raise UnavailableError("DOWNLOAD_INCOMPLETE", f"The download of {artifact.id} was cut short.")
