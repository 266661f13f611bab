"""Xen's credit scheduler: a run queue for each core, with BOOST, UNDER and OVER priorities."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Processor, Unit
from hyperlag.model.machine.policies.queue import RunQueue
from hyperlag.model.machine.policies.xen import (
    XenPolicy,
    divide_up,
    idle_after,
    idle_processor,
    next_multiple,
)
from hyperlag.model.machine.timers import NEVER

# A unit's rank.
BOOST: Final[i64] = 0
UNDER: Final[i64] = 1
OVER: Final[i64] = 2
IDLE: Final[i64] = 3

_CREDIT: Final = 100_000  # nanoseconds of running that cost one credit


@final
class Domain:
    def __init__(self, weight: i64, cap: i64) -> None:
        self.weight: i64 = weight
        self.cap: i64 = cap
        self.active: list[CreditAccount] = []


@final
class CreditAccount:
    def __init__(self, unit: Unit, domain: Domain) -> None:
        self.unit: Unit = unit
        self.domain: Domain = domain
        self.credit: i64 = 0
        self.unbilled: i64 = 0
        self.active: bool = False
        self.over_cap: bool = False
        # For the scheduler: whose run queue it is in, and whether it must leave its core.
        self.home: i64 = 0
        self.evicted: bool = False
        self.hot_until: i64 = 0

    def burn(self, ran: i64) -> None:
        time = self.unbilled + ran
        self.credit -= time // _CREDIT
        self.unbilled = time % _CREDIT


@final
class Books:
    """Only active vCPUs earn. One becomes active when a tick finds it running."""

    def __init__(self, timeslice: i64) -> None:
        self.per_slice: i64 = timeslice // _CREDIT
        # The domains with an active vCPU, and the weight of all active vCPUs.
        self.domains: list[Domain] = []
        self.weight: i64 = 0
        self.debt: i64 = 0
        # After `settle`: the accounts that have gone over their cap, or come back under it.
        self.crossed_cap: list[CreditAccount] = []

    def activate(self, account: CreditAccount) -> None:
        domain = account.domain
        if not domain.active:
            self.domains.insert(0, domain)
        domain.active.insert(0, account)
        account.active = True
        self.weight += domain.weight

    def settle(self, processors: i64) -> None:
        """Share out one period's credit by weight. What a domain cannot use goes to later ones."""
        weight = unvisited = self.weight
        total = self.per_slice * processors + self.debt
        balance: i64 = 0
        one_wanted_more = False
        position: i64 = 0
        while position < len(self.domains):
            domain = self.domains[position]
            count: i64 = len(domain.active)
            own_weight = domain.weight * count
            unvisited -= own_weight
            peak = count * self.per_slice + divide_up(self.debt * own_weight, weight)
            cap = divide_up(domain.cap * self.per_slice, 100)
            if cap and cap < peak:
                peak = cap
            share = divide_up(total * own_weight, weight)
            if share < peak:
                one_wanted_more = True
            elif unvisited:
                total += divide_up((share - peak) * weight, unvisited)
            earned = divide_up(share if share < peak else peak, count)
            balance += self._pay(domain, earned, divide_up(cap, count))
            if not domain.active:
                self.domains.pop(position)
                continue
            if share >= peak and one_wanted_more:  # next time its surplus reaches the others
                self.domains.insert(0, self.domains.pop(position))
            position += 1
        self.debt = -balance if balance < 0 else 0

    def _pay(self, domain: Domain, earned: i64, cap: i64) -> i64:
        """Pay each active vCPU and set its priority. Returns the sum of their credits."""
        balance: i64 = 0
        position: i64 = 0
        while position < len(domain.active):
            account = domain.active[position]
            credit = account.credit + earned
            account.unit.rank = OVER if credit < 0 else UNDER
            over_cap = credit < 0 and (account.over_cap or (cap > 0 and credit < -cap))
            if over_cap != account.over_cap:
                account.over_cap = over_cap
                self.crossed_cap.append(account)
            if credit > self.per_slice:
                credit //= 2
                account.active = False
                domain.active.pop(position)
                self.weight -= domain.weight
            else:
                position += 1
            account.credit = credit if credit > -self.per_slice else -self.per_slice
            balance += account.credit
        return balance


_TICKS_PER_SLICE: Final = 3
_MICROSECOND: Final = 1000
_MILLISECOND: Final = 1_000_000


@final
class LocalQueue:
    def __init__(self) -> None:
        self.waiting: RunQueue = RunQueue()
        # Accounting changes priorities in place; the next tick puts the queue in order.
        self.sorted_after: i64 = 0
        # The idle core that this one last tickled.
        self.tickled_last: i64 = 0


@final
class Credit(XenPolicy):
    """Ticks fall on multiples of their period, ahead of any wake-up or slice's end at that instant.

    Xen's accounting timer has a phase of its own, so it practically never meets the end of a slice
    that began on the grid. Here it rings half a tick before each multiple of the time slice.
    """

    def __init__(
        self, timeslice: i64, ratelimit: i64, migration_delay: i64, timer_slop: i64
    ) -> None:
        super().__init__(timer_slop)
        self.timeslice: i64 = timeslice
        self.ratelimit: i64 = ratelimit
        self.migration_delay: i64 = migration_delay
        self.tick_period: i64 = timeslice
        if timeslice >= _TICKS_PER_SLICE * _MILLISECOND:
            self.tick_period = timeslice // _MICROSECOND // _TICKS_PER_SLICE * _MICROSECOND
        self.books: Books = Books(timeslice)
        self.accounts: list[CreditAccount] = []
        self.queues: list[LocalQueue] = []
        self.next_tick: i64 = NEVER
        self.next_accounting: i64 = NEVER
        self.accountings: i64 = 0
        # Queued units that are not pinned: without any, there is nothing to steal.
        self.movable: i64 = 0
        self.robbed_last: i64 = 0

    def start(self) -> None:
        domains = {int(unit.group): Domain(unit.weight, unit.cap) for unit in self.units}
        self.accounts = [CreditAccount(unit, domains[int(unit.group)]) for unit in self.units]
        self.queues = [LocalQueue() for _ in self.processors]
        created: dict[int, int] = {}
        for unit in self.units:
            unit.rank = UNDER
            # Xen starts every domain on the first core, and its further vCPUs on the next ones.
            number = created.get(int(unit.group), 0)
            created[int(unit.group)] = number + 1
            unit.last = unit.allowed[number % len(unit.allowed)]

    def wake(self, unit: Unit, now: i64) -> None:
        if unit.processor is not None or unit.throttled:
            return
        if unit.rank == UNDER:
            unit.rank = BOOST
        self._offer(unit, unit.last, now)

    def block(self, unit: Unit, now: i64) -> None:
        if unit.queued:
            self._dequeue(unit)

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        self.accounts[unit.index].burn(ran)

    def on_alarm(self, now: i64) -> None:
        if self.next_tick <= now:
            self.next_tick = NEVER
            for processor in self.processors:
                if processor.unit is not None:
                    self.next_tick = now + self.tick_period
                    self._on_tick(processor, processor.unit, now)
        if self.next_accounting <= now:
            self._on_accounting(now)
        self.next_accounting = NEVER
        if self.books.weight or self.books.debt:  # else it would have nothing to do
            lead = self.tick_period // 2
            self.next_accounting = next_multiple(self.timeslice, now + lead) - lead
        self._set_alarm()

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        current = processor.unit
        if current is not None and self._may_stay(current):
            protected = processor.since + self.ratelimit - now
            if protected > 0:
                self.take_turn(processor, protected, now)
                return current
            self._enqueue(current, processor)
        chosen = self.queues[processor.index].waiting.head
        rank: i64 = IDLE if chosen is None else chosen.rank
        if rank >= OVER and self.movable:
            stolen = self._steal(processor, rank, now)
            if stolen is not None:
                chosen = stolen
        if chosen is not None:
            self._dequeue(chosen)
            self.take_turn(processor, self.timeslice, now)
        return chosen

    def switched(self, processor: Processor, previous: Unit | None, now: i64) -> None:
        if self.next_tick == NEVER and processor.unit is not None:
            self.next_tick = next_multiple(self.tick_period, now)
            self._set_alarm()
        if previous is None:
            return
        account = self.accounts[previous.index]
        account.hot_until = now + self.migration_delay
        if account.evicted:
            account.evicted = False
            if self._may_stay(previous):
                target = idle_processor(previous)
                self._offer(previous, processor if target is None else target, now)

    def _may_stay(self, unit: Unit) -> bool:
        return unit.runnable and not unit.throttled and not self.accounts[unit.index].evicted

    def _offer(self, unit: Unit, home: Processor, now: i64) -> None:
        """Queue it. An idle core will steal it; only if there is none may it preempt.

        Since Xen 4.13, whoever it preempts stays queued there even if it could use an idle core.
        """
        self._enqueue(unit, home)
        current = home.unit
        # Wakers of one instant all count on their idle core; but domains boot one after another.
        if current is None and (now > 0 or not home.tickled):
            self.tickle(home)
            return
        queue = self.queues[home.index]
        idle = idle_after(unit, queue.tickled_last)
        if idle is not None:
            queue.tickled_last = idle.index
            self.tickle(idle)
        elif current is not None and unit.rank < current.rank:
            self.tickle(home)

    def _steal(self, thief: Processor, rank: i64, now: i64) -> Unit | None:
        """The first unit of a better rank that waits at a peer, looking on from the last robbed."""
        count: i64 = len(self.processors)
        index = self.robbed_last
        for _ in range(count):
            index = (index + 1) % count
            waiting = self.queues[index].waiting
            unit = waiting.head
            if unit is None or index == thief.index:
                continue
            running = self.processors[index].unit
            if waiting.size == 1 and (running is None or not self._may_stay(running)):
                continue  # the peer is about to run it
            while unit is not None and unit.rank < rank:
                if unit.may_run_on(thief) and now >= self.accounts[unit.index].hot_until:
                    self.robbed_last = index
                    return unit
                unit = unit.behind
        return None

    def _on_tick(self, processor: Processor, unit: Unit, now: i64) -> None:
        """A tick ends a boost, but preempts nobody."""
        self.tick(processor)
        self.account(processor, now)
        if unit.rank == BOOST:
            unit.rank = UNDER
        account = self.accounts[unit.index]
        queue = self.queues[processor.index]
        if not account.active:
            self.books.activate(account)
        elif queue.waiting.size and unit.runnable and idle_processor(unit) is not None:
            account.evicted = True
            self.tickle(processor)
        if queue.sorted_after != self.accountings:
            queue.sorted_after = self.accountings
            _move_over_to_back(queue.waiting)

    def _on_accounting(self, now: i64) -> None:
        """Only parking and unparking reschedule; a unit that turns OVER finishes its slice."""
        self.books.settle(len(self.processors))
        self.accountings += 1
        crossed = self.books.crossed_cap
        for account in crossed:
            unit = account.unit
            unit.throttle(account.over_cap, now)
            if unit.processor is not None:
                self.tickle(unit.processor)
            elif unit.queued:
                self._dequeue(unit)
            elif unit.runnable:
                self._offer(unit, unit.last, now)
        crossed.clear()

    def _enqueue(self, unit: Unit, home: Processor) -> None:
        self.accounts[unit.index].home = home.index
        self.queues[home.index].waiting.add(unit)
        if len(unit.allowed) > 1:
            self.movable += 1

    def _dequeue(self, unit: Unit) -> None:
        self.queues[self.accounts[unit.index].home].waiting.remove(unit)
        if len(unit.allowed) > 1:
            self.movable -= 1

    def _set_alarm(self) -> None:
        tick = self.next_tick
        self.alarm = tick if tick < self.next_accounting else self.next_accounting


def _move_over_to_back(queue: RunQueue) -> None:
    """BOOST and UNDER keep their order, and so do the OVER units behind them."""
    unit = queue.head
    last_ahead: Unit | None = None
    last_over: Unit | None = None
    while unit is not None:
        following = unit.behind
        if unit.rank == OVER:
            last_over = unit
        else:
            if last_over is not None:
                last_over.behind = following
                if last_ahead is None:
                    unit.behind = queue.head
                    queue.head = unit
                else:
                    unit.behind = last_ahead.behind
                    last_ahead.behind = unit
            last_ahead = unit
        unit = following
