"""Bounds depend on each other, through messages, interrupts and shared cores. This finds them all.

Each round computes every bound from the last round's. A round that exceeds none of the figures
that it read is sound, by induction on the first instant at which one would be exceeded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hyperlag.model.analysis import classes, joins
from hyperlag.model.analysis.assumptions import Assumptions, Feedback, Stage
from hyperlag.model.analysis.cores import HostWork
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.multiprocessor import multiprocessor_bound
from hyperlag.model.analysis.sharing import Sharing
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.analysis.workload import Workload
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.scenario.system import System
from hyperlag.model.theory.demand import NoBound, attempt, need
from hyperlag.model.theory.response import EFFORT, Bound
from hyperlag.model.theory.supply import OVERLOAD

MOST_SOURCES = 2000
"""Tasks and interrupts that can meet on a core. The search is quadratic in them."""
_PLAIN_ROUNDS = 3
_PATIENT_ROUNDS = 12
_DOUBLINGS = 5
_RUNAWAY = 8
"""A figure that has grown by this factor since the plain rounds is given up."""


@dataclass(frozen=True)
class Solution:
    guests: Guests
    """The last round, for further questions."""
    responses: dict[str, Bound | NoBound]

    def bound(self, task: str) -> int | None:
        """From a job's arrival, after any jitter."""
        response = self.responses[task]
        return response.total if isinstance(response, Bound) else None

    def response(self, task: str) -> int | None:
        """From where the task's deadline counts."""
        bound = self.bound(task)
        return None if bound is None else bound + self.guests.system.tasks[task].counted_jitter

    def may_drop(self, name: str) -> bool:
        """Whether a release can find the task without room for it."""
        task, workload = self.guests.system.tasks[name], self.guests.workload
        if (capacity := workload.capacity(task)) is None or name in workload.loops:
            pending = workload.most_pending(task)
            return capacity is not None and pending is not None and capacity < pending
        arrivals, bound = attempt(workload.arrivals, task), self.bound(name)
        return bound is None or isinstance(arrivals, NoBound) or bound > arrivals.distance(capacity)

    def meets(self, name: str, *, either_way: bool = False) -> bool:
        """With `either_way`, also if jitter counts where the scenario leaves that open."""
        task, bound = self.guests.system.tasks[name], self.response(name)
        if bound is None:
            return task.release == "busy"
        bound += task.unstated_jitter if either_way else 0
        return (task.deadline is None or bound <= task.deadline) and not self.may_drop(name)

    def shortcoming(self, name: str) -> str | None:
        """Why the task has no bound, or why one within its deadline is not enough."""
        if isinstance(response := self.responses[name], NoBound):
            return self._in_proportion(str(response))
        dropped = "a release can be dropped while earlier jobs are unfinished"
        return dropped if self.may_drop(name) else None

    def _in_proportion(self, reason: str) -> str:
        """Maxima that are far from typical can add up to any load on a core that is mostly idle."""
        if not (reason.startswith(OVERLOAD) and self._has_long_tails):
            return reason
        return (
            f"{reason.removeprefix(OVERLOAD)}, but that takes every cost at its maximum every time"
        )

    @cached_property
    def _has_long_tails(self) -> bool:
        costs = self.guests.workload.assumptions.consulted
        return any(cost.maximum and cost.maximum > 2 * cost.expectation for cost in costs)

    def chain_bound(self, name: str) -> int | None:
        latency = attempt(self._chain_latency, name)
        return None if isinstance(latency, NoBound) else latency

    def _chain_latency(self, name: str) -> int:
        def bound(task: str) -> int:
            if (found := self.bound(task)) is None:
                raise NoBound(f'"{task}" has no bound')
            return found

        system = self.guests.system
        tasks = system.scenario.chains[name].tasks
        latency = joins.latency(self.guests.topology, tasks, bound)
        if joins.has_join(system, tasks) and self._may_lose(joins.awaited(system, tasks)[:-1]):
            raise NoBound("a task that it waits for can lose a job, and then lags the others")
        return latency

    def _may_lose(self, tasks: Sequence[str], *, either_way: bool = False) -> bool:
        given = self.guests.system.tasks
        aborting = [task for task in tasks if given[task].given.overrun == "abort"]
        in_time = all(self.meets(task, either_way=either_way) for task in aborting)
        return not in_time or any(map(self.may_drop, tasks))

    def chain_meets(self, name: str, *, either_way: bool = False) -> bool:
        system, bound = self.guests.system, self.chain_bound(name)
        chain = system.scenario.chains[name]
        if bound is None or self.chain_shortcoming(name, either_way=either_way):
            return False
        bound += system.tasks[chain.tasks[0]].unstated_jitter if either_way else 0
        return chain.deadline is None or bound <= chain.deadline

    def chain_shortcoming(self, name: str, *, either_way: bool = False) -> str | None:
        if isinstance(latency := attempt(self._chain_latency, name), NoBound):
            return str(latency)
        lossy = self._may_lose(
            self.guests.system.scenario.chains[name].tasks, either_way=either_way
        )
        return "one of its jobs can be dropped or aborted" if lossy else None


def _longest_chain(system: System) -> int:
    longest = 0
    level = {name for name, task in system.tasks.items() if task.release != "task"}
    while level:
        level = {successor for name in level for successor in system.tasks[name].successors}
        longest += 1
    longest += 2 * any(line.back_end for line in system.lines.values())
    return longest + sum(task.in_loop for task in system.tasks.values())


def _response(guests: Guests, name: str) -> Bound:
    task = guests.system.tasks[name]
    if guests.source_count(task.vm) > MOST_SOURCES:
        raise NoBound(f"more than {MOST_SOURCES} tasks and interrupts meet on its cores")
    if task.release == "busy":
        raise NoBound("a busy task has no jobs")
    first = guests.system.vcpus_of(task)[0]
    guests.platform(first)  # no guarantee at all is the first reason to give
    classes.check_limit(guests, task)
    if classes.is_throttled(guests, task):
        bound = classes.server_bound(guests, task)
    elif guests.is_partitioned(task):
        bound = guests.uniprocessor_bound(task, first)
    else:
        bound = multiprocessor_bound(guests, task)
    exits, switch = guests.workload.exits(task), guests.workload.switch(task.vm)
    lost = guests.workload.work(task) - guests.workload.work_alone(task)
    parts = {"exits": exits, "switches": switch, "interference": lost}
    bound = bound.plus({"own_work": -sum(parts.values()), **parts})
    if bound.total > LONGEST_TIME:
        raise NoBound("the bound would be longer than a year")
    return bound


def _figure(solution: Solution, stage: Stage, name: str) -> int:
    guests = solution.guests
    if stage == "response":
        return need(solution.responses[name]).total
    if stage == "queued":
        return guests.queued(guests.topology.sources[f"device {name}"])
    source = guests.topology.sources[name]
    return guests.delay(source) if stage == "delay" else guests.handled(source).total


def solve(topology: Topology, assumptions: Assumptions) -> Solution:
    system, feedback = topology.system, Feedback()
    assumptions = replace(assumptions)  # with empty caches
    plain, rounds = _PLAIN_ROUNDS + _longest_chain(system), 0
    effort = min(assumptions.effort, max(EFFORT // 10, 4 * EFFORT // max(1, len(system.tasks))))
    limits: dict[tuple[Stage, str], int] = {}

    def fresh() -> Guests:
        return Guests(Sharing(HostWork(Workload(topology, assumptions, feedback))), effort)

    while True:
        if not rounds:
            _guess_delays(fresh(), feedback)
        feedback.read.clear()
        solution = _round(fresh())
        if not (grown := _grown(solution, feedback)):
            feedback.settled = partial(_figure, solution)
            return solution
        rounds += 1
        if rounds == plain:
            effort //= 10
        for key, figure in grown.items():
            if isinstance(figure, int) and rounds > plain:
                figure = _widen(figure, rounds - plain, limits.setdefault(key, _RUNAWAY * figure))
            feedback.values[key] = figure


def _guess_delays(guests: Guests, feedback: Feedback) -> None:
    """Delays are cheap and much rests on them, so finding them first often saves a round."""
    for name, source in guests.topology.sources.items():
        feedback.values["delay", name] = attempt(guests.delay, source)


def _round(guests: Guests) -> Solution:
    """The most urgent VMs go first, as the others' bounds rest on theirs."""
    solution, topology, finished = Solution(guests, {}), guests.topology, set[str | None]()

    def known(stage: Stage, name: str) -> int | NoBound | None:
        if stage == "handled" and topology.sources[name].vm in finished:
            guests.feedback.known = lambda stage, name: None  # what it reads may lead back here
            figure = attempt(_figure, solution, stage, name)
            guests.feedback.known = known
            return figure
        done = stage == "response" and name in solution.responses
        return attempt(_figure, solution, stage, name) if done else None

    guests.feedback.known = known
    for vm in sorted(topology.tasks_of, key=topology.ranks.__getitem__, reverse=True):
        for task in topology.tasks_of[vm]:
            solution.responses[task.name] = attempt(_response, guests, task.name)
        finished.add(vm)
    guests.feedback.known = lambda stage, name: None
    for source in guests.topology.sources.values():
        if source.line:  # so that what its latency rests on is checked too
            attempt(_figure, solution, "handled" if source.targets else "delay", source.name)
    return solution


def _widen(figure: int, rounds: int, limit: int) -> int | NoBound:
    """Overshoot a figure that is slow to settle, and give up on one that never does."""
    if figure > limit or rounds > _PATIENT_ROUNDS + _DOUBLINGS:
        return NoBound("bounds that depend on each other keep growing")
    return 2 * figure if rounds > _PATIENT_ROUNDS else figure


def _grown(solution: Solution, feedback: Feedback) -> dict[tuple[Stage, str], int | NoBound]:
    """The figures that this round read and then exceeded. Checking one can read others."""
    grown, checked = {}, 0
    while checked < len(feedback.read):
        fresh = list(feedback.read.items())[checked:]
        checked += len(fresh)
        for key, read in fresh:
            if isinstance(read, int):
                figure = attempt(_figure, solution, *key)
                if isinstance(figure, NoBound) or figure > read:
                    grown[key] = figure
    return grown
