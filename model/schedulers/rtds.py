"""Xen's RTDS: global EDF over deferrable budgets, with extratime."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from hyperlag.model.base.errors import abridged
from hyperlag.model.base.units import format_duration
from hyperlag.model.schedulers.base import MICROSECOND, MILLISECOND, Candidate, reservation
from hyperlag.model.schedulers.guarantees import (
    DeadlineServer,
    Offer,
    accept,
    due_sooner,
    never_throttled,
)
from hyperlag.model.schedulers.xen import DOM0, TimedXenScheduler
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import (
    DEDICATED,
    Guarantee,
    Periodic,
    Supply,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.studies.tuning.candidates import Planner


class RtdsScheduler(TimedXenScheduler):
    name = "rtds"
    vm_keys = ("budget", "period", "extratime")
    takes_budget = needs_budget = True
    least_budget = 10 * MICROSECOND
    unlisted_budget = "RTDS's default budget; add `xl sched-rtds -v all`"

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"budget": 4 * MILLISECOND, "period": 10 * MILLISECOND}

    def warnings(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        if unstated := [n for n in pool.vms if "extratime" not in system.vms[n].model_fields_set]:
            yield (
                f"extratime is on by default, as in Xen, for {abridged(unstated)}: the budget is "
                "no limit, and refills of other vCPUs can come late; set extratime = false, "
                "or true if it is meant"
            )

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.rtds import Rtds

        return Rtds(self.timer_slop)

    def runs_past_budget(self, vm: Vm) -> bool:
        return vm.extratime

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return ()

    def budget_timers(self, vm: Vm) -> Iterable[Arrivals]:
        budget, period = reservation(vm)
        if vm.extratime:  # each spent budget ends a level
            return Arrivals(period, period), Arrivals(budget)
        return super().budget_timers(vm)

    def overrun(self) -> int:
        return self.timer_slop

    def displacers(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Sequence[ResolvedVcpu]:
        vms, pool = sharing.system.vms, sharing.topology.pool_of(vcpu)
        if any(vms[other.vm].extratime for other in pool.vcpus):  # deadlines can then be stale
            return sharing.preemptors(vcpu)
        return due_sooner(sharing, vcpu)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        server, vms = DeadlineServer(sharing, vcpu), sharing.system.vms
        if any(other.cores != vcpu.cores for other in server.others):
            server.processors = 1  # Xen's tickles can then strand a vCPU beside an idle core
        if vms[vcpu.vm].extratime and len(server.others) < server.processors:
            return Guarantee("a whole core, by extratime", DEDICATED)
        extra = [other for other in sharing.topology.pool_of(vcpu).vcpus if vms[other.vm].extratime]

        def offer(budget: int, in_extratime: list[ResolvedVcpu], informed: bool) -> Offer:
            blocking = 0
            if any(other is vcpu for other in in_extratime):
                # Its refill tickles nobody, so a rival can finish a budget.
                blocking = max(
                    (q for q, period in server.rivals if period != server.period), default=0
                )
            found = server.offer(budget, blocking, informed)
            cycle = _refill_cycle(sharing, vcpu, in_extratime)
            if cycle == server.period:
                return found
            shortfall = (
                "with extratime in the pool, RTDS can put off refills until all periods end "
                f"together, every {format_duration(cycle)}; set extratime = false, or make the "
                "periods equal"
            )
            first = [replace(o, period=cycle) for o in found.options if isinstance(o, Periodic)]
            return Offer(first, shortfall)

        def informed(rivals: bool) -> Sequence[Supply]:
            spenders = [other for other in extra if other is not vcpu]
            on_time = _refill_cycle(sharing, vcpu, spenders) == server.period
            if on_time and never_throttled(sharing, vcpu, server.period):
                return offer(server.period, spenders, rivals).options
            return offer(server.budget, extra, True).options if rivals else ()

        return accept(sharing, offer(server.budget, extra, False), informed)

    def candidates(self, planner: Planner) -> Iterator[Candidate]:
        # With extratime, a budget would not say what a VM takes; and a neighbour's delays refills.
        options = [list(planner.needs)]
        if any(planner.system.vms[name].extratime for name in planner.rest):
            options.append([*planner.needs, *planner.rest])
        for names, candidate in product(options, planner.budgets_for_all()):
            yield candidate | planner.set_vms(names, extratime=False)

    def independent_cores(self, planner: Planner) -> Candidate:
        """A vCPU in extratime can delay the refills on every core of its pool."""
        extra = [name for name in planner.pool.vms if planner.system.vms[name].extratime]
        return planner.set_vms(extra, extratime=False)

    def xl_domain(self, exporter: Exporter, name: str, vm: Vm, domain: str) -> Iterator[str]:
        budget, period = reservation(vm)
        period = exporter.microseconds(f"vms.{name}.period", period)
        budget = min(exporter.microseconds(f"vms.{name}.budget", budget, up=True), period)
        yield f"xl sched-rtds -d {domain} -v all -p {period} -b {budget} -e {vm.extratime:d}"

    def xl_bystander(self) -> Iterator[str]:
        """In extratime it could delay the guests' refills."""
        yield f"xl sched-rtds -d {DOM0} -v all -p 10000 -b 10000 -e 0"


def _refill_cycle(sharing: Sharing, vcpu: ResolvedVcpu, in_extratime: list[ResolvedVcpu]) -> int:
    """The period at which its refill is sure to be on time.

    Xen keeps refills in a list sorted by rank and serves it from the head. A vCPU in extratime
    ranks low, so one with a later deadline can get ahead of it, and of all that are behind it.
    """
    pool, period = sharing.topology.pool_of(vcpu), sharing.reservation(vcpu)[1]
    if not in_extratime:
        return period

    def find() -> tuple[list[ResolvedVcpu], int]:
        later = [other for other in pool.vcpus if period % sharing.reservation(other)[1]]
        return later, math.lcm(period, *(sharing.reservation(other)[1] for other in later))

    later, cycle = sharing.workload.once("refills", (pool.key, period), find)
    return period if len(later) == 1 and later == in_extratime else cycle
