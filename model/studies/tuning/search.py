"""Trying the plans in turn, and confirming the cheapest with fresh seeds."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.scenario.placement import ResolvedPool, place
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import bottlenecks as obstacles
from hyperlag.model.studies.tuning import budgets
from hyperlag.model.studies.tuning.budgets import Sizing
from hyperlag.model.studies.tuning.candidates import Planner
from hyperlag.model.studies.tuning.criteria import (
    ByBound,
    BySimulation,
    Confirmation,
    Failures,
    Judge,
    Supply,
)
from hyperlag.model.studies.tuning.needs import needs, reserved

Criterion = Literal["bound", "simulation"]
WORTH_A_CHANGE = 0.8
"""A plan further from the user's settings must cost less than this part of the nearest one."""
_WORTH_ANOTHER = 0.95
_PRECISION = 0.01
_FILLS = (1, 0.9, 0.6, 0)
_HEADROOM = (0, 0.03, 0.1, 0.25, 0.6)


@dataclass(frozen=True)
class Change:
    path: str
    before: object
    after: object
    """None is a key that is left out."""


@dataclass(frozen=True)
class Tuning:
    scenario: Scenario | None
    """None if no settings were found."""
    criterion: Criterion
    miss_ratio: float
    tried: int
    changes: list[Change] = field(default_factory=list)
    confirmation: Confirmation | None = None
    reserved_before: float | None = None
    reserved_after: float | None = None
    """Cores that budgets set aside for the VMs with deadlines, where they have budgets."""
    binding: list[str] = field(default_factory=list)
    impossible: bool = False
    """`binding` holds whatever the settings, and not just for those tried."""
    notes: list[str] = field(default_factory=list)

    @property
    def settings(self) -> Settings:
        return {change.path: change.after for change in self.changes}

    def to_json(self) -> dict[str, Any]:
        document = asdict(replace(self, scenario=None))
        tuned = self.scenario and self.scenario.to_document()
        return {"found": tuned is not None, "set": self.settings} | document | {"scenario": tuned}


class _OutOfTime(Exception):
    pass


class _Search:
    """One criterion's search, pool by pool."""

    def __init__(self, system: System, judge: Judge, keep: set[str], tick: Callable[[], None]):
        self.system, self.judge, self.keep, self.tick = system, judge, keep, tick
        self.needs = needs(system)
        self.settled: Settings = {}
        self.last_failures: Failures = {}
        self._known: dict[str, Failures] = {}

    def test(self, settings: Settings, vms: set[str]) -> Failures:
        settings = self.settled | settings
        # An analysis judges all VMs at once, so one serves every question about these settings.
        judged = set(self.needs) if isinstance(self.judge, ByBound) else vms
        key = json.dumps([settings, sorted(judged)])
        if key not in self._known:
            self.tick()
            try:
                self._known[key] = self.judge(self.system.scenario.with_settings(settings), judged)
            except InputError as error:  # the real scheduler would refuse these settings
                self._known[key] = dict.fromkeys(judged, str(error))
        return {vm: reason for vm, reason in self._known[key].items() if vm in vms}

    def _starts(self, planner: Planner, plans: Iterable[Candidate]) -> Iterator[Sizing]:
        for plan in plans:
            try:
                pools = place(self.system.scenario.with_settings(plan.settings))
            except InputError:
                continue
            (pool,) = [pool for pool in pools if pool.name == planner.pool.name]
            yield Sizing.least(planner, plan, pool)

    def cheapest(self, pool: ResolvedPool, rejected: list[Candidate]) -> Sizing | None:
        """The search is a heuristic, so the user's own settings compete with its best."""
        planner = Planner(self.system, pool, self.needs, self.keep)
        own = Sizing(planner, Candidate(), pool, {})
        passes = own.plan not in rejected and not self.test({}, set(planner.needs))
        best = self._best_plan(planner, rejected)
        if best is None or not passes:
            return best or (own if passes else None)
        runs_on = any(pool.scheduler.runs_past_budget(self.system.vms[vm]) for vm in planner.needs)
        taken = reserved(self.system, planner.needs)
        return own if not runs_on and taken is not None and taken < best.taken else best

    def _best_plan(self, planner: Planner, rejected: list[Candidate]) -> Sizing | None:
        best: Sizing | None = None
        below = math.inf
        try:
            for start in self._starts(planner, (p for p in planner.plans() if p not in rejected)):
                if best and best.budgets and not start.budgets:
                    continue  # giving up a budget's protection is only a last resort
                if found := self._sized(start, below):
                    below = found.cost * (WORTH_A_CHANGE if best is None else _WORTH_ANOTHER)
                    best = found
                if below == 0:
                    break
            if best and best.budgets and isinstance(self.judge, ByBound):
                lower = best.with_headroom(-2 * _PRECISION)
                best = budgets.size(lower, self.test, best.cost + _PRECISION, 0) or best
            return best and budgets.filled(best, self.test)
        except _OutOfTime:
            return best

    def _sized(self, start: Sizing, below: float) -> Sizing | None:
        best = None
        for fill in _FILLS if start.has_rest else _FILLS[:1]:
            if found := budgets.size(replace(start, fill=fill), self.test, below, _PRECISION):
                best, below = found, found.cost
        return best

    def candidates(self, rejected: list[Candidate]) -> list[Sizing] | None:
        self.settled, sizings = {}, []
        for pool in self.system.pools:
            if any(vcpu.vm in self.needs for vcpu in pool.vcpus):
                if (sizing := self.cheapest(pool, rejected)) is None:
                    return None
                self.settled |= sizing.settings
                sizings.append(sizing)
        return sizings

    def without_contention(self) -> Failures:
        """What fails even with a core for every vCPU, under the better of the guests' orders."""
        self.settled, failures = {}, {}
        planners = [Planner(self.system, pool, self.needs, self.keep) for pool in self.system.pools]
        for choice in (0, -1):
            settings = obstacles.on_cores_of_their_own(self.system)
            for planner in planners:
                settings |= planner.guest_priorities()[choice].settings
            if not (failures := self.test(settings, set(self.needs))):
                break
        return failures


class _Tuner:
    def __init__(
        self,
        scenario: Scenario,
        miss_ratio: float,
        seconds: float,
        progress: Callable[[float], None] | None,
    ) -> None:
        self.scenario, self.seconds, self.progress = scenario, seconds, progress
        self.provisional = _provisional(scenario)
        self.system = resolve(scenario.with_settings(self.provisional))
        self.simulation = BySimulation(self.system, miss_ratio)
        self.tried, self.started = 0, time.process_time()
        self.notes: list[str] = []

    def tick(self) -> None:
        self.tried += 1
        spent = (time.process_time() - self.started) / self.seconds
        if self.progress:
            self.progress(min(spent, 1))
        if spent > 1:
            self.note(
                f"the search stopped after {self.seconds:g} s of CPU; raise --time-limit to go on"
            )
            raise _OutOfTime

    def note(self, text: str) -> None:
        self.notes += [] if text in self.notes else [text]

    def confirmed(self, search: _Search) -> tuple[Settings, Confirmation] | None:
        rejected: list[Candidate] = []
        while sizings := search.candidates(rejected):
            search.settled = {}
            for headroom in _HEADROOM if any(sizing.budgets for sizing in sizings) else (0,):
                settings = dict(self.provisional)
                for sizing in sizings:
                    settings |= sizing.with_headroom(headroom).settings
                try:
                    tuned = self.scenario.with_settings(settings)
                    if headroom and search.judge(tuned, set(search.needs)):
                        continue
                    confirmation = self.simulation.confirm(tuned)
                except InputError:
                    break
                if not confirmation.failures:
                    if headroom:
                        self.note(f"budgets were raised by {headroom:.0%} to pass on fresh seeds")
                    return settings, confirmation
                search.last_failures = confirmation.failures
            failing = [s for s in sizings if search.last_failures.keys() & s.planner.needs]
            rejected += [sizing.plan for sizing in failing or sizings]
        return None

    def attempt(self, judge: Judge, criterion: Criterion, keep: set[str]) -> Tuning:
        self.started = time.process_time()
        search = _Search(self.system, judge, keep, self.tick)
        found, binding = None, []
        self.notes = [note for note in self.notes if "--time-limit" not in note]
        try:
            if alone := search.without_contention():
                binding = [f"even with a core for each vCPU, {text}" for text in alone.values()]
            # Waking costs can be avoided, so only a null host is worth a search after that.
            if not alone or any(p.scheduler.dedicated for p in self.system.pools):
                found = self.confirmed(search)
        except _OutOfTime:
            pass
        result = Tuning(None, criterion, self.simulation.miss_ratio, self.tried, notes=self.notes)
        if found is None:
            return replace(result, binding=binding or self._contention(search))
        tuned = self.scenario.with_settings(found[0])
        return replace(
            result,
            scenario=tuned,
            changes=_changes(self.scenario, tuned, found[0]),
            confirmation=found[1],
            reserved_before=None if self.provisional else reserved(self.system, search.needs),
            reserved_after=reserved(resolve(tuned), search.needs),
        )

    def _contention(self, search: _Search) -> list[str]:
        if time.process_time() - self.started > self.seconds:
            return ["the time ran out; the deadlines can be met with a core for each vCPU"]
        failures = search.last_failures or search.judge(self.system.scenario, set(search.needs))
        load = sum(need.load for need in search.needs.values())
        return [
            f"sharing the cores binds: the tasks with deadlines need {load:.3g} of "
            f"{self.scenario.platform.cores} on average, and pass with a core for each vCPU; "
            "add a core, or compare other schedulers with `hyperlag sweep`",
            *(f"for example, {reason}" for reason in list(failures.values())[:1]),
        ]


def _provisional(scenario: Scenario) -> Settings:
    """Budgets for VMs whose scheduler needs one that the user left for the search to find."""
    settings: Settings = {}
    for name, vm in scenario.vms.items():
        host = scenario.pools.get(vm.pool or "", scenario.hypervisor).described(scenario.where)
        scheduler = host.for_class(vm.scheduling_class)
        wanted = scheduler.needs_budget and "budget" not in scheduler.vm_defaults(vm)
        if vm.budget is None and (wanted or (scheduler.needs_budget and vm.period)):
            settings[f"vms.{name}.budget"] = "10us"
        if vm.period is None and wanted:
            settings[f"vms.{name}.period"] = write_duration(max(vm.budget or 0, 10**7))
    return settings


def _value_at(document: Any, path: str) -> object:
    for part in path.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document


def _changes(before: Scenario, after: Scenario, paths: Settings) -> list[Change]:
    """Without those that only restate a value or its default."""
    stated, tuned = before.to_document(), after.to_document()
    effective = before.model_dump(mode="json")
    changes = []
    for path in sorted(paths, key=lambda path: path.rpartition(".")[0]):
        old, new = _value_at(stated, path), _value_at(tuned, path)
        if new != old and (new is None or new != _value_at(effective, path)):
            changes.append(Change(path, _value_at(effective, path), new))
    return changes


def tune(
    scenario: Scenario,
    *,
    by: Criterion | None = None,
    miss_ratio: float | None = None,
    supply: Supply = "scheduler",
    keep: Iterable[str] = (),
    seconds: float = 10,
    progress: Callable[[float], None] | None = None,
) -> Tuning:
    """By default by bound, and by simulation where no settings have one."""
    if not 0 <= (miss_ratio or 0) < 1 or not seconds > 0:
        raise InputError("--miss-ratio runs from 0 to 1, and --time-limit is above 0; give numbers")
    if by == "bound" and miss_ratio is not None:
        raise InputError("--miss-ratio is judged by simulation; remove it, or remove --by bound")
    tuner = _Tuner(scenario, miss_ratio or 0, seconds, progress)
    system = tuner.system
    if not (wanted := needs(system)):
        raise InputError(f'{scenario.where}: no task has a deadline; give one a "period"')
    if made_up := [name for name in system.tasks if name.endswith(".placeholder")]:
        tuner.note(
            f"the work of {', '.join(made_up[:10])} was made up by `hyperlag convert`; put the "
            "real tasks in its place before you apply any of this"
        )
    for scheduler in (system.pool_of(vm).scheduler for vm in wanted):
        if not scheduler.has_candidates():
            missing = scheduler.not_provided("a list of settings to try")
            tuner.note(f"{missing}, so only pinning and the guests' priorities were searched")
    # Under these, only a core of its own gives a VM a bound, and that leaves the rest least.
    unbounded = not all(
        system.pool_of(vm).scheduler.has_guarantee() and system.guest_scheduler(vm).orders_tasks_by
        for vm in wanted
    )
    first = by or ("simulation" if miss_ratio is not None or unbounded else "bound")
    if binding := list(obstacles.impossibilities(system, wanted, miss_ratio or 0)):
        return Tuning(None, first, miss_ratio or 0, 0, binding=binding, impossible=True)
    if first == "bound":
        result = tuner.attempt(ByBound(system, supply), "bound", set(keep))
        if result.scenario or by:
            return result
        tuner.note(f"no settings were found by bound ({result.binding[-1]})")
    return tuner.attempt(tuner.simulation, "simulation", set(keep))
