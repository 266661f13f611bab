"""rt-app's workload files, as far as their threads are periodic.

The format is JSON with comments, trailing commas and repeated keys, whose order is the order of
a thread's events. Times are in microseconds.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import parse_duration, write_duration
from hyperlag.model.converters.draft import (
    ConversionNotes,
    Settings,
    microseconds,
    scenario_name,
    whole_number,
)

_START = re.compile(r"(?:\s++|//[^\n]*+|/\*(?>.*?\*/))*+\{", re.DOTALL)
_POLICIES = ("OTHER", "BATCH", "IDLE", "FIFO", "RR", "DEADLINE")
_WAITS = "threads that wait for each other are not periodic"
_REFUSED = dict.fromkeys(
    ("suspend", "resume", "wait", "signal", "broad", "sync", "barrier", "sem_"), _WAITS
) | {
    "fork": "a scenario's tasks are fixed",
    "mem": "the file does not say how long it takes",
    "iorun": "the file does not say how long it takes",
}
_EVENTS = ("run", "timer", "sleep", "yield", "lock", "unlock", *_REFUSED)
_THREAD_KEYS = {"policy", "priority", "cpus", "instance", "delay", "loop", "phases"}
_THREAD_KEYS |= {"dl-runtime", "dl-period", "dl-deadline", "exec", "period", "deadline"}

_ABOVE_FIFO = 100


class _Object(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept."""


@dataclass(frozen=True)
class Thread:
    name: str
    policy: str
    cpus: frozenset[int] | None
    task: Settings
    deadline: int | None


@dataclass(frozen=True)
class RtAppWorkload:
    where: str
    threads: list[Thread]
    duration: str | None


@dataclass
class _Phase:
    name: str
    endless: bool = False
    cost: int = 0
    period: int | None = None
    sleep: int = 0
    timer: str = "unique"
    sections: list[Settings] = field(default_factory=list)


def recognises(text: str) -> bool:
    return _START.match(text) is not None


def _parse(text: str, where: str) -> dict[str, Any]:
    import json5

    try:
        return _table(json5.loads(text, object_pairs_hook=_Object), where)
    except RecursionError:
        raise InputError(f"{where}: the nesting is far too deep; check it") from None
    except ValueError as error:
        # rt-app's examples write "suspend" without a value, which is no JSON of any kind.
        remedy = f'remove "suspend": {_WAITS}' if '"suspend' in text else "mend it"
        problem = str(error).replace("<string>:", "line ")[:200]
        raise InputError(f"{where}: not valid JSON: {problem}; {remedy}") from None


def _entries(given: object, where: str) -> _Object:
    if not isinstance(given, _Object):
        raise InputError(f"{where}: is not an object; write it as {{ ... }}")
    return given


def _table(given: object, where: str) -> dict[str, Any]:
    return dict(_entries(given, where))


def read(text: str, where: str, notes: ConversionNotes) -> RtAppWorkload:
    document = _parse(text, where)
    if "tasks" not in document:
        raise InputError(f'{where}: has no "tasks", so it is no rt-app workload; check the path')
    options = _table(document.get("global", _Object()), f"{where}: global")
    threads: list[Thread] = []
    timers: set[str] = set()
    for name, given in _entries(document["tasks"], f"{where}: tasks"):
        reader = _ThreadReader(name, given, options, f"{where}: tasks.{name[:60]}", notes)
        threads += reader.threads(timers)
        if len(threads) > limits.TASKS:
            raise InputError(f"{where}: more than {limits.TASKS} threads; convert fewer")
    if not threads:
        raise InputError(f"{where}: tasks: no thread is ever started; add one")
    if others := [key for key in options if key not in ("duration", "default_policy")]:
        notes.ignored.append(f"{where}: global: {', '.join(others)}: they do not shape the load")
    longest = limits.LONGEST_TIME // 10**9
    seconds = whole_number(options.get("duration", -1), f"{where}: global.duration", -1, longest)
    return RtAppWorkload(where, threads, f"{seconds}s" if seconds > 0 else None)


class _ThreadReader:
    def __init__(
        self, name: str, given: object, options: dict[str, Any], where: str, notes: ConversionNotes
    ) -> None:
        self.name, self.where, self.notes = name, where, notes
        self.entries = _entries(given, where)
        self.keys = {"policy": options.get("default_policy", "SCHED_OTHER")} | dict(self.entries)

    def _ignore(self, what: str) -> None:
        self.notes.ignored.append(f"{self.where}: {what}")

    def _time(self, key: str) -> int:
        return microseconds(self.keys.get(key, 0), f"{self.where}.{key}", 0)

    @property
    def policy(self) -> str:
        policy = str(self.keys["policy"]).upper().removeprefix("SCHED_")
        if policy not in _POLICIES:
            raise InputError(
                f'{self.where}.policy: "{policy[:40]}" cannot be modelled; '
                f"use one of SCHED_{', SCHED_'.join(_POLICIES)}"
            )
        return policy

    def threads(self, timers: set[str]) -> list[Thread]:
        count = whole_number(
            self.keys.get("instance", 1), f"{self.where}.instance", 0, limits.TASKS
        )
        if not count:
            self._ignore("the thread, as it has no instance")
            return []
        phase = self._steady_phase()
        if not phase.timer.startswith("unique") and (phase.timer in timers or count > 1):
            raise InputError(
                f'{self.where}: the timer "{phase.timer[:40]}" is shared, so its threads take its '
                'periods in turns, which cannot be expressed; give each "ref": "unique"'
            )
        timers.add(phase.timer)
        task, deadline = self._task(phase)
        names = [self.name] if count == 1 else [f"{self.name}-{i}" for i in range(count)]
        return [Thread(name, self.policy, self._cpus(), task, deadline) for name in names]

    def _cpus(self) -> frozenset[int] | None:
        cpus, where = self.keys.get("cpus", []), f"{self.where}.cpus"
        if type(cpus) is not list:
            raise InputError(f"{where}: is not a list; write it like [0, 1]")
        return frozenset(whole_number(cpu, where, 0, limits.CORES - 1) for cpu in cpus) or None

    def _task(self, phase: _Phase) -> tuple[Settings, int | None]:
        task: Settings = {"busy": True}
        deadline = phase.period
        if phase.period:
            task = {"period": write_duration(phase.period), "cost": write_duration(phase.cost)}
            if self.policy == "DEADLINE":
                deadline = self._time("dl-deadline") or self._time("dl-period")
            deadline = deadline or self._time("deadline") or phase.period
            task |= {"deadline": write_duration(deadline)} if deadline != phase.period else {}
            task |= {"sections": phase.sections} if phase.sections else {}
        if self.policy in ("FIFO", "RR"):
            given = self.keys.get("priority", 10)
            task["priority"] = whole_number(given, f"{self.where}.priority", 1, 99)
        if self.policy == "DEADLINE":
            self._check_reservation(phase)
        if delay := self._time("delay"):
            task["offset"] = write_duration(delay)
        return task, deadline

    def _check_reservation(self, phase: _Phase) -> None:
        runtime = self._time("dl-runtime")
        window = self._time("dl-period") or runtime
        if runtime and (not phase.period or phase.cost * window > runtime * phase.period):
            raise InputError(
                f"{self.where}.dl-runtime: the thread needs more than this and would be throttled, "
                "and a task has no budget of its own; raise dl-runtime, or model the thread as a "
                'VM with class = "deadline"'
            )

    def _steady_phase(self) -> _Phase:
        """The phase that the thread ends in; of several that it passes through, the heaviest."""
        phases = []
        if "phases" in self.keys:
            for name, given in _entries(self.keys["phases"], f"{self.where}.phases"):
                where = f"{self.where}.phases.{name[:60]}"
                loops = whole_number(_table(given, where).get("loop", 1), where, -1, 2**63)
                if loops:
                    phases.append(self._phase(_Phase(name, loops < 0), given, where))
                if loops < 0:
                    break
            self._unknown([key for key in self.keys if key not in _THREAD_KEYS])
        else:
            phases = [self._phase(_Phase(self.name), self.entries, self.where)]
        working = [phase for phase in phases if phase.cost]
        if not working:
            raise InputError(f'{self.where}: never runs; add a "run" event, or remove the thread')
        lasting = [phase for phase in working if phase.period or phase.endless]
        if not lasting and (sleep := sum(phase.sleep for phase in phases)):
            return self._paced(_Phase(self.name, cost=sum(p.cost for p in phases), sleep=sleep))
        chosen = max(lasting or working, key=lambda p: p.cost / p.period if p.period else 1)
        if len({(phase.cost, phase.period) for phase in phases}) > 1:
            self._ignore(
                f'all phases but the heaviest, "{chosen.name[:60]}", which runs throughout, as a '
                "task has one period and cost"
            )
        if not phases[-1].endless and str(self.keys.get("loop", -1)) != "-1":
            self._ignore("loop: the task repeats until the run ends")
        return chosen

    def _unknown(self, keys: list[str]) -> None:
        if keys:
            self._ignore(f"{', '.join(dict.fromkeys(keys))}: a task has no such setting")

    def _phase(self, phase: _Phase, entries: _Object, where: str) -> _Phase:
        held: list[tuple[str, int]] = []
        own = _THREAD_KEYS if entries is self.entries else {"loop"}
        others = []
        for key, value in entries:
            event = next((event for event in _EVENTS if key.startswith(event)), None)
            place = f"{where}.{key[:40]}"
            if event in _REFUSED:
                raise InputError(
                    f"{place}: cannot be converted, as {_REFUSED[event]}; remove it, and write "
                    'that part of the scenario by hand, with "releases" or a "cost"'
                )
            if event in ("lock", "unlock"):
                _lock(phase, held, event, str(value), place)
            elif event or key in ("exec", "period"):
                self._event(phase, event or key, value, place)
            elif key not in own:
                others.append(key)
        self._unknown(others)
        if held:
            raise InputError(f'{where}: "{held[0][0][:40]}" is never unlocked; add an "unlock"')
        if phase.period and phase.sleep:
            raise InputError(
                f"{where}: a sleep inside a period cannot be expressed, as a job never suspends "
                'itself; set "sleep": 0, or split the thread in two'
            )
        return self._paced(phase) if phase.sleep and phase.cost else phase

    def _paced(self, phase: _Phase) -> _Phase:
        phase.period = phase.cost + phase.sleep
        self.notes.filled_in.append(
            f"{self.where}: the period is its run plus its sleep, the fastest that it can repeat"
        )
        return phase

    def _event(self, phase: _Phase, event: str, value: object, place: str) -> None:
        period = 0
        if event in ("run", "exec"):
            phase.cost += microseconds(value, place, 0)
        elif event == "sleep":
            phase.sleep += microseconds(value, place, 0)
        elif event == "timer":
            timer = _table(value, place)
            period = microseconds(timer.get("period", 0), f"{place}.period", 0)
            phase.timer = str(timer.get("ref", "unique"))
        elif event == "period":
            period = microseconds(value, place, 0)
        elif self.policy == "DEADLINE":  # a yield gives up the rest of the period
            period = self._time("dl-period") or self._time("dl-runtime")
        if period and phase.period:
            raise InputError(f"{place}: a second wait in one loop cannot be expressed; keep one")
        phase.period = period or phase.period


def _lock(phase: _Phase, held: list[tuple[str, int]], event: str, name: str, place: str) -> None:
    if event == "lock" and not held:
        held.append((name, phase.cost))
        return
    if event == "lock" or not held or held[0][0] != name:
        raise InputError(
            f"{place}: nested or unpaired locks cannot be expressed; take one at a time"
        )
    _, start = held.pop()
    if phase.cost > start:
        at, length = write_duration(start), write_duration(phase.cost - start)
        phase.sections.append({"kind": "lock", "lock": name, "at": at, "length": length})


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
    stated = {thread.deadline for thread in threads if thread.policy == "DEADLINE"}
    deadlines = sorted(stated, key=lambda time: -1 if time is None else time, reverse=True)
    ranks = {deadline: _ABOVE_FIFO + rank for rank, deadline in enumerate(deadlines)}
    by_deadline = policies == {"DEADLINE"}
    vm["scheduler"] = "edf" if by_deadline else "fp"
    tasks = vm["tasks"] = {}
    for thread in threads:
        task = dict(thread.task)
        if thread.policy == "DEADLINE" and not by_deadline:
            task["priority"] = ranks[thread.deadline]
        tasks[scenario_name(thread.name, tasks, notes)] = task
    if "DEADLINE" in policies:
        notes.ignored.append(f"{name}: dl-runtime: no thread needs more, so none is throttled")
    if "DEADLINE" in policies and not by_deadline:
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
