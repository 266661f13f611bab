"""Every source of interrupts: devices, timers, ticks, messages and IPIs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.system import ResolvedInterrupt, System
from hyperlag.model.scenario.workload import ResolvedTask


@dataclass(frozen=True, eq=False)
class InterruptSource:
    name: str
    kind: Literal["device", "timer", "start", "tick", "message", "ipi"]
    vm: str | None
    targets: tuple[ResolvedVcpu, ...]
    """The vCPUs that it may go to; none for the host's own."""
    lands: frozenset[int]
    """The cores that it may land on."""
    handler: ResolvedCost
    task: ResolvedTask | None = None
    """The task that it releases; for an IPI, the one whose jobs cause it."""
    line: ResolvedInterrupt | None = None

    @property
    def releases(self) -> bool:
        return self.task is not None and self.kind != "ipi"


def cores_of(vcpus: tuple[ResolvedVcpu, ...]) -> frozenset[int]:
    return frozenset(core for vcpu in vcpus for core in vcpu.cores)


def find_sources(system: System) -> Iterator[InterruptSource]:
    targets: tuple[ResolvedVcpu, ...]
    for name, line in system.lines.items():
        targets = (system.vcpus[line.vm][line.given.vcpu],) if line.vm else ()
        lands = cores_of(targets) if line.core is None else frozenset([line.core])
        task = system.tasks[line.task] if line.task else None
        yield InterruptSource(
            f"device {name}", "device", line.vm, targets, lands, line.handler, task, line
        )
    cores = {vm: cores_of(vcpus) for vm, vcpus in system.vcpus.items()}
    handler = system.costs["guest_handler"]
    for name, task in system.tasks.items():
        vm, targets = task.vm, system.vcpus[task.vm]
        if task.release == "timer":
            yield InterruptSource(f"timer {name}", "timer", vm, targets, cores[vm], handler, task)
        if task.release == "busy" or task.given.initial:
            yield InterruptSource(f"start {name}", "start", vm, targets, cores[vm], handler, task)
        if task.release == "task" and (sender := system.tasks[str(task.releaser)].vm) != vm:
            yield InterruptSource(
                f"message {name}", "message", vm, targets, cores[sender], handler, task
            )
        if len(targets) > 1:
            yield InterruptSource(f"ipi {name}", "ipi", vm, targets, cores[vm], handler, task)
    for vm, guest in system.vms.items():
        for vcpu in system.vcpus[vm] if guest.tick else ():
            name, lands = f"tick {vm}/{vcpu.index}", frozenset(vcpu.cores)
            yield InterruptSource(name, "tick", vm, (vcpu,), lands, system.tick_handler(vm))
