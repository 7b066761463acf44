"""Files that are named by a URL, such as s3://bucket/logs, read through fsspec."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from forerun.data.errors import InputError

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+"
# fsspec chains file systems with "::", as in simplecache::s3://bucket/logs.
_URL = re.compile(rf"(?:{_SCHEME}::)*{_SCHEME}://")
_CHAIN = re.compile(rf"::(?={_URL.pattern})")
_CREDENTIALS = re.compile(
    rf"""^(?!(?:abfs|wasb)s?://[a-z0-9$-]+@)  # what Azure puts there is a container
    ({_SCHEME}://)
    (?: [^/?]*@
      | [^/?:\[]*:(?!\d+[/?])[^@]*@  # a password with a slash, unlike a port and then a path
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_QUERY = re.compile(r"\?.*", re.DOTALL)
# What file systems call the time or the digest that changes with a file's content.
_VERSIONS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "updated", "created")


class AccessError(InputError):
    """A file could not be reached. Unlike a fault in its content, that may pass by itself."""


class Listed(NamedTuple):
    """A file. `relative` is its path in the listed folder, or "" if it was listed itself."""

    location: str
    relative: str
    size: int
    version: str


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def without_secrets(path: str | os.PathLike[str]) -> str:
    """A URL without its credentials and its query, which may be signed. A path is unchanged."""
    text = os.fspath(path)
    if not is_url(text):
        return text
    return "::".join(_QUERY.sub("", _CREDENTIALS.sub(r"\1", url)) for url in _CHAIN.split(text))


def joined(url: str, relative: str) -> str:
    base, mark, query = url.partition("?")
    return f"{base.rstrip('/')}/{relative}{mark}{query}" if relative else url


def list_url(url: str) -> list[Listed]:
    """The file at a URL, or the files at any depth under it."""
    with _file_system(url) as (system, path):
        system.invalidate_cache()  # a long-lived process must see new logs
        info = system.info(path)
        found = system.find(path, detail=True) if info["type"] == "directory" else {path: info}
    files = []
    for name, info in sorted(found.items()):
        if info["type"] != "directory" and not name.endswith("/"):
            relative = name.removeprefix(path).lstrip("/")
            version = " ".join(str(info[key]) for key in _VERSIONS if key in info)
            files.append(Listed(joined(url, relative), relative, info["size"] or 0, version))
    return files


@contextmanager
def downloaded(url: str) -> Iterator[BufferedRandom]:
    """A temporary copy, so that a dropped connection is never taken for a file that is cut off."""
    with TemporaryFile() as copy:
        with _file_system(url) as (system, path), system.open(path, "rb") as remote:
            shutil.copyfileobj(remote, copy)
        copy.seek(0)
        yield copy


@contextmanager
def _file_system(url: str) -> Iterator[tuple[Any, str]]:
    from fsspec import url_to_fs

    name = without_secrets(url)
    try:
        yield url_to_fs(url)
    except ImportError as error:
        remedy = "Install it with: pip install 'forerun[s3]'" if url.startswith("s3") else error
        raise AccessError(f"{name} needs a package that is not installed. {remedy}") from None
    except FileNotFoundError:
        raise AccessError(f"{name}: no such file or folder.") from None
    except Exception as error:  # each storage library has errors of its own
        # Their messages may quote any part of the URL.
        cause = " ".join(str(error).split()) if name == url else type(error).__name__
        raise AccessError(f"{name} cannot be read: {cause.rstrip('.')}.") from None
