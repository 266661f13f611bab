"""Many demands at once. Kept as columns of numbers, they cost little more to add up than one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.theory.demand import (
    Demand,
    Load,
    NoBound,
    common_denominator,
    need,
    spread,
    summed,
    total,
)

Integers = NDArray[np.int64]
MANY = 32
"""From this many on, arrays are quicker than a loop."""
_LARGE = 2**60
"""Times below this can be added to each other in 64 bits."""


def _is_plain(load: Demand | NoBound) -> bool:
    if not isinstance(load, Load) or load.arrivals.gap:
        return False
    return max(load.arrivals.jitter, load.arrivals.burst * load.cost) < _LARGE


def _columns(loads: Sequence[Load]) -> Integers:
    rows = [
        (
            -each.arrivals.jitter,
            min(each.arrivals.period, 2 * _LARGE),
            -each.arrivals.burst * each.cost,
        )
        for each in loads
    ]
    return np.array(rows, dtype=np.int64).reshape(-1, 3).T.copy()


def _longest_window(rate: Fraction, burst: Fraction) -> int:
    """For which the demand fits in 64 bits."""
    return _LARGE // (1 + math.ceil(rate)) if burst < _LARGE else 0


class LoadSum:
    """Loads of one cause."""

    def __init__(self, cause: str, columns: Integers, rate: Fraction, burst: Fraction) -> None:
        self.cause, self.rate, self.burst = cause, rate, burst
        self.columns, self._fits = (*columns,), _longest_window(rate, burst)
        self._known: dict[int, int] = {}

    def within(self, window: int) -> int:
        if window <= 0:
            return 0
        if window not in self._known:
            start, period, cost = self.columns
            if window > self._fits:
                start, period, cost = (column.astype(object) for column in self.columns)
            self._known[window] = int(((start - window) // period).dot(cost))
        return self._known[window]


class LoadTable:
    """Loads of one cause, from which many different selections are added up."""

    def __init__(self, loads: Sequence[Load | NoBound]) -> None:
        self.loads = loads
        self._plain = np.array([_is_plain(load) for load in loads], dtype=bool)

    @cached_property
    def _plain_loads(self) -> list[Load]:
        return [need(self.loads[row]) for row in np.flatnonzero(self._plain).tolist()]

    @cached_property
    def _columns(self) -> Integers:
        return _columns(self._plain_loads)

    @cached_property
    def _lines(self) -> tuple[NDArray[np.object_], int]:
        """The numerators of the rates and the bursts, and their denominator."""
        loads = self._plain_loads
        numerators, below = common_denominator([part for x in loads for part in (x.rate, x.burst)])
        return np.array(numerators, dtype=object).reshape(-1, 2), below

    def select(self, chosen: NDArray[np.bool_]) -> list[Demand]:
        """Raises the first `NoBound` among them."""
        rows = np.flatnonzero(chosen[self._plain])
        if len(rows) < MANY:
            return [need(self.loads[row]) for row in np.flatnonzero(chosen).tolist()]
        others = [need(self.loads[row]) for row in np.flatnonzero(chosen & ~self._plain).tolist()]
        numerators, below = self._lines
        rate, burst = (Fraction(above, below) for above in numerators[rows].sum(axis=0))
        columns = self._columns.take(rows, axis=1)
        return [LoadSum(self._plain_loads[0].cause, columns, rate, burst), *others]


def bundled(loads: Sequence[Load]) -> list[Demand]:
    """The same demand, with the loads of each cause as one if there are many."""
    if len(loads) < MANY:
        return [*loads]
    causes: dict[str, list[Load]] = {}
    for load in loads:
        causes.setdefault(load.cause, []).append(load)
    tables = map(LoadTable, causes.values())
    return [each for table in tables for each in table.select(np.ones(len(table.loads), bool))]


class Rival:
    """Demands that run one at a time. It keeps what every search among rivals needs of it."""

    def __init__(self, demands: Sequence[Demand]) -> None:
        self.demands = demands

    @cached_property
    def within(self) -> Callable[[int], int]:
        return summed(self.demands)

    @cached_property
    def line(self) -> tuple[Fraction, Fraction]:
        return total(d.rate for d in self.demands), total(d.burst for d in self.demands)

    @cached_property
    def columns(self) -> Integers | None:
        loads = [each for each in self.demands if isinstance(each, Load) and _is_plain(each)]
        return _columns(loads) if loads and len(loads) == len(self.demands) else None


@dataclass(frozen=True)
class GlobalInterference:
    """Rivals that hold us up only while they fill all of several cores or vCPUs."""

    cause: str
    rivals: tuple[Rival, ...]
    processors: int
    _known: dict[int, int] = field(default_factory=dict, compare=False)

    def within(self, window: int) -> int:
        if window not in self._known:
            self._known[window] = self._find(window) if window > 0 else 0
        return self._known[window]

    def _find(self, window: int) -> int:
        if len(self.rivals) < MANY or window > self._fits:
            return spread([rival.within(window) for rival in self.rivals], self.processors)
        (start, period, cost), firsts, others = self._table
        amounts = np.add.reduceat((start - window) // period * cost, firsts).tolist()
        return spread(amounts + [rival.within(window) for rival in others], self.processors)

    @cached_property
    def _table(self) -> tuple[Integers, list[int], list[Rival]]:
        """All plain rivals side by side, where each begins, and the other rivals."""
        parts = [rival.columns for rival in self.rivals if rival.columns is not None]
        firsts = [*accumulate((part.shape[1] for part in parts), initial=0)][:-1]
        others = [rival for rival in self.rivals if rival.columns is None]
        return np.concatenate([_columns(()), *parts], axis=1), firsts, others

    @cached_property
    def _lines(self) -> tuple[list[tuple[int, int]], int]:
        numerators, below = common_denominator([part for r in self.rivals for part in r.line])
        return sorted(zip(numerators[::2], numerators[1::2], strict=True)), below

    @cached_property
    def _fits(self) -> int:
        lines, below = self._lines
        return _longest_window(*(Fraction(max(part), below) for part in zip(*lines, strict=True)))

    @cached_property
    def _line(self) -> tuple[Fraction, Fraction]:
        lines, below = self._lines
        if len(lines) < self.processors:
            return Fraction(0), Fraction(0)
        rate, burst = map(sum, zip(*lines, strict=True))
        options, scale = [], math.lcm(*range(1, self.processors + 1))
        for processors, heaviest in zip(range(self.processors, 0, -1), lines[::-1], strict=False):
            options.append((rate * (scale // processors), burst * (scale // processors)))
            rate, burst = rate - heaviest[0], burst - heaviest[1]
        rate, burst = min(options)
        return Fraction(rate, below * scale), Fraction(burst, below * scale)

    @property
    def rate(self) -> Fraction:
        return self._line[0]

    @property
    def burst(self) -> Fraction:
        return self._line[1]


def global_interference(
    cause: str, rivals: Sequence[Rival | NoBound], processors: int
) -> GlobalInterference:
    """A rival whose demand has no limit keeps one of the processors to itself."""
    endless = [rival for rival in rivals if isinstance(rival, NoBound)]
    if len(endless) >= processors:
        raise NoBound(*endless[0].args)
    limited = tuple(rival for rival in rivals if not isinstance(rival, NoBound))
    return GlobalInterference(cause, limited, processors - len(endless))


def effort_of(demand: Demand) -> int:
    """What one evaluation takes, counted in those of a single load."""
    if isinstance(demand, LoadSum):
        return 8 + len(demand.columns[0]) // MANY
    if isinstance(demand, GlobalInterference):
        return min(len(demand.rivals), MANY + len(demand.rivals) // 8)
    return 1
