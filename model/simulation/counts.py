"""What a finished machine has counted, as plain values that outlive it and that pickle."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from hyperlag.model.machine import ledger, state
from hyperlag.model.machine.outcomes import ChainOutcomes
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import STAGES
from hyperlag.model.simulation import results
from hyperlag.model.simulation.build import TRACE_SPANS, Build

_ALWAYS_PAID = ("wire", "host_work", "guest_handler", "guest_wakeup")
_JOB_PARTS = ("own_work", "jitter", "earlier_jobs", "back_end")
_WAITS = [cause for cause in results.WAITING if cause not in (*_JOB_PARTS, "other_tasks")]
_BREAKDOWN = attrgetter(*_JOB_PARTS, "waits.work", *(f"waits.{cause}" for cause in _WAITS))
_LINE_PARTS = (*STAGES, "back_end", "delays", "interference", "waits")

# These are made for every task of every run, and a frozen class takes thrice as long to make.


@dataclass(slots=True)
class RecordedTimes:
    count: int
    total: int
    least: int
    greatest: int
    """-1 if there was none."""
    middles: Sequence[int]
    counts: Sequence[int]


@dataclass(slots=True)
class TaskCounts:
    released: int
    late: int
    aborted: int
    skipped: int
    overdue: int
    backlog: int
    is_at_limit: bool
    """Its queue is as long as the simulator allows, and not set by the scenario."""
    longest_miss_run: int
    worst_window: int
    batch_length: int
    batch_misses: Sequence[int]
    responses: RecordedTimes
    start_to_finish: RecordedTimes
    intervals: RecordedTimes | None
    samples: Sequence[int] | None
    work: int
    longest: int
    longest_due: int
    longest_completed: bool
    longest_parts: tuple[int, ...]
    longest_blame: Counter[str] | None

    @property
    def worst_job(self) -> results.WorstJob | None:
        if self.longest < 0:
            return None
        parts = dict(zip((*_JOB_PARTS, "other_tasks", *_WAITS), self.longest_parts, strict=True))
        parts["other_tasks"] -= parts["own_work"]
        breakdown = {cause: parts[cause] for cause in results.WAITING}
        sources = by_source([self.longest_blame])
        return results.WorstJob(
            self.longest_due, self.longest, self.longest_completed, breakdown, sources
        )


@dataclass(slots=True)
class LineCounts:
    raised: int
    lost: int
    late: int
    overdue: int
    longest: int
    longest_raised_at: int
    batch_misses: Sequence[int]
    latencies: RecordedTimes
    parts: dict[str, RecordedTimes]
    samples: Sequence[int] | None


@dataclass(slots=True)
class ChainCounts:
    missed: int
    latencies: RecordedTimes


@dataclass(slots=True)
class RunCounts:
    tasks: dict[str, TaskCounts]
    """Without the kernel's threads."""
    lines: dict[str, LineCounts]
    chains: dict[str, ChainCounts]
    """Of a chain that shares data, the ages."""
    reactions: dict[str, ChainCounts]
    vm_work: dict[str, int]
    vm_held: dict[str, int]
    core_times: list[list[int]]
    """By the ledger's causes."""
    core_blame: list[Counter[str] | None]
    assumed_costs: dict[str, ResolvedCost]
    """Those that the run used."""
    backlog: int
    trace: tuple[results.Span, ...]
    trace_is_full: bool


def counts_of(build: Build) -> RunCounts:
    cores = build.machine.cores
    return RunCounts(
        {name: _task(build, task) for name, task in build.tasks.items() if task.serves is None},
        {name: _line(line) for name, line in build.devices.items()},
        {name: _chain(chain) for name, chain in build.chains.items()},
        {name: _chain(flow.reactions) for name, flow in build.flows.items()},
        {name: sum(v.waits.work for v in guest.vcpus) for name, guest in build.guests.items()},
        {name: sum(v.held for v in guest.vcpus) for name, guest in build.guests.items()},
        [list(core.accounts) for core in cores],
        [_blame(build, core.blame) for core in cores],
        {cost.name: cost for cost in _used_costs(build) if cost.basis == "assumed"},
        build.backlog,
        spans_of(build),
        build.trace is not None and len(build.trace.spans) == TRACE_SPANS,
    )


_NOTHING = RecordedTimes(0, 0, 0, -1, (), ())


def recorded(recorder: Recorder) -> RecordedTimes:
    middles, counts = recorder.bins()
    if not counts:
        return _NOTHING
    extremes = recorder.least, recorder.greatest
    return RecordedTimes(recorder.count, recorder.total(), *extremes, middles, counts)


def _blame(build: Build, accounts: Iterable[int]) -> Counter[str] | None:
    if (pressure := build.machine.agenda.pressure) is None:
        return None
    return Counter(dict(zip(pressure.sources, accounts, strict=True)))


def by_source(blames: Sequence[Counter[str] | None]) -> dict[str, int]:
    times: Counter[str] = Counter()
    for blame in blames:
        times.update(blame)
    return dict((+times).most_common())


def _task(build: Build, task: state.TaskState) -> TaskCounts:
    outcomes, worst = task.outcomes, task.outcomes.worst
    return TaskCounts(
        released=outcomes.released,
        late=outcomes.late,
        aborted=outcomes.aborted,
        skipped=outcomes.skipped,
        overdue=outcomes.overdue,
        backlog=task.backlog,
        is_at_limit=task.capacity == build.backlog,
        longest_miss_run=outcomes.longest_miss_run,
        worst_window=outcomes.worst_window,
        batch_length=outcomes.batch_length,
        batch_misses=outcomes.batch_misses.copy(),
        responses=recorded(outcomes.responses),
        start_to_finish=recorded(outcomes.start_to_finish),
        intervals=None if outcomes.intervals is None else recorded(outcomes.intervals),
        samples=outcomes.samples,
        work=task.work.spent,
        longest=worst.response,
        longest_due=worst.due,
        longest_completed=worst.completed,
        longest_parts=_BREAKDOWN(worst),
        longest_blame=_blame(build, worst.waits.blame),
    )


def _line(line: state.InterruptSourceState) -> LineCounts:
    outcomes = line.outcomes
    assert outcomes is not None
    return LineCounts(
        raised=line.raised,
        lost=line.lost,
        late=outcomes.late,
        overdue=outcomes.overdue,
        longest=outcomes.worst_latency,
        longest_raised_at=outcomes.worst_raised_at,
        batch_misses=outcomes.batch_misses.copy(),
        latencies=recorded(outcomes.latencies),
        parts={part: recorded(getattr(outcomes, part)) for part in _LINE_PARTS},
        samples=outcomes.samples,
    )


def _chain(chain: ChainOutcomes) -> ChainCounts:
    return ChainCounts(chain.missed, recorded(chain.latencies))


def _used_costs(build: Build) -> Iterator[ResolvedCost]:
    bits = build.machine.agenda.paid
    paid = {*_ALWAYS_PAID, *(c for index, c in enumerate(ledger.CAUSES) if bits >> index & 1)}
    yield from (cost for draws, cost in build.drawn if draws.used)
    for line, path in build.line_builder.costs.items():
        for part, costs in path.items() if line.raised or line.costs.used else ():
            if ("message_copy" if part == "host_isr" and line.is_message else part) in paid:
                yield from costs


def spans_of(build: Build) -> tuple[results.Span, ...]:
    """Pieces that only bookkeeping parted are joined again."""
    spans: list[results.Span] = []
    for core, start, end, cause, *names in sorted(build.trace.spans if build.trace else []):
        span = results.Span(core, start, end, ledger.CAUSES[cause], *(n or None for n in names))
        if spans and replace(spans[-1], start_ns=start, end_ns=end) == span:
            span = replace(spans.pop(), end_ns=end)
        spans.append(span)
    return tuple(spans)
