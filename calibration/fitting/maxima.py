"""A tail for runs of which only the mean and the maximum were kept.

One maximum says little, and the maxima of like runs differ severalfold. So the runs are taken
together: a maximum's excess over its mean is log-normal, around a power of that mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperlag.calibration.fitting.cases import CalibrationPoint
from hyperlag.calibration.fitting.curve import Curve
from hyperlag.calibration.fitting.summaries import UNSTATED_COUNT

_LEVELS = np.array([0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995])
_LEAST_RUNS = 3
_RUNS_FOR_A_SLOPE = 6
_LEAST_SPREAD = 0.3


@dataclass(frozen=True)
class Maxima:
    """log(maximum - mean) = offset + slope x log(mean) + spread x a normal variable."""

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
