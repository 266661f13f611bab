"""Response-time analysis of one stream of jobs, from a job's arrival to its completion.

Fixed priority, first come first served and EDF differ only in which of a rival's jobs go first,
so one busy-window search serves them all.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from heapq import heappop, heappush
from itertools import accumulate
from math import ceil

import numpy as np

from hyperlag.model.theory.crowds import bundled, effort_of
from hyperlag.model.theory.demand import (
    Demand,
    Load,
    NoBound,
    divide_up,
    need,
    summed,
    total,
)
from hyperlag.model.theory.supply import Leftover, Supply, overload

EFFORT = 200_000
"""Evaluations of one demand after which a search gives way to the closed form."""
_JOBS_PER_TASK = 50
_ROUNDS_PER_JOB = 20


@dataclass(frozen=True)
class Bound:
    terms: Mapping[str, int]
    """By the causes in `results.TERMS`; they add up to the bound."""
    closed_form: bool = False
    total: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", {cause: ns for cause, ns in self.terms.items() if ns})
        object.__setattr__(self, "total", sum(self.terms.values()))

    def plus(self, terms: Mapping[str, int]) -> "Bound":
        summed = Counter(self.terms)
        summed.update(terms)
        return Bound(summed, self.closed_form)


@dataclass(frozen=True)
class Peer:
    """A rival whose job goes first only if it arrives at most `lead` after ours."""

    load: Load
    lead: int


@dataclass(frozen=True)
class ResponseProblem:
    """Everything that one stream of jobs is up against on one processor."""

    own: Load
    supply: Supply
    above: tuple[Demand, ...] = ()
    peers: tuple[Peer, ...] = ()
    blocking: int = 0


class _EffortSpent(Exception):
    pass


class _BusyWindowSearch:
    def __init__(self, problem: ResponseProblem, effort: int) -> None:
        self.problem, self.effort = problem, effort
        self.price = 4 + sum(map(effort_of, problem.above)) + len(problem.peers)
        # The supply's straight line, rounded against us.
        self.lag, self.stretch = ceil(problem.supply.lag), 1.000001 / problem.supply.rate

    def supplies(self, work: int, time: int) -> bool:
        """The line often settles it, and costs far less than asking the supply."""
        return work * self.stretch <= time - self.lag or self.problem.supply.time_for(work) <= time

    def settle(self, time: int, work: int, others: Callable[[int], int]) -> int:
        """The least time, from `time` on, by which `work` and the others' demand are supplied."""
        time_for = self.problem.supply.time_for
        while True:
            self.effort -= self.price
            if self.effort < 0:
                raise _EffortSpent
            if (later := time_for(work + others(time))) <= time:
                return time
            time = later

    def worst(self) -> tuple[int, int]:
        """The worst job's arrival and completion, from the start of its busy window."""
        problem, own, peers = self.problem, self.problem.own, self.problem.peers
        everyone = summed([own, *problem.above, *(peer.load for peer in peers)])
        window = self.settle(1, problem.blocking, everyone)
        if not peers and own.arrivals.count(window) == 1:
            return 0, window
        above = summed(problem.above)
        streams = [*peers, Peer(own, 0)]
        steps, caps = [0] * len(streams), [0] * len(streams)
        ahead = [peer.load.within for peer in peers]

        def others(time: int) -> int:
            pairs = zip(ahead, caps, strict=False)
            return above(time) + sum([min(within(time), cap) for within, cap in pairs if cap])

        arrival, finish, worst = 0, 1, (0, 0)
        while window - arrival > (longest := worst[1] - worst[0]):
            for index, step in enumerate(steps):
                if step <= arrival:
                    load, lead = streams[index].load, streams[index].lead
                    caps[index] = load.within(arrival + 1 + lead)
                    steps[index] = load.arrivals.next_step(arrival + lead) - lead
            # Most jobs are done, with all that can go first, before they could be the worst.
            demand = problem.blocking + sum(caps) + above(max(1, arrival + longest))
            self.effort -= self.price // 2
            if self.effort < 0 or not self.supplies(demand, arrival + longest):
                finish = self.settle(finish, problem.blocking + caps[-1], others)
                if finish - arrival > longest:
                    worst = arrival, finish
            arrival = min(steps)
        return worst


def by_cause(demands: Iterable[Demand], window: int) -> Counter[str]:
    terms: Counter[str] = Counter()
    for demand in demands:
        terms[demand.cause] += demand.within(window)
    return terms


def _explain(terms: Counter[str], finish: int, arrival: int = 0) -> Bound:
    return Bound({**terms, "no_supply": finish - terms.total(), "head_start": -arrival})


def response_bound(problem: ResponseProblem, effort: int = EFFORT) -> Bound:
    """The longest response over every job of the longest busy window."""
    own, supply = problem.own, problem.supply
    loads = [own, *problem.above, *(peer.load for peer in problem.peers)]
    if (load := total(demand.rate for demand in loads)) > supply.rate:
        raise overload(load, supply)
    if load == supply.rate and supply.lag:  # its busy window ends soon, or never
        effort //= 100
    try:
        arrival, finish = _BusyWindowSearch(problem, effort).worst()
    except _EffortSpent:
        return _closed_form(problem)
    terms = Counter(
        own_work=own.cost,
        earlier_jobs=own.within(arrival + 1) - own.cost,
        blocking=problem.blocking,
    )
    terms.update(by_cause(problem.above, finish))
    for peer in problem.peers:
        terms[peer.load.cause] += peer.load.within(min(finish, arrival + 1 + peer.lead))
    return _explain(terms, finish, arrival)


def _closed_form(problem: ResponseProblem) -> Bound:
    """The bound with every staircase replaced by the line above it. It holds at a load of 1."""
    left = Leftover(problem.supply, problem.above)
    ahead = total(
        max(Fraction(0), peer.load.burst + peer.load.rate * peer.lead) for peer in problem.peers
    )
    finish = divide_up(left.lag + (problem.blocking + problem.own.burst + ahead) / left.rate)
    return Bound({"own_work": problem.own.cost, "linear": finish - problem.own.cost}, True)


class DeadlineSweep:
    """EDF's bounds for all the tasks of a processor, from one pass over the deadlines.

    The time by which all work with a deadline up to some instant is done does not depend on whose
    job we ask about (Guan and Yi, DATE 2014). `dues` run from an arrival to its deadline.
    """

    def __init__(
        self,
        loads: Sequence[Load],
        dues: Sequence[int],
        supply: Supply,
        above: tuple[Demand, ...],
        blocking: int,
    ) -> None:
        self.above, self.blocking, self.left = above, blocking, Leftover(supply, above)
        everyone = (*above, *bundled(loads))
        if (rate := total(demand.rate for demand in everyone)) > supply.rate:
            raise overload(rate, supply)
        lines = [(load.burst, load.rate, due) for load, due in zip(loads, dues, strict=True)]
        self._columns = np.array(lines, dtype=float).T
        self.steps: list[tuple[int, int, int]] = []
        """Deadlines, the work that can go first, and when it is done. Empty near a load of 1."""
        if rate < supply.rate:
            window = Leftover(supply, everyone).busy_until(blocking)
            if sum(load.arrivals.count(window) for load in loads) <= _JOBS_PER_TASK * len(loads):
                jobs = [
                    (load.arrivals.distance(job) + due, load.arrivals.distance(job), load.cost)
                    for load, due in zip(loads, dues, strict=True)
                    for job in range(load.arrivals.count(window))
                ]
                self.steps = [*self._sweep(sorted(jobs), supply, window)]
        # From each deadline on, the one that leaves least slack.
        self._tightest = [*accumulate(self.steps[::-1], partial(max, key=lambda s: s[2] - s[0]))][
            ::-1
        ]

    def _sweep(
        self, jobs: Sequence[tuple[int, int, int]], supply: Supply, window: int
    ) -> Iterator[tuple[int, int, int]]:
        above, work, finish, coming = summed(self.above), 0, 1, list[tuple[int, int]]()
        rounds = iter(range(_ROUNDS_PER_JOB * len(jobs)))
        for deadline, arrival, cost in jobs:
            heappush(coming, (arrival, cost))
            settled = arrival >= finish
            while not settled:
                while coming and coming[0][0] < finish:
                    work += heappop(coming)[1]
                later = supply.time_for(self.blocking + work + above(finish))
                later = window if next(rounds, None) is None else later
                settled, finish = later <= finish, max(later, finish)
            yield deadline, work, finish

    def bound(self, cost: int, deadline: int) -> Bound:
        """For a task among the loads."""
        if not self.steps:
            bursts, rates, dues = self._columns
            ahead = np.maximum(0, bursts + rates * (float(deadline) - dues)).sum()
            work = self.blocking + ceil(ahead * (1 + 1e-9))
            finish = divide_up(self.left.lag + work / self.left.rate)
            return Bound({"own_work": cost, "linear": finish - cost}, True)
        later = bisect_right(self.steps, deadline, key=lambda step: step[0])
        options = [(deadline, *self.steps[later - 1][1:]), *self._tightest[later : later + 1]]
        due, work, finish = max(options, key=lambda step: step[2] - step[0])
        terms = Counter(own_work=cost, other_tasks=work - cost, blocking=self.blocking)
        terms.update(by_cause(self.above, finish))
        return _explain(terms, finish, due - deadline)


def backlog_bound(cost: int, jobs: int, supply: Supply, above: Sequence[Demand]) -> Bound:
    """The time to finish `jobs` jobs, where `above` bounds what others run in any window."""
    finish = Leftover(supply, tuple(above)).busy_until(jobs * cost)
    terms = Counter(own_work=cost, earlier_jobs=(jobs - 1) * cost)
    terms.update(by_cause(above, finish))
    if terms.total() > finish:
        return Bound({"own_work": cost, "linear": finish - cost}, True)
    return _explain(terms, finish)


def least_of(found: Sequence[Bound | NoBound]) -> Bound:
    """The best of several methods. If none has a bound, the first one's reason."""
    bounds = [bound for bound in found if isinstance(bound, Bound)]
    return min(bounds, key=lambda bound: bound.total) if bounds else need(found[0])
