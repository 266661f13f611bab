"""A user's own validation: a scenario, its profile and measured runs in; cases out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from hyperlag.model.analysis import analyze
from hyperlag.model.analysis.results import Analysis
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.measurements.statistics import PERCENTILES
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import task_key
from hyperlag.model.simulation.clocks import timing_of
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import run_once
from hyperlag.validation.cases import (
    Case,
    Criteria,
    Distributions,
    Group,
    SuiteFindings,
    load_criteria,
)
from hyperlag.validation.samples import (
    STATISTICS,
    Simulated,
    measured_figure,
    measured_histogram,
    path_means,
    provenance,
    share_above,
    share_interval,
    truncation,
)
from hyperlag.validation.subjects import MeasuredSubject, SubjectMeasurement, find_subject
from hyperlag.validation.verdicts import SuiteResult, Validation

MOST_JOBS = 1_000_000
"""Of all tasks together, in all phasings."""
PHASINGS = 32
_AROUND_PHASINGS = "An interval spans the phasings, since the measured run had an unknown one."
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


def _median(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return median(present) if present else None


def _span(intervals: Sequence[tuple[float, float] | None]) -> tuple[float, float] | None:
    ends = [end for interval in intervals if interval for end in interval]
    return (min(ends), max(ends)) if ends else None


@dataclass(frozen=True)
class _SubjectComparison:
    """One measurement beside its prediction."""

    title: str
    measurement: SubjectMeasurement
    models: Sequence[Simulated]
    """One for each phasing."""
    ideals: Sequence[Simulated]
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
            if simulated := [one.stats.count for one in self.models if one.stats.count]:
                count = min(count, max(min(simulated) // _SURPLUS, 1))
            name += f" of {count:,}"
        if (measured := measured_figure(series, statistic, count)) is None:
            return
        measured += truncation(self.measurement.run, series)
        step = None if statistic == "mean" else series.resolution_ns
        estimates = [one.estimate(statistic, count) for one in self.models]
        intervals = [one.interval(statistic, count) for one in self.models]
        if len(estimates) > 1 and statistic in _GROUPS["centre"]:
            intervals = [None if one is None else (one, one) for one in estimates]
        yield Case(
            group=group,
            name=f"{self.title}: {name}",
            predicted=_median(estimates),
            interval=_span(intervals),
            measured=measured,
            # A tool that counts whole microseconds cannot place a percentile more closely.
            measured_range=(max(measured - step, 0), measured + step) if step else None,
            baseline=_median([one.estimate(statistic, count) for one in self.ideals]),
            labels={"subject": self.measurement.subject, "statistic": statistic},
            **self.source,
        )

    def _misses(self, group: Group, histogram: Histogram, deadline: int) -> Case:
        predicted, baseline = (
            [share_above(one.histogram, deadline) for one in runs if one.histogram.values]
            for runs in (self.models, self.ideals)
        )
        return Case(
            group=group,
            name=f"{self.title}: share past the deadline of {format_duration(deadline)}",
            predicted=_median(predicted),
            interval=_span(
                [share_interval(share, round(sum(histogram.counts))) for share in predicted]
            ),
            measured=share_above(histogram, deadline),
            baseline=_median(baseline),
            **self.source,
        )

    def warnings(self, tolerance: float) -> Iterator[str]:
        means = [one.stats.mean for one in self.models if one.stats.mean is not None]
        if means and max(means) > (1 + tolerance) * min(means):
            low, high = format_duration(min(means)), format_duration(max(means))
            yield (
                f"{self.title}: the phasing alone moves the mean from {low} to {high}. A pass "
                "shows only that the measurement lies in that range, and the next start of the "
                "system may lie elsewhere in it. State the offsets, if you know them."
            )

    @property
    def _nearest(self) -> Simulated:
        """The phasing that is drawn beside the measurement."""
        stats = self.measurement.series.stats
        statistic, measured = ("p50", stats.p50) if stats.mean is None else ("mean", stats.mean)

        def gap(model: Simulated) -> float:
            estimate = model.estimate(statistic, None)
            return np.inf if estimate is None or measured is None else abs(estimate - measured)

        return min(self.models, key=gap)

    def distributions(self, axis: str) -> Distributions:
        series = self.measurement.series
        histogram = measured_histogram(series)
        marks = {"deadline": self.deadline, "analytical bound": self.bound}
        return Distributions(
            self.title + (", nearest phasing" if len(self.models) > 1 else ""),
            self._nearest.histogram,
            histogram,
            {name: time for name, time in marks.items() if time},
            summary=None if histogram else series.stats,
            axis=axis.capitalize(),
        )


def _phasings(system: System) -> list[dict[str, object]]:
    """Settings for the aligned phasing, and for others that spread each unstated offset evenly.

    They share the seed, so that only the phasing sets their results apart.
    """
    phasings: list[dict[str, object]] = [{"phasing": "aligned"}]
    if periods := {clock.key: clock.period for clock in timing_of(system).drawn if clock.period}:
        from scipy.stats.qmc import LatinHypercube

        shares = LatinHypercube(len(periods), seed=0).random(PHASINGS - 1)
        offsets = (shares * list(periods.values())).astype(int).tolist()
        phasings += [
            phasings[0] | dict(zip(periods, map(write_duration, row), strict=True))
            for row in offsets
        ]
    return phasings


def _length(system: System, counts: Sequence[tuple[MeasuredSubject, int]], runs: int) -> int:
    """Of each run: the duration, raised for a surplus of samples and cut to `MOST_JOBS`."""
    scenario = system.scenario
    periods = {name: task.period for name, task in system.tasks.items()}
    periods |= {name: interrupt.period for name, interrupt in system.lines.items()}
    wanted = scenario.duration
    for subject, count in counts:
        chained = subject.kind == "chain latency"
        if period := periods[scenario.chains[subject.name].tasks[0] if chained else subject.name]:
            wanted = max(wanted, period * (count * _SURPLUS + 1))
    # Even with no task, the schedulers tick.
    rate = 1e-7 + sum(1 / period for period in periods.values() if period)
    raised = max(scenario.duration, min(wanted, round(_RAISED_JOBS / rate)))
    return min(raised, round(MOST_JOBS / rate / runs))


def _as_measured(
    scenario: Scenario,
    measurements: Sequence[SubjectMeasurement],
    subjects: Sequence[MeasuredSubject],
) -> Scenario:
    """Timer tools like cyclictest skip the periods that a stall covers, and record it once."""
    skipping = {
        f"{task_key(subject.name)}.overrun": "skip"
        for one, subject in zip(measurements, subjects, strict=True)
        if (subject.kind, one.series.quantity) == ("wake-up latency", "timer_wakeup")
    }
    return scenario.with_settings(skipping)


def _without_overhead(system: System) -> System:
    """The baseline: no costs and no stalls. A camera's frame costs are work, and stay."""
    profile, platform = system.costs.profile, system.scenario.platform

    def frames(costs: dict[str, Any]) -> dict[str, Any]:
        return {name: cost for name, cost in costs.items() if name.startswith("frame_")}

    bare = profile.model_copy(update={"costs": frames(profile.costs), "stalls": {}, "slowdown": {}})
    platform = platform.model_copy(update={"costs": frames(platform.costs), "stalls": {}})
    return resolve(system.scenario.model_copy(update={"platform": platform}), bare)


def _simulate(
    system: System, subjects: Sequence[MeasuredSubject], phasing: dict[str, object], length: int
) -> tuple[Result, list[Simulated]]:
    scenario = system.scenario.with_settings(phasing | {"duration": write_duration(length)})
    result = run_once(scenario, system.costs.profile, keep_jobs=True)
    return result, [subject.read(result, system) for subject in subjects]


def _limits(
    subject: MeasuredSubject, system: System, analysis: Analysis
) -> tuple[int | None, int | None]:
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
            source["fitted_on"] += (cost.file or system.scenario.where,)
            if np.array_equal(np.unique(cost.atoms[0]), measurement.series.values):
                source["held_out"] = False
    return source


def _criteria(
    measurements: Sequence[SubjectMeasurement], relative: dict[str, float | None], phasings: int
) -> Criteria:
    criteria = load_criteria("own")
    groups = {
        key: group
        if (new := relative.get(key)) is None
        else group.model_copy(update={"relative": new})
        for key, group in criteria.groups.items()
    }
    if phasings > 1:
        spanning = {"from_interval": True, "interval": _AROUND_PHASINGS}
        groups["centre"] = groups["centre"].model_copy(update=spanning)
    credits = dict.fromkeys(f"{one.run.credit or one.source}." for one in measurements)
    return criteria.model_copy(update={"groups": groups, "credits": tuple(credits)})


def _notes(system: System, result: Result, phasings: int, cases: Sequence[Case]) -> Iterator[str]:
    yield (
        f"{system.scenario.where} was simulated for {format_duration(result.duration_ns)} with the "
        f"profile {result.profile}."
    )
    if phasings > 1:
        yield f"That was done in {phasings} phasings; a prediction is the median over them."
    for case in cases:
        if "above" in case.labels:
            yield f"{case.name}: {case.labels['above']:,} of {case.samples:,} samples."
    if assumed := [cost.name for cost in result.assumed_costs]:
        yield f"Costs that are assumed, not measured: {', '.join(assumed)}."


def _titles(
    measurements: Sequence[SubjectMeasurement], subjects: Sequence[MeasuredSubject]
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
    system = resolve(scenario)
    subjects = [find_subject(measurement, system) for measurement in measurements]
    analysis = analyze(scenario)
    system = resolve(_as_measured(scenario, measurements, subjects))
    bare, phasings = _without_overhead(system), _phasings(system)
    criteria = _criteria(measurements, relative, len(phasings))
    counts = [one.series.stats.count for one in measurements]
    counted = [(one, count) for one, count in zip(subjects, counts, strict=True) if count]
    length = _length(system, counted, len(phasings))
    shorter = min(length, max(scenario.duration // len(phasings), length // 5))
    models, ideals = [], []
    for done, phasing in enumerate(reversed(phasings)):  # so that `result` ends as the aligned one
        progress(done / len(phasings))
        result, simulated = _simulate(system, subjects, phasing, length)
        models.append(simulated)
        ideals.append(_simulate(bare, subjects, phasing, shorter)[1])
    cases: list[Case] = []
    plots, warnings = [], list(result.warnings)
    titles = _titles(measurements, subjects)
    for index, (title, one, subject) in enumerate(zip(titles, measurements, subjects, strict=True)):
        comparison = _SubjectComparison(
            title,
            one,
            [run[index] for run in models],
            [run[index] for run in ideals],
            *_limits(subject, system, analysis),
            _source(one, system),
        )
        if not (own := list(comparison.cases(criteria.groups))):
            raise InputError(f"{one.source}: gives no mean, percentile or count; give raw samples")
        cases += own
        plots.append(comparison.distributions(subject.kind))
        warnings += comparison.warnings(criteria.groups["centre"].relative)
    interrupts = [subject.name for subject in subjects if subject.kind == "interrupt latency"]
    stages = {name: path_means(result.interrupts[name]) for name in interrupts}
    broken = (_BOUND_BROKEN,) if any(case.labels.get("above") for case in cases) else ()
    notes = tuple(_notes(system, result, len(phasings), cases))
    findings = SuiteFindings(
        tuple(cases), tuple(plots), stages, notes, warnings=(*broken, *warnings)
    )
    return Validation((SuiteResult("own", criteria, findings, (scenario.seed,)),), {})
