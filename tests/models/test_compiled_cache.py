import zlib
from pathlib import Path

from forerun.models import kernels, packing
from forerun.models.tasks import likelihood


def test_the_likelihood_carries_the_checksum_of_the_code_that_it_calls():
    layers = sorted(Path(likelihood.__file__).with_name("layers").glob("*.py"))
    files = [*layers, Path(kernels.__file__), Path(packing.__file__)]
    checksum = f"{zlib.crc32(''.join(file.read_text('utf-8') for file in files).encode()):08x}"
    assert checksum == likelihood.CALLED_CODE, (
        f"Set CALLED_CODE to {checksum!r}, so that Numba recompiles."
    )
