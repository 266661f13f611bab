"""Tasks from a table or a model, and the VMs and vCPUs that they run on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import parse_duration
from hyperlag.model.converters.draft import ConversionNotes, Settings, Urgent, scenario_name
from hyperlag.model.schedulers.xen import DOM0

_COMPARED = 300  # tasks; enough to tell a direction


@dataclass(eq=False)
class DraftTask:
    name: str
    settings: Settings
    vm: str | None = None
    cores: frozenset[int] | None = None
    is_handler: bool = False
    by_deadline: bool = False
    releases: list["DraftTask"] = field(default_factory=list)

    @property
    def deadline(self) -> int:
        return parse_duration(self.settings.get("deadline") or self.settings.get("period") or "0")


@dataclass
class TaskSet:
    where: str
    title: str
    """The name of its file or sheet, which may be a VM's."""
    tasks: list[DraftTask]
    names_vcpus: bool = False
    """Whether its cores are counted within the VM, and not on the host."""
    chains: dict[str, tuple[list[DraftTask], Settings]] = field(default_factory=dict)


def deadline_trend(tasks: Sequence[DraftTask]) -> Urgent | None:
    """The direction under which shorter deadlines are mostly the more urgent."""
    ranked = [t for t in tasks if "priority" in t.settings and t.deadline and not t.is_handler]
    points = [((t.vm, t.cores), t.settings["priority"], t.deadline) for t in ranked[:_COMPARED]]
    slopes = [(a[1] - b[1]) * (a[2] - b[2]) for a, b in combinations(points, 2) if a[0] == b[0]]
    trend = sum((slope > 0) - (slope < 0) for slope in slopes)
    return None if not trend else "lowest" if trend > 0 else "highest"


def order_priorities(tasks: Sequence[DraftTask], urgent: Urgent) -> None:
    """Make higher more urgent, and put interrupt handlers above every task."""
    given = [task.settings["priority"] for task in tasks if "priority" in task.settings]
    low, high = min(given, default=0), max(given, default=0)
    for task in tasks:
        if "priority" in task.settings and urgent == "lowest":
            task.settings["priority"] = low + high - task.settings["priority"]
        if task.is_handler:
            task.settings["priority"] = task.settings.get("priority", low) + high - low + 1


def _group_by_cores(tasks: Sequence[DraftTask]) -> None:
    """A VM for each group of cores that no task leaves."""
    group_of: dict[int, frozenset[int]] = {}
    for cores in {task.cores for task in tasks if task.cores}:
        group = cores.union(*{group_of[core] for core in cores if core in group_of})
        group_of |= dict.fromkeys(group, group)
    apart = all(task.cores for task in tasks) and len(set(group_of.values())) > 1
    for task in tasks:
        task.vm = f"core{min(group_of[min(task.cores)])}" if apart and task.cores else "guest"


def host_for(sets: Sequence[TaskSet], cores: int | None, notes: ConversionNotes) -> dict[str, Any]:
    """With no host described: the VMs that the tasks name, or else one for each set of cores."""
    tasks = [task for each in sets for task in each.tasks]
    within_vms = any(each.names_vcpus and any(t.vm for t in each.tasks) for each in sets)
    _group_by_cores([task for task in tasks if task.vm is None])
    owned: dict[str, set[int]] = {}
    for task in tasks:
        owned.setdefault(task.vm or "", set()).update(task.cores or ())
    if len(owned) > limits.VMS:
        raise InputError(f"{sets[0].where}: more than {limits.VMS} VMs; convert fewer")
    counts = {name: max(own, default=0) + 1 for name, own in owned.items()}
    if within_vms:
        owned = {name: set() for name in owned}
    for each in sets:
        each.names_vcpus = within_vms and each.names_vcpus
    taken = set().union(*owned.values())
    shared = sum(map(len, owned.values())) > len(taken)
    free = (core for core in range(limits.CORES**2) if core not in taken)
    vms: dict[str, Settings] = {}
    names = {}
    for name, own in owned.items():
        pinned = sorted(own) or [next(free) for _ in range(counts[name])]
        names[name] = scenario_name(name, vms, notes)
        vms[names[name]] = {"vcpus": len(pinned)} | (
            {"pinning": [[core] for core in pinned]} if shared and pinned[1:] else {"cores": pinned}
        )
    for task in tasks:
        task.vm = names[task.vm or ""]
    least = max(core for vm in vms.values() for core in _vcpu_cores(vm)) + 1
    notes.filled_in.append(
        "no file describes the host, and VMs share a core, so the scheduler is credit2"
        if shared
        else "no file describes the host, so each vCPU has a core of its own (null)"
    )
    if not any(task.cores for task in tasks):
        notes.filled_in.append("no task names a core, so each VM has one vCPU")
    if cores is None:
        notes.filled_in.append(f"platform.cores = {least}, the fewest that fit; see --cores")
    hypervisor = {"scheduler": "credit2" if shared else "null"}
    return {"platform": {"cores": cores or least}, "hypervisor": hypervisor, "vms": vms}


def _vcpu_cores(vm: Settings) -> list[int]:
    """The core of each vCPU; empty unless it has as many as vCPUs."""
    cores = [core for own in vm.get("pinning", [vm.get("cores", [])]) for core in own]
    return cores if len(set(cores)) == len(cores) == vm["vcpus"] else []


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_vm(name: str, vms: dict[str, Settings], where: str, notes: ConversionNotes) -> str:
    if name in vms:
        return name
    wanted = "domain0" if plain_name(name) == "dom0" else plain_name(name)
    fitting = [vm for vm in vms if plain_name(vm) in (wanted, f"vm{wanted}", plain_name(name))]
    fitting = fitting or [vm for vm in vms if len(wanted) > 2 and wanted in plain_name(vm)]
    if len(fitting) != 1:
        raise InputError(f'{where}: the files describe no VM "{name[:60]}"; {suggest(name, vms)}')
    notes.filled_in.append(f'{where}: "{name}" is taken to be the VM {fitting[0]}')
    return fitting[0]


def _home(task: DraftTask, tasks: TaskSet, vms: dict[str, Settings]) -> str:
    fitting = [name for name in vms if plain_name(name) == plain_name(tasks.title)]
    if task.cores and not tasks.names_vcpus and not fitting:
        fitting = [name for name, vm in vms.items() if task.cores <= set(_vcpu_cores(vm))]
    fitting = fitting or [name for name in vms if name != DOM0] or list(vms)
    if len(fitting) > 1:
        raise InputError(
            f'{tasks.where}: which VM runs "{task.name[:60]}"? Add --into with one of '
            f"{', '.join(list(vms)[:40])}"
        )
    return fitting[0]


def _affinity(
    tasks: TaskSet, own: Sequence[DraftTask], name: str, vm: Settings, notes: ConversionNotes
) -> None:
    named = frozenset().union(*(task.cores or () for task in own))
    cores = _vcpu_cores(vm)
    if tasks.names_vcpus or not named <= set(cores):
        if max(named, default=0) >= vm["vcpus"]:
            place = f" on cores {write_cpu_set(cores)}" if cores else ""
            raise InputError(
                f"{tasks.where}: names cores {write_cpu_set(named)}, but {name} has "
                f"{vm['vcpus']} vCPUs{place}; mend one of the two"
            )
        cores = list(range(vm["vcpus"]))
        if not tasks.names_vcpus:
            notes.filled_in.append(f"{tasks.where}: the cores in {name} are taken to be its vCPUs")
    for task in own:
        if task.cores and len(task.cores) < vm["vcpus"]:
            task.settings["vcpus"] = sorted(map(cores.index, task.cores))
    if vm["vcpus"] > 1 and not all(task.cores for task in own):
        notes.filled_in.append(f"{name}: a task that names no core may run on any of its vCPUs")


def place(
    document: dict[str, Any], sets: Sequence[tuple[TaskSet, str | None]], notes: ConversionNotes
) -> None:
    """Add each set's tasks and chains. A task that names no VM runs in the one beside its set."""
    vms = document["vms"]
    for tasks, into in sets:
        members: dict[str, list[DraftTask]] = {}
        for task in tasks.tasks:
            named = task.vm or into or _home(task, tasks, vms)
            task.vm = _find_vm(named, vms, tasks.where if task.vm else "--into", notes)
            members.setdefault(task.vm, []).append(task)
        for name, own in members.items():
            _affinity(tasks, own, name, vms[name], notes)
            _add_tasks(name, vms[name], own, notes)
        for task in tasks.tasks:
            if task.releases:
                task.settings["releases"] = [f"{each.vm}.{each.name}" for each in task.releases]
        for name, (steps, settings) in tasks.chains.items():
            chains = document.setdefault("chains", {})
            paths = [f"{task.vm}.{task.name}" for task in steps]
            chains[scenario_name(name, chains, notes)] = {"tasks": paths} | settings


def _add_tasks(name: str, vm: Settings, own: Sequence[DraftTask], notes: ConversionNotes) -> None:
    if all(task.by_deadline for task in own) and "tasks" not in vm:
        vm["scheduler"] = "edf"
    elif any(task.by_deadline for task in own):
        notes.ignored.append(f"{name}: EDF: other tasks there have fixed priorities, so all have")
    if unranked := [t.name for t in own if "priority" not in t.settings and not t.by_deadline]:
        notes.filled_in.append(
            f"{name}: {', '.join(unranked)}: no priority is given, so the shorter deadline is the "
            "more urgent, below every stated priority"
        )
    if handlers := [task.name for task in own if task.is_handler]:
        notes.filled_in.append(f"{name}: {', '.join(handlers)}: handlers, as the most urgent tasks")
    tasks = vm.setdefault("tasks", {})
    for task in own:
        task.name = scenario_name(task.name, tasks, notes)
        tasks[task.name] = task.settings


def confine_locks(vms: dict[str, Settings], notes: ConversionNotes) -> None:
    """A scenario's lock holds up only the tasks of one VM with one vCPU."""
    places: dict[str, list[tuple[str, int | None]]] = {}
    for name, vm in vms.items():
        for task in vm.get("tasks", {}).values():
            vcpus = task.get("vcpus") or range(vm["vcpus"])
            for lock in {section.get("lock") for section in task.get("sections", ())} - {None}:
                places.setdefault(lock, []).append((name, None if vcpus[1:] else vcpus[0]))
                if vm["vcpus"] > 1:
                    task["sections"] = [_without(lock, section) for section in task["sections"]]
                    note = f"{name}: has several vCPUs, so a lock only bars preemption"
                    notes.filled_in.append(note)
    notes.unmodelled += [
        f'the wait for the lock "{lock}" while another core holds it'
        for lock, users in sorted(places.items())
        if len(set(users)) > 1 or (users[1:] and users[0][1] is None)
    ]


def _without(lock: str, section: Settings) -> Settings:
    if section.get("lock") != lock:
        return section
    return {key: section[key] for key in section if key != "lock"} | {"kind": "non_preemptible"}
