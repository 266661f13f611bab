"""Hand-worked schedules for Linux as the host."""

import pytest
from support.systems import HALTED_US, WITH_PATH, latencies, responses, run, stretches

TWO = """
duration = "3s"
hypervisor = { scheduler = "linux", hz = 1000 }
vms.a.tasks.t.busy = true
vms.b.tasks.t.busy = true
"""
kernels = pytest.mark.parametrize("kernel", ["6.1", "6.12"])
DEADLINE = {"vms.a.class": "deadline", "vms.a.budget": "2.5ms", "vms.a.period": "10ms"}


def shares(result):
    return [vm.cpu_share for vm in result.vms.values()]


@kernels
def test_the_fair_class_shares_by_weight(kernel):
    result = run(TWO, {"hypervisor.kernel": kernel, "vms.b.nice": 5})
    assert shares(result) == pytest.approx([1024 / 1359, 335 / 1359], abs=0.005)


@kernels
def test_fair_threads_spread_over_cores_and_fill_one_that_frees(kernel):
    more = {"hypervisor.kernel": kernel, "platform.cores": 2, "duration": "200ms"}
    short = {
        "vms.b.tasks.t": {"period": "1s", "cost": "10ms"},
        "vms.c": {"tasks": {"t": {"busy": True}}},
    }
    assert sum(shares(run(TWO, more, short))) == pytest.approx(2)


def test_cfs_lets_a_sleeper_preempt():
    sleeper = {"vms.a.tasks.t": {"period": "10.3ms", "cost": "100us", "offset": "20ms"}}
    assert set(responses(run(TWO, sleeper), "a.t")) == {100}


def test_eevdf_makes_a_sleeper_wait_for_the_slice():
    sleeper = {"vms.a.tasks.t": {"period": "10.3ms", "cost": "100us", "offset": "20ms"}}
    assert 100 < max(responses(run(TWO, sleeper, {"hypervisor.kernel": "6.12"}), "a.t")) <= 2100


def test_fifo_keeps_the_core_and_rr_takes_turns():
    fifo = {"vms.a.class": "fifo", "vms.b.class": "fifo", "duration": "400ms"}
    assert shares(run(TWO, fifo)) == [1, 0]
    result = run(TWO, fifo, {"vms.a.class": "rr", "vms.b.class": "rr"})
    assert stretches(result, "b/0") == [(100, 200), (300, 400)]


def test_a_preempted_fifo_thread_is_pushed_to_another_core():
    fifo = {"vms.a.class": "fifo", "platform.cores": 2, "duration": "10ms"}
    late = {
        "class": "fifo",
        "priority": 99,
        "cores": [0],
        "tasks": {"t": {"busy": True, "offset": "5ms"}},
    }
    assert shares(run(TWO, fifo, {"vms.c": late})) == [1, 0.5, 0.5]


def test_throttling_idles_the_core_and_the_fair_server_does_not():
    alone = {"vms.a.class": "fifo", "vms.b": None}
    assert shares(run(TWO, alone)) == pytest.approx([0.95], abs=0.001)
    assert shares(run(TWO, alone, {"hypervisor.kernel": "6.12"})) == [1]
    assert shares(run(TWO, alone, {"hypervisor.rt_runtime": "1s"})) == [1]


def test_the_fair_server_acts_only_on_starvation():
    server = {"vms.a.class": "fifo", "hypervisor.kernel": "6.12"}
    assert stretches(run(TWO, server), "b/0") == [(950, 1000), (1950, 2000), (2950, 3000)]
    light = {
        "vms.a.tasks.t": {"period": "1ms", "cost": "100us"},
        "vms.b.tasks.t.offset": "960ms",
    }
    assert set(responses(run(TWO, server, light), "a.t")) == {100}


def test_a_deadline_thread_overruns_to_the_tick_and_repays_it():
    result = run(TWO, DEADLINE, {"duration": "40ms"})
    assert stretches(result, "a/0") == [(0, 3), (10, 12), (20, 23), (30, 32)]
    exact = run(TWO, DEADLINE, {"duration": "20ms", "hypervisor.hrtick": True})
    assert stretches(exact, "a/0") == [(0, 2.5), (10, 12.5)]


def test_a_deadline_thread_comes_before_fifo():
    result = run(TWO, DEADLINE, {"vms.b.class": "fifo", "vms.b.priority": 99, "duration": "500ms"})
    assert shares(result) == pytest.approx([0.25, 0.75])


def test_a_deadline_threads_period_starts_at_its_wake_up():
    late = {"vms.a.tasks.t.offset": "7ms", "hypervisor.hrtick": True, "duration": "20ms"}
    assert stretches(run(TWO, DEADLINE, late), "a/0") == [(7, 9.5), (17, 19.5)]


def test_two_threads_spend_one_quota_twice_as_fast():
    group = {"vcpus": 2, "cpus": 0.5, "tasks": {"t": {"busy": True}, "u": {"busy": True}}}
    result = run(TWO, {"vms.a": group, "vms.b": None, "platform.cores": 2, "duration": "100ms"})
    assert stretches(result, "a/0") == stretches(result, "a/1") == [(0, 25)]


IDLE = """
duration = "20ms"
hypervisor = { scheduler = "linux", halt_poll = "500us" }
vms.guest.class = "fifo"
interrupts.irq = { vm = "guest", period = "400us", offset = "1ms" }
"""


def test_halt_polling_learns_short_halts_and_not_long_ones():
    result = run(IDLE, WITH_PATH)
    assert latencies(result, "irq")[0] == HALTED_US
    assert latencies(result, "irq")[-1] == 8 + 32 + 64
    assert result.cores[0].time_ns["halt_polling"] > 0
    assert set(latencies(run(IDLE, WITH_PATH, {"interrupts.irq.period": "1ms"}), "irq")) == {
        HALTED_US
    }


def test_polling_yields_to_a_waiting_thread():
    result = run(IDLE, {"vms.load": {"tasks": {"t": {"busy": True}}}})
    assert result.vms["load"].cpu_share == 1


def test_threaded_irqs_shield_a_vcpu_above_50():
    disk = {"interrupts.disk": {"period": "1s", "offset": "100us", "handler": "300us"}}
    job = {"vms.guest.tasks": {"t": {"period": "1s", "cost": "500us"}}, "interrupts.irq": None}
    threaded = {"hypervisor.threaded_irqs": True}
    assert responses(run(IDLE, disk, job), "guest.t") == [800]
    assert responses(run(IDLE, disk, job, threaded), "guest.t") == [500]
    assert responses(run(IDLE, disk, job, threaded, {"vms.guest.priority": 40}), "guest.t") == [800]


def test_a_vcpu_above_50_starves_its_own_devices_thread():
    spinning = {"hypervisor.threaded_irqs": True, "vms.guest.tasks": {"t": {"busy": True}}}
    assert latencies(run(IDLE, spinning), "irq") == []
    assert latencies(run(IDLE, spinning, {"interrupts.irq.thread_priority": 90}), "irq")


@pytest.mark.parametrize(("kind", "latency"), [("process", 200), ("vm", 0)])
def test_only_the_hosts_own_sections_hold_the_core(kind, latency):
    task = {"period": "1s", "cost": "2ms", "sections": [{"length": "1.2ms"}]}
    result = run(IDLE, {"vms.load": {"kind": kind, "tasks": {"t": task}}})
    assert latencies(result, "irq")[0] == latency


def test_a_posted_interrupt_wakes_a_vcpu_whose_polling_ends_at_that_instant():
    posted = {"hypervisor.delivery": "posted", "interrupts.irq.period": "10us", "duration": "2ms"}
    result = run(IDLE, posted)
    assert latencies(result, "irq") == [0] * 100


def test_only_debugfs_turns_the_fair_server_off():
    server = {"vms.a.class": "fifo", "hypervisor.kernel": "6.12", "hypervisor.rt_runtime": "1s"}
    assert shares(run(TWO, server)) == [0.95, 0.05]
    assert shares(run(TWO, server, {"hypervisor.fair_server_runtime": "0ms"})) == [1, 0]


@pytest.mark.parametrize(("period", "start"), [("1500ms", 950), ("1s", 1000), ("10ms", 955)])
def test_the_fair_server_preempts_only_deadline_threads_that_are_due_later(period, start):
    budget = "5ms" if period == "10ms" else "600ms"
    servers = {"class": "deadline", "budget": budget, "period": period}
    busy = {"busy": True, "offset": "0ms" if period == "10ms" else "500ms"}
    if period == "1s":
        servers["deadline"] = servers["budget"] = "500ms"
    more = {"vms.c": servers | {"tasks": {"t": busy}}, "vms.a.class": "fifo", "duration": "1s"}
    result = run(TWO, more, {"hypervisor.kernel": "6.12"})
    assert [*stretches(result, "b/0"), (1000, 1000)][0][0] == start


def test_deadline_time_counts_towards_rt_throttling():
    result = run(TWO, DEADLINE, {"vms.b.class": "fifo", "duration": "20s"})
    assert shares(result) == pytest.approx([0.25, 0.70], abs=0.002)


def test_a_vms_weight_is_shared_by_its_vcpus():
    wide = {"vcpus": 4, "tasks": {name: {"busy": True} for name in "wxyz"}}
    assert shares(run(TWO, {"vms.a": wide})) == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({"cores": [1, 2, 3]}, 1),
        ({}, 1),
        ({"pinning": [[1], [2], [3]]}, 3),
        ({"cores": [1, 2, 3], "class": "fifo"}, 3),
    ],
)
def test_fair_threads_are_not_balanced_across_isolated_cores(settings, cores):
    wide = {"vcpus": 3, "tasks": {name: {"busy": True} for name in "xyz"}} | settings
    host = {"platform.cores": 4, "hypervisor.isolcpus": [1, 2, 3], "duration": "100ms"}
    assert shares(run(TWO, host, {"vms.a": wide, "vms.b": None})) == pytest.approx([cores])
