"""`check` on real PySpark runs with a planted cause: more input, skew, a slow stage, a kill.

It needs Java 17 and `pip install pyspark`. Name a folder to keep the logs, or to use them again.
"""

import importlib.util
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import figure, show
from spark_local import ENVIRONMENT
from spark_scores import fit

import forerun

WARM_UP, FITTED, HELD_OUT = "warm-0", ["usual-1", "usual-2"], "usual-3"
# Starting executors takes longer than the job on two cores, so only the kills have real ones.
PLANTED = {
    "local[4]": ["input-0", "skew-1", "slow-2", "skew-2", "slow-1"],
    "local-cluster[2,2,512]": ["kill-1", "kill-2"],
}
CAUSES = {"input": "more data", "skew": "skew", "slow": "slower tasks", "kill": "lost executors"}


def checked(master, folder):
    names = [WARM_UP, *FITTED, *PLANTED[master], HELD_OUT]
    if missing := [name for name in names if not (folder / name).exists()]:
        if importlib.util.find_spec("pyspark") is None:
            print("Skipped: this needs PySpark.")
            sys.exit()
        script = Path(__file__).with_name("check_jobs.py")
        command = [sys.executable, script, master, folder, *missing]
        subprocess.run(command, env=ENVIRONMENT, check=True, capture_output=True)
    fitted = fit([folder / name for name in FITTED])
    for name in [*PLANTED[master], HELD_OUT]:
        found = fitted.check(folder / name)
        first = found.stages.iloc[0][["stage", "cause"]].to_dict()
        about = {"master": master, "run": name, "status": found.status, "seconds": found.seconds}
        yield about | {"median": found.median} | first


def main(folder):
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    table = pd.DataFrame(
        row for master in PLANTED for row in checked(master, folder / master.partition("[")[0])
    )
    print(table.round(1).to_string(index=False), "\n")
    table = table[table["run"] != HELD_OUT]
    fault, stage = (table["run"].str.split("-").str[part] for part in (0, 1))
    right_cause = table["cause"] == fault.map(CAUSES)
    # More input reaches every stage.
    right_stage = (table["stage"].astype(str) == stage) | (fault == "input")
    noticed = table["status"].isin(["slow", "failed"]) | right_cause
    first = (right_cause & right_stage).mean()
    show(
        f"{len(table)} planted causes",
        [
            figure("noticed or explained", noticed.mean(), "{:.0%}", at_least=0.9),
            figure("the right stage and cause first", first, "{:.0%}", at_least=0.8),
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
