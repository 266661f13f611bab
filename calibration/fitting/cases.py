"""A time under several sets of conditions, with further cases filled in between the measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np

from hyperlag.calibration.fitting.bootstrap import NO_SPREAD, Spread, error_spread, widest
from hyperlag.calibration.fitting.conditions import describe
from hyperlag.calibration.fitting.curve import Curve, rounded_time, weighted_sum
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.calibration.fitting.notes import Notes
from hyperlag.calibration.fitting.trends import CURVED, LINEAR, Trend, choose_trend
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.costs import SIZES
from hyperlag.model.platform.profile import Cost, CostCase

_ROUNDING = (0.999, 1.001)


@dataclass(frozen=True)
class CalibrationPoint:
    when: Conditions
    curve: Curve
    samples: int | None = None
    """None for a point that was filled in, or whose source does not say."""
    spread: Spread = NO_SPREAD

    def spread_less(self, constant: float) -> Spread:
        """The interval keeps its width when a constant is taken off."""
        rest = max(self.curve.mean - constant, 1)
        low, high = (1 + (end - 1) * self.curve.mean / rest for end in self.spread)
        return max(low, 0.01), high

    def case(self) -> CostCase:
        return CostCase.model_validate(self.fields())

    def fields(self) -> dict[str, object]:
        fields: dict[str, object] = {"when": self.when} if self.when else {}
        if self.samples is not None:
            fields["samples"] = self.samples
        if self.spread != NO_SPREAD:
            spread = widest(self.spread, _ROUNDING)
            ends = [rounded_time(self.curve.tidy.mean * factor) for factor in spread]
            fields["mean_interval"] = [write_duration(end) for end in ends]
        return fields | {"time": self.curve.distribution()}


def measured_point(measurement: Measurement, limit: float = np.inf) -> CalibrationPoint:
    """Of the samples up to `limit`."""
    curve, spread = measurement.curve.up_to(limit), measurement.spread(limit)
    return CalibrationPoint(measurement.conditions, curve, measurement.samples, spread)


@dataclass
class Fitted:
    """Entries of a profile."""

    costs: dict[str, Cost] = field(default_factory=dict)
    totals: dict[str, Cost] = field(default_factory=dict)
    assumed: dict[str, Cost] = field(default_factory=dict)
    """Better stand-ins than the built-in ones, for costs that are not fitted."""


class Conditional(Protocol):
    @property
    def when(self) -> Conditions: ...


C = TypeVar("C", bound=Conditional)


def distance(one: Conditions, other: Conditions) -> float:
    """A differing word counts 1, a missing condition a quarter, a differing number under 1."""
    total = 0.0
    for name in sorted(one.keys() | other.keys()):
        a, b = one.get(name), other.get(name)
        if a is None or b is None:
            total += 0.25
        elif isinstance(a, str) or isinstance(b, str):
            total += a != b
        else:
            total += abs(a - b) / (abs(a) + abs(b) + 1)
    return total


def nearest(points: Sequence[C], when: Conditions) -> C:
    return min(points, key=lambda point: distance(point.when, when))


def lines_along(name: str, points: Sequence[C]) -> list[tuple[Conditions, list[C]]]:
    """The sets of points that differ only in one number, each in rising order."""
    lines: dict[tuple[object, ...], tuple[Conditions, list[C]]] = {}
    for point in points:
        if not isinstance(point.when.get(name, ""), str):
            rest = {key: value for key, value in point.when.items() if key != name}
            lines.setdefault(tuple(rest.items()), (rest, []))[1].append(point)
    return [
        (rest, sorted(line, key=lambda point: float(point.when[name])))
        for rest, line in lines.values()
    ]


def in_order(points: Sequence[C]) -> list[C]:
    """Words in the order given, and numbers rising within them."""

    def words(point: C) -> Mapping[str, object]:
        return {n: v if isinstance(v, str) else None for n, v in point.when.items()}

    kinds = [words(point) for point in points]
    return sorted(
        points,
        key=lambda p: (kinds.index(words(p)), [v for v in p.when.values() if type(v) is not str]),
    )


def filled_in(
    points: Sequence[CalibrationPoint], what: str, notes: Notes
) -> list[CalibrationPoint]:
    """Measured points stay as they are. A profile is read by straight lines, so a bend between
    them needs points of its own."""
    points = list(points)
    for name in sorted({name for point in points for name in point.when}):
        for rest, line in lines_along(name, points):
            if len(line) < 2:
                continue
            x = np.array([point.when[name] for point in line], dtype=float)
            means = np.array([point.curve.mean for point in line])
            trend = choose_trend(x, means, LINEAR | CURVED if name in SIZES else CURVED)
            where = f" ({describe(rest)})" if rest else ""
            notes.find(f"{what} against {name}{where}: {trend.summary}")
            points += [
                _between(low, high, name, value, trend)
                for low, high in pairwise(line)
                if trend.name not in LINEAR
                for value in _steps(float(low.when[name]), float(high.when[name]))
            ]
    return in_order(points)


def _steps(low: float, high: float) -> list[float]:
    if low.is_integer() and high.is_integer() and high - low <= 4:
        return list(range(int(low) + 1, int(high)))
    return [float(f"{low + (high - low) * step / 4:.12g}") for step in (1, 2, 3)]


def _between(
    low: CalibrationPoint, high: CalibrationPoint, name: str, value: float, trend: Trend
) -> CalibrationPoint:
    """The neighbours' shapes blended, at the trend's mean."""
    start, end = float(low.when[name]), float(high.when[name])
    share = (value - start) / (end - start)
    mean = float(trend.predict(np.array([value]))[0])
    weights = [w * mean / max(p.curve.mean, 1e-9) for p, w in ((low, 1 - share), (high, share))]
    spread = error_spread(trend.errors_near(value))
    if not len(trend.log_errors):
        # Nothing shows how much it bends: allow as far as the straight line, either way.
        straight = max(((1 - share) * low.curve.mean + share * high.curve.mean) / mean, 1)
        spread = (1 / straight, straight)
    return replace(
        low,
        when=low.when | {name: value},
        curve=weighted_sum([low.curve, high.curve], weights),
        samples=None,
        spread=widest(spread, low.spread, high.spread),
    )
