"""A sufficient test for a guest with several vCPUs, which schedules its tasks globally.

The guest assigns a job to a vCPU without knowing whether that holds a core. So each job counts
with the longest time that it can spend assigned, and waits only while every vCPU has a rival.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hyperlag.model.analysis.demand import ONCE, AtMost, Demand, Load, NoBound, attempt, divide_up
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.response import (
    Bound,
    Contest,
    backlog_bound,
    crowd,
    least_of,
    response_bound,
)
from hyperlag.model.analysis.sources import cores_of
from hyperlag.model.analysis.supply import DEDICATED, Leftover
from hyperlag.model.scenario.workload import Task


class _Lanes:
    """What the VM's vCPUs leave for tasks."""

    def __init__(self, guests: Guests, vm: str) -> None:
        vcpus, masking = guests.system.vcpus[vm], Load("blocking", ONCE, guests.masking(vm))
        self.each = [
            Leftover(guests.platform(vcpu).supply, (*guests.before_tasks(vcpu), masking))
            for vcpu in vcpus
        ]
        self.ipi = guests.host.busy(cores_of(vcpus))
        self.rate = min(lane.rate for lane in self.each)
        self.lag = self.ipi + max(lane.lag for lane in self.each)

    def in_one_go(self, work: int) -> int:
        return self.ipi + max(lane.time_for(work) for lane in self.each)

    def in_pieces(self, work: int) -> int:
        """The first piece's lag is included; each further piece adds one."""
        return divide_up(self.lag + work / self.rate)


class _Job:
    def __init__(self, guests: Guests, task: Task) -> None:
        self.guests, self.workload, self.task = guests, guests.workload, task
        self.lanes = guests.once("lanes", task.vm, lambda: _Lanes(guests, task.vm))
        self.late, self.cost = guests.released(task), self.workload.cost(task)
        absent = self.workload.never_beside(task)
        rivals, lower = guests.split(task)
        self.rivals = [other for other in rivals if other.name not in absent]
        self.blockers = [o for o in lower if o.given.sections and o.name not in absent]

    def bound(self) -> Bound:
        task, workload = self.task, self.workload
        if len(self.rivals) + len(self.blockers) < len(self.lanes.each):  # never displaced
            return self._queue(self.lanes.in_one_go(self.cost), [])
        loads = [attempt(self._occupancy, other, True) for other in self.rivals]
        if self.guests.system.vms[task.vm].scheduler == "edf":
            first = attempt(self._against, list(map(self._due_sooner, self.rivals, loads)))
            alone = workload.most_pending(task) == 1
            if isinstance(first, Bound) and (
                alone or first.total <= workload.arrivals(task).distance(1)
            ):
                return first
        sections = [attempt(self._occupancy, other, False) for other in self.blockers]
        return self._against([*loads, *sections])

    def _occupancy(self, other: Task, whole: bool) -> Load:
        """For how long its jobs, or only their sections, can be assigned a vCPU."""
        sections = sum(section.length for section in other.given.sections)
        work = self.workload.cost(other) if whole else sections
        due = self.workload.arrivals(other).delayed(self.guests.feedback("response", other.name))
        return Load("other_tasks", due, self.lanes.in_pieces(work))

    def _due_sooner(self, other: Task, load: Load | NoBound) -> Demand | NoBound:
        """Only the jobs of `other` whose deadlines come before that of one job of ours."""
        if isinstance(load, NoBound) or other.given.sections:
            return load
        response = self.guests.feedback("response", other.name)
        reach = self.guests.lead(self.task, other) + 1 + response
        return AtMost(load, Fraction(self.workload.arrivals(other).count(reach) * load.cost))

    def _resumptions(self) -> list[Load]:
        """Whichever job a rival displaces starts anew on some vCPU."""
        cost = self.lanes.in_pieces(self.workload.switch(self.task.vm))
        return [
            Load("switches", ONCE, cost)
            if other.release == "busy"
            else replace(self._occupancy(other, False), cause="switches", cost=cost)
            for other in self.rivals
            if cost
        ]

    def _against(self, rivals: Sequence[Demand | NoBound]) -> Bound:
        groups = [rival if isinstance(rival, NoBound) else [rival] for rival in rivals]
        waiting = crowd("other_tasks", groups, len(self.lanes.each))
        return self._queue(self.lanes.in_pieces(self.cost), [*self._resumptions(), waiting])

    def _queue(self, assigned: int, above: Sequence[Demand]) -> Bound:
        def in_busy_window() -> Bound:
            own = Load("own_work", self.workload.arrivals(self.task).delayed(self.late), assigned)
            return response_bound(Contest(own, DEDICATED, (*above,)), self.guests.effort)

        found = [attempt(in_busy_window)]
        if pending := self.workload.most_pending(self.task):
            found.append(attempt(backlog_bound, assigned, pending, DEDICATED, above))
        slowed = assigned - self.cost
        return least_of(found).plus(
            {"delivery": self.late, "own_work": -slowed, "assigned": slowed}
        )


def on_several(guests: Guests, task: Task) -> Bound:
    return _Job(guests, task).bound()
