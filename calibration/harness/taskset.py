"""Runs a scenario's tasks for real, and records every job."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, ValidationInfo, model_validator

from hyperlag.calibration.harness.jobs import (
    MOST_JOBS,
    ProbeThread,
    draw_jobs,
    job_count,
    threads_of,
)
from hyperlag.calibration.harness.latency import CProbe, parse_output
from hyperlag.calibration.harness.probe import ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Shell, Unsupported, explained, script
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import bundled
from hyperlag.model.measurements.runs import Series
from hyperlag.model.scenario.schema import Scenario, load_scenario

_CLASSES = {"fair": 0, "fifo": 1, "rr": 2, "deadline": 6}
_OVERRUNS = ("queue", "skip", "abort")
_FATES = {-1: "unfinished", -2: "skipped", -3: "aborted"}
_LONGEST_DRAIN_NS = 10**9
_MOST_REAL_TIME = 0.95
_MAKE_GROUP = """
mkdir "$1" && cd "$1" || exit
if [ -e cpu.max ]; then echo "$2 $3" >cpu.max
else echo "$3" >cpu.cfs_period_us && echo "$2" >cpu.cfs_quota_us; fi
"""
_REMOVE_GROUP = (
    'for try in 1 2 3 4 5 6; do [ ! -d "$1" ] || rmdir "$1" && exit; sleep 1; done; false'
)
_FIND_GROUPS = """
grep -qw cpu /sys/fs/cgroup/cgroup.subtree_control && exec echo /sys/fs/cgroup
[ -e /sys/fs/cgroup/cpu/cpu.cfs_quota_us ] && echo /sys/fs/cgroup/cpu
"""

Jobs = tuple[NDArray[np.int64], NDArray[np.int64]]


class TaskSet(CProbe):
    """Runs a scenario's tasks as threads. A tuning's core is where its core 0 goes."""

    program = "taskset"
    scenario: str
    """A file, relative to the plan, or a bundled scenario."""
    _scenario: Scenario = PrivateAttr()
    _threads: list[ProbeThread] = PrivateAttr()

    @model_validator(mode="after")
    def _load(self, info: ValidationInfo) -> Self:
        path = Path((info.context or {}).get("folder", "."), self.scenario)
        example = bundled("scenarios", f"{self.scenario[:100]}.toml")
        try:
            self._scenario = load_scenario(
                example if example.is_file() and not path.is_file() else path
            )
            self._threads = threads_of(self._scenario)
        except InputError as error:
            raise ValueError(str(error)) from None
        return self

    @property
    def loaded_scenario(self) -> Scenario:
        return self._scenario

    def check(self, duration_ns: int) -> None:
        if job_count(self._threads, duration_ns) > MOST_JOBS:
            raise ValueError(
                f"a run would pass the limit of {MOST_JOBS} jobs; "
                "shorten the duration and raise the repeats"
            )

    def identity(self) -> str:
        return super().identity() + self._scenario.to_toml()

    def measure(self, trial: Repetition) -> ProbeReading:
        length = trial.warmup_ns + trial.duration_ns
        seed = f"{self._scenario.seed}/{trial.repeat}"
        jobs = [draw_jobs(thread.task, length, seed) for thread in self._threads]
        cores = self._place(trial)
        self._refuse_starvation(trial, jobs, length)
        seconds = self.longest_seconds(trial.duration_ns, trial.warmup_ns)
        # The last jobs get their deadline to finish in, so an unfinished job is a missed one.
        drain = min(max(t.task.deadline or 0 for t in self._threads), _LONGEST_DRAIN_NS)
        lines = [f"{length + drain} {len(jobs)}"]
        with ExitStack() as stack:
            for thread, own, allowed in zip(self._threads, jobs, cores, strict=True):
                group = "-"
                if thread.quota:
                    group = stack.enter_context(_quota(trial.shell, *thread.quota, seconds))
                lines += _describe(thread, own, allowed, group)
            path = trial.shell.put("tasks.txt", "\n".join(lines).encode())
            program = trial.programs.install(trial.shell, self.program)
            output = parse_output(trial.shell.probe([program, path], seconds).text)
        return self._reading(trial, jobs, [output[str(index)] for index in range(len(jobs))])

    def _place(self, trial: Repetition) -> list[list[int]]:
        """The scenario's cores are the target's last ones, or count down from a tuning's core."""
        available = sorted(trial.survey.cores, key=lambda core: (core != trial.core, -core))
        used = sorted({core for thread in self._threads for core in thread.cores})
        if len(used) > len(available):
            raise Unsupported(
                f"the scenario uses {len(used)} cores and the target has {len(available)}; "
                "lower platform.cores"
            )
        return [
            sorted(available)  # the kernel refuses to pin a deadline thread
            if thread.scheduling_class == "deadline"
            else [available[used.index(core)] for core in thread.cores]
            for thread in self._threads
        ]

    def _refuse_starvation(self, trial: Repetition, jobs: list[Jobs], length: int) -> None:
        real_time = [
            (thread, float(work.sum()) / length)
            for thread, (_, work) in zip(self._threads, jobs, strict=True)
            if thread.scheduling_class in ("fifo", "rr")
        ]
        cores = {core for thread, _ in real_time for core in thread.cores}
        load = sum(min(share, 1) for _, share in real_time)
        if len(cores) == len(trial.survey.cores) and load > _MOST_REAL_TIME * len(cores):
            raise Unsupported(
                "its real-time tasks would take every core and lock the target up; "
                "lower their costs, or leave a core free"
            )

    def _reading(
        self, trial: Repetition, jobs: list[Jobs], responses: list[NDArray[np.int64]]
    ) -> ProbeReading:
        series: dict[str, Series] = {}
        skipped = {"warm-up": 0}
        notes = []
        for thread, (due, _), response in zip(self._threads, jobs, responses, strict=True):
            task = thread.task
            if task.release == "busy":
                continue
            kept = response[due >= trial.warmup_ns]
            skipped["warm-up"] += len(response) - len(kept)
            skipped |= {f"{task.name} {f}": int((kept == code).sum()) for code, f in _FATES.items()}
            series[task.name] = Series.from_samples(
                kept[kept >= 0],
                quantity="response",
                clock_start="the job is due",
                clock_stop="its work is done",
                interval_ns=task.period,
                duration_ns=trial.duration_ns,
            )
            missed = missed_jobs(series[task.name], skipped, task.name, task.deadline or 0)[0]
            if missed:
                notes.append(f"{task.name} missed {missed} of {len(kept)} in repeat {trial.repeat}")
        if any(thread.scheduling_class == "deadline" for thread in self._threads):
            notes.append("deadline threads cannot be pinned, so they used any core")
        return ProbeReading(series, notes=tuple(notes), skipped=skipped)


def missed_jobs(series: Series, skipped: dict[str, int], task: str, limit: int) -> tuple[int, int]:
    """How many of a recorded task's jobs were not done within `limit`, and of how many."""
    lost = sum(skipped.get(f"{task} {fate}", 0) for fate in _FATES.values())
    late = sum(n for value, n in zip(series.values, series.counts, strict=True) if value > limit)
    return late + lost, sum(series.counts) + lost


def _describe(thread: ProbeThread, jobs: Jobs, cores: list[int], group: str) -> list[str]:
    """The task's part of the file that probes/taskset.c reads."""
    head = [
        _CLASSES[thread.scheduling_class],
        thread.priority,
        *thread.reservation,
        int(thread.prompt),
        _OVERRUNS.index(thread.task.given.overrun),
        thread.task.deadline or 0,
        group,
        len(cores),
        len(jobs[0]),
        *cores,
    ]
    return [" ".join(map(str, words)) for words in (head, np.column_stack(jobs).ravel().tolist())]


@contextmanager
def _quota(shell: Shell, runtime_ns: int, period_ns: int, seconds: float) -> Iterator[str]:
    """A cgroup of our own. Yields the file that a process joins it by."""
    root = shell.run(script(_FIND_GROUPS), check=False).text.strip()
    if not root:
        raise Unsupported("no cgroup has the cpu controller; enable it in cgroup.subtree_control")
    group = f"{root}/hyperlag-{secrets.token_hex(6)}"
    make = script(_MAKE_GROUP, group, runtime_ns // 1000, period_ns // 1000)
    remedy = "run as root, with a quota of at least 1ms and a period of at most 1s"
    with ExitStack() as stack:
        with explained("make a cgroup", remedy):
            stack.enter_context(shell.hold(make, script(_REMOVE_GROUP, group), seconds + 60))
        yield f"{group}/cgroup.procs"
