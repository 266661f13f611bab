"""From a scheduler's name and settings to its policy."""

from collections.abc import Callable

from hyperlag.model.machine.policies import linux
from hyperlag.model.machine.policies.arinc653 import Arinc653
from hyperlag.model.machine.policies.base import Policy, Unit
from hyperlag.model.machine.policies.credit import Credit
from hyperlag.model.machine.policies.credit2 import Credit2
from hyperlag.model.machine.policies.edf import EarliestDeadline
from hyperlag.model.machine.policies.fixed_priority import FixedPriority
from hyperlag.model.machine.policies.hellfire import Hellfire
from hyperlag.model.machine.policies.linux_balance import Quota
from hyperlag.model.machine.policies.null import Null
from hyperlag.model.machine.policies.rtds import Rtds
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.system import System

GUEST_POLICIES: dict[str, Callable[[], Policy]] = {"fp": FixedPriority, "edf": EarliestDeadline}


def host_policy(system: System, pool: ResolvedPool) -> Policy:
    settings = pool.settings
    match settings.scheduler:
        case "null":
            return Null()
        case "credit":
            return Credit(
                settings.timeslice,
                settings.ratelimit,
                settings.migration_delay,
                settings.timer_slop,
            )
        case "credit2":
            return Credit2(settings.ratelimit, settings.cap_period, settings.timer_slop)
        case "rtds":
            return Rtds(settings.timer_slop)
        case "fp" | "edf":
            return GUEST_POLICIES[settings.scheduler]()
        case "arinc653":
            return _time_table(pool)
        case "hellfire":
            return Hellfire(settings.quantum, settings.fast_delivery)
        case "linux":
            return _linux(system, pool)


def _time_table(pool: ResolvedPool) -> Policy:
    indices = {(vcpu.vm, vcpu.index): index for index, vcpu in enumerate(pool.vcpus)}
    slots = [
        (-1 if slot.vm is None else indices[slot.vm, slot.vcpu], slot.length)
        for slot in pool.settings.slots
    ]
    rest = (pool.settings.major_frame or 0) - sum(length for _, length in slots)
    return Arinc653([*slots, (-1, rest)] if rest else slots)


def _linux(system: System, pool: ResolvedPool) -> Policy:
    given, settings = pool.settings, linux.Settings()
    settings.tick = 10**9 // given.hz
    settings.rt_runtime, settings.rt_period = given.rt_runtime, given.rt_period
    settings.rr_timeslice = given.rr_timeslice
    settings.hrtick = given.hrtick
    settings.has_fair_server = given.kernel == "6.12"
    vms = {vcpu.vm: system.vms[vcpu.vm] for vcpu in pool.vcpus}
    quotas = {
        name: Quota(round(vm.cpus * vm.quota_period), vm.quota_period)
        for name, vm in vms.items()
        if vm.cpus and vm.scheduling_class == "fair"
    }
    settings.round_robin = [vms[vcpu.vm].scheduling_class == "rr" for vcpu in pool.vcpus]
    settings.quotas = [quotas.get(vcpu.vm) for vcpu in pool.vcpus]
    return linux.Linux(settings)


def configure(unit: Unit, vm: Vm, scheduler: str) -> None:
    """Hand a VM's settings to one of its vCPUs."""
    unit.priority = vm.priority or 0
    unit.period = vm.period or 0
    unit.budget = vm.budget or 0
    unit.relative_deadline = vm.deadline or unit.period
    unit.weight = vm.weight or 0
    unit.cap = vm.cap
    unit.extratime = vm.extratime
    unit.preemptible = vm.preemptible
    if scheduler == "linux":  # its policy tells the class by the one setting that is left
        chosen = vm.scheduling_class
        unit.budget = unit.budget if chosen == "deadline" else 0
        unit.priority = unit.priority if chosen in ("fifo", "rr") else 0
        unit.weight = (vm.weight or round(1024 / 1.25**vm.nice)) if chosen == "fair" else 0
