"""A measured series against a simulated one, statistic by statistic and at equal counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.tails.maxima import expected_maximum
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.model.platform.profile import Profile
from hyperlag.model.simulation.results import Histogram
from hyperlag.validation.samples import mean_interval, percentile_interval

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
        if not self.histogram.values or not count:
            return None
        if statistic == "mean":
            return mean_interval(self.stats.mean or 0, self.stats.std or 0, count)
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
    if statistic == "max" and count and count < (series.stats.count or 0):
        return float(expected_maximum(series, count))
    return series.stats.to_json()[statistic]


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
