"""`learn` from end to end, on real and brief commands."""

import json
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import forerun
from forerun.inference.sampling import nuts

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

RANDOM = ["--strategy", "random", "--choose", "model=regression"]
JOB = ["--", "sh", "-c", 'echo "$0 $1"; sleep $0', "{pause}", "{tag}"]


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    for name, value in {"CHAINS": 2, "DRAWS": 200, "TUNE": 200}.items():
        monkeypatch.setattr(nuts, name, value)


def logged(folder):
    return pd.read_csv(folder / "runs.csv", dtype=str)


def test_learn_then_go_on_from_a_torn_log_with_wider_settings(cli, tmp_path):
    common = ["tag==1+1,007", "-o", tmp_path, "--format", "json"]
    first = cli("learn", "pause=0.10,0.20", "--runs", 4, *common, *RANDOM, *JOB)
    assert first.status == 0, first.stderr
    summary = json.loads(first.stdout)
    assert (summary["stopped"], summary["runs"], summary["bottleneck"]) == ("runs", 4, "waiting")
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert {path.read_text() for path in (tmp_path / "output").glob("*.out")} == {
        f"{pause} {tag}\n" for pause in ("0.10", "0.20") for tag in ("=1+1", "007")
    }

    before = (tmp_path / "runs.csv").read_text()
    (tmp_path / "runs.csv").write_text(f"{before}0.10,007,0.1")
    changed = cli("learn", "pause=0.10", *common, *RANDOM, *JOB, "again")
    assert changed.status == 2
    assert "differs in the command" in changed.stderr
    # For the goal time, the default strategy tries only what has not been tried.
    second = cli("learn", "pause=0.10,0.20,0.01", "--goal", "time", *common, *JOB)
    assert "cut short" in second.stderr
    summary = json.loads(second.stdout)
    assert (summary["stopped"], summary["runs"]) == ("exhausted", 6)
    assert (tmp_path / "runs.csv").read_text().startswith(before)
    assert list(logged(tmp_path)["pause"][4:]) == ["0.01", "0.01"]
    fastest = pd.read_csv(tmp_path / "runs.csv")["seconds"].min()
    assert summary["best_seconds"] == pytest.approx(fastest, abs=1e-3)

    at = {"pause": 0.1, "tag": ["=1+1", "007"]}
    plain = forerun.fit_runs(
        tmp_path / "runs.csv", "seconds", seed=1, chains=2, draws=200, tune=200
    )
    assert plain.trace["posterior"]["setting"].to_numpy().tolist() == ["pause", "tag"]
    learned = forerun.load(tmp_path / "fit.nc").predict(at)
    assert plain.predict(at)["median"].between(learned["lower"], learned["upper"]).all()


def test_a_priced_table_a_fraction_and_production_runs(tmp_path):
    among = pd.DataFrame(
        {"pause": [0.1, 0.2, 0.3, 0.4], "tag": list("abab"), "price_per_hour": [1e4, 1e4, 1, 1e4]}
    )
    missed = pd.DataFrame({"pause": [5], "tag": ["a"], "seconds": ["20s"], "price_per_hour": [1]})
    fit = forerun.learn(
        among,
        [*JOB[1:], "{fraction}"],
        tmp_path,
        goal="cost",
        runs=4,
        fraction=0.25,
        production=missed,
        by_resource=True,
        strategy="random",
        strategy_options={"model": "regression"},
    )
    runs, summary = (
        pd.read_csv(tmp_path / "runs.csv"),
        json.loads((tmp_path / "summary.json").read_text()),
    )
    assert (runs["seconds"] >= 4 * runs["pause"]).all()
    assert (summary["runs"], summary["production_runs"]) == (4, 1)
    assert summary["best"] == "pause=0.3 tag=a"
    assert len(fit._record.idatas) == 3
    assert len(fit.suggest(among, "cost")) == 4


def test_it_gives_up_with_the_commands_error_output_and_can_start_afresh(cli, tmp_path):
    start = ["learn", "x=1..20", "-o", tmp_path, *RANDOM]
    first = cli(*start, "--", "sh", "-c", "echo licence expired >&2; exit 3", "{x}")
    assert (first.status, first.stdout) == (2, "")
    assert "status 3" in first.stderr
    assert first.stderr.endswith("licence expired\n")
    assert list(logged(tmp_path)["failed"]) == ["1"] * 6
    second = cli(*start, "--runs", 3, "--timeout", "50ms", "--", "sleep", "{x}")
    assert "All timed out" in second.stderr
    assert (len(logged(tmp_path)), len(logged(tmp_path / "failed-1"))) == (3, 6)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_loses_no_run(cli, tmp_path, number):
    script = (
        'mkdir "$1/first" && exit; sleep 99 & echo $$ $! > "$1/new"; mv "$1/new" "$1/pids"; wait'
    )
    words = ["learn", "x=1..4", "-o", tmp_path, *RANDOM, "--", "sh", "-c", script, "{x}", tmp_path]
    # A test run in the background would otherwise pass on that it ignores Ctrl-C.
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from forerun.cli.main import main; main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, *words], stderr=subprocess.PIPE
    ) as learner:
        try:
            while not (tmp_path / "pids").exists():
                assert learner.poll() is None, learner.stderr.read()
                time.sleep(0.02)
            processes = [
                psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()
            ]
            assert "Another forerun learn" in cli(*words).stderr
        finally:
            learner.send_signal(number)
        errors = learner.communicate(timeout=60)[1].decode()
    assert not psutil.wait_procs(processes, timeout=30)[1]
    assert len(logged(tmp_path)) == 1
    assert "Traceback" not in errors
    assert learner.returncode == (-number if number == signal.SIGKILL else 128 + number)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("threads=1,2 -- echo {thread}", "{thread} has no setting. Is {threads} meant?"),
        ("x=1,2 y=1,2 -- echo {x}", "Nothing uses the setting 'y'"),
        ("x=1,2 -- no-such-program-here {x}", "found no program 'no-such-program-here'"),
        ("x=echo,no-such-program-here -- {x}", "found no program 'no-such-program-here'"),
        ("x=1,2 -- echo {x} {", "write {{ or }}"),
        ("x=1,2 -- echo {x} {fraction}", "State it with --fraction"),
        ("x=1,2", "Give the command last"),
        ("-- echo", "Give either settings"),
        ("seconds=1,2 -- echo {seconds}", "its own column 'seconds'"),
        ("x=a,null -- echo {x}", "missing value"),
        ("x=1,2 --runs 2 -- echo {x}", "runs: found 2"),
        ("x=1,2 --accuracy 5 -- echo {x}", "0.05 for 5%"),
        ("x=1,2 --fraction 2 -- echo {x}", "fraction: found 2"),
        ("x=1,2 --timeout soon -- echo {x}", "timeout: found 'soon'"),
        ("x=1,2 --goal cost -- echo {x}", "price_per_hour"),
        ("x=0,1 --volume x -- echo {x}", "found '0', expected a number above 0"),
        ("x=1,2 --cores y -- echo {x}", "unknown setting 'y'"),
        ("x=1,99999 --cores x -- echo", "cores"),
        ("x=lots --memory x -- echo", "expected a size"),
        ("x=1,2 --strategy best -- echo {x}", "strategy: found 'best'"),
        ("x=1,2 --choose model -- echo {x}", "expected OPTION=VALUE"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(cli, tmp_path, words, message):
    outcome = cli("learn", "-o", tmp_path / "study", *words.split())
    assert outcome.status == 2
    assert message in outcome.stderr
    assert not (tmp_path / "study").exists()


def test_a_command_is_a_list(tmp_path):
    with pytest.raises(forerun.InputError, match="No shell is used"):
        forerun.learn({"x": [1, 2]}, "echo {x}", tmp_path)
