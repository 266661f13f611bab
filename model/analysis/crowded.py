"""The tasks of a vCPU that has many. What their searches have in common is found once."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.crowds import LoadTable
from hyperlag.model.theory.demand import Demand, attempt, need
from hyperlag.model.theory.response import Bound, DeadlineSweep, ResponseProblem, response_bound

if TYPE_CHECKING:
    from hyperlag.model.analysis.guests import Guests


class CrowdedVcpu:
    def __init__(self, guests: Guests, vcpu: ResolvedVcpu) -> None:
        self.guests, self.vcpu = guests, vcpu
        self.tasks = guests.topology.tasks_on(vcpu)
        self.by_deadline = guests.by_deadline(vcpu.vm)
        if self.by_deadline:
            self.tasks = [task for task in self.tasks if task.release != "busy"]
        self._rows = {task.name: row for row, task in enumerate(self.tasks)}
        self._priorities = np.array([task.priority * (not self.by_deadline) for task in self.tasks])
        self.levels = Counter(task.priority for task in self.tasks)

    @cached_property
    def _released(self) -> LoadTable:
        return LoadTable([attempt(self.guests.load, task) for task in self.tasks])

    @cached_property
    def _running(self) -> LoadTable:
        return LoadTable([attempt(self.guests.workload.running_load, t) for t in self.tasks])

    def rivals(self, task: ResolvedTask, running: bool = False) -> list[Demand]:
        """The other tasks' jobs as they are released or, with `running`, in any window."""
        chosen = self._priorities >= self._priorities[self._rows[task.name]]
        absent = self.guests.workload.never_beside(task) if running else [task.name]
        chosen[[self._rows[name] for name in absent if name in self._rows]] = False
        return (self._running if running else self._released).select(chosen)

    def more_urgent(self, task: ResolvedTask) -> list[Demand]:
        return self._released.select(self._priorities > task.priority)

    def bound(self, task: ResolvedTask) -> Bound:
        guests, vcpu = self.guests, self.vcpu
        own = replace(guests.load(task), cost=guests.workload.cost(task))
        supply, above = guests.platform(vcpu).supply, guests.before_tasks(vcpu)
        blocking = guests.blocking(task)
        if not self.by_deadline:
            problem = ResponseProblem(own, supply, (*above, *self.rivals(task)), (), blocking)
            return response_bound(problem, guests.effort)

        def sweep() -> DeadlineSweep:
            loads = [need(load) for load in self._released.loads]
            dues = [guests.due(each) - guests.lateness(each) for each in self.tasks]
            return DeadlineSweep(loads, dues, supply, above, blocking)

        return guests.once("sweep", (vcpu, blocking), sweep).bound(own.cost, guests.due(task))
