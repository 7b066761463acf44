"""The choices that Algorithm 1 leaves open."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forerun.data.errors import InputError, quoted
from forerun.data.tables import column_key
from forerun.inference.learning.strategy import one_of

CHOICES = {
    "order": ("given", "screen"),
    "next_predictor": ("round-robin", "improvement", "largest-error"),
    "add_attribute": ("improvement", "competing"),
    "assignments": ("Lmax-I1", "L2-I2"),
    "accuracy": ("leave-one-out", "test-set"),
    "terms": ("linear", "pairs"),
}
SHARES = ("predictor_threshold", "attribute_threshold", "target")
COUNTS = ("min_runs", "test_runs")
NAMES = (*CHOICES, *SHARES, *COUNTS, "predictors", "attributes", "attributes.RESOURCE")


@dataclass(frozen=True)
class Options:
    """The defaults are the choices that did best in the paper's experiment, where it names one."""

    order: str = "given"
    next_predictor: str = "round-robin"
    add_attribute: str = "improvement"
    assignments: str = "Lmax-I1"
    accuracy: str = "leave-one-out"
    terms: str = "linear"
    predictor_threshold: float = 0.02
    attribute_threshold: float = 0.02
    target: float | None = None
    min_runs: int | None = None
    test_runs: int = 10
    predictors: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    resource_attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by resource


def read_options(typed: Mapping[str, str], settings: Sequence[str]) -> Options:
    found: dict[str, Any] = {"resource_attributes": {}}
    for written, value in typed.items():
        name = column_key(written)
        if name.startswith("attributes_"):
            resource = name.removeprefix("attributes_")
            found["resource_attributes"][resource] = _settings(written, value, settings)
        else:
            name = one_of("option of nimo", written, NAMES)
            found[name] = _value(name, value, settings)
    options = Options(**found)
    given = options.predictors or options.attributes or options.resource_attributes
    if given and options.order == "screen":
        raise InputError(
            "order=screen finds the order of predictors and attributes itself; "
            "leave those options out, or choose order=given"
        )
    return options


def _value(name: str, text: str, settings: Sequence[str]) -> object:
    if name in CHOICES:
        return one_of(name, text, CHOICES[name])
    if name in SHARES:
        return _share(name, text)
    if name in COUNTS:
        return _count(name, text)
    return _settings(name, text, settings) if name == "attributes" else tuple(text.split(","))


def _settings(name: str, text: str, settings: Sequence[str]) -> tuple[str, ...]:
    return tuple(one_of(name, item, settings) for item in text.split(","))


def _share(name: str, text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(
            f"{name}: found {quoted(text)}, expected a share from 0 to below 1, such as 0.02 or 2%"
        )
    return share


def _count(name: str, text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"{name}: found {quoted(text)}, expected a whole number from 1 up")
    return int(text)
