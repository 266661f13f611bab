"""Upper bounds on the probability that a job is unfinished some time after it arrives.

Releasing all tasks together is not the worst case when costs are random (Chen, Günzel, Bella, von
der Brüggen and Chen, RTSS 2022). Each method here holds for every phasing.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hyperlag.model.analysis.convolution import ZERO, Masses, RandomTime, add_up, sum_of
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.theory.demand import NEVER, Arrivals, divide_up
from hyperlag.model.theory.supply import Supply, supplied

_CHECKPOINTS = 6
_STEPS = 300
_SMALLEST = 1e-16
_CERTAIN = 0.999
_INFLATED_DRAWS = 24
_INFLATED_VALUES = 48


@dataclass(frozen=True)
class JobStream:
    """Jobs with independent costs."""

    arrivals: Arrivals
    cost: RandomTime
    lead: int | None = None
    """Its jobs go first only if they arrive at most this long after ours; None: always."""
    lifetime: int | None = None
    """How long one of its jobs can stay, if there is a limit."""
    members: int = 1
    """How many streams it is the sum of. They arrive alike, but each at a phase of its own."""

    def carry_in(self, counted: bool) -> int:
        """How long before a window one of its jobs can arrive and still run in it."""
        return self.lifetime if counted and self.lifetime is not None else 0

    def reach(self, time: int) -> int:
        return time if self.lead is None else min(time, self.lead + 1)

    def last_before(self, time: int) -> int:
        return self.arrivals.distance(self.arrivals.count(time) - 1)


def merged_streams(streams: Sequence[JobStream]) -> list[JobStream]:
    """Streams that arrive alike, as one."""
    groups: dict[tuple[Arrivals, int | None], list[RandomTime]] = {}
    for stream in streams:
        groups.setdefault((stream.arrivals, stream.lead), []).append(stream.cost)
    return [
        JobStream(arrivals, sum_of(costs), lead, members=len(costs))
        for (arrivals, lead), costs in groups.items()
    ]


def _work(streams: Sequence[JobStream], counts: Sequence[int]) -> Masses:
    pairs = zip(streams, counts, strict=True)
    return add_up([part for stream, count in pairs for part in stream.cost.times(count)])


@dataclass(frozen=True)
class MissProblem:
    """One job against its rivals, for `limit` after it arrives."""

    own: JobStream
    rivals: Sequence[JobStream]
    supply: Supply
    blocking: int
    limit: int

    @cached_property
    def streams(self) -> list[JobStream]:
        return [replace(self.own, lead=0), *self.rivals]

    @cached_property
    def idle(self) -> float:
        """The share of the supply that the mean load leaves."""
        load = sum(s.cost.mean * s.arrivals.burst / s.arrivals.period for s in self.streams)
        return 1 - load / float(self.supply.rate)

    def capacity(self, window: int) -> int:
        return supplied(self.supply, window) - self.blocking

    def checkpoints(self, carried: bool) -> list[int]:
        """A late job is unfinished at every earlier time, so any may be tested. The likeliest
        to show room are those just before a rival's arrival."""
        times = {self.limit}
        for rival in self.rivals:
            ahead = rival.carry_in(carried)
            times.add(rival.last_before(self.limit + ahead) - ahead)

        def room(time: int) -> float:
            counts = [r.arrivals.count(r.reach(time) + r.carry_in(carried)) for r in self.rivals]
            means = (count * r.cost.mean for count, r in zip(counts, self.rivals, strict=True))
            return self.capacity(time) - sum(means)

        return sorted((time for time in times if time > 0), key=room, reverse=True)[:_CHECKPOINTS]


def carry_in(problem: MissProblem) -> float:
    """Counts every rival job that can still be there. Needs that ours never queues."""

    def at(time: int) -> float:
        counts = [r.arrivals.count(r.reach(time) + r.carry_in(True)) for r in problem.rivals]
        return _work(problem.streams, [1, *counts]).exceedance(problem.capacity(time))

    return min(map(at, problem.checkpoints(carried=True)))


def inflation(problem: MissProblem) -> float:
    """Counts a synchronous release's jobs, but the dearest of those that could stand for them.

    Proved for a whole core, no jitter, and rivals in falling order of distinct priorities that
    are aborted at deadlines within their periods.
    """

    def at(time: int) -> float:
        parts, reach = [problem.own.cost.masses], time
        for rival in reversed(problem.rivals):
            assert rival.lifetime is not None
            reach += rival.lifetime
            kept, drawn = rival.arrivals.count(time), rival.arrivals.count(reach)
            if rival.cost.is_fixed:
                parts += rival.cost.times(kept)
            elif drawn > _INFLATED_DRAWS:
                parts += rival.cost.times(drawn)
            else:
                parts.append(rival.cost.masses.coarse(_INFLATED_VALUES).largest(kept, drawn))
        return add_up(parts).exceedance(time)

    return min(map(at, problem.checkpoints(carried=False)))


def backlog(problem: MissProblem) -> float:
    """Needs no aborts. A late job lies in a busy window whose jobs outweigh its supply.

    Looking ever further back for that window's start adds ever more jobs: a random walk. This is
    the probability that the walk ever crosses the supply, by convolution and then by Chernoff.
    """
    if problem.idle <= 0:
        return 1.0
    time, streams = problem.checkpoints(carried=False)[0], problem.streams
    remainder = _Chernoff(problem)
    walk, counted, value, rest = ZERO, [0] * len(streams), 0.0, 1.0
    for age, older in _ages(problem, time):
        if walk.beyond < _CERTAIN:
            counts = [s.arrivals.count(older - 1 + s.reach(time)) for s in streams]
            added = _work(streams, [now - then for now, then in zip(counts, counted, strict=True)])
            walk, counted = (walk + added).cut(problem.capacity(age + time)), counts
        crossed = walk.beyond if walk.beyond < _CERTAIN else 1.0
        if (age and crossed > max(1.5 * value, _SMALLEST)) or crossed == 1:
            crossed = min(crossed, value + _from_each_start(problem, age, older))
        value, rest = crossed, 0.0 if older >= NEVER // 2 else remainder.beyond(older, time)
        if rest <= max(value / 100, _SMALLEST) or value >= _CERTAIN:
            break
    return min(1.0, value + rest)


def _ages(problem: MissProblem, time: int) -> Iterator[tuple[int, int]]:
    """Ranges for how long before the job its busy window began. They widen as they recede."""
    streams, age = problem.streams, 0
    finest = min(time, *(stream.arrivals.period for stream in streams)) // 8 + 1
    for _ in range(_STEPS):
        reaches = ((stream.arrivals, stream.reach(time) - 1) for stream in streams)
        step = min(arrivals.next_step(age + reach) - reach for arrivals, reach in reaches)
        # Powers of two, so that the same numbers of jobs come up again.
        width = finest << int(age * problem.idle / 12 / finest).bit_length() >> 1
        yield age, (age := max(step, age + max(finest, width)))


def _from_each_start(problem: MissProblem, age: int, older: int) -> float:
    """For windows of these ages, the sum over each arrival that could begin one.

    The walk tests them all at one instant. This can test each just before its rivals arrive
    again, which matters where many small costs have the same period.
    """
    streams, end = problem.streams, age + problem.limit

    def counts(length: int) -> list[int]:
        return [s.arrivals.count(min(length, older - 1 + s.reach(length))) for s in streams]

    def room(length: int) -> float:
        means = (count * s.cost.mean for count, s in zip(counts(length), streams, strict=True))
        return problem.capacity(length) - sum(means)

    length = max({end, *(stream.last_before(end) for stream in streams)} - {0}, key=room)
    starts = sum(stream.members * stream.arrivals.count(older - age) for stream in streams)
    return starts * _work(streams, counts(length)).exceedance(problem.capacity(length))


class _Chernoff:
    """Chernoff's bound on a job being unfinished, as a geometric series over busy windows."""

    def __init__(self, problem: MissProblem) -> None:
        self.problem, streams = problem, problem.streams
        longest = max(stream.cost.longest for stream in streams)
        tilts = np.geomspace(1e-4, 1e4, 96) / max(longest, 1)
        moments = np.array([s.arrivals.burst * s.cost.log_moments(tilts) for s in streams])
        self.periods = np.array([stream.arrivals.period for stream in streams], dtype=float)
        decay = tilts * float(problem.supply.rate) - (1 / self.periods) @ moments
        falling = decay > 0
        self.tilts, self.moments, self.decay = tilts[falling], moments[:, falling], decay[falling]

    def beyond(self, age: int, time: int) -> float:
        """For `time` after its arrival, in windows that began at least `age` before that."""
        problem, supply = self.problem, self.problem.supply
        stride = min(time, self.periods.min())
        spans = [max(0, s.reach(time) + stride + s.arrivals.jitter) for s in problem.streams]
        lack = problem.blocking + 1 + float(supply.rate) * (divide_up(supply.lag) - time)
        level = self.tilts * lack + (1 + np.array(spans) / self.periods) @ self.moments
        level -= np.log(-np.expm1(-self.decay * stride)) + self.decay * age
        return float(np.exp(level.min(initial=0.0)))


def probable_response(problem: MissProblem, risk: float) -> int | None:
    """A response time that a job exceeds with a probability of `risk` at most."""
    if problem.idle <= 0:
        return None
    bound, times = _Chernoff(problem), range(1, LONGEST_TIME)
    index = bisect_left(times, True, key=lambda time: bound.beyond(0, time) <= risk)
    return times[index] if index < len(times) else None
