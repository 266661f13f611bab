"""Beyond the largest sample: a generalised Pareto tail, and distributions that end in one.

With theta = shape / scale, log(1 + theta x) / theta is exponential with mean `scale` (Grimshaw,
1993), so every search runs over theta alone. Excesses are scaled to a mean of 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from hyperlag.model.base.distributions import Discrete, Distribution, Floats
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.measurements.intervals import wilson_interval

FEWEST_EXCESSES, MOST_EXCESSES = 50, 20_000
FEWEST_DISTINCT = 8
HEAVIEST_SHAPE = 0.5
"""From here on the variance is infinite."""
_MISFIT = 0.002
_STEEPEST = 1e6
_CHANCES = np.append(np.linspace(1, 0.1, 46)[:-1], np.geomspace(0.1, 1e-16, 151))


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


def _largest(
    samples: Distribution, count: int, size: int, resolution: float | None
) -> tuple[Floats, Floats]:
    """The largest samples in falling order: as read, and spread evenly over a timer's step."""
    ranks = np.arange(size) + 0.5
    if not isinstance(samples, Discrete):
        return (samples.quantile(1 - ranks / count),) * 2
    values, probabilities = (each[::-1] for each in samples.atoms)
    reached = np.rint(np.cumsum(probabilities) * count)
    places = np.searchsorted(reached, ranks)
    step = max(float(np.gcd.reduce(np.diff(values).astype(np.int64))), resolution or 0, 1)
    within = (reached[places] - ranks) / np.diff(reached, prepend=0)[places]
    return values[places], values[places] + step * within


def fit_tails(
    samples: Distribution, count: int, resolution: float | None = None
) -> tuple[Tail, ...]:
    """Fits over the largest n^(2/3) of `count` samples, half as many, and so on, while ties allow.

    The share falls as n grows, so that the fit's bias shrinks along with its interval.
    """
    size = min(max(round(count ** (2 / 3)), FEWEST_EXCESSES), MOST_EXCESSES)
    if count < 2 * size:
        return ()
    read, largest = _largest(samples, count, size + 1, resolution)
    tails = []
    while size >= FEWEST_EXCESSES and len(np.unique(read[:size])) >= FEWEST_DISTINCT:
        tails.append(Tail(float(largest[size]), largest[:size] - largest[size], size / count))
        size //= 2
    return tuple(tails)


class Extrapolated(Distribution):
    """The times that are exceeded with each of a fixed set of chances. It lives in memory only."""

    times: tuple[float, ...]
    body: Distribution | None = None
    """No quantile lies below this one's, which keeps the steps between measured values."""

    def quantile(self, probability: ArrayLike) -> Floats:
        depth = -np.log(np.maximum(1 - np.asarray(probability, dtype=float), _CHANCES[-1]))
        times = np.interp(depth, -np.log(_CHANCES), self.times)
        return np.asarray(
            np.maximum(times, self.body.quantile(probability)) if self.body else times
        )

    def exceedance(self, time: ArrayLike) -> Floats:
        times = self.quantile(1 - _CHANCES)
        return np.asarray(np.exp(np.interp(np.asarray(time), times, np.log(_CHANCES), 0, -np.inf)))

    @cached_property
    def _mean(self) -> float:
        return float(-np.trapezoid(self.quantile(1 - _CHANCES), _CHANCES))

    @property
    def expectation(self) -> float:
        return self._mean


@dataclass(frozen=True)
class Extrapolation:
    """The distribution behind samples: the best fit, and 95% limits at each quantile."""

    low: Extrapolated
    best: Extrapolated
    high: Extrapolated
    fits: bool


def extrapolate(samples: Distribution, count: int, most: int | None = None) -> Extrapolation:
    """`most` is a time that no value exceeds.

    Where no tail fits, the upper limit is that of every threshold tried. Where none can be tried,
    it is the heaviest tail that has a variance.
    """
    tried = fit_tails(samples, count)
    fitting = [tail for tail in tried if tail.fits][:2]
    bands = np.array([wilson_interval(chance, count) for chance in _CHANCES.tolist()])
    high, low = samples.quantile(1 - bands.T)
    largest, best = float(samples.quantile(1)), np.zeros(len(_CHANCES))
    unseen = _CHANCES * count < 3
    if tails := fitting or tried:
        far = min(tails[-1].share, 10 / count) > _CHANCES
        depths = -np.log(_CHANCES[far])
        coarse = np.interp(np.linspace(0, 1, 12) ** 1.5, [0, 1], depths[[0, -1]])
        ends = np.array([[t.interval(math.exp(-d), 0.95) for d in coarse] for t in tails])
        lower, upper = (
            np.exp(np.interp(depths, coarse, np.log(np.maximum(each, 1))))
            for each in (ends[..., 0].min(axis=0), ends[..., 1].max(axis=0))
        )
        best[far], low[far] = tails[0].level(_CHANCES[far]), lower
        high[far] = np.maximum(high[far], upper)
        # A spike that stands apart from the fit is no rarer than it was seen to be.
        high[unseen] += np.maximum(largest - upper[unseen[far]][0], 0)
    else:
        high[unseen] = largest * (3 / count / _CHANCES[unseen]) ** HEAVIEST_SHAPE

    def ending(times: Floats, body: Distribution | None) -> Extrapolated:
        rising = np.minimum(np.maximum.accumulate(times), most or LONGEST_TIME)
        return Extrapolated.model_construct(times=tuple(rising.tolist()), body=body)

    likeliest = np.maximum(best, samples.quantile(1 - _CHANCES))
    lowest = ending(np.minimum(low, likeliest), None)
    return Extrapolation(
        lowest, ending(best, samples), ending(np.maximum(high, best), samples), bool(fitting)
    )
