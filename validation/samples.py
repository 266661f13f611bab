"""A measurement of n samples against a longer simulation, at equal counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.wcet import expected_maximum
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.model.platform.profile import Profile
from hyperlag.model.simulation.results import InterruptResult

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


def path_means(interrupt: InterruptResult) -> dict[str, float]:
    """The parts of an interrupt's mean latency, in order. One that never occurred takes no time."""
    parts = {"wire and wake-up": interrupt.delay_ns, **interrupt.stages_ns}
    parts |= {"interference": interrupt.interference_ns, "waiting": interrupt.waiting_ns}
    return {name: 0 if stats.mean is None else stats.mean for name, stats in parts.items()}


STATISTICS = {
    "min": "minimum",
    "mean": "mean",
    "p25": "lower quartile",
    "p50": "median",
    "p75": "upper quartile",
    "p90": "p90",
    "p95": "p95",
    "p99": "p99",
    "p999": "p99.9",
    "max": "maximum",
}


@dataclass(frozen=True)
class Simulated:
    stats: Stats
    histogram: Histogram

    def estimate(self, statistic: str, count: int | None) -> float | None:
        """What a measurement of `count` samples should give."""
        if not self.histogram.values:
            return None
        if statistic == "max" and count and count < sum(self.histogram.counts):
            series = Series(stats=self.stats, **vars(self.histogram))
            return float(expected_maximum(series, count))
        return self.stats.to_json()[statistic]

    def interval(self, statistic: str, count: int | None) -> tuple[float, float] | None:
        """Where 95% of such measurements should lie, if their samples are independent."""
        mean, std = self.stats.mean, self.stats.std
        if mean is None or std is None or not count:
            return None
        if statistic == "mean":
            return mean_interval(mean, std, count)
        level = {"min": 0.0, "max": 1.0, **PERCENTILES}[statistic]
        return percentile_interval(self.histogram, level, count)

    def prediction(self, statistic: str, count: int | None) -> dict[str, Any]:
        """The fields of a case that the simulation gives."""
        return {
            "predicted": self.estimate(statistic, count),
            "interval": self.interval(statistic, count),
        }


def simulated_samples(nanoseconds: Any) -> Simulated:
    series = Series.from_samples(nanoseconds)
    return Simulated(series.stats, Histogram(series.values, series.counts))


def measured_figure(series: Series, statistic: str, count: int | None = None) -> float | None:
    """The series's own figure; for the maximum of fewer samples than it has, the expected one."""
    if statistic == "max" and count and series.stats.count and count < series.stats.count:
        return float(expected_maximum(series, count))
    return series.stats.to_json()[statistic]


def stated_figure(series: Series, statistic: str, count: int | None = None) -> float:
    """Like `measured_figure`, for one that the series must have."""
    if (figure := measured_figure(series, statistic, count)) is None:
        raise InputError(f"a run that a suite judges has no {statistic}; install hyperlag again")
    return figure


def truncation(run: Run, series: Series) -> float:
    """What a tool that drops the fraction of its last digit, like cyclictest, loses on average."""
    is_latency = series.quantity in ("timer_wakeup", "interrupt_latency") and run.tool != "trace"
    return series.resolution_ns / 2 if series.resolution_ns and is_latency else 0


def measured_histogram(series: Series) -> Histogram | None:
    """None for a summary. Samples past a histogram's last bin are spread up to the maximum."""
    if not series.values:
        return None
    if not series.overflows:
        return Histogram(series.values, series.counts)
    values, shares = empirical(series).atoms
    counts = np.maximum(np.rint(shares * (sum(series.counts) + series.overflows)), 1)
    return Histogram(
        tuple(np.rint(values).astype(int).tolist()), tuple(counts.astype(int).tolist())
    )


def provenance(run: Run, series: Series, profile: Profile) -> dict[str, Any]:
    """The fields of a case that say where it comes from. In-sample data is known by content."""
    return {
        "origin": run.origin,
        "samples": series.stats.count,
        "fitted_on": tuple(source.name for source in profile.fitted_on),
        "held_out": all(source.digest != series.digest for source in profile.fitted_on),
    }
