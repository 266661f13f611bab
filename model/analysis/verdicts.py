"""From bounds to verdicts. A bound within the deadline is sufficient; one beyond it shows nothing,
so a failure needs a necessary test of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from hyperlag.model.analysis.assumptions import Assumptions, least
from hyperlag.model.analysis.probability import miss_probability
from hyperlag.model.analysis.requirements import bound_on, holds, latency_bound
from hyperlag.model.analysis.results import MissProbability
from hyperlag.model.analysis.samples import beyond_samples
from hyperlag.model.analysis.solver import Solution, solve
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.devices import Device, Interrupt
from hyperlag.model.scenario.guests import Task
from hyperlag.model.scenario.neighbours import PRESSED_COSTS
from hyperlag.model.scenario.requirements import (
    Assessment,
    Evidence,
    ProbabilityInterval,
    Requirement,
)
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import NoBound, attempt, divide_up, need, or_none
from hyperlag.model.theory.supply import DEDICATED, SlotSupply, Supply

_RARE = 1e-6
"""A cost that fewer jobs than this reach does not count as showing a failure."""
_STEPS = 1000
_MUCH_SLOWER = 1.25
_SHARE_FOR_STALLS = 0.1
"""Of a miss probability, the part that is left for more stalls than a bound allows for."""
_SHARE_FOR_TAILS = 0.5
"""The most that is left for a cost going further along its fitted tail than a bound allows for."""
_FURTHEST = 1e-15
"""No fitted tail is followed to a lower probability."""


def _reached(task: ResolvedTask) -> int:
    """Work that some of its jobs do need."""
    known = (cost for cost in task.work if not (cost.basis == "assumed" and cost.range))
    return sum(int(cost.scale * cost.distribution.quantile(1 - _RARE)) for cost in known)


def _source(system: System, task: ResolvedTask) -> Task | Device | None:
    """What releases it strictly periodically, if anything does."""
    if task.release == "timer":
        return None if task.given.extra_gap or task.given.paces_itself else task.given
    if task.release == "interrupt":
        line = system.lines[str(task.releaser)].given
        periodic = isinstance(line, Interrupt) and line.arrival == "periodic"
        return line if periodic and line.via is None else None
    return None


def _in_step(system: System, task: ResolvedTask) -> Iterator[tuple[ResolvedTask, int]]:
    """The tasks of its VM that can be released together with it, with their periods."""
    if (own := _source(system, task)) is not None:
        for other in system.tasks.values():
            source = _source(system, other) if other.vm == task.vm else None
            if source is not None and other.period and source.offset == own.offset:
                yield other, other.period


def _exact_supply(solution: Solution, tasks: list[ResolvedTask]) -> Supply:
    """A time table, if these tasks can fall due at its worst instant; else a whole core."""
    system = solution.guests.system
    sources = [_source(system, task) for task in tasks]
    free = all(
        source and solution.guests.topology.known_offset(source) is None for source in sources
    )
    found = attempt(solution.guests.platform, system.vcpus_of(tasks[0])[0])
    if not free or isinstance(found, NoBound) or found.guarantee.rivals:
        return DEDICATED
    fixed = isinstance(found.supply, SlotSupply) and not found.supply.early
    return found.supply if fixed else DEDICATED


def _task_failure(
    solution: Solution, reached: dict[str, int], task: ResolvedTask, deadline: int
) -> str | None:
    """Why one of its jobs is late even if overheads cost nothing."""
    system, work = solution.guests.system, reached[task.name]
    if work + task.counted_jitter > deadline:
        what = "its own work and jitter" if work <= deadline else "its own work"
        return f"{what} can take {format_duration(work + task.counted_jitter)}"
    if len(system.vcpus_of(task)) > 1 or not work:
        return None
    ahead = []
    ranked = system.guest_scheduler(task.vm).orders_tasks_by == "priority"
    if (ranked or task.scheduling_class in ("fifo", "rr")) and not task.given.sections:
        urgent = {
            other.name: other
            for other in solution.guests.beside(task)
            if other.priority > task.priority and other.vcpus == task.vcpus
            if not other.reservation
        }
        if busy := next((t for t in urgent.values() if t.release == "busy"), None):
            return f'"{busy.name}" is more urgent and never blocks'
        ahead = [
            (other, period)
            for other, period in _in_step(system, task)
            if other.name in urgent and other.given.overrun == "queue"
        ]
    supply = _exact_supply(solution, [task, *(other for other, _ in ahead)])
    rivals, time = [(reached[other.name], period) for other, period in ahead], 1
    for _ in range(_STEPS):
        later = supply.time_for(work + sum(divide_up(time, every) * cost for cost, every in rivals))
        if later > deadline:
            when = "with the more urgent tasks" if supply is DEDICATED else "as its VM's slot ends"
            return f"a job released {when} takes {format_duration(later)} or more"
        if later <= time:
            break
        time = later
    return None


def overloads(system: System) -> Iterator[Conclusion]:
    """The VMs, or sets of their vCPUs, on which some job must miss under any scheduler."""
    for vm, vcpus in dict.fromkeys(
        (task.vm, vcpus) for task in system.tasks.values() for vcpus in (None, task.vcpus)
    ):
        name = vm if vcpus is None else f"{vm} on vCPUs {list(vcpus)}"
        count = system.vms[vm].vcpus if vcpus is None else len(vcpus)
        timed = {
            t.name: (t, t.deadline)
            for t in system.tasks.values()
            if not t.given.tolerates_misses
            if t.vm == vm and t.deadline and (not vcpus or (t.vcpus and {*t.vcpus} <= {*vcpus}))
        }
        load = sum(
            cost.expectation / task.period
            for task, _ in timed.values()
            if task.period and _source(system, task)
            for cost in task.work
        )
        if load > count * (1 + _RARE):
            text = f"its tasks need {load:.3g} cores on average, and it has {count}"
            yield Conclusion("failed", f"{name}: {text}")
        elif first := next((task for task, _ in timed.values() if _source(system, task)), None):
            together = [(t, period) for t, period in _in_step(system, first) if t.name in timed]
            jobs = [(_reached(t), timed[t.name][1], period) for t, period in together]
            for end in sorted({deadline for _, deadline, _ in jobs})[:_STEPS]:
                due = sum(max(0, (end - d) // period + 1) * cost for cost, d, period in jobs)
                if due > end * count:
                    text = f"{format_duration(due)} of work is due within {format_duration(end)}"
                    yield Conclusion("failed", f"{name}: with its tasks released together, {text}")
                    break


class Verdicts:
    """Judges the bounds of `stated`, which takes each cost at the maximum given for it."""

    def __init__(self, stated: Solution) -> None:
        self.stated, self.system = stated, stated.guests.system
        self.assumptions = stated.guests.workload.assumptions
        consulted = self.assumptions.consulted
        self._solutions: dict[tuple[object, ...], Solution] = {}
        self.assumed = [cost for cost in consulted if cost.basis == "assumed" and cost.range]
        self.sampled = [cost for cost in consulted if cost.is_open_ended]

    @cached_property
    def _reached(self) -> dict[str, int]:
        return {name: _reached(task) for name, task in self.system.tasks.items()}

    @cached_property
    def _is_hopeless(self) -> bool:
        """Whether nothing has a bound, so that nothing has one with higher costs."""
        tasks = (self.stated.bound(name) for name in self.system.tasks)
        lines = (attempt(latency_bound, self.stated, name) for name in self.system.lines)
        return all(each is None or isinstance(each, NoBound) for each in chain(tasks, lines))

    @cached_property
    def dearest(self) -> Solution:
        """With every assumed cost at the top of its range."""
        if not self.assumed or self._is_hopeless:
            return self.stated
        return solve(self.stated.guests.topology, replace(self.assumptions, assumed_at="high"))

    @cached_property
    def cautious(self) -> Solution:
        """The same, and with room beyond the largest samples."""
        if not self.sampled or self._is_hopeless:
            return self.dearest
        return solve(self.stated.guests.topology, self.assumptions.with_margins())

    @cached_property
    def _alone(self) -> Solution:
        return solve(self.stated.guests.topology, replace(self.assumptions, interference=False))

    def assess(self, requirement: Requirement) -> Assessment:
        if requirement.probability is not None:
            return self._by_probability(requirement)
        found, bound = self._conclusion(requirement), _figure(self.cautious, requirement)
        return requirement.assessed(found.verdict, "bound", found.reason, bound)

    def stated_bound(self, requirement: Requirement) -> float | None:
        if requirement.probability is None:
            return _figure(self.stated, requirement)
        if holds(self.stated, requirement):
            return 0
        found = self._probability_bound(requirement, high=False)
        return or_none(found)

    def _conclusion(self, requirement: Requirement) -> Conclusion:
        if holds(self.stated, requirement, either_way=False):
            return self._with_margins(requirement)
        if failure := self._failure(requirement):
            return Conclusion("failed", f"{failure}, and {requirement.phrase}")
        if self.system.neighbours.act and holds(self._alone, requirement, either_way=False):
            advice = self.system.neighbours.advice(self.system.names_of(requirement))
            reason = f"it {_loses(self.stated, requirement)} with interference at its worst"
            return Conclusion("inconclusive", f"{reason}; {advice}")
        bound = bound_on(self.stated, requirement, either_way=False)
        if isinstance(bound, NoBound):
            return Conclusion("inconclusive", f"{bound}{self._slowed(requirement, str(bound))}")
        limit = "deadline" if requirement.kind == "deadline" else "limit"
        return Conclusion(
            "inconclusive",
            f"its bound of {requirement.written(bound)} is beyond its {limit} of "
            f"{requirement.written(requirement.limit)}; a bound may be loose, so simulate it to "
            "look for a miss",
        )

    def _slowed(self, requirement: Requirement, reason: str) -> str:
        """A demand far above the stated costs needs explaining."""
        tasks, workload = self.system.tasks_of(requirement), self.stated.guests.workload
        factor = max(map(workload.slowdown, tasks), default=1)
        if factor < _MUCH_SLOWER or "worst-case demand" not in reason:
            return ""
        advice = self.system.neighbours.advice(self.system.names_of(requirement))
        return f"; interference at its worst makes its work {factor:.2g} times as long; {advice}"

    def _failure(self, requirement: Requirement) -> str | None:
        tasks = self.system.tasks_of(requirement)
        if requirement.tolerates_misses or not tasks:
            return None
        if requirement.table == "tasks":
            return _task_failure(self.stated, self._reached, tasks[0], requirement.time_ns)
        communication = self.system.scenario.chains[requirement.name].communication
        if communication == "release":
            time = tasks[0].counted_jitter + sum(map(_reached, tasks))
        elif communication == "let":
            time = sum(task.deadline for task in tasks if task.deadline)
        else:
            time = sum(least(cost) for task in tasks for cost in task.work)
        return f"its tasks can take {format_duration(time)}" if time > requirement.limit else None

    def _with_margins(self, requirement: Requirement) -> Conclusion:
        """For what holds as stated: does it stay so, whatever is not known?"""
        if not holds(self.stated, requirement):
            first = self.system.tasks_of(requirement)[0]
            reason = (
                f"it is late if {format_duration(first.jitter)} of jitter counts; set "
                f'deadline_from on {first.name} to "nominal" or "actual"'
            )
        elif holds(self.cautious, requirement):
            stated, cautious = (
                need(bound_on(each, requirement, False)) for each in (self.stated, self.cautious)
            )
            return self._if_known(
                f"its bound is {requirement.written(stated)}"
                + f" ({requirement.written(cautious)} with margins)" * (cautious != stated)
                + f", and {requirement.phrase}"
            )
        elif not holds(self.dearest, requirement):
            widest = sorted(self.assumed, key=_room_to_grow, reverse=True)[:3]
            reason = (
                f"it {_loses(self.dearest, requirement)} with the assumed costs at the top of "
                f"their ranges; measure or state them, above all "
                + ", ".join(cost.name for cost in widest)
            )
        else:
            reason = (
                f"a cost can exceed the largest of its {fewest_samples(self.sampled):,} samples, "
                f"and with room for that the response {_loses(self.cautious, requirement)}; leave "
                f"more slack, or {self.remedy_for_samples}"
            )
        return Conclusion("inconclusive", reason)

    @property
    def remedy_for_samples(self) -> str:
        return 'state a "max" for it' if self._has_own_samples else "state platform.sample_limit"

    @property
    def _has_own_samples(self) -> bool:
        """Room beyond the samples will do for a profile's overheads, which are small. The tail of
        a task's own samples has to be counted."""
        work = (cost for task in self.system.tasks.values() for cost in task.work)
        costs = [*self.sampled, *(cost for cost in work if cost.is_open_ended)]
        return any(isinstance(cost.distribution, Samples) for cost in costs)

    def _by_probability(self, requirement: Requirement) -> Assessment:
        limit, low = requirement.limit, _least_probability(self.system, requirement)
        high = self._probability_bound(requirement, high=True)
        evidence: Evidence = "bound"
        grounds = ""
        if (isinstance(high, NoBound) or high > limit) and self._extensible:
            extended, grounds = self._probability_with_room(requirement)
            if extended <= limit:
                high, evidence = extended, "estimate" if self._extrapolated else "bound"
        if isinstance(high, NoBound):
            reason, top, value = str(high), 1.0, None
        else:
            top = value = max(high, low)
            misses = (
                f"it misses with a probability of at most {high:.2g}" if high else "none misses"
            )
            reason = f"{misses}{grounds * (top <= limit)}, and {requirement.phrase}"
        found = self._if_known(reason)
        if top > limit:
            found = Conclusion("inconclusive", grounds if "; " in grounds else reason)
        if low > limit:
            reason = f"its own work alone is too long with a probability of {low:.2g}"
            found, value = Conclusion("failed", f"{reason}, and {requirement.phrase}"), low
        assessed = requirement.assessed(found.verdict, evidence, found.reason, value)
        bracket = ProbabilityInterval(top if value is None else value, low, top)
        return replace(assessed, miss_probability=bracket)

    @property
    def _extensible(self) -> bool:
        return bool(self.sampled) and not self._has_own_samples

    @property
    def _extrapolated(self) -> list[ResolvedCost]:
        return [cost for cost in self.sampled if not cost.sample_limit]

    def _solution(self, assumptions: Assumptions, risk: float | None) -> Solution:
        topology = self.stated.guests.topology
        key = assumptions.assumed_at, assumptions.headroom, assumptions.unseen, risk
        if key[:2] == (None, False) and not topology.stalls:
            return self.stated
        if key not in self._solutions:
            self._solutions[key] = solve(topology, replace(assumptions, stall_risk=risk))
        return self._solutions[key]

    def _miss_probability(
        self, requirement: Requirement, assumptions: Assumptions
    ) -> MissProbability:
        risk = requirement.limit * _SHARE_FOR_STALLS if self.stated.guests.topology.stalls else 0.0
        solution = self._solution(assumptions, risk or None)
        if requirement.table == "tasks":
            task = self.system.tasks[requirement.name]
            return miss_probability(task, self._solution(assumptions, None), solution, risk)
        if self._has_own_samples or not holds(solution, requirement):
            return MissProbability(None, reason="its latency has no bound within its deadline")
        beyond = min(beyond_samples(solution, None, requirement.time_ns), 1 - risk)
        return MissProbability(risk + beyond, beyond_samples=beyond, within_samples=risk)

    def _probability_bound(self, requirement: Requirement, high: bool) -> float | NoBound:
        """With `high`, the assumed costs are at the top of their ranges."""
        # Where there is no bound, the search may have ended before it came to an assumed cost.
        ranged = any(self.system.costs[name].range for name in PRESSED_COSTS)
        raised = high and (ranged or bool(self.assumed))
        assumptions = replace(self.assumptions, assumed_at="high") if raised else self.assumptions
        found = self._miss_probability(requirement, assumptions)
        return NoBound(found.reason) if found.value is None else found.value

    def _probability_with_room(self, requirement: Requirement) -> tuple[float, str]:
        """Where not every cost beyond its largest sample counts as a miss; with what that rests
        on, or with advice where the samples alone stand in the way."""
        limit, margins = requirement.limit, self.assumptions.with_margins()
        found = self._miss_probability(requirement, margins)
        if found.value is None or found.within_samples > limit:
            return 1, ""
        if not self._extrapolated:
            factor = self.sampled[0].headroom
            return (
                found.within_samples,
                f" if no overhead passes {factor:g} times its largest sample",
            )
        task = self.system.tasks[requirement.name] if requirement.table == "tasks" else None
        beyond = beyond_samples(self.stated, task, requirement.time_ns)
        # A power of two, so that like requirements share a solution.
        unseen = 2.0 ** math.floor(math.log2(_SHARE_FOR_TAILS * limit / max(beyond, limit)))
        tails = replace(margins, unseen=unseen)
        furthest = max(self._extrapolated, key=tails.room)
        reach = f"{float(f'{tails.room(furthest):.2g}'):,g} times their largest"
        if all(unseen / (cost.samples or 1) >= _FURTHEST for cost in self._extrapolated):
            found = self._miss_probability(requirement, tails)
            high = 1 if found.value is None else found.within_samples + unseen * beyond
            if high <= limit:
                return high, (
                    f" by extrapolation, with the fitted tail of {furthest.samples:,} samples at "
                    f"its upper 95% limit of {reach}"
                )
        return 1, (
            f"the profile's {furthest.samples:,} samples cannot show a probability of {limit:g}, "
            f"where their fitted tail may reach {reach}; measure for longer, or state "
            "platform.sample_limit"
        )

    def _if_known(self, reason: str) -> Conclusion:
        unknowns = self._unknowns
        return Conclusion("inconclusive", unknowns[0]) if unknowns else Conclusion("met", reason)

    @cached_property
    def _unknowns(self) -> Sequence[str]:
        return self.system.unknowns or self._unbacked_budgets()

    def _unbacked_budgets(self) -> list[str]:
        """The periodic supply takes budgets as given, even where the scheduler cannot give them."""
        guests = self.cautious.guests
        if self.assumptions.supply != "periodic":
            return []
        return [
            f"the bounds take the budget of {vm} as given, but {found.guarantee.shortfall}"
            for vm, vcpus in self.system.vcpus.items()
            if any(task.release != "busy" for task in guests.topology.tasks_of[vm])
            for found in (attempt(guests.platform, vcpu) for vcpu in vcpus)
            if not isinstance(found, NoBound) and found.guarantee.shortfall
        ]

    def grounds(self) -> str:
        """What a system's `met` rests on."""
        margins = ["interference at its worst"] * self.system.neighbours.act
        if self.assumed:
            margins.append("assumed costs at the top of their ranges")
        if self._extrapolated:
            factor = min(cost.headroom for cost in self._extrapolated)
            margins.append(
                f"sampled costs at {factor:.2g} times their largest sample or more (a safety "
                f"factor, as {fewest_samples(self._extrapolated):,} samples prove no limit)"
            )
        elif self.sampled:
            margins.append("sampled costs at the limit that is stated for them")
        plain = all(each.kind == "deadline" for each in self.system.requirements)
        text = f"every {'deadline' if plain else 'requirement'} is bounded at every phasing"
        if margins:
            text += f", even with {' and '.join(margins)}"
        if self.stated.guests.topology.stalls:
            text += f", but for stalls with a probability of {self.assumptions.stall_risk:g}"
        return f"{text}, on the profile {self.system.costs.profile.name}"


def fewest_samples(costs: list[ResolvedCost]) -> int:
    return min(cost.samples for cost in costs if cost.samples)


def _room_to_grow(cost: ResolvedCost) -> float:
    return cost.range[1] - cost.expectation if cost.range else 0


def _figure(solution: Solution, requirement: Requirement) -> int | None:
    bound = bound_on(solution, requirement, either_way=True)
    return or_none(bound)


def _loses(solution: Solution, requirement: Requirement) -> str:
    bound = bound_on(solution, requirement, either_way=False)
    if isinstance(bound, NoBound):
        return "has no bound"
    return f"can {'miss' if requirement.window else 'take'} {requirement.written(bound)}"


def _least_probability(system: System, requirement: Requirement) -> float:
    """That a stated cost is by itself beyond the deadline."""
    work = (cost for task in system.tasks_of(requirement) for cost in task.work)
    exact = (cost for cost in work if cost.scale and not (cost.samples or cost.range))
    beyond = (
        cost.distribution.exceedance((requirement.time_ns + 1) / cost.scale) for cost in exact
    )
    return float(max(beyond, default=0))
