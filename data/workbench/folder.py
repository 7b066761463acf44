"""A study's folder: what is in it, and who may go on with it."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from forerun.data.errors import InputError, warn
from forerun.data.files import Location, check_writable, write_atomically

FORMAT_VERSION = 1
DESCRIPTION, RUNS, OUTPUT, FIT, SUMMARY = (
    "study.json",
    "runs.csv",
    "output",
    "fit.nc",
    "summary.json",
)
# Runs that differ in any of these do not measure the same thing.
FIXED = {
    "command": "the command",
    "settings": "the settings",
    "cores": "--cores",
    "memory": "--memory",
    "fixed_fraction": "--fraction",
    "priced": "prices",
}
_WAY_OUT = "Name another folder with -o."


class Folder:
    def __init__(self, path: Location):
        self.path = Path(path)
        self.about: dict[str, Any] = {}

    @contextmanager
    def held(self, fixed: Mapping[str, Any]) -> Iterator[None]:
        """Keep others out, and check that any study in the folder has the same `fixed`."""
        check_writable(self.path / DESCRIPTION)
        self._saved()  # before the lock leaves a file among someone else's
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another forerun learn is at work in {self.path}. Wait for it, or name another "
                "folder with -o."
            ) from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be locked: {error.strerror}.") from error
        try:
            self._take_over(self._saved(), fixed)
            yield
        finally:
            lock.release()

    def describe(self, **facts: Any) -> None:
        self.about |= facts
        self.write_json(DESCRIPTION, self.about)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, f"{json.dumps(content, indent=2)}\n".encode())

    def sync(self) -> None:
        """A new file outlasts a power cut only once its folder has been written too."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:  # some network file systems cannot
            pass
        finally:
            os.close(descriptor)

    def _take_over(self, saved: dict[str, Any], fixed: Mapping[str, Any]) -> None:
        if saved.get("gave_up"):
            self._set_aside()
        elif saved and self._has_runs():
            for key in (key for key in FIXED if saved.get(key) != fixed[key]):
                raise InputError(
                    f"{self.path} holds a study that differs in {FIXED[key]}: it has "
                    f"{_shown(saved.get(key))}, and this has {_shown(fixed[key])}. {_WAY_OUT}"
                )
        elif saved:
            (self.path / RUNS).unlink(missing_ok=True)  # only a header, maybe of other settings
        self.about = {**saved, "format_version": FORMAT_VERSION, **fixed, "gave_up": False}

    def _has_runs(self) -> bool:
        log = self.path / RUNS
        return log.is_file() and b"\n" in log.read_bytes().strip()

    def _set_aside(self) -> None:
        """Nothing worked last time. The cause may be mended now, so everything gets a new try."""
        aside = next(p for n in count(1) if not (p := self.path / f"failed-{n}").exists())
        aside.mkdir()
        for path in filter(Path.exists, (self.path / RUNS, self.path / OUTPUT)):
            path.rename(aside / path.name)
        warn(f"No run finished last time, so the study starts afresh. Those runs are in {aside}.")

    def _saved(self) -> dict[str, Any]:
        path = self.path / DESCRIPTION
        if not path.exists():
            for name in (name for name in (RUNS, FIT, SUMMARY) if (self.path / name).exists()):
                raise InputError(
                    f"{self.path / name} is not from forerun learn, as there is no {DESCRIPTION} "
                    f"beside it. {_WAY_OUT}"
                )
            return {}
        try:
            saved: dict[str, Any] = json.loads(path.read_bytes())
            newer = saved["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not the description of a study. {_WAY_OUT}") from error
        if newer:
            raise InputError(
                f"{path} has format version {saved['format_version']}, and this forerun reads up "
                f"to {FORMAT_VERSION}. Upgrade forerun."
            )
        return saved


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"`{shlex.join(map(str, value))}`"
    return "some" if value is True else str(value or "none")
