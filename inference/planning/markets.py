"""The terms on which interruptible machines are rented: when they are lost, and what they cost.

There are two kinds of market: a fixed `Discount` with random losses, and an `Auction` that replays
a price history against a bid, and has random losses too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.data.price_history import PriceHistory, PriceSeries
from forerun.data.prices import HOUR, Tariff
from forerun.data.quantities import as_amount
from forerun.data.tables import Source, Table
from forerun.inference.seeds import stream
from forerun.inference.simulate import Leases


class InterruptionNoise(NamedTuple):
    """The random numbers behind each draw's interruptions. All plans share them."""

    keys: NDArray[np.uint64]  # the seeds of the machines' lifetimes
    positions: Floats  # where in a price history the run starts, from 0 to 1

    @classmethod
    def draw(cls, seed: int, count: int) -> "InterruptionNoise":
        rng = stream(seed, "interruptions")
        # A golden-ratio sequence, so that even the first few draws cover the history evenly.
        positions = (rng.random() + np.arange(count) * (5**0.5 - 1) / 2) % 1
        return cls(rng.integers(2**63, size=count, dtype=np.uint64), positions)


class Offer(Protocol):
    """The terms for one machine type."""

    def leases(self, startup: float, noise: InterruptionNoise) -> Leases | None:
        """None if machines never stay for long enough to start."""

    def cost(
        self, seconds: Floats, tariff: Tariff, machines: float, noise: InterruptionNoise
    ) -> Floats:
        """The cost of each draw of one plan, whose on-demand terms are `tariff`."""

    def later(self, noise: InterruptionNoise, seconds: Floats) -> InterruptionNoise:
        """The noise for machines that are asked for this much later in each draw."""


class Market(Protocol):
    """The terms for all machine types."""

    @property
    def terms(self) -> str:
        """The rest of a sentence that starts with "Interruptible machines"."""

    def offers(self, plans: Table, fit_name: str) -> Sequence[Offer]:
        """One for each plan."""


def _random_losses(rate: float, startup: float, noise: InterruptionNoise) -> Leases:
    return Leases.independent(startup, HOUR / rate if rate else np.inf, noise.keys)


@dataclass(frozen=True)
class Discount:
    """A `Market` and its one `Offer`. Machines are lost independently, each at `rate` an hour."""

    discount: float
    rate: float

    @property
    def terms(self) -> str:
        return (
            f"cost {100 * self.discount:.3g}% less, and each is lost "
            f"at a rate of {self.rate:.4g} an hour"
        )

    def offers(self, plans: Table, fit_name: str) -> Sequence[Offer]:
        return [self] * len(plans.frame)

    def leases(self, startup: float, noise: InterruptionNoise) -> Leases:
        return _random_losses(self.rate, startup, noise)

    def cost(
        self, seconds: Floats, tariff: Tariff, machines: float, noise: InterruptionNoise
    ) -> Floats:
        # A replacement is billed while it starts, so every machine is paid for throughout.
        full: Floats = tariff.hourly[0] * tariff.billed(seconds[None])[0] / HOUR
        return full * (1 - self.discount)

    def later(self, noise: InterruptionNoise, seconds: Floats) -> InterruptionNoise:
        return noise  # lifetimes are exponential, so one time is like any other


@dataclass(frozen=True)
class Bidding:
    """An `Offer`. Machines cost the going price, and all are lost while it is above the bid.

    At any price, each is also reclaimed at `rate` an hour.
    """

    series: PriceSeries
    bid: float
    rate: float

    def leases(self, startup: float, noise: InterruptionNoise) -> Leases | None:
        opens, closes = self._windows
        usable, period = closes - opens > startup, self.series.period
        if not usable.any():
            return None
        return _random_losses(self.rate, startup, noise).within(
            opens[usable], closes[usable], period, noise.positions * period
        )

    def cost(
        self, seconds: Floats, tariff: Tariff, machines: float, noise: InterruptionNoise
    ) -> Floats:
        start = noise.positions[: len(seconds)] * self.series.period
        held, spent = (
            self._total_at(start + seconds, total) - self._total_at(start, total)
            for total in self._totals
        )
        # What the billing terms add is paid at the run's average price.
        billed: Floats = tariff.billed(held[None])[0]
        return machines * billed * (spent / held) / HOUR

    def later(self, noise: InterruptionNoise, seconds: Floats) -> InterruptionNoise:
        positions = noise.positions[: len(seconds)] + seconds / self.series.period
        return noise._replace(positions=positions % 1)

    @cached_property
    def _windows(self) -> tuple[Floats, Floats]:
        """When each period in which the price is within the bid opens and closes."""
        edges, prices = self.series
        held = prices <= self.bid
        if held.all():
            return np.array([-np.inf]), np.array([np.inf])
        change = np.diff(held.astype(int), prepend=0, append=0)
        opens, closes = edges[change > 0], edges[change < 0]
        if held[0] and held[-1]:  # one window runs over the end and into the start
            return np.append(opens[-1] - self.series.period, opens[1:-1]), closes[:-1]
        return opens, closes

    @cached_property
    def _totals(self) -> list[Floats]:
        """At each edge, the seconds so far with a machine, and the same weighted by price."""
        edges, prices = self.series
        held = np.diff(edges) * (prices <= self.bid)
        return [np.append(0, steps.cumsum()) for steps in (held, held * prices)]

    def _total_at(self, time: Floats, total: Floats) -> Floats:
        """One of the `_totals` at any time, with the history repeated."""
        cycles, within = np.divmod(time, self.series.period)
        cumulative: Floats = cycles * total[-1] + np.interp(within, self.series.edges, total)
        return cumulative


@dataclass(frozen=True)
class Auction:
    """A `Market` with a price history for each machine type, and one bid for all."""

    history: PriceHistory
    bid: float
    rate: float

    @property
    def terms(self) -> str:
        terms = [f"cost the going price in {self.history.name}"]
        if self.bid < np.inf:
            terms.append(f"all are lost while it is above {self.bid:.6g}")
        if self.rate:
            terms.append(f"each is lost at a rate of {self.rate:.4g} an hour")
        return ", and ".join(terms)

    def offers(self, plans: Table, fit_name: str) -> Sequence[Offer]:
        by_type = [Bidding(series, self.bid, self.rate) for series in self.history.series.values()]
        return [by_type[position] for position in self.history.of_plans(plans, fit_name)]


def read_market(
    discount: float | None, rate: float | None, history: Source | None, bid: float | None
) -> Market | None:
    """From the user's arguments. None if they ask for on-demand machines only."""
    given = [value is not None for value in (discount, rate, history, bid)]
    if not any(given):
        return None
    if given == [True, True, False, False]:
        if not isinstance(discount, Real) or not 0 <= float(discount) < 1:
            raise InputError(
                f"discount: found {discount!r}, expected a share of at least 0 and below 1, "
                "such as 0.7 for 70% off."
            )
        return Discount(float(discount), as_amount("interruption rate", rate, zero=True))
    if history is None or discount is not None or (bid is None and rate is None):
        raise InputError(
            "For interruptible machines, give either a discount and an interruption rate, "
            "or a price history with an interruption rate, a bid, or both."
        )
    auction = Auction(
        PriceHistory.read(history),
        np.inf if bid is None else as_amount("bid", bid),
        0.0 if rate is None else as_amount("interruption rate", rate, zero=True),
    )
    lowest = min(series.prices.min() for series in auction.history.series.values())
    if auction.bid < lowest:
        raise InputError(
            f"bid: {auction.bid:.6g} is below every price in {auction.history.name}, so no "
            f"machine would ever start. The lowest price is {lowest:.6g}."
        )
    if rate is None:
        warn(
            "A price history does not show how often machines are reclaimed: providers take them "
            "back when they need the capacity, whatever the price. Without an interruption rate, "
            "interruptible plans look safer than they are."
        )
    return auction
