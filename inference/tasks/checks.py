"""The checks of a task fit: is each part calibrated, and do the model's assumptions hold?

`docs/diagnostics.md` gives their thresholds and remedies.
"""

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, ndtr
from scipy.stats import ks_2samp, kstwobign

from forerun.data.arrays import Floats
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.data.tasks.reader import BLOCK
from forerun.inference.checks import model as shared
from forerun.inference.checks.check import Check, Rule
from forerun.inference.fits.draws import flatten, select
from forerun.inference.seeds import stream
from forerun.inference.tasks.events import FittedTrace
from forerun.inference.tasks.task_times import task_times
from forerun.models import kernels
from forerun.models.tasks import locality, terms

OUTLIER_REMEDY = (
    "Look in the report for outliers or a second mode. Drop disturbed runs, or benchmark again."
)
SUBJECTS = {"read": "reads", "write": "writes", "compute": "compute", "init": "initialisation"}
SEPARATION = Rule(
    "read separation",
    "Record the 'local' column when benchmarking, or check that it is right.",
    review=0.6,
)
HIDDEN_LABELS = Rule(
    "hidden labels",
    "Keep recording the 'local' column: without it, this cluster's reads would be misjudged.",
    review=3.0,
)
CHANCE_MISTAKES = 3  # added to the expected mistakes, so that a handful raises no alarm
LENGTH_SCALES = Rule(
    "GP length scales",
    "Benchmark more block shapes, if forecasts are for shapes far from the measured ones.",
    review=1,
    higher_is_better=True,
)
SHARE_REMEDY = (
    "Check 'replication'. If tasks are placed near their data, forecasts will be too long."
)
KNOT = Rule(
    "knot placement",
    "Benchmark cluster sizes from the replication factor to just over twice it.",
    review=0.5,
    higher_is_better=True,
)
HELD_OUT = Rule(
    "compute GP", "Benchmark more block shapes, and repeat any run that was disturbed.", review=0.25
)
SPREAD = Rule(
    "task spread",
    "Look for stragglers or a slow host.",
    review=2.0,
)
ESSENTIAL = {
    *(
        f"coefficient[{part}: level]"
        for part in ("local_read", "remote_read", "write", "compute", "init")
    ),
    "coefficient[remote_read: machines]",
    "contention[write]",
}
MAX_HELD_OUT_RUNS = 300
HELD_OUT_DRAWS = 20


def task_checks(idata: xr.DataTree, seed: int, thorough: bool) -> list[Check]:
    fitted = FittedTrace(idata, seed)
    quick = [
        *(_calibration(fitted, phase) for phase in SUBJECTS),
        _task_calibration(fitted),
        _task_spread(fitted),
        _separation(fitted),
        _hidden_labels(fitted),
        _local_share(fitted),
        _knot(fitted),
    ]
    if not thorough:
        return quick
    return [
        *quick,
        _held_out_compute(fitted),
        _length_scales(idata),
        shared.pareto_k(idata),
        shared.prior_sensitivity(idata, _typical_tasks(fitted)),
        shared.uninformed(idata, ESSENTIAL),
    ]


def _calibration(fitted: FittedTrace, phase: str) -> Check:
    events, model = fitted.sample(phase), fitted.model.thinned(25)
    part = events["part"].to_numpy()
    is_local = stream(fitted.seed, "locality").random(len(events)) < events["p_local"]
    part = np.where(part == UNLABELLED, np.where(is_local, Part.local_read, Part.remote_read), part)
    # Events are weighted by their part's mean time, so that fast local reads count for little.
    weight = (
        pd.Series(np.exp(model.log_mean(events, part)).mean(axis=0)).groupby(part).transform("mean")
    )
    return shared.calibration(
        SUBJECTS[phase], model.cdf(events, part).mean(axis=0), OUTLIER_REMEDY, weight.to_numpy()
    )


def _task_calibration(fitted: FittedTrace) -> Check:
    seconds, new = fitted.replicate_tasks()
    return shared.calibration("whole tasks", (new < seconds).mean(axis=0), OUTLIER_REMEDY)


def _task_spread(fitted: FittedTrace) -> Check:
    spread = float(np.median(fitted.posterior.task_spread))
    found = f"Whole tasks vary {spread:.1f} times as much as their single events explain"
    return SPREAD.judge(
        spread, f"{found}, and forecasts allow for it.", f"{found}: something slows whole tasks."
    )


def _separation(fitted: FittedTrace) -> Check:
    """The error rate of guessing locality from a read's time, over that of guessing from γ/N."""
    reads = fitted.sample("read").query("machines > replication")
    if reads.empty:
        return SEPARATION.not_applicable(
            "Every machine held every tile, so there is nothing to separate."
        )
    local, remote = fitted.model.thinned(25).mixture(reads)
    p_local, part = expit(local - remote).mean(axis=0), reads["part"].to_numpy()
    mistaken = (p_local > 0.5) != (part == Part.local_read)
    wrong = np.where(part == UNLABELLED, np.minimum(p_local, 1 - p_local), mistaken).mean()
    share = terms.local_share(reads)
    found = f"From its time, a read's locality would be guessed wrong {wrong:.1%} of the time"
    return SEPARATION.judge(
        wrong / np.minimum(share, 1 - share).mean(),
        f"{found}: local and remote reads stand apart.",
        f"{found}, little better than without it: local and remote reads look alike.",
    )


def _hidden_labels(fitted: FittedTrace) -> Check:
    """Mistakes in inferring some tasks' labels from their times, over those that the model expects.

    Only the labels are hidden. The parameters are the fit's, which learned from them too.
    """
    reads = fitted.task_events.query("phase == 'read' and machines > replication")
    is_labelled = (reads["part"] != UNLABELLED).to_numpy()
    if not is_labelled.any():
        return HIDDEN_LABELS.not_applicable(
            "No read on a cluster larger than γ has a label, so there is none to hide."
        )
    rng = stream(fitted.seed, "hidden labels")
    chances, _ = fitted.model.thinned(25).locality(reads.assign(part=UNLABELLED), rng)
    p_local = chances.mean(axis=0)[is_labelled]
    wrong = ((p_local > 0.5) != (reads["part"] == Part.local_read)[is_labelled]).sum()
    expected = np.minimum(p_local, 1 - p_local).sum()
    found = (
        f"With the labels of {len(p_local):,} reads hidden, {wrong:,} ({wrong / len(p_local):.1%}) "
        f"are inferred wrongly, where the model expects {expected:,.0f}"
    )
    return HIDDEN_LABELS.judge(
        wrong / (expected + CHANCE_MISTAKES),
        f"{found}.",
        f"{found}: it is surer of a read's locality than it should be.",
    )


def _length_scales(idata: xr.DataTree) -> Check:
    """The number of the compute GP's inputs whose `r` the data have moved from its prior."""
    if why := shared.why_not_applicable(idata, "prior"):
        return LENGTH_SCALES.not_applicable(why)
    prior, posterior = (flatten(idata[group].to_dataset()["r"]) for group in ("prior", "posterior"))
    # Short chains differ from the prior by chance, in one case in a thousand by this much.
    effective = azs.ess(idata["posterior"].to_dataset()["r"]).to_numpy()
    chance = kstwobign.isf(0.001) * np.sqrt(1 / len(prior) + 1 / effective)
    distance = ks_2samp(prior, posterior, method="asymp").statistic
    moved = distance >= np.fmax(shared.MIN_PRIOR_DISTANCE, chance)
    inputs = np.array(terms.COMPUTE_INPUTS)
    good = f"The data inform the compute GP's r along {', '.join(inputs[moved])}."
    if not moved.all():
        good += f" Along {', '.join(inputs[~moved])} it is still its prior."
    return LENGTH_SCALES.judge(
        int(moved.sum()),
        good,
        "The compute GP's r is still its prior along every input: the runs do not say how quickly "
        "compute speed changes with a block's shape. Intervals allow for that.",
    )


def _local_share(fitted: FittedTrace) -> Check:
    reads = fitted.events.query("phase == 'read'")
    reads = reads.assign(expected=terms.local_share(reads))
    which = "reads"
    if (reads["expected"] < 1).any():
        reads, which = reads[reads["expected"] < 1], "reads on clusters larger than γ"
    found, expected = reads["p_local"].mean(), reads["expected"].mean()
    colocation = fitted.model.parameters.colocation.mean()
    inflation = locality.variance_inflation(len(reads) / reads["task"].nunique(), colocation)
    error = 0.5 * np.sqrt(inflation / len(reads))
    # `miss` lets the model explain too few local reads, but nothing explains too many.
    fail = 0.25 + 3 * error if found > expected else None
    words = f"{found:.0%} of {which} were local, where random placement gives {expected:.0%}"
    return Rule("local share", SHARE_REMEDY, review=0.05 + 3 * error, fail=fail).judge(
        abs(found - expected), f"{words}.", f"{words}: tiles are not placed as the model assumes."
    )


def _knot(fitted: FittedTrace) -> Check:
    """The share of the possible knots that the measured cluster sizes can identify.

    A knot needs a measured size at or next to it, and two sizes on each side.
    """
    probability = fitted.idata["constant_data"]["knot_probability"].to_series()
    if len(probability) == 1:
        return KNOT.not_applicable(
            "With one copy of each tile, the knot can only be at 2 machines."
        )
    sizes, knots = (
        np.setdiff1d(fitted.posterior.runs["machines"], [1]),
        probability.index.to_numpy()[:, None],
    )
    near = (np.abs(sizes - knots) <= 1).any(axis=1)
    placed = near & ((sizes <= knots).sum(axis=1) >= 2) & ((sizes >= knots).sum(axis=1) >= 2)
    best = f"most likely at {probability.idxmax()} machines ({probability.max():.0%})"
    return KNOT.judge(
        placed.mean(),
        f"The measured cluster sizes surround the bend in write time, which is {best}.",
        f"Too few cluster sizes near {knots.min()} to {knots.max()} were measured "
        "to place the bend in write time.",
    )


def _held_out_compute(fitted: FittedTrace) -> Check:
    if len(fitted.posterior.runs) < 3:
        return HELD_OUT.not_applicable("There are too few runs to leave one out.")
    error, sd = compute_errors(fitted)
    pit = ndtr(error / sd).mean(axis=0)
    coverage = np.mean((pit > 0.05) & (pit < 0.95))
    typical = float(np.expm1(np.abs(error.mean(axis=0)).mean()))
    found = (
        f"Leaving out one run at a time, its compute speed is forecast {typical:.0%} off "
        f"on average, and inside the 90% interval for {coverage:.0%} of runs"
    )
    return HELD_OUT.judge(
        typical, f"{found}.", f"{found}: block shape does not explain compute speed well."
    )


def _typical_tasks(fitted: FittedTrace) -> xr.DataArray:
    """Draws of a typical task's log time on the smallest and the largest measured cluster."""
    posterior, effects = fitted.posterior, fitted.idata["effects"]
    ranked = posterior.runs.sort_values(["machines", "slots"])
    rows, inner, cols = (round(posterior.centre[name]) for name in BLOCK)
    draws = np.empty((posterior.size, 2))
    for column, run in enumerate(ranked.iloc[[0, -1]].to_dict("records")):
        job = Job(
            rows, inner, cols, 1, 1, 1, **{str(k): v for k, v in run.items() if k not in BLOCK}
        )
        (times,) = task_times(
            posterior, [(job, job.products())], np.zeros((posterior.size, len(Part)))
        )
        draws[posterior.order, column] = np.log(times.by_part.sum(axis=(1, 2)))
    coords = {"chain": effects["chain"], "draw": effects["draw"]}
    return xr.DataArray(
        draws.reshape(effects.sizes["chain"], -1, 2), coords, ("chain", "draw", "cluster")
    )


def compute_errors(fitted: FittedTrace) -> tuple[Floats, Floats]:
    """Each run's log compute rate less its forecast from the other runs, and that forecast's sd.

    Both are draw × run. Given a draw's parameters the runs are jointly Normal, so this has a closed
    form.
    """
    model, part = fitted.model.thinned(HELD_OUT_DRAWS), Part.compute
    events = fitted.events[fitted.events["part"] == part]
    events = events[events["run"].isin(events["run"].unique()[:MAX_HELD_OUT_RUNS])]
    run, index, count = np.unique(events["run"], return_inverse=True, return_counts=True)
    settings = terms.with_volumes({name: x.to_numpy()[run] for name, x in model.runs.items()})  # type: ignore[misc]
    same = np.equal.outer(*[model.runs.groupby(list(model.runs)).ngroup().to_numpy()[run]] * 2)
    inputs = terms.gp_inputs(part, settings)
    trend = (
        terms.design(terms.TREND, settings, model.centre) * terms.part_indicators(terms.TREND)[part]
    )
    trend *= [term.prior_sd for term in terms.TREND]
    ratios = model.ratio(events, part)
    noise = model.parameters.noise(part).variance()

    scale = np.median(fitted.posterior.run_scale[:, run], axis=0)

    errors, variances = [], []
    for i in range(len(ratios)):
        p = select(model.parameters, i)
        measured = model.run_rate[i, part, run] + np.log(np.bincount(index, ratios[i]) / count)
        precision = np.linalg.inv(
            trend @ trend.T
            + p.amplitude[part] ** 2 * kernels.squared_exponential(inputs, inputs, p.r)
            + p.setting_sd[part] ** 2 * same
            + np.diag((p.run_sd[part] * scale) ** 2 + noise[i] / count)
        )
        errors.append(precision @ (measured - measured.mean()) / precision.diagonal())
        # The forecast cannot use the left-out run's noise scale, so that is taken as 1.
        variances.append(1 / precision.diagonal() + p.run_sd[part] ** 2 * (1 - scale**2))
    return np.array(errors), np.sqrt(variances)
