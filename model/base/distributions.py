"""Distributions of times. Each is defined by its quantile function, so one uniform number per
draw serves them all, and costs that must move together can share that number."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    Field,
    model_validator,
)

from hyperlag.model.base.description import Description, Duration, PositiveDuration

Floats = NDArray[np.float64]
Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Histogram:
    """Weighted times, in rising order: the one form of measured, simulated and stated values."""

    values: tuple[float, ...] = ()
    counts: tuple[float, ...] = ()
    """Above zero. They need not be whole, so probabilities serve too."""

    @classmethod
    def of(cls, values: ArrayLike, counts: ArrayLike) -> Self:
        """From values in any order; those that never occur are left out."""
        times, weights = np.asarray(values), np.asarray(counts)
        order = np.argsort(times, kind="stable")
        order = order[weights[order] > 0]
        return cls(tuple(times[order].tolist()), tuple(weights[order].tolist()))


class Distribution(Description):
    """Nanoseconds, never negative. A simulated draw is the quantile rounded to the nearest."""

    @abstractmethod
    def quantile(self, probability: ArrayLike) -> Floats: ...

    @abstractmethod
    def exceedance(self, time: ArrayLike) -> Floats:
        """P(value > time), computed directly so that far tails keep their precision."""

    @property
    @abstractmethod
    def expectation(self) -> float: ...

    @cached_property
    def _extremes(self) -> tuple[int, int | None]:
        top = float(self.quantile(1.0))
        return round(float(self.quantile(0.0))), round(top) if math.isfinite(top) else None

    @property
    def minimum(self) -> int:
        return self._extremes[0]

    @property
    def maximum(self) -> int | None:
        """The largest possible draw; None if there is none."""
        return self._extremes[1]

    @property
    def is_constant(self) -> bool:
        return self.minimum == self.maximum

    def __eq__(self, other: object) -> bool:
        # By fields alone: cached arrays have no truth value.
        return isinstance(other, Distribution) and self.model_dump() == other.model_dump()


class Discrete(Distribution):
    """A finite set of values."""

    @abstractmethod
    def histogram(self) -> Histogram: ...

    @cached_property
    def atoms(self) -> tuple[Floats, Floats]:
        """The histogram's values and their probabilities, as arrays."""
        histogram = self.histogram()
        counts = np.array(histogram.counts, dtype=float)
        return np.array(histogram.values, dtype=float), counts / counts.sum()

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.atoms[1])[:-1]

    def quantile(self, probability: ArrayLike) -> Floats:
        values = self.atoms[0]
        share = np.asarray(probability, dtype=float)
        index = np.searchsorted(self._cumulative, share, side="right")
        return np.where(share >= 1, values[-1], values[index])

    def exceedance(self, time: ArrayLike) -> Floats:
        values, probabilities = self.atoms
        tail = np.append(np.cumsum(probabilities[::-1])[::-1], 0.0)
        return np.asarray(tail[np.searchsorted(values, np.asarray(time), side="right")])

    @property
    def expectation(self) -> float:
        return float(self.atoms[0] @ self.atoms[1])


class Constant(Discrete):
    distribution: Literal["constant"] = "constant"
    """Names this kind of distribution."""
    value: Duration
    """The time."""

    def histogram(self) -> Histogram:
        return Histogram((self.value,), (1,))

    @property
    def minimum(self) -> int:
        return self.value

    @property
    def maximum(self) -> int:
        return self.value


class Table(Discrete):
    distribution: Literal["table"] = "table"
    """Names this kind of distribution."""
    values: tuple[Duration, ...] = Field(min_length=1)
    """The possible times."""
    probabilities: tuple[Probability, ...]
    """One for each value; they add up to 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.values) != len(self.probabilities):
            raise ValueError("values and probabilities differ in length; give one of each per row")
        if abs(sum(self.probabilities) - 1) > 1e-6:
            raise ValueError(f"probabilities add up to {sum(self.probabilities):g}; make it 1")
        return self

    def histogram(self) -> Histogram:
        return Histogram.of(self.values, self.probabilities)


class Piecewise(Distribution):
    """A quantile function made of straight lines."""

    @property
    @abstractmethod
    def knots(self) -> tuple[Floats, Floats]:
        """Probabilities from 0 to 1, and the values there."""

    def quantile(self, probability: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(probability, dtype=float), *self.knots))

    def exceedance(self, time: ArrayLike) -> Floats:
        probabilities, values = self.knots
        return np.asarray(np.interp(np.asarray(time, dtype=float), values, 1 - probabilities, 1, 0))

    @property
    def expectation(self) -> float:
        probabilities, values = self.knots
        return float(np.trapezoid(values, probabilities))


class Uniform(Piecewise):
    distribution: Literal["uniform"] = "uniform"
    """Names this kind of distribution."""
    min: Duration
    """The shortest time."""
    max: Duration
    """The longest time."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max; swap them")
        return self

    @cached_property
    def knots(self) -> tuple[Floats, Floats]:
        return np.array([0.0, 1.0]), np.array([self.min, self.max], dtype=float)


class Quantiles(Piecewise):
    """Straight lines between stated quantiles: the form that calibration writes."""

    distribution: Literal["quantiles"] = "quantiles"
    """Names this kind of distribution."""
    probabilities: tuple[Probability, ...] = Field(min_length=2)
    """They rise from 0 to 1."""
    values: tuple[Duration, ...]
    """The time at each probability."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        probabilities, values = self.knots
        if len(probabilities) != len(values):
            raise ValueError("values and probabilities differ in length; give one of each per knot")
        if probabilities[0] != 0 or probabilities[-1] != 1:
            raise ValueError("probabilities must run from 0 to 1; add the minimum and the maximum")
        if (np.diff(probabilities) < 0).any() or (np.diff(values) < 0).any():
            raise ValueError("probabilities and values may never fall; sort them")
        return self

    @cached_property
    def knots(self) -> tuple[Floats, Floats]:
        return np.array(self.probabilities), np.array(self.values, dtype=float)


class Gaussian(Distribution):
    """A rising function of a normal variable, truncated to [min, max].

    `mean` and `std` describe it before truncation.
    """

    mean: PositiveDuration
    """The mean before truncation."""
    std: PositiveDuration
    """The standard deviation before truncation."""
    min: Duration = 0
    """The shortest time."""
    max: Duration | None = None
    """Without it there is no worst case, and so no analytical bound."""

    @abstractmethod
    def _score(self, time: Floats) -> Floats: ...

    @abstractmethod
    def _time(self, score: Floats) -> Floats: ...

    @abstractmethod
    def _partial_mean(self, low: float, high: float) -> float: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.min <= self.mean <= self._top or self.min == self.max:
            raise ValueError("the mean must lie between min and max; widen them")
        return self

    @property
    def _top(self) -> float:
        return math.inf if self.max is None else self.max

    @cached_property
    def _limits(self) -> tuple[float, float]:
        low, high = self._score(np.array([self.min, self._top], dtype=float))
        return float(low), float(high)

    @property
    def minimum(self) -> int:
        return self.min

    @property
    def maximum(self) -> int | None:
        return self.max

    def quantile(self, probability: ArrayLike) -> Floats:
        from scipy.special import ndtri

        low, high = (_normal_below(score) for score in self._limits)
        scores = ndtri(low + np.asarray(probability, dtype=float) * (high - low))
        return np.asarray(np.clip(self._time(np.asarray(scores)), self.min, self._top))

    def exceedance(self, time: ArrayLike) -> Floats:
        from scipy.special import ndtr

        low, high = self._limits
        scores = np.clip(self._score(np.maximum(np.asarray(time, dtype=float), 0)), low, high)
        return np.asarray((ndtr(-scores) - ndtr(-high)) / (ndtr(-low) - ndtr(-high)))

    @property
    def expectation(self) -> float:
        low, high = self._limits
        return self._partial_mean(low, high) / (_normal_below(high) - _normal_below(low))


def _normal_below(score: float) -> float:
    return math.erfc(-score / math.sqrt(2)) / 2


class Normal(Gaussian):
    distribution: Literal["normal"] = "normal"
    """Names this kind of distribution."""

    def _score(self, time: Floats) -> Floats:
        return (time - self.mean) / self.std

    def _time(self, score: Floats) -> Floats:
        return self.mean + self.std * score

    def _partial_mean(self, low: float, high: float) -> float:
        density = (math.exp(-low * low / 2) - math.exp(-high * high / 2)) / math.sqrt(math.tau)
        return self.mean * (_normal_below(high) - _normal_below(low)) + self.std * density


class LogNormal(Gaussian):
    distribution: Literal["lognormal"] = "lognormal"
    """Names this kind of distribution."""

    @property
    def _shape(self) -> float:
        return math.sqrt(math.log1p((self.std / self.mean) ** 2))

    def _score(self, time: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(time / self.mean) / self._shape + self._shape / 2

    def _time(self, score: Floats) -> Floats:
        return self.mean * np.exp(self._shape * (score - self._shape / 2))

    def _partial_mean(self, low: float, high: float) -> float:
        return self.mean * (_normal_below(high - self._shape) - _normal_below(low - self._shape))


class Exponential(Distribution):
    distribution: Literal["exponential"] = "exponential"
    """Names this kind of distribution."""
    mean: PositiveDuration
    """The mean. There is no worst case, and so no analytical bound."""

    def quantile(self, probability: ArrayLike) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(-self.mean * np.log1p(-np.asarray(probability, dtype=float)))

    def exceedance(self, time: ArrayLike) -> Floats:
        return np.asarray(np.exp(-np.maximum(np.asarray(time, dtype=float), 0) / self.mean))

    @property
    def expectation(self) -> float:
        return float(self.mean)


def constant(nanoseconds: float) -> Constant:
    return Constant.model_construct(value=round(nanoseconds))


def quantiles(probabilities: ArrayLike, nanoseconds: ArrayLike) -> Quantiles:
    """Build a quantile function from numbers, rounding to whole nanoseconds."""
    values = [f"{value:.0f}ns" for value in np.asarray(nanoseconds, dtype=float)]
    return Quantiles.model_validate(
        {"probabilities": np.asarray(probabilities, dtype=float).tolist(), "values": values}
    )
