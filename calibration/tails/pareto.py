"""The generalised Pareto tail over a threshold, with a profile-likelihood interval.

With theta = shape / scale, log(1 + theta x) / theta is exponential with mean `scale` (Grimshaw,
1993), so every search runs over theta alone. Excesses are scaled to a mean of 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from hyperlag.model.base.distributions import Floats

_MISFIT = 0.002
_STEEPEST = 1e6


def _stretch(theta: float, values: ArrayLike) -> Floats:
    """(exp(theta x) - 1) / theta, which turns an exponential value into an excess."""
    values = np.asarray(values, dtype=float)
    return np.asarray(values * special.exprel(np.minimum(theta * values, 600)))


@dataclass(frozen=True, eq=False)
class Tail:
    """The fit never has a negative shape: a fitted end point can lie below the true worst case."""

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
        doubt = score / math.sqrt(count)  # the share above the threshold is an estimate too
        lower, upper = math.inf, 0.0
        for theta in (*np.linspace(lowest, highest, 40).tolist(), self._theta):
            slack = max(self._likelihood(theta) - floor, 0) / count
            # The two ratios r to the best scale at which log(r) + 1 / r - 1 uses up the slack.
            point = -math.exp(-1 - max(slack, 1e-9))
            small, large = (-self._scale(theta) / special.lambertw(point, b).real for b in (-1, 0))
            lower = min(lower, float(_stretch(theta, small * max(depth - doubt, 0))))
            if theta >= 0:
                upper = max(upper, float(_stretch(theta, large * (depth + doubt))))
        return self.threshold + self._unit * lower, self.threshold + self._unit * upper

    def _edge(self, floor: float, end: float) -> float:
        """Where the likelihood falls to `floor`, between the best theta and `end`."""
        if self._likelihood(end) >= floor:
            return end
        return float(optimize.brentq(lambda x: self._likelihood(x) - floor, self._theta, end))
