"""Gathers the finished runs of a simulation into a result."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.machine import ledger
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.warnings import scheduler_warnings
from hyperlag.model.simulation import intervals, results, stress
from hyperlag.model.simulation.build import TRACE_SPANS
from hyperlag.model.simulation.counts import RecordedTimes, RunCounts, by_source
from hyperlag.model.simulation.runs import FinishedRun, Subject

_TOO_FEW_BURSTS = (
    "misses can come in bursts here, and the run holds too few to tell; run for longer"
)
_LONG_QUEUES = "its queues last too long for this run to hold independent trials; run for longer"


@dataclass(frozen=True)
class CountedRuns:
    """Means are taken over `drawn` alone, since `searched` were chosen for being bad."""

    system: System
    drawn: Sequence[FinishedRun]
    searched: Sequence[FinishedRun] = ()

    @property
    def runs(self) -> list[FinishedRun]:
        return [*self.drawn, *self.searched]

    @property
    def counts(self) -> list[RunCounts]:
        return [run.counts for run in self.runs]

    def per_drawn_time(self, amounts: Sequence[int]) -> float:
        """`amounts` has one entry for each run."""
        return sum(amounts[: len(self.drawn)]) / sum(run.phasing.duration for run in self.drawn)

    def miss_ratios(self, subject: Subject) -> list[float]:
        summaries = [run.summaries[subject] for run in self.drawn]
        if len(summaries) == 1:
            return [summaries[0].missed / max(summaries[0].started, 1)]
        return [summary.miss_ratio for summary in summaries]


def summarise(recorded: Iterable[RecordedTimes]) -> tuple[Stats, Histogram]:
    filled = [each for each in recorded if each.count]
    if not filled:
        return Stats(), Histogram()
    middles, places = np.unique([m for each in filled for m in each.middles], return_inverse=True)
    counts = np.bincount(places, [n for each in filled for n in each.counts]).astype(np.int64)
    count = int(counts.sum())
    ranks = np.ceil(np.array(list(PERCENTILES.values())) * count - 1e-6)
    levels = middles[np.searchsorted(np.cumsum(counts), ranks)].tolist()
    values = middles.astype(float)
    deviations = values - np.average(values, weights=counts)
    stats = Stats(
        count=count,
        min=min(each.least for each in filled),
        mean=sum(each.total for each in filled) / count,
        max=max(each.greatest for each in filled),
        std=float(np.sqrt(np.average(deviations**2, weights=counts))),
        **dict(zip(PERCENTILES, levels, strict=True)),
    )
    return stats, Histogram(tuple(middles.tolist()), tuple(counts.tolist()))


def _stats(recorded: Iterable[RecordedTimes]) -> Stats:
    return summarise(recorded)[0]


def is_bursty(run: FinishedRun) -> bool:
    """Whether one rare event can make many jobs miss: a stall, a queue, or a very long job."""
    system = run.system
    shortest = min((task.period for task in system.tasks.values() if task.period), default=None)
    if shortest is None:
        return True
    costs = (cost for cost in stress.costs_of(system) if stress.varies(cost))
    long_jobs = any(stress.largest(cost) > shortest for cost in costs)
    return bool(system.costs.stalls) or long_jobs or run.queued > 0


def _interval(
    counted: CountedRuns, subject: Subject, bursty: bool
) -> tuple[intervals.Interval | None, str | None]:
    """The interval, or why there is none."""
    drawn = counted.drawn
    length, queued = drawn[0].phasing.duration, max(run.queued_by(subject) for run in drawn)
    if len(drawn) == 1:
        outcomes = drawn[0].counts.tasks[subject.name]
        if outcomes.batch_length < intervals.RESPONSES_PER_TRIAL * queued:
            return None, _LONG_QUEUES
        interval = intervals.over_batches(outcomes.batch_misses, outcomes.released, bursty)
        return interval, _TOO_FEW_BURSTS if interval is None else None
    if length < intervals.RESPONSES_PER_TRIAL * queued:
        return None, _LONG_QUEUES
    jobs = sum(run.summaries[subject].started for run in drawn)
    worst = max(run.summaries[subject].miss_ratio for run in counted.runs)
    return intervals.over_phasings(counted.miss_ratios(subject), jobs, worst), None


def _jobs(counted: CountedRuns, name: str) -> results.Jobs | None:
    tables, start = [], 0
    for run in counted.runs:
        if (samples := run.counts.tasks[name].samples) is None:
            return None
        tables.append(np.array(samples, dtype=np.int64).reshape(-1, 2) + np.array([start, 0]))
        start += run.phasing.duration
    return results.Jobs(*np.concatenate(tables).T)


def _task(counted: CountedRuns, name: str, bursty: bool) -> results.TaskResult:
    given, outcomes = counted.system.tasks[name], [run.tasks[name] for run in counted.counts]
    responses, histogram = summarise(each.responses for each in outcomes)
    released, missed, ratio, worst, withheld = 0, 0, 0.0, None, None
    interval: intervals.Interval | None = 0.0, 0.0
    if given.release != "busy":  # which the machine runs as one endless job
        subject = Subject("tasks", name, given.deadline)
        summaries = [run.summaries[subject] for run in counted.runs]
        released, missed = sum(s.started for s in summaries), sum(s.missed for s in summaries)
        ratio = fmean(counted.miss_ratios(subject))
        interval, withheld = _interval(counted, subject, bursty)
        worst = max(counted.runs, key=lambda run: run.summaries[subject].severity)
    return results.TaskResult(
        released=released,
        completed=sum(each.responses.count for each in outcomes),
        late=sum(each.late for each in outcomes),
        missed=missed,
        aborted=sum(each.aborted for each in outcomes),
        skipped=sum(each.skipped for each in outcomes),
        miss_ratio=ratio,
        miss_ratio_interval=interval,
        interval_withheld=withheld,
        longest_miss_run=max(each.longest_miss_run for each in outcomes),
        worst_window=max(e.worst_window for e in outcomes) if given.given.max_misses else None,
        deadline_ns=given.deadline,
        response_ns=responses,
        start_to_finish_ns=_stats(each.start_to_finish for each in outcomes),
        jitter_ns=None if responses.max is None else responses.max - (responses.min or 0),
        cpu_share=counted.per_drawn_time([each.work for each in outcomes]),
        worst_job=worst.counts.tasks[name].worst_job if worst else None,
        histogram=histogram,
        jobs=_jobs(counted, name),
        worst_run=worst.phasing if worst else None,
    )


def _vm(counted: CountedRuns, name: str) -> results.VmResult:
    return results.VmResult(
        cpu_share=counted.per_drawn_time([run.vm_work[name] for run in counted.counts]),
        held_share=counted.per_drawn_time([run.vm_held[name] for run in counted.counts]),
    )


def _interrupt(counted: CountedRuns, name: str) -> results.InterruptResult:
    lines = [run.lines[name] for run in counted.counts]

    def stats(part: str) -> Stats:
        return _stats(line.parts[part] for line in lines)

    latencies, histogram = summarise(line.latencies for line in lines)
    kept = [np.array(line.samples, np.int64) for line in lines if line.samples is not None]
    subject = Subject("interrupts", name, counted.system.lines[name].deadline)
    return results.InterruptResult(
        raised=sum(line.raised for line in lines),
        lost=sum(line.lost for line in lines),
        missed=subject.deadline and sum(run.summaries[subject].missed for run in counted.runs),
        deadline_ns=subject.deadline,
        latency_ns=latencies,
        stages_ns={stage: stats(stage) for stage in STAGES},
        back_end_ns=stats("back_end"),
        delay_ns=stats("delays"),
        interference_ns=stats("interference"),
        waiting_ns=stats("waits"),
        histogram=histogram,
        latencies_ns=np.concatenate(kept) if kept else None,
    )


def _camera(counted: CountedRuns, name: str) -> results.CameraResult:
    lines, task = [run.lines[name] for run in counted.counts], counted.system.lines[name].task
    outcomes = [run.tasks[task] for run in counted.counts if task is not None]
    ages = _stats(each.responses for each in outcomes)
    processed = [each.responses.count for each in outcomes]
    return results.CameraResult(
        frames=sum(line.raised for line in lines),
        processed=sum(processed),
        dropped=sum(each.skipped + each.aborted for each in outcomes),
        frame_rate=counted.per_drawn_time([10**9 * frames for frames in processed]),
        frame_time_ns=_stats(each.intervals for each in outcomes if each.intervals is not None),
        frame_age_ns=ages,
    )


def _chain(counted: CountedRuns, name: str) -> results.ChainResult:
    subject = Subject.of_chain(counted.system, name)
    summaries = [run.summaries[subject] for run in counted.runs]
    latencies, histogram = summarise(run.chains[name].latencies for run in counted.counts)
    flows = [run.reactions[name] for run in counted.counts if name in run.reactions]
    return results.ChainResult(
        started=sum(summary.started for summary in summaries),
        completed=sum(summary.completed for summary in summaries),
        missed=sum(summary.missed for summary in summaries),
        miss_ratio=fmean(counted.miss_ratios(subject)),
        deadline_ns=subject.deadline,
        latency_ns=latencies,
        age_ns=latencies if flows else None,
        reaction_ns=_stats(flow.latencies for flow in flows) if flows else None,
        histogram=histogram,
    )


def _core(runs: Sequence[RunCounts], number: int) -> results.CoreResult:
    times = {
        cause: sum(run.core_times[number][index] for run in runs)
        for index, cause in enumerate(ledger.CAUSES)
    }
    times["idle"] += times.pop("idle_exit")  # a delay, during which nothing runs
    return results.CoreResult(times, by_source([run.core_blame[number] for run in runs]))


def _power(system: System, result: results.Result) -> results.PowerResult | None:
    model = system.costs.profile.power
    if model is None:
        return None
    resting = sum(core.time_ns["idle"] + core.time_ns["guest_idle"] for core in result.cores)
    busy_cores = len(result.cores) - resting / result.duration_ns
    frame_rate = sum(camera.frame_rate for camera in result.cameras.values())
    watts = model.base_watts + model.watts_per_busy_core * busy_cores
    watts += model.joules_per_frame * frame_rate
    energy = watts * result.duration_ns / 1e9
    per_job = {name: energy / t.completed for name, t in result.tasks.items() if t.completed}
    return results.PowerResult(watts, energy, per_job, model.basis)


def _assumed_costs(counted: CountedRuns) -> tuple[results.AssumedCost, ...]:
    used = {name: cost for run in counted.counts for name, cost in run.assumed_costs.items()}
    assumed = [
        results.AssumedCost(name, cost.expectation, cost.range, cost.reason)
        for name, cost in used.items()
        if cost.reason
    ]
    assumed += [
        results.AssumedCost(
            each.name, each.typical, (0, round(each.worst)), ". ".join(each.assumptions)
        )
        for each in counted.system.neighbours.exposures
        if each.assumptions
    ]
    order = {name: index for index, name in enumerate(COSTS)}
    return tuple(sorted(assumed, key=lambda c: (order.get(c.name, len(order)), c.name)))


def _overloads(run: RunCounts, result: results.Result) -> Iterator[str]:
    for name, task in result.tasks.items():
        if run.tasks[name].is_at_limit and task.skipped:
            yield (
                f"{name} is overloaded: with {run.backlog} jobs waiting, "
                f"{task.skipped} more were dropped and count as missed"
            )
    for name, line in result.interrupts.items():
        if line.lost:
            yield (
                f"interrupt storm on {name}: with {run.backlog} waiting, {line.lost} more were lost"
            )


def with_trace(result: results.Result, run: RunCounts) -> results.Result:
    warnings = result.warnings
    if run.trace_is_full:
        warnings += (f"the trace stops after {TRACE_SPANS} spans; choose a shorter window",)
    return replace(result, trace=run.trace, warnings=warnings)


def collect(
    counted: CountedRuns,
    conclusion: Conclusion,
    phasing: results.Phasings,
    assessments: Sequence[Assessment] = (),
) -> results.Result:
    system, runs = counted.system, counted.counts
    scenario = system.scenario
    bursty = len(counted.drawn) == 1 and is_bursty(counted.drawn[0])
    result = results.Result(
        verdict=conclusion.verdict,
        reason=conclusion.reason,
        duration_ns=sum(run.phasing.duration for run in counted.runs),
        seed=scenario.seed,
        profile=system.costs.profile.name,
        requirements=tuple(assessments),
        tasks={name: _task(counted, name, bursty) for name in system.tasks},
        vms={name: _vm(counted, name) for name in system.vms},
        interrupts={name: _interrupt(counted, name) for name in system.lines},
        cameras={name: _camera(counted, name) for name in scenario.cameras},
        chains={name: _chain(counted, name) for name in scenario.chains},
        cores=tuple(_core(runs, number) for number in range(scenario.platform.cores)),
        power=None,
        assumed_costs=_assumed_costs(counted),
        assumptions=tuple(system.neighbours.assumptions),
        warnings=(),
        phasing=phasing,
    )
    warnings = (*system.warnings, *scheduler_warnings(system), *_overloads(runs[0], result))
    return with_trace(replace(result, power=_power(system, result), warnings=warnings), runs[0])
