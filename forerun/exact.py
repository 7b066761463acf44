"""The closed forms of Jarrett's 2015 thesis, on plain arrays. See docs/exact-forms.md."""

from forerun.inference.baselines.exact.emulators import (
    JointT,
    StudentT,
    TEmulator,
    TProcess,
    knot_posterior,
    local_read_emulator,
    local_read_rows,
    remote_read_emulator,
    remote_read_rows,
    t_emulator,
    t_process,
    write_emulator,
    write_rows,
)
from forerun.inference.baselines.exact.locality import bernoulli_error, local_chance, locality_gibbs
from forerun.inference.baselines.exact.sums import TMixture, t_sum, task_time
from forerun.inference.baselines.exact.waves import JobTime, Waves, job_time, normal_job_mean, waves

__all__ = [
    "JobTime",
    "JointT",
    "StudentT",
    "TEmulator",
    "TMixture",
    "TProcess",
    "Waves",
    "bernoulli_error",
    "job_time",
    "knot_posterior",
    "local_chance",
    "local_read_emulator",
    "local_read_rows",
    "locality_gibbs",
    "normal_job_mean",
    "remote_read_emulator",
    "remote_read_rows",
    "t_emulator",
    "t_process",
    "t_sum",
    "task_time",
    "waves",
    "write_emulator",
    "write_rows",
]
