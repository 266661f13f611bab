"""VMs and their tasks, as a scenario states them."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from hyperlag.model.base import limits
from hyperlag.model.base.description import Cores, Description, Duration, Period, PositiveDuration
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.samples import Time
from hyperlag.model.platform.interference import TaskSlowdown
from hyperlag.model.platform.profile import Delivery, GuestKind
from hyperlag.model.schedulers.fixed_priority import FixedPriorityScheduler
from hyperlag.model.schedulers.table import Scheduled


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[^.\x00-\x1f\x7f]{1,200}", name):
        raise ValueError("a name has 1 to 200 printable characters and no dot; rename it")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
References = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given,
        json_schema_input_type=str | list[str],
    ),
]
Priority = Annotated[int, Field(ge=-(10**9), le=10**9)]
Probability = Annotated[float, Field(ge=1e-18, lt=1)]
_BUSY_KEYS = {"busy", "offset", "priority", "load", "slowdown", "vcpus"}
CLASS_KEYS = {"scheduling_class", "nice", "budget", "budget_period", "budget_deadline"}
"""The keys of a task that only a guest with scheduling classes reads."""
SchedulingClass = Literal["fair", "fifo", "rr", "deadline"]


class Section(Description):
    """A stretch of each job during which it holds others up. It ends with the job at the latest."""

    kind: Literal["non_preemptible", "interrupts_off", "lock"] = "non_preemptible"
    """What it holds up. A lock needs a VM with one vCPU."""
    at: Duration = 0
    """How much of the job's work comes before it."""
    length: PositiveDuration
    """How much of the job's work it covers."""
    lock: str | None = None
    """For a lock, its name. Its ceiling is the highest priority among the VM's tasks that take it.
    In an EDF guest a lock is a non-preemptible section."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kind == "lock") != (self.lock is not None):
            raise ValueError('kind = "lock" and lock = "NAME" go together; give both')
        return self


class Exits(Description):
    """Exits that each job causes, by where they are handled."""

    kernel: int = Field(default=0, ge=0, le=10_000)
    """Exits that the hypervisor handles."""
    user: int = Field(default=0, ge=0, le=10_000)
    """Exits that user space handles."""


class MissWindow(Description):
    """At most so many misses among any so many successive jobs."""

    at_most: int = Field(ge=0)
    """The misses that are allowed."""
    in_any: int = Field(ge=1, le=100_000)
    """The number of successive jobs."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.at_most >= self.in_any:
            raise ValueError('this lets every job miss; make "at_most" less than "in_any"')
        return self


class Task(Description):
    """Released by its `period` or `sleep`, by whatever names it in `releases`, or `busy`."""

    period: Period | None = None
    """The time between releases, or their rate."""
    sleep: Time | None = None
    """Instead of a period: each job is due so long after the one before has ended. The task has a
    deadline only if one is stated."""
    extra_gap: Time | None = None
    """Makes the task sporadic: releases are the period plus this much apart."""
    cost: Time | None = None
    """Work per job. A camera's task may leave it to the profile."""
    deadline: PositiveDuration | None = None
    """Default: the period, or that of whatever releases the task; for Poisson arrivals, their
    `min_gap`."""
    deadline_from: Literal["nominal", "actual"] | None = None
    """Whether response and deadline count from the release before jitter, or after it. Left out,
    figures count after it, and a verdict is met only if it holds for both."""
    max_miss_probability: Probability | None = None
    """How likely a job may be to miss, in the long run and at any phasing. Without this and
    `max_misses`, no job may miss."""
    max_misses: MissWindow | None = None
    """How many jobs may miss among successive ones, like { at_most = 2, in_any = 10 }."""
    priority: Priority | None = None
    """Higher is more urgent. Default: deadline-monotonic, below every stated priority. In a linux
    guest it is for the fifo and rr classes, and runs from 1 to 99."""
    vcpus: Cores | None = None
    """Its affinity: the vCPUs that it may run on, counted from 0. Default: all."""
    scheduling_class: SchedulingClass = Field("fair", alias="class")
    """In a linux guest: its class."""
    nice: int = Field(default=0, ge=-20, le=19)
    """The fair class: sets its weight; lower is heavier."""
    budget: PositiveDuration | None = None
    """The deadline class: its runtime in each `budget_period`."""
    budget_period: Period | None = None
    """The deadline class: how often its budget is refilled. Default: the task's period."""
    budget_deadline: PositiveDuration | None = None
    """The deadline class: how far into its period the budget is due. Default: `budget_period`;
    without that, the task's deadline or its period, whichever is shorter."""
    offset: Duration = 0
    """The time of the first release. Left out, it is unknown, unless `phasing` is "aligned"."""
    jitter: Duration = 0
    """Each release is late by up to this much, uniformly."""
    overrun: Literal["queue", "skip", "abort", "restart"] = "queue"
    """skip drops releases while a job is unfinished; abort ends a job at its deadline. With restart
    the next job waits for this one, and the period counts from there, as rt-app's default does."""
    busy: bool = False
    """Never blocks."""
    releases: References = ()
    """Tasks released as each job completes: "TASK", or "VM.TASK" by a message to another VM."""
    waits_for: References = ()
    """Tasks, as "TASK" or "VM.TASK". Its n-th job is released once each has finished its n-th."""
    message_bytes: int = Field(default=0, ge=0, le=2**30)
    """The size of each message to another VM."""
    initial: bool = False
    """Release one job at the offset, to start a loop of tasks that release each other."""
    sections: tuple[Section, ...] = Field(default=(), max_length=100)
    """Stretches of each job that hold others up."""
    exits: Exits = Exits()
    """The VM exits that each job causes."""
    load: str | None = None
    """What it does to the other cores while it runs: "none", "memory", or another kind that the
    profile has. Left out, it is typical in a simulation, and the heaviest in a bound."""
    slowdown: TaskSlowdown | None = None
    """How much memory-loaded cores slow it. Left out, it is the profile's typical figure in a
    simulation, and the worst in a bound."""

    @model_validator(mode="before")
    @classmethod
    def _period_of_budget(cls, given: object) -> object:
        """A busy task has no jobs, so its period and deadline are its budget's, as a VM's are."""
        if not (isinstance(given, Mapping) and given.get("busy") is True and "budget" in given):
            return given
        moved = {k: f"budget_{k}" for k in ("period", "deadline") if f"budget_{k}" not in given}
        return {moved.get(key, key): value for key, value in given.items()}

    @property
    def paces_itself(self) -> bool:
        """Whether a job falls due only once the one before has ended."""
        return self.sleep is not None or self.overrun == "restart"

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key)}
        if self.busy and (extra := sorted(given - _BUSY_KEYS - CLASS_KEYS)):
            raise ValueError(f'a busy task has no jobs, so remove "{extra[0]}", or remove "busy"')
        if self.period is None and (extra := sorted(given & {"jitter", "extra_gap"})):
            raise ValueError(f'"{extra[0]}" needs a "period"; add one')
        if self.sleep is not None and (extra := sorted(given & {"period", "initial", "waits_for"})):
            raise ValueError(f'"sleep" says when the next job is due; remove it or "{extra[0]}"')
        if self.overrun == "restart" and (self.period is None or self.jitter):
            raise ValueError('overrun = "restart" needs a "period" and no "jitter"; change one')
        budgeted = any(key.startswith("budget") for key in given)
        if (budgeted or self.scheduling_class == "deadline") and not (
            self.budget and self.scheduling_class == "deadline"
        ):
            raise ValueError('class = "deadline" and a "budget" go together; give both')
        if self.period is not None and self.initial:
            raise ValueError('a periodic task starts by itself; remove "initial"')
        if self.waits_for and (self.period or self.initial):
            raise ValueError('"waits_for" releases its jobs; remove "period" and "initial"')
        end = 0
        for section in sorted(self.sections, key=lambda section: section.at):
            if section.at < end:
                raise ValueError('sections overlap; move one with "at"')
            end = section.at + section.length
        return self

    @property
    def tolerates_misses(self) -> bool:
        return bool(self.max_miss_probability or self.max_misses)


class Vm(Scheduled):
    is_vm = True

    count: int | None = Field(default=None, ge=1, le=limits.VMS)
    """Stands for this many copies, numbered from 0: `ied0`, `ied1` and so on. Each has its own copy
    of the interrupts, cameras, chains and slots that name the VM."""
    kind: GuestKind | None = None
    """A container or a process takes no VM exit. Default: the profile's."""
    vcpus: int = Field(default=1, ge=1, le=limits.CORES)
    """The number of virtual CPUs."""
    cores: Cores | None = None
    """Affinity; by default every core of its pool."""
    pinning: tuple[Cores, ...] | None = None
    """An affinity for each vCPU, in place of `cores`."""
    pool: str | None = None
    """The pool that it runs in; by default the hypervisor's own."""
    scheduler: str = FixedPriorityScheduler.name
    """Inside the guest: fp or edf, which are global across its vCPUs, or linux."""
    scheduler_settings: dict[str, JsonValue] = {}
    """The keys that its own scheduler would take in `[hypervisor]`, such as linux's `kernel`, `hz`
    and `rt_runtime`."""
    budget: PositiveDuration | None = None
    """Per vCPU and period: fp, edf, rtds, hellfire (a real-time VM), linux's deadline class."""
    period: Period | None = None
    """How often the budget is refilled."""
    deadline: PositiveDuration | None = None
    """hellfire and linux's deadline class; default: the period."""
    extratime: bool = True
    """rtds: run on, behind everyone else, when the budget is spent."""
    weight: int | None = Field(default=None, ge=1, le=65535)
    """credit and credit2 (default 256); linux's fair class (default 1024, or from `nice`), where
    the vCPUs share it."""
    cap: int = Field(default=0, ge=0)
    """credit and credit2: percent of one core for the whole VM; 0 is no cap."""
    priority: Priority | None = None
    """fp, and linux's fifo and rr (1 to 99). Higher is more urgent."""
    scheduling_class: SchedulingClass = Field("fair", alias="class")
    """linux: the class of its threads."""
    nice: int = Field(default=0, ge=-20, le=19)
    """linux: sets the weight in the fair class; lower is heavier."""
    cpus: float | None = Field(default=None, gt=0, le=limits.CORES)
    """linux: a cgroup quota in cores, as Docker's --cpus."""
    cpus_per_vcpu: float | None = Field(default=None, gt=0, le=1)
    """linux: a quota for each vCPU by itself, as libvirt's <quota> under KVM."""
    quota_period: PositiveDuration = 100_000_000
    """linux: how often the quotas are refilled."""
    shielded: bool = False
    """Keeps every other VM, and interrupts that are not its own, off its cores."""
    coloured: bool = False
    """It has colours of the last-level cache to itself."""
    preemptible: bool = True
    """hellfire: fast delivery may take over its quantum."""
    delivery: Delivery | None = None
    """How interrupts reach it; by default as the hypervisor says."""
    tick: Period | None = None
    """The period of the guest's own timer tick, on each vCPU."""
    tick_offset: Duration | None = None
    """The time of the first tick. Left out, it is drawn with the tasks' offsets; where those are
    all known, it is one period."""
    tick_handler: Time | None = None
    """The cost of each tick."""
    tasks: dict[Name, Task] = {}
    """Its tasks, by name."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.budget and self.period and self.budget > self.period:
            raise ValueError(
                f"budget {format_duration(self.budget)} exceeds period "
                f"{format_duration(self.period)}; lower the budget"
            )
        if self.cap > 100 * self.vcpus:
            raise ValueError(f"cap {self.cap} exceeds 100 percent per vCPU; lower it")
        if self.pinning is not None and (self.cores or len(self.pinning) != self.vcpus):
            raise ValueError('"pinning" replaces "cores" and has one list of cores for each vCPU')
        return self
