"""Trying the candidates in turn, and confirming the cheapest in phasings that it has not seen."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.units import write_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.simulation import stress
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.budgets import OutOfTimeError, SettingsSearch
from hyperlag.model.studies.tuning.candidates import Planner, needs, on_cores_of_their_own, reserved
from hyperlag.model.studies.tuning.colouring import colourings
from hyperlag.model.studies.tuning.criteria import (
    Analyses,
    ByBound,
    BySimulation,
    Confirmation,
    Criterion,
    CriterionName,
    Failures,
    Margins,
    Slack,
    SupplyName,
    TooLongError,
)

MARGIN = 0.1
_HEADROOM = (0, 0.03, 0.1, 0.25, 0.6)
_SHARE_OF_TIME = 0.6
"""Of the time that remains. The rest is for the searches with smaller margins."""
_MARGIN_STEPS = 4
"""Colouring must gain one such part of the wanted margin to be worth its cost."""


@dataclass(frozen=True)
class Change:
    path: str
    before: object
    after: object
    """None is a key that is left out."""


@dataclass(frozen=True)
class Tuning:
    scenario: Scenario | None = field(metadata={"json": False})
    """None if no settings were found."""
    verdict: Verdict
    reason: str
    criterion: CriterionName
    miss_ratio: float
    wanted_margin: float
    tried: int
    margin: float | None = None
    """The least part of any deadline that is left, by the criterion."""
    changes: tuple[Change, ...] = ()
    confirmation: Confirmation | None = None
    reserved_before: float | None = None
    reserved_after: float | None = None
    """Cores that budgets set aside for the VMs with deadlines, where they have budgets."""
    binding: tuple[str, ...] = ()
    impossible: bool = False
    """`binding` holds whatever the settings, and not just for those tried."""
    notes: tuple[str, ...] = ()

    @property
    def settings(self) -> Settings:
        return {change.path: change.after for change in self.changes}

    def to_json(self) -> dict[str, object]:
        tuned = self.scenario and self.scenario.to_document()
        return {"found": tuned is not None, "set": self.settings, **plain(self), "scenario": tuned}


@dataclass(frozen=True)
class _Answer:
    settings: Settings
    criterion: Criterion
    tightest: Slack
    confirmation: Confirmation
    headroom: float


class _Tuner:
    def __init__(
        self,
        scenario: Scenario,
        supply: SupplyName,
        keep: set[str],
        seconds: float,
        progress: Callable[[float], None] | None,
    ) -> None:
        self.scenario, self.keep, self.seconds, self.progress = scenario, keep, seconds, progress
        self.provisional = _provisional(scenario)
        self.system = resolve(scenario.with_settings(self.provisional))
        self.needs, self.analyses = needs(self.system), Analyses(self.system, supply)
        self.tried, self.ran_out = 0, False
        self.binding: dict[CriterionName, tuple[str, ...]] = {}
        self._seconds_left = {"bound": seconds, "simulation": seconds}
        self._stop_at, self._seed = math.inf, scenario.seed
        self._last_failure = ""

    def _tick(self) -> None:
        self.tried += 1
        left = self._stop_at - time.process_time()
        if self.progress:
            self.progress(min(max(1 - left / self.seconds, 0), 1))
        if left < 0:
            self.ran_out = True
            raise OutOfTimeError

    def best(self, criterion: Criterion, margin: float, prefers_bounds: bool) -> _Answer | None:
        """With the whole margin if it can be had; else with as much as each task can get."""
        alone = self._without_contention(criterion)
        hopeless = criteria.failures(alone, {}, self.needs).values()
        self.binding[criterion.name] = tuple(
            f"even with a core for each vCPU, {text}" for text in dict.fromkeys(hopeless)
        )
        # Only a host that gives out whole cores has settings that can do better than that.
        can_gain = any(pool.scheduler.dedicated for pool in self.system.pools)
        if hopeless and not can_gain:
            return None

        def attempt(wanted: Margins) -> _Answer | None:
            rank = self.analyses.distance_from_bound if prefers_bounds else None
            return self._timed(
                SettingsSearch(self.system, criterion, wanted, self.keep, self._tick, rank)
            )

        whole = {slack.subject: margin for slack in alone}
        most = {s.subject: margin if s.margin >= margin else max(s.margin / 2, 0) for s in alone}
        found = attempt(whole) if can_gain and whole != most else None
        found = found or attempt(most)
        if found is None and any(most.values()) and (found := attempt({})):
            found = attempt({subject: part / 2 for subject, part in most.items()}) or found
        if found is None and not hopeless:
            self.binding[criterion.name] = self._contention()
        return found

    def _without_contention(self, criterion: Criterion) -> list[Slack]:
        """With a core for every vCPU, under the better of the guests' orders."""
        planners = [Planner(self.system, pool, self.needs, self.keep) for pool in self.system.pools]
        for choice in (-1, 0):
            settings = on_cores_of_their_own(self.system)
            for planner in planners:
                settings |= planner.guest_priorities()[choice].settings
            try:
                slacks = criterion.slacks(self.system.scenario.with_settings(settings), {}, ())
            except TooLongError:
                raise
            except InputError:  # the profile's hypervisor cannot give out whole cores
                slacks = criterion.slacks(self.system.scenario, {}, ())
                return [replace(slack, margin=1) for slack in slacks]
            if not criteria.failures(slacks, {}, self.needs):
                break
        return slacks

    def _timed(self, search: SettingsSearch) -> _Answer | None:
        name, started = search.criterion.name, time.process_time()
        self._stop_at = started + _SHARE_OF_TIME * max(self._seconds_left[name], self.seconds / 2)
        try:
            return self._confirmed(search)
        except OutOfTimeError:
            return None
        finally:
            self._seconds_left[name] -= time.process_time() - started
            self._last_failure = search.last_failure

    def _confirmed(self, search: SettingsSearch) -> _Answer | None:
        rejected: list[Candidate] = []
        while sizings := search.cheapest(rejected):
            failing: Failures = {}
            for headroom in _HEADROOM if any(sizing.budgets for sizing in sizings) else (0,):
                settings = dict(self.provisional)
                for sizing in sizings:
                    settings |= sizing.with_headroom(headroom).settings
                try:
                    answer = self._tested(search, settings, headroom)
                except InputError:
                    break
                if isinstance(answer, _Answer):
                    return answer
                failing = answer
                search.last_failure = next(iter(failing.values()))
            blamed = [sizing for sizing in sizings if failing.keys() & sizing.planner.needs]
            rejected += [sizing.candidate for sizing in blamed or sizings]
        return None

    def _tested(
        self, search: SettingsSearch, settings: Settings, headroom: float
    ) -> _Answer | Failures:
        criterion, wanted = search.criterion, search.wanted
        self._seed = (self._seed + 1) % 2**63
        fresh = self.scenario.with_settings(settings | {"seed": self._seed})
        if isinstance(criterion, BySimulation):
            slacks, may_miss = criterion.thorough_slacks(fresh, wanted), criterion.miss_ratio > 0
        else:
            slacks, may_miss = criterion.slacks(fresh, wanted, self.needs), False
        if failing := criteria.failures(slacks, wanted, self.needs):
            return failing
        proved = criterion.name == "bound" and criterion.cautious
        confirmation = criteria.confirm(fresh, self.system, proved)
        if confirmation.conclusion.verdict == "failed" and not may_miss:
            return dict.fromkeys(self.needs, confirmation.conclusion.reason)
        tightest = min(slacks, key=lambda slack: slack.margin)
        return _Answer(settings, criterion, tightest, confirmation, headroom)

    def _contention(self) -> tuple[str, ...]:
        if self.ran_out:
            return ("the time ran out; the deadlines can be met with a core for each vCPU",)
        load = sum(need.load for need in self.needs.values())
        if self.system.neighbours.act:
            timed = [name for name, task in self.system.tasks.items() if task.deadline]
            return (
                f"sharing the cores or the cache binds; {self.system.neighbours.advice(timed)}",
                f"for example, {self._last_failure}",
            )
        return (
            f"sharing the cores binds: the tasks with deadlines need {load:.3g} of "
            f"{self.scenario.platform.cores} on average, and pass with a core for each vCPU; "
            "add a core, or compare other schedulers with `hyperlag sweep`",
            f"for example, {self._last_failure}",
        )

    def conclusion(self, answer: _Answer, miss_ratio: float) -> Conclusion:
        if answer.criterion.name == "bound":
            analysis = self.analyses.of(self.scenario.with_settings(answer.settings))
            return Conclusion(analysis.verdict, analysis.reason)
        if not miss_ratio:
            return answer.confirmation.conclusion
        gaps = list(self.system.unknowns)
        if not answer.criterion.cautious:
            gaps += self.system.neighbours.assumptions
        for cost in stress.costs_of(self.system):
            if stress.is_uncertain(cost) and not answer.criterion.cautious:
                gaps.append("it fails with assumed costs at the top of their ranges; measure them")
            if cost.is_open_ended and cost.samples and cost.samples * miss_ratio < 3:
                gaps.append(f"{cost.samples:,} samples of a cost cannot show so low a ratio")
        shown = f"the miss ratio is at most {miss_ratio:g} in each phasing tried, at 95% confidence"
        return worst([Conclusion("met", shown), *(Conclusion("inconclusive", gap) for gap in gaps)])

    def notes(self, answer: _Answer | None, margin: float) -> Iterator[str]:
        system = self.system
        if made_up := [name for name in system.tasks if name.endswith(".placeholder")]:
            yield (
                f"the work of {', '.join(made_up[:10])} was made up by `hyperlag convert`; put the "
                "real tasks in its place before you apply any of this"
            )
        for scheduler in (system.pool_of(vm).scheduler for vm in self.needs):
            if not scheduler.has_candidates():
                missing = scheduler.not_provided("a list of settings to try")
                yield f"{missing}, so only pinning and the guests' priorities were searched"
        if self.ran_out:
            yield "a search was cut short; raise --time-limit to go on"
        if answer is None:
            return
        if answer.criterion.name == "simulation" and self.binding.get("bound"):
            yield f"no settings were found by bound ({self.binding['bound'][-1]})"
        if answer.headroom:
            yield f"budgets were raised by {answer.headroom:.0%} to pass in further phasings"
        if answer.tightest.margin + 1e-12 < margin:
            yield (
                f"no settings were found that leave {margin * 100:g}% of every deadline: "
                f"{answer.tightest.evidence}"
            )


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
            settings[f"vms.{name}.period"] = write_duration(max(filter(None, (vm.budget, 10**7))))
    return settings


def _value_at(document: Any, path: str) -> object:
    for part in path.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document


def changes_between(before: Scenario, after: Scenario, paths: Settings) -> tuple[Change, ...]:
    """Without those that only restate a value or its default."""
    stated, tuned = before.to_document(), after.to_document()
    effective = before.model_dump(mode="json")
    changes = []
    for path in sorted(paths, key=lambda path: path.rpartition(".")[0]):
        old, new = _value_at(stated, path), _value_at(tuned, path)
        if new != old and (new is None or new != _value_at(effective, path)):
            changes.append(Change(path, _value_at(effective, path), new))
    return tuple(changes)


def _criteria(tuner: _Tuner, by: CriterionName | None, miss_ratio: float) -> Iterator[Criterion]:
    """The most trustworthy first. Only the cautious ones can end in a verdict of met."""
    costs = list(stress.costs_of(tuner.system))
    can_rise = any(stress.is_uncertain(cost) or stress.varies(cost) for cost in costs)
    can_rise |= tuner.system.neighbours.act
    for cautious in (True, False) if can_rise else (True,):
        if by != "simulation":
            yield ByBound(tuner.analyses, cautious)
        if by != "bound":
            yield BySimulation(tuner.system, miss_ratio, cautious)


def tune(
    scenario: Scenario,
    *,
    by: CriterionName | None = None,
    miss_ratio: float | None = None,
    margin: float | None = None,
    supply: SupplyName = "scheduler",
    keep: Iterable[str] = (),
    seconds: float = 10,
    progress: Callable[[float], None] | None = None,
) -> Tuning:
    """By default by bound, and by simulation where no settings have one.

    `margin` is the part of each deadline to leave unused: 0.1, unless misses are allowed.
    """
    if by == "bound" and miss_ratio is not None:
        raise InputError("--miss-ratio is found by simulation; remove it, or remove --by bound")
    prefers_bounds, by = by is None, by if miss_ratio is None else "simulation"
    allowed = 0.0 if miss_ratio is None else miss_ratio
    if not 0 <= allowed < 1 or not seconds > 0:
        raise InputError("--miss-ratio runs from 0 to 1, and --time-limit is above 0; give numbers")
    if margin is None:
        margin = 0.0 if allowed else MARGIN
    if not 0 <= margin < 1 or (margin and allowed):
        raise InputError("--margin runs from 0 to below 100%, and only where no miss is allowed")
    kept = set(keep)

    def search(tuner: _Tuner, fixed: Settings) -> Tuning:
        found = _search(tuner, by, allowed, margin, prefers_bounds)
        if found.scenario is None:
            return found
        return replace(
            found, changes=changes_between(scenario, found.scenario, fixed | found.settings)
        )

    plain = _Tuner(scenario, supply, kept, seconds, progress)
    if not plain.needs:
        raise InputError(f'{scenario.where}: no task has a deadline; give one a "period"')
    best = search(plain, {})
    # Colours take cache from every other VM, so they come in only where all else falls short.
    for colouring in () if "colouring" in kept else colourings(plain.system, plain.needs):
        if best.impossible or _merit(best) == (True, True, _MARGIN_STEPS):
            break
        tuner = _Tuner(scenario.with_settings(colouring), supply, kept, seconds, progress)
        found = search(tuner, colouring)
        best = replace(max(best, found, key=_merit), tried=best.tried + found.tried)
    return best


def _merit(tuning: Tuning) -> tuple[bool, bool, int]:
    steps = _MARGIN_STEPS
    if tuning.margin is not None and tuning.wanted_margin:
        steps = min(steps, math.floor(steps * tuning.margin / tuning.wanted_margin + 1e-9))
    return tuning.verdict == "met", tuning.scenario is not None, steps


def _search(
    tuner: _Tuner, by: CriterionName | None, allowed: float, margin: float, prefers_bounds: bool
) -> Tuning:
    scenario = tuner.scenario
    if binding := tuple(criteria.impossibilities(tuner.system, tuner.needs, allowed)):
        asked = (by or "bound", allowed, margin)
        return Tuning(None, "failed", binding[0], *asked, 0, binding=binding, impossible=True)
    for criterion in _criteria(tuner, by, allowed):
        if answer := tuner.best(criterion, margin, prefers_bounds and criterion.name != "bound"):
            break
    common = (criterion.name, allowed, margin, tuner.tried)
    notes = tuple(dict.fromkeys(tuner.notes(answer, margin)))
    if answer is None:
        # A bound beyond the deadline shows nothing, and nor does a search that was cut short.
        shown = criterion.name == "simulation" and not tuner.ran_out
        verdict: Verdict = "failed" if shown else "inconclusive"
        reason, binding = "no settings that were tried pass", tuner.binding[criterion.name]
        return Tuning(None, verdict, reason, *common, binding=binding, notes=notes)
    tuned, conclusion = scenario.with_settings(answer.settings), tuner.conclusion(answer, allowed)
    return Tuning(
        tuned,
        conclusion.verdict,
        conclusion.reason,
        *common,
        margin=None
        if allowed or answer.tightest.subject.tolerates_misses
        else answer.tightest.margin,
        changes=changes_between(scenario, tuned, answer.settings),
        confirmation=answer.confirmation,
        reserved_before=None if tuner.provisional else reserved(tuner.system, tuner.needs),
        reserved_after=reserved(resolve(tuned), tuner.needs),
        notes=notes,
    )
