"""Builds the machine's interrupt lines: devices, timers, ticks, IPIs and messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hyperlag.model.base.distributions import Exponential
from hyperlag.model.machine import state
from hyperlag.model.machine.draws import Draws
from hyperlag.model.machine.machine import Machine
from hyperlag.model.machine.outcomes import LineOutcomes
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.interference import TaskSlowdown
from hyperlag.model.scenario.devices import Camera, Interrupt
from hyperlag.model.scenario.system import ResolvedInterrupt, System, thread_name
from hyperlag.model.scenario.workload import ResolvedTask, task_key
from hyperlag.model.simulation import streams
from hyperlag.model.simulation.cache import BuildCache
from hyperlag.model.simulation.clocks import device_key
from hyperlag.model.simulation.crowding import crowded_arrivals
from hyperlag.model.simulation.stress import often_longest

PATH = (
    "wire",
    "idle_exit",
    "vm_exit",
    "after_exit",
    "host_isr",
    "host_work",
    "host_scheduling",
    "before_entry",
    "vm_entry",
    "direct_delivery",
    "guest_handler",
    "guest_wakeup",
)
"""The order in which `machine.interrupts.draw` reads a row."""


def exponential(mean: int) -> Exponential:
    return Exponential.model_construct(mean=mean)


@dataclass(frozen=True)
class LineWork:
    """A line's copy, host work or stated handler, which neighbours slow as they do a task."""

    vm: str | None
    slowdown: TaskSlowdown | None = None
    own_handler: bool = False


class LineBuilder:
    def __init__(self, system: System, machine: Machine, backlog: int, cache: BuildCache) -> None:
        self.cache = cache
        self.backlog = backlog
        self.system = system
        self.machine = machine
        self.seed = system.scenario.seed
        self.costs: dict[state.InterruptSourceState, dict[str, Sequence[ResolvedCost]]] = {}
        """For each line, the costs of each part of its path."""
        self.work: dict[state.InterruptSourceState, LineWork] = {}
        self.clocks: dict[state.InterruptSourceState, tuple[str, int, Callable[[int], None]]] = {}
        """For each line that has an offset: its path, its value, and what sets the arrivals."""

    def restart(self, seed: int, offsets: Mapping[str, int]) -> None:
        self.seed = seed
        for key, stated, begin in self.clocks.values():
            begin(offsets.get(key, stated))

    def _add_clock(
        self, line: state.InterruptSourceState, key: str, offset: int, begin: Callable[[int], None]
    ) -> None:
        self.clocks[line] = key, offset, begin
        begin(offset)

    def _add(self, name: str, **replaced: Sequence[ResolvedCost]) -> state.InterruptSourceState:
        """A line that takes the profile's costs, without a wire, but for those `replaced`."""

        def path_and_law() -> tuple[dict[str, Sequence[ResolvedCost]], streams.RowLaw | list[int]]:
            own = {"wire": (), "host_work": ()} | replaced
            path = {part: own[part] if part in own else [self.system.costs[part]] for part in PATH}
            return path, streams.row_law(f"path/{name}", list(path.values()))

        path, law = self.cache.part(f"path/{name}", path_and_law)
        costs = streams.drawn(self.seed, law)
        line = state.InterruptSourceState(len(self.machine.lines), name, costs)
        line.capacity = self.backlog
        self.machine.lines.append(line)
        self.costs[line] = path
        return line

    def for_core(self, number: int) -> state.InterruptSourceState:
        kept = ("vm_exit", "after_exit", "before_entry", "vm_entry")
        return self._add(f"core {number}", **{part: () for part in PATH if part not in kept})

    def _is_direct(self, vm: str, *, timer: bool) -> bool:
        given = self.system.vms[vm]
        modes = ("direct",) if timer else ("direct", "posted")
        return given.kind == "vm" and given.delivery in modes

    def timer(self, task: ResolvedTask, target: state.TaskState) -> None:
        given = task.given
        line = self._add(f"timer {task.name}")
        line.task, line.needs_job = target, True
        line.is_free = line.costs.fixed == 0
        line.is_direct = self._is_direct(task.vm, timer=True)
        if given.paces_itself:
            line.is_paced, target.pacer = True, line
        if given.sleep is not None:
            line.gaps = streams.rows(self.seed, line.name, [[ResolvedCost("sleep", given.sleep)]])
            target.sleeps = True

        def begin(offset: int) -> None:
            line.first = offset
            if given.period:
                pattern = {"gap": given.period, "extra_gap": given.extra_gap, "offset": offset}
                self._set_gaps(line, line.name, given.jitter, task.counted_jitter > 0, pattern)

        self._add_clock(line, f"{task_key(task.name)}.offset", given.offset, begin)

    def for_vcpu(self, vm: str, vcpu: state.Vcpu) -> None:
        """Its tick, and the IPI by which its siblings and its scheduler's timers reach it.

        Neither piles up."""
        given = self.system.vms[vm]
        if given.tick:
            tick = self._add(f"tick {vcpu.unit.name}", guest_handler=[self.system.tick_handler(vm)])
            tick.vcpu, tick.capacity = vcpu, 1
            self.work[tick] = LineWork(vm, own_handler=given.tick_handler is not None)
            tick.is_direct = self._is_direct(vm, timer=True)
            first = given.tick if given.tick_offset is None else given.tick_offset
            tick.gaps = Draws([given.tick])
            self._add_clock(tick, f"vms.{vm}.tick_offset", first, partial(setattr, tick, "first"))
        if given.vcpus > 1 or self.system.guest_scheduler(vm).orders_tasks_by == "class":
            ipi = self._add(f"ipi {vcpu.unit.name}", guest_wakeup=())
            ipi.vcpu, ipi.capacity = vcpu, 1
            ipi.is_direct = self._is_direct(vm, timer=False)
            vcpu.ipi = None if ipi.costs.fixed == 0 else ipi

    def message(
        self, sender: ResolvedTask, receiver: state.TaskState, join: state.JoinInput | None
    ) -> state.InterruptSourceState:
        copy = [self.system.costs["message_copy"]]
        if sender.given.message_bytes:
            per_kib = self.system.costs["message_copy_per_kib"]
            copy.append(replace(per_kib, scale=per_kib.scale * sender.given.message_bytes / 1024))
        origin = "" if join is None else f" from {sender.name}"
        line = self._add(f"message {receiver.unit.name}{origin}", host_isr=copy)
        line.join = join
        line.task, line.needs_job, line.is_message = receiver, True, True
        self.work[line] = LineWork(sender.vm, sender.given.slowdown)
        return line

    def device(
        self,
        device: ResolvedInterrupt,
        guests: dict[str, state.GuestState],
        tasks: dict[str, state.TaskState],
    ) -> state.InterruptSourceState:
        thread = tasks.get(thread_name(device.name))
        host_work = [device.handler] if device.vm is None else []
        host_work += [device.capture] if device.capture else []
        line = self._add(
            device.name,
            wire=() if device.back_end else [self.system.costs["wire"]],
            host_work=host_work if thread is None else (),
            guest_handler=[device.handler] if device.vm else (),
            guest_wakeup=[self.system.costs["guest_wakeup"]] if device.task else (),
        )
        line.is_device = True
        slowdown = self.system.handler_slowdown(device)
        self.work[line] = LineWork(device.vm, slowdown, device.given.handler is not None)
        line.outcomes = LineOutcomes(self.machine.horizon, device.deadline or NEVER)
        line.core = None if device.core is None else self.machine.cores[device.core]
        line.task = tasks[device.task] if device.task else None
        line.needs_job = isinstance(device.given, Camera)
        if device.vm is not None:
            line.vcpu = guests[device.vm].vcpus[device.given.vcpu]
            line.is_direct = (
                device.delivery != "reinject" and line.vcpu.guest.virtualized and not device.capture
            )
        if thread is not None:
            line.thread, thread.serves = thread, line
        self._set_arrivals(line, device)
        return line

    def _arrivals(
        self, source: str, starts_with_gap: bool = False, **pattern: Any
    ) -> tuple[int, Draws]:
        if self.system.crowded_at is not None:
            return crowded_arrivals(streams.ArrivalLaw(source, **pattern), self.system.crowded_at)
        if self.system.extreme_arrivals:
            pattern |= {"jitter_at_ends": True, "extra_gap": often_longest(pattern["extra_gap"])}
        return streams.arrivals(self.seed, source, starts_with_gap=starts_with_gap, **pattern)

    def _set_gaps(
        self,
        line: state.InterruptSourceState,
        source: str,
        jitter: int,
        counts_jitter: bool,
        pattern: Mapping[str, Any],
    ) -> None:
        line.first, line.gaps = self._arrivals(source, jitter=jitter, **pattern)
        if counts_jitter:
            line.nominal, line.nominal_gaps = self._arrivals(source, **pattern)

    def _set_arrivals(self, line: state.InterruptSourceState, device: ResolvedInterrupt) -> None:
        given = device.given
        pattern = given if isinstance(given, Interrupt) else Interrupt.model_construct()
        if device.period is None or pattern.arrival == "external":
            return
        poisson = pattern.arrival == "poisson"
        counts_jitter = bool(device.task and self.system.tasks[device.task].counted_jitter)
        gaps = {
            "gap": pattern.min_gap if poisson else device.period,
            "extra_gap": exponential(device.period - pattern.min_gap) if poisson else None,
            "burst": pattern.burst,
            "burst_gap": pattern.burst_gap,
            "starts_with_gap": poisson,
        }

        def begin(offset: int) -> None:
            source = f"interrupt {device.name}"
            self._set_gaps(line, source, given.jitter, counts_jitter, gaps | {"offset": offset})

        self._add_clock(line, f"{device_key(self.system, device.name)}.offset", given.offset, begin)
