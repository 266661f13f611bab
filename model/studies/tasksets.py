"""Random task sets, and the share of them that each host scheduler can run."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import write_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.measurements.intervals import wilson_interval
from hyperlag.model.platform.profile import IDEAL, Profile
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.schema import Hypervisor, Scenario
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.schedulers.table import tables_for
from hyperlag.model.studies.trials import Method, Trial, run_all

_MICROSECOND = 1000
_SIMULATED_PERIODS = 20


@dataclass(frozen=True)
class TaskSetParameters:
    vms: int = 2
    tasks: int = 4
    """In each VM."""
    periods: tuple[int, int] = (10**7, 10**8)
    server_period: int = 2 * 10**6
    guest: str = "fp"


@dataclass(frozen=True)
class RandomTask:
    utilisation: float
    period: int


def random_tasks(recipe: TaskSetParameters, load: float, seed: Sequence[int]) -> list[RandomTask]:
    """Utilisations uniform among all that add up to `load`, as from Bini and Buttazzo's UUniFast;
    periods log-uniform. One seed gives the same set at every load, scaled."""
    random, count = np.random.default_rng(seed), recipe.vms * recipe.tasks
    shares = random.dirichlet(np.ones(count))
    shortest, longest = map(math.log, recipe.periods)
    periods = np.exp(random.uniform(shortest, longest, count))
    whole = np.maximum(np.round(periods / _MICROSECOND), 1).astype(int) * _MICROSECOND
    return [
        RandomTask(load * float(share), int(period))
        for share, period in zip(shares, whole, strict=True)
    ]


def _host_settings(
    scheduler: Scheduler, share: float, shortest: int, recipe: TaskSetParameters
) -> dict[str, Any]:
    """Servers, slots and weights divide the core in proportion to the VMs' utilisations."""
    if "priority" in scheduler.vm_keys and not scheduler.needs_budget:
        return {"priority": -(shortest // _MICROSECOND)}
    if "weight" in scheduler.vm_keys:
        return {"weight": max(round(1024 * share), 1)}
    least = 10 * _MICROSECOND
    usable = recipe.server_period * scheduler.admitted_share() - least * recipe.vms
    budget = write_duration(least + math.floor(usable * share / _MICROSECOND) * _MICROSECOND)
    server = {"budget": budget, "period": write_duration(recipe.server_period), "extratime": False}
    return {key: value for key, value in server.items() if key in scheduler.vm_keys}


def scenario_for(
    tasks: Sequence[RandomTask], scheduler: str, recipe: TaskSetParameters
) -> Scenario:
    """On one core. Under `null` all tasks share one VM, which shows what partitioning costs.

    `deadline` is the linux scheduler, with every vCPU in that class.
    """
    host, guest = tables_for(scheduler)
    described = Hypervisor.from_document(host, "--scheduler").described("--scheduler")
    described = described.for_class(Vm.from_document(guest).scheduling_class)
    size = len(tasks) if described.dedicated else recipe.tasks
    total = sum(task.utilisation for task in tasks)
    vms = {}
    for start in range(0, len(tasks), size):
        own = tasks[start : start + size]
        share, shortest = sum(t.utilisation for t in own) / total, min(t.period for t in own)
        tables = {
            f"t{number}": {
                "period": f"{task.period}ns",
                "cost": f"{max(math.floor(task.utilisation * task.period), 1)}ns",
            }
            for number, task in enumerate(own)
        }
        vm = {"scheduler": recipe.guest, "tasks": tables}
        vms[f"vm{start // size}"] = vm | guest | _host_settings(described, share, shortest, recipe)
    document = {
        "duration": write_duration(
            min(_SIMULATED_PERIODS * recipe.periods[1], limits.LONGEST_TIME)
        ),
        "hypervisor": host,
        "vms": vms,
    }
    return Scenario.from_document(document, f"a task set under {scheduler}")


@dataclass(frozen=True)
class Acceptance:
    scheduler: str
    profile: str
    load: float
    sets: int
    accepted: int
    ratio: float
    low: float
    high: float
    """With `low`, Wilson's 95% interval."""
    failed: int
    inconclusive: int
    """With `failed`, the sets that are not accepted."""
    verdict: Verdict
    reason: str
    """Of the worst set."""


@dataclass(frozen=True, repr=False)
class AcceptanceStudy(Tabular):
    verdict: Verdict
    reason: str
    """Of the worst set."""
    criterion: str
    """What judged each set: "bound" or "simulation"."""
    cells: tuple[Acceptance, ...]

    def _tables(self) -> dict[str, Records]:
        return {"cells": self.cells}

    def _summary(self) -> Summary:
        keys = ("scheduler", "profile", "load", "sets", "ratio")
        rows = [{key: getattr(cell, key) for key in keys} for cell in self.cells]
        return Summary(f"the share of random task sets that are met by {self.criterion}", rows)


def _cell(scheduler: str, profile: Profile, load: float, found: list[Conclusion]) -> Acceptance:
    counts, sets = Counter(each.verdict for each in found), len(found)
    ratio, conclusion = counts["met"] / sets, worst(found)
    low, high = wilson_interval(ratio, sets)
    figures = (sets, counts["met"], ratio, low, high, counts["failed"], counts["inconclusive"])
    return Acceptance(
        scheduler, profile.name, load, *figures, conclusion.verdict, conclusion.reason
    )


def acceptance(
    recipe: TaskSetParameters,
    schedulers: Sequence[str],
    loads: Sequence[float],
    *,
    profiles: Sequence[Profile] = (IDEAL,),
    sets: int = 100,
    seed: int = 1,
    method: Method = "analysis",
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> AcceptanceStudy:
    """Every scheduler and profile meets the same task sets."""
    cells = list(product(schedulers, profiles, loads))
    if len(cells) * sets > 10 * limits.SWEEP_POINTS or recipe.vms * recipe.tasks > limits.TASKS:
        raise InputError("--sets: the study is over the limit of runs or tasks; make it smaller")
    if recipe.server_period < 20 * _MICROSECOND * recipe.vms:
        raise InputError("--server-period: leaves under 20us for each VM; lengthen it")

    def trials() -> Iterator[Trial]:
        for (scheduler, profile, load), number in product(cells, range(sets)):
            tasks = random_tasks(recipe, load, (seed, number))
            yield Trial(scenario_for(tasks, scheduler, recipe), profile, method)

    found = {
        number: outcome.conclusion
        for number, outcome in run_all(trials(), len(cells) * sets, workers, progress)
    }
    ratios = tuple(
        _cell(*cell, [found[index * sets + number] for number in range(sets)])
        for index, cell in enumerate(cells)
    )
    whole = worst(Conclusion(cell.verdict, cell.reason) for cell in ratios)
    criterion = "bound" if method == "analysis" else "simulation"
    return AcceptanceStudy(whole.verdict, whole.reason, criterion, ratios)
