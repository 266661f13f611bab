"""Turns a scenario into Linux threads and the jobs that each is to run."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import IDEAL
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import ResolvedTask

MOST_TASKS = 64
MOST_JOBS = 5_000_000
_TOP_PRIORITY = 90
_NEVER_DONE = 2**60

Class = Literal["fair", "fifo", "rr", "deadline"]


@dataclass(frozen=True)
class ProbeThread:
    task: ResolvedTask
    scheduling_class: Class
    priority: int
    """Real-time, or the nice value in the fair class."""
    cores: tuple[int, ...]
    """The scenario's."""
    reservation: tuple[int, int, int]
    """Budget, period and deadline; zeros outside the deadline class."""
    quota: tuple[int, int] | None
    """Runtime and period."""
    prompt: bool
    """The budget is to be enforced at once, not at the next tick."""


def threads_of(scenario: Scenario) -> list[ProbeThread]:
    """Raises InputError for whatever Linux cannot run as the scenario states it."""
    system = resolve(scenario, IDEAL)
    for key, problem in _obstacles(system):
        raise InputError(f"{scenario.where}: {key}: the task-set runner {problem}")
    tasks = list(system.tasks.values())
    ranks = {task.name: (system.vms[task.vm].priority or 0, task.priority) for task in tasks}
    order = sorted(set(ranks.values()), reverse=True)
    return [_thread(system, t, _TOP_PRIORITY - order.index(ranks[t.name])) for t in tasks]


def _class_of(system: System, name: str) -> Class:
    scheduler, vm = system.pool_of(name).settings.scheduler, system.vms[name]
    return vm.scheduling_class if scheduler == "linux" else "fifo"


def _thread(system: System, task: ResolvedTask, priority: int) -> ProbeThread:
    vm, settings = system.vms[task.vm], system.pool_of(task.vm).settings
    scheduling_class = _class_of(system, task.vm)
    if task.release == "busy" and scheduling_class != "deadline":
        scheduling_class = "fair"  # a real-time thread that never blocks would take the core away
    reservation = (0, 0, 0)
    if scheduling_class == "deadline":
        reservation = (vm.budget or 0, vm.period or 0, vm.deadline or 0)
    quota = None
    if vm.cpus and _class_of(system, task.vm) == "fair":
        quota = (round(vm.cpus * vm.quota_period), vm.quota_period)
    return ProbeThread(
        task=task,
        scheduling_class=scheduling_class,
        priority=vm.nice if scheduling_class == "fair" else priority,
        cores=tuple(sorted({core for vcpu in system.vcpus[task.vm] for core in vcpu.cores})),
        reservation=reservation,
        quota=quota,
        prompt=settings.hrtick and scheduling_class == "deadline",
    )


def _obstacles(system: System) -> Iterator[tuple[str, str]]:
    scenario = system.scenario
    if system.lines:
        key = "interrupts" if scenario.interrupts else "cameras"
        yield key, "has no devices; release the tasks by periods"
    if not any(task.release == "timer" for task in system.tasks.values()):
        yield "vms", "has no job to record; add a periodic task"
    if len(system.tasks) > MOST_TASKS:
        yield "vms", f"takes at most {MOST_TASKS} tasks; use fewer"
    for pool in system.pools:
        if pool.settings.scheduler not in ("null", "fp", "linux"):
            yield f"{pool.key}.scheduler", 'has only Linux\'s; use "null", "fp" or "linux"'
    for name in system.vms:
        yield from _vm_obstacles(system, name)
    for task in system.tasks.values():
        key, given = "vms." + task.name.replace(".", ".tasks."), task.given
        if task.release not in ("timer", "busy") or task.successors:
            yield key, "runs periodic, sporadic and busy tasks only; give it a period"
        if given.sections or given.exits.kernel or given.exits.user:
            yield key, "has no sections or exits; remove them"


def _vm_obstacles(system: System, name: str) -> Iterator[tuple[str, str]]:
    vm, key = system.vms[name], f"vms.{name}"
    own = [task for task in system.tasks.values() if task.vm == name]
    scheduling_class = _class_of(system, name)
    if len(own) > 1 and (scheduling_class != "fifo" or vm.scheduler != "fp"):
        yield key, "keeps a guest's order by SCHED_FIFO only; give each task a VM of its own"
    if vm.budget and system.pool_of(name).settings.scheduler == "fp":
        yield f"{key}.budget", 'has budgets under scheduler = "linux" and class = "deadline" only'
    if vm.weight and scheduling_class == "fair":
        yield f"{key}.weight", 'sets no weights; use "nice"'
    cores = {core for vcpu in system.vcpus[name] for core in vcpu.cores}
    if len(own) > vm.vcpus < len(cores):
        yield f"{key}.cores", "would run its tasks in parallel; give it as many cores as vCPUs"
    if scheduling_class in ("fifo", "rr"):
        for busy in (task for task in own if task.release == "busy"):
            if any(_outranks(system, busy, other) for other in system.tasks.values()):
                yield key, f'runs "{busy.name}" below every periodic task; lower its priority'


def _outranks(system: System, busy: ResolvedTask, other: ResolvedTask) -> bool:
    def rank(task: ResolvedTask) -> tuple[int, int]:
        return system.vms[task.vm].priority or 0, task.priority

    cores = [{core for v in system.vcpus[t.vm] for core in v.cores} for t in (busy, other)]
    real_time = other.release == "timer" and _class_of(system, other.vm) != "deadline"
    return real_time and bool(cores[0] & cores[1]) and rank(busy) >= rank(other)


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
