"""Beyond the largest sample: a generalised Pareto tail, and the expected maximum of n samples.

With theta = shape / scale, log(1 + theta x) / theta is exponential with mean `scale` (Grimshaw,
1993), so every search runs over theta alone. Excesses are scaled to a mean of 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.distributions import Discrete, Distribution, Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series

_MISFIT = 0.002
_STEEPEST = 1e6
MOST_SAMPLES = 10**15


def _stretch(theta: float, values: ArrayLike) -> Floats:
    """(exp(theta x) - 1) / theta, which turns an exponential value into an excess."""
    values = np.asarray(values, dtype=float)
    return np.asarray(values * special.exprel(np.minimum(theta * values, 600)))


@dataclass(frozen=True, eq=False)
class Tail:
    """Its shape is never negative: a fitted end point can lie below the true worst case."""

    threshold: float
    excesses: Floats
    """In falling order."""
    share: float
    """Of all samples, how many exceed the threshold."""

    @cached_property
    def _unit(self) -> float:
        return float(self.excesses.mean())

    def _scale(self, theta: float) -> float:
        return float(np.log1p(theta / self._unit * self.excesses).mean() / theta) if theta else 1

    def _likelihood(self, theta: float) -> float:
        scale = self._scale(theta)
        return -len(self.excesses) * (math.log(scale) + theta * scale)

    @cached_property
    def _theta(self) -> float:
        best = optimize.minimize_scalar(
            lambda log: -self._likelihood(math.expm1(log)),
            bounds=(0, math.log(_STEEPEST)),
            method="bounded",
        )
        return math.expm1(best.x) if -best.fun > self._likelihood(0) else 0.0

    @property
    def shape(self) -> float:
        return self._theta * self._scale(self._theta)

    @property
    def scale(self) -> float:
        return self._scale(self._theta) * self._unit

    def level(self, probability: ArrayLike) -> Floats:
        """The time that is exceeded with this probability, which is at most `share`."""
        depth = math.log(self.share) - np.log(np.asarray(probability, dtype=float))
        return self.threshold + self._unit * _stretch(self._theta, self._scale(self._theta) * depth)

    @property
    def fits(self) -> bool:
        """Whether the 1st, 2nd, 4th, ... largest samples lie where the fit expects them.

        An exponential that stands in for a lighter tail only has to stay above the far samples.
        """
        count = len(self.excesses)
        ranks = 2 ** np.arange(int(math.log2(count * (0.9 if self._theta else 0.1))) + 1)
        beyond = stats.genpareto.sf(self.excesses[ranks - 1], self.shape, scale=self.scale)
        chances = np.asarray(stats.beta.cdf(beyond, ranks, count + 1 - ranks))
        return bool(chances.min() > _MISFIT and (not self._theta or chances.max() < 1 - _MISFIT))

    def interval(self, probability: float, confidence: float) -> tuple[float, float]:
        """Only the lower limit admits negative shapes, so that each limit errs on its safe side."""
        count, score = len(self.excesses), float(stats.norm.ppf((1 + confidence) / 2))
        floor = self._likelihood(self._theta) - score**2 / 2
        highest = self._edge(floor, _STEEPEST)
        lowest = self._edge(floor, -0.999 * self._unit / self.excesses[0])
        depth = math.log(self.share) - math.log(probability)
        margin = score / math.sqrt(count)  # the share above the threshold is an estimate too
        lower, upper = math.inf, 0.0
        for theta in (*np.linspace(lowest, highest, 40).tolist(), self._theta):
            slack = max(self._likelihood(theta) - floor, 0) / count
            # The two ratios r to the best scale at which log(r) + 1 / r - 1 uses up the slack.
            point = -math.exp(-1 - max(slack, 1e-9))
            small, large = (-self._scale(theta) / special.lambertw(point, b).real for b in (-1, 0))
            lower = min(lower, float(_stretch(theta, small * max(depth - margin, 0))))
            if theta >= 0:
                upper = max(upper, float(_stretch(theta, large * (depth + margin))))
        return self.threshold + self._unit * lower, self.threshold + self._unit * upper

    def _edge(self, floor: float, end: float) -> float:
        """Where the likelihood falls to `floor`, between the best theta and `end`."""
        if self._likelihood(end) >= floor:
            return end
        return float(optimize.brentq(lambda x: self._likelihood(x) - floor, self._theta, end))


def expected_maximum(times: Series | Distribution, count: int, tail: Tail | None = None) -> float:
    """In nanoseconds, for independent samples. It grows with `count`, so compare at equal counts.

    Up to a series' own count it is the mean over all subsets of that size, which is unbiased.
    Beyond it, give the series' fitted `tail`: without one, nothing exceeds the largest sample.
    """
    if not 1 <= count <= MOST_SAMPLES:
        raise InputError(f"a maximum of {count} samples: give a count from 1 to 1e15")
    size = times.stats.count if isinstance(times, Series) and times.stats.count else 0
    distribution = empirical(times) if isinstance(times, Series) else times
    if isinstance(distribution, Discrete) and (tail is None or count <= size):
        values, probabilities = distribution.atoms
        above = np.cumsum(probabilities[:0:-1])[::-1]
        none_above = _subsets(above * size, size, count) if count <= size else _draws(above, count)
        return float(values[-1] - np.diff(values) @ none_above)
    # The chance of exceeding the maximum is 1 - exp(-E / n), with E exponential; sum over log E.
    logs = np.linspace(-36, 4, 8001)
    weights, chances = np.exp(logs - np.exp(logs)), -np.expm1(-np.exp(logs) / count)
    levels = distribution.quantile(np.minimum(1 - chances, 1 - 2**-53))
    if tail:
        levels = np.where(chances < tail.share, tail.level(chances), levels)
    return float(levels @ weights / weights.sum())


def _draws(shares: Floats, count: int) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp(count * np.log1p(-np.minimum(shares, 1))))


def _subsets(marked: Floats, size: int, count: int) -> Floats:
    """The chance that `count` of `size` samples miss all the `marked` ones."""
    free = size - count + 1 - marked
    with np.errstate(all="ignore"):
        chances = np.exp(special.betaln(marked, size + 1 - marked) - special.betaln(marked, free))
    return np.where(free > 1e-6, chances, 0)
