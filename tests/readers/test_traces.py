"""Stages from traces, against timelines worked out by hand. Times are microseconds."""

import re

import pytest
from support.measurements import trace

from hyperlag.calibration.readers.traces import read_interrupts
from hyperlag.model.base.errors import InputError

VCPU, IDLE, OTHER = 7, 0, 9
ENTRY = "kvm_entry: vcpu 0, rip 0x1"
IRQ, IRQ_END = "irq_handler_entry: irq=30 name=eth0", "irq_handler_exit: irq=30 ret=handled"
TICK, TICK_END = "local_timer_entry: vector=236", "local_timer_exit: vector=236"
WAKE = f"sched_wakeup: comm=CPU 0/KVM pid={VCPU} prio=49 target_cpu=002"


def leave(reason):
    return f"kvm_exit: vcpu 0 reason {reason} rip 0x1 info1 0x0"


def switch(leaving, state, coming):
    return (
        f"sched_switch: prev_comm=a b prev_pid={leaving} prev_prio=120 prev_state={state} ==> "
        f"next_comm=c/1 next_pid={coming} next_prio=120"
    )


def timer(due, function="apic_timer_fn [kvm]", clock=50):
    return f"hrtimer_start: hrtimer=00ab function={function} expires={clock * 10**9 + due * 1000}"


def expire(now, clock=50):
    return f"hrtimer_expire_entry: hrtimer=00ab function=f now={clock * 10**9 + now * 1000}"


def stages(run):
    return {name: [t / 1000 for t in s.samples] for name, s in run.series.items() if "/" in name}


INTEL = trace(
    (0, VCPU, ENTRY),
    (100, VCPU, leave("EXTERNAL_INTERRUPT")),
    (101, VCPU, IRQ),
    (104, VCPU, IRQ_END),
    (107, VCPU, "kvm_inj_virq: IRQ 0x40"),
    (109, VCPU, ENTRY),
)
INTEL_STAGES = {
    "running/after_exit": [1],
    "running/host_isr": [3],
    "running/host_scheduling+before_entry": [5],
}


def halt(sleeper=IDLE, state="R", clock=50):
    return trace(
        (1, VCPU, timer(900, clock=clock)),
        (10, VCPU, leave("HLT")),
        (12, VCPU, switch(VCPU, "S", sleeper)),
        (400, sleeper, TICK),
        (440, sleeper, TICK_END),
        (908, sleeper, TICK),
        (909, sleeper, expire(908, clock)),
        (910, sleeper, WAKE),
        (912, sleeper, TICK_END),
        (914, sleeper, switch(sleeper, state, VCPU)),
        (920, VCPU, ENTRY),
    )


def test_intel_logs_the_handler_after_the_exit(read):
    run = read(INTEL)
    assert stages(run) == INTEL_STAGES
    assert run.series["EXTERNAL_INTERRUPT"].samples == (9000,)
    together = run.series["running/host_scheduling+before_entry"]
    assert (together.costs, together.vcpu_state) == (("host_scheduling", "before_entry"), "running")


@pytest.mark.parametrize(
    "exit_", [leave("interrupt"), "kvm_exit: IRQ: HSR_EC: 0x0000 (UNKNOWN), PC"]
)
def test_amd_and_arm64_log_the_handler_before_the_exit(read, exit_):
    text = trace(
        (0, VCPU, timer(98)),
        (1, VCPU, ENTRY),
        (100, VCPU, TICK),
        (101, VCPU, expire(100)),
        (103, VCPU, TICK_END),
        (104, VCPU, exit_),
        (108, VCPU, ENTRY),
    )
    assert stages(read(text)) == {
        "running/vm_exit+after_exit": [2],
        "running/host_isr": [3],
        "running/host_scheduling+before_entry": [5],
    }


@pytest.mark.parametrize("clock", [50, 47])
def test_idle_time_in_a_halt_is_in_no_stage(read, clock):
    run = read(halt(clock=clock))
    assert stages(run) == {
        "halted/idle_exit": [8],
        "halted/host_isr": [4],
        "halted/host_scheduling": [2],
        "halted/before_entry": [6],
    }
    assert run.series["HLT"].quantity == "unknown"


def test_waiting_for_another_thread_is_no_cost(read):
    assert stages(read(halt(OTHER)))["halted/host_scheduling"] == [2]
    found = stages(read(halt(OTHER, "S")))
    assert found["halted/waiting"] == [2]
    assert not {"halted/host_scheduling", "halted/idle_exit"} & set(found)


def test_stages_that_no_event_parts_are_reported_together(read):
    text = re.sub(r".*irq_handler.*\n", "", INTEL)
    assert stages(read(text)) == {"running/after_exit+host_isr+host_scheduling+before_entry": [9]}


def test_the_host_s_own_interrupts_do_not_dilute_the_guest_s(read):
    tick = ((200, leave("EXTERNAL_INTERRUPT")), (201, TICK), (250, TICK_END), (251, ENTRY))
    assert stages(read(INTEL + trace(*((t, VCPU, text) for t, text in tick)))) == INTEL_STAGES


def test_vcpus_are_paired_by_thread_and_can_be_picked(read):
    text = trace((0, 7, leave("A")), (1, 8, leave("B")), (3, 7, ENTRY), (9, 8, ENTRY))
    assert {name: s.samples for name, s in read(text).series.items()} == {
        "A": (3000,),
        "B": (8000,),
    }
    assert list(read(text, threads=[8]).series) == ["B"]


def test_nothing_is_timed_across_lost_events(read):
    run = read(INTEL.replace("\n", "\nCPU:2 [LOST 31 EVENTS]\n", 2))
    assert list(run.series) == ["handler/eth0"] and run.skipped == {"gaps with lost events": 2}


@pytest.mark.parametrize(
    "line",
    [
        r"CPU 0/KVM \1 [002] 50.\g<2>000: group:\3",
        r"CPU 0/KVM 5/\1 [002] 50.\2:     1 group:\3",
        r"CPU 0/KVM-\1 (    5) [002] d..1 50.\2: \3",
        r"CPU 0/KVM-\1 [002] 50.\g<2>000: \3        ",
        r"50.\2: \3",
    ],
    ids=["perf script --ns", "perf with a period", "record-tgid", "trace-cmd -t", "no columns"],
)
def test_other_tools_layouts(read, line):
    text = re.sub(r".*KVM-(\d+) .* 50\.(\d+): (\w+:)", line, INTEL)
    assert stages(read(text)) == INTEL_STAGES


def test_trace_cmd_s_own_wording_of_scheduler_events(read):
    text = re.sub(
        r"prev_comm.*prev_pid=(\d+).*state=(\w).*next_pid=(\d+).*",
        r"a:\1 [9] \2 ==> b:\3 [9]",
        halt(),
    )
    text = text.replace(WAKE, "sched_wakeup: CPU 0/KVM:7 [49] CPU:002")
    assert stages(read(text)) == stages(read(halt()))


def test_a_clock_of_ticks_needs_its_rate(read):
    text = INTEL.replace(" 50.", " 50")
    with pytest.raises(InputError, match="counts ticks"):
        read(text)
    assert stages(read(text, unit="ticks@1MHz")) == INTEL_STAGES


def test_a_timer_wake_up_is_split_and_adds_up(read):
    text = re.sub(r".*kvm_e.*\n", "", halt().replace("apic_timer_fn [kvm]", "hrtimer_wakeup"))
    assert stages(read(text)) == {
        "halted/interrupt_latency": [8],
        "halted/guest_handler": [4],
        "halted/guest_wakeup": [2],
        "halted/timer_wakeup": [14],
    }


def test_each_interrupt_has_a_record(tmp_path):
    (tmp_path / "trace").write_text(halt())
    (one,) = read_interrupts(tmp_path / "trace")
    times = one.exited, one.due, one.handler_start, one.switched_in, one.entered
    assert [(time - 50 * 10**9) / 1000 for time in times] == [10, 900, 908, 914, 920]
    assert (one.thread, one.state) == (VCPU, "halted")
