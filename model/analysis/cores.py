"""The host's work on a set of cores: interrupt stages, scheduler timers, switches and stalls."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from hyperlag.model.analysis.assumptions import masses
from hyperlag.model.analysis.topology import InterruptSource
from hyperlag.model.analysis.workload import Workload
from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
from hyperlag.model.theory.crowds import bundled
from hyperlag.model.theory.demand import (
    ONCE,
    Arrivals,
    Demand,
    Load,
    NoBound,
    StallDemand,
    StallLengths,
    attempt,
    need,
)
from hyperlag.model.theory.supply import DEDICATED, Leftover

Cores = frozenset[int]
EXIT = ("vm_exit", "after_exit")
ENTRY = ("before_entry", "vm_entry")


class HostWork:
    """One round's view of what the host does."""

    def __init__(self, workload: Workload) -> None:
        self.topology, self.workload = workload.topology, workload
        self.system, self.feedback = workload.system, workload.feedback
        self._loads: dict[Cores, list[Load] | NoBound] = workload.memory()
        self._busy: dict[Cores, int | NoBound] = workload.memory()

    def path(self, source: InterruptSource) -> dict[str, int]:
        """The dearest way through the host, on the core where it lands."""
        paths = self.workload.assumptions.paths
        if source.name not in paths:
            paths[source.name] = self._find_path(source)
        return paths[source.name]

    def _find_path(self, source: InterruptSource) -> dict[str, int]:
        def stages(names: Iterable[str]) -> dict[str, int]:
            return {name: self.workload.price(source.lands, name) for name in names}

        topology = self.topology
        service = self.workload.service(source)
        if topology.is_threaded(source):
            service.pop("capture", None)
        elif source.vm is None:
            service["host_handler"] = self.workload.handling(source)
        exits = topology.runs_vms(source.lands)
        leave, enter = (stages(names if exits else ()) for names in (EXIT, ENTRY))
        wake = stages(["host_scheduling"] if source.targets else [])
        idle = stages(["idle_exit"])
        paths = [idle | service | wake | enter]
        # A core that runs a guest has no blocked vCPU to wake, unless there is another vCPU.
        paths.append(leave | service | ({} if topology.is_private(source) else wake) | enter)
        if topology.may_bypass(source):
            paths.append(stages(["direct_delivery"]))
        return max(paths, key=lambda path: sum(path.values()))

    def kick(self, source: InterruptSource, cores: Cores) -> int:
        """What it costs the core of its vCPU, where that is not the one that it landed on."""
        if not self.topology.may_kick(source):
            return 0
        price, exits = partial(self.workload.price, cores), self.topology.runs_vms(cores)
        cost = price(*EXIT, *ENTRY) * exits
        return max(cost, price("direct_delivery") if self.topology.may_bypass(source) else 0)

    def loads(self, cores: Cores) -> list[Load]:
        """The host's work as it falls due on any of these cores, without switches and stalls."""
        if cores not in self._loads:
            self._loads[cores] = attempt(lambda: merged(self._find_loads(cores)))
        return need(self._loads[cores])

    def demands(self, cores: Cores, late: int) -> list[Demand]:
        """The same, if it can have waited for `late` before the window."""
        return self.workload.once(
            "host", (cores, late), lambda: bundled([x.delayed(late) for x in self.loads(cores)])
        )

    def _find_loads(self, cores: Cores) -> Iterator[Load]:
        workload = self.workload
        for source in self.topology.landing_on(cores):
            if cost := sum(self.path(source).values()):
                late = workload.wire(source)
                if self.topology.is_deferred(source):  # the stages after its thread or back end
                    late = self.feedback("delay", source.name)
                yield from workload.interrupt_load("interrupt_path", source, cost, late)
        yield Load("interrupt_path", ONCE, self._halt_race(cores))
        for source in self.topology.bound_for(cores):
            if cost := self.kick(source, cores):
                delay = self.feedback("delay", source.name)
                yield from workload.interrupt_load("interrupt_path", source, cost, delay)
        if tick := workload.price(cores, "scheduler_tick"):
            for pool in self.system.pools:
                if shared := cores.intersection(pool.cores):
                    yield from (Load("switches", a, tick) for a in self._timers(pool, shared))

    def _halt_race(self, cores: Cores) -> int:
        """An interrupt that meets its guest just as that halts pays for the exit and the wake-up.

        The vCPU had nothing else to do then, so this happens once in a busy window.
        """
        workload, sources = self.workload, self.topology.landing_on(cores)
        private = [s for s in sources if self.topology.is_private(s)]
        if not private or not self.topology.runs_vms(cores):
            return 0
        extra = max(
            min(price(*EXIT) - price("idle_exit"), price("host_scheduling"))
            for price in (partial(workload.price, source.lands) for source in private)
        )
        if extra <= 0 or all(workload.wakes_once(str(source.vm)) for source in private):
            return 0
        task = private[0].task
        alone = task is not None and len(workload.by_vm[task.vm]) == 1
        only = self.topology.bound_for(cores) == sources == private[:1] and self.topology.is_whole
        if task and alone and only:
            response = attempt(self.feedback, "response", task.name)
            if isinstance(response, int) and response < workload.arrivals(task).distance(1):
                return 0
        return extra

    def _timers(self, pool: ResolvedPool, cores: Cores) -> Iterator[Arrivals]:
        """When the pool's scheduler may take a timer interrupt on these cores."""
        for vcpu in filter(self.topology.is_server, self.topology.vcpus_on(cores)):
            yield from pool.scheduler.budget_timers(self.system.vms[vcpu.vm])
        yield from pool.scheduler.timers(len(cores))

    def dispatch(self, cores: Cores) -> int:
        """What it costs to put a vCPU on one of these cores."""
        price, topology = partial(self.workload.price, cores), self.topology
        switch = price("vcpu_switch") if len(topology.vcpus_on(cores)) > 1 else 0
        return switch + price(*ENTRY) * topology.runs_vms(cores)

    def wakeups(self, vcpu: ResolvedVcpu) -> list[Arrivals]:
        if self.workload.wakes_once(vcpu.vm):
            return [ONCE]
        if vcpu.vm in self.workload.threads:
            return [self.workload.arrivals(self.system.tasks[vcpu.vm])]
        return [
            self.workload.due_times(source).delayed(self.feedback("delay", source.name))
            for source in self.topology.sources_of(vcpu)
        ]

    def stalls(self, cores: Cores, carried: int = 0) -> list[StallDemand]:
        assumptions, demands = self.workload.assumptions, []
        if assumptions.stall_risk is None:
            return []
        for index, stall in enumerate(self.topology.stalls):
            if count := len(cores if stall.cores is None else cores.intersection(stall.cores)):
                key, known = (index, assumptions.worst(stall.length)), self.topology.stall_lengths
                if key not in known:
                    scale = stall.length.scale * assumptions.room(stall.length)
                    length = replace(stall.length, scale=scale)
                    known[key] = StallLengths(*masses(length, key[1]))
                risk = assumptions.stall_risk / len(self.topology.stalls)
                demands.append(StallDemand(known[key], stall.every / count, risk, carried))
        return demands

    def busy(self, cores: Cores) -> int:
        """The longest that any of these cores stays in the host."""
        if cores not in self._busy:
            self._busy[cores] = attempt(self._find_busy, cores)
        return need(self._busy[cores])

    def _find_busy(self, cores: Cores) -> int:
        demands: list[Demand] = [*self.demands(cores, 0), *self.stalls(cores)]
        begun = 0 if self.topology.is_static(cores) else self.dispatch(cores)
        vcpus = self.topology.vcpus_on(cores)
        if len(vcpus) == 1 and self.topology.scheduler(vcpus[0]).always_switches:
            begun += self.workload.price(cores, "vcpu_switch")
        return Leftover(DEDICATED, tuple(demands)).busy_until(begun)


def merged(loads: Iterable[Load]) -> list[Load]:
    """Loads that arrive alike, as one."""
    costs: dict[tuple[str, Arrivals], int] = {}
    for load in loads:
        key = load.cause, load.arrivals
        costs[key] = costs.get(key, 0) + load.cost
    return [Load(cause, arrivals, cost) for (cause, arrivals), cost in costs.items() if cost]
