"""ARINC 653: a fixed time table, repeated every major frame."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Policy, Processor, Unit


@final
class Arinc653(Policy):
    """One vCPU owns each slot, on the core where it started. An unused slot is not lent.

    `slots` holds (unit index, length), with -1 for idle time, and fills the frame exactly.
    """

    def __init__(self, slots: list[tuple[int, int]]) -> None:
        super().__init__()
        self.slots: list[tuple[int, int]] = slots
        self.position: i64 = 0
        self.owner: Unit | None = None

    def start(self) -> None:
        for unit in self.units:
            unit.throttle(True, 0)
        if self.slots:
            self._open_slot(0)

    def wake(self, unit: Unit, now: i64) -> None:
        if unit is self.owner:
            self.tickle(unit.last)

    def on_alarm(self, now: i64) -> None:
        self._signal(True, now)
        self.position = (self.position + 1) % len(self.slots)
        self._open_slot(now)
        self._signal(False, now)

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        owner = self.owner
        return owner if owner is not None and owner.runnable and owner.last is processor else None

    def _open_slot(self, now: i64) -> None:
        index, length = self.slots[self.position]
        self.alarm = now + length
        self.owner = None
        if index >= 0:
            self.owner = self.units[index]
            self.owner.throttle(False, now)

    def _signal(self, closing: bool, now: i64) -> None:
        owner = self.owner
        if owner is not None:
            owner.throttle(closing, now)
            self.tick(owner.last)
            self.tickle(owner.last)
