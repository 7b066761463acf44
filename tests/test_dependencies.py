"""pyproject.toml names every package that the source imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_every_imported_package_is_declared_with_a_lower_bound():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    listed = config["project"]["dependencies"] + config["project"]["optional-dependencies"]["dask"]
    declared = {re.match(r"([\w-]+)>=", line)[1] for line in listed}
    folders = config["tool"]["setuptools"]["package-dir"].values()
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    modules = {name.partition(".")[0] for path in paths for name in imported(path)}
    owners = packages_distributions()
    needed = {owners[name][0].lower() for name in modules - {"forerun", *sys.stdlib_module_names}}
    assert len(needed) > 20
    assert needed - declared == set()
