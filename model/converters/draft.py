"""What the files say of a host and its guests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import CpuSet, parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.schedulers.table import BUILT_IN
from hyperlag.model.schedulers.xen import FIRST_POOL

XEN_SCHEDULERS = [each.name for each in BUILT_IN if "xl" in each.export_tools]
Settings = dict[str, Any]
"""Keys and values as a scenario holds them."""
Host = Literal["Xen", "Linux", "Jailhouse", "Bao", "ACRN"]
Urgent = Literal["highest", "lowest"]
"""Which priority number is the most urgent."""


@dataclass(frozen=True)
class Hints:
    """What the user knows and the files may not say."""

    cores: int | None = None
    unit: float | None = None
    """Nanoseconds in a table's bare number, or in a tick of a model's core without a clock."""
    decimal: Literal["point", "comma"] | None = None
    urgent: Urgent | None = None
    sheets: Sequence[str] = ()
    defines: Sequence[str] = ()


@dataclass
class DraftVm:
    name: str
    configured_in: str | None = None
    vcpus: int | None = None
    vcpus_seen: int = 0
    """A lower limit, from files that mention vCPUs without counting them."""
    pool: str | None = None
    settings: Settings = field(default_factory=dict)
    vcpu_settings: dict[int, Settings] = field(default_factory=dict)
    affinity: CpuSet | None = None
    vcpu_affinity: dict[int, CpuSet] = field(default_factory=dict)
    seen_on: set[int] = field(default_factory=set)
    colours: frozenset[int] | None = None
    """Of the last-level cache; None is all."""
    interrupts: list[str] = field(default_factory=list)
    """The lines that it owns, like "irq54"."""
    back_ends: list[str] = field(default_factory=list)
    """The guest or process that serves each of its network cards."""
    back_end_affinity: CpuSet | None = None
    only_serves: bool = False
    """No file describes it: it is here as another guest's back end."""
    tables: list[str] = field(default_factory=list)
    """Its names in the scenario, once that is assembled."""

    @property
    def vcpu_count(self) -> int:
        return self.vcpus or max(self.vcpus_seen, 1)

    def mention_vcpu(self, index: int) -> None:
        self.vcpus_seen = max(self.vcpus_seen, index + 1)

    def pin(self, cores: Sequence[int], where: str, *, each: bool = False) -> None:
        """A vCPU for each core. With `each` it stays on that one, and else on any of them."""
        self.vcpus, self.affinity = len(cores), parse_cpu_set(write_cpu_set(cores), where)
        if each:
            self.vcpu_affinity = {i: parse_cpu_set(str(c), where) for i, c in enumerate(cores)}

    def affinity_of(self, index: int) -> CpuSet | None:
        return self.vcpu_affinity.get(index, self.affinity)


@dataclass
class DraftPool:
    scheduler: str | None = None
    settings: Settings = field(default_factory=dict)
    cores: CpuSet | None = None
    size: int | None = None


@dataclass
class ConversionNotes:
    ignored: list[str] = field(default_factory=list)
    """What the files say and the scenario does not."""
    filled_in: list[str] = field(default_factory=list)
    """What the scenario says and the files do not."""
    unmodelled: list[str] = field(default_factory=list)
    """What was ignored although it can make a task late."""


@dataclass
class Draft:
    host: Host | None = None
    hints: Hints = field(default_factory=Hints)
    guests: dict[str, DraftVm] = field(default_factory=dict)
    pools: dict[str, DraftPool] = field(default_factory=lambda: {FIRST_POOL: DraftPool()})
    cores: int | None = None
    cores_seen: int = 1
    highest_cpu: int | None = None
    smt_off: bool = False
    lacks_dom0: bool = False
    hypervisor_colours: frozenset[int] | None = None
    dom0_colours: frozenset[int] | None = None
    boot_settings: Settings = field(default_factory=dict)
    """From Xen's command line: they hold in each pool that has no value of its own."""
    notes: ConversionNotes = field(default_factory=ConversionNotes)

    def runs_on(self, host: Host, where: str) -> None:
        if self.host not in (None, host):
            raise InputError(
                f"{where}: describes a {host} host, and another file a {self.host} one; "
                "convert the files of one host at a time"
            )
        self.host = host

    def guest(self, name: str, where: str) -> DraftVm:
        if name not in self.guests and len(self.guests) >= limits.VMS:
            raise InputError(f"{where}: more than {limits.VMS} guests; convert fewer")
        return self.guests.setdefault(name, DraftVm(name))

    def configure(self, name: str, where: str) -> DraftVm:
        """The guest that a configuration file defines."""
        guest = self.guest(name, where)
        if guest.configured_in is not None:
            raise InputError(
                f'{where}: "{name}" is also defined in {guest.configured_in}; give one of the two'
            )
        guest.configured_in = where
        return guest

    def pool(self, name: str, where: str, scheduler: str | None = None) -> DraftPool:
        if name not in self.pools and len(self.pools) >= limits.CORES:
            raise InputError(f"{where}: more than {limits.CORES} pools; convert fewer")
        pool = self.pools.setdefault(name, DraftPool())
        if scheduler is None:
            return pool
        if scheduler not in XEN_SCHEDULERS:
            raise InputError(
                f'{where}: the scheduler "{scheduler[:40]}" cannot be modelled; '
                f"use one of {', '.join(XEN_SCHEDULERS)}"
            )
        if pool.scheduler not in (None, scheduler):
            raise InputError(
                f"{where}: pool {name} runs {scheduler} here and {pool.scheduler} elsewhere; "
                "give the files of one boot"
            )
        pool.scheduler = scheduler
        return pool

    def mention_core(self, core: int) -> None:
        self.cores_seen = max(self.cores_seen, core + 1)


def domain_name(given: str) -> str:
    """Of a domain that xl is given by name or by number."""
    return f"Domain-{given}" if given.isdecimal() else given


def whole_number(given: object, where: str, low: int, high: int) -> int:
    text = str(given).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,20}(\.0*)?", text):
        raise InputError(f'{where}: "{text[:40]}" is not a whole number; write digits alone')
    number = int(text.partition(".")[0])
    if not low <= number <= high:
        raise InputError(f"{where}: {number} is out of range; use {low} to {high}")
    return number


def microseconds(given: object, where: str, low: int = 1) -> int:
    """Nanoseconds from a count of microseconds, the unit of all these tools."""
    return 1000 * whole_number(given, where, low, limits.LONGEST_TIME // 1000)


def written_microseconds(given: object, where: str, low: int = 1) -> str:
    return write_duration(microseconds(given, where, low))


def scenario_name(name: str, taken: dict[str, Any], notes: ConversionNotes) -> str:
    """A name without dots, which separate the parts of a path, and not yet in `taken`."""
    base = re.sub(r"[.\x00-\x1f\x7f\ud800-\udfff]", "-", name)[:150] or "unnamed"
    fitting, number = base, 1
    while fitting in taken:
        number = max(number + 1, len(taken))
        fitting = f"{base}-{number}"
    if fitting != name:
        notes.filled_in.append(f'"{name[:150]}" is named "{fitting}" here')
    return fitting
