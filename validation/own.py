"""A user's own validation: a scenario, its profile and measured runs in; cases out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hyperlag.model.analysis import analyze
from hyperlag.model.analysis.results import Analysis
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.measurements.statistics import PERCENTILES
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.simulation.results import Histogram, Result
from hyperlag.validation.cases import Case, Criteria, Distributions, Findings, Group, load_criteria
from hyperlag.validation.samples import (
    STATISTICS,
    Simulated,
    measured_figure,
    measured_histogram,
    path_means,
    provenance,
    share_above,
    share_interval,
)
from hyperlag.validation.subjects import Subject, SubjectMeasurement, find_subject
from hyperlag.validation.suites import Context
from hyperlag.validation.verdicts import SuiteResult, Validation

MOST_JOBS = 1_000_000
"""Of all tasks together, in one simulation."""
_RAISED_JOBS = 200_000
"""The most that a scenario is lengthened to unasked."""
_SURPLUS = 10
"""Simulated samples for each measured one, so that the prediction's own noise is small."""
_BOUND_BROKEN = (
    "Some samples lie above the analytical bound, so do not rely on it: a cost, a stall or a rival "
    "is larger than the scenario and the profile say."
)
_GROUPS = {
    "centre": ("mean", "p25", "p50", "p75"),
    "tail": ("p90", "p95", "p99", "p999", "max"),
}


@dataclass(frozen=True)
class _Pairing:
    """One measurement beside its prediction."""

    title: str
    measurement: SubjectMeasurement
    model: Simulated
    ideal: Simulated
    deadline: int | None
    bound: int | None
    source: dict[str, Any]

    def cases(self, groups: dict[str, Group]) -> Iterator[Case]:
        for key, statistics in _GROUPS.items():
            for statistic in statistics:
                yield from self._statistic(groups[key], statistic)
        histogram = measured_histogram(self.measurement.series)
        if histogram and self.deadline:
            yield self._misses(groups["misses"], histogram, self.deadline)
        if histogram and self.bound is not None:
            bound = format_duration(self.bound)
            yield Case(
                group=groups["bound"],
                name=f"{self.title}: share above the analytical bound of {bound}",
                predicted=0.0,
                measured=(share := share_above(histogram, self.bound)),
                labels={"bound_ns": self.bound, "above": round(share * sum(histogram.counts))},
                **self.source,
            )

    def _statistic(self, group: Group, statistic: str) -> Iterator[Case]:
        series = self.measurement.series
        count, name = series.stats.count, STATISTICS[statistic]
        if count and count * (1 - PERCENTILES.get(statistic, 0)) < 1:
            return  # too few samples to have such a percentile
        if statistic == "max":
            if not count:
                return
            count = min(count, max((self.model.stats.count or count * _SURPLUS) // _SURPLUS, 1))
            name += f" of {count:,}"
        if (measured := measured_figure(series, statistic, count)) is None:
            return
        step = (statistic != "mean" and series.resolution_ns) or 0
        yield Case(
            group=group,
            name=f"{self.title}: {name}",
            measured=measured,
            # A tool that counts whole microseconds cannot place a percentile more closely.
            measured_range=(max(measured - step, 0), measured + step) if step else None,
            baseline=self.ideal.estimate(statistic, count),
            labels={"subject": self.measurement.subject, "statistic": statistic},
            **self.model.prediction(statistic, count),
            **self.source,
        )

    def _misses(self, group: Group, histogram: Histogram, deadline: int) -> Case:
        predicted, baseline = (
            share_above(one.histogram, deadline) if one.histogram.values else None
            for one in (self.model, self.ideal)
        )
        count = sum(histogram.counts)
        return Case(
            group=group,
            name=f"{self.title}: share past the deadline of {format_duration(deadline)}",
            predicted=predicted,
            interval=None if predicted is None else share_interval(predicted, count),
            measured=share_above(histogram, deadline),
            baseline=baseline,
            **self.source,
        )

    def distributions(self, axis: str) -> Distributions:
        series = self.measurement.series
        histogram = measured_histogram(series)
        marks = {"deadline": self.deadline, "analytical bound": self.bound}
        return Distributions(
            self.title,
            self.model.histogram,
            histogram,
            {name: time for name, time in marks.items() if time},
            summary=None if histogram else series.stats,
            axis=axis.capitalize(),
        )


def _length(system: System, subjects: Sequence[Subject], counts: Sequence[int]) -> int:
    """The scenario's duration, raised for a surplus of samples and cut to `MOST_JOBS`."""
    scenario = system.scenario
    periods = {name: task.period for name, task in system.tasks.items()}
    periods |= {name: line.period for name, line in system.lines.items()}
    wanted = scenario.duration
    for subject, count in zip(subjects, counts, strict=True):
        chained = subject.kind == "chain latency"
        name = scenario.chains[subject.name].tasks[0] if chained else subject.name
        wanted = max(wanted, (periods[name] or 0) * (count * _SURPLUS + 1))
    # Even with no task, the schedulers tick.
    rate = 1e-7 + sum(1 / period for period in periods.values() if period)
    raised = max(scenario.duration, min(wanted, round(_RAISED_JOBS / rate)))
    return min(raised, round(MOST_JOBS / rate))


def _without_overhead(system: System, length: int) -> System:
    """The baseline: no costs and no stalls. A camera's frame costs are work, and stay."""
    profile, platform = system.costs.profile, system.scenario.platform

    def frames(costs: dict[str, Any]) -> dict[str, Any]:
        return {name: cost for name, cost in costs.items() if name.startswith("frame_")}

    bare = profile.model_copy(update={"costs": frames(profile.costs), "stalls": {}, "slowdown": {}})
    platform = platform.model_copy(update={"costs": frames(platform.costs), "stalls": {}})
    changes = {"platform": platform, "duration": length}
    return resolve(system.scenario.model_copy(update=changes), bare)


def _limits(subject: Subject, system: System, analysis: Analysis) -> tuple[int | None, int | None]:
    """The deadline and the analytical bound, in terms of what was measured."""
    name = subject.name
    if subject.kind == "response":
        return system.tasks[name].deadline, analysis.tasks[name].bound_ns
    if subject.kind == "wake-up latency":
        bound = analysis.tasks[name].bound_ns
        return None, None if bound is None else bound - subject.own_work(system)
    if subject.kind == "interrupt latency":
        return None, analysis.interrupts[name].bound_ns
    if subject.kind == "chain latency":
        return system.scenario.chains[name].deadline, analysis.chains[name].bound_ns
    return None, None


def _source(measurement: SubjectMeasurement, system: System) -> dict[str, Any]:
    """A task's cost that is drawn from the judged samples makes them in-sample too."""
    source = provenance(measurement.run, measurement.series, system.costs.profile)
    for task in system.tasks.values():
        if isinstance(cost := task.given.cost, Samples):
            source["fitted_on"] += (cost.file,)
            if np.array_equal(np.unique(cost.atoms[0]), measurement.series.values):
                source["held_out"] = False
    return source


def _criteria(
    measurements: Sequence[SubjectMeasurement], relative: dict[str, float | None]
) -> Criteria:
    criteria = load_criteria("own")
    groups = {
        key: group
        if (new := relative.get(key)) is None
        else group.model_copy(update={"relative": new})
        for key, group in criteria.groups.items()
    }
    credits = dict.fromkeys(f"{one.run.credit or one.source}." for one in measurements)
    return criteria.model_copy(update={"groups": groups, "credits": tuple(credits)})


def _notes(system: System, result: Result, cases: Sequence[Case]) -> Iterator[str]:
    yield (
        f"{system.scenario.where} was simulated for {format_duration(result.duration_ns)} with the "
        f"profile {result.profile}."
    )
    for case in cases:
        if "above" in case.labels:
            yield f"{case.name}: {case.labels['above']:,} of {case.samples:,} samples."
    if assumed := [cost.name for cost in result.assumed_costs]:
        yield f"Costs that are assumed, not measured: {', '.join(assumed)}."


def _titles(
    measurements: Sequence[SubjectMeasurement], subjects: Sequence[Subject]
) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for measurement, subject in zip(measurements, subjects, strict=True):
        title = f"{measurement.subject} {subject.kind}"
        title += f", {measurement.source}" if len(measurements) > 1 else ""
        seen[title] += 1
        yield title if seen[title] == 1 else f"{title} ({seen[title]})"


def validate_scenario(
    scenario: Scenario,
    measurements: Sequence[SubjectMeasurement],
    tolerance: float | None = None,
    tail_tolerance: float | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Validation:
    """The tolerances are ratios; by default, those of suites/own.toml."""
    relative = {"centre": tolerance, "tail": tail_tolerance, "misses": tail_tolerance}
    context = Context(_criteria(measurements, relative))
    system = resolve(scenario)
    subjects = [find_subject(measurement, system) for measurement in measurements]
    length = _length(system, subjects, [one.series.stats.count or 0 for one in measurements])
    system = replace(system, scenario=scenario.model_copy(update={"duration": length}))
    result = context.simulate(system.scenario, keep_jobs=True)
    progress(0.6)
    bare = _without_overhead(system, min(length, max(scenario.duration, length // 5)))
    ideal = context.simulate(bare.scenario, bare.costs.profile, keep_jobs=True)
    analysis = analyze(scenario)
    cases: list[Case] = []
    plots = []
    for title, one, subject in zip(
        _titles(measurements, subjects), measurements, subjects, strict=True
    ):
        pairing = _Pairing(
            title,
            one,
            subject.read(result, system),
            subject.read(ideal, bare),
            *_limits(subject, system, analysis),
            _source(one, system),
        )
        if not (own := list(pairing.cases(context.criteria.groups))):
            raise InputError(f"{one.source}: gives no mean, percentile or count; give raw samples")
        cases += own
        plots.append(pairing.distributions(subject.kind))
    lines = [subject.name for subject in subjects if subject.kind == "interrupt latency"]
    stages = {name: path_means(result.interrupts[name]) for name in lines}
    broken = (_BOUND_BROKEN,) if any(case.labels.get("above") for case in cases) else ()
    notes = tuple(_notes(system, result, cases))
    findings = Findings(
        tuple(cases), tuple(plots), stages, notes, warnings=(*broken, *result.warnings)
    )
    return Validation((SuiteResult("own", context.criteria, findings, (scenario.seed,)),), {})
