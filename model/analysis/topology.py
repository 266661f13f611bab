"""Who shares which core, and where each interrupt goes: what stays the same in every round."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar

from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.back_ends import back_end_name, with_kernel_threads
from hyperlag.model.scenario.devices import Device
from hyperlag.model.scenario.guests import Task
from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
from hyperlag.model.scenario.system import (
    ResolvedInterrupt,
    System,
    thread_name,
)
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.theory.demand import Arrivals, StallLengths

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class InterruptSource:
    name: str
    kind: Literal["device", "timer", "start", "tick", "message", "ipi"]
    vm: str | None
    targets: tuple[ResolvedVcpu, ...]
    """The vCPUs that it may go to; none for the host's own."""
    lands: frozenset[int]
    """The cores that it may land on."""
    handler: ResolvedCost
    task: ResolvedTask | None = None
    """The task that it releases; for an IPI, the one whose jobs cause it."""
    line: ResolvedInterrupt | None = None
    tick: int | None = None
    """The period of a tick."""
    timer: Arrivals | None = None
    """For an IPI that no task causes: when the guest's scheduler may switch of its own accord."""
    sender: ResolvedTask | None = None
    """The task whose completions raise it: that of a message, or a device's back end."""

    @cached_property
    def reaches(self) -> frozenset[int]:
        """The cores of its vCPUs."""
        return cores_of(self.targets)

    @property
    def releases(self) -> bool:
        return self.task is not None and self.kind != "ipi"


def cores_of(vcpus: tuple[ResolvedVcpu, ...]) -> frozenset[int]:
    return frozenset().union(*(vcpu.cores for vcpu in vcpus))


def _linked_vcpus(system: System) -> dict[ResolvedVcpu, tuple[ResolvedVcpu, ...]]:
    """For each vCPU, those to which overlapping affinities let a switch on it spread."""
    linked: dict[ResolvedVcpu, tuple[ResolvedVcpu, ...]] = {
        vcpu: (vcpu,) for vcpus in system.vcpus.values() for vcpu in vcpus
    }
    for task in {(task.vm, task.vcpus): task for task in system.tasks.values()}.values():
        joined = {other for vcpu in system.vcpus_of(task) for other in linked[vcpu]}
        linked |= dict.fromkeys(joined, tuple(sorted(joined, key=lambda vcpu: vcpu.index)))
    return linked


def is_woken_from_afar(system: System, task: ResolvedTask) -> bool:
    """Whether a vCPU that the task does not run on may be the one to release it."""
    if task.vcpus is None or task.release in ("timer", "busy", "once"):
        return False
    line = None if task.release == "task" else system.lines.get(str(task.releaser))
    return line is None or line.given.vcpu not in task.vcpus


def _guest_timers(
    system: System, linked: Mapping[ResolvedVcpu, tuple[ResolvedVcpu, ...]]
) -> Iterator[InterruptSource]:
    groups: dict[tuple[ResolvedVcpu, ...], list[ResolvedTask]] = defaultdict(list)
    for task in system.tasks.values():
        if task.scheduling_class:
            groups[linked[system.vcpus_of(task)[0]]].append(task)
    handler = system.costs["guest_handler"]
    for vcpus, tasks in groups.items():
        vm = vcpus[0].vm
        for number, timer in enumerate(system.guest_scheduler(vm).guest_timers(tasks, len(vcpus))):
            for vcpu in vcpus:
                name, lands = f"scheduler {vm}/{vcpu.index}/{number}", frozenset(vcpu.cores)
                yield InterruptSource(name, "ipi", vm, (vcpu,), lands, handler, timer=timer)


def find_sources(
    system: System, linked: Mapping[ResolvedVcpu, tuple[ResolvedVcpu, ...]]
) -> Iterator[InterruptSource]:
    targets: tuple[ResolvedVcpu, ...]
    for name, line in system.lines.items():
        targets = (system.vcpus[line.vm][line.given.vcpu],) if line.vm else ()
        lands = cores_of(targets) if line.core is None else frozenset([line.core])
        task = system.tasks[line.task] if line.task else None
        sender = None
        if via := line.given.via:
            sender, lands = system.tasks[back_end_name(via, name)], cores_of(system.vcpus[via])
        yield InterruptSource(
            f"device {name}",
            "device",
            line.vm,
            targets,
            lands,
            line.handler,
            task,
            line,
            sender=sender,
        )
    cores = {vm: cores_of(vcpus) for vm, vcpus in system.vcpus.items()}
    handler = system.costs["guest_handler"]
    for name, task in system.tasks.items():
        vm, targets = task.vm, system.vcpus_of(task)
        lands = cores[vm] if task.vcpus is None else cores_of(targets)
        if task.release == "timer":
            yield InterruptSource(f"timer {name}", "timer", vm, targets, lands, handler, task)
        if task.release == "busy" or task.given.initial:
            yield InterruptSource(f"start {name}", "start", vm, targets, lands, handler, task)
        for sender in (system.tasks[each] for each in task.senders):
            if sender.vm != vm:
                label, lands = f"message {name} from {sender.name}", cores[sender.vm]
                yield InterruptSource(
                    label, "message", vm, targets, lands, handler, task, sender=sender
                )
        if len(reached := linked[targets[0]]) > 1 or is_woken_from_afar(system, task):
            lands = cores[vm] if task.vcpus is None else cores_of(reached)
            yield InterruptSource(f"ipi {name}", "ipi", vm, reached, lands, handler, task)
    yield from _guest_timers(system, linked)
    for vm, guest in system.vms.items():
        for vcpu in system.vcpus[vm] if guest.tick else ():
            name, lands = f"tick {vm}/{vcpu.index}", frozenset(vcpu.cores)
            handler = system.tick_handler(vm)
            yield InterruptSource(name, "tick", vm, (vcpu,), lands, handler, tick=guest.tick)


class _ByCore(Generic[T]):
    """Things that may be on sets of cores. There are far fewer different sets than things."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._rows: dict[frozenset[int], list[int]] = defaultdict(list)
        self._known: dict[frozenset[int], list[T]] = {}

    def add(self, item: T, cores: frozenset[int]) -> None:
        self._rows[cores].append(len(self.items))
        self.items.append(item)

    def on(self, cores: Iterable[int]) -> list[T]:
        """In the order of the first of these cores that each may be on."""
        if (key := frozenset(cores)) not in self._known:
            firsts = ((min(own & key), rows) for own, rows in self._rows.items() if own & key)
            places = sorted((first, row) for first, rows in firsts for row in rows)
            self._known[key] = [self.items[row] for _, row in places]
        return self._known[key]


def _find_loops(tasks: Mapping[str, ResolvedTask]) -> dict[str, tuple[ResolvedTask, ...]]:
    """For each task that lies on a loop, the tasks of that loop."""
    loops: dict[str, tuple[ResolvedTask, ...]] = {}
    seen = set()
    for task in tasks.values():
        path = []
        while task.in_loop and task.name not in seen:
            seen.add(task.name)
            path.append(task.name)
            task = tasks[str(task.releaser)]
        if task.name in path:
            names = path[path.index(task.name) :]
            loops.update(dict.fromkeys(names, tuple(tasks[name] for name in names)))
    return loops


class Topology:
    is_whole = True
    """False once some interrupts are left out."""

    def __init__(self, system: System) -> None:
        self.system = system = with_kernel_threads(system)
        self.threads = {
            thread_name(name): line
            for name, line in system.lines.items()
            if thread_name(name) in system.vms
        }
        """The line that each interrupt thread serves."""
        self.cores = {vm: cores_of(vcpus) for vm, vcpus in system.vcpus.items()}
        self.loops = _find_loops(system.tasks)
        self.tasks_of: dict[str, list[ResolvedTask]] = {vm: [] for vm in system.vms}
        for task in system.tasks.values():
            self.tasks_of[task.vm].append(task)
        self.holders_of = {
            vm: [task for task in tasks if task.given.sections]
            for vm, tasks in self.tasks_of.items()
        }
        """The tasks that have sections."""
        self.stalls = system.costs.stalls
        self.stall_lengths: dict[tuple[int, int], StallLengths] = {}
        """By stall and longest length; filled as they are needed."""
        self.linked = _linked_vcpus(system)
        self.sources = {source.name: source for source in find_sources(system, self.linked)}
        self.pools = {core: pool for pool in system.pools for core in pool.cores}
        self._schedulers = {vm: system.scheduler_of(vm) for vm in system.vms}
        self._vcpus: _ByCore[ResolvedVcpu] = _ByCore()
        self._landing: _ByCore[InterruptSource] = _ByCore()
        self._bound: _ByCore[InterruptSource] = _ByCore()
        self._targeting: dict[ResolvedVcpu, list[InterruptSource]] = defaultdict(list)
        self._releasing: dict[str, list[InterruptSource]] = defaultdict(list)
        self._aborting = {t.vm for t in system.tasks.values() if t.given.overrun == "abort"}
        self._neighbours: dict[ResolvedVcpu, list[ResolvedVcpu]] = {}
        self._preemptors: dict[ResolvedVcpu, list[ResolvedVcpu]] = {}
        self.ranks = {vm: self._schedulers[vm].rank(given) for vm, given in system.vms.items()}
        """A vCPU is never put before one of higher rank."""
        for vcpu in (vcpu for pool in system.pools for vcpu in pool.vcpus):
            self._vcpus.add(vcpu, frozenset(vcpu.cores))
        for source in self.sources.values():
            self._add(source)
            if source.task and source.releases:
                self._releasing[source.task.name].append(source)

    def without(self, sources: Sequence[InterruptSource]) -> "Topology":
        """As if these interrupts took no time. They still release their tasks."""
        if not sources:
            return self

        absent, topology = set(sources), copy.copy(self)
        topology._landing, topology._bound, topology.is_whole = _ByCore(), _ByCore(), False
        topology._targeting = defaultdict(list)
        for source in self.sources.values():
            if source not in absent:
                topology._add(source)
        return topology

    def _add(self, source: InterruptSource) -> None:
        self._landing.add(source, source.lands)
        self._bound.add(source, source.reaches)
        for vcpu in source.targets:
            self._targeting[vcpu].append(source)

    def known_offset(self, source: Task | Device) -> int | None:
        known = "offset" in source.model_fields_set or self.system.scenario.phasing == "aligned"
        return source.offset if known else None

    def tasks_on(self, vcpu: ResolvedVcpu) -> list[ResolvedTask]:
        return [t for t in self.tasks_of[vcpu.vm] if t.vcpus is None or vcpu.index in t.vcpus]

    def pool_of(self, vcpu: ResolvedVcpu) -> ResolvedPool:
        return self.pools[vcpu.cores[0]]

    def vcpus_on(self, cores: Iterable[int]) -> list[ResolvedVcpu]:
        return self._vcpus.on(cores)

    def neighbours(self, vcpu: ResolvedVcpu) -> list[ResolvedVcpu]:
        if vcpu not in self._neighbours:
            self._neighbours[vcpu] = [o for o in self.vcpus_on(vcpu.cores) if o is not vcpu]
        return self._neighbours[vcpu]

    def preemptors(self, vcpu: ResolvedVcpu) -> list[ResolvedVcpu]:
        if vcpu not in self._preemptors:
            ranks, own = self.ranks, self.ranks[vcpu.vm]
            self._preemptors[vcpu] = [o for o in self.neighbours(vcpu) if ranks[o.vm] >= own]
        return self._preemptors[vcpu]

    def landing_on(self, cores: Iterable[int]) -> list[InterruptSource]:
        return self._landing.on(cores)

    def bound_for(self, cores: Iterable[int]) -> list[InterruptSource]:
        """The interrupts of the vCPUs that may run on these cores."""
        return self._bound.on(cores)

    def sources_of(self, vcpu: ResolvedVcpu) -> list[InterruptSource]:
        return self._targeting[vcpu]

    def releasing(self, task: str) -> list[InterruptSource]:
        return self._releasing[task]

    def runs_vms(self, cores: Iterable[int]) -> bool:
        """Whether an interrupt there can meet a guest that exits."""
        return any(self.system.vms[vcpu.vm].kind == "vm" for vcpu in self.vcpus_on(cores))

    def scheduler(self, vcpu: ResolvedVcpu) -> Scheduler:
        return self._schedulers[vcpu.vm]

    def is_server(self, vcpu: ResolvedVcpu) -> bool:
        """Whether it has a budget that it spends only when it has work."""
        scheduler = self.scheduler(vcpu)
        return scheduler.has_budget(self.system.vms[vcpu.vm]) and not scheduler.has_slots

    def is_pinned(self, vcpu: ResolvedVcpu) -> bool:
        """Whether it is its VM's only vCPU, and has only one core to run on."""
        return len(vcpu.cores) == self.system.vms[vcpu.vm].vcpus == 1

    def is_static(self, cores: Iterable[int]) -> bool:
        """Whether these cores never switch, nor enter a guest but for an interrupt."""
        return all(self.pools[core].scheduler.dedicated for core in cores)

    def is_local(self, source: InterruptSource) -> bool:
        """Whether it lands on the one core that its vCPU can run on, and goes straight on."""
        one_core = len(source.lands) == 1 and source.reaches == source.lands
        return one_core and not self.is_deferred(source)

    def is_private(self, source: InterruptSource) -> bool:
        """Whether its core runs a guest only when its own vCPU is awake."""
        alone = self.is_local(source) and len(self.vcpus_on(source.lands)) == 1
        return (
            alone
            and source.vm not in self._aborting
            and len(self.system.vcpus[source.vm or ""]) == 1
        )

    def may_kick(self, source: InterruptSource) -> bool:
        return bool(source.targets) and not self.is_local(source)

    def may_bypass(self, source: InterruptSource) -> bool:
        if source.vm is None or source.kind == "message":
            return False
        delivery = source.line.delivery if source.line else self.system.vms[source.vm].delivery
        return delivery == "direct" or (delivery == "posted" and source.kind in ("device", "ipi"))

    def is_deferred(self, source: InterruptSource) -> bool:
        """Whether it waits for a thread or a back end on its way."""
        return self.is_threaded(source) or (source.kind == "device" and source.sender is not None)

    def is_threaded(self, source: InterruptSource) -> bool:
        return source.line is not None and thread_name(source.line.name) in self.threads
