"""Builds a machine from a resolved scenario."""

from collections.abc import Mapping
from itertools import pairwise
from random import Random

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.machine import ledger, state
from hyperlag.model.machine.data_flow import DataFlow, DataLink
from hyperlag.model.machine.draws import Draws
from hyperlag.model.machine.machine import Machine
from hyperlag.model.machine.outcomes import BATCHES, ChainOutcomes, TaskOutcomes
from hyperlag.model.machine.policies.base import Policy, Processor, Unit
from hyperlag.model.machine.pressure import Sensitivity
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.machine.snapshot import Snapshot
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.back_ends import back_end_name, with_kernel_threads
from hyperlag.model.scenario.devices import Chain
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.schedulers.base import Scheduler
from hyperlag.model.simulation import streams
from hyperlag.model.simulation.cache import BuildCache
from hyperlag.model.simulation.interrupts import LineBuilder, exponential
from hyperlag.model.simulation.pressure import PressureBuilder
from hyperlag.model.simulation.size import backlog

TRACE_SPANS = 500_000


def populate(policy: Policy, system: System, pool: ResolvedPool) -> None:
    """Give a host's policy a processor for each of the pool's cores, and a unit for each vCPU."""
    processors = {number: Processor(index) for index, number in enumerate(pool.cores)}
    policy.processors = list(processors.values())
    policy.timer_latency = round(system.costs["scheduler_tick"].expectation)
    groups: dict[str, int] = {}
    starting = dict.fromkeys(processors.values(), 0)
    for index, placed in enumerate(pool.vcpus):
        allowed = [processors[number] for number in placed.cores]
        unit = Unit(index, f"{placed.vm}/{placed.index}", allowed, len(processors))
        system.scheduler_of(placed.vm).configure(unit, system.vms[placed.vm])
        unit.group = groups.setdefault(placed.vm, len(groups))
        unit.last = min(allowed, key=starting.__getitem__)  # hosts spread new vCPUs out
        starting[unit.last] += 1
        policy.units.append(unit)
    _start_at_worst(policy, system.scenario.seed, pool.scheduler)


def _start_at_worst(policy: Policy, seed: int, scheduler: Scheduler) -> None:
    """Nobody states where a thread starts, so it must not be where that does least harm."""
    for unit, starts in scheduler.worst_starts(policy.units):
        unit.last = Random(f"{seed}/{unit.name}").choice(starts)


def add_unit(policy: Policy, system: System, task: ResolvedTask) -> Unit:
    """Give a guest's policy a unit for the task."""
    every = policy.processors
    allowed = every if task.vcpus is None else [every[index] for index in task.vcpus]
    unit = Unit(len(policy.units), task.name, allowed, len(every))
    system.guest_scheduler(task.vm).configure_task(unit, task)
    policy.units.append(unit)
    return unit


class Build:
    """A machine at time 0, with its parts by name.

    Parts are made in the order of their names, so the order of a file's tasks and interrupts
    changes nothing. VMs keep the file's order, which round robin and time tables follow.
    """

    def __init__(
        self,
        system: System,
        policies: Mapping[str, Policy] | None = None,
        cache: BuildCache | None = None,
        restartable: bool = False,
    ) -> None:
        self._cache = cache = cache or BuildCache()
        self.system = with_kernel_threads(system)
        self.seed = system.scenario.seed
        self.machine = Machine(system.scenario.duration)
        self.backlog = backlog(self.system)
        self.line_builder = LineBuilder(self.system, self.machine, self.backlog, cache)
        self.guests: dict[str, state.GuestState] = {}
        self.tasks: dict[str, state.TaskState] = {}
        self.devices: dict[str, state.InterruptSourceState] = {}
        self.chains: dict[str, ChainOutcomes] = {}
        """Of a chain that shares data, the ages."""
        self.flows: dict[str, DataFlow] = {}
        self.drawn: list[tuple[Draws, ResolvedCost]] = []
        """Costs outside the interrupt path, each with the draws that show whether it was used."""
        self.trace: state.Trace | None = None
        self._inputs: dict[tuple[str, str], state.JoinInput] = {}
        self._ceilings = {
            (task.vm, section.lock): task.priority
            for task in sorted(self.system.tasks.values(), key=lambda task: task.priority)
            for section in task.given.sections
        }

        self._guest_schedulers = {vm: self.system.guest_scheduler(vm) for vm in self.system.vms}
        self._tasks_of: dict[str, list[ResolvedTask]] = {name: [] for name in self.system.vms}
        for _, task in sorted(self.system.tasks.items()):
            self._tasks_of[task.vm].append(task)

        policies = policies or {}
        known = [pool.name for pool in system.pools] + [f"vms.{name}" for name in system.vms]
        for name in policies:
            if name not in known:
                raise InputError(f'policies: no pool or guest "{name}"; {suggest(name, known)}')
        for name in self.system.vms:
            self._add_guest(name, policies.get(f"vms.{name}"))
        for pool in self.system.pools:
            self._add_pool(pool, policies.get(pool.name))
        self.machine.cores.sort(key=lambda core: core.number)
        for name in sorted(self.system.tasks):
            self._add_task(self.system.tasks[name])
        self._place_tasks()
        self._add_lines()
        self._add_chains()
        self._add_stalls()
        if system.neighbours.act:
            pressure = cache.part("pressure", lambda: PressureBuilder(self.system))
            lines = self.line_builder.work
            pressure.install(self.machine, self.seed, self.guests, self.tasks, lines)
        self._unstarted = Snapshot(self.machine, frozenset({Sensitivity})) if restartable else None
        self.machine.start()

    def restart(self, duration: int, seed: int, offsets: Mapping[str, int]) -> None:
        """Become what a new build would be with these changes, in a fraction of the time."""
        assert self._unstarted is not None
        scale = duration / max(self.machine.horizon, 1)
        expected = [scale * streams.rows_read(draws) for draws in self._unstarted.draws]
        self._unstarted.restore()
        self.seed, self.trace, self.machine.horizon = seed, None, duration
        for draws, rows in zip(self._unstarted.draws, expected, strict=True):
            if isinstance(law := streams.law_of(draws), streams.RowLaw):
                draws.refill = streams.batches_of(seed, law, rows)
        batch_length = duration // BATCHES + 1
        for task in self.machine.tasks:
            task.outcomes.horizon, task.outcomes.batch_length = duration, batch_length
        for line in self.devices.values():
            assert line.outcomes is not None
            line.outcomes.batch_length = batch_length
        for pool, given in zip(self.machine.pools, self.system.pools, strict=True):
            _start_at_worst(pool.policy, seed, given.scheduler)
        self._place_tasks()
        self.line_builder.restart(seed, offsets)
        self.machine.start()

    @property
    def has_bundled_policies(self) -> bool:
        """A user's policy may keep state where no snapshot finds it."""
        policies = [each.policy for each in self.machine.pools]
        policies += [each.policy for each in self.machine.guests]
        return all(type(policy).__module__.startswith("hyperlag.") for policy in policies)

    def _place_tasks(self) -> None:
        for name, guest in self.guests.items():
            _start_at_worst(guest.policy, self.seed, self._guest_schedulers[name])
            for task in guest.tasks:
                task.vcpu = guest.vcpus[task.unit.last.index]

    def keep_samples(self) -> None:
        for task in self.tasks.values():
            task.outcomes.samples = []
        for line in self.devices.values():
            assert line.outcomes is not None
            line.outcomes.samples = []

    def keep_trace(self, start: int, end: int) -> None:
        self.trace = state.Trace(max(start, 0), min(end, NEVER), TRACE_SPANS)
        for core in self.machine.cores:
            core.trace = self.trace

    def _draws(self, source: str, *costs: ResolvedCost, least: int = 0) -> Draws:
        """Of the costs' sum."""
        key = source, *(cost.name for cost in costs)
        law = self._cache.part(key, lambda: streams.row_law(source, [costs], least))
        draws = streams.drawn(self.seed, law)
        self.drawn += [(draws, cost) for cost in costs]
        return draws

    def _add_guest(self, name: str, policy: Policy | None) -> None:
        vm = self.system.vms[name]
        policy = policy or self._guest_schedulers[name].guest_policy(self._tasks_of[name])
        guest = state.GuestState(len(self.guests), policy)
        guest.virtualized = vm.kind == "vm"
        guest.never_blocks = self.system.never_blocks(name)
        host = self.system.scheduler_of(name)
        guest.sections_hold_core = host.sections_hold_core and not guest.virtualized
        guest.policy.processors = [Processor(index) for index in range(vm.vcpus)]
        self.guests[name] = guest
        self.machine.guests.append(guest)

    def _add_pool(self, given: ResolvedPool, policy: Policy | None) -> None:
        costs = self.system.costs
        policy = policy or given.scheduler.host_policy(given, self.system.vms)
        pool = state.PoolState(len(self.machine.pools), policy)
        self.machine.pools.append(pool)
        pool.longest_poll, pool.poll_shrinks_by_half = given.scheduler.halt_polling()
        populate(policy, self.system, given)
        for number, processor in zip(given.cores, policy.processors, strict=True):
            core = state.Core(number, pool, processor, self.line_builder.for_core(number))
            core.switch_costs = self._draws(f"core {number}", costs["vcpu_switch"])
            core.tick_costs = self._draws(f"core {number}", costs["scheduler_tick"])
            pool.cores.append(core)
        self.machine.cores += pool.cores
        for placed, unit in zip(given.vcpus, policy.units, strict=True):
            guest = self.guests[placed.vm]
            vcpu = state.Vcpu(guest, pool, unit, guest.policy.processors[placed.index])
            vcpu.switch_costs = self._draws(f"vcpu {unit.name}", costs["task_switch"])
            guest.vcpus.append(vcpu)
            pool.vcpus.append(vcpu)

    def _add_task(self, given: ResolvedTask) -> None:
        guest, costs = self.guests[given.vm], self.system.costs
        unit = add_unit(guest.policy, self.system, given)
        outcomes = TaskOutcomes(self.system.scenario.duration)
        if given.given.max_misses is not None:
            outcomes.window = given.given.max_misses.in_any
        task = state.TaskState(len(self.tasks), guest, unit, outcomes)
        task.deadline = given.deadline or NEVER
        task.capacity = self.backlog
        task.aborts = given.given.overrun == "abort"
        task.sections = self._sections(given)
        if given.release == "busy":
            task.deadline += NEVER // 2  # behind every job that merely has no deadline
        else:
            # A loop of jobs that take no time would stop the clock.
            least = int(given.in_loop or given.given.sleep is not None)
            task.costs = self._draws(given.name, *given.work, least=least)
        if guest.virtualized:
            counts = given.given.exits
            exits = [(costs["kernel_exit"], counts.kernel), (costs["user_exit"], counts.user)]
            task.exit_costs = streams.repeated(self.seed, given.name, exits)
            self.drawn += [(task.exit_costs, cost) for cost, count in exits if count]
        if given.release == "camera" and given.releaser is not None:
            task.capacity = self.system.scenario.cameras[given.releaser].buffers
            outcomes.intervals = Recorder()
        if given.given.overrun == "skip":
            task.capacity = 1
        guest.tasks.append(task)
        self.machine.tasks.append(task)
        self.tasks[given.name] = task

    def _sections(self, task: ResolvedTask) -> list[state.SectionState]:
        def ceiling(lock: str | None) -> int:
            return NEVER if lock is None else self._ceilings[task.vm, lock]

        return [
            state.SectionState(s.at, s.at + s.length, ceiling(s.lock), s.kind == "interrupts_off")
            for s in sorted(task.given.sections, key=lambda section: section.at)
        ]

    def _add_lines(self) -> None:
        builder = self.line_builder
        for name, task in self.tasks.items():
            given = self.system.tasks[name]
            if given.release in ("timer", "busy") or given.given.initial:
                builder.timer(given, task)
            for successor in given.successors:
                self._link(name, successor)
        for name in sorted(self.system.lines):
            self.devices[name] = builder.device(self.system.lines[name], self.guests, self.tasks)
        for name, line in self.system.lines.items():
            if line.given.via is not None:
                self._add_back_end(self.devices[name], back_end_name(line.given.via, name))
        for name in sorted(self.guests):
            for vcpu in self.guests[name].vcpus:
                builder.for_vcpu(name, vcpu)

    def _link(self, sender: str, receiver: str) -> None:
        task, successor, entry = self.tasks[sender], self.tasks[receiver], None
        if len(self.system.tasks[receiver].senders) > 1:
            entry = self._inputs[sender, receiver] = state.JoinInput(successor, self.backlog)
            successor.inputs.append(entry)
        if successor.guest is not task.guest:
            line = self.line_builder.message(self.system.tasks[sender], successor, entry)
            task.messages.append(line)
        elif entry is None:
            task.successors.append(successor)
        else:
            task.feeds.append(entry)

    def _add_back_end(self, line: state.InterruptSourceState, name: str) -> None:
        physical, task = self.devices[name], self.tasks[name]
        line.back_end, task.serves, task.work.cause = physical, line, ledger.BACK_END
        # The device's own line keeps the arrivals, since its job is due from then on.
        physical.first, physical.needs_job = NEVER, False
        self.line_builder.clocks.pop(physical, None)
        if line.task is not None:
            line.task.forwarded = 0

    def _add_chains(self) -> None:
        for name, given in self.system.scenario.chains.items():
            if given.shares_data:
                self._add_flow(name, given)
                continue
            chain = self.chains[name] = ChainOutcomes(given.deadline or NEVER)
            members = [self.tasks[member] for member in given.tasks]
            members[0].starts_chain = True
            members[-1].ends_chains.append(chain)
            for member in members:
                member.in_chains.append(chain)
            for link in pairwise(given.tasks):
                if link in self._inputs:
                    self._inputs[link].chains.append(chain)

    def _add_flow(self, name: str, given: Chain) -> None:
        logical = given.communication == "let"
        flow = DataFlow(logical, given.max_age or NEVER, given.max_reaction or NEVER)
        self.flows[name], self.chains[name], link = flow, flow.ages, None
        for place, member in enumerate(given.tasks, 1):
            link = DataLink(flow, link, place == len(given.tasks))
            self.tasks[member].data_links.append(link)

    def _add_stalls(self) -> None:
        stalls = self.machine.stalls
        for stall in self._cache.part("stalls", lambda: self.system.costs.stalls):
            for number in stall.cores or range(len(self.machine.cores)):
                source = f"core {number}/{stall.length.name}"
                gap = ResolvedCost("gap", exponential(stall.every))
                gaps = streams.rows(self.seed, source, [[gap]], least=1)
                lengths = self._draws(source, stall.length)
                core = self.machine.cores[number]
                stalls.append(state.StallState(len(stalls), core, gaps, lengths, stall.idle_only))
