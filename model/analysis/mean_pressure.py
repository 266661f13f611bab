"""Typical interference in closed form, with each neighbour running independently of the others."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from hyperlag.model.analysis.topology import Topology
from hyperlag.model.platform.interference import Effect
from hyperlag.model.scenario.neighbours import PRESSED_COSTS, CoreSet, Mix
from hyperlag.model.scenario.workload import ResolvedTask


class MeanPressure:
    def __init__(self, topology: Topology, running: Mapping[str, float]) -> None:
        """`running` is the share of time for which each task runs."""
        self.neighbours, self.running = topology.system.neighbours, running
        self.cores = topology.cores
        self.pressing = {
            vm: sum(running[name] for name in loads) for vm, loads in self.neighbours.loads.items()
        }
        self._delays: dict[tuple[str | None, CoreSet, str], float] = {}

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
        if (vm, cores, name) not in self._delays:
            effect = partial(self.neighbours.path_effect, name, self.neighbours.colouring(vm))
            mixes = self._mixes(effect, cores, None)
            self._delays[vm, cores, name] = sum(part * effect(mix).typical for part, mix in mixes)
        return self._delays[vm, cores, name]

    def _mixes(
        self, effect: Callable[[Mix], Effect], cores: CoreSet, task: ResolvedTask | None
    ) -> list[tuple[float, Mix]]:
        """With their shares of time: no neighbour, and the two counts around the mean of the rest.

        That is exact for a curve that is straight, or flat from the first neighbour on.
        """
        quiet, count = 1.0, 0.0
        for vm, pressing in self.pressing.items():
            places = len(self.neighbours.vcpus[vm])
            if task and task.vm == vm:
                places -= 1
                pressing -= self.running[task.name] * (task.name in self.neighbours.loads[vm])
            if places and not (len(cores) == 1 and self.neighbours.cores_of[vm] == cores):
                quiet *= (1 - min(pressing / places, 1)) ** places
                count += min(pressing, places)
        if quiet >= 1:
            return [(1, ())]
        heaviest = self.neighbours.heaviest(effect, cores, task)
        whole, part = divmod(count / (1 - quiet), 1)
        return [
            (quiet, ()),
            ((1 - quiet) * (1 - part), heaviest[: int(whole)]),
            ((1 - quiet) * part, heaviest[: int(whole) + 1]),
        ]
