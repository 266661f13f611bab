"""What loaded cores add, as simulation and analysis are told it."""

import random

import numpy as np
import pytest

from hyperlag import InputError, Profile, load_profile
from hyperlag.model.platform.costs import Costs, Platform
from hyperlag.model.platform.interference import Pressure, TaskSlowdown

WAKEUP = ("idle_exit", "host_isr", "host_scheduling", "before_entry", "vm_entry")
WAKEUP += ("guest_handler", "guest_wakeup")
ONE = ["memory"]


def pressure(profile, cores=6, **conditions):
    platform = Platform(cores=cores, conditions=conditions)
    return Pressure(Costs(load_profile(profile), platform, "test"))


def wakeup(board, loads):
    return sum(board.costs[n].expectation + board.path(n, loads, None).typical for n in WAKEUP)


@pytest.mark.parametrize("left_out", range(4))
def test_conditions_and_tasks_add_up_to_the_same_neighbours(left_out):
    board = pressure("imx95-xen", aggressors=left_out)
    assert wakeup(board, ONE * (3 - left_out)) == pytest.approx(107_730, rel=0.005)


def test_a_load_that_is_told_twice_counts_once():
    stated = TaskSlowdown(factor=1.9, neighbours=3)
    board = pressure("zcu104-bao", cores=4, cache_stress="on")
    assert board.path("host_isr", ONE * 3, None).typical == 0
    assert board.work(ONE * 3, None, stated) == board.work([], None, stated)
    assert board.work([], None, stated).typical == pytest.approx(1.9)
    assert pressure("ultrazed-xen", cores=4).path("host_isr", ["cpu"] * 3, None).typical == 0


def test_nothing_unknown_is_zero():
    board = pressure("zhang-kvm")
    work, path = board.work([None], None, None), board.path("host_isr", [None], None)
    assert 1 < work.typical < work.worst and 0 < path.typical < path.worst
    assert all("measure pressure" in " ".join(effect.assumptions) for effect in (work, path))


def test_ideal_has_only_the_stated_slowdown():
    board = pressure("ideal")
    assert board.work(ONE * 3, None, None).worst == 1
    assert board.path("host_isr", ONE * 3, None).worst == 0
    effect = board.work(ONE * 2, None, TaskSlowdown(factor=2, neighbours=4))
    assert (effect.typical, effect.worst) == (1.5, 1.5)


def test_a_bound_covers_a_task_that_meets_its_knee_later():
    # linear-256 on the i.MX95: 1.88 beside three, and 13.4 beside five.
    effect = pressure("imx95-xen").work(ONE * 5, None, TaskSlowdown(factor=1.88, neighbours=3))
    assert effect.worst > 13.4 and "beside 5" in effect.assumptions[0]


def test_a_bound_lets_a_task_that_is_worse_than_every_benchmark_grow_too():
    effect = pressure("zcu104-xen").work(ONE * 3, None, TaskSlowdown(factor=3, neighbours=1))
    assert effect.worst == pytest.approx(7)


def test_more_neighbours_than_measured_are_extrapolated():
    assert pressure("imx95-xen", cores=8).path("host_isr", ONE * 6, None).extrapolations


@pytest.mark.parametrize(
    "profile", ["imx95-xen", "zcu104-bao", "zcu104-jailhouse", "kv260-kvm", "ultrazed-jailhouse"]
)
def test_effects_grow_with_the_neighbours_and_the_worst_covers_every_draw(profile):
    board, draw = pressure(profile), random.Random(1)
    widest = board.spread(np.ones(1))[0]
    for _ in range(30):
        loads = draw.choices([None, *board.kinds], k=6)
        colouring = draw.choice([None, "guests", "hypervisor", "both"])
        stated = TaskSlowdown(factor=draw.uniform(1, 9), neighbours=draw.randint(1, 5))
        slowdown, name = draw.choice([None, stated]), draw.choice(["host_isr", "direct_delivery"])
        work = [board.work(loads[:n], colouring, slowdown) for n in range(7)]
        path = [board.path(name, loads[:n], colouring) for n in range(7)]
        for effects, spread in ((work, 1), (path, widest)):
            assert np.diff([(e.typical, e.worst) for e in effects], axis=0).min() >= -1e-9
            assert all(effect.worst >= effect.typical * spread for effect in effects)


def test_an_unknown_load_is_refused():
    with pytest.raises(InputError, match=r'no load "memroy".*memory'):
        pressure("zcu104-xen").check_load("memroy", "test")


@pytest.mark.parametrize(
    "wrong",
    [{"neighbours": [3, 1]}, {"typical": [2]}, {"worst": [3, 2]}, {"loads": {"cpu": 2}}],
)
def test_a_malformed_curve_is_refused(wrong):
    curve = {"basis": "measured", "neighbours": [1, 3], "typical": [2, 3], "worst": [3, 4]}
    with pytest.raises(InputError, match=next(iter(wrong))):
        Profile.from_document({"name": "board", "interference": {"path": curve | wrong}})
