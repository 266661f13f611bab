"""What a verdict rests on, for any page: measurements, assumptions, validation and settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import tomli_w

from hyperlag.model.base.description import Conditions, Origin
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.export import Export, export
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS, Profile, bundled_profiles
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.results import AssumedCost, Result
from hyperlag.validation.cases import load_criteria
from hyperlag.validation.run import trust_in
from hyperlag.validation.verdicts import Trust

_TASK_KEYS = ("class", "priority", "vcpus", "offset", "budget")
_CURVES = {"work": "Work", "path": "Interrupts", "direct": "Directly delivered interrupts"}


@dataclass(frozen=True)
class MeasuredCost:
    title: str
    cost: ResolvedCost


@dataclass(frozen=True)
class SuiteTrust:
    platform: str
    rows: list[Trust]
    not_validated: Sequence[str]


@dataclass(frozen=True)
class Measurements:
    """A profile as some designs use it."""

    reference: str
    profile: Profile
    conditions: Conditions
    users: list[str]
    """The variants or points that use it."""
    costs: list[MeasuredCost]
    sources: Counter[tuple[Origin, str]]
    """The number of series, by origin and credit."""
    suites: list[SuiteTrust]
    sampled_work: dict[str, ResolvedCost]
    """By task, the costs that the scenario gives as samples."""

    @property
    def pressure(self) -> dict[str, object]:
        curves = {title: getattr(self.profile.interference, key) for key, title in _CURVES.items()}
        return {title: c for title, c in curves.items() if c and c.basis != "assumed"}

    @property
    def fewest_samples(self) -> int | None:
        return min(filter(None, (each.cost.samples for each in self.costs)), default=None)

    @property
    def ratings(self) -> Counter[str]:
        return Counter(row.rating for suite in self.suites for row in suite.rows)


def _measured_costs(system: System) -> Iterator[MeasuredCost]:
    costs = {n: system.costs[n] for n in system.costs.profile.costs if not n.startswith("frame_")}
    # A frame's costs depend on its camera, so they are taken from where they are paid.
    paid = [cost for task in system.tasks.values() for cost in task.work]
    paid += filter(None, (line.capture for line in system.lines.values()))
    costs |= {cost.name: cost for cost in paid if cost.name.startswith("frame_")}
    yield from (
        MeasuredCost(COSTS[n], cost) for n, cost in costs.items() if cost.basis != "assumed"
    )
    for stall in system.costs.stalls:
        if stall.length.basis != "assumed":
            yield MeasuredCost(
                f"a core stalling, {1e9 / stall.every:.3g} times a second", stall.length
            )


def _sampled_work(system: System) -> dict[str, ResolvedCost]:
    return {name: c for name, task in system.tasks.items() for c in task.work[:1] if c.samples}


@cache
def _suites(reference: str) -> list[SuiteTrust]:
    """By the scenario's reference, as a user's own file can bear a bundled profile's name."""
    by_suite: dict[str, list[Trust]] = {}
    for row in trust_in(reference) if reference in bundled_profiles() else ():
        by_suite.setdefault(row.suite, []).append(row)
    return [
        SuiteTrust(rows[0].platform, rows, load_criteria(name).not_validated)
        for name, rows in by_suite.items()
    ]


def measurements(systems: Iterable[tuple[str, System]]) -> list[Measurements]:
    """Once for all the named systems that use a profile in the same way."""
    found: dict[str, Measurements] = {}
    for name, system in systems:
        reference, profile = system.scenario.platform.profile, system.costs.profile
        if (key := system.scenario.platform.model_dump_json(exclude={"cores"})) not in found:
            sources = Counter((source.origin, source.credit) for source in profile.fitted_on)
            costs, suites = list(_measured_costs(system)), _suites(reference)
            found[key] = Measurements(
                reference,
                profile,
                system.costs.conditions,
                [],
                costs,
                sources,
                suites,
                _sampled_work(system),
            )
        found[key].users.append(name)
    return list(found.values())


def assumed_costs(system: System, result: Result, names: Iterable[str] = ()) -> list[AssumedCost]:
    """Those that a simulation used, and those among `names`, which a bound did."""
    found = {cost.name: cost for cost in result.assumed_costs}
    for cost in (system.costs[name] for name in names if name in COSTS):
        found.setdefault(
            cost.name, AssumedCost(cost.name, cost.expectation, cost.range, cost.reason)
        )
    return [cost for cost in found.values() if cost.reason]


def urgency(found: Assessment) -> tuple[bool, bool, float]:
    """Sorts the worst verdict first, and then the least margin."""
    return found.verdict != "failed", found.verdict == "met", found.margin or 0


def deployment(system: System) -> Export:
    """The lines for the real system; where no tool takes them, the settings that were judged."""
    try:
        return export(system.scenario)
    except InputError as error:
        why = str(error).removeprefix(f"{system.scenario.where}: ").partition(";")[0]
    document = system.scenario.to_document()
    kept = {key: table for key, table in document.items() if key in ("hypervisor", "pools", "vms")}
    for vm in kept["vms"].values():
        tasks = vm.pop("tasks", {}).items()
        chosen = {
            name: {key: task[key] for key in _TASK_KEYS if key in task} for name, task in tasks
        }
        vm |= (
            {"tasks": {name: keys for name, keys in chosen.items() if keys}}
            if any(chosen.values())
            else {}
        )
    lines = [f"# There are no commands, so these are the scenario's own settings ({why})."]
    return Export("toml", lines + tomli_w.dumps(kept).splitlines(), [], [])
