"""A model's tasks and interrupt service routines, each with its longest time on its core."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.amalthea.activity import ProcessActivity, Stretch, Walker
from hyperlag.model.converters.amalthea.chains import ChainReader
from hyperlag.model.converters.amalthea.hardware import Allocation, Hardware
from hyperlag.model.converters.amalthea.model import AmaltheaModel, kind, name_of, referenced_name
from hyperlag.model.converters.amalthea.stimuli import releases
from hyperlag.model.converters.draft import ConversionNotes, Hints, Settings
from hyperlag.model.converters.workloads import DraftTask, TaskSet, deadline_trend, order_priorities

_FIXED = (
    "",
    "OSEK",
    "FixedPriorityPreemptive",
    "PriorityBased",
    "DeadlineMonotonic",
    "RateMonotonic",
)
_LEFT_OUT = {
    "osModel/osOverheads": "the operating system's overheads",
    "constraintsModel/affinityConstraints": "the affinity constraints; the mapping is used",
    "constraintsModel/dataAgeConstraints": "the constraints on the age of single labels",
    "constraintsModel/runnableSequencingConstraints": "the constraints on the order of runnables",
    "hwModel//accessElements": "the memories' latencies, and contention for them",
    "hwModel//memories": "the memories' latencies, and contention for them",
}


def read(texts: Mapping[str, str], hints: Hints, notes: ConversionNotes) -> TaskSet:
    model = AmaltheaModel(texts)
    reader = _ProcessReader(model, Hardware(model, hints.unit))
    processes = reader.read()
    tasks = [task for own, _ in processes.values() for task in own]
    if not 0 < len(tasks) <= limits.TASKS:
        raise model.error(
            f"has {len(tasks)} tasks with a stimulus that gives a rate; give all the model's "
            f"files, with 1 to {limits.TASKS} such tasks"
        )
    urgent = hints.urgent or "highest"
    if any("priority" in task.settings for task in tasks):
        doubted = not hints.urgent and deadline_trend(tasks) == "lowest"
        remark = ", as Amalthea defines, though the deadlines suggest --most-urgent lowest"
        model.fill_in(f"the {urgent} priority number is the most urgent{remark * doubted}")
    order_priorities(tasks, urgent)
    model.fill_in("every job takes the upper bound of its ticks; their distributions are left out")
    if cores := [
        f"{number} is {name_of(core)}" for core, number in reader.hardware.numbers.items()
    ]:
        model.fill_in("the cores", *cores)
    for path, what in _LEFT_OUT.items():
        if next(model.all(path), None) is not None:
            model.leave_out(what)
    chains = ChainReader(model, processes).read()
    model.report(notes)
    return TaskSet(model.where, PurePath(next(iter(texts))).stem, tasks, True, chains)


class _ProcessReader:
    def __init__(self, model: AmaltheaModel, hardware: Hardware) -> None:
        self.model, self.hardware = model, hardware
        processes = [*model.all("swModel/tasks"), *model.all("swModel/isrs")]
        if len(processes) > limits.TASKS:
            raise model.error(f"more than {limits.TASKS} tasks; convert fewer")
        self.allocations = {process: hardware.allocation(process) for process in processes}
        walker = Walker(hardware)
        self.activities: dict[Element, ProcessActivity] = {}
        self.stimulated: dict[Element, list[Element]] = {}
        for process, allocation in self.allocations.items():
            cores: list[Element | None] = [*allocation.cores] or [None]
            walks = [walker.walk(process, core) for core in cores]
            self.activities[process] = max(walks, key=lambda activity: activity.cost)
            for stimulus in model.follow(process, "stimuli"):
                self.stimulated.setdefault(stimulus, []).append(process)
        self.deadlines = self._deadlines()
        self.absorbed: set[tuple[Element, Element]] = set()
        """Tasks, each with one that works on its own cores while it waits."""

    def _on_cpu(self, process: Element) -> bool:
        cores = self.allocations[process].cores
        return not cores or any(core in self.hardware.numbers for core in cores)

    def _triggered(self, process: Element) -> list[Element]:
        return [
            p for each in self.activities[process].triggers for p in self.stimulated.get(each, ())
        ]

    def read(self) -> dict[Element, tuple[list[DraftTask], ProcessActivity]]:
        model = self.model
        made: dict[Element, list[DraftTask]] = {}
        for process in filter(self._on_cpu, self.activities):
            self._add_waiting(process)
            own = [r for each in model.follow(process, "stimuli") for r in releases(model, each)]
            if own:
                made[process] = [self._task(process, release) for release in own[: limits.TASKS]]
        queue, released = list(made), dict[Element, DraftTask]()
        for process in queue:
            for target in self._released(process):
                if target not in released:
                    released[target] = self._task(target, {})
                    queue += [] if target in made else [target]
                    made.setdefault(target, []).append(released[target])
                model.fill_in("a task that is triggered starts as the job ends", name_of(target))
                if next(model.all("stimuliModel/stimuli/counter"), None) is not None:
                    model.fill_in("every trigger releases a job, whatever a counter says")
        for process in queue:
            targets = [released[target] for target in self._released(process)]
            for task in made[process]:
                task.releases = targets
        for process in (process for process in self.activities if process not in made):
            why = "whose stimuli give no rate" if self._on_cpu(process) else "on accelerators"
            why = (
                "that count in another's cost" if any(process in p for p in self.absorbed) else why
            )
            model.leave_out(f"the tasks {why}", name_of(process))
        for process, tasks in made.items():
            unrated = [
                each
                for each in model.follow(process, "stimuli")
                if not kind(each).startswith("InterProcess") and not releases(model, each)
            ]
            if unrated:
                model.leave_out("the stimuli that give no rate", *map(name_of, unrated))
            if tasks[1:]:
                model.fill_in("a copy for each way of being released", name_of(process))
        return {process: (tasks, self.activities[process]) for process, tasks in made.items()}

    def _add_waiting(self, process: Element) -> None:
        """A job cannot suspend itself here, so it keeps its core while it waits."""
        activity, name = self.activities[process], name_of(process)
        awaited = self._triggered(process) if activity.waits else []
        activity.cost += sum(self.activities[each].cost for each in awaited)
        cores = self.allocations[process].cores
        self.absorbed |= {(process, p) for p in awaited if self.allocations[p].cores == cores}
        if awaited:
            self.model.fill_in("the cost includes the tasks that it triggers and waits for", name)
            self.model.leave_out("what delays the tasks that it waits for", name)
        elif activity.waits:
            self.model.leave_out("waiting for an event", name)

    def _released(self, process: Element) -> list[Element]:
        targets = filter(self._on_cpu, self._triggered(process))
        return [target for target in targets if (process, target) not in self.absorbed]

    def _deadlines(self) -> dict[Element, float]:
        model, deadlines = self.model, dict[Element, float]()
        for each in model.all("constraintsModel/requirements"):
            limit, process = each.find("limit"), model.first(each, "process")
            is_deadline = limit is not None and limit.get("metric") == "ResponseTime"
            is_upper = limit is not None and limit.get("limitType") != "LowerLimit"
            time = model.quantity(limit, "limitValue") if is_deadline and is_upper else None
            if time and process is not None:
                deadlines[process] = min(time, deadlines.get(process, time))
            else:
                model.leave_out("the requirements that are no task's deadline", name_of(each))
        return deadlines

    def _parameter(self, process: Element, name: str) -> float | None:
        """Each release of Amalthea keeps a priority in another place."""
        allocation = self.allocations[process].element
        holders = [] if allocation is None else [*allocation, allocation]
        for holder in (*holders, process, *process.findall("customProperties")):
            keyed = referenced_name(holder, "key").casefold() == name
            if (found := self.model.quantity(holder, "value" if keyed else name)) is not None:
                return found
        return None

    def _algorithm(self, allocation: Allocation) -> str:
        if (scheduler := allocation.scheduler) is None:
            return ""
        algorithm = scheduler.find("schedulingAlgorithm")
        return referenced_name(scheduler, "definition") if algorithm is None else kind(algorithm)

    def _task(self, process: Element, release: Mapping[str, float]) -> DraftTask:
        activity, allocation = self.activities[process], self.allocations[process]
        times = {**release, "cost": math.ceil(round(activity.cost, 3))}
        if deadline := self.deadlines.get(process) or self._parameter(process, "deadline"):
            times["deadline"] = deadline
        else:
            self.model.fill_in("the deadline is the period", name_of(process))
        if not all(0 <= time <= limits.LONGEST_TIME for time in times.values()):
            raise self.model.error(f"{name_of(process)}: a time is below 0 or over a year; mend it")
        if not activity.cost:
            self.model.fill_in("no ticks are given, so the cost is 0", name_of(process))
        task = DraftTask(name_of(process), {k: write_duration(round(t)) for k, t in times.items()})
        numbers = self.hardware.numbers
        task.cores = frozenset(numbers[c] for c in allocation.cores if c in numbers) or None
        task.is_handler = kind(process) == "ISR"
        algorithm = self._algorithm(allocation)
        task.by_deadline = algorithm in ("EarliestDeadlineFirst", "EDF")
        if not task.by_deadline and algorithm not in _FIXED:
            self.model.leave_out("these schedulers, for which fixed priorities stand in", algorithm)
        if (priority := self._parameter(process, "priority")) is not None and not task.by_deadline:
            task.settings["priority"] = int(priority)
        elif algorithm == "RateMonotonic" and "period" in release:
            task.settings["priority"] = -round(release["period"] / 1000)
        if self.model.number(process.get("multipleTaskActivationLimit")) == 1:
            task.settings["overrun"] = "skip"
        if sections := _sections(process, activity):
            task.settings["sections"] = sections
        return task


def _sections(process: Element, activity: ProcessActivity) -> list[Settings]:
    held = list(activity.held)
    if process.get("preemption") == "non_preemptive":
        held = [Stretch(0, activity.cost)]
    elif process.get("preemption") == "cooperative":
        # Such tasks give way to each other only between runnables, as if they shared a lock.
        calls = [call for _, call in activity.calls] or [Stretch(0, activity.cost)]
        longest = max(calls, key=lambda call: call.end - call.start)
        held.append(Stretch(longest.start, longest.end, "cooperative"))
    merged: list[Stretch] = []
    for each in sorted(held, key=lambda stretch: stretch.start):
        start, end = round(each.start), round(each.end)
        if merged and start < merged[-1].end:
            last = merged.pop()
            lock = each.lock if each.lock == last.lock else None
            merged.append(Stretch(last.start, max(end, last.end), lock))
        elif 0 <= start < end:
            merged.append(Stretch(start, end, each.lock))
    return [
        {
            "at": write_duration(int(each.start)),
            "length": write_duration(int(each.end - each.start)),
        }
        | ({"kind": "lock", "lock": each.lock} if each.lock else {})
        for each in merged
    ]
