"""What a scenario's VMs ask for, and what its settings set aside for them."""

from collections.abc import Iterable
from dataclasses import dataclass

from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask


@dataclass(frozen=True)
class Need:
    """Of a VM that has a deadline."""

    load: float
    """Its mean work, in cores."""
    deadline: int
    """Its shortest."""


def mean_load(task: ResolvedTask) -> float:
    return sum(cost.expectation for cost in task.work) / task.period if task.period else 0


def needs(system: System) -> dict[str, Need]:
    """The most urgent VM first."""
    deadlines = [(task.vm, task.deadline) for task in system.tasks.values()]
    for chain in system.scenario.chains.values():
        deadlines += [(system.tasks[name].vm, chain.deadline) for name in chain.tasks]
    shortest: dict[str, int] = {}
    for deadline, vm in sorted((deadline, vm) for vm, deadline in deadlines if deadline):
        shortest.setdefault(vm, deadline)
    loads = dict.fromkeys(system.vms, 0.0)
    for task in system.tasks.values():
        loads[task.vm] += mean_load(task) if task.deadline else 0
    return {vm: Need(loads[vm], deadline) for vm, deadline in shortest.items()}


def has_budget(system: System, name: str) -> bool:
    """Whether its host scheduler holds the VM to a budget in each period."""
    return system.scheduler_of(name).has_budget(system.vms[name])


def reserved(system: System, names: Iterable[str]) -> float | None:
    """The cores that budgets or slots give these VMs; None if one of them has neither."""
    cores = [system.scheduler_of(name).reserved_cores(name, system.vms[name]) for name in names]
    return None if None in cores else sum(filter(None, cores), 0.0)
