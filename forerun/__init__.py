"""Bayesian forecasts of how long a parallel job will take and what it will cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forerun.aggregation import aggregate as aggregate
    from forerun.benching import bench_matmul as bench_matmul
    from forerun.benching import time_matmul as time_matmul
    from forerun.data.credit.simulator import simulate_cohort as simulate_cohort
    from forerun.data.errors import ForerunWarning as ForerunWarning
    from forerun.data.errors import InputError as InputError
    from forerun.data.tasks.simulator import SimulatedCluster as SimulatedCluster
    from forerun.draws import from_draws as from_draws
    from forerun.evaluation import Evaluation as Evaluation
    from forerun.evaluation import evaluate_credit as evaluate_credit
    from forerun.families.credit import credit_model as credit_model
    from forerun.families.credit import fit_credit as fit_credit
    from forerun.families.runs import fit_runs as fit_runs
    from forerun.families.runs import run_model as run_model
    from forerun.families.spark import fit_spark as fit_spark
    from forerun.families.spark import spark_model as spark_model
    from forerun.families.tasks import fit_tasks as fit_tasks
    from forerun.families.tasks import task_model as task_model
    from forerun.fit import Fit as Fit
    from forerun.fit import load as load
    from forerun.inspection import inspect as inspect
    from forerun.learning import learn as learn
    from forerun.models.credit.priors import CreditPriors as CreditPriors
    from forerun.models.runs.priors import RunPriors as RunPriors
    from forerun.models.spark.priors import SparkPriors as SparkPriors
    from forerun.models.tasks.priors import TaskPriors as TaskPriors
    from forerun.planning import plan as plan
    from forerun.profiling import profile as profile
    from forerun.reporting import report as report
    from forerun.workflows import plan_workflow as plan_workflow

# Each public name and its module, which is imported when the name is first used.
_HOMES = {
    "CreditPriors": "models.credit.priors",
    "Evaluation": "evaluation",
    "Fit": "fit",
    "ForerunWarning": "data.errors",
    "InputError": "data.errors",
    "RunPriors": "models.runs.priors",
    "SimulatedCluster": "data.tasks.simulator",
    "SparkPriors": "models.spark.priors",
    "TaskPriors": "models.tasks.priors",
    "aggregate": "aggregation",
    "bench_matmul": "benching",
    "credit_model": "families.credit",
    "evaluate_credit": "evaluation",
    "fit_credit": "families.credit",
    "fit_runs": "families.runs",
    "fit_spark": "families.spark",
    "fit_tasks": "families.tasks",
    "from_draws": "draws",
    "inspect": "inspection",
    "learn": "learning",
    "load": "fit",
    "plan": "planning",
    "plan_workflow": "workflows",
    "profile": "profiling",
    "report": "reporting",
    "run_model": "families.runs",
    "simulate_cohort": "data.credit.simulator",
    "spark_model": "families.spark",
    "task_model": "families.tasks",
    "time_matmul": "benching",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forerun' has no attribute {name!r}")
    return getattr(import_module(f"forerun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
