"""Each graph's log density and gradient on JAX, against Numba's. It needs `pip install jax`."""

import importlib.util
import sys
import warnings

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from common import figure, show

import forerun
from forerun.data import example
from forerun.data.pipeline.simulator import simulated_trace


def models():
    cluster = forerun.SimulatedCluster()
    trace = cluster.trace(cluster.design(7).assign(rows=256, inner=512, cols=512), seed=1)
    unlabelled = trace.drop(columns="local")
    rng = np.random.default_rng(1)
    runs = pd.DataFrame({"machines": rng.integers(1, 9, 20), "kind": rng.choice(["a", "b"], 20)})
    seconds = (10 + 100 / runs["machines"]) * rng.lognormal(0, 0.05, 20)
    runs = runs.assign(seconds=seconds.clip(upper=100), timed_out=seconds > 100)
    survey = forerun.simulate_cohort(300, seed=1)
    yield "tasks", forerun.task_model(trace)
    yield "tasks, unlabelled", forerun.task_model(unlabelled)
    yield "tasks, explicit", forerun.task_model(unlabelled, marginalize=False)
    yield "thesis", forerun.task_model(trace, likelihood="thesis")
    yield "thesis, unlabelled", forerun.task_model(unlabelled, likelihood="thesis")
    yield "spark", forerun.spark_model(example.SPARK_LOGS)
    yield "pipeline", forerun.pipeline_model(simulated_trace(4, seed=1), machines=4)
    yield "runs", forerun.run_model(runs, "seconds")
    yield "credit", forerun.credit_model(survey, score="score", cuts=(620, 800))


def largest_gap(model):
    """Between the back ends, at three points, as a share of the value or the longest gradient."""
    from pymc.model.transform.optimization import freeze_dims_and_data

    model = freeze_dims_and_data(model)  # JAX needs every shape to be known
    continuous = [rv for rv in model.free_RVs if rv.dtype == "float64"]
    outputs = [pt.atleast_1d(model.logp()), model.dlogp(continuous)]
    numba, jax = (
        model.compile_fn(outputs, inputs=model.value_vars, mode=mode, on_unused_input="ignore")
        for mode in ("NUMBA", "JAX")
    )
    rng, gaps = np.random.default_rng(1), []
    for _ in range(3):
        point = model.initial_point()
        for value in model.continuous_value_vars:
            point[value.name] = point[value.name] + rng.normal(0, 0.1, point[value.name].shape)
        for ours, theirs in zip(numba(point), jax(point), strict=True):
            gaps.append(np.abs(ours - np.asarray(theirs)).max() / np.abs(ours).max())
    return np.max(gaps)


def main():
    if not importlib.util.find_spec("jax"):
        print("Skipped: this needs JAX, which forerun does not depend on.")
        sys.exit()
    warnings.simplefilter("ignore")
    # The credit model multiplies its basis in single precision.
    figures = [
        figure(name, largest_gap(model), "{:.0e}", at_most=1e-5 if name == "credit" else 1e-8)
        for name, model in models()
    ]
    show("Relative gap between Numba and JAX", figures)


if __name__ == "__main__":
    main()
