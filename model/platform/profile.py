"""A profile: what a platform costs, under which conditions, and how each figure is known."""

from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from hyperlag.model.base.description import (
    Conditions,
    Description,
    Duration,
    Origin,
    Period,
    check_version,
)
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled, is_file, read_toml
from hyperlag.model.base.limits import CORES
from hyperlag.model.base.remembered import read_once
from hyperlag.model.measurements.samples import Time

VERSION = 1

STAGES = ("vm_exit", "after_exit", "host_isr", "host_scheduling", "before_entry", "vm_entry")
COSTS = {
    "wire": "a device's signal reaching the core; occupies no core",
    "idle_exit": "an idle core waking up; occupies no core",
    "vm_exit": "the hardware leaving the guest",
    "after_exit": "the hypervisor saving state before it takes the interrupt",
    "host_isr": "the host's interrupt handler",
    "host_scheduling": "waking a blocked vCPU: the scheduler call and the switch from idle",
    "before_entry": "injecting the interrupt and restoring state",
    "vm_entry": "the hardware entering the guest",
    "direct_delivery": "a posted or directly mapped interrupt reaching a running guest",
    "guest_handler": "the guest's handler, for timers and where the scenario gives none",
    "guest_wakeup": "the guest making a task ready and returning to it",
    "task_switch": "a vCPU changing from one task to another",
    "vcpu_switch": "a core changing from one vCPU to another",
    "scheduler_tick": "a timer of the host scheduler: a tick, or the end of a slice or budget",
    "kernel_exit": "an exit handled in the hypervisor, there and back",
    "user_exit": "an exit handled in user space, there and back",
    "irq_thread": "the thread of a threaded host interrupt",
    "message_copy": "copying a message between VMs, whatever its size",
    "message_copy_per_kib": "copying each KiB of a message",
    "back_end": "netback, blkback or vhost handling one packet or request for a guest",
    "frame_interval": "the time between a camera's frames; occupies no core",
    "frame_capture": "fetching and decoding a frame",
    "frame_processing": "processing and drawing a frame",
}

Basis = Literal["measured", "inferred", "assumed"]
Delivery = Literal["reinject", "posted", "direct"]
HypervisorName = Literal["xen", "kvm", "jailhouse", "bao", "hellfire"]
PARTITIONING = ("jailhouse", "bao")
"""They have no scheduler: each vCPU owns a core."""
GuestKind = Literal["vm", "container", "process"]
Vwfi = Literal["trap", "native"]
Colouring = Literal["guests", "hypervisor", "both"]
MOST_FACTOR = 1000


class CostCase(Description):
    """A time under some conditions. Words must match; numbers are interpolated."""

    when: Conditions = {}
    """The conditions under which it holds."""
    time: Time
    """A time or a distribution."""
    samples: int | None = Field(default=None, ge=0)
    """How many measurements stand behind it: its maximum is only the largest of those."""
    mean_interval: tuple[Duration, Duration] | None = None
    """A 95% interval on its mean."""


class Evidence(Description):
    basis: Basis
    """Whether it was measured, inferred or assumed."""
    reason: str = ""
    """How the figure was obtained, or why it is a fair assumption."""


class Cost(Evidence):
    """One cost: a `time`, `cases` by conditions, or a `share` of one of the profile's totals."""

    time: Time | None = None
    """A time or a distribution, for all conditions."""
    samples: int | None = Field(default=None, ge=0)
    """How many measurements stand behind `time`."""
    cases: tuple[CostCase, ...] = ()
    """Times by conditions."""
    share: float | None = Field(default=None, ge=0, le=1)
    """The fraction that it takes of a total."""
    of: str | None = None
    """The name of that total."""
    together: str | None = None
    """Costs with one label take the same quantile within an interrupt, so their quantiles add up.
    Shares of a total do so by default, which keeps the total's distribution intact."""
    range: tuple[Duration, Duration] | None = None
    """For an assumed cost: the least and the greatest mean that would be plausible."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.time is not None) + bool(self.cases) + (self.share is not None) != 1:
            raise ValueError('give exactly one of "time", "cases" and "share"')
        if (self.share is None) != (self.of is None):
            raise ValueError('"share" and "of" go together; give both')
        if self.basis == "assumed" and not (self.reason and self.range):
            raise ValueError('an assumed cost needs a "reason" and a "range"; add them')
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("the range runs backwards; swap its ends")
        return self

    @property
    def all_cases(self) -> tuple[CostCase, ...]:
        if self.time is None:
            return self.cases
        return (CostCase(time=self.time, samples=self.samples),)


class StallCase(CostCase):
    every: Period
    """The mean time between the starts of stalls on one core."""


class Stall(Evidence):
    """Time taken from a core at random, however high the load."""

    idle_only: bool = False
    """They begin only on an idle core, as when a host lends a halted vCPU's core to others."""
    cases: tuple[StallCase, ...] = Field(min_length=1)
    """Their lengths and rates, by conditions."""


class FactorCase(Description):
    when: Conditions = {}
    """The conditions under which it holds."""
    factor: float = Field(gt=0, le=1000)
    """What times are multiplied by in a simulation: the mean of the measured slowdowns."""
    worst: float | None = Field(default=None, gt=0, le=1000)
    """The greatest of them, which bounds use. Default: `factor`."""


class Slowdown(Evidence):
    cases: tuple[FactorCase, ...] = Field(min_length=1)
    """Factors by conditions."""


class Shield(Evidence):
    """What cache colouring leaves of a pressure curve."""

    share: float = Field(ge=0, le=1000)
    """The part of the uncoloured slowdown that remains."""
    worst: float = Field(ge=0, le=1000)
    """The same for bounds."""
    alone: float = Field(default=0, ge=0, le=1000)
    """What colouring costs with no neighbour, as a part of the curve's last slowdown."""


class PressureCurve(Evidence):
    """How many times as long something takes, by the number of other cores that are loaded."""

    neighbours: tuple[int, ...] = Field(min_length=1)
    """The numbers of loaded cores, rising from 1 or more. Fewer than the first count as it."""
    typical: tuple[float, ...]
    """The mean factor at each, which simulations use."""
    worst: tuple[float, ...]
    """The greatest factor seen at each, which bounds use."""
    growth: tuple[float, ...] = ()
    """For work: the most that any benchmark's slowdown multiplied from each number to the next."""
    spread: tuple[tuple[float, float], ...] = ((0, 1), (1, 1))
    """For interrupts: how the added time varies, as pairs of a probability and a multiple of
    its mean."""
    loads: dict[str, float] = {}
    """The part of this curve that each kind of load causes. A kind left out causes all of it."""
    worst_loads: dict[str, float] = {}
    """The same for `worst`. Default: `loads`."""
    coloured: dict[Colouring, Shield] = {}
    """The effect of colouring the `guests`, the `hypervisor` or `both`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.neighbours) == len(self.typical) == len(self.worst):
            raise ValueError('"neighbours", "typical" and "worst" differ in length; match them')
        if self.growth and len(self.growth) != len(self.neighbours) - 1:
            raise ValueError('"growth" needs one value fewer than "neighbours"')
        if any(low >= high for low, high in pairwise((0, *self.neighbours))):
            raise ValueError('"neighbours" must rise from 1 or more; sort them')
        for name, factors in (("typical", self.typical), ("worst", self.worst)):
            if not all(low <= high for low, high in pairwise((1, *factors, MOST_FACTOR))):
                raise ValueError(f'"{name}" must lie from 1 to {MOST_FACTOR}, and never fall')
        if not all(1 <= step <= MOST_FACTOR for step in self.growth):
            raise ValueError(f'"growth" must lie from 1 to {MOST_FACTOR}')
        if not all(0 <= part <= 1 for part in (*self.loads.values(), *self.worst_loads.values())):
            raise ValueError('"loads" must lie from 0 to 1; give the curve of the heaviest kind')
        ends = ((0, 0), *self.spread, (1, MOST_FACTOR))
        if len(ends) < 4 or not all(a <= c and b <= d for (a, b), (c, d) in pairwise(ends)):
            raise ValueError('"spread" needs two or more rising pairs, with probabilities up to 1')
        return self


class LoadCondition(Description):
    """The neighbours that a condition stands for, so that they are not counted twice."""

    name: str
    """The condition's name."""
    value: str | None = None
    """Its word. Without one, a number counts the loaded cores, and a word names their load."""
    neighbours: int = Field(default=1, ge=0, le=CORES)
    """How many loaded cores a word means."""
    load: str = "memory"
    """Their kind of load."""


class Interference(Description):
    """What loaded cores do to the others. A curve that is left out is assumed."""

    work: PressureCurve | None = None
    """For the tasks' work."""
    path: PressureCurve | None = None
    """For the interrupt path, and the other costs that occupy a core."""
    direct: PressureCurve | None = None
    """For directly delivered interrupts, and the guest's own costs. Default: `path`."""
    conditions: tuple[LoadCondition, ...] = ()
    """The profile's conditions that describe neighbours."""


class Power(Evidence):
    """watts = base + per busy core x busy cores + joules per frame x frames per second."""

    base_watts: float = Field(ge=0)
    """The power with every core idle."""
    watts_per_busy_core: float = 0
    """What each busy core adds."""
    joules_per_frame: float = 0
    """What each camera frame adds."""


class Source(Description):
    """One series that the profile was fitted on."""

    name: str
    """The run and its series."""
    origin: Origin
    """Whether it was measured, published or emulated."""
    digest: str
    """Of the content, so that validation can tell in-sample data under any file name."""
    credit: str = ""
    """Whose measurement it is."""
    conditions: Conditions = {}
    """What it was measured under."""


class Profile(Description):
    format: Literal["hyperlag-profile"] = "hyperlag-profile"
    """Marks the file as a profile."""
    version: Literal[1] = 1
    """The version of the file format."""
    name: str
    """The name that results show."""
    description: str = ""
    """A line that `hyperlag list` shows."""
    board: str = ""
    """Where it was measured. Reports name it, and `compare` says when boards differ."""
    kind: GuestKind = "vm"
    """What a scenario's VMs are unless it says otherwise; likewise `delivery` and `vwfi`."""
    delivery: Delivery = "reinject"
    """The default for a scenario's `delivery`."""
    vwfi: Vwfi = "trap"
    """The default for a scenario's `vwfi`."""
    hypervisor: HypervisorName | None = None
    """Whose costs these are. Under another hypervisor's scheduler, no verdict is met."""
    conditions: Conditions = {}
    """The default value of each condition."""
    fitted_on: tuple[Source, ...] = ()
    """The data behind the profile."""
    totals: dict[str, Cost] = {}
    """End-to-end times, of which costs take shares."""
    costs: dict[str, Cost] = {}
    """The costs of the model, by name."""
    stalls: dict[str, Stall] = {}
    """The sources of stalls, by name."""
    slowdown: dict[Literal["work", "stages"], Slowdown] = {}
    """Factors on the tasks' `work`, or on the profile's costs (`stages`)."""
    interference: Interference = Interference()
    """The board's pressure curves."""
    power: Power | None = None
    """The model of the board's power."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, cost in self.costs.items():
            if name not in COSTS:
                raise ValueError(f'costs: unknown cost "{name}"; {suggest(name, COSTS)}')
            if cost.of is not None and cost.of not in self.totals:
                remedy = suggest(cost.of, self.totals)
                raise ValueError(f'costs.{name}.of: no total is named "{cost.of}"; {remedy}')
        for name, total in self.totals.items():
            if total.share is not None:
                raise ValueError(f'totals.{name}: cannot be a share; give "time" or "cases"')
        return self

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps({"format": self.format, "version": self.version} | self.to_document())


IDEAL = Profile(name="ideal", description="No costs at all: scheduling alone.")
UNNAMED = Profile(name="ideal", description="No profile was named, so no cost is known.")
"""Stands in where a scenario names none. It costs nothing either, but no verdict on it is met."""


def bundled_profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("hardware-runs", "profiles").glob("*.toml"))}


def locate_profile(reference: str, folder: Path) -> str:
    """The canonical form of a reference: a bundled name as it is, a path made absolute."""
    names = [IDEAL.name, *bundled_profiles()]
    if reference.casefold() in names:
        return reference.casefold()
    path = (folder / reference).absolute()
    if not read_once(is_file, path):
        raise InputError(
            f'"{reference}" is neither a bundled profile nor a file in {folder}; '
            f"{suggest(reference, names)}"
        )
    return str(path)


def load_profile(reference: str | Path) -> Profile:
    """Open "ideal", a bundled profile by name, or a file. An empty name gives `UNNAMED`."""
    if not reference:
        return UNNAMED
    located = locate_profile(str(reference), Path.cwd())
    if located == IDEAL.name:
        return IDEAL
    return read_once(_read_profile, located)


def _read_profile(located: str) -> Profile:
    path = bundled_profiles().get(located, Path(located))
    document = read_toml(path)
    check_version(document, VERSION, str(path))
    return Profile.from_document(document, str(path), path.parent)
