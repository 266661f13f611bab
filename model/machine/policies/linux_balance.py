"""Linux's fair class across cores: placement, balancing, and the weights and quotas of cgroups."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import larger
from hyperlag.model.machine.policies.base import Processor, Unit
from hyperlag.model.machine.policies.linux_fair import (
    CompletelyFair,
    EligibleDeadline,
    Entity,
    FairQueue,
)

_LEAST_WEIGHT: Final = 2


@final
class Quota:
    """A cgroup's runtime, shared by its threads. An overrun is a debt on the next period."""

    def __init__(self, quota: i64, period: i64) -> None:
        self.quota: i64 = quota
        self.period: i64 = period
        self.left: i64 = quota
        self.period_end: i64 = period

    def refill(self, now: i64) -> None:
        if now >= self.period_end:
            periods = (now - self.period_end) // self.period + 1
            self.period_end += periods * self.period
            self.left = min(int(self.left) + int(periods) * int(self.quota), int(self.quota))


@final
class FairClass:
    def __init__(self, processors: list[Processor], units: list[Unit], eevdf: bool) -> None:
        scale = min(len(processors), 8).bit_length()
        self.processors: list[Processor] = processors
        self.entities: list[Entity] = [Entity(unit) for unit in units]
        self.groups: list[list[Entity]] = [[] for _ in units]  # the runnable members of each
        self.queues: list[FairQueue] = [
            EligibleDeadline(scale) if eevdf else CompletelyFair(scale) for _ in processors
        ]

    def load(self, processor: Processor) -> i64:
        """Runnable threads. One of a higher class counts double, as it shares nothing."""
        load: i64 = len(self.queues[processor.index].members)
        unit = processor.unit
        if unit is not None and unit.runnable and not unit.weight:
            load += 2
        return load

    def enqueue(self, unit: Unit) -> Processor:
        """On an idle core if there is one, its own for choice; else on its own."""
        entity = self.entities[unit.index]
        processor = self.processors[entity.home]
        if self.load(processor) and processor.unit is not unit:
            lightest = self._lightest(unit)
            if not self.load(lightest):
                processor = lightest
        if entity.queue is None:
            self.groups[unit.group].append(entity)
            self._divide_weight(unit)
        self._move(entity, processor)
        return processor

    def dequeue(self, unit: Unit) -> None:
        entity = self.entities[unit.index]
        queue = entity.queue
        if queue is not None:
            queue.remove(entity)
            self.groups[unit.group].remove(entity)
            self._divide_weight(unit)

    def _divide_weight(self, unit: Unit) -> None:
        """A group's weight is shared by those of its threads that are runnable."""
        members = self.groups[unit.group]
        for entity in members:
            weight = larger(unit.weight // len(members), _LEAST_WEIGHT)
            if entity.queue is not None:
                entity.queue.weight += weight - entity.weight
            entity.weight = weight

    def pull(self, processor: Processor) -> None:
        """A core that is about to idle takes a waiting thread from another."""
        for queue in self.queues:
            for entity in queue.members:
                if entity.unit.processor is None and entity.unit.may_run_on(processor):
                    self._move(entity, processor)
                    return

    def push(self, processor: Processor) -> Processor | None:
        """Hand one waiting thread to a core with clearly less to do, and return that core."""
        for entity in self.queues[processor.index].members:
            if entity.unit.processor is None:
                lightest = self._lightest(entity.unit)
                if self.load(lightest) + 2 <= self.load(processor):
                    self._move(entity, lightest)
                    return lightest
        return None

    def _lightest(self, unit: Unit) -> Processor:
        lightest = unit.allowed[0]
        for processor in unit.allowed:
            if self.load(processor) < self.load(lightest):
                lightest = processor
        return lightest

    def _move(self, entity: Entity, processor: Processor) -> None:
        if entity.queue is not None:
            entity.queue.remove(entity)
        queue = self.queues[processor.index]
        entity.virtual_time += queue.floor - self.queues[entity.home].floor
        entity.home = processor.index
        queue.add(entity)
