"""How much a run will ask of time and memory, judged before it starts."""

import math
from collections.abc import Iterator

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration
from hyperlag.model.machine.state import BACKLOG
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import task_key


def backlog(system: System) -> int:
    """How many jobs may wait per task, and interrupts per line."""
    return min(BACKLOG, limits.WAITING_JOBS // max(len(system.tasks) + len(system.lines), 1))


def _sources(system: System) -> Iterator[tuple[str, int | None, int]]:
    """Everything that recurs: its key, its period, and its events per period."""
    for name, task in system.tasks.items():
        if task.in_loop:
            work = sum(cost.expectation for cost in task.work)
            yield f"{task_key(name)}.cost", max(1, round(work)), 1
        else:
            yield task_key(name), task.mean_gap or task.period, 1
        if task.reservation:
            yield f"{task_key(name)}.budget_period", task.reservation.period, 1
    for name, vm in system.vms.items():
        if (scheduler := system.guest_scheduler(name)).orders_tasks_by == "class":
            for timer in scheduler.timers(vm.vcpus):
                yield f"vms.{name}.scheduler_settings", timer.period, timer.burst
            yield f"vms.{name}.scheduler_settings", scheduler.real_time_limit()[1], vm.vcpus
    for name, line in system.lines.items():
        if isinstance(line.given, Interrupt):
            yield f"interrupts.{name}", line.period, line.given.burst
        else:
            yield f"cameras.{name}", line.period, 1
    for stall in system.costs.stalls:
        cores = len(stall.cores or range(system.scenario.platform.cores))
        yield f"platform: {stall.length.name}", stall.every, cores
    for pool in system.pools:
        yield from pool.scheduler.recurring(pool)
        for vcpu in pool.vcpus:
            vm = system.vms[vcpu.vm]
            yield f"vms.{vcpu.vm}.tick", vm.tick, 1
            if vm.budget and "period" in pool.scheduler.for_class(vm.scheduling_class).vm_keys:
                yield f"vms.{vcpu.vm}.period", vm.period, 1


def event_rate(system: System) -> float:
    """Events per nanosecond."""
    return math.fsum(each / period for _, period, each in _sources(system) if period)


def refuse_endless_run(system: System) -> None:
    duration = system.scenario.duration
    sources = [(duration // t * each, key, t) for key, t, each in _sources(system) if t]
    fleeting = [source for source in sources if source[2] < limits.SHORTEST_REAL_PERIOD]
    for counted, limit, scope in (
        (sources, limits.EVENTS, ""),
        (fleeting, limits.EVENTS_OF_SHORTER_PERIODS, " for periods so short"),
    ):
        if (events := sum(count for count, _, _ in counted)) > limit:
            _, key, period = max(counted)
            raise InputError(
                f"{system.scenario.where}: {key}: recurs every {format_duration(period)}, so the "
                f"run would take about {events:.0e} events, past the limit of {limit:.0e}{scope}; "
                "check the unit, or shorten the duration"
            )
