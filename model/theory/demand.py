"""How often things arrive at worst, and how much time they can ask for in a window."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Protocol, Self, TypeVar

import numpy as np

from hyperlag.model.base.distributions import Floats

T = TypeVar("T")
NEVER = 2**80
"""The period of something that happens once."""
_EXACT_TERMS = 32
_GRAIN = 2**100
_STEPS_PER_OCTAVE = 16
_SLOPE_MARGIN = 1.2
_FEW = 200


_ratio: Callable[[int, int], Fraction] = lru_cache(maxsize=4096)(Fraction)


class NoBound(Exception):
    """There is no finite bound; the message says why. Also kept as a value, see `attempt`."""


def attempt(compute: Callable[..., T], *arguments: object) -> T | NoBound:
    try:
        return compute(*arguments)
    except NoBound as reason:
        return reason.with_traceback(None)


def need(value: T | NoBound) -> T:
    if isinstance(value, NoBound):
        raise NoBound(*value.args)
    return value


def or_none(value: T | NoBound) -> T | None:
    return None if isinstance(value, NoBound) else value


def divide_up(dividend: int | Fraction, divisor: int | Fraction = 1) -> int:
    return -(-dividend // divisor)


def common_denominator(fractions: Iterable[Fraction]) -> tuple[list[int], int]:
    """Their numerators over it. Many coprime denominators would be slow, so those round up."""
    terms = [term.as_integer_ratio() for term in fractions]
    denominators = {below for _, below in terms}
    common = math.lcm(*denominators) if len(denominators) <= _EXACT_TERMS else _GRAIN
    return [-(-above * common // below) for above, below in terms], common


def total(fractions: Iterable[Fraction]) -> Fraction:
    numerators, common = common_denominator(fractions)
    return Fraction(sum(numerators), common)


@dataclass(frozen=True)
class Arrivals:
    """Bursts at least `period` apart, their members `gap` apart, each late by up to `jitter`."""

    period: int
    jitter: int = 0
    burst: int = 1
    gap: int = 0

    @classmethod
    def of_bursts(cls, period: int, jitter: int, burst: int, gap: int) -> Self:
        """Also for bursts that overlap, or that follow each other more closely than `gap`."""
        if burst * gap <= period:
            return cls(period, jitter, burst, gap if burst > 1 else 0)
        even = period // burst
        return cls(period, jitter + (burst - 1) * (gap - even), burst, even)

    def count(self, window: int) -> int:
        """The most in any half-open window."""
        if window <= 0:
            return 0
        whole, rest = divmod(window + self.jitter - 1, self.period)
        if not self.gap:
            return (whole + 1) * self.burst
        return whole * self.burst + min(self.burst, rest // self.gap + 1)

    def distance(self, later: int) -> int:
        """The least time from one arrival to the `later`-th after it."""
        whole, rest = divmod(later, self.burst)
        return max(0, whole * self.period + rest * self.gap - self.jitter)

    def next_step(self, time: int) -> int:
        """The first instant after `time` at which the densest pattern has an arrival."""
        return self.distance(self.count(time + 1))

    def covered(self, length: int, window: int) -> int:
        """The most of a window that lies within `length` after some arrival."""
        if self.burst > 1 or length > self.period:
            return self.count(window + length) * length
        whole, rest = divmod(window + self.jitter, self.period)
        return whole * length + min(length, rest)

    def delayed(self, delay: int) -> Self:
        return type(self)(self.period, self.jitter + delay, self.burst, self.gap) if delay else self


ONCE = Arrivals(NEVER)


def densest(patterns: Sequence[Arrivals]) -> Arrivals:
    """A pattern with at least as many arrivals in any window as each of these.

    It covers an AND-join, whose n-th arrival is the latest of its inputs' n-th.
    """
    if len({(each.period, each.burst, each.gap) for each in patterns}) == 1:
        return max(patterns, key=lambda each: each.jitter)
    gaps = [each.period // each.burst for each in patterns]
    period = min(gaps)
    jitter = max(
        each.jitter + (each.burst - 1) * gap - (gap - period)
        for each, gap in zip(patterns, gaps, strict=True)
    )
    return Arrivals(max(period, 1), max(jitter, 0))


class Demand(Protocol):
    """Time asked for, with `within(t) <= burst + rate * (t - 1)`."""

    @property
    def cause(self) -> str: ...

    @property
    def rate(self) -> Fraction: ...

    @property
    def burst(self) -> Fraction: ...

    def within(self, window: int) -> int: ...


@dataclass(frozen=True)
class Load:
    """The same cost at each arrival."""

    cause: str
    arrivals: Arrivals
    cost: int

    def within(self, window: int) -> int:
        return self.arrivals.count(window) * self.cost

    @property
    def rate(self) -> Fraction:
        return _ratio(self._each_period, self.arrivals.period)

    @property
    def burst(self) -> Fraction:
        period, jitter = self.arrivals.period, self.arrivals.jitter
        return _ratio(self.arrivals.burst * self.cost * period + self._each_period * jitter, period)

    @property
    def _each_period(self) -> int:
        return 0 if self.arrivals.period == NEVER else self.arrivals.burst * self.cost

    def delayed(self, delay: int) -> "Load":
        return Load(self.cause, self.arrivals.delayed(delay), self.cost) if delay else self


def summed(demands: Iterable[Demand]) -> Callable[[int], int]:
    """Their total in a window above zero. Searches spend their time here, so it is unrolled."""
    steps, others = [], []
    for demand in demands:
        if isinstance(demand, Load) and not demand.arrivals.gap:
            arrivals = demand.arrivals
            steps.append((-arrivals.jitter, arrivals.period, -arrivals.burst * demand.cost))
        else:
            others.append(demand.within)

    def within(window: int) -> int:
        amount = 0
        for start, period, cost in steps:
            amount += (start - window) // period * cost
        for other in others:
            amount += other(window)
        return amount

    return within


def deferrable(cause: str, budget: int, period: int) -> Load:
    """What a deferrable server can take: one budget at a period's end, the next at once."""
    return Load(cause, Arrivals(period, max(0, period - budget)), budget)


def spread(amounts: Sequence[int], processors: int) -> int:
    """For how long these can fill all processors, if each occupies only one at a time."""
    if len(amounts) < processors:
        return 0
    rest = sum(amounts)
    longest = rest // processors
    if max(amounts) <= longest:
        return longest
    for taken, amount in enumerate(sorted(amounts, reverse=True)[: processors - 1], start=1):
        if amount <= longest:  # it fits on one processor, and so do all that follow
            break
        rest -= amount
        longest = min(longest, rest // (processors - taken))
    return longest


@dataclass(frozen=True)
class AtMost:
    """A demand that stops growing at `burst`."""

    demand: Demand
    burst: Fraction
    rate: Fraction = Fraction(0)

    @property
    def cause(self) -> str:
        return self.demand.cause

    def within(self, window: int) -> int:
        return min(self.demand.within(window), int(self.burst))


def poisson_limit(mean: float, risk: float) -> int:
    """The least k for which P(N > k) <= risk; for large means, Bernstein's bound on it."""
    if mean > _FEW:
        surprise = -math.log(risk)
        return math.ceil(mean + math.sqrt(2 * mean * surprise) + surprise)
    count, following = 0, mean * math.exp(-mean)
    # Beyond the mean the masses fall faster than a geometric series.
    while count + 2 <= mean or following / (1 - mean / (count + 2)) > risk:
        count += 1
        following *= mean / (count + 1)
    return count


class StallLengths:
    """The lengths of one source's stalls, as Chernoff's bound needs them."""

    def __init__(self, lengths: Floats, probabilities: Floats) -> None:
        self.longest = max(1.0, float(lengths.max()))
        self.tilts = np.geomspace(1e-3, 60, 64) / self.longest
        growth = np.expm1(np.outer(self.tilts, lengths)) @ probabilities
        self.tilted_means = growth / self.tilts


@dataclass(frozen=True, eq=False)
class StallDemand:
    """One source of stalls, as the lesser of two limits that each fail with probability `risk`.

    One counts stalls and takes each at its longest, which suits rare ones. The other is
    Chernoff's bound on their sum, which suits frequent ones that are mostly short.
    """

    lengths: StallLengths
    every: float
    risk: float
    carried: int = 0
    """How long before the window a stall may have begun and still reach into it."""
    cause: str = "stalls"
    _known: dict[int, int] = field(default_factory=dict)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Slopes and intercepts of Chernoff's bound, one pair per tilt."""
        slopes = self.lengths.tilted_means / self.every
        return slopes, -math.log(self.risk) / self.lengths.tilts + slopes * self.carried

    def within(self, window: int) -> int:
        if window <= 0:
            return 0
        step = math.ceil(math.log2(window) * _STEPS_PER_OCTAVE)
        if step not in self._known:
            time = 2 ** (step / _STEPS_PER_OCTAVE)
            slopes, intercepts = self._lines
            count = poisson_limit((time + self.carried) / self.every, self.risk)
            limit = min(count * self.lengths.longest, (slopes * time + intercepts).min())
            self._known[step] = math.ceil(limit)
        return self._known[step]

    @cached_property
    def _line(self) -> tuple[Fraction, Fraction]:
        slopes, intercepts = self._lines
        index = np.flatnonzero(slopes <= _SLOPE_MARGIN * slopes[0])[-1]
        slope = slopes[index] * 2 ** (1 / _STEPS_PER_OCTAVE)
        rate = Fraction(math.ceil(slope * 2**40), 2**40)
        return rate, math.ceil(intercepts[index]) + 1 + rate

    @property
    def rate(self) -> Fraction:
        return self._line[0]

    @property
    def burst(self) -> Fraction:
        return self._line[1]
