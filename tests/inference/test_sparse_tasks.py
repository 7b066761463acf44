"""Sparse products: their volumes against SciPy's, and their forecasts against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import forerun
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job, slot_bytes

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
JOB = {"m": 6144, "l": 1536, "n": 1536, "fm": 12, "fl": 2, "fn": 2, "machines": 5, "slots": 2}


def random_tile(density, seed, shape=(256, 256)):
    return sparse.random_array(shape, density=density, format="csr", rng=seed)


def test_a_tiles_bytes_are_scipys():
    tile = random_tile(0.03, 1)
    size = tile.data.nbytes + tile.indices.nbytes + tile.indptr.nbytes
    assert sparsity.tile_bytes(256, 0.03) == pytest.approx(size, abs=12)
    assert sparsity.sparse_density(256, size) == pytest.approx(tile.nnz / 256**2)


@pytest.mark.parametrize("skew", [0, 1])
def test_a_products_density_is_scipys(skew):
    fills = sparsity.skew_factors(skew, (300,), np.random.default_rng(1))
    left = sparse.vstack([random_tile(0.03 * f, i, (4, 1024)) for i, f in enumerate(fills)])
    product = left @ random_tile(0.04, 0, (1024, 256))
    expected = sparsity.product_density(1024, 0.03, 0.04, skew)
    assert product.nnz / np.prod(product.shape) == pytest.approx(expected, rel=0.06)


def test_sparse_blocks_need_less_memory():
    dense, thin = (vars(Job(**JOB, replication=3, tile=256, density=d)) for d in (1, 0.01))
    saved = 512 * 768 * (8 - 12 * 0.01) - 6 * 4 * 257
    assert slot_bytes(dense) - slot_bytes(thin) == pytest.approx(saved)


@pytest.fixture(scope="module")
def sparse_fit(cluster, quick_fit):
    design = cluster.design(21).assign(
        density=[0.02, 0.2, 0.06] * 7,
        right_density=[1, 0.03] * 10 + [1],
        skew=[0, 0, 1, 1, 0, 1, 0] * 3,
    )
    return quick_fit(cluster.trace(design, seed=1))


def test_forecasts_at_new_densities_match_the_simulator(sparse_fit, cluster):
    fills = [(0.04, 1, 0), (0.1, 0.03, 0), (0.04, 0.03, 1), (0.1, 1, 1)]
    jobs = pd.DataFrame(
        [JOB | dict(zip(sparsity.SPARSITY, values, strict=True)) for values in fills]
    )
    truth = np.median([cluster.time_jobs(jobs, seed=seed) for seed in range(7)], axis=0)
    assert sparse_fit.predict(jobs)["median"].to_numpy() == pytest.approx(truth, rel=0.1)


def test_uneven_rows_lengthen_a_single_wave_as_in_the_simulator(sparse_fit, cluster):
    """Each task has a machine. On crowded links, light tasks that end early make up for it."""
    wave = JOB | {
        "machines": 8,
        "slots": 1,
        "m": 2048,
        "l": 512,
        "n": 1536,
        "fm": 8,
        "fl": 1,
        "fn": 1,
        "density": 0.02,
        "right_density": 0.03,
    }
    jobs = pd.DataFrame([wave | {"skew": skew} for skew in (0, 2)])
    even, uneven = np.mean([cluster.time_jobs(jobs, seed=seed) for seed in range(60)], axis=0)
    found = sparse_fit.predict(jobs)["mean"]
    assert min(uneven / even, found[1] / found[0]) > 1.05
    assert found[1] / found[0] == pytest.approx(uneven / even, rel=0.08)


def test_a_plan_takes_density_as_a_setting(sparse_fit):
    plans = sparse_fit.plan(JOB | {"density": [0.2, 0.02]})
    assert plans["density"].tolist() == [0.02, 0.2]


def test_a_dense_fit_warns_of_a_sparse_job(task_fit):
    with pytest.warns(forerun.ForerunWarning, match="density=0.1 is outside"):
        task_fit.predict(JOB | {"density": 0.1})


@pytest.mark.parametrize("given", [{"density": 0}, {"right_density": 5}, {"skew": -1}])
def test_an_impossible_density_or_skew_is_refused(task_fit, given):
    with pytest.raises(forerun.InputError, match=f"^setting '{next(iter(given))}'"):
        task_fit.predict(JOB | given)
