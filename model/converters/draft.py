"""What the files say of a host and its guests, gathered before any gap is filled."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import CpuSet
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.schedulers.table import BUILT_IN
from hyperlag.model.schedulers.xen import FIRST_POOL as FIRST_POOL

XEN_SCHEDULERS = [each.name for each in BUILT_IN if "xl" in each.export_tools]
Settings = dict[str, Any]
"""Keys and values as a scenario holds them."""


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

    @property
    def vcpu_count(self) -> int:
        return self.vcpus or max(self.vcpus_seen, 1)

    def mention_vcpu(self, index: int) -> None:
        self.vcpus_seen = max(self.vcpus_seen, index + 1)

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


@dataclass
class Draft:
    host: Literal["Xen", "Linux"] | None = None
    guests: dict[str, DraftVm] = field(default_factory=dict)
    pools: dict[str, DraftPool] = field(default_factory=lambda: {FIRST_POOL: DraftPool()})
    cores: int | None = None
    cores_seen: int = 1
    notes: ConversionNotes = field(default_factory=ConversionNotes)

    def runs_on(self, host: Literal["Xen", "Linux"], where: str) -> None:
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
