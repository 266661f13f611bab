"""A profile's costs under one scenario's conditions: what simulation and analysis both read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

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
from hyperlag.model.base.distributions import (
    Discrete,
    Distribution,
    Piecewise,
    Time,
    constant,
    quantiles,
)
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.limits import CORES, LONGEST_TIME
from hyperlag.model.platform.profile import COSTS, IDEAL, Basis, CostCase, Profile, locate_profile

_ZERO = constant(0)
_SET_HERE = "set in the scenario"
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
    profile: str = "ideal"
    """A bundled name, a path relative to this file, or "ideal" (no costs)."""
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

    @field_validator("profile")
    @classmethod
    def _locate(cls, reference: str, info: ValidationInfo) -> str:
        try:
            return locate_profile(reference, (info.context or {}).get("folder", Path.cwd()))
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
    samples: int | None = None
    together: str | None = None

    @property
    def expectation(self) -> float:
        return self.scale * self.distribution.expectation

    @property
    def maximum(self) -> int | None:
        top = self.distribution.maximum if self.scale else 0
        if top is None or self.scale in (0, 1):
            return top
        if self.distribution.is_constant and self.together is None:
            return round(self.scale * top)
        return int(np.ceil(self.scale * (top + 0.5))) if top else 0

    @property
    def is_zero(self) -> bool:
        return self.maximum == 0


@dataclass(frozen=True)
class ResolvedStall:
    """Poisson arrivals, `every` apart on average, on each of `cores` (None: all)."""

    length: ResolvedCost
    every: int
    cores: tuple[int, ...] | None = None
    idle_only: bool = False


class _Conditional(Protocol):
    @property
    def when(self) -> Conditions: ...


C = TypeVar("C", bound=_Conditional)


def _fold(value: ConditionValue) -> ConditionValue:
    return parse_condition(value) if isinstance(value, str) else value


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


@dataclass(frozen=True)
class Costs:
    """Index by a name in `profile.COSTS`. Look-ups add to `warnings`."""

    profile: Profile
    platform: Platform
    where: str
    warnings: list[str] = field(default_factory=list)
    _known: dict[str, ResolvedCost] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tables = (self.profile.costs, self.profile.totals, self.profile.stalls)
        entries = [
            *(e for table in tables for e in table.values()),
            *self.profile.slowdown.values(),
        ]
        names = {name for entry in entries for case in entry.cases for name in case.when}
        names |= set(self.profile.conditions)
        for name in self.platform.conditions:
            if name.casefold() not in {known.casefold() for known in names}:
                remedy = f"; {suggest(name, names)}" if names else ""
                self._warn(
                    f'profile "{self.profile.name}" is not calibrated for the condition "{name}", '
                    f"so it has no effect{remedy}"
                )
        for name in COSTS:
            if not name.startswith("frame_"):
                self._known[name] = self.under(name, {})

    def __getitem__(self, name: str) -> ResolvedCost:
        return self._known.get(name) or self.under(name, {})

    def under(self, name: str, conditions: Conditions) -> ResolvedCost:
        """A cost under further conditions, like a camera's pixels."""
        scale = 1 if name == "frame_interval" else self.platform.cost_scale
        if name in self.platform.costs:
            return ResolvedCost(name, self.platform.costs[name], scale, reason=_SET_HERE)
        entry = self.profile.costs.get(name)
        if entry is None:
            reason = "" if self.profile is IDEAL else "the profile lacks it, so it is taken as zero"
            return ResolvedCost(name, _ZERO, reason=reason)
        source = entry if entry.of is None else self.profile.totals[entry.of]
        if not name.startswith("frame_"):
            scale *= self.slowdown("stages")
        cost = self._interpolate(name, source.all_cases, conditions)
        return replace(
            cost,
            scale=scale * (1 if entry.share is None else entry.share),
            basis=entry.basis,
            reason=entry.reason,
            range=entry.range,
            together=entry.together or source.together or entry.of,
        )

    def work(self, name: str, distribution: Distribution) -> ResolvedCost:
        """Guest work that the scenario states, slowed down by interference."""
        return ResolvedCost(name, distribution, self.slowdown("work"))

    def slowdown(self, kind: str) -> float:
        for name, entry in self.profile.slowdown.items():
            if name == kind:
                weights = self._weigh(f"{kind} slowdown", entry.cases, {})
                return max(sum(case.factor * weight for case, weight in weights), 0.01)
        return 1

    @property
    def stalls(self) -> list[ResolvedStall]:
        scale = self.platform.cost_scale
        stalls = []
        for name, own in self.platform.stalls.items():
            length = ResolvedCost(f"stall {name}", own.length, scale, reason=_SET_HERE)
            stalls.append(ResolvedStall(length, own.every, own.cores, own.idle_only))
        for name, entry in self.profile.stalls.items() if self.platform.profile_stalls else ():
            label = f"stall {name}"
            rate = sum(weight / case.every for case, weight in self._weigh(label, entry.cases, {}))
            length = self._interpolate(label, entry.cases, {})
            length = replace(length, scale=scale, basis=entry.basis, reason=entry.reason)
            if rate > 1 / LONGEST_TIME:
                stalls.append(ResolvedStall(length, max(1, round(1 / rate)), None, entry.idle_only))
        return [stall for stall in stalls if not stall.length.is_zero]

    def _interpolate(
        self, name: str, cases: Sequence[CostCase], conditions: Conditions
    ) -> ResolvedCost:
        weights = self._weigh(name, cases, conditions)
        counts = [case.samples for case, _ in weights if case.samples]
        distribution = blend([(case.time, weight) for case, weight in weights])
        return ResolvedCost(name, distribution, samples=min(counts, default=None))

    def _weigh(self, what: str, cases: Sequence[C], extra: Conditions) -> list[tuple[C, float]]:
        chosen = {
            name.casefold(): _fold(value)
            for table in (self.profile.conditions, self.platform.conditions, extra)
            for name, value in table.items()
        }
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
        value = chosen.get(name.casefold(), None if general else next(iter(groups)))
        if value is not None and value in groups:
            return self._narrow(groups[value], rest, chosen)
        knots = sorted(knot for knot in groups if not isinstance(knot, str))
        if value is None or isinstance(value, str) or not knots:
            if general:
                return self._narrow(general, rest, chosen)
            return self._narrow(groups[self._stand_in(name, value, groups)], rest, chosen)
        return [
            (case, weight * share)
            for knot, share in self._neighbours(name, value, knots)
            for case, weight in self._narrow(groups[knot], rest, chosen)
        ]

    def _stand_in(
        self, name: str, value: ConditionValue | None, groups: Mapping[ConditionValue, object]
    ) -> ConditionValue:
        """Another word's case serves only if the profile knows this word from a different cost."""
        calibrated = self._calibrated(lambda case: case.when.get(name))
        if value not in calibrated:
            raise InputError(
                f"{self.where}: platform.conditions.{name}: profile "
                f'"{self.profile.name}" was not calibrated for "{value}"; '
                f"{suggest(str(value), map(str, calibrated))}"
            )
        other = next(iter(groups))
        self._warn(f'some costs are not calibrated for {name} = "{value}" and use "{other}"')
        return other

    def _calibrated(
        self, pick: Callable[[_Conditional], ConditionValue | None]
    ) -> set[ConditionValue]:
        profile = self.profile
        tables = (profile.costs, profile.totals, profile.stalls, profile.slowdown)
        cases = [case for table in tables for entry in table.values() for case in entry.cases]
        return {_fold(value) for case in cases if (value := pick(case)) is not None}

    def _neighbours(self, name: str, value: float, knots: list[float]) -> list[tuple[float, float]]:
        if not knots[0] <= value <= knots[-1]:
            self._warn(
                f"{name} = {value:g} is outside the calibrated range, {knots[0]:g} to "
                f"{knots[-1]:g}, so its costs are extrapolated"
            )
        if len(knots) == 1:
            return [(knots[0], 1.0)]
        upper = min(max(int(np.searchsorted(knots, value)), 1), len(knots) - 1)
        low, high = knots[upper - 1], knots[upper]
        share = (value - low) / (high - low)
        return [(low, 1 - share), (high, share)]

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
