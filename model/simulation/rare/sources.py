"""A machine's sources of chance, and the draws that they give a batch of windows.

Each draw is assigned to a part of its window before its value is known. A wrong assignment can
therefore cost precision, but it cannot bias an estimate.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64

from hyperlag.model.base.distributions import Exponential, Floats
from hyperlag.model.machine.draws import Draws
from hyperlag.model.machine.machine import Machine
from hyperlag.model.machine.snapshot import Snapshot
from hyperlag.model.machine.state import InterruptSourceState, TaskState
from hyperlag.model.machine.timers import NEVER, Timer
from hyperlag.model.simulation.rare.densities import Densities, Indices, densities_for
from hyperlag.model.simulation.rare.windows import PARTS, arrivals_of, set_off_by
from hyperlag.model.simulation.streams import ArrivalLaw, Integers, RowLaw, law_of, packed, whole


@dataclass(frozen=True)
class RandomSource:
    name: str
    densities: Densities | None
    """None for the arrivals of a Poisson process."""
    rate: float = 0
    """Of those arrivals, per nanosecond in which one can come."""
    clock: str | None = None
    """The Poisson process for each of whose arrivals it is drawn."""


class WindowRandomness(Protocol):
    """Draws under each window's own density, and keeps count of what it gave."""

    random: np.random.Generator

    def uniforms(self, source: str, windows: Indices, parts: Indices) -> tuple[Indices, Floats]:
        """Bins, and numbers in them."""

    def rates(self, source: str) -> Floats:
        """Multiples of the true rate, by window and part."""

    def count(self, source: str, windows: Indices, parts: Indices, bins: Indices) -> None: ...

    def expose(self, source: str, expected: Floats) -> None:
        """The arrivals that the true rate would give, by window and part."""


@dataclass(frozen=True)
class Tape:
    """What one `Draws` reads in each window of a batch."""

    draws: Draws
    values: vec[i64]
    bounds: list[int]


def _bounds(windows: Indices, size: int) -> Indices:
    return np.searchsorted(windows, np.arange(size + 1))


def parts_at(edges: Integers, times: Integers) -> Indices:
    return np.clip(np.searchsorted(edges, times, side="right") - 1, 0, PARTS - 1)


@dataclass(eq=False)
class CostRows:
    draws: Draws
    law: RowLaw
    falls: bool
    """Whether it is the short draws that add to the load."""
    _drawn: list[tuple[str, Indices, Indices, Indices]] = field(default_factory=list)

    def _values(self, numbers: Sequence[Floats]) -> Integers:
        rows = self.law.values([1 - each for each in numbers] if self.falls else numbers)
        return rows.reshape(len(numbers[0]) // self.law.repeats[0], -1)

    def _load_of(self, index: int, numbers: Floats) -> Integers:
        columns = [
            np.repeat(numbers if at == index else np.full(len(numbers), 0.5), times)
            for at, times in enumerate(self.law.repeats)
        ]
        return np.asarray(self._values(columns).sum(axis=1) * (-1 if self.falls else 1))

    def sources(self, clock: str | None) -> Iterator[RandomSource]:
        for index, label in enumerate(self.law.labels):
            densities = densities_for(partial(self._load_of, index))
            yield RandomSource(f"{self.law.source}/{label}", densities, clock=clock)

    def ordinary(self, count: int, random: np.random.Generator) -> Integers:
        return self._values([random.random(count * times) for times in self.law.repeats])

    def draw(self, chance: WindowRandomness, windows: Indices, parts: Indices) -> Integers:
        """One row for each of these, which are in the order of their windows."""
        if not len(windows):
            return np.zeros((0, 1), dtype=np.int64)
        numbers = []
        for label, times in zip(self.law.labels, self.law.repeats, strict=True):
            name, rows = f"{self.law.source}/{label}", np.repeat(np.arange(len(windows)), times)
            bins, uniforms = chance.uniforms(name, windows[rows], parts[rows])
            self._drawn.append((name, rows, parts[rows], bins))
            numbers.append(uniforms)
        return self._values(numbers)

    def count(self, chance: WindowRandomness, windows: Indices, read: Indices) -> None:
        """Only the rows before each window's `read` have had an effect, so only they count."""
        for name, rows, parts, bins in self._drawn:
            used = rows < read[windows[rows]]
            chance.count(name, windows[rows][used], parts[used], bins[used])
        self._drawn.clear()


@dataclass(frozen=True)
class DrawnArrivals:
    windows: Indices
    times: Integers
    """From the focus, in rising order within each window."""
    nominal: Integers
    """The same before jitter."""

    def tape(self, draws: Draws, size: int, nominal: bool = False) -> tuple[list[int], Tape]:
        """Each window's first arrival, and the gaps after it."""
        times, bounds = self.nominal if nominal else self.times, _bounds(self.windows, size)
        gaps = np.diff(times, append=0)
        gaps[bounds[1:][np.diff(bounds) > 0] - 1] = NEVER
        firsts = np.where(np.diff(bounds) > 0, np.append(times, 0)[bounds[:-1]], int(NEVER))
        return firsts.tolist(), Tape(draws, packed(gaps), bounds.tolist())


@dataclass(frozen=True, eq=False)
class RandomClock:
    """A line or a stall whose arrivals are left to chance."""

    law: ArrivalLaw
    timer: Timer
    gaps: Draws
    line: InterruptSourceState | None
    followers: list[CostRows]

    @property
    def _poisson_mean(self) -> int:
        return self.law.extra_gap.mean if isinstance(self.law.extra_gap, Exponential) else 0

    def sources(self) -> Iterator[RandomSource]:
        law, extra = self.law, self.law.extra_gap
        if self._poisson_mean:
            yield RandomSource(law.source, None, 1 / self._poisson_mean)
        elif extra is not None:
            yield RandomSource(f"{law.source}/gap", densities_for(lambda u: -self._gaps(u)))
        if law.jitter:
            yield RandomSource(f"{law.source}/jitter", densities_for(self._delays))
        for rows in self.followers:
            yield from rows.sources(law.source if self._poisson_mean else None)

    def _gaps(self, numbers: Floats) -> Integers:
        assert self.law.extra_gap is not None
        return np.maximum(self.law.gap + whole(self.law.extra_gap.quantile(1 - numbers)), 1)

    def _delays(self, numbers: Floats) -> Integers:
        return whole(self.law.jitter * numbers)

    def pending(self) -> tuple[int, int]:
        """When its next burst is due, and how many of that burst's interrupts have been raised."""
        if self.line is None or self.law.extra_gap is not None:
            return self.timer.when, 0
        number, raised = divmod(self.line.raised, self.law.burst)
        return self.law.offset + number * self.law.gap, raised

    def draw(
        self, chance: WindowRandomness, edges: Integers, due: Integers, raised: Integers
    ) -> DrawnArrivals:
        """`due` and `raised` are each window's `pending`, the first counted from its focus."""
        law = self.law
        if self._poisson_mean:
            windows, starts = self._poisson(chance, edges)
        else:
            windows, starts = self._successive(chance, edges, due)
        late = starts
        if law.jitter:
            late = starts + self._drawn(
                chance, "jitter", self._delays, windows, parts_at(edges, starts)
            )
        windows = np.repeat(windows, law.burst)
        within = np.tile(np.arange(law.burst) * law.burst_gap, len(starts))
        kept = np.arange(len(windows)) - _bounds(windows, len(due))[windows] >= raised[windows]
        windows = windows[kept]

        def in_order(times: Integers, earliest: int) -> Integers:
            times = np.clip((np.repeat(times, law.burst) + within)[kept], earliest, edges[-1] + 1)
            apart = windows * (edges[-1] + 2 - earliest)
            return np.asarray(np.maximum.accumulate(times + apart) - apart)

        return DrawnArrivals(
            windows, in_order(late, edges[0]), in_order(starts, edges[0] - law.jitter)
        )

    def _drawn(
        self,
        chance: WindowRandomness,
        label: str,
        time: Callable[[Floats], Integers],
        windows: Indices,
        parts: Indices,
    ) -> Integers:
        bins, numbers = chance.uniforms(f"{self.law.source}/{label}", windows, parts)
        chance.count(f"{self.law.source}/{label}", windows, parts, bins)
        return time(numbers)

    def _successive(
        self, chance: WindowRandomness, edges: Integers, due: Integers
    ) -> tuple[Indices, Integers]:
        windows, times = np.arange(len(due)), due
        found = [(windows[:0], times[:0])]
        while (inside := times <= edges[-1]).any():
            windows, times = windows[inside], times[inside]
            found.append((windows, times))
            if self.law.extra_gap is None:
                times = times + self.law.gap
            else:
                times = times + self._drawn(
                    chance, "gap", self._gaps, windows, parts_at(edges, times)
                )
        windows, times = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(windows, kind="stable")
        return windows[order], times[order]

    def _poisson(self, chance: WindowRandomness, edges: Integers) -> tuple[Indices, Integers]:
        """A least gap is dead time: an arrival in it is dropped, and it is no exposure."""
        random, dead, widths = chance.random, self.law.gap, np.diff(edges)
        counts = random.poisson(chance.rates(self.law.source) * widths / self._poisson_mean)
        size, exposure = len(counts), np.tile(widths.astype(float), (len(counts), 1))
        windows, parts = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), PARTS)
        times = edges[parts] + (random.random(len(parts)) * widths[parts]).astype(np.int64)
        times = times[np.lexsort((times, windows))]
        if dead:
            # The last arrival before the window, as it stands at an arbitrary instant.
            before = edges[0] - (random.random(size) * (dead + self._poisson_mean)).astype(np.int64)
            last, kept = before.tolist(), np.zeros(len(times), dtype=bool)
            for index, (window, time) in enumerate(
                zip(windows.tolist(), times.tolist(), strict=True)
            ):
                if time >= last[window] + dead:
                    last[window], kept[index] = time, True
            windows, parts, times = windows[kept], parts[kept], times[kept]
            lost = np.diff(np.clip(edges - np.append(before, times)[:, None], 0, dead), axis=1)
            np.subtract.at(exposure, np.append(np.arange(size), windows), lost)
        chance.count(self.law.source, windows, parts, np.zeros_like(parts))
        chance.expose(self.law.source, exposure / self._poisson_mean)
        return windows, times


def find_sources(
    machine: Machine, stall_gaps: Sequence[int]
) -> tuple[list[RandomClock], list[CostRows]]:
    """The random clocks, each with the costs that follow it; and all other costs."""
    sleeps = [line.gaps for line in machine.lines if line.is_paced]
    free = {
        draws: CostRows(draws, law, draws in sleeps)
        for draws in Snapshot(machine).draws
        if isinstance(law := law_of(draws), RowLaw)
    }

    def taken(wanted: Sequence[Draws]) -> list[CostRows]:
        return [free.pop(draws) for draws in wanted if draws in free]

    clocks = []
    for stall, every in zip(machine.stalls, stall_gaps, strict=True):
        gaps = ArrivalLaw(
            free.pop(stall.gaps).law.source, 0, Exponential.model_construct(mean=every)
        )
        clocks.append(RandomClock(gaps, stall.timer, stall.gaps, None, taken([stall.lengths])))
    for line in machine.lines:
        if (arrivals := arrivals_of(line)) and law_of(line.gaps):
            parts = set_off_by(line)
            costs = [part.costs for part in parts]
            costs += [part.exit_costs for part in parts if isinstance(part, TaskState)]
            clocks.append(RandomClock(arrivals, line.timer, line.gaps, line, taken(costs)))
    return clocks, list(free.values())
