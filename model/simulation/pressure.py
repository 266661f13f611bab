"""Tells a machine which tasks press on other cores, and what that does to each activity."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64

from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.machine import state
from hyperlag.model.machine.ledger import CAUSES
from hyperlag.model.machine.machine import Machine
from hyperlag.model.machine.pressure import (
    FULL_SPEED,
    WHOLE,
    WORST_SPREAD,
    Pace,
    PressureState,
    Sensitivity,
    TaskLoad,
)
from hyperlag.model.platform.interference import GUEST_COSTS, MEMORY, TaskSlowdown
from hyperlag.model.platform.profile import Colouring
from hyperlag.model.scenario.neighbours import EXIT_COSTS, HOST_COSTS, Kind, Mix
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import streams
from hyperlag.model.simulation.interrupts import LineWork
from hyperlag.model.simulation.stress import SHARE_OF_OVERHEADS

NO_VM = "(colouring or conditions)"
"""The source of what would be lost even if no task of the scenario pressed."""
_PROBE = TaskSlowdown(factor=2)


class PressureBuilder:
    """It serves every build of one system, so each pace is worked out once."""

    def __init__(self, system: System) -> None:
        self.system, self.neighbours = system, system.neighbours
        self.radix = system.scenario.platform.cores + 1
        self.sources = [NO_VM, *self.neighbours.loads]
        self.work = cache(self._work)
        self.path = cache(self._path)
        self.by_cause = cache(self._by_cause)
        self.weight = cache(self._weight)

    def install(
        self,
        machine: Machine,
        seed: int,
        guests: Mapping[str, state.GuestState],
        tasks: Mapping[str, state.TaskState],
        lines: Mapping[state.InterruptSourceState, LineWork],
    ) -> None:
        neighbours = self.neighbours
        machine.agenda.pressure = PressureState(len(machine.cores), self.sources)
        for core in machine.cores:
            core.sensitivities = self.by_cause(HOST_COSTS, neighbours.colouring_on(core.number))
            core.spreads = streams.mapped(seed, f"core {core.number}", "pressure", self._spreads)
            core.blame = self._accounts()
        for vm, guest in guests.items():
            guest.sensitivities = self.by_cause(GUEST_COSTS, neighbours.colouring(vm))
            for vcpu in guest.vcpus:
                vcpu.waits.blame = self._accounts()
        for name, task in tasks.items():
            self._add_task(name, task)
        for source, loads in enumerate(neighbours.loads.values(), 1):
            for name, kind in loads.items():
                key = self.radix ** neighbours.kinds.index(kind)
                tasks[name].load = TaskLoad(key, self.weight(kind), source)
        for line, work in lines.items():
            line.host_sensitivity = self.work(neighbours.colouring(work.vm), work.slowdown)
            line.handler_sensitivity = line.host_sensitivity if work.own_handler else None

    def _weight(self, kind: Kind) -> int:
        return max(1, round(100 * (self.neighbours.work_effect(None, _PROBE, (kind,)).typical - 1)))

    def _add_task(self, name: str, task: state.TaskState) -> None:
        resolved = self.system.tasks[name]
        given, colouring = resolved.given, self.neighbours.colouring(resolved.vm)
        if resolved.release != "busy" or given.slowdown:
            task.work.sensitivity = self.work(colouring, given.slowdown)
        counts = zip(EXIT_COSTS, (given.exits.kernel, given.exits.user), strict=True)
        task.exits.sensitivity = self.path(tuple(counts), colouring)
        task.waits_before.blame = self._accounts()
        task.outcomes.worst.waits.blame = self._accounts()

    def _accounts(self) -> vec[i64]:
        return vec[i64]([0] * len(self.sources))

    def _by_cause(
        self, names: Sequence[str], colouring: Colouring | None
    ) -> list[Sensitivity | None]:
        return [self.path(((c, 1),), colouring) if c in names else None for c in CAUSES]

    def _sensitivity(self, pace: Callable[[Mix], Pace]) -> Sensitivity:
        def find(key: int) -> Pace:
            mix: Mix = ()
            for kind in self.neighbours.kinds:
                key, count = divmod(key, self.radix)
                mix += (kind,) * count
            return pace(mix)

        return Sensitivity(find)

    def _work(self, colouring: Colouring | None, slowdown: TaskSlowdown | None) -> Sensitivity:
        def factor(mix: Mix) -> float:
            effect = self.neighbours.work_effect(colouring, slowdown, mix)
            return effect.worst if self.neighbours.at_worst else effect.typical

        def pace(mix: Mix) -> Pace:
            # Rounded up, so that no job takes longer than the factor allows.
            speed = math.ceil(FULL_SPEED / factor(mix))
            return Pace(speed, 0, 0, _share(factor(()) - 1, factor(mix) - 1))

        return self._sensitivity(pace)

    def _path(self, counts: Sequence[tuple[str, int]], colouring: Colouring | None) -> Sensitivity:
        return self._sensitivity(partial(self._delay, counts, colouring))

    def _delay(
        self, counts: Sequence[tuple[str, int]], colouring: Colouring | None, mix: Mix
    ) -> Pace:
        effect = self.neighbours.path_effect
        heaviest = tuple(kind or MEMORY for kind in mix) if self.neighbours.at_worst else mix
        alone, added = (
            sum(count * effect(name, colouring, each).typical for name, count in counts if count)
            for each in ((), heaviest)
        )
        most = sum(
            count * int(effect(name, colouring, mix).worst) for name, count in counts if count
        )
        times = min(round(added), LONGEST_TIME), min(most, LONGEST_TIME)
        return Pace(FULL_SPEED, *times, _share(alone, added))

    def _spreads(self, uniforms: Floats) -> Floats:
        spreads = WHOLE * self.neighbours.pressure.spread(uniforms)
        if self.neighbours.at_worst:
            return np.where(uniforms > 1 - SHARE_OF_OVERHEADS, WORST_SPREAD, spreads)
        return spreads


def _share(part: float, whole: float) -> int:
    return round(WHOLE * min(1, part / whole)) if whole else 0
