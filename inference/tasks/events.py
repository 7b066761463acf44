"""The fitted distribution of single events, and each read's locality."""

import numpy as np
import pandas as pd
from scipy.special import expit

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.inference.tasks.draws import Draws
from forerun.models.tasks import gamma, terms
from forerun.models.tasks.summaries import slope_design


class EventModel:
    """Events' distributions under each draw. Results have one row for each draw."""

    def __init__(self, p: Draws, run_rate: Floats, runs: pd.DataFrame, centre: dict[str, float]):
        self.p, self.run_rate, self.runs, self.centre = p, run_rate, runs, centre

    def log_mean(self, events: pd.DataFrame, part: np.ndarray | int) -> Floats:
        """The log of the expected seconds, were the events of this part."""
        part = np.broadcast_to(part, len(events))
        design = slope_design(events.assign(part=part), self.runs, self.centre)
        result: Floats = (
            self.run_rate[:, part, events["run"].to_numpy()]
            + self.p.slope @ design.T
            + np.log1p(self.p.contention[:, part] * events["load"].to_numpy())
            + np.log(events["volume"].to_numpy())
        )
        return result

    def log_density(self, events: pd.DataFrame, part: np.ndarray | int) -> Floats:
        """The log density of the events' log seconds, were they of this part."""
        seconds = events["seconds"].to_numpy()
        shape = self.p.shape[:, np.atleast_1d(part)]
        return gamma.log_density(shape, self.log_mean(events, part), seconds)

    def local_prior(self, reads: pd.DataFrame) -> Floats:
        share: Floats = terms.local_share(self.runs).to_numpy()[reads["run"]]
        return share * (1 - self.p.miss)

    def mixture(self, reads: pd.DataFrame) -> tuple[Floats, Floats]:
        """The joint log density of each read's time and its being local, and being remote."""
        prior = self.local_prior(reads)
        return (
            np.log(prior) + self.log_density(reads, Part.local_read),
            np.log1p(-prior) + self.log_density(reads, Part.remote_read),
        )

    def p_local(self, reads: pd.DataFrame) -> Floats:
        """The chance that each read was local, given its time and any label."""
        local, remote = self.mixture(reads)
        part = reads["part"].to_numpy()
        return np.where(part == UNLABELLED, expit(local - remote), part == Part.local_read)
