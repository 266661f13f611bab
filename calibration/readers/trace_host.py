"""Follows a kernel through its trace: which handler ran, whom it woke, and who got the core."""

from dataclasses import dataclass, field
from typing import TypeVar

from hyperlag.calibration.readers.trace_events import Event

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
class _Core:
    handler: Handler | None = None
    depth: int = 0
    last_work: int = 0
    """When a thread or a handler last started here."""


@dataclass
class Host:
    resolution: float = 1
    cores: dict[int, _Core] = field(default_factory=dict)
    timers: dict[str, tuple[int, str]] = field(default_factory=dict)
    woken: dict[int, Wakeup] = field(default_factory=dict)

    def core(self, cpu: int) -> _Core:
        if cpu not in self.cores:
            forget_oldest(self.cores)
            self.cores[cpu] = _Core()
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

    def switch(self, event: Event, leaving: int, preempted: bool, coming: int) -> Wakeup | None:
        core = self.core(event.cpu)
        self.woken.pop(leaving, None)
        if wakeup := self.woken.pop(coming, None):
            wakeup.arrived = event.time
            wakeup.waited = leaving != 0 and (not preempted or core.last_work > wakeup.woken)
        core.depth, core.last_work = 0, event.time
        return wakeup


def forget_oldest(remembered: dict[Key, Value]) -> None:
    if len(remembered) >= REMEMBERED:
        for key in list(remembered)[: REMEMBERED // 2]:
            del remembered[key]
