"""When jobs and interrupts fall due at worst, what they cost, and how long they hold others up."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from hyperlag.model.analysis.assumptions import ESTIMATE_QUANTILE, Assumptions, Feedback, least
from hyperlag.model.analysis.topology import InterruptSource, Topology
from hyperlag.model.scenario.devices import Camera, Interrupt
from hyperlag.model.scenario.guests import Section
from hyperlag.model.scenario.system import ResolvedInterrupt
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import (
    ONCE,
    Arrivals,
    Load,
    NoBound,
    attempt,
    densest,
    divide_up,
    need,
    poisson_limit,
)

T = TypeVar("T")


def line_arrivals(line: ResolvedInterrupt, assumptions: Assumptions) -> Arrivals:
    given, period = line.given, line.period
    if isinstance(given, Camera):
        assert period is not None
        return Arrivals(period, given.jitter)
    if given.arrival == "periodic" and period:
        return Arrivals.of_bursts(period, given.jitter, given.burst, given.burst_gap)
    if given.arrival == "poisson" and given.min_gap and not assumptions.estimate:
        return Arrivals.of_bursts(given.min_gap, 0, given.burst, given.burst_gap)
    if assumptions.estimate and period:
        clump = poisson_limit(1, 1 - ESTIMATE_QUANTILE) - 1
        return Arrivals.of_bursts(period, clump * period, given.burst, given.burst_gap)
    raise _no_worst_case(line.name, given)


def _no_worst_case(name: str, given: Interrupt) -> NoBound:
    if given.arrival == "external":
        return NoBound(f'interrupt "{name}" is raised from outside, at no known rate')
    return NoBound(f'the Poisson arrivals of "{name}" have no worst case; give it a "min_gap"')


class Workload:
    """One round's view of the tasks and the interrupts."""

    def __init__(self, topology: Topology, assumptions: Assumptions, feedback: Feedback) -> None:
        self.topology, self.system = topology, topology.system
        self.assumptions, self.feedback = assumptions, feedback
        self.by_vm, self.loops, self.threads = topology.tasks_of, topology.loops, topology.threads
        self._memories: list[dict[Any, Any]] = [feedback.read]
        self._arrivals: dict[str, Arrivals | NoBound] = self.memory()
        self._costs: dict[str, int] = {}
        self._known: dict[tuple[str, object], object] = self.memory()
        self.pressed = assumptions.interference and self.system.neighbours.act

    def once(self, kind: str, key: object, compute: Callable[[], T]) -> T:
        """What `compute` gives or raises, which is the same throughout the round."""
        if (found := self._known.get((kind, key), self)) is self:
            found = self._known[kind, key] = attempt(compute)
        return need(found)  # type: ignore[return-value]

    def memory(self) -> dict[Any, Any]:
        """For what is found in this round and asked for too often to go through `once`."""
        self._memories.append({})
        return self._memories[-1]

    def checkpoint(self, *others: dict[Any, Any]) -> Callable[[], None]:
        """Gives a function that forgets all that is read or found from now on, also in `others`."""
        sizes = [(each, len(each)) for each in (*self._memories, *others)]

        def undo() -> None:
            for each, size in sizes:
                while len(each) > size:
                    each.popitem()

        return undo

    def price(self, cores: frozenset[int], *names: str) -> int:
        """The sum of these costs of the profile on any of these cores, each at its worst."""
        prices = self.assumptions.prices
        if (cores, names) not in prices:
            prices[cores, names] = sum(
                self.assumptions.worst(self.system.costs[name]) + self.pressure_on(name, cores)
                for name in names
            )
        return prices[cores, names]

    def pressure_on(self, name: str, cores: frozenset[int]) -> int:
        """The most that loaded neighbours add to this cost of the profile."""
        return math.ceil(self.system.neighbours.on_cost(name, cores).worst) if self.pressed else 0

    def slowdown(self, task: ResolvedTask) -> float:
        """The factor on its work beside the most neighbours that can coincide."""
        if not self.pressed:
            return 1
        return self.system.neighbours.on_task(task, self.topology.cores[task.vm]).worst

    def slowed(self, task: ResolvedTask, work: int) -> int:
        """The time for so much of its work. The machine rounds up at each edge of a section."""
        if (factor := self.slowdown(task)) == 1:
            return work
        return math.ceil(work * factor) + 2 * len(task.given.sections)

    def line_work(self, source: InterruptSource, cores: frozenset[int], work: int) -> int:
        """The time for a copy, a capture or a stated handler, which slow down as tasks do."""
        if not (self.pressed and work):
            return work
        vm = source.vm
        slowdown = self.system.handler_slowdown(source.line) if source.line else None
        if source.kind == "message" and source.sender:
            vm, slowdown = source.sender.vm, source.sender.given.slowdown
        return math.ceil(work * self.system.neighbours.on_work(cores, vm, slowdown).worst)

    def work_alone(self, task: ResolvedTask) -> int:
        return sum(self.assumptions.worst(part, f'"{task.name}"') for part in task.work)

    def work(self, task: ResolvedTask) -> int:
        return self.slowed(task, self.work_alone(task))

    def exit_counts(self, task: ResolvedTask) -> dict[str, int]:
        if self.system.vms[task.vm].kind != "vm":
            return {}
        return {"kernel_exit": task.given.exits.kernel, "user_exit": task.given.exits.user}

    def exits(self, task: ResolvedTask) -> int:
        cores, counts = self.topology.cores[task.vm], self.exit_counts(task)
        return sum(count * self.price(cores, name) for name, count in counts.items() if count)

    def switch(self, vm: str) -> int:
        return self.price(self.topology.cores[vm], "task_switch") if len(self.by_vm[vm]) > 1 else 0

    def cost(self, task: ResolvedTask) -> int:
        """One job with its exits and the switch to it. Even an empty job needs its vCPU."""
        if task.release == "busy":
            raise NoBound(f'"{task.name}" is busy all the time, and is not less urgent')
        if task.name not in self._costs:
            self._costs[task.name] = (
                self.slowed(task, max(1, self.work_alone(task)))
                + self.exits(task)
                + self.switch(task.vm)
            )
        return self._costs[task.name]

    def rival_load(self, task: ResolvedTask, delay: int, cause: str = "other_tasks") -> Load:
        """What the task takes from one that it preempts, the switch back included."""
        cost = self.cost(task) + self.switch(task.vm)
        return Load(cause, self.arrivals(task).delayed(delay), cost)

    def running_load(self, task: ResolvedTask, cause: str = "other_tasks") -> Load:
        """The same for any window. A job that reaches into it with all its work cannot have
        fallen due earlier than its response less that work."""
        reach = self.feedback("response", task.name) - self.cost(task)
        return self.rival_load(task, max(0, reach), cause)

    def can_stay_awake(self, vm: str) -> bool:
        """Whether a vCPU of it can stop blocking for good."""
        return self.system.never_blocks(vm) or any(t.release == "busy" for t in self.by_vm[vm])

    def wakes_once(self, vm: str) -> bool:
        """Whether each of its vCPUs stays awake from its first wake-up on."""
        unlimited = (t for t in self.by_vm[vm] if t.scheduling_class in (None, "fair"))
        busy = [task.given for task in unlimited if task.release == "busy"]
        from_start = any(self.topology.known_offset(task) == 0 for task in busy)
        return self.system.never_blocks(vm) or (from_start and self.system.vms[vm].vcpus == 1)

    def longest_section(
        self, tasks: Iterable[ResolvedTask], counts: Callable[[Section], bool]
    ) -> int:
        longest = 0
        for task in tasks:
            for section in filter(counts, task.given.sections):
                work = attempt(self.work_alone, task)
                left = section.length if isinstance(work, NoBound) else work - section.at
                longest = max(longest, self.slowed(task, min(section.length, left)))
        return longest

    def arrivals(self, task: ResolvedTask) -> Arrivals:
        """When its jobs fall due."""
        unknown = [task]
        while task.name not in self._arrivals:
            last = unknown[-1]
            senders = () if last.name in self.loops else last.senders
            if sender := next((name for name in senders if name not in self._arrivals), None):
                unknown.append(self.system.tasks[sender])
            else:
                self._arrivals[last.name] = attempt(self._find_arrivals, unknown.pop())
        return need(self._arrivals[task.name])

    def completions(self, task: ResolvedTask) -> Arrivals:
        spread = self.feedback("response", task.name) - sum(map(least, task.work))
        return self.arrivals(task).delayed(max(0, spread))

    def _find_arrivals(self, task: ResolvedTask) -> Arrivals:
        given = task.given
        if task.name in self.loops:
            return self._loop_arrivals(self.loops[task.name])
        if given.sleep is not None:
            work = 0 if given.overrun == "abort" else sum(map(least, task.work))
            return Arrivals(max(1, given.sleep.minimum + work))
        if given.period:
            gap = given.extra_gap.minimum if given.extra_gap else 0
            return Arrivals(given.period + gap, given.jitter)
        if line := self.threads.get(task.name):
            queued = self.feedback("queued", line.name)
            return line_arrivals(line, self.assumptions).delayed(queued)
        if task.releaser is None:
            return ONCE
        if task.release == "task":
            arrivals = densest([self.completions(self.system.tasks[s]) for s in task.senders])
        else:
            arrivals = line_arrivals(self.system.lines[task.releaser], self.assumptions)
        if given.initial and arrivals.period == ONCE.period:
            return Arrivals(ONCE.period, burst=arrivals.burst + 1)
        return arrivals.delayed(arrivals.period if given.initial else 0)

    def _loop_arrivals(self, loop: tuple[ResolvedTask, ...]) -> Arrivals:
        turn = sum(least(part) for task in loop for part in task.work)
        for task in loop:
            if self.system.tasks[str(task.releaser)].vm != task.vm:
                turn += least(self.system.costs["message_copy"])
        if not turn:
            raise NoBound(f'the loop through "{loop[0].name}" can turn in no time at all')
        return Arrivals(turn, burst=sum(task.given.initial for task in loop))

    def most_pending(self, task: ResolvedTask) -> int | None:
        """How many of its jobs can be unfinished at once, if anything limits that."""
        if task.name in self.loops:
            return sum(member.given.initial for member in self.loops[task.name])
        return 1 if task.given.paces_itself else self.capacity(task)

    def capacity(self, task: ResolvedTask) -> int | None:
        """With this many jobs unfinished, further releases are dropped."""
        if task.given.overrun == "skip" and task.given.sleep is None:
            return 1
        if task.release == "camera":
            return self.system.scenario.cameras[str(task.releaser)].buffers
        return None

    def never_beside(self, task: ResolvedTask) -> set[str]:
        """The tasks that have no job while this one has: those of a loop with a single job."""
        alone = task.name in self.loops and self.most_pending(task) == 1
        return {member.name for member in self.loops[task.name]} if alone else {task.name}

    def due_times(self, source: InterruptSource) -> Arrivals:
        task = source.task
        if source.line:
            return line_arrivals(source.line, self.assumptions)
        if source.timer:
            return source.timer
        if task is None:
            assert source.tick is not None
            return Arrivals(source.tick)
        if source.kind == "start":
            return ONCE
        if source.sender and len(task.senders) > 1:
            return self.completions(source.sender)
        if source.kind != "ipi":
            return self.arrivals(task)
        if task.release == "busy":
            return ONCE
        # The guest may move a job when one arrives, when one ends, and when a section ends.
        jobs = self.arrivals(task).delayed(self.feedback("response", task.name))
        moves = 2 + len(task.given.sections)
        return Arrivals(jobs.period, jobs.jitter + (jobs.burst - 1) * jobs.gap, jobs.burst * moves)

    def wire(self, source: InterruptSource) -> int:
        return self.price(source.lands, "wire") if source.line and not source.sender else 0

    def handling(self, source: InterruptSource) -> int:
        """Its handler, and the guest's wake-up if it releases a job."""
        cores = source.reaches or source.lands
        wakeup = self.price(cores, "guest_wakeup") if source.releases else 0
        if source.timer and source.vm:
            wakeup = self.switch(source.vm)
        if source.targets and source.handler is self.system.costs["guest_handler"]:
            return self.price(cores, "guest_handler") + wakeup
        handler = self.assumptions.worst(source.handler, source.name)
        return self.line_work(source, cores, handler) + wakeup

    def service(self, source: InterruptSource) -> dict[str, int]:
        """The host's work for it that every path shares."""
        if source.kind == "message" and source.sender:
            size = source.sender.given.message_bytes
            rounded = self.system.costs["message_copy_per_kib"].scale != 1
            per_kib = self.price(source.lands, "message_copy_per_kib") + rounded if size else 0
            copy = self.price(source.lands, "message_copy") + divide_up(per_kib * size, 1024)
            return {"host_isr": self.line_work(source, source.lands, copy)}
        stages = {"host_isr": self.price(source.lands, "host_isr")}
        if source.line and source.line.capture:
            capture = self.assumptions.worst(source.line.capture, source.name)
            stages["capture"] = self.line_work(source, source.lands, capture)
        return stages

    def interrupt_load(
        self, cause: str, source: InterruptSource, cost: int, delay: int = 0
    ) -> list[Load]:
        """A free interrupt is no load, even where its arrivals have no worst case."""
        return [Load(cause, self.due_times(source).delayed(delay), cost)] if cost else []
