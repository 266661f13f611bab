"""A draft as a scenario's tables. Every gap that is filled leaves a note."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft, DraftVm, Settings, scenario_name
from hyperlag.model.schedulers.table import SCHEDULERS
from hyperlag.model.schedulers.xen import DOM0, FIRST_POOL

_XEN_DEFAULT = "credit2"
_DESCRIBING = {"kind", "class", "vwfi", "delivery"}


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
