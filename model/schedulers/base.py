"""What the rest of the product may ask of a scheduler, and the answer where it says nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.theory.demand import Arrivals, Load, NoBound, deferrable

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy, Processor, Unit
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.scenario.workload import ResolvedTask
    from hyperlag.model.studies.tuning.candidates import Planner
    from hyperlag.model.theory.supply import Guarantee

MICROSECOND, MILLISECOND, SECOND = 10**3, 10**6, 10**9
Tables = tuple[dict[str, object], dict[str, object]]


@dataclass(frozen=True)
class Candidate:
    """Settings for `tune` to try. Every discrete choice is fixed; budgets stay open."""

    settings: dict[str, object] = field(default_factory=dict)
    periods: dict[str, int] = field(default_factory=dict)
    """Of each VM whose budget is open."""
    grain: int = MICROSECOND
    own_cores: int = 0
    """Cores that the VMs without deadlines lose altogether."""

    def __or__(self, other: Candidate) -> Candidate:
        return Candidate(
            self.settings | other.settings,
            self.periods | other.periods,
            max(self.grain, other.grain),
            self.own_cores + other.own_cores,
        )


class Scheduler(Description):
    """A scheduler with its settings. A subclass needs a `name` and a `policy`, and nothing else.

    Its fields are its keys in `[hypervisor]` and `[pools.NAME]`. Times are in nanoseconds.
    """

    name: ClassVar[str]
    vm_keys: ClassVar[tuple[str, ...]] = ("priority", "budget", "period", "deadline", "weight")
    """The keys of `[vms.NAME]` that it reads."""
    vm_settings: ClassVar[type[Description]] = Description
    """Its fields are further keys of `[vms.NAME]`."""
    presets: ClassVar[dict[str, Tables]] = {}
    """Further names for `study` to compare, each with its pool's and its VMs' settings."""
    system_wide: ClassVar[tuple[str, ...]] = ()
    """Those of its settings that have one value for all pools, whichever table states them."""
    in_guests: ClassVar[bool] = False
    """Whether it can also schedule the tasks of a guest."""
    orders_tasks_by: ClassVar[Literal["priority", "deadline", "class"] | None] = None
    """Which analysis holds for a guest under it."""
    needs_hypervisor: ClassVar[bool] = False
    """It exists only in a hypervisor, so a profile of a bare machine lacks its costs."""
    hypervisor: ClassVar[str | None] = None
    """The one that it belongs to, as profiles name it; None if any could have it."""
    dedicated: ClassVar[bool] = False
    """Each vCPU owns a core."""
    has_slots: ClassVar[bool] = False
    """vCPUs take turns in slots that are theirs whether they have work or not."""
    always_switches: ClassVar[bool] = False
    """Each slot begins with a switch, even where the vCPU stays the same."""
    one_vcpu_at_a_time: ClassVar[bool] = False
    takes_budget: ClassVar[bool] = False
    """It holds a VM that has a budget to that budget in each period."""
    needs_budget: ClassVar[bool] = False
    least_budget: ClassVar[int] = 1
    least_period: ClassVar[int] = 1
    sections_hold_core: ClassVar[bool] = False
    """A non-preemptible section of a container or a process also holds off the host."""
    shortest_run: ClassVar[int] = 0
    """How long a simulation must be for all its behaviour to show."""
    export_tools: ClassVar[tuple[str, ...]] = ()
    """The first is the default."""
    unlisted_settings: ClassVar[str | None] = None
    """What `convert` must tell the user to add by hand; `{pool}` is the pool's name."""
    unlisted_budget: ClassVar[str | None] = None
    """What `convert` says of a VM for which it found no budget."""

    # Configuration.

    @property
    def label(self) -> str:
        return f"the {self.name} scheduler"

    def not_provided(self, what: str) -> str:
        return f"{what} is not provided by {self.label}"

    def for_class(self, scheduling_class: str) -> Scheduler:
        """The description that holds for one VM, if it has several scheduling classes."""
        return self

    def vm_defaults(self, vm: Vm) -> dict[str, int | None]:
        return {}

    def reachable(self, cores: tuple[int, ...], scheduling_class: str) -> tuple[int, ...]:
        """Those cores of an affinity to which a thread is ever moved."""
        return cores

    def place(self, vcpus: list[ResolvedVcpu], where: str) -> list[ResolvedVcpu]:
        """The vCPUs with the cores that they will really use."""
        return vcpus

    def completed(self, vcpus: Sequence[ResolvedVcpu], vms: Mapping[str, Vm]) -> Self:
        """With those defaults filled in that depend on the pool's vCPUs."""
        return self

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        """What the real system would refuse, each as "key: what is wrong; remedy"."""
        for name in pool.vms:
            yield from self.for_class(vms[name].scheduling_class).vm_problems(name, vms[name])

    def vm_problems(self, name: str, vm: Vm) -> Iterator[str]:
        if not (self.needs_budget or (vm.budget and "period" in self.vm_keys)):
            return
        if vm.budget is None or vm.period is None:
            yield (
                f'vms.{name}: {self.name} scheduling needs both "budget" and "period"; '
                "add what is missing"
            )
        elif vm.budget > vm.period:
            yield f"vms.{name}.budget: exceeds the period of {format_duration(vm.period)}; set both"
        elif "deadline" in self.vm_keys and not vm.budget <= deadline(vm) <= vm.period:
            yield f"vms.{name}.deadline: must lie between the budget and the period; move it there"
        else:
            yield from outside(f"vms.{name}.budget", vm.budget, self.least_budget, vm.period)

    def unknowns(self, system: System, pool: ResolvedPool) -> Iterable[str]:
        """What the scenario must still state before a verdict can be met."""
        return ()

    def remedy_for(self, ignored: set[str]) -> str | None:
        """How to get what these keys of a VM, which it does not read, were meant to give."""
        return None

    def warnings(self, system: System, pool: ResolvedPool) -> Iterable[str]:
        """Settings that are legal, and known to surprise."""
        return ()

    # Behaviour.

    def policy(self) -> Policy:
        """A fresh one for each run."""
        raise InputError(f"{self.not_provided('a policy')}; give its class a method `policy`")

    def host_policy(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Policy:
        """Override this instead of `policy` where that depends on the pool's VMs."""
        return self.policy()

    def configure(self, unit: Unit, vm: Vm) -> None:
        """Hand a VM's settings to one of its vCPUs."""
        for key in ("priority", "budget", "period", "weight", "cap", "extratime", "preemptible"):
            if (value := getattr(vm, key)) is not None:
                setattr(unit, key, value)
        unit.relative_deadline = vm.deadline or unit.period

    def keeps_idle_vcpus(self, native_wait: bool) -> bool:
        """Whether an idle guest's vCPU stays runnable, given whether its wait goes untrapped."""
        return native_wait

    def halt_polling(self) -> tuple[int, bool]:
        """The longest that a halted vCPU polls, and whether a miss halves that or ends it."""
        return 0, False

    def threads_interrupts(self) -> bool:
        return False

    def has_budget(self, vm: Vm) -> bool:
        return self.takes_budget and vm.budget is not None

    def runs_past_budget(self, vm: Vm) -> bool:
        return False

    def is_limited(self, vm: Vm) -> bool:
        """Whether the VM can be stopped even on a core of its own."""
        return self.has_budget(vm) and vm.budget != vm.period and not self.runs_past_budget(vm)

    def worst_starts(self, units: Sequence[Unit]) -> Iterable[tuple[Unit, list[Processor]]]:
        """The units that would do lasting harm if they happened to start on these processors."""
        return ()

    # Inside a guest.

    def guest_problems(self, name: str, vm: Vm, tasks: Sequence[ResolvedTask]) -> Iterable[str]:
        """What a guest with classes would refuse, in the form of `problems`."""
        return ()

    def guest_policy(self, tasks: Sequence[ResolvedTask]) -> Policy:
        """Override this instead of `policy` where that depends on the tasks."""
        return self.policy()

    def configure_task(self, unit: Unit, task: ResolvedTask) -> None:
        unit.priority = task.priority
        if task.period is not None:
            unit.period = task.period
        if task.deadline is not None:
            unit.relative_deadline = task.deadline

    def guest_timers(self, tasks: Sequence[ResolvedTask], vcpus: int) -> Iterable[Arrivals]:
        """When it may switch among these tasks of its own accord."""
        return ()

    def limited_classes(self, present: Set[str | None]) -> Set[str]:
        """Those of the classes on one core that `real_time_limit` can stop."""
        return set()

    # Timers.

    def timers(self, cores: int) -> Iterable[Arrivals]:
        """When it may interrupt so many cores, other than for a budget."""
        raise NoBound(self.not_provided("a bound on its timer interrupts"))

    def budget_timers(self, vm: Vm) -> Iterable[Arrivals]:
        budget, period = reservation(vm)
        return Arrivals(period, period), Arrivals(period, period - budget)

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float] | None:
        """Timer interrupts and switches per nanosecond, with so many cores busy and so many
        contended; None where they follow from the budgets."""
        return None

    def recurring(self, pool: ResolvedPool) -> Iterable[tuple[str, int, int]]:
        """Keys whose value sets a run's size: each with its period, and its events in that."""
        return ()

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]] | None:
        """Its own period, with the instants in it at which supply can end or begin."""
        return None

    # Guaranteed service.

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        """The least that the vCPU is given; raises `NoBound` where that is nothing."""
        raise NoBound(f"{self.not_provided('a guarantee')}; simulate it instead")

    def displacers(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Sequence[ResolvedVcpu]:
        """The vCPUs that can take a core from it while it has budget. Each time costs switches."""
        return sharing.preemptors(vcpu)

    def rank(self, vm: Vm) -> tuple[int, int]:
        """A vCPU is never put before one of higher rank."""
        return 0, 0

    def real_time_limit(self) -> tuple[int, int]:
        """After how much of which period its real-time classes can be stopped on a core."""
        return SECOND, SECOND

    def overrun(self) -> int:
        """How late it can notice that a budget has ended."""
        return 0

    def server_demand(self, budget: int, period: int, overrun: int) -> list[Load]:
        """The most that a vCPU with this budget takes from others."""
        return [deferrable("other_vms", min(budget + overrun, period), period)]

    def turn_among_equals(self) -> int | None:
        """After how long a vCPU gives way to one of its own rank."""
        return None

    def budget_quantum(self) -> int | None:
        """What budgets and periods must be multiples of."""
        return None

    def admitted_share(self) -> float:
        """The part of a core that budgets may add up to."""
        return 1

    # Tuning.

    def independent_cores(self, planner: Planner) -> Candidate:
        """Settings under which pinned vCPUs do not affect the scheduling of other cores."""
        return Candidate()

    def candidates(self, planner: Planner) -> Iterable[Candidate]:
        """Settings worth trying, those closest to the user's own first."""
        return [Candidate()]

    def has_candidates(self) -> bool:
        return type(self).candidates is not Scheduler.candidates

    def period_of(self, vm: Vm) -> int | None:
        return vm.period

    def reserved_cores(self, name: str, vm: Vm) -> float | None:
        if not self.has_budget(vm):
            return None
        budget, period = reservation(vm)
        return vm.vcpus * budget / period

    def budget_settings(
        self, pool: ResolvedPool, budgets: Mapping[str, int], periods: Mapping[str, int]
    ) -> dict[str, object]:
        """The keys that give VMs these budgets."""
        return {
            f"vms.{name}.{key}": write_duration(times[name])
            for name in budgets
            for key, times in (("budget", budgets), ("period", periods))
        }

    # Real systems.

    def export(self, exporter: Exporter, tool: str) -> Iterable[str]:
        """The whole system as lines for one of `export_tools`, which every pool has."""
        raise InputError(self.not_provided("an export"))

    def linux_class(self, vm: Vm) -> Literal["fair", "fifo", "rr", "deadline"] | None:
        """The class in which Linux threads behave like the VM, for measuring it."""
        return None


def filled(setting: int | None) -> int:
    """A setting that `vm_defaults` or `vm_problems` has made sure of."""
    assert setting is not None
    return setting


def reservation(vm: Vm) -> tuple[int, int]:
    return filled(vm.budget), filled(vm.period)


def deadline(vm: Vm) -> int:
    """Of a VM that has a budget."""
    return vm.deadline or filled(vm.period)


def outside(key: str, value: int, low: int, high: int) -> Iterator[str]:
    if not low <= value <= high:
        yield (
            f"{key}: the real scheduler refuses {format_duration(value)}; "
            f"use {format_duration(low)} to {format_duration(high)}"
        )
