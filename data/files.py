"""Reading a file within limits, and writing one so that a failure never damages what was there."""

import gzip
import io
import json
import os
import re
import secrets
import select
import stat
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from forerun.data.errors import InputError
from forerun.data.urls import without_secrets

type Location = str | os.PathLike[str]


MAX_BYTES = 256 * 2**20
ACCEPTED = "expected CSV or TSV (plain or gzipped), Parquet or xlsx"
STANDARD_INPUT = "-"
PIPE_WAIT = 5.0  # seconds for a program to start writing to a named pipe

WESTERN = ("cp1252", "latin-1")  # the second has the five bytes that the first leaves undefined
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_SAMPLE = 8192
_PIECE = 2**20


@dataclass(frozen=True)
class Piped:
    """The path of a pipe, with what came through it."""

    path: str
    content: bytes = field(repr=False)

    def __fspath__(self) -> str:
        return self.path


def rereadable[T](source: T) -> T | Piped:
    """The same source, in a form that can be read more than once even if it is a pipe."""
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        is_stored = is_folder(path) or os.path.isfile(path)  # noqa: PTH113
        # On macOS, /dev/stdin keeps its position even when it stands for a file.
        if path == STANDARD_INPUT or path.startswith(("/dev/stdin", "/dev/fd/")) or not is_stored:
            return Piped(path, load(source, name_of(path)))
    return source


def is_folder(path: Location) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)


def name_of(path: Location) -> str:
    """What messages call a file."""
    return "standard input" if os.fspath(path) == STANDARD_INPUT else without_secrets(path)


def load(path: Location, name: str) -> bytes:
    """The content of a file, a pipe or standard input, decompressed if it is gzipped."""
    if isinstance(path, Piped):
        return path.content
    try:
        if os.fspath(path) == STANDARD_INPUT:
            if not hasattr(sys.stdin, "buffer"):
                raise InputError(f"{name}: it is closed; name a file instead")
            content = _read_within_limit(sys.stdin.buffer, name)
        else:
            with open(path, "rb", opener=_open_without_hanging) as file:
                check_size(name, os.fstat(file.fileno()).st_size)
                content = _read_within_limit(file, name)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: no such file") from None
    except IsADirectoryError:
        raise InputError(f"{name}: this is a directory; {ACCEPTED}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({getattr(error, 'strerror', error)})") from None
    return _gunzip(content, name) if content.startswith(b"\x1f\x8b") else content


def files_in(folder: Location) -> list[Path]:
    """The files at any depth, without hidden ones and those that Spark marks with an underscore."""
    found = []
    for parent, folders, files in Path(folder).walk():
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        found += [parent / name for name in files if not name.startswith((".", "_"))]
    return sorted(path for path in found if path.is_file())


def starts_with(path: Path, *signatures: bytes) -> bool:
    """Whether a file starts in one of these ways. The rest of it is not read."""
    try:
        with path.open("rb") as file:
            return file.read(max(map(len, signatures))).startswith(signatures)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None


def _read_within_limit(file: BinaryIO, name: str) -> bytes:
    """In pieces, since one `read` up to the limit reserves that much memory for any file."""
    content = io.BytesIO()
    while piece := file.read(_PIECE):
        check_size(name, content.tell() + len(piece))
        content.write(piece)
    return content.getvalue()


def _open_without_hanging(path: str, flags: int) -> int:
    """Opening a named pipe that nobody writes to would otherwise block for ever."""
    if not hasattr(os, "O_NONBLOCK"):
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        # After this, reading waits for a writer however slow, and ends at once if there is none.
        select.select([descriptor], [], [], PIPE_WAIT)
    os.set_blocking(descriptor, True)
    return descriptor


def _gunzip(packed: bytes, name: str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            size = file.seek(MAX_BYTES + 1)  # This measures it, and keeps none of it.
            check_size(name, size)
            file.seek(0)
            return file.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(name, "gzip", error) from None


def damaged(name: str, kind: str, cause: BaseException) -> InputError:
    """The error for a file that starts as `kind` does, but that its library cannot read."""
    detail = " ".join(str(cause).split())[:200]
    return InputError(f"{name}: damaged {kind} file ({detail}); save or copy it again")


def decode(content: bytes, name: str) -> tuple[str, list[str]]:
    """The text of a file with every line ending in LF, and notes on what was assumed."""
    if not content:  # The decoder would log a complaint about it.
        return "", []
    from bs4.dammit import UnicodeDammit  # a forecast from settings alone need not load it

    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), *WESTERN])
    text, notes = decoded.unicode_markup or "", []
    if decoded.original_encoding in WESTERN:
        notes.append("read as Windows-1252, because it is not UTF-8")

    # Concatenated files have byte order marks in the middle, and DOS files end in Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")

    control = _CONTROL.search(text, 0, _SAMPLE)
    junk = control.start() if control else text.find("\0")
    if junk >= 0:
        line = text.count("\n", 0, junk) + 1
        raise InputError(f"{name}, line {line}: found binary data, {ACCEPTED}")
    return text, notes


def check_size(name: str, size: int) -> None:
    """Refuse a file of more than `MAX_BYTES`, once decompressed."""
    if size > MAX_BYTES:
        raise too_large(name, f"{MAX_BYTES // 2**20} MiB uncompressed")


def too_large(name: str, limit: str) -> InputError:
    return InputError(f"{name}: larger than the limit of {limit}; keep only the part that you need")


def check_writable(path: Location, *, inputs: Iterable[Location] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is an input."""
    target = Path(path)
    try:
        if target.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        folder = next(parent for parent in target.absolute().parents if parent.exists())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            f"{path} cannot be written: {folder} is not a folder that you can write in."
        )
    if target.exists() and any(os.path.exists(i) and target.samefile(i) for i in inputs):  # noqa: PTH110
        raise InputError(f"{path} is also an input, and would be lost. Name another file to write.")


def write_atomically(path: Location, content: bytes | memoryview) -> None:
    """Write under a temporary name, then rename."""
    check_writable(path)
    target = Path(os.path.realpath(path))  # `resolve` fails on a loop of links
    temporary = target.with_name(f".forerun-{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():  # a pipe or a device must stay one
            target.write_bytes(content)
            return
        with temporary.open("wb") as file:
            if target.exists():  # first, so that private content is never open to others
                temporary.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):  # it is gone, or could never be made
            temporary.unlink()
