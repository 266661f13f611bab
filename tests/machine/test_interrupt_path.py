import pytest
from support.systems import (
    HALTED_US,
    RUNNING_US,
    US,
    WITH_PATH,
    breakdown,
    latencies,
    responses,
    run,
)

HALTED = """
duration = "3ms"
vms.guest = {}
interrupts.irq = { vm = "guest", period = "1ms", offset = "500us" }
"""
BUSY = {"vms.guest.tasks": {"spin": {"busy": True}}}
SHARED = """
duration = "2ms"
hypervisor.scheduler = "fp"
vms.guest = { priority = 2 }
vms.other = { priority = 1, tasks.job = { period = "2ms", cost = "1ms" } }
interrupts.irq = { vm = "guest", period = "2ms", offset = "500us", handler = "10us" }
"""


def stages(result):
    return {name: s.max / US for name, s in result.interrupts["irq"].stages_ns.items() if s.max}


def test_a_running_vcpu_exits_and_is_not_scheduled():
    result = run(HALTED, WITH_PATH, BUSY)
    assert latencies(result, "irq") == [RUNNING_US] * 3
    assert set(stages(result)) == {"vm_exit", "after_exit", "host_isr", "before_entry", "vm_entry"}


def test_a_halted_vcpu_is_scheduled_and_does_not_exit():
    result = run(HALTED, WITH_PATH)
    assert latencies(result, "irq") == [HALTED_US] * 3
    assert set(stages(result)) == {"host_isr", "host_scheduling", "before_entry", "vm_entry"}
    assert result.cores[0].time_ns["idle"] == (3000 - 3 * (HALTED_US - 1)) * US


def test_under_native_wfi_the_vcpu_is_always_running():
    result = run(HALTED, WITH_PATH, {"hypervisor.vwfi": "native"})
    assert latencies(result, "irq") == [RUNNING_US] * 3


@pytest.mark.parametrize("kind", ["process", "container"])
def test_without_a_vm_there_is_no_exit_or_entry(kind):
    result = run(HALTED, WITH_PATH, BUSY, {"vms.guest.kind": kind})
    assert latencies(result, "irq") == [8] * 3


@pytest.mark.parametrize("delivery", ["posted", "direct"])
def test_direct_delivery_needs_a_running_vcpu(delivery):
    direct = {"hypervisor.delivery": delivery, "platform.costs.direct_delivery": "3us"}
    assert latencies(run(HALTED, WITH_PATH, direct, BUSY), "irq") == [3] * 3
    assert latencies(run(HALTED, WITH_PATH, direct), "irq") == [HALTED_US] * 3


def test_the_wire_delays_and_occupies_no_core():
    result = run(HALTED, BUSY, {"platform.costs.wire": "100us"})
    assert latencies(result, "irq") == [100] * 3
    assert result.vms["guest"].cpu_share == 1


def test_an_interrupt_during_anothers_stages_shares_its_exit_and_entry():
    second = {"interrupts.later": {"vm": "guest", "period": "1ms", "offset": "503us"}}
    result = run(HALTED, WITH_PATH, BUSY, second)
    assert latencies(result, "irq")[0] == RUNNING_US + 8
    assert latencies(result, "later")[0] == RUNNING_US + 8 - 3


def test_an_interrupt_during_the_entry_exits_again():
    second = {"interrupts.later": {"vm": "guest", "period": "1ms", "offset": "600us"}}
    result = run(HALTED, WITH_PATH, BUSY, second)
    assert latencies(result, "later")[0] == 2 * RUNNING_US - 100


def test_preempting_another_vm_takes_all_six_stages_and_two_switches():
    result = run(SHARED, WITH_PATH, {"platform.costs.vcpu_switch": "128us"})
    latency = RUNNING_US + 16 + 128
    assert latencies(result, "irq") == [latency]
    assert len(stages(result)) == 6
    assert responses(result, "other.job") == [HALTED_US + 1000 + latency + 10 + 128 + 32 + 64]


def test_a_descheduled_vcpu_waits_and_its_interrupt_delays_whoever_runs():
    result = run(SHARED, WITH_PATH, {"vms.guest.priority": 0})
    end = HALTED_US + 1000 + RUNNING_US + 16
    assert responses(result, "other.job") == [end]
    assert latencies(result, "irq") == [end - 500 + 32 + 64]
    assert breakdown(result, "other.job") == {"own_work": 1000, "interrupt_path": end - 1000}


def test_an_interrupt_on_another_core_costs_both_cores():
    result = run(HALTED, WITH_PATH, BUSY, {"platform.cores": 2, "interrupts.irq.core": 1})
    assert latencies(result, "irq") == [1 + RUNNING_US] * 3
    assert result.cores[1].time_ns["host_isr"] == 3 * 8 * US
    assert result.cores[0].time_ns["vm_exit"] == 3 * 2 * US


def test_a_timer_takes_the_path_too():
    costs = {"guest_handler": "128us", "guest_wakeup": "256us", "wire": "1ms", "task_switch": "1ms"}
    result = run(
        'duration = "3ms"\nvms.guest.tasks.loop = { period = "1ms", cost = "100us" }',
        {"platform.costs": costs},
        WITH_PATH,
    )
    assert responses(result, "guest.loop") == [HALTED_US + 128 + 256 + 100] * 3


def test_the_hosts_own_interrupts_take_time_from_the_guest():
    load = {"interrupts.irq.vm": None, "interrupts.irq.handler": "100us"}
    assert run(HALTED, BUSY, load).vms["guest"].cpu_share == pytest.approx(0.9)


def test_a_tick_takes_its_share():
    tick = {"vms.guest.tick": "100us", "vms.guest.tick_handler": "10us", "duration": "1s"}
    assert run(HALTED, BUSY, tick).vms["guest"].cpu_share == pytest.approx(0.9, abs=1e-4)


def test_stall_time_does_not_grow_with_the_interrupt_rate():
    stalls = {"platform.stalls.smi": {"every": "10ms", "length": "1ms"}, "duration": "200ms"}
    slow, fast = (
        run(HALTED, stalls, {"interrupts.irq.period": period}) for period in ("1ms", "100us")
    )
    assert slow.cores[0].time_ns["stall"] == fast.cores[0].time_ns["stall"] > 0
    assert fast.interrupts["irq"].latency_ns.max > 800 * US


def test_a_stall_is_named_as_the_cause_even_on_an_idle_core():
    result = run(
        'duration = "1s"\nvms.guest.tasks.loop = { period = "1ms", cost = "1us" }',
        {"platform.stalls.smi": {"every": "100ms", "length": "500us"}},
        WITH_PATH,
    )
    assert result.tasks["guest.loop"].worst_job.main_cause == "stalls"


def test_waking_another_vcpu_costs_an_ipi():
    result = run(
        """
        duration = "2ms"
        platform.cores = 2
        vms.guest.vcpus = 2
        vms.guest.tasks.first = { period = "2ms", cost = "1ms", priority = 2 }
        vms.guest.tasks.second = { period = "2ms", cost = "100us", priority = 1, offset = "500us" }
        """,
        WITH_PATH,
    )
    assert responses(result, "guest.second") == [RUNNING_US + HALTED_US + 100]


def test_a_storm_is_reported():
    storm = {"interrupts.irq.period": "1us", "platform.costs.host_isr": "10us", "duration": "25ms"}
    result = run(HALTED, storm)
    assert result.interrupts["irq"].lost > 0
    assert any("storm" in warning for warning in result.warnings)


def test_a_burst_leaves_its_wire_in_order():
    handler = {"distribution": "uniform", "min": "1us", "max": "50us"}
    burst = {"interrupts.irq.burst": 5, "interrupts.irq.handler": handler}
    direct = latencies(run(HALTED, burst), "irq")
    wired = latencies(run(HALTED, burst | {"platform.costs.wire": "5us"}), "irq")
    assert len(set(direct)) > 10
    assert wired == pytest.approx([latency + 5 for latency in direct])
