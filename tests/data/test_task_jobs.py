"""Cutting a job into tasks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.data.tasks.jobs import Job

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@st.composite
def jobs(draw):
    sides = [draw(st.integers(1, 5000)) for _ in range(3)]
    splits = [draw(st.integers(1, min(side, 12))) for side in sides]
    return Job(*sides, *splits, 4, 2, 3, tile=draw(st.sampled_from([1, 100, 256, 4096])))


def total(stage, volume):
    values = getattr(stage, volume)
    return getattr(values, "tiles", values)[stage.shape_of_task].sum()


@quick
@given(jobs())
def test_products_conserve_volumes(job):
    stage, area = job.products(), job.tile**2
    assert len(stage.shape_of_task) == job.fm * job.fl * job.fn
    assert stage.blocks.min() >= 1
    assert total(stage, "multiply_adds") == job.m * job.l * job.n
    assert total(stage, "left") == pytest.approx(job.fn * job.m * job.l / area)
    assert total(stage, "right") == pytest.approx(job.fm * job.l * job.n / area)
    assert total(stage, "written") == pytest.approx(job.fl * job.m * job.n / area)


@quick
@given(jobs())
def test_sums_read_what_the_products_wrote(job):
    stage = job.sums()
    assert len(stage.shape_of_task) == job.fm * job.fn
    assert total(stage, "left") == pytest.approx(total(job.products(), "written"))
    assert total(stage, "written") == pytest.approx(job.m * job.n / job.tile**2)
    assert total(stage, "multiply_adds") == total(stage, "right") == 0


@pytest.mark.parametrize(
    ("side", "pieces", "lengths"),
    [
        (1024, 2, [512, 512]),
        (1280, 3, [512, 512, 256]),
        (1000, 2, [512, 488]),
        (256, 3, [86, 85, 85]),
    ],
)
def test_cuts_fall_between_tiles_and_edge_tasks_are_smaller(side, pieces, lengths):
    stage = Job(side, 256, 256, pieces, 1, 1, 4, 2, 3, 256).products()
    np.testing.assert_array_equal(stage.blocks[stage.shape_of_task, 0], lengths)


@pytest.mark.parametrize(("fl", "sum_stage", "stages"), [(1, True, 1), (2, True, 2), (2, False, 1)])
def test_only_an_inner_split_is_summed(fl, sum_stage, stages):
    assert len(Job(512, 512, 512, 2, fl, 2, 4, 2, 3, 256).stages(sum_stage)) == stages
