"""Bounds inside a guest: how long until a handler has run, and until a job has completed."""

from collections.abc import Container
from dataclasses import dataclass, replace

from hyperlag.model.analysis import classes
from hyperlag.model.analysis.assumptions import Stage
from hyperlag.model.analysis.cores import merged
from hyperlag.model.analysis.crowded import CrowdedVcpu
from hyperlag.model.analysis.sharing import Sharing
from hyperlag.model.analysis.topology import InterruptSource, is_woken_from_afar
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.system import thread_name
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.crowds import MANY, bundled
from hyperlag.model.theory.demand import (
    ONCE,
    Demand,
    Load,
    NoBound,
    attempt,
)
from hyperlag.model.theory.response import (
    Bound,
    Peer,
    ResponseProblem,
    backlog_bound,
    least_of,
    response_bound,
)
from hyperlag.model.theory.supply import Guarantee, Supply

_NO_DEADLINE = 2**70


@dataclass(frozen=True)
class VirtualProcessor:
    """A vCPU as its guest sees it."""

    guarantee: Guarantee
    host: tuple[Demand, ...]
    """What comes before anything of the guest's."""
    whole_path: bool
    """Whether an interrupt's way through the host lies before the window, rather than in it."""

    @property
    def supply(self) -> Supply:
        return self.guarantee.supply


class Guests:
    """One round's bounds."""

    def __init__(self, sharing: Sharing, effort: int) -> None:
        self.sharing, self.host, self.topology = sharing, sharing.host, sharing.topology
        self.workload, self.system = sharing.workload, sharing.system
        self.feedback = sharing.feedback
        self.effort = effort
        self.once = self.workload.once

    def platform(self, vcpu: ResolvedVcpu) -> VirtualProcessor:
        def find() -> VirtualProcessor:
            given = self.sharing.guarantee(vcpu)
            whole_path = not self.topology.is_pinned(vcpu)
            late = self.host.busy(frozenset(vcpu.cores)) if whole_path else 0
            host = (*given.rivals, *self.sharing.host_demands(vcpu, late))
            return VirtualProcessor(given, host, whole_path)

        return self.once("platform", vcpu, find)

    def before_tasks(self, vcpu: ResolvedVcpu) -> tuple[Demand, ...]:
        def find() -> tuple[Demand, ...]:
            platform = self.platform(vcpu)
            stage: Stage | None = "delay" if platform.whole_path else None
            return *platform.host, *bundled(self.sharing.handlers(vcpu, stage))

        return self.once("before tasks", vcpu, find)

    def source_count(self, vm: str) -> int:
        """How many tasks and interrupts can meet on its cores."""

        def count() -> int:
            vms = {vcpu.vm for vcpu in self.topology.vcpus_on(cores)}
            lines = sum(source.task is None for source in self.topology.landing_on(cores))
            return lines + sum(len(self.workload.by_vm[name]) for name in vms)

        cores = self.topology.cores[vm]
        return self.once("source_count", cores, count)

    def queued(self, source: InterruptSource) -> int:
        """From falling due to the end of its first stay in the host."""
        return self.workload.wire(source) + self.host.busy(source.lands)

    def delay(self, source: InterruptSource) -> int:
        """From falling due to reaching its vCPU."""
        if source.line and source.sender:
            return self.feedback("response", source.sender.name) + self.host.busy(source.lands)
        if not (source.line and self.topology.is_threaded(source)):
            return self.queued(source)
        thread = self.feedback("response", thread_name(source.line.name))
        return self.queued(source) + thread + self.host.busy(source.lands)

    def masking(self, vm: str) -> int:
        tasks = self.topology.holders_of[vm]
        return self.workload.longest_section(tasks, lambda s: s.kind == "interrupts_off")

    def handled(self, source: InterruptSource) -> Bound:
        """From falling due to the end of its handler and wake-up, which count as own work."""
        bounds = (self._handled_on(source, vcpu) for vcpu in source.targets)
        return self.once("handled", source.name, lambda: max(bounds, key=lambda b: b.total))

    def _handled_on(self, source: InterruptSource, vcpu: ResolvedVcpu) -> Bound:
        platform = self.platform(vcpu)
        late = self.sharing.lateness(source, platform.whole_path)
        cost = self.workload.handling(source)
        above = list(self.before_tasks(vcpu))
        blocking = self.masking(vcpu.vm)
        if cost:
            own = Load("guest_kernel", self.workload.due_times(source), cost)
            own = own.delayed(late)
            above.append(replace(own, cost=-cost))  # it is among the handlers too
            bound = response_bound(
                ResponseProblem(own, platform.supply, (*above,), (), blocking), self.effort
            )
        else:  # it needs its vCPU for an instant
            above.append(Load("blocking", ONCE, blocking))
            bound = backlog_bound(1, 1, platform.supply, above).plus({"own_work": -1})
        return bound.plus({"delivery": late})

    def by_deadline(self, vm: str) -> bool:
        """Whether the guest orders its jobs by deadline, rather than by priority."""
        return self.system.guest_scheduler(vm).orders_tasks_by == "deadline"

    def lead(self, task: ResolvedTask, other: ResolvedTask) -> int:
        """Under EDF: how much later than a job of `task` one of `other` can fall due, and win."""
        return self.due(task) - self.due(other)

    @staticmethod
    def due(task: ResolvedTask) -> int:
        return task.deadline or _NO_DEADLINE

    def beside(self, task: ResolvedTask) -> list[ResolvedTask]:
        """The other tasks that may run on one of its vCPUs."""
        return [o for o in _sharing_vcpus(task, self.workload.by_vm[task.vm]) if o is not task]

    def is_partitioned(self, task: ResolvedTask) -> bool:
        """Whether it has one vCPU, which no task that can go first ever leaves."""
        one = len(self.system.vcpus_of(task)) == 1
        if not (one and task.vcpus):
            return one
        key = task.vm, task.vcpus
        roaming = self.once(
            "roaming", key, lambda: [o for o in self.beside(task) if o.vcpus != key[1]]
        )
        return not roaming or all(other.vcpus == task.vcpus for other in self.split(task)[0])

    def split(self, task: ResolvedTask) -> tuple[list[ResolvedTask], list[ResolvedTask]]:
        """The other tasks whose jobs can go first, and those that can only block."""
        others = self.beside(task)
        if self.by_deadline(task.vm):
            return [other for other in others if other.release != "busy"], []
        rivals = [other for other in others if other.priority >= task.priority]
        return rivals, [other for other in others if other.priority < task.priority]

    def lateness(self, task: ResolvedTask) -> int:
        """From a job falling due to where the window of its one vCPU takes over."""

        def find() -> int:
            vcpu = self.system.vcpus_of(task)[0]
            late = self.sharing.release_lateness(task.name, self.platform(vcpu).whole_path)
            if is_woken_from_afar(self.system, task) or self._awaits_period(task):
                late = self.ready(task) + self.host.busy(frozenset(vcpu.cores))  # with the IPI
            return late

        return self.once("lateness", task.name, find)

    def blocking(self, task: ResolvedTask, absent: Container[str] = ()) -> int:
        """The longest section of a less urgent job that a job of `task` can find under way."""
        tasks = _sharing_vcpus(task, self.topology.holders_of[task.vm])
        holders = [other for other in tasks if other.name not in absent]
        if not holders:
            return 0
        if self.by_deadline(task.vm):
            late = self.lateness(task)
            later = [o for o in holders if o is not task and self.lead(task, o) < late]
            return self.workload.longest_section(later, lambda section: True)
        locks = {s.lock for o in tasks if o.priority >= task.priority for s in o.given.sections}
        lower = [
            o for o in holders if o.priority < task.priority or (o.reservation and o is not task)
        ]
        return self.workload.longest_section(lower, lambda s: s.lock is None or s.lock in locks)

    def load(self, task: ResolvedTask) -> Load:
        return self.once(
            "load", task.name, lambda: self.workload.rival_load(task, self.lateness(task))
        )

    def problem(
        self, task: ResolvedTask, vcpu: ResolvedVcpu, in_order: bool = False
    ) -> ResponseProblem:
        """`in_order` relies on equal priorities being served as they arrive."""
        own = replace(self.load(task), cost=self.workload.cost(task))
        rivals, above = self.split(task)[0], [*self.before_tasks(vcpu)]
        if self.by_deadline(task.vm):
            peers = [Peer(self.load(o), self.lead(task, o) + self.lateness(o)) for o in rivals]
        elif task.scheduling_class:
            peers = []
            for other in rivals:
                if classes.is_throttled(self, other):
                    above += classes.server_loads(self, other)
                elif task.reservation and other.reservation:
                    lead = task.reservation.deadline - other.reservation.deadline
                    lead += classes.period_lag(self, task) + self.lateness(other)
                    peers.append(Peer(self.load(other), lead))
                else:
                    above.append(self.load(other))
        else:
            equals = [other for other in rivals if in_order and other.priority == task.priority]
            if in_order and (crowd := self._crowd(vcpu)):
                above += crowd.more_urgent(task)
            else:
                above += [
                    self.load(o) for o in rivals if not in_order or o.priority > task.priority
                ]
            peers = [Peer(self.load(other), self.released(task)) for other in equals]
        supply = self.platform(vcpu).supply
        return ResponseProblem(own, supply, (*above,), (*peers,), self.blocking(task))

    def released(self, task: ResolvedTask) -> int:
        """From falling due to the guest's scheduler hearing of it."""
        sources = self.topology.releasing(task.name)
        return max((self.feedback("handled", source.name) for source in sources), default=0)

    def _awaits_period(self, task: ResolvedTask) -> bool:
        """A budget that is due before its period ends is not renewed for an early job."""
        early = task.reservation and task.reservation.deadline < task.reservation.period
        return bool(early and classes.period_lag(self, task))

    def ready(self, task: ResolvedTask) -> int:
        """From falling due to the guest's scheduler letting it run."""
        return classes.period_lag(self, task) if self._awaits_period(task) else self.released(task)

    def _crowd(self, vcpu: ResolvedVcpu) -> CrowdedVcpu | None:
        def find() -> CrowdedVcpu | None:
            tasks = self.topology.tasks_on(vcpu)
            plain = len(tasks) > MANY and not any(task.reservation for task in tasks)
            return CrowdedVcpu(self, vcpu) if plain else None

        return self.once("crowd", vcpu, find)

    def uniprocessor_bound(self, task: ResolvedTask, vcpu: ResolvedVcpu) -> Bound:
        late = self.lateness(task)
        if crowd := self._crowd(vcpu):
            found, equals = [attempt(crowd.bound, task)], crowd.levels[task.priority] > 1
        else:
            found = [attempt(lambda: response_bound(self.problem(task, vcpu), self.effort))]
            equals = any(other.priority == task.priority for other in self.split(task)[0])
        if equals and not (self.by_deadline(task.vm) or task.scheduling_class):
            found.append(attempt(self._in_order, task, vcpu, late))
        if pending := self.workload.most_pending(task):
            found.append(attempt(self._with_backlog, task, vcpu, pending))
        return least_of(found).plus({"delivery": late})

    def _in_order(self, task: ResolvedTask, vcpu: ResolvedVcpu, late: int) -> Bound:
        bound = response_bound(self.problem(task, vcpu, in_order=True), self.effort)
        if late + bound.total > self.workload.arrivals(task).distance(1):
            raise NoBound("a job that waits for the one before it loses its place among equals")
        return bound

    def _with_backlog(self, task: ResolvedTask, vcpu: ResolvedVcpu, pending: int) -> Bound:
        """Holds in overload too, as only so many of its jobs can ever be waiting."""
        absent = self.workload.never_beside(task)
        above = [*self.before_tasks(vcpu)]
        if crowd := self._crowd(vcpu):
            above += crowd.rivals(task, running=True)
        else:
            rivals = [other for other in self.split(task)[0] if other.name not in absent]
            servers = [other for other in rivals if classes.is_throttled(self, other)]
            above += merged(self.workload.running_load(o) for o in rivals if o not in servers)
            above += [load for other in servers for load in classes.server_loads(self, other)]
        # Handlers may be left over from a section of its own, or of an earlier task of its loop.
        blocking = max(self.blocking(task, absent), self.masking(task.vm))
        above.append(Load("blocking", ONCE, blocking))
        return backlog_bound(self.workload.cost(task), pending, self.platform(vcpu).supply, above)


def _sharing_vcpus(task: ResolvedTask, tasks: list[ResolvedTask]) -> list[ResolvedTask]:
    if task.vcpus is None:
        return tasks
    own = set(task.vcpus)
    return [other for other in tasks if other.vcpus is None or own.intersection(other.vcpus)]
