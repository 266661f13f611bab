"""Putting rt-app's threads into a scenario's VMs."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import parse_duration
from hyperlag.model.converters.draft import ConversionNotes, Settings, scenario_name
from hyperlag.model.converters.rt_app import RtAppWorkload, Thread

_ABOVE_FIFO = 100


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
        _add_tasks(name, vms[name], own, notes)


def _home(workload: RtAppWorkload, vms: dict[str, Settings]) -> str:
    stem = PurePath(workload.where).stem.casefold()
    guests = [name for name in vms if name != "Domain-0"] or list(vms)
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
        _add_tasks(name, vms[name], own, notes)
    return {"platform": {"cores": cores or least}, "hypervisor": {"scheduler": "null"}, "vms": vms}


def _cores_for(threads: Sequence[Thread]) -> int:
    tasks = [thread.task for thread in threads if "period" in thread.task]
    load = sum(min(parse_duration(t["cost"]) / parse_duration(t["period"]), 1) for t in tasks)
    return min(int(load) + 1, len(threads))


def _add_tasks(name: str, vm: Settings, threads: Sequence[Thread], notes: ConversionNotes) -> None:
    policies = {thread.policy for thread in threads}
    deadlines = sorted({t.deadline or 0 for t in threads if t.policy == "DEADLINE"}, reverse=True)
    ranks = {deadline: _ABOVE_FIFO + rank for rank, deadline in enumerate(deadlines)}
    vm["scheduler"] = "edf" if policies == {"DEADLINE"} else "fp"
    tasks = vm["tasks"] = {}
    for thread in threads:
        task = dict(thread.task)
        if thread.policy == "DEADLINE" and vm["scheduler"] == "fp":
            task["priority"] = ranks[thread.deadline or 0]
        tasks[scenario_name(thread.name, tasks, notes)] = task
    if "DEADLINE" in policies:
        notes.ignored.append(f"{name}: dl-runtime: no thread needs more, so none is throttled")
    if "DEADLINE" in policies and vm["scheduler"] == "fp":
        notes.filled_in.append(f"{name}: SCHED_DEADLINE threads have fixed priorities, the highest")
    if "RR" in policies:
        notes.ignored.append(
            f"{name}: SCHED_RR's time slice: equal priorities run in arrival order"
        )
    if policies & {"OTHER", "BATCH", "IDLE"}:
        notes.filled_in.append(
            f"{name}: a guest has no fair class, so such threads run below the real-time ones, "
            "the shortest deadline first; nice values are ignored"
        )
    if any("sections" in thread.task for thread in threads):
        notes.filled_in.append(f"{name}: mutexes follow the priority ceiling protocol")
    if any(thread.cpus and len(thread.cpus) < vm["vcpus"] for thread in threads):
        notes.ignored.append(f"{name}: the threads' cpus: a guest runs any task on any vCPU")
