"""The thesis's method: closed forms, given the likeliest knot, a fixed r and one labelling."""

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.baselines.exact.emulators import (
    TEmulator,
    TProcess,
    knot_posterior,
    t_emulator,
    t_process,
)
from forerun.inference.baselines.exact.locality import locality_gibbs
from forerun.inference.baselines.thesis.fitting import Estimate
from forerun.models.thesis import terms
from forerun.models.thesis.observations import Measurements, typical_rates

R = 0.3  # for every log input: doubling one leaves a correlation of 0.87
NUGGETS = np.geomspace(1e-3, 1e3, 25)
MIN_DF = 3  # with fewer, a t variable has no variance
GUESSED_SPREAD = 0.5  # of a rate that was hardly measured, as a share of it
# The Gibbs sampler makes about this many single-read updates in all. A single labelling needs few
# sweeps, and the longer the trace is, the sooner the sampler settles.
GIBBS_UPDATES, MIN_SWEEPS, MAX_SWEEPS = 100_000, 12, 100


def conditional(
    measured: Measurements, chains: int, draws: int, rng: np.random.Generator
) -> Estimate:
    """Independent draws from the emulators' posteriors [3.6, 3.7, 3.13, 3.21]."""
    count = chains * draws
    p_local = _p_local(measured.reads, rng)
    label = (p_local > 0.5).astype(float)
    knot_probability = _knot_probability(measured)
    knot = int(measured.knots[np.argmax(knot_probability)])

    typical, nugget = typical_rates(measured, label), 1.0
    fits, notes = {}, []
    for part, (x, y) in _regressions(measured, label, knot).items():
        if not _has_enough_rows(x):
            fits[part] = _level_only(y, x.shape[1], typical[part])
            notes.append(_too_few_note(part, len(y), typical[part]))
        elif part == "compute":
            process = _best_process(x[:, 1:], y)
            fits[part], nugget = process.trend, process.nugget
        else:
            fits[part] = t_emulator(x, y)

    coefficients, scales = zip(*(fits[part].draw(count, rng) for part in terms.PARTS), strict=True)
    return Estimate(
        coefficient=np.concatenate(coefficients, axis=1),
        sigma=np.column_stack([*scales[:-1], scales[-1] * np.sqrt(nugget)]),
        amplitude=scales[-1],
        r=np.full((count, len(terms.INPUTS)), R),
        knot=np.full(count, knot),
        knot_probability=knot_probability,
        p_local=p_local,
        layout=xr.Dataset(coords={"chain": np.arange(chains), "draw": np.arange(draws)}),
        label=label,
        notes=tuple(notes),
    )


def _p_local(reads: pd.DataFrame, rng: np.random.Generator) -> Floats:
    unlabelled = max(1, int(reads["local"].isna().sum()))
    sweeps = int(np.clip(GIBBS_UPDATES // unlabelled, MIN_SWEEPS, MAX_SWEEPS))
    return locality_gibbs(
        reads["rate"],
        reads["streamed"].astype(int),
        reads["machines"],
        reads["replication"],
        reads["local"],
        miss=terms.MISS,
        sweeps=sweeps - sweeps // 2,
        warmup=sweeps // 2,
        seed=rng,
    )


def _knot_probability(measured: Measurements) -> Floats:
    writes, replication = measured.writes, len(measured.knots)
    if len(writes) < len(terms.REGRESSORS["write"]) + MIN_DF:
        return np.full(replication, 1 / replication)
    return knot_posterior(writes["machines"], writes["rate"], replication)


def _regressions(
    measured: Measurements, label: Floats, knot: int
) -> dict[str, tuple[Floats, Floats]]:
    """Each part's regressors and rates."""
    transfers = {
        "local_read": measured.reads[label == 1],
        "remote_read": measured.reads[label == 0],
        "write": measured.writes,
    }
    found = {
        part: (
            terms.transfer_rows(part, events["machines"], events["streamed"], knot),
            events["rate"].to_numpy(),
        )
        for part, events in transfers.items()
    }
    rows = terms.compute_rows(measured.inputs[measured.input_of_task])
    return found | {"compute": (rows, measured.computes["rate"].to_numpy())}


def _has_enough_rows(x: Floats) -> bool:
    return len(x) > MIN_DF and len(x) - int(np.linalg.matrix_rank(x)) >= MIN_DF


def _level_only(y: Floats, width: int, typical: float) -> TEmulator:
    """One rate for all settings, with a guess at its spread that is worth a few events."""
    level = np.eye(width)[0]
    df = MIN_DF + max(len(y), 1)
    squares = (MIN_DF + 1) * (GUESSED_SPREAD * typical) ** 2 + np.sum((y - typical) ** 2)
    return TEmulator(typical * level, float(squares / df), df, np.diag(level) / max(len(y), 1))


def _too_few_note(part: str, count: int, typical: float) -> str:
    unit = "multiply-add" if part == "compute" else "byte"
    return (
        f"The trace has too few {part.replace('_', ' ')} events ({count}) for a regression. "
        f"Their rate is taken as {typical:.3g} s a {unit} at all settings, with a guessed spread."
    )


def _best_process(inputs: Floats, y: Floats) -> TProcess:
    """The process at the likeliest nugget, or at 1 where the data favour none."""
    candidates = [t_process(inputs, y, R, nugget) for nugget in NUGGETS]
    evidence = np.array([_log_evidence(process, y) for process in candidates])
    as_good = evidence > evidence.max() - 1e-6
    return candidates[int(np.argmin(np.where(as_good, abs(np.log(NUGGETS)), np.inf)))]


def _log_evidence(process: TProcess, y: Floats) -> float:
    """The log density of the data with β and σ² integrated out, up to a constant."""
    covariance = process.trend.unscaled_covariance
    used = np.flatnonzero(np.diag(covariance))
    rounding = 1e-24 * float(y @ y)
    twice = (
        2 * np.linalg.slogdet(process.whitener)[1]
        - (len(y) - len(process.inputs)) * np.log(process.nugget)
        + np.linalg.slogdet(covariance[np.ix_(used, used)])[1]
        - process.df * np.log(max(process.trend.scale2, rounding))
    )
    return float(twice / 2)
