"""The search by one criterion, with its answer confirmed in phasings that it has not seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import get_args

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.base.verdicts import Conclusion, worst
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.schedulers.base import Candidate
from hyperlag.model.simulation import stress
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.candidates import (
    Planner,
    needs,
    on_cores_of_their_own,
    pinned,
    reserved,
)
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit, OutOfTimeError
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
from hyperlag.model.studies.tuning.pools import Goal, Parts, SettingsSearch

_HEADROOM = (0, 0.03, 0.1, 0.25, 0.6)
_SHARE_OF_TIME = 0.6
"""Of the time that remains. The rest is for the searches with smaller margins."""


@dataclass(frozen=True)
class Answer:
    settings: Settings
    criterion: Criterion
    tightest: Slack
    confirmation: Confirmation | None
    """None in a search for capacity, which `check` confirms."""
    headroom: float
    has_budgets: bool


class Tuner:
    def __init__(
        self,
        scenario: Scenario,
        supply: SupplyName,
        keep: set[str],
        seconds: float,
        progress: Callable[[float], None] | None,
        goal: Goal = "cheapest",
        workers: Workers = HERE,
        within: CpuLimit | None = None,
    ) -> None:
        self.goal, self.workers, self.within = goal, workers, within
        self.scenario, self.keep, self.seconds, self.progress = scenario, keep, seconds, progress
        self.provisional = provisional_budgets(scenario)
        self.system = resolve(scenario.with_settings(self.provisional))
        self.needs, self.analyses = needs(self.system), Analyses(self.system, supply)
        self.tried, self.ran_out = 0, False
        self.binding: dict[CriterionName, tuple[str, ...]] = {}
        self._seconds_left = {"bound": seconds, "simulation": seconds}
        self._seed = scenario.seed
        self.last_failure = ""

    def _on_test(self, seconds_left: float) -> None:
        self.tried += 1
        self.ran_out |= seconds_left < 0
        if self.progress:
            self.progress(min(max(1 - seconds_left / self.seconds, 0), 1))

    def criteria(self, by: CriterionName | None, miss_ratio: float) -> Iterator[Criterion]:
        """The most trustworthy first. Only the cautious ones can end in a verdict of met."""
        costs = list(stress.costs_of(self.system))
        can_rise = any(stress.is_uncertain(cost) or stress.varies(cost) for cost in costs)
        can_rise |= self.system.neighbours.act
        for cautious in (True, False) if can_rise else (True,):
            for name in [by] if by else get_args(CriterionName):
                yield self.criterion(name, cautious, miss_ratio)

    def criterion(self, name: CriterionName, cautious: bool, miss_ratio: float = 0) -> Criterion:
        if name == "bound":
            return ByBound(self.analyses, cautious)
        return BySimulation(self.system, miss_ratio, cautious, self.workers)

    def best(self, criterion: Criterion, margin: float, prefers_bounds: bool) -> Answer | None:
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

        def attempt(wanted: Margins) -> Answer | None:
            return self.search(criterion, wanted, prefers_bounds)

        whole = {slack.subject: margin for slack in alone}
        reach = self._with_whole_budgets(criterion) or alone
        most = {s.subject: margin if s.margin >= margin else max(s.margin / 2, 0) for s in reach}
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

    def _with_whole_budgets(self, criterion: Criterion) -> list[Slack] | None:
        """With a core for every vCPU, but under the host's own servers, whose overheads can put a
        margin out of reach. None where that shows nothing."""
        system, pool = self.system, self.system.pools[0]
        servers = pool.scheduler.needs_budget and not pool.scheduler.has_slots
        if not servers or criterion.name != "bound" or system.scenario.pools:
            return None
        planner = Planner(system, pool, self.needs, self.keep)
        settings = on_cores_of_their_own(system) | planner.guest_priorities()[-1].settings
        del settings["hypervisor.scheduler"]
        settings |= pool.scheduler.independent_cores(planner).settings
        stated = (pool.scheduler.period_of(vm) or 0 for vm in system.vms.values())
        period = write_duration(max(*stated, min(need.deadline for need in self.needs.values())))
        cores = count()
        for name, vm in system.vms.items():
            settings |= pinned(name, list(islice(cores, vm.vcpus)))
            settings |= {f"vms.{name}.budget": period, f"vms.{name}.period": period}
        try:
            slacks = criterion.slacks(system.scenario.with_settings(settings), {}, ())
        except InputError:
            return None
        return None if criteria.failures(slacks, {}, self.needs) else slacks

    def search(
        self,
        criterion: Criterion,
        wanted: Margins,
        prefers_bounds: bool,
        parts: Parts | None = None,
    ) -> Answer | None:
        parts = {} if parts is None else parts
        rank = self.analyses.distance_from_bound if prefers_bounds else None
        seconds = _SHARE_OF_TIME * max(self._seconds_left[criterion.name], self.seconds / 2)
        limit = CpuLimit(seconds, self._on_test, self.within)
        search = SettingsSearch(
            self.system, criterion, wanted, self.keep, limit, rank, self.goal, self.workers, parts
        )
        try:
            return self._confirmed(search)
        except OutOfTimeError:
            return None
        finally:
            self._seconds_left[criterion.name] -= limit.used
            self.last_failure = search.last_failure
            self.ran_out |= search.ran_out

    def _confirmed(self, search: SettingsSearch) -> Answer | None:
        rejected: list[Candidate] = []
        while sizings := search.cheapest(rejected):
            failing: Failures = {}
            has_budgets = any(sizing.budgets for sizing in sizings)
            for headroom in _HEADROOM if has_budgets else (0,):
                settings = dict(self.provisional)
                for sizing in sizings:
                    settings |= sizing.with_headroom(headroom).settings
                try:
                    answer = self._tested(search, settings, headroom, has_budgets)
                except InputError:
                    break
                if isinstance(answer, Answer):
                    return answer
                failing = answer
                search.last_failure = next(iter(failing.values()))
            blamed = [sizing for sizing in sizings if failing.keys() & sizing.planner.needs]
            rejected += [sizing.candidate for sizing in blamed or sizings]
        return None

    def _tested(
        self, search: SettingsSearch, settings: Settings, headroom: float, has_budgets: bool
    ) -> Answer | Failures:
        criterion, wanted = search.criterion, search.wanted
        self._seed = (self._seed + 1) % 2**63
        fresh = self.scenario.with_settings(settings | {"seed": self._seed})
        if isinstance(criterion, BySimulation) and self.goal != "fitting":
            slacks, may_miss = criterion.thorough_slacks(fresh, wanted), criterion.miss_ratio > 0
        else:
            slacks, may_miss = criterion.slacks(fresh, wanted, self.needs), False
        if failing := criteria.failures(slacks, wanted, self.needs):
            return failing
        proved, confirmation = criterion.name == "bound" and criterion.cautious, None
        if self.goal == "cheapest":
            confirmation = criteria.confirm(fresh, self.system, proved)
            if confirmation.conclusion.verdict == "failed" and not may_miss:
                return dict.fromkeys(self.needs, confirmation.conclusion.reason)
        tightest = min(slacks, key=lambda slack: slack.margin)
        return Answer(settings, criterion, tightest, confirmation, headroom, has_budgets)

    def _contention(self) -> tuple[str, ...]:
        if self.ran_out:
            return ("the time ran out; the deadlines can be met with a core for each vCPU",)
        load = sum(need.load for need in self.needs.values())
        if self.system.neighbours.act:
            timed = [name for name, task in self.system.tasks.items() if task.deadline]
            return (
                f"sharing the cores or the cache binds; {self.system.neighbours.advice(timed)}",
                f"for example, {self.last_failure}",
            )
        return (
            f"sharing the cores binds: the tasks with deadlines need {load:.3g} of "
            f"{self.scenario.platform.cores} on average, and pass with a core for each vCPU; "
            "add a core, or compare other schedulers with `hyperlag sweep`",
            f"for example, {self.last_failure}",
        )

    def conclusion(self, answer: Answer, miss_ratio: float) -> Conclusion:
        if answer.criterion.name == "bound":
            analysis = self.analyses.of(self.scenario.with_settings(answer.settings))
            return Conclusion(analysis.verdict, analysis.reason)
        if answer.confirmation and not miss_ratio:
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

    def _widest_margin(self, settings: Settings) -> Iterator[str]:
        """Of the task that it takes the largest share from."""
        scenario, supply = self.scenario.with_settings(settings), self.analyses.supply
        tasks = analyze(scenario, supply=supply, sensitivity=True, estimates=False).tasks
        shares = [
            (task.widest_margin.bound_without_ns / task.bound_with_margins_ns, name)
            for name, task in tasks.items()
            if task.widest_margin and task.bound_with_margins_ns
        ]
        if shares:
            name = min(shares)[1]
            yield f"{name}: {tasks[name].widest_margin}"

    def notes(self, answer: Answer | None, margin: float) -> Iterator[str]:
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
        if answer.criterion.name == "bound" and len(system.vms) > len(self.needs):
            taken = reserved(resolve(self.scenario.with_settings(answer.settings)), self.needs)
            cores, load = self.scenario.platform.cores, sum(n.load for n in self.needs.values())
            if taken and cores - taken < (cores - load) / 4:
                yield (
                    f"a bound takes {taken:.2g} cores for {load:.2g} of work; --by simulation "
                    "guarantees nothing, but may leave far more to the other VMs"
                )
        if answer.criterion.name == "bound" and answer.has_budgets:
            yield from self._widest_margin(answer.settings)
        if answer.headroom:
            yield f"budgets were raised by {answer.headroom:.0%} to pass in further phasings"
        if answer.tightest.margin + 1e-12 < margin:
            yield (
                f"no settings were found that leave {margin * 100:g}% of every deadline: "
                f"{answer.tightest.evidence}"
            )


def provisional_budgets(scenario: Scenario) -> Settings:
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
