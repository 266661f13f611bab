"""The platform and the hypervisor, as a scenario states them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from hyperlag.model.base import limits
from hyperlag.model.base.description import (
    Conditions,
    Description,
    Duration,
    Period,
    PositiveDuration,
)
from hyperlag.model.base.distributions import Time
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.profile import COSTS, Delivery, Vwfi, locate_profile

HostScheduler = Literal[
    "null", "fp", "edf", "credit", "credit2", "rtds", "arinc653", "hellfire", "linux"
]
CoreNumber = Annotated[int, Field(ge=0, lt=limits.CORES, strict=True)]
Cores = Annotated[
    tuple[CoreNumber, ...], Field(min_length=1), AfterValidator(lambda c: tuple(sorted(set(c))))
]


class StallSource(Description):
    every: Period
    """The mean time between stalls on each core; they arrive as a Poisson process."""
    length: Time
    """How long each stall lasts."""
    cores: Cores | None = None
    """The cores that stall; by default all."""
    idle_only: bool = False
    """True spares a core that has work; the stall then delays only a wake-up."""


class Platform(Description):
    profile: str = "ideal"
    """A bundled name, a path relative to this file, or "ideal" (no costs)."""
    cores: int = Field(default=1, ge=1, le=limits.CORES)
    """The number of cores. They are numbered from 0."""
    conditions: Conditions = {}
    """Picks among the profile's calibrated conditions, like { stress = "cpu" }."""
    costs: dict[str, Time] = {}
    """Replaces costs of the profile; results list these as assumed."""
    cost_scale: float = Field(default=1, ge=0, le=1000)
    """Multiplies every cost and stall length, for what-if studies."""
    stalls: dict[str, StallSource] = {}
    """Stalls in addition to the profile's."""
    profile_stalls: bool = True
    """False leaves out the profile's stalls."""

    @field_validator("profile")
    @classmethod
    def _locate(cls, reference: str, info: ValidationInfo) -> str:
        try:
            return locate_profile(reference, (info.context or {}).get("folder", Path.cwd()))
        except InputError as error:
            raise ValueError(str(error)) from None

    @field_validator("costs")
    @classmethod
    def _known_costs(cls, costs: dict[str, Time]) -> dict[str, Time]:
        for name in costs:
            if name.casefold() not in COSTS:
                raise ValueError(f'unknown cost "{name}"; {suggest(name, COSTS)}')
        return {name.casefold(): time for name, time in costs.items()}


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
