"""The strategies `nimo` and `random`, driven as the learning loop drives them."""

from dataclasses import replace
from itertools import groupby, product

import nimo_workbench
import numpy as np
import pandas as pd
import pytest

from forerun.data.errors import ForerunWarning, InputError
from forerun.data.settings import settings_grid
from forerun.inference.baselines.nimo.options import CHOICES
from forerun.inference.learning.strategies import make_strategy
from forerun.inference.learning.strategy import History

CANDIDATES = nimo_workbench.assignments()
TRUE = nimo_workbench.true_seconds(CANDIDATES)
NOISY = nimo_workbench.measure(CANDIDATES, np.random.default_rng(0))
GRID = settings_grid(dict.fromkeys("abc", range(5))).astype(float)
LINEAR = pd.DataFrame({"disk": 5 + GRID.a + 3 * GRID.b, "cpu": 20 + 9 * GRID.c + 4 * GRID.a})


def make(
    candidates=CANDIDATES, name="nimo", *, goal="accuracy", deadline=None, volume=None, **options
):
    rest = {"goal": goal, "price": None, "deadline": deadline, "volume": volume}
    return make_strategy(name, candidates, 1, **rest, options=options)


def history(candidates, seconds, chosen, failed=False, timed_out=False):
    """The chosen runs, from each candidate's seconds by resource or, as a Series, in all."""
    chosen = np.array(chosen, int)
    settings, times = candidates.take(chosen), seconds.to_numpy(float)[chosen]
    late, broken = (np.broadcast_to(flag, len(candidates))[chosen] for flag in (timed_out, failed))
    total = times.sum(axis=1) if times.ndim == 2 else times
    total = np.where(broken, np.nan, total) * np.where(late, 0.1, 1)
    resources = pd.DataFrame(times, columns=seconds.columns) if times.ndim == 2 else settings[[]]
    return History(settings, chosen, total, late, broken, resources)


def study(strategy, candidates=CANDIDATES, seconds=NOISY, **flags):
    """The history at the end, and each step."""
    steps = []
    while True:
        past = history(candidates, seconds, [step.candidate for step in steps], **flags)
        if (step := strategy.next(past)).candidate is None:
            return past, steps
        assert step.candidate not in past.candidate
        steps.append(step)


def refined(steps):
    return [step.reason.split()[0] for step in steps if " from " in step.reason]


def test_the_simulator_follows_its_formulas():
    assert len(CANDIDATES.drop_duplicates()) == 200
    one = pd.DataFrame({"speed": [900], "memory": [1200], "latency": [10]})
    assert nimo_workbench.true_seconds(one).iloc[0].tolist() == pytest.approx([1000, 330, 210])
    assert np.log(NOISY / TRUE).to_numpy().std() == pytest.approx(0.03, rel=0.15)


SWITCHES = [name for name in CHOICES if name != "terms"]


@pytest.mark.parametrize("words", list(product(*map(CHOICES.get, SWITCHES))), ids=" ".join)
def test_every_combination_ends_and_learns_the_simulator(words):
    strategy = make(**dict(zip(SWITCHES, words, strict=True)), test_runs="3")
    past, _ = study(strategy)
    truth = TRUE.sum(axis=1)
    constant = min(np.mean(abs(value / truth - 1)) for value in truth.quantile([0.3, 0.4, 0.5]))
    assert len(past) < 30
    # The occupancies are curved, so lines through the ends of each range stay some way off.
    assert np.mean(abs(strategy.forecast(past) / truth - 1)) < 0.7 * constant


def test_lmax_varies_one_attribute_at_a_time_in_the_given_order():
    past, _ = study(make(GRID, attributes="c,a", attribute_threshold="0"), GRID, LINEAR.cpu)
    assert past.settings.c[:3].tolist() == [2, 0, 4]
    assert len(past) == 1 + 3 * 4
    assert ((past.settings != 2).sum(axis=1)[1:] == 1).all()
    for _, values in past.settings.items():
        assert values[values != 2].tolist() == [0, 4, 1, 3]


def test_l2_runs_every_corner_and_finds_an_interaction():
    seconds = 10 + GRID.a * GRID.b + GRID.c
    strategy = make(GRID, assignments="l2-i2", terms="pairs")
    past, _ = study(strategy, GRID, seconds)
    assert past.settings.isin([0, 4]).all(axis=1).sum() == 8
    assert strategy.forecast(past) == pytest.approx(seconds.to_numpy())


def test_the_screen_finds_planted_effects_among_nine_settings():
    grid = settings_grid(dict.fromkeys("abcdefghi", (0, 1))).astype(float)
    seconds = pd.DataFrame({"disk": 9 + 2 * grid.b - grid.i, "cpu": 20 + 4 * grid.c - 9 * grid.h})
    strategy = make(grid, order="screen")
    past, steps = study(strategy, grid, seconds)
    assert 11 <= sum("screen" in step.reason for step in steps) <= 12  # one may be the reference
    predictors = strategy.replay(past)[0].predictors
    assert [(p.resource, p.order[:2]) for p in predictors] == [(1, (7, 2)), (0, (1, 8))]


def test_the_three_ways_to_pick_a_predictor():
    orders = {"attributes.compute": "speed", "attributes.network": "latency"}
    orders |= {"attributes.storage": "memory", "predictors": "storage,network"}

    def refinements(way, **more):
        return refined(study(make(next_predictor=way, **orders, **more))[1])

    rotation = [name for name, _ in groupby(refinements("round-robin"))]
    assert rotation[:6] == ["storage", "network", "compute"] * 2
    assert refinements("improvement")[:3] == ["storage"] * 3
    # Nearly all of the variation between these runs is in the second resource.
    seconds = pd.DataFrame({"disk": 50 + GRID.a / 100, "cpu": 5 + GRID.sum(axis=1) ** 2})
    _, steps = study(make(GRID, next_predictor="largest-error"), GRID, seconds)
    assert set(refined(steps)[2:]) == {"cpu"}


def test_a_lower_threshold_adds_attributes_later():
    def first_with_two(threshold):
        strategy = make(attributes="latency", accuracy="test-set", attribute_threshold=threshold)
        _, steps = study(strategy, CANDIDATES, TRUE.sum(axis=1))
        return next(run for run, step in enumerate(steps) if "," in step.reason)

    assert first_with_two("0") > first_with_two("90%")


def test_competing_sets_leave_out_an_attribute_that_only_adds_error():
    # Only the runs that vary c are off the plane, so a slope for c would mislead on the tests.
    misled = (GRID.a == 2) & (GRID.b == 2)
    plane = 30 + 3 * GRID.a + 5 * GRID.b
    strategy = make(GRID, add_attribute="competing", accuracy="test-set")
    past, _ = study(strategy, GRID, plane + misled * 6 * (GRID.c - 2))
    assert strategy.replay(past)[0].attributes() == [(0, 1)]


def test_the_test_set_judges_and_is_never_trained_on():
    strategy = make(accuracy="test-set")
    past, steps = study(strategy)
    tested = np.array([step.reason == "test set" for step in steps])
    forecast = strategy.forecast(past)
    misses = abs(forecast[past.candidate] / past.seconds - 1)
    assert tested.sum() == 10
    assert strategy.next(past).error == pytest.approx(misses[tested].mean())

    # Nor may a test's settings get in as a run from elsewhere.
    spoiled = NOISY.mul(np.where(CANDIDATES.index.isin(past.candidate[tested]), 50, 1), axis=0)
    again = history(CANDIDATES, spoiled, [*past.candidate, past.candidate[0]])
    again.candidate[-1] = -1
    assert strategy.forecast(again) == pytest.approx(forecast)


@pytest.mark.parametrize(
    "options",
    [
        {"order": "screen", "add_attribute": "competing", "next_predictor": "largest-error"},
        {"accuracy": "test-set", "assignments": "L2-I2", "next_predictor": "improvement"},
        {"name": "random", "model": "regression"},
    ],
)
def test_a_resumed_study_makes_the_same_choices(options):
    few, failed = CANDIDATES[::5], np.arange(40) % 7 == 0
    past, steps = study(make(few, **options), few, NOISY[::5], failed=failed)
    for done in range(0, len(past), 2):
        earlier = history(few, NOISY[::5], past.candidate[:done], failed)
        assert make(few, **options).next(earlier) == steps[done]


def test_an_earlier_history_leaves_no_trace():
    past, _ = study(strategy := make(next_predictor="largest-error"))
    for runs in (len(past), 6):
        other = history(CANDIDATES, TRUE[::-1], past.candidate[:runs])
        assert strategy.next(other) == make(next_predictor="largest-error").next(other)


def test_it_stops_at_the_target_but_not_before_min_runs():
    past, steps = study(make(GRID, target="1%", min_runs="9"), GRID, LINEAR)
    assert 9 <= len(past) < 13
    assert all(step.error is None for step in steps[:9])


@pytest.mark.parametrize("assignments", CHOICES["assignments"])
@pytest.mark.parametrize("flag", ["failed", "timed_out"])
def test_runs_that_do_not_finish_are_worked_around(flag, assignments):
    lost = ((GRID.b == 0) | (GRID == 2).all(axis=1)).to_numpy()
    strategy = make(GRID, assignments=assignments, order="screen")
    past, _ = study(strategy, GRID, LINEAR, **{flag: lost})
    assert strategy.forecast(past) == pytest.approx(LINEAR.sum(axis=1).to_numpy())


def test_when_every_run_fails_there_is_no_forecast():
    past, _ = study(strategy := make(GRID[:6]), GRID[:6], LINEAR[:6], failed=True)
    assert len(past) == 6
    assert strategy.forecast(past) is None


def test_categories_a_volume_and_a_table_with_holes():
    grid = settings_grid({"disk": ["hdd", "nvme", "ssd"], "size": [1, 2, 4], "n": range(6)})
    table = grid.assign(site="here").sample(frac=0.6, random_state=0)
    seconds = table["size"] * (table.disk.map({"hdd": 9, "nvme": 1, "ssd": 30}) + table.n)
    past, _ = study(strategy := make(table, volume="size"), table, seconds)
    assert strategy.forecast(past) == pytest.approx(seconds.to_numpy())


@pytest.mark.parametrize("words", [{}, {"order": "screen", "accuracy": "test-set"}])
def test_a_single_candidate_is_run_once(words):
    past, _ = study(strategy := make(GRID[:1], **words), GRID[:1], LINEAR[:1])
    assert strategy.forecast(past) == pytest.approx([25])


def test_a_run_from_elsewhere_is_trained_on_even_without_occupancies():
    strategy = make()
    past, _ = study(strategy)
    more = history(CANDIDATES, NOISY, [*past.candidate, 9])
    more.candidate[-1], more.resources.iloc[-1] = -1, np.nan
    more = replace(more, seconds=np.append(past.seconds, 9_000))
    x = np.c_[np.ones(len(more)), more.settings]
    expected = x[-1] @ np.linalg.lstsq(x, more.seconds)[0]
    assert strategy.forecast(more)[9] == pytest.approx(expected)


def test_random_choice_runs_each_candidate_once():
    strategy = make(GRID[::6], "random", model="regression")
    past, _ = study(strategy, GRID[::6], LINEAR[::6])
    assert sorted(past.candidate) == list(range(21)) != past.candidate.tolist()
    assert strategy.forecast(past) == pytest.approx(LINEAR[::6].sum(axis=1).to_numpy())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"name": "nemo"}, "bayesian, nimo, random"),
        ({"goal": "time"}, "expected one of accuracy$"),
        ({"name": "random", "goal": "cost"}, "needs prices"),
        ({"name": "bayesian", "order": "screen"}, "has none"),
        ({"name": "random", "model": "tree"}, "bayesian, regression"),
        ({"ordre": "screen"}, "did you mean 'order'.*next_predictor"),
        ({"assignments": "L3"}, "Lmax-I1, L2-I2"),
        ({"attributes": "sped"}, "speed, memory, latency"),
        ({"predictors": "gpu"}, "compute, network, storage"),
        ({"attributes.gpu": "speed"}, "compute, network, storage"),
        ({"order": "screen", "attributes": "speed"}, "order=given"),
        ({"target": "nan"}, "0.02 or 2%"),
        ({"test_runs": "0"}, "from 1 up"),
    ],
)
def test_a_bad_choice_says_what_is_accepted(given, message):
    with pytest.raises(InputError, match=message):
        make(**given).next(history(CANDIDATES, NOISY, []))


def test_a_deadline_is_not_ignored_in_silence():
    with pytest.warns(ForerunWarning, match="deadline"):
        make(deadline=60.0)
