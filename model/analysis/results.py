"""What an analysis found. Bounds hold under `assumptions`; estimates and means are not bounds."""

from dataclasses import dataclass, field
from typing import Any

from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.requirements import Assessment, Requirement, summary_of

TERMS = {
    "own_work": "its own work",
    "jitter": "its release coming late",
    "exits": "VM exits that it causes",
    "interference": "what its work loses to other cores; the other terms hold their own losses",
    "earlier_jobs": "earlier jobs of the same task",
    "other_tasks": "other tasks of the same VM",
    "blocking": "a section of a less urgent job",
    "guest_kernel": "the guest's interrupt handlers and wake-ups",
    "interrupt_path": "the host's work for interrupts on its cores",
    "back_end": "the back end of its device, in the VM that serves it",
    "joined": "waiting for the other tasks that a join needs",
    "delivery": "its release reaching the vCPU",
    "switches": "switches between tasks or vCPUs, and the host scheduler",
    "other_vms": "more urgent vCPUs",
    "throttling": "the share that Linux keeps for the fair class",
    "no_supply": "its vCPU being without a core: out of budget, or outside its slot",
    "assigned": "being assigned to a vCPU that is interrupted, or has no core",
    "stalls": "stalls of the core",
    "linear": "all waiting, by the closed form, as the exact search would take too long",
    "density": "all waiting, which global EDF's density test keeps within the deadline",
    "head_start": "less the part of the busy window that passes before it is due",
    **{name: COSTS[name] for name in ("wire", "idle_exit", *STAGES, "direct_delivery")},
    "capture": "the frame's capture",
    "queueing": "other work of the host that goes first",
}
"""The causes that a bound divides into, with their meanings."""


@dataclass(frozen=True)
class MissProbability:
    value: float | None
    """An upper bound for each job, whatever the phasing; so also one on the miss ratio."""
    method: str | None = None
    reason: str | None = None
    """Why there is no value."""
    beyond_samples: float = 0
    """The part of the value that is the chance of a cost exceeding its largest sample."""
    within_samples: float = field(default=0, metadata={"json": False})
    """The rest, which a subtraction would lose to rounding."""


@dataclass(frozen=True)
class WidestMargin:
    """The one thing that is not known which adds most to a bound with margins."""

    cause: str
    remedy: str
    bound_without_ns: int
    """With every other margin kept."""

    def __str__(self) -> str:
        bound = format_duration(self.bound_without_ns)
        return (
            f"its widest margin is for {self.cause}, without which its bound with margins is "
            f"{bound}; {self.remedy}"
        )


@dataclass(frozen=True)
class TaskBound:
    bound_ns: int | None
    """From the instant a job is due, stalls included. Given even beyond the deadline."""
    schedulable: bool
    """No job is late or dropped. A task without a deadline needs only a bound; a busy one, none."""
    bound_without_stalls_ns: int | None
    deadline_ns: int | None
    slack_ns: int | None
    """The deadline less the bound."""
    reason: str | None
    """Why there is no bound, or why one within the deadline is not enough."""
    estimate_ns: int | None
    """Only where there is no bound: a plausible worst case that nothing guarantees."""
    terms_ns: dict[str, int]
    """By the causes in `TERMS`. They add up to the bound."""
    bound_with_margins_ns: int | None
    """With assumed costs at the top of their ranges, and room beyond the largest samples."""
    verdict: Verdict | None
    """None without a deadline."""
    verdict_reason: str | None
    busy: bool = False
    miss_probability: MissProbability | None = None
    probable_bound_ns: int | None = None
    """Only where there is no bound: a response that is exceeded at the stall risk at most."""
    survives_assumed_costs: bool | None = None
    """Whether `schedulable` is the same with all assumed costs at either end of their ranges."""
    widest_margin: WidestMargin | None = None
    cost_slack_ns: int | None = None
    """How much longer each of its jobs may get before a schedulable task no longer is."""


@dataclass(frozen=True)
class InterruptBound:
    bound_ns: int | None
    """To the start of the guest's handler; for the host's own interrupt, to its handler's end."""
    bound_without_stalls_ns: int | None
    reason: str | None
    estimate_ns: int | None
    terms_ns: dict[str, int]
    bound_with_margins_ns: int | None
    deadline_ns: int | None


@dataclass(frozen=True)
class ChainBound:
    bound_ns: int | None
    """On its latency. For a chain that shares data, this and the deadline are about age."""
    schedulable: bool
    bound_without_stalls_ns: int | None
    deadline_ns: int | None
    reason: str | None
    terms_ns: dict[str, int]
    """By task."""
    bound_with_margins_ns: int | None
    verdict: Verdict | None
    verdict_reason: str | None
    age_bound_ns: int | None = None
    reaction_bound_ns: int | None = None


@dataclass(frozen=True)
class StatedBounds:
    """Bounds alone, in nanoseconds. Busy tasks are left out."""

    tasks: dict[str, int | None]
    interrupts: dict[str, int | None]
    chains: dict[str, int | None]
    """On the latency or, where tasks share data, on its age."""
    reactions: dict[str, int | None]


@dataclass(frozen=True)
class SizedReservation:
    budget_ns: int
    period_ns: int

    @property
    def bandwidth(self) -> float:
        return self.budget_ns / self.period_ns


@dataclass(frozen=True)
class VmSupply:
    """What the host guarantees; of several vCPUs, the one that it guarantees least."""

    supply: str | None
    guaranteed_share: float | None
    """Of one core, in the long run, before the host's overheads."""
    blackout_ns: int | None
    """The longest that it can have work and no core."""
    admitted: bool
    """Every vCPU has a guarantee, and where it has a budget, for the whole of it."""
    reason: str | None
    least_budget_ns: int | None = None
    """For its present period."""
    cheapest: SizedReservation | None = None


@dataclass(frozen=True)
class CameraMeans:
    frame_time_ns: float | None
    """From one processed frame to the next. None if its task gets no time."""
    frame_rate: float


@dataclass(frozen=True, repr=False)
class Analysis(Tabular):
    verdict: Verdict
    reason: str
    """What the verdict rests on, or what would settle it."""
    profile: str
    requirements: tuple[Assessment, ...]
    """Each one's value is its bound with margins."""
    stated_bounds: dict[Requirement, float | None] = field(repr=False, metadata={"json": False})
    """The same without the margins."""
    tasks: dict[str, TaskBound]
    interrupts: dict[str, InterruptBound]
    chains: dict[str, ChainBound]
    vms: dict[str, VmSupply]
    cameras: dict[str, CameraMeans]
    overhead: dict[str, float]
    """The mean CPU time lost, in cores, by cause."""
    assumptions: tuple[str, ...]
    assumed_costs: tuple[str, ...]
    warnings: tuple[str, ...]
    label: str = "analytical bound"

    @property
    def schedulable(self) -> bool:
        """Whether every bound is within its deadline. Only `verdict` allows for the unknown."""
        verdicts: list[TaskBound | ChainBound] = [*self.tasks.values(), *self.chains.values()]
        lines = ((line.bound_ns, line.deadline_ns) for line in self.interrupts.values())
        return all(each.schedulable for each in verdicts if each.verdict) and all(
            bound is not None and bound <= deadline for bound, deadline in lines if deadline
        )

    def to_json(self) -> dict[str, Any]:
        return dict(plain(self), schedulable=self.schedulable)

    def _tables(self) -> dict[str, Records]:
        names = ("tasks", "requirements", "interrupts", "chains", "vms", "cameras")
        return {name: getattr(self, name) for name in names}

    def _summary(self) -> Summary:
        return summary_of(f"{self.verdict}; {self.reason}", self.requirements, self.warnings)
