"""A fit's plans, on interruptible machines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.prices import HOUR
from forerun.inference.interruptions.markets import Luck, Market, Offer
from forerun.inference.interruptions.runs import WithDriver, run_seconds
from forerun.inference.planning.candidates import NEVER, FitCandidates
from forerun.inference.planning.goal import Outcomes


@dataclass(frozen=True)
class Interruptible:
    """Implements `Candidates`. The draws pair up with those of the same plans on demand."""

    on_demand: FitCandidates
    offers: Sequence[Offer]
    machines: Floats
    workers: Floats  # the machines that are interruptible, which a driver's are not
    luck: Luck

    @classmethod
    def of(cls, plans: FitCandidates, market: Market, seed: int, name: str) -> "Interruptible":
        if not plans.priced:
            raise InputError(
                "Interruptible machines are compared with on-demand ones, which need a price. "
                "Give a price for a machine, or a table of them."
            )
        machines = workers = plans.forecaster.machines(plans.settings)
        if isinstance(plans.forecaster, WithDriver):
            workers = plans.forecaster.workers(plans.settings)
        offers = market.offers(plans.table, name)
        return cls(plans, offers, machines, workers, Luck.draw(seed, plans.size))

    def __len__(self) -> int:
        return len(self.on_demand)

    @property
    def size(self) -> int:
        return self.on_demand.size

    @property
    def priced(self) -> bool:
        return self.on_demand.priced

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        seconds = self._seconds(rows, count)
        cost = np.full_like(seconds, NEVER)
        for row, taken, paid in zip(rows, seconds, cost, strict=True):
            if np.isinf(taken).any():
                taken[:] = NEVER
            else:
                paid[:] = self._cost(row, taken)
        return Outcomes(seconds, cost)

    def describe(self, rows: Ints) -> pd.DataFrame:
        return self.on_demand.describe(rows)

    def outside(self, rows: Ints) -> list[str]:
        return self.on_demand.outside(rows)

    def _cost(self, row: int, seconds: Floats) -> Floats:
        tariff = self.on_demand.tariff.of_rows(np.array([row]))
        workers, machines = self.workers[row], self.machines[row]
        if workers == machines:
            return self.offers[row].cost(seconds, tariff, machines, self.luck)
        for_workers = tariff._replace(hourly=tariff.hourly * workers / machines)
        driver: Floats = (
            (tariff.hourly - for_workers.hourly) * tariff.billed(seconds[None])[0] / HOUR
        )
        return driver + self.offers[row].cost(seconds, for_workers, workers, self.luck)

    def _seconds(self, rows: Ints, count: int) -> Floats:
        plans, startup = self.on_demand, self.on_demand.tariff.startup[rows]
        # Plans with the same terms share their leases, which a long history makes large.
        kinds = [
            (id(self.offers[row]), float(wait)) for row, wait in zip(rows, startup, strict=True)
        ]
        examples = dict(zip(kinds, rows, strict=True))
        made = {kind: self.offers[row].leases(kind[1], self.luck) for kind, row in examples.items()}
        leases = [terms for kind in kinds if (terms := made[kind]) is not None]
        starts = np.array([made[kind] is not None for kind in kinds])
        seconds = np.full((len(rows), count), np.inf)
        if leases:
            settings = plans.settings.iloc[rows[starts]]
            seconds[starts] = run_seconds(plans.forecaster, settings, leases, count)
        return np.asarray(seconds + startup[:, None], float)
