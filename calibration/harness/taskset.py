"""Runs a scenario's tasks for real, as Linux threads, and records every job."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, ValidationInfo, model_validator

from hyperlag.calibration.harness.linux_probes import CProbe, parse_output
from hyperlag.calibration.harness.probe import ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Shell, Unsupported, explained, script
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import bundled
from hyperlag.model.measurements.runs import Series
from hyperlag.model.platform.profile import IDEAL
from hyperlag.model.scenario.guests import SchedulingClass
from hyperlag.model.scenario.schema import Scenario, load_scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import ResolvedTask

MOST_TASKS = 64
MOST_JOBS = 5_000_000
_TOP_PRIORITY = 90
_NEVER_DONE = 2**60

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


@dataclass(frozen=True)
class ProbeThread:
    task: ResolvedTask
    scheduling_class: SchedulingClass
    priority: int
    """Real-time, or the nice value in the fair class."""
    cores: tuple[int, ...]
    """The scenario's."""
    reservation: tuple[int, int, int]
    """Budget, period and deadline; zeros outside the deadline class."""
    quota: tuple[int, int] | None
    """Runtime and period."""
    deadline: int
    """Of each job; zero for a busy task."""
    prompt: bool
    """The budget is to be enforced at once, not at the next tick."""


def threads_of(scenario: Scenario) -> list[ProbeThread]:
    """Raises InputError for whatever Linux cannot run as the scenario states it."""
    system = resolve(scenario, IDEAL)
    for key, problem in _unsupported(system):
        raise InputError(f"{scenario.where}: {key}: the task-set runner {problem}")
    tasks = list(system.tasks.values())
    ranks = {task.name: _rank(system, task) for task in tasks}
    order = sorted(set(ranks.values()), reverse=True)
    return [_thread(system, t, _TOP_PRIORITY - order.index(ranks[t.name])) for t in tasks]


def _rank(system: System, task: ResolvedTask) -> tuple[int, int]:
    stated = system.vms[task.vm].priority
    return 0 if stated is None else stated, task.priority


def _cores(system: System, vm: str) -> set[int]:
    return {core for vcpu in system.vcpus[vm] for core in vcpu.cores}


def _class_of(system: System, name: str) -> SchedulingClass:
    scheduling_class = system.scheduler_of(name).linux_class(system.vms[name])
    assert scheduling_class is not None  # any other scheduler has been refused
    return scheduling_class


def _thread(system: System, task: ResolvedTask, priority: int) -> ProbeThread:
    vm, scheduler = system.vms[task.vm], system.scheduler_of(task.vm)
    scheduling_class = _class_of(system, task.vm)
    if task.release == "busy" and scheduling_class != "deadline":
        scheduling_class = "fair"  # a real-time thread that never blocks would take the core away
    reservation = (0, 0, 0)
    if scheduling_class == "deadline" and vm.budget and vm.period:
        reservation = (vm.budget, vm.period, vm.deadline or vm.period)
    quota = None
    if vm.cpus and _class_of(system, task.vm) == "fair":
        quota = (round(vm.cpus * vm.quota_period), vm.quota_period)
    return ProbeThread(
        task=task,
        scheduling_class=scheduling_class,
        priority=vm.nice if scheduling_class == "fair" else priority,
        cores=tuple(sorted(_cores(system, task.vm))),
        reservation=reservation,
        quota=quota,
        deadline=0 if task.deadline is None else task.deadline,
        prompt=not scheduler.overrun() and scheduling_class == "deadline",
    )


def _unsupported(system: System) -> Iterator[tuple[str, str]]:
    scenario = system.scenario
    if system.lines:
        key = "interrupts" if scenario.interrupts else "cameras"
        yield key, "has no devices; release the tasks by periods"
    if not any(task.release == "timer" for task in system.tasks.values()):
        yield "vms", "has no job to record; add a periodic task"
    if len(system.tasks) > MOST_TASKS:
        yield "vms", f"takes at most {MOST_TASKS} tasks; use fewer"
    for pool in system.pools:
        if not all(pool.scheduler.linux_class(system.vms[name]) for name in pool.vms):
            yield f"{pool.key}.scheduler", 'has only Linux\'s; use "null", "fp" or "linux"'
            return
    for name in system.vms:
        yield from _vm_unsupported(system, name)
    for task in system.tasks.values():
        key, given = "vms." + task.name.replace(".", ".tasks."), task.given
        if task.release not in ("timer", "busy") or task.successors:
            yield key, "runs periodic, sporadic and busy tasks only; give it a period"
        if given.paces_itself or task.vcpus or task.scheduling_class:
            yield key, "has no sleeps, restarts, or affinities and classes of tasks; use rt-app"
        if given.sections or given.exits.kernel or given.exits.user:
            yield key, "has no sections or exits; remove them"


def _vm_unsupported(system: System, name: str) -> Iterator[tuple[str, str]]:
    vm, key = system.vms[name], f"vms.{name}"
    own = [task for task in system.tasks.values() if task.vm == name]
    scheduling_class = _class_of(system, name)
    by_priority = system.guest_scheduler(name).orders_tasks_by == "priority"
    if len(own) > 1 and not (scheduling_class == "fifo" and by_priority):
        yield key, "keeps a guest's order by SCHED_FIFO only; give each task a VM of its own"
    if system.scheduler_of(name).has_budget(vm) and scheduling_class != "deadline":
        yield f"{key}.budget", 'has budgets under scheduler = "linux" and class = "deadline" only'
    if system.scenario.vms[name].weight and scheduling_class == "fair":
        yield f"{key}.weight", 'sets no weights; use "nice"'
    if len(own) > vm.vcpus < len(_cores(system, name)):
        yield f"{key}.cores", "would run its tasks in parallel; give it as many cores as vCPUs"
    if scheduling_class in ("fifo", "rr"):
        for busy in (task for task in own if task.release == "busy"):
            if any(_outranks(system, busy, other) for other in system.tasks.values()):
                yield key, f'runs "{busy.name}" below every periodic task; lower its priority'


def _outranks(system: System, busy: ResolvedTask, other: ResolvedTask) -> bool:
    shared = _cores(system, busy.vm) & _cores(system, other.vm)
    real_time = other.release == "timer" and _class_of(system, other.vm) != "deadline"
    return real_time and bool(shared) and _rank(system, busy) >= _rank(system, other)


def job_count(threads: list[ProbeThread], length_ns: int) -> int:
    return sum(length_ns // thread.task.period + 1 for thread in threads if thread.task.period)


def draw_jobs(
    task: ResolvedTask, length_ns: int, seed: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When each job is due, and its work. A task's draws do not depend on the other tasks."""
    given = task.given
    if task.period is None or given.cost is None:
        return np.array([given.offset]), np.array([_NEVER_DONE])
    digest = hashlib.sha256(f"{seed}/{task.name}".encode()).digest()
    random = np.random.default_rng(int.from_bytes(digest, "big"))
    count = length_ns // task.period + 1
    gaps = np.full(count, float(task.period))
    if given.extra_gap is not None:
        gaps += given.extra_gap.quantile(random.random(count))
    due = np.sort(given.offset + np.cumsum(gaps) - gaps + given.jitter * random.random(count))
    due = due[due < length_ns]
    # One draw from each equal slice of probability, shuffled: a short run then has the right mix.
    slices = random.permutation(len(due)) + random.random(len(due))
    work = given.cost.quantile(slices / max(len(due), 1))
    return np.rint(due).astype(np.int64), np.rint(work).astype(np.int64)


class TaskSetProbe(CProbe):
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
        drain = min(max(thread.deadline for thread in self._threads), _LONGEST_DRAIN_NS)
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
            missed = missed_jobs(series[task.name], skipped, task.name, thread.deadline)[0]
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
        thread.deadline,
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
