"""Scheduler settings that are not what they seem, or that no real system can have."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from hyperlag.model.base.errors import InputError, abridged
from hyperlag.model.platform.profile import PARTITIONING, Profile
from hyperlag.model.scenario.guests import CLASS_KEYS, Vm
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.schedulers.table import SCHEDULERS

if TYPE_CHECKING:
    from hyperlag.model.scenario.system import System


def _vm_keys(scheduler: Scheduler | type[Scheduler]) -> set[str]:
    return {*scheduler.vm_keys, *scheduler.vm_settings.model_fields}


def _ignored(scenario: Scenario, pool: ResolvedPool) -> Iterator[tuple[str, Scheduler, set[str]]]:
    """Each table that has keys of other schedulers, with its own scheduler and those keys."""
    given = scenario.pools.get(pool.name, scenario.hypervisor)
    pool_keys = {key for scheduler in SCHEDULERS.values() for key in scheduler.model_fields}
    for table in (scenario.hypervisor, *scenario.pools.values()):
        pool_keys -= set(SCHEDULERS[table.scheduler].system_wide)
    if ignored := given.model_fields_set & pool_keys - type(pool.scheduler).model_fields.keys():
        yield pool.key, pool.scheduler, ignored
    vm_keys = set().union(*map(_vm_keys, SCHEDULERS.values()))
    for name in pool.vms:
        vm = scenario.vms[name]
        scheduler = pool.scheduler.for_class(vm.scheduling_class)
        if ignored := vm.model_fields_set & vm_keys - _vm_keys(scheduler):
            yield f"vms.{name}", scheduler, ignored


def ignored_settings(scenario: Scenario, pool: ResolvedPool) -> Iterator[str]:
    """Warnings about settings that belong to another scheduler; an error if none was named."""
    given = scenario.pools.get(pool.name, scenario.hypervisor)
    for key, scheduler, ignored in _ignored(scenario, pool):
        names = ", ".join(sorted(ignored)).replace("scheduling_class", "class")
        if "scheduler" not in given.model_fields_set:
            readers = [
                name
                for name, each in SCHEDULERS.items()
                if ignored <= _vm_keys(each) | each.model_fields.keys()
            ]
            raise InputError(
                f"{scenario.where}: {key}: no scheduler is named to read {names}; set "
                f"{pool.key}.scheduler" + f" to {' or '.join(readers)}" * bool(readers)
            )
        remedy = scheduler.remedy_for(ignored)
        yield f"{key}: {scheduler.label} ignores {names}" + (f"; {remedy}" if remedy else "")


def ignored_guest_settings(scenario: Scenario) -> Iterator[str]:
    """As for the host: a warning, or an error if the guest names no scheduler."""
    for name, vm in scenario.vms.items():
        ignored = set(vm.scheduler_settings or ()) - SCHEDULERS[vm.scheduler].model_fields.keys()
        where, names = f"vms.{name}.scheduler_settings", ", ".join(sorted(ignored))
        if ignored and "scheduler" not in vm.model_fields_set:
            raise InputError(
                f"{scenario.where}: {where}: no scheduler is named to read {names}; set "
                f"vms.{name}.scheduler"
            )
        if ignored:
            yield f"{where}: the {vm.scheduler} scheduler ignores {names}"


def ignored_classes(tasks: Iterable[ResolvedTask]) -> Iterator[str]:
    stating = (task for task in tasks if task.given.model_fields_set & CLASS_KEYS)
    if names := [task.name for task in stating if task.scheduling_class is None]:
        yield f"{abridged(names)}: only a linux guest reads a task's class, budget and nice"


def hypervisor_mismatches(
    pools: Sequence[ResolvedPool], vms: Mapping[str, Vm], profile: Profile
) -> Iterator[str]:
    """Schedulers that cannot run with the profile's hypervisor, each other, or their guests."""
    owned = [pool for pool in pools if pool.scheduler.hypervisor]
    for pool in pools:
        scheduler = pool.scheduler
        if profile.hypervisor in PARTITIONING:
            fits = scheduler.dedicated
        else:
            fits = not profile.hypervisor or scheduler.hypervisor in (None, profile.hypervisor)
        if not fits:
            yield (
                f'profile "{profile.name}" has the costs of {profile.hypervisor}, which lacks '
                f"{scheduler.label}; change platform.profile or {pool.key}.scheduler"
            )
        elif scheduler.hypervisor and scheduler.hypervisor != owned[0].scheduler.hypervisor:
            yield (
                f"no hypervisor has both {owned[0].scheduler.label} and {scheduler.label}; "
                f"change {pool.key}.scheduler"
            )
        elif scheduler.needs_hypervisor:
            for name in sorted(name for name in pool.vms if vms[name].kind != "vm"):
                yield (
                    f'{scheduler.label} runs only VMs, and with profile "{profile.name}" '
                    f"vms.{name} is a {vms[name].kind}; change its kind or the profile"
                )


def scheduler_warnings(system: "System") -> Iterator[str]:
    """Each with its remedy."""
    timed = {task.vm for task in system.tasks.values() if task.deadline is not None}
    for pool in system.pools:
        scheduler, shared = pool.scheduler, pool.is_shared
        yield from scheduler.warnings(system, pool)
        if scheduler.dedicated or scheduler.has_slots:
            continue
        spinning = [vm for vm in pool.vms if vm in timed and system.never_blocks(vm)]
        if losers := [vm for vm in spinning if shared or scheduler.is_limited(system.vms[vm])]:
            yield (
                f'with vwfi = "native", {abridged(losers)} looks busy even when idle and spends '
                'its share of the core on nothing; set hypervisor.vwfi = "trap"'
            )
