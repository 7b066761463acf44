"""The README's commands run as written, with flags added that only shorten them."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import forerun
from forerun.data import example
from forerun.data.pipeline.simulator import simulated_trace

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")
BLOCKS = re.findall(r"```sh\n(forerun .*?)```", README, re.DOTALL)
SHORTER = {
    "bench": "rows=256 inner=256 cols=256",
    "fit": "--draws=100 --tune=100 --chains=2",
    "fit credit": "--method=variational",
    "learn": "--runs=3",
    "evaluate": "--folds=2 --repeats=1 --methods=naive-bayes,elastic-net --workers=1",
}


@pytest.fixture
def folder(tmp_path, monkeypatch, run_table):
    monkeypatch.chdir(tmp_path)
    for number, log in enumerate(example.SPARK_LOGS, start=1):
        shutil.copy(log, f"app-{number}.zstd")
    runs = run_table[["machines", "size", "took"]].rename(columns={"took": "seconds"})
    runs.to_csv("runs.csv", index=False)
    forerun.simulate_cohort(seed=1)[:400].to_csv("survey.csv", index=False)
    simulated_trace(5).to_csv("trace.txt", sep="\t", index=False)
    Path("job").write_text("#!/bin/sh\nsleep 0.$3\n")
    Path("job").chmod(0o755)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_the_commands_run(cli, block):
    for line in block.splitlines():
        words = shlex.split(line)[1:]
        added = SHORTER.get(" ".join(words[:2]), SHORTER.get(words[0], "")).split()
        end = words.index("--") if "--" in words else len(words)
        outcome = cli(*words[:end], *added, *words[end:])
        # Short chains may fail their checks.
        assert outcome.status in ((0, 3) if words[0] == "diagnose" else (0,)), outcome.stderr
        if "-o" in words:
            assert Path(words[words.index("-o") + 1]).exists()
        if words[0] == "bench":  # the shortened benchmark has one block size, too few to plan from
            shutil.copy(example.TRACE, "trace.csv")


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
