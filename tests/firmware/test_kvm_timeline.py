"""Worked examples of the joining and the tracing correction, in Intel's order of events too."""

import pytest

from hyperlag.calibration.harness.kvm import (
    CounterClock,
    join,
    parse_trace,
    split_stages,
    without_tracing,
)

THREAD, DUE = 50, 2_000_000_000
ARMED = [
    (-900_000, THREAD, f"hrtimer_start: hrtimer=a function=apic_timer_fn [kvm] expires={DUE}"),
    (-890_000, THREAD, "kvm_entry: vcpu 0, rip 0x1"),
]


def trace(*events):
    lines = (f" vm-{thread} [001] d.... {DUE + at}: {text}" for at, thread, text in events)
    return parse_trace("\n".join([*lines, ""]))


def test_each_stage_loses_the_cost_of_the_events_inside_it():
    events = trace(
        *ARMED,
        (550, THREAD, "kvm_exit: vcpu 0 reason EXTERNAL_INTERRUPT rip 0x1"),
        (1350, THREAD, "local_timer_entry: vector=236"),
        (1850, THREAD, f"hrtimer_expire_entry: hrtimer=a function=apic_timer_fn now={DUE + 1700}"),
        (2550, THREAD, "local_timer_exit: vector=236"),
        (2900, THREAD, "kvm_inj_virq: IRQ 0x40"),
        (3650, THREAD, "kvm_entry: vcpu 0, rip 0x1"),
    )
    (delivery,) = join(events, THREAD, [(DUE, DUE + 4100)])
    run = split_stages(without_tracing(events, [delivery], cost=100), [THREAD])
    stages = {name: one.stats.max for name, one in run.series.items() if one.quantity == "stages"}
    assert stages == {
        "running/vm_exit": 500,
        "running/after_exit": 700,
        "running/host_isr": 1000,
        "running/host_scheduling+before_entry": 900,
    }
    assert (delivery.exit(100), delivery.entry(100)) == (None, 400)
    assert sum(stages.values()) + 400 == 4100 - 6 * 100


@pytest.mark.parametrize(("exited", "vm_exit"), [(650, 600), (-2000, 0)])
def test_the_preemption_timer_on_time_and_early(exited, vm_exit):
    events = trace(
        ARMED[1],
        (exited, THREAD, "kvm_exit: vcpu 0 reason PREEMPTION_TIMER rip 0x1"),
        (exited + 1000, THREAD, "kvm_entry: vcpu 0, rip 0x1"),
    )
    (delivery,) = join(events, THREAD, [(DUE, DUE + max(exited + 1050, 0) + 300)])
    assert (delivery.exit(100), delivery.entry(100), len(delivery.indices)) == (vm_exit, 300, 2)


def test_an_interrupt_without_an_exit_is_not_given_an_older_one():
    events = trace(
        ARMED[1],
        (-500_000, THREAD, "kvm_exit: vcpu 0 reason EXTERNAL_INTERRUPT rip 0x1"),
        (-499_000, THREAD, "kvm_entry: vcpu 0, rip 0x1"),
    )
    assert join(events, THREAD, [(DUE, DUE + 300)]) == []


def test_the_counter_is_matched_to_the_clock_by_the_promptest_timers():
    lags = [900, 0, 400, 5000, 700, 300, 80_000, 0, 200]
    timers = [
        (3 * (n * 10**6 + lag), 1, f"hrtimer_expire_entry: hrtimer=b now={10**10 + n * 10**6}")
        for n, lag in enumerate(lags)
    ]
    wall = (3 * 10**7, 1, "hrtimer_expire_entry: hrtimer=c now=1700000000000000000")
    clock = CounterClock.from_timers(trace(*timers, wall))
    assert clock(DUE + 3 * 4_500_000) == 10**10 + 4_500_000
    assert CounterClock.from_timers(trace(*timers[:2])) is None
