"""An HDF5 file whose failed write is one error.

HDF5 writes as each object is freed, where h5py can only print a traceback and carry on. So it is never told.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _FirstFailure(io.FileIO):
    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        left = whole = memoryview(content).cast("B")
        try:
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return 0 if self.failure else super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def readinto(self, buffer: Any, /) -> int:
        """What was not written cannot be read back, which ends the work early."""
        if self.failure:
            raise self.failure
        return super().readinto(buffer) or 0


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    with _FirstFailure(path, "w+") as target:
        try:
            with h5py.File(target, "w", rdcc_nbytes=0) as file:  # a chunk cache would be read as it is freed
                yield file
        finally:
            if target.failure:
                raise target.failure
