"""One job on a time line, with a row for whatever delayed it and for nothing else.

The rows are plain HTML, as a page can hold one for each of hundreds of tasks.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hyperlag.cli.formatting import duration, set_options
from hyperlag.cli.report.worst import Window, explain, longest_window, worst_tasks
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.results import Result, Span, TaskResult
from hyperlag.model.simulation.run import run_once

_EVENTS, _RIVALS, _FINEST = 2000, 8, 0.2
_OWN = "Its own work", "own"
_KINDS = {
    "interference": ("Slowed by other cores", "interference"),
    "stall": ("Stalls of the core", "stall"),
    **dict.fromkeys(("idle", "guest_idle", "halt_polling"), ("Core idle", "idle")),
    **dict.fromkeys(("guest_handler", "guest_wakeup", "task_switch"), ("Guest kernel", "kernel")),
}


@dataclass(frozen=True)
class JobRow:
    title: str
    kind: str
    bars: list[tuple[float, float]]
    """Starts and ends, in percent of the width."""
    total_ns: int


@dataclass(frozen=True)
class JobChart:
    rows: list[JobRow]
    length_ns: int
    """From the instant that it was due to the right-hand edge."""
    deadline: float | None
    """In percent of the width; None if it is beyond the edge."""
    cores: list[int]


@dataclass(frozen=True)
class WorstJobView:
    name: str
    task: TaskResult
    summary: str
    chart: JobChart | None
    replay: str


def _bars(spans: Sequence[Span], window: Window) -> list[tuple[float, float]]:
    bars: list[tuple[float, float]] = []
    for span in sorted(spans, key=lambda span: span.start_ns):
        start, end = (
            100 * (min(max(time, window[0]), window[1]) - window[0]) / (window[1] - window[0])
            for time in (span.start_ns, span.end_ns)
        )
        if bars and start < bars[-1][1] + _FINEST:
            start, end = bars[-1][0], max(end, bars.pop()[1])
        bars.append((start, end))
    return bars


def _is_beside(span: Span, running: Sequence[Span], job: Window) -> bool:
    """Whether it ran on another core while the job ran, and so did not keep the job waiting."""
    shared = (min(s.end_ns, span.end_ns) - max(s.start_ns, span.start_ns) for s in running)
    return sum(ns for ns in shared if ns > 0) >= min(span.end_ns, job[1]) - max(
        span.start_ns, job[0]
    )


def _row_of(span: Span, name: str) -> tuple[str, str]:
    if span.cause == "work" and span.subject == name:
        return _OWN
    if span.cause == "work":
        return str(span.subject), "other"
    return _KINDS.get(span.cause, ("Host and interrupt path", "host"))


def job_chart(
    system: System,
    name: str,
    spans: Sequence[Span],
    job: Window,
    deadline: int | None,
    queued: int = 0,
) -> JobChart:
    """`job` runs from when it was due to its end. `name` is a task's, or an interrupt's.

    `queued` is how long earlier jobs of the same task went first.
    """
    due, end = job
    during = [span for span in spans if span.end_ns > due and span.start_ns < end]
    own = [span for span in during if span.subject == name]
    running = [span for span in own if span.cause in ("work", "interference")]
    cores = {span.core for span in own}
    waited = end - due - sum(min(s.end_ns, end) - max(s.start_ns, due) for s in running)
    if name in system.tasks and (not cores or 2 * waited > end - due):
        cores = {c for vcpu in system.vcpus_of(system.tasks[name]) for c in vcpu.cores}
    rows: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in during:
        if span.subject == name or (span.core in cores and not _is_beside(span, running, job)):
            rows[_row_of(span, name)].append(span)

    if queued and (work := rows.pop(_OWN, None)):
        turn = due + queued
        earlier = [replace(s, end_ns=min(s.end_ns, turn)) for s in work if s.start_ns < turn]
        later = [replace(s, start_ns=max(s.start_ns, turn)) for s in work if s.end_ns > turn]
        rows |= {k: v for k, v in ((_OWN, later), (("Its earlier jobs", "other"), earlier)) if v}

    def total(key: tuple[str, str]) -> int:
        return sum(min(span.end_ns, end) - max(span.start_ns, due) for span in rows[key])

    for key in sorted((key for key in rows if key[1] == "other"), key=total, reverse=True)[
        _RIVALS:
    ]:
        rows["Further tasks", "other"] += rows.pop(key)
    length = max(end - due, deadline if deadline and deadline < 3 * (end - due) else 0, 1)
    clipped = due, due + length

    def bars(key: tuple[str, str]) -> list[tuple[float, float]]:
        edge = 100 * (end - due) / length
        return [(start, min(stop, edge)) for start, stop in _bars(rows[key], clipped)]

    order = sorted(rows, key=lambda key: (key[1] != "own", -total(key)))
    place = 100 * deadline / length if deadline and deadline <= length else None
    return JobChart(
        [JobRow(*key, bars(key), total(key)) for key in order], length, place, sorted(cores)
    )


def worst_jobs(system: System, result: Result, seconds: float) -> Iterator[WorstJobView]:
    """The worst first. Each chart takes a replay, so those beyond `seconds` of CPU have none."""
    until, longest = time.process_time() + seconds, longest_window(result, _EVENTS)
    for name in worst_tasks(result):
        task, chart = result.tasks[name], None
        job, run = task.worst_job, task.worst_run
        assert job is not None and run is not None
        window = job.due_ns, job.due_ns + max(min(job.response_ns, longest), 1)
        if time.process_time() < until:
            alone = system.scenario.with_settings(run.settings)
            alone = alone.model_copy(update={"duration": window[1]})
            spans = run_once(alone, system.costs.profile, trace=window).trace
            queued = job.breakdown_ns["jitter"] + job.breakdown_ns["earlier_jobs"]
            chart = job_chart(system, name, spans, window, task.deadline_ns, queued)
        summary = explain(name, task)
        if chart and job.response_ns > longest:
            summary += f" The chart shows its first {duration(longest)}."
        yield WorstJobView(name, task, summary, chart, " ".join(set_options(run.settings)))
