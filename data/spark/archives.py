"""The streams of events in a file, a folder or an archive, found without unpacking to disk.

Archives and compression are recognised by their first bytes, and undone a chunk at a time. Each
limit is checked as the bytes stream past.
"""

import bz2
import gzip
import io
import json
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import zstandard

from forerun.data.errors import InputError
from forerun.data.files import Location
from forerun.data.urls import AccessError, downloaded, is_url, joined, list_url, without_secrets

type Chunks = Iterator[bytes]

MAX_BYTES = 64 * 2**30
# Logs shrink up to a hundredfold. A file that unpacks to far more than that is not a log.
MAX_GROWTH, ALWAYS_ALLOWED = 500, 256 * 2**20
MAX_INNER_ZIP = 256 * 2**20  # a zip inside an archive is held in memory
MAX_NESTING = 5
MAX_FILES = 10_000

HEAD = 2**16  # the bytes by which a file is recognised
_EVENT = re.compile(r'(?m)^\s*\{.*"Event"\s*:\s*"[\w.$]*(Spark|DBC|spark)')
# A line that Spark's logger printed, as text or, since Spark 4, as JSON.
_LOGGERS = "(SparkContext|SparkEnv|DAGScheduler|TaskSetManager|BlockManager|NativeCodeLoader)"
_TEXT_LINE = r"\W?[-/0-9]{8,10}[ T][:0-9]{8}([.,][0-9]{3})?\S? .{,40}\b(INFO|WARN)\b.{,60}"
_DRIVER_OUTPUT = re.compile(rf'(?m)^({_TEXT_LINE}|\{{"ts":.*"logger":"){_LOGGERS}\b')
_ZIP, _TAR, _TAR_AT = b"PK\x03\x04", b"ustar", 257

CHUNK = 2**20
MAX_BLOCK = 64 * 2**20
ZSTD_READ_SIZE = 2**11  # compressed bytes read at once, which unpack to at most one such block
_DAMAGE = (
    EOFError,
    IndexError,
    OSError,
    ValueError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    zipfile.BadZipFile,
    tarfile.TarError,
)

_LZ4_HEADER, _LZ4_STORED = struct.Struct("<8sBIII"), 0x10
_SNAPPY_MAGIC, _SNAPPY_HEADER = b"\x82SNAPPY\x00", 16


class EventStream(NamedTuple):
    name: str  # of the innermost file
    text: io.TextIOWrapper


class EventStreams:
    """The streams of events under a path. Each must be read before the next is asked for.

    Afterwards, `other_files` names the files that held no events, and `damaged` those that could
    not be read to their end. `has_driver_output` says whether Spark's text output was among them.
    """

    def __init__(self, path: Location):
        self.name = without_secrets(path)
        self.other_files: list[str] = []
        self.damaged: list[str] = []
        self.has_driver_output = False
        sizes = _file_sizes(path)
        self.files = list(sizes)
        self.limits = _SizeLimits(self.name, sum(sizes.values()))

    def __iter__(self) -> Iterator[EventStream]:
        for path in self.files:
            name = Path(without_secrets(path)).name
            with _opened(path) as file:
                if file.seekable() and file.peek().startswith(_ZIP):
                    yield from self._zip(name, file, 1)
                else:
                    yield from self._unwrap(name, _chunks_of(file), 0)

    def _unwrap(self, name: str, chunks: Chunks, depth: int) -> Iterator[EventStream]:
        """Undo one layer of compression or archiving, and then the next, down to the events."""
        self.limits.count_file(depth)
        file = _as_file(self._until_damage(name, chunks))
        head = file.read(HEAD)
        chunks = chain([head], _chunks_of(file))
        if decompress := next(
            (d for start, d in _DECOMPRESSORS.items() if head.startswith(start)), None
        ):
            yield from self._unwrap(name, decompress(_as_file(chunks)), depth + 1)
        elif head.startswith(_ZIP):
            yield from self._zip(name, self._in_memory(chunks), depth + 1)
        elif head.startswith(_TAR, _TAR_AT):
            yield from self._tar(name, chunks, depth + 1)
        elif _EVENT.search(text := _as_text(iter([head])).read()):
            yield EventStream(name, _as_text(chunks))
        elif head and not name.startswith("."):
            self.other_files.append(name)
            self.has_driver_output |= bool(_DRIVER_OUTPUT.search(text))

    def _until_damage(self, name: str, chunks: Chunks) -> Chunks:
        try:
            for chunk in chunks:
                self.limits.count_bytes(len(chunk))
                yield chunk
        except InputError:
            raise
        except _DAMAGE:
            self.damaged.append(name)

    def _in_memory(self, chunks: Chunks) -> io.BytesIO:
        """A zip lists its members at its end, so it cannot be streamed."""
        buffer = io.BytesIO()
        for chunk in chunks:
            buffer.write(chunk)
            if buffer.tell() > MAX_INNER_ZIP:
                size = MAX_INNER_ZIP // 2**20
                raise too_large(self.name, f"{size} MiB for a zip inside an archive")
        return buffer

    def _zip(self, name: str, file: IO[bytes], depth: int) -> Iterator[EventStream]:
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if member.flag_bits & 1:
                        raise InputError(f"{self.name} needs a password. Unpack it first.")
                    with archive.open(member) as inner:
                        yield from self._unwrap(
                            Path(member.filename).name, _chunks_of(inner), depth
                        )
        except InputError:
            raise
        except (*_DAMAGE, NotImplementedError) as error:
            raise InputError(
                f"{self.name}: the zip {name} is damaged or cut off ({error}). Download it again."
            ) from error

    def _tar(self, name: str, chunks: Chunks, depth: int) -> Iterator[EventStream]:
        try:
            with tarfile.open(fileobj=_as_file(chunks), mode="r|") as archive:
                for member in archive:
                    inner = archive.extractfile(member) if member.isfile() else io.BytesIO()
                    yield from self._unwrap(Path(member.name).name, _chunks_of(inner), depth)
        except tarfile.TarError:
            self.damaged.append(name)


def _file_sizes(path: Location) -> dict[Location, int]:
    if is_url(path):
        return {file.location: file.size for file in list_url(str(path))}
    try:
        root = Path(path)
        listed = (file for file in root.rglob("*") if file.is_file()) if root.is_dir() else [root]
        return {file: file.stat().st_size for file in sorted(islice(listed, MAX_FILES + 1))}
    except OSError as error:
        raise AccessError(f"{path} cannot be opened: {error.strerror}.") from error


def _opened(path: Location) -> AbstractContextManager[io.BufferedReader | io.BufferedRandom]:
    if is_url(path):
        return downloaded(str(path))
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise AccessError(f"{path} cannot be opened: {error.strerror}.") from error


class _SizeLimits:
    """Counts the bytes and files of one log, and raises when they pass a limit."""

    def __init__(self, name: str, bytes_on_disk: int):
        self.name, self.bytes, self.files = name, 0, 0
        self.max_bytes = min(MAX_BYTES, max(ALWAYS_ALLOWED, MAX_GROWTH * bytes_on_disk))

    def count_bytes(self, size: int) -> None:
        self.bytes += size
        if self.bytes > self.max_bytes:
            raise too_large(
                self.name,
                f"{MAX_BYTES // 2**30} GiB unpacked, or {MAX_GROWTH} times its size on disk",
            )

    def count_file(self, depth: int) -> None:
        self.files += 1
        if self.files > MAX_FILES:
            raise too_large(self.name, f"{MAX_FILES:,} files")
        if depth > MAX_NESTING:
            raise too_large(self.name, f"{MAX_NESTING} layers of archives and compression")


def too_large(name: str, limit: str) -> InputError:
    return InputError(f"{name} is past the limit of {limit}. Give the log of one shorter run.")


def holds_events(path: Location) -> bool:
    """Whether a path is meant as an event log. It reads no further than the first events."""
    if is_url(path):  # no other input may be one
        return True
    try:
        if not Path(path).is_file():
            return Path(path).is_dir()
        streams = EventStreams(path)
        return any(True for _ in streams) or streams.has_driver_output
    except (InputError, OSError):
        return False


def entries_of(path: Location) -> list[Location]:
    """The files and folders directly in a folder, but for hidden ones. A file has none."""
    if not is_url(path):
        return [*sorted(Path(path).glob("[!.]*"))]
    names = {file.relative.partition("/")[0] for file in list_url(str(path))}
    return [joined(str(path), name) for name in sorted(names) if name and name[0] != "."]


def _chunks_of(file: Any) -> Chunks:
    """Unlike `read`, `read1` returns the bytes before a cut-off end, and only then raises."""
    return iter(partial(file.read1, CHUNK), b"")


def _as_file(chunks: Chunks) -> io.BufferedReader:
    return io.BufferedReader(_ChunkFile(chunks), CHUNK)


def _as_text(chunks: Chunks) -> io.TextIOWrapper:
    """Decoded as `json.loads` would decode the bytes."""
    file = _as_file(chunks)
    return io.TextIOWrapper(file, json.detect_encoding(file.peek()), "replace", newline="\n")


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Chunks):
        self.chunks, self.unread = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.unread = self.unread or memoryview(next(self.chunks, b""))
        size = min(len(buffer), len(self.unread))
        buffer[:size], self.unread = self.unread[:size], self.unread[size:]
        return size


def _zstd(file: io.BufferedReader) -> Chunks:
    """The library's reader would drop the last block of a frame that is still open."""
    decoder = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    return map(decoder.decompress, iter(partial(file.read, ZSTD_READ_SIZE), b""))


def _lz4(file: io.BufferedReader) -> Chunks:
    """The blocks of lz4-java, which Spark writes in place of the standard LZ4 frame."""
    while header := file.read(_LZ4_HEADER.size):
        magic, method, packed, size, _ = _LZ4_HEADER.unpack(header)
        if magic != b"LZ4Block":
            raise ValueError("not a block")
        block = _block(file, packed)
        yield block if method & 0xF0 == _LZ4_STORED else _unpacked(block, size, "lz4_raw")


def _snappy(file: io.BufferedReader) -> Chunks:
    """The blocks of snappy-java. A block begins with its unpacked size, seven bits to a byte."""
    while start := file.read(4):
        if start == _SNAPPY_MAGIC[:4]:
            file.read(_SNAPPY_HEADER - 4)
            continue
        block, size = _block(file, int.from_bytes(start)), 0
        for place, byte in enumerate(block[:5]):
            size |= (byte & 0x7F) << (7 * place)
            if byte < 0x80:
                break
        yield _unpacked(block, size, "snappy")


def _lzf(file: io.BufferedReader) -> Chunks:
    """The blocks of compress-lzf: "ZV", whether it is packed, and its sizes in two bytes each."""
    while header := file.read(5):
        magic, is_packed, size = struct.unpack(">2s?H", header)
        if magic != b"ZV":
            raise ValueError("not a block")
        yield _unpacked_lzf(_block(file, size + 2)[2:]) if is_packed else _block(file, size)


def _unpacked_lzf(block: bytes) -> bytes:
    """Runs of literal bytes, and copies of earlier output. No library of ours decodes LZF."""
    out, at = bytearray(), 0
    while at < len(block):
        length, low_bits = divmod(block[at], 32)
        if length == 0:
            out += block[at + 1 : at + low_bits + 2]
            at += low_bits + 2
            continue
        if length == 7:
            at += 1
            length += block[at]
        back, length, at = 256 * low_bits + block[at + 1] + 1, length + 2, at + 2
        if back > len(out):
            raise ValueError("not a block")
        earlier = out[len(out) - back : len(out) - back + length]
        out += (earlier * -(-length // back))[:length]  # a copy may overlap itself
    return bytes(out)


def _block(file: io.BufferedReader, size: int) -> bytes:
    block = file.read(min(size, MAX_BLOCK))
    if len(block) < size:
        raise EOFError
    return block


def _unpacked(block: bytes, size: int, codec: str) -> bytes:
    if size > MAX_BLOCK:
        raise ValueError("not a block")
    return bytes(pa.decompress(block, size, codec, asbytes=True))


_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], Chunks]] = {
    b"\x1f\x8b": lambda file: _chunks_of(gzip.GzipFile(fileobj=file)),
    b"BZh": lambda file: _chunks_of(bz2.BZ2File(file)),
    b"\xfd7zXZ": lambda file: _chunks_of(lzma.LZMAFile(file)),  # noqa: SIM115
    b"\x28\xb5\x2f\xfd": _zstd,
    b"LZ4Block": _lz4,
    b"ZV\x00": _lzf,
    b"ZV\x01": _lzf,
    _SNAPPY_MAGIC: _snappy,
}
