"""Each reader of other tools' files on a long input, with room and under a tight cap on memory.

Under the cap, a command must either finish or end with an error that says so. This needs Linux.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import figure, show

ROWS, CAP = 200_000, 400 * 2**20
FIT = Path(__file__).parents[1] / "tests" / "released" / "format-1" / "runs.nc"


def sacct():
    yield "JobID|JobName|NCPUS|State|Elapsed|MaxRSS"
    for n in range(ROWS // 2):
        yield f"{n + 1}|align|{1 + n % 8}|COMPLETED|00:{1 + n % 59:02}:00|"
        yield f"{n + 1}.batch|batch|{1 + n % 8}|COMPLETED|00:{1 + n % 59:02}:00|{n + 1}K"


def hyperfine():
    times = [1 + n / 1000 for n in range(100)]
    results = [
        {"command": f"job {n}", "times": times, "exit_codes": [0] * 100, "parameters": {"n": n}}
        for n in range(ROWS // 100)
    ]
    yield json.dumps({"results": results})


def snakemake():
    for n in range(ROWS):
        run = {"s": 1 + n % 50, "h:m:s": "0:00:01", "max_rss": 1 + n % 9, "rule_name": "sort"}
        yield json.dumps(run | {"threads": 1 + n % 8, "jobid": n})


def nextflow():
    yield "task_id\tname\tstatus\texit\tsubmit\tduration\trealtime\tpeak_rss"
    for n in range(ROWS):
        yield f"{n}\tp{n % 5} (s{n // 5})\tCOMPLETED\t0\t{1719302359716 + n}\t9000\t8000\t{n + 1}"


def spot_prices():
    entry = {"InstanceType": "m5.xlarge", "ProductDescription": "Linux/UNIX", "SpotPrice": "0.07"}
    dates = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1e9 + 60 * n)) for n in range(ROWS))
    yield json.dumps({"SpotPriceHistory": [entry | {"Timestamp": date} for date in dates]})


def run(words, cap):
    """The exit status, what went to standard error, the CPU seconds and the peak bytes."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", "forerun", *words],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        return process.returncode, errors.read(), usage.ru_utime, usage.ru_maxrss * 1024


def main(folder):
    figures = []
    for lines in (sacct, hyperfine, snakemake, nextflow, spot_prices):
        (path := folder / lines.__name__).write_text("\n".join(lines()) + "\n")
        words = ["inspect", path]
        if lines is spot_prices:
            words = ["plan", FIT, "machines=2", "disk=ssd", "--price=1", "--bid=1"]
            words += ["--price-history", path]
        status, said, seconds, peak = run(words, resource.RLIM_INFINITY)
        assert status == 0, said
        status, said, _, _ = run(words, CAP)
        is_clear = status == 0 or (status == 2 and "not enough memory" in said)
        if not is_clear:
            print(said[-500:], file=sys.stderr)
        figures += [
            figure(f"{lines.__name__}: CPU time", seconds, "{:.1f} s"),
            figure("  peak memory", peak / 1e6, "{:.0f} MB"),
            figure(f"  ends clearly under the cap (status {status})", is_clear, "{:d}", at_least=1),
        ]
    show(f"{ROWS:,} rows, and a cap of {CAP // 2**20} MiB", figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
