"""What one pass of the analysis takes for granted, and the worst costs that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from hyperlag.model.base.distributions import Discrete, Distribution, Floats, constant
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.theory.demand import NoBound, attempt, need
from hyperlag.model.theory.response import EFFORT

SupplyModel = Literal["scheduler", "periodic", "workload"]
Stage = Literal["queued", "delay", "handled", "response"]
"""From the instant when it is due: a line reaches its thread, an interrupt reaches its vCPU, its
handler has ended, a job has completed."""
Figures = dict[tuple[Stage, str], int | NoBound]
STALL_RISK = 1e-9
ESTIMATE_QUANTILE = 0.999
_BINS = 256


@dataclass(frozen=True)
class Assumptions:
    supply: SupplyModel = "scheduler"
    stall_risk: float | None = None
    """None leaves stalls out."""
    estimate: bool = False
    """Put a plausible figure wherever there is no guarantee. The outcome is then no bound."""
    assumed_at: Literal["low", "high"] | None = None
    """Move each assumed cost's mean to this end of its range."""
    taken_as_assumed: str | None = None
    """The one cost that `assumed_at` leaves where it is."""
    headroom: bool = False
    """Let each sampled cost go beyond its largest sample."""
    unseen: float | None = None
    """With `headroom`: go so far along its fitted tail that, of the draws beyond its largest
    sample, only this part go further."""
    interference: bool = True
    """False leaves the neighbours out, to see whether they are what stands in the way."""
    effort: int = EFFORT
    """The most steps for one bound, after which it is the looser one of the closed form."""
    _worst: dict[int, tuple[ResolvedCost, int | None]] = field(default_factory=dict, init=False)
    _tails: list[tuple[object, Distribution]] = field(default_factory=list, init=False)
    prices: dict[tuple[frozenset[int], tuple[str, ...]], int] = field(
        default_factory=dict, init=False
    )
    """Sums of worst costs, by their cores and names."""
    paths: dict[str, dict[str, int]] = field(default_factory=dict, init=False)
    """The stages of each interrupt source's dearest path. Neither changes from round to round."""

    def with_margins(self) -> Self:
        """The assumptions under which a deadline must hold for its verdict to be met."""
        return replace(self, assumed_at="high", headroom=True)

    def room(self, cost: ResolvedCost) -> float:
        """The multiple of its maximum that it may reach."""
        if not (self.headroom and cost.samples and cost.is_open_ended):
            return 1
        if self.unseen is None or cost.sample_limit:
            return cost.headroom
        # Imported here, since SciPy takes a while and few scenarios need it.
        from hyperlag.model.measurements.tails import extrapolate

        samples, key = cost.distribution, (cost.distribution, cost.samples)
        if (tail := next((t for known, t in self._tails if known == key), None)) is None:
            tail = extrapolate(samples, cost.samples).high
            self._tails.append((key, tail))
        reached = tail.quantile(1 - self.unseen / (cost.samples + 1)) / samples.quantile(1)
        return max(cost.headroom, float(reached))

    def worst(self, cost: ResolvedCost, owner: str = "") -> int:
        if id(cost) not in self._worst:
            self._worst[id(cost)] = cost, self._maximum(cost)  # holding it keeps the id unique
        if (maximum := self._worst[id(cost)][1]) is None:
            what = f"the {cost.name} of {owner}" if owner else f"the cost {cost.name}"
            raise NoBound(f"{what} has an unbounded distribution; give it a maximum")
        return maximum

    @property
    def consulted(self) -> list[ResolvedCost]:
        return [cost for cost, _ in self._worst.values()]

    def drawn(self, cost: ResolvedCost) -> ResolvedCost:
        """For one who needs the whole distribution, rather than the worst."""
        attempt(self.worst, cost)  # so that it counts as consulted
        if (room := self.room(cost)) > 1:
            cost = replace(cost, scale=cost.scale * room)
        if (mean := self._assumed_mean(cost)) is None:
            return cost
        if cost.expectation:
            return replace(cost, scale=cost.scale * mean / cost.expectation)
        return replace(cost, distribution=constant(mean), scale=1)

    def _assumed_mean(self, cost: ResolvedCost) -> float | None:
        if not (self.assumed_at and cost.basis == "assumed" and cost.range):
            return None
        if cost.name == self.taken_as_assumed:
            return None
        low, high = cost.range
        return max(high, cost.expectation) if self.assumed_at == "high" else low

    def _maximum(self, cost: ResolvedCost) -> int | None:
        slowest = cost.slowest
        maximum = slowest.maximum
        if maximum is None and self.estimate:
            maximum = math.ceil(slowest.scale * cost.distribution.quantile(ESTIMATE_QUANTILE))
        if maximum is None:
            return None
        maximum = math.ceil(maximum * self.room(cost))
        if (mean := self._assumed_mean(cost)) is None:
            return maximum
        return math.ceil(maximum * mean / cost.expectation if cost.expectation else mean)


def least(cost: ResolvedCost) -> int:
    return max(0, math.floor(cost.scale * (cost.distribution.minimum - (cost.scale != 1))))


def masses(cost: ResolvedCost, top: int) -> tuple[Floats, Floats]:
    """Values up to `top` and their probabilities, with no draw above the value that stands for it.

    Whatever lies beyond `top` is counted at `top`.
    """
    cost = cost.slowest
    distribution = cost.distribution
    if isinstance(distribution, Discrete):
        values, probabilities = distribution.atoms
        if cost.samples and not cost.is_open_ended:  # beyond its samples lies its stated maximum
            unseen = 1 / (cost.samples + 1)
            values = np.append(values, [distribution.maximum])
            probabilities = np.append(probabilities * (1 - unseen), unseen)
        return np.minimum(np.ceil(values * cost.scale), top), probabilities
    bottom = min(max(least(cost), 1), top)
    grids = np.linspace(bottom, top, 4 * _BINS), np.geomspace(bottom, top, _BINS)
    values = np.unique(np.ceil(np.concatenate(grids)).clip(max=top))
    beyond = np.append(distribution.exceedance(values[:-1] / cost.scale), 0.0)
    return values, np.maximum(-np.diff(beyond, prepend=1.0), 0)


class Feedback:
    """Bounds that other bounds depend on, as the previous round found them; at first zero."""

    def __init__(self) -> None:
        self.values: Figures = {}
        self.read: Figures = {}
        self.settled: Callable[[Stage, str], int] | None = None
        """After the last round: finds a figure which that round did not read, and so not check."""
        self.known: Callable[[Stage, str], int | NoBound | None] = lambda kind, name: None
        """Gives a figure that this round has already found, which saves waiting for the next."""

    def __call__(self, kind: Stage, name: str) -> int:
        if (key := (kind, name)) not in self.read:
            if self.settled is None:
                value = self.values.get(key, 0)
                if isinstance(value, int) and (found := self.known(kind, name)) is not None:
                    value = self.values[key] = (
                        max(value, found) if isinstance(found, int) else found
                    )
                self.read.setdefault(key, value)
            else:
                self.read[key] = NoBound("what it rests on has no bound")
                self.read[key] = attempt(self.settled, kind, name)
        return need(self.read[key])
