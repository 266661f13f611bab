"""The six-stage interrupt path, as a SimPy model to read, and to copy for research.

Start at `interrupt`: each interrupt is a process, and the stages are its steps.
Each core is a preemptive resource, on which the host's work preempts the guest's. Each task is a
process that turns released jobs into work for its vCPU.

The model shares its policies and its random numbers with the compiled machine, and none of its
stepping. The tests hold the two against each other, job by job.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import simpy
from simpy.events import EventPriority

from hyperlag.model.machine.policies.base import Policy, Processor, Unit
from hyperlag.model.machine.timers import NEVER

Steps = Generator[simpy.Event, Any, None]
Times = dict[str, int]

HOST, GUEST = 0, 1  # priorities on a core; the lower preempts


class Order(IntEnum):
    """Within one instant. Plain timeouts come first, so a job that ends on time has made it."""

    END_OF_RUN = 1
    SCHEDULER_TIMERS = 2
    END_OF_WIRE = 3
    ARRIVALS = 4
    HOST_INTERRUPTS = 5
    GUEST_SCHEDULER = 6
    HOST_SCHEDULER = 7
    CORES = 8


class OrderedTimeout(simpy.Event):
    """A timeout whose place in its instant is stated. SimPy's own follow the order of creation."""

    def __init__(self, env: simpy.Environment, order: Order, index: int, delay: int = 0) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        env.schedule(self, EventPriority((order << 20) + index), delay)


class Signal:
    """Wakes the process that waits for it, if one does."""

    def __init__(self, env: simpy.Environment) -> None:
        self.event = env.event()

    def wait(self) -> simpy.Event:
        self.event = self.event.env.event()
        return self.event

    def send(self) -> None:
        if not self.event.triggered:
            self.event.succeed()


class Work:
    """Time that a guest needs on a core. It survives preemption."""

    def __init__(self, env: simpy.Environment, length: int) -> None:
        self.left = length
        self.started = env.event()
        self.done = env.event()


class SchedulerProcess:
    """Drives a policy, the host's or a guest's, and hands each decision to `apply`."""

    def __init__(
        self,
        env: simpy.Environment,
        policy: Policy,
        order: Order,
        index: int,
        apply: Callable[[Processor], None],
    ) -> None:
        self.env, self.policy, self.changed = env, policy, Signal(env)
        policy.start()
        env.process(self.run(order, index, apply))

    def wake(self, unit: Unit) -> None:
        if not unit.runnable:
            self.policy.report_wake(unit, int(self.env.now))
            self.changed.send()

    def block(self, unit: Unit) -> None:
        if unit.runnable:
            self.policy.report_block(unit, int(self.env.now))
            self.changed.send()

    def run(self, order: Order, index: int, apply: Callable[[Processor], None]) -> Steps:
        env, policy = self.env, self.policy
        while True:
            yield OrderedTimeout(env, order, index)
            now = int(env.now)
            policy.plan(now)
            while policy.attention.raised:
                apply(policy.next_change(now))
                policy.plan(now)
            due = max(now + 1, min(policy.alarm, *(each.until for each in policy.processors)))
            news = self.changed.wait()
            if due < NEVER:
                news |= OrderedTimeout(env, Order.SCHEDULER_TIMERS, index, due - now)
            yield news
            if env.now == due:
                yield OrderedTimeout(env, Order.SCHEDULER_TIMERS, index)
                self.ring_timers(due)

    def ring_timers(self, now: int) -> None:
        policy = self.policy
        for processor in policy.processors:
            if processor.until <= now:
                processor.until = NEVER
                policy.expire(processor, now)
        if policy.alarm <= now:
            policy.alarm = NEVER
            policy.on_alarm(now)


@dataclass(eq=False)
class PhysicalCore:
    number: int
    resource: simpy.PreemptiveResource
    changed: Signal
    own_path: Iterator[Times]
    """Costs of the exits and entries that no interrupt of a device or timer pays for."""
    switch_costs: Iterator[Times]
    tick_costs: Iterator[Times]
    vcpu: "VirtualCpu | None" = None
    last_vcpu: "VirtualCpu | None" = None
    asleep: bool = True
    in_guest: bool = False
    entering: bool = False
    owes_tick: bool = False
    owes_switch: bool = False


@dataclass(eq=False)
class VirtualCpu:
    unit: Unit
    host: SchedulerProcess
    core: PhysicalCore
    """Where it runs, or last ran."""
    switch_costs: Iterator[Times]
    guest: SchedulerProcess = field(init=False)
    tasks: list["GuestTask"] = field(default_factory=list)
    task: "GuestTask | None" = None
    last_task: "GuestTask | None" = None
    switch: Work | None = None
    handlers: deque[Work] = field(default_factory=deque)
    may_enter: simpy.Event | None = None
    """What the first pending interrupt waits for. Later ones share its entry."""
    owes_entry: bool = False


@dataclass(eq=False)
class GuestTask:
    unit: Unit
    deadline: int
    costs: Iterator[int]
    responses: list[int]
    released: Signal
    work: Work = field(init=False)
    due: deque[int] = field(default_factory=deque)
    """When each unfinished job fell due."""
    released_up_to: int = -1

    def release(self, due: int) -> None:
        """The guest hears of the job that was due then, and so of all before it."""
        self.released_up_to = max(self.released_up_to, due)
        self.released.send()


@dataclass(frozen=True)
class ArrivalSource:
    """A device, or the timer of a periodic task."""

    index: int
    """Sources that fire together do so in this order."""
    gaps: Iterator[int]
    costs: Iterator[Times]
    vcpu: VirtualCpu
    task: GuestTask | None
    core: PhysicalCore | None
    """Where its interrupts land; None follows the vCPU."""
    latencies: list[int]
    is_free: bool = False
    """A timer whose whole path takes no time needs no core to release its job, as in a textbook."""


# The interrupt path.


def interrupt(env: simpy.Environment, source: ArrivalSource, cost: Times) -> Steps:
    """One interrupt, from its arrival to the release of its job."""
    vcpu, task = source.vcpu, source.task
    raised = int(env.now)
    if task is not None:
        task.due.append(raised)
        if source.is_free:
            task.release(raised)
            return
    if cost["wire"]:
        yield OrderedTimeout(env, Order.END_OF_WIRE, source.index, cost["wire"])

    core = source.core or vcpu.core
    yield OrderedTimeout(env, Order.HOST_INTERRUPTS, core.number)
    with core.resource.request(HOST) as turn:
        yield turn
        yield from leave_guest(env, core, cost)  # stages 1 and 2
        yield env.timeout(cost["host_isr"])  # stage 3
        yield OrderedTimeout(env, Order.HOST_INTERRUPTS, core.number)
        if not vcpu.unit.runnable:
            yield env.timeout(cost["host_scheduling"])  # stage 4
            yield OrderedTimeout(env, Order.HOST_INTERRUPTS, core.number)
        vcpu.host.wake(vcpu.unit)
        vcpu.core.changed.send()

    handler = Work(env, cost["guest_handler"] + (cost["guest_wakeup"] if task else 0))
    vcpu.handlers.append(handler)
    if vcpu.may_enter is None:
        vcpu.may_enter = env.event()
        core = yield vcpu.may_enter  # the host's scheduler decides when, and where
        yield from enter_guest(env, core, vcpu, cost)  # stages 5 and 6

    started = yield handler.started
    source.latencies.append(started - raised)
    yield handler.done
    vcpu.handlers.popleft()
    if task is not None:
        task.release(raised)
    vcpu.guest.policy.tickle(vcpu.guest.policy.processors[0])
    vcpu.guest.changed.send()


def leave_guest(env: simpy.Environment, core: PhysicalCore, cost: Times) -> Steps:
    """An idle core wakes up instead, and one that is already in the host does nothing."""
    yield OrderedTimeout(env, Order.HOST_INTERRUPTS, core.number)
    if core.asleep:
        core.asleep = False
        yield env.timeout(cost["idle_exit"])
    elif core.in_guest and core.vcpu is not None:
        core.in_guest, core.vcpu.owes_entry = False, True
        yield env.timeout(cost["vm_exit"])
        yield env.timeout(cost["after_exit"])


def enter_guest(env: simpy.Environment, core: PhysicalCore, vcpu: VirtualCpu, cost: Times) -> Steps:
    """A vCPU that loses the core meanwhile finishes the stage, and owes the entry anew."""
    with core.resource.request(HOST) as turn:
        yield turn
        vcpu.owes_entry = core.entering = True
        yield env.timeout(cost["before_entry"])
        if core.entering:
            yield env.timeout(cost["vm_entry"])
        if core.entering:
            core.in_guest, vcpu.owes_entry = True, False


# Cores.


def run_core(env: simpy.Environment, core: PhysicalCore) -> Steps:
    """Whatever the core does while it has no interrupt to serve."""
    while True:
        with suppress(simpy.Interrupt), core.resource.request(GUEST) as turn:
            yield turn
            yield OrderedTimeout(env, Order.CORES, core.number)
            yield from next_activity(env, core)


def next_activity(env: simpy.Environment, core: PhysicalCore) -> Steps:
    vcpu = core.vcpu
    if core.owes_tick:
        core.owes_tick = False
        env.process(host_work(env, core, next(core.tick_costs)["scheduler_tick"]))
    elif vcpu is None:
        core.asleep = True
        yield core.changed.wait()
    elif core.owes_switch:
        core.owes_switch = False
        env.process(host_work(env, core, next(core.switch_costs)["vcpu_switch"]))
    elif vcpu.may_enter is not None and core.in_guest:
        env.process(force_exit(env, core))
    elif vcpu.may_enter is not None:
        vcpu.may_enter.succeed(core)
        vcpu.may_enter = None
    elif vcpu.owes_entry:
        env.process(enter_guest(env, core, vcpu, next(core.own_path)))
    else:
        core.in_guest = True
        yield from execute(env, core, next_work(env, vcpu))


def host_work(env: simpy.Environment, core: PhysicalCore, length: int) -> Steps:
    with core.resource.request(HOST) as turn:
        yield turn
        yield env.timeout(length)


def force_exit(env: simpy.Environment, core: PhysicalCore) -> Steps:
    """An interrupt that another core took can be injected only after an exit here."""
    with core.resource.request(HOST) as turn:
        yield turn
        yield from leave_guest(env, core, next(core.own_path))


def next_work(env: simpy.Environment, vcpu: VirtualCpu) -> Work:
    """Handlers first, then the switch to the task that the guest chose, then that task."""
    if vcpu.handlers:
        return vcpu.handlers[0]
    task = vcpu.task
    assert task is not None  # or it would have halted
    if vcpu.last_task not in (None, task):
        vcpu.switch = Work(env, next(vcpu.switch_costs)["task_switch"])
    vcpu.last_task = task
    return vcpu.switch if vcpu.switch and vcpu.switch.left else task.work


def execute(env: simpy.Environment, core: PhysicalCore, work: Work) -> Steps:
    """Until the work is done, the host preempts it, or a scheduler changes its mind."""
    start = int(env.now)
    if not work.started.triggered:
        work.started.succeed(start)
    with suppress(simpy.Interrupt):
        yield env.timeout(work.left) | core.changed.wait()
    work.left -= int(env.now) - start
    if not work.left:
        work.done.succeed()


# Tasks, and what the schedulers decide.


def run_task(env: simpy.Environment, guest: SchedulerProcess, task: GuestTask) -> Steps:
    """Its jobs run one at a time, oldest first."""
    while True:
        while not task.due or task.due[0] > task.released_up_to:
            yield task.released.wait()
        task.work = Work(env, next(task.costs))
        task.unit.deadline = task.due[0] + task.deadline
        guest.wake(task.unit)
        yield task.work.done
        guest.block(task.unit)
        task.responses.append(int(env.now) - task.due.popleft())


def run_source(env: simpy.Environment, source: ArrivalSource) -> Steps:
    for gap in source.gaps:
        yield OrderedTimeout(env, Order.ARRIVALS, source.index, gap)
        env.process(interrupt(env, source, next(source.costs)))


def switch_task(vcpu: VirtualCpu, choice: Processor) -> None:
    vcpu.task = None if choice.unit is None else vcpu.tasks[choice.unit.index]
    if vcpu.task is not None:
        vcpu.host.wake(vcpu.unit)
    elif not vcpu.handlers:
        vcpu.host.block(vcpu.unit)
    vcpu.core.changed.send()


def switch_vcpu(core: PhysicalCore, vcpu: VirtualCpu | None, choice: Processor) -> None:
    if vcpu is not core.vcpu:
        vacate(core)
    if vcpu is not None and vcpu is not core.vcpu:
        if vcpu.core.vcpu is vcpu:
            vacate(vcpu.core)
        core.owes_switch |= core.last_vcpu not in (None, vcpu)
        core.vcpu = core.last_vcpu = vcpu
        core.asleep, vcpu.core = False, core
    core.owes_tick |= choice.owes_tick
    core.owes_switch |= choice.reload
    choice.owes_tick = choice.reload = False
    core.changed.send()


def vacate(core: PhysicalCore) -> None:
    core.vcpu, core.in_guest, core.entering = None, False, False
    core.changed.send()
