"""Upper bounds on a task's deadline-miss probability, and which of them its scenario admits.

Releasing all tasks together is not the worst case when costs are random (Chen, Günzel, Bella, von
der Brüggen and Chen, RTSS 2022). Each method here holds for every phasing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hyperlag.model.analysis import classes
from hyperlag.model.analysis.assumptions import least, masses
from hyperlag.model.analysis.convolution import Masses, add_up
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.results import MissProbability
from hyperlag.model.analysis.solver import Solution
from hyperlag.model.analysis.topology import cores_of
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import NEVER, Arrivals, NoBound, attempt, divide_up
from hyperlag.model.theory.response import Bound
from hyperlag.model.theory.supply import DEDICATED, Leftover, Supply, supplied

_CHECKPOINTS = 6
_STEPS = 300
_SMALLEST = 1e-16
_INFLATED_DRAWS = 24
_INFLATED_VALUES = 48
CUT_OFF = 1e-18
"""An unbounded cost is taken never to exceed the value that it exceeds this rarely."""
MOST_RIVALS = 64
_SLOTS_PER_DEADLINE = 4


@dataclass(frozen=True)
class JobStream:
    """Jobs with independent costs."""

    arrivals: Arrivals
    cost: Masses
    lead: int | None = None
    """Its jobs go first only if they arrive at most this long after ours; None: always."""
    lifetime: int | None = None
    """How long one of its jobs can stay, if there is a limit."""

    def carry_in(self, counted: bool) -> int:
        """How long before a window one of its jobs can arrive and still run in it."""
        return self.lifetime if counted and self.lifetime is not None else 0

    def reach(self, time: int) -> int:
        return time if self.lead is None else min(time, self.lead + 1)


@dataclass(frozen=True)
class MissProblem:
    """One job against its rivals, for `limit` after it arrives."""

    own: JobStream
    rivals: Sequence[JobStream]
    supply: Supply
    blocking: int
    limit: int

    def capacity(self, window: int) -> int:
        return supplied(self.supply, window) - self.blocking

    def checkpoints(self, carried: bool) -> list[int]:
        """A late job is unfinished at every earlier time, so any may be tested. The likeliest
        to show room are those just before a rival's arrival."""
        times = {self.limit}
        for rival in self.rivals:
            ahead = rival.carry_in(carried)
            count = rival.arrivals.count(self.limit + ahead)
            times.add(rival.arrivals.distance(count - 1) - ahead)

        def room(time: int) -> float:
            counts = [r.arrivals.count(r.reach(time) + r.carry_in(carried)) for r in self.rivals]
            means = (count * r.cost.mean for count, r in zip(counts, self.rivals, strict=True))
            return self.capacity(time) - sum(means)

        return sorted((time for time in times if time > 0), key=room, reverse=True)[:_CHECKPOINTS]


def carry_in(problem: MissProblem) -> float:
    """Counts every rival job that can still be there. Needs that ours never queues."""

    def at(time: int) -> float:
        parts = [problem.own.cost]
        for rival in problem.rivals:
            assert rival.lifetime is not None
            parts.append(rival.cost.times(rival.arrivals.count(rival.reach(time) + rival.lifetime)))
        return add_up(parts).exceedance(problem.capacity(time))

    return min(map(at, problem.checkpoints(carried=True)))


def inflation(problem: MissProblem) -> float:
    """Counts a synchronous release's jobs, but the dearest of those that could stand for them.

    Proved for a whole core, no jitter, and rivals in falling order of distinct priorities that
    are aborted at deadlines within their periods.
    """

    def at(time: int) -> float:
        parts, reach = [problem.own.cost], time
        for rival in reversed(problem.rivals):
            assert rival.lifetime is not None
            reach += rival.lifetime
            kept, drawn = rival.arrivals.count(time), rival.arrivals.count(reach)
            if len(rival.cost.weights) == 1:
                parts.append(rival.cost.times(kept))
            elif drawn > _INFLATED_DRAWS:
                parts.append(rival.cost.times(drawn))
            else:
                parts.append(rival.cost.coarse(_INFLATED_VALUES).largest(kept, drawn))
        return add_up(parts).exceedance(time)

    return min(map(at, problem.checkpoints(carried=False)))


def backlog(problem: MissProblem) -> float:
    """Needs no aborts. A late job lies in a busy window whose jobs outweigh its supply.

    Looking ever further back for that window's start adds ever more jobs: a random walk. This is
    the probability that the walk ever crosses the supply, by convolution and then by Chernoff.
    """
    time = problem.checkpoints(carried=False)[0]
    streams = [problem.own, *problem.rivals]
    reaches = [1, *(rival.reach(time) for rival in problem.rivals)]
    load = sum(s.cost.mean * s.arrivals.burst / s.arrivals.period for s in streams)
    if (idle := 1 - load / float(problem.supply.rate)) <= 0:
        return 1.0
    remainder = _Remainder(problem, streams, reaches, time)
    finest = min(time, *(stream.arrivals.period for stream in streams)) // 8 + 1
    walk, counts, age = Masses.fixed(0), [0] * len(streams), 0
    for _ in range(_STEPS):
        pairs = list(zip(streams, reaches, strict=True))
        step = min(s.arrivals.next_step(age + reach - 1) - reach + 1 for s, reach in pairs)
        older = max(step, age + max(finest, int(age * idle / 8)))
        added = []
        for index, (stream, reach) in enumerate(pairs):
            count = stream.arrivals.count(older - 1 + reach)
            added.append(stream.cost.times(count - counts[index]))
            counts[index] = count
        walk = (walk + add_up(added)).cut(problem.capacity(age + time))
        age = older
        rest = 0.0 if age >= NEVER // 2 else remainder.from_age(age)
        if rest <= max(walk.beyond / 100, _SMALLEST) or walk.beyond >= 0.999:
            break
    return min(1.0, walk.beyond + rest)


class _Remainder:
    """Chernoff's bound, summed as a geometric series over all windows older than some age."""

    def __init__(
        self, problem: MissProblem, streams: Sequence[JobStream], reaches: Sequence[int], time: int
    ) -> None:
        longest = max(float(stream.cost.values[-1]) for stream in streams)
        tilts = np.geomspace(1e-4, 1e4, 96) / max(longest, 1)
        rate = float(problem.supply.rate)
        stride = min(time, *(stream.arrivals.period for stream in streams))
        level = tilts * (problem.blocking + 1 + rate * (divide_up(problem.supply.lag) - time))
        decay = tilts * rate
        for stream, reach in zip(streams, reaches, strict=True):
            arrivals = stream.arrivals
            moments = arrivals.burst * stream.cost.log_moments(tilts)
            level += moments * (1 + max(0, reach + stride + arrivals.jitter) / arrivals.period)
            decay -= moments / arrivals.period
        falling = decay > 0
        self.decay = decay[falling]
        self.level = level[falling] - np.log(-np.expm1(-self.decay * stride))

    def from_age(self, age: int) -> float:
        return float(np.exp((self.level - self.decay * age).min(initial=0.0)))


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
    factor = workload.slowdown(task)
    if factor > 1:  # each part is rounded before it is slowed
        overhead += workload.slowed(task, len(task.work))
    parts = [_masses(replace(cost, peak=cost.peak * factor)) for cost in task.work]
    if sum(cost.together is not None for cost in task.work) > 1:  # they may move together
        parts[0] = Masses.fixed(int(parts[0].values[-1]))
    return add_up([*parts, Masses.fixed(overhead)])


def _lifetime(solution: Solution, task: ResolvedTask) -> int | None:
    response = solution.responses[task.name]
    limits = [response.total] if isinstance(response, Bound) else []
    if task.given.overrun == "abort" and task.deadline:
        limits.append(task.deadline)
    return min(limits, default=None)


def _miss_problem(solution: Solution, task: ResolvedTask, limit: int) -> MissProblem:
    guests = solution.guests
    vcpu = guests.system.vcpus_of(task)[0]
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
    return MissProblem(stream(task, 1), streams, supply, blocking, limit - guests.lateness(task))


def _stall_streams(guests: Guests, task: ResolvedTask, limit: int) -> list[JobStream]:
    """Each source as one draw per slot of time: the stalls that begin in that slot."""
    (core,) = guests.system.vcpus_of(task)[0].cores
    slot = max(1, limit // _SLOTS_PER_DEADLINE)
    return [
        JobStream(Arrivals(slot, slot), _masses(stall.length).compound(slot / stall.every))
        for stall in guests.topology.stalls
        if stall.cores is None or core in stall.cores
    ]


def _stalls_act_locally(guests: Guests, task: ResolvedTask) -> bool:
    """Whether stalls reach the task only by freezing its core, not through anyone's lateness."""
    topology, vcpu = guests.topology, guests.system.vcpus_of(task)[0]
    sources = [*topology.landing_on(vcpu.cores), *topology.bound_for(vcpu.cores)]
    fenced = topology.scheduler(vcpu).has_slots
    return (
        all(topology.is_local(source) or source.vm is None for source in sources)
        and len(vcpu.cores) == len(guests.system.vcpus[task.vm]) == 1
        and (fenced or all(map(topology.is_server, guests.sharing.preemptors(vcpu))))
        and all(other.release != "task" for other in guests.workload.by_vm[task.vm])
    )


def _is_textbook(guests: Guests, task: ResolvedTask, problem: MissProblem) -> bool:
    """Whether the assumptions of the inflation method hold."""
    tasks = [task, *guests.split(task)[0]]
    return (
        not guests.by_deadline(task.vm)
        and problem.supply == Leftover(DEDICATED, ())
        and not any(other.given.sections for other in guests.workload.by_vm[task.vm])
        and len({each.priority for each in tasks}) == len(tasks)
        and all(each.given.overrun == "abort" for each in tasks)
        and all(s.arrivals == Arrivals(s.arrivals.period) for s in (problem.own, *problem.rivals))
        and all(t.deadline and t.deadline <= guests.workload.arrivals(t).period for t in tasks)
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
    guests, problem = solution.guests, _miss_problem(solution, task, limit)
    certain = all(len(stream.cost.weights) == 1 for stream in (problem.own, *problem.rivals))
    if problem.limit <= 0 or (
        certain and not stalls and limit == _time_allowed(task) and _late(solution, task)
    ):
        return 1.0, "backlog"
    if stalls:
        problem = replace(problem, rivals=[*problem.rivals, *_stall_streams(guests, task, limit)])
    found = [(backlog(problem), "backlog")]
    if not queues and all(rival.lifetime is not None for rival in problem.rivals):
        found.append((carry_in(problem), "carry-in"))
        if _is_textbook(guests, task, problem):
            rivals = sorted(guests.split(task)[0], key=lambda rival: -rival.priority)
            pairs = zip(problem.rivals, rivals, strict=True)
            streams = [replace(stream, lifetime=rival.deadline) for stream, rival in pairs]
            found.append((inflation(replace(problem, rivals=streams)), "inflation"))
    return min(found)


def _convolve(
    task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, risk: float
) -> tuple[float, str]:
    guests = without_stalls.guests
    if not guests.is_partitioned(task):
        raise NoBound("the convolution covers tasks that stay on one vCPU with all their rivals")
    if any(each.reservation for each in (task, *guests.beside(task))):
        raise NoBound("the convolution does not cover the budgets of tasks")
    classes.check_limit(with_stalls.guests, task)
    assert task.deadline is not None
    stalls = bool(risk) and _stalls_act_locally(guests, task)
    solution = without_stalls if stalls else with_stalls
    arrivals, capacity = solution.guests.workload.arrivals(task), guests.workload.capacity(task)
    aborted_in_time = task.given.overrun == "abort" and task.deadline <= arrivals.distance(1)
    queues = not aborted_in_time and capacity != 1
    value, method = _unfinished(solution, task, _time_allowed(task), stalls, queues)
    if capacity and not aborted_in_time:  # a release is dropped if an earlier job is still there
        value += _unfinished(solution, task, arrivals.distance(capacity), stalls, True)[0]
    return min(1.0, value + (0 if stalls else risk)), method


def _beyond_samples(solution: Solution, task: ResolvedTask, window: int) -> float:
    """The chance that some draw which bears on a job exceeds the largest of its n samples.

    Each does so with probability 1 / (n + 1), whatever the distribution.
    """
    guests = solution.guests
    topology, workload, system = guests.topology, guests.workload, guests.system
    cores = cores_of(system.vcpus[task.vm])

    def chance(costs: Iterable[ResolvedCost]) -> float:
        counts = {
            cost.together or cost.name: cost.samples
            for cost in costs
            if cost.samples and cost.is_open_ended
        }
        return sum(1 / (count + 1) for count in counts.values())

    def draws(arrivals: Arrivals | NoBound, reach: int | None = None) -> int:
        reach = window if reach is None else reach
        return 1 if isinstance(arrivals, NoBound) else arrivals.count(window + reach)

    others = {vcpu.vm for vcpu in topology.vcpus_on(cores)} - {task.vm}
    rivals = [*guests.split(task)[0], *(t for vm in sorted(others) for t in topology.tasks_of[vm])]
    # A sender that overruns brings its next messages closer together.
    known = {each.name for each in (task, *rivals)}
    for each in (senders := [task, *rivals]):
        back_ends = [
            source.sender.name for source in topology.releasing(each.name) if source.sender
        ]
        for sender in sorted({*each.senders, *back_ends} - known):
            known.add(sender)
            senders.append(system.tasks[sender])
    rivals = senders[1:]
    total = chance(task.work) + sum(
        chance(rival.work) * draws(attempt(workload.arrivals, rival), solution.bound(rival.name))
        for rival in rivals
    )
    path = [cost for cost in workload.assumptions.consulted if cost.name in COSTS]
    path = [cost for cost in path if not cost.name.startswith(("frame_", "back_end"))]
    for source in topology.bound_for(cores):
        arrivals = attempt(workload.due_times, source)
        total += chance([*path, source.handler]) * draws(arrivals, 0)
    for stall in topology.stalls:
        total += chance([stall.length]) * len(cores) * 2 * window / stall.every
    return total


def miss_probability(
    task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, risk: float
) -> MissProbability:
    """`risk` is that of the assumption about stalls, and zero if there are none."""
    if task.deadline is None:
        return MissProbability(None, reason="it has no deadline")
    bound = with_stalls.bound(task.name) if with_stalls.meets(task.name, either_way=True) else None
    found = (
        attempt(_convolve, task, without_stalls, with_stalls, risk)
        if bound is None
        else (risk, "response bound")
    )
    if isinstance(found, NoBound):
        return MissProbability(None, reason=str(found))
    value, method = found
    window = task.deadline if bound is None else bound
    beyond = min(1 - value, _beyond_samples(with_stalls, task, window))
    return MissProbability(value + beyond, method, beyond_samples=beyond)
