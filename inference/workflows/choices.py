"""The plans that each step can choose among, and the clusters that they run on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import InputError, quoted
from forerun.data.prices import CLUSTER_PRICE, Prices
from forerun.data.settings import check_names, grid_table, settings_grid
from forerun.data.tables import Table, column_key, read_table
from forerun.data.workflows.workflow import Step, Workflow, within
from forerun.inference.forecasts.times import Forecaster
from forerun.inference.planning.candidates import FitCandidates, check_count

USUAL_CLUSTER = ("machine_type", "instance_type", "machines", "executors", "slots", "cores")
MAX_CLUSTERS = 1_000
CLUSTERS_LISTED = 3


@dataclass(frozen=True)
class Choices:
    """One step's plans. `cluster` numbers their clusters, in the same way for all steps."""

    step: Step
    plans: FitCandidates
    cluster: Ints

    def take(self, rows: Ints) -> "Choices":
        plans = replace(
            self.plans,
            table=self.plans.table.take(rows, {}),
            settings=self.plans.settings.iloc[rows],
            tariff=self.plans.tariff.of_rows(rows),
        )
        return Choices(self.step, plans, self.cluster[rows])


def step_choices(
    workflow: Workflow, forecasters: Sequence[Forecaster], prices: Prices
) -> list[Choices]:
    """Every step's plans. For one cluster, only those on a cluster that suits all steps."""
    known = dict.fromkeys(name for forecaster in forecasters for name in forecaster.names)
    with within(workflow.name, key="settings"):
        check_names(workflow.settings, [*known, CLUSTER_PRICE])
    numbers: dict[str, int] = {}
    found: list[Choices] = []
    for step, forecaster in zip(workflow.steps, forecasters, strict=True):
        wanted = _wanted(workflow, step, (*forecaster.names, CLUSTER_PRICE))
        with within(workflow.name, step.name):
            plans = FitCandidates.of(forecaster, wanted, prices, step.memory, str(step.fit))
            check_count(len(plans) + sum(len(own.plans) for own in found))
            labels = _clusters(plans, workflow.cluster)
        cluster = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        found.append(Choices(step, plans, cluster))
    _check_cluster_names(workflow, found)
    _check_prices(workflow, found)
    return found if workflow.switch else _on_common_clusters(workflow, found, list(numbers))


def cluster_names(workflow: Workflow) -> tuple[str, ...]:
    return USUAL_CLUSTER if workflow.cluster is None else workflow.cluster


def _wanted(workflow: Workflow, step: Step, names: Sequence[str]) -> Table:
    """Each row of the step's table, with each combination of its settings and the shared ones."""
    with within(workflow.name, step.name, "among"):
        table = None if step.among is None else read_table(step.among, expect=names)
    with within(workflow.name, step.name, "settings"):
        check_names(step.settings, names)
        unset = {column_key(name) for name in names if not (table and table.find(name))}
        for name in step.settings.keys() - unset:
            raise InputError(f"{quoted(name)} is also a column of 'among'. Give it once.")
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


def _clusters(plans: FitCandidates, names: Sequence[str] | None) -> list[str]:
    """Each plan's cluster in words. Machines that are billed differently are not the same."""
    columns = {}
    for name in USUAL_CLUSTER if names is None else names:
        if plans.table.find(name):
            columns[name] = plans.table.text(name, blank=True)
        elif name in plans.settings:
            columns[name] = plans.settings[name].astype(str).to_numpy(object)
    if not columns and names is None:
        raise InputError(
            f"it has none of the settings that usually make up a cluster "
            f"({', '.join(USUAL_CLUSTER)}). Name yours on the file's first line, "
            'as in cluster = ["node", "count"].'
        )
    for name, terms in zip((CLUSTER_PRICE, "increment", "startup"), plans.tariff, strict=True):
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


def _check_cluster_names(workflow: Workflow, found: Sequence[Choices]) -> None:
    frames: list[pd.DataFrame] = [
        frame for own in found for frame in (own.plans.table.frame, own.plans.settings)
    ]
    known = dict.fromkeys(str(name) for frame in frames for name in frame)
    with within(workflow.name, key="cluster"):
        check_names(workflow.cluster or (), known)


def _check_prices(workflow: Workflow, found: Sequence[Choices]) -> None:
    unpriced = [own.step.name for own in found if not own.plans.priced]
    if 0 < len(unpriced) < len(found):
        with within(workflow.name, unpriced[0]):
            raise InputError(f"it has no {CLUSTER_PRICE!r}, while other steps do. Price all steps.")


def _on_common_clusters(
    workflow: Workflow, found: Sequence[Choices], labels: Sequence[str]
) -> list[Choices]:
    def listed(clusters: Ints) -> str:
        more = f" and {len(clusters) - CLUSTERS_LISTED} more" * (len(clusters) > CLUSTERS_LISTED)
        return ", ".join(f"({labels[number]})" for number in clusters[:CLUSTERS_LISTED]) + more

    common = np.unique(found[0].cluster)
    for own in found:
        if not np.isin(common, own.cluster).any():
            with within(workflow.name, own.step.name):
                raise InputError(
                    f"no cluster is common to all steps. This one can run on "
                    f"{listed(np.unique(own.cluster))}, and those before it on {listed(common)}. "
                    "Give them one in common, or add [switch] to let each step have its own."
                )
        common = np.intersect1d(common, own.cluster)
    return [own.take(np.flatnonzero(np.isin(own.cluster, common))) for own in found]
