"""What a thread is guaranteed by Linux's real-time and deadline classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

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


class DeadlineThread(NamedTuple):
    """A thread of the deadline class, and how far it can run past its budget."""

    budget: int
    period: int
    deadline: int
    overrun: int


def real_time(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    others = sharing.preemptors(vcpu)
    rivals = sharing.global_interference(vcpu, others, len(vcpu.cores))
    model = "what more urgent threads leave of a core" if rivals else "a whole core"
    # Its own sections do not hold it up, but they let its rivals' work pile up.
    hold = max(sharing.longest_hold(vcpu), sharing.hold(vcpu) if others else 0)
    if hold:
        rivals += (Load("blocking", ONCE, hold), *_holders_handlers(sharing, vcpu))
    if gap := _throttling(linux, sharing, vcpu, hold):
        rivals += (gap,)
        model += ", less the share kept for the fair class"
    return Guarantee(model, DEDICATED, rivals)


def _holders_handlers(sharing: Sharing, vcpu: ResolvedVcpu) -> list[Load]:
    """A section that keeps the core lasts longer by the handlers that interrupt it."""
    holders = [other for other in sharing.topology.neighbours(vcpu) if sharing.hold(other)]
    return [load for other in holders for load in sharing.handlers(other, "delay", "blocking")]


def _throttling(
    linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu, hold: int
) -> Load | None:
    """RT throttling (6.1) or the fair server (6.12), if real-time threads can set it off."""
    topology, vms = sharing.topology, sharing.system.vms
    runtime, period = linux.real_time_limit()
    gap = period - runtime
    fair = [
        other for other in topology.neighbours(vcpu) if vms[other.vm].scheduling_class == "fair"
    ]
    if not gap or (linux.has_fair_server and not fair):
        return None
    use = partial(_stays_below_limit, linux, sharing, vcpu)
    tick = linux.tick
    if attempt(sharing.workload.once, "below the limit", vcpu.cores, use) is True:
        return None
    cost = gap + tick + hold + sharing.hold(vcpu) + 4 * sharing.host.dispatch(frozenset(vcpu.cores))
    if not linux.has_fair_server:
        # Deadline threads run on while the core is closed, and that is owed in the next period.
        servers = [o for o in topology.neighbours(vcpu) if vms[o.vm].scheduling_class == "deadline"]
        owed = [load for other in servers for load in sharing.taken_by(other, vcpu)]
        cost = Leftover(DEDICATED, (*owed,)).time_for(cost)
    return Load("throttling", Arrivals(period, tick), cost)


def _stays_below_limit(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> bool:
    runtime, period = linux.real_time_limit()
    uses = (demand.within(period) for demand in _real_time_use(linux, sharing, vcpu))
    undo = sharing.workload.checkpoint()
    if all(used <= runtime for used in accumulate(uses, initial=linux.tick)):
        return True
    undo()  # a no is safe whatever it read, so none of that needs another round
    return False


def _real_time_use(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> Iterator[Demand]:
    """The threads' own work comes last, so that their bounds are read only if they matter."""
    topology, cores = sharing.topology, frozenset(vcpu.cores)
    poll, vms = linux.halt_poll, sharing.system.vms
    yield from (*sharing.host.demands(cores, 0), *sharing.host.stalls(cores))
    others = [o for o in topology.vcpus_on(cores) if vms[o.vm].scheduling_class != "fair"]
    for other in others:
        if cost := 4 * sharing.host.dispatch(cores) + poll * (vms[other.vm].kind == "vm"):
            yield from (Load("", each.delayed(poll), cost) for each in sharing.host.wakeups(other))
    for other in sorted(others, key=sharing.rank, reverse=True):
        budgeted = vms[other.vm].scheduling_class == "deadline"
        yield from sharing.taken_by(other, vcpu) if budgeted else sharing.held(other)


def constant_bandwidth(linux: LinuxScheduler, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    """A constant-bandwidth server under EDF. Each may overrun by a tick, which it then repays."""
    vms = sharing.system.vms
    others, processors = sharing.preemptors(vcpu), len(vcpu.cores)
    late = sharing.longest_hold(vcpu)
    if late:
        holding = [*_holders_handlers(sharing, vcpu), *sharing.host_demands(vcpu, 0)]
        late = Leftover(DEDICATED, tuple(holding)).time_for(late)
    if linux.has_fair_server and (gap := _throttling(linux, sharing, vcpu, late)):
        late += gap.cost

    def server(each: ResolvedVcpu) -> DeadlineThread:
        return DeadlineThread(
            *sharing.reservation(each), deadline(vms[each.vm]), sharing.overrun(each)
        )

    return server_guarantee(server(vcpu), [*map(server, others)], processors, late)


def server_guarantee(
    own: DeadlineThread, others: Sequence[DeadlineThread], processors: int, late: int
) -> Guarantee:
    """`late` is how long anything but the other servers can hold it up."""
    budget, period, due, debt = own
    if len(others) < processors:
        within = budget + late
    else:
        densities = [
            Fraction(each.budget + each.overrun * (processors > 1), each.deadline)
            for each in (own, *others)
        ]
        if sum(densities) > processors - (processors - 1) * max(densities):
            raise NoBound(
                "the deadline threads on its cores fail the density test of EDF; lower their "
                "budgets, give each a core, or set hrtick = true"
            )
        within = due + late + sum(other.overrun for other in others) * (processors == 1)
    # A server that falls a whole period behind starts afresh, and loses what it was owed.
    supply = Periodic(budget, period if within <= due + period else within, within, debt)
    model = supply.describe() + (", less an overrun to repay" if debt else "")
    # An overrun of several budgets is repaid in one refill, which puts it periods ahead.
    ahead = debt // budget * (period - budget)
    return Guarantee(model, replace(supply, within=within + ahead))
