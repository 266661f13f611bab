"""Random draws for the machine, made in batches by NumPy.

Each source has a stream of its own, derived from the seed and its name, so that adding a task
leaves every other draw alone and two settings can be compared on the same random numbers.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64
from numpy.typing import NDArray

from hyperlag.model.base.distributions import Distribution, Floats
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.machine.draws import Draws
from hyperlag.model.platform.costs import ResolvedCost

Integers = NDArray[np.int64]
Column = Sequence[ResolvedCost]
"""Costs that add up to one number of a row. Empty for zero."""

_FIRST_BATCH = 32
_USUAL_BATCH = 256
_LARGEST_BATCH = 2048
_BEYOND_ANY_RUN = 2 * LONGEST_TIME


def whole(times: Floats) -> Integers:
    return np.rint(np.minimum(times, _BEYOND_ANY_RUN)).astype(np.int64)


def packed(table: Integers) -> vec[i64]:
    """Row by row, as a `Draws` reads it. This copies memory, and makes no Python integers."""
    return vec[i64](table.ravel())


@dataclass(frozen=True, eq=False)
class RowLaw:
    """How uniform numbers become a row of draws. A larger number never gives a smaller draw."""

    source: str
    labels: Sequence[str]
    """Each has a stream of uniform numbers."""
    repeats: Sequence[int]
    """How many numbers a row takes from each stream."""
    values: Callable[[Sequence[Floats]], Integers]


@dataclass(frozen=True)
class ArrivalLaw:
    """As `arrivals` takes it."""

    source: str
    gap: int
    extra_gap: Distribution | None = None
    offset: int = 0
    jitter: int = 0
    burst: int = 1
    burst_gap: int = 0


class Batches:
    """Refills a `Draws`. Batches start small, so that a short run of many tasks draws little."""

    def __init__(
        self, law: RowLaw | ArrivalLaw, make: Callable[[int], Integers], first: int = _FIRST_BATCH
    ) -> None:
        self.law, self._make, self._next = law, make, first
        self.rows = self.all_rows = 0

    def __call__(self) -> vec[i64]:
        self.rows = min(self._next, _LARGEST_BATCH)
        self.all_rows += self.rows
        # Only the busiest sources come to hold large batches.
        self._next = min(4 * self.rows, max(self.all_rows // 16, _USUAL_BATCH))
        return packed(self._make(self.rows))


def rows_read(draws: Draws) -> float:
    if not isinstance(batches := draws.refill, Batches) or not draws.size:
        return 0
    return batches.all_rows - batches.rows * (1 - int(draws.position) / int(draws.size))


def law_of(draws: Draws) -> RowLaw | ArrivalLaw | None:
    """None if chance has no part in them."""
    return draws.refill.law if isinstance(draws.refill, Batches) else None


def drawn(seed: int, law: RowLaw | list[int]) -> Draws:
    return Draws(law) if isinstance(law, list) else Draws([], batches_of(seed, law))


def batches_of(seed: int, law: RowLaw, expected_rows: float = 0) -> Batches:
    """The size of a batch changes no draw, but one that fits saves time."""
    streams = [Stream(seed, f"{law.source}/{label}") for label in law.labels]

    def make(count: int) -> Integers:
        pairs = zip(streams, law.repeats, strict=True)
        return law.values([stream.uniform(count * times) for stream, times in pairs])

    return Batches(law, make, round(1.15 * expected_rows) + 8 if expected_rows else _FIRST_BATCH)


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
    return drawn(seed, row_law(source, columns, least))


def row_law(source: str, columns: Sequence[Column], least: int = 0) -> RowLaw | list[int]:
    """One row of draws per event, or the row itself if it never varies.

    Costs with one `together` label share a quantile in a row."""
    fixed, varying = [0] * len(columns), []
    for index, column in enumerate(columns):
        for cost in column:
            if cost.fixed is None:
                varying.append((index, cost.together or cost.name, cost))
            else:
                fixed[index] = min(fixed[index] + cost.fixed, _BEYOND_ANY_RUN)
    if not varying:
        return [max(value, least) for value in fixed] if any(fixed) else [least]
    labels = list(dict.fromkeys(label for _, label, _ in varying))
    # Shares of a total look it up once.
    keys = [(labels.index(label), id(cost.distribution)) for _, label, cost in varying]
    lookups = {key: cost.distribution for key, (_, _, cost) in zip(keys, varying, strict=True)}
    scales = np.array([[cost.scale] for _, _, cost in varying])
    base = np.array(fixed, dtype=np.int64)[:, None]

    def values(numbers: Sequence[Floats]) -> Integers:
        quantiles = {key: each.quantile(numbers[key[0]]) for key, each in lookups.items()}
        table = base.repeat(len(numbers[0]), axis=1)
        times = whole(scales * np.array([quantiles[key] for key in keys]))
        for (index, _, _), part in zip(varying, times, strict=True):
            table[index] += part
        return (np.maximum(table, least) if least else table).T

    return RowLaw(source, labels, [1] * len(labels), values)


def mapped(seed: int, source: str, label: str, function: Callable[[Floats], Floats]) -> Draws:
    """A function of one uniform draw per event."""
    return drawn(seed, RowLaw(source, [label], [1], lambda numbers: whole(function(numbers[0]))))


def repeated(seed: int, source: str, costs: Sequence[tuple[ResolvedCost, int]]) -> Draws:
    """Per event, the sum of so many independent draws of each cost."""
    parts = [(cost, times) for cost, times in costs if times and not cost.is_zero]
    if not parts:
        return Draws([0])

    def values(numbers: Sequence[Floats]) -> Integers:
        sums = (
            np.rint(cost.scale * cost.distribution.quantile(uniforms)).reshape(-1, times).sum(1)
            for (cost, times), uniforms in zip(parts, numbers, strict=True)
        )
        return whole(np.sum(list(sums), axis=0))

    labels, repeats = [cost.name for cost, _ in parts], [times for _, times in parts]
    return drawn(seed, RowLaw(source, labels, repeats, values))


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
    jitter_at_ends: bool = False,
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
        return np.maximum(gap + whole(extra_gap.quantile(extras.uniform(count))), 1)

    def make(count: int) -> Integers:
        nonlocal ahead
        # Sums wrap only beyond any horizon, where the machine never reads.
        gaps = nominal_gaps(max(1, count // burst))
        starts = np.cumsum(gaps) - gaps
        if jitter:
            parts = delays.uniform(len(gaps))
            starts += whole(jitter * (np.rint(parts) if jitter_at_ends else parts))
        events = (starts[:, None] + burst_gap * np.arange(burst)).ravel()
        times = np.maximum.accumulate(np.append(ahead, events))
        ahead = max(int(times[-1]) - sum(gaps.tolist()), -2 * _BEYOND_ANY_RUN)
        return np.diff(times)

    first = offset + (int(nominal_gaps(1)[0]) if starts_with_gap else 0)
    law = ArrivalLaw(source, gap, extra_gap, offset, jitter, burst, burst_gap)
    draws = Draws([], Batches(law, make))
    return first + draws.next(), draws
