"""Hand-worked schedules for fp, edf, ARINC 653, Hellfire and pools."""

import pytest
from support.systems import MS, breakdown, latencies, responses, run, stretches

TWO = """
duration = "12ms"
hypervisor.scheduler = "edf"
vms.a = { budget = "2ms", period = "4ms", priority = 1, tasks.t.busy = true }
vms.b = { budget = "2ms", period = "6ms", priority = 2, tasks.t.busy = true }
"""


def test_edf_serves_the_earlier_period_end():
    result = run(TWO)
    assert stretches(result, "a/0") == [(0, 2), (4, 6), (8, 10)]
    assert stretches(result, "b/0") == [(2, 4), (6, 8)]


def test_fp_serves_the_higher_priority_within_its_budget():
    result = run(TWO, {"hypervisor.scheduler": "fp"})
    assert stretches(result, "b/0") == [(0, 2), (6, 8)]
    assert stretches(result, "a/0") == [(2, 6), (8, 10)]


def test_a_budget_is_kept_while_blocked_and_runs_back_to_back():
    result = run(TWO, {"vms.b": None, "vms.a.tasks.t.offset": "2ms"})
    assert stretches(result, "a/0") == [(2, 6), (8, 10)]


def test_waiting_for_budget_and_for_another_vm_are_told_apart():
    job = {"vms.a.tasks.t": {"period": "12ms", "cost": "5ms"}, "hypervisor.scheduler": "fp"}
    assert breakdown(run(TWO, job), "a.t") == {
        "own_work": 5000,
        "other_vms": 2000,
        "throttled": 2000,
    }


def test_a_displaced_vcpu_moves_to_a_core_that_it_may_use():
    result = run("""
        duration = "4ms"
        platform.cores = 2
        hypervisor.scheduler = "fp"
        vms.roaming = { priority = 2, tasks.t.busy = true }
        vms.lowest = { priority = 1, tasks.t.busy = true }
        vms.pinned = { priority = 3, cores = [0], tasks.t = { busy = true, offset = "1ms" } }
    """)
    assert stretches(result, "roaming/0") == [(0, 4)]
    assert stretches(result, "lowest/0") == [(0, 1)]


def test_a_time_table_lends_nothing():
    result = run("""
        duration = "20ms"
        [hypervisor]
        scheduler = "arinc653"
        major_frame = "10ms"
        slots = [{ vm = "a", length = "3ms" }, { length = "1ms" }, { vm = "b", length = "2ms" }]
        [vms]
        a.tasks.t = { period = "10ms", cost = "2ms", offset = "2ms" }
        b.tasks.t.busy = true
    """)
    assert stretches(result, "b/0") == [(4, 6), (14, 16)]
    assert breakdown(result, "a.t") == {"own_work": 2000, "throttled": 7000}


def test_pools_schedule_their_own_cores():
    pooled = {
        "platform.cores": 2,
        "pools": {"own": {"cores": [1], "scheduler": "null"}},
        "vms.b.pool": "own",
    }
    result = run(TWO, pooled)
    assert [vm.cpu_share for vm in result.vms.values()] == [0.5, 1]
    assert {span.core for span in result.trace if span.vcpu == "b/0"} == {1}


HELLFIRE = """
duration = "600ms"
hypervisor.scheduler = "hellfire"
vms.linux.tasks = { spin.busy = true, ping = { cost = "1ms" } }
vms.other.tasks.spin.busy = true
vms.rt = { budget = "30ms", period = "300ms", tasks.spin.busy = true }
interrupts.net = { vm = "linux", period = "1s", offset = "310ms", releases = "ping" }
"""
FAST = {"hypervisor.fast_delivery": True}


def test_real_time_quanta_do_not_advance_the_round_robin():
    spans = run(HELLFIRE).trace
    owners = [next(s.vcpu for s in spans if s.end_ns > quantum * 30 * MS) for quantum in range(20)]
    assert "".join(owner[0].upper() for owner in owners) == "RLOLOLOLOLROLOLOLOLO"


def test_without_fast_delivery_an_interrupt_waits_for_its_guests_quantum():
    assert latencies(run(HELLFIRE), "net") == [50_000]


def test_fast_delivery_recycles_the_quantum_and_repays_nobody():
    result = run(HELLFIRE, FAST)
    assert latencies(result, "net") == [0]
    assert stretches(result, "rt/0") == [(0, 30), (300, 310)]
    assert (330, 360) in stretches(result, "other/0")


def test_a_non_preemptible_vm_holds_the_interrupt_to_its_quantums_end():
    result = run(HELLFIRE, FAST, {"vms.rt.preemptible": False})
    assert latencies(result, "net") == [20_000]
    assert stretches(result, "rt/0") == [(0, 30), (300, 330)]


def test_handling_cut_off_by_a_boundary_is_not_rescued_by_the_next_ping():
    pings = {"interrupts.net.offset": "299.5ms", "interrupts.net.period": "50ms"}
    assert responses(run(HELLFIRE, FAST, pings), "linux.ping")[0] == 61_000


def test_each_quantum_pays_a_switch_even_to_the_same_guest():
    alone = {"vms.other": None, "vms.rt": None, "platform.costs.vcpu_switch": "3ms"}
    assert run(HELLFIRE, alone).vms["linux"].cpu_share == pytest.approx(0.9)
