"""Turns solutions into what a user reads: bounds with their terms, reasons and premises."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from hyperlag.model.analysis import interrupts
from hyperlag.model.analysis.assumptions import ESTIMATE_QUANTILE, Assumptions
from hyperlag.model.analysis.hosts import guarantee
from hyperlag.model.analysis.results import ChainBound, InterruptBound, TaskBound, VmSupply
from hyperlag.model.analysis.solver import Solution, solve
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.analysis.verdicts import Verdicts, fewest_samples
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.theory.demand import NoBound, attempt, need
from hyperlag.model.theory.response import Bound
from hyperlag.model.theory.supply import Leftover


def _total(bound: Bound | NoBound) -> int | None:
    return bound.total if isinstance(bound, Bound) else None


def _reason(bound: object) -> str | None:
    return str(bound) if isinstance(bound, NoBound) else None


def _terms(bound: Bound | NoBound) -> dict[str, int]:
    return dict(bound.terms) if isinstance(bound, Bound) else {}


def _latency(solution: Solution, line: str) -> Bound:
    guests = solution.guests
    source = guests.layout.sources[f"device {line}"]
    if source.targets:
        terms = Counter(guests.handled(source).terms)
        del terms["own_work"]
        terms["guest_kernel"] += terms.pop("earlier_jobs", 0)
    else:
        terms = Counter(delivery=guests.delay(source))
    path = guests.host.path(source) | {"wire": interrupts.wire(source, guests.workload)}
    path.pop("host_handler", None)
    in_host = terms.pop("delivery", 0) + terms.pop("interrupt_path", 0)
    bound = Bound({**path, "queueing": in_host - sum(path.values()), **terms})
    closed_form = bound.terms.get("queueing", 0) < 0
    return Bound({"linear": bound.total}) if closed_form else bound


class AnalysisBuilder:
    def __init__(self, layout: Topology, premise: Assumptions, estimates: bool) -> None:
        self.estimates = estimates
        self.layout, self.system, self.premise = layout, layout.system, premise
        self.calm = solve(layout, replace(premise, stall_risk=None))
        self.stalled = solve(layout, premise) if layout.stalls else self.calm
        self.verdicts = Verdicts(self.stalled)
        self.risk = (premise.stall_risk or 0) if layout.stalls else 0.0

    @cached_property
    def estimated(self) -> Solution:
        return solve(self.layout, replace(self.premise, estimate=True))

    def task(self, name: str) -> TaskBound:
        task, response = self.system.tasks[name], self.stalled.responses[name]
        bound, conclusion = self.stalled.response(name), self.verdicts.task(name)
        if task.counted_jitter and isinstance(response, Bound):
            response = response.plus({"jitter": task.counted_jitter})
        unknown = self.estimates and bound is None and task.release != "busy"
        return TaskBound(
            bound_ns=bound,
            schedulable=self.stalled.meets(name),
            bound_without_stalls_ns=self.calm.response(name),
            deadline_ns=task.deadline,
            slack_ns=None if bound is None or task.deadline is None else task.deadline - bound,
            reason=self.stalled.shortcoming(name),
            estimate_ns=self.estimated.response(name) if unknown else None,
            terms_ns=_terms(response),
            bound_with_margins_ns=self.verdicts.cautious.response(name),
            verdict=conclusion.verdict if conclusion else None,
            verdict_reason=conclusion.reason if conclusion else None,
            busy=task.release == "busy",
        )

    def interrupt(self, name: str) -> InterruptBound:
        latency = attempt(_latency, self.stalled, name)
        unknown = self.estimates and isinstance(latency, NoBound)
        return InterruptBound(
            bound_ns=_total(latency),
            bound_without_stalls_ns=_total(attempt(_latency, self.calm, name)),
            reason=_reason(latency),
            estimate_ns=_total(attempt(_latency, self.estimated, name)) if unknown else None,
            terms_ns=_terms(latency),
            bound_with_margins_ns=_total(attempt(_latency, self.verdicts.cautious, name)),
        )

    def chain(self, name: str) -> ChainBound:
        chain, bound = self.system.scenario.chains[name], self.stalled.chain_bound(name)
        bounds = {task: self.stalled.response(task) for task in chain.tasks}
        conclusion = self.verdicts.chain(name)
        return ChainBound(
            bound_ns=bound,
            schedulable=self.stalled.chain_meets(name),
            bound_without_stalls_ns=self.calm.chain_bound(name),
            deadline_ns=chain.deadline,
            reason=self.stalled.chain_shortcoming(name),
            terms_ns={task: ns for task, ns in bounds.items() if ns and bound},
            bound_with_margins_ns=self.verdicts.cautious.chain_bound(name),
            verdict=conclusion.verdict if conclusion else None,
            verdict_reason=conclusion.reason if conclusion else None,
        )

    @staticmethod
    def _supply(solution: Solution, vcpu: ResolvedVcpu) -> VmSupply:
        given = guarantee(solution.guests.sharing, vcpu)
        left = Leftover(given.supply, given.rivals)
        blackout = left.time_for(1) - 1
        return VmSupply(
            given.model, float(left.rate), blackout, not given.shortfall, given.shortfall
        )

    def vm(self, name: str) -> VmSupply:
        found = [attempt(self._supply, self.stalled, vcpu) for vcpu in self.system.vcpus[name]]
        supplies = attempt(lambda: [need(each) for each in found])
        if isinstance(supplies, NoBound):
            return VmSupply(None, None, None, False, str(supplies))
        return min(supplies, key=lambda supply: (supply.admitted, supply.guaranteed_share))

    def likely_share(self, vm: str) -> float:
        """What its first vCPU can expect of a core."""
        supply = attempt(self._supply, self.calm, self.system.vcpus[vm][0])
        if isinstance(supply, NoBound) or not supply.admitted:
            supply = attempt(self._supply, self.estimated, self.system.vcpus[vm][0])
        return 0.0 if isinstance(supply, NoBound) else supply.guaranteed_share or 0.0

    @cached_property
    def costs(self) -> list[ResolvedCost]:
        """The profile's costs that some bound rests on."""
        used = {cost.name: cost for cost in self.stalled.guests.workload.premise.consulted}
        names = [name for name in used if name in COSTS or name.startswith("stall ")]
        return [used[name] for name in sorted(names) if used[name].range or not used[name].is_zero]

    def premises(self, estimates: bool) -> list[str]:
        premises = ["No cost exceeds its maximum, and nothing arrives more often than stated."]
        if self.verdicts.sampled:
            count = fewest_samples(self.verdicts.sampled)
            premises.append(
                f"A measured maximum is only the largest of its samples, here as few as "
                f"{count:,}; one further draw in {count + 1:,} would exceed it."
            )
        if conditions := self.system.costs.conditions:
            chosen = ", ".join(f"{name} = {value}" for name, value in conditions.items())
            premises.append(f"The load that the scenario leaves out is that of {chosen}.")
        if (
            self.system.scenario.platform.conditions
            and "work" not in self.system.costs.profile.slowdown
        ):
            premises.append("The costs of tasks are stated as they are under that load.")
        if lacking := self.system.costs.lacking(self.verdicts.assumptions.consulted):
            premises.append(f"What the profile lacks costs nothing: {', '.join(lacking)}.")
        if self.risk:
            premises.append(
                "Stalls arrive at random and have no worst case. Bounds allow for as much stall "
                f"time as a window of their length exceeds with probability {self.risk:g}."
            )
        if self.premise.supply == "periodic":
            premises.append("Every budget is given in full, at some time in each of its periods.")
        if estimates:
            premises.append(
                "An estimate is no bound. It takes a share by weight or the stated budget as "
                f"given, and what is random at its {ESTIMATE_QUANTILE:.1%} point."
            )
        return premises
