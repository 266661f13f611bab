"""How much of its limit each requirement has to spare: by bound, or in simulation."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hyperlag.model.analysis import Analysis, analyze
from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.measurements.intervals import wilson_interval
from hyperlag.model.scenario.requirements import Assessment, Requirement
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.run import prepare, simulate
from hyperlag.model.simulation.runs import FinishedRun, Phasing, RunMaker, Subject
from hyperlag.model.simulation.search import PhasingSearch, drawn_phasings
from hyperlag.model.simulation.size import event_rate
from hyperlag.model.studies.metrics import Figure, simulated_figures
from hyperlag.model.studies.tuning.candidates import Need, has_budget

CriterionName = Literal["bound", "simulation"]
SupplyName = Literal["scheduler", "periodic"]
Margins = Mapping[Requirement, float]
"""The part of its deadline that each must leave unused; 0 for one that is left out."""
Failures = dict[str, str]
"""For each VM that fails, one of the reasons."""
HardPhasings = dict[tuple[str, ...], list[Phasing]]
"""For each set of VMs, the phasings in which other settings have failed, the latest first."""

SEARCH_EVENTS, SEARCH_PHASINGS = 2_000, 24
CONFIRM_EVENTS, CONFIRM_PHASINGS = 40_000, 300
MOST_EVENTS = 10**8
_EFFORT = 10_000
"""Many settings that are tried nearly fill a core. Their exact bounds are slow, and useless."""
_LONG_RUNS = 2
_CLIMB = 12
_REMEMBERED = 4


@dataclass(frozen=True)
class Slack:
    subject: Requirement
    vms: frozenset[str]
    margin: float
    """The part of the deadline that is left; negative if the deadline is not met. Where misses are
    allowed and few enough, it is 1."""
    evidence: str


def failures(slacks: Iterable[Slack], wanted: Margins, vms: Collection[str]) -> Failures:
    short = [slack for slack in slacks if slack.margin + 1e-12 < wanted.get(slack.subject, 0)]
    short.sort(key=lambda slack: -slack.margin)
    return {vm: slack.evidence for slack in short for vm in sorted(slack.vms) if vm in vms}


def _slack(system: System, requirement: Requirement, value: float | None, evidence: str) -> Slack:
    """`value` is in the unit of the limit, with any jitter that may count."""
    margin = -math.inf
    if value is not None and requirement.tolerates_misses:
        margin = 1 if value <= requirement.limit else requirement.limit / value - 1
    elif value is not None:
        margin = 1 - value / requirement.limit
    return Slack(requirement, frozenset(system.vms_of(requirement)), margin, evidence)


class Analyses:
    """Each scenario's analysis, made once. One serves every margin and every VM."""

    def __init__(self, system: System, supply: SupplyName) -> None:
        self.system, self.supply = system, supply
        self._known: dict[str, Analysis] = {}

    def __reduce__(self) -> tuple[type["Analyses"], tuple[System, SupplyName]]:
        """A worker tries other settings, so it has no use for what is known."""
        return Analyses, (self.system, self.supply)

    def of(self, scenario: Scenario, estimates: bool = False) -> Analysis:
        key = f"{estimates} {scenario.to_document()}"
        if key not in self._known:
            profile, effort = self.system.costs.profile, _EFFORT + len(self.system.tasks) ** 2
            self._known[key] = analyze(
                scenario, profile, supply=self.supply, estimates=estimates, effort=effort
            )
        return self._known[key]

    def distance_from_bound(self, scenario: Scenario, vms: Collection[str]) -> tuple[int, int]:
        """How many of `vms` the host guarantees nothing; then, roughly, how late they can be."""
        analysis = self.of(scenario, estimates=True)
        if unguaranteed := sum(not analysis.vms[vm].admitted for vm in vms):
            return unguaranteed, 0
        shares = [
            (task.bound_ns or task.estimate_ns or limits.LONGEST_TIME) / task.deadline_ns
            for name, task in analysis.tasks.items()
            if task.deadline_ns and self.system.tasks[name].vm in vms
        ]
        return 0, math.ceil(2 * math.log2(max([1, *shares])))


@dataclass(frozen=True)
class ByBound:
    analyses: Analyses
    cautious: bool
    """Whether costs count as high as their evidence allows, which a verdict of met needs."""
    hard: HardPhasings = field(default_factory=dict)
    name: CriterionName = "bound"

    def slacks(self, scenario: Scenario, wanted: Margins, vms: Collection[str]) -> list[Slack]:
        analysis = self.analyses.of(scenario)
        return [self._slack(analysis, each) for each in analysis.requirements]

    def _slack(self, analysis: Analysis, found: Assessment) -> Slack:
        system, subject = self.analyses.system, found.requirement
        bound = found.value if self.cautious else analysis.stated_bounds[subject]
        if bound is None or bound > subject.limit:
            return _slack(system, subject, None, f"{Subject.of(subject)}: {found.reason}")
        evidence = f"{Subject.of(subject)} has a bound of {subject.written(bound)}"
        slack = _slack(system, subject, bound, evidence)
        for vm in slack.vms if self.analyses.supply == "periodic" else ():
            if has_budget(system, vm) and not analysis.vms[vm].admitted:
                return _slack(system, subject, None, f"the budget of {vm} is not guaranteed")
        return slack


@dataclass(frozen=True)
class BySimulation:
    """By the worst phasing: drawn, sought, or known to have failed other settings."""

    system: System
    miss_ratio: float
    cautious: bool
    workers: Workers = HERE
    hard: HardPhasings = field(default_factory=dict)
    name: CriterionName = "simulation"

    def slacks(self, scenario: Scenario, wanted: Margins, vms: Collection[str]) -> list[Slack]:
        """It stops as soon as one of `vms` falls short."""
        return self._worst(scenario, wanted, vms, thorough=False)

    def thorough_slacks(self, scenario: Scenario, wanted: Margins) -> list[Slack]:
        """Over many more phasings. A miss ratio must hold in each at 95% confidence."""
        return self._worst(scenario, wanted, scenario.vms, thorough=True)

    def _worst(
        self, scenario: Scenario, wanted: Margins, vms: Collection[str], thorough: bool
    ) -> list[Slack]:
        worst: dict[Requirement, Slack] = {}
        for run in self._runs(scenario, thorough):
            slacks = [self._slack(run, each, thorough) for each in run.system.requirements]
            for slack in slacks:
                if slack.subject not in worst or slack.margin < worst[slack.subject].margin:
                    worst[slack.subject] = slack
            if failures(slacks, wanted, vms):
                others = (each for each in self._hard_for(scenario) if each != run.phasing)
                self.hard[tuple(scenario.vms)] = [run.phasing, *others][:_REMEMBERED]
                break
        return list(worst.values())

    def _hard_for(self, scenario: Scenario) -> list[Phasing]:
        return self.hard.get(tuple(scenario.vms), [])

    def _runs(self, scenario: Scenario, thorough: bool) -> Iterator[FinishedRun]:
        maker, lengths = prepare(scenario, self.system.costs.profile, None, keep_jobs=False)
        if self.cautious:
            raised = (
                stress.with_assumed_costs_high if self.miss_ratio else stress.with_highest_costs
            )
            maker = replace(maker, system=raised(maker.system))
        if self.miss_ratio:
            yield from self._long_runs(replace(maker, workers=self.workers), lengths, thorough)
            return
        search = PhasingSearch(maker, lengths, lengths.timing.unknown, ())
        count = lengths.trials(CONFIRM_PHASINGS if thorough else SEARCH_PHASINGS)
        yield from map(search.attempt, self._hard_for(scenario))
        for _ in range(0, count, _CLIMB):
            search.explore(_CLIMB)
            yield from dict.fromkeys(search.worst.values())
        if self.cautious:
            yield from search.crowded(maker, count // 2)
        # Credits and throttling show only after a while.
        long = _length(lengths, SEARCH_EVENTS)
        events = CONFIRM_EVENTS / 2 if thorough else _LONG_RUNS * SEARCH_EVENTS
        runs = max(round(events / max(lengths.events(long), SEARCH_EVENTS)), 1)
        yield from map(maker.run, drawn_phasings(lengths, runs, long))
        if thorough:
            yield from map(maker.run, drawn_phasings(lengths, count, 2 * lengths.trial))

    def _long_runs(
        self, maker: RunMaker, lengths: Lengths, thorough: bool
    ) -> Iterator[FinishedRun]:
        """Each long enough for several misses at the allowed ratio."""
        slowest = max(filter(None, (t.period for t in self.system.tasks.values())), default=0)
        length = max(math.ceil(slowest * (20 if thorough else 4) / self.miss_ratio), lengths.trial)
        if lengths.events(length) * (1 if thorough else 5) > MOST_EVENTS / 5:
            raise TooLongError(
                f"--miss-ratio {self.miss_ratio:g}: takes over {MOST_EVENTS} simulated jobs to "
                "show; choose a larger one, or tune by bound"
            )
        search = PhasingSearch(maker, lengths, lengths.timing.unknown, ())
        search.explore(lengths.trials(SEARCH_PHASINGS * (1 + 3 * thorough)))
        sought = [search.worst[subject].phasing for subject in search.ranked[:_LONG_RUNS]]
        drawn = drawn_phasings(lengths, _LONG_RUNS * (1 + thorough), length)
        phasings = (*self._hard_for(maker.system.scenario)[:1], *sought, *drawn)
        yield from maker.run_all([replace(phasing, duration=length) for phasing in phasings])

    def _slack(self, run: FinishedRun, requirement: Requirement, thorough: bool) -> Slack:
        subject = Subject.of(requirement)
        summary = run.summaries[subject]
        ratio, longest = summary.miss_ratio, max(summary.longest, 0)
        if requirement.window is not None:
            seen = f"{subject} misses {requirement.written(summary.worst_window)}"
            return _slack(self.system, requirement, summary.worst_window, seen)
        if requirement.probability is not None:
            seen = f"{subject} misses {summary.missed:,} of {summary.started:,} in one phasing"
            return _slack(self.system, requirement, ratio, seen)
        if thorough and self.miss_ratio and summary.started:
            # A queue's misses come together, so each burst is one trial.
            burst = 1
            if subject.kind == "tasks" and (period := self.system.tasks[subject.name].period):
                burst = max(longest // period, 1)
            ratio = wilson_interval(ratio, max(summary.started // burst, 1))[1]
        if ratio > self.miss_ratio:
            seen = f"{subject} misses {summary.missed:,} of {summary.started:,} in one phasing"
            return _slack(self.system, requirement, None, seen)
        first = self.system.tasks_of(requirement)[:1] if requirement.kind == "deadline" else []
        response = longest + sum(task.unstated_jitter for task in first)
        seen = f"{subject} takes {format_duration(longest)}"
        slack = _slack(self.system, requirement, response, seen)
        return replace(slack, margin=0) if self.miss_ratio else slack


Criterion = ByBound | BySimulation


class TooLongError(InputError):
    """No settings can change it, so it ends the search."""


def _length(lengths: Lengths, events: int) -> int:
    system = lengths.system
    shortest = max(pool.scheduler.shortest_run for pool in system.pools)
    wanted = max(math.ceil(events / max(event_rate(system), 1e-7)), 2 * lengths.trial, shortest)
    return min(wanted, lengths.duration)


@dataclass(frozen=True)
class Confirmation:
    """What `simulate` gives for the tuned scenario, with a seed that the search has not used."""

    seed: int
    phasings: int
    duration_ns: int
    conclusion: Conclusion
    figures: tuple[Figure, ...]


def confirm(scenario: Scenario, system: System, proved: bool) -> Confirmation:
    _, lengths = prepare(scenario, system.costs.profile, None, keep_jobs=False)
    duration = _length(lengths, CONFIRM_EVENTS)
    if not proved:
        duration = min(max(duration, lengths.sufficient, lengths.for_stalls), lengths.duration)
    shortened = scenario.with_settings({"duration": write_duration(duration)})
    result = simulate(shortened, system.costs.profile)
    phasings = result.phasing.drawn + result.phasing.trials
    conclusion, figures = Conclusion(result.verdict, result.reason), simulated_figures(result)
    return Confirmation(scenario.seed, phasings, result.duration_ns, conclusion, tuple(figures))


def impossibilities(system: System, needs: Mapping[str, Need], miss_ratio: float) -> Iterator[str]:
    """Reasons that hold under any scheduler and any settings."""
    for name, task in system.tasks.items():
        least = sum(cost.scale * cost.distribution.minimum for cost in task.work)
        if task.deadline and least > task.deadline:
            yield (
                f"{name} needs {format_duration(least)} of work, more than its deadline of "
                f"{format_duration(task.deadline)}"
            )
    if miss_ratio or any(each.tolerates_misses for each in system.requirements):
        # Jobs that are dropped take no time, so the load proves nothing.
        return
    for name, need in needs.items():
        if need.load > system.vms[name].vcpus + 1e-9:
            yield f"the tasks of {name} need {need.load:.3g} cores, more than its vCPUs can run"
    for pool in system.pools:
        load = sum(needs[name].load for name in needs.keys() & {v.vm for v in pool.vcpus})
        if load > len(pool.cores) + 1e-9:
            yield f"the tasks with deadlines need {load:.3g} cores, and have {len(pool.cores)}"
