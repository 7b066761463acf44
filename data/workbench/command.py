"""A command whose arguments have places for settings."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from forerun.data.errors import InputError, quoted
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

    def check_placeholders(self, known: Collection[str]) -> None:
        for name in (name for name in self.placeholders if name not in known):
            near = nearest_name(name, known)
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
