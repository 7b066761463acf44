"""Simulated clusters with random parameters, and the jobs and fits that studies try on them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import forerun
from forerun.data.tasks.load import loads
from forerun.data.tasks.noise import STALL_SHAPE
from forerun.data.tasks.parts import PARTS, Part, split_into_parts
from forerun.data.tasks.reader import SIZES, read_trace
from forerun.data.tasks.simulator import RATE
from forerun.data.tasks.sparsity import DENSE
from forerun.inference.fits.record import Record
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.inference.seeds import stream
from forerun.inference.tasks.fitting import FAMILY, TaskGraphs, forecast_groups
from forerun.inference.tasks.posterior import TaskParameters
from forerun.inference.tasks.task_times import task_times
from forerun.models.tasks import terms
from forerun.models.tasks.model import explicit_model, marginal_model
from forerun.models.tasks.priors import term_means, term_sds

# Without labels, a fit takes the faster reads for the local ones. Under the default priors for
# their levels, one cluster in 15 would have them the other way round.
READ_LEVELS = {"local_read: level": 0.5, "remote_read: level": 0.5}
PRIORS = forerun.TaskPriors(rate=RATE, coefficient_sd=READ_LEVELS)
FEATURES = 2_000  # random Fourier features for each GP


def log_normal(median, spread):
    return stats.lognorm(spread, scale=median)


def distributions(priors):
    """The task model's priors in SciPy, so that the truth is independent of the tested graph."""
    amplitudes = [priors.compute_amplitude if p == Part.compute else priors.amplitude for p in Part]
    positive = ("shape", "contention", "scatter", "disturbance", "r")
    return {
        **{name: log_normal(*getattr(priors, name)) for name in positive},
        **{name: stats.beta(*getattr(priors, name)) for name in ("misfit_share", "miss")},
        "amplitude": log_normal(*np.transpose(amplitudes)),
        "coefficient": stats.norm(term_means(priors, terms.ALL), term_sds(priors, terms.ALL)),
    }


@dataclass(frozen=True)
class DrawnCluster(forerun.SimulatedCluster):
    """One draw from the task model's priors. `truth` holds it under the posterior's names."""

    truth: dict = field(default_factory=dict)
    centre: dict = field(default_factory=dict)
    surfaces: tuple = ()

    @classmethod
    def draw(cls, seed, design, priors=PRIORS, **others):
        """Regressors are centred on the design, as a fit of its trace will centre them."""
        rng = stream(seed, "truth")
        sizes = {"r": 4, "miss": None, "disturbance": None, "coefficient": len(terms.ALL)}
        truth = {
            name: prior.rvs(sizes.get(name, len(PARTS)), random_state=rng)
            for name, prior in distributions(priors).items()
        }
        truth["knot"] = rng.choice(terms.knots(cls.replication))
        surfaces = []
        for part in Part:
            r = truth["r"] if part == Part.compute else terms.CLUSTER_R
            frequencies = rng.normal(0, np.sqrt(2 * r), (FEATURES, len(r)))
            weights = rng.normal(0, truth["amplitude"][part] * np.sqrt(2 / FEATURES), FEATURES)
            surfaces.append((frequencies, rng.uniform(0, 2 * np.pi, FEATURES), weights))
        truth |= {
            "stall": stats.beta(*priors.stall).rvs(len(PARTS), rng),
            "stall_delay": log_normal(*priors.stall_delay).rvs(len(PARTS), rng),
            "core_sharing": rng.beta(*priors.core_sharing),
            "colocation": rng.beta(*priors.colocation),
        }
        return cls(
            shape=dict(zip(PARTS, truth["shape"], strict=True)),
            contention=dict(zip(PARTS, truth["contention"], strict=True)),
            stall=dict(zip(PARTS, truth["stall"], strict=True)),
            stall_delay=dict(zip(PARTS, truth["stall_delay"], strict=True)),
            **{name: truth[name] for name in ("miss", "core_sharing", "colocation")},
            surface_seed=seed,
            truth=truth,
            centre=terms.centre_of(design.assign(**DENSE)),
            surfaces=tuple(surfaces),
            **others,
        )

    def events_at_given_loads(self, design, seed):
        """A trace's events exactly as the model states them, with loads that do not depend on them.

        The loads are those of another cluster's trace of the same design.
        """
        in_order = ["run", "task", "phase", "start"]
        unloaded = replace(self, contention=dict.fromkeys(PARTS, 0))
        events, others = (
            split_into_parts(read_trace(trace.sort_values(in_order)))
            for trace in (
                unloaded.trace(design, seed=seed),
                forerun.SimulatedCluster().trace(design, seed=stream(seed, "loads")),
            )
        )
        load, part = loads(others), events["part"]
        pool = terms.core_pool(part, events["machines"]) ** self.core_sharing
        slowdown = 1 + self.truth["contention"][part] * load * pool
        return events.assign(load=load, seconds=events["seconds"] * slowdown)

    def _log_rates(self, settings):
        truth = self.truth
        both = {**settings, "streamed": np.array([0.0, 1.0])}
        regressors = terms.design(terms.ALL, both, self.centre, truth["knot"])
        log_rate = (regressors * truth["coefficient"]) @ terms.part_indicators(terms.ALL).T
        for part, (frequencies, phases, weights) in zip(Part, self.surfaces, strict=True):
            point = terms.gp_inputs(part, settings)
            log_rate[:, part] += weights @ np.cos(frequencies @ point + phases)
        misfit = stream(self.surface_seed, "setting", *(int(settings[name]) for name in SIZES))
        return log_rate + misfit.normal(0, truth["scatter"] * np.sqrt(truth["misfit_share"]))

    def _run_noise(self, rng):
        run_sd = self.truth["scatter"] * np.sqrt(1 - self.truth["misfit_share"])
        disturbed = rng.normal(0, self.truth["disturbance"])
        return rng.normal(0, run_sd * np.exp(terms.log_run_scale(disturbed)))


class TrueTasks:
    """A `TaskSource` with the cluster's true parameters.

    A `tail_power` of 1 is true of the simulator, where no machine is more crowded than another.
    """

    size = 1_000

    def __init__(self, cluster, design, tail_power=1.0):
        self.cluster, self.runs = cluster, design.assign(**DENSE)
        truth = cluster.truth
        slope = [truth["coefficient"][terms.ALL.index(term)] for term in terms.SLOPES]
        values = dict.fromkeys(TaskParameters._fields, np.nan) | {
            name: truth[name] for name in TaskParameters._fields if name in truth
        }
        values |= {"slope": slope, "run_sd": np.ones(len(truth["shape"]))}
        values["stall_shape"] = STALL_SHAPE
        self.parameters = TaskParameters(
            **{k: np.tile(v, (self.size, 1)) for k, v in values.items()}
        )
        self.task_spread, self.tail_power = np.ones(self.size), tail_power
        self.load_measured = self.load_by_resource = True
        rng = stream(cluster.surface_seed, "oracle")
        self.noise = np.array([cluster._run_noise(rng) for _ in range(self.size)])

    def log_rate(self, settings, count, main):
        rows = pd.DataFrame(settings).to_dict("records")
        return np.array([self.cluster._log_rates(row)[0] for row in rows]).T[None]

    def task_times(self, work, count, run):
        return task_times(self, work, self.noise[:count])


class ThesisCluster(forerun.SimulatedCluster):
    """No contention or run effects, rates that are linear in N, and errors that are near Normal."""

    @classmethod
    def draw(cls, seed, design):
        rng = stream(seed, "truth")
        return cls(
            rate={"local_read": RATE["remote_read"] / rng.uniform(2, 4)},  # so that reads overlap
            shape=dict.fromkeys(PARTS, 25) | {"init": 1e4},
            contention=dict.fromkeys(PARTS, 0),
            knot=rng.choice(terms.knots(cls.replication)),
            write_slopes=(rng.uniform(0.05, 0.2), rng.uniform(0, 0.03)),
            streamed=0,
            r=tuple(rng.lognormal(np.log(0.3), 1, 4)),
            surface_seed=seed,
            run_sd=0,
        )

    def _log_rates(self, settings):
        log_rate, past_knot = super()._log_rates(settings), settings["machines"] - self.knot
        writes = RATE["write"] * (1 + past_knot * self.write_slopes[int(past_knot > 0)] / 2)
        log_rate[:, [Part.write, Part.lone_write]] = np.log(writes)
        return log_rate


def forecast_only_fit(observed, seed, draws):
    """What `fit_tasks` gives with one short chain, without the costly groups for checks."""
    model = marginal_model(observed)
    sampled = sample(model, Sampler(draws, tune=150, chains=1), seed)
    graphs = TaskGraphs(model, explicit_model(observed), model)
    idata = xr.DataTree.from_dict(forecast_groups(observed, graphs, sampled, stream(seed, "")))
    return forerun.Fit(Record(FAMILY, {"": idata}, {}, seed, sources=(), notes=()))


def random_jobs(count, rng, *, tile=256):
    """Jobs of one to five waves on 2 to 8 machines, with blocks of 2 to 4 tiles a side."""
    jobs = pd.DataFrame(
        {
            "machines": rng.integers(2, 9, count),
            "slots": rng.integers(1, 3, count),
            "fl": rng.integers(1, 3, count),
            "fn": 2,
        }
    )
    tasks = rng.uniform(1, 5, count) * jobs["machines"] * jobs["slots"]
    jobs["fm"] = np.ceil(tasks / jobs["fl"] / jobs["fn"]).astype(int)
    sides = {"m": "fm", "l": "fl", "n": "fn"}
    return jobs.assign(
        **{side: jobs[split] * tile * rng.integers(2, 5, count) for side, split in sides.items()}
    )
