"""Clear errors for arguments of the wrong type, in the public functions."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Real
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

import numpy as np

from forerun.data.errors import InputError

_FLAGS = ("True", "False", "1", "0")
_IN_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "PathLike": "a path",
    "Mapping": "a dict",
    "NoneType": "None",
    **dict.fromkeys(["Sequence", "Collection", "Iterable"], "a list"),
}


def check_flag(name: str, value: object) -> None:
    """Text such as "False" would count as true."""
    if not (
        value is None or (isinstance(value, int | np.integer | np.bool_) and str(value) in _FLAGS)
    ):
        raise InputError(f"{name}: found {_shown(value)}, expected True or False.")


def checks_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Refuse a flag that is not one, and blame a failure on any argument of the wrong type.

    Types are compared with the annotations only after a failure, since a value that merely acts
    like the right type, such as a column named by a number, is welcome.
    """
    signature = inspect.signature(function)
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        given = dict(zip(annotations, args, strict=False)) | kwargs
        given = {name: value for name, value in given.items() if name in annotations}
        for name, value in given.items():
            if annotations[name] in (bool, bool | None):
                check_flag(name, value)
        try:
            return function(*args, **kwargs)
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            for name, value in given.items():
                kinds = _kinds(annotations[name])
                if not any(_is_of(kind, value) for kind in kinds):
                    raise InputError(
                        f"{name}: found {_shown(value)}, expected {_in_words(kinds)}."
                    ) from error
            raise

    return checked


def _kinds(annotation: Any) -> list[Any]:
    """The alternatives of a union, through any aliases."""
    if isinstance(annotation, TypeAliasType):
        return _kinds(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return [kind for part in get_args(annotation) for kind in _kinds(part)]
    return [annotation]


def _is_of(kind: Any, value: object) -> bool:
    base = get_origin(kind) or kind
    if not isinstance(base, type) or base in (Any, inspect.Parameter.empty):
        return True
    if base in (int, float, bool):
        return isinstance(value, Real) and not isinstance(value, np.timedelta64)
    if _IN_WORDS.get(base.__name__) == "a list":
        items = _kinds(*get_args(kind))
        return (
            isinstance(value, Iterable)
            and not isinstance(value, Mapping)
            and all(any(_is_of(item, one) for item in items) for one in value)
        )
    return isinstance(value, base)


def _in_words(kinds: list[Any]) -> str:
    names = ((get_origin(kind) or kind).__name__ for kind in kinds)
    return " or ".join(dict.fromkeys(_IN_WORDS.get(name, f"a {name}") for name in names))


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"a {type(value).__name__}"
