"""A window of a simulation in the Trace Event Format, which Perfetto opens.

The format's times are microseconds, and complete events on one thread must nest or be apart.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from hyperlag.cli.report.tracks import Track, tracks
from hyperlag.cli.report.worst import (
    Window,
    around_worst_job,
    explain,
    longest_window,
    replay,
    worst_tasks,
)
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import write_file
from hyperlag.model.base.units import format_duration
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result, Span

MOST_EVENTS = 50_000
"""Jobs and interrupts in one trace; each makes some twenty slices."""
_KINDS = ("Worst job", "Cores", "vCPUs", "Tasks", "Interrupts")

Event = dict[str, Any]


def _lanes(track: Track) -> Iterator[tuple[str, list[Span]]]:
    """The track whole; or, if it was on two cores at once, a lane for each core."""
    spans = track.spans
    if all(one.end_ns <= after.start_ns for one, after in pairwise(spans)):
        yield track.name, spans
        return
    by_core = defaultdict(list)
    for span in spans:
        by_core[span.core].append(span)
    for core, own in sorted(by_core.items()):
        yield f"{track.name} on core {core}", own


def _slice(span: Span, thread: Event) -> Event:
    details = {"core": span.core, "vcpu": span.vcpu, "subject": span.subject, "from": span.source}
    return {
        "name": span.subject if span.cause == "work" and span.subject else span.cause,
        "cat": span.cause,
        "ph": "X",
        "ts": span.start_ns / 1000,
        "dur": (span.end_ns - span.start_ns) / 1000,
        "args": {key: value for key, value in details.items() if value is not None},
        **thread,
    }


def _name(kind: str, name: str, thread: Event) -> Event:
    return {"name": f"{kind}_name", "ph": "M", "args": {"name": name}, **thread}


def _worst_job(result: Result, window: Window, thread: Event) -> Iterator[Event]:
    for name in worst_tasks(result)[:1]:
        task = result.tasks[name]
        assert task.worst_job is not None
        due = task.worst_job.due_ns
        start, end = max(due, window[0]), min(due + task.worst_job.response_ns, window[1])
        if start >= end:
            return
        yield _name("thread", name, thread)
        details = {"why": explain(name, task), "breakdown_ns": task.worst_job.breakdown_ns}
        job = Span(0, start, end, "job", None, None)
        yield _slice(job, thread) | {"name": "due to completion", "args": details}
        if task.deadline_ns and window[0] <= due + task.deadline_ns <= window[1]:
            instant = {"ph": "i", "s": "t", "ts": (due + task.deadline_ns) / 1000}
            yield {"name": "deadline", "cat": "job", **instant, **thread}


def trace_events(result: Result, spans: list[Span], window: Window) -> list[Event]:
    # Perfetto takes a thread whose number is a process's for that process's main thread.
    pids = {kind: pid for pid, kind in enumerate(_KINDS, 1)}
    events = [_name("process", kind, {"pid": pid, "tid": pid}) for kind, pid in pids.items()]
    events += _worst_job(result, window, {"pid": pids["Worst job"], "tid": 100})
    lanes = [(track.kind, *lane) for track in tracks(spans) for lane in _lanes(track)]
    for tid, (kind, name, own) in enumerate(lanes, 101):
        thread = {"pid": pids[kind], "tid": tid}
        events += [_name("thread", name, thread), *(_slice(span, thread) for span in own)]
    return events


def _checked(window: Window, result: Result) -> Window:
    start, end = window[0], min(window[1], result.duration_ns)
    if not 0 <= start < end:
        raise InputError(
            f"the trace's window is empty; choose one between 0s and the end of the run, "
            f"{format_duration(result.duration_ns)}"
        )
    if end - start > (longest := longest_window(result, MOST_EVENTS)):
        raise InputError(
            f"the trace's window holds more than {MOST_EVENTS:,} jobs and interrupts; "
            f"shorten it to {format_duration(0.99 * longest)}"
        )
    return start, end


def write_trace(
    scenario: Scenario,
    result: Result,
    path: Path,
    window: Window | None = None,
    profile: Profile | None = None,
) -> Window:
    """Write the window, by default one around the worst job, and return it."""
    window = _checked(window or around_worst_job(result, 5, MOST_EVENTS // 10), result)
    document = {
        "traceEvents": trace_events(result, replay(scenario, result, window, profile), window),
        "displayTimeUnit": "ns",
        "otherData": {"label": result.label, "profile": result.profile, "seed": result.seed},
    }
    write_file(path, json.dumps(document, separators=(",", ":")) + "\n")
    return window
