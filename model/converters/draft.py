"""What the files say of a host and its guests, and its assembly into a scenario's tables.

Every gap that is filled leaves a note.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import CpuSet, parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.schedulers.table import BUILT_IN, SCHEDULERS
from hyperlag.model.schedulers.xen import DOM0, FIRST_POOL

XEN_SCHEDULERS = [each.name for each in BUILT_IN if "xl" in each.export_tools]
Settings = dict[str, Any]
"""Keys and values as a scenario holds them."""
_XEN_DEFAULT = "credit2"
_DESCRIBING = {"kind", "class", "vwfi", "delivery"}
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


def assemble(draft: Draft) -> dict[str, Any]:
    """The platform, hypervisor, pools and VMs, without tasks."""
    if sum(guest.vcpu_count for guest in draft.guests.values()) > limits.VCPUS:
        raise InputError(f"the files hold more than {limits.VCPUS} vCPUs; convert fewer")
    members: dict[str, list[DraftVm]] = {name: [] for name in draft.pools}
    for guest in draft.guests.values():
        members[_pool_of(guest, draft)].append(guest)
    schedulers = _schedulers(draft, members)
    count, cores = _share_cores(draft, members, schedulers)
    document: dict[str, Any] = {"platform": {"cores": count}, "hypervisor": {}, "pools": {}}
    vms: dict[str, Settings] = {}
    for name, pool in draft.pools.items():
        scheduler = schedulers[name]
        keys = SCHEDULERS[scheduler].model_fields
        table = {"scheduler": scheduler} | {
            k: v for k, v in draft.boot_settings.items() if k in keys
        }
        table |= _used(pool.settings, keys, name, scheduler, draft)
        label = {}
        if name == FIRST_POOL:
            document["hypervisor"] = table
        elif cores[name]:
            label = {"pool": scenario_name(name, document["pools"] | {"default": {}}, draft.notes)}
            document["pools"][label["pool"]] = table | {"cores": cores[name]}
        for guest in members[name]:
            for part, vm in _vm_tables(guest, scheduler, cores[name], draft):
                guest.tables.append(scenario_name(part, vms, draft.notes))
                vms[guest.tables[-1]] = vm | label
    _mark_coloured(draft, document["hypervisor"], vms)
    return {key: table for key, table in document.items() if table} | {"vms": vms}


def _mark_coloured(draft: Draft, hypervisor: Settings, vms: dict[str, Settings]) -> None:
    """Those that have colours which no other guest has. One that names none has them all."""
    colours = {name: guest.colours for name, guest in draft.guests.items()}
    if draft.host == "Xen" and not draft.lacks_dom0:
        colours[DOM0] = colours.get(DOM0) or draft.dom0_colours
    if unnamed := [name for name, own in colours.items() if own is None]:
        if any(colours.values()):
            draft.notes.ignored.append(
                f"the cache colours, as no file gives those of {', '.join(unnamed[:10])}; set "
                "coloured = true on a VM if nothing else has its colours"
            )
        return
    users = Counter(colour for own in colours.values() for colour in own or ())
    if draft.hypervisor_colours and draft.hypervisor_colours.isdisjoint(users):
        hypervisor["coloured"] = True
    elif draft.hypervisor_colours:
        draft.notes.ignored.append("the hypervisor's cache colours, as a guest has them too")
    for guest in draft.guests.values():
        if len(guest.tables) == 1 and all(users[c] == 1 for c in colours[guest.name] or ()):
            vms[guest.tables[0]]["coloured"] = True
        else:
            draft.notes.ignored.append(f"the cache colours of {guest.name}, as others share them")


def _pool_of(guest: DraftVm, draft: Draft) -> str:
    homes = (
        n for n, pool in draft.pools.items() if pool.cores and pool.cores.within(guest.seen_on)
    )
    return guest.pool or next(homes, FIRST_POOL)


def _schedulers(draft: Draft, members: dict[str, list[DraftVm]]) -> dict[str, str]:
    if draft.host == "Linux":
        draft.notes.filled_in.append(
            "the host's kernel and its settings are the defaults; see kernel, hz and rt_runtime"
        )
        return {FIRST_POOL: "linux"}
    schedulers: dict[str, str] = {}
    for name, pool in draft.pools.items():
        budgeted = any("period" in guest.settings for guest in members[name])
        guess = "rtds" if budgeted else schedulers.get(FIRST_POOL, _XEN_DEFAULT)
        schedulers[name] = pool.scheduler or guess
        if pool.scheduler is None:
            draft.notes.filled_in.append(
                f"no file names the scheduler of {name}, so it is {guess}; "
                "add the output of `xl cpupool-list`"
            )
        elif draft.host == "Xen" and (note := SCHEDULERS[pool.scheduler].unlisted_settings):
            draft.notes.filled_in.append(note.format(pool=name))
    if draft.host == "Xen" and DOM0 not in draft.guests and not draft.lacks_dom0:
        draft.notes.filled_in.append("no file describes Domain-0; add `xl vcpu-list` to include it")
    return schedulers


def _named_cores(guest: DraftVm) -> set[int]:
    """The cores that it ran on or is pinned to, which must lie in its pool."""
    affinities = {guest.affinity_of(index) for index in range(guest.vcpu_count)}
    pinned = [a.members for a in affinities if a and max(a.members) <= a.highest_named]
    return guest.seen_on or set().union(*pinned)


def _share_cores(
    draft: Draft, members: dict[str, list[DraftVm]], schedulers: dict[str, str]
) -> tuple[int, dict[str, list[int]]]:
    """The number of cores, and each pool's. The first pool has those that are left."""
    count = draft.cores or _least_cores(draft, members, schedulers)
    cores = {n: pool.cores.within(range(count)) for n, pool in draft.pools.items() if pool.cores}
    first = cores.pop(FIRST_POOL, None)
    taken = set(first or ()).union(*cores.values())
    unplaced = [name for name in draft.pools if name != FIRST_POOL and name not in cores]
    for name in unplaced:
        cores[name] = sorted(set().union(*map(_named_cores, members[name])) - taken)
        taken.update(cores[name])
    taken = taken.union(*map(_named_cores, members[FIRST_POOL]))
    for name in unplaced:
        lacking = _least_size(draft, name, members, schedulers) - len(cores[name])
        free = [core for core in reversed(range(count)) if core not in taken]
        if draft.pools[name].size or not cores[name]:
            cores[name] = sorted(cores[name] + free[: max(lacking, 0)])
            taken.update(cores[name])
        if members[name]:
            draft.notes.filled_in.append(
                f"no file lists the cores of {name}, so they are {write_cpu_set(cores[name])}; "
                "add the output of `xl cpupool-list -c`"
            )
    others = set().union(*cores.values())
    return count, cores | {FIRST_POOL: first or [c for c in range(count) if c not in others]}


def _least_size(
    draft: Draft, pool: str, members: dict[str, list[DraftVm]], schedulers: dict[str, str]
) -> int:
    counts = [guest.vcpu_count for guest in members[pool]]
    needed = sum(counts) if SCHEDULERS[schedulers[pool]].dedicated else max(counts, default=0)
    return draft.pools[pool].size or needed


def _least_cores(
    draft: Draft, members: dict[str, list[DraftVm]], schedulers: dict[str, str]
) -> int:
    sets = [pool.cores for pool in draft.pools.values()]
    for guest in draft.guests.values():
        draft.mention_core(max(guest.seen_on, default=0))
        sets += [guest.affinity, *guest.vcpu_affinity.values()]
    for cpus in filter(None, sets):
        draft.mention_core(max(cpus.highest_named, min(cpus.members)))
    needed = sum(_least_size(draft, name, members, schedulers) for name in draft.pools)
    count = min(max(draft.cores_seen, needed), limits.CORES)
    if not all(pool.size for pool in draft.pools.values()):
        draft.notes.filled_in.append(
            f"platform.cores = {count}, the fewest that fit the files; give --cores if it has more"
        )
    return count


def _used(given: Settings, read: Iterable[str], owner: str, rule: str, draft: Draft) -> Settings:
    """The settings that the scheduler or class `rule` reads."""
    used = {key: value for key, value in given.items() if key in _DESCRIBING.union(read)}
    if unused := [key for key in given if key not in used]:
        note = f"{owner}: {', '.join(unused)}: of no effect under {rule}"
        draft.notes.ignored += [note] if note not in draft.notes.ignored[-1:] else []
    return used


def _vm_tables(
    guest: DraftVm, scheduler: str, cores: Sequence[int], draft: Draft
) -> list[tuple[str, Settings]]:
    """One VM; or, as a VM's vCPUs share its settings, one for each set of equal vCPUs."""
    if guest.vcpus is None and not guest.vcpus_seen:
        draft.notes.filled_in.append(f"{guest.name}: vcpus = 1, as no file counts them")
    elif guest.vcpus is None and guest.configured_in:
        draft.notes.filled_in.append(f"{guest.name}: vcpus = {guest.vcpu_count}, as many as named")
    groups: dict[tuple[tuple[str, Any], ...], list[int]] = {}
    for index in range(guest.vcpu_count):
        settings = guest.settings | guest.vcpu_settings.get(index, {})
        rule = SCHEDULERS[scheduler]().for_class(settings.get("class", "fair"))
        used = _used(settings, rule.vm_keys, guest.name, rule.name, draft)
        groups.setdefault(tuple(used.items()), []).append(index)
        if rule.unlisted_budget and "budget" not in used and not index:
            draft.notes.filled_in.append(f"{guest.name}: {rule.unlisted_budget}")
    tables = []
    for items, indices in groups.items():
        name = guest.name if len(groups) == 1 else f"{guest.name}-vcpu{write_cpu_set(indices)}"
        table = {"vcpus": len(indices)} | _placement(guest, indices, cores) | dict(items)
        if "cpus" in table and len(groups) > 1:  # the parts share the whole guest's quota
            table["cpus"] *= len(indices) / guest.vcpu_count
        tables.append((name.replace(",", "_") if len(groups) > 1 else name, table))
    if len(groups) > 1:
        draft.notes.filled_in.append(
            f"{guest.name} is split into {', '.join(name for name, _ in tables)}, as its vCPUs "
            "have different settings; tasks cannot move between the parts"
        )
    return tables


def _placement(guest: DraftVm, indices: list[int], cores: Sequence[int]) -> Settings:
    affinities = []
    for index in indices:
        affinity = guest.affinity_of(index)
        affinities.append(affinity.within(cores) if affinity else list(cores))
        if not affinities[-1]:
            raise InputError(
                f"{guest.configured_in or guest.name}: vCPU {index} may run on none of its pool's "
                f"cores ({write_cpu_set(cores) or 'it has none'}); mend its pinning, or --cores"
            )
    if any(affinity != affinities[0] for affinity in affinities):
        return {"pinning": affinities}
    given = guest.affinity_of(indices[0])
    pinned = given is not None and given.highest_named >= 0
    return {"cores": affinities[0]} if pinned else {}
