"""A run queue, ordered by rank."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit


@final
class RunQueue:
    """Lowest `rank` first. Walk it from `head` by `behind`. A unit is in one queue at most."""

    def __init__(self) -> None:
        self.head: Unit | None = None
        self.size: i64 = 0

    def add(self, unit: Unit) -> None:
        """Behind the units of equal rank."""
        self._insert(unit, unit.rank)

    def add_ahead(self, unit: Unit) -> None:
        """Ahead of the units of equal rank."""
        self._insert(unit, unit.rank - 1)

    def _insert(self, unit: Unit, rank: i64) -> None:
        unit.queued = True
        self.size += 1
        ahead = self.head
        if ahead is None or ahead.rank > rank:
            unit.behind = ahead
            self.head = unit
            return
        behind = ahead.behind
        while behind is not None and behind.rank <= rank:
            ahead = behind
            behind = ahead.behind
        unit.behind = behind
        ahead.behind = unit

    def remove(self, unit: Unit) -> None:
        unit.queued = False
        self.size -= 1
        ahead = self.head
        if ahead is unit:
            self.head = unit.behind
            return
        while ahead is not None and ahead.behind is not unit:
            ahead = ahead.behind
        assert ahead is not None
        ahead.behind = unit.behind
