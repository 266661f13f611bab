"""Interrupts, cameras and chains, as a scenario states them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hyperlag.model.base.description import (
    CoreNumber,
    Description,
    Duration,
    Period,
    PositiveDuration,
)
from hyperlag.model.measurements.samples import Time
from hyperlag.model.platform.profile import Delivery
from hyperlag.model.scenario.guests import Probability


class Device(Description):
    period: Period | None = None
    """A time or a rate. For Poisson arrivals, the mean; for bursts, from one burst to the next."""
    rate: Period | None = None
    """Another name for `period`."""
    offset: Duration = 0
    """The time of the first interrupt."""
    jitter: Duration = 0
    """Each interrupt is late by up to this much, uniformly."""
    vcpu: int = Field(default=0, ge=0)
    """The vCPU that it interrupts."""
    core: CoreNumber | None = None
    """Where the physical interrupt lands. Default: the core that its vCPU last ran on."""
    handler: Time | None = None
    """The guest's handler (default: the profile's); without a VM, the host's own work."""
    delivery: Delivery | None = None
    """How it reaches the guest; by default as the VM says."""
    via: str | None = None
    """The VM or host process whose back end handles it first: dom0 or a driver domain for netback
    and blkback, a process for vhost. The physical interrupt then goes to that VM."""
    via_cost: Time | None = None
    """The back end's work for each interrupt. Default: the profile's `back_end`."""
    via_priority: int | None = Field(default=None, ge=-(10**9), le=10**9)
    """The back end's priority among the tasks of its VM. Default: that of an ordinary kernel
    thread, behind every task that has a priority or a deadline."""
    via_vcpu: int = Field(default=0, ge=0)
    """The vCPU of that VM which takes the physical interrupt."""
    thread_priority: int = Field(default=50, ge=1, le=99)
    """linux with threaded_irqs: the FIFO priority of its thread."""

    @model_validator(mode="after")
    def _one_period(self) -> Self:
        if self.period and self.rate:
            raise ValueError('"period" and "rate" say the same thing; keep one')
        stated = sorted(key for key in self.model_fields_set if key.startswith("via_"))
        if stated and self.via is None:
            raise ValueError(f'"{stated[0]}" needs "via"; add it')
        return self

    @property
    def interval(self) -> int | None:
        return self.period or self.rate


class Interrupt(Device):
    vm: str | None = None
    """Left out, the interrupt is the host's own load."""
    arrival: Literal["periodic", "poisson", "external"] = "periodic"
    """external: raised only by your own SimPy process."""
    min_gap: Duration = 0
    """poisson: no two are closer than this, which gives the analysis a worst case."""
    burst: int = Field(default=1, ge=1, le=10_000)
    """Interrupts per arrival."""
    burst_gap: Duration = 0
    """The time between the interrupts of a burst."""
    releases: str | None = None
    """A task of the VM."""
    deadline: PositiveDuration | None = None
    """The longest latency allowed, up to the start of the guest's handler."""
    max_miss_probability: Probability | None = None
    """How likely an interrupt may be to miss that deadline. Left out, none may."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.interval is None and self.arrival != "external":
            raise ValueError('needs a "period" or a "rate"; add one')
        if self.arrival == "poisson" and self.jitter:
            raise ValueError('Poisson arrivals take no "jitter"; remove it')
        if self.arrival == "periodic" and self.min_gap:
            raise ValueError('"min_gap" is for arrival = "poisson"; remove one of them')
        if self.interval and self.min_gap >= self.interval:
            raise ValueError('"min_gap" must be below the mean period; lower it')
        if self.interval and (self.burst - 1) * self.burst_gap >= self.interval:
            raise ValueError('a burst outlasts the period; lower "burst" or "burst_gap"')
        if self.releases and self.vm is None:
            raise ValueError('an interrupt that releases a task needs a "vm"; add it')
        if self.max_miss_probability and self.deadline is None:
            raise ValueError('"max_miss_probability" needs a "deadline"; add one')
        return self


class Camera(Device):
    """A frame source. Without a period it takes the profile's `frame_interval`."""

    vm: str
    """The VM that receives the frames."""
    releases: str
    """The task that processes each frame."""
    width: int = Field(default=640, ge=1, le=100_000)
    """In pixels. The resolution selects the profile's costs."""
    height: int = Field(default=480, ge=1, le=100_000)
    """In pixels."""
    buffers: int = Field(default=4, ge=1, le=1000)
    """Frames held, the one in work included. With none free a new frame is dropped."""
    capture: Time | None = None
    """Default: the profile's `frame_capture` at this resolution."""
    capture_core: CoreNumber | None = None
    """Capture as host work on this core, instead of as the first part of the task's job."""

    @property
    def pixels(self) -> int:
        return self.width * self.height


class Chain(Description):
    """Tasks that pass data on, and are timed from end to end."""

    tasks: tuple[str, ...] = Field(min_length=2)
    """Each as "VM.TASK"."""
    communication: Literal["release", "implicit", "let"] = "release"
    """release: each task releases the next. Otherwise each keeps its own clock and takes the latest
    value: with implicit, a job reads as it starts and writes as it completes; with let (logical
    execution time), it reads at its release and writes at its deadline."""
    deadline: PositiveDuration | None = None
    """release: the longest time from the first task's release to the last one's end."""
    max_age: PositiveDuration | None = None
    """implicit and let: the longest time from a read of the first task to any write of the last
    that carries its data."""
    max_reaction: PositiveDuration | None = None
    """implicit and let: the longest time from a read of the first task, which just misses an event,
    to the last one's first write that carries later data."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shares_data and self.deadline:
            raise ValueError(
                f'under communication = "{self.communication}" no task releases the next; replace '
                '"deadline" with "max_age" or "max_reaction"'
            )
        if not self.shares_data and (self.max_age or self.max_reaction):
            raise ValueError(
                "age and reaction depend on when jobs read and write; add communication = "
                '"implicit" or "let"'
            )
        return self

    @property
    def shares_data(self) -> bool:
        return self.communication != "release"
