"""Runs of a system, each in one phasing, on either engine."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Literal

from hyperlag.model.base.units import write_duration
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.machine import COMPILED
from hyperlag.model.machine.policies.base import Policy
from hyperlag.model.scenario.back_ends import with_kernel_threads
from hyperlag.model.scenario.requirements import Assessment, Requirement, Table
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import task_key
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.cache import BuildCache
from hyperlag.model.simulation.clocks import device_key
from hyperlag.model.simulation.counts import RunCounts, counts_of
from hyperlag.model.simulation.size import event_rate

Engine = Literal["native", "simpy"]
Policies = Mapping[str, Policy | Callable[[], Policy]]
Progress = Callable[[float], None]
STEPS_BETWEEN_REPORTS = 100_000 if COMPILED else 5_000
_KEPT_MACHINES = 25
EVENTS_WORTH_SENDING = 2_000_000 if COMPILED else 50_000
"""Runs of fewer in all end before other processes would have paid for their start."""


@dataclass(frozen=True)
class Phasing:
    """All that sets one run of a scenario apart from another."""

    duration: int
    seed: int
    offsets: Mapping[str, int] = field(default_factory=dict)
    """By their paths. The others stay as stated, or 0."""
    vm_order: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, object]:
        """The changes, as for --set, with which the scenario gives this run alone."""
        return {
            "phasing": "aligned",
            "duration": write_duration(self.duration),
            "seed": self.seed,
            **({"vm_order": list(self.vm_order)} if self.vm_order else {}),
            **{key: write_duration(offset) for key, offset in self.offsets.items()},
        }

    def applied_to(self, system: System) -> System:
        """As `settings` would give, without reading and checking the scenario again."""
        tasks, lines, vms = dict(system.tasks), dict(system.lines), dict(system.vms)
        for name, task in tasks.items():
            if (offset := self.offsets.get(f"{task_key(name)}.offset")) is not None:
                tasks[name] = replace(task, given=task.given.model_copy(update={"offset": offset}))
        for name, line in lines.items():
            if (offset := self.offsets.get(f"{device_key(system, name)}.offset")) is not None:
                lines[name] = replace(line, given=line.given.model_copy(update={"offset": offset}))
        for name, vm in vms.items():
            if (offset := self.offsets.get(f"vms.{name}.tick_offset")) is not None:
                vms[name] = vm.model_copy(update={"tick_offset": offset})
        scenario = system.scenario.model_copy(update={"duration": self.duration, "seed": self.seed})
        system = replace(system, scenario=scenario, tasks=tasks, lines=lines, vms=vms)
        order = self.vm_order or scenario.vm_order
        return _in_order(system, order) if order else system


def _in_order(system: System, order: tuple[str, ...]) -> System:
    """Placement and time tables are settled by now, so this moves only ties and turns."""
    places = {name: index for index, name in enumerate(order)}
    pools = (
        replace(pool, vcpus=tuple(sorted(pool.vcpus, key=lambda vcpu: places[vcpu.vm])))
        for pool in system.pools
    )
    vms, lines = {name: system.vms[name] for name in order}, dict(sorted(system.lines.items()))
    return replace(system, pools=tuple(pools), vms=vms, lines=lines)


@dataclass(frozen=True)
class Subject:
    """What is timed: a task, an interrupt that has a deadline, or a chain."""

    kind: Table
    name: str
    deadline: int | None
    quantity: str | None = None
    """For a chain that shares data, "age" or "reaction"."""

    @classmethod
    def of(cls, requirement: Requirement) -> "Subject":
        quantity = requirement.kind if requirement.kind in ("age", "reaction") else None
        return cls(requirement.table, requirement.name, requirement.time_ns, quantity)

    @classmethod
    def of_chain(cls, system: System, name: str) -> "Subject":
        """Its latency, or its age."""
        chain = system.scenario.chains[name]
        if chain.shares_data:
            return cls("chains", name, chain.max_age, "age")
        return cls("chains", name, chain.deadline)

    def __str__(self) -> str:
        if self.kind == "tasks":
            return self.name
        named = f"{self.kind.removesuffix('s')} {self.name}"
        return f"the {self.quantity} of {named}" if self.quantity else named


@dataclass(frozen=True)
class SubjectSummary:
    """How a subject fared in one run."""

    started: int
    completed: int
    missed: int
    pending: int
    """Jobs that were unfinished at the end, and not yet late. A chain does not count them."""
    longest: int
    """The longest response; -1 if there was none."""
    due: int | None
    """When that job was due. A chain does not record it."""
    batch_misses: Sequence[int] = ()
    worst_window: int = 0
    requirements: Sequence[Requirement] = ()
    """Those of its own that this run is judged by."""
    loses_work: bool = False
    """A task without a deadline dropped jobs."""

    def breaks(self, requirement: Requirement) -> bool:
        """No single run refutes a probability."""
        if requirement.window is not None:
            return self.worst_window > requirement.window.at_most
        return self.missed > 0 and requirement.probability is None

    @property
    def failed(self) -> bool:
        return self.missed > 0 and (self.loses_work or any(map(self.breaks, self.requirements)))

    @property
    def severity(self) -> tuple[int, bool, int]:
        return self.worst_window, self.missed > 0, self.longest

    @property
    def longest_or_none(self) -> int | None:
        return None if self.longest < 0 else self.longest

    @property
    def miss_ratio(self) -> float:
        """Without the pending jobs, which in a short run would dilute it."""
        return self.missed / (self.started - self.pending) if self.missed else 0.0


@dataclass(frozen=True, eq=False)
class FinishedRun:
    phasing: Phasing
    system: System
    """With the kernel's threads, and without the phasing."""
    counts: RunCounts
    required: Mapping[Subject, Sequence[Requirement]]
    """What is timed, in the order of the names, each with the requirements on it."""

    @cached_property
    def summaries(self) -> dict[Subject, SubjectSummary]:
        return {subject: self._summary(subject, own) for subject, own in self.required.items()}

    def _summary(self, subject: Subject, required: Sequence[Requirement]) -> SubjectSummary:
        if subject.kind == "tasks":
            task = self.counts.tasks[subject.name]
            return SubjectSummary(
                task.released,
                task.responses.count,
                task.late + task.aborted + task.skipped + task.overdue,
                task.backlog - task.overdue,
                task.longest,
                task.longest_due,
                task.batch_misses,
                task.worst_window,
                required,
                loses_work=subject.deadline is None,
            )
        if subject.kind == "interrupts":
            line = self.counts.lines[subject.name]
            return SubjectSummary(
                line.raised,
                line.latencies.count,
                line.late + line.overdue + line.lost,
                line.raised - line.latencies.count - line.overdue - line.lost,
                line.longest,
                line.longest_raised_at,
                line.batch_misses,
                requirements=required,
            )
        chains = self.counts.reactions if subject.quantity == "reaction" else self.counts.chains
        chain, members = chains[subject.name], self.system.scenario.chains[subject.name].tasks
        # Each write of the last task has an age.
        started = self.counts.tasks[members[-1 if subject.quantity == "age" else 0]].released
        done, longest = chain.latencies.count, chain.latencies.greatest
        return SubjectSummary(started, done, chain.missed, 0, longest, None, requirements=required)

    def queued_by(self, subject: Subject) -> int:
        """A task's longest response if its jobs had to wait for their predecessors, or else 0."""
        period = self.system.tasks[subject.name].period if subject.kind == "tasks" else None
        longest = self.summaries[subject].longest
        return longest if period and longest > period else 0

    @property
    def queued(self) -> int:
        return max(map(self.queued_by, self.summaries), default=0)

    @property
    def lost(self) -> dict[str, int]:
        return {name: line.lost for name, line in self.counts.lines.items() if line.lost}

    @property
    def failed(self) -> bool:
        return bool(self.lost) or any(summary.failed for summary in self.summaries.values())


def _subjects(system: System) -> Iterator[Subject]:
    """Busy tasks have no jobs, and are left out."""
    for name, task in sorted(system.tasks.items()):
        if task.release != "busy":
            yield Subject("tasks", name, task.deadline)
    for name, line in sorted(system.scenario.interrupts.items()):
        if line.deadline:
            yield Subject("interrupts", name, line.deadline)
    for name, chain in sorted(system.scenario.chains.items()):
        yield Subject.of_chain(system, name)
        if chain.shares_data:
            yield Subject("chains", name, chain.max_reaction, "reaction")


def badness(subject: Subject, summary: SubjectSummary) -> tuple[bool, float, int]:
    """Orders subjects: by whether they failed, then by response over deadline."""
    share = summary.longest / subject.deadline if subject.deadline and summary.requirements else 0
    return summary.failed, share, summary.longest


@dataclass(frozen=True)
class RunMaker:
    system: System
    policies: Policies = field(default_factory=dict)
    keep_jobs: bool = False
    repeatable: bool = True
    """False if a run cannot be had again: a policy is used up, or others raise its interrupts."""
    until: float | None = None
    """On the monotonic clock. A run that is under way then is cut short."""
    bounds: Sequence[Assessment] | None = None
    """What the analysis makes of the requirements, if that is known already."""
    workers: Workers = HERE

    @cached_property
    def _cache(self) -> BuildCache:
        return BuildCache()

    @cached_property
    def _kept(self) -> dict[tuple[str, ...], Build | None]:
        return {}

    @cached_property
    def _with_threads(self) -> System:
        return with_kernel_threads(self.system)

    @cached_property
    def _required(self) -> dict[Subject, list[Requirement]]:
        required: dict[Subject, list[Requirement]] = {s: [] for s in _subjects(self.system)}
        for requirement in self.system.requirements:
            required.get(Subject.of(requirement), []).append(requirement)
        return required

    def finished(self, phasing: Phasing, counts: RunCounts) -> FinishedRun:
        return FinishedRun(phasing, self._with_threads, counts, self._required)

    @property
    def out_of_time(self) -> bool:
        return self.until is not None and time.monotonic() > self.until

    def build(self, phasing: Phasing, trace: tuple[int, int] | None = None) -> Build:
        """A new machine, for the caller to keep."""
        policies = {
            name: given if isinstance(given, Policy) else given()
            for name, given in self.policies.items()
        }
        build = Build(phasing.applied_to(self.system), policies, self._cache)
        return self._observed(build, trace)

    def borrow(self, phasing: Phasing, trace: tuple[int, int] | None = None) -> Build:
        """A machine that the next call may reset. One is kept for each order of VMs that recurs."""
        order, kept = phasing.vm_order, self._kept
        if order not in kept or self.policies:
            build = self.build(phasing, trace)
            if len(kept) < _KEPT_MACHINES and build.has_bundled_policies:
                kept[order] = None
            return build
        if (reused := kept[order]) is None:
            system = replace(phasing, offsets={}).applied_to(self.system)
            reused = kept[order] = Build(system, None, self._cache, restartable=True)
        reused.restart(phasing.duration, phasing.seed, phasing.offsets)
        return self._observed(reused, trace)

    def _observed(self, build: Build, trace: tuple[int, int] | None) -> Build:
        if self.keep_jobs:
            build.keep_samples()
        if trace is not None:
            build.keep_trace(*trace)
        return build

    def run(
        self,
        phasing: Phasing,
        engine: Engine = "native",
        trace: tuple[int, int] | None = None,
        progress: Progress | None = None,
    ) -> FinishedRun:
        build = self.borrow(phasing, trace)
        if engine == "simpy":
            from hyperlag.model.simulation.process import MachineProcess

            MachineProcess(build.machine).finish(progress)
            return self.finished(phasing, counts_of(build))
        now = 0
        while now < phasing.duration:
            now = build.machine.run(now, STEPS_BETWEEN_REPORTS)
            if progress is not None:
                progress(min(now / phasing.duration, 1))
            if now < phasing.duration and self.out_of_time:
                phasing, build.machine.horizon = replace(phasing, duration=now), now
        build.machine.close()
        return self.finished(phasing, counts_of(build))

    def run_all(
        self,
        phasings: Sequence[Phasing],
        engine: Engine = "native",
        progress: Progress | None = None,
        may_start: Callable[[int], bool] = lambda _: True,
    ) -> Generator[FinishedRun, None, None]:
        """In order, until `may_start` refuses the index of one. Long runs go to the workers."""

        def report(index: int, done: float) -> None:
            if progress is not None:
                progress((index + done) / len(phasings))

        indices = takewhile(may_start, range(len(phasings)))
        if not self._is_worth_sending(phasings):
            yield from (self.run(phasings[i], engine, None, partial(report, i)) for i in indices)
            return
        bare = RunMaker(self.system, keep_jobs=self.keep_jobs)
        orders = ((bare, phasings[index], engine, self._seconds_left) for index in indices)
        for index, (phasing, counts) in enumerate(self.workers.map(_run_sent, orders)):
            report(index, 1)
            yield self.finished(phasing, counts)

    def _is_worth_sending(self, phasings: Sequence[Phasing]) -> bool:
        if self.workers is HERE or self.policies or len(phasings) < 2:
            return False  # a user's policy may not pickle
        events = event_rate(self.system) * sum(phasing.duration for phasing in phasings)
        return events > EVENTS_WORTH_SENDING

    @property
    def _seconds_left(self) -> float | None:
        return None if self.until is None else self.until - time.monotonic()


def _run_sent(order: tuple[RunMaker, Phasing, Engine, float | None]) -> tuple[Phasing, RunCounts]:
    """The time limit comes as seconds, since machines share no clock."""
    maker, phasing, engine, seconds = order
    until = None if seconds is None else time.monotonic() + seconds
    run = replace(maker, until=until).run(phasing, engine)
    return run.phasing, run.counts


def are_reusable(policies: Policies) -> bool:
    return not any(isinstance(policy, Policy) for policy in policies.values())
