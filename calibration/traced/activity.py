"""What each thread and interrupt did, from one pass over a scheduler trace."""

import re
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from hyperlag.calibration.readers.trace_events import (
    ENTRIES,
    EXITS,
    LOST,
    ContextSwitch,
    Event,
    EventReader,
    Host,
)
from hyperlag.model.base import limits
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.schedulers.base import MICROSECOND, MILLISECOND

# What ended a sleep. A thread's ID is above these, and an interrupt line's number below.
UNSEEN, TIMER, PARTIAL = 0, -1, -2
"""TIMER is also any handler that the trace does not name. PARTIAL marks no whole job: the trace
cuts it, or the thread starts or exits in it."""
ACTIVATIONS = 10**7
THREADS = 100_000
FAIR = 120
"""The kernel's priority for nice 0. Below 100 is real time, and -1 the deadline class."""

_WAKEUPS = frozenset(("sched_waking", "sched_wakeup", "sched_wakeup_new"))
_DEAD = frozenset(("X", "Z", "x", "16", "32", "64"))
_TIMER_LINE = re.compile(r"timer|tick|twd|mct", re.IGNORECASE)
_BETWEEN_CORES = re.compile(r"ipi|reschedule|call_function|irq_work", re.IGNORECASE)
_IN_HANDLER = frozenset("hHs")
_AT_ONCE = 50 * MICROSECOND
_DISORDER = 100 * MILLISECOND
_RECORD = (
    "record sched_switch and sched_waking on all cores, as `trace-cmd record -e sched -e irq` does"
)


@dataclass(slots=True)
class TracedThread:
    """An activation lasts from a wake-up to the next sleep. Arrays hold one entry for each."""

    id: int
    name: str = ""
    releases: "array[int]" = field(default_factory=partial(array, "q"))
    ends: "array[int]" = field(default_factory=partial(array, "q"))
    costs: "array[int]" = field(default_factory=partial(array, "q"))
    causes: "array[int]" = field(default_factory=partial(array, "i"))
    cores: "array[int]" = field(default_factory=partial(array, "h"))
    priorities: Counter[str | None] = field(default_factory=Counter)
    time_on: defaultdict[int, int] = field(default_factory=partial(defaultdict, int))
    """By core."""
    done_before: defaultdict[int, int] = field(default_factory=partial(defaultdict, int))
    """By waker: the work that it had done when it woke this thread, summed."""
    born: bool = False
    exited: bool = False
    # The activation under way.
    release: int | None = None
    cause: int = PARTIAL
    cost: int = 0
    core: int = -1
    """Where it last ran in this activation."""
    early: tuple[int, int] | None = None
    """A wake-up that came while it was still on its way to sleep, with the cause."""

    @property
    def priority(self) -> int:
        """The usual one, as the kernel counts. Another may be inherited through a lock."""
        return kernel_priority(next(iter(self.priorities.most_common(1)), (None,))[0])


def kernel_priority(text: str | None) -> int:
    number = FAIR if text is None else int(text)
    return number if 0 <= number < 140 else -1  # some tools print -1 without its sign


@dataclass(slots=True)
class TracedLine:
    """The interrupts of one name on one core."""

    name: str
    core: int
    number: int
    cause: int
    """What a wake-up in its handler is put down to."""
    starts: "array[int]" = field(default_factory=partial(array, "q"))
    costs: "array[int]" = field(default_factory=partial(array, "q"))
    woken: "array[int]" = field(default_factory=partial(array, "i"))


@dataclass(slots=True)
class _TracedCore:
    first: int
    since: int
    """Up to here its time has been charged."""
    switched: bool = False
    thread: TracedThread | None = None
    line: TracedLine | None = None
    """Whose handler runs, or has just run."""
    handling: bool = False
    woken: int = 0


class TracedActivity:
    """Times count from the trace's first event."""

    def __init__(self, source: TextSource, tick: float | None = None) -> None:
        self.threads: dict[int, TracedThread] = {}
        self.lines: dict[tuple[str, int], TracedLine] = {}
        self.gaps: list[int] = []
        """When events were lost."""
        self.span = self.wakeups = self.switches = 0
        self.marks_handlers = False
        """Whether a wake-up by an interrupt can be told from one by the interrupted thread."""
        self.switching_cores: set[int] = set()
        self.watched: Counter[int] = Counter()
        """By core, the time that the trace covers."""
        self._source, self._host, self._room = source, Host(), ACTIVATIONS
        self._cores: dict[int, _TracedCore] = {}
        self._recent: dict[int, TracedThread] = {}
        """The threads seen since the last gap."""
        self._follow(EventReader(source, tick))
        self._close()
        if not self.gaps:
            self.watched = Counter(dict.fromkeys(self.watched, self.span))
        if not self.switches:
            raise source.error(f"holds no sched_switch event with its core; {_RECORD}")
        if not any(any(thread.costs) for thread in self.threads.values()):
            raise source.error(f"is too short to show any thread at work; {_RECORD}")

    def _follow(self, events: EventReader) -> None:
        origin = None
        for event in events:
            name = event.name
            if name == LOST:
                self._close()
                self.gaps.append(self.span)
                continue
            if event.cpu < 0:
                continue
            if origin is None:
                origin = event.time
            now = event.time - origin
            if not self.span - _DISORDER <= now <= limits.LONGEST_TIME:
                raise self._source.error(
                    f"its clock jumps by {format_duration(abs(now - self.span))} at "
                    f"{event.time / 1e9:.6f}; give one trace, in the order of time"
                )
            if now > self.span:
                self.span = now
            core = self._cores.get(event.cpu) or self._new_core(event.cpu)
            if name == "sched_switch":
                if switch := event.switch():
                    self._switch(event.cpu, core, switch)
                else:
                    self._source.skip("context switches that cannot be read")
            elif name in _WAKEUPS:
                self._wake(event, core)
            elif name in ENTRIES or name in EXITS:
                self._interrupt(event, core)
            elif core.line and name in ("softirq_entry", "softirq_exit"):
                self._soft_interrupt(event, core, core.line)

    def _new_core(self, cpu: int) -> _TracedCore:
        if cpu >= limits.CORES:
            raise self._source.error(f"names core {cpu}; trace at most {limits.CORES} cores")
        return self._cores.setdefault(cpu, _TracedCore(self.span, self.span))

    def _thread(self, number: int) -> TracedThread:
        if thread := self._recent.get(number):
            return thread
        if len(self.threads) >= THREADS or not 0 < number < 2**31:
            raise self._source.error(
                f"has more than {THREADS:,} threads, or an impossible ID; give a part of it"
            )
        self._recent[number] = self.threads.setdefault(number, TracedThread(number))
        return self._recent[number]

    def _charge(self, cpu: int, core: _TracedCore) -> None:
        if thread := core.thread:
            thread.cost += self.span - core.since
            thread.time_on[cpu] += self.span - core.since
        core.since = self.span

    def _switch(self, cpu: int, core: _TracedCore, switch: ContextSwitch) -> None:
        self.switches += 1
        if not switch.leaving and not switch.preempted:
            self._source.note(
                "the idle thread sleeps in it, so its kernel writes the states wrongly, and a "
                "preemption may pass for the end of a job; trace with another kernel"
            )
        leaving = self._thread(switch.leaving) if switch.leaving else None
        if not core.switched:
            self.switching_cores.add(cpu)
            core.switched, core.thread = True, leaving
            if leaving:
                leaving.release, leaving.cause, leaving.core = core.first, PARTIAL, cpu
        elif leaving and leaving.release is not None and not core.thread and leaving.core < 0:
            # Some kernels trace nothing from an idle core. It ran from its wake-up at the earliest.
            core.thread, leaving.core, core.since = leaving, cpu, max(core.since, leaving.release)
        elif core.thread is not leaving:  # a filter, or a loss, hid a switch
            self._source.skip("activations that lack a context switch")
            for thread in filter(None, (core.thread, leaving)):
                thread.cause = PARTIAL
                self._sleep(thread)
            core.thread = None
        self._charge(cpu, core)
        if leaving:
            leaving.name = switch.leaving_name or leaving.name
            leaving.priorities[switch.leaving_priority] += 1
            if switch.state in _DEAD:
                leaving.cause, leaving.exited = PARTIAL, True
            # Only a deadline thread can make one wait. Else it has yielded until its next period.
            if not switch.preempted or switch.leaving_priority == "-1" != switch.coming_priority:
                self._sleep(leaving)
        core.thread = coming = self._thread(switch.coming) if switch.coming else None
        core.line, core.handling = None, False
        if self.lines:
            self._host.core(cpu).depth = 0
        if coming:
            coming.core = cpu
            if coming.release is None:
                coming.release = self.span
            if not coming.priorities:
                coming.name = switch.coming_name or ""
                coming.priorities[switch.coming_priority] = 0

    def _sleep(self, thread: TracedThread) -> None:
        if thread.release is not None and thread.core >= 0:
            self._count()
            thread.releases.append(thread.release)
            thread.ends.append(self.span)
            thread.costs.append(thread.cost)
            thread.causes.append(thread.cause)
            thread.cores.append(thread.core)
        thread.release, thread.cause, thread.cost, thread.core = None, UNSEEN, 0, -1
        if thread.early and self.span - thread.early[0] < _AT_ONCE:
            thread.release, thread.cause = self.span, thread.early[1]
        thread.early = None

    def _count(self) -> None:
        self._room -= 1
        if self._room < 0:
            raise self._source.error(
                f"has more than {ACTIVATIONS:,} wake-ups and interrupts; give a part of it"
            )

    def _wake(self, event: Event, core: _TracedCore) -> None:
        if not (number := event.woken()):
            return
        self.wakeups += 1
        thread, cause = self._thread(number), self._cause(event, core)
        if core.handling:
            core.woken = number
        # sched_waking and sched_wakeup report the same wake-up; the first is nearer its cause.
        first = event.name == "sched_waking"
        if event.name == "sched_wakeup_new":
            thread.release, thread.cause, thread.born = self.span, PARTIAL, True
        elif thread.core >= 0:
            thread.early = (self.span, cause) if first else thread.early
        elif first or thread.release is None:
            thread.release, thread.cause = self.span, cause
            if cause > 0 and core.thread:
                thread.done_before[cause] += core.thread.cost + self.span - core.since

    def _cause(self, event: Event, core: _TracedCore) -> int:
        if event.flags or core.line:
            self.marks_handlers = True
        marked = not _IN_HANDLER.isdisjoint(event.flags)
        if core.line and core.handling and (marked or not event.flags):
            return core.line.cause
        if marked or event.thread == 0:
            return TIMER
        return core.thread.id if core.thread else UNSEEN

    def _interrupt(self, event: Event, core: _TracedCore) -> None:
        if event.name in ENTRIES:
            self._host.enter(event)
            state = self._host.core(event.cpu)
            if state.handler and state.depth == 1:
                self._charge(event.cpu, core)
                core.line = self._line(state.handler.name, event.cpu)
                core.handling, core.woken = True, 0
        elif self._host.leave(event) and core.line:
            self._count()
            core.line.starts.append(core.since)
            core.line.costs.append(self.span - core.since)
            core.line.woken.append(core.woken)
            core.since, core.handling = self.span, False

    def _soft_interrupt(self, event: Event, core: _TracedCore, line: TracedLine) -> None:
        """One that follows a handler at once is that interrupt's work. Others are the thread's."""
        if event.name == "softirq_entry":
            core.handling = bool(line.costs) and self.span - core.since < _AT_ONCE
        elif core.handling and line.costs:
            line.costs[-1] += self.span - core.since
            line.woken[-1] = core.woken
            core.since, core.handling = self.span, False

    def _line(self, name: str, cpu: int) -> TracedLine:
        if line := self.lines.get((name, cpu)):
            return line
        if len(self.lines) >= limits.INTERRUPTS:
            raise self._source.error(
                f"has more than {limits.INTERRUPTS:,} interrupt lines; trace fewer cores"
            )
        number = PARTIAL - 1 - len(self.lines)
        cause = UNSEEN if _BETWEEN_CORES.match(name) else number
        line = TracedLine(name, cpu, number, TIMER if _TIMER_LINE.search(name) else cause)
        return self.lines.setdefault((name, cpu), line)

    def _close(self) -> None:
        """Nothing is timed across a gap, or past the end."""
        for cpu, core in self._cores.items():
            self._charge(cpu, core)
            self.watched[cpu] += self.span - core.first
        for thread in self._recent.values():
            thread.early, thread.cause = None, PARTIAL
            self._sleep(thread)
            thread.cause = PARTIAL
        self._cores, self._host, self._recent = {}, Host(), {}
