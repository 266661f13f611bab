"""What the measurements behind a system leave open, as a better and a worse system."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hyperlag.model.base.distributions import Distribution
from hyperlag.model.measurements.independence import FEWEST_SAMPLES, check_samples
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.measurements.tails import Extrapolation, extrapolate
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.requirements import Requirement
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.build import Build

Side = Literal["low", "best", "high"]
_SEEN_AT_THE_LIMIT = 3
"""With none among 3 / p samples, an event is rarer than p, at 95%."""


@dataclass(frozen=True)
class DataLimit:
    """A cost that is known from samples, and is extrapolated beyond their largest."""

    cost: str
    samples: int
    largest_ns: int
    tail_fits: bool
    """If not, the upper limit rests on the heaviest tail that the samples allow."""
    independent: bool | None
    """Whether the samples passed the tests; None if their order was not kept."""
    finding: str | None
    """Of a failed test: what it means, and the remedy."""
    samples_needed: int
    """For the requirement to need no extrapolation."""
    measuring_ns: int | None
    """How long those take at the cost's own period, if it has one."""


@dataclass(frozen=True)
class TailVariants:
    """`low` and `high` are `best` itself where nothing is uncertain that way."""

    low: System
    best: System
    high: System
    limits: tuple[DataLimit, ...]


@dataclass(frozen=True)
class _TailSubstitution:
    """Changes a cost. It is a class so that other processes can take it."""

    side: Side
    known: Sequence[tuple[Distribution, Extrapolation]]

    def __call__(self, cost: ResolvedCost) -> ResolvedCost:
        if self.side == "high":
            cost = stress.at_top_of_range(cost)
        for samples, found in self.known if cost.samples else ():
            if _are_alike(samples, cost.distribution):
                return replace(cost, distribution=getattr(found, self.side), samples=None)
        return cost


def _are_alike(one: Distribution, other: Distribution) -> bool:
    return one is other or (
        type(one) is type(other) and one.maximum == other.maximum and one == other
    )


def _costs_in_use(system: System) -> Iterator[tuple[str, ResolvedCost, int | None]]:
    """Each with its name, and the period at which it can be measured."""
    for name, task in system.tasks.items():
        for cost in task.work:
            yield f"the {cost.name.replace('work', 'cost')} of {name}", cost, task.period
    for name, line in system.lines.items():
        for cost in filter(None, (line.handler, line.capture, line.back_end)):
            if cost.name not in COSTS:
                yield f"the {cost.name} of {name}", cost, line.period
    yield from ((stall.length.name, stall.length, stall.every) for stall in system.costs.stalls)
    build = Build(system)
    paths = [
        cost
        for path in build.line_builder.costs.values()
        for part in path.values()
        for cost in part
    ]
    for cost in (*paths, *(cost for _, cost in build.drawn)):
        yield f"the platform's {cost.together or cost.name} cost", cost, None


def _limit(
    name: str, cost: ResolvedCost, period: int | None, fits: bool, allowed: float
) -> DataLimit:
    assert cost.samples is not None
    ordered = cost.distribution.ordered if isinstance(cost.distribution, Samples) else ()
    tested = len(ordered) >= FEWEST_SAMPLES
    tests = check_samples(ordered) if tested else ()
    finding = next((test.finding for test in tests if test.finding), None)
    largest = round(float(cost.distribution.quantile(1)))
    needed = round(_SEEN_AT_THE_LIMIT / allowed)
    independent = finding is None if tested else None
    return DataLimit(
        name, cost.samples, largest, fits, independent, finding, needed, period and needed * period
    )


def _counting_jitter(system: System, requirement: Requirement) -> System:
    """Where the scenario leaves open whether jitter counts, a verdict holds for both."""
    counting: Mapping[str, str] = {"deadline_from": "nominal"}
    changed = {
        task.name: replace(task, given=task.given.model_copy(update=counting))
        for task in system.tasks_of(requirement)
        if task.unstated_jitter
    }
    return replace(system, tasks=system.tasks | changed) if changed else system


def readings_of(system: System, requirement: Requirement) -> TailVariants:
    known: list[tuple[Distribution, Extrapolation]] = []
    limits, assumed = [], system.neighbours.act
    for name, cost, period in _costs_in_use(system):
        samples, assumed = cost.distribution, assumed or stress.is_uncertain(cost)
        if cost.samples and cost.maximum and not any(_are_alike(samples, s) for s, _ in known):
            most = samples.maximum
            if most and cost.is_open_ended:
                most = round(most * cost.sample_limit) if cost.sample_limit else None
            found = extrapolate(samples, cost.samples, most)
            known.append((samples, found))
            limits.append(_limit(name, cost, period, found.fits, requirement.limit))
    low = best = high = system
    if known:
        low, best = (
            stress.with_each_cost(system, _TailSubstitution(side, known))
            for side in ("low", "best")
        )
    if known or assumed:
        pressed = replace(system, neighbours=replace(system.neighbours, at_worst=True))
        high = stress.with_each_cost(pressed, _TailSubstitution("high", known))
    return TailVariants(low, best, _counting_jitter(high, requirement), tuple(limits))
