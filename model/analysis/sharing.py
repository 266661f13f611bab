"""What the other vCPUs on its cores, and the host itself, can take from a vCPU."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.analysis.assumptions import Stage
from hyperlag.model.analysis.cores import HostWork, merged
from hyperlag.model.analysis.topology import InterruptSource
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.schedulers.base import reservation
from hyperlag.model.theory.crowds import LoadTable, Rival, global_interference
from hyperlag.model.theory.demand import (
    ONCE,
    Arrivals,
    Demand,
    Load,
    NoBound,
    attempt,
    need,
)
from hyperlag.model.theory.supply import Guarantee, Periodic

MOST_VCPUS = 256
"""That can meet on a core. The work is quadratic in them."""


class Sharing:
    """One round's view of who can be put before whom."""

    def __init__(self, host: HostWork) -> None:
        self.host, self.topology, self.workload = host, host.topology, host.workload
        self.system, self.feedback = host.system, host.feedback
        self._guarantees: dict[ResolvedVcpu, Guarantee | NoBound] = self.workload.memory()
        self._rivals: dict[tuple[str, int, bool], Rival | NoBound] = self.workload.memory()

    def guarantee(self, vcpu: ResolvedVcpu) -> Guarantee:
        """What its host scheduler promises it, or an estimate where that is nothing."""
        if vcpu not in self._guarantees:
            self._guarantees[vcpu] = attempt(self._find_guarantee, vcpu)
        return need(self._guarantees[vcpu])

    def _find_guarantee(self, vcpu: ResolvedVcpu) -> Guarantee:
        scheduler, assumptions = self.topology.scheduler(vcpu), self.workload.assumptions
        if len(self.topology.vcpus_on(vcpu.cores)) > MOST_VCPUS:
            raise NoBound(f"more than {MOST_VCPUS} vCPUs share its cores")
        self.check_guest(vcpu)
        found = attempt(scheduler.guarantee, self, vcpu)
        budgeted = scheduler.has_budget(self.system.vms[vcpu.vm])
        short = isinstance(found, NoBound) or found.shortfall
        if budgeted and (assumptions.supply == "periodic" or (assumptions.estimate and short)):
            budget, period = self.reservation(vcpu)
            supply = Periodic(budget, period, period)
            shortfall = str(found) if isinstance(found, NoBound) else found.shortfall
            return Guarantee(supply.describe(), supply, (), shortfall)
        return need(found)

    def reservation(self, vcpu: ResolvedVcpu) -> tuple[int, int]:
        return reservation(self.system.vms[vcpu.vm])

    def rank(self, vcpu: ResolvedVcpu) -> tuple[int, int]:
        """A vCPU is never put before one of higher rank."""
        return self.topology.ranks[vcpu.vm]

    def check_guest(self, vcpu: ResolvedVcpu) -> None:
        """Nothing is known of when a guest runs its work under a scheduler with no analysis."""
        scheduler = self.system.guest_scheduler(vcpu.vm)
        if scheduler.orders_tasks_by is None:
            raise NoBound(scheduler.not_provided(f'an analysis of the tasks of "{vcpu.vm}"'))

    def preemptors(self, vcpu: ResolvedVcpu) -> list[ResolvedVcpu]:
        return self.topology.preemptors(vcpu)

    def handlers(
        self, vcpu: ResolvedVcpu, stage: Stage | None, cause: str = "guest_kernel"
    ) -> list[Load]:
        return self.handling(self.topology.sources_of(vcpu), stage, cause)

    def handling(
        self, sources: Sequence[InterruptSource], stage: Stage | None, cause: str = "guest_kernel"
    ) -> list[Load]:
        """Their handlers: as they fall due, reach the vCPU ("delay"), or run ("handled")."""
        loads = []
        for source in sources:
            cost = self.workload.handling(source)
            if stage == "handled" and self.topology.may_bypass(source):
                cost += self.workload.price(source.reaches, "direct_delivery")
            if cost:
                late = self.lateness(source, stage is not None)
                if stage == "handled":
                    late = self.feedback("handled", source.name)
                loads += self.workload.interrupt_load(cause, source, cost, late)
        return merged(loads)

    def lateness(self, source: InterruptSource, whole_path: bool) -> int:
        """From falling due to where the analysis of its vCPU takes over.

        The window of a pinned vCPU begins with its core's host work, as if the vCPU did that itself
        and was never kept waiting for it. Only the wire is left over then, and otherwise the whole
        path through the host.
        """
        if whole_path or not self.topology.is_local(source):
            return self.feedback("delay", source.name)
        return self.workload.wire(source)

    def release_lateness(self, task: str, whole_path: bool) -> int:
        return max((self.lateness(s, whole_path) for s in self.topology.releasing(task)), default=0)

    def held(self, vcpu: ResolvedVcpu, prompt: bool = False) -> list[Load]:
        """The time for which a vCPU without a budget holds a core, the host's work aside.

        `prompt` says that nothing outside the window can have made its work wait.
        """
        key = vcpu.vm, vcpu.index, prompt
        return self.workload.once("held", key, lambda: self._find_held(vcpu, prompt))

    def _find_held(self, vcpu: ResolvedVcpu, prompt: bool) -> list[Load]:
        workload = self.workload
        self.check_guest(vcpu)
        if workload.can_stay_awake(vcpu.vm):
            raise NoBound(f'"{vcpu.vm}" shares its core, is not less urgent, and never idles')
        loads = self.handlers(vcpu, None if prompt else "handled", "other_vms")
        for task in self.topology.tasks_on(vcpu):
            if prompt and task.scheduling_class is None:  # a guest with classes can hold work back
                late = self.release_lateness(task.name, False)
                loads.append(workload.rival_load(task, late, "other_vms"))
            else:
                loads.append(workload.running_load(task, "other_vms"))
        return merged(loads)

    def awake(self, vcpu: ResolvedVcpu, window: int) -> int:
        """The most of a window in which it has a job or a handler unfinished, whoever runs."""
        workload, feedback = self.workload, self.feedback
        if workload.can_stay_awake(vcpu.vm):
            return window
        tasks = self.topology.tasks_on(vcpu)
        spans = {
            task.name: (workload.arrivals(task), feedback("response", task.name)) for task in tasks
        }
        for source in self.topology.sources_of(vcpu):
            due, length = workload.due_times(source), feedback("handled", source.name)
            name = source.task.name if source.task else ""
            if (
                name in spans
                and self.topology.releasing(name) == [source]
                and due == spans[name][0]
            ):
                spans[name] = due, max(length, spans[name][1])
            else:
                spans[source.name] = due, length
        return sum(due.covered(length, window) for due, length in spans.values())

    def taken_by(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> list[Load]:
        if self.topology.is_server(other):
            budget, period = self.reservation(other)
            return self.topology.scheduler(other).server_demand(budget, period, self.overrun(other))
        return self.held(other, self._is_prompt(other, vcpu))

    def _is_prompt(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> bool:
        pinned = len(vcpu.cores) == 1 and self.topology.is_pinned(other)
        return pinned and self.rank(other) > self.rank(vcpu)

    def _rival(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> Rival | NoBound:
        key = other.vm, other.index, len(vcpu.cores) == 1 and self._is_prompt(other, vcpu)
        if key not in self._rivals:
            self._rivals[key] = attempt(lambda: Rival(self.taken_by(other, vcpu)))
        return self._rivals[key]

    def global_interference(
        self, vcpu: ResolvedVcpu, rivals: Sequence[ResolvedVcpu], processors: int
    ) -> tuple[Demand, ...]:
        if len(rivals) < processors:
            return ()
        return (
            global_interference("other_vms", [self._rival(r, vcpu) for r in rivals], processors),
        )

    def overrun(self, vcpu: ResolvedVcpu) -> int:
        """How far a server can run past the end of its budget."""
        return self.topology.scheduler(vcpu).overrun() + self.hold(vcpu)

    def hold(self, vcpu: ResolvedVcpu) -> int:
        """The longest section for which a container or a process keeps its core."""
        holds = self.topology.scheduler(vcpu).sections_hold_core
        if not holds or self.system.vms[vcpu.vm].kind == "vm":
            return 0
        tasks = self.topology.holders_of[vcpu.vm]
        return self.workload.longest_section(tasks, lambda section: section.kind != "lock")

    def longest_hold(self, vcpu: ResolvedVcpu) -> int:
        """The longest for which a section of a neighbour keeps one of its cores."""
        holders, neighbours = self.topology.holders_of, self.topology.neighbours(vcpu)
        return max([self.hold(other) for other in neighbours if holders[other.vm]], default=0)

    def host_demands(self, vcpu: ResolvedVcpu, late: int) -> list[Demand]:
        """The host's work on its cores, which can have waited for `late` before the window."""
        cores = frozenset(vcpu.cores)
        loads = self.host.demands(cores, late)
        return [*loads, *self._switches(vcpu, late), *self.host.stalls(cores, late)]

    def switch_cost(self, vcpu: ResolvedVcpu) -> int:
        """Whoever takes its core costs it one dispatch on coming and one on going."""
        topology, cores = self.topology, frozenset(vcpu.cores)
        if topology.scheduler(vcpu).has_slots:
            return 0  # taken off their slots
        if not (topology.neighbours(vcpu) or topology.is_server(vcpu)):
            return 0
        cost = 2 * self.host.dispatch(cores)
        if len(cores) > 1:  # on a new core it can find a switch half done, or a section
            cost = 2 * cost + self.longest_hold(vcpu)
        return cost

    def _switches(self, vcpu: ResolvedVcpu, late: int) -> list[Demand]:
        if not (cost := self.switch_cost(vcpu)):
            return []
        vcpus = self.topology.vcpus_on(vcpu.cores)
        table, owners, wakeups = self.workload.once(
            "comings", (vcpu.cores, cost, late), lambda: self._comings(vcpus, cost, late)
        )
        displacers = {*map(id, self.topology.scheduler(vcpu).displacers(self, vcpu))}
        ahead = np.array([id(other) in displacers for other in vcpus])[owners]
        itself = np.array([other is vcpu for other in vcpus])[owners]
        return [
            Load("switches", ONCE.delayed(late), cost),
            *table.select(ahead | (itself & ~wakeups)),
        ]

    def _comings(
        self, vcpus: Sequence[ResolvedVcpu], cost: int, late: int
    ) -> tuple[LoadTable, NDArray[np.int64], NDArray[np.bool_]]:
        """Each way in which one of them can take a core: whose it is, and whether by waking."""
        topology, rows = self.topology, list[tuple[int, bool, Arrivals | NoBound]]()
        for owner, vcpu in enumerate(vcpus):
            if topology.is_server(vcpu):
                refills = Arrivals(self.reservation(vcpu)[1], self.overrun(vcpu) + 1)
                rows.append((owner, False, refills))
            if len(vcpus) > 1:
                found = attempt(self.host.wakeups, vcpu)
                rows += [
                    (owner, True, a) for a in ([found] if isinstance(found, NoBound) else found)
                ]
            if turn := topology.scheduler(vcpu).turn_among_equals():
                rows.append((owner, False, Arrivals(turn, 1)))
        loads = [
            each if isinstance(each, NoBound) else Load("switches", each.delayed(late), cost)
            for _, _, each in rows
        ]
        owners, wakeups = np.array([row[:2] for row in rows], dtype=np.int64).reshape(-1, 2).T
        return LoadTable(loads), owners, wakeups.astype(bool)
