"""One core's queue of Linux's fair class: CFS, or EEVDF from Linux 6.6."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit

_NICE_0: Final = 1024


@final
class Entity:
    """Virtual times are unbounded integers, as a small weight multiplies time by up to 1024."""

    def __init__(self, unit: Unit) -> None:
        self.unit: Unit = unit
        self.weight: i64 = unit.weight  # its part of its group's
        self.queue: FairQueue | None = None  # while it is runnable and not throttled
        self.home: i64 = unit.last.index
        self.virtual_time: int = 0
        self.virtual_deadline: int = 0
        self.lag: int = 0
        self.ran: i64 = 0  # since it was picked

    def virtual(self, time: i64) -> int:
        return int(time) * _NICE_0 // int(self.weight)


class FairQueue:
    """`members` includes the running entity. `scale` grows the granularities with the cores."""

    def __init__(self, scale: i64) -> None:
        self.scale: i64 = scale
        self.members: list[Entity] = []
        self.weight: i64 = 0
        self.floor: int = 0  # follows the least virtual time, and never falls

    def place(self, entity: Entity) -> None:
        """Set the virtual time of an entity that is about to join."""
        raise NotImplementedError

    def pick(self) -> Entity:
        raise NotImplementedError

    def preempts(self, waker: Entity, running: Entity) -> bool:
        raise NotImplementedError

    def slice_is_over(self, running: Entity) -> bool:
        """Asked at each tick."""
        raise NotImplementedError

    def add(self, entity: Entity) -> None:
        self.place(entity)
        entity.queue = self
        self.members.append(entity)
        self.weight += entity.weight

    def remove(self, entity: Entity) -> None:
        entity.queue = None
        self.members.remove(entity)
        self.weight -= entity.weight

    def charge(self, entity: Entity, ran: i64) -> None:
        entity.ran += ran
        entity.virtual_time += entity.virtual(ran)
        least = self.least().virtual_time
        if least > self.floor:
            self.floor = least

    def least(self) -> Entity:
        least = self.members[0]
        for entity in self.members:
            if entity.virtual_time < least.virtual_time:
                least = entity
        return least


@final
class CompletelyFair(FairQueue):
    def place(self, entity: Entity) -> None:
        """A sleeper is credited with half the scheduling latency at most."""
        earliest = self.floor - int(3_000_000 * self.scale)
        if entity.virtual_time < earliest:
            entity.virtual_time = earliest

    def pick(self) -> Entity:
        return self.least()

    def preempts(self, waker: Entity, running: Entity) -> bool:
        return running.virtual_time - waker.virtual_time > waker.virtual(1_000_000 * self.scale)

    def slice_is_over(self, running: Entity) -> bool:
        threads: i64 = len(self.members)
        round_length = 750_000 * self.scale * (threads if threads > 8 else 8)
        return running.ran > round_length * running.weight // self.weight


@final
class EligibleDeadline(FairQueue):
    """Lag survives sleep, and a sleeper gets no bonus."""

    def place(self, entity: Entity) -> None:
        entity.virtual_time = self._average()
        if self.members:  # joining moves the average, so the lag is widened to survive that
            total = int(self.weight + entity.weight)
            entity.virtual_time -= entity.lag * total // int(self.weight)
        self._request_slice(entity)

    def remove(self, entity: Entity) -> None:
        limit = entity.virtual(2 * self._slice())
        entity.lag = max(-limit, min(self._average() - entity.virtual_time, limit))
        super().remove(entity)

    def pick(self) -> Entity:
        average = self._average()
        best = self.least()
        for entity in self.members:
            if entity.virtual_time <= average and entity.virtual_deadline < best.virtual_deadline:
                best = entity
        return best

    def preempts(self, waker: Entity, running: Entity) -> bool:
        unprotected = self.slice_is_over(running) or running.virtual_time > self._average()
        return unprotected and self.pick() is not running

    def slice_is_over(self, running: Entity) -> bool:
        if running.virtual_time < running.virtual_deadline:
            return False
        self._request_slice(running)
        return True

    def _slice(self) -> i64:
        return 700_000 * self.scale

    def _request_slice(self, entity: Entity) -> None:
        entity.virtual_deadline = entity.virtual_time + entity.virtual(self._slice())

    def _average(self) -> int:
        if not self.members:
            return self.floor
        total = 0
        for entity in self.members:
            total += (entity.virtual_time - self.floor) * int(entity.weight)
        return self.floor + total // int(self.weight)
