"""Whether samples may be taken as independent draws from one distribution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from hyperlag.model.base.distributions import Floats

SIGNIFICANCE = 0.001
LAGS = 20
FEWEST_SAMPLES = 100


@dataclass(frozen=True)
class SampleTest:
    name: str
    method: str
    effect: float
    limit: float
    p_value: float
    passed: bool
    finding: str | None
    """Of a failure: what it means, and the remedy."""


def _check(
    name: str, method: str, effect: float, limit: float, p_value: float, why: str
) -> SampleTest:
    passed = not (p_value < SIGNIFICANCE and effect > limit)
    return SampleTest(name, method, effect, limit, p_value, passed, None if passed else why)


def _trend(scores: Floats) -> SampleTest:
    correlation = abs(float(np.corrcoef(scores, np.arange(len(scores)))[0, 1]))
    p_value = float(2 * stats.norm.sf(correlation * np.sqrt(len(scores) - 1)))
    finding = "the samples follow a trend; measure after the warm-up, under a steady load"
    return _check("trend", "Spearman's correlation with time", correlation, 0.05, p_value, finding)


def _halves(samples: Floats) -> SampleTest:
    first, second = np.array_split(samples, 2)
    result = stats.ks_2samp(first, second, method="asymp")
    finding = "the first and second halves differ; measure each phase of the load on its own"
    distance, p_value = float(result.statistic), float(result.pvalue)
    return _check("stationarity", "Kolmogorov-Smirnov on halves", distance, 0.05, p_value, finding)


def _correlation(scores: Floats) -> SampleTest:
    count, lags = len(scores), np.arange(1, LAGS + 1)
    correlations = np.array([scores[:-lag] @ scores[lag:] for lag in lags]) / (scores @ scores)
    statistic = count * (count + 2) * (correlations**2 / (count - lags)).sum()
    sizes = np.abs(correlations)
    worst = int((sizes >= 0.8 * sizes.max()).argmax())  # a period rather than its multiples
    finding = (
        f"samples {worst + 1} apart are correlated; remove the periodic or slowly changing "
        "interference, or sample less often"
    )
    effect, p_value = float(sizes.max()), float(stats.chi2.sf(statistic, LAGS))
    return _check("independence", f"Ljung-Box, {LAGS} lags", effect, 0.2, p_value, finding)


def _clustering(samples: Floats) -> SampleTest:
    share = min(max(0.01, 50 / len(samples)), 0.1)
    extreme = samples > np.quantile(samples, 1 - share)
    count, pairs = int(extreme.sum()), int((extreme[1:] & extreme[:-1]).sum())
    p_value = float(stats.binom.sf(pairs - 1, count, count / len(samples)))
    finding = "the largest samples come in bursts; find their common cause, and model it as a stall"
    effect = pairs / max(count, 1)
    return _check("clustering", "extremes that follow an extreme", effect, 0.2, p_value, finding)


def check_samples(ordered: ArrayLike) -> tuple[SampleTest, ...]:
    """Test samples in the order taken. Passing does not prove independence.

    A test fails only if its effect is both significant and large, since a million samples show some
    slight effect on any real machine. All work on ranks, so that one spike cannot hide an effect.
    """
    samples = np.asarray(ordered, dtype=float)
    if samples.min() == samples.max():
        return ()
    scores = stats.rankdata(samples) - (len(samples) + 1) / 2
    return _trend(scores), _halves(samples), _correlation(scores), _clustering(samples)
