"""A picture of a system: its VMs above the cores that they run on, and its chains."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from hyperlag.cli.formatting import duration
from hyperlag.model.scenario.system import ResolvedInterrupt, System
from hyperlag.model.scenario.workload import ResolvedTask


@dataclass(frozen=True)
class VmBox:
    name: str
    settings: str
    tasks: dict[str, str]
    interrupts: dict[str, str]
    """Each in words, by its name."""


@dataclass(frozen=True)
class CoreGroup:
    """Cores that no VM's affinity joins to any others."""

    cores: list[int]
    schedulers: list[str]
    vms: list[VmBox]


def _ranges(numbers: set[int]) -> str:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    ends = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in ends)


def _task(task: ResolvedTask) -> str:
    if task.release == "busy":
        return "always busy"
    when = f"every {duration(task.period)}" if task.period else "after a sleep"
    if senders := task.senders or tuple(filter(None, [task.releaser])):
        when = f"after {', '.join(senders)}"
    mean = sum(cost.distribution.expectation for cost in task.work)
    about = "about " * (not all(cost.distribution.is_constant for cost in task.work))
    due = f", due in {duration(task.deadline)}" if task.deadline else ""
    return f"{about}{duration(mean)} {when}{due}"


def _interrupt(line: ResolvedInterrupt) -> str:
    parts = [f"interrupt every {duration(line.period)}" if line.period else "interrupt"]
    parts += [f"through {line.given.via}"] * bool(line.given.via)
    parts += [f"due in {duration(line.deadline)}"] * bool(line.deadline)
    return ", ".join(parts)


def _settings(system: System, name: str, cores: set[int]) -> Iterator[str]:
    vm = system.vms[name]
    yield f"{vm.vcpus} vCPU{'s' * (vm.vcpus > 1)} on core{'s' * (len(cores) > 1)} {_ranges(cores)}"
    if vm.budget:
        yield f"budget {duration(vm.budget)}" + f" in {duration(vm.period)}" * bool(vm.period)
    stated = system.scenario.vms[name].to_document()
    yield from (
        f"{key} {stated[key]}" for key in ("class", "priority", "weight", "cap") if key in stated
    )
    if vm.coloured:
        yield "own cache colours"


def core_groups(system: System) -> list[CoreGroup]:
    cores_of = {vm: set(cores) for vm, cores in system.neighbours.cores_of.items()}
    groups: list[set[int]] = []
    for cores in cores_of.values():
        joined = cores.union(*(group for group in groups if group & cores))
        groups = [group for group in groups if not group & cores] + [joined]
    unused = set(range(system.scenario.platform.cores)).difference(*groups)

    def box(vm: str) -> VmBox:
        tasks = {name: _task(system.tasks[f"{vm}.{name}"]) for name in system.vms[vm].tasks}
        lines = {name: _interrupt(line) for name, line in system.lines.items() if line.vm == vm}
        return VmBox(vm, ", ".join(_settings(system, vm, cores_of[vm])), tasks, lines)

    return [
        CoreGroup(
            sorted(group),
            [pool.scheduler.name for pool in system.pools if group.intersection(pool.cores)],
            [box(vm) for vm, cores in cores_of.items() if cores <= group],
        )
        for group in sorted(filter(None, [*groups, unused]), key=min)
    ]


def host_interrupts(system: System) -> dict[str, str]:
    return {name: _interrupt(line) for name, line in system.lines.items() if line.vm is None}
