"""Linux, as a host or a guest: the deadline class over FIFO and RR over the fair class.

The two upper classes share one queue, which stands for the kernel's pushing and pulling. Budgets,
quotas and slices are enforced when the kernel would notice: at ticks and scheduling events.
A unit's class shows in its settings: a budget (deadline), a priority (FIFO, RR) or a weight (fair).
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.policies import linux_deadline
from hyperlag.model.machine.policies.base import Policy, Processor, Unit
from hyperlag.model.machine.policies.linux_balance import FairClass, Quota
from hyperlag.model.machine.policies.queue import RunQueue
from hyperlag.model.machine.timers import NEVER, Timer, Timers

_FAIR_RANK: Final = 0  # FIFO and RR rank from -99 to -1, and deadlines below those
_IDLE_RANK: Final[i64] = 1
_DEADLINE_PRIORITY: Final = 100  # against the ceiling of a lock


@final
class Settings:
    def __init__(self) -> None:
        self.tick: i64 = 0
        self.rt_runtime: i64 = 0  # with the fair server, what that leaves of its period
        self.rt_period: i64 = 0
        self.rr_timeslice: i64 = 0
        self.hrtick: bool = False
        self.has_fair_server: bool = False  # 6.12, with EEVDF; else RT throttling and CFS
        self.round_robin: list[bool] = []  # by unit
        self.quotas: list[list[Quota]] = []  # by unit: its own, and the one that its VM shares


@final
class CoreState:
    def __init__(self) -> None:
        self.period_end: i64 = 0
        self.real_time_used: i64 = 0
        self.closed: bool = False  # to FIFO and RR, or by the fair server, until the period ends
        self.slice_over: bool = False
        self.holders: list[Unit] = []  # a guest's tasks that are in sections, the latest last


def _gives_way(current: Unit | None, waker: Unit) -> bool:
    if current is None or current.rank >= _FAIR_RANK:
        return True
    return len(current.allowed) > 1 or (waker.budget > 0 and not current.budget)


@final
class Linux(Policy):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings: Settings = settings
        self.urgent: RunQueue = RunQueue()
        self.fair: FairClass = FairClass([], [], False)
        self.cores: list[CoreState] = []
        self.releases: Timers = Timers()
        self.release_timers: list[Timer] = []

    def start(self) -> None:
        self.fair = FairClass(self.processors, self.units, self.settings.has_fair_server)
        self.cores = [CoreState() for _ in self.processors]
        self.release_timers = [Timer(0, unit.index) for unit in self.units]
        for unit in self.units:
            unit.rank = -unit.priority
            unit.deadline = -unit.period
            unit.remaining = self.settings.rr_timeslice

    def wake(self, unit: Unit, now: i64) -> None:
        if self.release_timers[unit.index].when != NEVER:
            return
        if unit.budget and unit.processor is None:  # else it went on without sleeping
            linux_deadline.admit_wake_up(unit, now)
        if not self._throttle_if_spent(unit, now):
            self._enqueue(unit, now)

    def block(self, unit: Unit, now: i64) -> None:
        self._dequeue(unit)
        if unit.budget and not unit.throttled:
            self._throttle_if_spent(unit, now)

    def reconsider(self, unit: Unit, now: i64) -> None:
        holders = self.cores[unit.last.index].holders
        if unit.ceiling != -NEVER:
            holders.append(unit)
        else:
            holders.remove(unit)
            self.tickle(unit.last)

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        core = self.cores[unit.last.index]
        if not unit.weight:
            unit.remaining -= ran
            core.real_time_used += ran
            return
        entity = self.fair.entities[unit.index]
        if entity.queue is not None:
            entity.queue.charge(entity, ran)
        for quota in self.settings.quotas[unit.index]:
            quota.refill(now - ran)
            quota.left -= ran

    def expire(self, processor: Processor, now: i64) -> None:
        self.tickle(processor)
        unit = processor.unit
        if unit is None or now % self.settings.tick:
            return
        self.tick(processor)
        self.account(processor, now)
        entity = self.fair.entities[unit.index]
        if entity.queue is not None:
            spent = entity.queue.slice_is_over(entity)
        else:
            spent = self.settings.round_robin[unit.index] and unit.remaining <= 0
        if spent:
            self.cores[processor.index].slice_over = True
        relieved_by = self.fair.push(processor)
        if relieved_by is not None:
            self.tickle(relieved_by)

    def on_alarm(self, now: i64) -> None:
        while self.releases.first.when <= now:
            unit = self.units[self.releases.first.index]
            self._release_at(unit, NEVER)
            unit.throttle(False, now)
            if unit.budget:
                linux_deadline.replenish(unit, now)
            if unit.runnable and not self._throttle_if_spent(unit, now):
                self._enqueue(unit, now)

    def plan(self, now: i64) -> None:
        """Once every tickled core has chosen, find a core for the most urgent thread that waits."""
        unit = self.urgent.head
        while unit is not None and not self.attention.raised:
            processor = self._weakest(unit, now)
            if processor is not None and not processor.tickled:
                self.tickle(processor)
            elif processor is None and unit.anywhere and self._may_run(unit, unit.last, now):
                return
            unit = unit.behind

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        core = self.cores[processor.index]
        current = processor.unit
        if current is not None and current.runnable and not current.throttled:
            self._put_back(current, core, now)
        self._throttle_spent_groups(processor, now)
        self._update_limit(processor, core, now)
        unit = self.urgent.head
        while unit is not None and not self._takes(processor, unit, now):
            if unit.last is processor:
                unit.throttle(True, now)
            unit = unit.behind
        if unit is not None:
            self.urgent.remove(unit)
            unit.throttle(False, now)
        else:
            unit = self._pick_fair(processor, core)
        core.slice_over = False
        processor.until = self._next_check(processor, core, unit, now)
        return unit

    def is_contended(self, processor: Processor) -> bool:
        unit = self.urgent.head
        while unit is not None and not unit.may_run_on(processor):
            unit = unit.behind
        polling = processor.unit
        own = 1 if polling is not None and polling.weight else 0
        return unit is not None or len(self.fair.queues[processor.index].members) > own

    # Queues.

    def _enqueue(self, unit: Unit, now: i64) -> None:
        if unit.weight:
            self._enqueue_fair(unit, now)
            return
        if unit.budget:
            unit.rank = unit.deadline - NEVER
        if unit.processor is None:
            self.urgent.add(unit)
            unit.throttle(not self._may_run(unit, unit.last, now), now)
            if self._weakest(unit, now) is unit.last:
                self.tickle(unit.last)
        else:  # it has not left its core yet, and `choose` will put it back
            self.tickle(unit.processor)

    def _enqueue_fair(self, unit: Unit, now: i64) -> None:
        processor = self.fair.enqueue(unit)
        self.account(processor, now)
        current = processor.unit
        if current is not None:
            running = self.fair.entities[current.index]
            queue = running.queue
            if queue is not None and queue.preempts(self.fair.entities[unit.index], running):
                self.cores[processor.index].slice_over = True
            elif not self.settings.has_fair_server or queue is not None:
                return
        self.tickle(processor)

    def _dequeue(self, unit: Unit) -> None:
        if unit.queued:
            self.urgent.remove(unit)
        self.fair.dequeue(unit)

    def _put_back(self, unit: Unit, core: CoreState, now: i64) -> None:
        if self._throttle_if_spent(unit, now) or unit.weight:
            return
        if core.slice_over and self.settings.round_robin[unit.index]:
            unit.remaining = self.settings.rr_timeslice
            self.urgent.add(unit)
        else:
            self.urgent.add_ahead(unit)

    def _pick_fair(self, processor: Processor, core: CoreState) -> Unit | None:
        if core.holders:
            return core.holders[-1]
        queue = self.fair.queues[processor.index]
        if not queue.members:
            self.fair.pull(processor)
        if not queue.members:
            return None
        current = processor.unit
        stays = current is not None and self.fair.entities[current.index].queue is queue
        if stays and not core.slice_over:
            return current
        entity = queue.pick()
        entity.ran = 0
        return entity.unit

    def _takes(self, processor: Processor, unit: Unit, now: i64) -> bool:
        """A thread is left to its own core if that is idle and about to choose."""
        own = unit.last
        return self._may_run(unit, processor, now) and not (own.tickled and own.unit is None)

    def _weakest(self, unit: Unit, now: i64) -> Processor | None:
        """Its last core, if what runs there is of a lower class or can be pushed away; else the
        core with the worst rank."""
        weakest: Processor | None = None
        worst = unit.rank
        for processor in unit.allowed:
            current = processor.unit
            rank: i64 = _IDLE_RANK if current is None else current.rank
            if rank > unit.rank and self._may_run(unit, processor, now):
                if processor is unit.last and _gives_way(current, unit):
                    return processor
                if rank > worst:
                    weakest = processor
                    worst = rank
        return weakest

    # Limits.

    def _throttle_if_spent(self, unit: Unit, now: i64) -> bool:
        until: i64 = 0
        for quota in self.settings.quotas[unit.index]:
            quota.refill(now)
            if quota.left <= 0:
                until = quota.period_end
        if unit.budget and unit.remaining <= 0 and unit.ceiling == -NEVER:
            until = linux_deadline.next_period(unit)
            if until <= now:
                linux_deadline.replenish(unit, now)
                unit.rank = unit.deadline - NEVER
                return False
        if not until:
            return False
        self._dequeue(unit)
        unit.throttle(True, now)
        self._release_at(unit, until)
        return True

    def _throttle_spent_groups(self, processor: Processor, now: i64) -> None:
        """Threads that wait here stop too when a sibling has used up their quota."""
        members = self.fair.queues[processor.index].members
        index: i64 = 0
        while index < len(members):
            if not self._throttle_if_spent(members[index].unit, now):
                index += 1

    def _release_at(self, unit: Unit, when: i64) -> None:
        self.releases.set(self.release_timers[unit.index], when)
        self.alarm = self.releases.first.when

    def _may_run(self, unit: Unit, processor: Processor, now: i64) -> bool:
        """A FIFO or RR thread waits out the closure of its own core, as the kernel's does."""
        if not unit.may_run_on(processor):
            return False
        own, other = self.cores[unit.last.index], self.cores[processor.index]
        if other.holders:
            holder = other.holders[-1]
            if holder is unit:
                return True
            if (_DEADLINE_PRIORITY if unit.budget else unit.priority) <= holder.ceiling:
                return False
        if not unit.budget:
            return not (own.closed or other.closed)
        # The fair server is a deadline entity, which is due at the end of its period.
        serving = other.closed and self.settings.has_fair_server
        return not serving or unit.deadline <= other.period_end

    def _update_limit(self, processor: Processor, core: CoreState, now: i64) -> None:
        settings = self.settings
        if settings.rt_runtime == settings.rt_period:
            return
        if now >= core.period_end:
            periods = (now - core.period_end) // settings.rt_period + 1
            core.period_end += periods * settings.rt_period
            core.real_time_used -= periods * settings.rt_runtime  # an overrun carries
            if core.real_time_used < 0 or settings.has_fair_server:
                core.real_time_used = 0
        if settings.has_fair_server:
            core.closed = now >= self._server_start(processor, core, now)
        else:
            core.closed = core.real_time_used > settings.rt_runtime

    def _server_start(self, processor: Processor, core: CoreState, now: i64) -> i64:
        """The last moment at which waiting fair threads can get their share. Idle time counts."""
        settings = self.settings
        if (
            settings.rt_runtime == settings.rt_period
            or not self.fair.queues[processor.index].members
        ):
            return NEVER
        return now + settings.rt_runtime - core.real_time_used

    def _next_check(
        self, processor: Processor, core: CoreState, unit: Unit | None, now: i64
    ) -> i64:
        settings = self.settings
        if unit is None:  # an idle core has no tick
            return core.period_end if core.closed else NEVER
        until = now - now % settings.tick + settings.tick
        if now < core.period_end < until:
            until = core.period_end
        if settings.hrtick and unit.budget and now < now + unit.remaining < until:
            until = now + unit.remaining
        if settings.has_fair_server and not unit.weight:
            start = self._server_start(processor, core, now)
            if now < start < until:
                until = start
        return until
