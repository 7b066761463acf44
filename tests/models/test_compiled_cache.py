import zlib
from pathlib import Path

from forerun.models import packing
from forerun.models.spark import likelihood, process


def test_the_spark_likelihood_carries_the_checksum_of_the_code_that_it_calls():
    code = "".join(Path(module.__file__).read_text("utf-8") for module in (packing, process))
    checksum = f"{zlib.crc32(code.encode()):08x}"
    assert checksum == likelihood.CALLED_CODE, "Update CALLED_CODE, so that Numba recompiles."
