"""Enumerated splits, their memory, and sizes as people write them."""

from ast import literal_eval
from itertools import product

import numpy as np
import pandas as pd
import pytest
from dask.array.core import normalize_chunks
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.data.errors import InputError
from forerun.data.quantities import as_bytes
from forerun.data.tasks.jobs import SPLITS, Job, dask_chunks, slot_bytes, splits

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
CLUSTER = {"machines": 4, "slots": 2, "replication": 3, "tile": 256}
sides = st.integers(300, 20_000)


@quick
@given(sides, sides, sides, st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from([0, 1]))
def test_memory_is_that_of_the_largest_task(m, inner_side, n, split, stream):
    job = Job(m, inner_side, n, *split, **CLUSTER, stream=stream)
    rows, inner, cols = job.products().blocks.T
    right = inner * (np.minimum(cols, 256) if stream else cols)
    assert slot_bytes(vars(job)) == 8 * (rows * inner + rows * cols + right).max()


@quick
@given(sides, sides, sides, st.floats(2e6, 1e9))
def test_enumerated_splits_are_distinct_and_fit(m, inner_side, n, memory):
    job = vars(Job(m, inner_side, n, 1, 1, 1, **CLUSTER))
    found = splits(job, [*SPLITS, "stream"], memory, 1.2)
    assert len(found["fm"]) > 0
    assert not pd.DataFrame(found).duplicated().any()
    assert (slot_bytes(job | found) <= memory).all()


def test_every_even_cut_of_a_small_matrix_is_tried():
    job = vars(Job(4608, 4608, 4608, 1, 2, 2, **CLUSTER))
    assert set(splits(job, ["fm"], None, 1.1)["fm"]) >= {1, 2, 3, 6, 9, 18}


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1.5 gib", 1.5 * 2**30), ("512M", 512e6)]
)
def test_sizes_are_read(text, size):
    assert as_bytes("memory", text) == size


@pytest.mark.parametrize("given", ["lots", "-1GB", "0", 0, float("nan"), "1e999GB"])
def test_a_bad_size_is_refused(given):
    with pytest.raises(InputError, match="memory: found"):
        as_bytes("memory", given)


@quick
@given(sides, sides, st.integers(1, 30), st.integers(1, 30))
def test_dask_cuts_the_same_blocks_from_the_chunks(m, inner_side, fm, fl):
    job = Job(m, inner_side, 256, fm, fl, 1, **CLUSTER)
    chunks = literal_eval(dask_chunks(pd.DataFrame([vars(job)]))["left_chunks"][0])
    stage = job.products()
    expected = stage.blocks[stage.shape_of_task, :2].tolist()
    assert list(map(list, product(*normalize_chunks(chunks, (m, inner_side))))) == expected
