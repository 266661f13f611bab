"""From a scheduler's name and settings to its policy."""

from collections.abc import Callable

from hyperlag.model.machine.policies.base import Policy, Unit
from hyperlag.model.machine.policies.credit import Credit
from hyperlag.model.machine.policies.credit2 import Credit2
from hyperlag.model.machine.policies.edf import EarliestDeadline
from hyperlag.model.machine.policies.fixed_priority import FixedPriority
from hyperlag.model.machine.policies.null import Null
from hyperlag.model.machine.policies.rtds import Rtds
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.placement import Pool
from hyperlag.model.scenario.system import System

GUEST_POLICIES: dict[str, Callable[[], Policy]] = {"fp": FixedPriority, "edf": EarliestDeadline}


def host_policy(system: System, pool: Pool) -> Policy:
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
    raise NotImplementedError(settings.scheduler)


def configure(unit: Unit, vm: Vm) -> None:
    """Hand a VM's settings to one of its vCPUs."""
    unit.priority = vm.priority or 0
    unit.period = vm.period or 0
    unit.budget = vm.budget or 0
    unit.relative_deadline = vm.deadline or unit.period
    unit.weight = vm.weight or 0
    unit.cap = vm.cap
    unit.extratime = vm.extratime
    unit.preemptible = vm.preemptible
