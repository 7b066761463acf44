"""`./run`, with a stand-in for uv that records what it is asked."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = """#!/bin/sh
echo "$*" >>asked
mkdir -p .venv/bin && touch .venv/bin/python && chmod +x .venv/bin/python
"""


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "a clone"
    folder.mkdir()
    for name in ("run", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (tmp_path / "uv").write_text(UV)
    (tmp_path / "uv").chmod(0o755)
    return folder


def installs(clone, **environment):
    """Run a command from outside the clone, and list every install so far."""
    environment["PATH"] = f"{clone.parent}{os.pathsep}{os.environ['PATH']}"
    command = [clone / "run", "printenv", "VIRTUAL_ENV"]
    printed = subprocess.check_output(command, cwd=clone.parent, env=environment, text=True)
    assert printed == f"{clone / '.venv'}\n"
    return [line for line in (clone / "asked").read_text().splitlines() if "pip install" in line]


def test_the_environment_is_made_once_and_again_when_the_pins_change(clone):
    assert len(installs(clone)) == len(installs(clone)) == 1
    (clone / "constraints.txt").write_text("numpy\n")
    assert len(installs(clone)) == 2


@pytest.mark.parametrize("barred", ["", "1"])
def test_bytecode_is_compiled_up_front_only_where_python_will_not_save_it(clone, barred):
    [install] = installs(clone, PYTHONDONTWRITEBYTECODE=barred)
    assert ("--compile-bytecode" in install) == bool(barred)
