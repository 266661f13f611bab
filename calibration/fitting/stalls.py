"""Tells stalls, which come per second, from costs, which come per interrupt.

A timer that expires at a random instant waits out the rest of any stall in progress. So a share
`rate * E[max(length - t, 0)]` of wake-ups is later than t, and their mean is later by
`rate * E[length^2] / 2`. Both are turned round here.

That holds if every period gives a sample. cyclictest, timerlat and the timer probe skip the periods
that a stall covers, and a device's interrupts merge, so those samples are put back first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hyperlag.calibration.fitting.bootstrap import NO_SPREAD, Spread
from hyperlag.calibration.fitting.cases import CalibrationPoint, in_order, nearest
from hyperlag.calibration.fitting.curve import Curve, rounded_time
from hyperlag.calibration.fitting.evidence import (
    END_TO_END,
    Measurement,
    Notes,
    Part,
    describe,
    grouped,
)
from hyperlag.calibration.fitting.summaries import has_times
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.platform.profile import Basis, Stall, StallCase

SHORTEST = 500_000
USUAL_INTERVAL = 1_000_000
"""cyclictest's and timerlat's default, for a log that does not show its own."""
_TAIL_POINTS = 2000


@dataclass(frozen=True)
class Stalls:
    when: Conditions
    rate: float = 0
    """Per nanosecond."""
    length: Curve | None = None
    seen: int = 0
    spread: Spread = NO_SPREAD

    def share_delayed(self, waits: Floats, latency: float) -> Floats:
        """The share of wake-ups that these stalls hold up for longer than each of `waits`.

        A stall may be in progress already, or begin within the wake-up's own `latency`.
        """
        if self.length is None:
            return np.zeros(len(waits))
        times = np.union1d(self.length.values, waits)
        after, before = 1 - self.length.share_up_to(times), 1 - self.length.share_below(times)
        areas = np.diff(times) * (after[:-1] + before[1:]) / 2
        remaining = np.append(np.cumsum(areas[::-1])[::-1], 0)
        at = np.searchsorted(times, waits)
        return np.asarray(self.rate * (remaining[at] + latency * after[at]))

    def share_recorded(self, waits: Floats, latency: float, measurement: Measurement) -> Floats:
        """The same among the samples of a measurement, whose tool may skip missed periods."""
        delayed = self.share_delayed(waits, latency)
        interval = _skipping_interval(measurement.parts[0], stall_limit(measurement))
        if interval is None:
            return delayed
        skipped = self.share_delayed(np.append(0, waits) + interval, latency)
        return np.asarray((delayed - skipped[1:]) / max(1 - skipped[0], 1e-9))

    @property
    def long_wait(self) -> float:
        """The mean over all wake-ups of the wait beyond `SHORTEST`."""
        return self.rate * self.length.shifted(-SHORTEST).mean_square / 2 if self.length else 0


def stall_limit(measurement: Measurement) -> float:
    """Beyond this no event's own work explains a delay."""
    curve = measurement.curve
    if measurement.quantity not in END_TO_END:
        # These are left out rather than turned into stalls, so they must also be rare.
        return max(SHORTEST, 20 * curve.median, 2 * float(curve.quantile(0.98)))
    # A delay that spans periods is undercounted as a cost, however short it is.
    intervals = [part.series.interval_ns or USUAL_INTERVAL for part in measurement.parts]
    return max(min(SHORTEST, *intervals), 20 * curve.median)


def _skipping_interval(part: Part, limit: float) -> int | None:
    """The interval of a tool that records a stall once; None if it records every period.

    Only samples in order can show the latter: each long delay is followed by a shorter one.
    """
    interval = part.series.interval_ns or USUAL_INTERVAL
    samples = np.array(part.series.samples)
    long = samples[:-1] > limit + interval
    followed = (limit < samples[1:]) & (samples[1:] < samples[:-1])
    return None if long.any() and followed[long].mean() > 0.75 else interval


def watched_stalls(measurements: Sequence[Measurement]) -> list[Stalls]:
    return [
        _from_gaps(measurement) for measurement in measurements if measurement.quantity == "gap"
    ]


def per_event(curve: Curve, measurement: Measurement, watched: Sequence[Stalls]) -> Curve:
    """A latency up to its stall limit, without the samples that met the last stretch of a stall.

    Gaps were watched at another time, and a rate is an estimate, so a tenth of any tail is kept.
    """
    when, limit = measurement.conditions, stall_limit(measurement)
    stalls = nearest(watched, when) if watched else _from_latencies(when, [measurement])
    if stalls.length is None:
        return curve
    waits = np.maximum(np.append(curve.values, limit) - curve.median, 0)
    recorded = stalls.share_recorded(waits, curve.median, measurement)
    delayed = np.maximum(recorded[:-1] - recorded[-1], 0)
    beyond = 1 - curve.probabilities
    kept = np.minimum.accumulate(np.maximum(beyond - delayed, beyond / 10))
    return Curve.through(1 - kept / kept[0], curve.values)


def fit_stalls(measurements: Sequence[Measurement], notes: Notes) -> dict[str, Stall]:
    watched = watched_stalls(measurements)
    latencies = [m for m in measurements if m.quantity in END_TO_END]
    groups = grouped(latencies, lambda measurement: describe(measurement.conditions))
    pairs = [_beyond_gaps(group, watched) for group in groups]
    delays, idle = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    for measurement in latencies:
        _warn_of_assumed_interval(measurement, notes)
    for stalls in delays + idle:
        if stalls.length:
            where = f" at {describe(stalls.when)}" if stalls.when else ""
            notes.find(
                f"long delays{where} ({stalls.seen} seen, up to "
                f"{format_duration(stalls.length.maximum)}) count as stalls, not as costs"
            )
    entries = {
        "gaps": _entry(watched, "measured", "holes in the execution of a spinning thread"),
        "long_delays": _entry(
            delays,
            "inferred",
            "the rate and lengths that give the rare long delays among the measured latencies"
            + (", beyond what the gaps explain" if watched else ""),
        ),
        "idle_delays": _entry(
            idle,
            "inferred",
            "long delays in waking a halted core, beyond the gaps that a running one has",
            idle_only=True,
        ),
    }
    return {name: entry for name, entry in entries.items() if entry}


def _beyond_gaps(group: Sequence[Measurement], watched: Sequence[Stalls]) -> tuple[Stalls, Stalls]:
    """What latencies under one set of conditions add to the gaps: on any core, and on idle ones.

    Only a watch under the same conditions shows that a running core is spared.
    """
    when = group[0].conditions
    if not watched:
        return _from_latencies(when, group), Stalls(when)
    gaps = nearest(watched, when)
    spared = gaps.when.items() <= when.items()
    halted = [m for m in group if spared and m.state == "halted"]
    anywhere = _beyond(_from_latencies(when, [m for m in group if m not in halted]), gaps)
    return anywhere, _beyond(_beyond(_from_latencies(when, halted), gaps), anywhere)


def _from_gaps(measurement: Measurement) -> Stalls:
    watched = 0
    for part in measurement.parts:
        if not part.series.duration_ns:
            raise InputError(
                f"{part.label}: gaps have no rate without the time for which they were watched; "
                'see what `hyperlag inspect` says of the file, or add "duration_ns" to the series'
            )
        watched += part.series.duration_ns
    if not measurement.count:
        return Stalls(measurement.conditions)
    count = measurement.count
    return Stalls(
        measurement.conditions, count / watched, measurement.curve, count, measurement.spread()
    )


def _from_latencies(when: Conditions, group: Sequence[Measurement]) -> Stalls:
    """Grenander's estimate on bins that double: the waits' density can only fall, and each
    fall is the rate of stalls that end there."""
    from scipy.optimize import isotonic_regression

    tailed = [(m.curve, limit) for m in group if m.curve.maximum > (limit := stall_limit(m))]
    if not tailed:
        return Stalls(when)
    first = min(limit - curve.median for curve, limit in tailed)
    last = max(curve.maximum - curve.median for curve, _ in tailed)
    edges = np.geomspace(first, last, max(round(np.log2(last / first)), 1) + 1)
    parts = [(part, m) for m in group for part in m.parts if has_times(part.series)]
    delays = [_long_delays(part, measurement, edges) for part, measurement in parts]
    periods = sum(own.periods for own in delays)
    shares = np.sum([own.later for own in delays], axis=0) / periods
    shares[-1] = 0
    widths = np.diff(edges)
    density = isotonic_regression(-np.diff(shares) / widths, weights=widths, increasing=False).x
    rates = -np.diff(np.append(density, 0))
    wait = sum(own.wait for own in delays) / periods
    if rates.sum() <= 0 or wait <= 0:
        return Stalls(when)
    length = Curve.of_histogram(edges[1:], np.where(rates > 1e-9 * rates.sum(), rates, 0))
    # The last stretch of each stall gives waits too short to have been counted.
    rate = 2 * wait / max(length.mean_square - first**2, length.mean_square / 4)
    return Stalls(when, rate, length, max(round(sum(own.stalls for own in delays)), 1))


@dataclass(frozen=True)
class _LongDelays:
    """Of one series, as if no period had been skipped."""

    periods: float
    later: Floats
    """How many periods waited longer than each edge."""
    wait: float
    """The sum of their waits."""
    stalls: float


def _long_delays(part: Part, measurement: Measurement, edges: Floats) -> _LongDelays:
    limit, median = stall_limit(measurement), measurement.curve.median
    share = 1 - float(part.curve.share_up_to(limit))
    recorded = share * part.count
    delays = part.curve.quantile(1 - share * (np.arange(_TAIL_POINTS) + 0.5) / _TAIL_POINTS)
    interval = _skipping_interval(part, limit)
    step = interval or LONGEST_TIME

    def periods_beyond(time: float | Floats) -> Floats:
        """For each delay d, how many of d, d - step, d - 2 step... exceed `time`."""
        steps = np.maximum((delays - time) / step, 0)
        # Overflows have no true phase, and a staircase would pass for further, short stalls.
        return np.where((delays > 4 * step) & (steps > 0), steps + 0.5, np.ceil(steps))

    later = periods_beyond(np.maximum(edges + median, limit)[:, None]).mean(axis=1)
    long = periods_beyond(limit)
    wait = float(np.mean(long * (delays - median - step * (long - 1) / 2)))
    periods = part.count + recorded * max(float(periods_beyond(0).mean()) - 1, 0)
    late = np.array(part.series.samples) > limit
    onsets = 1 if interval else (np.diff(late.astype(int), prepend=0) == 1).sum() / late.sum()
    return _LongDelays(periods, recorded * later, recorded * wait, recorded * float(onsets))


def _beyond(delays: Stalls, watched: Stalls) -> Stalls:
    if watched.long_wait and delays.long_wait <= watched.long_wait:
        return Stalls(delays.when)
    return replace(
        delays, rate=delays.rate * (1 - watched.long_wait / max(delays.long_wait, 1e-30))
    )


def _warn_of_assumed_interval(measurement: Measurement, notes: Notes) -> None:
    limit = stall_limit(measurement)
    for part in measurement.parts:
        stalled = has_times(part.series) and part.curve.maximum > limit
        if stalled and not part.series.interval_ns and _skipping_interval(part, limit):
            notes.warn(
                f"{part.run.name} does not show the interval between its samples, so the stalls' "
                "rate assumes cyclictest's default of 1 ms; give any other with --interval"
            )


def _entry(
    found: Sequence[Stalls], basis: Basis, reason: str, idle_only: bool = False
) -> Stall | None:
    real = [stalls for stalls in found if stalls.length and stalls.rate > 1 / LONGEST_TIME]
    if not real:
        return None
    cases = []
    for stalls in in_order(found):
        # Where none was seen, the rate is nil; a neighbour's length keeps interpolation sound.
        length = nearest(real, stalls.when).length
        assert length is not None
        every = max(rounded_time(1 / stalls.rate), 1) if stalls in real else LONGEST_TIME
        fields = CalibrationPoint(stalls.when, length, stalls.seen, stalls.spread).fields()
        written = write_duration(every)
        cases.append(StallCase.model_validate(fields | {"every": written}))
    return Stall(basis=basis, reason=reason, idle_only=idle_only, cases=tuple(cases))
