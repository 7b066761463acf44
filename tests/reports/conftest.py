"""One report, written by the command, for the tests of the page."""

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def measured_jobs(cluster):
    sides = {"m": 4608, "l": 4608, "n": 4608, "fm": 6, "fl": 3, "fn": 6, "slots": 2}
    jobs = pd.DataFrame(sides | {"machines": [2, 3, 4, 6, 8]})
    return jobs.assign(took=cluster.time_jobs(jobs, sum_stage=False, seed=1))


@pytest.fixture(scope="session")
def report_file(cli, task_fit_file, measured_jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    jobs, page = folder / f"<i>$jobs$ & {'x' * 80}.csv", folder / "report.html"
    measured_jobs.to_csv(jobs, index=False)
    outcome = cli("report", task_fit_file, "--against", jobs, "--time=took", "--no-sum", "-o", page)
    assert (outcome.status, outcome.stdout) == (0, "")
    return page
