"""What binds, when no setting meets the deadlines."""

from collections.abc import Iterator, Mapping

from hyperlag.model.base import limits
from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.system import System
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.needs import Need


def impossibilities(system: System, needs: Mapping[str, Need], miss_ratio: float) -> Iterator[str]:
    """Reasons that hold under any scheduler and any settings."""
    for name, task in system.tasks.items():
        least = sum(cost.scale * cost.distribution.minimum for cost in task.work)
        if task.deadline and least > task.deadline:
            yield (
                f"{name} needs {format_duration(least)} of work, more than its deadline of "
                f"{format_duration(task.deadline)}"
            )
    if miss_ratio:  # jobs that are dropped take no time, so the load proves nothing
        return
    for name, need in needs.items():
        if need.load > system.vms[name].vcpus + 1e-9:
            yield f"the tasks of {name} need {need.load:.3g} cores, more than its vCPUs can run"
    for pool in system.pools:
        load = sum(needs[name].load for name in needs.keys() & {v.vm for v in pool.vcpus})
        if load > len(pool.cores) + 1e-9:
            yield f"the tasks with deadlines need {load:.3g} cores, and have {len(pool.cores)}"


def on_cores_of_their_own(system: System) -> Settings:
    """Settings that remove all contention on the host."""
    vcpus = sum(vm.vcpus for vm in system.vms.values())
    settings: Settings = {
        "platform.cores": min(max(vcpus, system.scenario.platform.cores), limits.CORES),
        "hypervisor.scheduler": "null",
        "pools": None,
    }
    for name in system.vms:
        settings |= {f"vms.{name}.{key}": None for key in ("cores", "pinning", "pool", "shielded")}
    return settings
