"""Tells stalls, which come per second, from costs, which come per interrupt.

A timer that expires at a random instant waits out the rest of any stall in progress. So a share
`rate * E[max(length - t, 0)]` of wake-ups is later than t, and their mean is later by
`rate * E[length^2] / 2`. Both are turned round here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hyperlag.calibration.fitting.bootstrap import NO_SPREAD, Spread
from hyperlag.calibration.fitting.cases import CalibrationPoint, distance, in_order, nearest
from hyperlag.calibration.fitting.conditions import describe
from hyperlag.calibration.fitting.curve import Curve, rounded_time
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.calibration.fitting.notes import Notes
from hyperlag.calibration.fitting.paths import END_TO_END
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.platform.profile import Basis, Stall, StallCase

SHORTEST = 500_000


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

    @property
    def long_wait(self) -> float:
        """The mean over all wake-ups of the wait beyond `SHORTEST`."""
        return self.rate * self.length.shifted(-SHORTEST).mean_square / 2 if self.length else 0


def stall_limit(curve: Curve) -> float:
    """Beyond this a delay is both rare and long, and no interrupt's own work explains it."""
    return max(SHORTEST, 20 * curve.median, 2 * float(curve.quantile(0.98)))


def watched_stalls(measurements: Sequence[Measurement]) -> list[Stalls]:
    return [
        _from_gaps(measurement) for measurement in measurements if measurement.quantity == "gap"
    ]


def per_event(curve: Curve, stalls: Stalls) -> Curve:
    """A latency without the samples that these stalls account for.

    The two were measured at different times, so a tenth of any tail is always kept.
    """
    if stalls.length is None:
        return curve
    delayed = stalls.share_delayed(np.maximum(curve.values - curve.median, 0), curve.median)
    beyond = 1 - curve.probabilities
    kept = np.minimum.accumulate(np.maximum(beyond - delayed, beyond / 10))
    return Curve.through(1 - kept / kept[0], curve.values)


def fit_stalls(measurements: Sequence[Measurement], notes: Notes) -> dict[str, Stall]:
    watched = watched_stalls(measurements)
    latencies = [m for m in measurements if m.quantity in END_TO_END]
    groups: list[list[Measurement]] = []
    for measurement in latencies:
        alike = [g for g in groups if not distance(g[0].conditions, measurement.conditions)]
        if alike:
            alike[0].append(measurement)
        else:
            groups.append([measurement])
    pairs = [_felt(group, watched) for group in groups]
    felt, idle = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if not watched:
        _warn_of_skipped_periods(latencies, notes)
    for stalls in felt + idle:
        if stalls.length:
            where = f" at {describe(stalls.when)}" if stalls.when else ""
            notes.find(
                f"long delays{where} ({stalls.seen} seen, up to "
                f"{format_duration(stalls.length.maximum)}) count as stalls, not as costs"
            )
    entries = {
        "gaps": _entry(watched, "measured", "holes in the execution of a spinning thread"),
        "long_delays": _entry(
            felt,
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


def _felt(group: Sequence[Measurement], watched: Sequence[Stalls]) -> tuple[Stalls, Stalls]:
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
    for part in measurement.parts:
        if not part.series.duration_ns:
            raise InputError(
                f"{part.label}: gaps give a rate only with the time for which they were watched; "
                'add "duration_ns" to the series'
            )
    if not measurement.count:
        return Stalls(measurement.conditions)
    watched = sum(part.series.duration_ns or 0 for part in measurement.parts)
    count = measurement.count
    return Stalls(
        measurement.conditions, count / watched, measurement.curve, count, measurement.spread()
    )


def _from_latencies(when: Conditions, group: Sequence[Measurement]) -> Stalls:
    """Grenander's estimate on bins that double: the waits' density can only fall, and each
    fall is the rate of stalls that end there."""
    from scipy.optimize import isotonic_regression

    counts = np.array([m.count for m in group])
    tailed = [m.curve for m in group if m.curve.maximum > stall_limit(m.curve)]
    if not tailed:
        return Stalls(when)
    first = min(stall_limit(curve) - curve.median for curve in tailed)
    last = max(curve.maximum - curve.median for curve in tailed)
    edges = np.geomspace(first, last, max(round(np.log2(last / first)), 1) + 1)
    shares, extra = np.zeros(len(edges)), 0.0
    for measurement, weight in zip(group, counts / counts.sum(), strict=True):
        curve, limit = measurement.curve, stall_limit(measurement.curve)
        shares += weight * (1 - curve.share_up_to(np.maximum(edges + curve.median, limit)))
        extra += weight * (curve.mean - curve.up_to(limit).mean)
    shares[-1] = 0
    widths = np.diff(edges)
    density = isotonic_regression(-np.diff(shares) / widths, weights=widths, increasing=False).x
    rates = -np.diff(np.append(density, 0))
    if rates.sum() <= 0 or extra <= 0:
        return Stalls(when)
    length = Curve.of_histogram(edges[1:], np.where(rates > 1e-9 * rates.sum(), rates, 0))
    seen = max(round(shares[0] * counts.sum() * _share_of_onsets(group)), 1)
    return Stalls(when, 2 * extra / length.mean_square, length, seen)


def _share_of_onsets(group: Sequence[Measurement]) -> float:
    """One stall can delay several samples in a row; only the first is a new event."""
    delayed = onsets = 0
    for measurement in group:
        for part in measurement.parts:
            late = np.array(part.series.samples) > stall_limit(measurement.curve)
            delayed += int(late.sum())
            onsets += int((np.diff(late.astype(int), prepend=0) == 1).sum())
    return onsets / delayed if delayed else 1


def _beyond(felt: Stalls, watched: Stalls) -> Stalls:
    if watched.long_wait and felt.long_wait <= watched.long_wait:
        return Stalls(felt.when)
    return replace(felt, rate=felt.rate * (1 - watched.long_wait / max(felt.long_wait, 1e-30)))


def _warn_of_skipped_periods(latencies: Sequence[Measurement], notes: Notes) -> None:
    for measurement in latencies:
        longest = measurement.curve.maximum
        interval = measurement.parts[0].series.interval_ns or 1_000_000
        if longest > max(stall_limit(measurement.curve), 4 * interval):
            notes.warn(
                f"{measurement.label}: a delay of {format_duration(longest)} spans several "
                "periods. The profile returns the samples as recorded, but a tool that skips "
                "missed periods, as cyclictest does, records such a stall once; stalls may then be "
                f"up to {longest / interval / 2:.0f} times as frequent. A gap probe settles it"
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
