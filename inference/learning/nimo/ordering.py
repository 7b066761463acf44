"""The order in which predictors are refined, and in which each takes its attributes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from forerun.inference.learning.choices import one_of
from forerun.inference.learning.nimo.options import Options
from forerun.inference.learning.nimo.samples import Attributes, Samples


class Order(NamedTuple):
    predictors: tuple[int, ...]
    attributes: list[Attributes]  # for each resource


def given_order(samples: Samples, options: Options) -> Order:
    """What the user named comes first, and the rest follows in the order of the columns."""
    resources, names = samples.resources, samples.assignments.names
    predictors, own = [], {}
    # The resources may not be known before the first run, whose choice needs none of this.
    if len(samples.history) or len(samples.history.resources.columns):
        predictors = [one_of("predictors", name, resources) for name in options.predictors]
        for name, attributes in options.own_attributes.items():
            own[one_of("attributes.RESOURCE", name, resources)] = attributes
    # An occupancy is already for a unit of volume, so that is the least likely to matter.
    rest = [*options.attributes, *sorted(names, key=lambda name: name == samples.volume)]
    return Order(
        _positions([*predictors, *resources], resources),
        [_positions([*own.get(resource, ()), *rest], names) for resource in resources],
    )


def screened_order(samples: Samples, screen: Sequence[int]) -> Order:
    """Attributes by their main effect on an occupancy, and predictors by their effects' sum."""
    rows = samples.training[np.isin(samples.history.candidate[samples.training], screen)]
    assignments = samples.assignments
    x = assignments.levels[samples.history.candidate[rows]] / assignments.top
    # On the whole design this is the mean at the high level less that at the low. Unlike that
    # difference, it still holds when runs failed or the candidates lack some corners.
    centred = x - x.sum(axis=0) / max(len(rows), 1)
    effects = abs(np.linalg.lstsq(centred, samples.occupancy[rows])[0]).T
    return Order(
        tuple(np.argsort(-effects.sum(axis=1), kind="stable").tolist()),
        [tuple(np.argsort(-own, kind="stable").tolist()) for own in effects],
    )


def _positions(names: Iterable[str], among: list[str]) -> tuple[int, ...]:
    return tuple(among.index(name) for name in dict.fromkeys(names) if name in among)
