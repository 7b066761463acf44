"""What is inferred from a trace's times, against the simulated pipeline that made them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun import InputError
from forerun.data.pipeline import occupancy
from forerun.data.pipeline.reader import node_memory, read_pipeline
from forerun.data.pipeline.simulator import HANDOVER, PROCESSES, simulated_trace
from forerun.inference.pipeline.job import Job

GIB = 2**30
TRUE_LINKS = {(before, name) for name, process in PROCESSES.items() for before in process.after}


def links(pipeline):
    names = [name.removeprefix("SIMULATED:") for name in pipeline.processes]
    found = pipeline.links.query("trace == 0").to_dict("records")
    return {(names[link["before"]], names[link["after"]]): link["kind"] for link in found}


@pytest.mark.parametrize("machines", [1, 3, 12])
def test_the_graph_the_samples_and_the_waits_are_recovered(machines):
    pipeline = read_pipeline(simulated_trace(machines), machines)
    found = links(pipeline)
    assert found.keys() >= TRUE_LINKS - {("QC", "REPORT")}
    assert found["TRIM", "ALIGN"] == found["ALIGN", "CALL"] == "by tag"
    assert found["CALL", "REPORT"] == "as a whole"
    assert pipeline.tasks["sample"].value_counts().to_dict() == {-1: 2} | dict.fromkeys(
        range(40), 4
    )
    assert pipeline.traces.loc[0, ["cores", "memory"]].tolist() == [8, 32 * GIB]
    assert pipeline.tasks["handover"].median() == pytest.approx(HANDOVER, abs=0.01)


def test_a_dag_rules_out_links_that_the_times_would_allow(tmp_path):
    nodes = [f'{name} [label="SIMULATED:{name}"];' for name in PROCESSES]
    edges = [f"{before} -> {after};" for before, after in TRUE_LINKS]
    (tmp_path / "dag.dot").write_text("\n".join(['digraph "dag" {', *nodes, *edges, "}"]))
    assert links(read_pipeline(simulated_trace(1), 1, tmp_path / "dag.dot")).keys() == TRUE_LINKS


def test_without_tags_each_task_still_follows_one_of_the_process_before():
    pipeline = read_pipeline(simulated_trace(3).drop(columns="tag"), 3)
    assert links(pipeline)["ALIGN", "CALL"] == "by order"
    assert pipeline.samples == 40


def test_a_full_queue_is_found_and_proves_no_dependency():
    """Two independent processes, whose tasks go through a queue of fifty."""
    wave, name = np.arange(600) // 50, np.repeat(["A", "B"], 300)
    submit = 1_700_000_000_000 + 100_000 * wave
    trace = pd.DataFrame({"task_id": range(600), "process": name, "status": "COMPLETED"})
    trace = trace.assign(submit=submit, start=submit + 50_000, complete=submit + 100_000)
    pipeline = read_pipeline(trace.assign(realtime=50_000), 1)
    assert pipeline.traces["queue_size"].item() == 50
    assert "as a whole" not in set(pipeline.links["kind"])


def test_named_hosts_give_the_machines_but_are_not_kept():
    pipeline = read_pipeline(simulated_trace(1).assign(hostname="node-7"))
    assert pipeline.traces["machines"].item() == 1
    assert "host" not in pipeline.tasks


@pytest.mark.parametrize("count", [7, 40, 100])
def test_other_numbers_of_samples_keep_each_samples_tasks_and_edges(count):
    job = Job.of(read_pipeline(simulated_trace(3), 3))
    grown = job.with_samples(count)
    assert len(grown.tasks) == 2 + 4 * count
    assert len(grown.edges) == len(job.edges) * count // 40
    sample = grown.tasks["sample"].to_numpy()[grown.edges]
    assert (sample[:, 0] == sample[:, 1]).all()


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_the_load_is_the_mean_number_of_tasks_alongside(seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 20, 8)
    end = start + rng.integers(1, 10, 8)
    overlap = (np.minimum.outer(end, end) - np.maximum.outer(start, start)).clip(0)
    np.testing.assert_allclose(occupancy.load(start, end), overlap.sum(axis=1) / (end - start))


@pytest.mark.parametrize("size", ["64GB", "64 GB", "64.GB", "64g", "64GiB", 64 * GIB])
def test_a_machines_memory_counts_as_nextflows_does(size):
    assert node_memory(size) == 64 * GIB


def test_bad_input_is_named():
    trace = simulated_trace(1)
    other = trace.assign(process="OTHER" + trace["process"])
    for arguments, message in [
        (([trace, other],), "traces of different pipelines"),
        (([trace, trace], [1]), "1 number for 2 traces"),
        ((trace, 0), "machines: found 0"),
        ((trace, 1, None, 2), "a task asked for 4"),
        ((trace, None, None, 8), "give machines too"),
        (([],), "found none"),
    ]:
        with pytest.raises(InputError, match=message):
            read_pipeline(*arguments)


def chain(samples, seconds, waits=0):
    """Each sample runs A and then B, on a cluster with room for all."""
    rng = np.random.default_rng(1)
    spans = [waits, seconds, waits, seconds] * rng.exponential(1, (samples, 4))
    times = 1_700_000_000_000 + 1000 * np.column_stack([np.zeros(samples), spans.cumsum(axis=1)])
    steps = [
        pd.DataFrame(
            times[:, first : first + 3].astype(int), columns=["submit", "start", "complete"]
        ).assign(process=name, tag=[f"X_{n // 5}_Y_{n % 5}" for n in range(samples)])
        for name, first in [("A", 0), ("B", 2)]
    ]
    return pd.concat(steps).assign(
        status="COMPLETED", cpus=1, realtime=lambda t: t.complete - t.start
    )


def test_a_round_number_of_samples_is_no_queue_and_like_tags_stay_apart():
    pipeline = read_pipeline(chain(25, 600, waits=5), 4)
    assert np.isinf(pipeline.traces["queue_size"].item())
    assert len(pipeline.edges) == 25
    assert any("may be larger than was inferred" in note for note in pipeline.notes)


def test_waits_behind_other_users_are_delays_and_set_no_capacity():
    pipeline = read_pipeline(chain(61, 600, waits=1_800))
    assert pipeline.traces["cores"].item() > 1_000
    assert pipeline.tasks["delay"].mean() == pytest.approx(1_800, rel=0.25)


def test_a_resumed_run_has_the_machines_of_the_run_before():
    trace = simulated_trace(3)
    trace.loc[trace.index[:-5], "status"] = "CACHED"
    assert read_pipeline(trace, 3).traces.loc[0, ["cores", "memory"]].tolist() == [8, 32 * GIB]


def test_a_run_that_did_not_end_is_noticed():
    trace = simulated_trace(3)
    cut = trace[trace["complete"] < trace["complete"].quantile(0.6)]
    failed = trace.assign(status=["COMPLETED"] * (len(trace) - 1) + ["FAILED"])
    defects = [read_pipeline(t, 3).traces["defect"].item()[:7] for t in (trace, cut, failed)]
    assert defects == ["", "ends in", "ends wi"]


def test_without_cpus_each_process_keeps_its_concurrency():
    tasks = read_pipeline(simulated_trace(3).drop(columns=["cpus", "memory"]), 3, cores=8).tasks
    assert tasks.groupby("process")["implied_cpus"].first().max() == 4


def test_a_host_for_each_task_is_not_a_machine():
    trace = simulated_trace(3)
    assert (
        read_pipeline(trace.assign(hostname="pod" + trace["task_id"].astype(str)))
        .traces["machines"]
        .isna()
        .all()
    )
