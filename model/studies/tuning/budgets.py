"""Sizing a candidate: the least budgets for the VMs with deadlines, and the rest for others."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.candidates import Planner
from hyperlag.model.studies.tuning.criteria import Failures

Test = Callable[[Settings, set[str]], Failures]
_LEAST_BUDGET = 10_000  # Xen's
_LADDER = (1, 0.9, 0.75, 0.5, 0.25, 0.08)
_ROUNDS = 4
_ABOVE_LOAD = 1.02
"""A budget that only equals the load has an endless busy window, which is slow to analyse."""


@dataclass(frozen=True)
class Sizing:
    planner: Planner
    candidate: Candidate
    pool: ResolvedPool
    """With the candidate's pinning."""
    budgets: dict[str, int]
    """Of the VMs with deadlines."""
    fill: float = 1
    """The part of what they leave that the others are given."""

    @classmethod
    def least(cls, planner: Planner, candidate: Candidate, pool: ResolvedPool) -> "Sizing":
        """Budgets that just cover the mean work, below which nothing can pass."""
        sizing = cls(planner, candidate, pool, {})
        budgets = {
            name: sizing.fitted(
                name, _ABOVE_LOAD * need.load * period / planner.system.vms[name].vcpus
            )
            for name, need in planner.needs.items()
            if (period := candidate.periods.get(name))
        }
        return replace(sizing, budgets=budgets)

    def fitted(self, name: str, budget: float, rounding: Callable[[float], int] = math.ceil) -> int:
        grain, period = self.candidate.grain, self.candidate.periods[name]
        return min(max(rounding(round(budget / grain, 6)) * grain, _LEAST_BUDGET, grain), period)

    def having(self, names: Iterable[str], budget: int) -> "Sizing":
        return replace(self, budgets=self.budgets | dict.fromkeys(names, budget))

    def alike(self, names: Iterable[str]) -> list[list[str]]:
        """In groups that can be sized as one: the same work, among as many vCPUs."""
        sharers = Counter(vcpu.cores for vcpu in self.pool.vcpus)
        crowd = {vcpu.vm: sharers[vcpu.cores] for vcpu in self.pool.vcpus}
        groups: dict[tuple[int, ...], list[str]] = {}
        for n in names:
            key = self.planner.kinds[n], crowd[n], self.budgets[n], self.candidate.periods[n]
            groups.setdefault(key, []).append(n)
        return list(groups.values())

    def share_cores(self, names: Collection[str], others: Collection[str]) -> bool:
        """Whether a vCPU of one group can compete with one of the other."""
        own = {core for vcpu in self.pool.vcpus if vcpu.vm in names for core in vcpu.cores}
        return self.pool.scheduler.one_vcpu_at_a_time or any(
            vcpu.vm in others and own.intersection(vcpu.cores) for vcpu in self.pool.vcpus
        )

    def filling(self, names: list[str]) -> float:
        """The budget with which these VMs, which are alike, would fill their cores."""
        periods, own, others = self.candidate.periods, Counter[int](), Counter[int]()
        for vcpu in self.pool.vcpus:
            cores = (0,) if self.pool.scheduler.one_vcpu_at_a_time else vcpu.cores
            if vcpu.vm in names:
                own.update(dict.fromkeys(cores, 1 / len(cores)))
            elif vcpu.vm in self.budgets:
                share = self.budgets[vcpu.vm] / periods[vcpu.vm]
                others.update(dict.fromkeys(cores, share / len(cores)))
        return periods[names[0]] * min(1, *((1 - others[core]) / own[core] for core in own))

    def with_headroom(self, part: float) -> "Sizing":
        budgets = {n: self.fitted(n, budget * (1 + part)) for n, budget in self.budgets.items()}
        return replace(self, budgets=budgets)

    def _left_over(self) -> dict[str, float]:
        """For each other VM, the share of a core that each of its vCPUs can have."""
        one_table = self.pool.scheduler.one_vcpu_at_a_time
        vcpus = [(v.vm, (0,) if one_table else v.cores) for v in self.pool.vcpus]
        rest = [
            (vm, cores) for vm, cores in vcpus if vm in self.candidate.periods.keys() - self.budgets
        ]
        sharers = Counter(core for _, cores in rest for core in cores)
        free = dict.fromkeys(sharers, 1.0)
        for vm, cores in vcpus:
            for core in free.keys() & cores if vm in self.budgets else ():
                free[core] -= self.budgets[vm] / self.candidate.periods[vm] / len(cores)
        shares: dict[str, float] = {}
        for vm, cores in rest:
            share = sum(max(free[core], 0) / sharers[core] for core in cores)
            shares[vm] = min(shares.get(vm, 1), share)
        return shares

    @property
    def has_rest(self) -> bool:
        return len(self.candidate.periods) > len(self.budgets)

    @property
    def taken(self) -> float:
        """The cores that the budgets reserve."""
        vms, periods = self.planner.system.vms, self.candidate.periods
        return sum(vms[n].vcpus * budget / periods[n] for n, budget in self.budgets.items())

    @property
    def cost(self) -> float:
        """The cores that the others cannot count on: reserved, or given to nobody."""
        vms = self.planner.system.vms
        unused = sum(vms[n].vcpus * share for n, share in self._left_over().items())
        return max(self.taken, self.candidate.own_cores) + unused * (1 - self.fill)

    @property
    def settings(self) -> Settings:
        periods = self.candidate.periods
        budgets = self.budgets | {
            name: self.fitted(name, self.fill * share * periods[name], math.floor)
            for name, share in self._left_over().items()
        }
        if not periods:
            return dict(self.candidate.settings)
        return self.candidate.settings | self.pool.scheduler.budget_settings(
            self.pool, budgets, periods
        )


def size(start: Sizing, test: Test, below: float, precision: float) -> Sizing | None:
    """Raise one budget at a time to the least that passes, until all pass together.

    None if that takes a cost of `below` or more.
    """
    system = start.planner.system
    spans = (start.budgets.keys() & system.vms_of(each) for each in system.requirements)
    if any(len(vms) > 1 for vms in spans):
        return _sized_together(start, test, below, precision)
    sizing, failing = start, list(start.budgets)
    for _ in range(_ROUNDS):
        for names in sizing.alike(failing):
            if sizing.cost >= below:
                return None
            raised = _raised(sizing, names, test, below, precision)
            if raised is None:
                return None
            sizing = raised
        if sizing.cost >= below:
            return None
        if not (failed := test(sizing.settings, set(sizing.planner.needs))):
            return sizing
        if not (failing := [name for name in sizing.budgets if name in failed]):
            return None
    return None


def _raised(
    sizing: Sizing, names: list[str], test: Test, below: float, precision: float
) -> Sizing | None:
    name = names[0]
    least, period = sizing.budgets[name], sizing.candidate.periods[name]

    def passes(trial: Sizing) -> bool:
        return not test(trial.settings, set(names))

    if len(sizing.budgets) > 1 and passes(sizing):
        return sizing
    slope = (sizing.having(names, period).cost - sizing.cost) / max(period - least, 1)
    most = min(period, least + (below - sizing.cost) / slope) if slope > 0 else period
    # A large budget may overload the host, so step down to one that passes before bisecting.
    alone = sizing.pool.scheduler.needs_budget and not any(
        sizing.share_cores([n], set(sizing.pool.vms) - {n}) for n in names
    )
    alone = alone and sizing.filling(names) == period
    steps = _LADDER[:1] if alone or (most < period and len(sizing.budgets) == 1) else _LADDER
    top = min(most, max(sizing.filling(names), least))
    budgets = [*(least + (top - least) * step for step in steps), most]
    rungs = dict.fromkeys(max(sizing.fitted(name, each, math.floor), least) for each in budgets)
    high = next(filter(passes, (sizing.having(names, budget) for budget in rungs)), None)
    return high and _lowered(high, names, least, passes, precision)


def _lowered(
    sizing: Sizing, names: list[str], least: int, passes: Callable[[Sizing], bool], precision: float
) -> Sizing:
    grain = sizing.candidate.grain
    low, high = least - grain, sizing.budgets[names[0]]
    while high - low > max(grain, precision * high):
        if (middle := sizing.fitted(names[0], (low + high) / 2)) == high:
            break
        low, high = (low, middle) if passes(sizing.having(names, middle)) else (middle, high)
    return sizing.having(names, high)


def _sized_together(start: Sizing, test: Test, below: float, precision: float) -> Sizing | None:
    """For chains across VMs, which no one budget can mend: raise all alike, then trim each."""

    def passes(sizing: Sizing) -> bool:
        return not test(sizing.settings, set(start.planner.needs))

    if passes(start):
        return start if start.cost < below else None
    room = (min(below, len(start.pool.cores)) - start.cost) / len(start.budgets)
    for step in _LADDER:
        sizing = start
        for name, least in start.budgets.items():
            more = (
                step * room * start.candidate.periods[name] / start.planner.system.vms[name].vcpus
            )
            sizing = sizing.having([name], start.fitted(name, least + more, math.floor))
        if room > 0 and passes(sizing):
            for names in start.alike(start.budgets):
                sizing = _lowered(sizing, names, start.budgets[names[0]], passes, precision)
            return sizing if sizing.cost < below else None
    return None


def filled(sizing: Sizing, test: Test) -> Sizing:
    """Give the others as much more as the deadlines allow."""
    high = 1.0
    while high - sizing.fill > 0.004:
        trial = replace(sizing, fill=(sizing.fill + high) / 2)
        if test(trial.settings, set(sizing.planner.needs)):
            high = trial.fill
        else:
            sizing = trial
    return sizing
