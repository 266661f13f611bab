"""The same system with its costs as high as its evidence allows.

A run shows what is likely. A verdict also answers for what is only possible: the top of an assumed
range, the worst slowdown, and a tail that no run of ordinary length would draw from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Distribution, constant, quantiles
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.platform.costs import Costs, ResolvedCost, ResolvedStall
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.system import System

_UNBOUNDED_QUANTILE = 1 - 1e-9
SHARE_OF_OVERHEADS = 1 / 8


def largest(cost: ResolvedCost) -> int:
    """The most that a verdict allows one draw of the cost to be."""
    cost = cost.slowest
    top: float | None = cost.maximum
    if top is None:
        top = cost.scale * float(cost.distribution.quantile(_UNBOUNDED_QUANTILE))
    return min(round(top * cost.headroom), LONGEST_TIME)


def is_uncertain(cost: ResolvedCost) -> bool:
    return cost.basis == "assumed" and cost.range is not None and cost.range[1] > cost.expectation


def varies(cost: ResolvedCost) -> bool:
    return largest(cost) > round(cost.scale * cost.distribution.minimum) + 1


def costs_of(system: System) -> Iterator[ResolvedCost]:
    """All but the stalls."""
    yield from (system.costs[name] for name in COSTS if not name.startswith(("frame_", "back_end")))
    for task in system.tasks.values():
        yield from task.work
    for line in system.lines.values():
        yield from filter(None, (line.handler, line.capture, line.back_end))


def at_top_of_range(cost: ResolvedCost) -> ResolvedCost:
    if cost.range is None or not is_uncertain(cost):
        return cost
    if cost.expectation:
        return replace(cost, scale=cost.scale * cost.range[1] / cost.expectation)
    return replace(cost, distribution=constant(cost.range[1]), scale=1, samples=None)


def _always_largest(cost: ResolvedCost) -> ResolvedCost:
    cost = at_top_of_range(cost)
    return replace(cost, distribution=constant(largest(cost)), scale=1) if varies(cost) else cost


def _often_largest(cost: ResolvedCost) -> ResolvedCost:
    """Every one of thousands of interrupts at its worst would be an overload that never comes."""
    cost = at_top_of_range(cost)
    if not varies(cost):
        return cost
    top, usual = largest(cost), 1 - SHARE_OF_OVERHEADS
    mean = min(cost.slowest.expectation, top)
    mixture = quantiles([0, usual - 1e-6, usual, 1], [mean, mean, top, top])
    return replace(cost, distribution=mixture, scale=1)


def _either(low: float, high: float) -> Distribution:
    return quantiles([0, 0.5 - 1e-9, 0.5, 1], [low, low, high, high])


def _least_or_largest(cost: ResolvedCost) -> ResolvedCost:
    if not varies(cost):
        return cost
    least = cost.scale * cost.distribution.minimum
    return replace(cost, distribution=_either(least, largest(cost)), scale=1)


def often_longest(gap: Distribution | None) -> Distribution | None:
    if gap is None or gap.is_constant:
        return gap
    return _either(gap.expectation, max(largest(ResolvedCost("gap", gap)), gap.expectation))


@dataclass(frozen=True, kw_only=True)
class _RaisedCosts(Costs):
    raised: Callable[[ResolvedCost], ResolvedCost]

    def under(self, name: str, conditions: Conditions) -> ResolvedCost:
        return self.raised(super().under(name, conditions))

    def work(self, name: str, distribution: Distribution) -> ResolvedCost:
        return self.raised(super().work(name, distribution))


def _raised(
    system: System,
    work: Callable[[ResolvedCost], ResolvedCost],
    overhead: Callable[[ResolvedCost], ResolvedCost],
) -> System:
    tasks = {n: replace(t, work=tuple(map(work, t.work))) for n, t in system.tasks.items()}
    lines = {
        name: replace(
            line,
            handler=overhead(line.handler),
            capture=line.capture and work(line.capture),
            back_end=line.back_end and work(line.back_end),
        )
        for name, line in system.lines.items()
    }
    given = system.costs
    costs = _RaisedCosts(given.profile, given.platform, given.where, raised=overhead)
    return replace(system, costs=costs, tasks=tasks, lines=lines)


def with_assumed_costs_high(system: System) -> System:
    neighbours = replace(system.neighbours, at_worst=bool(system.neighbours.assumptions))
    return _raised(replace(system, neighbours=neighbours), at_top_of_range, at_top_of_range)


def with_assumptions_at_worst(system: System) -> System:
    """As above; also, neighbours do their worst."""
    pressed = replace(system, neighbours=replace(system.neighbours, at_worst=True))
    return with_assumed_costs_high(pressed)


@dataclass(frozen=True, kw_only=True)
class _ChangedCosts(_RaisedCosts):
    @property
    def stalls(self) -> list[ResolvedStall]:
        return [replace(stall, length=self.raised(stall.length)) for stall in super().stalls]


def with_each_cost(system: System, change: Callable[[ResolvedCost], ResolvedCost]) -> System:
    """The stalls' lengths too. It replaces any change made here before to the profile's costs."""
    given = system.costs
    costs = _ChangedCosts(given.profile, given.platform, given.where, raised=change)
    return replace(_raised(system, change, change), costs=costs)


def with_highest_costs(system: System) -> System:
    """As above; also, every job takes its largest cost, and so does one overhead in eight.

    Neighbours do their worst to every job, and to one interrupt in eight."""
    return _raised(
        replace(system, neighbours=replace(system.neighbours, at_worst=True)),
        _always_largest,
        _often_largest,
    )


def with_extremes(system: System) -> System:
    """As above, but half of the jobs take their least cost, and arrivals are at their extremes.

    A job that ends early can let a section begin sooner, or a reader miss its data."""
    tasks = {
        name: replace(task, given=task.given.model_copy(update={"sleep": sleep}))
        for name, task in system.tasks.items()
        if (sleep := often_longest(task.given.sleep))
    }
    pressed = replace(system.neighbours, at_worst=True)
    system = replace(system, tasks=system.tasks | tasks, neighbours=pressed, extreme_arrivals=True)
    return _raised(system, _least_or_largest, _often_largest)
