import subprocess
import sys

import pytest
from support.oracle import cases, scenario_of
from support.sketch import HOG, MS, US, alone, sketch, task

from hyperlag.model.analysis import analyze
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import simulate

PATH = {
    "idle_exit": "9us",
    "vm_exit": "1us",
    "after_exit": "2us",
    "host_isr": "4us",
    "host_scheduling": "8us",
    "before_entry": "16us",
    "vm_entry": "32us",
    "guest_handler": "64us",
    "guest_wakeup": "128us",
}


def bounds(scenario, **options):
    tasks = analyze(scenario, **options).tasks
    return [found.bound_ns and found.bound_ns / MS for found in tasks.values() if not found.busy]


def worst(scenario, name):
    return simulate(scenario).tasks[name].response_ns.max


def test_every_oracle_case_exactly():
    assert len(cases("rta")) == 48
    for case in cases("rta"):
        expected = [bound and bound * US for bound in case["expected"]["response_bound_us"]]
        found = analyze(scenario_of(case)).tasks.values()
        assert [each.bound_ns for each in found] == expected, case["id"]
        assert all(sum(each.terms_ns.values()) == (each.bound_ns or 0) for each in found)


@pytest.mark.parametrize("scheduler", ["fp", "edf"])
def test_identical_tasks_interfere(scheduler):
    twins = {"a": task(10, 4), "b": task(10, 4)}
    assert bounds(alone(twins, vm={"scheduler": scheduler})) == [8, 8]


def test_equal_priorities_are_served_in_order():
    tasks = {"long": task(20, 9, priority=1), "short": task(12, 5, priority=1)}
    assert bounds(alone(tasks)) == [14, 14]


def test_shin_and_lee_periodic_resource():
    tasks = {"a": task(7, 3), "b": task(21, 1)}
    server = {"budget": 3, "period": 5}
    assert bounds(alone(tasks, "edf", server), supply="periodic") == [7, 20]
    in_edf = analyze(alone(tasks, "edf", server | {"scheduler": "edf"}), supply="periodic")
    assert in_edf.schedulable
    rival = HOG | {"budget": 2, "period": 5}
    assert bounds(sketch("edf", vms={"vm": server | {"tasks": tasks}, "rival": rival})) == [7, 20]


@pytest.mark.parametrize("host", ["fp", "edf", "rtds", "hellfire"])
def test_a_server_alone_is_a_fixed_slot(host):
    server = {"budget": 30, "period": 300, "extratime": False}
    assert bounds(alone({"encode": task(2000, 137)}, host, server)) == [1487]


def test_hellfire_jobs_that_alternate_back_to_back():
    codec = {
        "encode": {"cost": 137, "initial": True, "releases": "decode"},
        "decode": {"cost": 107, "releases": "encode"},
    }
    vms = {"rt": {"budget": 30, "period": 300, "tasks": codec}, "linux": HOG, "rtos": HOG}
    scenario = sketch("hellfire", "30s", vms=vms)
    assert bounds(scenario) == [1487, 1187]
    assert worst(scenario, "rt.encode") == 1487 * MS
    assert analyze(scenario).vms["linux"].blackout_ns == 60 * MS


def test_fast_delivery_voids_a_preemptible_quantum():
    rt = {"budget": 30, "period": 300, "tasks": {"encode": task(2000, 137)}}
    given = {
        "hypervisor": {"fast_delivery": True},
        "interrupts": {"ping": {"vm": "l", "period": 50}},
    }
    scenario = sketch("hellfire", vms={"rt": rt, "l": HOG}, **given)
    assert "fast delivery" in analyze(scenario).tasks["rt.encode"].reason
    assert bounds(scenario.with_settings({"vms.rt.preemptible": False})) == [1487]


def test_a_time_table_with_two_slots_is_attained():
    slots = [{"vm": "vm", "length": 1}, {"length": 2}, {"vm": "vm", "length": 1}, {"length": 6}]
    scenario = alone({"t": task(20, 1.5, offset=4)}, "arinc653", hypervisor={"slots": slots})
    assert bounds(scenario) == [9.5]
    assert worst(scenario, "vm.t") == 9.5 * MS


def test_back_to_back_budgets_fail_admission_at_full_load():
    vms = {"a": HOG | {"budget": 2, "period": 4}, "b": HOG | {"budget": 3, "period": 6}}
    found = analyze(sketch("edf", vms=vms)).vms["a"]
    assert not found.admitted
    assert "back to back" in found.reason
    vms["b"] = HOG | {"budget": 2, "period": 4}
    assert all(vm.admitted for vm in analyze(sketch("edf", vms=vms)).vms.values())


def test_a_vcpu_without_a_budget_is_analysed_on_its_tasks():
    high = {"priority": 2, "tasks": {"t": task(5, 2)}}
    low = {"priority": 1, "tasks": {"t": task(20, 7)}}
    assert bounds(sketch("fp", vms={"high": high, "low": low})) == [2, 13]
    assert bounds(sketch("fp", vms={"high": HOG | {"priority": 2}, "low": low})) == [None]


def test_a_budget_that_cannot_run_out_costs_nothing():
    scenario = alone({"t": task(10, 1)}, "rtds", {"extratime": False})
    assert bounds(scenario) == [1]
    assert analyze(scenario).vms["vm"].blackout_ns == 6 * MS
    assert bounds(alone({"t": task(10, 1), **HOG["tasks"]}, "rtds", {"extratime": False})) == [7]


def test_a_rival_with_the_same_period_costs_no_switches():
    def switches(period):
        vms = {
            "vm": {"budget": 2, "period": 4, "tasks": {"t": task(40, 1), **HOG["tasks"]}},
            "other": HOG | {"budget": 0.5, "period": period},
        }
        scenario = sketch("edf", platform={"costs": {"vcpu_switch": "1us"}}, vms=vms)
        return analyze(scenario).tasks["vm.t"].terms_ns["switches"]

    assert switches(4) == switches(8) < switches(3)


@pytest.mark.parametrize("guest", ["fp", "edf"])
def test_a_crowded_vcpu_gets_the_bounds_of_the_plain_search(guest, monkeypatch):
    tasks = {
        f"t{n}": task(10 + 3 * n, 0.1 + n / 40, jitter=n % 3, priority=-(n // 2)) for n in range(40)
    }
    scenario = alone(tasks, vm={"scheduler": guest})
    crowded = bounds(scenario)
    for module in ("analysis.guests", "theory.crowds"):
        monkeypatch.setattr(f"hyperlag.model.{module}.MANY", 1000)
    monkeypatch.setattr("hyperlag.model.analysis.solver.EFFORT", 10**8)
    assert None not in crowded
    assert crowded == bounds(scenario)


def test_a_pinned_vcpu_beside_a_roaming_one():
    control = {"cores": [1], "extratime": False, "tasks": {"loop": task(10, 1.2)}}
    vms = {"control": control, "linux": HOG | {"budget": 5}}
    assert bounds(sketch("rtds", platform={"cores": 2}, vms=vms)) == [11.3]  # two budgets


def test_throttling_counts_only_if_it_can_act():
    fifo = {"class": "fifo"}
    assert bounds(alone({"t": task(1000, 1)}, "linux", fifo)) == [1]
    assert bounds(alone({"t": task(1000, 1), **HOG["tasks"]}, "linux", fifo)) == [1 + 50 + 4]


def test_a_deadline_thread_can_overrun_two_ticks_in_a_row():
    hog = HOG | {"class": "deadline", "budget": 0.5, "period": 2}
    scenario = sketch(
        "linux", vms={"hog": hog, "vm": {"class": "fifo", "tasks": {"t": task(50, 1)}}}
    )
    assert worst(scenario, "vm.t") == 9 * MS
    assert 9 <= bounds(scenario)[0] <= 13


def test_a_deadline_thread_that_ran_ahead_waits_longer():
    tasks = {"t": task(7, 1.7, offset=20), "busy": {"busy": True, "offset": 2.4}}
    scenario = alone(tasks, "linux", {"class": "deadline", "budget": 3.4, "period": 5})
    assert worst(scenario, "vm.t") == 9.5 * MS
    assert bounds(scenario) == [10.5]


def test_a_lone_task_pays_exactly_the_path_from_idle():
    scenario = alone({"t": task(10, 1)}, platform={"costs": PATH})
    assert analyze(scenario).tasks["vm.t"].bound_ns == worst(scenario, "vm.t") == MS + 261 * US


def test_interrupt_latency_lists_its_stages():
    lines = {"a": {"vm": "vm", "period": 10}}
    scenario = alone({}, platform={"costs": PATH | {"wire": "3us"}}, interrupts=lines)
    found = analyze(scenario).interrupts["a"]
    assert found.bound_ns == simulate(scenario).interrupts["a"].latency_ns.max == 72 * US
    assert found.terms_ns == {
        "wire": 3 * US,
        "idle_exit": 9 * US,
        "host_isr": 4 * US,
        "host_scheduling": 8 * US,
        "before_entry": 16 * US,
        "vm_entry": 32 * US,
    }


def test_a_lock_blocks_only_up_to_its_ceiling():
    def locking(length):
        return [{"kind": "lock", "lock": "bus", "length": length}]

    tasks = {
        "top": task(10, 1),
        "middle": task(20, 2, sections=locking(1)),
        "bottom": task(50, 5, sections=locking(3)),
    }
    assert bounds(alone(tasks)) == [1, 6, 8]


def test_a_chain_across_vms_adds_its_bounds():
    vms = {
        "a": {"tasks": {"sense": task(10, 2, releases="b.act")}},
        "b": {"tasks": {"act": {"cost": 1}, "other": task(5, 1)}},
    }
    chains = {"loop": {"tasks": ["a.sense", "b.act"], "deadline": 4}}
    chain = analyze(sketch(platform={"cores": 2}, vms=vms, chains=chains)).chains["loop"]
    assert (chain.bound_ns, chain.schedulable) == (4 * MS, True)


def test_several_vcpus():
    tasks = {"a": task(10, 2), "b": task(20, 4), "c": task(40, 6)}
    assert bounds(alone(tasks, vm={"vcpus": 2}, platform={"cores": 2})) == [2, 4, 8]


def test_several_vcpus_on_their_own_cores_pay_each_interrupt_once():
    tasks = {f"t{index}": task(10 + index, 1, load="none") for index in range(12)}
    scenario = alone(tasks, vm={"vcpus": 4}, platform={"cores": 4, "profile": "ultrazed-xen"})
    assert worst(scenario, "vm.t11") <= analyze(scenario).tasks["vm.t11"].bound_ns < 10 * MS


def test_global_edf_below_the_density_limit_is_schedulable():
    tasks = {f"t{period}": task(period, period / 5) for period in range(5, 20)}
    scenario = alone(tasks, vm={"vcpus": 4, "scheduler": "edf"}, platform={"cores": 4})
    assert analyze(scenario).schedulable
    assert not analyze(scenario.with_settings({"vms.vm.vcpus": 3})).schedulable


def test_skipping_bounds_an_overload_but_is_not_schedulable():
    found = analyze(alone({"t": task(10, 15, deadline=20, overrun="skip")})).tasks["vm.t"]
    assert (found.bound_ns, found.schedulable) == (15 * MS, False)
    assert "dropped" in found.reason


LOGNORMAL = {"distribution": "lognormal", "mean": "1ms", "std": "100us"}
POISSON = {"storm": {"vm": "vm", "period": 1, "arrival": "poisson", "handler": "5us"}}


@pytest.mark.parametrize(
    ("scenario", "reason", "estimated"),
    [
        (alone({"t": task(10, 1)}, "credit", vm={"cap": 100}), "credit", True),
        (alone({"t": task(10, 1)}, "credit2", vm={"cap": 100}), "credit2", True),
        (alone({"t": task(10, 1)}, "linux"), "fair class", True),
        (alone({"t": task(10, 11)}), "overload", False),
        (alone({"t": task(10, LOGNORMAL)}), "unbounded distribution", True),
        (alone({"t": task(10, 1)}, interrupts=POISSON), "min_gap", True),
    ],
)
def test_no_bound_has_a_reason(scenario, reason, estimated):
    found = analyze(scenario).tasks["vm.t"]
    assert (found.bound_ns, found.schedulable) == (None, False)
    assert reason in found.reason
    assert (found.estimate_ns is not None and MS <= found.estimate_ns < 2 * MS) == estimated


def stalling(every, length):
    stalls = {"smi": {"every": every, "length": length}}
    return alone({"t": task(10, 1)}, platform={"stalls": stalls})


def test_rare_stalls_count_by_the_stated_risk():
    scenario = stalling("1000s", "2ms")
    found = analyze(scenario)
    assert (found.tasks["vm.t"].bound_ns, found.tasks["vm.t"].bound_without_stalls_ns) == (
        3 * MS,
        MS,
    )
    assert any("1e-09" in text for text in found.assumptions)
    assert bounds(scenario, stall_risk=1e-15) == [5]


def test_frequent_stalls_are_not_all_taken_at_their_longest():
    length = {"distribution": "table", "values": ["1us", "500us"], "probabilities": [0.9999, 1e-4]}
    scenario = stalling("100us", length)
    assert worst(scenario, "vm.t") <= analyze(scenario).tasks["vm.t"].bound_ns < 3 * MS


@pytest.mark.parametrize(("deadline", "survives"), [(1.05, False), (1.2, True), (0.9, True)])
def test_a_verdict_against_the_range_of_assumed_costs(deadline, survives):
    guess = {"basis": "assumed", "reason": "a guess", "time": "10us", "range": ["1us", "100us"]}
    profile = Profile.from_document({"name": "guess", "costs": {"host_isr": guess}})
    found = analyze(alone({"t": task(10, 1, deadline=deadline)}), profile, sensitivity=True)
    assert found.tasks["vm.t"].survives_assumed_costs is survives
    assert found.assumed_costs == ("host_isr",)


def test_a_load_of_exactly_one():
    assert bounds(alone({"a": task(2, 1), "b": task(4, 2)})) == [1, 4]
    endless = {"a": task(2, 1, jitter=1), "b": task(4, 2)}
    assert 5 <= bounds(alone(endless))[1] <= 8


@pytest.mark.parametrize("scheduler", ["fp", "edf"])
def test_huge_coprime_periods_at_full_load(scheduler):
    primes = [1_000_000_007, 998_244_353, 2_147_483_647]
    tasks = {f"t{p}": task(f"{3 * p}ns", f"{p}ns") for p in primes}
    found = analyze(alone(tasks, vm={"scheduler": scheduler}))
    assert all(each.bound_ns for each in found.tasks.values())
    assert found.schedulable == (scheduler == "edf")


def test_a_budget_that_equals_the_load_beside_a_rival():
    control = {"budget": 0.04, "period": 0.2, "extratime": False, "tasks": {"t": task(2, 0.4)}}
    vms = {"control": control, "linux": HOG | {"budget": 0.096, "period": 0.2}}
    assert 2.146 <= bounds(sketch("rtds", vms=vms))[0] <= 2.32


def test_bounds_that_feed_each_other_end():
    tasks = {
        "first": task(10, 3, priority=1, releases="second"),
        "second": {"cost": 6, "priority": 2},
    }
    found = analyze(alone(tasks)).tasks["vm.first"]
    assert found.bound_ns is None
    assert "keep growing" in found.reason


def test_plain_bounds_load_neither_scipy_nor_the_machine():
    script = (
        "import sys; from hyperlag.model.analysis import analyze;"
        "from hyperlag.model.scenario.schema import parse_scenario;"
        'analyze(parse_scenario(\'platform.profile="ultrazed-xen"\\n'
        'vms.a.tasks.t={period="1ms",cost="1us"}\'));'
        "print([m for m in sys.modules if m.startswith(('scipy', 'hyperlag.model.machine'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_an_interrupt_waits_for_the_switch_that_hellfire_pays_even_with_one_guest():
    scenario = parse_scenario("""
        duration = "30ms"
        platform.costs = { wire = "2us", vcpu_switch = "10us" }
        hypervisor.scheduler = "hellfire"
        vms.only = {}
        interrupts.noise = { period = "3ms", offset = "0ms" }
    """)
    assert simulate(scenario).interrupts["noise"].latency_ns.max == 10 * US
    assert analyze(scenario).interrupts["noise"].bound_ns == 12 * US
