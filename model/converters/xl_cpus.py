"""Xen's CPU numbers, which can have gaps, as a scenario's cores, which have none."""

from hyperlag.model.base.cpusets import CpuSet, write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft
from hyperlag.model.schedulers.xen import FIRST_POOL

_THREADS = 2  # of an x86 core; smt=off parks all but the first


def _online(draft: Draft) -> list[int] | None:
    """The CPUs that run guests, unless nothing suggests a gap."""
    seen = {cpu for guest in draft.guests.values() for cpu in guest.seen_on}
    sets = [pool.cores for pool in draft.pools.values() if pool.cores]
    pooled = {cpu for each in sets for cpu in each.within(range(each.highest_named + 1))}
    count = draft.cores
    if draft.pools[FIRST_POOL].cores and count in (None, len(pooled)):
        return sorted(pooled)
    if count is None:
        return None
    first_threads, named = range(0, _THREADS * count, _THREADS), seen | pooled
    beyond = max(named, default=0) >= count
    # A machine that has no second threads keeps its numbers under smt=off.
    roomy = draft.highest_cpu is None or draft.highest_cpu >= first_threads[-1]
    if (beyond or draft.smt_off) and roomy and named <= set(first_threads):
        return list(first_threads)
    if beyond:
        raise InputError(
            f"the files name CPU {max(named)} of only {count}, and do not say which are online; "
            "add the output of `xl cpupool-list -c`"
        )
    return None


def close_gaps(draft: Draft) -> None:
    """Number the online CPUs from 0, wherever the draft names one."""
    online = _online(draft)
    if online is None or online[-1] == len(online) - 1:
        return
    core_of = {cpu: core for core, cpu in enumerate(online)}
    listed = write_cpu_set(online)

    def renumbered(cpus: CpuSet, owner: str) -> CpuSet:
        cores = frozenset(core_of[cpu] for cpu in cpus.within(online))
        if not cores:
            raise InputError(f"{owner}: none of its CPUs is online; choose from {listed}")
        return CpuSet(cores, -1 if cpus.highest_named < 0 else max(cores))

    for name, pool in draft.pools.items():
        pool.cores = pool.cores and renumbered(pool.cores, f"pool {name}")
    for guest in draft.guests.values():
        owner = guest.configured_in or guest.name
        guest.affinity = guest.affinity and renumbered(guest.affinity, owner)
        guest.vcpu_affinity = {i: renumbered(c, owner) for i, c in guest.vcpu_affinity.items()}
        guest.seen_on = {core_of[cpu] for cpu in guest.seen_on if cpu in core_of}
    draft.cores = len(online)
    draft.notes.filled_in.append(
        f"Xen's online CPUs are {listed}, which are cores {write_cpu_set(range(len(online)))} "
        "here and in an export; change the numbers back before you pin with xl"
    )
