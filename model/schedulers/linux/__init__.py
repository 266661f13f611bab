"""Linux as the host, and its scheduling classes: deadline, over FIFO and RR, over fair."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from hyperlag.model.base.description import Duration, PositiveDuration
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.schedulers.base import (
    MICROSECOND,
    MILLISECOND,
    SECOND,
    Candidate,
    Scheduler,
    filled,
    outside,
    some,
)
from hyperlag.model.schedulers.guarantees import (
    share_by_weight,
)
from hyperlag.model.schedulers.linux.guarantees import constant_bandwidth, real_time
from hyperlag.model.theory.demand import ONCE, Arrivals, Load
from hyperlag.model.theory.supply import (
    Guarantee,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy, Unit
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.studies.tuning.candidates import Planner


_FAIR_SLICE = 3 * MILLISECOND
_FIFO_TOP = 90


def _version_as_text(given: object) -> object:
    return str(given) if isinstance(given, float) else given


class LinuxScheduler(Scheduler):
    name = "linux"
    vm_keys: ClassVar[tuple[str, ...]] = (
        "scheduling_class",
        "nice",
        "cpus",
        "quota_period",
        *Scheduler.vm_keys,
    )
    presets = {"deadline": ({"scheduler": "linux", "hrtick": True}, {"class": "deadline"})}
    hypervisor = "kvm"
    sections_hold_core = True
    shortest_run = 1100 * MILLISECOND  # throttling comes at the end of the first second
    export_tools = ("chrt", "libvirt")

    kernel: Annotated[Literal["6.1", "6.12"], BeforeValidator(_version_as_text)] = "6.1"
    """linux: 6.1 has CFS and RT throttling; 6.12 has EEVDF and the fair server."""
    hz: int = Field(default=250, ge=10, le=10_000)
    """linux: ticks per second."""
    rt_runtime: PositiveDuration = 950_000_000
    """linux: what FIFO and RR threads may use of each rt_period; equal to it, there is no limit."""
    rt_period: PositiveDuration = 1_000_000_000
    """linux: the period over which rt_runtime is counted."""
    rr_timeslice: PositiveDuration = 100_000_000
    """linux: the turn of an RR thread among those of its priority."""
    hrtick: bool = False
    """linux: stop a deadline thread the moment its budget ends, not at the next tick."""
    halt_poll: Duration = 200_000
    """linux: the longest that a halted vCPU polls before it sleeps; 0 turns it off."""
    threaded_irqs: bool = False
    """linux: device interrupts are handled by FIFO threads."""

    @property
    def tick(self) -> int:
        return SECOND // self.hz

    @property
    def has_fair_server(self) -> bool:
        return self.kernel == "6.12"

    @cached_property
    def _classes(self) -> dict[str, Scheduler]:
        settings = {key: getattr(self, key) for key in LinuxScheduler.model_fields}
        classes = (_FairClass, _FifoClass, _RoundRobinClass, _DeadlineClass)
        return {each.name: each.model_construct(**settings) for each in classes}

    def for_class(self, scheduling_class: str) -> Scheduler:
        return self._classes[scheduling_class]

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        if self.rt_runtime > self.rt_period:
            yield f"{pool.key}.rt_runtime: exceeds rt_period; make them equal to lift the limit"
        yield from super().problems(pool, vms)
        yield from self._admission_problems(pool, vms)

    def _admission_problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        """Deadline threads are admitted per root domain; an affinity stands for a partition."""
        if self.rt_runtime == self.rt_period:
            return
        share = Fraction(self.rt_runtime, self.rt_period)
        if self.has_fair_server:
            share -= 1 - share  # the fair server's bandwidth counts in the sum
        loads: dict[tuple[int, ...], Fraction] = {}
        for vcpu in pool.vcpus:
            vm = vms[vcpu.vm]
            if vm.scheduling_class != "deadline" or not vm.budget or not vm.period:
                continue
            if any(set(vcpu.cores) & set(cores) for cores in loads if cores != vcpu.cores):
                yield (
                    f"vms.{vcpu.vm}.cores: deadline threads share a whole cpuset partition or "
                    "none of it; make the affinities equal or disjoint"
                )
            load = loads[vcpu.cores] = loads.get(vcpu.cores, 0) + Fraction(vm.budget, vm.period)
            if load > share * len(vcpu.cores):
                yield (
                    f"vms.{vcpu.vm}.budget: SCHED_DEADLINE's admission test refuses it, as the "
                    f"budgets take {float(load):.3g} cores of the "
                    f"{float(share * len(vcpu.cores)):.3g} allowed; lower a budget"
                )

    def unknowns(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        """These are no errors, so that a sweep over schedulers can include this one."""
        vms = {name: system.scenario.vms[name] for name in sorted(pool.vms)}
        cores = {name: {c for vcpu in system.vcpus[name] for c in vcpu.cores} for name in vms}
        real_time = [name for name, vm in vms.items() if vm.scheduling_class in ("fifo", "rr")]
        ranked = {c for name in real_time if vms[name].priority is not None for c in cores[name]}
        for name, vm in vms.items():
            ignored = vm.model_fields_set & {"priority", "budget", "cap"}
            if ignored and "scheduling_class" not in vm.model_fields_set:
                yield (
                    f"vms.{name} names no class, and the fair class ignores its "
                    f"{', '.join(sorted(ignored))}; {self.for_class('fair').remedy_for(ignored)}, "
                    'or class = "fair" if that is meant'
                )
            rivalled = cores[name] & ranked or (self.threaded_irqs and system.lines)
            if rivalled and vm.priority is None and name in real_time:
                yield (
                    f"vms.{name} has no priority, so its place among the real-time threads is "
                    "a guess; state one"
                )

    def warnings(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        real_time = [n for n in pool.vms if system.vms[n].scheduling_class in ("fifo", "rr")]
        if real_time and self.rt_runtime < self.rt_period:
            gap = format_duration(self.rt_period - self.rt_runtime)
            cause = "the fair server" if self.has_fair_server else "RT throttling"
            yield (
                f"{cause} can stop {some(real_time)} for {gap} at a time if real-time "
                f"threads fill the core; set {pool.key}.rt_runtime equal to rt_period"
            )

    def host_policy(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Policy:
        return self.policy_for([(vcpu.vm, vms[vcpu.vm]) for vcpu in pool.vcpus])

    def policy_for(self, threads: Sequence[tuple[str, Vm]]) -> Policy:
        """`threads` has each unit's cgroup and settings."""
        from hyperlag.model.machine.policies.linux import Linux, Settings
        from hyperlag.model.machine.policies.linux_balance import Quota

        settings = Settings()
        settings.tick, settings.hrtick = self.tick, self.hrtick
        settings.rt_runtime, settings.rt_period = self.rt_runtime, self.rt_period
        settings.rr_timeslice, settings.has_fair_server = self.rr_timeslice, self.has_fair_server
        quotas = {
            group: Quota(round(given.cpus * given.quota_period), given.quota_period)
            for group, given in threads
            if given.cpus and given.scheduling_class == "fair"
        }
        settings.round_robin = [given.scheduling_class == "rr" for _, given in threads]
        settings.quotas = [quotas.get(group) for group, _ in threads]
        return Linux(settings)

    def keeps_idle_vcpus(self, native_wait: bool) -> bool:
        return False

    def halt_polling(self) -> tuple[int, bool]:
        return self.halt_poll, self.kernel == "6.12"

    def threads_interrupts(self) -> bool:
        return self.threaded_irqs

    def timers(self, cores: int) -> Iterator[Arrivals]:
        yield Arrivals(self.tick, burst=cores)

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float]:
        return busy * self.hz / 1e9, contended / _FAIR_SLICE

    def recurring(self, pool: ResolvedPool) -> Iterator[tuple[str, int, int]]:
        yield f"{pool.key}.rt_period", self.rt_period, len(pool.cores)

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        return self.rt_period, ()

    def has_guarantee(self) -> bool:
        return True

    def overrun(self) -> int:
        return 0 if self.hrtick else self.tick

    def admitted_share(self) -> float:
        return self.rt_runtime / self.rt_period

    def candidates(self, planner: Planner) -> Iterator[Candidate]:
        vms, count = planner.system.vms, len(planner.needs)
        budgets = [c | planner.set_vms(c.periods, deadline=None) for c in planner.own_budgets()]
        yield from budgets
        if budgets[0].periods:
            yield from (candidate | planner.set_pool(hrtick=True) for candidate in budgets)
        unthrottled = planner.set_pool(rt_runtime=write_duration(self.rt_period))
        floor = max(filter(None, (vms[name].priority for name in planner.rest)), default=0)
        top = min(max(_FIFO_TOP, floor + count), 99)
        # As few VMs as will do: a FIFO thread that stays busy starves the host's own.
        counts = dict.fromkeys((1, min(2, count), count))
        orders = dict.fromkeys(order[:n] for n in counts for order in planner.orders())
        unread = ("weight", "nice", "cpus", "quota_period", "budget", "period", "deadline")
        fifo = {"class": "fifo"} | dict.fromkeys(unread)
        for host, order in product([Candidate(), unthrottled], orders):
            yield host | planner.set_vms(order, **fifo) | planner.ranked(order, top, least=1)

    def export(self, exporter: Exporter, tool: str) -> Iterable[str]:
        from hyperlag.model.schedulers.linux import export  # its XML library is slow to load

        return (export.chrt if tool == "chrt" else export.libvirt)(self, exporter)

    def linux_class(self, vm: Vm) -> Literal["fair", "fifo", "rr", "deadline"]:
        return vm.scheduling_class


class _SchedulingClass(LinuxScheduler):
    @property
    def label(self) -> str:
        return f"Linux's {self.name} class"

    def configure(self, unit: Unit, vm: Vm) -> None:
        """The policy tells a unit's class by the one of these settings that it has."""
        super().configure(unit, vm)
        for key in {"budget", "priority", "weight"}.difference(self.vm_keys):
            setattr(unit, key, 0)


class _FairClass(_SchedulingClass):
    name = "fair"
    vm_keys = ("scheduling_class", "weight", "nice", "cpus", "quota_period")

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"weight": round(1024 / 1.25**vm.nice)}

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        if vm.cpus is not None:
            yield from outside(f"vms.{name}.quota_period", vm.quota_period, MILLISECOND, SECOND)
            if vm.cpus * vm.quota_period < MILLISECOND:
                yield f"vms.{name}.cpus: Linux's least quota is 1 ms per period; raise it"

    def remedy_for(self, ignored: set[str]) -> str | None:
        remedies = {
            "priority": 'class = "fifo" for a priority',
            "budget": 'class = "deadline" for a budget',
            "cap": "cpus for a cap",
        }
        fitting = [remedy for key, remedy in remedies.items() if key in ignored]
        return f"set {', or '.join(fitting)}" if fitting else None

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        vm = sharing.system.vms[vcpu.vm]
        quota = Fraction() if vm.cpus is None else Fraction(vm.cpus)
        return share_by_weight(sharing, vcpu, _FAIR_SLICE, quota, vm.quota_period)


class _FifoClass(_SchedulingClass):
    name = "fifo"
    vm_keys = ("scheduling_class", "priority")

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"priority": 80}  # above interrupt threads, which is why one asks for the class

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        if not 1 <= filled(vm.priority) <= 99:
            yield (
                f"vms.{name}.priority: Linux's real-time priorities run from 1 to 99; "
                "choose one of those"
            )

    def rank(self, vm: Vm) -> tuple[int, int]:
        return 1, filled(vm.priority)

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return real_time(self, sharing, vcpu)


class _RoundRobinClass(_FifoClass):
    name = "rr"

    def turn_among_equals(self) -> int:
        return self.rr_timeslice


class _DeadlineClass(_SchedulingClass):
    name = "deadline"
    vm_keys = ("scheduling_class", "budget", "period", "deadline")
    takes_budget = needs_budget = True
    least_budget = 1024
    least_period = 100 * MICROSECOND

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"deadline": vm.period}

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        yield from super().vm_problems(name, vm)
        if vm.period:
            key = f"vms.{name}.period"
            yield from outside(key, vm.period, self.least_period, 2**22 * MICROSECOND)

    def rank(self, vm: Vm) -> tuple[int, int]:
        return 2, 0

    def server_demand(self, budget: int, period: int, overrun: int) -> list[Load]:
        # Overruns are repaid, but the refill that does so comes at once, and can itself be
        # overrun. And a server that wakes may start a period early.
        ahead = Load("other_vms", ONCE, 2 * overrun)
        return [Load("other_vms", Arrivals(period, period), budget), ahead]

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return constant_bandwidth(sharing, vcpu)
