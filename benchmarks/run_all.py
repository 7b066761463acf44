"""Run every benchmark in turn, or those named, and list the targets that were missed."""

import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent
# These serve the others, or make samples.
HELPERS = {"common", "namespaces", "nimo_workbench", "run_all", "run_rivals", "scores", "truth"}
HELPERS |= {"check_jobs", "spark_jobs", "spark_logs", "spark_samples", "spark_scores"}
HELPERS |= {"credit_tables"}


def main(names):
    problems = []
    for name in names or sorted({script.stem for script in FOLDER.glob("*.py")} - HELPERS):
        print(f"## {name}\n", flush=True)
        start, command = time.perf_counter(), [sys.executable, FOLDER / f"{name}.py"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if "MISSED" in line or line.startswith("Skipped"):
                    problems.append(f"{name}: {' '.join(line.split())}")
        if process.returncode:
            problems.append(f"{name}: failed")
        print(f"({time.perf_counter() - start:.0f} s)\n")
    print("## Missed or skipped", *problems or ["Nothing."], sep="\n")
    return any(problem.endswith(": failed") for problem in problems)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
