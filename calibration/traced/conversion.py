"""A scheduler trace as a scenario: one Linux guest, whose vCPUs are the traced cores."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from hyperlag.calibration.traced.activity import (
    PARTIAL,
    TracedActivity,
    TracedThread,
    kernel_priority,
)
from hyperlag.calibration.traced.comparison import VM, ThreadComparison, compare
from hyperlag.calibration.traced.patterns import TracedJobs, spread
from hyperlag.calibration.traced.tasks import (
    DraftInterrupt,
    TracedTask,
    background,
    draft_interrupt,
    draft_task,
    is_real_time,
    matters,
    samples,
    scheduling_keys,
)
from hyperlag.model.base.errors import InputError, abridged, suggest
from hyperlag.model.base.files import is_file
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.converters.convert import Conversion, finish
from hyperlag.model.converters.draft import ConversionNotes, Settings
from hyperlag.model.measurements.source import BINARY_TRACES, Progress, open_source
from hyperlag.model.schedulers.base import MICROSECOND, SECOND

FORMAT = "scheduler trace"
_SIGNATURE = re.compile(r"^\s*# tracer: |[0-9](?:us.?)?: +(?:\w+:)?(?:sched|irq)_\w+:", re.M | re.I)
_CORES = re.compile(r"(?:^cpus=|#P:)([0-9]{1,3})\b", re.MULTILINE)
_MOST_TASKS = 200
_LISTED = 8


def is_trace(path: Path) -> bool:
    if not is_file(path):  # a pipe can be read only once
        return False
    try:
        with open_source(path) as source:
            return bool(_SIGNATURE.search(source.head))
    except InputError as error:  # reading a tracer's binary file says how to get its text
        return str(error).endswith(tuple(BINARY_TRACES.values()))


def convert_trace(
    path: Path,
    threads: Sequence[str] = (),
    *,
    tick: float | None = None,
    cores: int | None = None,
    folder: Path | None = None,
    settings: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> tuple[Conversion, dict[str, ThreadComparison]]:
    """The scenario, and how each of its tasks compares with the trace.

    `threads` are the IDs or names, with wildcards, of those that get a task of their own.
    `tick` is in nanoseconds, for a clock that counts ticks.
    """
    with open_source(path, progress) as source:
        activity = TracedActivity(source, tick)
    stated = _CORES.search(source.head[:2000])
    vcpus = max(max(activity.watched) + 1, int(stated[1]) if stated else 0)
    if cores and cores < vcpus:
        raise source.error(f"shows {vcpus} cores; give --cores {vcpus} or more")
    notes = ConversionNotes()
    notes.ignored += [f"{reason} ({count:,})" for reason, count in source.skipped.items() if count]
    notes.filled_in += source.notes
    own = _choose(activity, threads, path, notes)
    pooled = [t for t in activity.threads.values() if t.id not in own and any(t.costs)]
    pools = background(pooled, activity)
    names = _names({number: task.thread.name for number, task in own.items()}, pools)
    timed = [number for number, task in own.items() if not task.is_busy]
    drafts = (draft_interrupt(line, timed, activity) for line in activity.lines.values())
    lines = {draft.line.number: draft for draft in drafts if draft}
    names |= _names({n: f"{d.line.name}-{d.line.core}" for n, d in lines.items()}, {})
    tables = _task_tables(own, lines, names, vcpus, notes)
    _note_limits(activity, own, pooled, names, notes)
    guest = {"vcpus": vcpus, "scheduler": "linux", "tasks": tables | pools}
    document: Settings = {
        "description": f"Converted from a trace of {format_duration(activity.span)}.",
        "platform": {"cores": cores or vcpus},
        "hypervisor": {"scheduler": "null"},
        "vms": {VM: guest},
    }
    if lines:
        document["interrupts"] = {names[n]: {"vm": VM} | draft.table for n, draft in lines.items()}
    compared = compare(document, own, lines, names, activity, str(path))
    if low := [name.partition(".")[2] for name, each in compared.items() if each.optimistic]:
        missing = f"something that lengthens the traced responses of {abridged(low, _LISTED)}"
        notes.ignored.append(missing)
        notes.unmodelled.append(missing)
    return finish(document, notes, {str(path): FORMAT}, folder, settings), compared


def _choose(
    activity: TracedActivity, wanted: Sequence[str], path: Path, notes: ConversionNotes
) -> dict[int, TracedTask]:
    """By thread ID, the most urgent first."""
    threads = [thread for thread in activity.threads.values() if thread.costs]
    if wanted:
        matches = {word: [t for t in threads if _is_named(t, word)] for word in wanted}
        for word in (word for word in wanted if not matches[word]):
            known = suggest(word, sorted({thread.name for thread in threads}))
            raise InputError(f'{path}: no thread "{word}" runs in it; {known}')
        threads = list({t.id: t for found in matches.values() for t in found}.values())
    tasks = []
    for thread in threads:
        task = draft_task(thread, activity)
        if task and (wanted or matters(task, activity.span)):
            tasks.append(task)
        elif wanted:
            notes.filled_in.append(f"{thread.name} has too few jobs for a task; trace for longer")
    tasks.sort(key=lambda task: (min(task.thread.priority, 100), -task.jobs.costs.sum()))
    return {task.thread.id: task for task in tasks[: None if wanted else _MOST_TASKS]}


def _is_named(thread: TracedThread, word: str) -> bool:
    """The kernel keeps 15 characters of a name."""
    return word == str(thread.id) or word[:15] == thread.name or fnmatchcase(thread.name, word)


def _names(given: Mapping[int, str], taken: Mapping[str, object]) -> dict[int, str]:
    """Names that need no quotes in a file or a shell. Like ones get their numbers."""
    plain = {n: re.sub(r"\W+", "-", name[:60]).strip("-") or "thread" for n, name in given.items()}
    uses = Counter(name.casefold() for name in (*plain.values(), *taken))
    return {
        number: name if uses[name.casefold()] == 1 else f"{name}--{abs(number)}"
        for number, name in plain.items()
    }


def _task_tables(
    own: Mapping[int, TracedTask],
    lines: Mapping[int, DraftInterrupt],
    names: Mapping[int, str],
    vcpus: int,
    notes: ConversionNotes,
) -> dict[str, Settings]:
    releasers = _link(own, lines, names)
    reserved = _budgets(own, vcpus)
    tables: dict[int, Settings] = {}
    for number, task in own.items():
        table = tables[number] = task.release | scheduling_keys(task.thread.priority)
        if number in reserved:
            del table["priority"]
            table |= {"class": "deadline", "budget": write_duration(reserved[number])}
        elif len(used := _cores_used(task)) < vcpus:
            table["vcpus"] = used
        if released := [names[n] for n, releaser in releasers.items() if releaser == number]:
            table["releases"] = released
        if not task.is_busy:
            table["cost"] = samples(task.jobs.costs)
        if task.thread.priority < 0:
            notes.filled_in.append(
                f"{names[number]} is a deadline thread, whose reservation no trace shows: "
                + ("its budget is a guess" if number in reserved else "it is fifo 99 here")
            )
    return {names[number]: table for number, table in tables.items()}


def _cores_used(task: TracedTask) -> list[int]:
    time_on = task.thread.time_on
    often = {core for core, time in time_on.items() if time > 0.05 * sum(time_on.values())}
    if task.thread.born and not task.is_busy:  # it may have run elsewhere before it was pinned
        often.clear()
    return sorted(often.union(np.unique(task.jobs.cores).tolist()))


def _budgets(own: Mapping[int, TracedTask], vcpus: int) -> dict[int, int]:
    """A tenth above the longest job, if Linux would admit that."""
    periods = {n: t.period for n, t in own.items() if t.thread.priority < 0 and t.period}
    budgets = {n: int(1.1 * own[n].jobs.costs.max()) + 10 * MICROSECOND for n in periods}
    valid = all(max(budgets[n], 100 * MICROSECOND) <= periods[n] <= 4 * SECOND for n in periods)
    return budgets if valid and sum(budgets[n] / periods[n] for n in periods) < 0.9 * vcpus else {}


def _link(
    own: Mapping[int, TracedTask], lines: Mapping[int, DraftInterrupt], names: Mapping[int, str]
) -> dict[int, int]:
    """Let whatever wakes a thread once in each of its own turns release it."""
    releasers: dict[int, int] = {}

    def root(number: int) -> int:
        while number in releasers:
            number = releasers[number]
        return number

    for number, task in own.items():
        causes, counts = np.unique(task.jobs.causes, return_counts=True)
        cause = int(causes[counts.argmax()])
        if task.is_busy or counts.max() < 0.9 * len(task.jobs) or root(cause) == number:
            continue
        if (line := lines.get(cause)) and "releases" not in line.table:
            follows = _same_rate(task.jobs, line.mean_gap)
            line.table |= {"releases": names[number]} if follows else {}
        else:
            follows = cause in own and _follows(task, own[cause], counts.max())
        if follows:
            releasers[number] = cause
    for number, releaser in releasers.items():
        task, origin = own[number], root(number)
        task.release, task.period, task.offset = {}, None, None
        task.pattern = f"by {'interrupt ' * (releaser < PARTIAL)}{names[releaser]}"
        # Its default deadline would be the least gap, which may be next to nothing.
        if origin in lines and lines[origin].offset is None:
            task.release["deadline"] = lines[origin].table["period"]
        elif origin in own and "deadline" in own[origin].release:
            task.release["deadline"] = own[origin].release["deadline"]
    return releasers


def _same_rate(jobs: TracedJobs, mean_gap: float) -> bool:
    return bool(len(gaps := jobs.gaps) and abs(gaps.mean() - mean_gap) <= 0.05 * mean_gap)


def _follows(task: TracedTask, waker: TracedTask, wakeups: int) -> bool:
    """A task releases others as it ends, so one that is woken early keeps its own pattern.

    So does one that is steadier than its waker: a timer woke it, and the trace lacks the flags
    that would say so.
    """
    if waker.is_busy or not len(gaps := waker.jobs.gaps):
        return False
    late = task.thread.done_before[waker.thread.id] / wakeups >= waker.jobs.costs.mean() / 2
    steadier = 2 * spread(task.jobs.gaps) < spread(np.diff(waker.jobs.ends))
    return bool(late) and not steadier and _same_rate(task.jobs, gaps.mean())


def _note_limits(
    activity: TracedActivity,
    own: Mapping[int, TracedTask],
    pooled: Sequence[TracedThread],
    names: Mapping[int, str],
    notes: ConversionNotes,
) -> None:
    tasks = {names[number]: task for number, task in own.items()}
    heaviest = sorted(pooled, key=lambda thread: -sum(thread.time_on.values()))
    urgent = Counter(t.thread.priority for t in tasks.values() if is_real_time(t.thread))
    silent = sorted(set(activity.watched) - activity.switching_cores)
    filled_in = {
        "pooled as background load, unless chosen with --thread: {}": list(
            dict.fromkeys(thread.name or str(thread.id) for thread in heaviest)
        ),
        "a trace does not tell fifo from rr, which matters at the equal priorities of {}": [
            name for name, task in tasks.items() if urgent[task.thread.priority] > 1
        ],
        "jobs ran on into their next period, and were parted at the usual cost, in {}": [
            f"{name} ({task.jobs.overruns:,})" for name, task in tasks.items() if task.jobs.overruns
        ],
        "these ran for less than half of the trace, and run all the time here: {}": [
            name
            for name, task in tasks.items()
            if task.jobs.ends[-1] - task.jobs.releases[0] < activity.span / 2
        ],
    }
    ignored = {
        "the time that jobs sleep on the way, as for a lock or a device, in {}": [
            name for name, task in tasks.items() if task.jobs.suspends
        ],
        "spells at a higher priority, as when one is inherited through a lock, in {}": [
            name for name, task in tasks.items() if _is_boosted(task.thread)
        ],
        "much work outside whole jobs, as at a thread's start or exit, in {}": [
            name
            for name, task in tasks.items()
            if task.jobs.costs.sum() < 0.75 * sum(task.thread.time_on.values())
        ],
        "whatever ran without a context switch on core {}": [str(core) for core in silent],
    }
    notes.filled_in.append(
        "a trace shows no deadlines, so each is the period, or a sporadic task's mean gap; a task "
        "that sleeps has none"
        if own
        else "no thread has enough jobs for a task of its own; trace for longer"
    )
    notes.filled_in.append("each task may run on the cores where it was seen, and on no others")
    for found, into in ((filled_in, notes.filled_in), (ignored, notes.ignored)):
        into += [
            text.format(abridged(members, _LISTED)) for text, members in found.items() if members
        ]
    if activity.span < SECOND:
        notes.filled_in.append(
            f"it covers only {format_duration(activity.span)}, so rarer work is missing"
        )
    if not activity.wakeups:
        notes.filled_in.append(
            "it has no wake-ups, so a job counts as released when it first runs, and its traced "
            "response is too short; record sched_waking too"
        )
    if not any(line.costs for line in activity.lines.values()):
        notes.filled_in.append(
            "it has no interrupts, so their time is within the threads' costs, and what a "
            "hypervisor adds to each is missing; record the irq and irq_vectors events too"
        )


def _is_boosted(thread: TracedThread) -> bool:
    return any(kernel_priority(text) < thread.priority for text in thread.priorities)
