"""Measuring beside loaded cores, on this machine and without a claim on any time."""

import os

import pytest
from support.measuring import needs_compiler

from hyperlag import load_profile
from hyperlag.calibration.harness.plan import load_plan
from hyperlag.calibration.harness.runner import Step, schedule
from hyperlag.calibration.harness.slowdown import slowdown_in
from hyperlag.model.measurements.runs import Run, Series, load_run

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it loads a core")
QUICK = ("--duration", "10ms", "--repeats", "1", "--neighbours", "1")


def test_the_plan_goes_through_every_count_that_the_target_has():
    steps = schedule(load_plan("pressure", {"repeats": 1}), ["wakeup"], cores=4)
    assert [step.neighbours for step in steps] == [0, 1, 2, 3]


@pytest.mark.parametrize(("loaded", "factor"), [(1901, 1.91), (900, 1)])
def test_the_factor_is_rounded_up_and_never_a_gain(loaded, factor):
    runs = {
        Step("command", "none", "pinned", 1, count): Run(
            name="run", series={"command": Series.from_samples([time])}
        )
        for count, time in ((0, 1000), (3, loaded))
    }
    assert slowdown_in(runs, 3).factor == factor


@needs_compiler
@needs_two_cores
def test_the_plan_gives_a_profile_both_curves(cli, tmp_path):
    changes = ["repeats=1", "duration=40ms", "warmup=1ms", "tunings.fifo.priority="]
    changes += [f"measurements.{name}.neighbours=[0, 1]" for name in ("wakeup", "memory")]
    settings = [word for change in changes for word in ("--set", change)]
    assert cli("measure", "pressure", "-o", tmp_path, *settings).status == 0
    assert cli("calibrate", tmp_path, "-o", tmp_path / "board.toml").status == 0
    profile = load_profile(tmp_path / "board.toml")
    assert profile.interference.path.neighbours == profile.interference.work.neighbours == (1,)
    assert profile.conditions["neighbours"] == 0


@needs_compiler
@needs_two_cores
def test_a_command_gets_its_words_as_typed(cli, tmp_path):
    mark = tmp_path / "$(a b); -x"
    found = cli("slowdown", *QUICK, "--json", "-o", tmp_path / "runs", "touch", "--", mark)
    assert found.json["factor"] >= 1 and found.json["neighbours"] == 1 and mark.exists()
    assert {load_run(path).conditions["neighbours"] for path in tmp_path.glob("runs/*")} == {0, 1}


@needs_compiler
@needs_two_cores
def test_a_command_that_fails_gives_no_factor(cli):
    found = cli("slowdown", *QUICK, "false")
    assert found.status == 3 and "false did not exit with status 0" in str(found)
