"""A measured series as a distribution, whatever form the measurements were kept in."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PrivateAttr

from hyperlag.model.base.distributions import Discrete
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.samples import spread, with_overflows
from hyperlag.model.measurements.statistics import PERCENTILES


class Empirical(Discrete):
    """Weighted values. It lives in memory only: a profile stores quantiles instead."""

    _masses: tuple[ArrayLike, ArrayLike] = PrivateAttr()

    @classmethod
    def of(cls, values: ArrayLike, weights: ArrayLike) -> Self:
        distribution = cls()
        distribution._masses = values, weights
        return distribution

    def masses(self) -> tuple[ArrayLike, ArrayLike]:
        return self._masses

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Empirical) and np.array_equal(self.atoms, other.atoms)


def known_quantiles(series: Series) -> tuple[list[float], list[int]]:
    """The probabilities at which a summary states a time, in rising order, and those times."""
    stats = series.stats
    stated = {0.0: stats.min, 1.0: stats.max, **dict(series.quantiles)}
    stated |= {p: time for key, p in PERCENTILES.items() if (time := getattr(stats, key))}
    knots = sorted((p, time) for p, time in stated.items() if time is not None)
    return [p for p, _ in knots], np.maximum.accumulate([time for _, time in knots]).tolist()


def empirical(series: Series) -> Empirical:
    """Every sample, overflows included; for a summary, a curve through what it states."""
    stats = series.stats
    if series.values or series.overflow_from_ns is not None:
        limits = series.overflow_from_ns, stats.max
        masses = with_overflows(series.values, series.counts, series.overflows, limits, stats.mean)
        if len(masses[0]):
            return Empirical.of(*masses)
    if series.samples:
        return Empirical.of(*np.unique(series.samples, return_counts=True))
    probabilities, times = known_quantiles(series)
    if stats.mean is not None and not times:
        return Empirical.of([stats.mean], [1])
    if not times:
        raise InputError("the series holds no samples; measure again, or pick another")
    # An end that is not stated is taken to be the nearest figure that is.
    middle = [] if stats.mean is None else [stats.mean]
    low = min([times[0], *middle])
    if probabilities == [1.0] and stats.mean is not None:
        low = max(stats.mean - (times[0] - stats.mean) / 10, 0)
    ends = [low, *times, max([times[-1], *middle])]
    return Empirical.of(*spread([0, *probabilities, 1], ends, stats.count, stats.mean))
