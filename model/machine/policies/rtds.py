"""Xen's RTDS: global EDF over deferrable servers, one for each vCPU."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Processor, Unit
from hyperlag.model.machine.policies.xen import XenPolicy, idle_processor, next_multiple
from hyperlag.model.machine.timers import NEVER


@final
class Server:
    """A vCPU's reservation. Its deadline and what is left of its budget are the unit's."""

    def __init__(self, unit: Unit) -> None:
        self.unit: Unit = unit
        # How many budgets it has spent in this period, under extratime.
        self.level: i64 = 0
        self.in_ready: ListNode = ListNode(self)
        self.in_refills: ListNode = ListNode(self)
        self.next_refilled: Server | None = None

    def outranks(self, other: Server) -> bool:
        if self.level != other.level:
            return self.level < other.level
        return self.unit.deadline < other.unit.deadline


@final
class ListNode:
    def __init__(self, server: Server) -> None:
        self.server: Server = server
        self.listed: bool = False
        self.ahead: ListNode | None = None
        self.behind: ListNode | None = None


@final
class ServerList:
    """A server joins ahead of the first that it outranks. The list is never sorted again."""

    def __init__(self) -> None:
        self.head: ListNode | None = None
        self.tail: ListNode | None = None
        # Cleared by whoever changes the rank of a member.
        self.in_order: bool = True

    def add(self, link: ListNode) -> None:
        server = link.server
        behind = self.head
        # While it is in order, the search can close in from both ends.
        ahead = self.tail if self.in_order else None
        while behind is not None and not server.outranks(behind.server):
            if ahead is not None:
                if not server.outranks(ahead.server):
                    behind = ahead.behind
                    break
                ahead = ahead.ahead
            behind = behind.behind
        ahead = self.tail if behind is None else behind.ahead
        link.listed = True
        self._join(ahead, link)
        self._join(link, behind)

    def remove(self, link: ListNode) -> None:
        link.listed = False
        self._join(link.ahead, link.behind)
        if self.head is None:
            self.in_order = True

    def _join(self, ahead: ListNode | None, behind: ListNode | None) -> None:
        if ahead is None:
            self.head = behind
        else:
            ahead.behind = behind
        if behind is None:
            self.tail = ahead
        else:
            behind.ahead = ahead


@final
class Rtds(XenPolicy):
    """Periods end at multiples of their length; blocking keeps both budget and deadline.

    A spent budget is noticed only in `choose`. So when one ends just as its period does, the refill
    comes first, as in Xen, where every turn starts a few microseconds late.
    """

    def __init__(self, timer_slop: i64) -> None:
        super().__init__(timer_slop)
        self.servers: list[Server] = []
        self.ready: ServerList = ServerList()
        # Every runnable server. Xen orders this list by rank, not by deadline, and watches only
        # its head: so one server's extratime can hold up the refill of another.
        self.refills: ServerList = ServerList()

    def start(self) -> None:
        self.servers = [Server(unit) for unit in self.units]

    def wake(self, unit: Unit, now: i64) -> None:
        server = self.servers[unit.index]
        if now >= unit.deadline:
            self._refill(server, now)
        self.refills.add(server.in_refills)
        self._set_alarm()
        if unit.processor is None:
            self._enqueue(server, now)

    def block(self, unit: Unit, now: i64) -> None:
        server = self.servers[unit.index]
        if server.in_ready.listed:
            self.ready.remove(server.in_ready)
        self.refills.remove(server.in_refills)
        self._set_alarm()

    def charge(self, unit: Unit, ran: i64, now: i64) -> None:
        unit.remaining -= ran

    def on_alarm(self, now: i64) -> None:
        server = self._refill_due(now)
        while server is not None:
            unit = server.unit
            head = self.ready.head
            if unit.throttled:
                unit.throttle(False, now)
                self._tickle_for(server)
            elif unit.processor is not None and head is not None and head.server.outranks(server):
                self._tickle_for(head.server)
            # A queued server that comes back from extratime tickles nobody.
            self.refills.add(server.in_refills)
            server = server.next_refilled
        self._set_alarm()

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        chosen = self._incumbent(processor)
        link = self.ready.head
        while link is not None and not link.server.unit.may_run_on(processor):
            link = link.behind
        if link is not None and (chosen is None or not chosen.outranks(link.server)):
            self.ready.remove(link)
            chosen = link.server
        if chosen is None:
            return None
        self.run_for(processor, chosen.unit.remaining, now)
        return chosen.unit

    def switched(self, processor: Processor, previous: Unit | None, now: i64) -> None:
        if previous is not None and previous.runnable:
            self._enqueue(self.servers[previous.index], now)

    def _incumbent(self, processor: Processor) -> Server | None:
        """The running server, if it may go on. An overrun is forgiven."""
        unit = processor.unit
        if unit is None:
            return None
        server = self.servers[unit.index]
        if unit.remaining <= 0:
            if not unit.extratime:
                return None
            server.level += 1
            unit.remaining = unit.budget
            self.refills.in_order = False
        return server if unit.runnable else None

    def _enqueue(self, server: Server, now: i64) -> None:
        """Even a server without budget tickles, and that call may swap two of equal rank."""
        if server.unit.remaining > 0:
            self.ready.add(server.in_ready)
            if server.unit.throttled:
                server.unit.throttle(False, now)
        else:
            server.unit.throttle(True, now)
        self._tickle_for(server)

    def _tickle_for(self, server: Server) -> None:
        """An idle core; else the one with the worst rank, if that is worse than the server's."""
        target = idle_processor(server.unit)
        if target is None:
            worst = server
            for processor in server.unit.allowed:
                unit = processor.unit
                if unit is not None and not processor.tickled:
                    rival = self.servers[unit.index]
                    if worst.outranks(rival):
                        worst = rival
                        target = processor
        if target is not None:
            self.tickle(target)

    def _refill_due(self, now: i64) -> Server | None:
        """Refill from the head until one is not due. Returns those, chained by `next_refilled`."""
        first: Server | None = None
        last: Server | None = None
        link = self.refills.head
        while link is not None and link.server.unit.deadline <= now:
            server = link.server
            self.refills.remove(link)
            if server.in_ready.listed:
                self.ready.remove(server.in_ready)
            self._refill(server, now)
            if server.unit.processor is None:
                self.ready.add(server.in_ready)
            server.next_refilled = None
            if last is None:
                first = server
            else:
                last.next_refilled = server
            last = server
            link = self.refills.head
        return first

    def _refill(self, server: Server, now: i64) -> None:
        unit = server.unit
        if unit.processor is not None:
            self.account(unit.processor, now)
        server.level = 0
        unit.remaining = unit.budget
        unit.deadline = next_multiple(unit.period, now)

    def _set_alarm(self) -> None:
        head = self.refills.head
        self.alarm = NEVER if head is None else head.server.unit.deadline
