"""Who releases which task, and each task's deadline, priority and cost with defaults filled in."""

import json
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.costs import Costs, ResolvedCost
from hyperlag.model.scenario import guests
from hyperlag.model.scenario.devices import Camera
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.schedulers.table import BUILT_IN, SCHEDULERS

Release = Literal["timer", "interrupt", "camera", "task", "once", "busy"]
_GUEST_KEYS = {key for each in BUILT_IN if each.in_guests for key in each.model_fields}


class Reservation(NamedTuple):
    budget: int
    period: int
    deadline: int


@dataclass(frozen=True)
class ResolvedTask:
    name: str
    """As "VM.TASK"."""
    vm: str
    given: guests.Task
    release: Release
    releaser: str | None
    """The name of the interrupt, camera or task that releases it."""
    period: int | None
    """Its own, or that of the timer or device at the root of its chain (a mean for Poisson)."""
    deadline: int | None
    priority: int
    """Equal priorities are served in order of arrival."""
    work: tuple[ResolvedCost, ...]
    """A job's work is the sum of these, slowdown included. Empty for a busy task."""
    successors: tuple[str, ...]
    in_loop: bool
    """It lies on, or behind, a loop of tasks that release each other."""
    jitter: int = 0
    """That of its timer, or of the device that releases it."""
    vcpus: tuple[int, ...] | None = None
    """Those that it can run on; None if that is all of its VM's."""
    scheduling_class: guests.SchedulingClass | None = None
    """None unless its guest has classes."""
    reservation: Reservation | None = None
    senders: tuple[str, ...] = ()
    """The tasks that it waits for. If there are several, `releaser` is the first."""

    @property
    def mean_gap(self) -> int | None:
        """Between the jobs of a task that has a timer, if nothing delays it."""
        given = self.given
        if given.sleep is not None:
            return max(1, round(given.sleep.expectation + sum(c.expectation for c in self.work)))
        if given.period and given.extra_gap:
            return given.period + round(given.extra_gap.expectation)
        return given.period

    @property
    def counted_jitter(self) -> int:
        """The most by which jitter lengthens its response, as the scenario counts that."""
        return self.jitter if self.given.deadline_from == "nominal" else 0

    @property
    def unstated_jitter(self) -> int:
        """What a verdict adds to a response, since the scenario leaves open if jitter counts."""
        return self.jitter if self.given.deadline_from is None else 0


def guest_scheduler(vm: guests.Vm, where: str) -> Scheduler:
    settings = "{}"
    if vm.scheduler_settings:
        # As in [hypervisor], another scheduler's keys may stay, so that a sweep can vary this one.
        others = _GUEST_KEYS.difference(SCHEDULERS[vm.scheduler].model_fields)
        settings = json.dumps({k: v for k, v in vm.scheduler_settings.items() if k not in others})
    return _described(SCHEDULERS[vm.scheduler], settings, f"{where}.scheduler_settings")


@lru_cache(maxsize=4096)
def _described(scheduler: type[Scheduler], settings: str, where: str) -> Scheduler:
    return scheduler.from_document(json.loads(settings), where)


def camera_period(scenario: Scenario, costs: Costs, name: str) -> int:
    camera = scenario.cameras[name]
    interval = costs.under("frame_interval", {"pixels": camera.pixels})
    if not (period := camera.interval or round(interval.expectation)):
        raise InputError(f'{scenario.where}: cameras.{name}: needs a rate; add rate = "30Hz"')
    return period


def capture_cost(costs: Costs, camera: Camera) -> ResolvedCost:
    if camera.capture is not None:
        return costs.work("capture", camera.capture)
    return costs.under("frame_capture", {"pixels": camera.pixels})


def _releasers(
    scenario: Scenario, given: dict[str, guests.Task]
) -> tuple[dict[str, tuple[Release, str]], dict[str, list[str]]]:
    releasers: dict[str, tuple[Release, str]] = {}
    successors: dict[str, list[str]] = {name: [] for name in given}

    def link(key: str, vm: str, reference: str, kind: Release, releaser: str) -> str:
        name = reference if "." in reference else f"{vm}.{reference}"
        where = f"{scenario.where}: {key}.releases"
        if name not in given or (kind != "task" and not name.startswith(f"{vm}.")):
            known = given if "." in reference and kind == "task" else scenario.vms[vm].tasks
            raise InputError(f'{where}: no task "{name}" here; {suggest(reference, known)}')
        own = given[name]
        if name in releasers or any((own.waits_for, own.period, own.sleep, own.busy)):
            raise InputError(
                f'{where}: "{name}" is already periodic, busy or released by something else, and a '
                "task has one source of jobs; remove one of them"
            )
        releasers[name] = kind, releaser
        return name

    for name, interrupt in scenario.interrupts.items():
        if interrupt.releases and interrupt.vm:
            link(f"interrupts.{name}", interrupt.vm, interrupt.releases, "interrupt", name)
    for name, camera in scenario.cameras.items():
        link(f"cameras.{name}", camera.vm, camera.releases, "camera", name)
    for name, task in given.items():
        for reference in task.releases:
            successors[name].append(
                link(task_key(name), name.split(".")[0], reference, "task", name)
            )
    for name in sorted(given):
        for sender in _awaited(scenario, given, name):
            successors[sender].append(name)
            releasers.setdefault(name, ("task", sender))
    return releasers, successors


def _awaited(scenario: Scenario, given: dict[str, guests.Task], name: str) -> tuple[str, ...]:
    vm, where = name.split(".")[0], f"{scenario.where}: {task_key(name)}.waits_for"
    senders = [each if "." in each else f"{vm}.{each}" for each in given[name].waits_for]
    for sender in senders:
        if sender not in given:
            raise InputError(f'{where}: no task "{sender}"; {suggest(sender, given)}')
        if given[sender].busy:
            raise InputError(f'{where}: "{sender}" is busy, so it finishes no job; name another')
    if len(set(senders)) < len(senders):
        raise InputError(f"{where}: it names a task twice; remove one")
    return tuple(sorted(senders))


def task_key(name: str) -> str:
    return "vms." + name.replace(".", ".tasks.")


def _periods(
    scenario: Scenario,
    costs: Costs,
    given: dict[str, guests.Task],
    releasers: dict[str, tuple[Release, str]],
    successors: dict[str, list[str]],
) -> dict[str, tuple[int | None, int | None]]:
    """The mean and the least period of every task that a timer or a device drives.

    Tasks of loops are left out.
    """
    periods: dict[str, tuple[int | None, int | None]] = {}
    for name, task in given.items():
        kind, releaser = releasers.get(name, ("timer", ""))
        if kind == "interrupt":
            line = scenario.interrupts[releaser]
            periods[name] = (
                line.interval,
                line.min_gap if line.arrival == "poisson" else line.interval,
            )
        elif kind == "camera":
            period = camera_period(scenario, costs, releaser)
            periods[name] = period, period
        elif kind == "timer":
            periods[name] = task.period, task.period
    frontier = list(periods)
    inputs: dict[str, list[tuple[int | None, int | None]]] = {name: [] for name in given}
    for name in frontier:
        for successor in successors[name]:
            inputs[successor].append(periods[name])
            if len(inputs[successor]) >= len(given[successor].waits_for):
                periods[successor] = max(inputs[successor], key=lambda each: each[0] or math.inf)
                frontier.append(successor)
    return periods


def _work(
    scenario: Scenario, costs: Costs, name: str, task: guests.Task, camera: Camera | None
) -> tuple[ResolvedCost, ...]:
    if task.busy:
        return ()
    if task.cost is not None:
        work = costs.work("work", task.cost)
    elif camera is not None and not (frame := _processing(costs, camera)).is_zero:
        work = frame
    else:
        raise InputError(f'{scenario.where}: {task_key(name)}.cost: is missing; add cost = "1ms"')
    if camera is not None and camera.capture_core is None:
        return capture_cost(costs, camera), work
    return (work,)


def _processing(costs: Costs, camera: Camera) -> ResolvedCost:
    return costs.under("frame_processing", {"pixels": camera.pixels})


def _with_default_priorities(tasks: list[ResolvedTask]) -> list[ResolvedTask]:
    """Below the stated priorities: deadline-monotonic, then no deadline, then busy tasks."""

    def urgency(task: ResolvedTask) -> tuple[bool, float]:
        return task.release == "busy", math.inf if task.deadline is None else task.deadline

    floor = min((task.priority for task in tasks if task.given.priority is not None), default=None)
    levels = sorted({urgency(task) for task in tasks if task.given.priority is None})
    top = len(levels) if floor is None else floor - 1
    priorities = {level: top - rank for rank, level in enumerate(levels)}
    return [
        task
        if task.given.priority is not None
        else replace(task, priority=priorities[urgency(task)])
        for task in tasks
    ]


def in_guest(scenario: Scenario, name: str, tasks: list[ResolvedTask]) -> list[ResolvedTask]:
    """With their affinities, and the priorities and classes that the guest gives them."""
    vm = scenario.vms[name]
    scheduler = guest_scheduler(vm, f"{scenario.where}: vms.{name}")
    placed = []
    for task in tasks:
        where, given = f"{scenario.where}: {task_key(task.name)}", task.given
        if given.vcpus and given.vcpus[-1] >= vm.vcpus:
            raise InputError(
                f"{where}.vcpus: the VM has no vCPU {given.vcpus[-1]}, as they count from 0; "
                f"choose another, or raise vms.{name}.vcpus"
            )
        if given.model_fields_set & guests.CLASS_KEYS and "scheduler" not in vm.model_fields_set:
            raise InputError(
                f'{where}: only a Linux guest has classes; set vms.{name}.scheduler = "linux"'
            )
        vcpus = scheduler.reachable(given.vcpus or (*range(vm.vcpus),), given.scheduling_class)
        placed.append(replace(task, vcpus=vcpus) if len(vcpus) < vm.vcpus else task)
    if scheduler.orders_tasks_by != "class":
        return _with_default_priorities(placed)
    real_time = [task for task in placed if task.given.scheduling_class in ("fifo", "rr")]
    priorities = {task.name: task.priority for task in _with_default_priorities(real_time)}
    placed = [_in_class(scenario, task, priorities.get(task.name)) for task in placed]
    for problem in scheduler.guest_problems(name, vm, placed):
        raise InputError(f"{scenario.where}: {problem}")
    return placed


def _in_class(scenario: Scenario, task: ResolvedTask, priority: int | None) -> ResolvedTask:
    """Fair tasks get priority 0, and those of the deadline class 100."""
    given = task.given
    task = replace(task, scheduling_class=given.scheduling_class)
    if given.budget is None:
        return replace(task, priority=0 if priority is None else min(max(priority, 1), 99))
    if (period := given.budget_period or task.period) is None:
        raise InputError(
            f"{scenario.where}: {task_key(task.name)}: it has no period in which to refill its "
            'budget; add a "budget_period"'
        )
    own = period if given.budget_period or task.deadline is None else min(task.deadline, period)
    reservation = Reservation(given.budget, period, given.budget_deadline or own)
    return replace(task, priority=100, reservation=reservation)


def resolve_tasks(scenario: Scenario, costs: Costs) -> dict[str, ResolvedTask]:
    given = {f"{vm}.{n}": task for vm, g in scenario.vms.items() for n, task in g.tasks.items()}
    if len(given) > limits.TASKS:
        raise InputError(f"{scenario.where}: vms: more than {limits.TASKS} tasks; use fewer")
    releasers, successors = _releasers(scenario, given)
    periods = _periods(scenario, costs, given, releasers, successors)
    by_vm: dict[str, list[ResolvedTask]] = {vm: [] for vm in scenario.vms}
    for name, task in given.items():
        where = f"{scenario.where}: {task_key(name)}"
        own: Release = "busy" if task.busy else "timer" if task.period or task.sleep else "once"
        release, releaser = releasers.get(name, (own, None))
        if release == "once" and not task.initial:
            raise InputError(
                f'{where}: nothing releases it; give it a "period", a "sleep" or busy = true, or '
                'name it in the "releases" of an interrupt or a task'
            )
        if task.offset and releaser and not task.initial:
            raise InputError(f'{where}.offset: "{releaser}" releases it; put the offset there')
        senders = _awaited(scenario, given, name)
        if len(senders) > 1 and name not in periods:
            raise InputError(
                f"{where}.waits_for: it lies on or behind a loop of tasks; let a period or an "
                "interrupt drive each task that it waits for"
            )
        period, least_gap = periods.get(name, (None, None))
        deadline = least_gap if task.deadline is None else task.deadline
        if deadline == 0:
            raise InputError(
                f"{where}: Poisson arrivals have no least gap to serve as its deadline; give it a "
                '"deadline", or give the interrupt a "min_gap"'
            )
        if task.overrun == "abort" and deadline is None:
            raise InputError(f'{where}: overrun = "abort" needs a "deadline"; add one')
        if deadline is None and task.tolerates_misses:
            raise InputError(f'{where}: a limit on its misses needs a "deadline"; add one')
        vm = name.split(".")[0]
        if scenario.vms[vm].vcpus > 1 and any(section.lock for section in task.sections):
            raise InputError(
                f"{where}.sections: a priority ceiling protects a lock on one vCPU only; "
                "set vcpus = 1, or use a non-preemptible section"
            )
        camera = scenario.cameras[releaser] if releaser and release == "camera" else None
        line = scenario.interrupts[releaser] if releaser and release == "interrupt" else camera
        by_vm[vm].append(
            ResolvedTask(
                name=name,
                vm=vm,
                given=task,
                release=release,
                releaser=releaser,
                period=period,
                deadline=deadline,
                priority=0 if task.priority is None else task.priority,  # defaults follow below
                work=_work(scenario, costs, name, task, camera),
                successors=tuple(successors[name]),
                in_loop=name not in periods,
                jitter=(line or task).jitter,
                senders=senders or ((releaser,) if releaser and release == "task" else ()),
            )
        )
    tasks = {t.name: t for vm, own in by_vm.items() for t in in_guest(scenario, vm, own)}
    _check_starts(scenario, tasks)
    _check_chains(scenario, tasks)
    return tasks


def _check_starts(scenario: Scenario, tasks: dict[str, ResolvedTask]) -> None:
    started = [name for name, task in tasks.items() if task.given.initial or not task.in_loop]
    reached = set(started)
    for name in started:
        fresh = [successor for successor in tasks[name].successors if successor not in reached]
        reached.update(fresh)
        started += fresh
    for name in tasks:
        if name not in reached:
            raise InputError(
                f"{scenario.where}: {task_key(name)}: it waits on a loop of tasks that nothing "
                "starts; add initial = true to one of them"
            )


def _check_chains(scenario: Scenario, tasks: dict[str, ResolvedTask]) -> None:
    heads = {chain.tasks[0] for chain in scenario.chains.values() if not chain.shares_data}
    for name, chain in scenario.chains.items():
        where = f"{scenario.where}: chains.{name}.tasks"
        for member in chain.tasks:
            if member not in tasks:
                raise InputError(f'{where}: no task "{member}"; {suggest(member, tasks)}')
            if chain.shares_data and tasks[member].release == "busy":
                raise InputError(f'{where}: "{member}" is busy, so it never writes; name another')
            if chain.communication == "let" and tasks[member].deadline is None:
                raise InputError(f'{where}: "{member}" has no deadline to write at; give it one')
        if chain.shares_data:
            continue
        for first, second in zip(chain.tasks, chain.tasks[1:], strict=False):
            if second not in tasks[first].successors:
                raise InputError(
                    f'{where}: "{first}" does not release "{second}"; add releases = "{second}", '
                    'or give the chain a "communication"'
                )
            if second in heads:
                raise InputError(
                    f'{where}: "{second}" starts a chain, so it cannot also continue one; '
                    "let overlapping chains start at the same task"
                )
