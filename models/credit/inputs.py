"""All that the credit model is built from: the encoded answers, their basis, and the outcome."""

from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from forerun.data.arrays import Ints
from forerun.data.credit.classes import Classes
from forerun.data.errors import InputError
from forerun.models.credit.ard import ArdBasis
from forerun.models.credit.isotropic import IsotropicBasis
from forerun.models.credit.observations import Encoder

type Basis = ArdBasis | IsotropicBasis

KERNELS = ("ard", "isotropic")
MAX_ISOTROPIC_ROWS = 20_000  # its basis compares every row with every other


class Training(NamedTuple):
    encoder: Encoder
    basis: Basis
    band: Ints
    classes: Classes

    @classmethod
    def of(cls, answers: pd.DataFrame, band: Ints, classes: Classes, kernel: str) -> "Training":
        if kernel == "isotropic" and len(band) > MAX_ISOTROPIC_ROWS:
            raise InputError(
                f"The isotropic kernel takes at most {MAX_ISOTROPIC_ROWS:,} rows, and there are "
                f"{len(band):,}. Use the kernel 'ard'."
            )
        encoder = Encoder.learn(answers, by_rank=kernel == "ard")
        x = encoder.encode(answers)
        # With one thread the rounding is always the same, so a model's basis is exactly its fit's.
        with threadpool_limits(1):
            if kernel == "ard" and encoder.questions:
                return cls(encoder, ArdBasis.build(x, encoder.question_of), band, classes)
            return cls(encoder, IsotropicBasis.build(x), band, classes)


def check_kernel(kernel: str) -> None:
    if kernel not in KERNELS:
        raise InputError(f"kernel: found {kernel!r}, expected {' or '.join(KERNELS)}.")
