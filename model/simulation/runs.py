"""One run of a system in one phasing, on either engine."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from hyperlag.model.base.units import write_duration
from hyperlag.model.machine import COMPILED
from hyperlag.model.machine.outcomes import ChainOutcomes
from hyperlag.model.machine.policies.base import Policy
from hyperlag.model.scenario.requirements import Assessment, Requirement, Table
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import task_key
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.clocks import device_key

Engine = Literal["native", "simpy"]
Policies = Mapping[str, Policy | Callable[[], Policy]]
Progress = Callable[[float], None]
STEPS_BETWEEN_REPORTS = 100_000 if COMPILED else 5_000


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
class Showing:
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
    build: Build

    @cached_property
    def showings(self) -> dict[Subject, Showing]:
        """In the order of their names. Busy tasks have no jobs, and are left out."""
        required: dict[Subject, list[Requirement]] = {}
        for requirement in self.build.system.requirements:
            required.setdefault(Subject.of(requirement), []).append(requirement)
        return {
            subject: replace(showing, requirements=required.get(subject, ()))
            for subject, showing in (*self._tasks(), *self._interrupts(), *self._chains())
        }

    def _tasks(self) -> Iterator[tuple[Subject, Showing]]:
        for name, task in self.build.tasks.items():
            given, outcomes = self.build.system.tasks[name], task.outcomes
            if given.release != "busy" and task.serves is None:
                outcomes.responses.flush()
                showing = Showing(
                    outcomes.released,
                    outcomes.responses.count,
                    outcomes.late + outcomes.aborted + outcomes.skipped + outcomes.overdue,
                    task.backlog - outcomes.overdue,
                    outcomes.worst.response,
                    outcomes.worst.due,
                    outcomes.batch_misses,
                    outcomes.worst_window,
                    loses_work=given.deadline is None,
                )
                yield Subject("tasks", name, given.deadline), showing

    def _interrupts(self) -> Iterator[tuple[Subject, Showing]]:
        for name, given in sorted(self.build.system.scenario.interrupts.items()):
            line = self.build.devices[name]
            if given.deadline and (outcomes := line.outcomes):
                outcomes.latencies.flush()
                done = outcomes.latencies.count
                showing = Showing(
                    line.raised,
                    done,
                    outcomes.late + outcomes.overdue + line.lost,
                    line.raised - done - outcomes.overdue - line.lost,
                    outcomes.worst_latency,
                    outcomes.worst_raised_at,
                    outcomes.batch_misses,
                )
                yield Subject("interrupts", name, given.deadline), showing

    def _chains(self) -> Iterator[tuple[Subject, Showing]]:
        def showing(chain: ChainOutcomes, started: int) -> Showing:
            chain.latencies.flush()
            count, longest = chain.latencies.count, chain.latencies.greatest
            return Showing(started, count, chain.missed, 0, longest, None)

        build = self.build
        for name, chain in sorted(build.system.scenario.chains.items()):
            first, last = (build.tasks[chain.tasks[end]].outcomes.released for end in (0, -1))
            started = last if chain.shares_data else first  # each write of the last has an age
            yield Subject.of_chain(build.system, name), showing(build.chains[name], started)
            if chain.shares_data:
                reactions = showing(build.flows[name].reactions, first)
                yield Subject("chains", name, chain.max_reaction, "reaction"), reactions

    def queued_by(self, subject: Subject) -> int:
        """A task's longest response if its jobs had to wait for their predecessors, or else 0."""
        period = self.build.system.tasks[subject.name].period if subject.kind == "tasks" else None
        longest = self.showings[subject].longest
        return longest if period and longest > period else 0

    @property
    def queued(self) -> int:
        return max(map(self.queued_by, self.showings), default=0)

    @property
    def lost(self) -> dict[str, int]:
        return {name: line.lost for name, line in self.build.devices.items() if line.lost}

    @property
    def failed(self) -> bool:
        return bool(self.lost) or any(showing.failed for showing in self.showings.values())


def badness(subject: Subject, showing: Showing) -> tuple[bool, float, int]:
    """Orders subjects: by whether they failed, then by response over deadline."""
    share = showing.longest / subject.deadline if subject.deadline and showing.requirements else 0
    return showing.failed, share, showing.longest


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

    @property
    def out_of_time(self) -> bool:
        return self.until is not None and time.monotonic() > self.until

    def build(self, phasing: Phasing, trace: tuple[int, int] | None = None) -> Build:
        policies = {
            name: given if isinstance(given, Policy) else given()
            for name, given in self.policies.items()
        }
        build = Build(phasing.applied_to(self.system), policies)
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
        build = self.build(phasing, trace)
        if engine == "simpy":
            from hyperlag.model.simulation.process import MachineProcess

            MachineProcess(build.machine).finish(progress)
            return FinishedRun(phasing, build)
        now = 0
        while now < phasing.duration:
            now = build.machine.run(now, STEPS_BETWEEN_REPORTS)
            if progress is not None:
                progress(min(now / phasing.duration, 1))
            if now < phasing.duration and self.out_of_time:
                phasing, build.machine.horizon = replace(phasing, duration=now), now
        build.machine.close()
        return FinishedRun(phasing, build)


def are_reusable(policies: Policies) -> bool:
    return not any(isinstance(policy, Policy) for policy in policies.values())
