"""The thesis's model by NUTS and by its closed forms, each against an independent route."""

import math

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun import exact
from forerun.inference.baselines.thesis.posterior import ThesisPosterior
from forerun.inference.fits.draws import flatten
from forerun.inference.sampling import compiling
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.models.thesis import terms

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")

TILE, BYTES, INIT = 256, 8 * 256**2, 0.05
VAGUE = {"transfer_sd": 100, "compute_sd": 100, "noise": (0.3, 10), "amplitude": (0.1, 10)}
LONG = {"likelihood": "thesis", "priors": VAGUE, "chains": 1, "draws": 1500, "tune": 300}


def normal_trace(seed, tasks=4):
    """A trace that follows the thesis's model, with reads whose two kinds overlap.

    Writes bend at 4.5 machines and their errors cancel in each run, so that the knots 4 and 5
    are both likely whatever the seed.
    """
    rng, rows = np.random.default_rng(seed), []
    for run, machines in enumerate([2, 3, 4, 5, 6, 8, 12] * 4):
        block = dict(zip(("rows", "inner", "cols"), TILE * rng.integers(1, 9, 3), strict=True))
        settings = {"run": run, "machines": machines, "slots": 1 + run % 2, **block}
        compute = 2e-10 * (1 + 0.2 * np.sin(2 * np.log(block["rows"] * block["cols"]) / 3) ** 3)
        write = 1e-8 * (2 + 0.4 * min(machines, 4.5) + 0.05 * machines)
        errors = rng.normal(0, 0.5e-8, tasks)
        for task, error in enumerate(errors - errors.mean()):
            streamed = np.array([0, 0, 1, 1, 1])
            local = rng.random(5) < 0.99 * min(1, 3 / machines)
            rate = np.where(
                local,
                rng.normal(2 + 0.2 * streamed, 0.3),
                rng.normal(2.65 + 0.3 * streamed + 0.05 * machines, 0.5),
            )
            events = [
                {"phase": "read", "seconds": 1e-8 * BYTES * r, "streamed": s, "local": int(k)}
                for r, s, k in zip(rate, streamed, local, strict=True)
            ]
            work = math.prod(block.values())
            events += [
                {"phase": "write", "seconds": BYTES * (write + error)},
                {"phase": "compute", "seconds": work * compute * rng.normal(1, 0.02)},
            ]
            events += [{"phase": "task", "seconds": INIT + sum(e["seconds"] for e in events)}]
            rows += [settings | {"task": task} | event for event in events]
    return pd.DataFrame(rows).assign(replication=3, tile=TILE, bytes=BYTES)


def events_of(trace, phase):
    events = trace[trace["phase"] == phase]
    work = events["rows"] * events["inner"] * events["cols"]
    return events.assign(rate=events["seconds"] / (work if phase == "compute" else BYTES))


def emulators_of(trace, knot):
    reads, writes = events_of(trace, "read"), events_of(trace, "write")
    local, remote = reads.query("local == 1"), reads.query("local == 0")
    return {
        "local_read": exact.local_read_emulator(local["streamed"], local["rate"]),
        "remote_read": exact.remote_read_emulator(
            remote["streamed"], remote["machines"], remote["rate"]
        ),
        "write": exact.write_emulator(writes["machines"], writes["rate"], knot),
    }


def process_of(trace, r, nugget):
    computes = events_of(trace, "compute")
    return exact.t_process(np.log(computes[list(terms.INPUTS)]), computes["rate"], r, nugget)


def nuggets(fit):
    posterior = fit.trace["posterior"]
    return flatten(posterior["sigma"].sel(part="compute") / posterior["amplitude"]) ** 2


@pytest.fixture(scope="module")
def trace():
    return normal_trace(seed=1)


@pytest.fixture(scope="module")
def joint(trace):
    return forerun.fit_tasks(trace, seed=1, **LONG)


@pytest.fixture(scope="module")
def conditional(trace):
    return forerun.fit_tasks(trace, seed=1, method="conditional")


@pytest.fixture(params=["joint", "conditional"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("part", ["local_read", "remote_read", "write"])
def test_the_posterior_matches_the_t_emulators(either, trace, part):
    posterior = either.trace["posterior"]
    knot = int(either.trace["constant_data"]["knot_probability"].idxmax())
    at_knot = flatten(posterior["knot"]) == knot
    drawn = flatten(posterior["coefficient"].sel(term=terms.names(part)))[at_knot]
    sigma = flatten(posterior["sigma"].sel(part=part))[at_knot]

    emulator = emulators_of(trace, knot)[part]
    variance = emulator.scale2 * emulator.df / (emulator.df - 2)
    sds = np.sqrt(variance * np.diag(emulator.unscaled_covariance))
    assert (drawn.mean(axis=0) - emulator.coefficients) / sds == pytest.approx(0, abs=0.15)
    assert drawn.std(axis=0) / sds == pytest.approx(1, abs=0.12)
    assert np.mean(sigma**2) / variance == pytest.approx(1, abs=0.03)


def test_compute_matches_the_t_process_given_r_and_the_nugget(either, trace):
    new = pd.DataFrame([[300, 700, 1500, 1], [4000, 256, 256, 3]], columns=terms.INPUTS)
    drawn = ThesisPosterior(either.trace, seed=1)
    mean, sd = drawn.compute(new, drawn.size)

    given = zip(flatten(either.trace["posterior"]["r"])[::15], nuggets(either)[::15], strict=True)
    forms = [process_of(trace, *kernel).predict(np.log(new), noise=False) for kernel in given]
    locations = np.array([form.location for form in forms])
    variances = [form.scale**2 * form.df / (form.df - 2) for form in forms]
    spread = np.sqrt(locations.var(axis=0) + np.mean(variances, axis=0))
    assert (mean.mean(axis=0) - locations.mean(axis=0)) / spread == pytest.approx(0, abs=0.2)
    assert np.sqrt(mean.var(axis=0) + np.mean(sd**2, axis=0)) / spread == pytest.approx(1, abs=0.12)


def test_the_conditional_method_finds_the_noise_of_compute(conditional):
    sigma = conditional.trace["posterior"]["sigma"].sel(part="compute")
    assert float(sigma.mean()) / 2e-10 == pytest.approx(0.02, rel=0.35)


def test_the_knot_matches_its_exact_posterior(joint, conditional, trace):
    writes = events_of(trace, "write")
    expected = exact.knot_posterior(writes["machines"], writes["rate"], 3)
    assert expected.max() < 0.8
    stored = joint.trace["constant_data"]["knot_probability"].to_numpy()
    assert stored == pytest.approx(expected, abs=0.02)
    drawn = flatten(joint.trace["posterior"]["knot"])
    assert [np.mean(drawn == k) for k in (4, 5, 6)] == pytest.approx(expected, abs=0.04)

    assert (conditional.trace["posterior"]["knot"] == 4 + expected.argmax()).all()
    assert [check.name for check in conditional.diagnose().problems] == ["fixed knot"]


def test_locality_matches_the_gibbs_sampler(trace):
    partly = trace.assign(local=trace["local"].where(trace["run"] % 9 == 5))
    reads = events_of(partly, "read")
    expected = exact.locality_gibbs(
        reads["rate"], reads["streamed"], reads["machines"], 3, reads["local"], sweeps=600
    )
    assert np.mean(abs(expected - 0.5) < 0.4) > 0.05
    found = forerun.fit_tasks(partly, seed=1, **LONG).trace["locality"]["p_local"].to_numpy()
    assert abs(found - expected).max() < 0.05
    assert abs(found - expected).mean() < 0.005

    fixed = forerun.fit_tasks(partly, seed=1, method="conditional")
    label, is_labelled = fixed.trace["locality"]["label"].to_numpy(), reads["local"].notna()
    assert (label[is_labelled] == reads["local"][is_labelled]).all()
    assert np.mean(label == (expected > 0.5)) > 0.97
    assert "fixed labelling" in [check.name for check in fixed.diagnose().problems]


@pytest.mark.parametrize("tasks", [1, 8, 24])
def test_conditional_forecasts_match_the_closed_forms(tasks):
    # Many events, since the closed forms leave out the parameter uncertainty that events share.
    trace = normal_trace(seed=2, tasks=30)
    fit = forerun.fit_tasks(trace, seed=1, method="conditional")
    rows, inner, cols, slots = trace.loc[0, list(terms.INPUTS)]
    job = {"m": rows * tasks, "l": inner, "n": cols, "fm": tasks, "fl": 1, "fn": 1}
    machines = 8 // slots
    found = fit.predict(job | {"machines": machines, "slots": slots}).iloc[0]

    knot = int(fit.trace["posterior"]["knot"][0, 0])
    emulators, streamed = emulators_of(trace, knot), np.array([[1, cols / (rows + cols)]])
    compute = process_of(trace, 0.3, nuggets(fit)[0]).predict(np.log([[rows, inner, cols, slots]]))
    task = exact.task_time(
        local_read=emulators["local_read"].predict(streamed).times(BYTES),
        remote_read=emulators["remote_read"]
        .predict(np.append(streamed, machines)[None])
        .times(BYTES),
        write=emulators["write"].predict(exact.write_rows(machines, knot)).times(BYTES),
        compute=compute.times(rows * inner * cols),
        reads=inner * (rows + cols) // TILE**2,
        writes=rows * cols // TILE**2,
        local_chance=exact.local_chance(machines, 3),
        init=INIT,
        df=math.inf,
    )
    expected = exact.job_time(task, tasks, 8)
    width = expected.quantile(0.95) - expected.quantile(0.05)
    assert found["mean"] == pytest.approx(expected.mean, abs=0.1 * width)
    assert found["lower"] == pytest.approx(expected.quantile(0.05), abs=0.2 * width)
    assert found["upper"] == pytest.approx(expected.quantile(0.95), abs=0.2 * width)


def test_priors_move_the_posterior_and_refits_do_not_compile(joint, small_trace, quick_fit):
    compiled = len(compiling._compiled)
    priors = {"r": (5, 0.01), "rate": {"write": 1e-6}, "transfer_sd": 1e-6}
    fit = quick_fit(small_trace, chains=1, likelihood="thesis", priors=priors)
    posterior = fit.trace["posterior"]
    assert posterior["r"].to_numpy() == pytest.approx(5, rel=0.1)
    assert float(posterior["coefficient"].sel(term="write: level").mean()) == pytest.approx(
        1e-6, rel=0.01
    )
    assert len(compiling._compiled) == compiled


def test_a_users_own_draws_become_a_fit(joint, trace, job):
    model = forerun.task_model(trace, likelihood="thesis", priors=VAGUE)
    fit = forerun.from_draws(model, sample(model, Sampler(300, 200, 1), seed=2), seed=2)
    assert fit.family == "thesis"
    assert fit.predict(job)["median"][0] == pytest.approx(joint.predict(job)["median"][0], rel=0.02)


def test_the_joint_fit_converges_and_suits_data_from_its_own_model(joint):
    statuses = {check.name: check.status for check in joint.diagnose().checks}
    assert "FAIL" not in statuses.values()
    assert statuses["runs agree"] == statuses["negative times"] == "PASS"
    assert statuses["fixed knot"] == statuses["fixed labelling"] == "N/A"
