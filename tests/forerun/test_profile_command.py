"""Profiles of this machine, and plans that assign profiled machines to steps."""

import json
import socket

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.collect import machine

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

FLOW = """
[switch]

[steps.crunch]
fit = "crunch.nc"
among = "machines.csv"

[steps.export]
fit = "export.nc"
after = "crunch"
among = "machines.csv"
"""


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    for name, value in {"SECONDS": 0, "MEMORY_BYTES": 2**22, "FILE_BYTES": 2**20}.items():
        monkeypatch.setattr(machine, name, value)


def test_a_profile_is_one_row_and_leaves_nothing_behind(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("it opened a socket"))
    (row,) = json.loads(cli("profile", "--folder", tmp_path, "--format", "json").stdout)
    assert row.pop("machine_type")
    assert len(row) == 7
    assert all(value > 0 for value in row.values())
    assert not list(tmp_path.iterdir())


def test_a_table_keeps_its_other_rows_and_columns(tmp_path):
    path = tmp_path / "machines.csv"
    path.write_text("Machine Type,cores,price_per_hour\n007,64,3.10\nhere,999,0.40\n")
    for name in ("here", "=new", "=new"):
        row = forerun.profile(name, folder=tmp_path, output=path).iloc[0]
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert table.iloc[:, :3].to_numpy().tolist() == [
        ["007", "64", "3.10"],
        ["here", str(row["cores"]), "0.40"],
        ["'=new", str(row["cores"]), ""],
    ]
    assert float(table["disk_latency_ms"][2]) == row["disk_latency_ms"]


def test_bad_places_are_refused(cli, tmp_path):
    (path := tmp_path / "runs.csv").write_text("x,seconds\n1,2\n")
    assert "not a table of profiles" in cli("profile", "-o", path).stderr
    assert path.read_text() == "x,seconds\n1,2\n"
    assert "cannot be measured in" in cli("profile", "--folder", tmp_path / "none").stderr


def test_a_workflow_gives_each_step_the_machine_that_suits_it(tmp_path):
    here = forerun.profile("here", folder=tmp_path)
    speed, disk = attributes = ["processor_gflops", "disk_write_mb_per_s"]

    def like_here(name, faster, wider):
        return here.assign(
            machine_type=name, **{speed: here[speed] * faster, disk: here[disk] * wider}
        )

    machines = pd.concat([here, like_here("compute", 4, 0.5), like_here("storage", 0.5, 4)])
    machines.to_csv(tmp_path / "machines.csv", index=False)
    rng = np.random.default_rng(0)
    for step, limit in {"crunch": speed, "export": disk}.items():
        runs = pd.DataFrame({"machine_type": ["here", "compute", "storage"] * 3}).merge(machines)
        runs["seconds"] = 100 * here[limit][0] / runs[limit] * rng.lognormal(0, 0.03, len(runs))
        fit = forerun.fit_runs(
            runs, "seconds", settings=attributes, seed=1, chains=2, draws=200, tune=200
        )
        fit.save(tmp_path / f"{step}.nc")
    (tmp_path / "flow.toml").write_text(FLOW)
    best = forerun.plan_workflow(tmp_path / "flow.toml").iloc[0]
    assert (best["crunch.machine_type"], best["export.machine_type"]) == ("compute", "storage")
    assert best["median"] == pytest.approx(50, rel=0.15)
