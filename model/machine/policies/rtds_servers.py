"""RTDS's deferrable servers, and the lists in which they wait."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit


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
