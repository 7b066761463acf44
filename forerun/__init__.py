"""Bayesian forecasts of how long a parallel job will take and what it will cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forerun.data.errors import ForerunWarning as ForerunWarning
    from forerun.data.errors import InputError as InputError
    from forerun.data.tasks.simulator import SimulatedCluster as SimulatedCluster
    from forerun.families.tasks import fit_tasks as fit_tasks
    from forerun.families.tasks import task_model as task_model
    from forerun.fit import Fit as Fit
    from forerun.fit import from_draws as from_draws
    from forerun.fit import load as load
    from forerun.inspection import inspect as inspect
    from forerun.models.tasks.priors import TaskPriors as TaskPriors

# Each public name and its module, which is imported when the name is first used.
_HOMES = {
    "Fit": "fit",
    "ForerunWarning": "data.errors",
    "InputError": "data.errors",
    "SimulatedCluster": "data.tasks.simulator",
    "TaskPriors": "models.tasks.priors",
    "fit_tasks": "families.tasks",
    "from_draws": "fit",
    "inspect": "inspection",
    "load": "fit",
    "task_model": "families.tasks",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forerun' has no attribute {name!r}")
    return getattr(import_module(f"forerun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
