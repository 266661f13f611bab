"""Events in the text of ftrace, `trace-cmd report` and `perf script`, and the kernel's state as
they show it: which handler ran, whom it woke, and who got the core."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from hyperlag.calibration.readers.common import OTHER_LINES
from hyperlag.model.measurements.source import TextSource

LOST = "lost events"

# Nearly every line has this form, which is several times quicker to match than the general one.
_USUAL = re.compile(
    r"[^\[]{0,60}[-\s/]([0-9]{1,10}) +\[([0-9]{1,5})\] +(?:([a-zA-Z.][\w.]{3,7}) +)?"
    r"([0-9]{1,10})\.([0-9]{6}|[0-9]{9}): +(?:\w{1,40}:(?=\w))?([a-z][a-z0-9_]{1,60}): *"
)
_EVENT = re.compile(
    r"(?<![\w.:])([0-9]{1,18})(?:[.,]([0-9]{3,9})|(us)[ +!#*@$]?)?:\s{1,40}"
    r"(?:[0-9]{1,12}\s+)?(?:\w{1,40}:(?=\w))?(?:([a-z]\w{1,60}):|#[0-9]+\s+context)",
    re.IGNORECASE,
)
# "name-123 [001]" from ftrace, perhaps with "( 120)" between; "name 120/123 [001]" from perf;
# "name-123  1d.h2." in the latency format.
_TASK = re.compile(
    r"[-\s/]([0-9]{1,10})\s+(?:\([-\s0-9]{1,12}\)\s+)?(?:\[([0-9]{1,5})\]\s*|([0-9]{1,5})(?=[dDbX.]))"
    r"([a-zA-Z.][\w.]{3,7})?"
)
_CPU_ONLY = re.compile(r"\[([0-9]{1,5})\]\s+$")
_THREAD_ONLY = re.compile(r"[-\s/]([0-9]{1,10})\s+$")
_GAP = re.compile(r"\[LOST [0-9]* ?EVENTS\]|EVENTS DROPPED|PERF_RECORD_LOST|buffer started")
# The kernel's form, and that of the plug-in which trace-cmd and perf share.
_SWITCH = re.compile(
    r"(?:prev_comm=(.{0,64}?) +)?prev_pid=(-?[0-9]{1,10}) +(?:prev_prio=(-?[0-9]{1,10}) +)?"
    r"prev_state=(\S+) +(?:==> +)?(?:next_comm=(.{0,64}?) +)?next_pid=([0-9]{1,10})"
    r"(?: +next_prio=(-?[0-9]{1,10}))?"
)
_SHORT_SWITCH = re.compile(
    r"(?:task )?(.{0,64}?):([0-9]{1,10}) +\[(-?[0-9]{1,10})\] +\(?([^\s()]+)\)? +==> +"
    r"(.{0,64}?):([0-9]{1,10}) +\[(-?[0-9]{1,10})?"
)
_RUNNABLE = frozenset(("R", "R+", "0", "256", "1024", "2048", "4096"))
_WOKEN = re.compile(r"\bpid=([0-9]{1,10})|:([0-9]{1,10}) +\[")

Key = TypeVar("Key")
Value = TypeVar("Value")

_VECTORS = [
    "local_timer",
    "reschedule",
    "call_function",
    "call_function_single",
    "irq_work",
    "x86_platform_ipi",
    "irq_handler",
    "ipi",
]
ENTRIES = frozenset(f"{vector}_entry" for vector in _VECTORS)
EXITS = frozenset(f"{vector}_exit" for vector in _VECTORS)
_GUEST_TIMERS = ("apic_timer_fn", "kvm_")
REMEMBERED = 100_000
"""Threads, cores or timers whose state is kept. Past it, the oldest are forgotten."""


class ContextSwitch(NamedTuple):
    """Names and priorities are as the kernel wrote them, or None where it did not."""

    leaving: int
    state: str
    coming: int
    leaving_name: str | None
    leaving_priority: str | None
    coming_name: str | None
    coming_priority: str | None

    @property
    def preempted(self) -> bool:
        """Whether the thread that leaves could have gone on."""
        return self.state in _RUNNABLE


class Event(NamedTuple):
    time: int
    name: str
    text: str
    thread: int
    """-1 where the trace does not say, as for `cpu`."""
    cpu: int
    flags: str = ""
    """Like "d.h2.", where "h" marks an interrupt handler and "s" a soft interrupt."""

    def field(self, key: str) -> str:
        _, found, rest = f" {self.text}".partition(f" {key}=")
        return rest.split(" ", 1)[0] if found else ""

    def integer(self, key: str) -> int | None:
        text = self.field(key)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None

    def switch(self) -> ContextSwitch | None:
        form = _SWITCH.search if "prev_pid=" in self.text else _SHORT_SWITCH.match
        if not (match := form(self.text)):
            return None
        name, leaving, priority, state, next_name, coming, next_priority = match.groups()
        return ContextSwitch(
            int(leaving), state, int(coming), name, priority, next_name, next_priority
        )

    def woken(self) -> int | None:
        match = _WOKEN.search(self.text)
        return int(match[1] or match[2]) if match else None


class EventReader:
    def __init__(self, source: TextSource, tick: float | None) -> None:
        self._source, self._tick = source, tick
        self.resolution = 1.0

    def _time(self, whole: str, fraction: str | None) -> int:
        if fraction:
            self.resolution = 10 ** (9 - len(fraction))
            return int(whole + fraction.ljust(9, "0"))
        if self._tick is None:
            raise self._source.error(
                "the trace's clock counts ticks; give their rate, like --unit cycles@2.4GHz"
            )
        self.resolution = self._tick
        numerator, denominator = self._tick.as_integer_ratio()  # a float would lose low digits
        return int(whole) * numerator // denominator

    def _event(self, match: re.Match[str]) -> Event:
        whole, fraction, microseconds, name = match.groups()
        if microseconds:
            whole, fraction = whole[:-6], whole[-6:].zfill(6)
        before, text = match.string[: match.start()], match.string[match.end() :].strip()
        thread, cpu, flags = -1, -1, ""
        if task := _TASK.search(before):
            thread, cpu, flags = int(task[1]), int(task[2] or task[3]), task[4] or ""
        elif task := _THREAD_ONLY.search(before):
            thread = int(task[1])
        elif task := _CPU_ONLY.search(before):
            cpu = int(task[1])
        name = (name or "timerlat").casefold()
        return Event(self._time(whole, fraction), name, text, thread, cpu, flags)

    def __iter__(self) -> Iterator[Event]:
        """Each event is held back for a line, which a mail client may have wrapped."""
        held: Event | None = None
        wrapped, fractions = False, False
        for whole in self._source.lines(console=False):
            line = whole[:600]
            event, comment = None, line[0] == "#"
            if not comment and (match := _USUAL.match(line)):
                thread, cpu, flags, seconds, fraction, name = match.groups("")
                self.resolution = unit = 1000 if len(fraction) == 6 else 1
                time, text = int(seconds + fraction) * unit, line[match.end() :].rstrip()
                event, fractions = Event(time, name, text, int(thread), int(cpu), flags), True
            elif not comment and (match := _EVENT.search(line)):
                timed = bool(match[2] or match[3])
                if timed or not fractions:
                    event, fractions = self._event(match), timed
            if event:
                if held:
                    yield held
                held = event
                wrapped = len(line) <= 80
            elif _GAP.search(line):
                self._source.skip("gaps with lost events")
                yield from ([held] if held else [])
                yield Event(0, LOST, "", -1, -1)
                held = None
            elif held and wrapped and not line.startswith(("#", "[")):
                held = held._replace(text=f"{held.text} {line.strip()}"[:600])
            elif not comment:
                self._source.skip(OTHER_LINES)
        if held:
            yield held


@dataclass
class Handler:
    """One run of a host interrupt handler."""

    name: str
    start: int
    interrupted: int
    """The thread that had the core; 0 is the idle one."""
    end: int | None = None
    due: int | None = None
    """When the timer that it serves was due, on the trace's clock."""
    timer: str = ""
    """That timer's function."""

    @property
    def serves_guest(self) -> bool:
        return self.timer.startswith(_GUEST_TIMERS)


@dataclass
class Wakeup:
    """A thread's way from a wake-up to a core."""

    woken: int
    handler: Handler | None
    arrived: int = 0
    waited: bool = False
    """Whether other work held it up; that is waiting, which the model simulates, and no cost."""

    @property
    def start(self) -> int:
        """Where scheduling starts: at the handler's end, if that came first."""
        end = self.handler.end if self.handler else None
        return end if end is not None and end <= self.arrived else self.woken


@dataclass
class _CoreContext:
    handler: Handler | None = None
    depth: int = 0
    last_work: int = 0
    """When a thread or a handler last started here."""


@dataclass
class Host:
    resolution: float = 1
    cores: dict[int, _CoreContext] = field(default_factory=dict)
    timers: dict[str, tuple[int, str]] = field(default_factory=dict)
    woken: dict[int, Wakeup] = field(default_factory=dict)

    def core(self, cpu: int) -> _CoreContext:
        if cpu not in self.cores:
            forget_oldest(self.cores)
            self.cores[cpu] = _CoreContext()
        return self.cores[cpu]

    def running_handler(self, cpu: int) -> Handler | None:
        core = self.core(cpu)
        return core.handler if core.depth else None

    def enter(self, event: Event) -> None:
        core = self.core(event.cpu)
        name = event.field("name") or event.name.removesuffix("_entry")
        # Only different kinds nest, as arm64's ipi_entry does in irq_handler_entry.
        if core.depth and core.handler and event.name == "ipi_entry" and core.handler.name != name:
            core.depth += 1
        else:
            core.handler, core.depth = Handler(name, event.time, event.thread), 1
            core.last_work = event.time

    def leave(self, event: Event) -> Handler | None:
        core = self.core(event.cpu)
        if not core.depth or not core.handler:
            return None
        core.depth -= 1
        if core.depth:
            return None
        core.handler.end = event.time
        return core.handler

    def start_timer(self, event: Event) -> None:
        if (expires := event.integer("expires")) is not None:
            forget_oldest(self.timers)
            self.timers[event.field("hrtimer")] = expires, event.field("function")

    def expire_timer(self, event: Event) -> None:
        expires, function = self.timers.pop(event.field("hrtimer"), (None, event.field("function")))
        handler, now = self.running_handler(event.cpu), event.integer("now")
        if (
            not handler
            or handler.timer
            or not function.startswith((*_GUEST_TIMERS, "hrtimer_wakeup"))
        ):
            return
        handler.timer = function
        if expires is None or now is None or now < expires:  # served early, within its slack
            return
        # The handler read `now` before this event. If the trace agrees, they share a clock;
        # if not, the handler's start stands in for that reading.
        shared = handler.start - self.resolution <= now <= event.time + self.resolution
        handler.due = min(expires if shared else handler.start - (now - expires), handler.start)

    def wake(self, event: Event) -> None:
        thread = event.woken()
        # sched_waking and sched_wakeup report the same wake-up; the first is nearer its cause.
        if thread is not None and (event.name == "sched_waking" or thread not in self.woken):
            forget_oldest(self.woken)
            self.woken[thread] = Wakeup(event.time, self.running_handler(event.cpu))

    def switch(self, event: Event, switch: ContextSwitch) -> Wakeup | None:
        core = self.core(event.cpu)
        self.woken.pop(switch.leaving, None)
        if wakeup := self.woken.pop(switch.coming, None):
            wakeup.arrived = event.time
            held_up = not switch.preempted or core.last_work > wakeup.woken
            wakeup.waited = switch.leaving != 0 and held_up
        core.depth, core.last_work = 0, event.time
        return wakeup


def forget_oldest(remembered: dict[Key, Value]) -> None:
    if len(remembered) >= REMEMBERED:
        for key in list(remembered)[: REMEMBERED // 2]:
            del remembered[key]
