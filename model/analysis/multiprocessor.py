"""A sufficient test for a guest with several vCPUs, which schedules its tasks globally.

The guest assigns a job to a vCPU without knowing whether that holds a core. So each job counts
with the longest time that it can spend assigned, and waits only while every vCPU of its affinity
has a rival. A fair task waits in the queue of one vCPU, even if another is idle.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hyperlag.model.analysis import classes
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.topology import cores_of
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.crowds import Rival, global_interference
from hyperlag.model.theory.demand import (
    ONCE,
    AtMost,
    Demand,
    Load,
    NoBound,
    attempt,
    divide_up,
    total,
)
from hyperlag.model.theory.response import (
    Bound,
    ResponseProblem,
    backlog_bound,
    least_of,
    response_bound,
)
from hyperlag.model.theory.supply import DEDICATED, Leftover


class _VcpuSupplies:
    """What each of the VM's vCPUs leaves for tasks."""

    overheads: tuple[Demand, ...] = ()

    def __init__(self, guests: Guests, vm: str) -> None:
        vcpus, masking = guests.system.vcpus[vm], Load("blocking", ONCE, guests.masking(vm))
        self.each = [
            Leftover(guests.platform(vcpu).supply, (*guests.before_tasks(vcpu), masking))
            for vcpu in vcpus
        ]
        self.ipi = guests.host.busy(cores_of(vcpus))
        self.rate = min(supply.rate for supply in self.each)
        self.lag = self.ipi + max(supply.lag for supply in self.each)

    def in_one_go(self, work: int) -> int:
        return self.ipi + max(supply.time_for(work) for supply in self.each)

    def in_pieces(self, work: int) -> int:
        """The first piece's lag is included; each further piece adds one."""
        return divide_up(self.lag + work / self.rate)


class _OwnCores:
    """vCPUs that never lose their cores. An interrupt stops only one of them, so it is enough to
    count each once in the whole window, rather than in every piece of every job."""

    def __init__(self, guests: Guests, vm: str) -> None:
        vcpus, host = guests.system.vcpus[vm], guests.host
        cores = cores_of(vcpus)
        late = host.busy(cores)
        self.overheads: tuple[Demand, ...] = (
            *(load.delayed(late) for load in host.loads(cores)),
            *host.stalls(cores, late),
            *guests.sharing.handling(guests.topology.bound_for(cores), "handled"),
        )

    def in_one_go(self, work: int) -> int:
        return work

    in_pieces = in_one_go


class _MigratingJob:
    def __init__(
        self, guests: Guests, task: ResolvedTask, view: type[_VcpuSupplies | _OwnCores]
    ) -> None:
        self.guests, self.workload, self.task = guests, guests.workload, task
        self.supplies = guests.once(view.__name__, task.vm, lambda: view(guests, task.vm))
        self.own = guests.system.vcpus_of(task)
        self.vcpus = 1 if task.scheduling_class == "fair" else len(self.own)
        self.late, self.cost = guests.ready(task), self.workload.cost(task)
        absent = self.workload.never_beside(task)
        rivals, lower = guests.split(task)
        self.rivals = [other for other in rivals if other.name not in absent]
        self.blockers = [o for o in lower if o.given.sections and o.name not in absent]
        # With affinities, a task that never meets ours can push a rival onto its vCPU.
        tasks, linked = self.workload.by_vm[task.vm], guests.topology.linked[self.own[0]]
        self.pinned = any(other.vcpus for other in tasks)
        self.displacers = self.rivals
        if self.pinned and self.rivals:
            self.displacers = [
                other
                for other in tasks
                if other.name not in absent and guests.system.vcpus_of(other)[0] in linked
                if guests.by_deadline(task.vm) or other.priority >= task.priority
            ]

    def bound(self) -> Bound:
        task, workload = self.task, self.workload
        # A rival with an affinity or a class may take its vCPU even while another is idle.
        displaced = self.rivals and (self.pinned or task.scheduling_class)
        if len(self.rivals) + len(self.blockers) < self.vcpus and not displaced:
            found = [attempt(self._queue, self.supplies.in_one_go(self.cost), [])]
            unrivalled = not (self.rivals or self.blockers or self.pinned or task.scheduling_class)
            if unrivalled and isinstance(self.supplies, _VcpuSupplies):
                found.append(attempt(self._on_one_vcpu, self.supplies))
            return least_of(found)
        servers = [other for other in self.rivals if classes.is_throttled(self.guests, other)]
        loads = [attempt(self._occupancy, o, True) for o in self.rivals if o not in servers]
        if self.guests.by_deadline(task.vm):
            first = attempt(self._against, list(map(self._due_sooner, self.rivals, loads)))
            alone = workload.most_pending(task) == 1
            if isinstance(first, Bound) and (
                alone or first.total <= workload.arrivals(task).distance(1)
            ):
                return first
        sections = [attempt(self._occupancy, other, False) for other in self.blockers]
        budgets = [classes.server_loads(self.guests, other) for other in servers]
        return self._against([*loads, *sections], budgets)

    def _on_one_vcpu(self, supplies: _VcpuSupplies) -> Bound:
        """The most urgent task keeps its vCPU while it has jobs, so they share one blackout."""
        late = self.late + supplies.ipi
        own = Load("own_work", self.workload.arrivals(self.task).delayed(late), self.cost)
        problems = (ResponseProblem(own, left.base, left.demands) for left in supplies.each)
        bounds = (response_bound(problem, self.guests.effort) for problem in problems)
        return max(bounds, key=lambda bound: bound.total).plus({"delivery": late})

    def _occupancy(self, other: ResolvedTask, whole: bool) -> Load:
        """For how long its jobs, or only their sections, can be assigned a vCPU."""
        sections = self.workload.slowed(other, sum(each.length for each in other.given.sections))
        work = self.workload.cost(other) if whole else sections
        cost, response = self.supplies.in_pieces(work), self.guests.feedback("response", other.name)
        # A job that reaches into the window with all its work cannot have begun any later.
        reach = max(0, response - cost * whole)
        return Load("other_tasks", self.workload.arrivals(other).delayed(reach), cost)

    def _due_sooner(self, other: ResolvedTask, load: Load | NoBound) -> Demand | NoBound:
        """Only the jobs of `other` whose deadlines come before that of one job of ours."""
        if isinstance(load, NoBound) or other.given.sections:
            return load
        response = self.guests.feedback("response", other.name)
        reach = self.guests.lead(self.task, other) + 1 + response
        return AtMost(load, Fraction(self.workload.arrivals(other).count(reach) * load.cost))

    def _resumptions(self) -> list[Load]:
        """Whichever job a rival displaces starts anew on some vCPU."""
        cost = self.supplies.in_pieces(self.workload.switch(self.task.vm))
        sliced = any(
            t.scheduling_class not in (None, "fifo") for t in (self.task, *self.displacers)
        )
        sources = self.guests.topology.sources_of(self.own[0]) if sliced and cost else ()
        return [Load("switches", source.timer, cost) for source in sources if source.timer] + [
            Load("switches", ONCE, cost)
            if other.release == "busy"
            else replace(self._occupancy(other, False), cause="switches", cost=cost)
            for other in self.displacers
            if cost
        ]

    def _against(
        self, rivals: Sequence[Demand | NoBound], budgets: Sequence[Sequence[Demand]] = ()
    ) -> Bound:
        groups = [rival if isinstance(rival, NoBound) else Rival([rival]) for rival in rivals]
        waiting = global_interference("other_tasks", [*groups, *map(Rival, budgets)], self.vcpus)
        return self._queue(self.supplies.in_pieces(self.cost), [*self._resumptions(), waiting])

    def _queue(self, assigned: int, above: Sequence[Demand]) -> Bound:
        above = [*above, *self.supplies.overheads]

        def in_busy_window() -> Bound:
            own = Load("own_work", self.workload.arrivals(self.task).delayed(self.late), assigned)
            return response_bound(ResponseProblem(own, DEDICATED, (*above,)), self.guests.effort)

        found = [attempt(in_busy_window)]
        if pending := self.workload.most_pending(self.task):
            found.append(attempt(backlog_bound, assigned, pending, DEDICATED, above))
        slowed = assigned - self.cost
        return least_of(found).plus(
            {"delivery": self.late, "own_work": -slowed, "assigned": slowed}
        )


def _is_light(guests: Guests, vm: str) -> bool:
    """The density test of global EDF (Goossens, Funk and Baruah): then no job is late."""
    workload, guest = guests.workload, guests.system.vms[vm]
    tasks = [task for task in workload.by_vm[vm] if task.release != "busy"]
    if not guests.by_deadline(vm) or any(
        task.given.sections or task.vcpus or not task.deadline for task in tasks
    ):
        return False
    supplies, densities = _VcpuSupplies(guests, vm), []
    for task in tasks:
        arrivals = workload.arrivals(task)
        assert task.deadline is not None
        room = min(task.deadline, arrivals.distance(1)) - guests.released(task)
        if room <= 0 or arrivals.burst > 1:
            return False
        assigned = supplies.in_pieces(workload.cost(task)) + supplies.in_pieces(workload.switch(vm))
        densities.append(Fraction(assigned, room))
    return total(densities) <= guest.vcpus - (guest.vcpus - 1) * max(densities)


def multiprocessor_bound(guests: Guests, task: ResolvedTask) -> Bound:
    own_cores = guests.topology.is_static(cores_of(guests.system.vcpus[task.vm]))
    found = [
        attempt(
            lambda: _MigratingJob(guests, task, _OwnCores if own_cores else _VcpuSupplies).bound()
        )
    ]
    light = guests.once("density", task.vm, lambda: attempt(_is_light, guests, task.vm) is True)
    if light and task.deadline:
        cost = guests.workload.cost(task)
        found.append(Bound({"own_work": cost, "density": task.deadline - cost}))
    return least_of(found)
