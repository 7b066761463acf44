"""From a file to TOML's tables, with advice for the slips that editors and people make."""

import re
import tomllib
import unicodedata
from typing import Any

from forerun.data.errors import InputError
from forerun.data.files import ACCEPTED, decode, load
from forerun.data.workflows.values import BACKSLASHES

MAX_CHARACTERS = 1_000_000

# The time and memory that tomllib takes grow with the square of the number of parts in a key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){50}""")
# What word processors and web pages put in place of quotes, hyphens and spaces.
_LOOKALIKE = re.compile("[\u00a0\u00ab\u00bb\u2002-\u200b\u2010-\u2015\u2018-\u201f\u202f\u2212]")


def read_document(name: str) -> dict[str, Any]:
    try:
        text, _ = decode(load(name, name), name)
    except InputError as error:
        raise InputError(str(error).replace(ACCEPTED, "expected a TOML file")) from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{name}: larger than the limit of {MAX_CHARACTERS:,} characters for a workflow. "
            "Put long lists of candidates in a table, and name it with 'among'."
        )
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise InputError(f"{name}, line {line}: found a key of over 50 parts, expected a few.")
    try:
        document = tomllib.loads(text)
        repr(document)  # Fails on a number or a nesting too large for any later message to show.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML: {error}. {_remedy(text, str(error))}") from None
    return document


def _remedy(text: str, complaint: str) -> str:
    if "\\" in text and any(word in complaint.lower() for word in ("escape", "hex")):
        return BACKSLASHES
    place = re.search(r"at line ([0-9]+), column [0-9]+\)$", complaint)
    if place and (odd := _LOOKALIKE.search(text.split("\n")[int(place[1]) - 1])):
        return (
            f"That line has a {unicodedata.name(odd[0]).lower()}. "
            "Retype it with straight quotes, and plain hyphens and spaces."
        )
    return (
        'Give each key once, and put text and ranges in straight quotes, as in "2..8". '
        "Write decimals with a point, and true and false in lower case."
    )
