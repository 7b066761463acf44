"""What was released stays: every public name, argument, default and flag."""

import inspect
from pathlib import Path

from typer.main import get_command

import forerun
from forerun import exact
from forerun.cli.main import app
from forerun.inference.checks.check import Check, Diagnosis
from forerun.inference.monitoring.result import RunCheck

RELEASED = Path(__file__).parents[1] / "released" / "surface.txt"
# Users get these from forerun, and do not make them.
RETURNED = {"Fit": forerun.Fit, "Evaluation": forerun.Evaluation}
RETURNED |= {"Diagnosis": Diagnosis, "Check": Check, "RunCheck": RunCheck}
RETURNED |= {
    f"exact.{n}": getattr(exact, n) for n in ("JobTime", "TEmulator", "TMixture", "TProcess")
}


def arguments(name, function):
    """A line for each, so that a new one changes no old line."""
    yield f"{name}()"
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" * (own.kind is own.POSITIONAL_OR_KEYWORD)
        if name.endswith("Priors"):  # a default prior may improve
            own = own.replace(default=own.empty)
        if own.name != "self":
            yield f"{name}({own.replace(annotation=own.empty)}){position}"


def members(name, kind):
    for member in [*vars(kind), *getattr(kind, "__annotations__", ())]:
        if not member.startswith("_"):
            own = getattr(kind, member, None)
            path = f"{name}.{member}"
            yield from arguments(path, own) if callable(own) else [path]


def api():
    public = {name: getattr(forerun, name) for name in forerun.__all__} | RETURNED
    for name, own in (public | {f"exact.{n}": getattr(exact, n) for n in exact.__all__}).items():
        is_class = inspect.isclass(own)
        opaque = name in RETURNED or (is_class and issubclass(own, Exception))
        yield from [name] if opaque else arguments(name, own)
        yield from members(name, own) if is_class else ()


def flags(command, path):
    yield path
    for own in command.params:
        default = "" if own.default in (None, False) else f" = {own.default}"
        yield from (f"{path} {flag}{default}" for flag in own.opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from flags(below, f"{path} {name}")


def surface():
    return {*api(), *flags(get_command(app), "forerun")}


def test_nothing_released_is_gone_or_changed():
    assert set(RELEASED.read_text("utf-8").splitlines()) - surface() == set()


def test_nothing_becomes_public_by_accident():
    new = surface() - set(RELEASED.read_text("utf-8").splitlines())
    lines = "\n".join(sorted(new))
    assert not new, f"If these are meant to be promises, add them to {RELEASED.name}:\n{lines}"
