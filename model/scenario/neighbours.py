"""Who can press on whom through the shared cache and memory, and how hard at the most."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

from hyperlag.model.base.errors import abridged
from hyperlag.model.base.units import format_duration
from hyperlag.model.platform.costs import Costs
from hyperlag.model.platform.interference import (
    GUEST_COSTS,
    NO_LOAD,
    Effect,
    Pressure,
    TaskSlowdown,
    colouring_of,
)
from hyperlag.model.platform.profile import IDEAL, STAGES, UNNAMED, Colouring
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.workload import ResolvedTask, task_key

Kind = str | None
Mix = tuple[Kind, ...]
CoreSet = frozenset[int]

HOST_COSTS = ("idle_exit", *STAGES, "vcpu_switch", "scheduler_tick")
EXIT_COSTS = ("kernel_exit", "user_exit")
PRESSED_COSTS = (*HOST_COSTS, *GUEST_COSTS, *EXIT_COSTS)
"""The costs to which pressure adds a delay. Handlers, captures and copies slow down as work."""
_SHARED = ("host_isr", "before_entry", "vm_entry", "guest_handler", "guest_wakeup")
_PATHS = (("idle_exit", "host_scheduling", *_SHARED), ("vm_exit", "after_exit", *_SHARED))
"""To a halted guest, and to a running one."""
UNSLOWED, _UNDELAYED = Effect(1, 1), Effect(0, 0)


@dataclass(frozen=True)
class Exposure:
    """The time that one job or interrupt loses beside the most neighbours that can coincide."""

    subject: str
    typical: float
    worst: float
    assumptions: tuple[str, ...]
    extrapolations: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"interference with {self.subject}"


@dataclass(frozen=True, eq=False)
class Neighbours:
    scenario: Scenario
    costs: Costs
    vcpus: Mapping[str, tuple[ResolvedVcpu, ...]]
    tasks: Mapping[str, ResolvedTask]
    at_worst: bool = False
    """Whether a simulation takes each effect at its worst, rather than its typical value."""
    _known: dict[object, Effect] = field(default_factory=dict, init=False)
    _mixes: dict[object, Mix] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for name, task in self.tasks.items():
            if task.given.load is not None:
                where = f"{self.scenario.where}: {task_key(name)}.load"
                self.pressure.check_load(task.given.load, where)

    @cached_property
    def pressure(self) -> Pressure:
        return Pressure(self.costs)

    def __getstate__(self) -> dict[str, object]:
        """Without the cached functions, which do not pickle."""
        return {name: value for name, value in vars(self).items() if not callable(value)}

    @cached_property
    def work_effect(self) -> Callable[[Colouring | None, TaskSlowdown | None, Mix], Effect]:
        pressure = self.pressure
        return cache(lambda colouring, slowdown, mix: pressure.work(mix, colouring, slowdown))

    @cached_property
    def path_effect(self) -> Callable[[str, Colouring | None, Mix], Effect]:
        pressure = self.pressure
        return cache(lambda name, colouring, mix: pressure.path(name, mix, colouring))

    @cached_property
    def loads(self) -> dict[str, dict[str, Kind]]:
        """By VM, the tasks that can press on another core, with their kinds of load."""
        loads: dict[str, dict[str, Kind]] = {}
        if sum(map(len, self.vcpus.values())) > 1:
            for name, task in sorted(self.tasks.items()):
                if task.given.load != NO_LOAD:
                    loads.setdefault(task.vm, {})[name] = task.given.load
        return loads

    @cached_property
    def kinds(self) -> list[Kind]:
        return sorted({kind for own in self.loads.values() for kind in own.values()}, key=str)

    @cached_property
    def cores_of(self) -> dict[str, CoreSet]:
        return {
            vm: frozenset(core for vcpu in vcpus for core in vcpu.cores)
            for vm, vcpus in self.vcpus.items()
        }

    @cached_property
    def _vms_on(self) -> list[list[str]]:
        vms: list[list[str]] = [[] for _ in range(self.scenario.platform.cores)]
        for vm, cores in self.cores_of.items():
            for core in cores:
                vms[core].append(vm)
        return vms

    @cached_property
    def _is_immune(self) -> bool:
        stated = any(task.given.slowdown for task in self.tasks.values())
        return self.costs.profile in (IDEAL, UNNAMED) and not stated

    @cached_property
    def act(self) -> bool:
        """Whether interference can lengthen anything at all."""
        if self._is_immune:
            return False
        cores = frozenset(range(self.scenario.platform.cores))
        return (
            any(self.on_task(task).worst > 1 for task in self.tasks.values())
            or any(self.on_cost(name, cores).worst for name in PRESSED_COSTS)
            or any(self.on_work(cores, vm).worst > 1 for vm in (None, *self.vcpus))
        )

    def presses_on_itself(self, vm: str) -> bool:
        """The vCPUs of one VM share its colours, so these cannot keep them apart."""
        return vm in self.loads and self._spread[vm] > 1

    @cached_property
    def _spread(self) -> dict[str, int]:
        """By VM, how many of its tasks can run at once."""
        return {
            vm: min(
                len(self._vcpus_of(vm, (f"{vm}.{task}" for task in given.tasks))),
                len(given.tasks),
                len(self.cores_of[vm]),
            )
            for vm, given in self.scenario.vms.items()
        }

    def _vcpus_of(self, vm: str, tasks: Iterable[str]) -> set[int]:
        """Those on which any of these tasks may run."""
        affinities = {self.tasks[name].given.vcpus for name in tasks if name in self.tasks}
        return {vcpu for own in affinities for vcpu in own or range(len(self.vcpus[vm]))}

    def colouring(self, *vms: str | None) -> Colouring | None:
        """That which holds for all of these. None, or a thread of the host, has no colours."""
        given = self.scenario.vms
        guests = bool(vms) and all(
            vm in given and given[vm].coloured and not self.presses_on_itself(vm) for vm in vms
        )
        return colouring_of(guests, self.scenario.hypervisor.coloured)

    def colouring_on(self, core: int) -> Colouring | None:
        """For the host's work on this core."""
        return self.colouring(*(self._vms_on[core] or self.vcpus))

    def on_task(self, task: ResolvedTask, cores: CoreSet | None = None) -> Effect:
        """The factor on its work. A busy task has no response, so only a stated one counts."""
        if task.release == "busy" and task.given.slowdown is None:
            return UNSLOWED
        return self.on_work(cores or self.cores_of[task.vm], task.vm, task.given.slowdown, task)

    def on_work(
        self,
        cores: CoreSet,
        vm: str | None,
        slowdown: TaskSlowdown | None = None,
        task: ResolvedTask | None = None,
    ) -> Effect:
        """The factor on work done on one of these cores: that of `task`, or else a handler's."""
        if self._is_immune:
            return UNSLOWED
        key = cores, vm, slowdown, task and (task.given.load, task.given.vcpus)
        if key not in self._known:
            effect = partial(self.work_effect, self.colouring(vm), slowdown)
            self._known[key] = effect(self.heaviest(effect, cores, task))
        return self._known[key]

    def on_cost(self, name: str, cores: CoreSet) -> Effect:
        """The time added to one of the profile's costs, where it is paid on one of these cores."""
        if self._is_immune or name not in PRESSED_COSTS:
            return _UNDELAYED
        if (name, cores) not in self._known:
            unlike = {tuple(self._vms_on[core]): core for core in cores}
            colourings = {self.colouring_on(core) for core in unlike.values()}
            if name not in HOST_COSTS:
                colourings |= {self.colouring(vm) for vms in unlike for vm in vms}
            paths = (partial(self.path_effect, name, one) for one in sorted(colourings, key=str))
            effects = (path(self.heaviest(path, cores, None)) for path in paths)
            self._known[name, cores] = max(effects, key=lambda effect: effect.worst)
        return self._known[name, cores]

    def heaviest(
        self, effect: Callable[[Mix], Effect], cores: CoreSet, running: ResolvedTask | None
    ) -> Mix:
        """Neither the VMs' vCPUs nor the other cores can hold more than their heaviest loads."""

        def heaviness(kind: Kind) -> tuple[float, float]:
            found = effect((kind,) * (len(self._vms_on) - 1))
            return found.worst, found.typical

        kinds = sorted(self.kinds, key=heaviness, reverse=True)
        # Tasks of like VMs meet the same mix.
        own = running and (self._likeness.get(running.vm), running.given.load, running.given.vcpus)
        key = *kinds, cores, own
        if key not in self._mixes:
            self._mixes[key] = self._find_heaviest(kinds, cores, running)
        return self._mixes[key]

    @cached_property
    def _likeness(self) -> dict[str, Hashable]:
        def loaded(vm: str) -> Hashable:
            loads = self.loads.get(vm, {}).items()
            tasks = Counter((kind, self.tasks[name].given.vcpus) for name, kind in loads)
            return frozenset(tasks.items())

        return {vm: (cores, len(self.vcpus[vm]), loaded(vm)) for vm, cores in self.cores_of.items()}

    def _find_heaviest(
        self, kinds: list[Kind], cores: CoreSet, running: ResolvedTask | None
    ) -> Mix:
        by_vm: list[int] = []
        by_cores: dict[CoreSet, int] = {}
        for vm, loads in self.loads.items():
            if len(cores) == 1 and self.cores_of[vm] == cores:
                continue
            others = [name for name in loads if not running or name != running.name]
            usable = self._vcpus_of(vm, others)
            taken = running and running.vm == vm and self._vcpus_of(vm, [running.name]) <= usable
            ranks = sorted(kinds.index(loads[name]) for name in others)[: len(usable) - bool(taken)]
            by_vm += ranks
            if ranks:
                own = self.cores_of[vm]
                by_cores[own] = min(ranks[0], by_cores.get(own, ranks[0]))
        lightest_first = sorted(by_cores.items(), key=lambda item: -item[1])
        by_core = {core: rank for own, rank in lightest_first for core in own}
        if cores <= by_core.keys():  # it occupies one of them itself
            del by_core[max(cores, key=by_core.__getitem__)]
        ranks = list(map(max, sorted(by_vm), sorted(by_core.values())))
        return tuple(kinds[rank] for rank in ranks)

    def _of_task(self, task: ResolvedTask, jobs: int = 1) -> Exposure:
        effect, work = self.on_task(task), jobs * sum(cost.expectation for cost in task.work)
        typical, worst = work * (effect.typical - 1), work * (effect.worst - 1)
        return Exposure(task.name, typical, worst, effect.assumptions, effect.extrapolations)

    def _of_interrupts(self, vm: str) -> Exposure:
        paths = ([self.on_cost(name, self.cores_of[vm]) for name in path] for path in _PATHS)
        effects = max(paths, key=lambda path: sum(effect.worst for effect in path))
        return Exposure(
            f"the interrupts of {vm}",
            sum(effect.typical for effect in effects),
            sum(effect.worst for effect in effects),
            _distinct(effect.assumptions for effect in effects),
            _distinct(effect.extrapolations for effect in effects),
        )

    @cached_property
    def exposures(self) -> list[Exposure]:
        """Of every task with jobs, and of the interrupts of its VM and of each device's."""
        if not self.act:
            return []
        tasks = [task for _, task in sorted(self.tasks.items()) if task.release != "busy"]
        vms = {task.vm for task in tasks}
        vms |= {line.vm for line in self.scenario.interrupts.values() if line.vm}
        found = [*map(self._of_task, tasks), *map(self._of_interrupts, sorted(vms))]
        return [exposure for exposure in found if exposure.worst]

    @property
    def unknowns(self) -> list[str]:
        texts = _distinct(exposure.extrapolations for exposure in self.exposures)
        return [f"{text}; measure the board beside as many" for text in texts]

    @property
    def warnings(self) -> Iterator[str]:
        for vm, given in self.scenario.vms.items():
            if given.coloured and self.presses_on_itself(vm) and not self._is_immune:
                yield (
                    f"vms.{vm}: its own vCPUs share its colours, so it counts as uncoloured; set "
                    'load = "none" on its tasks if that is so, or move them to another VM'
                )

    @property
    def assumptions(self) -> list[str]:
        """One sentence for each thing that is not known, with the widest range that it leaves."""
        affected: dict[str, list[Exposure]] = {}
        for exposure in self.exposures:
            for text in exposure.assumptions:
                affected.setdefault(text, []).append(exposure)
        sentences = []
        for text, exposures in affected.items():
            widest = max(exposures, key=lambda exposure: exposure.worst)
            sentences.append(
                f"For {abridged([each.subject for each in exposures])}, {text}. Interference "
                f"adds typically {format_duration(widest.typical)} and at worst "
                f"{format_duration(widest.worst)}"
                + f" to {widest.subject}" * (len(exposures) > 1)
                + "."
            )
        return sentences

    def advice(self, names: Sequence[str]) -> str:
        """For tasks that interference may make late: the one unknown that leaves most open."""
        exposures = []
        for task in (self.tasks[name] for name in names if name in self.tasks):
            exposures.append(self._of_interrupts(task.vm))
            for other in self.tasks.values():
                if other.vm == task.vm and other.priority >= task.priority:
                    span, period = task.deadline, other.period
                    jobs = -(-span // period) if span and period else 1
                    exposures.append(self._of_task(other, jobs))
        unknown = [each for each in exposures if each.assumptions and each.worst > each.typical]
        if not unknown:
            return "leave more room, colour its VM and the hypervisor, or load fewer cores"
        widest = max(unknown, key=lambda exposure: exposure.worst - exposure.typical)
        # A task's own measurement says more than the board's curve, and that more than a label.
        own = [text for text in widest.assumptions if "slowdown" in text]
        return f"for {widest.subject}, {(own or widest.assumptions)[-1]}"


def _distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for group in groups for text in group))
