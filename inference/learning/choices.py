"""Reading a word that the user chose from a list."""

from collections.abc import Sequence

from forerun.data.errors import InputError
from forerun.data.tables.names import column_key, nearest_name, quoted


def one_of(what: str, word: str, accepted: Sequence[str]) -> str:
    """The accepted spelling of `word`, whatever its case and separators."""
    for choice in accepted:
        if column_key(choice) == column_key(word):
            return choice
    near = nearest_name(word, accepted)
    hint = f" (did you mean {quoted(near)}?)" if near else ""
    raise InputError(f"{what}: found {quoted(word)}{hint}, expected one of {', '.join(accepted)}")
