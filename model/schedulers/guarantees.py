"""The parts of a guarantee that several schedulers share: deferrable budgets, slots and weights.

A budget's guarantee first rests on the reservations alone, so that it holds whatever the guests do.
Where those do not secure the whole budget, or on request, the stated workloads are used as well: a
rival takes no more than it has work for, and a vCPU that cannot spend its budget is never stopped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

from hyperlag.model.base.units import format_duration
from hyperlag.model.schedulers.base import (
    filled,
)
from hyperlag.model.theory.demand import ONCE, Demand, Load, NoBound, attempt, spread
from hyperlag.model.theory.supply import (
    DEDICATED,
    Best,
    Contended,
    Guarantee,
    Leftover,
    Periodic,
    SlotSupply,
    Supply,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.scenario.placement import ResolvedVcpu


_MOST_PERIODS = 100
"""In the cycle after which all periods end together. Beyond it, each counts as the worst one."""


@dataclass(frozen=True)
class Offer:
    """Guarantees that all hold, and why they fall short of the budget if they do."""

    options: Sequence[Supply]
    shortfall: str | None = None


def short_by(given: int, budget: int) -> str | None:
    if given == budget:
        return None
    return (
        "its rivals can run their budgets back to back, which leaves it "
        f"{format_duration(given)} of its {format_duration(budget)} in some periods"
    )


def accept(
    sharing: Sharing, reserved: Offer, informed: Callable[[], Sequence[Supply]]
) -> Guarantee:
    first = reserved.options[0] if reserved.options else None
    on_request = sharing.workload.assumptions.supply == "workload"
    if isinstance(first, Periodic) and not (reserved.shortfall or on_request):
        return Guarantee(first.describe(), first)
    more = attempt(informed)
    options = [*reserved.options, *([] if isinstance(more, NoBound) else more)]
    options = [o for o in options if not isinstance(attempt(lambda o=o: o.rate), NoBound)]
    if not options:
        raise NoBound(f"no guaranteed supply: {reserved.shortfall}")
    model = "what the budgets and the stated workloads leave it"
    return Guarantee(model, Best(options), (), reserved.shortfall)


def host_work(sharing: Sharing, vcpu: ResolvedVcpu) -> list[Demand]:
    return sharing.host_demands(vcpu, sharing.host.busy(frozenset(vcpu.cores)))


def _workload(sharing: Sharing, vcpu: ResolvedVcpu, window: int) -> int:
    """The longest that it holds a core in a window; the whole window if nothing limits that."""

    def find() -> int:
        demands = [*sharing.held(vcpu), *host_work(sharing, vcpu)]
        return sum(demand.within(window) for demand in demands)

    used = attempt(find)
    return window if isinstance(used, NoBound) else min(used, window)


def never_throttled(sharing: Sharing, vcpu: ResolvedVcpu, between_refills: int) -> bool:
    return _workload(sharing, vcpu, between_refills) < sharing.reservation(vcpu)[0]


class DeadlineServer:
    """A server under EDF. In each of its periods, only budgets due by its end can go first."""

    def __init__(self, sharing: Sharing, vcpu: ResolvedVcpu) -> None:
        self.sharing, self.vcpu = sharing, vcpu
        self.budget, self.period = sharing.reservation(vcpu)
        self.others, self.processors = sharing.preemptors(vcpu), len(vcpu.cores)
        self.rivals = [
            (min(budget + sharing.overrun(other), period), period)
            for other in self.others
            for budget, period in [sharing.reservation(other)]
        ]

    def _losses(self, limits: Sequence[int]) -> list[int]:
        """The time lost in each period, the first being one that ends with all the others'."""
        count = math.lcm(self.period, *(period for _, period in self.rivals)) // self.period
        losses = []
        for index in range(count if count <= _MOST_PERIODS else 1):
            amounts = []
            for (budget, period), limit in zip(self.rivals, limits, strict=True):
                whole, rest = divmod(max(0, self.period - index * self.period % period), period)
                amounts.append(min(limit, whole * budget + min(budget, rest)))
            losses.append(spread(amounts, self.processors))
        return losses

    def offer(self, budget: int, blocking: int = 0, informed: bool = False) -> Offer:
        period, sharing = self.period, self.sharing
        limits = [_workload(sharing, o, period) if informed else period for o in self.others]
        losses = [min(period, lost + blocking) for lost in self._losses(limits)]
        given = min(budget, period - losses[0])
        options: list[Supply] = [Periodic(given, period, given + losses[0])] if given else []
        if given == budget:
            return Offer(options)
        slots = [
            (index * period + lost, index * period + min(period, lost + budget), lost)
            for index, lost in enumerate(losses)
            if lost < period
        ]
        if slots and len(losses) > 1:
            early = tuple(lost for _, _, lost in slots)
            options.append(
                SlotSupply(tuple(slot[:2] for slot in slots), len(losses) * period, early)
            )
        if not blocking:
            left = Leftover(
                DEDICATED, sharing.global_interference(self.vcpu, self.others, self.processors)
            )
            options.append(left if budget == period else Contended(budget, period, left))
        return Offer(options, short_by(given, budget))


def slot_overhead(sharing: Sharing, vcpu: ResolvedVcpu, reload: int = 0) -> int:
    """A slot begins with the switch, behind whatever stage the last one left half done.

    `reload` is what that costs even where the vCPU stays the same.
    """
    dispatch = sharing.host.dispatch(frozenset(vcpu.cores))
    return 2 * dispatch if sharing.topology.neighbours(vcpu) else dispatch + reload


def late_switch(overhead: int) -> tuple[Load, ...]:
    """A vCPU that wakes inside its slot pays for the switch only then."""
    return (Load("switches", ONCE, overhead),) if overhead else ()


def share_by_weight(
    sharing: Sharing,
    vcpu: ResolvedVcpu,
    turn: int,
    cap: Fraction,
    cap_period: int = 0,
    per_vm: bool = False,
) -> Guarantee:
    """One turn in each round, as if every neighbour were busy: an estimate, and no bound.

    With `per_vm`, the vCPUs of a VM share its weight.
    """
    topology, vms = sharing.topology, sharing.system.vms
    scheduler = topology.scheduler(vcpu)
    if not sharing.workload.assumptions.estimate:
        raise NoBound(f"{scheduler.label} shares time by weight and guarantees none of it")
    peers = [
        other for other in topology.vcpus_on(vcpu.cores) if topology.scheduler(other) is scheduler
    ]
    weights = {
        peer: Fraction(filled(vms[peer.vm].weight), vms[peer.vm].vcpus if per_vm else 1)
        for peer in peers
    }
    share = min(Fraction(len(vcpu.cores) * weights[vcpu], sum(weights.values())), Fraction(1))
    period = turn * max(2, len(peers) // len(vcpu.cores))
    if 0 < (limit := cap / vms[vcpu.vm].vcpus) < share:
        share, period = limit, max(period, cap_period)
    budget = max(1, round(share * period))
    urgent = [other for other in sharing.preemptors(vcpu) if other not in weights]
    found = Guarantee(
        "a share by weight", DEDICATED, sharing.global_interference(vcpu, urgent, len(vcpu.cores))
    )
    return found if share == 1 else replace(found, supply=Periodic(budget, period, budget))
