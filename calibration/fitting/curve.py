"""A quantile function made of straight lines: the one form in which fitting handles a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hyperlag.model.base.distributions import Distribution, Floats, constant, quantiles
from hyperlag.model.base.limits import LONGEST_TIME

DIGITS = 4
"""Significant digits of all that is written, so that a refit is the same on any machine."""
TOLERANCE = 0.01
_VISIBLE_STEP = 0.03
_POINTS = 400
_MOST_MODES = 4
_BODY = 0.99


def rounded(number: float) -> float:
    return float(f"{number:.{DIGITS}g}")


def rounded_time(nanoseconds: float) -> int:
    # Twice, so that noise in the last bits cannot decide an exact half.
    return min(round(rounded(round(nanoseconds, 3))), LONGEST_TIME)


@dataclass(frozen=True, eq=False)
class Curve:
    """Neither array falls. Equal probabilities make a gap, and equal values an atom."""

    probabilities: Floats
    values: Floats

    @classmethod
    def through(cls, probabilities: ArrayLike, values: ArrayLike) -> Self:
        rising = np.maximum.accumulate(np.maximum(np.asarray(values, dtype=float), 0))
        return cls(np.clip(np.asarray(probabilities, dtype=float), 0, 1), rising)

    @classmethod
    def flat(cls, value: float) -> Self:
        return cls.through([0, 1], [value, value])

    @classmethod
    def of_histogram(cls, values: ArrayLike, counts: ArrayLike) -> "Curve":
        """Keeps a coarse clock's steps, and draws a line through those too small to matter."""
        times, weights = np.asarray(values, dtype=float), np.asarray(counts, dtype=float)
        times, weights = times[weights > 0], weights[weights > 0]
        edges = np.cumsum(weights)[:-1] / weights.sum()
        below, above = times[:-1], times[1:]
        small = above - below <= _VISIBLE_STEP * below
        sides = np.where(small, (below + above) / 2, [below, above])
        curve = cls.through(
            np.concatenate([[0], np.repeat(edges, 2), [1]]),
            np.concatenate([times[:1], sides.T.ravel(), times[-1:]]),
        )
        return curve._thinned(TOLERANCE / 10).with_mean(float(times @ weights / weights.sum()))

    def quantile(self, probability: ArrayLike) -> Floats:
        """At a gap, its lower side: the least value that this share does not exceed."""
        share = np.asarray(probability, dtype=float)
        lower = np.interp(-share, -self.probabilities[::-1], self.values[::-1])
        return np.asarray(np.where(share >= 1, self.maximum, lower))

    def share_up_to(self, time: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(time, float), self.values, self.probabilities, 0, 1))

    def share_below(self, time: ArrayLike) -> Floats:
        mirrored = -np.asarray(time, dtype=float)
        return np.asarray(np.interp(mirrored, -self.values[::-1], self.probabilities[::-1], 1, 0))

    @property
    def minimum(self) -> float:
        return float(self.values[0])

    @property
    def maximum(self) -> float:
        return float(self.values[-1])

    @cached_property
    def median(self) -> float:
        return float(self.quantile(0.5))

    @cached_property
    def mean(self) -> float:
        return float(np.trapezoid(self.values, self.probabilities))

    @cached_property
    def mean_square(self) -> float:
        low, high = self.values[:-1], self.values[1:]
        return float(np.diff(self.probabilities) @ (low * low + low * high + high * high) / 3)

    def scaled(self, factor: float) -> "Curve":
        return Curve.through(self.probabilities, self.values * factor)

    def shifted(self, offset: float) -> "Curve":
        return Curve.through(self.probabilities, self.values + offset)

    def reaching(self, maximum: float) -> "Curve":
        """With a maximum of at least this, and no other quantile moved."""
        if maximum <= self.maximum:
            return self
        return Curve.through([*self.probabilities, 1], [*self.values, maximum])

    def up_to(self, limit: float) -> "Curve":
        """The distribution of the values that do not exceed `limit`."""
        if limit >= self.maximum:
            return self
        share = float(self.share_up_to(limit))
        kept = self.values <= limit
        top = self.values[kept][-1] if share == self.probabilities[kept][-1] else limit
        return Curve.through(
            np.append(self.probabilities[kept] / share, 1), np.append(self.values[kept], top)
        )

    def with_mean(self, mean: float) -> "Curve":
        """Mend a small error in the mean. The ends stay, and no quantile moves by over 2%."""
        values = self.values
        room = np.minimum.reduce([values - self.minimum, self.maximum - values, 0.02 * values])
        leverage = float(np.trapezoid(room, self.probabilities))
        if leverage <= 0 or abs(mean - self.mean) <= 1e-4 * mean:
            return self
        pull = min(max((mean - self.mean) / leverage, -1), 1)
        return Curve.through(self.probabilities, values + pull * room)

    def _thinned(self, tolerance: float) -> "Curve":
        """Douglas-Peucker on relative error, held tighter where the curve is nearly flat."""
        shares, values = self.probabilities, self.values
        spread = np.abs(values - self.median) + np.ptp(self.quantile([0.25, 0.75]))
        allowed = np.maximum(tolerance * np.minimum(values, 10 * spread), 1)
        kept, spans = {0, len(values) - 1}, [(0, len(values) - 1)]
        while spans:
            first, last = spans.pop()
            if last - first < 2 or shares[first] == shares[last]:
                continue
            inner = slice(first + 1, last)
            line = np.interp(shares[inner], shares[[first, last]], values[[first, last]])
            errors = np.round(np.abs(line - values[inner]) / allowed[inner], 6)
            if errors.max() > 1:
                worst = first + 1 + int(errors.argmax())
                kept.add(worst)
                spans += [(first, worst), (worst, last)]
        order = sorted(kept)
        return Curve(shares[order], values[order])

    @cached_property
    def tidy(self) -> "Curve":
        """Few knots in round figures. Probabilities rise strictly, so such curves add up."""
        thin = self._thinned(TOLERANCE)
        spans: dict[float, list[float]] = {}
        for share, value in zip(thin.probabilities.tolist(), thin.values.tolist(), strict=True):
            spans.setdefault(round(round(share, 13), _places(share)), []).append(value)
        knots = {share: own[0] for share, own in spans.items()} | {1.0: thin.maximum}
        for share, own in spans.items():
            if own[0] != own[-1]:
                # A gap becomes a ramp, one unit of the last digit wide.
                step, value = (1, own[-1]) if share < 1 else (-1, own[0])
                places = _places(share)
                knots.setdefault(round(share + step * 10.0**-places, places), value)
        shares, values = zip(*sorted(knots.items()), strict=True)
        mended = Curve.through(shares, values).with_mean(self.mean)
        return Curve.through(shares, [rounded_time(value) for value in mended.values])

    def distribution(self) -> Distribution:
        tidy = self.tidy
        if tidy.minimum == tidy.maximum:
            return constant(tidy.minimum)
        return quantiles(tidy.probabilities, tidy.values)


def _places(share: float) -> int:
    """Decimals that give a probability's distance from 1 to four digits."""
    distance = max(round(1 - share, 13), 1e-9)
    return DIGITS - 1 - math.floor(math.log10(distance) - 1e-9)


def mixture(curves: Sequence[Curve], weights: ArrayLike) -> Curve:
    """The distribution of a draw from one of the curves, chosen by weight."""
    if len(curves) == 1:
        return curves[0]
    shares = np.asarray(weights, dtype=float) / np.sum(np.asarray(weights, dtype=float))
    times = np.unique(np.concatenate([curve.values for curve in curves]))
    below = shares @ np.array([curve.share_below(times) for curve in curves])
    up_to = shares @ np.array([curve.share_up_to(times) for curve in curves])
    probabilities = np.maximum.accumulate(np.column_stack([below, up_to]).ravel())
    return Curve.through(probabilities / probabilities[-1], np.repeat(times, 2))


def common_grid(curves: Sequence[Curve]) -> Floats:
    return np.unique(np.concatenate([curve.tidy.probabilities for curve in curves]))


def weighted_sum(curves: Sequence[Curve], weights: Sequence[float]) -> Curve:
    """Quantile by quantile: the sum of times that move together."""
    grid = common_grid(curves)
    return Curve.through(grid, np.array(weights) @ [curve.tidy.quantile(grid) for curve in curves])


@dataclass(frozen=True)
class Mode:
    share: float
    median_ns: float
    log_std: float


def _components(curve: Curve) -> list[Mode]:
    """The number of components is chosen by the Bayesian information criterion."""
    from sklearn.mixture import GaussianMixture

    times = np.maximum(curve.quantile((np.arange(_POINTS) + 0.5) / _POINTS), 1)
    # Each step of a coarse clock would otherwise pass for a mode.
    step = float(np.diff(np.unique(times)).min(initial=times[-1])) if _has_ties(times) else 0
    floor = max((0.5 * step / float(np.median(times))) ** 2, 1e-5) if np.ptp(times) else 1e-9
    logs = np.log(times)[:, None]
    fits = [
        GaussianMixture(
            count,
            reg_covar=floor,
            means_init=np.quantile(logs, (np.arange(count) + 0.5) / count)[:, None],
            weights_init=np.full(count, 1 / count),
            precisions_init=np.full((count, 1, 1), count**2 / (logs.var() + floor)),
            init_params="random",
            max_iter=1000,
            random_state=0,
        ).fit(logs)
        for count in range(1, _MOST_MODES + 1)
    ]
    best = min(fits, key=lambda fit: fit.bic(logs))
    parts = zip(best.weights_, best.means_.ravel(), best.covariances_.ravel(), strict=True)
    modes = [Mode(float(share), math.exp(mean), math.sqrt(spread)) for share, mean, spread in parts]
    return sorted(modes, key=lambda mode: mode.median_ns)


def _has_ties(times: Floats) -> bool:
    return len(np.unique(times)) < len(times) / 4


def modes_of(curve: Curve) -> list[Mode]:
    """Components that overlap only describe one skewed mode, so they are joined."""
    modes: list[Mode] = []
    for mode in _components(curve):
        last = modes[-1] if modes else None
        if last and math.log(mode.median_ns / last.median_ns) < 1.5 * (mode.log_std + last.log_std):
            larger = max(last, mode, key=lambda one: one.share)
            modes[-1] = Mode(last.share + mode.share, larger.median_ns, larger.log_std)
        else:
            modes.append(mode)
    return modes


def smoothed(curve: Curve) -> Curve:
    """The fitted mixture up to the 99th percentile. The tail stays as measured."""
    from scipy.special import ndtr

    scores = np.linspace(-4, 4, 81)
    shares = np.concatenate([[0], ndtr(scores[1:-1]), [1]])
    modes = _components(curve)
    parts = [Curve.through(shares, m.median_ns * np.exp(m.log_std * scores)) for m in modes]
    grid = np.linspace(0, _BODY, 199)
    body = mixture(parts, [mode.share for mode in modes]).quantile(grid)
    body = np.clip(body, curve.minimum, curve.quantile(_BODY))
    tail = curve.probabilities > _BODY
    return Curve.through(
        np.append(grid, curve.probabilities[tail]), np.append(body, curve.values[tail])
    ).with_mean(curve.mean)
