"""Xen's credit and credit2 schedulers: shares by weight, with caps and a rate limit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from functools import reduce
from itertools import product
from shlex import quote
from typing import TYPE_CHECKING

from hyperlag.model.base.description import Duration, PositiveDuration
from hyperlag.model.base.units import format_duration
from hyperlag.model.schedulers.base import (
    MICROSECOND,
    MILLISECOND,
    SECOND,
    Candidate,
    filled,
    outside,
)
from hyperlag.model.schedulers.guarantees import (
    share_by_weight,
)
from hyperlag.model.schedulers.xen import TimedXenScheduler
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import DEDICATED, Guarantee

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.studies.tuning.candidates import Planner


_CREDIT2_ROUND = 10 * MILLISECOND
_CREDIT2_SHORTEST_TIMER = 500 * MICROSECOND


class _WeightedScheduler(TimedXenScheduler):
    vm_keys = ("weight", "cap")

    ratelimit: Duration = 1_000_000
    """credit, credit2: how long a vCPU runs before it can be preempted; 0 turns it off."""

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"weight": 256}

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        if self.ratelimit:
            key = f"{pool.key}.ratelimit"
            yield from outside(key, self.ratelimit, 100 * MICROSECOND, 500 * MILLISECOND)

    def warnings(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        members = set(pool.vms)
        deadlines = [
            (task.deadline, name)
            for name, task in system.tasks.items()
            if task.deadline and task.deadline <= self.ratelimit and task.vm in members
        ]
        if deadlines and pool.is_shared:
            yield (
                f"the rate limit of {format_duration(self.ratelimit)} lets another vCPU keep the "
                f"core for the whole deadline of {min(deadlines)[1]}; lower {pool.key}.ratelimit"
            )

    def is_limited(self, vm: Vm) -> bool:
        return 0 < vm.cap < 100 * vm.vcpus

    def _timers(self, tick: int, cores: int) -> Iterator[Arrivals]:
        yield Arrivals(tick, burst=2 * cores)
        if self.ratelimit:
            yield Arrivals(self.ratelimit, burst=cores)

    def _share(self, sharing: Sharing, vcpu: ResolvedVcpu, turn: int) -> Guarantee:
        cap = sharing.system.vms[vcpu.vm].cap
        if len(vcpu.cores) == 1 and not (cap or sharing.topology.neighbours(vcpu)):
            return Guarantee("a whole core", DEDICATED)
        return share_by_weight(sharing, vcpu, turn, Fraction(cap, 100))

    def _pool_choices(self, planner: Planner) -> list[list[Candidate]]:
        return [planner.shorter("ratelimit", [n * MICROSECOND for n in (500, 100, 0)])]

    def candidates(self, planner: Planner) -> Iterator[Candidate]:
        vms, urgent, rest = planner.system.vms, planner.needs, planner.rest
        heaviest = max(filled(vms[name].weight) for name in [*urgent, *rest])
        factors = () if "weights" in planner.keep else (4, 32)
        weights = [planner.set_vms(urgent, weight=min(heaviest * n, 65535)) for n in factors]
        options = [[Candidate(), *each] for each in (*self._pool_choices(planner), weights)]
        choices = [reduce(Candidate.__or__, choice) for choice in product(*options)]
        choices.sort(key=lambda choice: len({path.rpartition(".")[2] for path in choice.settings}))
        capped = [[name for name in names if vms[name].cap] for names in (urgent, rest)]
        lifted = [capped[0] + capped[1], capped[0]] if capped[1] else [capped[0]]
        for names, choice in product(lifted if "caps" not in planner.keep else [[]], choices):
            yield choice | planner.set_vms(names, cap=0)

    def xl_pool(self, exporter: Exporter, pool: ResolvedPool, name: str) -> Iterator[str]:
        limit = exporter.microseconds(f"{pool.key}.ratelimit", self.ratelimit)
        yield f"xl sched-{self.name} -s -p {quote(name)} -r {limit}"

    def xl_domain(self, exporter: Exporter, name: str, vm: Vm, domain: str) -> Iterator[str]:
        yield f"xl sched-{self.name} -d {domain} -w {vm.weight} -c {vm.cap}"


class CreditScheduler(_WeightedScheduler):
    name = "credit"

    timeslice: PositiveDuration = 30_000_000
    """credit: the time slice and the accounting period."""
    migration_delay: Duration = 0
    """credit: a vCPU that ran this recently is not stolen; at most 100 ms."""

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        yield from super().problems(pool, vms)
        yield from outside(f"{pool.key}.timeslice", self.timeslice, MILLISECOND, SECOND)
        if self.timeslice % MILLISECOND:
            yield f"{pool.key}.timeslice: Xen takes whole milliseconds; round it"
        key = f"{pool.key}.migration_delay"
        yield from outside(key, self.migration_delay, 0, 100 * MILLISECOND)
        if self.ratelimit > self.timeslice:
            yield f"{pool.key}.ratelimit: exceeds the timeslice; lower it"

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.credit import Credit

        return Credit(self.timeslice, self.ratelimit, self.migration_delay, self.timer_slop)

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return self._timers(self.timeslice // 3, cores)

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float]:
        return 4 * busy / self.timeslice, contended / self.timeslice

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        return self.timeslice, (0,)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return self._share(sharing, vcpu, self.timeslice)

    def _pool_choices(self, planner: Planner) -> list[list[Candidate]]:
        slices = planner.shorter("timeslice", [n * MILLISECOND for n in (10, 5, 1)])
        return [slices, *super()._pool_choices(planner)]

    def xl_pool(self, exporter: Exporter, pool: ResolvedPool, name: str) -> Iterator[str]:
        (line,) = super().xl_pool(exporter, pool, name)
        delay = exporter.microseconds(f"{pool.key}.migration_delay", self.migration_delay)
        yield f"{line} -t {self.timeslice // MILLISECOND} -m {delay}"


class Credit2Scheduler(_WeightedScheduler):
    name = "credit2"
    system_wide = ("timer_slop", "cap_period")

    cap_period: PositiveDuration = 10_000_000
    """credit2: how often a cap's budget is refilled. One value holds for all pools."""

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        yield from super().problems(pool, vms)
        yield from outside(f"{pool.key}.cap_period", self.cap_period, MILLISECOND, 1000 * SECOND)
        if self.cap_period % MILLISECOND:
            yield f"{pool.key}.cap_period: Xen takes whole milliseconds; round it"

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.credit2 import Credit2

        return Credit2(self.ratelimit, self.cap_period, self.timer_slop)

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return self._timers(_CREDIT2_SHORTEST_TIMER, cores)

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float]:
        return busy / _CREDIT2_ROUND, contended / _CREDIT2_ROUND

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        return self.cap_period, (0,)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return self._share(sharing, vcpu, _CREDIT2_ROUND)

    def boot_options(self) -> Iterator[str]:
        yield from super().boot_options()
        if "cap_period" in self.model_fields_set:
            yield f"credit2_cap_period_ms={self.cap_period // MILLISECOND}"
