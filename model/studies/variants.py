"""One checked variant of a design, with the figures by which variants are compared."""

from dataclasses import dataclass, field
from typing import Any

from hyperlag.model.base.serialization import plain
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.results import Result
from hyperlag.model.studies.check import Check
from hyperlag.model.studies.grid import Settings

_IDLE = ("idle", "guest_idle", "halt_polling")


@dataclass(frozen=True)
class CpuUse:
    """Simulated means, in cores."""

    cores: int
    best_effort: float | None
    """The work of the tasks that are always busy. None if there are none."""
    idle: float
    overhead: float
    """The hypervisor, the guests' kernels, stalls and interference."""
    left_over: float
    """What the busy tasks get, as idle time that they cannot reach is of no use; else the idle."""


def cpu_use(system: System, result: Result) -> CpuUse:
    def cores(*causes: str) -> float:
        spent = sum(core.time_ns.get(cause, 0) for core in result.cores for cause in causes)
        return spent / result.duration_ns

    busy = [result.tasks[n].cpu_share for n, task in system.tasks.items() if task.release == "busy"]
    count, idle, best_effort = len(result.cores), cores(*_IDLE), sum(busy) if busy else None
    overhead = max(count - cores("work", *_IDLE), 0)
    return CpuUse(count, best_effort, idle, overhead, idle if best_effort is None else best_effort)


@dataclass(frozen=True)
class Variant:
    check: Check = field(repr=False, metadata={"json": False})
    profile: Profile = field(repr=False, metadata={"json": False})
    set: Settings
    """Its changes to the scenario."""
    tuned: Settings
    """The further changes that tuning made."""
    tuning_note: str | None
    cpu: CpuUse

    @property
    def assessments(self) -> dict[tuple[str, str], Assessment]:
        """By subject and kind."""
        return {(each.subject, each.kind): each for each in self.check.requirements}

    def time_of(self, found: Assessment) -> float | None:
        """What is held against its deadline: for a miss probability, the response that rare."""
        requirement = found.requirement
        if not requirement.tolerates_misses:
            return found.value
        subject = getattr(self.check, requirement.table).get(requirement.name)
        curve = subject and subject.rare_misses and subject.rare_misses.curve
        return curve.time_at(requirement.probability) if curve and requirement.probability else None

    def _margin_of(self, found: Assessment) -> float | None:
        time = self.time_of(found)
        return found.margin if time is None else 1 - time / found.requirement.time_ns

    @property
    def least_margin(self) -> float | None:
        """The least part of any limit that is left: in time, wherever that is known."""
        margins = map(self._margin_of, self.check.requirements)
        return min((margin for margin in margins if margin is not None), default=None)

    def to_json(self) -> dict[str, Any]:
        further = {"board": self.profile.board or None, "least_margin": self.least_margin}
        return self.check.to_json() | dict(plain(self)) | further
