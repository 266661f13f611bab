"""Sums of independent times. Every rounding is upwards, so a tail is never too small.

Convolution is direct: an FFT's noise would drown the tails that matter here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from itertools import zip_longest
from typing import Self

import numpy as np

from hyperlag.model.base.distributions import Floats

BINS = 2048
_NEGLIGIBLE = 1e-30
_RARE = 2.0**-10
_SERIES_TERMS = 8
_LAYER_RATIO = 16

Atoms = tuple[Floats, Floats]
"""Rising values, and their probabilities."""


@dataclass(frozen=True, eq=False)
class Masses:
    """`weights[k]` is the probability of `start + k * step`, and `beyond` of anything larger."""

    start: int
    step: int
    weights: Floats
    beyond: float = 0.0
    _multiples: dict[int, "Masses"] = field(default_factory=dict, init=False, repr=False)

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

    @cached_property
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
        weights = _convolve(self._on(step), other._on(step))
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
        if count not in self._multiples:
            part = 1 if count % 2 else count // 2
            self._multiples[count] = self.times(count - part) + self.times(part)
        return self._multiples[count]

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
        chances = np.concatenate(weights)
        kept = chances > _NEGLIGIBLE
        part = Masses.of(np.concatenate(values)[kept], chances[kept])
        beyond = chance * rare + float(chances[~kept].sum())
        return Masses(part.start, part.step, part.weights, beyond).times(2**doublings)


def _convolve(first: Floats, second: Floats) -> Floats:
    """Fixed costs and short tables leave most of a grid empty, and then cost little."""
    sparse, dense = sorted((first, second), key=np.count_nonzero)
    places = np.flatnonzero(sparse)
    if 16 * len(places) > len(sparse):
        return np.convolve(first, second)
    weights = np.zeros(len(first) + len(second) - 1)
    for place in places:
        weights[place : place + len(dense)] += sparse[place] * dense
    return weights


ZERO = Masses.fixed(0)


def add_up(parts: Sequence[Masses]) -> Masses:
    """The narrowest first, so that little is rounded to a coarse grid."""
    ordered = sorted(parts, key=lambda part: part.step * len(part.weights))
    return reduce(Masses.__add__, ordered) if ordered else ZERO


def moving_together(parts: Sequence[Atoms]) -> Atoms:
    """The sum of times that all lie at the same quantile."""
    if len(parts) == 1:
        return parts[0]
    reached = [np.cumsum(probabilities[::-1]) for _, probabilities in parts]
    levels = np.unique(np.concatenate(reached))
    total = sum(
        values[::-1][np.minimum(np.searchsorted(own, levels), len(own) - 1)]
        for (values, _), own in zip(parts, reached, strict=True)
    )
    return np.asarray(total)[::-1], np.diff(levels, prepend=0.0)[::-1]


@dataclass(frozen=True, eq=False)
class RandomTime:
    """A time that exceeds any value no more often than the sum of these independent layers does.

    The first holds the usual values, and each further one is zero but for a rare long value. On
    one grid with a long tail, every usual value would be rounded up to many times its size.
    """

    layers: tuple[Masses, ...]

    @classmethod
    def of(cls, values: Floats, probabilities: Floats) -> Self:
        values, probabilities = values[probabilities > 0], probabilities[probabilities > 0]
        top = _LAYER_RATIO * max(1.0, float(values @ probabilities))
        if values.max() <= 4 * top:  # one grid is fine enough
            top *= 4
        usual = values <= top
        layers = [Masses.of(values[usual], probabilities[usual] / probabilities[usual].sum())]
        while top < values.max():
            bottom, top = top, _LAYER_RATIO * top
            chances = probabilities[values <= top] / probabilities[values <= top].sum()
            layers.append(Masses.of(np.where(values > bottom, values, 0)[values <= top], chances))
        return cls(tuple(layers))

    @classmethod
    def fixed(cls, value: int) -> Self:
        return cls((Masses.fixed(value),))

    @cached_property
    def masses(self) -> Masses:
        return add_up(self.layers)

    @cached_property
    def mean(self) -> float:
        return sum(layer.mean for layer in self.layers)

    @cached_property
    def longest(self) -> int:
        return sum(int(layer.values[-1]) for layer in self.layers)

    @property
    def is_fixed(self) -> bool:
        return all(len(layer.weights) == 1 for layer in self.layers)

    def times(self, count: int) -> list[Masses]:
        """What adds up to so many independent draws."""
        return [layer.times(count) for layer in self.layers] if count else []

    def repeated(self, count: int) -> "RandomTime":
        return RandomTime((*self.times(count),))

    def log_moments(self, tilts: Floats) -> Floats:
        return np.asarray(sum(layer.log_moments(tilts) for layer in self.layers))

    def compound(self, mean_count: float) -> "RandomTime":
        """The sum of a Poisson number of draws. A long value brings the layers below with it."""
        if any(layer.start for layer in self.layers[1:]):  # a sum so long that nothing is rare
            return RandomTime((self.masses.compound(mean_count),))
        below, layers = self.layers[0], [self.layers[0].compound(mean_count)]
        for layer in self.layers[1:]:
            if chance := float(layer.weights[1:].sum()):
                long = Masses(layer.step, layer.step, layer.weights[1:] / chance)
                layers.append((long + below).compound(mean_count * chance))
                below += layer
        return RandomTime((*layers,))


@lru_cache(maxsize=256)
def _pair(first: RandomTime, second: RandomTime) -> RandomTime:
    pairs = zip_longest(first.layers, second.layers, fillvalue=ZERO)
    return RandomTime(tuple(one + other for one, other in pairs))


def sum_of(times: Sequence[RandomTime]) -> RandomTime:
    """In pairs, which rounds least. Lists that begin alike share most of the work."""
    if len(times) == 1:
        return times[0]
    half = 1 << (len(times) - 1).bit_length() - 1
    return _pair(sum_of(times[:half]), sum_of(times[half:]))
