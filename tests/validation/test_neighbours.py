"""The suites on loaded cores. Their limits come from past results, as in test_regression.py."""

from functools import cache

import pytest

from hyperlag import analyze
from hyperlag.calibration.fitting.bundled import bundled_run
from hyperlag.validation.run import run_suite, validate
from hyperlag.validation.suites.neighbours import cyclictest, median_errors

suite = cache(run_suite)


@pytest.mark.parametrize(
    ("name", "group", "limit"),
    [
        ("imx95-neighbours", "mean", 0.35),
        ("imx95-neighbours", "work", 0.08),
        ("zcu104", "coloured_work", 0.06),
        ("kv260", "mean", 0.05),
    ],
)
def test_the_model_beats_both_baselines_on_runs_that_it_never_saw(name, group, limit):
    cases = suite(name).cases_of(group)
    model, nearest, unloaded = median_errors(cases)
    assert all(case.held_out for case in cases)
    assert model < min(limit, nearest, unloaded)


def test_neighbours_without_a_load_turn_the_suite_red():
    settings = {f"vms.neighbour{n}.tasks.stress.load": "none" for n in (1, 2, 3)}
    assert validate(["zcu104"], settings=settings).suites[0].trust[0].score.passed == 0


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("stack", ["native", "xen", "xen-static"])
def test_a_bound_covers_the_longest_wakeup_that_the_board_showed(stack, count):
    scenario = cyclictest(["memory"] * count).with_settings({"platform.profile": f"imx95-{stack}"})
    longest = bundled_run(f"imx95/{stack}-cpumem-{count}").series["latency"].stats.max
    assert analyze(scenario).tasks["guest.task"].bound_ns >= longest
