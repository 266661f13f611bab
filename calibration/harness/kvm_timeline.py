"""Prepares a host's trace for the reader that splits it into stages.

The kernel prints CLOCK_MONOTONIC in steps of 1 us, the size of a stage, but prints the processor's
counter in full. So x86 traces are taken on that counter and moved to CLOCK_MONOTONIC here.
"""

import re
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from hyperlag.calibration.readers import read_measurements
from hyperlag.calibration.readers.kvm_stages import TracedInterrupt
from hyperlag.calibration.readers.trace_events import LOST, Event, EventReader
from hyperlag.calibration.readers.traces import read_interrupts
from hyperlag.model.measurements.runs import Run
from hyperlag.model.measurements.source import open_source

_UPTIME_NS = 10**18
"""Timers on the wall clock report a `now` above this."""
_MOST_ADVANCE_NS = 20_000
"""Well above the 5 us by which KVM may start early."""
_NOW = re.compile(r"\bnow=[0-9]+")


@contextmanager
def _as_file(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.txt")
        path.write_text(text, encoding="utf-8")
        yield path


def parse_trace(text: str) -> list[Event]:
    """The events since the last were lost. Times stay in the unit of the trace's clock."""
    events: list[Event] = []
    with _as_file(text) as path, open_source(path) as source:
        for event in EventReader(source, 1.0):
            if event.name == LOST:
                events.clear()
            else:
                events.append(event)
    return events


def _written(events: Iterable[Event]) -> str:
    lines = ["# tracer: nop"]
    for time, name, text, thread, cpu in events:
        lines.append(f"x-{thread} [{cpu:03}] {time // 10**9}.{time % 10**9:09}: {name}: {text}")
    return "\n".join([*lines, ""])


def split_stages(trace: str | Iterable[Event], threads: Collection[int]) -> Run:
    with _as_file(trace if isinstance(trace, str) else _written(trace)) as path:
        return read_measurements(path, threads=threads)


@dataclass(frozen=True)
class Clock:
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
    with _as_file(_written(events)) as path:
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
