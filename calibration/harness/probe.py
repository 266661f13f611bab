"""What a target offers, and what a probe takes and returns."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hyperlag.calibration.harness.power import Meter
from hyperlag.calibration.harness.shell import Programs, Shell, Unsupported
from hyperlag.model.base import limits
from hyperlag.model.base.description import Conditions, Description, Duration, PositiveDuration
from hyperlag.model.measurements.runs import Series, VcpuState
from hyperlag.model.scenario.guests import References

LONGEST_TRIAL_NS = 24 * 3600 * 10**9


def _within_a_day(nanoseconds: int) -> int:
    if nanoseconds > LONGEST_TRIAL_NS:
        raise ValueError("is above the limit of 24h; shorten it and raise the repeats")
    return nanoseconds


Length = Annotated[PositiveDuration, AfterValidator(_within_a_day)]
Warmup = Annotated[Duration, AfterValidator(_within_a_day)]
Names = Annotated[
    References,
    Field(min_length=1),
    AfterValidator(lambda names: tuple(name.strip().casefold() for name in names)),
]


def count_or(word: str, most: int) -> BeforeValidator:
    """One message for a key that takes a number or a word, where a union would give two."""

    def read(given: object) -> int | str:
        text = str(given).strip().casefold()
        if text != word and not (re.fullmatch("[0-9]{1,9}", text) and int(text) <= most):
            raise ValueError(f'{given!r:.60} is not allowed; write 0 to {most}, or "{word}"')
        return text if text == word else int(text)

    return BeforeValidator(read)


def _read_counts(given: object) -> tuple[int, ...] | str:
    if str(given).strip().casefold() == "each":
        return "each"
    counts = given if isinstance(given, list | tuple) else [given]
    if not counts or not all(type(n) is int and 0 <= n < limits.CORES for n in counts):
        raise ValueError('write numbers of cores, like [0, 1, 3], or "each"')
    return tuple(dict.fromkeys(int(str(count)) for count in counts))


Counts = Annotated[tuple[int, ...] | Literal["each"], BeforeValidator(_read_counts)]


@dataclass(frozen=True)
class Finding:
    """Something that will spoil or limit a measurement."""

    check: str
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


@dataclass(frozen=True)
class Survey:
    """What a target is, found by reading only. It holds no host or user name."""

    provenance: dict[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    emulated: bool = False
    cores: tuple[int, ...] = ()
    """The Linux cores that probes may use."""


class Target(Protocol):
    @property
    def shell(self) -> Shell | None:
        """Where Linux probes and loads run; None on a bare serial line."""

    def survey(self) -> Survey: ...

    def close(self) -> None: ...


class ProbeSettings(Description):
    """How a probe's thread is scheduled, and which system settings hold while it runs."""

    priority: int | None = Field(default=None, ge=1, le=98)
    """SCHED_FIFO at this priority; left out, the normal class."""
    core: Annotated[int | Literal["last"], count_or("last", limits.CORES - 1)] | None = None
    """Pin to this core: a number, or "last"."""
    shield: bool = False
    """Move loads, other processes and movable interrupts off that core. Kernel threads stay."""
    governor: str | None = Field(default=None, pattern=r"^[a-z_]{1,30}$")
    """A cpufreq governor for every core."""
    idle_latency: Duration | None = None
    """Forbid idle states that take longer than this to leave."""
    otherwise: str | None = None
    """The tuning to use instead if the priority is refused."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shield and self.core is None:
            raise ValueError('a shield needs a core; add core = "last"')
        return self


@dataclass(frozen=True)
class Repetition:
    """One repeat of one configuration. Its load is running and its settings are in force."""

    target: Target
    survey: Survey
    programs: Programs
    duration_ns: int
    warmup_ns: int
    priority: int | None
    core: int | None
    repeat: int
    """From 1."""
    folder: Path
    """Paths in the plan are relative to this."""
    core_state: VcpuState = "unknown"
    """What the load leaves the probe's core doing while the probe sleeps."""
    meter: Meter | None = None

    @property
    def shell(self) -> Shell:
        if self.target.shell is None:
            raise Unsupported("it needs Linux on the target; use --target local or ssh://HOST")
        return self.target.shell

    @property
    def scheduling(self) -> tuple[int, int]:
        """The priority and the core, as the C probes take them."""
        return 0 if self.priority is None else self.priority, -1 if self.core is None else self.core


@dataclass(frozen=True)
class ProbeReading:
    """What one trial yields. The harness adds the plan's conditions and the survey."""

    series: dict[str, Series]
    conditions: Conditions = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    skipped: dict[str, int] = field(default_factory=dict)
    emulated: bool = False


class Probe(Description):
    """One measurement of a plan. Each kind of probe adds keys of its own."""

    probe: str
    """Which of the probes below to run."""
    loads: Names = ("none",)
    """The loads to run it under; by default none."""
    tunings: Names = ("none",)
    """The tunings to run it under; by default none."""
    neighbours: Counts | None = None
    """The numbers of other cores that copy memory meanwhile, or "each" for none up to all."""
    duration: Length | None = None
    """Default: the plan's."""
    warmup: Warmup | None = None
    """Default: the plan's."""
    repeats: int | None = Field(default=None, ge=1, le=1000)
    """Default: the plan's."""
    conditions: Conditions = {}
    """Recorded in each of its runs."""

    tools: ClassVar[tuple[str, ...]] = ()
    """Programs that it needs on a Linux target."""
    meters_itself: ClassVar[bool] = False
    """It reads `Repetition.meter` for each series; otherwise power is taken over the whole run."""

    def counts(self, cores: int) -> Sequence[int | None]:
        """Its numbers of neighbours, on a target with so many cores."""
        return range(max(cores, 1)) if self.neighbours == "each" else self.neighbours or [None]

    def check(self, duration_ns: int) -> None:
        """Raise ValueError, as the plan is read, if it cannot run for this long."""

    def identity(self) -> str:
        """All that shapes a run. A plan resumes only over runs for which this is unchanged."""
        return self.model_dump_json(exclude={"loads", "tunings", "neighbours", "repeats"})

    def prepare(self, trial: Repetition) -> None:
        """Build and copy what it needs, before the load starts."""

    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        """After this, loads stop and settings are restored even if the link has gone silent."""
        return 2 * (duration_ns + warmup_ns) / 1e9 + 120

    @abstractmethod
    def measure(self, trial: Repetition) -> ProbeReading:
        """Raise Unsupported to be skipped, TargetError to stop the plan."""
