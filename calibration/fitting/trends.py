"""A positive figure as a function of one numeric condition, chosen by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.distributions import Floats

Function = Callable[[Floats], Floats]
Learner = Callable[[Floats, Floats], Function]
_FOLDS = 5
_NEIGHBOURS = 7


@dataclass(frozen=True)
class Trend:
    name: str
    predict: Function
    log_errors: Floats
    """At each of `tested`, when that was left out. Empty if there are only two points."""
    tested: Floats

    def errors_near(self, value: float) -> Floats:
        """A curve can fit well at one end and badly at the other, so the doubt is local."""
        nearest = np.argsort(np.abs(self.tested - value), kind="stable")[:_NEIGHBOURS]
        return self.log_errors[nearest]

    @property
    def summary(self) -> str:
        if not len(self.log_errors):
            return f"{self.name} (a default: two values are too few to cross-validate)"
        error = np.abs(np.expm1(self.log_errors)).mean()
        return f"{self.name} (cross-validated error {error:.1%})"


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

    width, height = float(np.abs(x).max()) or 1, y.mean()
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
