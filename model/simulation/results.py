"""What a simulation found. Every figure here is simulated: a maximum is not a bound."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import abridged
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.requirements import Assessment

if TYPE_CHECKING:
    from hyperlag.model.simulation.runs import Phasing

WAITING = {
    "own_work": "its own work",
    "jitter": "its release coming late",
    "earlier_jobs": "waiting for earlier jobs of the same task",
    "back_end": "the back end of its device, in the VM that serves it",
    "interrupt_path": "interrupts on their way through the hypervisor",
    "guest_kernel": "the guest's interrupt handlers and wake-ups",
    "other_tasks": "other tasks of the same VM",
    "other_vms": "waiting for the host scheduler to give its vCPU a core",
    "throttled": "its vCPU being out of budget, or outside its slot",
    "switches": "switches between tasks or vCPUs, and the host scheduler",
    "exits": "VM exits that jobs cause",
    "stalls": "stalls of the core",
    "interference": "interference in the shared cache and memory",
}
"""The causes that a response divides into, with their meanings."""

CORE_TIME = {
    "work": "guests' tasks",
    "idle": "nothing to run, or leaving an idle state",
    **{stage: COSTS[stage] for stage in STAGES},
    "host_work": "the host's own interrupt handlers, and frame capture on this core",
    "back_end": "back ends that handle a device for another VM",
    "direct_delivery": COSTS["direct_delivery"],
    "guest_handler": "guests' interrupt handlers and ticks",
    "guest_wakeup": COSTS["guest_wakeup"],
    "task_switch": COSTS["task_switch"],
    "vcpu_switch": COSTS["vcpu_switch"],
    "scheduler_tick": COSTS["scheduler_tick"],
    "exits": "VM exits that jobs cause",
    "stall": "stalls",
    "message_copy": "copying messages between VMs",
    "halt_polling": "a halted vCPU polling before it sleeps",
    "guest_idle": "an idle guest that keeps its core",
    "interference": "what work and interrupts lose to other cores' use of the cache and memory",
}
"""The causes that a core's time divides into. A trace also shows "idle_exit" apart from "idle"."""


@dataclass(frozen=True)
class WorstJob:
    due_ns: int
    response_ns: int
    """Until it completed; or until it was aborted or the run ended, if it never did."""
    completed: bool
    breakdown_ns: dict[str, int]
    """By the causes in `WAITING`. They add up to the response exactly."""
    interference_ns: dict[str, int]
    """Its interference by the VM that made it, the largest first."""

    def meaning(self, cause: str) -> str:
        """The cause in words, which for interference name its sources."""
        if cause != "interference":
            return WAITING[cause]
        return f"{WAITING[cause]}, from {abridged(self.interference_ns)}"

    @property
    def main_cause(self) -> str:
        """The largest part other than its own work, if there is any."""
        waits = {k: ns for k, ns in self.breakdown_ns.items() if ns and k != "own_work"}
        return max(waits, key=waits.__getitem__, default="own_work")


@dataclass(frozen=True)
class Jobs:
    """One entry per completed job, in order of completion. The phasings lie end to end."""

    due_ns: NDArray[np.int64]
    response_ns: NDArray[np.int64]


@dataclass(frozen=True)
class TaskResult:
    released: int
    completed: int
    late: int
    """Completed after the deadline."""
    missed: int
    """Late, aborted, skipped, or still unfinished past the deadline at the end."""
    aborted: int
    skipped: int
    miss_ratio: float
    """Missed over released, as the mean over the drawn phasings; 0 if nothing was released."""
    miss_ratio_interval: tuple[float, float] | None
    """95%, with a phasing as the independent trial, or in a single run a long stretch of it."""
    interval_withheld: str | None
    """Why there is no interval."""
    longest_miss_run: int
    worst_window: int | None
    """With `max_misses`: the most misses among any `in_any` successive jobs."""
    deadline_ns: int | None
    response_ns: Stats
    start_to_finish_ns: Stats
    """From the instant that a job first runs to its completion, as a task times itself."""
    jitter_ns: int | None
    """The longest response less the shortest."""
    cpu_share: float
    worst_job: WorstJob | None
    histogram: Histogram = field(repr=False, metadata={"json": False})
    """Every sample, in bins at most 0.2% wide, each given by its middle."""
    jobs: Jobs | None = field(default=None, repr=False, metadata={"json": False})
    worst_run: "Phasing | None" = field(default=None, repr=False, metadata={"json": False})
    """The run that holds `worst_job`."""


@dataclass(frozen=True)
class VmResult:
    cpu_share: float
    """Guest work over elapsed time, in cores."""
    held_share: float
    """Time that its vCPUs held a core, overheads included: what its budget paid for."""


@dataclass(frozen=True)
class InterruptResult:
    raised: int
    lost: int
    """Dropped because too many were waiting: an interrupt storm."""
    missed: int | None
    """With a deadline: late, lost, or still on their way past it at the end."""
    deadline_ns: int | None
    latency_ns: Stats
    """To the start of the guest's handler: the sum of the five figures below."""
    stages_ns: dict[str, Stats]
    """Each of the six, over all delivered interrupts; zero where a stage did not apply."""
    back_end_ns: Stats
    """With `via`: until the back end has done its work. The other figures follow that."""
    delay_ns: Stats
    """The wire, leaving an idle state, and direct delivery."""
    interference_ns: Stats
    """What other cores' loads added to its stages and its delay."""
    waiting_ns: Stats
    """Behind other interrupts, stalls, switches, and for the vCPU to get a core."""
    histogram: Histogram = field(repr=False, metadata={"json": False})
    latencies_ns: NDArray[np.int64] | None = field(
        default=None, repr=False, metadata={"json": False}
    )


@dataclass(frozen=True)
class CameraResult:
    frames: int
    processed: int
    dropped: int
    frame_rate: float
    """Processed frames per second."""
    frame_time_ns: Stats
    """From one completed frame to the next: a whole turn of the loop."""
    frame_age_ns: Stats
    """From a frame's arrival to the end of its processing."""


@dataclass(frozen=True)
class ChainResult:
    """For a chain that shares data, all but `reaction_ns` is about age."""

    started: int
    completed: int
    missed: int
    miss_ratio: float
    deadline_ns: int | None
    latency_ns: Stats
    age_ns: Stats | None
    reaction_ns: Stats | None
    histogram: Histogram = field(repr=False, metadata={"json": False})


@dataclass(frozen=True)
class CoreResult:
    time_ns: dict[str, int]
    """By cause. It adds up to the duration exactly."""
    interference_ns: dict[str, int]
    """Its interference by the VM that made it, the largest first."""


@dataclass(frozen=True)
class PowerResult:
    mean_watts: float
    energy_joules: float
    joules_per_job: dict[str, float]
    """The whole platform's energy over each task's completed jobs, or its camera's frames."""
    basis: str


@dataclass(frozen=True)
class AssumedCost:
    name: str
    mean_ns: float
    range_ns: tuple[int, int] | None
    reason: str


@dataclass(frozen=True)
class Span:
    """What one core did for a stretch of time."""

    core: int
    start_ns: int
    end_ns: int
    cause: str
    vcpu: str | None
    """As "VM/INDEX"."""
    subject: str | None
    """The task that ran, or the interrupt whose stage this was."""
    source: str | None = None
    """For interference, the VM that made it. Work loses that time evenly, but a trace shows it
    ahead of each stretch of work."""


@dataclass(frozen=True)
class WorstPhasing:
    """The run in which a task, an interrupt or a chain fared worst."""

    own_ns: int | None
    """For comparison, its longest response with the scenario's own offsets, the others being 0."""
    worst_ns: int | None
    miss_ratio: float
    """In this run alone."""
    settings: dict[str, object]
    """The changes, as for --set, that replay the run. Empty if it is the scenario's only one."""


@dataclass(frozen=True)
class Phasings:
    drawn: int
    """Runs with offsets drawn at random. Ratios, shares and rates are means over these."""
    trials: int
    """Short runs that sought the worst phasing. Those that found it are in the counts too."""
    unknown: tuple[str, ...]
    """The offsets that the scenario leaves open."""
    tasks: dict[str, WorstPhasing]
    """The worst first. Of many tasks and chains, only the worst 32 are listed."""
    chains: dict[str, WorstPhasing]
    interrupts: dict[str, WorstPhasing] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Result(Tabular):
    verdict: Verdict
    reason: str
    duration_ns: int
    """Of all the runs that the counts cover."""
    seed: int
    profile: str
    requirements: tuple[Assessment, ...]
    tasks: dict[str, TaskResult]
    vms: dict[str, VmResult]
    interrupts: dict[str, InterruptResult]
    cameras: dict[str, CameraResult]
    chains: dict[str, ChainResult]
    cores: tuple[CoreResult, ...]
    power: PowerResult | None
    assumed_costs: tuple[AssumedCost, ...]
    assumptions: tuple[str, ...]
    """What is not known about interference, each with its range and what would settle it."""
    warnings: tuple[str, ...]
    phasing: Phasings
    trace: tuple[Span, ...] = field(default=(), repr=False, metadata={"json": False})
    """Of the worst task's worst phasing."""
    label: str = "simulated"

    @property
    def meets_deadlines(self) -> bool:
        return self.verdict == "met"

    def in_view_of(self, further: Conclusion) -> "Result":
        """With a further finding, which can make the verdict worse but never better."""
        both = worst([Conclusion(self.verdict, self.reason), further])
        return replace(self, verdict=both.verdict, reason=both.reason)

    def to_json(self) -> dict[str, Any]:
        return dict(plain(self))

    @property
    def subjects(self) -> dict[str, TaskResult | InterruptResult | ChainResult]:
        """Whatever was timed, named as in requirements. Those that fare worst come first."""
        found: dict[str, TaskResult | InterruptResult | ChainResult] = {
            **{name: task for name, task in self.tasks.items() if task.released},
            **{f"chains.{name}": chain for name, chain in self.chains.items()},
            **{f"interrupts.{name}": line for name, line in self.interrupts.items()},
        }

        def badness(name: str) -> tuple[bool, float]:
            deadline = found[name].deadline_ns
            longest = _times(found[name]).max or 0
            return bool(found[name].missed), longest / deadline if deadline else 0

        return {name: found[name] for name in sorted(found, key=badness, reverse=True)}

    def _tables(self) -> dict[str, Records]:
        names = ("tasks", "requirements", "interrupts", "chains", "vms", "cameras", "cores")
        return {name: getattr(self, name) for name in (*names, "assumed_costs")}

    def _summary(self) -> Summary:
        rows = [
            {
                "subject": name,
                "missed": each.missed,
                "p99": format_duration(_times(each).p99),
                "simulated max": format_duration(_times(each).max),
                "deadline": format_duration(each.deadline_ns),
            }
            for name, each in self.subjects.items()
        ]
        return Summary(f"{self.verdict}; {self.reason}", rows, self.warnings)


def _times(subject: TaskResult | InterruptResult | ChainResult) -> Stats:
    return subject.response_ns if isinstance(subject, TaskResult) else subject.latency_ns
