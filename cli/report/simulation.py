"""The page of one simulation: will it meet its deadlines, and if not, why not?"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hyperlag.cli.formatting import duration
from hyperlag.cli.report.distributions import distribution_rows, stacked_bars
from hyperlag.cli.report.gantt import gantt
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.worst import around_worst_job, explain, replay, replay_options, worst_tasks
from hyperlag.model.base.files import write_file
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import (
    CORE_TIME,
    ChainResult,
    InterruptResult,
    Result,
    Span,
    TaskResult,
    WorstJob,
)
from hyperlag.validation.cases import Distributions
from hyperlag.validation.samples import path_means

_GANTT_EVENTS = 400
_PLOTS = 6
_BARS = 24
_NO_OVERHEAD = ("work", "idle", "guest_idle", "halt_polling")
_HAIRLINE = "Anything too short to see is drawn as a hairline."


def _rivals(spans: list[Span], name: str, job: WorstJob) -> list[tuple[str, int]]:
    """The tasks that ran longest on the job's cores while it waited."""
    start, end = job.due_ns, job.due_ns + job.response_ns
    during = [span for span in spans if span.end_ns > start and span.start_ns < end]
    cores = {span.core for span in during if span.subject == name}
    times: Counter[str] = Counter()
    for span in during:
        if span.cause == "work" and span.subject not in (name, None) and span.core in cores:
            times[str(span.subject)] += min(span.end_ns, end) - max(span.start_ns, start)
    return times.most_common(3)


def _first_stages(spans: list[Span], due: int) -> int:
    """When the first unbroken run of overheads after `due` ends."""
    tasks = {span.subject for span in spans if span.cause == "work"}
    stages = [s for s in spans if s.cause not in (*_NO_OVERHEAD, "stall") and s.end_ns > due]
    stages = [s for s in stages if not (s.source and s.subject in tasks)]
    stages.sort(key=lambda span: span.start_ns)
    end = stages[0].start_ns if stages else due
    for span in stages:
        if span.start_ns <= end:
            end = max(end, span.end_ns)
    return end


def _timelines(scenario: Scenario, result: Result, profile: Profile | None) -> Iterator[Picture]:
    window = around_worst_job(result, 0.2, _GANTT_EVENTS)
    spans = replay(scenario, result, window, profile)
    name = next(iter(worst_tasks(result)), None)
    if name is None:
        yield picture(gantt(spans, window, None, 0, {}), "The start of the run", _HAIRLINE)
        return
    job, deadline = result.tasks[name].worst_job, result.tasks[name].deadline_ns
    assert job is not None
    due, end = job.due_ns, job.due_ns + job.response_ns
    marks = {"due": due} | ({"completed": end} if job.completed else {})
    marks |= {"deadline": due + deadline} if deadline else {}
    caption = f"It was due at {due / 1e9:.6f} s. "
    if end > window[1]:
        caption += f"Only its first {duration(window[1] - due)} fit. "
    elif rivals := _rivals(spans, name, job):
        ran = ", ".join(f"{rival} for {duration(time)}" for rival, time in rivals)
        caption += f"Meanwhile its cores ran {ran}. "
    if job.interference_ns:
        lost = ", ".join(f"{duration(ns)} from {vm}" for vm, ns in job.interference_ns.items())
        caption += f"Interference is drawn ahead of the work that it slowed: {lost}. "
    figure = gantt(spans, window, name, due, marks)
    yield picture(figure, f"Around the worst job of {name}", caption + _HAIRLINE)
    path = _first_stages(spans, due) - due
    if 0 < 20 * path < window[1] - window[0]:
        figure = gantt(spans, (due - path // 10, due + path * 3 // 2), name, due, marks)
        yield picture(figure, "Its release, enlarged", "The first overheads after it was due.")


def _responses(result: Result) -> Iterator[Picture]:
    outcomes: dict[str, TaskResult | ChainResult] = {
        n: result.tasks[n] for n in worst_tasks(result)
    }
    pairs = [
        Distributions(
            name,
            outcome.histogram,
            marks={"deadline": outcome.deadline_ns} if outcome.deadline_ns else {},
            axis="Age" if getattr(outcome, "age_ns", None) else "Response",
        )
        for name, outcome in (outcomes | result.chains).items()
        if outcome.histogram.values
    ]
    if pairs:
        caption = "Completed jobs only. A deadline far beyond them is left off."
        caption += f" The worst {_PLOTS} of {len(pairs)} are shown." * (len(pairs) > _PLOTS)
        yield picture(distribution_rows(pairs[:_PLOTS]), "Response times", caption)


def _latencies(lines: dict[str, InterruptResult]) -> Iterator[Picture]:
    delayed = [(name, line) for name, line in lines.items() if line.latency_ns.max]
    delayed.sort(key=lambda entry: entry[1].latency_ns.max or 0, reverse=True)
    if delayed:
        pairs = [Distributions(n, line.histogram, axis="Latency") for n, line in delayed[:_PLOTS]]
        caption = "From the interrupt to the start of the guest's handler, the slowest first."
        yield picture(distribution_rows(pairs), "Interrupt latencies", caption)
        means = {name: path_means(line) for name, line in delayed[:_BARS]}
        caption = "Where the profile rests on end-to-end measurements, the split is inferred."
        yield picture(stacked_bars(means, "Mean latency", True), "By stage", caption)


def _core_times(result: Result) -> Iterator[Picture]:
    shares = {
        f"core {number}": {cause: 100 * ns / result.duration_ns for cause, ns in times.items()}
        for number, times in enumerate(core.time_ns for core in result.cores[:_BARS])
    }
    caption = f"The first {_BARS} cores are shown." * (len(result.cores) > _BARS)
    yield picture(stacked_bars(shares, "Share of the run", False), "Each core's time", caption)
    overheads = {
        core: {cause: share for cause, share in parts.items() if cause not in _NO_OVERHEAD}
        for core, parts in shares.items()
    }
    if any(share for parts in overheads.values() for share in parts.values()):
        yield picture(stacked_bars(overheads, "Share of the run", False), "The overheads alone")


def write_simulation_page(
    scenario: Scenario, result: Result, path: Path, profile: Profile | None = None
) -> None:
    """`result` must come from `scenario` and `profile`: they are simulated again for the chart."""
    totals: Counter[str] = Counter()
    for core in result.cores:
        totals.update(core.time_ns)
    page = render_page(
        "simulation.html",
        scenario=scenario,
        title=Path(scenario.where).name,
        result=result,
        worst=worst_tasks(result),
        explain=explain,
        replay_options=" ".join(replay_options(result)) if result.phasing.trials else "",
        timelines=list(_timelines(scenario, result, profile)),
        responses=list(_responses(result)),
        latencies=list(_latencies(result.interrupts)),
        core_times=list(_core_times(result)),
        meanings=CORE_TIME,
        totals=[(cause, ns) for cause, ns in totals.most_common() if ns],
    )
    write_file(path, page)
