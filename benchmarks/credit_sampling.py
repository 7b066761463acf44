"""Convergence and CPU time of default credit fits of 1,000 rows, against the isotropic kernel's.

`--peer PYTHON` times the peer with that interpreter's own forerun and its default kernel, such as
an earlier commit's. `--full` adds a default fit of 10,000 clients.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import figure, show
from credit_tables import draws, table

FIT = """
import json, sys, time, warnings
import forerun

warnings.simplefilter("ignore")
path, options = sys.argv[1], {"band": "band", "seed": 1, **json.loads(sys.argv[2])}
forerun.fit_credit(path, draws=10, tune=10, chains=1, **options)  # imports and compiles
start = time.process_time()
summary = forerun.fit_credit(path, **options).summary()
seconds = time.process_time() - start
print(json.dumps([seconds, summary["r_hat"].max(), int(summary["divergences"].max())]))
"""


def default_fit(python, people, **options):
    with TemporaryDirectory() as folder:
        people.to_csv(path := Path(folder) / "people.csv", index=False)
        command = [python, "-c", FIT, path, json.dumps(options)]
        return json.loads(subprocess.check_output(command, cwd=folder))


def main():
    python, options = sys.executable, {"kernel": "isotropic"}
    if "--peer" in sys.argv:
        python, options = sys.argv[sys.argv.index("--peer") + 1], {}
    sizes = [("nfwbs", 1000), ("spi", 1000), ("taiwan", 1000)]
    for name, rows in sizes + ([("taiwan", 10_000)] if "--full" in sys.argv else []):
        _, people, _ = next(draws(table(name), rows))
        seconds, r_hat, divergences = default_fit(sys.executable, people)
        figures = [
            figure("largest R-hat", r_hat, "{:.4f}", at_most=1.01),
            figure("divergences", divergences, "{}", at_most=0),
            figure("time", seconds, "{:.0f} s"),
        ]
        if name != "taiwan":  # an earlier commit takes only three bands
            peer, *_ = default_fit(python, people, **options)
            figures.append(figure("  over the peer's", seconds / peer, "{:.2f}×", at_most=2))
        show(f"{name}, {rows:,} rows", figures)


if __name__ == "__main__":
    main()
