"""Settings that are legal, and known to surprise."""

from collections.abc import Iterator

from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.system import System


def known_traps(system: System) -> Iterator[str]:
    """A warning, with its remedy, for each trap that the scenario falls into."""
    shortest: dict[str, tuple[int, str]] = {}
    for name, task in system.tasks.items():
        if task.deadline is not None:
            own = task.deadline, name
            shortest[task.vm] = min(shortest.get(task.vm, own), own)
    for pool in system.pools:
        settings = pool.settings
        members = list(dict.fromkeys(vcpu.vm for vcpu in pool.vcpus))
        shared = len(pool.vcpus) > len({core for vcpu in pool.vcpus for core in vcpu.cores})
        if settings.scheduler in ("credit", "credit2") and shared:
            deadline, name = min(
                (shortest[vm] for vm in members if vm in shortest), default=(0, "")
            )
            if 0 < deadline <= settings.ratelimit:
                yield (
                    f"the rate limit of {format_duration(settings.ratelimit)} lets another vCPU "
                    f"keep the core for the whole deadline of {name}; lower {pool.key}.ratelimit"
                )
        if settings.scheduler == "arinc653" and len(pool.cores) > 1 and len(pool.vcpus) > 1:
            yield (
                f"{pool.key}: an ARINC 653 table runs one vCPU at a time, however many cores it "
                "has; give each core a pool with a table of its own"
            )
        if settings.scheduler == "rtds":
            unstated = [vm for vm in members if "extratime" not in system.vms[vm].model_fields_set]
            if unstated:
                yield (
                    f"extratime is on by default, as in Xen, for {_some(unstated)}: the budget is "
                    "no limit, and refills of other vCPUs can come late; set extratime = false, "
                    "or true if it is meant"
                )
        if settings.scheduler == "linux" and settings.rt_runtime < settings.rt_period:
            real_time = [vm for vm in members if system.vms[vm].scheduling_class in ("fifo", "rr")]
            if real_time:
                gap = format_duration(settings.rt_period - settings.rt_runtime)
                cause = "RT throttling" if settings.kernel == "6.1" else "the fair server"
                yield (
                    f"{cause} can stop {_some(real_time)} for {gap} at a time if real-time "
                    f"threads fill the core; set {pool.key}.rt_runtime equal to rt_period"
                )
        if settings.scheduler in ("credit", "credit2", "rtds", "fp", "edf"):
            spinning = [
                vm
                for vm in members
                if vm in shortest
                and system.never_blocks(vm)
                and (shared or _is_rationed(system.vms[vm], settings.scheduler))
            ]
            if spinning:
                yield (
                    f'with vwfi = "native", {_some(spinning)} looks busy even when idle and spends '
                    'its share of the core on nothing; set hypervisor.vwfi = "trap"'
                )


def _is_rationed(vm: Vm, scheduler: str) -> bool:
    """Whether it can be stopped even on a core of its own."""
    if scheduler in ("credit", "credit2"):
        return 0 < vm.cap < 100 * vm.vcpus
    return vm.budget not in (None, vm.period) and not (scheduler == "rtds" and vm.extratime)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
