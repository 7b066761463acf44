"""Standard output and standard error that may be closed, full or cut off by their reader."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from forerun.data.errors import InputError

BROKEN_PIPE = 141  # as for a program that SIGPIPE ends


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Within this, a message that cannot be written is dropped, and such a result is an error."""
    # Python has no stream for one that is closed. Until its number is taken, the next file to be
    # opened would get it, along with whatever a library prints. The first of these is read-only.
    stdout = sys.stdout or open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: PTH123, SIM115
    stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
    with (
        redirect_stdout(cast(TextIO, _Results(stdout))),
        redirect_stderr(cast(TextIO, _Messages(stderr))),
    ):
        yield


class _Messages:
    def __init__(self, stream: TextIO):
        self._stream = stream
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if text == "":  # with which Click probes a stream, ignoring any error
            return 0
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # What is left in the buffer would fail again as Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            self._failed(error)
        return len(text)

    def _failed(self, error: OSError) -> None:
        pass


class _Results(_Messages):
    def _failed(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
            sys.exit(BROKEN_PIPE)
        raise InputError(f"standard output cannot be written: {error.strerror}.") from error
