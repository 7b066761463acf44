"""Work on a Dask cluster that has no worker yet."""

import pytest
from distributed import LocalCluster

from forerun import InputError
from forerun.inference import workers


@pytest.fixture
def empty():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def test_a_cluster_that_scales_from_zero_is_woken(empty):
    empty.adapt(minimum=0, maximum=1, interval="50ms")
    found = workers.on_workers(abs, [-1, -2], None, empty.scheduler_address)
    assert dict(found) == {-1: 1, -2: 2}


def test_a_cluster_that_stays_empty_is_an_error(empty, monkeypatch):
    monkeypatch.setattr(workers, "FIRST_WORKER_SECONDS", 0.2)
    with pytest.raises(InputError, match="has no workers, and none came"):
        list(workers.on_workers(abs, [-1], None, empty.scheduler_address))
