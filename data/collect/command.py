"""Running the user's command on this machine, with a candidate's settings filled in."""

import errno
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from forerun.data.collect import supervisor
from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.study_folder import date_text
from forerun.data.collect.supervisor import Measurement, RunRequest
from forerun.data.errors import InputError, quoted, warn
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.quantities import MEGABYTE, as_amount
from forerun.data.runs.roles import FAILED, RESOURCES, TIMED_OUT
from forerun.data.settings import check_names
from forerun.data.tables import column_key, nearest_name

_BRACES = re.compile(r"\{\{|\}\}|\{([^\W\d][\w.\-]*)\}|[{}]")
_LITERAL = "For a brace itself, write {{ or }}."


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]

    @classmethod
    def of(cls, given: Iterable[object]) -> "Command":
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        if not is_list or not (words := tuple(map(str, given))):
            raise InputError(
                "command: expected a list of the program and its arguments, such as "
                '["./job", "--threads", "{threads}"]. No shell is used.'
            )
        for word in words:
            if "\0" in word:
                raise InputError(f"command: {quoted(word)} has a null character.")
            if any(len(found[0]) == 1 for found in _BRACES.finditer(word)):
                raise InputError(
                    f"command: {quoted(word)} has a brace that is no part of a placeholder such "
                    f"as {{threads}}. {_LITERAL}"
                )
        return cls(words)

    @property
    def placeholders(self) -> list[str]:
        names = (name for word in self.words for name in _BRACES.findall(word) if name)
        return list(dict.fromkeys(map(column_key, names)))

    def check_placeholders(self, settings: Collection[str]) -> None:
        if missing := [name for name in self.placeholders if name not in settings]:
            name = missing[0]
            near = nearest_name(name, settings)
            hint = f"Is {{{near}}} meant?" if near else f"Give it values, as in {name}=1,2."
            if name == "fraction":
                hint = "State it with --fraction, as in --fraction 0.1."
            raise InputError(
                f"command: the placeholder {{{name}}} has no setting. {hint} {_LITERAL}"
            )

    def filled(self, values: Mapping[str, str]) -> list[str]:
        """Each word stays one argument, and braces within a value are left alone."""

        def fill(found: re.Match[str]) -> str:
            return values[column_key(found[1])] if found[1] else found[0][0]

        return [_BRACES.sub(fill, word) for word in self.words]


def check_program(program: str) -> None:
    if shutil.which(program):
        return
    hint = ""
    if os.path.isfile(program):  # noqa: PTH113 (Path raises for a name that is too long)
        runnable = os.access(program, os.X_OK)
        hint = f" Write ./{Path(program)}." if runnable else " The file is not executable."
    elif " " in program:
        hint = " No shell is used, so give the program and each argument as separate words."
    raise InputError(f"command: found no program {quoted(program)} to run.{hint}")


FRACTION = "fraction"
DIGITS = 6  # decimal places of logged seconds
TAIL_BYTES, TAIL_LINES = 2_000, 12
DISK_FULL = errno.ENOSPC, errno.EDQUOT
SPARE_BLOCKS, BLOCK_BYTES = 16, 4096  # a disk that cannot take this much more is full


@dataclass(frozen=True)
class CommandRunner:
    """`cores` names the setting that limits them. `fraction` is how much of the job a run does."""

    command: Command
    candidates: CandidateRuns
    cores: str | None = None
    fraction: float | None = None
    # Copied now, because numerical libraries set further variables once they are imported.
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @property
    def fixed(self) -> dict[str, Any]:
        """What all the runs of a study must share.

        A fraction that is passed to the command may change, since each run logs the one it used.
        """
        return {
            "command": list(self.command.words),
            "settings": sorted(self.candidates.names),
            "cores": self.cores,
            "memory": self.candidates.memory,
            "fixed_fraction": None if FRACTION in self.command.placeholders else self.fraction,
            "priced": self.candidates.price is not None,
        }

    def check(self, attributes: Collection[str] = ()) -> None:
        """Refuse what could not run. `attributes` are settings that only describe a candidate."""
        if os.name != "posix":
            raise InputError("learn needs Linux or macOS. On Windows, run it under WSL.")
        if self.fraction is not None and as_amount("fraction", self.fraction) > 1:
            raise InputError(
                f"fraction: found {self.fraction!r}, expected a share of the job, such as 0.1."
            )
        names = self.candidates.names
        if self.fraction and FRACTION in names:
            raise InputError("With --fraction, {fraction} stands for it. Rename that setting.")
        self.command.check_placeholders([*names, FRACTION] if self.fraction else names)
        if self.cores:
            _check_cores(self.cores, int(self.candidates.positive(self.cores, whole=True).max()))
        check_names(attributes, names)
        used = {*self.command.placeholders, self.cores, self.candidates.memory, *attributes}
        if unused := [name for name in names if name not in used]:
            name = unused[0]
            raise InputError(
                f"Nothing uses the setting {quoted(name)}. Put {{{name}}} in the command, or name "
                "it in --cores or --memory. If it only describes each candidate, name it in "
                "--attributes."
            )
        for program in dict.fromkeys(self.arguments(i)[0] for i in range(len(self.candidates))):
            check_program(program)
        if fraction := self.fixed["fixed_fraction"]:
            warn(f"The command has no {{fraction}}, so it must itself do {fraction:g} of the job.")

    def arguments(self, candidate: int) -> list[str]:
        written = self.candidates.written
        values = dict(zip(self.candidates.names, written.iloc[candidate], strict=True))
        return self.command.filled({FRACTION: str(self.fraction), **values})

    def run(self, candidate: int, output: Path, timeout: float = math.inf) -> dict[str, Any]:
        """One row of the log. The command's output goes to `output`.out and .err."""
        settings, memory = self.candidates.logged.iloc[candidate], self.candidates.memory
        request = RunRequest(
            self.arguments(candidate),
            stdout=f"{output}.out",
            stderr=f"{output}.err",
            timeout=timeout,
            cores=int(float(settings[self.cores])) if self.cores else None,
            memory=float(settings[memory]) * MEGABYTE if memory else math.inf,
        )
        row: dict[str, Any] = {str(name): value for name, value in settings.items()}
        if self.candidates.price is not None:
            row[CLUSTER_PRICE] = self.candidates.price[candidate]
        row["date"] = date_text(time.time())
        return row | _results(measure(request, self.environment), self.fraction or 1)


def measure(request: RunRequest, environment: dict[str, str] | None = None) -> Measurement:
    """Make one run under a supervisor. Its processes have ended when this returns or raises."""
    try:
        for path in map(Path, (request.stdout, request.stderr)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}.") from error
    # In a new session, the supervisor survives a signal to our process group and can clean up.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", supervisor.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )
    assert process.stdin is not None
    assert process.stdout is not None
    with process.stdout:
        try:
            process.stdin.write(f"{json.dumps(request)}\n".encode())
            process.stdin.flush()
            answer = process.stdout.readline()
        finally:
            process.stdin.close()
            process.wait()
    if not answer:
        raise InputError("The run was ended from outside, and is not logged.")
    measurement = Measurement(*json.loads(answer))
    if measurement.failed:
        _check_disk(request)
    if measurement.over_memory:
        with Path(request.stderr).open("a") as file:
            print(
                f"\nforerun: over the memory limit of {request.memory / MEGABYTE:g} MB", file=file
            )
    return measurement


def _check_disk(request: RunRequest) -> None:
    """A run that failed for want of disk space says nothing about its settings."""
    said = stderr_tail(Path(request.stderr.removesuffix(".err")))
    cause = next((words for words in map(os.strerror, DISK_FULL) if words in said), None)
    for path in map(Path, (request.stdout, request.stderr)):
        with suppress(FileNotFoundError), path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                for _ in range(SPARE_BLOCKS):
                    file.write(bytes(BLOCK_BYTES))
            except OSError as error:
                cause = error.strerror
            file.truncate(size)
    if cause:
        raise InputError(
            f"A run failed because a disk is full ({cause}), so it is not logged. It was "
            f"{shlex.join(request.arguments)}, and its output is in {request.stdout} and .err. "
            "Free some space, or leave out its settings, and then run learn again to go on."
        )


def stderr_tail(output: Path) -> str:
    """The end of what a run wrote to its standard error."""
    try:
        with Path(f"{output}.err").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            lines = file.read().decode(errors="replace").strip().splitlines()
    except OSError:
        return ""
    return "\n".join(lines[-TAIL_LINES:])


def _results(measured: Measurement, fraction: float) -> dict[str, Any]:
    times = (max(measured.seconds, 10**-DIGITS), measured.processor, measured.io)
    seconds, processor, io = (round(part / fraction, DIGITS) for part in times)
    waiting = max(0.0, round(seconds - processor - io, DIGITS))
    return {
        "seconds": seconds,
        **dict(zip(RESOURCES, (processor, io, waiting), strict=True)),
        "peak_memory_mb": round(measured.peak_bytes / MEGABYTE, 1),
        "exit_status": measured.status,
        "timed_fraction": fraction,
        TIMED_OUT: int(measured.timed_out),
        FAILED: int(measured.failed),
    }


def _check_cores(name: str, largest: int) -> None:
    if not hasattr(psutil.Process, "cpu_affinity"):
        raise InputError(
            "cores: this system cannot hold a command to some of its cores. Leave out --cores, "
            f"and pass {{{name}}} to the command's own option for threads."
        )
    if largest > (available := len(psutil.Process().cpu_affinity())):
        raise InputError(f"{name}: found {largest}, expected at most the {available} cores here.")
