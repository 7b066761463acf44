"""The tutorials' commands run as written, with flags added that only shorten them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))
SHORTER = {
    "bench": "rows=256 inner=256 cols=256",
    "fit": "--draws=100 --tune=100 --chains=2 --seed=1",
    "fit credit": "--method=variational --seed=1",
    "history": "--cache=cache --workers=1",
    "learn": "--runs=3",
    "evaluate": "--folds=2 --repeats=1 --methods=naive-bayes,elastic-net --workers=1",
}


def run_command(cli, line):
    line, _, redirected = line.partition(" > ")
    words = shlex.split(line)[1:]
    added = SHORTER.get(" ".join(words[:2]), SHORTER.get(words[0], "")).split()
    end = words.index("--") if "--" in words else len(words)
    outcome = cli(*words[:end], *added, *words[end:])
    # Short chains may fail their checks.
    assert outcome.status in ((0, 3) if words[0] == "diagnose" else (0,)), outcome.stderr
    if "-o" in words:
        assert Path(words[words.index("-o") + 1]).exists()
    if redirected:
        assert outcome.stdout.count("\n") > 1


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs(cli, page, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    (tmp_path / "tutorial").mkdir()
    monkeypatch.chdir(tmp_path / "tutorial")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    parts = re.split(r"(?m)^(forerun .*)\n", script)
    assert len(parts) > 4
    for shell, line in zip(parts[::2], parts[1::2], strict=False):
        subprocess.run(["bash", "-ec", shell], check=True)
        run_command(cli, line)


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
