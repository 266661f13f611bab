"""Typical interference in closed form, with each neighbour running independently of the others."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from hyperlag.model.analysis.topology import Topology
from hyperlag.model.platform.interference import Effect
from hyperlag.model.platform.profile import Colouring
from hyperlag.model.scenario.neighbours import PRESSED_COSTS, CoreSet, Mix
from hyperlag.model.scenario.workload import ResolvedTask


def _presence(pressing: float, places: int) -> tuple[float, float]:
    """The chance that none of a VM's vCPUs presses, and the mean number that do."""
    return ((1 - min(pressing / places, 1)) ** places, min(pressing, places)) if places else (1, 0)


class MeanPressure:
    def __init__(self, topology: Topology, running: Mapping[str, float]) -> None:
        """`running` is the share of time for which each task runs."""
        self.neighbours, self.running = topology.system.neighbours, running
        self.cores = topology.cores
        self.pressing = {
            vm: sum(running[name] for name in loads) for vm, loads in self.neighbours.loads.items()
        }
        self._delays: dict[tuple[Colouring | None, CoreSet, str], float] = {}
        self._beside: dict[CoreSet, dict[str, tuple[float, float]]] = {}

    def factor(self, task: ResolvedTask) -> float:
        """On its work."""
        neighbours, cores = self.neighbours, self.cores[task.vm]
        if neighbours.on_task(task, cores).worst == 1:
            return 1
        effect = partial(neighbours.work_effect, neighbours.colouring(task.vm), task.given.slowdown)
        # Time is spent in proportion to the speed, so it is speeds that are averaged.
        mixes = self._mixes(effect, cores, task)
        return 1 / sum(share / effect(mix).typical for share, mix in mixes)

    def delay(self, vm: str | None, cores: CoreSet, costs: Iterable[str]) -> float:
        """What is added to these costs of the profile."""
        return sum(self._delay(vm, cores, name) for name in costs if name in PRESSED_COSTS)

    def _delay(self, vm: str | None, cores: CoreSet, name: str) -> float:
        colouring = self.neighbours.colouring(vm)
        if (key := (colouring, cores, name)) not in self._delays:
            effect = partial(self.neighbours.path_effect, name, colouring)
            mixes = self._mixes(effect, cores, None)
            self._delays[key] = sum(part * effect(mix).typical for part, mix in mixes)
        return self._delays[key]

    def _mixes(
        self, effect: Callable[[Mix], Effect], cores: CoreSet, task: ResolvedTask | None
    ) -> list[tuple[float, Mix]]:
        """With their shares of time: no neighbour, and the two counts around the mean of the rest.

        That is exact for a curve that is straight, or flat from the first neighbour on.
        """
        if cores not in self._beside:
            self._beside[cores] = {
                vm: _presence(pressing, len(self.neighbours.vcpus[vm]))
                for vm, pressing in self.pressing.items()
                if not (len(cores) == 1 and self.neighbours.cores_of[vm] == cores)
            }
        beside = self._beside[cores]
        if task and task.vm in beside:
            own = self.running[task.name] * (task.name in self.neighbours.loads[task.vm])
            places = len(self.neighbours.vcpus[task.vm]) - 1
            beside = beside | {task.vm: _presence(self.pressing[task.vm] - own, places)}
        absences, counts = zip((1.0, 0.0), *beside.values(), strict=True)
        quiet, count = math.prod(absences), sum(counts)
        if quiet >= 1:
            return [(1, ())]
        heaviest = self.neighbours.heaviest(effect, cores, task)
        whole, part = divmod(count / (1 - quiet), 1)
        return [
            (quiet, ()),
            ((1 - quiet) * (1 - part), heaviest[: int(whole)]),
            ((1 - quiet) * part, heaviest[: int(whole) + 1]),
        ]
