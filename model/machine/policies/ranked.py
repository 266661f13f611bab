"""Global preemptive scheduling by rank, with optional budgets: fixed priorities and EDF."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64, mypyc_attr

from hyperlag.model.machine.policies.base import Policy, Processor, Unit
from hyperlag.model.machine.policies.queue import RunQueue
from hyperlag.model.machine.timers import NEVER, Timer, Timers


@mypyc_attr(allow_interpreted_subclasses=True)
class RankedPolicy(Policy):
    """No unit waits while a processor that it may use is idle or runs a higher rank.

    Equal ranks are served in order of arrival and never preempt each other. A budget is refilled
    at multiples of the period, is due at the period's end, and is kept while the unit is blocked.
    """

    def __init__(self) -> None:
        super().__init__()
        self.waiting: RunQueue = RunQueue()
        self.refills: Timers = Timers()
        self.refill_timers: list[Timer] = []

    def rank_of(self, unit: Unit) -> i64:
        """Lower runs first."""
        raise NotImplementedError

    def start(self) -> None:
        self.refill_timers = [Timer(0, unit.index) for unit in self.units]

    def wake(self, unit: Unit, now: i64) -> None:
        if unit.budget:
            if now >= unit.deadline:
                self._refill(unit, now)
            self._await_refill(unit, unit.deadline)
            unit.throttle(unit.remaining <= 0, now)
        if not unit.throttled:
            unit.rank = self.rank_of(unit)
            self.waiting.add(unit)
            rival = unit.last.planned
            if rival is None or rival.rank > unit.rank or len(unit.allowed) > 1:
                self.needs_plan = True

    def block(self, unit: Unit, now: i64) -> None:
        self._withdraw(unit)
        if unit.budget:
            self._await_refill(unit, NEVER)

    def reconsider(self, unit: Unit, now: i64) -> None:
        unit.rank = self.rank_of(unit)
        self.needs_plan = True

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        unit.remaining -= ran

    def expire(self, processor: Processor, now: i64) -> None:
        self.account(processor, now)
        self.tick(processor)
        self.tickle(processor)
        unit = processor.unit
        if unit is not None and unit.runnable:
            self._withdraw(unit)
            unit.throttle(True, now)

    def on_alarm(self, now: i64) -> None:
        while self.refills.first.when <= now:
            unit = self.units[self.refills.first.index]
            self._refill(unit, now)
            self._await_refill(unit, unit.deadline)
            if unit.planned is None:
                self._withdraw(unit)
                unit.throttle(False, now)
                self.waiting.add(unit)
            else:
                self.tickle(unit.planned)

    def plan(self, now: i64) -> None:
        self.needs_plan = self.keeps_accounts  # ranks can then change with time
        unit = self.waiting.head
        while unit is not None:
            processor = self._weakest(unit)
            if processor is None:
                if unit.anywhere:
                    return
                unit = unit.behind
                continue
            self.waiting.remove(unit)
            displaced = processor.planned
            processor.planned = unit
            unit.planned = processor
            self.tickle(processor)
            if displaced is not None:
                displaced.planned = None
                self.waiting.add_ahead(displaced)
            if len(self.processors) == 1:  # the best is placed, and nobody else can be
                return
            unit = self.waiting.head

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        unit = processor.planned
        if unit is not None and unit.budget:
            if unit.processor is not None:
                self.account(unit.processor, now)
            processor.until = now + unit.remaining
        return unit

    @final
    def _weakest(self, unit: Unit) -> Processor | None:
        """An idle processor, the unit's last for choice; else the one with the worst rank."""
        if unit.last.planned is None:
            return unit.last
        weakest: Processor | None = None
        worst = unit.rank
        for processor in unit.allowed:
            rival = processor.planned
            if rival is None:
                return processor
            if rival.rank > worst:
                weakest = processor
                worst = rival.rank
        return weakest

    @final
    def _withdraw(self, unit: Unit) -> None:
        processor = unit.planned
        if processor is not None:
            processor.planned = None
            unit.planned = None
            self.tickle(processor)
            if self.waiting.head is not None:
                self.needs_plan = True
        elif unit.queued:
            self.waiting.remove(unit)

    @final
    def _refill(self, unit: Unit, now: i64) -> None:
        if unit.processor is not None:
            self.account(unit.processor, now)
        unit.remaining = unit.budget
        unit.deadline = (now // unit.period + 1) * unit.period
        unit.rank = self.rank_of(unit)

    @final
    def _await_refill(self, unit: Unit, when: i64) -> None:
        self.refills.set(self.refill_timers[unit.index], when)
        self.alarm = self.refills.first.when


class BuiltInRanking(RankedPolicy):
    """Unlike a user's subclass, these are known to count time only against budgets."""

    def start(self) -> None:
        super().start()
        self.keeps_accounts = any(unit.budget for unit in self.units)


class FixedPriority(BuiltInRanking):
    """A unit in a section runs at the section's ceiling, from the moment that it enters."""

    def rank_of(self, unit: Unit) -> i64:
        return -unit.ceiling if unit.ceiling > unit.priority else -unit.priority


class EarliestDeadline(BuiltInRanking):
    """Deadlines have no ceiling to rise to, so a unit in any section is not preempted."""

    def rank_of(self, unit: Unit) -> i64:
        return unit.deadline if unit.ceiling == -NEVER else -NEVER
