"""Reads the finished machines of a simulation into a result."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.machine import ledger
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.warnings import scheduler_warnings
from hyperlag.model.simulation import intervals, results, stress
from hyperlag.model.simulation.build import TRACE_SPANS, Build
from hyperlag.model.simulation.runs import FinishedRun, Subject

_ALWAYS_PAID = ("wire", "host_work", "guest_handler", "guest_wakeup")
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
    def builds(self) -> list[Build]:
        return [run.build for run in self.runs]

    def per_drawn_time(self, amounts: Sequence[int]) -> float:
        """`amounts` has one entry for each run."""
        return sum(amounts[: len(self.drawn)]) / sum(run.phasing.duration for run in self.drawn)

    def miss_ratios(self, subject: Subject) -> list[float]:
        showings = [run.showings[subject] for run in self.drawn]
        if len(showings) == 1:
            return [showings[0].missed / max(showings[0].started, 1)]
        return [showing.miss_ratio for showing in showings]


def summarise(recorders: Iterable[Recorder]) -> tuple[Stats, Histogram]:
    filled = [(recorder, bins) for recorder in recorders if (bins := recorder.bins())[1]]
    if not filled:
        return Stats(), Histogram()
    middles, places = np.unique([m for _, bins in filled for m in bins[0]], return_inverse=True)
    counts = np.bincount(places, [n for _, bins in filled for n in bins[1]]).astype(np.int64)
    count = int(counts.sum())
    ranks = np.ceil(np.array(list(PERCENTILES.values())) * count - 1e-6)
    levels = middles[np.searchsorted(np.cumsum(counts), ranks)].tolist()
    values = middles.astype(float)
    deviations = values - np.average(values, weights=counts)
    stats = Stats(
        count=count,
        min=min(recorder.least for recorder, _ in filled),
        mean=sum(recorder.total() for recorder, _ in filled) / count,
        max=max(recorder.greatest for recorder, _ in filled),
        std=float(np.sqrt(np.average(deviations**2, weights=counts))),
        **dict(zip(PERCENTILES, levels, strict=True)),
    )
    return stats, Histogram(tuple(middles.tolist()), tuple(counts.tolist()))


def _stats(recorders: Iterable[Recorder]) -> Stats:
    return summarise(recorders)[0]


def _by_source(accounts: Iterable[tuple[Build, list[ledger.RunningTotal]]]) -> dict[str, int]:
    times: Counter[str] = Counter()
    for build, blame in accounts:
        if (pressure := build.machine.agenda.pressure) is not None:
            times.update({vm: each.total for vm, each in zip(pressure.sources, blame, strict=True)})
    return dict((+times).most_common())


def _worst_job(build: Build, name: str) -> results.WorstJob | None:
    worst = build.tasks[name].outcomes.worst
    if worst.response < 0:
        return None
    parts = {
        "own_work": worst.own_work,
        "jitter": worst.jitter,
        "earlier_jobs": worst.earlier_jobs,
        "back_end": worst.back_end,
        "other_tasks": worst.waits.work - worst.own_work,
    }
    breakdown = {c: parts[c] if c in parts else getattr(worst.waits, c) for c in results.WAITING}
    sources = _by_source([(build, worst.waits.blame)])
    return results.WorstJob(worst.due, worst.response, worst.completed, breakdown, sources)


def is_bursty(run: FinishedRun) -> bool:
    """Whether one rare event can make many jobs miss: a stall, a queue, or a very long job."""
    system = run.build.system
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
        outcomes = drawn[0].build.tasks[subject.name].outcomes
        if outcomes.batch_length < intervals.RESPONSES_PER_TRIAL * queued:
            return None, _LONG_QUEUES
        interval = intervals.over_batches(outcomes.batch_misses, outcomes.released, bursty)
        return interval, _TOO_FEW_BURSTS if interval is None else None
    if length < intervals.RESPONSES_PER_TRIAL * queued:
        return None, _LONG_QUEUES
    jobs = sum(run.showings[subject].started for run in drawn)
    worst = max(run.showings[subject].miss_ratio for run in counted.runs)
    return intervals.over_phasings(counted.miss_ratios(subject), jobs, worst), None


def _jobs(counted: CountedRuns, name: str) -> results.Jobs | None:
    tables, start = [], 0
    for run in counted.runs:
        if (samples := run.build.tasks[name].outcomes.samples) is None:
            return None
        tables.append(np.array(samples, dtype=np.int64).reshape(-1, 2) + np.array([start, 0]))
        start += run.phasing.duration
    return results.Jobs(*np.concatenate(tables).T)


def _task(counted: CountedRuns, name: str, bursty: bool) -> results.TaskResult:
    given, tasks = counted.system.tasks[name], [build.tasks[name] for build in counted.builds]
    outcomes = [task.outcomes for task in tasks]
    responses, histogram = summarise(each.responses for each in outcomes)
    released, missed, ratio, worst_job, withheld = 0, 0, 0.0, None, None
    interval: intervals.Interval | None = 0.0, 0.0
    if given.release != "busy":  # which the machine runs as one endless job
        subject = Subject("tasks", name, given.deadline)
        showings = [run.showings[subject] for run in counted.runs]
        released, missed = sum(s.started for s in showings), sum(s.missed for s in showings)
        ratio = fmean(counted.miss_ratios(subject))
        interval, withheld = _interval(counted, subject, bursty)
        worst = max(counted.runs, key=lambda run: run.showings[subject].severity)
        worst_job = _worst_job(worst.build, name)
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
        cpu_share=counted.per_drawn_time([task.work.spent for task in tasks]),
        worst_job=worst_job,
        histogram=histogram,
        jobs=_jobs(counted, name),
    )


def _vm(counted: CountedRuns, name: str) -> results.VmResult:
    guests = [build.guests[name].vcpus for build in counted.builds]
    return results.VmResult(
        cpu_share=counted.per_drawn_time([sum(v.waits.work for v in vcpus) for vcpus in guests]),
        held_share=counted.per_drawn_time([sum(v.held for v in vcpus) for vcpus in guests]),
    )


def _interrupt(counted: CountedRuns, name: str) -> results.InterruptResult:
    lines = [build.devices[name] for build in counted.builds]
    outcomes = [line.outcomes for line in lines if line.outcomes is not None]
    latencies, histogram = summarise(each.latencies for each in outcomes)
    kept = [np.array(each.samples, np.int64) for each in outcomes if each.samples is not None]
    subject = Subject("interrupts", name, counted.system.lines[name].deadline)
    return results.InterruptResult(
        raised=sum(line.raised for line in lines),
        lost=sum(line.lost for line in lines),
        missed=subject.deadline and sum(run.showings[subject].missed for run in counted.runs),
        deadline_ns=subject.deadline,
        latency_ns=latencies,
        stages_ns={stage: _stats(getattr(each, stage) for each in outcomes) for stage in STAGES},
        back_end_ns=_stats(each.back_end for each in outcomes),
        delay_ns=_stats(each.delays for each in outcomes),
        interference_ns=_stats(each.interference for each in outcomes),
        waiting_ns=_stats(each.waits for each in outcomes),
        histogram=histogram,
        latencies_ns=np.concatenate(kept) if kept else None,
    )


def _camera(counted: CountedRuns, name: str) -> results.CameraResult:
    lines = [build.devices[name] for build in counted.builds]
    outcomes = [line.task.outcomes for line in lines if line.task is not None]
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
    showings = [run.showings[subject] for run in counted.runs]
    latencies, histogram = summarise(build.chains[name].latencies for build in counted.builds)
    flows = [build.flows[name] for build in counted.builds if name in build.flows]
    return results.ChainResult(
        started=sum(showing.started for showing in showings),
        completed=sum(showing.completed for showing in showings),
        missed=sum(showing.missed for showing in showings),
        miss_ratio=fmean(counted.miss_ratios(subject)),
        deadline_ns=subject.deadline,
        latency_ns=latencies,
        age_ns=latencies if flows else None,
        reaction_ns=_stats(flow.reactions.latencies for flow in flows) if flows else None,
        histogram=histogram,
    )


def _core(builds: Sequence[Build], number: int) -> results.CoreResult:
    runs = [build.machine.cores[number] for build in builds]
    times = {
        cause: sum(core.accounts[index].total for core in runs)
        for index, cause in enumerate(ledger.CAUSES)
    }
    times["idle"] += times.pop("idle_exit")  # a delay, during which nothing runs
    blames = (core.blame for core in runs)
    return results.CoreResult(times, _by_source(zip(builds, blames, strict=True)))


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


def used_costs(build: Build) -> Iterator[ResolvedCost]:
    paid = build.machine.agenda.paid
    yield from (cost for draws, cost in build.drawn if draws.used)
    for line, path in build.line_builder.costs.items():
        for part, costs in path.items() if line.raised or line.costs.used else ():
            cause = "message_copy" if part == "host_isr" and line.is_message else part
            if part in _ALWAYS_PAID or paid >> ledger.CAUSES.index(cause) & 1:
                yield from costs


def _assumed_costs(builds: Sequence[Build]) -> tuple[results.AssumedCost, ...]:
    used = {cost.name: cost for build in builds for cost in used_costs(build)}
    assumed = [
        results.AssumedCost(name, cost.expectation, cost.range, cost.reason)
        for name, cost in used.items()
        if cost.basis == "assumed" and cost.reason
    ]
    assumed += [
        results.AssumedCost(
            each.name, each.typical, (0, round(each.worst)), ". ".join(each.assumptions)
        )
        for each in builds[0].system.neighbours.exposures
        if each.assumptions
    ]
    order = {name: index for index, name in enumerate(COSTS)}
    return tuple(sorted(assumed, key=lambda c: (order.get(c.name, len(order)), c.name)))


def _overloads(build: Build, result: results.Result) -> Iterator[str]:
    for name, task in result.tasks.items():
        if build.tasks[name].capacity == build.backlog and task.skipped:
            yield (
                f"{name} is overloaded: with {build.backlog} jobs waiting, "
                f"{task.skipped} more were dropped and count as missed"
            )
    for name, line in result.interrupts.items():
        if line.lost:
            yield (
                f"interrupt storm on {name}: with {build.backlog} waiting, "
                f"{line.lost} more were lost"
            )


def spans_of(build: Build) -> tuple[results.Span, ...]:
    """Pieces that only bookkeeping parted are joined again."""
    spans: list[results.Span] = []
    for core, start, end, cause, *names in sorted(build.trace.spans if build.trace else []):
        span = results.Span(core, start, end, ledger.CAUSES[cause], *(n or None for n in names))
        if spans and replace(spans[-1], start_ns=start, end_ns=end) == span:
            span = replace(spans.pop(), end_ns=end)
        spans.append(span)
    return tuple(spans)


def with_trace(result: results.Result, build: Build) -> results.Result:
    warnings = result.warnings
    if build.trace is not None and len(build.trace.spans) == TRACE_SPANS:
        warnings += (f"the trace stops after {TRACE_SPANS} spans; choose a shorter window",)
    return replace(result, trace=spans_of(build), warnings=warnings)


def collect(
    counted: CountedRuns,
    conclusion: Conclusion,
    phasing: results.Phasings,
    assessments: Sequence[Assessment] = (),
) -> results.Result:
    system, builds = counted.system, counted.builds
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
        cores=tuple(_core(builds, number) for number in range(scenario.platform.cores)),
        power=None,
        assumed_costs=_assumed_costs(builds),
        assumptions=tuple(system.neighbours.assumptions),
        warnings=(),
        phasing=phasing,
    )
    warnings = (*system.warnings, *scheduler_warnings(system), *_overloads(builds[0], result))
    return with_trace(replace(result, power=_power(system, result), warnings=warnings), builds[0])
