"""What one job of a task is up against, with as much as possible left random.

A bound takes each interrupt at its longest and its most frequent. On a pinned vCPU, the interrupts
and the more urgent vCPUs of its core can be taken out of that, and drawn beside the guest's tasks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hyperlag.model.analysis import classes
from hyperlag.model.analysis.assumptions import Assumptions, least, masses
from hyperlag.model.analysis.convolution import Atoms, RandomTime, moving_together, sum_of
from hyperlag.model.analysis.cores import ENTRY, EXIT, HostWork
from hyperlag.model.analysis.exceedance import JobStream, MissProblem
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.sharing import Sharing
from hyperlag.model.analysis.solver import Solution
from hyperlag.model.analysis.topology import InterruptSource
from hyperlag.model.analysis.workload import Workload
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import ONCE, Arrivals, Load, NoBound, attempt
from hyperlag.model.theory.supply import Guarantee, Leftover

CUT_OFF = 1e-18
"""An unbounded cost is taken never to exceed the value that it exceeds this rarely."""
MOST_RIVALS = 256
_SLOTS_PER_DEADLINE = 64
_NEGLIGIBLE_SHARE = 0.002
"""Of a deadline. An interrupt is not drawn if its maximum adds less than this to its mean."""


def _atoms(cost: ResolvedCost) -> Atoms:
    cost = cost.slowest
    top = cost.maximum
    if top is None:
        times = np.geomspace(max(least(cost), cost.expectation), LONGEST_TIME, 2000)
        rare = times[cost.distribution.exceedance(times / cost.scale) <= CUT_OFF]
        top = int(rare[0]) if len(rare) else LONGEST_TIME
    return masses(cost, top) if top else (np.zeros(1), np.ones(1))


def _independent(assumptions: Assumptions, costs: Sequence[ResolvedCost]) -> list[RandomTime]:
    """Costs that share a quantile make one part."""
    groups: dict[str, list[Atoms]] = {}
    for cost in costs:
        groups.setdefault(cost.together or cost.name, []).append(_atoms(assumptions.drawn(cost)))
    return [RandomTime.of(*moving_together(group)) for group in groups.values()]


def _poisson(source: InterruptSource) -> Interrupt | None:
    """Where `min_gap` leaves little to chance, its worst case is the better description."""
    given = source.line.given if source.line else None
    if not isinstance(given, Interrupt) or given.arrival != "poisson" or not given.interval:
        return None
    initial = source.task and source.task.given.initial
    return given if 2 * given.min_gap < given.interval and not initial else None


class _WithoutRivals(Sharing):
    def __init__(self, host: HostWork, absent: Sequence[ResolvedVcpu]) -> None:
        super().__init__(host)
        self.absent = absent

    def taken_by(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> list[Load]:
        return [] if other in self.absent else super().taken_by(other, vcpu)


class _WithGuarantee(Sharing):
    def __init__(self, host: HostWork, given: Guarantee) -> None:
        super().__init__(host)
        self.given = given

    def guarantee(self, vcpu: ResolvedVcpu) -> Guarantee:
        return self.given


class MissProblems:
    """With `at_maxima`, only the costs of the guest's own tasks, and stalls, are left random."""

    def __init__(
        self, task: ResolvedTask, without_stalls: Solution, with_stalls: Solution, at_maxima: bool
    ) -> None:
        assert task.deadline is not None
        self.task, self.deadline = task, task.deadline
        self.guests = guests = with_stalls.guests
        if not guests.is_partitioned(task):
            raise NoBound("the convolution covers tasks that stay on one vCPU with their rivals")
        self.rivals = sorted(guests.split(task)[0], key=lambda rival: -rival.priority)
        if len(self.rivals) > MOST_RIVALS:
            raise NoBound(f"it has more than {MOST_RIVALS} rivals")
        if any(each.reservation for each in (task, *guests.beside(task))):
            raise NoBound("the convolution does not cover the budgets of tasks")
        classes.check_limit(guests, task)
        self.topology, self.workload, self.system = guests.topology, guests.workload, guests.system
        self.assumptions = self.workload.assumptions
        self.vcpu = vcpu = self.system.vcpus_of(task)[0]
        self.cores = frozenset(vcpu.cores)
        self.preemptors = guests.sharing.preemptors(vcpu)
        drawn = self.topology.is_pinned(vcpu) and not at_maxima
        self.vcpus = [other for other in self.preemptors if drawn and self._goes_first(other)]
        self.sources = (
            [*filter(self._varies, self.topology.landing_on(self.cores))] if drawn else []
        )
        self.draws_stalls = bool(self.topology.stalls) and self._stalls_act_locally()
        self.solution = without_stalls if self.draws_stalls else with_stalls
        given = self._guarantee(guests)
        calm = self.draws_stalls and given == attempt(self._guarantee, without_stalls.guests)
        self.takes_stall_risk = not calm
        self.rest = self.solution.guests
        if self.sources or self.vcpus or self.draws_stalls:
            own = self.rest.workload
            rest = Workload(self.topology.without(self.sources), own.assumptions, own.feedback)
            self.rest = Guests(_WithGuarantee(HostWork(rest), given), guests.effort)
        self._lines = {s.task.name: s for s in self.sources if s.task and _poisson(s)}

    def _guarantee(self, guests: Guests) -> Guarantee:
        sharing = _WithoutRivals(guests.host, self.vcpus) if self.vcpus else guests.sharing
        return sharing.guarantee(self.vcpu)

    def _goes_first(self, other: ResolvedVcpu) -> bool:
        """Whether all its work comes before ours, as that of a more urgent task would."""
        topology, sharing = self.topology, self.guests.sharing
        return (
            topology.is_pinned(other)
            and sharing.rank(other) > sharing.rank(self.vcpu)
            and not (topology.is_server(other) or topology.is_server(self.vcpu))
            and not self.workload.can_stay_awake(other.vm)
            and not isinstance(attempt(sharing.check_guest, other), NoBound)
            and not any(task.scheduling_class for task in topology.tasks_of[other.vm])
        )

    def _varies(self, source: InterruptSource) -> bool:
        """Whether it is worth drawing, and spends all its time on this core."""
        topology = self.topology
        host = source.vm is None and source.lands == self.cores and not topology.is_deferred(source)
        if source.kind not in ("device", "timer", "tick") or not (
            host or topology.is_local(source)
        ):
            return False
        if _poisson(source):
            return True
        arrivals = attempt(self.workload.due_times, source)
        if isinstance(arrivals, NoBound):
            return False

        def find() -> float:
            costs = [cost.slowest for cost in self._costs(source)]
            return sum(math.inf if c.maximum is None else c.maximum - c.expectation for c in costs)

        excess = self.guests.once("excess", (source.name, self.vcpu), find)
        return excess * arrivals.count(self.deadline) > _NEGLIGIBLE_SHARE * self.deadline

    def _stalls_act_locally(self) -> bool:
        """Whether stalls reach the task only by freezing its core, making nobody else late."""
        topology, vcpu = self.topology, self.vcpu
        sources = [*topology.landing_on(vcpu.cores), *topology.bound_for(vcpu.cores)]
        tasks = (task for each in (vcpu, *self.vcpus) for task in topology.tasks_of[each.vm])
        others = (other for other in self.preemptors if other not in self.vcpus)
        return (
            topology.is_pinned(vcpu)
            and all(topology.is_local(source) or source.vm is None for source in sources)
            and (topology.scheduler(vcpu).has_slots or all(map(topology.is_server, others)))
            and all(task.release != "task" for task in tasks)
        )

    def _handles(self, source: InterruptSource) -> bool:
        """Whether its handler counts here, rather than in what its own vCPU takes."""
        return not source.targets or source.targets[0] in (self.vcpu, *self.vcpus)

    def _costs(self, source: InterruptSource) -> list[ResolvedCost]:
        """Every part of every path that it can take, slowed where it is work."""
        costs, exits = self.system.costs, self.topology.runs_vms(self.cores)
        names = [
            "idle_exit",
            "host_isr",
            *EXIT * exits,
            *["host_scheduling"] * bool(source.targets),
        ]
        names += ["direct_delivery"] * self.topology.may_bypass(source)
        names += ["guest_wakeup"] * (source.releases and self._handles(source))
        parts = [costs[name] for name in names]
        # The entry into another guest than its own is a draw apart.
        own = source.targets == (self.vcpu,)
        parts += [costs[n] if own else replace(costs[n], together="entry") for n in ENTRY * exits]
        work = [source.line.capture] if source.line and source.line.capture else []
        if self._handles(source):
            (parts if source.handler is costs["guest_handler"] else work).append(source.handler)
        factor = self.workload.line_work(source, self.cores, 10**6) / 10**6
        return [*parts, *(replace(cost, peak=cost.peak * factor) for cost in work)]

    def _interrupt(self, source: InterruptSource) -> RandomTime:
        def find() -> RandomTime:
            costs = self._costs(source)
            names = (cost.name for cost in costs if cost.name in COSTS)
            fixed = sum(self.workload.pressure_on(name, self.cores) for name in names)
            if source.targets and source.targets[0] in self.preemptors:
                fixed += self.guests.sharing.switch_cost(self.vcpu)
            return sum_of([*_independent(self.assumptions, costs), RandomTime.fixed(fixed)])

        return self.guests.once("random interrupt", (source.name, self.vcpu), find)

    def _overhead(self, name: str, count: int) -> RandomTime:
        def find() -> RandomTime:
            pressure = RandomTime.fixed(self.workload.pressure_on(name, self.cores))
            return sum_of(
                [*_independent(self.assumptions, [self.system.costs[name]]), pressure]
            ).repeated(count)

        return self.guests.once("random overhead", (name, count, self.cores), find)

    def _job(self, task: ResolvedTask, switches: int) -> RandomTime:
        def find() -> RandomTime:
            workload = self.workload
            if task.release == "busy":
                workload.cost(task)  # raises, with the reason
            factor = workload.slowdown(task)
            parts = _independent(
                self.assumptions, [replace(cost, peak=cost.peak * factor) for cost in task.work]
            )
            if factor > 1:  # each part is rounded before it is slowed
                parts.append(RandomTime.fixed(workload.slowed(task, len(task.work))))
            counts = workload.exit_counts(task)
            counts["task_switch"] = switches * (len(workload.by_vm[task.vm]) > 1)
            parts += [self._overhead(name, count) for name, count in counts.items() if count]
            return sum_of(parts or [RandomTime.fixed(0)])

        return self.guests.once("random job", (task.name, switches, self.cores), find)

    def _at_random(
        self, key: object, cost: RandomTime, every: int, late: int = 0, lead: int | None = None
    ) -> JobStream:
        """Poisson arrivals as one draw for each slot of time: all that arrives in that slot."""
        slot = 1 << (self.deadline // _SLOTS_PER_DEADLINE).bit_length() >> 1 or 1
        work = self.guests.once("slot", (key, slot), lambda: cost.compound(slot / every))
        return JobStream(Arrivals(slot, slot + late), work, lead)

    def _line(self, source: InterruptSource, job: int = 0, lead: int | None = None) -> JobStream:
        """A Poisson line, with the jobs that it releases if `job` counts their switches."""
        given, cost = _poisson(source), self._interrupt(source)
        assert given is not None and given.interval is not None
        if job and source.task:
            cost = sum_of([cost, self._job(source.task, job)])
        late = self.workload.wire(source) + (given.burst - 1) * given.burst_gap
        # With a least gap, the arrivals are some of those of a faster Poisson process.
        every = given.interval - given.min_gap
        key = source.name, self.vcpu, job
        return self._at_random(key, cost.repeated(given.burst), every, late, lead)

    def _lifetime(self, task: ResolvedTask) -> int | None:
        limits = [bound] if (bound := self.solution.bound(task.name)) is not None else []
        if task.given.overrun == "abort" and task.deadline:
            limits.append(task.deadline)
        return min(limits, default=None)

    def _stream(self, task: ResolvedTask, switches: int) -> JobStream:
        late, lead = self.rest.sharing.release_lateness(task.name, False), None
        if task.vm == self.task.vm:
            late = self.rest.lateness(task)
            if self.rest.by_deadline(task.vm) and task is not self.task:
                lead = self.rest.lead(self.task, task) + late
        arrivals = self.rest.workload.arrivals(task).delayed(late)
        return JobStream(arrivals, self._job(task, switches), lead, self._lifetime(task))

    def _others(self) -> Iterator[JobStream]:
        visitors = (task for vcpu in self.vcpus for task in self.topology.tasks_of[vcpu.vm])
        tasks = {task.name: task for task in (*visitors, *self.rivals)}
        if len(tasks) > MOST_RIVALS:
            raise NoBound(f"it has more than {MOST_RIVALS} rivals on its core")
        yield from (self._stream(t, 2) for name, t in tasks.items() if name not in self._lines)
        for source in self.sources:
            if not _poisson(source):
                arrivals = self.workload.due_times(source).delayed(self.workload.wire(source))
                yield JobStream(arrivals, self._interrupt(source))
                continue
            yield self._line(source, 2 * bool(source.task and source.task.name in tasks))
            if source.task is self.task:
                yield self._line(source, 1, lead=0)
        for index, stall in enumerate(self.topology.stalls if self.draws_stalls else ()):
            if stall.cores is None or self.cores.intersection(stall.cores):
                (length,) = _independent(self.assumptions, [stall.length])
                yield self._at_random(index, length, stall.every)

    @cached_property
    def spacing(self) -> Arrivals:
        """The task's own arrivals; at random, any number can come at once."""
        if self.task.name not in self._lines:
            return self.rest.workload.arrivals(self.task)
        if self.workload.capacity(self.task):
            raise NoBound('the releases that it drops come at random; give them a "min_gap"')
        return Arrivals(1)

    def within(self, limit: int, queues: bool) -> MissProblem:
        """Is a job unfinished `limit` after it is due? `queues`: it may wait for the last one."""
        task, rest = self.task, self.rest
        if (source := self._lines.get(task.name)) and (given := _poisson(source)):
            cost = sum_of([self._interrupt(source), self._job(task, 1)])
            own = JobStream(ONCE, cost.repeated(given.burst))
        else:
            own = self._stream(task, 1)
        outranked = all(rival.priority > task.priority for rival in self.rivals)
        ranked = not (rest.by_deadline(task.vm) or task.scheduling_class)
        if not queues and ranked and outranked and not task.given.sections:
            own = replace(own, arrivals=ONCE)  # its earlier jobs have held nobody up
        demands = [*rest.before_tasks(self.vcpu)]
        for other in self.vcpus:
            demands += rest.sharing.handlers(other, None, "other_vms")
        supply = Leftover(rest.platform(self.vcpu).supply, (*demands,))
        blocking = max(rest.blocking(task), rest.masking(task.vm))
        return MissProblem(own, [*self._others()], supply, blocking, limit - rest.lateness(task))
