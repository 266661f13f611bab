"""What the other vCPUs on its cores, and the host itself, can take from a vCPU."""

from collections.abc import Sequence

from hyperlag.model.analysis import interrupts
from hyperlag.model.analysis.assumptions import Stage
from hyperlag.model.analysis.cores import HostWork, merged
from hyperlag.model.analysis.sources import InterruptSource
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.schedulers.base import reservation
from hyperlag.model.theory.demand import (
    ONCE,
    Arrivals,
    Demand,
    Load,
    NoBound,
    attempt,
)
from hyperlag.model.theory.response import crowd


class Sharing:
    """One round's view of who can be put before whom."""

    def __init__(self, host: HostWork) -> None:
        self.host, self.layout, self.workload = host, host.layout, host.workload
        self.system, self.feedback = host.system, host.feedback

    def reservation(self, vcpu: ResolvedVcpu) -> tuple[int, int]:
        return reservation(self.system.vms[vcpu.vm])

    def rank(self, vcpu: ResolvedVcpu) -> tuple[int, int]:
        """A vCPU is never put before one of higher rank."""
        return self.layout.scheduler(vcpu).rank(self.system.vms[vcpu.vm])

    def check_guest(self, vcpu: ResolvedVcpu) -> None:
        """Nothing is known of when a guest runs its work under a scheduler with no analysis."""
        scheduler = self.system.guest_scheduler(vcpu.vm)
        if scheduler.orders_tasks_by is None:
            raise NoBound(scheduler.not_provided(f'an analysis of the tasks of "{vcpu.vm}"'))

    def preemptors(self, vcpu: ResolvedVcpu) -> list[ResolvedVcpu]:
        rank = self.rank(vcpu)
        return [other for other in self.layout.neighbours(vcpu) if self.rank(other) >= rank]

    def handlers(
        self, vcpu: ResolvedVcpu, stage: Stage | None, cause: str = "guest_kernel"
    ) -> list[Load]:
        return self.handling(self.layout.sources_of(vcpu), stage, cause)

    def handling(
        self, sources: Sequence[InterruptSource], stage: Stage | None, cause: str = "guest_kernel"
    ) -> list[Load]:
        """Their handlers: as they fall due, reach the vCPU ("delay"), or run ("handled")."""
        loads = []
        for source in sources:
            cost = interrupts.handling(source, self.workload)
            if stage == "handled" and self.layout.may_bypass(source):
                cost += self.workload.price("direct_delivery")
            if cost:
                late = self.lateness(source, stage is not None)
                if stage == "handled":
                    late = self.feedback("handled", source.name)
                loads += interrupts.load(cause, source, self.workload, cost, late)
        return merged(loads)

    def lateness(self, source: InterruptSource, whole_path: bool) -> int:
        """From falling due to where the analysis of its vCPU takes over.

        A vCPU that always has its one core for the asking sees that core's host work as its own,
        so only the wire is left over. Otherwise the whole path through the host is.
        """
        if whole_path or not self.layout.is_local(source):
            return self.feedback("delay", source.name)
        return interrupts.wire(source, self.workload)

    def release_lateness(self, task: str, whole_path: bool) -> int:
        return max((self.lateness(s, whole_path) for s in self.layout.releasing(task)), default=0)

    def held(self, vcpu: ResolvedVcpu, prompt: bool = False) -> list[Load]:
        """The time for which a vCPU without a budget holds a core, the host's work aside.

        `prompt` says that nothing outside the window can have made its work wait.
        """
        workload = self.workload
        self.check_guest(vcpu)
        if workload.can_stay_awake(vcpu.vm):
            raise NoBound(f'"{vcpu.vm}" shares its core, is not less urgent, and never idles')
        loads = self.handlers(vcpu, None if prompt else "handled", "other_vms")
        for task in workload.by_vm[vcpu.vm]:
            if prompt:
                late = self.release_lateness(task.name, False)
                loads.append(workload.rival_load(task, late, "other_vms"))
            else:
                loads.append(workload.running_load(task, "other_vms"))
        return merged(loads)

    def taken_by(self, other: ResolvedVcpu, vcpu: ResolvedVcpu) -> list[Load]:
        if self.layout.is_server(other):
            budget, period = self.reservation(other)
            return self.layout.scheduler(other).server_demand(budget, period, self.overrun(other))
        pinned = len(vcpu.cores) == len(other.cores) == self.system.vms[other.vm].vcpus == 1
        return self.held(other, pinned and self.rank(other) > self.rank(vcpu))

    def crowd(
        self, vcpu: ResolvedVcpu, rivals: Sequence[ResolvedVcpu], lanes: int
    ) -> tuple[Demand, ...]:
        if len(rivals) < lanes:
            return ()
        return (crowd("other_vms", [attempt(self.taken_by, r, vcpu) for r in rivals], lanes),)

    def overrun(self, vcpu: ResolvedVcpu) -> int:
        """How far a server can run past the end of its budget."""
        return self.layout.scheduler(vcpu).overrun() + self.hold(vcpu)

    def hold(self, vcpu: ResolvedVcpu) -> int:
        """The longest section for which a container or a process keeps its core."""
        holds = self.layout.scheduler(vcpu).sections_hold_core
        if not holds or self.system.vms[vcpu.vm].kind == "vm":
            return 0
        tasks = self.workload.by_vm[vcpu.vm]
        return self.workload.longest_section(tasks, lambda section: section.kind != "lock")

    def host_demands(self, vcpu: ResolvedVcpu, late: int) -> list[Demand]:
        """The host's work on its cores, which can have waited for `late` before the window."""
        cores = frozenset(vcpu.cores)
        loads = [load.delayed(late) for load in self.host.loads(cores)]
        return [*loads, *self._switches(vcpu, late), *self.host.stalls(cores, late)]

    def _switches(self, vcpu: ResolvedVcpu, late: int) -> list[Load]:
        """Whoever takes the core costs one dispatch on coming and one on going."""
        layout, cores = self.layout, frozenset(vcpu.cores)
        cost = 2 * self.host.dispatch(cores)
        if len(cores) > 1:  # on a new core it can find a switch half done, or a section
            cost = 2 * cost + max(map(self.hold, layout.neighbours(vcpu)), default=0)
        if layout.scheduler(vcpu).has_slots:
            return []  # taken off their slots
        if not cost or not (layout.neighbours(vcpu) or layout.is_server(vcpu)):
            return []
        comings = [ONCE]
        for other in (vcpu, *self.preemptors(vcpu)):
            if layout.is_server(other):
                comings.append(Arrivals(self.reservation(other)[1], self.overrun(other) + 1))
            if other is not vcpu:
                comings += self.host.wakeups(other)
            if turn := layout.scheduler(other).turn_among_equals():
                comings.append(Arrivals(turn, 1))
        return merged(Load("switches", arrivals.delayed(late), cost) for arrivals in comings)
