"""Opening users' files: the limits, and errors that name the file and what was expected."""

import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from littoral.errors import BadInputError
from littoral.run_record import outputs_in

LIMITS = {
    "rows": 50_000_000,
    "features": 500_000,
    "sections": 5_000,
    "states or gene sets": 50_000,
    "values held in memory": 2_000_000_000,  # non-zero counts of the formats that cannot be read by rows
    "bytes in a small table": 2**28,
    "rows of a small table": 5_000_000,
    "cells of a small table": 50_000_000,
    "bytes in one line": 2**26,
    "bytes of text": 2**36,
    "bytes of an R object": 2**36,
    "pixels decoded at once": 1_000_000_000,
}
NAMES_SHOWN = 6
MOST_COMPRESSION, ALWAYS_BELIEVED = 1100, 2**24  # deflate reaches 1,032 on a run of one byte
_READ_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, SyntaxError, ArithmeticError, RuntimeError)


def check_limit(what: str, amount: float, source: object) -> None:
    if amount > LIMITS[what]:
        raise BadInputError(
            "TOO_LARGE", f"{source} is past the limit of {LIMITS[what]:,} {what}. Split it, or use a smaller form."
        )


def check_claim(size: float, path: Path) -> None:
    """Refuses a header that claims more bytes than the file could hold, before any memory is spent on them."""
    if size > ALWAYS_BELIEVED:
        held = sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]))
        if size > ALWAYS_BELIEVED + MOST_COMPRESSION * held:
            raise BadInputError(
                "DAMAGED_FILE",
                f"{path} claims {size:,.0f} bytes of data, which its {held:,} bytes cannot hold. It is truncated or "
                "damaged: copy or export it again.",
            )


def some(names: Any) -> str:
    listed = [str(name) for name in list(names)[: NAMES_SHOWN + 1]]
    return ", ".join(listed[:NAMES_SHOWN]) + (", …" if len(listed) > NAMES_SHOWN else "")


def existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        raise BadInputError("MISSING_FILE", f"{path} does not exist. Check the path.")
    return path


def extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_r_file(source: object) -> bool:
    return isinstance(source, Path) and extension(source) in (".rds", ".rda", ".rdata")


@contextmanager
def reading(path: object, expected: str, *more: type[Exception]) -> Iterator[None]:
    """Turns whatever a library raises on a bad file into an error that names the file."""
    errors: tuple[type[Exception], ...] = (*_READ_ERRORS, zlib.error, zipfile.BadZipFile, lzma.LZMAError, *more)
    try:
        yield
    except BadInputError:
        raise
    except UnicodeError as error:
        raise BadInputError(
            "DAMAGED_FILE", f"{path} is damaged, or is not UTF-8. Export it again, as UTF-8."
        ) from error
    except PermissionError as error:
        raise BadInputError("UNREADABLE_FILE", f"You may not read {path}. Change its permissions.") from error
    except errors as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0][:200]
        raise BadInputError(
            "DAMAGED_FILE",
            f"{path} could not be read as {expected} ({detail}). It is truncated, damaged or of another format: "
            "copy or export it again.",
        ) from error


@contextmanager
def optional(notes: list[str], what: str, *, is_needed: bool = False) -> Iterator[None]:
    """A damaged optional file never blocks counts and positions, unless the user asked for it."""
    try:
        yield
    except BadInputError as error:
        if is_needed:
            raise
        notes.append(f"Read without {what}: {error}")


def open_bytes(path: Path) -> IO[bytes]:
    """Browsers unzip downloads and keep the name, so the first bytes decide."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def small_bytes(path: Path) -> bytes:
    chunks: list[bytes] = []
    with open_bytes(path) as file:
        while chunk := file.read(2**22):
            chunks.append(chunk)
            check_limit("bytes in a small table", len(chunks) * 2**22, path)
    return b"".join(chunks)


def entries(folder: Path) -> list[Path]:
    """A folder's files and folders, without hidden ones, macOS's shadows, broken links and Littoral's outputs."""
    listed = sorted(set(folder.iterdir()) - {folder / name for name in outputs_in(folder)}) if folder.is_dir() else []
    return [path for path in listed if not path.name.startswith((".", "~$", "__MACOSX")) and path.exists()]


def prefix_before(path: Path, ending: str) -> str | None:
    """The sample's part of a file's name. Some GEO deposits put it last, as in GSM1_matrix_A.mtx."""
    name = path.name.removesuffix(".gz")
    if name.lower().endswith(ending.lower()):
        return name[: -len(ending)].rstrip("_-. ")
    stem, dot, suffix = map(re.escape, ending.partition("."))
    found = name.startswith("GSM") and dot and re.fullmatch(rf"(?i)(GSM\d+)_{stem}[_.-](.+)\.{suffix}", name)
    return "_".join(found.groups()) if found else None


@dataclass(frozen=True)
class Bundle:
    """The files of one sample. A GEO deposit holds many in one folder, each under its own prefix."""

    folder: Path
    prefix: str = ""
    alone: bool = True
    longer: tuple[str, ...] = ()  # other samples' prefixes that start with this one

    @property
    def name(self) -> str:
        folder = self.folder.resolve()
        return self.prefix or (folder.parent if folder.name == "outs" else folder).name

    def find(self, *endings: str) -> Path | None:
        """The file with the first of these endings that is there, in the folder or its `spatial`."""
        spatial = [path for path in entries(self.folder) if self._is_spatial(path)]
        listed = [path for folder in (self.folder, *spatial) for path in entries(folder)]
        for ending in endings:
            named = [(path, prefix) for path in listed if (prefix := prefix_before(path, ending)) is not None]
            own = [path for path, prefix in named if prefix == self.prefix or (not prefix and path.parent in spatial)]
            near = [path for path, prefix in named if self.alone or self._extends(prefix)]
            if own or len(near) == 1:
                return (own or near)[0]
        return None

    def need(self, what: str, *endings: str) -> Path:
        path = self.find(*endings)
        if path is None:
            raise BadInputError(
                "MISSING_FILE",
                f"{self.folder / self.prefix} lacks {what}: expected {' or '.join(endings)}. Copy the whole output.",
            )
        return path

    def _extends(self, prefix: str) -> bool:
        return prefix.startswith(f"{self.prefix}_") and not prefix.startswith(self.longer)

    def _is_spatial(self, path: Path) -> bool:
        prefix = prefix_before(path, "spatial")
        return prefix is not None and (self.alone or prefix == self.prefix) and path.is_dir()
