"""Sizing a plan's budgets: the least for the VMs with deadlines, and what is left for the rest."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.candidates import Planner
from hyperlag.model.studies.tuning.criteria import Failures

Test = Callable[[Settings, set[str]], Failures]
_LEAST_BUDGET = 10_000  # Xen's
_LADDER = (1, 0.9, 0.75, 0.6, 0.45, 0.3, 0.15, 0.05)
_ROUNDS = 4


@dataclass(frozen=True)
class Sizing:
    planner: Planner
    plan: Candidate
    pool: ResolvedPool
    """With the plan's pinning."""
    budgets: dict[str, int]
    """Of the VMs with deadlines."""
    fill: float = 1
    """The part of what they leave that the others are given."""

    @classmethod
    def least(cls, planner: Planner, plan: Candidate, pool: ResolvedPool) -> "Sizing":
        """Budgets that just cover the mean work, below which nothing can pass."""
        sizing = cls(planner, plan, pool, {})
        budgets = {
            name: sizing.fitted(name, need.load * period / planner.system.vms[name].vcpus)
            for name, need in planner.needs.items()
            if (period := plan.periods.get(name))
        }
        return replace(sizing, budgets=budgets)

    def fitted(self, name: str, budget: float, rounding: Callable[[float], int] = math.ceil) -> int:
        grain, period = self.plan.grain, self.plan.periods[name]
        return min(max(rounding(round(budget / grain, 6)) * grain, _LEAST_BUDGET, grain), period)

    def having(self, name: str, budget: int) -> "Sizing":
        return replace(self, budgets=self.budgets | {name: budget})

    def with_headroom(self, part: float) -> "Sizing":
        budgets = {n: self.fitted(n, budget * (1 + part)) for n, budget in self.budgets.items()}
        return replace(self, budgets=budgets)

    def _left_over(self) -> dict[str, float]:
        """For each other VM, the share of a core that each of its vCPUs can have."""
        one_table = self.pool.scheduler.one_vcpu_at_a_time
        vcpus = [(v.vm, (0,) if one_table else v.cores) for v in self.pool.vcpus]
        rest = [(vm, cores) for vm, cores in vcpus if vm in self.plan.periods.keys() - self.budgets]
        sharers = Counter(core for _, cores in rest for core in cores)
        free = dict.fromkeys(sharers, 1.0)
        for vm, cores in vcpus:
            for core in free.keys() & cores if vm in self.budgets else ():
                free[core] -= self.budgets[vm] / self.plan.periods[vm] / len(cores)
        shares: dict[str, float] = {}
        for vm, cores in rest:
            share = sum(max(free[core], 0) / sharers[core] for core in cores)
            shares[vm] = min(shares.get(vm, 1), share)
        return shares

    @property
    def has_rest(self) -> bool:
        return len(self.plan.periods) > len(self.budgets)

    @property
    def taken(self) -> float:
        """The cores that the budgets reserve."""
        vms, periods = self.planner.system.vms, self.plan.periods
        return sum(vms[n].vcpus * budget / periods[n] for n, budget in self.budgets.items())

    @property
    def cost(self) -> float:
        """The cores that the others cannot count on: reserved, or given to nobody."""
        vms = self.planner.system.vms
        unused = sum(vms[n].vcpus * share for n, share in self._left_over().items())
        return max(self.taken, self.plan.own_cores) + unused * (1 - self.fill)

    @property
    def settings(self) -> Settings:
        periods = self.plan.periods
        budgets = self.budgets | {
            name: self.fitted(name, self.fill * share * periods[name], math.floor)
            for name, share in self._left_over().items()
        }
        if not periods:
            return dict(self.plan.settings)
        return self.plan.settings | self.pool.scheduler.budget_settings(self.pool, budgets, periods)


def size(start: Sizing, test: Test, below: float, precision: float) -> Sizing | None:
    """Raise one budget at a time to the least that passes, until all pass together.

    None if that takes a cost of `below` or more.
    """
    if len(start.budgets) > 1 and start.planner.system.scenario.chains:
        return _sized_together(start, test, below, precision)
    sizing, failing = start, list(start.budgets)
    for _ in range(_ROUNDS):
        for name in failing:
            if sizing.cost >= below:
                return None
            raised = _raised(sizing, name, test, below, precision)
            if raised is None:
                return None
            sizing = raised
        if sizing.cost >= below:
            return None
        if not (failures := test(sizing.settings, set(sizing.planner.needs))):
            return sizing
        if not (failing := [name for name in sizing.budgets if name in failures]):
            return None
    return None


def _raised(sizing: Sizing, name: str, test: Test, below: float, precision: float) -> Sizing | None:
    least, period = sizing.budgets[name], sizing.plan.periods[name]

    def passes(trial: Sizing) -> bool:
        return not test(trial.settings, {name})

    slope = (sizing.having(name, period).cost - sizing.cost) / max(period - least, 1)
    most = min(period, least + (below - sizing.cost) / slope) if slope > 0 else period
    # A large budget may overload the host, so step down to one that passes before bisecting.
    steps = _LADDER[:1] if most < period and len(sizing.budgets) == 1 else _LADDER
    rungs = dict.fromkeys(sizing.fitted(name, least + (most - least) * step) for step in steps)
    high = next(filter(passes, (sizing.having(name, budget) for budget in rungs)), None)
    return high and _lowered(high, name, least, passes, precision)


def _lowered(
    sizing: Sizing, name: str, least: int, passes: Callable[[Sizing], bool], precision: float
) -> Sizing:
    grain = sizing.plan.grain
    low, high = least - grain, sizing.budgets[name]
    while high - low > max(grain, precision * high):
        if (middle := sizing.fitted(name, (low + high) / 2)) == high:
            break
        low, high = (low, middle) if passes(sizing.having(name, middle)) else (middle, high)
    return sizing.having(name, high)


def _sized_together(start: Sizing, test: Test, below: float, precision: float) -> Sizing | None:
    """For chains across VMs, which no one budget can mend: raise all alike, then trim each."""

    def passes(sizing: Sizing) -> bool:
        return not test(sizing.settings, set(start.planner.needs))

    room = (min(below, len(start.pool.cores)) - start.cost) / len(start.budgets)
    for step in _LADDER:
        sizing = start
        for name, least in start.budgets.items():
            more = step * room * start.plan.periods[name] / start.planner.system.vms[name].vcpus
            sizing = sizing.having(name, start.fitted(name, least + more, math.floor))
        if room > 0 and passes(sizing):
            for name, least in start.budgets.items():
                sizing = _lowered(sizing, name, least, passes, precision)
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
