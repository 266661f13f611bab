"""The cheapest candidate: the least budgets for the VMs with deadlines, and the rest for others."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.placement import ResolvedPool, place
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.candidates import Planner, needs, reserved
from hyperlag.model.studies.tuning.criteria import (
    Criterion,
    Failures,
    Margins,
    TooLongError,
    failures,
)

Test = Callable[[Settings, set[str]], Failures]
_LEAST_BUDGET = 10_000  # Xen's
_LADDER = (1, 0.9, 0.75, 0.6, 0.45, 0.3, 0.15, 0.05)
_ROUNDS = 4
_ABOVE_LOAD = 1.02
"""A budget that only equals the load has an endless busy window, which is slow to analyse."""
WORTH_A_CHANGE = 0.8
"""A candidate further from the user's settings must cost less than this part of the nearest."""
_WORTH_ANOTHER = 0.95
_PRECISION = 0.01
_FILLS = (1, 0.9, 0.6, 0)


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

    def having(self, name: str, budget: int) -> "Sizing":
        return replace(self, budgets=self.budgets | {name: budget})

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
        if not (failed := test(sizing.settings, set(sizing.planner.needs))):
            return sizing
        if not (failing := [name for name in sizing.budgets if name in failed]):
            return None
    return None


def _raised(sizing: Sizing, name: str, test: Test, below: float, precision: float) -> Sizing | None:
    least, period = sizing.budgets[name], sizing.candidate.periods[name]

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
    grain = sizing.candidate.grain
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
            more = (
                step * room * start.candidate.periods[name] / start.planner.system.vms[name].vcpus
            )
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


class OutOfTimeError(Exception):
    pass


@dataclass
class SettingsSearch:
    """For one criterion and one set of margins, pool by pool."""

    system: System
    criterion: Criterion
    wanted: Margins
    keep: set[str]
    tick: Callable[[], None]
    """Called before each test; raises `OutOfTimeError`."""
    rank: Callable[[Scenario, Collection[str]], tuple[int, int]] | None = None
    """Orders the candidates without budgets. One that passes wins over all of a later rank."""
    last_failure: str = ""

    def __post_init__(self) -> None:
        self._needs = needs(self.system)
        self._settled: Settings = {}
        self._known: dict[str, Failures] = {}

    def cheapest(self, rejected: list[Candidate]) -> list[Sizing] | None:
        self._settled, sizings = {}, []
        margin = max(self.wanted.values(), default=0)
        for pool in self.system.pools:
            planner = Planner(self.system, pool, self._needs, self.keep, margin)
            if planner.needs:
                if (sizing := self._cheapest_in(planner, rejected)) is None:
                    return None
                self._settled |= sizing.settings
                sizings.append(sizing)
        return sizings

    def _test(self, settings: Settings, vms: set[str]) -> Failures:
        settings = self._settled | settings
        key = json.dumps([settings, sorted(vms)])
        if key not in self._known:
            self.tick()
            try:
                scenario = self.system.scenario.with_settings(settings)
                slacks = self.criterion.slacks(scenario, self.wanted, vms)
                self._known[key] = failures(slacks, self.wanted, vms)
                self.last_failure = next(iter(self._known[key].values()), self.last_failure)
            except TooLongError:
                raise
            except InputError as error:  # the real scheduler would refuse these settings
                self._known[key] = dict.fromkeys(vms, str(error))
        return self._known[key]

    def _cheapest_in(self, planner: Planner, rejected: list[Candidate]) -> Sizing | None:
        """The search is a heuristic, so the user's own settings compete with its best."""
        own = Sizing(planner, Candidate(), planner.pool, {})
        passes = own.candidate not in rejected and not self._test({}, set(planner.needs))
        best = next(filter(None, map(self._best, self._by_rank(planner, rejected))), None)
        if best is None or not passes:
            return best or (own if passes else None)
        scheduler, vms = planner.pool.scheduler, self.system.vms
        runs_on = any(scheduler.runs_past_budget(vms[vm]) for vm in planner.needs)
        taken = reserved(self.system, planner.needs)
        return own if not runs_on and taken is not None and taken < best.taken else best

    def _by_rank(self, planner: Planner, rejected: list[Candidate]) -> list[Iterable[Sizing]]:
        starts = self._starts(planner, (c for c in planner.candidates() if c not in rejected))
        if self.rank is None:
            return [(start for start, _ in starts)]
        ranks: dict[tuple[int, int], list[Sizing]] = {}
        for start, scenario in starts:
            rank = (0, 0)
            with suppress(InputError):  # its test says so
                rank = rank if start.budgets else self.rank(scenario, planner.needs)
            ranks.setdefault(rank, []).append(start)
        return [ranks[rank] for rank in sorted(ranks)]

    def _starts(
        self, planner: Planner, candidates: Iterable[Candidate]
    ) -> Iterator[tuple[Sizing, Scenario]]:
        for candidate in candidates:
            try:
                scenario = self.system.scenario.with_settings(candidate.settings)
                (pool,) = [pool for pool in place(scenario) if pool.name == planner.pool.name]
            except InputError:
                continue
            yield Sizing.least(planner, candidate, pool), scenario

    def _best(self, starts: Iterable[Sizing]) -> Sizing | None:
        best: Sizing | None = None
        below = math.inf
        try:
            for start in starts:
                if best and best.budgets and not start.budgets:
                    continue  # giving up a budget's protection is only a last resort
                if found := self._sized(start, below):
                    below = found.cost * (WORTH_A_CHANGE if best is None else _WORTH_ANOTHER)
                    best = found
                if below == 0:
                    break
            if best and best.budgets and self.criterion.name == "bound":
                least = Sizing.least(best.planner, best.candidate, best.pool).budgets
                near = best.with_headroom(-2 * _PRECISION).budgets
                lower = replace(best, budgets={vm: max(least[vm], near[vm]) for vm in near})
                best = size(lower, self._test, best.cost + _PRECISION, 0) or best
            return best and filled(best, self._test)
        except OutOfTimeError:
            return best

    def _sized(self, start: Sizing, below: float) -> Sizing | None:
        best = None
        for fill in _FILLS if start.has_rest else _FILLS[:1]:
            if found := size(replace(start, fill=fill), self._test, below, _PRECISION):
                best, below = found, found.cost
        return best
