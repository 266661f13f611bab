"""Searching offsets for a worse response than the scenario's own give.

What it finds is a simulated maximum: the true worst case lies between that and the bound.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.profile import Profile, load_profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.simulation.run import simulate

MOST_TRIALS = 100_000
_PERIODS_PER_TRIAL = 8
_Offsets = dict[str, int]


@dataclass(frozen=True)
class WorstPhasing:
    own_ns: int | None
    """The longest response with the scenario's own offsets."""
    worst_ns: int | None
    settings: dict[str, str]
    """Changes that reproduce `worst_ns`, as for --set. Empty if no trial was worse."""


@dataclass(frozen=True)
class PhasingSearch:
    trials: int
    tasks: dict[str, WorstPhasing]
    label: str = "simulated"

    def to_json(self) -> dict[str, Any]:
        return dict(plain(self))


def _host_cycles(system: System) -> Iterator[tuple[int, int]]:
    """Instants at which supply can end or begin, each as (period, phase)."""
    for pool in system.pools:
        settings, end = pool.settings, 0
        if settings.scheduler == "arinc653":
            for slot in settings.slots:
                end += slot.length
                yield settings.major_frame or end, end
        elif settings.scheduler == "hellfire":
            yield settings.quantum * len(pool.vcpus), settings.quantum
        elif settings.scheduler == "credit":
            yield settings.timeslice, 0
    for vm in system.vms.values():
        if vm.budget and vm.period:
            yield from ((vm.period, phase) for phase in (0, vm.budget, vm.period - vm.budget))


def _movable(system: System, cycle: int) -> dict[str, int]:
    """The path of each offset, with how far it is worth moving."""
    spans = {}
    for name, task in system.tasks.items():
        if task.release in ("timer", "busy") or task.given.initial:
            spans[f"vms.{name.replace('.', '.tasks.')}.offset"] = max(task.period or 0, cycle)
    for name, line in system.lines.items():
        table = "cameras" if name in system.scenario.cameras else "interrupts"
        if line.period:
            spans[f"{table}.{name}.offset"] = max(line.period, cycle)
    return spans


class _Phasings:
    """Proposes offsets. Worst cases lie where releases meet each other, or the end of a supply."""

    def __init__(self, system: System) -> None:
        self.random = Random(system.scenario.seed)
        self.edges = list(_host_cycles(system))
        self.spans = _movable(system, max((period for period, _ in self.edges), default=0))
        self.longest = max(self.spans.values(), default=0)
        self.leads = [1]
        for task in system.tasks.values():
            self.leads += [section.at + 1 for section in task.given.sections]
            self.leads.append(sum(cost.maximum or 0 for cost in task.work))

    def _instant(self) -> int:
        if not self.edges:
            return self.longest
        period, phase = self.random.choice(self.edges)
        return math.ceil(self.longest / period) * period + phase

    def _near(self, instant: int) -> int:
        lead = self.random.choice([0, 0, -1, *self.random.choices(self.leads, k=2)])
        return max(0, instant - lead)

    def fresh(self, trial: int) -> _Offsets:
        instant, random = self._instant(), self.random
        if trial % 4 == 0:
            return dict.fromkeys(self.spans, instant)
        if trial % 4 == 1:
            return {path: random.randint(0, span) for path, span in self.spans.items()}
        early = random.random() / 2  # a rival that is already under way, or has spent its budget
        return {path: 0 if random.random() < early else self._near(instant) for path in self.spans}

    def nudged(self, offsets: _Offsets) -> _Offsets:
        random = self.random
        path = random.choice(list(offsets))
        if random.random() < 0.3:
            return offsets | {path: self._near(random.choice(list(offsets.values())))}
        step = round(random.choice([-1, 1]) * self.longest * 10 ** random.uniform(-4, -0.3))
        moved = offsets if random.random() < 0.3 else [path]
        return offsets | {each: max(0, offsets[each] + step) for each in moved}


def _maxima(scenario: Scenario, profile: Profile) -> dict[str, int | None]:
    tasks = simulate(scenario, profile=profile).tasks
    return {n: task.worst_job.response_ns if task.worst_job else None for n, task in tasks.items()}


def search_phasing(
    scenario: Scenario,
    *,
    trials: int = 200,
    profile: Profile | None = None,
    progress: Callable[[float], None] | None = None,
) -> PhasingSearch:
    """Simulate short runs with other offsets, and climb from each task's worst so far."""
    if not 1 <= trials <= MOST_TRIALS:
        raise InputError(f"{trials} trials are out of range; use 1 to {MOST_TRIALS:,}")
    profile = profile or load_profile(scenario.platform.profile)
    system = resolve(scenario, profile)
    phasings = _Phasings(system)
    own = _maxima(scenario, profile)
    names = [name for name, task in system.tasks.items() if task.release != "busy"]
    found = {name: WorstPhasing(own[name], own[name], {}) for name in names}
    if not (phasings.longest and names):
        return PhasingSearch(0, found)
    length = min(scenario.duration, _PERIODS_PER_TRIAL * phasings.longest)
    best: dict[str, tuple[int, _Offsets]] = {}
    for trial in range(trials):
        if best and trial >= trials // 3 and trial % 5:
            offsets = phasings.nudged(phasings.random.choice(list(best.values()))[1])
        else:
            offsets = phasings.fresh(trial)
        times = offsets | {"duration": max(offsets.values()) + length}
        settings = {path: write_duration(time) for path, time in times.items()}
        maxima = _maxima(scenario.with_settings(settings), profile)
        for name in names:
            response = maxima[name] or 0
            if response >= best.get(name, (0, {}))[0]:
                best[name] = response, offsets
            if response > (found[name].worst_ns or 0):
                found[name] = WorstPhasing(own[name], response, settings)
        if progress is not None:
            progress((trial + 1) / trials)
    return PhasingSearch(trials, found)
