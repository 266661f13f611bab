"""rt-app's workload files, as far as their threads are periodic.

The format is JSON with comments, trailing commas and repeated keys, whose order is the order of
a thread's events. Times are in microseconds.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.draft import ConversionNotes, Settings, microseconds, whole_number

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
