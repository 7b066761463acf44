"""Reading a workflow file."""

from pathlib import Path

import pytest

from forerun import InputError
from forerun.data.workflow import read_workflow

EXAMPLE = """
switch = { time = "1m30s", cost = 0.5 }

[steps."última"]
fit = 'fits\\new.nc'
after = ["load", "iterate"]

[steps.iterate]
fit = "fit.nc"
after = "load"
repeat = { counts = [20, "5..6"], weights = [2, 1, 1] }
memory = "2GB"
sum_stage = false
settings = { Machines = "2..4,8", slots = [1, 2], stream = true }

[steps.load]
fit = "fit.nc"
"""
STEP = "[steps.a]\nfit = 'fit.nc'\n"


@pytest.fixture
def read(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "flow.toml").write_bytes(text.encode(encoding))
        return read_workflow(tmp_path / "flow.toml")

    return run


def test_what_is_read(read, tmp_path):
    workflow = read(EXAMPLE)
    _, iterate, last = workflow.steps
    assert [step.name for step in workflow.steps] == ["load", "iterate", "última"]
    assert workflow.waits == ((), (0,), (1,))
    assert workflow.switch == (90, 0.5)
    assert last.fit == tmp_path / Path("fits", "new.nc")
    assert iterate.settings == {"machines": [2, 3, 4, 8], "slots": [1, 2], "stream": [True]}
    assert iterate.repeats == ((5, 6, 20), (0.25, 0.25, 0.5))
    assert (iterate.memory, iterate.options) == (2e9, {"sum_stage": False})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_from_windows_reads_the_same(read, encoding):
    assert read(EXAMPLE.replace("\n", "\r\n"), encoding) == read(EXAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no steps"),
        ("\x89HDF\r\n\x1a\n\1\2", "binary data, expected a TOML file"),
        (STEP + "repeat = 2..8", "not valid TOML.*line 3.*in straight quotes"),
        ('[steps.a]\nfit = "C:\\Users\\fit.nc"', "line 2.*forward slashes"),
        ('[steps.a]\nfit = "fits\\new.nc"', "step 'a', key 'fit'.*forward slashes"),
        ("[step.a]", "unknown key 'step' .did you mean 'steps'"),
        ("[[steps]]\nfit = 'a'", r"key 'steps'.*such as \[steps.first\]"),
        ("steps.a = 3", "step 'a': found 3, expected a table"),
        ("[steps.a]", "step 'a', key 'fit': it is missing"),
        (STEP + "repeats = 2", "step 'a': unknown key 'repeats' .did you mean 'repeat'"),
        (STEP + "machines = 2", "step 'a': unknown key 'machines'.*settings.machines"),
        (STEP + "after = 'aa'\n[steps.aaa]\nfit = 'f'", "key 'after': unknown step 'aa'.*'aaa'"),
        (STEP + "switch.time = 1", "step 'a': 'switch' is for the whole workflow"),
        ("switch.cost = '$2'\n" + STEP, "key 'switch'.*without quotes"),
        (STEP + "after = 1", "key 'after': found 1, expected a name"),
        (STEP + "after = 'a'", "cycle: a after a"),
        (
            "".join(f"[steps.{a}]\nfit = 'f'\nafter = '{b}'\n" for a, b in ["ab", "bc", "ca"]),
            "cycle: a after b after c after a",
        ),
        (STEP + "settings.machines = '8..2'", "step 'a', key 'settings'.*range 8..2 is empty"),
        (STEP + "settings.machines = []", "key 'settings'.*machines = "),
        (STEP + "settings = { m = 1, M = 2 }", "'m' is given twice"),
        (STEP + "repeat = '9..3'", "key 'repeat'.*is empty"),
        (STEP + "repeat = 0", "key 'repeat': found 0"),
        (STEP + "repeat = 2.5", "key 'repeat': found 2.5"),
        (STEP + "repeat = true", "key 'repeat': found True"),
        (STEP + "repeat = 1_000_001", "limit of 1,000,000"),
        (STEP + "repeat = { counts = [1, 2], weights = [1] }", "expected 2 weights"),
        (STEP + "repeat = { counts = [1, 2], weights = [1, -1] }", "weights: found -1"),
        (STEP + "scatter = 0", "key 'scatter': found 0, expected a number of tasks"),
        (STEP + "scatter = true", "key 'scatter': found True"),
        (STEP + "scatter = '2,794'", "key 'scatter': found '2,794'.*without quotes"),
        (STEP + "scatter = 100_001", "limit of 100,000"),
        (STEP + "memory = 'much'", "key 'memory'.*such as 512MB"),
        (STEP + "sum_stage = 'no'", "key 'sum_stage'.*true or false"),
        ("switch.time = 'soon'\n" + STEP, "key 'switch': time: found 'soon'"),
        ("".join(f"[steps.s{i}]\n" for i in range(51)), "51 steps is over the limit of 50"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=f"flow.toml.*{message}"):
        read(text)
