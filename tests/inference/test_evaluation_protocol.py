"""The protocol: no leaks, saved progress, and the same result wherever it runs."""

import socket
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.credit.classes import THREE_BANDS, Naming
from forerun.data.credit.reader import read_survey
from forerun.inference.evaluation.methods import METHODS, Rival
from forerun.inference.evaluation.protocol import (
    Cut,
    Protocol,
    Split,
    choose_methods,
    plan_protocol,
    sweep_cuts,
)
from forerun.inference.evaluation.running import Checkpoint, cross_validate


@pytest.fixture(scope="module")
def protocol():
    x = np.random.default_rng(0).standard_normal((60, 3))
    cuts = (Cut(None, np.digitize(x.sum(axis=1), [-0.5, 0.5]), THREE_BANDS),)
    return Protocol(pd.DataFrame(x, columns=[*"abc"]), cuts, ("naive-bayes",), 3, 2, "short", 1)


@pytest.fixture(scope="module")
def expected(protocol):
    return cross_validate(protocol, workers=1)


@pytest.fixture
def calls(monkeypatch):
    """What the methods "one" and "two" were given."""
    arguments = []

    def record(x, band, x_test, rng, effort):
        arguments.append((x, band, x_test))
        return np.full((len(x_test), 3), 1 / 3)

    for name in ("one", "two"):
        monkeypatch.setitem(METHODS, name, Rival(name, record))
    return arguments


def test_shuffled_labels_leave_every_method_guessing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((300, 20))).add_prefix("q")
    table["band"] = rng.permutation(np.arange(300) % 3)
    found = forerun.evaluate_credit(table, band="band", folds=2, repeats=1, workers=1, seed=0)
    assert len(found.scores) == 7
    four_errors = 4 * np.sqrt(301 / (12 * 100 * 200))  # Mann and Whitney's
    np.testing.assert_allclose(found.scores["auc"], 0.5, atol=four_errors)
    assert (found.scores["log_loss"] > np.log(3) - 0.03).all()


def test_methods_share_folds_and_test_rows_change_no_training_input(protocol, calls):
    split, both = Split(0, 1, 2), replace(protocol, methods=("one", "two"))
    answers = both.answers.copy()
    answers[both.test_rows(split)] = [100.0, np.nan, -7.0]
    both.predict(split)
    replace(both, answers=answers).predict(split)
    np.testing.assert_equal(calls[0], calls[1])
    np.testing.assert_equal(calls[0][:2], calls[2][:2])
    assert (len(calls[0][0]), len(calls[0][2])) == (40, 20)


def test_the_full_protocol_is_the_thesis():
    survey = read_survey(pd.DataFrame({"a": range(1000), "y": range(1000)}), score="y")
    open_ = {"repeats": None, "steps": None, "methods": choose_methods(None, True, 1000)[0]}
    ends = (420, 750), (820, 850)
    full, _ = plan_protocol(survey, sweep=ends, folds=8, effort="full", seed=0, **open_)
    assert len(set(full.splits())) == 3600
    assert [cut.at for cut in full.cuts] == [(420 + 50 * t, 750 + 12.5 * t) for t in range(9)]
    assert (full.methods[0], len(full.methods)) == ("gp-nuts", 7)
    assert (full.test_rows(Split(0, 0, 0)) != full.test_rows(Split(0, 1, 0))).any()


def test_methods_that_cannot_take_the_rows_are_left_out_or_refused():
    methods, (note,) = choose_methods(None, False, 30_000)
    assert methods == ("gp", "elastic-net", "naive-bayes", "gradient-boosting")
    assert "svm-radial" in note
    with pytest.raises(forerun.InputError, match="svm-radial takes at most 20,000 rows"):
        choose_methods(["svm-radial"], False, 30_000)


def test_a_sweep_skips_and_reports_cuts_it_cannot_use():
    cuts, notes = sweep_cuts(
        np.repeat([1.0, 2, 3, 9], [2, 9, 9, 9]), [(0.5, 5), (2.5, 5)], 5, 8, Naming()
    )
    assert [cut.at for cut in cuts] == [(2, 5)]
    assert notes[0] == "Skipped cuts 0.5 and 5: the low band is empty."
    assert "the low band has 2 rows, and 8 folds need 8" in notes[1]
    assert "the same bands as cuts 2 and 5" in notes[3]


def test_resuming_redoes_only_what_is_missing_or_damaged(protocol, expected, tmp_path, monkeypatch):
    shorter = replace(protocol, repeats=1)
    cross_validate(shorter, Checkpoint.open(tmp_path, shorter, restart=False), workers=1)
    _, cut_short, emptied = sorted(tmp_path.glob("progress/*.npy"))
    cut_short.write_bytes(cut_short.read_bytes()[:-9])
    emptied.write_bytes(b"")

    done, predict = [], Protocol.predict
    monkeypatch.setattr(Protocol, "predict", lambda p, at: done.append(at) or predict(p, at))
    found = cross_validate(protocol, Checkpoint.open(tmp_path, protocol, restart=False), workers=1)
    assert done == protocol.splits()[1:]
    np.testing.assert_array_equal(found, expected)


def test_another_run_is_refused_until_restarted(protocol, tmp_path):
    first, split = Checkpoint.open(tmp_path, protocol, restart=False), Split(0, 0, 0)
    first.save(split, protocol.predict(split))
    others = {
        "other answers": replace(protocol, answers=protocol.answers + 1),
        "other cuts": replace(protocol, cuts=(Cut(None, 2 - protocol.cuts[0].band, THREE_BANDS),)),
        r"folds 3 \(now 4\)": replace(protocol, folds=4),
        r"seed 1 \(now 2\)": replace(protocol, seed=2),
    }
    for difference, other in others.items():
        with pytest.raises(forerun.InputError, match=f"{difference}.*--restart"):
            Checkpoint.open(tmp_path, other, restart=False)
    assert first.load(split) is not None

    (tmp_path / "progress/settings.json").write_text("[")
    with pytest.raises(forerun.InputError, match="cannot be read"):
        Checkpoint.open(tmp_path, protocol, restart=False)
    (tmp_path / "progress/mine.npy").touch()
    assert Checkpoint.open(tmp_path, protocol, restart=True).load(split) is None
    assert (tmp_path / "progress/mine.npy").exists()


def test_two_processes_give_the_same_result(protocol, expected):
    np.testing.assert_array_equal(cross_validate(protocol, workers=2), expected)


def local_cluster(distributed):
    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
    )


def test_a_dask_cluster_gives_the_same_result(protocol, expected):
    with local_cluster(pytest.importorskip("distributed")) as cluster:
        found = cross_validate(protocol, scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("lacking", ["scheduler", "worker"])
def test_a_cluster_that_lacks_forerun_is_named(protocol, lacking, monkeypatch):
    distributed = pytest.importorskip("distributed")
    # Both run in this process, so the one that lacks forerun is told by the call that asks it.
    asks = {"scheduler": "run_on_scheduler", "worker": "run"}[lacking]
    ask = getattr(distributed.Client, asks)

    def without_forerun(client, function):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "forerun", None)
            return ask(client, function)

    with local_cluster(distributed) as cluster:
        monkeypatch.setattr(distributed.Client, asks, without_forerun)
        with pytest.raises(forerun.InputError, match=f"not installed on the Dask {lacking} tcp"):
            cross_validate(protocol, scheduler=cluster.scheduler_address)


def test_an_unreachable_scheduler_is_named(protocol, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("forerun.data.collect.dask_cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(forerun.InputError, match=f"could be reached at {address}"):
            cross_validate(protocol, scheduler=address)


def test_without_dask_it_says_how_to_install_it(protocol, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(forerun.InputError, match=r"dask\[distributed\]"):
        cross_validate(protocol, scheduler="unused")
