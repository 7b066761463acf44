"""How large a log may be. Each limit is checked as the log streams past."""

from forerun.data.errors import InputError

MAX_BYTES = 64 * 2**30
# Logs shrink up to a hundredfold. A file that grows by far more than that is not one.
MAX_GROWTH, ALWAYS_ALLOWED = 500, 256 * 2**20
MAX_INNER_ZIP = 256 * 2**20  # a zip inside an archive is held in memory
MAX_NESTING = 5
MAX_FILES = 10_000
MAX_LINE = 64 * 2**20
MAX_BROKEN = 100_000
MAX_EVENTS = 2_000_000  # of the kinds that are kept


class Budget:
    """What is left of the limits on one log's files."""

    def __init__(self, name: str, bytes_on_disk: int):
        self.name, self.bytes, self.files = name, 0, 0
        self.most_bytes = min(MAX_BYTES, max(ALWAYS_ALLOWED, MAX_GROWTH * bytes_on_disk))

    def spend(self, size: int) -> None:
        self.bytes += size
        if self.bytes > self.most_bytes:
            raise too_large(
                self.name,
                f"{MAX_BYTES // 2**30} GiB unpacked, or {MAX_GROWTH} times its size on disk",
            )

    def open_file(self, depth: int) -> None:
        self.files += 1
        if self.files > MAX_FILES:
            raise too_large(self.name, f"{MAX_FILES:,} files")
        if depth > MAX_NESTING:
            raise too_large(self.name, f"{MAX_NESTING} layers of archives and compression")


def too_large(name: str, limit: str) -> InputError:
    return InputError(f"{name} is past the limit of {limit}. Give the log of one shorter run.")
