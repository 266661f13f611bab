"""Puts rt-app's threads into Linux guests."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import parse_duration
from hyperlag.model.converters.draft import ConversionNotes, Settings, scenario_name
from hyperlag.model.converters.rt_app import RtAppWorkload, Thread
from hyperlag.model.schedulers.linux import LinuxScheduler
from hyperlag.model.schedulers.xen import DOM0


def load_into(
    vms: dict[str, Settings],
    workloads: Sequence[RtAppWorkload],
    into: Sequence[str],
    notes: ConversionNotes,
) -> None:
    """Each workload runs in the VM that `into` names for it, else in the one it is named after."""
    if into and len(into) not in (1, len(workloads)):
        raise InputError("--into: give it once, or once for each rt-app file, in their order")
    threads: dict[str, list[Thread]] = {}
    for index, workload in enumerate(workloads):
        name = into[index % len(into)] if into else _home(workload, vms)
        if name not in vms:
            raise InputError(f'--into: the files describe no VM "{name}"; {suggest(name, vms)}')
        threads.setdefault(name, []).extend(workload.threads)
    for name, own in threads.items():
        _add_tasks(name, vms[name], own, _cpu_numbers(name, vms[name]), notes)


def _cpu_numbers(name: str, vm: Settings) -> Sequence[int]:
    """What its threads call its vCPUs. A container sees the host's numbers."""
    numbers: Sequence[int] = ()
    if part := re.search(r"-vcpu([0-9]{1,4}([-_][0-9]{1,4})*)$", name):  # of a guest that was split
        numbers = parse_cpu_set(part[1].replace("_", ","), name).within(range(limits.CORES))
    elif vm.get("kind") == "container":
        numbers = vm.get("cores", ())
    return numbers if len(numbers) == vm["vcpus"] else range(vm["vcpus"])


def _home(workload: RtAppWorkload, vms: dict[str, Settings]) -> str:
    stem = PurePath(workload.where).stem.casefold()
    guests = [name for name in vms if name != DOM0] or list(vms)
    fitting = [name for name in vms if name.casefold() == stem] or guests
    if len(fitting) > 1:
        raise InputError(
            f"{workload.where}: which VM runs these threads? Add --into with one of "
            f"{', '.join(list(vms)[:40])}"
        )
    return fitting[0]


def on_their_own(
    workloads: Sequence[RtAppWorkload], cores: int | None, notes: ConversionNotes
) -> dict[str, Any]:
    """With no host described, the threads get a guest whose vCPUs have a core each."""
    threads = [thread for workload in workloads for thread in workload.threads]
    affinities = {thread.cpus for thread in threads}
    named = frozenset().union(*filter(None, affinities))
    anywhere = None in affinities
    least = max(max(named, default=0) + 1, _cores_for(threads) if anywhere else 1)
    notes.filled_in.append("no file describes the host, so each vCPU has a core of its own (null)")
    if cores is None:
        notes.filled_in.append(f"platform.cores = {least}, the fewest that fit; see --cores")
    groups = {frozenset(range(cores or least)) if anywhere else named: threads}
    if not anywhere and sum(len(cpus or ()) for cpus in affinities) == len(named):
        groups = {}
        for thread in threads:
            groups.setdefault(thread.cpus or named, []).append(thread)
    vms: dict[str, Settings] = {}
    for cpus, own in groups.items():
        name = "guest" if len(groups) == 1 else f"cpu{min(cpus)}"
        vms[name] = {"vcpus": len(cpus), "cores": sorted(cpus)}
        _add_tasks(name, vms[name], own, sorted(cpus), notes)
    return {"platform": {"cores": cores or least}, "hypervisor": {"scheduler": "null"}, "vms": vms}


def _cores_for(threads: Sequence[Thread]) -> int:
    def share(task: Settings, work: str, gap: str) -> float:
        if gap not in task:
            return 0
        time = parse_duration(task[work])
        return min(time / (parse_duration(task[gap]) + time * (gap == "sleep")), 1)

    tasks = [thread.task for thread in threads]
    load = sum(share(task, "cost", "period") + share(task, "cost", "sleep") for task in tasks)
    reserved = sum(share(task, "budget", "budget_period") for task in tasks)
    runtime, period = LinuxScheduler().real_time_limit()
    return max(min(int(load) + 1, len(threads)), int(reserved * period / runtime) + 1)


def _add_tasks(
    name: str, vm: Settings, threads: Sequence[Thread], cpus: Sequence[int], notes: ConversionNotes
) -> None:
    vm["scheduler"] = LinuxScheduler.name
    notes.filled_in.append(
        f"{name}: its kernel and that kernel's settings are the defaults; see scheduler_settings"
    )
    tasks = vm["tasks"] = {}
    for thread in threads:
        vcpus = [index for index, cpu in enumerate(cpus) if cpu in (thread.cpus or cpus)]
        if not vcpus:
            raise InputError(
                f'thread "{thread.name[:60]}" may use none of the CPUs of {name} '
                f'({write_cpu_set(cpus)}); mend its "cpus", or choose another VM with --into'
            )
        affinity = {"vcpus": vcpus} if len(vcpus) < len(cpus) else {}
        tasks[scenario_name(thread.name, tasks, notes)] = thread.task | affinity
    if any("sections" in thread.task for thread in threads):
        notes.filled_in.append(f"{name}: mutexes follow the priority ceiling protocol")
