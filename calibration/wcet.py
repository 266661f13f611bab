"""Extremes of a series: the time exceeded with a given probability, and the expected maximum."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special, stats

from hyperlag.calibration.empirical import empirical
from hyperlag.model.base.distributions import Discrete, Distribution, Floats
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.independence import (
    FEWEST_SAMPLES,
    SIGNIFICANCE,
    SampleTest,
    check_samples,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.tails import FEWEST_DISTINCT, HEAVIEST_SHAPE, Tail, fit_tails

WIDEST = 1000
"""An upper limit of this many times the largest sample says nothing."""
MOST_SAMPLES = 10**15


@dataclass(frozen=True, repr=False)
class Wcet(Tabular):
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
    checks: tuple[SampleTest, ...] = ()
    tail: Tail | None = None
    tails: tuple[Tail, ...] = ()
    """The fit at every threshold tried, from the lowest."""
    warnings: tuple[str, ...] = ()

    def _tables(self) -> dict[str, Records]:
        keys = ("probability", "confidence", "label", "estimate_ns", "lower_ns", "upper_ns")
        estimate = {key: getattr(self, key) for key in (*keys, "declined")}
        return {"estimate": [estimate], "checks": self.checks}

    def _summary(self) -> Summary:
        headline = f"no estimate; {self.declined}"
        if not self.declined:
            headline = (
                f"at most {format_duration(self.upper_ns)} at a probability of "
                f"{self.probability:g} per sample ({self.label}, with "
                f"{100 * self.confidence:g}% confidence)"
            )
        return Summary(headline, warnings=self.warnings)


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


def _extrapolate(series: Series, result: Wcet) -> Wcet:
    count, probability = sample_count(series), result.probability
    enough = math.ceil(math.log((1 - result.confidence) / 2) / math.log1p(-probability))
    remedy = f"no model is needed from {enough:.3g} samples on"
    if series.overflows:
        reason = (
            f"{series.overflows:,} samples overflowed, and they are the tail; widen the histogram"
        )
        return replace(result, declined=reason)
    tails = fit_tails(empirical(series), count, series.resolution_ns)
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
