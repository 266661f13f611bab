"""Mean overhead and frame time in closed form: each event's rate times its mean cost.

Which path an interrupt takes is weighed by how much of the time its core and its vCPU are busy.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from hyperlag.model.analysis.results import CameraMeans
from hyperlag.model.analysis.topology import InterruptSource, Topology
from hyperlag.model.platform.interference import Effect
from hyperlag.model.platform.profile import Colouring
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.neighbours import PRESSED_COSTS, CoreSet, Mix
from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
from hyperlag.model.scenario.system import ResolvedInterrupt
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.schedulers.base import filled


def _presence(pressing: float, places: int) -> tuple[float, float]:
    """The chance that none of a VM's vCPUs presses, and the mean number that do."""
    return ((1 - min(pressing / places, 1)) ** places, min(pressing, places)) if places else (1, 0)


class MeanPressure:
    def __init__(self, topology: Topology, running: Mapping[str, float]) -> None:
        """`running` is the share of time for which each task runs."""
        self.neighbours, self.running = topology.system.neighbours, running
        self.cores = topology.cores
        self.pressing = {
            vm: sum(running[name] for name in loads) for vm, loads in self.neighbours.loads.items()
        }
        self._delays: dict[tuple[Colouring | None, CoreSet, str], float] = {}
        self._beside: dict[CoreSet, dict[str, tuple[float, float]]] = {}

    def factor(self, task: ResolvedTask) -> float:
        """On its work."""
        neighbours, cores = self.neighbours, self.cores[task.vm]
        if neighbours.on_task(task, cores).worst == 1:
            return 1
        effect = partial(neighbours.work_effect, neighbours.colouring(task.vm), task.given.slowdown)
        # Time is spent in proportion to the speed, so it is speeds that are averaged.
        mixes = self._mixes(effect, cores, task)
        return 1 / sum(share / effect(mix).typical for share, mix in mixes)

    def delay(self, vm: str | None, cores: CoreSet, costs: Iterable[str]) -> float:
        """What is added to these costs of the profile."""
        return sum(self._delay(vm, cores, name) for name in costs if name in PRESSED_COSTS)

    def _delay(self, vm: str | None, cores: CoreSet, name: str) -> float:
        colouring = self.neighbours.colouring(vm)
        if (key := (colouring, cores, name)) not in self._delays:
            effect = partial(self.neighbours.path_effect, name, colouring)
            mixes = self._mixes(effect, cores, None)
            self._delays[key] = sum(part * effect(mix).typical for part, mix in mixes)
        return self._delays[key]

    def _mixes(
        self, effect: Callable[[Mix], Effect], cores: CoreSet, task: ResolvedTask | None
    ) -> list[tuple[float, Mix]]:
        """With their shares of time: no neighbour, and the two counts around the mean of the rest.

        That is exact for a curve that is straight, or flat from the first neighbour on.
        """
        if cores not in self._beside:
            self._beside[cores] = {
                vm: _presence(pressing, len(self.neighbours.vcpus[vm]))
                for vm, pressing in self.pressing.items()
                if not (len(cores) == 1 and self.neighbours.cores_of[vm] == cores)
            }
        beside = self._beside[cores]
        if task and task.vm in beside:
            own = self.running[task.name] * (task.name in self.neighbours.loads[task.vm])
            places = len(self.neighbours.vcpus[task.vm]) - 1
            beside = beside | {task.vm: _presence(self.pressing[task.vm] - own, places)}
        absences, counts = zip((1.0, 0.0), *beside.values(), strict=True)
        quiet, count = math.prod(absences), sum(counts)
        if quiet >= 1:
            return [(1, ())]
        heaviest = self.neighbours.heaviest(effect, cores, task)
        whole, part = divmod(count / (1 - quiet), 1)
        return [
            (quiet, ()),
            ((1 - quiet) * (1 - part), heaviest[: int(whole)]),
            ((1 - quiet) * part, heaviest[: int(whole) + 1]),
        ]


def _line_rate(line: ResolvedInterrupt) -> float:
    burst = line.given.burst if isinstance(line.given, Interrupt) else 1
    return burst / line.period if line.period else 0.0


class Means:
    """Rates are per nanosecond, so a rate times a cost is a share of a core."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.system = topology, topology.system
        self.work = {n: sum(c.expectation for c in t.work) for n, t in self.system.tasks.items()}
        self.rates = self._task_rates()
        self._add_up_loads()
        self.alone = self.work
        self.pressure: MeanPressure | None = None
        # Work that is slowed presses for longer, which a few rounds settle.
        for _ in range(3 * self.system.neighbours.act):
            self.pressure = MeanPressure(topology, self._running())
            self.work = {
                name: self.alone[name] * self.pressure.factor(task)
                for name, task in self.system.tasks.items()
            }
            self.rates = self._task_rates()
            self._add_up_loads()
        self._busy_cores: dict[frozenset[int], float] = {}

    def _add_up_loads(self) -> None:
        self.loads = dict.fromkeys(self.system.vms, 0.0)
        for name, task in self.system.tasks.items():
            self.loads[task.vm] += self._load(name)

    def _running(self) -> dict[str, float]:
        """The share of time for which each task runs, within its VM's vCPUs and budget."""
        granted = {
            vm: min(1.0, sum(map(self._wanted, self.system.vcpus[vm])) / load) if load else 0
            for vm, load in self.loads.items()
        }
        return {name: self._load(name) * granted[t.vm] for name, t in self.system.tasks.items()}

    def _mean(self, *names: str) -> float:
        return sum(self.system.costs[name].expectation for name in names)

    def _pressed_mean(self, source: InterruptSource, *names: str) -> float:
        added = self.pressure.delay(source.vm, source.lands, names) if self.pressure else 0
        return self._mean(*names) + added

    def _task_rates(self) -> dict[str, float]:
        tasks, rates = self.system.tasks, {}
        for name, task in tasks.items():
            if loop := self.topology.loops.get(name):
                turn = sum(self.work[member.name] for member in loop)
                rates[name] = sum(member.given.initial for member in loop) / max(turn, 1)
            elif gap := task.mean_gap:
                rates[name] = 1 / gap
            elif task.release != "task":
                line = self.topology.threads.get(name) or self.system.lines.get(task.releaser or "")
                rates[name] = _line_rate(line) if line else 0.0
        for name in (known := list(rates)):
            for successor in tasks[name].successors:
                senders = tasks[successor].senders
                if successor not in rates and all(sender in rates for sender in senders):
                    rates[successor] = min(rates[sender] for sender in senders)
                    known.append(successor)
        return rates

    def _load(self, task: str) -> float:
        busy = self.system.tasks[task].release == "busy"
        return 1.0 if busy else min(1.0, self.rates[task] * self.work[task])

    def _awake(self, vcpu: ResolvedVcpu, but: ResolvedTask | None = None) -> float:
        """The share of time for which it has work, apart from one task's."""
        if self.system.never_blocks(vcpu.vm):
            return 1.0
        load = self.loads[vcpu.vm] - (self._load(but.name) if but else 0)
        return min(1.0, max(0.0, load) / self.system.vms[vcpu.vm].vcpus)

    def _wanted(self, vcpu: ResolvedVcpu) -> float:
        vm, share = self.system.vms[vcpu.vm], self._awake(vcpu)
        unlimited = self.topology.scheduler(vcpu).runs_past_budget(vm)
        if self.topology.is_server(vcpu) and vm.budget and vm.period and not unlimited:
            return min(share, vm.budget / vm.period)
        return share

    def _in_guest(self, source: InterruptSource) -> float:
        """The chance that the interrupt meets a guest. Its own task is mostly done by then."""
        if source.lands not in self._busy_cores:
            guests = self.topology.vcpus_on(source.lands)
            self._busy_cores[source.lands] = sum(
                self._wanted(v) * len(source.lands.intersection(v.cores)) / len(v.cores)
                for v in guests
                if self.system.vms[v.vm].kind == "vm"
            )
        share = self._busy_cores[source.lands]
        if source.task and source.lands.issuperset(source.targets[0].cores):
            share -= self._awake(source.targets[0]) - self._awake(source.targets[0], source.task)
        return min(1.0, max(0.0, share) / len(source.lands))

    def _rate(self, source: InterruptSource) -> float:
        if source.line:
            return _line_rate(source.line)
        if source.tick:
            return 1 / source.tick
        if source.sender:
            return self.rates[source.sender.name]
        if source.task is None:
            return 0
        # A timer fires on the vCPU where its job then runs, so IPIs are left out.
        return self.rates[source.task.name] * (source.kind == "timer")

    def _capture_factor(self, line: ResolvedInterrupt) -> float:
        task = self.system.tasks.get(line.task or "")
        return self.pressure.factor(task) if self.pressure and task else 1

    def _interrupt(self, source: InterruptSource) -> Iterator[tuple[str, float]]:
        """The mean cost of one, by cause."""
        alone = list(self._stages(source, self._mean))
        yield from alone
        if self.pressure:
            pressed = self._stages(source, partial(self._pressed_mean, source))
            added = sum(cost - own for (_, cost), (_, own) in zip(pressed, alone, strict=True))
            if source.line and source.line.capture:
                added += source.line.capture.expectation * (self._capture_factor(source.line) - 1)
            yield "interference", added

    def _stages(
        self, source: InterruptSource, mean: Callable[..., float]
    ) -> Iterator[tuple[str, float]]:
        in_guest = self._in_guest(source)
        service = mean("host_isr")
        if source.kind == "message" and source.sender:
            size = source.sender.given.message_bytes
            service = mean("message_copy") + mean("message_copy_per_kib") * size / 1024
        if source.line and source.line.capture:
            service += source.line.capture.expectation
        leave, enter = mean("vm_exit", "after_exit"), mean("before_entry", "vm_entry")
        if not source.targets:
            yield "interrupts", service + source.handler.expectation + in_guest * (leave + enter)
            return
        vcpu = source.targets[0]
        awake, exits = self._awake(vcpu, source.task), self.system.vms[vcpu.vm].kind == "vm"
        path = service + in_guest * leave + (1 - awake) * mean("host_scheduling") + exits * enter
        if exits and self.topology.may_bypass(source):
            blocked = service + mean("host_scheduling") + enter
            path = awake * mean("direct_delivery") + (1 - awake) * blocked
        handling = source.handler.expectation + source.releases * mean("guest_wakeup")
        if source.kind == "tick":
            yield "guest_ticks", path + handling
        else:
            yield from (("interrupts", path), ("guest_handlers", handling))
        if self.topology.neighbours(vcpu) and not self.topology.scheduler(vcpu).has_slots:
            yield "vcpu_switches", (1 - awake) * 2 * in_guest * mean("vcpu_switch")

    def _scheduler(self, pool: ResolvedPool) -> tuple[float, float]:
        """The rates of its timer's interrupts, and of the switches that they bring."""
        busy = min(len(pool.cores), sum(map(self._wanted, pool.vcpus)))
        hogs = [vcpu for vcpu in pool.vcpus if self._awake(vcpu) == 1]
        contended = len(pool.cores) * (len(hogs) > len(pool.cores))
        if own := pool.scheduler.mean_timer_rates(pool, busy, contended):
            return own
        spent = [v for v in pool.vcpus if self.topology.is_server(v) and self._awake(v) == 1]
        rates = {vcpu: 1 / filled(self.system.vms[vcpu.vm].period) for vcpu in spent}
        shared = len(pool.vcpus) > len(pool.cores)
        return sum(rates.values()), sum(rates.values()) * shared

    def overhead(self) -> dict[str, float]:
        lost: dict[str, float] = defaultdict(float)
        for source in self.topology.sources.values():
            if rate := self._rate(source):
                for cause, cost in self._interrupt(source):
                    lost[cause] += rate * cost
        for pool in self.system.pools:
            timers, switches = self._scheduler(pool)
            lost["scheduler_ticks"] += timers * self._mean("scheduler_tick")
            lost["vcpu_switches"] += switches * self._mean("vcpu_switch")
        for name, task in self.system.tasks.items():
            rate, exits = self.rates[name], task.given.exits
            if self.work[name]:
                lost["interference"] += self._load(name) * (1 - self.alone[name] / self.work[name])
            if len(self.topology.tasks_of[task.vm]) > self.system.vms[task.vm].vcpus:
                back = self._awake(self.system.vcpus[task.vm][0], task)
                lost["task_switches"] += rate * (1 + back) * self._mean("task_switch")
            if self.system.vms[task.vm].kind == "vm":
                cost = exits.kernel * self._mean("kernel_exit")
                lost["exits"] += rate * (cost + exits.user * self._mean("user_exit"))
        for line in self.system.lines.values():
            if line.back_end:
                lost["back_ends"] += _line_rate(line) * line.back_end.expectation
        for stall in self.topology.stalls:
            cores = 0 if stall.idle_only else len(stall.cores or self.topology.pools)
            lost["stalls"] += cores * stall.length.expectation / stall.every
        return {cause: share for cause, share in lost.items() if share}

    def camera(self, name: str, share: float) -> CameraMeans:
        """`share` is what its vCPU gets of a core. The slowest stage sets the pace."""
        line = self.system.lines[name]
        task = self.system.tasks[str(line.task)]
        vcpus = self.system.vcpus[task.vm]
        urgent = [t for t in self.topology.tasks_of[task.vm] if t.priority > task.priority]
        share -= sum(self._load(other.name) for other in urgent) / len(vcpus)
        for source in self.topology.sources_of(vcpus[0]):
            if not (source.line and source.line.capture):
                share -= self._rate(source) * sum(cost for _, cost in self._interrupt(source))
        if share <= 0:
            return CameraMeans(None, 0.0)
        assert line.period is not None
        stages = [line.period, self.work[task.name] / share]
        capture = line.capture.expectation * self._capture_factor(line) if line.capture else 0
        frame_time = max(*stages, capture)
        return CameraMeans(frame_time, 1e9 / frame_time)
