"""`history`, and event logs at URLs."""

import io
import json
import os
import shutil
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats
from spark_logs import Stage, application, as_bytes, environment, later, write_log

import forerun
from forerun import histories
from forerun.data.collect.dask_cluster import local_cluster
from forerun.data.spark.history import LogFile, Run, RunSummary, job_name, list_logs, summarise_log
from forerun.data.spark.reader import read_application
from forerun.data.urls import without_secrets
from forerun.inference.history import changes, survey
from forerun.inference.history.changes import find_changes
from forerun.inference.history.jobs import Job
from forerun.inference.history.savings import Option, cheapest

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

DAY = 86_400
IDLE = "=<b>idle</b>/../$x$"  # a name that a page, a spreadsheet or a path could misread


def events(name, day, tasks=4, executors=2):
    seconds = list(np.random.default_rng(day).lognormal(2, 0.05, tasks))
    run = application([[Stage(seconds)]], executors, gap=1, name=f"{name} 2024-03-{day + 1:02}")
    return later([*run, environment(hadoop_fs_s3a_secret_key="hunter2")], day * DAY)


def write_runs(folder, name, days, **options):
    folder.mkdir(exist_ok=True)
    for day in days:
        write_log(folder / f"app-{len(name)}-{day}", events(name, day, **options))


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory, cli):
    """A job with far more executors than tasks, one that ran once, and their table."""
    home = tmp_path_factory.mktemp("history")
    write_runs(home / "logs", IDLE, range(3), executors=16)
    write_runs(home / "logs", "busy", [0], tasks=24)
    (home / "logs" / "broken").write_text("no events")
    write_log(home / "logs" / "app-9.inprogress", events("busy", 9)[:5])
    shutil.copy(home / "logs" / "app-4-0", home / "logs" / "copy")
    words = "history", home / "logs", "--price", 0.4, "--cache", home / "cache", "--workers", 1
    kept = "--fits", home / "fits", "--report", home / "page.html", "--format", "json"
    outcome = cli(*words, *kept)
    assert outcome.status == 0, outcome.stderr
    return home, words, outcome, pd.DataFrame(json.loads(outcome.stdout))


@pytest.fixture
def calls(monkeypatch):
    """The logs that are read and the jobs that are fitted, with no sampling."""
    read, fitted = [], []

    def summarise(location):
        read.append(os.path.basename(location))  # noqa: PTH119
        return summarise_log(location)

    def assess(runs, seed):
        if runs[0].summary.application.startswith("killed") and "killed" not in fitted:
            fitted.append("killed")
            raise KeyboardInterrupt
        fitted.append(job_name(runs[0].summary.application))
        return survey.Assessment("PASS", [Option(1, 1, 0.5, 1, 1)]), b"fit"

    monkeypatch.setattr(survey, "summarise_log", summarise)
    monkeypatch.setattr(histories, "_assess", assess)
    return read, fitted


def test_jobs_are_ranked_by_a_saving_that_loses_no_time(surveyed):
    *_, table = surveyed
    assert table[["job", "runs"]].values.tolist() == [[IDLE, 3], ["busy", 1]]
    idle, busy = table.to_dict("records")
    # Each run is one wave, with a second before and after, on 16 executors and a driver.
    seconds = [2 + np.random.default_rng(day).lognormal(2, 0.05, 4).max() for day in range(3)]
    assert idle["seconds"] == pytest.approx(np.median(seconds), abs=0.002)
    assert idle["total_cost"] == pytest.approx(sum(seconds) * 17 * 0.4 / 3600, rel=1e-3)
    assert 4 <= idle["best_executors"] < 16
    assert idle["saving_share"] == pytest.approx(1 - (idle["best_executors"] + 1) / 17, abs=0.02)
    assert idle["saving"] == pytest.approx(idle["total_cost"] * idle["saving_share"])
    assert busy["note"] == "It ran only once."


def test_logs_that_are_left_out_are_listed(surveyed):
    stderr = surveyed[2].stderr
    assert "Skipped broken. It holds no Spark events" in stderr
    assert "Skipped app-9.inprogress. It is still being written" in stderr
    assert "Skipped copy. It is a copy of app-4-0" in stderr


def test_kept_fits_check_a_run(surveyed):
    home, *_, table = surveyed
    assert list(table["fit"]) == [*map(str, (home / "fits").iterdir()), ""]
    log = write_log(home / "tonight", events(IDLE, 5, executors=16))
    assert forerun.load(table["fit"][0]).check(log).status == "usual"


def test_names_stay_text_and_secrets_stay_out(surveyed, cli):
    home, words, *_ = surveyed
    page = BeautifulSoup((home / "page.html").read_text(), "html.parser")
    links = page.select("#section-1 td a")
    assert [page.select_one(f"{a['href']} h2").text for a in links] == [IDLE, "busy"]
    assert [a.text for a in links] == [IDLE, "busy"]
    assert "broken" in page.select("section")[-1].text
    again = cli(*words, "--format", "csv")
    assert pd.read_csv(io.StringIO(again.stdout))["job"][0] == f"'{IDLE}"
    assert "Reading" not in again.stderr
    assert "Fitting" not in again.stderr
    assert not any(b"hunter2" in path.read_bytes() for path in home.glob("cache/*/*"))


def test_another_call_does_only_what_is_new_or_was_interrupted(tmp_path, calls):
    read, fitted = calls
    logs, options = tmp_path / "logs", {"cache": tmp_path / "cache", "workers": 1}
    write_runs(logs, "first", range(2))
    write_runs(logs, "killed", range(2, 4))
    with pytest.raises(KeyboardInterrupt):
        forerun.history(logs, **options)
    forerun.history(logs, **options)
    assert (len(read), fitted) == (4, ["first", "killed", "killed"])

    write_runs(logs, "first", [7])
    table = forerun.history(logs, **options).set_index("job")
    assert (read[4:], fitted[3:]) == (["app-5-7"], ["first"])
    assert table["runs"].to_dict() == {"first": 3, "killed": 2}
    assert len(list(logs.iterdir())) == 5
    assert len(list(tmp_path.glob("cache/*/*.nc"))) == 2

    for entry in tmp_path.glob("cache/*/*.json"):
        entry.write_text("{")
    pd.testing.assert_frame_equal(forerun.history(logs, **options).set_index("job"), table)


def test_a_dask_cluster_gives_the_same_table(tmp_path):
    write_runs(tmp_path / "logs", "one", [0])
    write_runs(tmp_path / "logs", "another", [1])
    here = forerun.history(tmp_path / "logs", cache=tmp_path / "a", workers=1)
    with local_cluster(1, 1) as client:
        address = client.scheduler.address
        there = forerun.history(tmp_path / "logs", cache=tmp_path / "b", scheduler=address)
    pd.testing.assert_frame_equal(here, there)
    assert list(here["note"]) == ["It ran only once."] * 2


def test_bad_folders_and_outputs_are_refused(tmp_path, cli):
    logs, cache = tmp_path / "logs", ("--cache", tmp_path / "cache", "--workers", 1)
    assert "is not a folder" in cli("history", logs, *cache).stderr
    logs.mkdir()
    assert "is empty" in cli("history", logs, *cache).stderr
    (logs / "notes.txt").write_text("hello")
    assert "no log that can be read" in cli("history", logs, *cache).stderr
    write_runs(logs, "one", [0])
    outcome = cli("history", logs, *cache, "--report", logs / "app-3-0")
    assert (outcome.status, "would be lost" in outcome.stderr) == (2, True)


def test_a_rolled_log_is_one_log_at_any_depth(tmp_path):
    rolled = ["a/eventlog_v2_x/events_1_x", "a/eventlog_v2_x/appstatus_x.inprogress"]
    for name in [*rolled, "b/eventlog", "b/eventlog-2024-03-01--10-00.gz", "c/d", "_SUCCESS", ".e"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = {log.name: log.in_progress for log in list_logs(tmp_path)}
    assert found == {"a/eventlog_v2_x": True, "b": False, "c/d": False}


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("etl_2024-03-01", "etl"),
        ("etl-20240301-0215-load", "etl-load"),
        ("etl 2024-03-01T02:15:00+00:00", "etl"),
        ("Daily sales (1 March 2024)", "Daily sales"),
        ("sales 01/03/2024", "sales"),
        ("etl-1709259300", "etl"),
        ("etl-3f2b8c1e-0a4d-4c55-9e1b-7d2f6a9c0b13", "etl"),
        ("etl-9fceb02d", "etl"),
        ("etl run 17", "etl"),
        ("2024-03-01_etl", "etl"),
        ("etl Fri Jan 05 03:00:01 UTC 2024", "etl"),
        ("etl Fri Jan  5 03:00:01 2024", "etl"),
        ("etl Fri, 05 Jan 2024 03:00:01 +0000", "etl"),
        ("report Mon Jan 05 2024", "report"),
        ("monitor Jan 05 2024", "monitor"),
        ("daily240105", "daily"),
        ("etl-48213", "etl"),
        ("tpcds-sf10000", "tpcds-sf10000"),
        ("sort-100000gb", "sort-100000gb"),
        ("tpcds-q26", "tpcds-q26"),
        ("shard-2 2024-03-01", "shard-2"),
    ],
)
def test_a_jobs_name_leaves_out_what_labels_a_run(name, job):
    assert job_name(name) == job


def series(factors, seed=0, sd=0.03):
    noise = np.random.default_rng(seed).lognormal(0, sd, len(factors))
    return find_changes(DAY * np.arange(len(factors)), 100 * np.asarray(factors) * noise)


@pytest.mark.parametrize("runs", [6, 30])
def test_steady_jobs_seldom_raise_an_alarm(runs):
    found = [series(np.ones(runs), seed, sd=0.1) for seed in range(600)]
    changed = sum(bool(one.steps or one.trend) for one in found)
    unusual = sum(one.unusual.any() for one in found)
    assert max(changed, unusual) <= stats.binom.ppf(0.999, len(found), changes.FALSE_ALARMS)


def test_steps_trends_and_unusual_runs_are_told_apart():
    stepped = series([1, 1, 1, 3, 1, 1, 1, 1] + [1.5] * 6 + [0.8] * 5)
    assert (stepped.steps, stepped.trend) == ([8, 14], 0)
    assert list(np.flatnonzero(stepped.unusual)) == [3]
    latest = series([1] * 10 + [2, 2])
    assert (latest.steps, list(np.flatnonzero(latest.unusual))) == ([], [10, 11])

    growth = 1.02 ** np.arange(20)
    noise = np.random.default_rng(0).lognormal(0, 0.03, 20)
    slope = stats.linregress(np.arange(20), np.log(growth * noise)).slope
    assert series(growth).steps == []
    assert series(growth).trend == pytest.approx(np.expm1(19 * slope))


def made_up(day, seconds, executors=8, **fields):
    summary = {"ended": True, "failed": False, "local": False, "cores": 2, "input_bytes": 1}
    summary |= {"machine_seconds": 1, "work": 1, "stages": 2, "calls": ("a", "b")} | fields
    log = LogFile("", str(day), "", False)
    return Run(log, RunSummary("job", day * DAY, seconds, executors=executors, **summary))


def test_the_fitted_runs_are_todays_and_another_cluster_size():
    runs = [made_up(day, 50, 4) for day in range(4)]  # before the job itself became slower
    runs += [made_up(day, 200, 4) for day in range(4, 8)]
    runs += [made_up(day, 100) for day in range(8, 13)]
    runs += [made_up(13, 5, failed=True), made_up(14, 40, calls=("a",))]
    job = Job("job", [*runs, made_up(15, 300, input_bytes=3)])
    assert [run.log.name for run in job.runs_to_fit] == ["12", "11", "10", "7"]
    assert job.changes[-1] == "step -50% on 1970-01-09, with 8 executors instead of 4"
    slow = "slow, 3× the usual time, with 3× the input"
    assert list(job.unusual.values()) == ["failed", "ended early", slow]


def on_clusters(sizes, **fields):
    runs = [
        made_up(day, 100, n, machine_seconds=100 * (n + 1), **fields) for day, n in enumerate(sizes)
    ]
    return Job("job", runs)


def test_the_saving_is_a_share_of_the_runs_on_todays_cluster():
    job = on_clusters([2] * 27 + [50] * 3)
    finding = survey.Finding(job, survey.Assessment("PASS", [Option(5, 1, 0.5, 1, 1)]), None)
    assert finding.saved_seconds == 0.5 * 3 * 5100
    assert job.changes == ["cluster changed on 1970-01-28, with 50 executors instead of 2"]


def test_one_run_on_another_cluster_is_named_and_is_not_todays():
    job = on_clusters([10] * 29 + [40])
    assert job.typical("executors") == job.runs_to_fit[0].summary.executors == 10
    assert job.changes == ["another cluster since 1970-01-30, with 40 executors instead of 10"]
    assert on_clusters([10] * 9 + [40] + [10] * 2).changes == []


def test_peaks_that_vary_are_one_cluster():
    job = on_clusters([31, 44, 38, 49, 35, 41, 40, 47], dynamic=True)
    assert (len(job.current), job.changes) == (8, [])


@pytest.mark.parametrize("whole", [3, 20])
def test_runs_that_keep_ending_early_are_not_the_new_normal(whole):
    runs = [made_up(day, 1000, calls=("a", "b", "c")) for day in range(whole)]
    runs += [
        made_up(20 + n, 100, calls=tuple(calls)) for n, calls in enumerate(["a", "ab", "a", "a"])
    ]
    job = Job("job", runs)
    assert job.why_no_fit == "It ends early since 1970-01-21, and may be failing."
    assert (job.step, job.typical("seconds"), job.runs_to_fit) == (0, 1000, [])
    assert list(job.unusual.values()) == ["ended early"] * 4


def test_runs_after_a_weekly_extra_stage_do_not_end_early():
    runs = [made_up(day, 100, calls=tuple("ab" if day % 7 else "abc")) for day in range(20)]
    assert Job("job", runs).outcomes == {}


@pytest.mark.parametrize(
    ("lost", "failed"), [(["JobEnd"], False), (["JobEnd", "StageCompleted"], True)]
)
def test_an_application_that_ends_in_a_stage_has_failed(tmp_path, lost, failed):
    run = [e for e in events("etl", 0) if e["Event"].removeprefix("SparkListener") not in lost]
    assert summarise_log(write_log(tmp_path / "log", run)).failed == failed


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://TOKEN@host/logs", "https://host/logs"),
        ("simplecache::memory://u:SECRET@b/x?sig=S2", "simplecache::memory://b/x"),
        ("zip://a::https://u:SECRET@host/b.zip?sig=S2", "zip://a::https://host/b.zip"),
        ("s3://KEY:SEC/RET@bucket/logs", "s3://bucket/logs"),
        ("https://u:SEC@RET@host/a@b", "https://host/a@b"),
        ("https://host?sig=SEC@RET", "https://host"),
        ("https://host:8080/u@x/logs", "https://host:8080/u@x/logs"),
        ("https://[::1]:8080/u@x", "https://[::1]:8080/u@x"),
        ("abfss://logs@account.dfs/x?sig=S2", "abfss://logs@account.dfs/x"),
        ("wasb://u:SECRET@account/x", "wasb://account/x"),
    ],
)
def test_a_url_loses_its_secrets_and_nothing_else(url, shown):
    assert without_secrets(url) == shown


def test_a_plan_that_may_be_slower_saves_nothing():
    risky, safe = Option(2, 1.0, 0.3, 0.94, 1), Option(4, 1.0, 0.5, 0.96, 1)
    assert cheapest([risky, Option(6, 1.0, 0.7, 1, 1), safe]) == safe
    assert cheapest([risky]) is None


def test_executors_that_leave_are_billed_while_they_were_held(tmp_path):
    run = application([[Stage([100, 1])]], 2, name="dynamic")
    gone = {"Event": "SparkListenerExecutorRemoved", "Executor ID": "1"}
    run.append(gone | {"Timestamp": run[1]["Timestamp"] + 10_000})
    summary = summarise_log(write_log(tmp_path / "log", run))
    assert (summary.machine_seconds, summary.dynamic) == (100 + 100 + 10, True)


@pytest.fixture(scope="module")
def bucket():
    """A bucket on a server on loopback. Every setting is given, so nothing else is looked up."""
    import boto3
    import fsspec.config
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "DEFAULT_REGION": "us-east-1",
            "ENDPOINT_URL": endpoint,
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", {"client_kwargs": {"endpoint_url": endpoint}})
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="logs")
        yield lambda key, run: client.put_object(Bucket="logs", Key=key, Body=as_bytes(run))
    server.stop()


def test_a_folder_in_s3_is_read_once(bucket, tmp_path, calls):
    bucket("history/", [])
    bucket("history/app-0", events("etl", 0))
    bucket("history/eventlog_v2_app-1/events_1_app-1", events("etl", 1))
    options = {"cache": tmp_path, "workers": 1}
    assert list(forerun.history("s3://logs/history/", **options)["runs"]) == [2]
    bucket("history/app-2", events("etl", 2))
    assert list(forerun.history("s3://logs/history", **options)["runs"]) == [3]
    assert calls[0] == ["app-0", "eventlog_v2_app-1", "app-2"]


def test_logs_in_s3_can_be_inspected_and_fitted(bucket, cli, tmp_path):
    for day in range(2):
        bucket(f"job/app-{day}", events("etl", day))
    assert (
        json.loads(cli("inspect", "s3://logs/job/app-0", "--format", "json").stdout)["tasks"] == 4
    )
    names = read_application("s3://logs/job").runs["name"]
    assert list(names) == ["s3://logs/job/app-1", "s3://logs/job/app-0"]
    outcome = cli("fit", "spark", "s3://logs/job/none", "-o", tmp_path / "fit.nc")
    assert outcome.status == 2
    assert "s3://logs/job/none: no such file" in outcome.stderr


def test_a_missing_extra_is_named(bucket, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    outcome = cli("history", "s3://logs/history")
    assert (outcome.status, "pip install 'forerun[s3]'" in outcome.stderr) == (2, True)


def test_the_secrets_in_a_url_are_in_no_result(cli):
    import fsspec

    url = "memory://me:hunter2@host/log?signature=hunter2"
    outcome = cli("inspect", url)
    assert "memory://host/log: no such file" in outcome.stderr
    with fsspec.open(url, "wb") as file:
        file.write(as_bytes(events("etl", 0)))
    assert list(read_application(url).runs["name"]) == ["memory://host/log"]
