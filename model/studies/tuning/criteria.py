"""Whether a scenario meets its deadlines: by bound, by short simulations, or by long fresh ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal, Protocol

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.results import WAITING, Result
from hyperlag.model.simulation.run import simulate
from hyperlag.model.studies.metrics import Figure, simulated_figures, summarise
from hyperlag.model.studies.tuning.needs import has_budget

Supply = Literal["scheduler", "periodic"]
Failures = dict[str, str]
"""For each VM that fails, one of the reasons."""

SEARCH_RUNS, SEARCH_EVENTS = 4, 2_000
CONFIRM_RUNS, CONFIRM_EVENTS = 5, 15_000
MOST_EVENTS = 10**8
_HOST_EVENT_GAP = 10**7


class Judge(Protocol):
    def __call__(self, scenario: Scenario, vms: set[str]) -> Failures:
        """Those of `vms` that fail. It may stop at the first."""


def _vms_of(scenario: Scenario, kind: str, name: str) -> set[str]:
    tasks = scenario.chains[name].tasks if kind == "chain" else (name,)
    return {task.partition(".")[0] for task in tasks}


@dataclass(frozen=True)
class ByBound:
    system: System
    supply: Supply

    def __call__(self, scenario: Scenario, vms: set[str]) -> Failures:
        analysis = analyze(scenario, self.system.costs.profile, supply=self.supply, estimates=False)
        failures: Failures = {}
        for kind, table in (("task", analysis.tasks), ("chain", analysis.chains)):
            for name, entry in table.items():
                if entry.deadline_ns is None or entry.schedulable:
                    continue
                reason = f"{name} has no guarantee: {entry.reason}"
                if entry.bound_ns is not None and entry.bound_ns > entry.deadline_ns:
                    bound, deadline = map(format_duration, (entry.bound_ns, entry.deadline_ns))
                    reason = f"the bound of {name} is {bound}, past its deadline of {deadline}"
                failures = dict.fromkeys(_vms_of(scenario, kind, name) & vms, reason) | failures
        for name in vms - failures.keys() if self.supply == "periodic" else ():
            if has_budget(self.system, name) and not analysis.vms[name].admitted:
                failures[name] = f"the budget of {name} is not guaranteed"
        return failures


class BySimulation:
    """Real timers keep no fixed phase to the host's, so all runs but the first draw each offset
    that the scenario leaves open."""

    def __init__(self, system: System, miss_ratio: float) -> None:
        self.system, self.miss_ratio = system, miss_ratio
        self._next_seed = system.scenario.seed + SEARCH_RUNS
        self._search_duration = self._duration(SEARCH_EVENTS, SEARCH_RUNS, misses=4)
        self._confirm_duration = self._duration(CONFIRM_EVENTS, CONFIRM_RUNS, misses=20)

    def _duration(self, events: int, runs: int, misses: int) -> int:
        """Long enough for so many events, and for so many misses at the target ratio."""
        system = self.system
        periods = [task.period for task in system.tasks.values() if task.period]
        periods += [line.period for line in system.lines.values() if line.period]
        periods += [vm.tick for vm in system.vms.values() if vm.tick]
        periods += [_HOST_EVENT_GAP] * len(system.vms)
        rate = sum(1 / period for period in periods)
        slowest = max((t.period or 0 for t in system.tasks.values() if t.deadline), default=0)
        shortest = max(pool.scheduler.shortest_run for pool in system.pools)
        wanted = max(events / rate, 4 * slowest, shortest)
        duration = min(wanted, system.scenario.duration)
        if self.miss_ratio:
            duration = max(duration, slowest * misses / self.miss_ratio / runs)
            if duration * rate * runs > MOST_EVENTS:
                raise InputError(
                    f"--miss-ratio {self.miss_ratio:g}: takes over {MOST_EVENTS} simulated jobs to "
                    "show; choose a larger one, or tune by bound"
                )
        return math.ceil(duration)

    def _offsets(self, seed: int) -> Iterator[tuple[str, str]]:
        random = Random(seed)
        timers = [t for t in self.system.tasks.values() if t.release == "timer"]
        sources = [
            (f"vms.{task.name.replace('.', '.tasks.')}", task.given.model_fields_set, task.period)
            for task in timers
        ]
        for name, line in self.system.lines.items():
            table = "cameras" if name in self.system.scenario.cameras else "interrupts"
            sources.append((f"{table}.{name}", line.given.model_fields_set, line.period))
        for key, stated, period in sources:
            if period and "offset" not in stated:
                yield f"{key}.offset", write_duration(random.randrange(period))

    def _run(self, scenario: Scenario, seed: int, duration: int, shifted: bool) -> Result:
        settings: dict[str, object] = {"seed": seed % 2**63, "duration": write_duration(duration)}
        settings |= dict(self._offsets(seed)) if shifted else {}
        return simulate(scenario.with_settings(settings), profile=self.system.costs.profile)

    def _failures(self, scenario: Scenario, figures: list[Figure], upper: bool) -> Failures:
        failures: Failures = {}
        for figure in (figure for figure in figures if figure.metric == "miss_ratio"):
            ratio = figure.high if upper and figure.high is not None else figure.value
            if (ratio or 0) > self.miss_ratio:
                reason = f"{figure.name} has a simulated miss ratio of {figure}"
                failures |= dict.fromkeys(_vms_of(scenario, figure.kind, figure.name), reason)
        return failures

    def __call__(self, scenario: Scenario, vms: set[str]) -> Failures:
        for run in range(SEARCH_RUNS):
            outcome = self._run(scenario, scenario.seed + run, self._search_duration, run > 0)
            failures = self._failures(scenario, list(simulated_figures(outcome)), upper=False)
            if own := {vm: failures[vm] + _cause(outcome, vm) for vm in vms if vm in failures}:
                return own
        return {}

    def confirm(self, scenario: Scenario) -> "Confirmation":
        """With seeds that nothing has used. A stated miss ratio must hold at 95% confidence."""
        seeds = list(range(self._next_seed, self._next_seed + CONFIRM_RUNS))
        self._next_seed += CONFIRM_RUNS
        duration = self._confirm_duration
        results = [self._run(scenario, seed, duration, seed != seeds[0]) for seed in seeds]
        figures = summarise(figure for result in results for figure in simulated_figures(result))
        failures = self._failures(scenario, figures, upper=self.miss_ratio > 0)
        return Confirmation(seeds, duration, failures, figures)


def _cause(result: Result, vm: str) -> str:
    tasks = [task for name, task in result.tasks.items() if name.startswith(f"{vm}.")]
    job = max(tasks, key=lambda task: task.miss_ratio).worst_job
    if job is None:
        return ""
    cause = max(job.breakdown_ns, key=job.breakdown_ns.__getitem__)
    return f"; the largest part of the worst job is {WAITING[cause]}"


@dataclass(frozen=True)
class Confirmation:
    seeds: list[int]
    duration_ns: int
    """Of each run."""
    failures: Failures
    figures: list[Figure]
