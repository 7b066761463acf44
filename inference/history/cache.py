"""What `history` has worked out so far: a small file for each log, and two for each job.

Each is written whole or not at all, and is named by a digest of all that it depends on. So a killed
call resumes, and a changed log is read again.
"""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from forerun.data.errors import InputError
from forerun.data.files import Location, check_writable, write_atomically
from forerun.data.urls import is_url, without_secrets

FORMAT = 2


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class Cache:
    def __init__(self, history: Location, root: Location | None):
        source = without_secrets(history) if is_url(history) else str(Path(history).resolve())
        home = user_cache_path("forerun") if root is None else Path(root)
        self.folder = home / f"history-{digest(source.rstrip('/'))}"
        self._version, self._used = (FORMAT, version("forerun")), set[Path]()
        try:
            check_writable(self.folder / "entry")
        except InputError as error:
            raise InputError(f"{error} Name another folder for the cache with --cache.") from None

    def path(self, key: object, suffix: str = ".json") -> Path:
        path = self.folder / f"{digest(self._version, key)}{suffix}"
        self._used.add(path)
        return path

    def load[T](self, key: object, kind: type[T]) -> T | None:
        """None if it was never saved, or its file is damaged."""
        try:
            return msgspec.json.decode(self.path(key).read_bytes(), type=kind)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def save(self, key: object, value: object) -> None:
        write_atomically(self.path(key), msgspec.json.encode(value))

    def prune(self) -> None:
        """Delete the entries that this call had no use for, such as fits that were replaced."""
        for path in set(self.folder.glob("[!.]*")) - self._used:
            with suppress(OSError):
                path.unlink()
