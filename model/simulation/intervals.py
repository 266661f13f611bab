"""How far a simulated miss ratio can be trusted.

Misses come in bursts, so jobs are not independent trials. Phasings are, and so are long stretches
of a single run.
"""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from hyperlag.model.measurements.intervals import wilson_interval

Interval = tuple[float, float]
FEWEST_BURSTS = 5
"""Misses in fewer trials than this say too little about how large a burst can be."""
RESPONSES_PER_TRIAL = 20
"""A queue remembers for many times its longest response, so a trial must be this much longer."""
_T_QUANTILE = 2.04  # Student's t at 97.5%, for the 31 degrees of freedom of 32 batches


def _unseen(trials: int) -> float:
    """The largest probability of something that did not happen in so many trials, at 95%."""
    return -math.expm1(math.log(0.05) / trials)


def _wilson(ratio: float, spread: float, jobs: int) -> Interval:
    """On as many independent trials as would give the ratio the variance `spread`."""
    trials = min(ratio * (1 - ratio) / spread, jobs) if spread and 0 < ratio < 1 else jobs
    return wilson_interval(ratio, trials, _T_QUANTILE)


def _among_bursts(ratios: Sequence[float], jobs: int) -> Interval:
    """A sum of bursts is skewed, so the limits allow for the worst trial coming twice more, or
    for an average one in its place."""
    ratio, spread = fmean(ratios), variance(ratios) / len(ratios)
    step = (max(ratios) - ratio) / len(ratios)
    low = _wilson(ratio - step, spread, jobs)[0]
    return low, _wilson(min(ratio + 2 * step, 1), spread + 2 * step**2, jobs)[1]


def over_phasings(ratios: Sequence[float], jobs: int, worst: float) -> Interval:
    """A 95% interval on the mean of the drawn phasings' miss ratios.

    It leaves room for phasings that no draw has hit: some that never miss, and some that are as
    bad as `worst`, the largest ratio that any run has shown.
    """
    ratio, count = fmean(ratios), len(ratios)
    if not ratio:
        return 0.0, _unseen(count)
    if sum(map(bool, ratios)) < FEWEST_BURSTS:
        return wilson_interval(ratio, count)
    low, high = _among_bursts(ratios, jobs)
    unseen = _unseen(count)
    return min(low, ratio * (1 - unseen)), max(high, ratio + unseen * (worst - ratio))


def over_batches(batch_misses: Sequence[int], released: int, bursty: bool) -> Interval | None:
    """A 95% interval from equal stretches of one run; None if it has too few bursts to tell.

    `bursty` says that misses can come in bursts longer than any that the run has shown.
    """
    if not released:
        return 0.0, 1.0
    if bursty and sum(map(bool, batch_misses)) < FEWEST_BURSTS:
        return None
    if not any(batch_misses):
        return 0.0, _unseen(released)
    ratios = [missed * len(batch_misses) / released for missed in batch_misses]
    ratio = sum(batch_misses) / released
    if bursty and max(ratios) <= 1:
        low, high = _among_bursts(ratios, released)
        return min(low, ratio), max(high, ratio)
    return _wilson(ratio, variance(ratios) / len(ratios), released)
