"""The least time that a vCPU is given in any window throughout which it has work."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Protocol

from hyperlag.model.base.units import format_duration
from hyperlag.model.theory.demand import (
    Demand,
    NoBound,
    common_denominator,
    divide_up,
    summed,
    total,
)

OVERLOAD = "overload: "
_ROUNDS = 1000
_ROUNDS_IN_ALL = 50_000


class Supply(Protocol):
    """With `time_for(work) <= lag + work / rate`."""

    @property
    def rate(self) -> Fraction: ...

    @property
    def lag(self) -> Fraction: ...

    def time_for(self, work: int) -> int:
        """The longest that it takes to be given `work`."""


@dataclass(frozen=True)
class Guarantee:
    """What the host scheduler promises a vCPU: `supply`, less what `rivals` take of it."""

    model: str
    supply: Supply
    rivals: tuple[Demand, ...] = ()
    shortfall: str | None = None
    """Why it may get less than its whole budget in some period."""
    reserved: Supply | None = None
    """What it would get with more work, where `supply` relies on its having little."""


def supplied(supply: Supply, window: int) -> int:
    """The supply bound function: the inverse of `time_for`."""
    return bisect_left(range(1, window + 1), True, key=lambda w: supply.time_for(w) > window)


@dataclass(frozen=True)
class Dedicated:
    rate: Fraction = Fraction(1)
    lag: Fraction = Fraction(0)

    def time_for(self, work: int) -> int:
        return work


DEDICATED = Dedicated()


@dataclass(frozen=True)
class Periodic:
    """`budget` within the first `within` of every period: the explicit-deadline periodic model.

    With `within` equal to the period it is the periodic resource; equal to the budget, a fixed
    slot (TDMA). The first `debt` of what it gives may be owed for an earlier overrun.
    """

    budget: int
    period: int
    within: int
    debt: int = 0

    def time_for(self, work: int) -> int:
        if work <= 0:
            return 0
        work += self.debt
        gaps = -(-work // self.budget) * (self.period - self.budget)
        return self.within - self.budget + work + gaps

    def describe(self) -> str:
        budget, period, within = map(format_duration, (self.budget, self.period, self.within))
        if self.within == self.budget:
            return f"TDMA: {budget} in every {period}"
        if self.within == self.period:
            return f"periodic resource: {budget} in every {period}"
        return f"{budget} within the first {within} of every {period}"

    @cached_property
    def rate(self) -> Fraction:
        return Fraction(self.budget, self.period)

    @cached_property
    def lag(self) -> Fraction:
        return self.period + self.within - 2 * self.budget + self.debt / self.rate


@dataclass(frozen=True)
class SlotSupply:
    """Fixed slots, as (start, end), in a repeating frame."""

    slots: tuple[tuple[int, int], ...]
    frame: int
    early: tuple[int, ...] = ()
    """For each slot, how much sooner it may lie, if its place is not fixed."""

    @cached_property
    def _walks(self) -> list[tuple[list[int], list[int]]]:
        """From the end of each slot: the work given by the end of each later one, and the gaps."""
        walks = []
        for index, (_, origin) in enumerate(self.slots, start=1):
            origin -= self.early[index - 1] if self.early else 0
            wrapped = [(start + self.frame, end + self.frame) for start, end in self.slots[:index]]
            given, gaps = [0], [0]
            for start, end in [*self.slots[index:], *wrapped]:
                gaps.append(start - origin - given[-1])
                given.append(given[-1] + end - start)
            walks.append((given, gaps))
        return walks

    @cached_property
    def _share(self) -> int:
        return sum(end - start for start, end in self.slots)

    def time_for(self, work: int) -> int:
        if work <= 0:
            return 0
        frames, rest = divmod(work - 1, self._share)
        gap = max(gaps[bisect_left(given, rest + 1)] for given, gaps in self._walks)
        return frames * self.frame + rest + 1 + gap

    @cached_property
    def rate(self) -> Fraction:
        return Fraction(self._share, self.frame)

    @cached_property
    def lag(self) -> Fraction:
        return max(
            gap + before - before / self.rate
            for given, gaps in self._walks
            for before, gap in zip(given, gaps[1:], strict=False)
        )


def overload(load: Fraction, supply: Supply) -> NoBound:
    return NoBound(
        f"{OVERLOAD}the worst-case demand is {float(load):.4g} of a core, "
        f"and {float(supply.rate):.4g} is guaranteed"
    )


@dataclass(frozen=True)
class Leftover:
    """What remains of `base` after demands that always go first."""

    base: Supply
    demands: tuple[Demand, ...]

    @cached_property
    def rate(self) -> Fraction:
        load = total(demand.rate for demand in self.demands)
        if load >= self.base.rate:
            raise overload(load, self.base)
        return self.base.rate - load

    @cached_property
    def lag(self) -> Fraction:
        burst = total(demand.burst for demand in self.demands)
        return (self.base.lag * self.base.rate + burst) / self.rate

    def time_for(self, work: int) -> int:
        return self.busy_until(work) if work > 0 else 0

    def busy_until(self, work: int = 0) -> int:
        """The longest time until `work` is done and none of the demands is waiting."""
        time, time_for, within = max(int(work * self._stretch), 1), self.base.time_for, self._within
        for _ in zip(range(_ROUNDS), self._allowance, strict=False):
            if (later := time_for(work + within(time))) <= time:
                return later
            time = later
        lag, stretch, below = self._line
        return divide_up(lag + work * stretch, below)

    @cached_property
    def _line(self) -> tuple[int, int, int]:
        (lag, stretch), below = common_denominator([self.lag, 1 / self.rate])
        return lag, stretch, below

    @cached_property
    def _stretch(self) -> float:
        """No work is done sooner than at the long-run rate, so a search can start there."""
        return 0.999 / float(self.rate)

    @cached_property
    def _allowance(self) -> Iterator[int]:
        """Searches call this one from inside their own, so all its steps together are limited."""
        return iter(range(_ROUNDS_IN_ALL))

    @cached_property
    def _within(self) -> Callable[[int], int]:
        return summed(self.demands)


@dataclass(frozen=True)
class Nested:
    """`inner`, counted in the time that `outer` gives."""

    inner: Supply
    outer: Supply

    def time_for(self, work: int) -> int:
        return self.outer.time_for(self.inner.time_for(work))

    @cached_property
    def rate(self) -> Fraction:
        return self.inner.rate * self.outer.rate

    @cached_property
    def lag(self) -> Fraction:
        return self.outer.lag + self.inner.lag / self.outer.rate


@dataclass(frozen=True)
class Contended:
    """A deferrable server whose rivals can take whole periods from it, budget and all.

    In a period of which the rivals leave x, it gets min(budget, x), which is at least
    x * budget / period. That adds up over whole periods, whichever of them the rivals hit.
    """

    budget: int
    period: int
    left: Supply

    def time_for(self, work: int) -> int:
        if work <= 0:
            return 0
        time = self.left.time_for(divide_up(work * self.period, self.budget))
        return (1 + divide_up(time, self.period)) * self.period

    @cached_property
    def rate(self) -> Fraction:
        return self.left.rate * Fraction(self.budget, self.period)

    @cached_property
    def lag(self) -> Fraction:
        return 2 * self.period + self.left.lag + 1 / self.left.rate


@dataclass(frozen=True)
class Best:
    """Several guarantees that all hold."""

    options: Sequence[Supply]
    _known: dict[int, int] = field(default_factory=dict, compare=False)

    def time_for(self, work: int) -> int:
        if work not in self._known:
            (_, first), *others = self._by_rate
            time = first.time_for(work)
            for stretch, option in others:
                if work * stretch < time:  # none gives work sooner than at its long-run rate
                    time = min(time, option.time_for(work))
            self._known[work] = time
        return self._known[work]

    @cached_property
    def _by_rate(self) -> list[tuple[float, Supply]]:
        stretches = ((0.999 / float(option.rate), option) for option in self.options)
        return sorted(stretches, key=lambda pair: pair[0])

    @cached_property
    def _fastest(self) -> Supply:
        return max(self.options, key=lambda option: (option.rate, -option.lag))

    @property
    def rate(self) -> Fraction:
        return self._fastest.rate

    @property
    def lag(self) -> Fraction:
        return self._fastest.lag
