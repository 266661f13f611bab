"""A measured series as a distribution, whatever form the measurements were kept in."""

import numpy as np

from hyperlag.model.base.distributions import Discrete, Histogram
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.statistics import PERCENTILES, through_quantiles


class Empirical(Discrete):
    """A histogram to draw from. It lives in memory only: a profile stores quantiles instead."""

    measured: Histogram

    def histogram(self) -> Histogram:
        return self.measured


def known_quantiles(series: Series) -> tuple[list[float], list[int]]:
    """The probabilities at which a summary states a time, in rising order, and those times."""
    stats = series.stats
    stated = {0.0: stats.min, 1.0: stats.max, **dict(series.quantiles)}
    stated |= {p: time for key, p in PERCENTILES.items() if (time := getattr(stats, key))}
    knots = sorted((p, time) for p, time in stated.items() if time is not None)
    return [p for p, _ in knots], np.maximum.accumulate([time for _, time in knots]).tolist()


def empirical(series: Series) -> Empirical:
    """Every sample, overflows included; for a summary, a curve through what it states."""
    return Empirical.model_construct(measured=_histogram(series))


def _histogram(series: Series) -> Histogram:
    stats = series.stats
    if (binned := series.histogram()).values:
        return binned
    if series.samples:
        return Histogram.of(*np.unique(series.samples, return_counts=True))
    probabilities, times = known_quantiles(series)
    if stats.mean is not None and not times:
        return Histogram((stats.mean,), (1,))
    if not times:
        raise InputError("the series holds no samples; measure again, or pick another")
    # An end that is not stated is taken to be the nearest figure that is.
    middle = [] if stats.mean is None else [stats.mean]
    low = min([times[0], *middle])
    if probabilities == [1.0] and stats.mean is not None:
        low = max(stats.mean - (times[0] - stats.mean) / 10, 0)
    ends = [low, *times, max([times[-1], *middle])]
    return through_quantiles([0, *probabilities, 1], ends, stats.count, stats.mean)
