"""The expected maximum of n samples."""

import numpy as np
from scipy import special

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.distributions import Discrete, Distribution, Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.tails import Tail

MOST_SAMPLES = 10**15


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
