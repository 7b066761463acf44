"""An append-only file that survives a crash: the storage under a trace and a learning log.

A record is on the disk when `append` returns, and a failed write leaves none of it. Only a kill or
a power cut can leave a partial record at the end. Each format knows how to recognise one, and
removes it with `truncate` when it is next opened.

SQLite would do this for us, but these files are released as CSV that people open and edit.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import lock_descriptor

from forerun.data.errors import InputError, warn


class Journal:
    """An open journal. `open_journal` makes one."""

    def __init__(self, path: Path, file: BinaryIO):
        self.path, self._file = path, file

    @property
    def size(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def lock(self, busy_message: str) -> None:
        """Keep other writers out until the file is closed or this process dies."""
        try:
            acquired = lock_descriptor(self._file.fileno(), blocking=False)
        except OSError as error:  # Clusters often have network file systems without locks.
            warn(
                f"{self.path} cannot be locked ({error.strerror}), so make sure that no other "
                "forerun writes there at the same time."
            )
            return
        if not acquired:
            raise InputError(busy_message)

    def read(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def append(self, record: bytes) -> None:
        start, unwritten = self.size, memoryview(record)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            self.truncate(start)
            raise InputError(f"{self.path} could not be written: {error.strerror}.") from error
        except BaseException:
            # Ctrl-C usually arrives during the slow fsync, when the record is already complete.
            if self.size < start + len(record):
                self.truncate(start)
            raise

    def truncate(self, size: int) -> None:
        self._file.truncate(size)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Open the file at `path`, creating it and its folders if they are missing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Unbuffered, so that closing the file cannot write bytes that were rolled back.
        file = path.open("a+b", buffering=0)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    with file:
        yield Journal(path, file)
