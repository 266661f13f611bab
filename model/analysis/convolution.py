"""Sums of independent times. Every rounding is upwards, so a tail is never too small.

Convolution is direct: an FFT's noise would drown the tails that matter here.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from hyperlag.model.base.distributions import Floats

BINS = 2048
_NEGLIGIBLE = 1e-30
_RARE = 2.0**-10
_SERIES_TERMS = 8


@dataclass(frozen=True, eq=False)
class Masses:
    """`weights[k]` is the probability of `start + k * step`, and `beyond` of anything larger."""

    start: int
    step: int
    weights: Floats
    beyond: float = 0.0

    @classmethod
    def of(cls, values: Floats, probabilities: Floats) -> Self:
        whole = np.ceil(values).astype(np.int64)
        start = int(whole.min())
        span, step = int(whole.max()) - start, max(1, int(np.gcd.reduce(whole - start)))
        if span // step >= BINS:
            step = 2 ** math.ceil(math.log2(span / (BINS - 1)))
        return cls(
            start, step, np.bincount(-((start - whole) // step), probabilities).astype(float)
        )

    @classmethod
    def fixed(cls, value: int) -> Self:
        return cls(value, 1, np.ones(1))

    @property
    def values(self) -> Floats:
        return self.start + self.step * np.arange(len(self.weights), dtype=float)

    @property
    def mean(self) -> float:
        return float(self.values @ self.weights)

    @property
    def _span(self) -> int:
        return self.step * (len(self.weights) - 1)

    def _on(self, step: int) -> Floats:
        if step == self.step or not self._span:
            return self.weights
        places = np.arange(len(self.weights)) * (self.step / step)
        return np.bincount(np.ceil(places - 1e-9).astype(np.int64), self.weights).astype(float)

    def __add__(self, other: "Masses") -> "Masses":
        span = self._span + other._span
        step = max(1, math.gcd(*(part.step for part in (self, other) if part._span)))
        if span // step > 2 * BINS:
            step = 2 ** math.ceil(math.log2(span / (2 * BINS)))
        weights = np.convolve(self._on(step), other._on(step))
        kept = np.flatnonzero(weights > _NEGLIGIBLE)
        first, last = (int(kept[0]), int(kept[-1])) if len(kept) else (0, 0)
        beyond = self.beyond + other.beyond + float(weights[last + 1 :].sum())
        weights[first] += weights[:first].sum()
        start = self.start + other.start + first * step
        return Masses(start, step, weights[first : last + 1], beyond)

    def times(self, count: int) -> "Masses":
        """The sum of so many independent draws."""
        if count <= 1:
            return self if count else Masses.fixed(0)
        half = self.times(count // 2)
        return half + half + self if count % 2 else half + half

    def cut(self, limit: int) -> "Masses":
        """With everything above `limit` moved to `beyond`."""
        kept = max(0, (limit - self.start) // self.step + 1)
        beyond = self.beyond + float(self.weights[kept:].sum())
        return Masses(self.start, self.step, self.weights[:kept] if kept else np.zeros(1), beyond)

    def exceedance(self, limit: int) -> float:
        return min(1.0, self.cut(limit).beyond)

    def log_moments(self, tilts: Floats) -> Floats:
        """The logarithm of E[exp(tilt * value)], for each tilt."""
        possible = self.weights > 0
        values = self.values[possible]
        below = np.exp(np.outer(tilts, values - values[-1])) @ self.weights[possible]
        return np.asarray(tilts * values[-1] + np.log(below))

    def largest(self, kept: int, drawn: int) -> "Masses":
        """The sum of the `kept` largest of `drawn` independent draws.

        Goes through the values from the top, tracking how many draws have been that large.
        """
        levels = np.flatnonzero(self.weights)
        at_most = np.cumsum(self.weights)
        sums = np.zeros((kept + 1, kept * int(levels[-1]) + 1))
        sums[0, 0] = 1
        for level in levels[::-1]:
            chance = min(1.0, self.weights[level] / at_most[level])
            following = np.zeros_like(sums)
            following[kept] = sums[kept]
            for taken in range(kept):
                rest = drawn - taken
                for hits in range(rest + 1):
                    odds = math.comb(rest, hits) * chance**hits * (1 - chance) ** (rest - hits)
                    used = min(hits, kept - taken)
                    shift = used * int(level)
                    following[taken + used, shift:] += odds * sums[taken, : sums.shape[1] - shift]
            sums = following
        return Masses(kept * self.start, self.step, sums[kept], drawn * self.beyond)

    def coarse(self, bins: int) -> "Masses":
        if np.count_nonzero(self.weights) <= bins:
            return self
        step = self.step * -(-len(self.weights) // bins)
        return Masses(self.start, step, self._on(step), self.beyond)

    def compound(self, mean_count: float) -> "Masses":
        """The sum of a Poisson number of draws."""
        doublings = max(0, math.ceil(math.log2(mean_count / _RARE)))
        rare = mean_count / 2**doublings
        values, weights, term = [np.zeros(1)], [np.array([math.exp(-rare)])], Masses.fixed(0)
        for count in range(1, _SERIES_TERMS + 1):
            chance = math.exp(-rare) * rare**count / math.factorial(count)
            term += self
            values.append(term.values)
            weights.append(chance * term.weights)
            if chance * rare < _NEGLIGIBLE:
                break
        part = Masses.of(np.concatenate(values), np.concatenate(weights))
        return Masses(part.start, part.step, part.weights, chance * rare).times(2**doublings)


def add_up(parts: list[Masses]) -> Masses:
    """The narrowest first, so that little is rounded to a coarse grid."""
    ordered = sorted(parts, key=lambda part: part.step * len(part.weights))
    return reduce(Masses.__add__, ordered, Masses.fixed(0))
