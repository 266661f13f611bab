"""One run of a system in one phasing, on either engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from hyperlag.model.base.units import write_duration
from hyperlag.model.machine import COMPILED
from hyperlag.model.machine.policies.base import Policy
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
    """A task or a chain."""

    kind: Literal["tasks", "chains"]
    name: str
    deadline: int | None

    def __str__(self) -> str:
        return self.name if self.kind == "tasks" else f"chain {self.name}"


@dataclass(frozen=True)
class Showing:
    """How a task or a chain fared in one run."""

    started: int
    completed: int
    missed: int
    pending: int
    """Jobs that were unfinished at the end, and not yet late. A chain does not count them."""
    longest: int
    """The longest response; -1 if there was none."""
    due: int | None
    """When that job was due. A chain does not record it."""

    @property
    def severity(self) -> tuple[bool, int]:
        return self.missed > 0, self.longest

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
        build, showings = self.build, {}
        for name, task in build.tasks.items():
            given, outcomes = build.system.tasks[name], task.outcomes
            if given.release != "busy" and task.serves is None:
                outcomes.responses.flush()
                showings[Subject("tasks", name, given.deadline)] = Showing(
                    outcomes.released,
                    outcomes.responses.count,
                    outcomes.late + outcomes.aborted + outcomes.skipped + outcomes.overdue,
                    task.backlog - outcomes.overdue,
                    outcomes.worst.response,
                    outcomes.worst.due,
                )
        for name, members in sorted(build.system.scenario.chains.items()):
            chain, head = build.chains[name], build.tasks[members.tasks[0]].outcomes
            latencies = chain.latencies
            latencies.flush()
            showings[Subject("chains", name, members.deadline)] = Showing(
                head.released, latencies.count, chain.missed, 0, latencies.greatest, None
            )
        return showings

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
        return bool(self.lost) or any(showing.missed for showing in self.showings.values())


def badness(subject: Subject, showing: Showing) -> tuple[bool, float, int]:
    """Orders tasks and chains: by whether they missed, then by response over deadline."""
    share = showing.longest / subject.deadline if subject.deadline else 0
    return showing.missed > 0, share, showing.longest


@dataclass(frozen=True)
class RunMaker:
    system: System
    policies: Policies = field(default_factory=dict)
    keep_jobs: bool = False
    repeatable: bool = True
    """False if a run cannot be had again: a policy is used up, or others raise its interrupts."""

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
        build.machine.close()
        return FinishedRun(phasing, build)


def are_reusable(policies: Policies) -> bool:
    return not any(isinstance(policy, Policy) for policy in policies.values())
