"""Scheduler settings that are legal, and known to surprise."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.schedulers.base import Scheduler, some
from hyperlag.model.schedulers.table import SCHEDULERS

if TYPE_CHECKING:
    from hyperlag.model.scenario.system import System


def _vm_keys(scheduler: Scheduler | type[Scheduler]) -> set[str]:
    return {*scheduler.vm_keys, *scheduler.vm_settings.model_fields}


def ignored_settings(scenario: Scenario, pool: ResolvedPool) -> Iterator[str]:
    """Warnings about settings that belong to another scheduler."""
    given = scenario.pools.get(pool.name, scenario.hypervisor)
    pool_keys = {key for scheduler in SCHEDULERS.values() for key in scheduler.model_fields}
    if ignored := given.model_fields_set & pool_keys - type(pool.scheduler).model_fields.keys():
        yield _ignores(pool.key, pool.scheduler, ignored)
    vm_keys = set().union(*map(_vm_keys, SCHEDULERS.values()))
    for name in pool.vms:
        vm = scenario.vms[name]
        scheduler = pool.scheduler.for_class(vm.scheduling_class)
        if ignored := vm.model_fields_set & vm_keys - _vm_keys(scheduler):
            yield _ignores(f"vms.{name}", scheduler, ignored)


def _ignores(key: str, scheduler: Scheduler, ignored: set[str]) -> str:
    names = ", ".join(sorted(ignored)).replace("scheduling_class", "class")
    remedy = scheduler.remedy_for(ignored)
    return f"{key}: {scheduler.label} ignores {names}" + (f"; {remedy}" if remedy else "")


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
                f'with vwfi = "native", {some(losers)} looks busy even when idle and spends '
                'its share of the core on nothing; set hypervisor.vwfi = "trap"'
            )
