"""All the evidence on a scenario's requirements that can be had by a given time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hyperlag.model.analysis import Analysis, analyze
from hyperlag.model.base.verdicts import Conclusion, worst
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.requirements import Assessment, Requirement, conclude, decide
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import cover_phasings, prepare
from hyperlag.model.simulation.runs import RunMaker
from hyperlag.model.simulation.verdict import UNEXAMINED

if TYPE_CHECKING:
    from hyperlag.model.simulation.rare.estimate import RareMisses

_EVENTS_PER_SECOND = 1_000_000
"""More than any machine simulates, so a run of more than this could never end in time."""


@dataclass(frozen=True)
class TimeLimit:
    until: float
    """On the monotonic clock."""
    tick: Callable[[], None] = lambda: None
    """Called now and then, to show progress."""

    @property
    def left(self) -> float:
        self.tick()
        return max(self.until - time.monotonic(), 0)

    def part(self, share: float) -> "TimeLimit":
        return replace(self, until=time.monotonic() + share * self.left)

    @classmethod
    def after(cls, seconds: float) -> "TimeLimit":
        return cls(time.monotonic() + seconds)

    def __reduce__(self) -> tuple[Callable[[float], "TimeLimit"], tuple[float]]:
        """It goes to a worker as the seconds that are left, since machines share no clock."""
        return TimeLimit.after, (self.until - time.monotonic(),)


@dataclass(frozen=True)
class Findings:
    system: System
    analysis: Analysis
    simulation: Result
    assessments: tuple[Assessment, ...]
    estimates: dict[Requirement, "RareMisses"]

    @property
    def conclusion(self) -> Conclusion:
        """A system can also fail as a whole, by overload or by losing interrupts."""
        whole = (self.analysis, self.simulation)
        failures = [Conclusion("failed", each.reason) for each in whole if each.verdict == "failed"]
        return worst([conclude(self.assessments), *failures])


def gather(
    scenario: Scenario,
    profile: Profile | None,
    limit: TimeLimit,
    workers: Workers = HERE,
    explain: bool = False,
) -> Findings:
    """With `explain`, it estimates and explains even those misses that a bound has settled."""
    maker, lengths = _long_enough(scenario, profile, limit)
    system, maker = maker.system, replace(maker, workers=workers)
    analysis = analyze(scenario, profile, estimates=False)
    found = {each.requirement: [each] for each in analysis.requirements}
    rare = [each for each in found if each.probability is not None]
    searched = any(e[0].verdict == "inconclusive" for r, e in found.items() if r not in rare)
    share_of_time = 1 if not rare else 0.6 if searched else 0.2
    simulations = list(_simulations(maker, lengths, analysis, limit.part(share_of_time)))
    for each in (each for result in simulations for each in result.requirements):
        found[each.requirement].append(each)
    settled = {each for each in rare if any(a.verdict != "inconclusive" for a in found[each])}
    wanted = sorted(
        (each for each in rare if explain or each not in settled), key=settled.__contains__
    )
    estimates: dict[Requirement, RareMisses] = {}
    for index, requirement in enumerate(wanted):
        share = limit.part(
            1 / len([r for r in wanted[index:] if r not in settled] or wanted[index:])
        )
        if any(map(_is_counted_well, found[requirement])):
            share = share.part(0.2)  # the rest does more good in the search for a remedy
        estimate, assessed = _estimated(
            maker, lengths, requirement, share, explain, requirement in settled
        )
        found[requirement] += assessed
        estimates |= {requirement: estimate} if estimate else {}
    assessments = tuple(decide(_examined(each), system.unknowns) for each in found.values())
    return Findings(system, analysis, simulations[0], assessments, estimates)


def _is_counted_well(found: Assessment) -> bool:
    interval = found.miss_probability if found.evidence == "simulation" else None
    return bool(interval and found.verdict == "failed" and interval.high < 2 * interval.low)


def _estimated(
    maker: RunMaker,
    lengths: Lengths,
    requirement: Requirement,
    limit: TimeLimit,
    explain: bool,
    settled: bool,
) -> tuple["RareMisses | None", list[Assessment]]:
    """Where no draw can make it miss, the search that a hard deadline gets may show it met."""
    # Imported here, since SciPy takes a while and few scenarios need it.
    from hyperlag.model.simulation.rare.estimate import NO_MISS_FOUND, estimate_misses
    from hyperlag.model.studies.estimates import assess_estimate

    estimate = estimate_misses(
        maker.system,
        requirement,
        limit.left,
        explain=explain,
        tick=limit.tick,
        mapper=maker.workers.map,
    )
    assessed = [assess_estimate(requirement, estimate)] if estimate else []
    # That search gives samples a safety factor, which stands for no probability.
    sampled = any(c.is_open_ended and not c.sample_limit for c in stress.costs_of(maker.system))
    if not settled and (estimate.caveat == NO_MISS_FOUND if estimate else not sampled):
        hard = replace(requirement, kind="deadline", probability=None)
        strict = replace(
            maker, system=replace(maker.system, requirements=(hard,)), until=limit.until
        )
        if (shown := cover_phasings(strict, lengths).requirements[0]).verdict == "met":
            assessed.append(requirement.assessed("met", shown.evidence, shown.reason))
    return estimate, assessed


def _long_enough(
    scenario: Scenario, profile: Profile | None, limit: TimeLimit
) -> tuple[RunMaker, Lengths]:
    """A `duration` that is too short for a verdict is raised."""
    maker, lengths = prepare(scenario, profile, None, keep_jobs=False)
    wanted = max(lengths.sufficient, lengths.for_stalls)
    if lengths.duration < wanted and lengths.events(wanted) < _EVENTS_PER_SECOND * limit.left:
        return prepare(scenario.model_copy(update={"duration": wanted}), profile, None, False)
    return maker, lengths


def _simulations(
    maker: RunMaker, lengths: Lengths, analysis: Analysis, limit: TimeLimit
) -> Iterator[Result]:
    """A search ends at the first fault, so search again for the requirements that it left open."""
    settled = {each.requirement for each in analysis.requirements if each.verdict != "inconclusive"}
    maker = replace(maker, until=limit.until, bounds=analysis.requirements)
    while True:
        result = cover_phasings(maker, lengths, progress=lambda _: limit.tick())
        yield result
        left = [each.requirement for each in result.requirements if each.reason == UNEXAMINED]
        unsettled = tuple(each for each in left if each not in settled)
        if not unsettled or len(left) == len(result.requirements) or maker.out_of_time:
            return
        maker = replace(maker, system=replace(maker.system, requirements=unsettled))


def _examined(assessments: list[Assessment]) -> list[Assessment]:
    """A search that never came to a requirement says nothing about it."""
    return [each for each in assessments if each.reason != UNEXAMINED]
