"""How much time Poisson stalls take from a window, except with a stated small probability."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from hyperlag.model.base.distributions import Floats

_STEPS_PER_OCTAVE = 16
_SLOPE_MARGIN = 1.2
_FEW = 200


def poisson_limit(mean: float, risk: float) -> int:
    """The least k for which P(N > k) <= risk; for large means, Bernstein's bound on it."""
    if mean > _FEW:
        surprise = -math.log(risk)
        return math.ceil(mean + math.sqrt(2 * mean * surprise) + surprise)
    count, following = 0, mean * math.exp(-mean)
    # Beyond the mean the masses fall faster than a geometric series.
    while count + 2 <= mean or following / (1 - mean / (count + 2)) > risk:
        count += 1
        following *= mean / (count + 1)
    return count


class Lengths:
    """The lengths of one source's stalls, as Chernoff's bound needs them."""

    def __init__(self, lengths: Floats, probabilities: Floats) -> None:
        self.longest = max(1.0, float(lengths.max()))
        self.tilts = np.geomspace(1e-3, 60, 64) / self.longest
        growth = np.expm1(np.outer(self.tilts, lengths)) @ probabilities
        self.tilted_means = growth / self.tilts


@dataclass(frozen=True, eq=False)
class StallDemand:
    """One source of stalls, as the lesser of two limits that each fail with probability `risk`.

    One counts stalls and takes each at its longest, which suits rare ones. The other is
    Chernoff's bound on their sum, which suits frequent ones that are mostly short.
    """

    lengths: Lengths
    every: float
    risk: float
    carried: int = 0
    """How long before the window a stall may have begun and still reach into it."""
    cause: str = "stalls"
    _known: dict[int, int] = field(default_factory=dict)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Slopes and intercepts of Chernoff's bound, one pair per tilt."""
        slopes = self.lengths.tilted_means / self.every
        return slopes, -math.log(self.risk) / self.lengths.tilts + slopes * self.carried

    def within(self, window: int) -> int:
        if window <= 0:
            return 0
        step = math.ceil(math.log2(window) * _STEPS_PER_OCTAVE)
        if step not in self._known:
            time = 2 ** (step / _STEPS_PER_OCTAVE)
            slopes, intercepts = self._lines
            count = poisson_limit((time + self.carried) / self.every, self.risk)
            limit = min(count * self.lengths.longest, (slopes * time + intercepts).min())
            self._known[step] = math.ceil(limit)
        return self._known[step]

    @cached_property
    def _line(self) -> tuple[Fraction, Fraction]:
        slopes, intercepts = self._lines
        index = np.flatnonzero(slopes <= _SLOPE_MARGIN * slopes[0])[-1]
        slope = slopes[index] * 2 ** (1 / _STEPS_PER_OCTAVE)
        rate = Fraction(math.ceil(slope * 2**40), 2**40)
        return rate, math.ceil(intercepts[index]) + 1 + rate

    @property
    def rate(self) -> Fraction:
        return self._line[0]

    @property
    def burst(self) -> Fraction:
        return self._line[1]
