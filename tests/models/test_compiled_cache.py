import zlib
from importlib import import_module
from pathlib import Path

import pytest

MODELS = Path(import_module("forerun.models").__file__).parent
SHARED = ["matrices.py", "packing.py"]
CALLED = {
    "tasks": [*SHARED, "kernels.py", "tasks/layers/*.py"],
    "spark": ["packing.py", "spark/process.py"],
}


def checksum(family):
    files = [file for pattern in CALLED[family] for file in sorted(MODELS.glob(pattern))]
    return f"{zlib.crc32(''.join(file.read_text('utf-8') for file in files).encode()):08x}"


@pytest.mark.parametrize("family", CALLED)
def test_a_likelihood_carries_the_checksum_of_the_code_that_it_calls(family):
    carried = import_module(f"forerun.models.{family}.likelihood").CALLED_CODE
    assert carried == checksum(family), "Update CALLED_CODE, so that Numba recompiles."
