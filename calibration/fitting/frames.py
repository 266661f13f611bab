"""A camera loop's costs and power against resolution. Waiting for the camera is never a cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hyperlag.calibration.fitting.bootstrap import error_spread, widest
from hyperlag.calibration.fitting.cases import (
    LINEAR,
    POINTS_FOR_SMOOTHING,
    SMOOTHING,
    CalibrationPoint,
    choose_trend,
    distance,
    lines_along,
    measured_point,
    nearest,
    robust_line,
)
from hyperlag.calibration.fitting.curve import Curve, rounded, weighted_sum
from hyperlag.calibration.fitting.evidence import Measurement, Notes, describe
from hyperlag.calibration.fitting.single_costs import cost_of
from hyperlag.calibration.fitting.summaries import UNSTATED_COUNT
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration
from hyperlag.model.platform.profile import Cost, Power

_PACED = 1.03
"""A loop this close to the camera's nominal interval is waiting for the camera."""
_USUAL_RATES = (120, 60, 50, 30, 25, 15)
_LEVELS = np.array([0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995])
_LEAST_RUNS = 3
_RUNS_FOR_A_SLOPE = 6
_LEAST_SPREAD = 0.3
_LEAST_FOR_A_SLOPE = 3


def fit_frames(
    measurements: Sequence[Measurement], native: Sequence[Measurement], notes: Notes
) -> dict[str, Cost]:
    def series(quantity: str, among: Sequence[Measurement] = measurements) -> list[Measurement]:
        return [measurement for measurement in among if measurement.quantity == quantity]

    loops = series("frame_time")
    all_loops = loops + series("frame_time", native) if loops else []
    nominal = _nominal_interval(all_loops)
    paced = [m for m in all_loops if nominal and m.curve.mean <= _PACED * nominal]
    costs = {}
    if paced:
        interval = Curve.flat(float(np.mean([m.curve.mean for m in paced])))
        reason = "the mean frame time of the runs that waited for the camera"
        costs["frame_interval"] = cost_of([CalibrationPoint({}, interval)], "measured", reason)
        notes.find(f"the floor of {format_duration(interval.mean)} is waiting for the camera")
    elif nominal:
        reason = "the camera's nominal rate; no run kept up with it"
        costs["frame_interval"] = cost_of(
            [CalibrationPoint({}, Curve.flat(nominal))], "inferred", reason
        )
    waiting = [m.conditions for m in paced if m in loops]
    if processing := series("frame_processing"):
        drawing = [measured_point(m) for m in series("frame_drawing")]
        points = [_with_drawing(measured_point(m), drawing) for m in processing]
        points = _by_resolution(points, processing, [], "frame_processing", notes)
        costs["frame_processing"] = cost_of(points, "measured", "processing and drawing together")
        if capture := series("frame_capture"):
            points = [_without_waiting(measured_point(m), m.conditions in waiting) for m in capture]
            points = _by_resolution(points, capture, [], "frame_capture", notes)
            costs["frame_capture"] = cost_of(points, "measured", "less any wait for the camera")
    elif loops:
        points = [
            CalibrationPoint(m.conditions, m.curve, m.samples)
            if m.is_summary
            else measured_point(m)
            for m in loops
        ]
        paced_points = [point for point in points if point.when in waiting]
        costs |= _split(_by_resolution(points, loops, paced_points, "frame_time", notes))
    return costs


def _nominal_interval(loops: Sequence[Measurement]) -> float | None:
    """As recorded; else a usual camera rate that the two fastest runs both sit on."""
    if stated := [i for m in loops for part in m.parts if (i := part.series.interval_ns)]:
        return min(stated)
    fastest = sorted(m.curve.mean for m in loops)[:2]
    for rate in _USUAL_RATES if len(fastest) == 2 else ():
        if all(0.99 <= mean * rate / 1e9 <= 1.02 for mean in fastest):
            return 1e9 / rate
    return None


def _with_drawing(point: CalibrationPoint, drawing: Sequence[CalibrationPoint]) -> CalibrationPoint:
    if not drawing:
        return point
    both = weighted_sum([point.curve, nearest(drawing, point.when).curve], [1, 1])
    return replace(point, curve=both)


def _without_waiting(point: CalibrationPoint, paced: bool) -> CalibrationPoint:
    # Its quickest capture found a frame ready.
    return replace(point, curve=Curve.flat(point.curve.minimum)) if paced else point


def _by_resolution(
    points: Sequence[CalibrationPoint],
    measurements: Sequence[Measurement],
    paced: Sequence[CalibrationPoint],
    what: str,
    notes: Notes,
) -> list[CalibrationPoint]:
    summarised = all(measurement.is_summary for measurement in measurements)
    result = [point for point in points if isinstance(point.when.get("pixels", ""), str)]
    for rest, line in lines_along("pixels", points):
        label = f"{what} against pixels" + (f" ({describe(rest)})" if rest else "")
        result += _along_pixels(line, paced, summarised, label, notes)
    return result


def _along_pixels(
    line: Sequence[CalibrationPoint],
    paced: Sequence[CalibrationPoint],
    summarised: bool,
    label: str,
    notes: Notes,
) -> list[CalibrationPoint]:
    # The median resists a few stalled frames, but a summary has only its mean.
    centres = np.array([p.curve.mean if summarised else p.curve.median for p in line])
    pixels = np.array([point.when["pixels"] for point in line], dtype=float)
    waits = np.array([point in paced for point in line])
    if (~waits).sum() < 2:
        if waits.any():
            notes.warn(f"{label}: too few runs outlast the camera, so the work is only bounded")
        return [replace(p, curve=p.curve.scaled(0.99)) if p in paced else p for p in line]
    level = ~waits if waits.any() else ~_on_floor(pixels, centres)
    floor = 0.0 if waits.any() or level.all() else float(centres[~level].mean())
    learners = SMOOTHING | LINEAR if level.sum() >= POINTS_FOR_SMOOTHING else LINEAR
    trend = choose_trend(pixels[level], centres[level], learners)
    notes.find(f"{label}: {trend.summary}")
    knots = pixels
    if floor:
        notes.find(f"{label}: work never takes less than {format_duration(floor)}")
        between = np.linspace(pixels[0], pixels[level][0], 1001)
        knots = np.union1d(pixels, [round(np.interp(floor, trend.predict(between), between))])
    ceiling = np.where(np.isin(knots, pixels[waits]), np.interp(knots, pixels, centres), math.inf)
    fitted = np.minimum(np.maximum(trend.predict(knots), floor), 0.995 * ceiling)
    maxima = fit_maxima(line) if summarised else None
    points = []
    for knot, centre in zip(knots, fitted, strict=True):
        when = line[0].when | {"pixels": round(knot)}
        point = nearest(line, when)
        own = point.curve.mean if summarised else point.curve.median
        curve = maxima.curve(centre) if maxima else point.curve.scaled(centre / max(own, 1))
        samples = point.samples if point.when == when else None
        spread = widest(error_spread(trend.errors_near(knot)), point.spread)
        points.append(CalibrationPoint(when, curve, samples, spread))
    return points


def _on_floor(pixels: Floats, centres: Floats) -> NDArray[np.bool]:
    """The smallest frames, if they take clearly longer than the line through the others."""
    lowest = np.cumprod(centres < 1.1 * centres[0]).astype(bool)
    if (~lowest).sum() < 4:
        return np.zeros(len(pixels), dtype=bool)
    line = robust_line(pixels[~lowest], centres[~lowest])(pixels)
    return np.cumprod(lowest & (centres > 1.1 * line)).astype(bool)


def _split(points: Sequence[CalibrationPoint]) -> dict[str, Cost]:
    """Capture is taken as the part that does not grow with the picture. It is a constant, so the
    two add up to the measured distribution however they are drawn."""
    fixed = 0.0
    for _, line in lines_along("pixels", points)[:1]:
        if len(line) > 1:
            pixels = [float(point.when["pixels"]) for point in line]
            means = [point.curve.mean for point in line]
            fixed = float(np.polyfit(pixels, means, 1, w=1 / np.maximum(means, 1))[1])
    capture = Curve.flat(min(fixed, 0.8 * min(point.curve.minimum for point in points))).tidy
    rest = [
        replace(
            point,
            curve=point.curve.shifted(-capture.mean),
            spread=point.spread_less(capture.mean),
        )
        for point in points
    ]
    return {
        "frame_capture": cost_of(
            [CalibrationPoint({}, capture)],
            "inferred",
            "the part of the frame time that pixels do not add to",
        ),
        "frame_processing": cost_of(rest, "inferred", "the frame time, less frame_capture"),
    }


@dataclass(frozen=True)
class Maxima:
    """A tail for runs of which only the mean and the maximum were kept.

    One maximum says little, and those of like runs differ severalfold, so the runs are taken
    together: log(maximum - mean) = offset + slope x log(mean) + spread x a normal variable.
    """

    offset: float
    slope: float
    spread: float
    count: int

    def curve(self, mean: float) -> Curve:
        """Has this mean, and the maximum of `count` draws is distributed as the runs' were."""
        from scipy.special import ndtri

        excess = np.exp(self.offset + self.slope * np.log(mean) + self.spread * ndtri(_LEVELS))
        shares = np.append(_LEVELS[:-1] ** (1 / self.count), 1)
        half_width = min(excess[0] / 2, 0.02 * mean)
        probabilities = np.concatenate([[0, shares[0] ** 3], shares])
        values = mean + np.concatenate([[-half_width, half_width], excess])
        body = np.arange(len(values)) < 2
        surplus = np.trapezoid(values, probabilities) - mean
        values[body] -= surplus / np.trapezoid(body.astype(float), probabilities)
        curve = Curve.through(probabilities, values)
        return curve.scaled(mean / curve.mean)


def _count(point: CalibrationPoint) -> int:
    return point.samples or UNSTATED_COUNT


def fit_maxima(points: Sequence[CalibrationPoint]) -> Maxima | None:
    """None if too few runs state a maximum."""
    from scipy.stats import theilslopes

    stated = [p for p in points if p.curve.maximum > p.curve.mean > 0 and _count(p) >= 30]
    if len(stated) < _LEAST_RUNS:
        return None
    means = np.log([point.curve.mean for point in stated])
    excess = np.log([point.curve.maximum - point.curve.mean for point in stated])
    slope = 0.5
    if len(stated) >= _RUNS_FOR_A_SLOPE and np.ptp(means) > 0:
        slope = float(np.clip(theilslopes(excess, means).slope, 0, 1))
    residuals = excess - slope * means
    spread = float(residuals.std(ddof=2) * np.sqrt(1 + 1 / len(stated)))
    count = round(float(np.median([_count(point) for point in stated])))
    return Maxima(float(residuals.mean()), slope, min(max(spread, _LEAST_SPREAD), 1.5), count)


def _words(conditions: Conditions) -> Conditions:
    return {name: value for name, value in conditions.items() if isinstance(value, str)}


def fit_power(
    measurements: Sequence[Measurement], defaults: Conditions, notes: Notes
) -> Power | None:
    """From series with `power_watts`. Cores count only if runs state the condition busy_cores."""
    metered = [m for m in measurements if any(p.series.power_watts for p in m.parts)]
    if not metered:
        return None
    for part in (part for measurement in metered for part in measurement.parts):
        if (watts_read := part.series.power_watts) and watts_read < 0:
            raise InputError(f"{part.label}: power_watts is negative; check the meter's readings")
    # A profile has one power model, so it is for one set of words: the nearest to the defaults.
    words = min((_words(m.conditions) for m in metered), key=lambda own: distance(own, defaults))
    rows = [
        (
            1e9 / max(part.curve.mean, 1) if measurement.quantity == "frame_time" else 0,
            cores if not isinstance(cores := part.conditions.get("busy_cores", 0), str) else 0,
            part.series.power_watts,
        )
        for measurement in metered
        if _words(measurement.conditions) == words
        for part in measurement.parts
        if part.series.power_watts is not None
    ]
    table = np.array(rows, dtype=float)
    features, watts = table[:, :2], table[:, 2]
    varied = np.ptp(features, axis=0) > 0.05 * features.mean(axis=0)
    varied[0] &= len(rows) >= _LEAST_FOR_A_SLOPE
    base, slopes = float(watts.mean()), np.zeros(2)
    if varied.any():
        from sklearn.linear_model import LinearRegression

        # Work cannot give energy back: a falling line would promise less power at any higher rate.
        fit = LinearRegression(positive=True).fit(features[:, varied], watts)
        if fit.intercept_ >= 0:
            base, slopes[varied] = float(fit.intercept_), fit.coef_
    error = np.abs(base + features @ slopes - watts).mean()
    notes.find(f"power: {len(rows)} readings, fitted with a mean error of {error:.3f} W")
    reason = "least squares on the measured watts" + (f" at {describe(words)}" if words else "")
    if not varied[1]:
        reason += "; the base includes the cores that were busy then"
    return Power(
        basis="inferred",
        reason=reason,
        base_watts=rounded(base),
        watts_per_busy_core=rounded(slopes[1]),
        joules_per_frame=rounded(slopes[0]),
    )
