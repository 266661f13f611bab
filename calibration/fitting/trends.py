"""A positive figure as a function of one numeric condition, chosen by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hyperlag.model.distributions import Floats

Function = Callable[[Floats], Floats]
Learner = Callable[[Floats, Floats], Function]
_FOLDS = 5
_CLEARLY_BETTER = 0.9


@dataclass(frozen=True)
class Trend:
    name: str
    predict: Function
    log_errors: Floats
    """At each inner point, when that was left out. Empty if there are only two points."""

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

    if power == 1:
        return lambda at: np.maximum(_straight(x, y, at), 1e-9)
    unit = y.mean()
    return lambda at: unit * inv_boxcox(np.interp(at, x, boxcox(y / unit, power)), power)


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
}
SMOOTHING: dict[str, Learner] = {"median regression": robust_line, "monotone regression": _monotone}


def _left_out_errors(learner: Learner, x: Floats, y: Floats) -> Floats:
    """The ends are never left out, since the choice is about interpolation."""
    inner = np.arange(1, len(x) - 1)
    errors = np.zeros(len(x))
    for fold in range(min(_FOLDS, len(inner))):
        out = inner[fold::_FOLDS]
        errors[out] = np.log(learner(np.delete(x, out), np.delete(y, out))(x[out]) / y[out])
    return errors[inner]


def choose_trend(x: Floats, y: Floats, learners: dict[str, Learner]) -> Trend:
    """`x` rises, with one point for all the runs at a value, so whole runs are left out.

    An earlier learner keeps its place unless a later one is clearly better.
    """
    y = np.maximum(y, 1e-9)
    best, least, errors = "", np.inf, np.zeros(0)
    for name, learner in learners.items():
        own = _left_out_errors(learner, x, y)
        if (score := round(float(np.abs(own).sum()), 6)) < _CLEARLY_BETTER * least:
            best, least, errors = name, score, own
    return Trend(best, learners[best](x, y), errors)
