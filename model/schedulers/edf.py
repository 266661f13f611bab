"""Earliest deadline first: over deferrable budgets on the host, and over jobs in guests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from hyperlag.model.schedulers.base import (
    Candidate,
    Scheduler,
)
from hyperlag.model.schedulers.guarantees import (
    DeadlineServer,
    accept,
    due_sooner,
    never_throttled,
)
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import (
    Guarantee,
    Supply,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.placement import ResolvedVcpu
    from hyperlag.model.studies.tuning.candidates import Planner


class EdfScheduler(Scheduler):
    name = "edf"
    vm_keys = ("budget", "period")
    in_guests = True
    orders_tasks_by = "deadline"
    takes_budget = needs_budget = True

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.ranked import EarliestDeadline

        return EarliestDeadline()

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return ()

    def displacers(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Sequence[ResolvedVcpu]:
        return due_sooner(sharing, vcpu)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        server = DeadlineServer(sharing, vcpu)

        def informed(rivals: bool) -> Sequence[Supply]:
            if never_throttled(sharing, vcpu, server.period):
                return server.offer(server.period, informed=rivals).options
            return server.offer(server.budget, informed=True).options if rivals else ()

        return accept(sharing, server.offer(server.budget), informed)

    def candidates(self, planner: Planner) -> Iterable[Candidate]:
        return planner.budgets_for_all()
