"""Fills the reference model from a scenario, and refuses what that model does not cover."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import simpy

from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import InputError
from hyperlag.model.machine.policies.base import Policy, Processor
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import STAGES, Profile
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.simulation import streams
from hyperlag.model.simulation.build import add_unit, populate
from hyperlag.model.simulation.reference import processes
from hyperlag.model.simulation.reference.processes import (
    ArrivalSource,
    GuestTask,
    Order,
    OrderedTimeout,
    PhysicalCore,
    SchedulerProcess,
    Signal,
    Times,
    VirtualCpu,
)

_PATH = ("idle_exit", *STAGES, "guest_handler", "guest_wakeup")
# What is covered is listed, so that a key added to scenarios is refused until it is modelled.
_VM_KEYS = {"tasks", "cores", "pool", "scheduler", "coloured"}
_TASK_KEYS = {"period", "cost", "deadline", "priority", "offset", "busy", "load", "slowdown"}
_INTERRUPT_KEYS = {"vm", "period", "rate", "offset", "core", "handler", "releases", "deadline"}


@dataclass(frozen=True)
class ReferenceResult:
    """One simulated run, in nanoseconds. One run shows one phasing, so it carries no verdict."""

    responses_ns: dict[str, list[int]]
    """For each "VM.TASK", the response of every completed job, in order."""
    latencies_ns: dict[str, list[int]]
    """For each interrupt, every time from its arrival to the start of the guest's handler."""


class ReferenceModel:
    """A scenario as SimPy processes in `environment`, whose unit of time is the nanosecond."""

    def __init__(self, scenario: Scenario, profile: Profile | None = None) -> None:
        self.system = system = resolve(scenario, profile)
        for fault in _uncovered(system):
            raise InputError(
                f"{scenario.where}: the reference model does not cover {fault}; "
                "change that, or use simulate()"
            )
        self.environment = simpy.Environment()
        self.result = ReferenceResult({n: [] for n in system.tasks}, {n: [] for n in system.lines})
        self.cores: dict[int, PhysicalCore] = {}
        self.vcpus: dict[str, VirtualCpu] = {}
        self.tasks: dict[str, GuestTask] = {}
        for index, pool in enumerate(system.pools):
            self._add_pool(pool, index)
        for index, vm in enumerate(system.vms):
            self._add_guest(vm, index)
        for source in chain(self._timers(), self._devices()):
            self.environment.process(processes.run_source(self.environment, source))

    def run(self) -> ReferenceResult:
        """Run to the end of the scenario's duration."""
        env = self.environment
        left = self.system.scenario.duration - int(env.now)
        env.run(OrderedTimeout(env, Order.END_OF_RUN, 0, left))
        return self.result

    def _draws(self, source: str, *names: str, **own: ResolvedCost | None) -> Iterator[Times]:
        """The machine's random numbers for this source. A cost of None takes no time."""
        costs = {name: self.system.costs[name] for name in names} | own
        columns = [[] if cost is None else [cost] for cost in costs.values()]
        rows = streams.rows(self.system.scenario.seed, source, columns)
        while True:
            yield {name: rows.next() for name in costs}

    def _add_pool(self, pool: ResolvedPool, index: int) -> None:
        env = self.environment
        policy = pool.scheduler.host_policy(pool, self.system.vms)
        populate(policy, self.system, pool)

        def apply(choice: Processor) -> None:
            vcpu = None if choice.unit is None else self.vcpus[pool.vcpus[choice.unit.index].vm]
            processes.switch_vcpu(self.cores[pool.cores[choice.index]], vcpu, choice)

        host = SchedulerProcess(env, policy, Order.HOST_SCHEDULER, index, apply)
        for number in pool.cores:
            core = self.cores[number] = PhysicalCore(
                number,
                simpy.PreemptiveResource(env),
                Signal(env),
                own_path=self._draws(f"path/core {number}", *STAGES),
                switch_costs=self._draws(f"core {number}", "vcpu_switch"),
                tick_costs=self._draws(f"core {number}", "scheduler_tick"),
            )
            env.process(processes.run_core(env, core))
        for placed, unit in zip(pool.vcpus, policy.units, strict=True):
            switch_costs = self._draws(f"vcpu {unit.name}", "task_switch")
            core = self.cores[pool.cores[unit.last.index]]
            self.vcpus[placed.vm] = VirtualCpu(unit, host, core, switch_costs)

    def _add_guest(self, vm: str, index: int) -> None:
        env, vcpu = self.environment, self.vcpus[vm]
        policy = self.system.guest_scheduler(vm).policy()
        policy.processors = [Processor(0)]
        for name, given in sorted(self.system.tasks.items()):
            if given.vm == vm:
                self.tasks[name] = GuestTask(
                    add_unit(policy, self.system, given),
                    _deadline(given),
                    self._job_costs(given),
                    self.result.responses_ns[name],
                    Signal(env),
                )
                vcpu.tasks.append(self.tasks[name])
        apply = partial(processes.switch_task, vcpu)
        vcpu.guest = SchedulerProcess(env, policy, Order.GUEST_SCHEDULER, index, apply)
        for task in vcpu.tasks:
            env.process(processes.run_task(env, vcpu.guest, task))

    def _job_costs(self, task: ResolvedTask) -> Iterator[int]:
        draws = streams.rows(self.system.scenario.seed, task.name, [task.work])
        while True:
            yield NEVER if task.release == "busy" else draws.next()

    def _timers(self) -> Iterator[ArrivalSource]:
        is_free = all(self.system.costs[name].is_zero for name in _PATH)
        for index, (name, task) in enumerate(sorted(self.system.tasks.items())):
            if task.release in ("timer", "busy"):
                gaps = _gaps(task.given.offset, task.period)
                costs = self._draws(f"path/timer {name}", *_PATH, wire=None)
                yield ArrivalSource(
                    index, gaps, costs, self.vcpus[task.vm], self.tasks[name], None, [], is_free
                )

    def _devices(self) -> Iterator[ArrivalSource]:
        devices = sorted(self.system.lines.items())
        for index, (name, device) in enumerate(devices, start=len(self.tasks)):
            assert device.vm is not None
            yield ArrivalSource(
                index,
                _gaps(device.given.offset, device.period),
                self._draws(f"path/{name}", "wire", *_PATH, guest_handler=device.handler),
                self.vcpus[device.vm],
                None if device.task is None else self.tasks[device.task],
                None if device.core is None else self.cores[device.core],
                self.result.latencies_ns[name],
            )


def _gaps(offset: int, period: int | None) -> Iterator[int]:
    yield offset
    while period is not None:
        yield period


def _deadline(task: ResolvedTask) -> int:
    """Under EDF, a busy task comes after every job that merely has no deadline."""
    if task.release == "busy":
        return NEVER + NEVER // 2
    return NEVER if task.deadline is None else task.deadline


def _other_keys(table: Description, where: str, covered: set[str]) -> Iterator[str]:
    stated = table.model_dump(exclude_defaults=True)
    return (f"{where}.{key}" for key in sorted(stated.keys() - covered))


def _uncovered(system: System) -> Iterator[str]:
    scenario = system.scenario
    yield from (f"cameras.{name}" for name in scenario.cameras)
    if system.costs.stalls:
        yield "stalls (platform.profile_stalls = false leaves out the profile's)"
    if system.neighbours.act:
        yield 'interference (load = "none" on every task, and no colouring, leave it out)'
    for pool in system.pools:
        policy = pool.scheduler.host_policy(pool, system.vms)
        if type(policy).interrupt is not Policy.interrupt:
            yield f"{pool.scheduler.label}, whose policy hears of interrupts"
    sources: dict[str, Description] = {}
    for name, vm in system.vms.items():
        host = system.scheduler_of(name)
        if host.sections_hold_core or host.keeps_idle_vcpus(native_wait=False):
            yield host.label
        if system.guest_scheduler(name).orders_tasks_by == "class":
            yield f"vms.{name}.scheduler"
        if system.never_blocks(name):
            yield 'vwfi = "native"'
        if (vm.kind, vm.delivery) != ("vm", "reinject"):
            yield f'vms.{name}, whose kind is "{vm.kind}" and delivery "{vm.delivery}"'
        covered = {*_VM_KEYS, *host.vm_keys, "kind", "delivery"}
        yield from _other_keys(scenario.vms[name], f"vms.{name}", covered)
        for task, given in vm.tasks.items():
            yield from _other_keys(given, f"vms.{name}.tasks.{task}", _TASK_KEYS)
            if given.period is not None:
                sources[f"vms.{name}.tasks.{task}"] = given
    for name, device in scenario.interrupts.items():
        yield from _other_keys(device, f"interrupts.{name}", _INTERRUPT_KEYS)
        if device.vm is None:
            yield f"interrupts.{name}, which has no VM"
        sources[f"interrupts.{name}"] = device
    for key, source in sources.items():
        if scenario.phasing != "aligned" and "offset" not in source.model_fields_set:
            yield f'an unknown phasing ({key} has no offset, and phasing is not "aligned")'
