"""The converted scenario, simulated as it was traced, beside what the trace shows."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hyperlag.calibration.traced.activity import PARTIAL, TIMER, UNSEEN, TracedActivity
from hyperlag.calibration.traced.tasks import DraftInterrupt, TracedTask
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.draft import Settings
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.schedulers.base import MICROSECOND, SECOND
from hyperlag.model.simulation.run import run_once

VM = "traced"
TOLERANCE = 0.2
_SIMULATED_EVENTS = 200_000


@dataclass(frozen=True)
class ThreadComparison:
    thread: int
    pattern: str
    period_ns: int | None
    woken_by: dict[str, float]
    """The share of its jobs, for each cause of at least a twentieth."""
    scheduling: str
    cores: tuple[int, ...]
    cost_ns: Stats
    traced_response_ns: Stats
    predicted_response_ns: Stats
    optimistic: bool
    """The traced median or 99th percentile is more than a fifth above the predicted one."""


def compare(
    document: Settings,
    own: Mapping[int, TracedTask],
    lines: Mapping[int, DraftInterrupt],
    names: Mapping[int, str],
    activity: TracedActivity,
    where: str,
) -> dict[str, ThreadComparison]:
    """With the traced offsets, and no overheads beyond those within the traced costs."""
    if not own:
        return {}
    traced = copy.deepcopy(document)
    tasks = traced["vms"][VM]["tasks"]
    for drafts, tables in ((own, tasks), (lines, traced.get("interrupts", {}))):
        for number in drafts:
            if (offset := drafts[number].offset) is not None:
                tables[names[number]]["offset"] = write_duration(offset)
    traced["platform"]["profile"] = "ideal"
    traced["duration"] = write_duration(_duration(own, lines, activity))
    result = run_once(Scenario.from_document(traced, f"{where} (as converted)"))
    compared = {}
    for number, task in own.items():
        table, jobs, name = tasks[names[number]], task.jobs, f"{VM}.{names[number]}"
        predicted = result.tasks[name].response_ns
        responses = Stats() if task.is_busy else Stats.of(jobs.ends - jobs.releases)
        pairs = (responses.p50, predicted.p50), (responses.p99, predicted.p99)
        level = table.get("priority") or (f"nice {table['nice']}" if "nice" in table else "")
        compared[name] = ThreadComparison(
            thread=number,
            pattern=task.pattern,
            period_ns=task.period,
            woken_by=_wakers(task, activity),
            scheduling=f"{table['class']} {level}".strip(),
            cores=tuple(table.get("vcpus", range(traced["vms"][VM]["vcpus"]))),
            cost_ns=Stats() if task.is_busy else Stats.of(jobs.costs),
            traced_response_ns=responses,
            predicted_response_ns=predicted,
            optimistic=any(
                real and model and real > (1 + TOLERANCE) * model for real, model in pairs
            ),
        )
    return compared


def _duration(
    own: Mapping[int, TracedTask], lines: Mapping[int, DraftInterrupt], activity: TracedActivity
) -> int:
    """As long as the trace, so that maxima compare, unless that would keep the user waiting."""
    span = max(activity.span, MICROSECOND)
    rate = sum(len(thread.costs) for thread in activity.threads.values()) / span
    rate += sum(len(t.jobs) / max(t.jobs.ends[-1] - t.jobs.releases[0], 1) for t in own.values())
    rate += sum(1 / line.mean_gap for line in lines.values())
    return int(min(span, _SIMULATED_EVENTS / rate, 600 * SECOND))


def _wakers(task: TracedTask, activity: TracedActivity) -> dict[str, float]:
    named = {line.number: f"interrupt {line.name}" for line in activity.lines.values()}
    named |= {TIMER: "a timer" if named else "an interrupt", UNSEEN: "unknown", PARTIAL: "unknown"}
    shares: dict[str, float] = {}
    causes, counts = np.unique(task.jobs.causes, return_counts=True)
    # A timer's wake-ups are put down to whichever threads it interrupted.
    unsure = task.period is not None and not activity.marks_handlers
    if unsure and counts.max() < 0.9 * len(task.jobs):
        return {named[TIMER]: 1.0}
    for count, cause in sorted(zip(counts.tolist(), causes.tolist(), strict=True), reverse=True):
        name = named.get(cause) or "perhaps " * unsure + activity.threads[cause].name
        shares[name] = shares.get(name, 0) + count / len(task.jobs)
    return {name: share for name, share in shares.items() if share >= 0.05}
