"""Upper bounds on the probability that one job is unfinished at a given time after it arrives.

Releasing all tasks together is not the worst case when costs are random (Chen, Günzel, Bella, von
der Brüggen and Chen, RTSS 2022). Each method here holds for every phasing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperlag.model.analysis.convolution import Masses, add_up
from hyperlag.model.theory.demand import NEVER, Arrivals, divide_up
from hyperlag.model.theory.supply import Supply, supplied

_CHECKPOINTS = 6
_STEPS = 300
_SMALLEST = 1e-16
_INFLATED_DRAWS = 24
_INFLATED_VALUES = 48


@dataclass(frozen=True)
class JobStream:
    """Jobs with independent costs."""

    arrivals: Arrivals
    cost: Masses
    lead: int | None = None
    """Its jobs go first only if they arrive at most this long after ours; None: always."""
    lifetime: int | None = None
    """How long one of its jobs can stay, if there is a limit."""

    def reach(self, time: int) -> int:
        return time if self.lead is None else min(time, self.lead + 1)


@dataclass(frozen=True)
class Race:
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
            ahead = rival.lifetime or 0 if carried else 0
            count = rival.arrivals.count(self.limit + ahead)
            times.add(rival.arrivals.distance(count - 1) - ahead)

        def room(time: int) -> float:
            counts = [
                r.arrivals.count(r.reach(time) + (r.lifetime or 0) * carried) for r in self.rivals
            ]
            means = (count * r.cost.mean for count, r in zip(counts, self.rivals, strict=True))
            return self.capacity(time) - sum(means)

        return sorted((time for time in times if time > 0), key=room, reverse=True)[:_CHECKPOINTS]


def carry_in(race: Race) -> float:
    """Counts every rival job that can still be there. Needs that ours never queues."""

    def at(time: int) -> float:
        parts = [race.own.cost]
        for rival in race.rivals:
            assert rival.lifetime is not None
            parts.append(rival.cost.times(rival.arrivals.count(rival.reach(time) + rival.lifetime)))
        return add_up(parts).exceedance(race.capacity(time))

    return min(map(at, race.checkpoints(carried=True)))


def inflation(race: Race) -> float:
    """Counts a synchronous release's jobs, but the dearest of those that could stand for them.

    Proved for a whole core, no jitter, and rivals in falling order of distinct priorities that
    are aborted at deadlines within their periods.
    """

    def at(time: int) -> float:
        parts, reach = [race.own.cost], time
        for rival in reversed(race.rivals):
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

    return min(map(at, race.checkpoints(carried=False)))


def backlog(race: Race) -> float:
    """Needs no aborts. A late job lies in a busy window whose jobs outweigh its supply.

    Looking ever further back for that window's start adds ever more jobs: a random walk. This is
    the probability that the walk ever crosses the supply, by convolution and then by Chernoff.
    """
    time = race.checkpoints(carried=False)[0]
    streams = [race.own, *race.rivals]
    reaches = [1, *(rival.reach(time) for rival in race.rivals)]
    load = sum(s.cost.mean * s.arrivals.burst / s.arrivals.period for s in streams)
    if (idle := 1 - load / float(race.supply.rate)) <= 0:
        return 1.0
    remainder = _Remainder(race, streams, reaches, time)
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
        walk = (walk + add_up(added)).cut(race.capacity(age + time))
        age = older
        rest = 0.0 if age >= NEVER // 2 else remainder.from_age(age)
        if rest <= max(walk.beyond / 100, _SMALLEST) or walk.beyond >= 0.999:
            break
    return min(1.0, walk.beyond + rest)


class _Remainder:
    """Chernoff's bound, summed as a geometric series over all windows older than some age."""

    def __init__(
        self, race: Race, streams: Sequence[JobStream], reaches: Sequence[int], time: int
    ) -> None:
        longest = max(float(stream.cost.values[-1]) for stream in streams)
        tilts = np.geomspace(1e-4, 1e4, 96) / max(longest, 1)
        rate = float(race.supply.rate)
        stride = min(time, *(stream.arrivals.period for stream in streams))
        level = tilts * (race.blocking + 1 + rate * (divide_up(race.supply.lag) - time))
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
