"""What a vCPU is guaranteed under fixed priorities, EDF and RTDS. Budgets are deferrable.

A guarantee first rests on the reservations alone, so that it holds whatever the guests do. Where
those do not secure the whole budget, or on request, the stated workloads are used as well: a rival
takes no more than it has work for, and a vCPU that cannot spend its budget is never throttled.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hyperlag.model.analysis.sharing import Guarantee, Sharing
from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.theory.demand import Demand, NoBound, attempt, spread
from hyperlag.model.theory.supply import (
    DEDICATED,
    Best,
    Contended,
    Leftover,
    Periodic,
    SlotSupply,
    Supply,
    supplied,
)

_MOST_PERIODS = 100
"""In the cycle after which all periods end together. Beyond it, each counts as the worst one."""


def describe(supply: Periodic) -> str:
    budget, period, within = map(format_duration, (supply.budget, supply.period, supply.within))
    if supply.within == supply.budget:
        return f"TDMA: {budget} in every {period}"
    if supply.within == supply.period:
        return f"periodic resource: {budget} in every {period}"
    return f"{budget} within the first {within} of every {period}"


@dataclass(frozen=True)
class _Offer:
    """Guarantees that all hold, and why they fall short of the budget if they do."""

    options: Sequence[Supply]
    shortfall: str | None = None


def _short_by(given: int, budget: int) -> str | None:
    if given == budget:
        return None
    return (
        "its rivals can run their budgets back to back, which leaves it "
        f"{format_duration(given)} of its {format_duration(budget)} in some periods"
    )


def _accept(
    sharing: Sharing, reserved: _Offer, informed: Callable[[], Sequence[Supply]]
) -> Guarantee:
    first = reserved.options[0] if reserved.options else None
    on_request = sharing.workload.premise.supply == "workload"
    if isinstance(first, Periodic) and not (reserved.shortfall or on_request):
        return Guarantee(describe(first), first)
    more = attempt(informed)
    options = [*reserved.options, *([] if isinstance(more, NoBound) else more)]
    options = [o for o in options if not isinstance(attempt(lambda o=o: o.rate), NoBound)]
    if not options:
        raise NoBound(f"no guaranteed supply: {reserved.shortfall}")
    model = "what the budgets and the stated workloads leave it"
    return Guarantee(model, Best(options), (), reserved.shortfall)


def _host_work(sharing: Sharing, vcpu: ResolvedVcpu) -> list[Demand]:
    return sharing.host_demands(vcpu, sharing.host.busy(frozenset(vcpu.cores)))


def _workload(sharing: Sharing, vcpu: ResolvedVcpu, window: int) -> int:
    """The longest that it holds a core in a window; the whole window if nothing limits that."""

    def find() -> int:
        demands = [*sharing.held(vcpu), *_host_work(sharing, vcpu)]
        return sum(demand.within(window) for demand in demands)

    used = attempt(find)
    return window if isinstance(used, NoBound) else min(used, window)


def _never_throttled(sharing: Sharing, vcpu: ResolvedVcpu, between_refills: int) -> bool:
    return _workload(sharing, vcpu, between_refills) < sharing.reservation(vcpu)[0]


def fixed_priority(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    others = sharing.preemptors(vcpu)
    rivals = sharing.crowd(vcpu, others, len(vcpu.cores))
    if not sharing.layout.is_server(vcpu):
        model = "what more urgent vCPUs leave of a core" if rivals else "a whole core"
        return Guarantee(model, DEDICATED, rivals)
    budget, period = sharing.reservation(vcpu)
    if rivals and not all(map(sharing.layout.is_server, others)):
        # Without a budget to cap it, a rival also holds the core through the host's work.
        rivals += (*_host_work(sharing, vcpu),)
    left = Leftover(DEDICATED, rivals)
    within = left.time_for(budget)
    given = budget if within <= period else supplied(left, period)
    options: list[Supply] = [Periodic(given, period, min(within, period))] if given else []
    reserved = _Offer([*options, Contended(budget, period, left)], _short_by(given, budget))
    return _accept(sharing, reserved, lambda: [left] * _never_throttled(sharing, vcpu, period))


class _Deadlines:
    """A server under EDF. In each of its periods, only budgets due by its end can go first."""

    def __init__(self, sharing: Sharing, vcpu: ResolvedVcpu) -> None:
        self.sharing, self.vcpu = sharing, vcpu
        self.budget, self.period = sharing.reservation(vcpu)
        self.others, self.lanes = sharing.preemptors(vcpu), len(vcpu.cores)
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
            losses.append(spread(amounts, self.lanes))
        return losses

    def offer(self, budget: int, blocking: int = 0, informed: bool = False) -> _Offer:
        period, sharing = self.period, self.sharing
        limits = [_workload(sharing, o, period) if informed else period for o in self.others]
        losses = [min(period, lost + blocking) for lost in self._losses(limits)]
        given = min(budget, period - losses[0])
        options: list[Supply] = [Periodic(given, period, given + losses[0])] if given else []
        if given == budget:
            return _Offer(options)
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
            left = Leftover(DEDICATED, sharing.crowd(self.vcpu, self.others, self.lanes))
            options.append(left if budget == period else Contended(budget, period, left))
        return _Offer(options, _short_by(given, budget))


def earliest_deadline(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    server = _Deadlines(sharing, vcpu)

    def informed() -> Sequence[Supply]:
        free = _never_throttled(sharing, vcpu, server.period)
        return server.offer(server.period if free else server.budget, informed=True).options

    return _accept(sharing, server.offer(server.budget), informed)


def rtds(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    server, vms = _Deadlines(sharing, vcpu), sharing.system.vms
    if any(other.cores != vcpu.cores for other in server.others):
        server.lanes = 1  # Xen's tickles can then strand a vCPU beside an idle core
    if vms[vcpu.vm].extratime and len(server.others) < server.lanes:
        return Guarantee("a whole core, by extratime", DEDICATED)
    extra = [other for other in sharing.layout.pool_of(vcpu).vcpus if vms[other.vm].extratime]

    def offer(budget: int, in_extratime: list[ResolvedVcpu], informed: bool) -> _Offer:
        blocking = 0
        if vcpu in in_extratime:  # its refill tickles nobody, so a rival can finish a budget
            blocking = max((q for q, period in server.rivals if period != server.period), default=0)
        found = server.offer(budget, blocking, informed)
        cycle = _refill_cycle(sharing, vcpu, in_extratime)
        if cycle == server.period:
            return found
        shortfall = (
            "with extratime in the pool, RTDS can put off refills until all periods end together, "
            f"every {format_duration(cycle)}; set extratime = false, or make the periods equal"
        )
        first = [replace(o, period=cycle) for o in found.options if isinstance(o, Periodic)]
        return _Offer(first, shortfall)

    def informed() -> Sequence[Supply]:
        spenders = [other for other in extra if other is not vcpu]
        on_time = _refill_cycle(sharing, vcpu, spenders) == server.period
        if on_time and _never_throttled(sharing, vcpu, server.period):
            return offer(server.period, spenders, True).options
        return offer(server.budget, extra, True).options

    return _accept(sharing, offer(server.budget, extra, False), informed)


def _refill_cycle(sharing: Sharing, vcpu: ResolvedVcpu, in_extratime: list[ResolvedVcpu]) -> int:
    """The period at which its refill is sure to be on time.

    Xen keeps refills in a list sorted by rank and serves it from the head. A vCPU in extratime
    ranks low, so one with a later deadline can get ahead of it, and of all that are behind it.
    """
    pool, period = sharing.layout.pool_of(vcpu), sharing.reservation(vcpu)[1]
    later = [other for other in pool.vcpus if period % sharing.reservation(other)[1]]
    if not later or not in_extratime or (len(later) == 1 and later == in_extratime):
        return period
    return math.lcm(period, *(sharing.reservation(other)[1] for other in later))
