"""Which cost moves a task's tail most, and so is the one to measure better.

Each cost in turn is set to the two ends of what it might be, with the same seeds at both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hyperlag.model.base.distributions import Distribution, constant
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.costs import ResolvedCost, blend
from hyperlag.model.platform.profile import COSTS, Cost, Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.studies.metrics import mean_interval, write_value
from hyperlag.model.studies.trials import Outcome, Trial, run_all

Variant = tuple[Scenario, Profile]


@dataclass(frozen=True)
class CostEffect:
    cost: str
    basis: str
    varied: str
    """The two ends, in words."""
    at_low: float
    at_high: float
    swing: float
    swing_low: float
    swing_high: float
    """With `swing_low`, a 95% interval from the differences within each seed."""
    verdict: Verdict
    """The worse of the two ends."""

    @property
    def is_clear(self) -> bool:
        return self.swing_low > 0 or self.swing_high < 0


@dataclass(frozen=True, repr=False)
class SensitivityStudy(Tabular):
    task: str
    metric: str
    nominal: float
    replications: int
    effects: tuple[CostEffect, ...]
    """The largest swing first."""
    verdict: Verdict
    reason: str
    """Of the scenario as it is."""
    label: str = "simulated"

    def _tables(self) -> dict[str, Records]:
        return {"effects": self.effects}

    def _summary(self) -> Summary:
        rows = [
            {
                "cost": each.cost,
                "varied": each.varied,
                "at_low": write_value(each.at_low, self.metric),
                "at_high": write_value(each.at_high, self.metric),
                "verdict": each.verdict,
            }
            for each in self.effects
        ]
        nominal = write_value(self.nominal, self.metric)
        return Summary(f"the simulated {self.metric} of {self.task} is {nominal}", rows)


def _with_mean(system: System, cost: ResolvedCost, mean: float) -> Variant:
    """The cost scaled to this mean. It keeps its shape, and the quantile it shares with others."""
    scenario, profile, name = system.scenario, system.costs.profile, cost.name
    if name in scenario.platform.costs or name not in profile.costs or not cost.expectation:
        time: Distribution = constant(mean)
        if cost.expectation:
            time = blend([(cost.distribution, mean / cost.expectation), (constant(0), 0.0)])
        costs = scenario.platform.costs | {name: time}
        platform = scenario.platform.model_copy(update={"costs": costs})
        return scenario.model_copy(update={"platform": platform}), profile
    entry, factor = profile.costs[name], mean / cost.expectation
    totals = profile.totals
    if entry.share is not None:
        scaled = entry.model_copy(update={"share": entry.share * factor})
    else:  # as a share of itself, which scales every case alike
        totals = totals | {f"own {name}": entry}
        scaled = Cost.model_construct(basis=entry.basis, share=factor, of=f"own {name}")
    update = {"costs": profile.costs | {name: scaled}, "totals": totals}
    return scenario, profile.model_copy(update=update)


def _with_stall_rate(system: System, name: str, factor: float) -> Variant:
    scenario, profile = system.scenario, system.costs.profile
    if own := scenario.platform.stalls.get(name):
        stalls = {name: own.model_copy(update={"every": max(round(own.every / factor), 1)})}
        platform = scenario.platform.model_copy(
            update={"stalls": scenario.platform.stalls | stalls}
        )
        return scenario.model_copy(update={"platform": platform}), profile
    entry = profile.stalls[name]
    cases = [c.model_copy(update={"every": max(round(c.every / factor), 1)}) for c in entry.cases]
    changed = {name: entry.model_copy(update={"cases": tuple(cases)})}
    return scenario, profile.model_copy(update={"stalls": profile.stalls | changed})


def _ends(system: System, change: float) -> Iterator[tuple[ResolvedCost, str, list[Variant]]]:
    factors = (1 - change, 1 + change)
    for name in COSTS:
        if name == "frame_interval" or (name.startswith("frame_") and not system.scenario.cameras):
            continue
        if name == "back_end" and not any(line.back_end for line in system.lines.values()):
            continue
        cost = system.costs[name]
        if cost.basis == "assumed" and cost.range:
            words = " to ".join(map(format_duration, cost.range))
            yield cost, f"mean {words}", [_with_mean(system, cost, end) for end in cost.range]
        elif cost.expectation:
            ends = [_with_mean(system, cost, cost.expectation * factor) for factor in factors]
            yield cost, f"±{change:.0%}", ends
    for stall in system.costs.stalls:
        name = stall.length.name.removeprefix("stall ")
        yield (
            stall.length,
            f"rate ±{change:.0%}",
            [_with_stall_rate(system, name, f) for f in factors],
        )


def _value(outcome: Outcome, task: str, metric: str) -> float:
    value = next((f.value for f in outcome.figures if f.key == ("task", task, metric)), None)
    if value is None and metric == "miss_ratio":
        raise InputError(f"{task} has no deadline, so no miss ratio; choose another --metric")
    if value is None:
        raise InputError(f"{task} completes no job, so has no {metric}; use --metric miss_ratio")
    return float(value)


def _choose(system: System, task: str | None) -> str:
    timed = {name: own for name, own in system.tasks.items() if own.release != "busy"}
    if task is None and timed:
        return min(timed, key=lambda name: timed[name].deadline or float("inf"))
    if task is None or task not in timed:
        remedy = suggest(task or "", timed)
        raise InputError(f'{system.scenario.where}: no task "{task or ""}" has jobs; {remedy}')
    return task


def sensitivity(
    scenario: Scenario,
    task: str | None = None,
    *,
    metric: str = "p99",
    change: float = 0.25,
    replications: int = 3,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> SensitivityStudy:
    """An assumed cost spans its stated range; any other varies by `change` either way.

    The task is by default the one with the shortest deadline.
    """
    system = resolve(scenario)
    task = _choose(system, task)
    if not (ends := list(_ends(system, change))):
        raise InputError(f"{scenario.where}: platform.profile: has no costs to vary; choose one")
    variants = [(scenario, system.costs.profile), *(v for _, _, pair in ends for v in pair)]
    trials = (
        Trial(varied, profile).replication(number)
        for varied, profile in variants
        for number in range(replications)
    )
    values = np.empty((len(variants), replications))
    found: dict[int, Conclusion] = {}
    for number, outcome in run_all(trials, values.size, workers, progress):
        values.flat[number] = _value(outcome, task, metric)
        found[number] = outcome.conclusion
    conclusions = [
        worst(found[start + number] for number in range(replications))
        for start in range(0, values.size, replications)
    ]
    effects = []
    for first, (cost, words, _) in zip(range(1, len(variants), 2), ends, strict=True):
        low, high = values[first : first + 2]
        swing = mean_interval((high - low).tolist())
        means = float(low.mean()), float(high.mean())
        verdict = worst(conclusions[first : first + 2]).verdict
        effects.append(CostEffect(cost.name, cost.basis, words, *means, *swing, verdict))
    effects.sort(key=lambda effect: -abs(effect.swing))
    own = conclusions[0]
    return SensitivityStudy(
        task, metric, float(values[0].mean()), replications, tuple(effects), own.verdict, own.reason
    )
