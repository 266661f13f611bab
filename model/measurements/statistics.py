"""Summaries of times: their figures, the tally that gives them in bounded memory, and the way
back from quantiles to a histogram."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hyperlag.model.base.distributions import Floats, Histogram
from hyperlag.model.base.limits import LONGEST_TIME

if TYPE_CHECKING:
    from hyperlag.model.measurements.source import TextSource

PERCENTILES = {
    "p25": 0.25,
    "p50": 0.5,
    "p75": 0.75,
    "p90": 0.9,
    "p95": 0.95,
    "p99": 0.99,
    "p999": 0.999,
}
_STEPS = 256
_USUAL_COUNT = 10_000  # for a summary that states none

Integers = NDArray[np.int64]

SERIES = 4096
KEPT = 2**20
"""Samples kept in order, and distinct values kept exactly, over all of a file's series."""
COUNT = 10**15


@dataclass(frozen=True)
class Stats:
    """Nanoseconds. A field is None where there is no sample or the source lacks it.

    A percentile p is the least sample that at least p of all samples do not exceed.
    """

    count: int | None = 0
    min: int | None = None
    mean: float | None = None
    p25: int | None = None
    p50: int | None = None
    p75: int | None = None
    p90: int | None = None
    p95: int | None = None
    p99: int | None = None
    p999: int | None = None
    max: int | None = None
    std: float | None = None

    @classmethod
    def of(cls, samples: Integers) -> Self:
        if not len(samples):
            return cls()
        levels = np.quantile(samples, list(PERCENTILES.values()), method="inverted_cdf")
        return cls(
            count=len(samples),
            min=int(samples.min()),
            mean=float(samples.mean()),
            max=int(samples.max()),
            std=float(samples.std()),
            **dict(zip(PERCENTILES, levels.tolist(), strict=True)),
        )

    def reaches(self, time: float) -> bool:
        return self.max is not None and self.max >= time

    def to_json(self) -> dict[str, int | float | None]:
        return asdict(self)


def through_quantiles(
    probabilities: Sequence[float], times: Sequence[float], count: int | None, mean: float | None
) -> Histogram:
    """Values and probabilities for `count` samples of which only some quantiles are known.

    The largest sample is kept as it is. Between two quantiles the others follow a power curve,
    bent as far as it takes to give `mean`: a straight line to a lone spike would put far too many
    samples near it.
    """
    top = 1 / (count or _USUAL_COUNT)
    if top == 1:
        return Histogram((times[-1],), (1,))
    widths = np.diff(np.minimum(probabilities, 1 - top))
    # Steps shrink towards the upper end, where the curve is steep.
    edges = 1 - np.linspace(1, 0, _STEPS + 1) ** 3
    weights = np.append(np.outer(widths, np.diff(edges)), top)
    lows, rises, middles = np.array(times[:-1]), np.diff(times), (edges[1:] + edges[:-1]) / 2

    def curve(bend: float) -> Floats:
        return np.append(lows[:, None] + np.outer(rises, middles ** np.exp(bend)), times[-1])

    least, most = (0.0, 0.0) if mean is None else (-12.0, 16.0)
    while mean is not None and most - least > 1e-9:
        bend = (least + most) / 2
        least, most = (bend, most) if curve(bend) @ weights > mean else (least, bend)
    return Histogram.of(np.rint(curve(least)), weights)


def round_bits(values: Integers, bits: int) -> Integers:
    """Round to `bits` significant bits."""
    step = np.left_shift(np.int64(1), np.maximum(np.frexp(values)[1] - bits, 0))
    return np.asarray((values + step // 2) // step * step)


def _merge(values: Integers, counts: Integers) -> tuple[Integers, Integers]:
    order = np.argsort(values, kind="stable")
    values = values[order]
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return values[starts], np.add.reduceat(counts[order], starts)


class Tally:
    """Exact count, minimum, mean and maximum; a histogram; and the first samples in order.

    The histogram is exact until it would outgrow `room`. Then it drops low bits, but keeps at
    least 9, so that a percentile stays within 0.2%.
    """

    def __init__(self, source: "TextSource", name: str) -> None:
        self._source, self._name = source, name
        self.room = KEPT
        self.bits = 64
        self._values = self._counts = self._first = np.zeros(0, dtype=np.int64)
        self._waiting: list[float] = []
        self._count, self._least, self._most = 0, LONGEST_TIME, -LONGEST_TIME
        self._mean = self._squares = 0.0

    def add(self, nanoseconds: float) -> None:
        self._waiting.append(nanoseconds)
        if len(self._waiting) >= min(self.room, 65536):
            self._settle()

    def extend(self, nanoseconds: ArrayLike) -> None:
        self._settle()
        samples = self._whole(nanoseconds)
        if len(self._first) == self._count < self.room:
            self._first = np.append(self._first, samples[: self.room - self._count])
        self._count_in(*np.unique(samples, return_counts=True))

    def add_bins(self, nanoseconds: ArrayLike, counts: ArrayLike) -> None:
        """Add a histogram, whose samples have no order."""
        weights = np.asarray(counts, dtype=float)
        if (weights < 0).any() or (weights > COUNT).any() or self._count + weights.sum() > COUNT:
            raise self._source.error(f'"{self._name}" has a count beyond 0 to 1e15; check the file')
        if (weights % 1).any():
            raise self._source.error(f'"{self._name}" has a count with decimals; give whole counts')
        used = weights > 0
        self._count_in(self._whole(np.asarray(nanoseconds)[used]), weights[used].astype(np.int64))

    def shrink(self, room: int) -> None:
        self.room = room
        self._first = self._first[:room].copy()
        self._coarsen()

    def _settle(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            self.extend(waiting)

    def _whole(self, nanoseconds: ArrayLike) -> Integers:
        times = np.asarray(nanoseconds, dtype=float)
        if not (np.abs(times) <= LONGEST_TIME).all():
            raise self._source.error(
                f'"{self._name}" holds a time of more than a year; check the unit and the column'
            )
        return np.asarray(np.rint(times), dtype=np.int64)

    def _count_in(self, values: Integers, counts: Integers) -> None:
        if not len(values):
            return
        count = int(counts.sum())
        mean = float((values * counts.astype(float)).sum() / count)
        shift, share = mean - self._mean, count / (self._count + count)
        self._squares += float(((values - mean) ** 2 * counts).sum())
        self._squares += shift**2 * self._count * share
        self._mean += shift * share
        self._count += count
        self._least = min(self._least, int(values.min()))
        self._most = max(self._most, int(values.max()))
        self._values, self._counts = _merge(
            np.append(self._values, round_bits(values, self.bits)), np.append(self._counts, counts)
        )
        self._coarsen()

    def _coarsen(self) -> None:
        # Once samples are being dropped, a smaller histogram keeps each merge cheap.
        room = self.room if self._count <= self.room else min(self.room, 100_000)
        while len(self._values) > room and self.bits > 9:
            self.bits = min(self.bits - 1, 20)
            self._values, self._counts = _merge(round_bits(self._values, self.bits), self._counts)

    @property
    def samples(self) -> Integers:
        self._settle()
        return self._first

    def histogram(self) -> Histogram:
        """Its two ends are the true minimum and maximum."""
        self._settle()
        if self.bits == 64:
            return Histogram.of(self._values, self._counts)
        values = np.append(
            np.clip(self._values, self._least, self._most), [self._least, self._most]
        )
        counts = np.append(self._counts, [1, 1])
        counts[0] -= 1
        counts[-3] -= 1
        return Histogram.of(*_merge(values, counts))

    def stats(self, above: int = 0) -> Stats:
        """Percentiles allow for `above` more samples, all larger; one among those is None."""
        histogram = self.histogram()
        values, counts = histogram.values, histogram.counts
        if not self._count:
            return Stats()
        ranks = [math.ceil(round(p * (self._count + above), 6)) for p in PERCENTILES.values()]
        places = np.searchsorted(np.cumsum(counts), ranks)
        levels = [int(values[place]) if place < len(values) else None for place in places]
        return Stats(
            count=self._count,
            min=self._least,
            mean=self._mean,
            max=self._most,
            std=math.sqrt(self._squares / self._count),
            **dict(zip(PERCENTILES, levels, strict=True)),
        )


class Tallies:
    """One file's tallies by name, made on first use. They share the memory."""

    def __init__(self, source: "TextSource") -> None:
        self._source = source
        self._tallies: dict[str, Tally] = {}
        self._room = KEPT

    def __getitem__(self, name: str) -> Tally:
        if name not in self._tallies:
            check_series_count(self._source, len(self._tallies) + 1)
            if self._room * (len(self._tallies) + 1) > KEPT:
                self._room //= 2
                for tally in self._tallies.values():
                    tally.shrink(self._room)
            self._tallies[name] = Tally(self._source, name)
            self._tallies[name].room = self._room
        return self._tallies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tallies)

    def __contains__(self, name: object) -> bool:
        return name in self._tallies


def check_series_count(source: "TextSource", count: int) -> None:
    if count > SERIES:
        raise source.error(f"holds more than the limit of {SERIES} series; split the file")
