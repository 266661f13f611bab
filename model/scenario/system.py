"""A scenario with every default filled in and every reference checked.

Simulation and analysis both start here, so they cannot disagree on what a file means.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.costs import Costs, ResolvedCost
from hyperlag.model.platform.interference import NO_LOAD, TaskSlowdown
from hyperlag.model.platform.profile import UNNAMED, Delivery, Profile, Vwfi, load_profile
from hyperlag.model.scenario.devices import Camera, Interrupt
from hyperlag.model.scenario.guests import Task, Vm
from hyperlag.model.scenario.neighbours import Neighbours
from hyperlag.model.scenario.placement import (
    ResolvedPool,
    ResolvedVcpu,
    check_core,
    place,
    with_host_defaults,
)
from hyperlag.model.scenario.requirements import Requirement, requirements_of
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.warnings import (
    hypervisor_mismatches,
    ignored_classes,
    ignored_guest_settings,
    ignored_settings,
)
from hyperlag.model.scenario.workload import (
    ResolvedTask,
    camera_period,
    capture_cost,
    guest_scheduler,
    resolve_tasks,
)
from hyperlag.model.schedulers.base import Scheduler


@dataclass(frozen=True)
class ResolvedInterrupt:
    """An interrupt line: a device's interrupt or a camera's."""

    name: str
    given: Interrupt | Camera
    vm: str | None
    period: int | None
    core: int | None
    """Where it lands; None follows its vCPU."""
    delivery: Delivery
    handler: ResolvedCost
    task: str | None
    capture: ResolvedCost | None
    """Host work that follows the ISR: a camera's capture, where it has a core of its own."""
    back_end: ResolvedCost | None
    """The work of the VM that handles it first, if one does."""

    @property
    def deadline(self) -> int | None:
        return self.given.deadline if isinstance(self.given, Interrupt) else None


@dataclass(frozen=True, eq=False)
class System:
    scenario: Scenario
    costs: Costs
    vwfi: Vwfi
    pools: tuple[ResolvedPool, ...]
    vms: dict[str, Vm]
    """With `kind`, `delivery` and the host scheduler's defaults filled in."""
    vcpus: dict[str, tuple[ResolvedVcpu, ...]]
    tasks: dict[str, ResolvedTask]
    lines: dict[str, ResolvedInterrupt]
    warnings: tuple[str, ...]
    neighbours: Neighbours
    requirements: tuple[Requirement, ...]
    crowded_at: int | None = None
    """In a search: the instant at which the arrivals that come by chance are brought together."""
    extreme_arrivals: bool = False
    """In a search: each jitter is none or all, and random gaps are often at their longest."""

    @property
    def unknowns(self) -> list[str]:
        """Why no verdict on this system can be met, each with what would settle it."""
        unknowns = [f"{text}; calibrate there" for text in self.costs.extrapolations]
        if self.costs.profile == UNNAMED:
            unknowns.append(
                "no profile was named, so no overhead is known; set platform.profile, to "
                '"ideal" if none is meant'
            )
        if self.costs.profile.kind != "vm" and any(
            vm.kind == "vm" or self.scheduler_of(name).needs_hypervisor
            for name, vm in self.vms.items()
        ):
            unknowns.append(
                f'profile "{self.costs.profile.name}" shows no hypervisor, so its overhead is not '
                "known; measure in a guest, and calibrate with --kind vm"
            )
        unknowns += [
            f'the scenario leaves out {what}; allow for that, and delete it from "unmodelled"'
            for what in self.scenario.unmodelled
        ]
        unknowns += self.neighbours.unknowns
        unknowns += hypervisor_mismatches(self.pools, self.vms, self.costs.profile)
        for pool in self.pools:
            unknowns += pool.scheduler.unknowns(self, pool)
        unknowns += [
            f'{name} names no class, and the fair class ignores its priority; set class = "fifo"'
            for name, task in sorted(self.tasks.items())
            if task.scheduling_class and task.given.priority is not None
            if "scheduling_class" not in task.given.model_fields_set
        ]
        unknowns += [
            f'the rate of {name} was made up by convert; state it, and drop "-placeholder"'
            for name in sorted(self.scenario.interrupts)
            if name.endswith("-placeholder")
        ]
        return unknowns + [
            f"{name} was made up by convert; replace it with the VM's own tasks, or a busy one"
            for name, task in sorted(self.tasks.items())
            if name.endswith(".placeholder") and task.release != "busy"
        ]

    def before(self, tasks: Iterable[str]) -> dict[str, tuple[str, ...]]:
        """These tasks and all that they wait for, however indirectly, each with its senders."""
        senders: dict[str, tuple[str, ...]] = {}
        for name in (names := list(tasks)):
            if name not in senders:
                senders[name] = self.tasks[name].senders
                names += senders[name]
        return senders

    def tasks_of(self, requirement: Requirement) -> list[ResolvedTask]:
        """The task that it is about, or those of its chain; none for an interrupt."""
        if requirement.table == "chains":
            return [self.tasks[name] for name in self.scenario.chains[requirement.name].tasks]
        return [self.tasks[requirement.name]] if requirement.table == "tasks" else []

    def names_of(self, requirement: Requirement) -> list[str]:
        """Of its tasks, or of its interrupt."""
        return [task.name for task in self.tasks_of(requirement)] or [requirement.name]

    def vms_of(self, requirement: Requirement) -> list[str]:
        if requirement.table == "interrupts":
            line = self.lines[requirement.name]
            return [vm for vm in (line.vm, line.given.via) if vm]
        return list(dict.fromkeys(task.vm for task in self.tasks_of(requirement)))

    def pool_of(self, vm: str) -> ResolvedPool:
        return next(pool for pool in self.pools if pool.name == self.vcpus[vm][0].pool)

    def scheduler_of(self, vm: str) -> Scheduler:
        """The host's scheduler, as it applies to this VM."""
        return self.pool_of(vm).scheduler.for_class(self.vms[vm].scheduling_class)

    def guest_scheduler(self, vm: str) -> Scheduler:
        return guest_scheduler(self.vms[vm], f"{self.scenario.where}: vms.{vm}")

    def vcpus_of(self, task: ResolvedTask) -> tuple[ResolvedVcpu, ...]:
        own = self.vcpus[task.vm]
        return own if task.vcpus is None else tuple(own[index] for index in task.vcpus)

    def tick_handler(self, vm: str) -> ResolvedCost:
        own = self.vms[vm].tick_handler
        return self.costs["guest_handler"] if own is None else self.costs.work("handler", own)

    def handler_slowdown(self, line: ResolvedInterrupt) -> TaskSlowdown | None:
        """A device's handler and capture are as sensitive as the task that it releases."""
        return self.tasks[line.task].given.slowdown if line.task else None

    def never_blocks(self, vm: str) -> bool:
        """Whether an idle guest keeps its vCPU runnable, once that has woken."""
        native_wait = self.vwfi == "native" and self.vms[vm].kind == "vm"
        return self.pool_of(vm).scheduler.keeps_idle_vcpus(native_wait)


def resolve(scenario: Scenario, profile: Profile | None = None) -> System:
    """Check the scenario as a whole. `profile` stands in for the one that it names."""
    if any(vm.count for vm in scenario.vms.values()):  # built in Python, not from a document
        scenario = scenario.with_settings({})
    profile = profile or load_profile(scenario.platform.profile)
    costs = Costs(profile, scenario.platform, scenario.where)
    for name, stall in scenario.platform.stalls.items():
        check_core(scenario, f"platform.stalls.{name}.cores", stall.cores or ())
    pools = place(scenario)
    vcpus: dict[str, tuple[ResolvedVcpu, ...]] = dict.fromkeys(scenario.vms, ())
    vms = dict(scenario.vms)
    warnings: list[str] = []
    for pool in pools:
        for vcpu in pool.vcpus:
            vcpus[vcpu.vm] += (vcpu,)
        for name in pool.vms:
            where = f"{scenario.where}: vms.{name}"
            vm = with_host_defaults(scenario.vms[name], pool.scheduler, where)
            delivery = vm.delivery or scenario.hypervisor.delivery or profile.delivery
            vms[name] = vm.model_copy(
                update={"kind": vm.kind or profile.kind, "delivery": delivery}
            )
        for problem in pool.scheduler.problems(pool, vms):
            raise InputError(f"{scenario.where}: {problem}")
        warnings += ignored_settings(scenario, pool)
    warnings += hypervisor_mismatches(pools, vms, profile)
    _check_devices(scenario)
    tasks = resolve_tasks(scenario, costs)
    warnings += ignored_classes(tasks.values())
    warnings += ignored_guest_settings(scenario)
    lines = _lines(scenario, costs, vms, vcpus, tasks)
    costs.stalls  # noqa: B018  looked up now, so that their warnings are in the list
    vwfi = scenario.hypervisor.vwfi or profile.vwfi
    neighbours = Neighbours(scenario, costs, vcpus, tasks)
    warned = (*costs.warnings, *warnings, *neighbours.warnings)
    required = tuple(requirements_of(scenario, tasks))
    return System(
        scenario, costs, vwfi, pools, vms, vcpus, tasks, lines, warned, neighbours, required
    )


def _devices(scenario: Scenario) -> list[tuple[str, str, Interrupt | Camera]]:
    return [
        *((f"interrupts.{name}", name, given) for name, given in scenario.interrupts.items()),
        *((f"cameras.{name}", name, given) for name, given in scenario.cameras.items()),
    ]


def _check_devices(scenario: Scenario) -> None:
    for key, name, device in _devices(scenario):
        where = f"{scenario.where}: {key}"
        if isinstance(device, Camera):
            if name in scenario.interrupts:
                raise InputError(f"{where}: an interrupt has the same name; rename one")
            if device.capture_core is not None:
                check_core(scenario, f"{key}.capture_core", (device.capture_core,))
        if device.core is not None:
            check_core(scenario, f"{key}.core", (device.core,))
        if device.via is not None:
            _check_back_end(scenario, device, device.via, where)
        if device.vm is None:
            continue
        if device.vm not in scenario.vms:
            raise InputError(f'{where}.vm: no VM "{device.vm}"; {suggest(device.vm, scenario.vms)}')
        if device.vcpu >= scenario.vms[device.vm].vcpus:
            raise InputError(f"{where}.vcpu: the VM has no vCPU {device.vcpu}; they count from 0")


def _check_back_end(scenario: Scenario, device: Interrupt | Camera, via: str, where: str) -> None:
    if via not in scenario.vms:
        raise InputError(f'{where}.via: no VM "{via}"; {suggest(via, scenario.vms)}')
    if device.vm in (None, via):
        raise InputError(f'{where}.via: a back end serves another VM; name that one in "vm"')
    if device.via_vcpu >= scenario.vms[via].vcpus:
        raise InputError(f'{where}.via_vcpu: "{via}" has no vCPU {device.via_vcpu}; count from 0')
    if isinstance(device, Camera) and device.capture_core is not None:
        raise InputError(f'{where}: with "via", the capture goes in "via_cost"; drop capture_core')


def _lines(
    scenario: Scenario,
    costs: Costs,
    vms: dict[str, Vm],
    vcpus: dict[str, tuple[ResolvedVcpu, ...]],
    tasks: dict[str, ResolvedTask],
) -> dict[str, ResolvedInterrupt]:
    shields = {c: n for n, vm in vms.items() if vm.shielded for v in vcpus[n] for c in v.cores}
    open_core = next((core for core in range(scenario.platform.cores) if core not in shields), 0)
    released = {t.releaser: name for name, t in tasks.items() if t.release != "task"}
    lines = {}
    for _, name, device in _devices(scenario):
        core, period, capture = device.core, device.interval, None
        if isinstance(device, Camera):
            period = camera_period(scenario, costs, name)
            if device.capture_core is not None:
                core, capture = device.capture_core, capture_cost(costs, device)
        if core is None and device.vm is None:
            core = 0
        taker = device.via or device.vm
        if core is not None and shields.get(core, taker) != taker:
            core = open_core
        if device.handler is not None:
            handler = costs.work("handler", device.handler)
        else:
            handler = costs["guest_handler" if device.vm else "irq_thread"]
        back_end = costs["back_end"] if device.via else None
        if device.via_cost is not None:
            back_end = costs.work("via_cost", device.via_cost)
        delivery = device.delivery or (vms[device.vm].delivery if device.vm else None)
        lines[name] = ResolvedInterrupt(
            name=name,
            given=device,
            vm=device.vm,
            period=period,
            core=core,
            delivery=delivery or "reinject",
            handler=handler,
            task=released.get(name),
            capture=capture,
            back_end=back_end,
        )
    return lines


def thread_name(line: str) -> str:
    """Of both the process and its task. No VM can have this name, because of the dot."""
    return f"irq.{line}"


def with_interrupt_threads(system: System) -> System:
    """Add a real-time process of the host for each threaded line, which stays on its core."""
    vms, vcpus = dict(system.vms), dict(system.vcpus)
    tasks, lines = dict(system.tasks), dict(system.lines)
    pools = []
    for pool in system.pools:
        threads: list[ResolvedVcpu] = []
        for line in system.lines.values() if pool.scheduler.threads_interrupts() else ():
            core = line.core
            if core is None and line.vm is not None:
                core = vcpus[line.vm][line.given.vcpu].cores[0]
            if core not in pool.cores or line.back_end:
                continue
            name = thread_name(line.name)
            settings = {"kind": "process", "class": "fifo", "priority": line.given.thread_priority}
            vms[name] = Vm.model_validate(settings)
            vcpus[name] = (ResolvedVcpu(name, 0, pool.name, (core,)),)
            threads += vcpus[name]
            work = [line.handler if line.vm is None else system.costs["irq_thread"]]
            work += [line.capture] if line.capture else []
            given = Task(load=NO_LOAD, slowdown=system.handler_slowdown(line))
            tasks[name] = ResolvedTask(
                name, name, given, "interrupt", None, None, None, 0, (*work,), (), False
            )
            lines[line.name] = replace(line, core=core)
        pools.append(replace(pool, vcpus=(*pool.vcpus, *threads)))
    return replace(system, pools=tuple(pools), vms=vms, vcpus=vcpus, tasks=tasks, lines=lines)
