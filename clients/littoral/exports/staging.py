"""Outputs appear whole or not at all. They are written in hidden drafts, which outlast no command for long."""

import errno
import hashlib
import json
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from littoral.errors import BadInputError, UnavailableError
from littoral.places import local_folder

DRAFT = re.compile(r"\.littoral-draft-([0-9a-f]{8})-[0-9a-f]{12}")
PLAN = "plan.json"
NO_LOCK = (Timeout, NotImplementedError, OSError)
# A lock on a network file system may not be seen from another machine.
OTHER_HOSTS_PATIENCE_SECONDS = 3600


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or of a folder's names and files. Empty for a link, a device or nothing."""
    if path.is_symlink():
        return ""
    if path.is_dir():
        listing = [(inner.name, checksum(inner)) for inner in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    if not path.is_file():
        return ""
    status = path.stat()
    # A file system's clock is coarse, so only a file that has been still for a while is known by its times.
    is_settled = time.time() - status.st_ctime > 2
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return (_file_checksum if is_settled else _file_checksum.__wrapped__)(path, version)


@lru_cache(maxsize=256)
def _file_checksum(path: Path, version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def holds_nothing(path: Path) -> bool:
    """Whether replacing it would lose nothing."""
    if path.is_symlink():
        return False
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and not path.stat().st_size)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UnavailableError("DISK_FULL", f"There is no room for {path}. Free some and run again.") from error
        raise BadInputError(
            "CANNOT_WRITE", f"{path} cannot be written: {error.strerror or error}. Choose another place."
        ) from error


@contextmanager
def draft_for(path: Path, to_join: bool = False) -> Iterator[Path]:
    """Yields a place of the same name on the same file system, which is erased afterwards."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_drafts(path.parent)
        with _scratch(path if to_join and path.is_dir() else path.parent) as scratch:
            (scratch / "new").mkdir()
            yield scratch / "new" / (path.name or "root")


@contextmanager
def staged(path: str | Path) -> Iterator[Path]:
    """Yields where to write a file or folder, which takes the place of `path` if the block succeeds."""
    path = Path(path).resolve()
    with draft_for(path) as draft:
        yield draft
        put_in_place(draft, path)


def put_in_place(draft: Path, path: Path) -> None:
    if draft.is_dir() and path.exists():
        path.replace(draft.parent.with_name("old"))
    draft.replace(path)


def join_folder(draft: Path, folder: Path, replaceable: Callable[[], Mapping[str, str]], last: str = "") -> None:
    """Move the draft's files into a folder, `last` after the others. What else the folder holds stays.

    `replaceable` gives the checksums of the files to replace or remove, or raises. Once the plan is written, the
    move is finished by this process, or by the next one to use the folder.
    """
    name = hashlib.sha256(bytes(folder)).hexdigest()[:2]
    with FileLock(local_folder() / f"outputs-{name}.lock"):
        clear_drafts(folder)
        old = replaceable()
        if not folder.exists():
            draft.replace(folder)
            return
        names = sorted({*old, *(file.name for file in draft.iterdir())}, key=lambda name: (name == last, name))
        with _scratch(folder) as scratch:
            draft.replace(scratch / "new")
            plan = [(name, old.get(name), (scratch / "new" / name).exists()) for name in names]
            (scratch / "partial").write_text(json.dumps(plan))
            (scratch / "partial").replace(scratch / PLAN)


def _host() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    scratch = parent / f".littoral-draft-{_host()}-{uuid.uuid4().hex[:12]}"
    scratch.mkdir(mode=0o700)
    try:
        with ExitStack() as held:
            # Some parallel file systems have no locks. Outputs are written there all the same.
            with suppress(*NO_LOCK):
                held.enter_context(FileLock(scratch / "held", blocking=False))
                (scratch / "ready").touch()
            try:
                yield scratch
            finally:
                _finish(scratch)
    finally:
        # On NFS the lock's file can go only once it is closed.
        if not (scratch / PLAN).exists():
            shutil.rmtree(scratch, ignore_errors=True)


def _finish(scratch: Path) -> None:
    for name, old, has_new in json.loads((scratch / PLAN).read_bytes()) if (scratch / PLAN).exists() else ():
        target, new = scratch.parent / Path(name).name, scratch / "new" / Path(name).name
        if (new.exists() or not has_new) and (holds_nothing(target) or checksum(target) == old):
            if has_new:
                new.replace(target)
            else:
                target.unlink(missing_ok=True)
    (scratch / PLAN).unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def clear_drafts(folder: Path) -> None:
    """Erase the drafts of commands that were killed, after finishing any move that they had begun."""
    for scratch in list(folder.glob(".littoral-draft-*")):
        if not (found := DRAFT.fullmatch(scratch.name)) or scratch.is_symlink():
            continue
        with suppress(*NO_LOCK):
            age = time.time() - scratch.stat().st_mtime
            is_lock_sure = found[1] == _host() and (scratch / "ready").exists()
            if is_lock_sure or (scratch / PLAN).exists() or age > OTHER_HOSTS_PATIENCE_SECONDS:
                with FileLock(scratch / "held", blocking=False):
                    _finish(scratch)
