"""Fixed priorities, on the host with an optional deferrable budget, and in guests."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING, Literal

from hyperlag.model.schedulers.base import (
    Candidate,
    Scheduler,
    filled,
)
from hyperlag.model.schedulers.guarantees import (
    Offer,
    accept,
    host_work,
    never_throttled,
    short_by,
)
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import (
    DEDICATED,
    Contended,
    Guarantee,
    Leftover,
    Periodic,
    Supply,
    supplied,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedVcpu
    from hyperlag.model.studies.tuning.candidates import Planner


class FixedPriorityScheduler(Scheduler):
    name = "fp"
    vm_keys = ("priority", "budget", "period")
    in_guests = True
    orders_tasks_by = "priority"
    takes_budget = True

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"priority": 0}

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.ranked import FixedPriority

        return FixedPriority()

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return ()

    def rank(self, vm: Vm) -> tuple[int, int]:
        return 0, filled(vm.priority)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        others = sharing.preemptors(vcpu)
        rivals = sharing.global_interference(vcpu, others, len(vcpu.cores))
        if not sharing.topology.is_server(vcpu):
            model = "what more urgent vCPUs leave of a core" if rivals else "a whole core"
            return Guarantee(model, DEDICATED, rivals)
        budget, period = sharing.reservation(vcpu)
        if rivals and not all(map(sharing.topology.is_server, others)):
            # Without a budget to cap it, a rival also holds the core through the host's work.
            rivals += (*host_work(sharing, vcpu),)
        left = Leftover(DEDICATED, rivals)
        within = left.time_for(budget)
        given = budget if within <= period else supplied(left, period)
        options: list[Supply] = [Periodic(given, period, min(within, period))] if given else []
        reserved = Offer([*options, Contended(budget, period, left)], short_by(given, budget))
        return accept(sharing, reserved, lambda _: [left] * never_throttled(sharing, vcpu, period))

    def candidates(self, planner: Planner) -> Iterable[Candidate]:
        floor = max((filled(planner.system.vms[name].priority) for name in planner.rest), default=0)
        rankings = [planner.ranked(order, floor + len(order)) for order in planner.orders()]
        return (a | b for a, b in product([Candidate(), *rankings], planner.own_budgets()))

    def linux_class(self, vm: Vm) -> Literal["fifo"]:
        return "fifo"
