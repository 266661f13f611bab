"""Scheduling classes inside a guest: the limit on real-time tasks, and tasks with budgets.

A guest charges a task for all the time that it has a vCPU, whether that holds a core or not.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.schedulers.linux.guarantees import DeadlineThread, server_guarantee
from hyperlag.model.theory.demand import Demand, Load, NoBound, attempt
from hyperlag.model.theory.response import Bound, ResponseProblem, response_bound
from hyperlag.model.theory.supply import DEDICATED, Leftover

if TYPE_CHECKING:
    from hyperlag.model.analysis.guests import Guests


def check_limit(guests: Guests, task: ResolvedTask) -> None:
    """Raise `NoBound` if the limit on the upper classes can stop the task, or bunch its rivals."""
    scheduler = guests.system.guest_scheduler(task.vm)
    for vcpu in guests.system.vcpus_of(task) if task.scheduling_class else ():
        classes = {other.scheduling_class for other in guests.topology.tasks_on(vcpu)}
        stopped = scheduler.limited_classes(classes)
        affected = task.scheduling_class in stopped or (stopped and not task.priority)
        if affected and not _stays_below_limit(guests, vcpu):
            runtime, period = map(format_duration, scheduler.real_time_limit())
            raise NoBound(
                f"the real-time tasks of vCPU {vcpu.index} may take over {runtime} in {period}, "
                "and the guest then stops them; lighten or pin them, or lift that limit in "
                f"vms.{task.vm}.scheduler_settings"
            )


def _stays_below_limit(guests: Guests, vcpu: ResolvedVcpu) -> bool:
    def leaves_enough() -> bool:
        runtime, period = guests.system.guest_scheduler(vcpu.vm).real_time_limit()
        demands = [*guests.before_tasks(vcpu)]
        for task in guests.topology.tasks_on(vcpu):
            if is_throttled(guests, task):
                demands += server_loads(guests, task)
            elif task.scheduling_class != "fair":
                demands.append(guests.workload.running_load(task))
        left = Leftover(guests.platform(vcpu).supply, (*demands,))
        return left.time_for(period - runtime) <= period

    return guests.once("limit", vcpu, lambda: attempt(leaves_enough) is True)


def period_lag(guests: Guests, task: ResolvedTask) -> int:
    """How long after a job falls due the period of its budget can begin."""
    return guests.workload.arrivals(task).jitter + guests.released(task)


def is_throttled(guests: Guests, task: ResolvedTask) -> bool:
    """Whether it has a budget that can run out. If not, each job is due with its own period."""
    if task.reservation is None:
        return False
    return guests.once("throttled", task.name, lambda: attempt(_fits, guests, task) is not True)


def _fits(guests: Guests, task: ResolvedTask) -> bool:
    if task.release == "busy":
        return False
    assert task.reservation is not None
    budget, period, deadline = task.reservation
    arrivals, response = guests.workload.arrivals(task), guests.feedback("response", task.name)
    if arrivals.burst > 1 or arrivals.period < period or response >= arrivals.distance(1):
        return False
    spare, lag = budget - _charge(guests, task, response), period_lag(guests, task)
    if not lag or deadline < period:
        return spare >= 0 and (not lag or lag < period - deadline)
    # A job that comes before the old deadline gets a new one only if enough budget was left.
    return spare * deadline > budget * lag


def _charge(guests: Guests, task: ResolvedTask, response: int) -> int:
    """The most that one job takes from its budget."""
    vcpus, workload = guests.system.vcpus_of(task), guests.workload
    if any(guests.platform(vcpu).supply is not DEDICATED for vcpu in vcpus):
        return response
    demands = [demand for vcpu in vcpus for demand in guests.before_tasks(vcpu)]
    demands += _resumptions(guests, task)
    # What fell due before the job is over within one response, or the bound would be longer.
    return min(response, workload.cost(task) + sum(d.within(2 * response) for d in demands))


def _other_servers(guests: Guests, task: ResolvedTask) -> list[ResolvedTask]:
    return [other for other in guests.split(task)[0] if other.reservation]


def _switches(guests: Guests, task: ResolvedTask) -> list[Load]:
    """One for each of its jobs. Those at the ends of budgets count with the guest's timers."""
    switch = guests.workload.switch(task.vm)
    if task.release == "busy" or not switch:
        return []
    return [Load("switches", guests.workload.arrivals(task).delayed(guests.released(task)), switch)]


def _resumptions(guests: Guests, task: ResolvedTask) -> list[Load]:
    return [load for other in _other_servers(guests, task) for load in _switches(guests, other)]


def _elapsed(guests: Guests, task: ResolvedTask, work: int) -> int:
    """How long so much work can keep one of the task's vCPUs."""
    return max(
        Leftover(guests.platform(vcpu).supply, guests.before_tasks(vcpu)).time_for(work)
        for vcpu in guests.system.vcpus_of(task)
    )


def _server(guests: Guests, task: ResolvedTask) -> DeadlineThread:
    assert task.reservation is not None
    overrun = guests.system.guest_scheduler(task.vm).overrun()
    if section := guests.workload.longest_section([task], lambda section: True):
        overrun += _elapsed(guests, task, section)
    return DeadlineThread(*task.reservation, overrun)


def server_loads(guests: Guests, task: ResolvedTask) -> list[Load]:
    """The most that its budget lets it take from others."""
    budget, period, _, overrun = _server(guests, task)
    scheduler = guests.system.guest_scheduler(task.vm).for_class("deadline")
    loads = scheduler.server_demand(budget, period, overrun)
    return [*(replace(load, cause="other_tasks") for load in loads), *_switches(guests, task)]


def server_bound(guests: Guests, task: ResolvedTask) -> Bound:
    """For a task whose budget can run out: from what that budget is sure to give it."""
    vcpus, others = guests.system.vcpus_of(task), _other_servers(guests, task)
    given = [guests.platform(vcpu).guarantee for vcpu in vcpus]
    if any(each.supply is not DEDICATED or each.rivals for each in given):
        raise NoBound("its budget can run out while its vCPU waits for a core; raise the budget")
    if any(guests.system.vcpus_of(other) != vcpus for other in others):
        raise NoBound("the affinities of tasks with budgets overlap; make them equal or disjoint")
    sections = guests.workload.longest_section(guests.beside(task), lambda section: True)
    blocking = _elapsed(guests, task, sections) if sections else 0
    servers = [_server(guests, other) for other in others]
    supply = server_guarantee(_server(guests, task), servers, len(vcpus), blocking).supply
    above: list[Demand] = [*_resumptions(guests, task)]
    for vcpu in vcpus:
        above += guests.sharing.host_demands(vcpu, guests.host.busy(frozenset(vcpu.cores)))
        above += guests.sharing.handlers(vcpu, "handled")
    late = guests.released(task)
    own = Load("own_work", guests.workload.arrivals(task).delayed(late), guests.workload.cost(task))
    bound = response_bound(ResponseProblem(own, supply, (*above,)), guests.effort)
    return bound.plus({"delivery": late})
