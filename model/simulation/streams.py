"""Random draws for the machine, made in batches by NumPy.

Each source has a stream of its own, derived from the seed and its name, so that adding a task
leaves every other draw alone and two settings can be compared on the same random numbers.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.distributions import Distribution, Floats
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.machine.draws import Draws
from hyperlag.model.platform.costs import ResolvedCost

Integers = NDArray[np.int64]
Column = Sequence[ResolvedCost]
"""Costs that add up to one number of a row. Empty for zero."""

_FIRST_BATCH = 16
_LARGEST_BATCH = 512
_BEYOND_ANY_RUN = 2 * LONGEST_TIME


def _whole(times: Floats) -> Integers:
    return np.rint(np.minimum(times, _BEYOND_ANY_RUN)).astype(np.int64)


def _batched(make: Callable[[int], Integers]) -> Draws:
    """Batches start small, so that a short run of many tasks draws little."""
    rows = _FIRST_BATCH // 2

    def refill() -> list[int]:
        nonlocal rows
        rows = min(2 * rows, _LARGEST_BATCH)
        values: list[int] = make(rows).ravel().tolist()
        return values

    return Draws([], refill)


class Stream:
    def __init__(self, seed: int, name: str) -> None:
        self.seed = seed
        self.name = name

    @cached_property
    def _generator(self) -> "np.random.Generator":
        digest = hashlib.sha256(f"{self.seed}/{self.name}".encode()).digest()
        return np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16])))

    def uniform(self, count: int) -> Floats:
        return self._generator.random(count)


def rows(seed: int, source: str, columns: Sequence[Column], least: int = 0) -> Draws:
    """One row of draws per event. Costs with one `together` label share a quantile in a row."""
    fixed, varying = [0] * len(columns), []
    for index, column in enumerate(columns):
        for cost in column:
            if cost.fixed is None:
                varying.append((index, cost.together or cost.name, cost))
            else:
                fixed[index] = min(fixed[index] + cost.fixed, _BEYOND_ANY_RUN)
    if not varying:
        return Draws([max(value, least) for value in fixed] if any(fixed) else [least])
    streams = {label: Stream(seed, f"{source}/{label}") for _, label, _ in varying}

    def make(count: int) -> Integers:
        uniforms = {label: stream.uniform(count) for label, stream in streams.items()}
        quantiles: dict[tuple[str, int], Floats] = {}
        table = np.full((count, len(fixed)), fixed, dtype=np.int64)
        for index, label, cost in varying:
            key = label, id(cost.distribution)  # shares of a total look it up once
            if key not in quantiles:
                quantiles[key] = cost.distribution.quantile(uniforms[label])
            table[:, index] += _whole(cost.scale * quantiles[key])
        return np.maximum(table, least)

    return _batched(make)


def single(seed: int, source: str, cost: ResolvedCost) -> Draws:
    return rows(seed, source, [[cost]])


def mapped(seed: int, source: str, function: Callable[[Floats], Floats]) -> Draws:
    """A function of one uniform draw per event."""
    stream = Stream(seed, source)
    return _batched(lambda count: _whole(function(stream.uniform(count))))


def repeated(seed: int, source: str, costs: Sequence[tuple[ResolvedCost, int]]) -> Draws:
    """Per event, the sum of so many independent draws of each cost."""
    parts = [(cost, times) for cost, times in costs if times and not cost.is_zero]
    if not parts:
        return Draws([0])
    streams = [Stream(seed, f"{source}/{cost.name}") for cost, _ in parts]

    def make(count: int) -> Integers:
        total = np.zeros(count)
        for (cost, times), stream in zip(parts, streams, strict=True):
            draws = cost.scale * cost.distribution.quantile(stream.uniform(count * times))
            total += np.rint(draws).reshape(count, times).sum(axis=1)
        return _whole(total)

    return _batched(make)


def arrivals(
    seed: int,
    source: str,
    *,
    gap: int,
    extra_gap: Distribution | None = None,
    offset: int = 0,
    jitter: int = 0,
    burst: int = 1,
    burst_gap: int = 0,
    starts_with_gap: bool = False,
) -> tuple[int, Draws]:
    """The first arrival's time, and the gaps from each arrival to the next.

    Nominal arrivals are `gap` plus a draw of `extra_gap` apart. Each is late by up to `jitter`,
    yet never overtakes the one before, and then brings `burst` events.
    """
    if extra_gap is None and not jitter:
        return offset, Draws([*[burst_gap] * (burst - 1), gap - (burst - 1) * burst_gap])
    extras, delays = Stream(seed, f"{source}/gap"), Stream(seed, f"{source}/jitter")
    ahead = 0  # how far the last event lies past the next nominal arrival

    def nominal_gaps(count: int) -> Integers:
        if extra_gap is None:
            return np.full(count, gap, dtype=np.int64)
        return np.maximum(gap + _whole(extra_gap.quantile(extras.uniform(count))), 1)

    def make(count: int) -> Integers:
        nonlocal ahead
        # Sums wrap only beyond any horizon, where the machine never reads.
        gaps = nominal_gaps(max(1, count // burst))
        starts = np.cumsum(gaps) - gaps
        if jitter:
            starts += _whole(jitter * delays.uniform(len(gaps)))
        events = (starts[:, None] + burst_gap * np.arange(burst)).ravel()
        times = np.maximum.accumulate(np.append(ahead, events))
        ahead = max(int(times[-1]) - sum(gaps.tolist()), -2 * _BEYOND_ANY_RUN)
        return np.diff(times)

    first = offset + (int(nominal_gaps(1)[0]) if starts_with_gap else 0)
    draws = _batched(make)
    return first + draws.next(), draws
