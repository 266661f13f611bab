"""A series as a curve, whether it holds a histogram, samples or only a summary."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.fitting.curve import Curve
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.statistics import PERCENTILES, Stats

_DENSE = 12
"""With more quantiles than this, straight lines between them need no further model."""
_CELLS = np.concatenate([[0], np.geomspace(1e-5, 0.05, 40), np.linspace(0.05, 1, 60)[1:]])
UNSTATED_COUNT = 1000
"""Taken for a summary that does not say how many samples it stands for."""


def has_times(series: Series) -> bool:
    stats = series.stats
    stated = any(value is not None for value in (stats.mean, stats.p50, stats.min, stats.max))
    return bool(series.values or series.samples or (stated and stats.count != 0))


def is_summary(series: Series) -> bool:
    """Whether the shape between a few stated figures has to be made up."""
    return not (series.values or series.samples or len(series.quantiles) > _DENSE)


def curve_of(series: Series) -> Curve:
    if not has_times(series):
        raise InputError("the series holds no time; choose another")
    if series.values or series.samples or series.overflow_from_ns is not None:
        return Curve.of_histogram(*empirical(series).atoms)
    stats = series.stats
    if is_summary(series):
        return fit_summary(stats, series.quantiles, series.skewness, series.kurtosis)
    shares, times = zip(*sorted(series.quantiles), strict=True)
    ends = (times[0] if stats.min is None else stats.min, stats.max or times[-1])
    curve = Curve.through([0, *shares, 1], [min(ends[0], times[0]), *times, ends[1]])
    return curve.with_mean(stats.mean or curve.mean)


def before_truncation(series: Series, step: float) -> Curve:
    """Of a tool that rounds down: a sample was half a step longer on average, and at most one."""
    stats = series.stats
    if is_summary(series) and stats.mean and stats.max and not stats.mean % step:
        # The mean of the rounded samples was rounded down in its turn.
        stats = replace(stats, mean=min(stats.mean + step / 2, (stats.mean + stats.max) / 2))
    curve = curve_of(series.model_copy(update={"stats": stats})).shifted(step / 2)
    return curve.reaching(curve.maximum + step / 2)


@lru_cache(maxsize=256)
def fit_summary(
    stats: Stats,
    quantiles: tuple[tuple[float, int], ...] = (),
    skewness: float | None = None,
    kurtosis: float | None = None,
) -> Curve:
    """The least presuming distribution that has the stated quantiles, extremes and moments.

    It starts flat between the quantiles, with an exponential tail and one sample at the maximum,
    and is tilted until the moments match: the distribution of least relative entropy.
    """
    knots = _stated_quantiles(stats, quantiles)
    shares, times = np.array(list(knots)), np.maximum.accumulate(list(knots.values()))
    count = stats.count or UNSTATED_COUNT
    if times[0] == times[-1] or count == 1:
        return Curve.flat(times[-1])
    masses = np.diff(shares)
    at_maximum = min(1 / count, masses[-1] / 2)
    masses[-1] -= at_maximum
    edges = times[:-1, None] + np.diff(times)[:, None] * _CELLS
    prior = np.tile(np.log(np.diff(_CELLS)), (len(masses), 1))
    prior[-1] -= _CELLS[1:] * math.log(max(count * masses[-1], 1))
    weights = _normalised(prior)
    if stats.mean is not None:
        scale = max(stats.std or stats.mean - times[0], 1)  # no clock resolves less than 1 ns
        scores = (edges - stats.mean) / scale
        stated = {1: 0.0, 2: 1.0, 3: skewness, 4: kurtosis} if stats.std else {1: 0.0}
        moments = {order: value for order, value in stated.items() if value is not None}
        features = np.array([_cell_moments(scores, order) for order in moments])
        targets = [value - at_maximum * scores[-1, -1] ** order for order, value in moments.items()]
        weights = _tilt(prior, masses, features, np.array(targets))
    cumulative = np.cumsum((weights * masses[:, None]).ravel())
    return Curve.through([0, *cumulative, 1], [times[0], *edges[:, 1:].ravel(), times[-1]])


def _stated_quantiles(stats: Stats, extra: tuple[tuple[float, int], ...]) -> dict[float, float]:
    named = {share: getattr(stats, name) for name, share in PERCENTILES.items()}
    knots = {share: time for share, time in (named | dict(extra)).items() if time is not None}
    known = [*knots.values(), *(t for t in (stats.min, stats.mean, stats.max) if t is not None)]
    low, high = min(known), max(known)
    if stats.mean is not None and stats.std:
        low = max(min(low, stats.mean - 3 * stats.std), 0) if stats.min is None else low
        high = max(high, stats.mean + 4 * stats.std) if stats.max is None else high
    elif stats.mean is not None and not knots:
        # One end alone cannot surround the mean, so the other mirrors it.
        low = max(2 * stats.mean - high, stats.mean / 2) if stats.min is None else low
        high = 2 * stats.mean - low if stats.max is None else high
    return dict(sorted((knots | {0.0: max(low, 0), 1.0: max(high, 0)}).items()))


def _cell_moments(edges: Floats, order: int) -> Floats:
    """The mean of a power over each cell, for a flat density."""
    low, high = edges[:, :-1], edges[:, 1:]
    return np.asarray(np.mean([low**k * high ** (order - k) for k in range(order + 1)], axis=0))


def _normalised(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _tilt(prior: Floats, masses: Floats, features: Floats, targets: Floats) -> Floats:
    """Solve the convex dual. A slight ridge keeps it finite when rounded figures conflict."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    units = np.maximum(np.abs(targets), 1)
    features, targets, ridge = features / units[:, None, None], targets / units, 1e-6

    def dual(tilt: Floats) -> tuple[float, Floats]:
        logits = prior + np.tensordot(tilt, features, 1)
        value = masses @ logsumexp(logits, axis=1) - tilt @ targets + ridge * tilt @ tilt / 2
        means = (features * _normalised(logits)).sum(axis=2) @ masses
        return float(value), means - targets + ridge * tilt

    def curvature(tilt: Floats) -> Floats:
        weights = _normalised(prior + np.tensordot(tilt, features, 1))
        centred = features - (features * weights).sum(axis=2, keepdims=True)
        covariance = np.einsum("asc,bsc,sc,s->ab", centred, centred, weights, masses)
        return np.asarray(covariance + ridge * np.eye(len(tilt)))

    start = np.zeros(len(targets))
    best = minimize(
        dual,
        start,
        jac=True,
        hess=curvature,
        method="trust-exact",
        tol=1e-10,
        options={"maxiter": 60},
    )
    return _normalised(prior + np.tensordot(best.x, features, 1))
