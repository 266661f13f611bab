"""A bound on the misses among any so many successive jobs, by typical worst-case analysis.

The rarest of the more urgent tasks are set aside until the task is never late. Each busy window
with a miss then holds a job of one of those, and no more misses than the worst window has (Xu,
Hammadeh, Kröller, Ernst and Quinton, ECRTS 2015).
"""

import math
from collections.abc import Sequence

from hyperlag.model.analysis.solver import Solution
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import Demand, NoBound, need
from hyperlag.model.theory.response import ResponseProblem
from hyperlag.model.theory.supply import Leftover

_MOST_JOBS = 2000
_MOST_SET_ASIDE = 16


def may_lose_jobs(solution: Solution, task: ResolvedTask) -> bool:
    aborted = task.given.overrun == "abort" and not solution.meets(task.name)
    return aborted or solution.may_drop(task.name)


def longest_gap(solution: Solution, task: ResolvedTask) -> int:
    """From one release to the next."""
    system, spread = solution.guests.system, 0
    unlimited = NoBound(f'nothing limits the time between two jobs of "{task.name}"')
    while task.senders:
        if len(task.senders) > 1 or task.in_loop or task.given.initial:
            raise unlimited
        task = system.tasks[task.senders[0]]
        if may_lose_jobs(solution, task):
            raise unlimited
        spread += need(solution.responses[task.name]).total
    given = task.given
    source = system.lines[task.releaser].given if task.releaser else None
    if given.initial or (isinstance(source, Interrupt) and source.arrival != "periodic"):
        raise unlimited
    if given.paces_itself:
        spread += need(solution.responses[task.name]).total
    parts = [given.sleep.maximum if given.sleep else task.period, task.jitter, spread]
    parts += [given.extra_gap.maximum] if given.extra_gap else []
    if None in parts:
        raise unlimited
    return math.ceil(sum(filter(None, parts)))


def _busy_window(
    problem: ResponseProblem, above: Sequence[Demand], allowed: int, capacity: int | None
) -> tuple[int, int]:
    """Its greatest length, and the most jobs in it that can be late or be dropped."""
    own, left = problem.own, Leftover(problem.supply, tuple(above))
    length = Leftover(problem.supply, (*above, own)).busy_until(max(problem.blocking, 1))
    if (jobs := own.arrivals.count(length)) > _MOST_JOBS:
        raise NoBound(f"a busy window can hold more than {_MOST_JOBS} of its jobs")
    ends = [left.busy_until(problem.blocking + (job + 1) * own.cost) for job in range(jobs)]

    def can_miss(job: int) -> bool:
        arrival = own.arrivals.distance(job)
        dropped = capacity is not None and job >= capacity and ends[job - capacity] > arrival
        return dropped or ends[job] - arrival > allowed

    # Once a job is dropped, the later ones take earlier places in the window.
    missing = [job for job in range(jobs) if can_miss(job)]
    return length, jobs - missing[0] if missing and capacity else len(missing)


def window_bound(solution: Solution, task: ResolvedTask, jobs: int, either_way: bool) -> int:
    """With `either_way`, jitter counts where the scenario leaves that open."""
    if solution.meets(task.name, either_way=either_way):
        return 0
    guests, system = solution.guests, solution.guests.system
    response = need(solution.responses[task.name]).total
    vcpu = system.vcpus_of(task)[0]
    if guests.by_deadline(task.vm) or task.reservation or not guests.is_partitioned(task):
        raise NoBound("misses in a window are bounded only under fixed priorities on one vCPU")
    assert task.deadline is not None
    problem, late = guests.problem(task, vcpu), guests.lateness(task)
    allowed = task.deadline - late - task.counted_jitter - either_way * task.unstated_jitter
    capacity, above = guests.workload.capacity(task), list(problem.above)
    length, misses = _busy_window(problem, above, allowed, capacity)
    reach = length + (jobs - 1) * longest_gap(solution, task) + response
    others = (other for other in guests.split(task)[0] if not other.reservation)
    rivals = [guests.workload.rival_load(other, guests.lateness(other)) for other in others]
    rivals.sort(key=lambda load: (load.arrivals.count(reach), -load.cost))
    overloads = 0
    for load in rivals[:_MOST_SET_ASIDE]:
        above.remove(load)
        overloads += load.arrivals.count(reach)
        if not _busy_window(problem, above, allowed, capacity)[1]:
            return min(jobs, overloads * misses)
    return jobs
