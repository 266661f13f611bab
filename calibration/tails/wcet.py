"""The time that a series exceeds only with a given probability, or the reason why none is known."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.tails.extremes import Tail
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Series

SIGNIFICANCE = 0.001
LAGS = 20
FEWEST_SAMPLES = 100
FEWEST_EXCESSES, MOST_EXCESSES = 50, 20_000
FEWEST_DISTINCT = 8
HEAVIEST_SHAPE = 0.5
"""From here on the variance is infinite."""
WIDEST = 1000
"""An upper limit of this many times the largest sample says nothing."""


@dataclass(frozen=True)
class Check:
    name: str
    method: str
    effect: float
    limit: float
    p_value: float
    passed: bool
    finding: str | None
    """Of a failure: what it means, and the remedy."""


def _check(name: str, method: str, effect: float, limit: float, p_value: float, why: str) -> Check:
    passed = not (p_value < SIGNIFICANCE and effect > limit)
    return Check(name, method, effect, limit, p_value, passed, None if passed else why)


def _trend(scores: Floats) -> Check:
    correlation = abs(float(np.corrcoef(scores, np.arange(len(scores)))[0, 1]))
    p_value = float(2 * stats.norm.sf(correlation * np.sqrt(len(scores) - 1)))
    finding = "the samples follow a trend; measure after the warm-up, under a steady load"
    return _check("trend", "Spearman's correlation with time", correlation, 0.05, p_value, finding)


def _halves(samples: Floats) -> Check:
    first, second = np.array_split(samples, 2)
    result = stats.ks_2samp(first, second, method="asymp")
    finding = "the first and second halves differ; measure each phase of the load on its own"
    distance, p_value = float(result.statistic), float(result.pvalue)
    return _check("stationarity", "Kolmogorov-Smirnov on halves", distance, 0.05, p_value, finding)


def _correlation(scores: Floats) -> Check:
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


def _clustering(samples: Floats) -> Check:
    share = min(max(0.01, 50 / len(samples)), 0.1)
    extreme = samples > np.quantile(samples, 1 - share)
    count, pairs = int(extreme.sum()), int((extreme[1:] & extreme[:-1]).sum())
    p_value = float(stats.binom.sf(pairs - 1, count, count / len(samples)))
    finding = "the largest samples come in bursts; find their common cause, and model it as a stall"
    effect = pairs / max(count, 1)
    return _check("clustering", "extremes that follow an extreme", effect, 0.2, p_value, finding)


def check_samples(ordered: ArrayLike) -> tuple[Check, ...]:
    """Test samples in the order taken. Passing does not prove independence.

    A test fails only if its effect is both significant and large, since a million samples show some
    slight effect on any real machine. All work on ranks, so that one spike cannot hide an effect.
    """
    samples = np.asarray(ordered, dtype=float)
    if samples.min() == samples.max():
        return ()
    scores = stats.rankdata(samples) - (len(samples) + 1) / 2
    return _trend(scores), _halves(samples), _correlation(scores), _clustering(samples)


@dataclass(frozen=True)
class Wcet:
    probability: float
    """Of exceeding, per sample."""
    confidence: float
    declined: str = ""
    """Why there is no estimate, and what would give one."""
    label: Literal["observed", "extrapolated"] | None = None
    estimate_ns: int | None = None
    lower_ns: int | None = None
    upper_ns: int | None = None
    """The figure to design with: the true value is below it with at least `confidence`."""
    checks: tuple[Check, ...] = ()
    tail: Tail | None = None
    tails: tuple[Tail, ...] = ()
    """The fit at every threshold tried, from the lowest."""
    warnings: tuple[str, ...] = ()


def estimate_wcet(
    series: Series, probability: float, confidence: float = 0.95, assume_independent: bool = False
) -> Wcet:
    """`assume_independent` admits a histogram, whose order is lost. It waives no failed test."""
    if not 1e-30 <= probability < 1:
        raise InputError(
            f"probability {probability:g} is not from 1e-30 up to 1; give one like 1e-6"
        )
    if not 0.5 <= confidence <= 0.9999:
        raise InputError(f"confidence {confidence:g} is not from 0.5 to 0.9999; give one like 0.95")
    result = _check_assumptions(series, Wcet(probability, confidence), assume_independent)
    if result.declined:
        return result
    return _from_ranks(series, result) or _extrapolate(series, result)


def sample_count(series: Series) -> int:
    """How many samples are kept, in any form; 0 for a summary."""
    return sum(series.counts) + series.overflows or len(series.samples)


def _check_assumptions(series: Series, result: Wcet, assume_independent: bool) -> Wcet:
    count = sample_count(series)
    if not count and series.stats.count != 0:
        return replace(result, declined="a summary shows no tail; give the raw samples")
    if count < FEWEST_SAMPLES:
        reason = f"{count} samples are too few; take at least {FEWEST_SAMPLES}, better 10,000"
        return replace(result, declined=reason)
    if len(series.samples) < FEWEST_SAMPLES:
        if assume_independent:
            return replace(result, warnings=("independence is assumed, and was not tested",))
        reason = (
            "a histogram has no order, so independence cannot be tested; give the raw samples "
            "(cyclictest -v), or add --assume-independent"
        )
        return replace(result, declined=reason)
    checks = check_samples(series.samples)
    warnings = [
        f"the {check.name} test finds a slight effect ({check.effect:.2g}); the interval may be "
        "too narrow"
        for check in checks
        if check.p_value < SIGNIFICANCE and check.passed
    ]
    if len(series.samples) < count:
        warnings.append(f"the tests saw the first {len(series.samples):,} samples only")
    declined = next((check.finding for check in checks if check.finding), "")
    return replace(result, declined=declined, checks=checks, warnings=tuple(warnings))


def _falling(series: Series) -> tuple[Floats, Floats]:
    """The values from the largest down, and how many samples reach each."""
    values, probabilities = empirical(series).atoms
    return values[::-1], np.cumsum(probabilities[::-1]) * sample_count(series)


def _from_ranks(series: Series, result: Wcet) -> Wcet | None:
    """With samples enough beyond the answer, their ranks give it without any model."""
    count, risk = sample_count(series), (1 - result.confidence) / 2
    if count * result.probability < 1:
        return None
    fewest, most = (stats.binom.ppf(p, count, result.probability) for p in (risk, 1 - risk))
    if fewest < 1:
        return None
    middle = math.floor(count * result.probability) + 1
    if middle <= series.overflows:
        return None
    values, reached = _falling(series)
    ranks = np.array([most + 1, middle, fewest if fewest > series.overflows else 1]) - 0.5
    lower, estimate, upper = values[np.minimum(np.searchsorted(reached, ranks), len(values) - 1)]
    if series.resolution_ns:  # tools round down
        upper += series.resolution_ns
    return replace(
        result,
        label="observed",
        estimate_ns=int(estimate),
        lower_ns=int(lower),
        upper_ns=int(upper),
    )


def _largest(series: Series, count: int) -> tuple[Floats, Floats]:
    """The largest samples in falling order: as read, and spread evenly over a timer's step."""
    values, reached = _falling(series)
    reached = np.rint(reached)
    ranks = np.arange(count) + 0.5
    places = np.searchsorted(reached, ranks)
    step = max(float(np.gcd.reduce(np.diff(values).astype(np.int64))), 1)
    if series.resolution_ns:
        step = max(step, series.resolution_ns)
    within = (reached[places] - ranks) / np.diff(reached, prepend=0)[places]
    return values[places], values[places] + step * within


def fit_tails(series: Series) -> tuple[Tail, ...]:
    """Fits over the largest n^(2/3) samples, half as many, and so on, while ties allow.

    The share falls as n grows, so that the fit's bias shrinks along with its interval.
    """
    count = sample_count(series)
    size = min(max(round(count ** (2 / 3)), FEWEST_EXCESSES), MOST_EXCESSES)
    read, largest = _largest(series, size + 1)
    tails = []
    while size >= FEWEST_EXCESSES and len(np.unique(read[:size])) >= FEWEST_DISTINCT:
        tails.append(Tail(float(largest[size]), largest[:size] - largest[size], size / count))
        size //= 2
    return tuple(tails)


def _extrapolate(series: Series, result: Wcet) -> Wcet:
    count, probability = sample_count(series), result.probability
    enough = math.ceil(math.log((1 - result.confidence) / 2) / math.log1p(-probability))
    remedy = f"no model is needed from {enough:.3g} samples on"
    if series.overflows:
        reason = (
            f"{series.overflows:,} samples overflowed, and they are the tail; widen the histogram"
        )
        return replace(result, declined=reason)
    tails = fit_tails(series)
    fitting = [tail for tail in tails if tail.fits and tail.share > probability]
    result = replace(result, tails=tails)
    if not tails:
        reason = f"the tail has fewer than {FEWEST_DISTINCT} distinct values; use a finer clock"
        return replace(result, declined=reason)
    if not fitting:
        reason = f"no threshold gives a tail that fits, as when rare spikes stand apart; {remedy}"
        return replace(result, declined=reason)
    # The choice of threshold is uncertain too: a tail may grow heavier further out.
    tail, intervals = fitting[0], [t.interval(probability, result.confidence) for t in fitting[:2]]
    lower, upper = min(low for low, _ in intervals), max(high for _, high in intervals)
    most = float(empirical(series).atoms[0][-1])
    if tail.shape > HEAVIEST_SHAPE or upper > WIDEST * max(abs(most), tail.scale):
        reason = f"the tail is too heavy to reach that far (shape {tail.shape:.2f}); {remedy}"
        return replace(result, declined=reason)
    # What was seen once in `count` samples is not claimed to be far rarer than that.
    estimate = max(float(tail.level(probability)), most if count * probability < 0.05 else lower)
    warnings = result.warnings
    if upper > 10 * estimate > 0:
        warnings += ("the interval is wide; take more samples, or ask for a higher probability",)
    return replace(
        result,
        label="extrapolated",
        estimate_ns=math.ceil(estimate),
        lower_ns=math.floor(lower),
        upper_ns=math.ceil(max(upper, estimate, most if count * probability < 1 else 0)),
        tail=tail,
        warnings=warnings,
    )
