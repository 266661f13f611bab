"""Placing each vCPU on one core, so that the VMs which then share cores can all be satisfied.

Whether they can is no sum of loads: it takes a search for priorities and budgets, and an analysis
of each. So this is bin packing by backtracking, and asks about each mixture of VMs only once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, cycle, islice, product

from hyperlag.model.scenario.placement import place
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.budgets import Sizing
from hyperlag.model.studies.tuning.candidates import Planner, pinned

Placement = dict[str, tuple[int, ...]]
"""For each VM, the core of each vCPU."""
_MOST_STEPS = 5_000
_MOST_CHOICES = 1024


class Packer:
    """It keeps each VM within its stated affinity, and tries the least loaded cores first."""

    def __init__(
        self, planner: Planner, scenario: Scenario, settle: Callable[[Scenario], Sizing | None]
    ) -> None:
        """`settle` finds settings for a part of `scenario`, in which every vCPU is pinned."""
        self.planner, self.scenario, self.settle = planner, scenario, settle
        system, pool = planner.system, planner.pool
        self._links = _links(system)
        self._outside = scenario.vms.keys() - pool.vms
        self._loads = {
            name: planner.needs[name].load / system.vms[name].vcpus if name in planner.needs else 1
            for name in pool.vms
        }
        self._may_overload = any(each.tolerates_misses for each in system.requirements)
        affinities = {
            cores for vm in scenario.vms.values() for cores in vm.pinning or [vm.cores or ()]
        }
        marked = {line.core for line in system.lines.values()}
        marked |= {core for stall in system.costs.stalls for core in stall.cores or ()}
        sorts: dict[object, int] = {}
        self._sorts = {
            core: sorts.setdefault(
                core if core in marked else tuple(core in each for each in affinities), len(sorts)
            )
            for core in pool.cores
        }
        """Cores with the same number can be exchanged."""
        self._known: dict[object, tuple[list[str], Sizing | None]] = {}

    def packed(self) -> tuple[Candidate, Sizing] | None:
        """The pinning; and that with the settings of all its parts, not yet tried together."""
        if (placement := self._search()) is None:
            return None
        pinning = Candidate(_pinning(placement))
        candidate, fill = pinning, 1.0
        budgets: dict[str, int] = {}
        done: set[str] = set()
        for name in self.planner.needs:
            if name not in done:
                key, members = self._part(name, placement)
                originals, sizing = self._known[key]
                assert sizing is not None
                names = dict(zip(originals, members, strict=True))
                candidate |= _renamed(sizing.candidate, names)
                budgets |= {names[vm]: budget for vm, budget in sizing.budgets.items()}
                fill, done = min(fill, sizing.fill), done | set(members)
        if candidate.periods and self.planner.pool.scheduler.needs_budget:
            alone = dict.fromkeys(self.planner.rest, min(candidate.periods.values()))
            candidate = Candidate(periods=alone) | candidate
        pools = {each.name: each for each in place(self.scenario.with_settings(pinning.settings))}
        return pinning, Sizing(
            self.planner, candidate, pools[self.planner.pool.name], budgets, fill
        )

    def _search(self) -> Placement | None:
        kinds, needs = self.planner.kinds, self.planner.needs
        counts = Counter(kinds[name] for name in needs)
        commonest = max(counts, key=counts.__getitem__) if max(counts.values()) > 1 else None
        # The heaviest first. Copies come last, where any core that takes one is as good as another.
        names = sorted(self._loads, key=lambda n: (kinds[n] == commonest, -self._loads[n]))
        stack, seen = [self._extended({}, names[0])], set()
        for _ in range(_MOST_STEPS):
            while (placement := next(stack[-1], None)) is None:
                stack.pop()
                if not stack:
                    return None
            if len(placement) == len(names):
                return placement
            if (state := self._state(placement)) not in seen:
                seen.add(state)
                name = names[len(placement)]
                any_core = kinds[name] == commonest and self.scenario.vms[name].vcpus == 1
                stack.append(islice(self._extended(placement, name), 1 if any_core else None))
        return None

    def _state(self, placement: Placement) -> object:
        on, kinds = _on_cores(placement), self.planner.kinds
        return tuple(sorted((self._sorts[c], *sorted(kinds[vm] for vm in on[c])) for c in on))

    def _extended(self, placement: Placement, name: str) -> Iterator[Placement]:
        """Each different way to add the VM, with which those beside it can still be satisfied."""
        on, vm, tried = _on_cores(placement), self.scenario.vms[name], set()

        def emptiest(cores: tuple[int, ...] | None) -> list[int]:
            loads = {c: sum(self._loads[n] + 1e-6 for n in on[c]) for c in cores or self._sorts}
            return sorted(loads, key=lambda core: (loads[core], -core))

        choices: Iterator[tuple[int, ...]] = combinations(emptiest(vm.cores), vm.vcpus)
        if vm.pinning:
            choices = product(*map(emptiest, vm.pinning))
        elif vm.vcpus > len(vm.cores or self._sorts):
            choices = iter([tuple(islice(cycle(emptiest(vm.cores)), vm.vcpus))])
        for cores in islice(choices, _MOST_CHOICES):
            extended = placement | {name: cores if vm.pinning else tuple(sorted(cores))}
            key, members = self._part(name, extended)
            if key not in tried and self._fits(key, members, extended):
                yield extended
            tried.add(key)

    def _part(self, name: str, placement: Placement) -> tuple[object, list[str]]:
        """All the VMs that can delay this one, and a key that is the same for parts like it."""
        on, members = _on_cores(placement), list(dict.fromkeys([name, *sorted(self._outside)]))
        for member in members:
            sharers = {other for core in placement.get(member, ()) for other in on[core]}
            members += sorted((sharers | self._links[member]).difference(members))
        kinds, labels = self.planner.kinds, dict[int, int]()
        members.sort(key=lambda vm: (kinds[vm], placement.get(vm, ()), len(vm), vm))
        key = tuple(
            (kinds[vm], *((labels.setdefault(c, len(labels)), self._sorts[c]) for c in cores))
            for vm in members
            for cores in [placement.get(vm, ())]
        )
        neighbours = self._neighbours(members, placement)
        return (key, *((kinds[vm], len(set(placement[vm]))) for vm in neighbours)), members

    def _neighbours(self, members: list[str], placement: Placement) -> list[str]:
        """VMs without deadlines that slow these from other cores. Budgets that are sized without
        them fail once the cores are put together."""
        if not (self.planner.system.neighbours.act and self.planner.pool.scheduler.needs_budget):
            return []
        others = (vm for vm in self.planner.rest if vm in placement and vm not in members)
        return [vm for vm in others if self._links[vm] <= {vm}]

    def _fits(self, key: object, members: list[str], placement: Placement) -> bool:
        own = {name: placement[name] for name in members if name in placement}
        for names in _on_cores(own).values():
            load = sum(self._loads[name] for name in names if name in self.planner.needs)
            shielded = len(set(names)) > 1 and any(self.scenario.vms[n].shielded for n in names)
            if shielded or (load > 1 + 1e-9 and not self._may_overload):
                return False
        waiting = len(own) + len(self._outside) < len(members)  # for a VM that it is linked to
        if waiting or not own.keys() & self.planner.needs:
            return True
        if key not in self._known:
            own |= {name: placement[name] for name in self._neighbours(members, placement)}
            only = _only(self.scenario, [*members, *own])
            part = self.scenario.with_settings(only | _pinning(own))
            self._known[key] = members, self.settle(part)
        return self._known[key][1] is not None


def _on_cores(placement: Placement) -> defaultdict[int, list[str]]:
    on = defaultdict(list)
    for name, cores in placement.items():
        for core in cores:
            on[core].append(name)
    return on


def _pinning(placement: Placement) -> Settings:
    return {k: v for name, cores in placement.items() for k, v in pinned(name, cores).items()}


def _links(system: System) -> dict[str, set[str]]:
    """For each VM, those with which it shares a message, a chain or a device."""
    scenario, tasks = system.scenario, system.tasks
    groups = [{task.vm, *(tasks[name].vm for name in task.senders)} for task in tasks.values()]
    groups += [{tasks[name].vm for name in chain.tasks} for chain in scenario.chains.values()]
    groups += [{e.vm, e.given.via} for e in system.lines.values() if e.vm and e.given.via]
    links: dict[str, set[str]] = {name: set() for name in scenario.vms}
    for group in groups:
        for name in group:
            links[name] |= group
    return links


def _only(scenario: Scenario, names: list[str]) -> Settings:
    """Settings that remove every other VM, with all that names it."""
    gone = scenario.vms.keys() - names
    paths = [f"vms.{name}" for name in gone]
    paths += [f"interrupts.{n}" for n, line in scenario.interrupts.items() if line.vm in gone]
    paths += [f"cameras.{n}" for n, camera in scenario.cameras.items() if camera.vm in gone]
    paths += [
        f"chains.{name}"
        for name, chain in scenario.chains.items()
        if chain.tasks[0].partition(".")[0] in gone
    ]
    order = [name for name in scenario.vm_order if name not in gone]
    return dict.fromkeys(paths) | {"vm_order": order or None}


def _renamed(candidate: Candidate, names: dict[str, str]) -> Candidate:
    """Without the settings of any other VM."""
    settings: Settings = {}
    for path, value in candidate.settings.items():
        table, name, *rest = path.split(".")
        if table != "vms":
            settings[path] = value
        elif name in names:
            settings[".".join([table, names[name], *rest])] = value
    periods = {names[vm]: period for vm, period in candidate.periods.items() if vm in names}
    return replace(candidate, settings=settings, periods=periods)
