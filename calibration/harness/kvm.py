"""KVM's stages, traced on the host: for a minimal guest of our own, or for a VM that runs.

The kernel prints CLOCK_MONOTONIC in steps of 1 us, the size of a stage, but prints the processor's
counter in full. So x86 traces are taken on that counter and moved to CLOCK_MONOTONIC here.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hyperlag.calibration.harness.environment import tracing
from hyperlag.calibration.harness.firmware_probes import Interval
from hyperlag.calibration.harness.linux_probes import (
    MOST_SAMPLES,
    WAKEUP_EVENTS,
    CProbe,
    Output,
    as_file,
)
from hyperlag.calibration.harness.probe import Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Unsupported, script
from hyperlag.calibration.readers import read_measurements
from hyperlag.calibration.readers.kvm_stages import INJECTIONS, TracedInterrupt
from hyperlag.calibration.readers.trace_events import LOST, Event, EventReader
from hyperlag.calibration.readers.traces import read_interrupts
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.measurements.source import open_source

_UPTIME_NS = 10**18
"""Timers on the wall clock report a `now` above this."""
_MOST_ADVANCE_NS = 20_000
"""Well above the 5 us by which KVM may start early."""
_NOW = re.compile(r"\bnow=[0-9]+")
State = Literal["halted", "running"]

_STATES: tuple[State, ...] = ("halted", "running")
_EVENTS = (
    *WAKEUP_EVENTS,
    *(f"kvm/{name}" for name in ("kvm_exit", "kvm_entry", *sorted(INJECTIONS))),
)
_MOST_TRACED = 5000
"""Interrupts; they fill about half of a core's trace buffer."""
_ADVANCE = "/sys/module/kvm/parameters/lapic_timer_advance*"
_EARLY = (
    "KVM starts a timer's interrupt early, so the stages add up to more than the total; to see "
    "the latency that a device would have, load kvm with its lapic_timer_advance parameter at 0"
)
_EXITS = {"kernel_exit": "exit_round_trip", "user_exit": "user_exit_round_trip"}
_WRITTEN = re.compile(r"entries-written: ([0-9]+)/([0-9]+)")
_PROVENANCE = {"hypervisor": "kvm"}


def parse_trace(text: str) -> list[Event]:
    """The events since the last were lost. Times stay in the unit of the trace's clock."""
    events: list[Event] = []
    with as_file(text.encode()) as path, open_source(path) as source:
        for event in EventReader(source, 1.0):
            if event.name == LOST:
                events.clear()
            else:
                events.append(event)
    return events


def _written(events: Iterable[Event]) -> str:
    lines = ["# tracer: nop"]
    for time, name, text, thread, cpu, _ in events:
        lines.append(f"x-{thread} [{cpu:03}] {time // 10**9}.{time % 10**9:09}: {name}: {text}")
    return "\n".join([*lines, ""])


def split_stages(trace: str | Iterable[Event], threads: Collection[int]) -> Run:
    with as_file((trace if isinstance(trace, str) else _written(trace)).encode()) as path:
        return read_measurements(path, threads=threads)


@dataclass(frozen=True)
class CounterClock:
    """Turns counter readings into CLOCK_MONOTONIC."""

    ticks: int
    nanoseconds: int
    period: float
    """Nanoseconds a tick."""

    @classmethod
    def through(cls, ticks: int, nanoseconds: int, later_ticks: int, later_ns: int) -> Self:
        return cls(ticks, nanoseconds, (later_ns - nanoseconds) / (later_ticks - ticks))

    @classmethod
    def from_timers(cls, events: Sequence[Event]) -> Self | None:
        """A timer's event holds a reading of CLOCK_MONOTONIC from just before it was logged.

        The line goes through the event of each end of the trace that was logged most promptly.
        """
        readings = ((e.time, e.integer("now")) for e in events if e.name == "hrtimer_expire_entry")
        pairs = np.array(
            [(ticks, now) for ticks, now in readings if now and now < _UPTIME_NS], dtype=np.int64
        )
        if len(pairs) < 4:
            return None
        ticks, now = (pairs - pairs[0]).T
        third, early, late = len(pairs) // 3, 0, -1
        for _ in range(4):  # each line shows better which events were prompt
            promptness = now - (now[late] - now[early]) / (ticks[late] - ticks[early]) * ticks
            early = int(np.argmax(promptness[:third]))
            late = int(np.argmax(promptness[-third:])) - third
        return cls.through(*pairs[early].tolist(), *pairs[late].tolist())

    def __call__(self, ticks: int) -> int:
        return self.nanoseconds + round((ticks - self.ticks) * self.period)

    def convert(self, events: Iterable[Event]) -> list[Event]:
        return [event._replace(time=self(event.time)) for event in events]


@dataclass(frozen=True)
class Delivery:
    """A timer's interrupt as the guest stamped it and as the host traced it."""

    due: int
    handled: int
    host: TracedInterrupt
    start: int
    """Before `due` if KVM starts early, to hide its own latency."""
    indices: Sequence[int]
    """Of the events that were logged on its way."""

    def entry(self, cost: float) -> float:
        """kvm_entry to the handler. KVM's wait for the deadline after an early start is no cost."""
        return max(self.handled - max(self.host.entered + cost / 2, self.due), 0)

    def exit(self, cost: float) -> float | None:
        """The deadline to kvm_exit, where no host handler runs (Intel's preemption timer)."""
        direct = self.host.state == "running" and self.host.handler_start is None
        return max(self.host.exited - cost / 2 - self.due, 0) if direct else None


def join(events: Sequence[Event], thread: int, stamps: Iterable[tuple[int, int]]) -> list[Delivery]:
    """Match each of the guest's (deadline, handler's start) with the entry before it."""
    with as_file(_written(events).encode()) as path:
        interrupts = list(read_interrupts(path, [thread]))
    times, entries = [event.time for event in events], [one.entered for one in interrupts]
    deliveries = []
    for due, handled in stamps:
        last = bisect_right(entries, handled) - 1
        if last < 0 or (host := interrupts[last]).entered < due - _MOST_ADVANCE_NS:
            continue
        start = min(due, host.due or due, host.exited if host.state == "running" else due)
        way = range(bisect_left(times, start), bisect_right(times, host.entered))
        indices = [index for index in way if events[index].cpu == events[way[-1]].cpu]
        if indices:
            deliveries.append(Delivery(due, handled, host, start, indices))
    return deliveries


def without_tracing(
    events: Sequence[Event], deliveries: Iterable[Delivery], cost: float
) -> list[Event]:
    """Move each event on an interrupt's way back by the cost of the logging before it.

    Half of an event's cost is taken to come before its time stamp, and half after."""
    moved = list(events)
    for delivery in deliveries:
        first = delivery.indices[0]
        time = max(round(events[first].time - cost / 2), delivery.start)
        moved[first] = events[first]._replace(time=time)
        for before, index in pairwise(delivery.indices):
            time += max(round(events[index].time - events[before].time - cost), 0)
            # A timer's own reading of the clock has to move with its event.
            text = _NOW.sub(f"now={time}", events[index].text)
            moved[index] = events[index]._replace(time=time, text=text)
    return moved


def _is_x86(trial: Repetition) -> bool:
    return trial.survey.provenance.get("architecture") == "x86_64"


def _require_kvm_events(events: Sequence[Event], threads: Collection[int], remedy: str) -> None:
    """A kernel may list KVM's events and never fire them, so only a count shows support."""
    counts = Counter(event.name for event in events if not threads or event.thread in threads)
    exits, entries = counts["kvm_exit"], counts["kvm_entry"]
    if not exits or not entries:
        raise Unsupported(
            f"the trace holds {exits} kvm_exit and {entries} kvm_entry events; {remedy}"
        )


class _Stamps:
    """What one run of the minimal guest printed, in nanoseconds."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.clock = CounterClock.through(*output["clocks"].tolist())
        self.thread = int(output["thread"][0])

    def spans(self, phase: str) -> NDArray[np.float64]:
        ticks = self._output[phase]
        return (ticks[1::2] - ticks[::2]) * self.clock.period

    def median(self, phase: str) -> float:
        return float(np.median(self.spans(phase)))

    def pairs(self, phase: str) -> list[tuple[int, int]]:
        instants = list(map(self.clock, self._output[phase].tolist()))
        return list(zip(instants[::2], instants[1::2], strict=True))


class KvmStagesProbe(CProbe):
    """Runs the guest twice: untraced for the totals, and traced for their split."""

    program = "kvm_guest"
    sources = ("kvm_guest.c", "kvm_guest_code.S", "kvm_guest.h", "probe.h")

    interval: Interval = 10**6
    """The time between interrupts."""
    exits: int = Field(default=2000, ge=1, le=10_000)
    """Round trips of each kind: CPUID, which KVM handles, and a port, which user space does."""

    def check(self, duration_ns: int) -> None:
        if not 40 <= duration_ns // self.interval <= MOST_SAMPLES:
            raise ValueError(f"the duration must hold 40 to {MOST_SAMPLES} intervals; change one")

    def prepare(self, trial: Repetition) -> None:
        if not _is_x86(trial):
            raise Unsupported('the minimal guest is for x86-64; use the probe "kvm-trace" here')
        super().prepare(trial)

    def _run(self, trial: Repetition, duration_ns: int, warmup_ns: int) -> _Stamps:
        brief = replace(trial, duration_ns=duration_ns, warmup_ns=warmup_ns)
        return _Stamps(self.execute(brief, self.interval, self.exits))

    def measure(self, trial: Repetition) -> ProbeReading:
        traced_ns = min(trial.duration_ns // 2, _MOST_TRACED * self.interval)
        seconds = self.longest_seconds(trial.duration_ns, trial.warmup_ns)
        cores = None if trial.core is None else [trial.core]
        with tracing(trial.shell, _EVENTS, seconds, cores, clock="x86-tsc") as trace:
            traced = self._run(trial, traced_ns, min(trial.warmup_ns, 100 * self.interval))
            events = traced.clock.convert(parse_trace(trace.read()))
        _require_kvm_events(
            events,
            [traced.thread],
            "this KVM emulates its guests (as PVM does), so use a host with VT-x or AMD-V",
        )
        plain = self._run(trial, trial.duration_ns - traced_ns, trial.warmup_ns)
        early = _starts_early(trial)
        series, notes = self._totals(plain), [_EARLY] if early else []
        for state in _STATES:
            stages, note = _stages(state, events, traced, plain, early)
            series |= stages
            notes.append(note)
        provenance = _PROVENANCE | {"guest": "bare-metal", "clock": "the time-stamp counter"}
        return ProbeReading(series, provenance=provenance, notes=tuple(notes))

    def _totals(self, plain: _Stamps) -> dict[str, Series]:
        series = {
            f"{state}/total": Series.from_samples(
                np.maximum(plain.spans(state), 0),
                quantity="interrupt_latency",
                clock_start="the timer's deadline",
                clock_stop="the handler's first instruction",
                vcpu_state=state,
                interval_ns=self.interval,
            )
            for state in _STATES
        }
        clock = plain.median("nothing")
        for name, quantity in _EXITS.items():
            series[name] = Series.from_samples(
                np.maximum(plain.spans(name) - clock, 0),
                quantity=quantity,
                clock_start="before the instruction",
                clock_stop="after it",
                vcpu_state="running",
            )
        return series


def _starts_early(trial: Repetition) -> bool:
    """Whether KVM advances a guest's timer, as it does by default."""
    setting = trial.shell.run(script(f"cat {_ADVANCE}"), check=False).text.strip()
    return setting not in ("", "0", "N")


def _stages(
    state: State, events: Sequence[Event], traced: _Stamps, plain: _Stamps, early: bool
) -> tuple[dict[str, Series], str]:
    """The stages with the cost of tracing taken off, and a note of how much that was."""
    pairs = traced.pairs(state)
    # From the first handler on: that leaves out the warm-up and the other state.
    window = [event for event in events if pairs[0][1] <= event.time <= pairs[-1][1]]
    deliveries = join(window, traced.thread, pairs[1:])
    if not deliveries:
        return {}, f"{state}: the timer's interrupts reached the guest without an exit"
    logged = float(np.median([len(one.indices) for one in deliveries]))
    # An early start hides part of a total, so the gauge is then an exit, which logs two events.
    gauge, count = ("kernel_exit", 2.0) if early else (state, logged)
    cost = max(traced.median(gauge) - plain.median(gauge), 0) / count
    run = split_stages(without_tracing(window, deliveries, cost), [traced.thread])
    series = {name: one for name, one in run.series.items() if name.startswith(f"{state}/")}
    exits = [time for one in deliveries if (time := one.exit(cost)) is not None]
    entries = [one.entry(cost) for one in deliveries]
    for name, times, start, stop in (
        ("vm_exit", exits, "the timer's deadline", "kvm_exit"),
        ("vm_entry", entries, "kvm_entry", "the handler's first instruction"),
    ):
        if len(times) > len(deliveries) / 2:
            details = {"quantity": "stages", "costs": (name,), "vcpu_state": state}
            series[f"{state}/{name}"] = Series.from_samples(
                times, clock_start=start, clock_stop=stop, **details
            )
    # A stage that only a rare path takes, such as a return after preemption, is not typical.
    typical = {
        name: one
        for name, one in series.items()
        if one.quantity != "stages" or sum(one.counts) >= len(deliveries) / 10
    }
    return typical, (
        f"{state}: the median was {traced.median(state):.0f} ns traced and "
        f"{plain.median(state):.0f} ns untraced; {cost:.0f} ns were taken off the stages for "
        f"each of about {logged:.0f} events"
    )


class KvmTrace(Probe):
    """Exits by reason and stages of the VMs that already run. It leaves them as they are."""

    process: int | None = Field(default=None, ge=1)
    """The process ID of one VM; left out, all of them."""

    def measure(self, trial: Repetition) -> ProbeReading:
        threads = self._threads(trial)
        seconds = self.longest_seconds(trial.duration_ns, 0)
        clock = "x86-tsc" if _is_x86(trial) else "mono"
        with tracing(trial.shell, _EVENTS, seconds, clock=clock) as trace:
            trial.shell.run(["sleep", f"{trial.duration_ns / 1e9:f}"], seconds)
            text = trace.read()
        events = parse_trace(text)
        _require_kvm_events(
            events, threads, "start the VM first, on a host with hardware virtualization"
        )
        if clock == "mono":
            run = split_stages(text, threads)
        elif counter := CounterClock.from_timers(events):
            run = split_stages(counter.convert(events), threads)
        else:
            raise Unsupported("too few timers expired to find the clock's rate; trace for longer")
        skipped = dict(run.skipped)
        if counts := _WRITTEN.search(text):
            skipped["events overwritten in the full buffer"] = int(counts[2]) - int(counts[1])
        return ProbeReading(run.series, provenance=_PROVENANCE, notes=run.notes, skipped=skipped)

    def _threads(self, trial: Repetition) -> set[int]:
        if self.process is None:
            return set()
        listing = trial.shell.run(script('ls "/proc/$1/task"', self.process), check=False)
        if listing.status:
            raise Unsupported(f"no process {self.process} runs on the target; correct its ID")
        return set(map(int, listing.text.split()))
