"""What the other vCPUs on its cores, and the host itself, can take from a vCPU."""

from collections.abc import Sequence

from hyperlag.model.analysis.assumptions import Stage
from hyperlag.model.analysis.cores import HostWork, merged
from hyperlag.model.analysis.topology import InterruptSource, cores_of
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.schedulers.base import reservation
from hyperlag.model.theory.demand import (
    ONCE,
    Arrivals,
    Demand,
    Load,
    NoBound,
    attempt,
    need,
)
from hyperlag.model.theory.response import global_interference
from hyperlag.model.theory.supply import Guarantee, Periodic

MOST_VCPUS = 256
"""That can meet on a core. The work is quadratic in them."""


class Sharing:
    """One round's view of who can be put before whom."""

    def __init__(self, host: HostWork) -> None:
        self.host, self.topology, self.workload = host, host.topology, host.workload
        self.system, self.feedback = host.system, host.feedback

    def guarantee(self, vcpu: ResolvedVcpu) -> Guarantee:
        """What its host scheduler promises it, or an estimate where that is nothing."""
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
        return self.topology.scheduler(vcpu).rank(self.system.vms[vcpu.vm])

    def check_guest(self, vcpu: ResolvedVcpu) -> None:
        """Nothing is known of when a guest runs its work under a scheduler with no analysis."""
        scheduler = self.system.guest_scheduler(vcpu.vm)
        if scheduler.orders_tasks_by is None:
            raise NoBound(scheduler.not_provided(f'an analysis of the tasks of "{vcpu.vm}"'))

    def preemptors(self, vcpu: ResolvedVcpu) -> list[ResolvedVcpu]:
        rank = self.rank(vcpu)
        return [other for other in self.topology.neighbours(vcpu) if self.rank(other) >= rank]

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
                cost += self.workload.price(cores_of(source.targets), "direct_delivery")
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

    def taken_by(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> list[Load]:
        if self.topology.is_server(other):
            budget, period = self.reservation(other)
            return self.topology.scheduler(other).server_demand(budget, period, self.overrun(other))
        pinned = len(vcpu.cores) == 1 and self.topology.is_pinned(other)
        return self.held(other, pinned and self.rank(other) > self.rank(vcpu))

    def global_interference(
        self, vcpu: ResolvedVcpu, rivals: Sequence[ResolvedVcpu], processors: int
    ) -> tuple[Demand, ...]:
        if len(rivals) < processors:
            return ()
        return (
            global_interference(
                "other_vms", [attempt(self.taken_by, r, vcpu) for r in rivals], processors
            ),
        )

    def overrun(self, vcpu: ResolvedVcpu) -> int:
        """How far a server can run past the end of its budget."""
        return self.topology.scheduler(vcpu).overrun() + self.hold(vcpu)

    def hold(self, vcpu: ResolvedVcpu) -> int:
        """The longest section for which a container or a process keeps its core."""
        holds = self.topology.scheduler(vcpu).sections_hold_core
        if not holds or self.system.vms[vcpu.vm].kind == "vm":
            return 0
        tasks = self.workload.by_vm[vcpu.vm]
        return self.workload.longest_section(tasks, lambda section: section.kind != "lock")

    def host_demands(self, vcpu: ResolvedVcpu, late: int) -> list[Demand]:
        """The host's work on its cores, which can have waited for `late` before the window."""
        cores = frozenset(vcpu.cores)
        loads = [load.delayed(late) for load in self.host.loads(cores)]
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
            cost = 2 * cost + max(map(self.hold, topology.neighbours(vcpu)), default=0)
        return cost

    def _switches(self, vcpu: ResolvedVcpu, late: int) -> list[Load]:
        topology = self.topology
        if not (cost := self.switch_cost(vcpu)):
            return []
        comings = [ONCE]
        for other in (vcpu, *self.preemptors(vcpu)):
            if topology.is_server(other):
                comings.append(Arrivals(self.reservation(other)[1], self.overrun(other) + 1))
            if other is not vcpu:
                comings += self.host.wakeups(other)
            if turn := topology.scheduler(other).turn_among_equals():
                comings.append(Arrivals(turn, 1))
        return merged(Load("switches", arrivals.delayed(late), cost) for arrivals in comings)
