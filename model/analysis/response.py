"""Response-time analysis of one stream of jobs, from a job's arrival to its completion.

Fixed priority, first come first served and EDF differ only in which of a rival's jobs go first,
so one busy-window search serves them all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from hyperlag.model.analysis.demand import (
    Demand,
    Load,
    NoBound,
    Spread,
    divide_up,
    total,
)
from hyperlag.model.analysis.supply import Leftover, Supply, overload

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
class Contest:
    """Everything that one stream of jobs is up against on one processor."""

    own: Load
    supply: Supply
    above: tuple[Demand, ...] = ()
    peers: tuple[Peer, ...] = ()
    blocking: int = 0


class _Tired(Exception):
    pass


class _Search:
    def __init__(self, contest: Contest, effort: int) -> None:
        self.contest, self.effort = contest, effort

    def settle(self, time: int, work: int, capped: Sequence[tuple[Load, int]]) -> int:
        """The least fixed point from `time` on. Each of `capped` stops arriving at its limit."""
        above, time_for = self.contest.above, self.contest.supply.time_for
        while True:
            self.effort -= 3 + len(above) + len(capped)
            if self.effort < 0:
                raise _Tired
            demand = work + sum([demand.within(time) for demand in above])
            demand += sum([load.within(time if time < end else end) for load, end in capped])
            if (later := time_for(demand)) <= time:
                return time
            time = later

    def worst(self) -> tuple[int, int]:
        """The worst job's arrival and completion, from the start of its busy window."""
        own, peers, blocking = self.contest.own, self.contest.peers, self.contest.blocking
        everyone = [(load, 2**100) for load in (own, *(peer.load for peer in peers))]
        window = self.settle(1, blocking, everyone)
        steps = [0, *(peer.load.arrivals.next_step(peer.lead) - peer.lead for peer in peers)]
        streams = [Peer(own, 0), *peers]
        arrival, finish, worst = 0, 1, (0, 0)
        while window - arrival > worst[1] - worst[0]:
            capped = [(peer.load, arrival + 1 + peer.lead) for peer in peers]
            finish = self.settle(finish, blocking + own.within(arrival + 1), capped)
            if finish - arrival > worst[1] - worst[0]:
                worst = arrival, finish
            for index, stream in enumerate(streams):
                if steps[index] <= arrival:
                    following = stream.load.arrivals.next_step(arrival + stream.lead)
                    steps[index] = following - stream.lead
            arrival = min(steps)
        return worst


def by_cause(demands: Iterable[Demand], window: int) -> Counter[str]:
    terms: Counter[str] = Counter()
    for demand in demands:
        terms[demand.cause] += demand.within(window)
    return terms


def _explain(terms: Counter[str], finish: int, arrival: int = 0) -> Bound:
    return Bound({**terms, "no_supply": finish - terms.total(), "head_start": -arrival})


def response_bound(contest: Contest, effort: int = EFFORT) -> Bound:
    """The longest response over every job of the longest busy window."""
    own, supply = contest.own, contest.supply
    loads = [own, *contest.above, *(peer.load for peer in contest.peers)]
    if (load := total(demand.rate for demand in loads)) > supply.rate:
        raise overload(load, supply)
    try:
        arrival, finish = _Search(contest, effort).worst()
    except _Tired:
        return _closed_form(contest)
    terms = Counter(
        own_work=own.cost,
        earlier_jobs=own.within(arrival + 1) - own.cost,
        blocking=contest.blocking,
    )
    terms.update(by_cause(contest.above, finish))
    for peer in contest.peers:
        terms[peer.load.cause] += peer.load.within(min(finish, arrival + 1 + peer.lead))
    return _explain(terms, finish, arrival)


def _closed_form(contest: Contest) -> Bound:
    """The bound with every staircase replaced by the line above it. It holds at a load of 1."""
    left = Leftover(contest.supply, contest.above)
    ahead = total(
        max(Fraction(0), peer.load.burst + peer.load.rate * peer.lead) for peer in contest.peers
    )
    finish = divide_up(left.lag + (contest.blocking + contest.own.burst + ahead) / left.rate)
    return Bound({"own_work": contest.own.cost, "linear": finish - contest.own.cost}, True)


def backlog_bound(cost: int, jobs: int, supply: Supply, above: Sequence[Demand]) -> Bound:
    """The time to finish `jobs` jobs, where `above` bounds what others run in any window."""
    finish = Leftover(supply, tuple(above)).busy_until(jobs * cost)
    terms = Counter(own_work=cost, earlier_jobs=(jobs - 1) * cost)
    terms.update(by_cause(above, finish))
    if terms.total() > finish:
        return Bound({"own_work": cost, "linear": finish - cost}, True)
    return _explain(terms, finish)


def crowd(cause: str, rivals: Sequence[Sequence[Demand] | NoBound], lanes: int) -> Spread:
    """Rivals for `lanes` processors. One whose demand has no limit keeps a processor to itself."""
    endless = [rival for rival in rivals if isinstance(rival, NoBound)]
    if len(endless) >= lanes:
        raise NoBound(*endless[0].args)
    limited = tuple(tuple(rival) for rival in rivals if not isinstance(rival, NoBound))
    return Spread(cause, limited, lanes - len(endless))
