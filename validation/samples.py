"""Comparing a measurement of n samples with a longer simulation, at equal counts."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hyperlag.model.simulation.results import Histogram, InterruptResult

_TAILS = np.array([0.025, 0.975])


def quantile(histogram: Histogram, probability: ArrayLike) -> NDArray[np.float64]:
    """The least sample that at least this share of all samples do not exceed."""
    ranks = np.cumsum(histogram.counts)
    wanted = np.asarray(probability, dtype=float) * ranks[-1] * (1 - 1e-12)
    return np.asarray(np.asarray(histogram.values, dtype=float)[np.searchsorted(ranks, wanted)])


def share_above(histogram: Histogram, time: float) -> float:
    counts = np.asarray(histogram.counts)
    return float(counts[np.asarray(histogram.values) > time].sum() / counts.sum())


def percentile_interval(
    histogram: Histogram, probability: float, count: int
) -> tuple[float, float]:
    """Where 95% of measurements of `count` samples would put this percentile; 1 is the maximum.

    The k-th of n independent samples lies at a quantile distributed as Beta(k, n + 1 - k).
    """
    from scipy.special import betaincinv

    rank = max(1, int(np.ceil(probability * count - 1e-9)))
    low, high = quantile(histogram, betaincinv(rank, count + 1 - rank, _TAILS))
    return float(low), float(high)


def mean_interval(mean: float, std: float, count: int) -> tuple[float, float]:
    """Where 95% of measurements of `count` independent samples would put the mean."""
    margin = 1.96 * std / count**0.5
    return max(mean - margin, 0), mean + margin


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Likewise a share of the samples."""
    from scipy.stats import binom

    low, high = binom.ppf(_TAILS, count, share) / count if 0 < share < 1 else (share, share)
    return float(low), float(high)


def distance(predicted: Histogram, measured: Histogram) -> float | None:
    """The mean gap between two quantile curves (Wasserstein's distance) over the measured mean.

    The largest gap in probability would read 100% for two narrow peaks a hair apart.
    """
    if not predicted.values or not any(measured.values):
        return None
    times = np.union1d(predicted.values, measured.values)
    below = [
        np.append(0, np.cumsum(one.counts))[np.searchsorted(one.values, times, side="right")]
        / sum(one.counts)
        for one in (predicted, measured)
    ]
    area = np.abs(below[0] - below[1])[:-1] @ np.diff(times)
    return float(area / np.average(measured.values, weights=measured.counts))


def path_means(line: InterruptResult) -> dict[str, float]:
    """The parts of an interrupt's mean latency, in order."""
    parts = {"wire and wake-up": line.delay_ns, **line.stages_ns, "waiting": line.waiting_ns}
    return {name: stats.mean or 0 for name, stats in parts.items()}
