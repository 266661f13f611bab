"""Devices whose back end runs in another VM, or in a process of the host."""

import pytest

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import run_once, simulate

US, MS = 1000, 1_000_000
SERVED = """
duration = "100ms"
phasing = "aligned"
platform = { profile = "ideal", cores = 2 }
vms.dom0 = { cores = [0], tasks.own = { period = "10ms", cost = "2ms" } }
vms.rtos = { cores = [1], tasks.rx = { cost = "20us", deadline = "1ms" } }
interrupts.eth = { vm = "rtos", period = "10ms", releases = "rx", via = "dom0", via_cost = "50us" }
"""


def served(settings=None):
    return parse_scenario(SERVED).with_settings(settings or {})


def test_a_frame_waits_for_the_budget_of_dom0_although_its_own_core_is_free():
    dom0 = {"cores": [0], "budget": "2ms", "period": "10ms", "extratime": False}
    scenario = served(
        {
            "duration": "2s",
            "phasing": "unknown",
            "platform.profile": "zcu104-xen",
            "hypervisor.scheduler": "rtds",
            "vms.dom0": dom0 | {"tasks": {"build": {"busy": True}}},
            "vms.rtos.budget": "9ms",
            "vms.rtos.period": "10ms",
            "interrupts.eth.period": "10.3ms",
            "interrupts.eth.via_cost": None,
        }
    )
    result, bounds = simulate(scenario), analyze(scenario)
    assert result.verdict == "failed"
    assert 6 * MS < result.interrupts["eth"].latency_ns.max <= bounds.interrupts["eth"].bound_ns
    assert result.tasks["rtos.rx"].worst_job.main_cause == "back_end"
    (cost,) = [cost for cost in result.assumed_costs if cost.name == "back_end"]
    assert 0 < cost.range_ns[0] < cost.mean_ns < cost.range_ns[1]
    assert "back_end" in bounds.assumed_costs


def test_the_back_end_is_scheduled_among_the_tasks_of_its_vm():
    result, bounds = run_once(served()), analyze(served())
    breakdown = {k: ns for k, ns in result.tasks["rtos.rx"].worst_job.breakdown_ns.items() if ns}
    assert breakdown == {"own_work": 20 * US, "back_end": 2050 * US}
    assert result.interrupts["eth"].back_end_ns.max == 2050 * US
    assert result.cores[0].time_ns["back_end"] == 10 * 50 * US
    assert bounds.tasks["rtos.rx"].terms_ns == breakdown
    assert bounds.interrupts["eth"].terms_ns["back_end"] == 2050 * US


def test_an_urgent_back_end_delays_the_tasks_of_its_vm():
    scenario = served({"interrupts.eth.via_priority": 5})
    result, bounds = run_once(scenario), analyze(scenario)
    for task, response in (("rtos.rx", 70 * US), ("dom0.own", 2050 * US)):
        assert result.tasks[task].response_ns.max == bounds.tasks[task].bound_ns == response


def test_vhost_starves_under_the_real_time_vcpu_that_it_serves():
    scenario = parse_scenario("""
        duration = "2s"
        platform.profile = "ideal"
        hypervisor.scheduler = "linux"
        vms.vhost.kind = "process"
        vms.guest = { class = "fifo", tasks = { poll.busy = true, rx.cost = "20us" } }
        interrupts.eth = { vm = "guest", period = "10ms", releases = "rx", via = "vhost" }
    """)
    assert run_once(scenario).interrupts["eth"].latency_ns.max > 900 * MS
    assert analyze(scenario).verdict != "met"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interrupts.eth.via": "dom"}, 'no VM "dom"'),
        ({"interrupts.eth.via": "rtos"}, "serves another VM"),
        ({"interrupts.eth.via_vcpu": 1}, "has no vCPU 1"),
        ({"interrupts.eth.via": None}, 'needs "via"'),
    ],
)
def test_a_back_end_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run_once(served(settings))
