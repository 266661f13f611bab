"""Linux as a host or a guest, and its scheduling classes: deadline, over FIFO and RR, over fair."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from hyperlag.model.base.description import CoreNumber, Duration, PositiveDuration
from hyperlag.model.base.errors import abridged
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.schedulers.base import (
    MICROSECOND,
    MILLISECOND,
    SECOND,
    Candidate,
    Scheduler,
    filled,
    outside,
    reservation,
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
    from hyperlag.model.machine.policies.base import Policy, Processor, Unit
    from hyperlag.model.machine.policies.linux_balance import Quota
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.scenario.workload import ResolvedTask
    from hyperlag.model.studies.tuning.candidates import Planner


_FAIR_SLICE = 3 * MILLISECOND
_FIFO_TOP = 90
_LEAST_BUDGET = 1024
_DEADLINE_PERIODS = 100 * MICROSECOND, 2**22 * MICROSECOND


def _weight(nice: int) -> int:
    return round(1024 / 1.25**nice)


def _priority_problems(table: str, priority: int) -> Iterator[str]:
    if not 1 <= priority <= 99:
        yield f"{table}.priority: Linux's real-time priorities run from 1 to 99; choose one of them"


def _version_as_text(given: object) -> object:
    return str(given) if isinstance(given, float) else given


class LinuxScheduler(Scheduler):
    name = "linux"
    vm_keys: ClassVar[tuple[str, ...]] = (
        "scheduling_class",
        "nice",
        "cpus",
        "cpus_per_vcpu",
        "quota_period",
        *Scheduler.vm_keys,
    )
    presets = {"deadline": ({"scheduler": "linux", "hrtick": True}, {"class": "deadline"})}
    hypervisor = "kvm"
    in_guests = True
    orders_tasks_by = "class"
    sections_hold_core = True
    shortest_run = 1100 * MILLISECOND  # throttling comes at the end of the first second
    export_tools = ("chrt", "libvirt")

    kernel: Annotated[Literal["6.1", "6.12"], BeforeValidator(_version_as_text)] = "6.1"
    """linux: 6.1 has CFS and RT throttling; 6.12 has EEVDF and the fair server."""
    hz: int = Field(default=250, ge=10, le=10_000)
    """linux: ticks per second."""
    rt_runtime: PositiveDuration = 950_000_000
    """linux: what the deadline class may reserve of each rt_period, and on 6.1 the use of a core by
    the three upper classes at which FIFO and RR threads stop. Equal to it, there is no limit."""
    rt_period: PositiveDuration = 1_000_000_000
    """linux: the period over which rt_runtime is counted."""
    fair_server_runtime: Duration = 50_000_000
    """linux 6.12: what starving fair threads get of each fair_server_period; 0 turns that off. It
    is set in debugfs, whatever rt_runtime is."""
    fair_server_period: PositiveDuration = 1_000_000_000
    """linux 6.12: the period of the fair server."""
    isolcpus: tuple[CoreNumber, ...] = ()
    """linux: isolated cores. A thread uses them only if it may use no other, and a fair thread
    then stays on the first of them."""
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

    def real_time_limit(self) -> tuple[int, int]:
        if self.has_fair_server:
            return self.fair_server_period - self.fair_server_runtime, self.fair_server_period
        return self.rt_runtime, self.rt_period

    @property
    def limit_remedy(self) -> str:
        return (
            'fair_server_runtime = "0ms"'
            if self.has_fair_server
            else "rt_runtime equal to rt_period"
        )

    @cached_property
    def _classes(self) -> dict[str, Scheduler]:
        settings = {key: getattr(self, key) for key in LinuxScheduler.model_fields}
        classes = (_FairShareClass, _FifoClass, _RoundRobinClass, _DeadlineClass)
        return {each.name: each.model_construct(**settings) for each in classes}

    def for_class(self, scheduling_class: str) -> Scheduler:
        return self._classes[scheduling_class]

    def reachable(self, cores: tuple[int, ...], scheduling_class: str) -> tuple[int, ...]:
        """Isolated cores share a root domain, within which only the upper classes are pushed."""
        ordinary = tuple(core for core in cores if core not in self.isolcpus)
        return ordinary or (cores[:1] if scheduling_class == "fair" else cores)

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        yield from self._setting_problems(pool.key, pool.cores)
        yield from super().problems(pool, vms)
        yield from self._admission_problems(
            (f"vms.{vcpu.vm}", "cores", vcpu.cores, Fraction(*reservation(vms[vcpu.vm])))
            for vcpu in pool.vcpus
            if vms[vcpu.vm].scheduling_class == "deadline"
        )

    def _setting_problems(self, key: str, cores: Sequence[int]) -> Iterator[str]:
        if self.rt_runtime > self.rt_period:
            yield f"{key}.rt_runtime: exceeds rt_period; make them equal to lift the limit"
        if self.fair_server_runtime >= self.fair_server_period:
            yield f"{key}.fair_server_runtime: must be below fair_server_period; lower it"
        if strays := set(self.isolcpus).difference(cores):
            yield f"{key}.isolcpus: it has no core {min(strays)}; choose from {list(cores)}"

    def _admission_problems(
        self, threads: Iterable[tuple[str, str, tuple[int, ...], Fraction]]
    ) -> Iterator[str]:
        """Deadline threads are admitted per root domain; an affinity stands for a partition.

        Each comes with its table, the key and the value of its affinity, and its bandwidth.
        """
        if self.rt_runtime == self.rt_period:
            return
        share = Fraction(self.rt_runtime, self.rt_period)
        if self.has_fair_server:
            share -= Fraction(self.fair_server_runtime, self.fair_server_period)
        loads: dict[tuple[int, ...], Fraction] = {}
        for table, key, own, bandwidth in threads:
            if any(set(own) & set(cores) for cores in loads if cores != own):
                yield (
                    f"{table}.{key}: deadline threads share a whole cpuset partition or "
                    "none of it; make the affinities equal or disjoint"
                )
            load = loads[own] = loads.get(own, 0) + bandwidth
            if load > share * len(own):
                yield (
                    f"{table}.budget: SCHED_DEADLINE's admission test refuses it, as the "
                    f"budgets take {float(load):.3g} cores of the "
                    f"{float(share * len(own)):.3g} allowed; lower a budget"
                )

    def unknowns(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        """These are no errors, so that a sweep over schedulers can include this one."""
        stated = system.scenario.vms  # without the threads of interrupts
        vms = {name: stated[name] for name in sorted(pool.vms) if name in stated}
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
        for name in pool.vms:
            vm = system.vms[name]
            if vm.cores and (used := system.vcpus[name][0].cores) != vm.cores and self.isolcpus:
                yield (
                    f"vms.{name}: Linux does not balance across isolcpus, so it stays on cores "
                    f'{list(used)}; give each vCPU its core with "pinning"'
                )
        runtime, period = self.real_time_limit()
        if real_time and runtime < period:
            gap = format_duration(period - runtime)
            cause = "the fair server" if self.has_fair_server else "RT throttling"
            yield (
                f"{cause} can stop {abridged(real_time)} for {gap} at a time if real-time "
                f"threads fill the core; set {pool.key}.{self.limit_remedy}"
            )

    def host_policy(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Policy:
        from hyperlag.model.machine.policies.linux_balance import Quota

        def quota(vm: Vm, cpus: float | None) -> list[Quota]:
            if cpus is None or vm.scheduling_class != "fair":
                return []
            return [Quota(round(cpus * vm.quota_period), vm.quota_period)]

        shared = {name: quota(vms[name], vms[name].cpus) for name in pool.vms}
        return self._policy(
            [vms[vcpu.vm].scheduling_class for vcpu in pool.vcpus],
            [shared[v.vm] + quota(vms[v.vm], vms[v.vm].cpus_per_vcpu) for v in pool.vcpus],
        )

    def _policy(self, classes: Sequence[str | None], quotas: list[list[Quota]]) -> Policy:
        from hyperlag.model.machine.policies.linux import Linux, Settings

        settings = Settings()
        settings.tick, settings.hrtick = self.tick, self.hrtick
        settings.rt_runtime, settings.rt_period = self.real_time_limit()
        settings.rr_timeslice, settings.has_fair_server = self.rr_timeslice, self.has_fair_server
        settings.round_robin = [name == "rr" for name in classes]
        settings.quotas = quotas
        return Linux(settings)

    def worst_starts(self, units: Sequence[Unit]) -> Iterator[tuple[Unit, list[Processor]]]:
        """A waking thread takes its last core from a lower class, even if another is idle."""
        pinned = [unit for unit in units if len(unit.allowed) == 1]
        below_fifo = {unit.last.index for unit in pinned if unit.weight}
        below_deadline = {unit.last.index for unit in pinned if not unit.budget}
        for unit in units:
            lower = below_deadline if unit.budget else () if unit.weight else below_fifo
            if lower and (starts := [each for each in unit.allowed if each.index in lower]):
                yield unit, starts

    def guest_problems(self, name: str, vm: Vm, tasks: Sequence[ResolvedTask]) -> Iterator[str]:
        every = (*range(vm.vcpus),)
        yield from self._setting_problems(f"vms.{name}.scheduler_settings", every)
        servers = []
        for task in tasks:
            key = f"vms.{task.name.replace('.', '.tasks.')}"
            if task.scheduling_class in ("fifo", "rr") and task.given.priority is not None:
                yield from _priority_problems(key, task.given.priority)
            if task.reservation:
                budget, period, due = task.reservation
                yield from outside(f"{key}.budget_period", period, *_DEADLINE_PERIODS)
                yield from outside(f"{key}.budget_deadline", due, _LEAST_BUDGET, period)
                yield from outside(f"{key}.budget", budget, _LEAST_BUDGET, due)
                servers.append((key, "vcpus", task.vcpus or every, Fraction(budget, period)))
        yield from self._admission_problems(servers)

    def guest_policy(self, tasks: Sequence[ResolvedTask]) -> Policy:
        return self._policy([task.scheduling_class for task in tasks], [[] for _ in tasks])

    def configure_task(self, unit: Unit, task: ResolvedTask) -> None:
        unit.group = unit.index
        if task.reservation:
            unit.budget, unit.period, unit.relative_deadline = task.reservation
        elif task.scheduling_class == "fair":
            unit.weight = _weight(task.given.nice)
        else:
            unit.priority = task.priority

    def guest_timers(self, tasks: Sequence[ResolvedTask], vcpus: int) -> Iterator[Arrivals]:
        classes = [task.scheduling_class for task in tasks]
        if "rr" in classes or classes.count("fair") > (vcpus == 1):
            yield Arrivals(self.tick)
        periods = [task.reservation.period for task in tasks if task.reservation]
        if self.limited_classes(set(classes)):
            periods += [self.real_time_limit()[1]] * vcpus
        # Each is stopped and resumed once in a period.
        yield from (Arrivals(period, period, burst=2) for period in periods)

    def limited_classes(self, present: Set[str | None]) -> Set[str]:
        runtime, period = self.real_time_limit()
        if runtime == period or (self.has_fair_server and "fair" not in present):
            return set()
        upper = ("fifo", "rr", "deadline") if self.has_fair_server else ("fifo", "rr")
        return {name for name in upper if name in present}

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
        key = "fair_server_period" if self.has_fair_server else "rt_period"
        yield f"{pool.key}.{key}", self.real_time_limit()[1], len(pool.cores)

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        return self.real_time_limit()[1], ()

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
        if self.has_fair_server:
            unthrottled = planner.set_pool(fair_server_runtime="0ms")
        floor = max(filter(None, (vms[name].priority for name in planner.rest)), default=0)
        top = min(max(_FIFO_TOP, floor + count), 99)
        # As few VMs as will do: a FIFO thread that stays busy starves the host's own.
        counts = dict.fromkeys((1, min(2, count), count))
        orders = dict.fromkeys(order[:n] for n in counts for order in planner.orders())
        unread = ("weight", "nice", "cpus", "cpus_per_vcpu", "quota_period")
        fifo = {"class": "fifo"} | dict.fromkeys((*unread, "budget", "period", "deadline"))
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


class _FairShareClass(_SchedulingClass):
    name = "fair"
    vm_keys = ("scheduling_class", "weight", "nice", "cpus", "cpus_per_vcpu", "quota_period")

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"weight": _weight(vm.nice)}

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        for key, cpus in (("cpus", vm.cpus), ("cpus_per_vcpu", vm.cpus_per_vcpu)):
            if cpus is None:
                continue
            yield from outside(f"vms.{name}.quota_period", vm.quota_period, MILLISECOND, SECOND)
            if round(cpus * vm.quota_period) < MILLISECOND:
                yield f"vms.{name}.{key}: Linux's least quota is 1 ms per period; raise it"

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
        limits = filter(None, [vm.cpus, vm.cpus_per_vcpu and vm.cpus_per_vcpu * vm.vcpus])
        quota = Fraction(min(limits, default=0))
        return share_by_weight(sharing, vcpu, _FAIR_SLICE, quota, vm.quota_period, per_vm=True)


class _FifoClass(_SchedulingClass):
    name = "fifo"
    vm_keys = ("scheduling_class", "priority")

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"priority": 80}  # above interrupt threads, which is why one asks for the class

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        return _priority_problems(f"vms.{name}", filled(vm.priority))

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
    least_budget = _LEAST_BUDGET
    least_period = _DEADLINE_PERIODS[0]

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {"deadline": vm.period}

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        yield from super().vm_problems(name, vm)
        if vm.period:
            key = f"vms.{name}.period"
            yield from outside(key, vm.period, *_DEADLINE_PERIODS)

    def rank(self, vm: Vm) -> tuple[int, int]:
        return 2, 0

    def server_demand(self, budget: int, period: int, overrun: int) -> list[Load]:
        # Overruns are repaid, but the refill that does so comes at once, and can itself be
        # overrun. And a server that wakes may start a period early.
        ahead = Load("other_vms", ONCE, 2 * overrun)
        return [Load("other_vms", Arrivals(period, period), budget), ahead]

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return constant_bandwidth(self, sharing, vcpu)
