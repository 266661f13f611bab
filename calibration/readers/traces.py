"""Kernel traces: KVM's exits and stages, else timer wake-ups, else whatever can be timed."""

import math
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from pathlib import Path

from hyperlag.calibration.readers.common import NUMBER, Options, Reading, make_series, number
from hyperlag.calibration.readers.kvm_stages import INJECTIONS, KvmStages, Spans, TracedInterrupt
from hyperlag.calibration.readers.trace_events import (
    ENTRIES,
    EXITS,
    LOST,
    Event,
    EventReader,
    Host,
    Wakeup,
    forget_oldest,
)
from hyperlag.model.measurements.runs import Series, VcpuState
from hyperlag.model.measurements.source import TextSource, open_source
from hyperlag.model.measurements.statistics import Stats, check_series_count

SIGNATURE = (
    r"^# tracer: |[0-9] \[[0-9]{3,5}\] .{0,24}[0-9]{3}: |"
    r"[0-9]\.[0-9]{6,9}: +(?:\w{1,20}:)?(?:kvm|sched|irq|hrtimer|cpu)_\w+:"
)

_DURATION = re.compile(rf"({NUMBER}) us +\|")
_TIMERLAT = re.compile(r"(irq|thread|user-ret) timer_latency +([0-9]{1,15}) ns")
_EXPIRY, _START, _END = "the timer's expiry", "the handler's start", "the handler's end"


class _Follower:
    def __init__(self, source: TextSource, options: Options) -> None:
        self.source, self.threads = source, options.threads
        self.reader, self.events = EventReader(source, options.unit), Counter[str]()
        self.first, self.last = math.inf, -math.inf
        self.host, self.kvm = Host(), KvmStages(source)
        self.wakeups, self.others = Spans(source), Spans(source)
        self.idle_since: dict[int, int] = {}

    def interrupts(self) -> Iterator[TracedInterrupt]:
        """Follow the whole trace."""
        for event in self.reader:
            if event.name == LOST:  # nothing is timed across a gap
                self.host = Host()
                self.kvm.forget()
                self.idle_since.clear()
                continue
            self.events[event.name] += 1
            check_series_count(self.source, len(self.events))
            self.first, self.last = min(self.first, event.time), max(self.last, event.time)
            self.host.resolution = self.reader.resolution
            if event.name not in ("kvm_exit", "kvm_entry"):
                self.follow(event)
            elif self.threads and event.thread not in self.threads:
                continue
            elif event.name == "kvm_exit":
                self.kvm.on_exit(event)
            elif interrupt := self.kvm.on_entry(event):
                yield interrupt

    def follow(self, event: Event) -> None:
        name = event.name
        if name in ENTRIES:
            self.host.enter(event)
        elif name in EXITS and (handler := self.host.leave(event)):
            self.kvm.on_handler(event, handler)
            self.others.add(f"handler/{handler.name}", event.time - handler.start, _START, _END)
        elif name in INJECTIONS:
            self.kvm.on_injection(event)
        elif name == "hrtimer_start":
            self.host.start_timer(event)
        elif name == "hrtimer_expire_entry":
            self.host.expire_timer(event)
        elif name in ("sched_waking", "sched_wakeup"):
            self.host.wake(event)
        elif name == "sched_switch" and (switch := event.switch()):
            wakeup = self.host.switch(event, switch)
            self.kvm.on_switch(event, switch.leaving, switch.coming, wakeup)
            if wakeup and (not self.threads or switch.coming in self.threads):
                self.woke(wakeup)
        else:
            self.follow_other(event)

    def follow_other(self, event: Event) -> None:
        if event.name == "timerlat" and (match := _TIMERLAT.search(event.text)):
            quantity = "interrupt_latency" if match[1] == "irq" else "timer_wakeup"
            stop = _START if match[1] == "irq" else "the thread's return"
            self.wakeups.add(
                f"timerlat/{match[1]}", int(match[2]), _EXPIRY, stop, quantity=quantity
            )
        elif event.name.startswith("funcgraph") and (match := _DURATION.search(event.text)):
            self.others.add("functions", number(match[1]) * 1000, "a function's call", "its return")
        elif event.name == "cpu_idle":
            since = self.idle_since.pop(event.cpu, None)
            if event.field("state") not in ("4294967295", "-1"):
                forget_oldest(self.idle_since)
                self.idle_since[event.cpu] = event.time
            elif since is not None:
                self.others.add("idle", event.time - since, "entering idle", "leaving it")

    def woke(self, wakeup: Wakeup) -> None:
        """A traced task's kernel is the model's guest, whether or not a hypervisor lies below."""
        self.others.add("wakeup", wakeup.arrived - wakeup.woken, "sched_wakeup", "sched_switch")
        handler, spans = wakeup.handler, self.wakeups
        if not handler or handler.end is None or not handler.timer.startswith("hrtimer_wakeup"):
            return
        state: VcpuState = "running" if handler.interrupted else "halted"
        if handler.due is not None:
            late, meaning = handler.start - handler.due, {"vcpu_state": state}
            quantity = "interrupt_latency"
            spans.add(f"{state}/{quantity}", late, _EXPIRY, _START, quantity=quantity, **meaning)
            if not wakeup.waited:
                total, quantity = wakeup.arrived - handler.due, "timer_wakeup"
                name = f"{state}/{quantity}"
                spans.add(name, total, _EXPIRY, "sched_switch", quantity=quantity, **meaning)
        spans.stage(state, "guest_handler", handler.end - handler.start, _START, _END)
        time = wakeup.arrived - wakeup.start
        if wakeup.waited:
            spans.add(f"{state}/waiting", time, _END, "sched_switch", vcpu_state=state)
        else:
            costs = "guest_wakeup+task_switch" if handler.interrupted else "guest_wakeup"
            spans.stage(state, costs, time, _END, "sched_switch")


def _select(follower: _Follower) -> dict[str, Series]:
    source, step = follower.source, follower.reader.resolution
    series = follower.kvm.series(step)
    if any(one.quantity == "stages" for one in series.values()):
        source.note(
            "a trace sees neither an interrupt's arrival nor the hardware's entry into the guest, "
            "so its stages add up to a lower bound; tracing itself lengthens them"
        )
    if not series and any(name.startswith("kvm_") for name in follower.events):
        source.note(
            "KVM's events hold no kvm_exit with its kvm_entry, so there are no stages; enable "
            "both (a KVM that emulates its guest, such as PVM, never fires them)"
        )
        series = follower.others.series(step)
    series = series or follower.wakeups.series(step) or follower.others.series(step)
    medians = [one.stats.p50 for one in series.values() if one.stats.p50 is not None]
    if step >= 1000 and any(median < 10 * step for median in medians):
        source.note(
            "time stamps have steps of 1 us, about the size of a stage; for finer ones use "
            "`trace-cmd report -t` or `perf script --ns`"
        )
    return series or {"spans": make_series(source, Stats())}


def read(source: TextSource, options: Options) -> Reading:
    follower = _Follower(source, options)
    deque(follower.interrupts(), maxlen=0)
    if not follower.events:
        return Reading({})
    span = int(follower.last - follower.first)
    return Reading(_select(follower), events=dict(follower.events), span_ns=span)


def read_interrupts(path: Path, threads: Collection[int] = ()) -> Iterator[TracedInterrupt]:
    """Each interrupt of a KVM trace, to be joined with the guest's own time stamps."""
    with open_source(path) as source:
        yield from _Follower(source, Options(threads=threads)).interrupts()
