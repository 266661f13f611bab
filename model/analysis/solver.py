"""Bounds depend on each other, through messages, interrupts and shared cores. This finds them all.

Each round computes every bound from the last round's. A round that exceeds none of the figures
that it read is sound, by induction on the first instant at which one would be exceeded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

from hyperlag.model.analysis import classes, joins
from hyperlag.model.analysis.assumptions import Assumptions, Feedback, Figures, Stage
from hyperlag.model.analysis.cores import HostWork
from hyperlag.model.analysis.guests import Guests
from hyperlag.model.analysis.multiprocessor import multiprocessor_bound
from hyperlag.model.analysis.sharing import Sharing
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.analysis.workload import Workload
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.scenario.system import System
from hyperlag.model.theory.demand import NoBound, attempt, need, or_none
from hyperlag.model.theory.response import EFFORT, Bound
from hyperlag.model.theory.supply import OVERLOAD

MOST_SOURCES = 2000
"""Tasks and interrupts that can meet on a core. The search is quadratic in them."""
_PLAIN_ROUNDS = 3
_RETRIES = 4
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
        return or_none(latency)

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
    plain = _PLAIN_ROUNDS + _longest_chain(system)
    effort = min(assumptions.effort, max(EFFORT // 10, 4 * EFFORT // max(1, len(system.tasks))))

    def fresh() -> Guests:
        feedback.read.clear()
        return Guests(Sharing(HostWork(Workload(topology, assumptions, feedback))), effort)

    # Delays are cheap and much rests on them, so settling them first saves whole rounds.
    growth = _Growth(feedback, plain)
    while grown := _grown_delays(fresh()):
        growth.accept(grown)
    growth = _Growth(feedback, plain)
    while grown := _grown(solution := _round(fresh()), feedback):
        growth.accept(grown)
        if growth.rounds == plain:
            effort //= 10
    feedback.settled = partial(_figure, solution)
    return solution


class _Growth:
    """Hands the figures that a round exceeded to the next."""

    def __init__(self, feedback: Feedback, plain_rounds: int) -> None:
        self.feedback, self.plain_rounds, self.rounds = feedback, plain_rounds, 0
        self._limits: dict[tuple[Stage, str], int] = {}

    def accept(self, grown: Figures) -> None:
        self.rounds += 1
        for key, figure in grown.items():
            if isinstance(figure, int) and self.rounds > self.plain_rounds:
                limit = self._limits.setdefault(key, _RUNAWAY * figure)
                figure = _widen(figure, self.rounds - self.plain_rounds, limit)
            self.feedback.values[key] = figure


def _grown_delays(guests: Guests) -> Figures:
    """Those that other delays rest on. The rest are final, and are stored at once."""
    feedback, grown = guests.feedback, Figures()
    for name, source in guests.topology.sources.items():
        key: tuple[Stage, str] = "delay", name
        figure = attempt(guests.delay, source)
        if _exceeds(figure, feedback.values.get(key, 0)):
            (grown if key in feedback.read else feedback.values)[key] = figure
    return grown


def _exceeds(figure: int | NoBound, former: int | NoBound) -> bool:
    return isinstance(former, int) and (isinstance(figure, NoBound) or figure > former)


def _round(guests: Guests) -> Solution:
    """The most urgent VMs go first, as the others' bounds rest on theirs."""
    solution, topology, finished = Solution(guests, {}), guests.topology, set[str | None]()
    feedback = guests.feedback

    def known(stage: Stage, name: str) -> int | NoBound | None:
        if stage == "handled" and topology.sources[name].vm in finished:
            feedback.known = lambda stage, name: None  # what it reads may lead back here
            figure = attempt(_figure, solution, stage, name)
            feedback.known = known
            return figure
        done = stage == "response" and name in solution.responses
        return attempt(_figure, solution, stage, name) if done else None

    feedback.known = known
    ranked = sorted(topology.tasks_of, key=topology.ranks.__getitem__, reverse=True)
    for _, equals in groupby(ranked, topology.ranks.__getitem__):
        vms = list(equals)
        # VMs of one rank rest on each other. Left to the next round, each rank would need its own.
        for retries in range(_RETRIES * (1 < len(vms) < len(ranked)), -1, -1):
            undo, before = guests.workload.checkpoint(solution.responses), len(feedback.read)
            for vm in vms:
                for task in topology.tasks_of[vm]:
                    solution.responses[task.name] = attempt(_response, guests, task.name)
                finished.add(vm)
            if not (grown := retries and _grown_among(solution, vms, before)):
                break
            undo()
            finished.difference_update(vms)
            feedback.values |= grown
    feedback.known = lambda stage, name: None
    for source in guests.topology.sources.values():
        if source.line:  # so that what its latency rests on is checked too
            attempt(_figure, solution, "handled" if source.targets else "delay", source.name)
    return solution


def _grown_among(solution: Solution, vms: Sequence[str], first: int) -> Figures:
    """The figures of these VMs that were exceeded, from the `first` that was read on."""
    guests, grown = solution.guests, Figures()
    for (stage, name), read in list(guests.feedback.read.items())[first:]:
        if stage in ("response", "handled"):
            owners = guests.system.tasks if stage == "response" else guests.topology.sources
            if owners[name].vm in vms and _exceeds(
                figure := attempt(_figure, solution, stage, name), read
            ):
                grown[stage, name] = figure
    return grown


def _widen(figure: int, rounds: int, limit: int) -> int | NoBound:
    """Overshoot a figure that is slow to settle, and give up on one that never does."""
    if figure > limit or rounds > _PATIENT_ROUNDS + _DOUBLINGS:
        return NoBound("bounds that depend on each other keep growing")
    return 2 * figure if rounds > _PATIENT_ROUNDS else figure


def _grown(solution: Solution, feedback: Feedback) -> Figures:
    """The figures that this round read and then exceeded. Checking one can read others."""
    grown, checked = {}, 0
    while checked < len(feedback.read):
        fresh = list(feedback.read.items())[checked:]
        checked += len(fresh)
        for key, read in fresh:
            if isinstance(read, int) and _exceeds(figure := attempt(_figure, solution, *key), read):
                grown[key] = figure
    return grown
