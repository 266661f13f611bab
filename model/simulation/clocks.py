"""What recurs in a system, and how much of its timing the scenario states.

Time 0 is the start of the host's own cycles: its slots, budget periods and ticks. So a stated
offset pins a source against those and against every other stated source, and against nothing else.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hyperlag.model.base.description import Description
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.system import ResolvedInterrupt, System
from hyperlag.model.scenario.workload import ResolvedTask, task_key


@dataclass(frozen=True)
class Clock:
    """A timer, a periodic device, a guest's tick, or the start of a task that has no period."""

    key: str
    """The path of its offset, as for --set."""
    period: int | None
    offset: int
    """As stated, or else as in the aligned phasing."""
    stated: bool
    cores: frozenset[int]
    steady: bool = True
    """False if its gaps vary, so that it keeps no phase."""
    is_tick: bool = False


@dataclass(frozen=True)
class HostCycle:
    period: int
    edges: tuple[int, ...]
    """The phases at which a vCPU's supply can end or begin."""
    cores: frozenset[int]


@dataclass(frozen=True)
class Timing:
    clocks: tuple[Clock, ...]
    cycles: tuple[HostCycle, ...]
    unknown: tuple[Clock, ...]
    """The clocks whose offsets are left out, and can matter."""
    hyperperiod: int
    """How long the clocks of known phase, where they share cores, take to repeat together."""
    longest: int
    """The longest period or deadline of a task, a chain, a device or a supply, or the longest
    window of jobs."""
    start: int
    """The latest stated offset."""

    @property
    def drawn(self) -> tuple[Clock, ...]:
        """Work without a period starts at 0, except in a search: it has no phase to keep."""
        periodic = tuple(clock for clock in self.unknown if clock.period)
        return periodic if any(not clock.is_tick for clock in periodic) else ()


def _cores(system: System, vm: str | None) -> frozenset[int]:
    return frozenset(core for vcpu in (system.vcpus[vm] if vm else ()) for core in vcpu.cores)


def _reach(system: System, line: ResolvedInterrupt) -> frozenset[int]:
    landing = () if line.core is None else (line.core,)
    return _cores(system, line.vm).union(_cores(system, line.given.via), landing)


def _states(given: Description, key: str = "offset") -> bool:
    return key in given.model_fields_set


def device_key(system: System, name: str) -> str:
    return f"{'cameras' if name in system.scenario.cameras else 'interrupts'}.{name}"


def offset_key(system: System, task: ResolvedTask) -> str:
    """The path of the offset that moves the task's releases, unless another task makes them."""
    if task.releaser and task.release != "task":
        return f"{device_key(system, task.releaser)}.offset"
    return f"{task_key(task.name)}.offset"


def awaited_roots(system: System) -> set[str]:
    """The paths of the offsets that move the inputs of a task which waits for several."""
    tasks = system.tasks
    joins = [name for name, task in tasks.items() if len(task.senders) > 1]
    return {offset_key(system, tasks[name]) for name in system.before(joins)}


def _clocks(system: System) -> Iterator[Clock]:
    cores = {vm: _cores(system, vm) for vm in system.vms}
    for name, task in system.tasks.items():
        given = task.given
        if task.release in ("timer", "busy") or given.initial:
            key, extra = f"{task_key(name)}.offset", given.extra_gap
            steady = given.sleep is None and (extra is None or extra.is_constant)
            yield Clock(key, task.mean_gap, given.offset, _states(given), cores[task.vm], steady)
    for name, line in system.lines.items():
        device = line.given
        if not isinstance(device, Interrupt) or device.arrival == "periodic":
            key = f"{device_key(system, name)}.offset"
            yield Clock(key, line.period, device.offset, _states(device), _reach(system, line))
    for name, vm in system.vms.items():
        if vm.tick:
            stated = vm.tick_offset is not None
            first = vm.tick if vm.tick_offset is None else vm.tick_offset
            yield Clock(
                f"vms.{name}.tick_offset", vm.tick, first, stated, cores[name], is_tick=True
            )


def _host_cycles(system: System) -> Iterator[HostCycle]:
    for pool in system.pools:
        if cycle := pool.scheduler.cycle(pool):
            yield HostCycle(*cycle, frozenset(pool.cores))
    for name, vm in system.vms.items():
        if vm.budget and vm.period:
            yield HostCycle(vm.period, (0, vm.budget, vm.period - vm.budget), _cores(system, name))
        if cycle := system.guest_scheduler(name).cycle(system.pool_of(name)):
            yield HostCycle(*cycle, _cores(system, name))
        if vm.cpus or vm.cpus_per_vcpu:
            yield HostCycle(vm.quota_period, (0,), _cores(system, name))


def _islands(system: System, reaches: Iterable[frozenset[int]]) -> dict[int, frozenset[int]]:
    """For each core, all the cores whose work can delay its own or its data, however indirectly."""
    messages = (
        _cores(system, task.vm) | _cores(system, system.tasks[successor].vm)
        for task in system.tasks.values()
        for successor in task.successors
    )
    devices = (_reach(system, line) for line in system.lines.values())
    islands: dict[int, frozenset[int]] = {}
    chains = (
        frozenset().union(*(_cores(system, system.tasks[name].vm) for name in chain.tasks))
        for chain in system.scenario.chains.values()
    )
    for cores in {*reaches, *messages, *devices, *chains}:
        joined = cores.union(*{islands[core] for core in cores if core in islands})
        islands |= dict.fromkeys(joined, joined)
    return islands


def _required_spans(system: System) -> Iterator[int | None]:
    for requirement in system.requirements:
        if requirement.window and (period := system.tasks[requirement.name].period):
            yield period * requirement.window.in_any
        elif requirement.kind not in ("age", "reaction"):
            yield requirement.time_ns
    for chain in system.scenario.chains.values():
        if chain.shares_data:
            tasks = [system.tasks[name] for name in chain.tasks]
            yield sum(filter(None, (time for t in tasks for time in (t.period, t.deadline))))


def timing_of(system: System) -> Timing:
    """Nothing here depends on the order of the file's entries."""
    clocks = sorted(_clocks(system), key=lambda clock: clock.key)
    cycles = sorted(set(_host_cycles(system)), key=lambda cycle: (cycle.period, cycle.edges))
    everything: list[Clock | HostCycle] = [*clocks, *cycles]
    islands = _islands(system, (each.cores for each in everything))
    groups: dict[frozenset[int], list[Clock | HostCycle]] = {}
    for each in everything:
        groups.setdefault(islands[min(each.cores)], []).append(each)

    # A clock alone on its cores has nothing to be in phase with.
    unknown = [c for c in clocks if not c.stated and len(groups[islands[min(c.cores)]]) > 1]
    if system.scenario.phasing == "aligned" or all(c.stated or c.is_tick for c in clocks):
        unknown = []
    loose = {clock.key for clock in unknown}

    def pinned_period(each: Clock | HostCycle) -> int:
        if isinstance(each, HostCycle):
            return each.period if each.edges else 1
        return each.period if each.period and each.steady and each.key not in loose else 1

    spans = [
        *(clock.period for clock in clocks),
        *(cycle.period for cycle in cycles if cycle.edges),
        *(time for task in system.tasks.values() for time in (task.period, task.deadline)),
        *(task.reservation.period for task in system.tasks.values() if task.reservation),
        *_required_spans(system),
    ]
    return Timing(
        clocks=tuple(clocks),
        cycles=tuple(cycles),
        unknown=tuple(unknown),
        hyperperiod=max((math.lcm(*map(pinned_period, g)) for g in groups.values()), default=1),
        longest=max(filter(None, spans), default=1),
        start=max((clock.offset for clock in clocks if clock.stated), default=0),
    )
