"""The candidates for one pool, those closest to the user's own settings first.

A candidate fixes every discrete choice. Its budgets stay open, for the search to size.
"""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.interference import NO_LOAD
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import ResolvedTask, task_key
from hyperlag.model.schedulers.base import MICROSECOND, SECOND, Candidate
from hyperlag.model.studies.grid import Settings

_SHORTEST_PERIOD = 100 * MICROSECOND
_MOST_ORDERS = 24


@dataclass(frozen=True)
class Need:
    """Of a VM that has a deadline."""

    load: float
    """Its mean work, in cores."""
    deadline: int
    """Its shortest."""


def mean_load(task: ResolvedTask) -> float:
    return sum(cost.expectation for cost in task.work) / task.period if task.period else 0


def needs(system: System) -> dict[str, Need]:
    """The most urgent VM first."""
    deadlines = [(each.time_ns, vm) for each in system.requirements for vm in system.vms_of(each)]
    shortest: dict[str, int] = {}
    for deadline, vm in sorted(deadlines):
        shortest.setdefault(vm, deadline)
    loads = dict.fromkeys(system.vms, 0.0)
    for task in system.tasks.values():
        loads[task.vm] += mean_load(task) if task.deadline else 0
    return {vm: Need(loads[vm], deadline) for vm, deadline in shortest.items()}


def has_budget(system: System, name: str) -> bool:
    """Whether its host scheduler holds the VM to a budget in each period."""
    return system.scheduler_of(name).has_budget(system.vms[name])


def reserved(system: System, names: Iterable[str]) -> float | None:
    """The cores that budgets or slots give these VMs; None if one of them has neither."""
    cores = [system.scheduler_of(name).reserved_cores(name, system.vms[name]) for name in names]
    return None if None in cores else sum(filter(None, cores), 0.0)


def admitted(scenario: Scenario) -> Settings:
    """Nothing if the host accepts the scenario. Otherwise a start that it may accept: the least
    budgets, and cores of their own for the shielded VMs."""
    with suppress(InputError):
        resolve(scenario)
        return {}
    settings: Settings = {}
    free = list(range(scenario.platform.cores))
    for name, vm in scenario.vms.items():
        if vm.budget:
            settings[f"vms.{name}.budget"] = "10us"
        pool = scenario.pools.get(vm.pool or "")
        cores = [core for core in vm.cores or (pool.cores if pool else free) if core in free]
        if vm.shielded and not vm.pinning and len(cores) >= vm.vcpus:
            settings |= pinned(name, cores[-vm.vcpus :])
            free = [core for core in free if core not in cores[-vm.vcpus :]]
    return settings


def on_cores_of_their_own(system: System) -> Settings:
    """Settings that remove all contention on the host."""
    vcpus = sum(vm.vcpus for vm in system.vms.values())
    settings: Settings = {
        "platform.cores": min(max(vcpus, system.scenario.platform.cores), limits.CORES),
        "hypervisor.scheduler": "null",
        "pools": None,
    }
    if vcpus > system.scenario.platform.cores:
        # The added cores would bring pressure that the real board cannot have.
        settings |= {f"{task_key(name)}.load": NO_LOAD for name in system.tasks}
    for name in system.vms:
        settings |= {f"vms.{name}.{key}": None for key in ("cores", "pinning", "pool", "shielded")}
    return settings


def pinned(name: str, cores: Sequence[int]) -> Settings:
    """Each vCPU of the VM on one of these cores."""
    single = len(cores) == 1
    return {
        f"vms.{name}.cores": list(cores) if single else None,
        f"vms.{name}.pinning": None if single else [[core] for core in cores],
    }


def _each(names: Iterable[str], key: str, value: object) -> Settings:
    return {f"vms.{name}.{key}": value for name in names}


class Planner:
    """`needs` has the VMs with deadlines, the most urgent first, and `rest` the others."""

    def __init__(
        self,
        system: System,
        pool: ResolvedPool,
        needs: Mapping[str, Need],
        keep: set[str],
        margin: float = 0,
    ):
        self.system, self.pool, self.keep, self.margin = system, pool, keep, margin
        members = pool.vms
        self.needs = {name: need for name, need in needs.items() if name in members}
        self.rest = [name for name in members if name not in needs]

    @cached_property
    def kinds(self) -> dict[str, int]:
        """VMs have the same number if they and their devices differ only in their names."""
        document = self.system.scenario.to_document()
        parts = {name: [vm] for name, vm in document["vms"].items()}
        for table in ("interrupts", "cameras", "chains"):
            for entry in document.get(table, {}).values():
                named = {entry.get("vm"), *(t.partition(".")[0] for t in entry.get("tasks", ()))}
                for name in named & parts.keys():
                    parts[name].append(entry)
        numbers: dict[str, int] = {}
        kinds = {}
        for name, own in parts.items():
            quoted = json.dumps(name)
            text = json.dumps(own).replace(quoted, '""').replace(f"{quoted[:-1]}.", '".')
            kinds[name] = numbers.setdefault(text, len(numbers))
        return kinds

    @property
    def may_pin(self) -> bool:
        fixed = self.pool.scheduler.dedicated or self.pool.scheduler.has_slots
        return not ("pinning" in self.keep or len(self.pool.cores) == 1 or fixed)

    def candidates(self, pinnings: Iterable[Candidate]) -> Iterator[Candidate]:
        choices = list(self.pool.scheduler.candidates(self))
        for pinning, guest, choice in product(pinnings, self.guest_priorities(), choices):
            yield pinning | guest | choice

    def guest_priorities(self) -> list[Candidate]:
        """As stated; then deadline-monotonic, in each guest whose priorities are not."""
        settings: Settings = {}
        for vm in self.needs:
            tasks = [task for task in self.system.tasks.values() if task.vm == vm]
            tasks.sort(key=lambda task: (task.deadline is None, task.deadline, -task.priority))
            priorities = [task.priority for task in tasks]
            by_priority = self.system.guest_scheduler(vm).orders_tasks_by == "priority"
            if by_priority and priorities != sorted(priorities)[::-1]:
                for rank, task in enumerate(tasks):
                    key = f"vms.{task.name.replace('.', '.tasks.')}.priority"
                    settings[key] = len(tasks) - rank
        return (
            [Candidate(), Candidate(settings)]
            if settings and "priorities" not in self.keep
            else [Candidate()]
        )

    def pinnings(self) -> Iterator[Candidate]:
        """As stated; then each vCPU on one core; then the urgent ones on cores of their own."""
        yield Candidate()
        if not self.may_pin:
            return
        everywhere = dict.fromkeys(reversed(self.pool.cores), 0.0)
        yield Candidate(self._pin(list(self.needs), everywhere) | self._pin(self.rest, everywhere))
        urgent = sum(self.system.vms[name].vcpus for name in self.needs)
        for count in range(1, min(urgent + 1, len(self.pool.cores), 9)) if self.rest else ():
            settings = self._pin(list(self.needs), dict.fromkeys(self.pool.cores[-count:], 0.0))
            settings |= _each(self.rest, "pinning", None)
            settings |= _each(self.rest, "cores", list(self.pool.cores[:-count]))
            yield Candidate(settings, own_cores=count)

    def _pin(self, names: list[str], loads: dict[int, float]) -> Settings:
        """The heaviest first, each to the core with the least load so far."""
        shares = {
            name: self.needs[name].load / self.system.vms[name].vcpus if name in self.needs else 1
            for name in names
        }
        settings: Settings = {}
        for name in sorted(names, key=lambda name: -shares[name]):
            cores = []
            for _ in range(self.system.vms[name].vcpus):
                cores.append(min(loads, key=loads.__getitem__))
                loads[cores[-1]] += shares[name] + 1e-6
            settings |= pinned(name, cores)
        return settings

    # What schedulers make their candidates from.

    def set_pool(self, **settings: object) -> Candidate:
        return Candidate({f"{self.pool.key}.{key}": value for key, value in settings.items()})

    def set_vms(self, names: Collection[str], /, **settings: object) -> Candidate:
        """None removes a key."""
        return Candidate({f"vms.{n}.{k}": value for k, value in settings.items() for n in names})

    def shorter(self, key: str, times: Iterable[int]) -> list[Candidate]:
        """Each of these times that is below the pool's own."""
        own = getattr(self.pool.scheduler, key)
        return [self.set_pool(**{key: write_duration(time)}) for time in times if time < own]

    def orders(self) -> Iterator[tuple[str, ...]]:
        """Deadline-monotonic; then the other orders of a few VMs, or of more on one core."""
        one_core = len({core for vcpu in self.pool.vcpus for core in vcpu.cores}) == 1
        if "priorities" in self.keep:
            return
        if len(self.needs) <= (12 if one_core else 3):
            yield from islice(self._orders_of(list(self.needs)), _MOST_ORDERS)
        else:
            yield tuple(self.needs)

    def _orders_of(self, names: list[str]) -> Iterator[tuple[str, ...]]:
        """Without those that only exchange VMs that are alike."""
        if not names:
            yield ()
        firsts: dict[int, str] = {}
        for name in names:
            if firsts.setdefault(self.kinds[name], name) == name:
                rest = [other for other in names if other != name]
                yield from ((name, *order) for order in self._orders_of(rest))

    def ranked(self, order: Iterable[str], top: int, least: float = -math.inf) -> Candidate:
        """Priorities that fall from `top`."""
        return Candidate({f"vms.{vm}.priority": max(top - n, least) for n, vm in enumerate(order)})

    def budgets_for(self, names: list[str], grain: int = MICROSECOND) -> Iterator[Candidate]:
        """At the stated periods, then common ones, which keep servers from delaying each other."""
        periods = ((name, self.pool.scheduler.period_of(self.system.vms[name])) for name in names)
        stated = {name: period for name, period in periods if period}
        if len(stated) == len(names):
            yield Candidate({}, stated, grain)
            if "periods" in self.keep:
                return
        deadline = min(need.deadline for need in self.needs.values())
        common = [stated[name] for name in self.needs if name in stated]
        common += [min(deadline, SECOND) // part // grain * grain for part in (1, 2, 4, 5, 10)]
        common.append(int(min(deadline, SECOND) * (1 - self.margin)) // grain * grain)
        for period in dict.fromkeys(common):
            equal = dict.fromkeys(names, period)
            if period >= max(min(_SHORTEST_PERIOD, deadline), 2 * grain) and equal != stated:
                yield Candidate({}, equal, grain)

    def budgets_for_all(self) -> Iterator[Candidate]:
        return self.budgets_for([*self.needs, *self.rest])

    def own_budgets(self, grain: int = MICROSECOND) -> list[Candidate]:
        """For the VMs with deadlines that have a budget already."""
        names = [name for name in self.needs if has_budget(self.system, name)]
        return list(self.budgets_for(names, grain)) if names else [Candidate()]
