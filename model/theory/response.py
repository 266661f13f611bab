"""Response-time analysis of one stream of jobs, from a job's arrival to its completion.

Fixed priority, first come first served and EDF differ only in which of a rival's jobs go first,
so one busy-window search serves them all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil

from hyperlag.model.theory.demand import (
    Demand,
    GlobalInterference,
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
        sizes = [len(d.rivals) if isinstance(d, GlobalInterference) else 1 for d in problem.above]
        self.price = 4 + sum(sizes) + len(problem.peers)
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
        window, above = self.settle(1, problem.blocking, everyone), summed(problem.above)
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


def global_interference(
    cause: str, rivals: Sequence[Sequence[Demand] | NoBound], processors: int
) -> GlobalInterference:
    """A rival whose demand has no limit keeps one of the processors to itself."""
    endless = [rival for rival in rivals if isinstance(rival, NoBound)]
    if len(endless) >= processors:
        raise NoBound(*endless[0].args)
    limited = tuple(tuple(rival) for rival in rivals if not isinstance(rival, NoBound))
    return GlobalInterference(cause, limited, processors - len(endless))
