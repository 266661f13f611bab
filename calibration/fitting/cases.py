"""A time under several sets of conditions, with further cases filled in between the measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from hyperlag.calibration.fitting.bootstrap import NO_SPREAD, Spread, error_spread, widest
from hyperlag.calibration.fitting.curve import Curve, rounded_time, weighted_sum
from hyperlag.calibration.fitting.evidence import Measurement, Notes, describe
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.costs import SIZES
from hyperlag.model.platform.profile import Cost, CostCase

Function = Callable[[Floats], Floats]
Learner = Callable[[Floats, Floats], Function]
_FOLDS = 5
_NEIGHBOURS = 7
_ROUNDING = (0.999, 1.001)


@dataclass(frozen=True)
class Trend:
    name: str
    predict: Function
    log_errors: Floats
    """At each of `tested`, when that was left out. Empty if there are only two points."""
    tested: Floats

    def errors_near(self, value: float) -> Floats:
        """A curve can fit well at one end and badly at the other, so the error is local."""
        nearest = np.argsort(np.abs(self.tested - value), kind="stable")[:_NEIGHBOURS]
        return self.log_errors[nearest]

    @property
    def summary(self) -> str:
        if not len(self.log_errors):
            return f"{self.name} (a default: two values are too few to cross-validate)"
        error = np.abs(np.expm1(self.log_errors)).mean()
        return f"{self.name} (cross-validated error {error:.1%})"


@dataclass(frozen=True)
class Knee:
    """A memory probe's slowdown by the number of loaded cores, which other times follow."""

    probe: str
    conditions: tuple[str, ...]
    counts: Floats
    levels: Floats

    def trend(self, x: Floats, y: Floats) -> Trend:
        def along(counts: Floats) -> Floats:
            # Where the probe is flat, the slight slope leaves a straight line.
            return np.asarray(np.interp(counts, self.counts, self.levels) + 1e-6 * counts)

        name = f'along the memory probe "{self.probe}"'
        return Trend(name, lambda at: np.interp(along(at), along(x), y), x[:0], x[:0])


def _straight(x: Floats, y: Floats, at: Floats) -> Floats:
    upper = np.clip(np.searchsorted(x, at), 1, len(x) - 1)
    slope = (y[upper] - y[upper - 1]) / (x[upper] - x[upper - 1])
    return np.asarray(y[upper - 1] + slope * (at - x[upper - 1]))


def _interpolation(power: float, x: Floats, y: Floats) -> Function:
    """Through every point, straight on a Box-Cox scale. Below 1, a rise becomes convex."""
    from scipy.special import boxcox, inv_boxcox

    def predict(at: Floats) -> Floats:
        bent = y.mean() * inv_boxcox(np.interp(at, x, boxcox(y / y.mean(), power)), power)
        # Beyond the ends a profile is read along a straight line, whatever the scale.
        beyond = np.maximum(_straight(x, y, at), y.min() / 100)
        return np.asarray(np.where((x[0] <= at) & (at <= x[-1]), bent, beyond))

    return predict


def _logarithmic(x: Floats, y: Floats) -> Function:
    """Through every point, straight against the condition's logarithm: a rise that levels off."""
    if x[0] <= 0:
        return _interpolation(1, x, y)
    return lambda at: np.interp(np.log(np.maximum(at, x[0])), np.log(x), y)


def robust_line(x: Floats, y: Floats) -> Function:
    """Median regression on relative errors: one disturbed run does not move it."""
    from sklearn.linear_model import QuantileRegressor

    width, height = max(float(np.abs(x).max()), 1e-9), y.mean()
    fit = QuantileRegressor(alpha=0).fit(x[:, None] / width, y / height, sample_weight=height / y)
    return lambda at: np.maximum(height * (fit.intercept_ + fit.coef_[0] * at / width), 1e-9)


def _monotone(x: Floats, y: Floats) -> Function:
    """Isotonic regression: neighbours that are out of order share their mean."""
    from sklearn.isotonic import isotonic_regression

    return _interpolation(1, x, isotonic_regression(y, increasing=bool(y[-1] >= y[0])))


LINEAR: dict[str, Learner] = {"linear interpolation": partial(_interpolation, 1)}
CURVED: dict[str, Learner] = {
    "geometric interpolation": partial(_interpolation, 0),
    "square-root interpolation": partial(_interpolation, 0.5),
    "inverse-square-root interpolation": partial(_interpolation, -0.5),
    "reciprocal interpolation": partial(_interpolation, -1),
    **LINEAR,
    "logarithmic interpolation": _logarithmic,
}
SMOOTHING: dict[str, Learner] = {"median regression": robust_line, "monotone regression": _monotone}
POINTS_FOR_SMOOTHING = 5


def _testable(count: int) -> NDArray[np.int64]:
    """Among few points the ends stay in: what remains could not say how the curve goes on."""
    return np.arange(count) if count >= POINTS_FOR_SMOOTHING else np.arange(1, count - 1)


def _left_out_errors(learner: Learner, x: Floats, y: Floats) -> Floats:
    tested = _testable(len(x))
    errors = np.zeros(len(x))
    for fold in range(min(_FOLDS, len(tested))):
        out = tested[fold::_FOLDS]
        errors[out] = np.log(learner(np.delete(x, out), np.delete(y, out))(x[out]) / y[out])
    return errors[tested]


def _worse(differences: Floats, points: int) -> bool:
    estimable = points >= POINTS_FOR_SMOOTHING
    standard_error = differences.std() / np.sqrt(points - 1) if estimable else 0
    return bool(differences.mean() > 2 * standard_error + 1e-6)


def choose_trend(x: Floats, y: Floats, learners: dict[str, Learner]) -> Trend:
    """`x` rises, with one point for all the runs at a value, so whole runs are left out.

    The learners come simplest first, and one is passed over only if the best beats it by two
    standard errors: among near equals, picking the lowest error mostly picks noise.
    """
    y = np.maximum(y, 1e-9)
    errors = {name: _left_out_errors(learner, x, y) for name, learner in learners.items()}
    if not len(errors[first := next(iter(learners))]):
        return Trend(first, learners[first](x, y), errors[first], x[:0])
    # Capped, or one wild miss would swell the standard error and excuse all the others.
    sizes = {name: np.minimum(np.abs(own), 0.5) for name, own in errors.items()}
    best = min(sizes.values(), key=lambda size: size.mean())
    chosen = next(name for name, size in sizes.items() if not _worse(size - best, len(x)))
    return Trend(chosen, learners[chosen](x, y), errors[chosen], x[_testable(len(x))])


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
    points: Sequence[CalibrationPoint], what: str, notes: Notes, knee: Knee | None = None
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
            if knee and name in knee.conditions:
                trend = knee.trend(x, means)
                method = trend.name
            else:
                trend = choose_trend(x, means, LINEAR | CURVED if name in SIZES else CURVED)
                method = trend.summary
            where = f" ({describe(rest)})" if rest else ""
            notes.find(f"{what} against {name}{where}: {method}")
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
