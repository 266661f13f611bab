"""A traced thread as a task, many as a background load, and a traced line as an interrupt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperlag.calibration.traced.activity import (
    FAIR,
    TIMER,
    TracedActivity,
    TracedLine,
    TracedThread,
)
from hyperlag.calibration.traced.patterns import (
    LEAST_JOBS,
    TracedJobs,
    find_period,
    gaps_between,
    periodic_jobs,
    steady_sleep,
)
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.converters.draft import Settings
from hyperlag.model.measurements.statistics import Integers
from hyperlag.model.schedulers.base import MILLISECOND

_BINS = 40
_BUSY = 0.9
_POOLED_WITHIN = MILLISECOND
_HOUSEKEEPING = re.compile(
    r"(migration|watchdog|kworker|ksoftirqd|ktimers|ktimersoftd|rcu[a-z]*|irq_work|idle_inject|"
    r"cpuhp|posixcputmr)/|rcu_|kcompactd|khugepaged|psimon|sugov:|trace-cmd$|perf$"
)


@dataclass
class TracedTask:
    thread: TracedThread
    jobs: TracedJobs
    release: Settings
    """The keys that release it."""
    pattern: str
    """The same in words."""
    period: int | None = None
    offset: int | None = None
    """As traced, for a periodic one."""

    @property
    def is_busy(self) -> bool:
        return "busy" in self.release


@dataclass
class DraftInterrupt:
    line: TracedLine
    table: Settings
    mean_gap: float
    offset: int | None


def is_real_time(thread: TracedThread) -> bool:
    return thread.priority < 100


def samples(times: Integers) -> Settings:
    """In at most 40 bins, each given by its mean. The extremes and the overall mean stay exact."""
    values, counts = np.unique(np.maximum(times, 1), return_counts=True)
    if len(values) > _BINS:
        edges = np.geomspace(values[1], values[-2], _BINS - 2, endpoint=False)
        starts = np.unique([0, 1, *np.searchsorted(values, edges[1:]), len(values) - 1])
        sums, counts = np.add.reduceat(values * counts, starts), np.add.reduceat(counts, starts)
        values = sums // counts
    written = [write_duration(value) for value in values.tolist()]
    return {"distribution": "samples", "values": written, "counts": counts.tolist()}


def draft_task(thread: TracedThread, activity: TracedActivity) -> TracedTask | None:
    """None if the trace shows too little of it."""
    everything = TracedJobs.of(thread, activity.gaps)
    if not everything.costs.any():
        return None
    jobs, awake = everything.whole(), (everything.ends - everything.releases).sum()
    work = everything.costs.sum()
    if awake > _BUSY * activity.span and work > max(0.01 * activity.span, 10 * MILLISECOND):
        # A thread with jobs may also be kept awake by waiting for its core.
        has_jobs = is_real_time(thread) or periodic_jobs(jobs, thread)
        if not has_jobs or len(jobs) < LEAST_JOBS:
            return TracedTask(thread, everything, {"busy": True}, "busy")
    gaps = jobs.gaps
    if len(gaps) < LEAST_JOBS - 1:
        return None
    if sleep := steady_sleep(jobs):
        keys: Settings = {"sleep": write_duration(sleep)}
        return TracedTask(thread, jobs, keys, f"sleeps {format_duration(sleep)}")
    if periodic := periodic_jobs(jobs, thread):
        jobs, found = periodic
        keys = {"period": write_duration(found.period)}
        keys |= {"jitter": write_duration(found.jitter)} if found.jitter else {}
        pattern = f"every {format_duration(found.period)}"
        return TracedTask(thread, jobs, keys, pattern, found.period, found.offset)
    least, mean = max(int(gaps.min()), 1), max(round(gaps.mean()), 1)
    if not is_real_time(thread):
        keys = {"sleep": samples(jobs.sleeps)}
        return TracedTask(thread, jobs, keys, f"irregular, mean gap {format_duration(mean)}")
    # Its events come whether or not it keeps up, which a sleep would hide.
    keys = {"period": write_duration(least), "extra_gap": samples(gaps - least)}
    keys["deadline"] = write_duration(mean)
    return TracedTask(thread, jobs, keys, f"sporadic, mean gap {format_duration(mean)}")


def matters(task: TracedTask, span: int) -> bool:
    """Whether it gets a task of its own when the user chooses none."""
    jobs, thread = task.jobs, task.thread
    life, work = jobs.ends[-1] - jobs.releases[0], jobs.costs.sum()
    regular = task.period is not None or isinstance(task.release.get("sleep"), str)
    if (regular or life >= span / 2) and work >= 0.01 * span:
        return True
    timed = is_real_time(thread) or (regular and len(jobs) >= 20 and work >= 0.005 * life)
    return timed and not _HOUSEKEEPING.match(thread.name)


def scheduling_keys(priority: int) -> Settings:
    """From the kernel's priority. A deadline thread gets the top one, unless given a budget."""
    if priority < 100:
        return {"class": "fifo", "priority": min(max(99 - priority, 1), 99)}
    return {"class": "fair"} | ({"nice": priority - FAIR} if priority != FAIR else {})


def background(threads: Sequence[TracedThread], activity: TracedActivity) -> dict[str, Settings]:
    """For each core, one task for the fair threads and one for the real-time ones."""
    work: dict[tuple[int, bool], list[tuple[Integers, Integers]]] = {}
    priorities: dict[tuple[int, bool], int] = {}
    for thread in threads:
        jobs = TracedJobs.of(thread, ())
        for core in np.unique(jobs.cores).tolist():
            key, here = (core, is_real_time(thread)), jobs.cores == core
            work.setdefault(key, []).append((jobs.releases[here], jobs.costs[here]))
            priorities[key] = min(priorities.get(key, FAIR), thread.priority)
    tasks = {}
    for (core, real_time), parts in sorted(work.items()):
        releases, costs = (np.concatenate(column) for column in zip(*parts, strict=True))
        windows, members = np.unique(releases // _POOLED_WITHIN, return_inverse=True)
        watched = max(activity.watched[core], 1)
        if not (load := costs.sum() / watched):
            continue
        table: Settings = {"busy": True}
        if load < _BUSY:
            gaps = np.diff(windows, append=windows[0] + activity.span // _POOLED_WITHIN + 1)
            sleeps = gaps * (watched * (1 - load) / gaps.sum())
            sums = np.bincount(members, costs).astype(np.int64)
            table = {"sleep": samples(sleeps.astype(np.int64)), "cost": samples(sums)}
        keys = scheduling_keys(priorities[core, real_time] if real_time else FAIR)
        tasks[f"background{'-rt' * real_time}-{core}"] = keys | {"vcpus": [core]} | table
    return tasks


def draft_interrupt(
    line: TracedLine, timed_threads: Sequence[int], activity: TracedActivity
) -> DraftInterrupt | None:
    """A timer that wakes one of `timed_threads` is left out: that task's release stands for it."""
    kept = ~np.isin(line.woken, timed_threads if line.cause == TIMER else [])
    starts, costs = np.asarray(line.starts)[kept], np.asarray(line.costs)[kept]
    if not len(starts):
        return None
    table: Settings = {"vcpu": line.core}
    if found := find_period(starts, activity.gaps):
        gap = found.period
        table["period"] = write_duration(gap)
        table |= {"jitter": write_duration(found.jitter)} if found.jitter else {}
    else:
        gap = max(activity.watched[line.core] // len(starts), 1)
        table |= {"arrival": "poisson", "period": write_duration(gap)}
        if len(gaps := gaps_between(starts, activity.gaps)) and 0 < gaps.min() < gap:
            table["min_gap"] = write_duration(int(gaps.min()))
    table["handler"] = samples(costs)
    return DraftInterrupt(line, table, gap, found.offset if found else None)
