"""What a scheduling policy sees, and what it answers.

A policy schedules units on processors: vCPUs on the cores of a pool, or tasks on the vCPUs of a
guest. It knows no costs and no random numbers. A unit pays for all the time it holds a processor.
"""

from __future__ import annotations

from typing import final

from mypy_extensions import i64, mypyc_attr

from hyperlag.model.machine.timers import NEVER, Flags


@final
class Processor:
    def __init__(self, index: i64) -> None:
        self.index: i64 = index
        self.unit: Unit | None = None
        # When `unit` got here. Being chosen again does not restart it.
        self.since: i64 = 0
        # Set by `choose`: when the policy's `expire` is to be called.
        self.until: i64 = NEVER
        # Set by `choose`: pay for a switch even if the unit stays the same.
        self.reload: bool = False
        # A call of `choose` is due.
        self.tickled: bool = False
        # The unit cannot be preempted just now; `choose` waits until it can.
        self.held: bool = False
        # For a policy that plans ahead of `choose`.
        self.planned: Unit | None = None
        self.owes_tick: bool = False
        self.charged_until: i64 = 0


@final
class Unit:
    """A vCPU or a task. A policy keeps further state in a list of its own, by `index`."""

    def __init__(self, index: i64, name: str, allowed: list[Processor], processors: i64) -> None:
        self.index: i64 = index
        self.name: str = name
        self.allowed: list[Processor] = allowed
        self.anywhere: bool = len(allowed) == processors
        self.allowed_indices: set[int] = set()
        if not self.anywhere:
            self.allowed_indices = {int(processor.index) for processor in allowed}

        # Settings from the scenario; zero where it gives none. vCPUs of one VM share a group.
        self.group: i64 = 0
        self.priority: i64 = 0
        self.budget: i64 = 0
        self.period: i64 = 0
        self.relative_deadline: i64 = 0
        self.weight: i64 = 0
        self.cap: i64 = 0
        self.extratime: bool = False
        self.preemptible: bool = True

        # Kept by the machine. In a guest it also sets `deadline`, and `ceiling` during a section.
        self.runnable: bool = False
        self.processor: Processor | None = None
        self.last: Processor = allowed[0]
        self.deadline: i64 = 0
        self.ceiling: i64 = -NEVER

        # Kept by the policy.
        self.rank: i64 = 0
        self.remaining: i64 = 0
        self.planned: Processor | None = None
        self.behind: Unit | None = None
        self.queued: bool = False
        self.throttled: bool = False
        self.throttled_since: i64 = 0
        self.throttled_before: i64 = 0

    def may_run_on(self, processor: Processor) -> bool:
        return self.anywhere or self._allows(processor)

    def _allows(self, processor: Processor) -> bool:
        return int(processor.index) in self.allowed_indices

    def throttle(self, throttled: bool, now: i64) -> None:
        """Say whether it waits for budget or for its slot, so that results can name that cause."""
        self.throttled_before = self.time_throttled(now)
        self.throttled_since = now
        self.throttled = throttled

    def time_throttled(self, now: i64) -> i64:
        if self.throttled:
            return self.throttled_before + now - self.throttled_since
        return self.throttled_before


@mypyc_attr(allow_interpreted_subclasses=True)
class Policy:
    """Override `wake` and `choose`, and whichever other hooks the policy needs.

    Within an instant the machine calls `expire`, then `on_alarm`, then `wake`, `interrupt` and
    `block` as they arise, then `plan`, and last `choose` for each processor that was tickled.
    """

    def __init__(self) -> None:
        self.processors: list[Processor] = []
        self.units: list[Unit] = []
        # When `on_alarm` is to be called. Any hook may move it.
        self.alarm: i64 = NEVER
        self.attention: Flags = Flags()
        # A policy may clear this for as long as `plan` has nothing to do.
        self.needs_plan: bool = True
        # It may clear this in `start` if it needs neither `charge` nor `switched`.
        self.keeps_accounts: bool = True
        # The mean time from a host's timer to the scheduler's call.
        self.timer_latency: i64 = 0

    # Hooks.

    def start(self) -> None:
        """`processors` and `units` are set, and it is time 0. Every unit is blocked."""

    def wake(self, unit: Unit, now: i64) -> None:
        """The unit became runnable. It preempts nobody unless a processor is tickled."""
        raise NotImplementedError

    def block(self, unit: Unit, now: i64) -> None:
        """It is no longer runnable. If it runs, it has been charged and its processor tickled."""

    def interrupt(self, unit: Unit, now: i64) -> None:
        """A device's interrupt or a message is pending for the unit, which is awake."""

    def reconsider(self, unit: Unit, now: i64) -> None:
        """The running unit's `ceiling` changed."""

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        """The unit held its processor for a further `ran` nanoseconds, up to now."""

    def expire(self, processor: Processor, now: i64) -> None:
        """The processor's `until` has come."""
        self.tick(processor)
        self.tickle(processor)

    def on_alarm(self, now: i64) -> None:
        """`alarm` has come, and is NEVER again."""

    def plan(self, now: i64) -> None:
        """All that is due has been reported. Called again around each `choose`."""

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        """Who runs here now. `processor.unit` is the one that did, charged up to now."""
        raise NotImplementedError

    def switched(self, processor: Processor, previous: Unit | None, now: i64) -> None:
        """The unit that `choose` named has taken the place of `previous`."""

    def is_contended(self, processor: Processor) -> bool:
        """Whether another unit waits for this processor, which ends halt polling."""
        return False

    # Services.

    @final
    def tickle(self, processor: Processor) -> None:
        """Ask for a call of `choose` at this instant."""
        if not processor.tickled:
            processor.tickled = True
            self.attention.raise_(processor.index)

    @final
    def tick(self, processor: Processor) -> None:
        """The scheduler's timer interrupted this processor, which costs time there."""
        processor.owes_tick = True
        self.attention.raise_(processor.index)

    @final
    def set_until(self, processor: Processor, when: i64) -> None:
        """Move `until` from outside `choose`."""
        processor.until = when
        self.attention.raise_(processor.index)

    @final
    def account(self, processor: Processor, now: i64) -> None:
        """Bring the running unit's charge up to now."""
        ran = now - processor.charged_until
        if self.keeps_accounts and ran:
            processor.charged_until = now
            unit = processor.unit
            if unit is not None:
                self.charge(unit, ran, now)

    # The machine's side.

    @final
    def report_wake(self, unit: Unit, now: i64) -> None:
        unit.runnable = True
        self.wake(unit, now)

    @final
    def report_block(self, unit: Unit, now: i64) -> None:
        processor = unit.processor
        if processor is not None:
            self.account(processor, now)
            self.tickle(processor)
        unit.runnable = False
        self.block(unit, now)

    @final
    def prepare(self, now: i64) -> None:
        if self.needs_plan:
            self.plan(now)

    @final
    def next_change(self, now: i64) -> Processor:
        """Decide for the next processor in `attention`, and return it."""
        processor = self.processors[self.attention.take()]
        if not processor.tickled or processor.held:
            return processor
        processor.tickled = False
        self.account(processor, now)
        processor.until = NEVER
        previous = processor.unit
        unit = self.choose(processor, now)
        if unit is previous:
            return processor
        if previous is not None:
            previous.processor = None
        if unit is not None:
            former = unit.processor
            if former is not None:  # it moves here before its old processor has chosen anew
                self.account(former, now)
                former.unit = None
                self.tickle(former)
            unit.processor = processor
            if unit.last is not processor:
                unit.last = processor
        processor.unit = unit
        processor.since = now
        if self.keeps_accounts:
            self.switched(processor, previous, now)
        return processor
