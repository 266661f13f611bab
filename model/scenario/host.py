"""The platform and the hypervisor, as a scenario states them."""

from typing import Literal

from pydantic import Field, field_validator

from hyperlag.model.base.description import (
    Cores,
    Description,
    Duration,
    PositiveDuration,
)
from hyperlag.model.platform.costs import Platform as Platform
from hyperlag.model.platform.profile import Delivery, Vwfi

HostScheduler = Literal[
    "null", "fp", "edf", "credit", "credit2", "rtds", "arinc653", "hellfire", "linux"
]


class Slot(Description):
    vm: str | None = None
    """Left out, the slot is idle."""
    vcpu: int = Field(default=0, ge=0)
    """Which of the VM's vCPUs runs."""
    length: PositiveDuration
    """How long the slot lasts."""


class Scheduling(Description):
    """A host scheduler and its settings. Settings of other schedulers are ignored, with a warning,
    so that one scenario can be swept over several."""

    scheduler: HostScheduler = "null"
    timeslice: PositiveDuration = 30_000_000
    """credit: the time slice and the accounting period."""
    ratelimit: Duration = 1_000_000
    """credit, credit2: how long a vCPU runs before it can be preempted; 0 turns it off."""
    migration_delay: Duration = 0
    """credit: a vCPU that ran this recently is not stolen."""
    cap_period: PositiveDuration = 10_000_000
    """credit2: how often a cap's budget is refilled."""
    timer_slop: Duration = 50_000
    """credit, credit2, rtds: the shortest time for which Xen sets the hardware timer."""
    major_frame: PositiveDuration | None = None
    """arinc653: the table's length; by default the sum of its slots."""
    slots: tuple[Slot, ...] = Field(default=(), max_length=64)
    """arinc653: the table; by default each vCPU in turn, for its budget or else 10 ms."""
    quantum: PositiveDuration = 30_000_000
    """hellfire: the length of a slot."""
    fast_delivery: bool = False
    """hellfire: an interrupt's target takes over the rest of the current quantum."""
    kernel: Literal["6.1", "6.12"] = "6.1"
    """linux: 6.1 has CFS and RT throttling; 6.12 has EEVDF and the fair server."""
    hz: int = Field(default=250, ge=10, le=10_000)
    """linux: ticks per second."""
    rt_runtime: PositiveDuration = 950_000_000
    """linux: what FIFO and RR threads may use of each rt_period; equal to it, there is no limit."""
    rt_period: PositiveDuration = 1_000_000_000
    rr_timeslice: PositiveDuration = 100_000_000
    hrtick: bool = False
    """linux: stop a deadline thread the moment its budget ends, not at the next tick."""
    halt_poll: Duration = 200_000
    """linux: the longest that a halted vCPU polls before it sleeps; 0 turns it off."""
    threaded_irqs: bool = False
    """linux: device interrupts are handled by FIFO threads."""

    @field_validator("kernel", mode="before")
    @classmethod
    def _version_as_text(cls, given: object) -> object:
        return str(given) if isinstance(given, float) else given


class Hypervisor(Scheduling):
    vwfi: Vwfi | None = None
    """trap: an idle guest's vCPU blocks. native: it keeps its core. Default: the profile's."""
    delivery: Delivery | None = None
    """How interrupts reach a running guest. Default: the profile's."""


class Pool(Scheduling):
    """Cores with a scheduler of their own. The hypervisor's scheduler keeps the others."""

    cores: Cores
    """The cores that belong to the pool."""
