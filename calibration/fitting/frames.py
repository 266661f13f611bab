"""A camera loop's costs against resolution. Waiting for the camera is never a cost."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hyperlag.calibration.fitting.bootstrap import error_spread, widest
from hyperlag.calibration.fitting.cases import (
    CalibrationPoint,
    lines_along,
    measured_point,
    nearest,
)
from hyperlag.calibration.fitting.conditions import describe
from hyperlag.calibration.fitting.curve import Curve, weighted_sum
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.calibration.fitting.maxima import fit_maxima
from hyperlag.calibration.fitting.notes import Notes
from hyperlag.calibration.fitting.single_costs import cost_of
from hyperlag.calibration.fitting.trends import (
    LINEAR,
    POINTS_FOR_SMOOTHING,
    SMOOTHING,
    choose_trend,
    robust_line,
)
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.units import format_duration
from hyperlag.model.platform.profile import Cost

_PACED = 1.03
"""A loop this close to the camera's nominal interval is waiting for the camera."""
_USUAL_RATES = (120, 60, 50, 30, 25, 15)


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
