"""The closed forms of Jarrett's 2015 thesis, on plain arrays. See docs/exact-forms.md."""

from forerun.inference.exact.hypergeometric import bernoulli_error
from forerun.inference.exact.knot import knot_posterior
from forerun.inference.exact.locality import local_chance, locality_gibbs
from forerun.inference.exact.process import TProcess, t_process
from forerun.inference.exact.regression import TEmulator, t_emulator
from forerun.inference.exact.student import JointT, StudentT
from forerun.inference.exact.transfers import (
    local_read_emulator,
    local_read_rows,
    remote_read_emulator,
    remote_read_rows,
    write_emulator,
    write_rows,
)

__all__ = [
    "JointT",
    "StudentT",
    "TEmulator",
    "TProcess",
    "bernoulli_error",
    "knot_posterior",
    "local_chance",
    "local_read_emulator",
    "local_read_rows",
    "locality_gibbs",
    "remote_read_emulator",
    "remote_read_rows",
    "t_emulator",
    "t_process",
    "write_emulator",
    "write_rows",
]
