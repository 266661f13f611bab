"""A task's deadline-miss probability: which methods of `failure` its scenario admits."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hyperlag.model.analysis import failure, interrupts
from hyperlag.model.analysis.assumptions import least, masses
from hyperlag.model.analysis.convolution import Masses, add_up
from hyperlag.model.analysis.failure import JobStream, Race
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.results import MissProbability
from hyperlag.model.analysis.solver import Solution
from hyperlag.model.analysis.sources import cores_of
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import Arrivals, NoBound, attempt
from hyperlag.model.theory.response import Bound
from hyperlag.model.theory.supply import DEDICATED, Leftover

CUT_OFF = 1e-18
"""An unbounded cost is taken never to exceed the value that it exceeds this rarely."""
MOST_RIVALS = 64
_SLOTS_PER_DEADLINE = 4


def _masses(cost: ResolvedCost) -> Masses:
    cost = cost.slowest
    top = cost.maximum
    if top is None:
        times = np.geomspace(max(least(cost), cost.expectation), LONGEST_TIME, 2000)
        rare = times[cost.distribution.exceedance(times / cost.scale) <= CUT_OFF]
        top = int(rare[0]) if len(rare) else LONGEST_TIME
    return Masses.of(*masses(cost, top)) if top else Masses.fixed(0)


def _job(guests: Guests, task: ResolvedTask, switches: int) -> Masses:
    workload = guests.workload
    if task.release == "busy":
        workload.cost(task)  # raises, with the reason
    overhead = workload.exits(task) + switches * workload.switch(task.vm)
    parts = [_masses(cost) for cost in task.work]
    if sum(cost.together is not None for cost in task.work) > 1:  # they may move together
        parts[0] = Masses.fixed(int(parts[0].values[-1]))
    return add_up([*parts, Masses.fixed(overhead)])


def _lifetime(solution: Solution, task: ResolvedTask) -> int | None:
    response = solution.responses[task.name]
    limits = [response.total] if isinstance(response, Bound) else []
    if task.given.overrun == "abort" and task.deadline:
        limits.append(task.deadline)
    return min(limits, default=None)


def _race(solution: Solution, task: ResolvedTask, limit: int) -> Race:
    guests = solution.guests
    vcpu = guests.system.vcpus[task.vm][0]
    rivals = sorted(guests.split(task)[0], key=lambda rival: -rival.priority)
    if len(rivals) > MOST_RIVALS:
        raise NoBound(f"it has more than {MOST_RIVALS} rivals")

    def stream(each: ResolvedTask, switches: int, lead: int | None = None) -> JobStream:
        arrivals = guests.workload.arrivals(each).delayed(guests.lateness(each))
        return JobStream(arrivals, _job(guests, each, switches), lead, _lifetime(solution, each))

    edf = guests.by_deadline(task.vm)
    streams = [
        stream(rival, 2, guests.lead(task, rival) + guests.lateness(rival) if edf else None)
        for rival in rivals
    ]
    supply = Leftover(guests.platform(vcpu).supply, guests.before_tasks(vcpu))
    blocking = max(guests.blocking(task), guests.masking(task.vm))
    return Race(stream(task, 1), streams, supply, blocking, limit - guests.lateness(task))


def _stall_streams(guests: Guests, task: ResolvedTask, limit: int) -> list[JobStream]:
    """Each source as one draw per slot of time: the stalls that begin in that slot."""
    (core,) = guests.system.vcpus[task.vm][0].cores
    slot = max(1, limit // _SLOTS_PER_DEADLINE)
    return [
        JobStream(Arrivals(slot, slot), _masses(stall.length).compound(slot / stall.every))
        for stall in guests.layout.stalls
        if stall.cores is None or core in stall.cores
    ]


def _stalls_act_locally(guests: Guests, task: ResolvedTask) -> bool:
    """Whether stalls reach the task only by freezing its core, not through anyone's lateness."""
    layout, vcpu = guests.layout, guests.system.vcpus[task.vm][0]
    sources = [*layout.landing_on(vcpu.cores), *layout.bound_for(vcpu.cores)]
    fenced = layout.scheduler(vcpu).has_slots
    return (
        all(layout.is_local(source) or source.vm is None for source in sources)
        and len(vcpu.cores) == 1
        and (fenced or all(map(layout.is_server, guests.sharing.preemptors(vcpu))))
        and all(other.release != "task" for other in guests.workload.by_vm[task.vm])
    )


def _is_textbook(guests: Guests, task: ResolvedTask, race: Race) -> bool:
    """Whether the assumptions of the inflation method hold."""
    tasks = [task, *guests.split(task)[0]]
    return (
        not guests.by_deadline(task.vm)
        and race.supply == Leftover(DEDICATED, ())
        and not any(other.given.sections for other in guests.workload.by_vm[task.vm])
        and len({each.priority for each in tasks}) == len(tasks)
        and all(each.given.overrun == "abort" for each in tasks)
        and all(s.arrivals == Arrivals(s.arrivals.period) for s in (race.own, *race.rivals))
        and all((each.deadline or 0) <= guests.workload.arrivals(each).period for each in tasks)
    )


def _time_allowed(task: ResolvedTask) -> int:
    """From a job's arrival to its deadline, at the least."""
    assert task.deadline is not None
    return task.deadline - task.counted_jitter - task.unstated_jitter


def _late(solution: Solution, task: ResolvedTask) -> bool:
    bound = solution.bound(task.name)
    return bound is None or bound > _time_allowed(task)


def _unfinished(
    solution: Solution, task: ResolvedTask, limit: int, stalls: bool, queues: bool
) -> tuple[float, str]:
    """The least of the bounds on a job being unfinished `limit` after it is due."""
    guests, race = solution.guests, _race(solution, task, limit)
    certain = all(len(stream.cost.weights) == 1 for stream in (race.own, *race.rivals))
    if race.limit <= 0 or (
        certain and not stalls and limit == _time_allowed(task) and _late(solution, task)
    ):
        return 1.0, "backlog"
    if stalls:
        race = replace(race, rivals=[*race.rivals, *_stall_streams(guests, task, limit)])
    found = [(failure.backlog(race), "backlog")]
    if not queues and all(rival.lifetime is not None for rival in race.rivals):
        found.append((failure.carry_in(race), "carry-in"))
        if _is_textbook(guests, task, race):
            rivals = sorted(guests.split(task)[0], key=lambda rival: -rival.priority)
            pairs = zip(race.rivals, rivals, strict=True)
            streams = [replace(stream, lifetime=rival.deadline) for stream, rival in pairs]
            found.append((failure.inflation(replace(race, rivals=streams)), "inflation"))
    return min(found)


def _convolve(
    task: ResolvedTask, calm: Solution, stalled: Solution, risk: float
) -> tuple[float, str]:
    guests = calm.guests
    if len(guests.system.vcpus[task.vm]) > 1:
        raise NoBound("the convolution covers guests with one vCPU")
    assert task.deadline is not None
    stalls = bool(risk) and _stalls_act_locally(guests, task)
    solution = calm if stalls else stalled
    arrivals, capacity = solution.guests.workload.arrivals(task), guests.workload.capacity(task)
    aborted_in_time = task.given.overrun == "abort" and task.deadline <= arrivals.distance(1)
    queues = not aborted_in_time and capacity != 1
    value, method = _unfinished(solution, task, _time_allowed(task), stalls, queues)
    if capacity and not aborted_in_time:  # a release is dropped if an earlier job is still there
        value += _unfinished(solution, task, arrivals.distance(capacity), stalls, True)[0]
    return min(1.0, value + (0 if stalls else risk)), method


def _beyond_samples(solution: Solution, task: ResolvedTask, window: int, limited: bool) -> float:
    """The chance that some draw which bears on a job exceeds the largest of its n samples.

    Each does so with probability 1 / (n + 1), whatever the distribution. With `limited`, draws
    that stay below a stated maximum do no harm.
    """
    guests = solution.guests
    layout, workload, system = guests.layout, guests.workload, guests.system
    cores = cores_of(system.vcpus[task.vm])

    def chance(costs: Iterable[ResolvedCost]) -> float:
        counts = {
            cost.together or cost.name: cost.samples
            for cost in costs
            if cost.samples and (cost.is_open_ended or not (limited or cost.is_zero))
        }
        return sum(1 / (count + 1) for count in counts.values())

    def draws(arrivals: Arrivals | NoBound, reach: int | None = None) -> int:
        reach = window if reach is None else reach
        return 1 if isinstance(arrivals, NoBound) else arrivals.count(window + reach)

    others = {vcpu.vm for vcpu in layout.vcpus_on(cores)} - {task.vm}
    rivals = [*guests.split(task)[0], *(t for vm in sorted(others) for t in layout.tasks_of[vm])]
    total = chance(task.work) + sum(
        chance(rival.work) * draws(attempt(workload.arrivals, rival), solution.bound(rival.name))
        for rival in rivals
    )
    path = [cost for cost in workload.premise.consulted if cost.name in COSTS]
    path = [cost for cost in path if not cost.name.startswith("frame_")]
    for source in layout.bound_for(cores):
        arrivals = attempt(interrupts.due_times, source, workload)
        total += chance([*path, source.handler]) * draws(arrivals, 0)
    for stall in layout.stalls:
        total += chance([stall.length]) * len(cores) * 2 * window / stall.every
    return total


def miss_probability(
    task: ResolvedTask, calm: Solution, stalled: Solution, risk: float
) -> MissProbability:
    """`risk` is that of the assumption about stalls, and zero if there are none."""
    if task.deadline is None:
        return MissProbability(None, reason="it has no deadline")
    bound = stalled.bound(task.name) if stalled.meets(task.name, either_way=True) else None
    found = (
        attempt(_convolve, task, calm, stalled, risk) if bound is None else (risk, "response bound")
    )
    if isinstance(found, NoBound):
        return MissProbability(None, reason=str(found))
    value, method = found
    window = task.deadline if bound is None else bound
    beyond = min(1 - value, _beyond_samples(stalled, task, window, limited=bound is not None))
    return MissProbability(value + beyond, method, beyond_samples=beyond)
