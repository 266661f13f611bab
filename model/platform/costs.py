"""A profile's costs under one scenario's conditions: what simulation and analysis both read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from hyperlag.model.base.description import (
    Conditions,
    ConditionValue,
    Cores,
    Description,
    Period,
    parse_condition,
)
from hyperlag.model.base.distributions import Discrete, Distribution, Piecewise, constant, quantiles
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.limits import CORES, LONGEST_TIME
from hyperlag.model.measurements.samples import Samples, Time
from hyperlag.model.platform.profile import (
    COSTS,
    IDEAL,
    UNNAMED,
    Basis,
    CostCase,
    FactorCase,
    Profile,
    StallCase,
    locate_profile,
)

SIZES = ("pixels", "bytes")
"""Costs grow in proportion to these. Other numbers are loads, under which they grow convexly."""
_ZERO = constant(0)
_SET_HERE = "set in the scenario"
_LACKING = "the profile lacks it, so it is taken as zero"
_BACK_END, _BACK_END_RANGE = 30_000, (5_000, 200_000)
_NO_BACK_END = "not measured; the order of magnitude for one packet on a core of 1 to 2 GHz"
SAMPLE_FACTOR = 2
"""The least multiple of its largest sample that a verdict allows a cost to reach."""
SAMPLE_RISK = 1e-9
_TAIL = 10.0 ** -np.arange(2.25, 9.1, 0.25)
_GRID = np.concatenate([np.linspace(0, 0.99, 100), 1 - _TAIL, [1]])


class StallSource(Description):
    every: Period
    """The mean time between stalls on each core; they arrive as a Poisson process."""
    length: Time
    """How long each stall lasts."""
    cores: Cores | None = None
    """The cores that stall; by default all."""
    idle_only: bool = False
    """True spares a core that has work; the stall then delays only a wake-up."""


class Platform(Description):
    profile: str = ""
    """A bundled name, a path relative to this file, or "ideal" (no costs). Without one nothing
    costs anything either, but no verdict is met."""
    cores: int = Field(default=1, ge=1, le=CORES)
    """The number of cores. They are numbered from 0."""
    conditions: Conditions = {}
    """Picks among the profile's calibrated conditions, like { stress = "cpu" }."""
    costs: dict[str, Time] = {}
    """Replaces costs of the profile; results list these as assumed."""
    cost_scale: float = Field(default=1, ge=0, le=1000)
    """Multiplies every cost and stall length, for what-if studies."""
    stalls: dict[str, StallSource] = {}
    """Stalls in addition to the profile's."""
    profile_stalls: bool = True
    """False leaves out the profile's stalls."""
    sample_limit: float | None = Field(default=None, ge=1, le=1e6)
    """A multiple of its largest sample that you know no cost or stall of the profile exceeds.
    Without it, a deadline gets a safety factor, and a miss probability gets the fitted tails."""

    @field_validator("profile")
    @classmethod
    def _locate(cls, reference: str, info: ValidationInfo) -> str:
        folder = (info.context or {}).get("folder", Path.cwd())
        try:
            return locate_profile(reference, folder) if reference else ""
        except InputError as error:
            raise ValueError(str(error)) from None

    @field_validator("costs")
    @classmethod
    def _known_costs(cls, costs: dict[str, Time]) -> dict[str, Time]:
        for name in costs:
            if name.casefold() not in COSTS:
                raise ValueError(f'unknown cost "{name}"; {suggest(name, COSTS)}')
        return {name.casefold(): time for name, time in costs.items()}


@dataclass(frozen=True)
class ResolvedCost:
    """`scale` times a distribution. Draws are rounded, so `maximum` rounds up."""

    name: str
    distribution: Distribution
    scale: float = 1
    basis: Basis = "assumed"
    reason: str = ""
    range: tuple[int, int] | None = None
    """For an assumed cost: the least and greatest plausible mean, under the same conditions."""
    samples: int | None = None
    """How many measurements stand behind it."""
    together: str | None = None
    peak: float = 1
    """The worst measured slowdown over the mean one, which `scale` holds."""
    sample_limit: float | None = None
    """The multiple of its largest sample that the scenario states it never exceeds."""

    @property
    def expectation(self) -> float:
        return self.scale * self.distribution.expectation

    @cached_property
    def maximum(self) -> int | None:
        top = self.distribution.maximum if self.scale else 0
        if top is None or self.scale in (0, 1):
            return top
        if self.distribution.is_constant and self.together is None:
            return round(self.scale * top)
        return int(np.ceil(self.scale * (top + 0.5))) if top else 0

    @cached_property
    def fixed(self) -> int | None:
        """The value of every draw, if they are all the same."""
        if self.is_zero or self.distribution.is_constant:
            return round(self.scale * self.distribution.minimum)
        return None

    @property
    def is_zero(self) -> bool:
        return self.maximum == 0

    @property
    def slowest(self) -> "ResolvedCost":
        """The same cost under the worst measured slowdown."""
        return self if self.peak == 1 else replace(self, scale=self.scale * self.peak, peak=1)

    @property
    def is_open_ended(self) -> bool:
        """Whether its maximum is only the largest of its samples."""
        stated = isinstance(self.distribution, Samples) and self.distribution.max is not None
        return bool(self.samples and self.maximum) and not stated

    @property
    def headroom(self) -> float:
        """The multiple of its maximum that a verdict must allow for; 1 if that is a true limit.

        Samples prove nothing beyond their largest, so this is a safety factor and no bound. It
        grows where they are few or spread out, by extending their top tenth as an exponential
        tail.
        """
        if not (self.samples and self.is_open_ended):
            return 1
        if self.sample_limit:
            return self.sample_limit
        share = min(1, max(0.1, 10 / self.samples))
        tail = self.distribution.quantile(np.linspace(1 - share, 1, 201))
        spread = float(tail.mean() - tail[0]) / max(float(tail[-1]), 1)
        least = SAMPLE_FACTOR * max(1, 10 / self.samples)
        return max(least, 1 - spread * math.log(self.samples * SAMPLE_RISK))


def _stated(name: str, time: Distribution, scale: float, reason: str = "") -> ResolvedCost:
    samples = time.count if isinstance(time, Samples) else None
    return ResolvedCost(name, time, scale, reason=reason, samples=samples)


@dataclass(frozen=True)
class ResolvedStall:
    """Poisson arrivals, `every` apart on average, on each of `cores` (None: all)."""

    length: ResolvedCost
    every: int
    cores: tuple[int, ...] | None = None
    idle_only: bool = False


C = TypeVar("C", bound=CostCase | FactorCase)


def _fold(value: ConditionValue) -> ConditionValue:
    return parse_condition(value) if isinstance(value, str) else value


def _severity(case: CostCase | FactorCase) -> float:
    if isinstance(case, FactorCase):
        return case.factor
    return case.time.expectation / (case.every if isinstance(case, StallCase) else 1)


def blend(parts: Sequence[tuple[Distribution, float]]) -> Distribution:
    """The distribution whose every quantile is the weighted sum of the parts' quantiles."""
    if len(parts) == 1:
        return parts[0][0]
    grids = [
        part.knots[0] if isinstance(part, Piecewise) else _GRID
        for part, _ in parts
        if not (isinstance(part, Discrete) and part.is_constant)
    ]
    grid = np.unique(np.concatenate([[0.0, 1.0], *grids]))
    values = np.zeros(len(grid))
    for part, weight in parts:
        values += weight * part.quantile(np.minimum(grid, 1 if part.maximum else 1 - 1e-12))
    # Extrapolation has negative weights, which can turn quantiles round or below zero.
    values = np.maximum.accumulate(np.clip(values, 0, LONGEST_TIME))
    return quantiles(grid, values) if grids else constant(values[0])


def _neighbours(
    name: str, value: float, severities: Mapping[float, float]
) -> list[tuple[float, float]]:
    """The measured values that stand for this one, with their weights.

    Beyond them a trend is followed only upwards, since a falling line would end at no cost at all.
    A size may still lower a cost, but no faster than in proportion.
    """
    knots = list(severities)
    if len(knots) == 1:
        return [(knots[0], 1.0)]
    upper = min(max(int(np.searchsorted(knots, value)), 1), len(knots) - 1)
    low, high = knots[upper - 1], knots[upper]
    share = (value - low) / (high - low)
    line = [(low, 1 - share), (high, share)]
    if 0 <= share <= 1:
        return line
    held = [(low if share < 0 else high, 1.0)]
    if name in SIZES and 0 <= value < low:
        held = [(low, value / low), (high, 0.0)]
    return max(line, held, key=lambda weights: sum(severities[k] * w for k, w in weights))


@dataclass(frozen=True)
class Costs:
    """Index by a name in `profile.COSTS`. Look-ups add to `warnings` and `extrapolations`."""

    profile: Profile
    platform: Platform
    where: str
    warnings: list[str] = field(default_factory=list)
    extrapolations: list[str] = field(default_factory=list)
    """Those of the warnings that no measurement covers, so that no verdict can be met."""
    _known: dict[str, ResolvedCost] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The ideal platform costs nothing under any conditions, so any scenario can be set on it.
        for name, value in self.platform.conditions.items() if self.profile != IDEAL else ():
            self._check_condition(name, _fold(value))
        for name in COSTS:
            if not name.startswith("frame_"):
                self._known[name] = self.under(name, {})

    def _check_condition(self, name: str, value: ConditionValue) -> None:
        profile, where = self.profile, f"{self.where}: platform.conditions.{name}"
        tables = (profile.costs, profile.totals, profile.stalls, profile.slowdown)
        cases = [case.when for table in tables for entry in table.values() for case in entry.cases]
        calibrated: dict[str, set[ConditionValue]] = {}
        for when in (profile.conditions, *cases, *(run.conditions for run in profile.fitted_on)):
            for known, each in when.items():
                calibrated.setdefault(known.casefold(), set()).add(_fold(each))
        if (values := calibrated.get(name.casefold())) is None:
            remedy = suggest(name, calibrated) if calibrated else "it has none, so remove this"
            raise InputError(f'{where}: profile "{profile.name}" has no such condition; {remedy}')
        numbers = sorted(each for each in values if not isinstance(each, str))
        if numbers and not isinstance(value, str):
            self._check_range(name.casefold(), value, numbers)
        elif value not in values:
            raise InputError(
                f'{where}: profile "{profile.name}" was not calibrated for "{value}"; '
                f"{suggest(str(value), map(str, values))}"
            )

    def __getitem__(self, name: str) -> ResolvedCost:
        return self._known.get(name) or self.under(name, {})

    @property
    def conditions(self) -> Conditions:
        """Those of the scenario, and the profile's defaults for the rest."""
        tables = self.profile.conditions, self.platform.conditions
        return {name.casefold(): _fold(value) for table in tables for name, value in table.items()}

    @staticmethod
    def lacking(costs: Sequence[ResolvedCost]) -> list[str]:
        return sorted({cost.name for cost in costs if cost.reason == _LACKING})

    def under(self, name: str, conditions: Conditions) -> ResolvedCost:
        """A cost under further conditions, like a camera's pixels."""
        scale = 1 if name == "frame_interval" else self.platform.cost_scale
        if name in self.platform.costs:
            return _stated(name, self.platform.costs[name], scale, _SET_HERE)
        entry = self.profile.costs.get(name)
        if entry is None:
            ideal = self.profile in (IDEAL, UNNAMED)
            if name == "back_end" and not ideal:
                low, high = (round(scale * end) for end in _BACK_END_RANGE)
                time = constant(_BACK_END)
                return ResolvedCost(name, time, scale, reason=_NO_BACK_END, range=(low, high))
            return ResolvedCost(name, _ZERO, reason="" if ideal else _LACKING)
        source = entry if entry.of is None else self.profile.totals[entry.of]
        mean, worst = (1.0, 1.0) if name.startswith("frame_") else self._slowdowns("stages")
        cost = self._interpolate(name, source.all_cases, conditions)
        plausible = None
        if entry.range:
            # The stated range spans every case, so each end moves with the case that it belongs to.
            means = [case.time.expectation for case in source.all_cases]
            low, high = (
                round(scale * mean * end * (cost.expectation / base if base else 1))
                for end, base in zip(entry.range, (min(means), max(means)), strict=True)
            )
            plausible = low, high
        return replace(
            cost,
            scale=scale * mean * (1 if entry.share is None else entry.share),
            peak=worst / mean,
            basis=entry.basis,
            reason=entry.reason,
            range=plausible,
            together=entry.together or source.together or entry.of,
        )

    def work(self, name: str, distribution: Distribution) -> ResolvedCost:
        """Guest work that the scenario states, slowed down by interference."""
        mean, worst = self._slowdowns("work")
        return replace(_stated(name, distribution, mean), peak=worst / mean)

    def slowdown(self, kind: Literal["work", "stages"]) -> float:
        return self._slowdowns(kind)[0]

    def _slowdowns(self, kind: Literal["work", "stages"]) -> tuple[float, float]:
        """The mean and the worst factor."""
        if (entry := self.profile.slowdown.get(kind)) is None:
            return 1, 1
        weights = self._weigh(entry.cases, {})
        mean = max(sum(case.factor * weight for case, weight in weights), 0.01)
        worst = sum((case.worst or case.factor) * weight for case, weight in weights)
        return mean, max(worst, mean)

    @property
    def stalls(self) -> list[ResolvedStall]:
        scale = self.platform.cost_scale
        stalls = []
        for name, own in self.platform.stalls.items():
            length = _stated(f"stall {name}", own.length, scale, _SET_HERE)
            stalls.append(ResolvedStall(length, own.every, own.cores, own.idle_only))
        for name, entry in self.profile.stalls.items() if self.platform.profile_stalls else ():
            label = f"stall {name}"
            rate = sum(weight / case.every for case, weight in self._weigh(entry.cases, {}))
            length = self._interpolate(label, entry.cases, {})
            length = replace(length, scale=scale, basis=entry.basis, reason=entry.reason)
            if rate > 1 / LONGEST_TIME:
                stalls.append(ResolvedStall(length, max(1, round(1 / rate)), None, entry.idle_only))
        return [stall for stall in stalls if not stall.length.is_zero]

    def _interpolate(
        self, name: str, cases: Sequence[CostCase], conditions: Conditions
    ) -> ResolvedCost:
        weights = self._weigh(cases, conditions)
        counts = [case.samples for case, _ in weights if case.samples]
        counts += [case.time.count for case, _ in weights if isinstance(case.time, Samples)]
        distribution = blend([(case.time, weight) for case, weight in weights])
        samples, limit = min(counts, default=None), self.platform.sample_limit
        return ResolvedCost(name, distribution, samples=samples, sample_limit=limit)

    def _weigh(self, cases: Sequence[C], extra: Conditions) -> list[tuple[C, float]]:
        chosen = self.conditions | {name.casefold(): _fold(value) for name, value in extra.items()}
        # Words first: they select cases, and numbers then interpolate among those.
        kinds = {n: isinstance(_fold(v), str) for case in cases for n, v in case.when.items()}
        names = sorted(kinds, key=lambda name: (not kinds[name], name))
        return self._narrow(list(cases), names, chosen)

    def _narrow(
        self, cases: list[C], names: list[str], chosen: Mapping[str, ConditionValue]
    ) -> list[tuple[C, float]]:
        if not names:
            return [(cases[0], 1.0)]
        name, rest = names[0], names[1:]
        groups: dict[ConditionValue, list[C]] = {}
        for case in cases:
            if name in case.when:
                groups.setdefault(_fold(case.when[name]), []).append(case)
        general = [case for case in cases if name not in case.when]
        value = chosen.get(name.casefold())
        if value is not None and value in groups:
            return self._narrow(groups[value], rest, chosen)
        knots = sorted(knot for knot in groups if not isinstance(knot, str))
        if value is None or isinstance(value, str) or not knots:
            if general:
                return self._narrow(general, rest, chosen)
            # What was not measured, or not chosen, takes the dearest case that was.
            dearest = max(groups, key=lambda key: max(map(_severity, groups[key])))
            if value is not None:
                self._warn(
                    f'some costs are not calibrated for {name} = "{value}" and use "{dearest}"'
                )
            return self._narrow(groups[dearest], rest, chosen)
        self._check_range(name, value, knots)
        severities = {knot: max(map(_severity, groups[knot])) for knot in knots}
        return [
            (case, weight * share)
            for knot, share in _neighbours(name, value, severities)
            for case, weight in self._narrow(groups[knot], rest, chosen)
        ]

    def _check_range(self, name: str, value: float, knots: list[float]) -> None:
        if not knots[0] <= value <= knots[-1]:
            text = (
                f"{name} = {value:g} is outside the calibrated range, {knots[0]:g} to "
                f"{knots[-1]:g}, so its costs are extrapolated"
            )
            self._warn(text)
            if text not in self.extrapolations:
                self.extrapolations.append(text)

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
