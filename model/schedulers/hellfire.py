"""The Hellfire hypervisor: fixed quanta, by EDF for real-time VMs and in turn for the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import TYPE_CHECKING

from hyperlag.model.base.description import PositiveDuration
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.schedulers.base import (
    MILLISECOND,
    Candidate,
    Scheduler,
    deadline,
)
from hyperlag.model.schedulers.guarantees import (
    late_switch,
    slot_overhead,
)
from hyperlag.model.theory.demand import Arrivals, Load, NoBound
from hyperlag.model.theory.response import Peer, ResponseProblem, response_bound
from hyperlag.model.theory.supply import (
    DEDICATED,
    Guarantee,
    Leftover,
    Nested,
    Periodic,
    Supply,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.studies.tuning.candidates import Planner


class HellfireScheduler(Scheduler):
    name = hypervisor = "hellfire"
    needs_hypervisor = True
    vm_keys = ("budget", "period", "deadline", "preemptible")
    has_slots = always_switches = takes_budget = True

    quantum: PositiveDuration = 30_000_000
    """hellfire: the length of a slot."""
    fast_delivery: bool = False
    """hellfire: an interrupt's target takes over the rest of the current quantum."""

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"deadline": vm.period}

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        yield from super().vm_problems(name, vm)
        if not (vm.budget and vm.period):
            return
        times = {"budget": vm.budget, "period": vm.period, "deadline": deadline(vm)}
        for key, time in times.items():
            if time % self.quantum:
                yield (
                    f"vms.{name}.{key}: Hellfire counts in whole quanta; use a multiple of "
                    f"{format_duration(self.quantum)}, or give the scheduler "
                    f'quantum = "{write_duration(math.gcd(*times.values()))}"'
                )

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.hellfire import Hellfire

        return Hellfire(self.quantum, self.fast_delivery)

    def keeps_idle_vcpus(self, native_wait: bool) -> bool:
        return True

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return ()

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float]:
        return 0, busy / self.quantum

    def recurring(self, pool: ResolvedPool) -> Iterator[tuple[str, int, int]]:
        yield f"{pool.key}.quantum", self.quantum, len(pool.cores)

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        period = self.quantum * len(pool.vcpus)
        return period, tuple(range(0, period, self.quantum))

    def budget_quantum(self) -> int:
        return self.quantum

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        topology, vms = sharing.topology, sharing.system.vms
        vm, quantum, others = vms[vcpu.vm], self.quantum, topology.neighbours(vcpu)
        if self.fast_delivery and vm.preemptible:
            for other in others:
                kinds = {source.kind for source in topology.sources_of(other)}
                if not vms[other.vm].budget and kinds & {"device", "message"}:
                    raise NoBound(
                        f'with fast delivery an interrupt for "{other.vm}" can take any of its '
                        "quanta; set preemptible = false"
                    )
        reload = 0 if others else sharing.workload.price(frozenset(vcpu.cores), "vcpu_switch")
        overhead = slot_overhead(sharing, vcpu, reload)
        if overhead >= quantum:
            raise NoBound("the switch at the start of its quantum can take the whole quantum")
        real_time = [other for other in others if vms[other.vm].budget]
        if vm.budget:
            quanta, model = _real_time(sharing, vcpu, real_time)
        else:
            turns = len(others) - len(real_time) + 1
            left = Leftover(DEDICATED, tuple(_quanta(sharing, other) for other in real_time))
            if left.rate == 1 and turns == 1:
                quanta, model = DEDICATED, "every quantum"
            else:
                quanta = Nested(Periodic(quantum, turns * quantum, quantum), left)
                model = f"round robin: one in {turns} of the quanta that real-time vCPUs leave"
        if overhead:
            quanta = Nested(Periodic(quantum - overhead, quantum, quantum - overhead), quanta)
        return Guarantee(model, quanta, late_switch(overhead))

    def candidates(self, planner: Planner) -> Iterator[Candidate]:
        shorter = [n * MILLISECOND for n in (10, 5, 2, 1) if n * MILLISECOND < self.quantum]
        urgent = list(planner.needs)
        for quantum, flipped in product([self.quantum, *shorter], (False, True)):
            fast = self.fast_delivery != flipped
            base = planner.set_pool(quantum=write_duration(quantum), fast_delivery=fast)
            budgets = planner.own_budgets(quantum)
            if not all(self.has_budget(planner.system.vms[name]) for name in urgent):
                budgets += planner.budgets_for(urgent, quantum)
            for each in budgets:
                candidate = base | each | planner.set_vms(each.periods, deadline=None)
                yield candidate | planner.set_vms(each.periods if fast else (), preemptible=False)


def _quanta(sharing: Sharing, vcpu: ResolvedVcpu) -> Load:
    """A real-time vCPU is given its quanta whether it has work or not."""
    budget, period = sharing.reservation(vcpu)
    return Load("other_vms", Arrivals(period), budget)


def _real_time(
    sharing: Sharing, vcpu: ResolvedVcpu, others: list[ResolvedVcpu]
) -> tuple[Supply, str]:
    vms = sharing.system.vms
    peers = [
        Peer(_quanta(sharing, other), deadline(vms[vcpu.vm]) - deadline(vms[other.vm]))
        for other in others
    ]
    within = response_bound(
        ResponseProblem(_quanta(sharing, vcpu), DEDICATED, (), tuple(peers))
    ).total
    supply = Periodic(*sharing.reservation(vcpu), within)
    if within > supply.period:
        raise NoBound("the other real-time vCPUs can take its quanta")
    return supply, supply.describe()
