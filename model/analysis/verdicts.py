"""From bounds to verdicts. A bound within the deadline is sufficient; one beyond it shows nothing,
so a failure needs a necessary test of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from hyperlag.model.analysis.solver import Solution, solve
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.devices import Device, Interrupt
from hyperlag.model.scenario.guests import Task
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import NoBound, attempt, divide_up
from hyperlag.model.theory.supply import DEDICATED, SlotSupply, Supply

_RARE = 1e-6
"""A cost that fewer jobs than this reach does not count as showing a failure."""
_STEPS = 1000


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
        self.assumed = [cost for cost in consulted if cost.basis == "assumed" and cost.range]
        self.sampled = [cost for cost in consulted if cost.is_open_ended]

    @cached_property
    def _reached(self) -> dict[str, int]:
        return {name: _reached(task) for name, task in self.system.tasks.items()}

    @cached_property
    def dearest(self) -> Solution:
        """With every assumed cost at the top of its range."""
        if not self.assumed:
            return self.stated
        return solve(self.stated.guests.topology, replace(self.assumptions, assumed_at="high"))

    @cached_property
    def cautious(self) -> Solution:
        """The same, and with room beyond the largest samples."""
        if not self.sampled:
            return self.dearest
        return solve(self.stated.guests.topology, self.assumptions.with_margins())

    @cached_property
    def _alone(self) -> Solution:
        return solve(self.stated.guests.topology, replace(self.assumptions, interference=False))

    def _pressed(self, tasks: Sequence[str], bound: int | None) -> str:
        advice = self.system.neighbours.advice(tasks)
        return f"it {_loses(bound)} with interference at its worst; {advice}"

    def task(self, name: str) -> Conclusion | None:
        task = self.system.tasks[name]
        if task.deadline is None:
            return None
        if self.stated.meets(name):
            return self._with_margins(
                task.deadline,
                task,
                lambda solution: solution.meets(name, either_way=True),
                lambda solution: solution.response(name),
            )
        if failure := _task_failure(self.stated, self._reached, task, task.deadline):
            deadline = format_duration(task.deadline)
            return Conclusion("failed", f"{failure}, and its deadline is {deadline}")
        if self.system.neighbours.act and self._alone.meets(name):
            return Conclusion("inconclusive", self._pressed([name], self.stated.response(name)))
        return _unproved(self.stated.response(name), task.deadline, self.stated.shortcoming(name))

    def chain(self, name: str) -> Conclusion | None:
        chain = self.system.scenario.chains[name]
        tasks = [self.system.tasks[member] for member in chain.tasks]
        if chain.deadline is None:
            return None
        if self.stated.chain_meets(name):
            return self._with_margins(
                chain.deadline,
                tasks[0],
                lambda solution: solution.chain_meets(name, either_way=True),
                lambda solution: solution.chain_bound(name),
            )
        if (work := tasks[0].counted_jitter + sum(map(_reached, tasks))) > chain.deadline:
            times = format_duration(work), format_duration(chain.deadline)
            return Conclusion(
                "failed", "its tasks can take {}, and its deadline is {}".format(*times)
            )
        bound = self.stated.chain_bound(name)
        if self.system.neighbours.act and self._alone.chain_meets(name):
            return Conclusion("inconclusive", self._pressed(chain.tasks, bound))
        return _unproved(bound, chain.deadline, self.stated.chain_shortcoming(name))

    def _with_margins(
        self,
        deadline: int,
        first: ResolvedTask,
        holds: Callable[[Solution], bool],
        bound: Callable[[Solution], int | None],
    ) -> Conclusion:
        """For what is schedulable as stated: does it stay so, whatever is not known?"""
        if not holds(self.stated):
            reason = (
                f"it is late if {format_duration(first.jitter)} of jitter counts; set "
                f'deadline_from on {first.name} to "nominal" or "actual"'
            )
        elif holds(self.cautious):
            return self._if_known(
                f"its bound is {format_duration(bound(self.stated))}"
                + f" ({format_duration(bound(self.cautious))} with margins)"
                * (bound(self.cautious) != bound(self.stated))
                + f", and its deadline is {format_duration(deadline)}"
            )
        elif not holds(self.dearest):
            widest = sorted(self.assumed, key=_room_to_grow, reverse=True)[:3]
            reason = (
                f"it {_loses(bound(self.dearest))} with the assumed costs at the top of their "
                f"ranges; measure or state them, above all {', '.join(c.name for c in widest)}"
            )
        else:
            own = any(isinstance(cost.distribution, Samples) for cost in self.sampled)
            remedy = 'state a "max" for it' if own else "state the overheads in platform.costs"
            reason = (
                f"a cost can exceed the largest of its {fewest_samples(self.sampled):,} samples, "
                f"and with room for that the response {_loses(bound(self.cautious))}; leave more "
                f"slack, or {remedy}"
            )
        return Conclusion("inconclusive", reason)

    def _if_known(self, reason: str) -> Conclusion:
        unknowns = self.system.unknowns or self._unbacked_budgets
        return Conclusion("inconclusive", unknowns[0]) if unknowns else Conclusion("met", reason)

    @cached_property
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
        if self.sampled:
            factor = min(cost.headroom for cost in self.sampled)
            margins.append(
                f"sampled costs at {factor:.2g} times their largest sample or more (a safety "
                f"factor, as {fewest_samples(self.sampled):,} samples prove no limit)"
            )
        text = "every deadline is bounded at every phasing"
        if margins:
            text += f", even with {' and '.join(margins)}"
        if self.stated.guests.topology.stalls:
            text += f", but for stalls with a probability of {self.assumptions.stall_risk:g}"
        return f"{text}, on the profile {self.system.costs.profile.name}"


def fewest_samples(costs: list[ResolvedCost]) -> int:
    return min(cost.samples for cost in costs if cost.samples)


def _room_to_grow(cost: ResolvedCost) -> float:
    return cost.range[1] - cost.expectation if cost.range else 0


def _loses(bound: int | None) -> str:
    return "has no bound" if bound is None else f"can take {format_duration(bound)}"


def _unproved(bound: int | None, deadline: int, shortcoming: str | None) -> Conclusion:
    if shortcoming is None:
        shortcoming = (
            f"its bound of {format_duration(bound)} is beyond its deadline of "
            f"{format_duration(deadline)}; a bound may be loose, so simulate it to look for a miss"
        )
    return Conclusion("inconclusive", shortcoming)
