"""Bounds of ordinary designs are no more cautious than they must be, and say what is left."""

import pytest

from hyperlag.model.analysis import analyze, solver
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.run import run_once
from hyperlag.model.theory.demand import Arrivals

US = 1000


def design(scheduler, control, linux, profile="ideal", **loop):
    tasks = {"loop": {"period": "1ms", "cost": "200us"} | loop}
    vms = {"control": control | {"tasks": tasks}}
    vms["linux"] = linux | {"tasks": {"batch": {"busy": True}}}
    platform = {"profile": profile, "cores": 2}
    return Scenario.from_document(
        {
            "duration": "50ms",
            "platform": platform,
            "hypervisor": {"scheduler": scheduler},
            "vms": vms,
        }
    )


def loop_of(scenario, **options):
    return analyze(scenario, **options).tasks["control.loop"]


@pytest.mark.parametrize("scheduler", ["credit", "credit2"])
def test_under_credit_only_a_core_of_its_own_without_a_cap_gives_a_bound(scheduler):
    assert loop_of(design(scheduler, {"cores": [1]}, {"cores": [0]})).bound_ns == 200 * US
    assert loop_of(design(scheduler, {"cores": [1]}, {})).bound_ns is None
    assert loop_of(design(scheduler, {"cores": [1], "cap": 50}, {"cores": [0]})).bound_ns is None


def test_a_budget_need_not_hold_two_jobs_where_each_ends_at_once():
    def bound(budget):
        control = {"cores": [1], "budget": budget, "period": "1ms", "extratime": False}
        return loop_of(design("rtds", control, {"cores": [0], "extratime": False})).bound_ns

    assert bound("210us") == 200 * US
    assert bound("190us") is None


def test_the_time_covered_after_arrivals_is_that_of_the_densest_pattern():
    for period, jitter, length, window in [(10, 0, 3, 10), (10, 4, 3, 8), (10, 4, 6, 27)]:
        arrivals = Arrivals(period, jitter)
        times = [arrivals.distance(count) for count in range(9)]
        busy = {time + step for time in times for step in range(length)}
        assert len(busy & {*range(window)}) <= arrivals.covered(length, window)
    assert Arrivals(10).covered(3, 10) == 3
    assert Arrivals(10, 4).covered(3, 8) == 5


def test_the_most_urgent_task_on_two_vcpus_has_a_bound_though_a_blackout_exceeds_its_period():
    control = {"vcpus": 2, "budget": "2ms", "period": "5ms"}
    scenario = design("edf", control, {"budget": "1ms", "period": "5ms"}, deadline="20ms")
    seen = run_once(scenario).tasks["control.loop"].response_ns.max
    assert seen <= loop_of(scenario).bound_ns < 10_000 * US


def test_the_widest_margin_is_named_and_its_remedy_gives_the_bound_that_it_says():
    alone = {"cores": [1]}, {"cores": [0]}
    found = loop_of(design("null", *alone, "zcu104-xen"), sensitivity=True).widest_margin
    assert found.cause == "interference"
    assert "hyperlag slowdown" in found.remedy

    shared = {"cores": [1], "priority": 2}, {"cores": [1]}
    scenario = design("fp", *shared, "zcu104-xen")
    found = loop_of(scenario, sensitivity=True).widest_margin
    assert "vcpu_switch" in found.cause
    stated = scenario.with_settings({"platform.costs.vcpu_switch": "5us"})
    assert loop_of(stated).bound_with_margins_ns == found.bound_without_ns


def test_many_ranks_of_roaming_vms_settle_in_one_round(monkeypatch):
    rounds, original = [], solver._round
    monkeypatch.setattr(solver, "_round", lambda guests: rounds.append(1) or original(guests))
    task = {"cost": "1ms", "load": "none"}
    vms = {
        f"vm{n}": {"priority": n // 2, "tasks": {"t": task | {"period": f"{20 + n}ms"}}}
        for n in range(12)
    }
    document = {"platform": {"profile": "ultrazed-xen", "cores": 2}, "vms": vms}
    scenario = Scenario.from_document(document | {"hypervisor": {"scheduler": "fp"}})
    assert analyze(scenario, estimates=False).verdict == "met"
    assert len(rounds) == 2  # as stated, and with margins
