"""The parts of a guarantee that several schedulers share: deferrable budgets, slots and weights.

A budget's guarantee first rests on the reservations and on the vCPU's own work, so that it holds
whatever the other guests do: a vCPU that cannot spend its budget is never stopped. Where those do
not secure the whole budget, or on request, a rival also takes no more than it has work for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

from hyperlag.model.base.units import format_duration
from hyperlag.model.schedulers.base import (
    filled,
)
from hyperlag.model.theory.demand import ONCE, Demand, Load, NoBound, attempt, spread, total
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
    sharing: Sharing, reserved: Offer, informed: Callable[[bool], Sequence[Supply]]
) -> Guarantee:
    """`informed` gives what its own workload adds and, if told to, what its rivals' add."""
    first = reserved.options[0] if reserved.options else None
    on_request = sharing.workload.assumptions.supply == "workload"
    admitted = isinstance(first, Periodic) and not (reserved.shortfall or on_request)
    more = attempt(informed, not admitted)
    options = [
        *reserved.options[: 1 if admitted else None],
        *([] if isinstance(more, NoBound) else more),
    ]
    options = [o for o in options if not isinstance(attempt(lambda o=o: o.rate), NoBound)]
    if admitted and isinstance(first, Periodic):
        return Guarantee(first.describe(), Best(options) if options[1:] else first, reserved=first)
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
        if cost := sharing.switch_cost(vcpu):  # a busy window has one wake-up, and this has many
            demands += [Load("switches", each, cost) for each in sharing.host.wakeups(vcpu)]
        return sum(demand.within(window) for demand in demands)

    def least() -> int:
        found = attempt(find), attempt(sharing.awake, vcpu, window), window
        return min(each for each in found if isinstance(each, int))

    return sharing.workload.once("workload", (vcpu.vm, vcpu.index, window), least)


def never_throttled(sharing: Sharing, vcpu: ResolvedVcpu, between_refills: int) -> bool:
    budget, workload = sharing.reservation(vcpu)[0], sharing.workload

    def least() -> int:
        """Without reading its tasks' bounds, which would cost further rounds."""
        tasks = sharing.topology.tasks_on(vcpu)
        return sum(workload.arrivals(t).covered(workload.cost(t), between_refills) for t in tasks)

    hopeful = isinstance(found := attempt(least), int) and found < budget
    return hopeful and _workload(sharing, vcpu, between_refills) < budget


def due_sooner(sharing: Sharing, vcpu: ResolvedVcpu) -> Sequence[ResolvedVcpu]:
    """Under EDF on one core, a rival whose periods all end with one of ours never displaces us."""
    others, period = sharing.preemptors(vcpu), sharing.reservation(vcpu)[1]
    if len(vcpu.cores) > 1 or any(other.cores != vcpu.cores for other in others):
        return others
    return [other for other in others if sharing.reservation(other)[1] % period]


class DeadlineServer:
    """A server under EDF. In each of its periods, only budgets due by its end can go first."""

    def __init__(self, sharing: Sharing, vcpu: ResolvedVcpu) -> None:
        self.sharing, self.vcpu = sharing, vcpu
        self.budget, self.period = sharing.reservation(vcpu)
        self.others, self.processors = sharing.preemptors(vcpu), len(vcpu.cores)

    @cached_property
    def rivals(self) -> list[tuple[int, int]]:
        return [self._reservation(other) for other in self.others]

    def _reservation(self, vcpu: ResolvedVcpu) -> tuple[int, int]:
        budget, period = self.sharing.reservation(vcpu)
        return min(budget + self.sharing.overrun(vcpu), period), period

    def _due(self, vcpus: Sequence[ResolvedVcpu], informed: bool) -> list[list[int]]:
        """What each can run first in each period, from one that ends with all the others' on."""
        length, servers = self.period, [self._reservation(vcpu) for vcpu in vcpus]
        limits = [_workload(self.sharing, vcpu, length) if informed else length for vcpu in vcpus]
        count = math.lcm(*(period for _, period in servers)) // length
        return [
            [
                min(limit, whole * budget + min(budget, rest))
                for (budget, period), limit in zip(servers, limits, strict=True)
                for whole, rest in [divmod(max(0, length - index * length % period), period)]
            ]
            for index in range(count if count <= _MOST_PERIODS else 1)
        ]

    def _losses(self, informed: bool) -> list[int]:
        """The time lost in each period. All servers with its cores and period share the table."""
        if not self.others:
            return [0]
        vcpus = self.sharing.topology.vcpus_on(self.vcpu.cores)
        own = next(index for index, vcpu in enumerate(vcpus) if vcpu is self.vcpu)
        key = self.vcpu.cores, self.period, informed
        table = self.sharing.workload.once("due", key, lambda: self._due(vcpus, informed))
        return [spread(row[:own] + row[own + 1 :], self.processors) for row in table]

    def offer(self, budget: int, blocking: int = 0, informed: bool = False) -> Offer:
        period, sharing = self.period, self.sharing
        losses = [min(period, lost + blocking) for lost in self._losses(informed)]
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

    def weight(peer: ResolvedVcpu) -> Fraction:
        return Fraction(filled(vms[peer.vm].weight), vms[peer.vm].vcpus if per_vm else 1)

    def among_peers() -> tuple[int, Fraction]:
        peers = [o for o in topology.vcpus_on(vcpu.cores) if topology.scheduler(o) is scheduler]
        return len(peers), total(map(weight, peers))

    count, weights = sharing.workload.once("weights", (vcpu.cores, id(scheduler)), among_peers)
    share = min(len(vcpu.cores) * weight(vcpu) / weights, Fraction(1))
    period = turn * max(2, count // len(vcpu.cores))
    if 0 < (limit := cap / vms[vcpu.vm].vcpus) < share:
        share, period = limit, max(period, cap_period)
    budget = max(1, round(share * period))
    urgent = [
        other for other in sharing.preemptors(vcpu) if topology.scheduler(other) is not scheduler
    ]
    found = Guarantee(
        "a share by weight", DEDICATED, sharing.global_interference(vcpu, urgent, len(vcpu.cores))
    )
    return found if share == 1 else replace(found, supply=Periodic(budget, period, budget))
