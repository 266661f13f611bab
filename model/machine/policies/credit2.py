"""Xen's credit2: one run queue, most credit first. Credit is time, and burns by weight."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import larger, smaller
from hyperlag.model.machine.policies.base import Processor, Unit
from hyperlag.model.machine.policies.queue import RunQueue
from hyperlag.model.machine.policies.xen import XenPolicy, divide_up, idle_processor, next_multiple
from hyperlag.model.machine.timers import NEVER

_GRANT: Final = 10_000_000  # the first credit, and what a reset adds
_FLOOR: Final = -10_000_000
_CEILING: Final = 10_500_000
_SHORTEST_TURN: Final = 500_000
_LONGEST_TURN: Final = 10_000_000
_MIGRATION_RESISTANCE: Final = 500_000
_MIGRATION_BONUS: Final = 50_000
_RATELIMIT_TOLERANCE: Final = 50_000


@final
class Cap:
    """A domain's budget. Its vCPUs draw from it, and hold what they drew in `remaining`."""

    def __init__(self, per_period: i64, vcpus: i64) -> None:
        self.per_period: i64 = per_period
        self.left: i64 = per_period
        quota = per_period // vcpus
        self.quota: i64 = larger(quota, _SHORTEST_TURN)
        self.parked: list[Unit] = []


@final
class Credit2Account:
    def __init__(self, unit: Unit) -> None:
        self.unit: Unit = unit
        self.credit: i64 = _GRANT
        self.unbilled: i64 = 0
        self.cap: Cap | None = None


@final
class Credit2(XenPolicy):
    """A queued unit's `rank` is minus its credit, and `planned` is the core tickled for it."""

    def __init__(self, ratelimit: i64, cap_period: i64, timer_slop: i64) -> None:
        super().__init__(timer_slop)
        self.ratelimit: i64 = ratelimit
        self.cap_period: i64 = cap_period
        self.waiting: RunQueue = RunQueue()
        self.accounts: list[Credit2Account] = []
        self.caps: list[Cap] = []
        self.heaviest: i64 = 1
        # At this instant a core fell idle while units were queued.
        self.left_waiting: bool = False

    def start(self) -> None:
        domains: dict[int, list[Credit2Account]] = {}
        for unit in self.units:
            self.accounts.append(Credit2Account(unit))
            if unit.weight > self.heaviest:
                self.heaviest = unit.weight
            if unit.cap:
                domains.setdefault(int(unit.group), []).append(self.accounts[-1])
        for members in domains.values():
            cap = Cap(self.cap_period * members[0].unit.cap // 100, len(members))
            self.caps.append(cap)
            for account in members:
                account.cap = cap

    def wake(self, unit: Unit, now: i64) -> None:
        if unit.processor is None and not unit.throttled:
            self._enqueue(unit, now)

    def block(self, unit: Unit, now: i64) -> None:
        if unit.queued:
            self.waiting.remove(unit)

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        account = self.accounts[unit.index]
        unit.remaining -= ran
        if ran > 2 * (_CEILING - _FLOOR):  # it reaches the floor; the product could overflow
            ran = 2 * (_CEILING - _FLOOR)
        if unit.weight != self.heaviest:
            weighted = ran * self.heaviest + account.unbilled
            ran = weighted // unit.weight
            account.unbilled = weighted % unit.weight
        account.credit = larger(account.credit - ran, _FLOOR)

    def on_alarm(self, now: i64) -> None:
        for cap in self.caps:
            cap.left = cap.per_period if cap.left >= 0 else cap.left + cap.per_period
            self._unpark(cap, now)
            if cap.left < cap.per_period:
                self._await_refill(now)

    def plan(self, now: i64) -> None:
        """A core that left a unit to another, which then chose otherwise, gets a second look.

        That takes two cores deciding at the very same time: common with round numbers, not in Xen.
        """
        if self.left_waiting and not self.attention.raised:
            self.left_waiting = False
            unit = self.waiting.head
            while unit is not None:
                if unit.planned is not None:
                    self._tickle_for(unit, idle_processor(unit))
                unit = unit.behind

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        current = processor.unit
        if current is not None and not (current.runnable and self._has_budget(current, now)):
            current = None
        protected = processor.since + self.ratelimit - now
        chosen = current
        if current is None or protected <= 0:
            chosen = self._challenge(processor, current, now)
        if chosen is None:
            self.left_waiting = self.waiting.head is not None
            return None
        account = self.accounts[chosen.index]
        head = self.waiting.head
        if account.credit <= 0 and (head is None or head.rank >= 0):
            self._reset(2 * _GRANT if account.credit == _FLOOR else _GRANT, now)
        if chosen.last is not processor:
            account.credit += _MIGRATION_BONUS
        turn = self._turn(account, protected if chosen is current else self.ratelimit)
        self.take_turn(processor, turn, now)
        return chosen

    def switched(self, processor: Processor, previous: Unit | None, now: i64) -> None:
        """Only now is the displaced unit queued, so the new turn's length took no account of it."""
        if previous is None:
            return
        wants_more = previous.runnable and not previous.throttled
        cap = self.accounts[previous.index].cap
        if cap is not None:
            self._hand_back(previous, cap, now)
            self._unpark(cap, now)
        if wants_more:
            self._enqueue(previous, now)

    def _challenge(self, processor: Processor, current: Unit | None, now: i64) -> Unit | None:
        """Take the first queued unit that beats the current one and can run here.

        A real timer fires a little late. So a turn that was timed to end where two credits meet
        loses the tie, while two units that both ran out of credit overshot alike.
        """
        to_beat = -NEVER
        if current is not None:
            to_beat = self.accounts[current.index].credit
            if to_beat > 0 and now > processor.since:
                to_beat -= 1
        unit = self.waiting.head
        while unit is not None and -unit.rank > to_beat:
            following = unit.behind
            meant_for = unit.planned
            if (
                unit.may_run_on(processor)
                and (meant_for is None or meant_for is processor or not meant_for.tickled)
                and (unit.last is processor or -unit.rank > to_beat + _MIGRATION_RESISTANCE)
            ):
                self.waiting.remove(unit)
                if self._has_budget(unit, now):
                    return unit
            unit = following
        return current

    def _turn(self, account: Credit2Account, protected: i64) -> i64:
        """Until its credit meets that of the queue's head, or runs out."""
        unit = account.unit
        lead = account.credit
        head = self.waiting.head
        if head is not None and head.rank < 0:
            lead += head.rank
        turn: i64 = divide_up(larger(lead, 0) * unit.weight, self.heaviest)
        if account.cap is not None and unit.remaining < turn:
            turn = unit.remaining
        shortest = larger(protected, _SHORTEST_TURN)
        if turn < shortest:
            return shortest
        return smaller(turn, _LONGEST_TURN)

    def _reset(self, grant: i64, now: i64) -> None:
        for account in self.accounts:
            unit = account.unit
            if unit.processor is not None:
                self.account(unit.processor, now)
            credit = account.credit + grant
            account.credit = smaller(credit, _CEILING)
            unit.rank = -account.credit

    def _enqueue(self, unit: Unit, now: i64) -> None:
        unit.rank = -self.accounts[unit.index].credit
        self.waiting.add(unit)
        target = idle_processor(unit)
        self._tickle_for(unit, self._weakest(unit, now) if target is None else target)

    def _tickle_for(self, unit: Unit, target: Processor | None) -> None:
        unit.planned = target
        if target is not None:
            self.tickle(target)

    def _weakest(self, unit: Unit, now: i64) -> Processor | None:
        """The core to preempt. If rate limits protect them all, Xen does not try again later."""
        if self._lead(unit, unit.last, now) > 0:
            return unit.last
        weakest: Processor | None = None
        best: i64 = _MIGRATION_RESISTANCE
        for processor in unit.allowed:
            lead = self._lead(unit, processor, now)
            if lead > best:
                weakest = processor
                best = lead
        return weakest

    def _lead(self, unit: Unit, processor: Processor, now: i64) -> i64:
        """Its credit over that of the unit running there; 0 if that one cannot be challenged."""
        rival = processor.unit
        if rival is None or processor.tickled:
            return 0
        if now - processor.since <= self.ratelimit - _RATELIMIT_TOLERANCE:
            return 0
        self.account(processor, now)
        return -unit.rank - self.accounts[rival.index].credit

    def _has_budget(self, unit: Unit, now: i64) -> bool:
        """Draw on its cap if need be, and park it if that is spent."""
        cap = self.accounts[unit.index].cap
        if cap is None or unit.remaining > 0:
            return True
        self._hand_back(unit, cap, now)
        if cap.left <= 0:
            unit.throttle(True, now)
            cap.parked.append(unit)
            return False
        unit.remaining = cap.quota if cap.quota < cap.left else cap.left
        cap.left -= unit.remaining
        return True

    def _hand_back(self, unit: Unit, cap: Cap, now: i64) -> None:
        """An overrun becomes the domain's debt."""
        cap.left += unit.remaining
        unit.remaining = 0
        self._await_refill(now)

    def _unpark(self, cap: Cap, now: i64) -> None:
        while cap.left > 0 and cap.parked:
            unit = cap.parked.pop()
            unit.throttle(False, now)
            if unit.runnable:
                self._enqueue(unit, now)

    def _await_refill(self, now: i64) -> None:
        if self.alarm == NEVER:
            self.alarm = next_multiple(self.cap_period, now)
