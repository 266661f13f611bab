"""From a thread's activations to its jobs, and the pattern in which they are released."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hyperlag.calibration.traced.activity import PARTIAL, TIMER, TracedThread
from hyperlag.model.measurements.statistics import Integers
from hyperlag.model.schedulers.base import MICROSECOND

Mask = NDArray[np.bool_]
LEAST_JOBS = 4
_NEAR = 0.25
"""Of a period: how far a gap may be from a whole number of periods, and still count."""
_SETTLING = 20
_RESOLUTION = 2 * MICROSECOND


@dataclass(frozen=True)
class TracedJobs:
    releases: Integers
    ends: Integers
    costs: Integers
    causes: Integers
    cores: Integers
    lost_at: Sequence[int]
    suspends: bool = False
    """Jobs sleep on the way, so each joins several activations."""
    overruns: int = 0
    """Jobs that began without a wake-up, since the one before ended late."""

    @classmethod
    def of(cls, thread: TracedThread, lost_at: Sequence[int]) -> Self:
        """Its activations, the partial ones included."""
        columns = thread.releases, thread.ends, thread.costs, thread.causes, thread.cores
        releases, ends, costs, causes, cores = map(np.asarray, columns)
        return cls(releases, ends, costs, causes, cores, lost_at)

    def __len__(self) -> int:
        return len(self.releases)

    def only(self, kept: Mask | Integers | slice) -> Self:
        return replace(
            self,
            releases=self.releases[kept],
            ends=self.ends[kept],
            costs=self.costs[kept],
            causes=self.causes[kept],
            cores=self.cores[kept],
        )

    def whole(self) -> Self:
        """Without the partial ones. These mostly lie at the ends, where no copy is needed."""
        kept = np.flatnonzero(self.causes != PARTIAL)
        unbroken = len(kept) and kept[-1] - kept[0] < len(kept)
        return self.only(slice(kept[0], kept[-1] + 1) if unbroken else kept)

    def joined(self, starts: Mask) -> Self:
        """Each job runs from an activation in `starts` up to the next such."""
        if starts.all():
            return self
        first = np.flatnonzero(starts)
        last = np.append(first[1:], len(self))[: len(first)] - 1
        costs = np.add.reduceat(self.costs, first)
        jobs = replace(self.only(first), ends=self.ends[last], costs=costs)
        return jobs.only(_unbroken(jobs.releases, jobs.ends, self.lost_at))

    @property
    def gaps(self) -> Integers:
        return gaps_between(self.releases, self.lost_at)

    @property
    def sleeps(self) -> Integers:
        """One for each of the gaps."""
        unbroken = _unbroken(self.releases[:-1], self.releases[1:], self.lost_at)
        return (self.releases[1:] - self.ends[:-1])[unbroken]


def _unbroken(starts: Integers, ends: Integers, lost_at: Sequence[int]) -> Mask:
    if not len(lost_at):
        return np.ones(len(starts), dtype=bool)
    return np.asarray(np.searchsorted(lost_at, starts) == np.searchsorted(lost_at, ends))


def gaps_between(times: Integers, lost_at: Sequence[int]) -> Integers:
    return np.diff(times)[_unbroken(times[:-1], times[1:], lost_at)]


def spread(times: Integers) -> float:
    """From the first decile to the ninth, which a few stalls do not move."""
    return float(np.ptp(np.quantile(times, [0.1, 0.9]))) if len(times) else 0


@dataclass(frozen=True)
class TracedPeriod:
    period: int
    jitter: int
    """Zero where it is no more than a timer's latency, which a profile supplies."""
    offset: int


def find_period(
    times: Integers, lost_at: Sequence[int], sleeps: Integers | None = None
) -> TracedPeriod | None:
    """None unless the times keep to a grid. They may skip a few of its points, but add none."""
    every = gaps_between(times, lost_at)
    if len(every) < LEAST_JOBS - 1:
        return None
    for guess in np.maximum(np.quantile(every, [0.5, 0.25, 0.1]), 1):
        gaps = every
        if sleeps is not None:  # after an overrun, a thread may start a new grid
            gaps = every[(every - sleeps < guess) | (sleeps > (1 + _NEAR) * guess)]
        if len(gaps) < max(LEAST_JOBS - 1, len(every) / 4):
            continue
        fits = _on_grid(gaps, guess)
        single = gaps[fits & (gaps < 1.5 * guess)]
        crowded = len(gaps) > 1.03 * gaps.sum() / guess + 1
        sparse = _usual_gap(gaps) > 1.4 * guess
        if fits.mean() < 0.7 or len(single) < len(gaps) / 2 or crowded or sparse:
            continue
        width = spread(single)
        # Jitter cancels over many gaps, whereas the delays of sporadic releases add up.
        if width > 0.01 * guess and _drifts(single, width):
            continue
        usual = single[np.abs(single - np.median(single)) <= 2 * width + _RESOLUTION]
        error = min(3 * usual.std() / len(usual) ** 0.5, 0.002 * guess)
        period = _simplest(usual.mean(), max(error, 1e-4 * guess))
        jitter = np.quantile(np.abs(single - period), 0.99) if width > 0.02 * period else 0
        middle = times[len(times) // 2 :][:9]
        offset = np.median(middle - np.rint((middle - middle[0]) / period) * period)
        return TracedPeriod(period, _simplest(jitter, jitter / 100), int(offset) % period)
    return None


def _usual_gap(gaps: Integers) -> float:
    """The mean, but for a rare pause."""
    return float(np.minimum(gaps, np.quantile(gaps, 0.97, method="lower")).mean())


def _on_grid(gaps: Integers, period: float) -> Mask:
    turns = gaps / period
    turns -= np.maximum(np.rint(turns), 1)
    return np.asarray(np.abs(turns, out=turns) <= _NEAR)


def _drifts(gaps: Integers, width: float) -> bool:
    times = np.cumsum(gaps)
    return len(gaps) > 32 and spread(times[16:] - times[:-16]) > 2 * width


def _simplest(value: float, tolerance: float) -> int:
    """The number with the fewest digits within the tolerance."""
    rounded = (round(float(value), -digits) for digits in range(17, 0, -1))
    return round(next((each for each in rounded if abs(each - value) <= tolerance), value))


def steady_sleep(jobs: TracedJobs) -> int | None:
    """The sleep of a thread that paces itself: its sleeps vary less than its releases do."""
    sleeps, gaps = jobs.sleeps, jobs.gaps
    if len(sleeps) < LEAST_JOBS:
        return None
    # Overruns scatter a periodic thread's releases too. Its jobs that end in time tell it apart.
    timely = np.abs(gaps / max(np.quantile(gaps, 0.25, method="lower"), 1) - 1) < 0.01
    if timely.mean() > 0.2 and 2 * spread(gaps[timely]) < spread(sleeps[timely]):
        return None
    usual, width = float(np.median(sleeps)), spread(sleeps)
    steady = width < 0.1 * usual and 2 * width + _RESOLUTION < spread(gaps)
    return _simplest(usual, usual / 1000) if steady else None


def periodic_jobs(
    activations: TracedJobs, thread: TracedThread
) -> tuple[TracedJobs, TracedPeriod] | None:
    for starts in _possible_starts(activations):
        jobs = activations.joined(starts)
        if not (found := find_period(jobs.releases, jobs.lost_at, jobs.sleeps)):
            continue
        # A wake-up that comes a period into a job began a job of its own.
        begun = np.maximum.accumulate(np.where(starts, activations.releases, 0))
        inside = (activations.releases - begun)[begun > 0]
        if (inside > (1 - _NEAR / 2) * found.period).sum() > 0.01 * len(jobs):
            continue
        jobs = _settled(jobs, thread, found)
        first, last = np.searchsorted(activations.releases, jobs.releases[[0, -1]])
        jobs = replace(jobs, suspends=last - first > 1.01 * len(jobs))
        return _split_overruns(jobs, found.period), found
    return None


def _settled(jobs: TracedJobs, thread: TracedThread, found: TracedPeriod) -> TracedJobs:
    """Without the wake-ups in which a new thread sets itself up, or an old one cleans up."""
    exact = np.abs(np.diff(jobs.releases) - found.period) <= max(found.period / 50, found.jitter)
    first = int(exact[:_SETTLING].argmax()) if thread.born else 0
    dropped = int(exact[::-1][:_SETTLING].argmax()) + 1 if thread.exited else 0
    return jobs.only(slice(first, max(len(jobs) - dropped, first + 1)))


def _possible_starts(activations: TracedJobs) -> Iterator[Mask]:
    """Jobs may begin with each timer, with each wake-up, or after each long sleep."""
    if len(activations) < LEAST_JOBS:
        return
    timed = activations.causes == TIMER
    if timed.any() and not timed.all():
        yield timed
    yield np.ones(len(activations), dtype=bool)
    sleeps = activations.releases[1:] - activations.ends[:-1]
    levels = np.maximum(np.quantile(sleeps, np.linspace(0.01, 0.99, 99), method="lower"), 1)
    for step in np.argsort(levels[:-1] / levels[1:])[:3]:
        if levels[step + 1] > 1.5 * levels[step]:
            yield np.append(False, sleeps > np.sqrt(float(levels[step]) * levels[step + 1]))


def _split_overruns(jobs: TracedJobs, period: int) -> TracedJobs:
    """A late job runs on into the next. Those that follow get the usual cost, and it the rest."""
    usual = max(int(np.median(jobs.costs)), 1)
    late = np.flatnonzero(jobs.ends - jobs.releases > period)
    due = (jobs.ends[late] - jobs.releases[late]) // period
    extra = np.clip((jobs.costs[late] + usual // 4) // usual - 1, 0, due)
    if not 0 < extra.sum() <= 10 * len(jobs):
        return jobs
    counts = np.ones(len(jobs), dtype=np.int64)
    counts[late] += extra
    split = jobs.only(np.repeat(np.arange(len(jobs)), counts))
    for last, more in zip(np.cumsum(counts)[late], extra, strict=True):
        place = np.arange(more + 1)
        own = slice(last - more - 1, last)
        split.releases[own] += place * period
        split.ends[own] = np.maximum(split.ends[own] - place[::-1] * usual, split.releases[own])
        split.costs[own] = np.where(place, usual, split.costs[own] - more * usual)
    return replace(split, overruns=int(extra.sum()))
