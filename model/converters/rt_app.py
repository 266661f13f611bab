"""rt-app's workload files, as far as their threads repeat by themselves.

The format is JSON with comments, trailing commas and repeated keys, whose order is the order of
a thread's events. Times are in microseconds.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.draft import (
    ConversionNotes,
    Settings,
    microseconds,
    whole_number,
)

_START = re.compile(r"(?:\s++|//[^\n]*+|/\*(?>.*?\*/))*+\{", re.DOTALL)
_POLICIES = ("OTHER", "BATCH", "IDLE", "FIFO", "RR", "DEADLINE")
_NICEST = 19
_WAITS = "threads that wait for each other are not periodic"
_REFUSED = dict.fromkeys(
    ("suspend", "resume", "wait", "signal", "broad", "sync", "barrier", "sem_"), _WAITS
) | {
    "fork": "a scenario's tasks are fixed",
    "mem": "the file does not say how long it takes",
    "iorun": "the file does not say how long it takes",
}
_EVENTS = ("run", "timer", "sleep", "yield", "lock", "unlock", *_REFUSED)
_PHASE_KEYS = {"loop", "policy", "priority", "cpus", "dl-runtime", "dl-period", "dl-deadline"}
_THREAD_KEYS = _PHASE_KEYS | {"instance", "delay", "phases", "exec", "period", "deadline"}
_UNNAMED_TIMER = "unknown"  # rt-app's name for it


class _Object(list[tuple[str, Any]]):
    """A JSON object with its repeated keys kept."""


@dataclass(frozen=True)
class Thread:
    name: str
    cpus: frozenset[int] | None
    task: Settings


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
    overrun: str = "queue"
    settings: dict[str, Any] = field(default_factory=dict)
    sections: list[Settings] = field(default_factory=list)

    @property
    def cycle(self) -> int | None:
        return self.period or (self.cost + self.sleep if self.sleep else None)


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
    readers = [
        _ThreadReader(name, given, options, f"{where}: tasks.{name[:60]}", notes)
        for name, given in _entries(document["tasks"], f"{where}: tasks")
    ]
    if sum(reader.count for reader in readers) > limits.TASKS:
        raise InputError(f"{where}: more than {limits.TASKS} threads; convert fewer")
    started = [(reader, reader.steady_phase()) for reader in readers if reader.count]
    if not started:
        raise InputError(f"{where}: tasks: no thread is ever started; add one")
    rounds: Counter[str] = Counter()
    for reader, phase in started:
        if phase.period and not phase.timer.startswith("unique"):
            rounds[phase.timer] += reader.count * phase.period
    threads = [t for reader, phase in started for t in reader.threads(phase, rounds[phase.timer])]
    locking = sum("sections" in thread.task for thread in threads)
    if locking > 1 and len(threads) > 2 and options.get("pi_enabled") is not True:
        notes.unmodelled.append("priority inversion, as rt-app's locks lack pi_enabled")
    if others := [
        key for key in options if key not in ("duration", "default_policy", "pi_enabled")
    ]:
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
        self.count = whole_number(
            self.keys.get("instance", 1), f"{where}.instance", 0, limits.TASKS
        )
        if not self.count:
            self._ignore("the thread, as it has no instance")

    def _ignore(self, what: str) -> None:
        self.notes.ignored.append(f"{self.where}: {what}")

    def _fill_in(self, what: str) -> None:
        self.notes.filled_in.append(f"{self.where}: {what}")

    def _time(self, *keys: str) -> int:
        """The first of them that is given; the later ones are rt-app's older names."""
        times = (microseconds(self.keys.get(key, 0), f"{self.where}.{key}", 0) for key in keys)
        return next(filter(None, times), 0)

    @property
    def policy(self) -> str:
        policy = str(self.keys["policy"]).upper().removeprefix("SCHED_")
        if policy not in _POLICIES:
            raise InputError(
                f'{self.where}.policy: "{policy[:40]}" cannot be modelled; '
                f"use one of SCHED_{', SCHED_'.join(_POLICIES)}"
            )
        return policy

    def threads(self, phase: _Phase, shared_period: int) -> list[Thread]:
        """Each wait moves a timer on, so its threads repeat in the sum of their periods."""
        self.keys |= phase.settings
        if phase.period and shared_period > phase.period:
            phase.period = shared_period
            self._fill_in(
                f"it takes turns with others on one timer, so its period is "
                f'{write_duration(shared_period)}; "ref": "unique" would give it its own'
            )
        task = self._class() | self._jobs(phase)
        if delay := self._time("delay"):
            task["offset"] = write_duration(delay)
        names = [self.name] if self.count == 1 else [f"{self.name}-{i}" for i in range(self.count)]
        return [Thread(name, self._cpus(), task) for name in names]

    def _cpus(self) -> frozenset[int] | None:
        cpus, where = self.keys.get("cpus", []), f"{self.where}.cpus"
        if type(cpus) is not list:
            raise InputError(f"{where}: is not a list; write it like [0, 1]")
        return frozenset(whole_number(cpu, where, 0, limits.CORES - 1) for cpu in cpus) or None

    def _reservation(self) -> tuple[int, int, int]:
        if not (budget := self._time("dl-runtime", "runtime", "exec")):
            raise InputError(f'{self.where}: SCHED_DEADLINE needs a budget; add a "dl-runtime"')
        period = self._time("dl-period", "period") or budget
        return budget, period, self._time("dl-deadline", "deadline") or period

    def _class(self) -> Settings:
        policy, where = self.policy, f"{self.where}.priority"
        if policy == "DEADLINE":
            keys = ("budget", "budget_period", "budget_deadline")
            times = map(write_duration, self._reservation())
            return {"class": "deadline"} | dict(zip(keys, times, strict=True))
        if policy in ("FIFO", "RR"):
            priority = whole_number(self.keys.get("priority", 10), where, 1, 99)
            return {"class": policy.lower(), "priority": priority}
        nice = whole_number(self.keys.get("priority", 0), where, -20, _NICEST)
        if policy != "OTHER":
            nice = _NICEST if policy == "IDLE" else nice
            self._fill_in(f"SCHED_{policy} counts as the fair class at nice {nice}")
        return {"class": "fair"} | ({"nice": nice} if nice else {})

    def _jobs(self, phase: _Phase) -> Settings:
        if not phase.cycle:
            return {"busy": True}
        deadline = self._reservation()[2] if self.policy == "DEADLINE" else self._time("deadline")
        times = {"period": phase.period, "sleep": phase.sleep, "cost": phase.cost}
        times["deadline"] = deadline if deadline != phase.period else None
        task: Settings = {key: write_duration(time) for key, time in times.items() if time}
        task |= {"overrun": phase.overrun} if phase.period and phase.overrun != "queue" else {}
        return task | ({"sections": phase.sections} if phase.sections else {})

    def steady_phase(self) -> _Phase:
        """The phase that the thread ends in; of several that it passes through, the heaviest."""
        phases: list[_Phase] = []
        if "phases" in self.keys:
            for name, given in _entries(self.keys["phases"], f"{self.where}.phases"):
                where = f"{self.where}.phases.{name[:60]}"
                loops = whole_number(_table(given, where).get("loop", 1), where, -1, 2**63)
                if loops:
                    # A class lasts until another is set; an affinity ends with its phase.
                    kept = {k: v for p in phases[-1:] for k, v in p.settings.items() if k != "cpus"}
                    phases.append(self._phase(_Phase(name, loops < 0, settings=kept), given, where))
                if loops < 0:
                    break
            self._unknown([key for key in self.keys if key not in _THREAD_KEYS])
        else:
            phases = [self._phase(_Phase(self.name), self.entries, self.where)]
        working = [phase for phase in phases if phase.cost]
        if not working:
            raise InputError(f'{self.where}: never runs; add a "run" event, or remove the thread')
        lasting = [phase for phase in working if phase.cycle or phase.endless]
        if not lasting and (sleep := sum(phase.sleep for phase in phases)):
            cost = sum(phase.cost for phase in phases)
            return _Phase(self.name, cost=cost, sleep=sleep, settings=working[0].settings)
        chosen = max(lasting or working, key=lambda p: p.cost / (p.cycle or p.cost))
        if len({(phase.cost, phase.cycle, str(phase.settings)) for phase in phases}) > 1:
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
        own = _THREAD_KEYS if entries is self.entries else _PHASE_KEYS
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
            elif key != "loop":
                phase.settings[key] = value
            if key.startswith("runtime"):
                self._fill_in('"runtime" counts as work, though rt-app also counts waiting in it')
        self._unknown(others)
        if held:
            raise InputError(f'{where}: "{held[0][0][:40]}" is never unlocked; add an "unlock"')
        if phase.period and phase.sleep:
            raise InputError(
                f"{where}: a sleep inside a period cannot be expressed, as a job never suspends "
                'itself; set "sleep": 0, or split the thread in two'
            )
        return phase

    def _event(self, phase: _Phase, event: str, value: object, place: str) -> None:
        period = 0
        if event in ("run", "exec"):
            phase.cost += microseconds(value, place, 0)
        elif event == "sleep":
            if phase.sleep:
                self._fill_in("the sleeps of a loop are joined, and so are its runs")
            phase.sleep += microseconds(value, place, 0)
        elif event == "timer":
            timer = _table(value, place)
            period = microseconds(timer.get("period", 0), f"{place}.period", 0)
            phase.timer = str(timer.get("ref", _UNNAMED_TIMER))
            absolute = str(timer.get("mode")).startswith("absolute")
            phase.overrun = "queue" if absolute else "restart"
        elif event == "period":
            period = microseconds(value, place, 0)
        elif self.policy == "DEADLINE":  # a yield gives up the rest of the period
            period, phase.overrun = self._reservation()[1], "skip"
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
