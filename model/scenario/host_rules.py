"""What each host scheduler accepts, as the real system would, and which settings it reads."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction

from hyperlag.model.base.errors import suggest
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.host import Scheduling
from hyperlag.model.scenario.placement import ResolvedPool

_MICROSECOND = 1000
_MILLISECOND = 1_000_000

POOL_SETTINGS = {
    "credit": {"timeslice", "ratelimit", "migration_delay", "timer_slop"},
    "credit2": {"ratelimit", "cap_period", "timer_slop"},
    "rtds": {"timer_slop"},
    "arinc653": {"major_frame", "slots"},
    "hellfire": {"quantum", "fast_delivery"},
    "linux": {"kernel", "hz", "rt_runtime", "rt_period", "rr_timeslice", "hrtick"}
    | {"halt_poll", "threaded_irqs"},
}
VM_SETTINGS = {
    "fp": {"priority", "budget", "period"},
    "edf": {"budget", "period"},
    "credit": {"weight", "cap"},
    "credit2": {"weight", "cap"},
    "rtds": {"budget", "period", "extratime"},
    "arinc653": {"budget"},
    "hellfire": {"budget", "period", "deadline", "preemptible"},
    "fair": {"scheduling_class", "weight", "nice", "cpus", "quota_period"},
    "fifo": {"scheduling_class", "priority"},
    "rr": {"scheduling_class", "priority"},
    "deadline": {"scheduling_class", "budget", "period", "deadline"},
}


def ignored_settings(pool: ResolvedPool, given: Scheduling, vms: Mapping[str, Vm]) -> Iterator[str]:
    """Warnings about settings that belong to another scheduler."""
    scheduler = pool.settings.scheduler
    tables: list[tuple[str, set[str], dict[str, set[str]], str]]
    tables = [(pool.key, given.model_fields_set, POOL_SETTINGS, scheduler)]
    for name in dict.fromkeys(vcpu.vm for vcpu in pool.vcpus):
        rule = vms[name].scheduling_class if scheduler == "linux" else scheduler
        tables.append((f"vms.{name}", vms[name].model_fields_set, VM_SETTINGS, rule))
    for key, stated, read, reader in tables:
        if ignored := (stated & set().union(*read.values())) - read.get(reader, set()):
            names = ", ".join(sorted(ignored)).replace("scheduling_class", "class")
            user = f"the {reader} class" if reader != scheduler else f"the {scheduler} scheduler"
            remedy = _class_remedy(ignored) if reader == "fair" else ""
            yield f"{key}: {user} ignores {names}{remedy}"


def _class_remedy(ignored: set[str]) -> str:
    """Linux has each of these settings, under another class or name."""
    remedies = {
        "priority": 'class = "fifo" for a priority',
        "budget": 'class = "deadline" for a budget',
        "cap": "cpus for a cap",
    }
    fitting = [remedy for key, remedy in remedies.items() if key in ignored]
    return f"; set {', or '.join(fitting)}" if fitting else ""


def problems(pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
    """Each as "key: what is wrong; remedy". `vms` have their defaults filled in."""
    settings = pool.settings
    yield from _pool_problems(pool)
    for name in dict.fromkeys(vcpu.vm for vcpu in pool.vcpus):
        for problem in _vm_problems(vms[name], settings):
            yield f"vms.{name}{problem}"
    if settings.scheduler == "linux":
        yield from _admission_problems(pool, vms)


def _outside(key: str, value: int, low: int, high: int) -> Iterator[str]:
    if not low <= value <= high:
        yield (
            f"{key}: the real scheduler refuses {format_duration(value)}; "
            f"use {format_duration(low)} to {format_duration(high)}"
        )


def _pool_problems(pool: ResolvedPool) -> Iterator[str]:
    settings, key = pool.settings, pool.key
    if settings.scheduler in ("credit", "credit2") and settings.ratelimit:
        yield from _outside(
            f"{key}.ratelimit", settings.ratelimit, 100 * _MICROSECOND, 500 * _MILLISECOND
        )
    if settings.scheduler == "credit":
        yield from _outside(f"{key}.timeslice", settings.timeslice, _MILLISECOND, 10**9)
        if settings.timeslice % _MILLISECOND:
            yield f"{key}.timeslice: Xen takes whole milliseconds; round it"
        if settings.ratelimit > settings.timeslice:
            yield f"{key}.ratelimit: exceeds the timeslice; lower it"
    if settings.scheduler == "credit2":
        yield from _outside(f"{key}.cap_period", settings.cap_period, _MILLISECOND, 10**12)
    if settings.scheduler == "linux" and settings.rt_runtime > settings.rt_period:
        yield f"{key}.rt_runtime: exceeds rt_period; make them equal to lift the limit"
    if settings.scheduler == "arinc653":
        yield from _table_problems(pool)


def _table_problems(pool: ResolvedPool) -> Iterator[str]:
    settings, key = pool.settings, pool.key
    if sum(slot.length for slot in settings.slots) > (settings.major_frame or 0):
        yield f"{key}.major_frame: is shorter than its slots; lengthen it"
    members = {(vcpu.vm, vcpu.index): vcpu for vcpu in pool.vcpus}
    for index, slot in enumerate(settings.slots):
        if slot.vm is not None and (slot.vm, slot.vcpu) not in members:
            remedy = suggest(slot.vm, {vm for vm, _ in members})
            yield f'{key}.slots.{index}: the pool has no vCPU {slot.vcpu} of "{slot.vm}"; {remedy}'
    served = {(slot.vm, slot.vcpu) for slot in settings.slots}
    for vm, index in members.keys() - served:
        yield f'{key}.slots: vCPU {index} of "{vm}" would never run; give it a slot'


def _vm_problems(vm: Vm, settings: Scheduling) -> Iterator[str]:
    scheduler = settings.scheduler
    rule = vm.scheduling_class if scheduler == "linux" else scheduler
    reserves = rule in ("edf", "rtds", "deadline") or (rule in ("fp", "hellfire") and vm.budget)
    if reserves:
        if vm.budget is None or vm.period is None:
            yield f': {rule} scheduling needs both "budget" and "period"; add what is missing'
            return
        if vm.budget > vm.period:
            yield f".budget: exceeds the period of {format_duration(vm.period)}; set both"
        if rule in ("deadline", "hellfire") and not vm.budget <= (vm.deadline or 0) <= vm.period:
            yield ".deadline: must lie between the budget and the period; move it there"
        if rule == "rtds":
            yield from _outside(".budget", vm.budget, 10 * _MICROSECOND, vm.period)
        if rule == "deadline":
            yield from _outside(".budget", vm.budget, 1024, vm.period)
            yield from _outside(".period", vm.period, 100 * _MICROSECOND, 2**22 * _MICROSECOND)
        for key in ("budget", "period", "deadline") if rule == "hellfire" else ():
            if getattr(vm, key) % settings.quantum:
                common = math.gcd(vm.budget, vm.period, vm.deadline or 0)
                yield (
                    f".{key}: Hellfire counts in whole quanta; use a multiple of "
                    f"{format_duration(settings.quantum)}, or give the scheduler "
                    f'quantum = "{write_duration(common)}"'
                )
    if rule in ("fifo", "rr") and not 1 <= (vm.priority or 0) <= 99:
        yield ".priority: Linux's real-time priorities run from 1 to 99; choose one of those"
    if rule == "fair" and vm.cpus is not None:
        yield from _outside(".quota_period", vm.quota_period, _MILLISECOND, 10**9)
        if vm.cpus * vm.quota_period < _MILLISECOND:
            yield ".cpus: Linux's least quota is 1 ms per period; raise it"


def _admission_problems(pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
    """Linux admits deadline threads per root domain; an affinity stands for a cpuset partition."""
    settings = pool.settings
    if settings.rt_runtime == settings.rt_period:
        return
    share = Fraction(settings.rt_runtime, settings.rt_period)
    if settings.kernel == "6.12":
        share -= 1 - share  # the fair server's bandwidth counts in the sum
    loads: dict[tuple[int, ...], Fraction] = {}
    for vcpu in pool.vcpus:
        vm = vms[vcpu.vm]
        if vm.scheduling_class != "deadline" or not vm.budget or not vm.period:
            continue
        if any(set(vcpu.cores) & set(cores) for cores in loads if cores != vcpu.cores):
            yield (
                f"vms.{vcpu.vm}.cores: deadline threads share a whole cpuset partition or none of "
                "it; make the affinities equal or disjoint"
            )
        load = loads[vcpu.cores] = loads.get(vcpu.cores, 0) + Fraction(vm.budget, vm.period)
        if load > share * len(vcpu.cores):
            yield (
                f"vms.{vcpu.vm}.budget: SCHED_DEADLINE's admission test refuses it, as the budgets "
                f"take {float(load):.3g} cores of the {float(share * len(vcpu.cores)):.3g} "
                "allowed; lower a budget"
            )
