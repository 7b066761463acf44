"""Reading a file within limits, and writing one so that a failure never damages what was there."""

import gzip
import io
import json
import os
import re
import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from forerun.data.errors import InputError

type Location = str | os.PathLike[str]


MAX_BYTES = 256 * 2**20
ACCEPTED = "expected CSV or TSV (plain or gzipped), Parquet or xlsx"

WESTERN = ("cp1252", "latin-1")  # the second has the five bytes that the first leaves undefined
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_SAMPLE = 8192
_PIECE = 2**20


def load(path: str | os.PathLike[str], name: str) -> bytes:
    """The content of a file, decompressed if it is gzipped."""
    try:
        with open(path, "rb", opener=_open_without_waiting) as file:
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


def _read_within_limit(file: BinaryIO, name: str) -> bytes:
    """In pieces, since one `read` up to the limit reserves that much memory for any file."""
    content = io.BytesIO()
    while piece := file.read(_PIECE):
        check_size(name, content.tell() + len(piece))
        content.write(piece)
    return content.getvalue()


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe that nobody writes to would otherwise block for ever."""
    if not hasattr(os, "O_NONBLOCK"):
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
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
    if target.exists() and any(Path(i).exists() and target.samefile(i) for i in inputs):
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
