"""The loads that a forecast works out, against a cluster that is simulated event by event."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.job_graph import JobGraph
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.simulator import CONTENTION, SHAPE, _by_part
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.fitting import TAIL_POWER
from forerun.inference.tasks.posterior import TaskParameters
from forerun.inference.tasks.task_times import task_times
from forerun.models.tasks import terms

DRAWS = 300
SHARED_CORES = {"contention": {"compute": 0.35, "write": 1.1}, "core_sharing": 1}


def true_posterior(cluster):
    def log_rate(settings, count, main):
        rows = pd.DataFrame(settings).to_dict("records")
        return np.array([cluster._log_rates(row)[0] for row in rows]).T[None]

    values = dict.fromkeys(TaskParameters._fields, np.zeros(6)) | {
        "shape": _by_part(SHAPE, cluster.shape),
        "stall_shape": np.ones(6),
        "contention": _by_part(CONTENTION, cluster.contention),
        "core_sharing": cluster.core_sharing,
        "colocation": 0.0,
        "miss": cluster.miss,
        "slope": np.zeros(len(terms.SLOPES)),
    }
    return SimpleNamespace(
        parameters=TaskParameters(**{k: np.tile(v, (DRAWS, 1)) for k, v in values.items()}),
        log_rate=log_rate,
        task_spread=np.ones(DRAWS),
        tail_power=TAIL_POWER,
        load_measured=True,
        load_by_resource=True,
        runs=pd.DataFrame({"machines": [8]}),
    )


@pytest.mark.parametrize("options", [{}, SHARED_CORES], ids=["default", "shared cores"])
@pytest.mark.parametrize("tasks", [4, 16, 48], ids=["a part wave", "one wave", "three waves"])
def test_a_stage_takes_as_long_as_when_its_events_meet(options, tasks):
    cluster = forerun.SimulatedCluster(run_sd=0, amplitude=0, streamed=0, **options)
    job = Job(768 * tasks, 1536, 768, tasks, 1, 1, 8, 2, 3, 256, 1)
    stage, rng = job.products(), np.random.default_rng(1)
    (times,) = task_times(true_posterior(cluster), [(job, stage)], np.zeros((DRAWS, 6)))
    seconds = Durations(times.draw(slice(None), stage, rng))
    schedule = simulate(JobGraph.single_stage(tasks), Machines.of_slots(16), seconds)
    forecast = times.speedup.finish(slice(None), schedule.idle_from, 16).mean()

    runs = (cluster._run(job, stage, np.zeros(6), rng) for _ in range(12))
    ends = [max(e["start"] + e["seconds"] for e in run if e["phase"] == "task") for run in runs]
    assert forecast == pytest.approx(np.mean(ends), rel=0.08)
