"""A damaged fit file is refused when it is opened. A tiny record stands in for a fit."""

import json
import os
from contextlib import suppress

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.data.errors import InputError
from forerun.inference.checks.check import Rule
from forerun.inference.fits import storage
from forerun.inference.fits.record import Record

DRAWS = np.arange(6.0).reshape(2, 3)
CHECK = {"name": "a", "status": "PASS", "value": 1, "threshold": "", "message": "", "remedy": ""}


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (("chain", "draw"), DRAWS)})})
    checks = (Rule("R-hat", "", review=1.01).judge(1, "good", "bad"),)
    path = tmp_path_factory.mktemp("tiny") / "fit.nc"
    storage.save(Record("runs", {"": trace}, {}, 1, ("runs.csv",), (), checks), path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("damaged") / "fit.nc"

    def write(content):
        path.write_bytes(content)
        return path

    return write


@pytest.mark.parametrize(
    "change",
    [
        {"family": ["runs"]},
        {"format_version": "1"},
        {"settings": []},
        {"seed": -1},
        {"seed": "1"},
        {"models": [1]},
        {"sources": [None]},
        {"notes": "a note"},
        {"versions": {"numpy": 2}},
        {"checks": [CHECK | {"value": "1"}]},
        {"checks": [CHECK | {"name": None}]},
        {"checks": [7]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_description_of_the_wrong_type(saved, content, change):
    with h5py.File(path := saved(content), "r+") as file:
        file.attrs["forerun"] = json.dumps(json.loads(file.attrs["forerun"]) | change)
    with pytest.raises(InputError, match="is a damaged fit file"):
        storage.load(path)


def test_a_variable_far_larger_than_its_file(saved, content):
    with h5py.File(path := saved(content), "r+") as file:
        file["posterior"].create_dataset("huge", (2**40,), float, chunks=(1024,))
    with pytest.raises(InputError, match="'huge' declares 8,796,093,022,208 bytes"):
        storage.load(path)


def test_damage_on_which_hdf5_would_loop_for_ever(saved, content):
    first = content.index(b"GCOL") + 16
    with pytest.raises(InputError, match="has the wrong length"):
        storage.load(saved(content[:first] + bytes(16) + content[first + 16 :]))


def test_draws_that_their_index_has_lost(saved, content):
    count = content.index(b"TREE\x01") + 6
    with pytest.raises(InputError, match="is a damaged fit file"):
        storage.load(saved(content[:count] + bytes(2) + content[count + 2 :]))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        storage.load(tmp_path / "pipe")


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(share=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_never_changes_the_draws(saved, content, share, bit, cut):
    place, spoiled = int(share * len(content)), bytearray(content)
    spoiled[place] ^= 1 << bit
    with suppress(InputError):
        (trace,) = storage.load(saved(spoiled[:place] if cut else spoiled)).idatas.values()
        assert (trace["posterior/x"] == DRAWS).all()
