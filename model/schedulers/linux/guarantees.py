"""What a thread is guaranteed by Linux's real-time and deadline classes."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

from hyperlag.model.schedulers.base import (
    deadline,
)
from hyperlag.model.theory.demand import ONCE, Arrivals, Demand, Load, NoBound, attempt
from hyperlag.model.theory.supply import (
    DEDICATED,
    Guarantee,
    Leftover,
    Periodic,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.scenario.placement import ResolvedVcpu
    from hyperlag.model.schedulers.linux import LinuxScheduler


def real_time(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    others = sharing.preemptors(vcpu)
    rivals = sharing.global_interference(vcpu, others, len(vcpu.cores))
    model = "what more urgent threads leave of a core" if rivals else "a whole core"
    # Its own sections do not hold it up, but they let its rivals' work pile up.
    hold = max(_hold(sharing, vcpu), sharing.hold(vcpu) if others else 0)
    if hold:
        rivals += (Load("blocking", ONCE, hold), *_holders_handlers(sharing, vcpu))
    if gap := _throttling(linux, sharing, vcpu, hold):
        rivals += (gap,)
        model += ", less the share kept for the fair class"
    return Guarantee(model, DEDICATED, rivals)


def _hold(sharing: Sharing, vcpu: ResolvedVcpu) -> int:
    return max(map(sharing.hold, sharing.topology.neighbours(vcpu)), default=0)


def _holders_handlers(sharing: Sharing, vcpu: ResolvedVcpu) -> list[Load]:
    """A section that keeps the core lasts longer by the handlers that interrupt it."""
    holders = [other for other in sharing.topology.neighbours(vcpu) if sharing.hold(other)]
    return [load for other in holders for load in sharing.handlers(other, "delay", "blocking")]


def _throttling(
    linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu, hold: int
) -> Load | None:
    """RT throttling (6.1) or the fair server (6.12), if real-time threads can set it off."""
    topology, vms = sharing.topology, sharing.system.vms
    gap = linux.rt_period - linux.rt_runtime
    fair = [
        other for other in topology.neighbours(vcpu) if vms[other.vm].scheduling_class == "fair"
    ]
    if not gap or (linux.has_fair_server and not fair):
        return None
    used = attempt(_real_time_use, linux, sharing, vcpu)
    tick = linux.tick
    if not isinstance(used, NoBound) and used + tick <= linux.rt_runtime:
        return None
    cost = gap + tick + hold + sharing.hold(vcpu) + 4 * sharing.host.dispatch(frozenset(vcpu.cores))
    return Load("throttling", Arrivals(linux.rt_period, tick), cost)


def _real_time_use(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> int:
    topology, cores = sharing.topology, frozenset(vcpu.cores)
    poll, vms = linux.halt_poll, sharing.system.vms
    demands: list[Demand] = [*sharing.host.loads(cores), *sharing.host.stalls(cores)]
    for other in topology.vcpus_on(cores):
        if vms[other.vm].scheduling_class == "deadline":
            demands += sharing.taken_by(other, vcpu)
        elif vms[other.vm].scheduling_class != "fair":
            demands += sharing.held(other)
        if vms[other.vm].scheduling_class != "fair":
            cost = 4 * sharing.host.dispatch(cores)
            cost += poll * (vms[other.vm].kind == "vm")
            if cost:
                wakeups = sharing.host.wakeups(other)
                demands += [Load("", arrivals.delayed(poll), cost) for arrivals in wakeups]
    return sum(demand.within(linux.rt_period) for demand in demands)


def constant_bandwidth(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    """A constant-bandwidth server under EDF. Each may overrun by a tick, which it then repays."""
    vms = sharing.system.vms
    budget, period = sharing.reservation(vcpu)
    due, processors = deadline(vms[vcpu.vm]), len(vcpu.cores)
    others = sharing.preemptors(vcpu)
    late = _hold(sharing, vcpu)
    if late:
        holding = [*_holders_handlers(sharing, vcpu), *sharing.host_demands(vcpu, 0)]
        late = Leftover(DEDICATED, tuple(holding)).time_for(late)
    debt = sharing.overrun(vcpu)
    if len(others) < processors:
        within = budget + late
    else:
        servers = [vcpu, *others]
        densities = [
            Fraction(sharing.reservation(s)[0] + sharing.overrun(s) * (processors > 1))
            / deadline(vms[s.vm])
            for s in servers
        ]
        if sum(densities) > processors - (processors - 1) * max(densities):
            raise NoBound(
                "the deadline threads on its cores fail the density test of EDF; lower their "
                "budgets, give each a core, or set hrtick = true"
            )
        within = due + late + sum(map(sharing.overrun, others)) * (processors == 1)
    # A server that falls a whole period behind starts afresh, and loses what it was owed.
    supply = Periodic(budget, period if within <= due + period else within, within, debt)
    model = supply.describe() + (", less an overrun to repay" if debt else "")
    # An overrun of several budgets is repaid in one refill, which puts it periods ahead.
    ahead = debt // budget * (period - budget)
    return Guarantee(model, replace(supply, within=within + ahead))
