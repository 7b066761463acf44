"""The plans that each step can choose among, and the clusters that they run on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import InputError, quoted
from forerun.data.prices import CLUSTER_PRICE, TERMS, Prices
from forerun.data.settings import check_names, grid_table, settings_grid
from forerun.data.tables import Table, column_key, read_table
from forerun.data.workflow import Workflow, WorkflowStep, within
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.candidates import FitCandidates, check_count
from forerun.inference.planning.interruptible import InterruptibleCandidates
from forerun.inference.workflows.scatter import SLOTS, Scatter

DEFAULT_CLUSTER_NAMES = ("machine_type", "instance_type", "machines", "executors", "slots", "cores")
MAX_CLUSTERS = 1_000
CLUSTERS_LISTED = 3


@dataclass(frozen=True)
class StepChoices:
    """One step's plans. `cluster` has each plan's cluster number, which all steps share."""

    step: WorkflowStep
    plans: FitCandidates
    cluster: Ints
    cluster_names: tuple[str, ...]  # the settings that make up its cluster
    interruptible: InterruptibleCandidates | None = None  # the same plans, if they rent those

    def take(self, rows: Ints) -> "StepChoices":
        plans = replace(
            self.plans,
            table=self.plans.table.take(rows, {}),
            settings=self.plans.settings.iloc[rows],
            tariff=self.plans.tariff.of_rows(rows),
        )
        interruptible = self.interruptible
        if interruptible is not None:
            interruptible = replace(
                interruptible,
                on_demand=plans,
                offers=[interruptible.offers[row] for row in rows],
                machines=interruptible.machines[rows],
                workers=interruptible.workers[rows],
            )
        return replace(self, plans=plans, cluster=self.cluster[rows], interruptible=interruptible)


def step_choices(
    workflow: Workflow, forecasters: Sequence[Forecaster], prices: Prices, seed: int
) -> list[StepChoices]:
    """Every step's plans. Without a switch, only those on a cluster that all steps can use."""
    forecasters = [
        _scattered(workflow, position, forecaster, seed)
        for position, forecaster in enumerate(forecasters)
    ]
    names = dict.fromkeys(name for forecaster in forecasters for name in forecaster.names)
    with within(workflow.name, key="settings"):
        check_names(workflow.settings, [*names, CLUSTER_PRICE])
    numbers: dict[str, int] = {}
    steps: list[StepChoices] = []
    for step, forecaster in zip(workflow.steps, forecasters, strict=True):
        wanted = _settings_table(workflow, step, forecaster)
        cluster_names = _cluster_names(workflow, forecaster, forecasters)
        with within(workflow.name, step.name):
            plans = FitCandidates.of(forecaster, wanted, prices, step.memory, str(step.fit))
            check_count(len(plans) + sum(len(earlier.plans) for earlier in steps))
            labels = _cluster_labels(plans, cluster_names, required=workflow.cluster is None)
        cluster = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        steps.append(StepChoices(step, plans, cluster, cluster_names))
    _check_cluster_names(workflow, steps)
    _check_prices(workflow, steps)
    return steps if workflow.switch else _on_common_clusters(workflow, steps, list(numbers))


def _scattered(workflow: Workflow, position: int, forecaster: Forecaster, seed: int) -> Forecaster:
    """The forecaster of the whole step, given that of its fit."""
    step = workflow.steps[position]
    if step.scatter is None:
        return forecaster
    with within(workflow.name, step.name, "scatter"):
        return Scatter(forecaster, step.scatter, step.repeats, (seed, position))


def _cluster_names(
    workflow: Workflow, forecaster: Forecaster, all_steps: Sequence[Forecaster]
) -> tuple[str, ...]:
    if workflow.cluster is not None:
        return workflow.cluster
    unscattered = [other for other in all_steps if not isinstance(other, Scatter)]
    if isinstance(forecaster, Scatter) and not any(SLOTS in other.names for other in unscattered):
        # The same machines can hold many small tasks, a few large ones, or one whole run.
        return tuple(name for name in DEFAULT_CLUSTER_NAMES if name != SLOTS)
    return DEFAULT_CLUSTER_NAMES


def _settings_table(workflow: Workflow, step: WorkflowStep, forecaster: Forecaster) -> Table:
    """Each row of the step's table, with each combination of its settings and the shared ones."""
    names = (*forecaster.names, CLUSTER_PRICE)
    by_task = forecaster.by_task if isinstance(forecaster, Scatter) else set()
    with within(workflow.name, step.name, "among"):
        table = None if step.among is None else read_table(step.among, expect=names)
    with within(workflow.name, step.name, "settings"):
        check_names(step.settings, names)
        unset = {column_key(name) for name in names if not (table and table.find(name))}
        if repeated := sorted(step.settings.keys() - unset):
            raise InputError(f"{quoted(repeated[0])} is also a column of 'among'. Give it once.")
        unset -= by_task
        shared = {name: values for name, values in workflow.settings.items() if name in unset}
        grid = settings_grid({**shared, **step.settings})
        if table is None:
            if grid.empty:
                raise InputError("found none. Give the step 'settings', or a table with 'among'.")
            return grid_table(grid)
        rows = len(table.frame)
        check_count(rows * len(grid))
        added = {str(name): np.tile(grid[name].to_numpy(), rows) for name in grid}
        return table.take(np.arange(rows).repeat(len(grid)), added)


def _cluster_labels(plans: FitCandidates, names: Sequence[str], *, required: bool) -> list[str]:
    """Each plan's cluster in words. Machines that are billed differently are not the same."""
    columns = {}
    for name in names:
        if plans.table.find(name):
            columns[name] = plans.table.text(name, blank=True)
        elif name in plans.settings:
            columns[name] = plans.settings[name].astype(str).to_numpy(object)
    if required and not columns:
        raise InputError(
            f"it has none of the settings that usually make up a cluster "
            f"({', '.join(DEFAULT_CLUSTER_NAMES)}). Name yours on the file's first line, "
            'as in cluster = ["node", "count"]. For a run on one machine of a cluster, give the '
            "step scatter = 1."
        )
    for name, terms in zip((CLUSTER_PRICE, *TERMS), plans.tariff, strict=True):
        columns[name] = np.array([f"{term:.10g}" if term > 0 else "" for term in terms], object)
    labels = [
        " ".join(f"{name}={value}" for name, value in zip(columns, row, strict=True) if value)
        for row in zip(*columns.values(), strict=True)
    ]
    if (count := len(set(labels))) > MAX_CLUSTERS:
        raise InputError(
            f"{count:,} clusters is over the limit of {MAX_CLUSTERS:,}. Give fewer values."
        )
    return labels


def _check_cluster_names(workflow: Workflow, steps: Sequence[StepChoices]) -> None:
    frames: list[pd.DataFrame] = [
        frame for choices in steps for frame in (choices.plans.table.frame, choices.plans.settings)
    ]
    columns = dict.fromkeys(str(name) for frame in frames for name in frame)
    with within(workflow.name, key="cluster"):
        check_names(workflow.cluster or (), columns)


def _check_prices(workflow: Workflow, steps: Sequence[StepChoices]) -> None:
    unpriced = [choices.step.name for choices in steps if not choices.plans.priced]
    if 0 < len(unpriced) < len(steps):
        with within(workflow.name, unpriced[0]):
            raise InputError(f"it has no {CLUSTER_PRICE!r}, while other steps do. Price all steps.")


def _on_common_clusters(
    workflow: Workflow, steps: Sequence[StepChoices], labels: Sequence[str]
) -> list[StepChoices]:
    def listed(clusters: Ints) -> str:
        text = ", ".join(f"({labels[number]})" for number in clusters[:CLUSTERS_LISTED])
        if len(clusters) > CLUSTERS_LISTED:
            text += f" and {len(clusters) - CLUSTERS_LISTED} more"
        return text

    common = np.unique(steps[0].cluster)
    for choices in steps:
        if not np.isin(common, choices.cluster).any():
            with within(workflow.name, choices.step.name):
                raise InputError(
                    f"no cluster is common to all steps. This one can run on "
                    f"{listed(np.unique(choices.cluster))}, and those before it on "
                    f"{listed(common)}. Give them one in common, or add [switch] to choose one "
                    "for each step."
                )
        common = np.intersect1d(common, choices.cluster)
    return [choices.take(np.flatnonzero(np.isin(choices.cluster, common))) for choices in steps]
