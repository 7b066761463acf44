"""The caches of compiled code, which must never stop a command when they cannot be written.

Numba, PyTensor and Matplotlib keep theirs beside the code or under the home folder. In many
containers both are read-only.
"""

import getpass
import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


def redirect_if_home_is_read_only() -> None:
    """Point the caches at a temporary folder. Call it before those libraries are imported."""
    home = os.path.expanduser("~")  # noqa: PTH111 (`Path.home` raises for a user without one)
    inside = [os.path.join(home, name) for name in (".pytensor", ".cache")]  # noqa: PTH118
    places = [home, *filter(os.path.exists, inside)]  # another user may have made them
    if all(os.access(place, os.W_OK) for place in places) or not (folder := _private_folder()):
        return
    os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    if "compiledir" not in (flags := os.environ.get("PYTENSOR_FLAGS", "")):
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder / 'pytensor'},{flags}".rstrip(",")


def _private_folder() -> Path | None:
    """A cache holds code that is run, so a folder that someone else could write in is not used."""
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        folder = Path(tempfile.gettempdir(), f"forerun-cache-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if (found.st_uid, found.st_mode & ~stat.S_ISGID) == (user, stat.S_IFDIR | 0o700):
            return folder
        return Path(tempfile.mkdtemp(prefix="forerun-cache-"))
    return None


@cache
def tolerate_full_disk() -> None:
    """Make Numba go on when it cannot save code. It has no setting for that."""
    from numba.core.caching import IndexDataCacheFile

    save = IndexDataCacheFile.save

    def save_if_possible(self: Any, key: Any, data: Any) -> None:
        try:
            save(self, key, data)
        except OSError:
            # The index is written first, and must not name an older version's code.
            with suppress(OSError):
                Path(self._index_path).unlink()

    IndexDataCacheFile.save = save_if_possible
