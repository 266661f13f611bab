"""Reads a finished machine into a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hyperlag.model.machine import ledger, state
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.warnings import known_traps
from hyperlag.model.simulation import results
from hyperlag.model.simulation.build import TRACE_SPANS, Build
from hyperlag.model.simulation.intervals import miss_ratio_interval

_ALWAYS_PAID = ("wire", "host_work", "guest_handler", "guest_wakeup")


def summarise(recorder: Recorder) -> tuple[Stats, results.Histogram]:
    middles, counts = recorder.bins()
    histogram = results.Histogram(tuple(middles), tuple(counts))
    if not counts:
        return Stats(), histogram
    values = np.array(middles, dtype=float)
    ranks = np.ceil(np.array(list(PERCENTILES.values())) * recorder.count - 1e-6)
    levels = [middles[index] for index in np.searchsorted(np.cumsum(counts), ranks)]
    deviations = values - np.average(values, weights=counts)
    stats = Stats(
        count=recorder.count,
        min=recorder.least,
        mean=recorder.total() / recorder.count,
        max=recorder.greatest,
        std=float(np.sqrt(np.average(deviations**2, weights=counts))),
        **dict(zip(PERCENTILES, levels, strict=True)),
    )
    return stats, histogram


def _stats(recorder: Recorder) -> Stats:
    return summarise(recorder)[0]


def _worst_job(task: state.TaskState) -> results.WorstJob | None:
    worst = task.outcomes.worst
    if worst.response < 0:
        return None
    parts = {
        "own_work": worst.own_work,
        "jitter": worst.jitter,
        "earlier_jobs": worst.earlier_jobs,
        "other_tasks": worst.waits.work - worst.own_work,
    }
    breakdown = {c: parts[c] if c in parts else getattr(worst.waits, c) for c in results.WAITING}
    return results.WorstJob(worst.due, worst.response, worst.completed, breakdown)


def _task(system: System, name: str, task: state.TaskState) -> results.TaskResult:
    outcomes, given = task.outcomes, system.tasks[name]
    responses, histogram = summarise(outcomes.responses)
    missed = outcomes.late + outcomes.aborted + outcomes.skipped + outcomes.overdue
    jobs = None
    if outcomes.samples is not None:
        jobs = results.Jobs(*np.array(outcomes.samples, dtype=np.int64).reshape(-1, 2).T)
    result = results.TaskResult(
        released=outcomes.released,
        completed=outcomes.responses.count,
        late=outcomes.late,
        missed=missed,
        aborted=outcomes.aborted,
        skipped=outcomes.skipped,
        miss_ratio=int(missed) / max(int(outcomes.released), 1),
        miss_ratio_interval=miss_ratio_interval(outcomes.batch_misses, outcomes.released),
        longest_miss_run=outcomes.longest_miss_run,
        deadline_ns=given.deadline,
        response_ns=responses,
        jitter_ns=None if responses.max is None else responses.max - (responses.min or 0),
        cpu_share=int(task.work.spent) / system.scenario.duration,
        worst_job=_worst_job(task),
        histogram=histogram,
        jobs=jobs,
    )
    if given.release == "busy":  # the machine runs it as one endless job
        return replace(result, released=0, miss_ratio_interval=(0.0, 0.0), worst_job=None)
    return result


def _interrupt(line: state.InterruptSourceState) -> results.InterruptResult:
    outcomes = line.outcomes
    assert outcomes is not None
    latencies, histogram = summarise(outcomes.latencies)
    samples = outcomes.samples
    return results.InterruptResult(
        raised=line.raised,
        lost=line.lost,
        latency_ns=latencies,
        stages_ns={stage: _stats(getattr(outcomes, stage)) for stage in STAGES},
        delay_ns=_stats(outcomes.delays),
        waiting_ns=_stats(outcomes.waits),
        histogram=histogram,
        latencies_ns=None if samples is None else np.array(samples, dtype=np.int64),
    )


def _camera(line: state.InterruptSourceState, seconds: float) -> results.CameraResult:
    assert line.task is not None
    outcomes = line.task.outcomes
    assert outcomes.intervals is not None
    ages, frame_times = _stats(outcomes.responses), _stats(outcomes.intervals)
    processed = ages.count or 0
    return results.CameraResult(
        frames=line.raised,
        processed=processed,
        dropped=outcomes.skipped + outcomes.aborted,
        frame_rate=processed / seconds,
        frame_time_ns=frame_times,
        frame_age_ns=ages,
    )


def _chain(build: Build, name: str) -> results.ChainResult:
    given, chain = build.system.scenario.chains[name], build.chains[name]
    started = build.tasks[given.tasks[0]].outcomes.released
    latencies, histogram = summarise(chain.latencies)
    ratio = int(chain.missed) / max(int(started), 1)
    return results.ChainResult(
        started, chain.latencies.count, chain.missed, ratio, given.deadline, latencies, histogram
    )


def _core(core: state.Core) -> results.CoreResult:
    times = {cause: a.total for cause, a in zip(ledger.CAUSES, core.accounts, strict=True)}
    times["idle"] += times.pop("idle_exit")  # a delay, during which nothing runs
    return results.CoreResult(times)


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


def _used_costs(build: Build) -> Iterator[ResolvedCost]:
    paid = build.machine.agenda.paid
    yield from (cost for draws, cost in build.drawn if draws.used)
    for line, path in build.line_builder.costs.items():
        for part, costs in path.items() if line.raised or line.costs.used else ():
            cause = "message_copy" if part == "host_isr" and line.is_message else part
            if part in _ALWAYS_PAID or paid >> ledger.CAUSES.index(cause) & 1:
                yield from costs


def _assumed_costs(build: Build) -> tuple[results.AssumedCost, ...]:
    assumed = {
        cost.name: results.AssumedCost(cost.name, cost.expectation, cost.range, cost.reason)
        for cost in _used_costs(build)
        if cost.basis == "assumed" and cost.reason
    }
    order = {name: index for index, name in enumerate(COSTS)}
    return tuple(sorted(assumed.values(), key=lambda c: (order.get(c.name, len(order)), c.name)))


def _overloads(system: System, build: Build) -> Iterator[str]:
    for name in system.tasks:
        task = build.tasks[name]
        if task.capacity == build.backlog and task.outcomes.skipped:
            yield (
                f"{name} is overloaded: with {build.backlog} jobs waiting, "
                f"{task.outcomes.skipped} more were dropped and count as missed"
            )
    for name, line in build.devices.items():
        if line.lost:
            yield (
                f"interrupt storm on {name}: with {build.backlog} waiting, "
                f"{line.lost} more were lost"
            )
    if build.trace is not None and len(build.trace.spans) == TRACE_SPANS:
        yield f"the trace stops after {TRACE_SPANS} spans; choose a shorter window"


def _spans(build: Build) -> tuple[results.Span, ...]:
    """Pieces that only bookkeeping parted are joined again."""
    spans: list[results.Span] = []
    for core, start, end, cause, vcpu, subject in sorted(build.trace.spans if build.trace else []):
        span = results.Span(core, start, end, ledger.CAUSES[cause], vcpu or None, subject or None)
        if spans and replace(spans[-1], start_ns=start, end_ns=end) == span:
            span = replace(spans.pop(), end_ns=end)
        spans.append(span)
    return tuple(spans)


def collect(system: System, build: Build) -> results.Result:
    scenario = system.scenario
    duration = scenario.duration
    result = results.Result(
        duration_ns=duration,
        seed=scenario.seed,
        profile=system.costs.profile.name,
        tasks={name: _task(system, name, build.tasks[name]) for name in system.tasks},
        vms={
            name: results.VmResult(
                cpu_share=sum(vcpu.waits.work for vcpu in build.guests[name].vcpus) / duration,
                held_share=sum(vcpu.held for vcpu in build.guests[name].vcpus) / duration,
            )
            for name in system.vms
        },
        interrupts={name: _interrupt(build.devices[name]) for name in system.lines},
        cameras={name: _camera(build.devices[name], duration / 1e9) for name in scenario.cameras},
        chains={name: _chain(build, name) for name in scenario.chains},
        cores=tuple(_core(core) for core in build.machine.cores),
        power=None,
        assumed_costs=_assumed_costs(build),
        warnings=(*system.warnings, *known_traps(system), *_overloads(system, build)),
        trace=_spans(build),
    )
    return replace(result, power=_power(system, result))
