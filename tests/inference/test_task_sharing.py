"""The loads that a forecast works out, against a cluster that is simulated event by event."""

import numpy as np
import pytest
from plan_promises import TrueTasks

import forerun
from forerun.data.job_graph import JobGraph
from forerun.data.tasks.jobs import Job
from forerun.inference.simulate import Durations, Machines, simulate

SHARED_CORES = {"contention": {"compute": 0.35, "write": 1.1}, "core_sharing": 1}


@pytest.mark.parametrize("options", [{}, SHARED_CORES], ids=["default", "shared cores"])
@pytest.mark.parametrize("tasks", [4, 16, 48], ids=["a part wave", "one wave", "three waves"])
def test_a_stage_takes_as_long_as_when_its_events_meet(options, tasks):
    cluster = forerun.SimulatedCluster(run_sd=0, amplitude=0, **options)
    job = Job(768 * tasks, 1536, 768, tasks, 1, 1, 8, 2, 3, 256, 1)
    source, stage, rng = (
        TrueTasks(cluster, cluster.design()),
        job.products(),
        np.random.default_rng(1),
    )
    (times,) = source.task_times([(job, stage)], 300, 0)
    seconds = times.draw(slice(None), stage, rng)
    schedule = simulate(JobGraph.single_stage(tasks), Machines.of_slots(16), Durations(seconds))
    forecast = times.speedup.finish(slice(None), schedule.idle_from, 16).mean()

    runs = (cluster._run(job, stage, np.zeros(6), rng) for _ in range(12))
    ends = [max(e["start"] + e["seconds"] for e in run if e["phase"] == "task") for run in runs]
    assert forecast == pytest.approx(np.mean(ends), rel=0.06)
