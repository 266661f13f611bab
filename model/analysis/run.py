"""Analysing a scenario from start to end: bounds with their terms, reasons and assumptions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import get_args

from hyperlag.model.analysis.assumptions import (
    ESTIMATE_QUANTILE,
    STALL_RISK,
    Assumptions,
    SupplyModel,
)
from hyperlag.model.analysis.data_flow import age_bound, reaction_bound
from hyperlag.model.analysis.margins import widest_margins
from hyperlag.model.analysis.means import Means
from hyperlag.model.analysis.miss_problems import CUT_OFF
from hyperlag.model.analysis.probability import miss_probability, probable_bound
from hyperlag.model.analysis.requirements import holds, latency_bound, unmet
from hyperlag.model.analysis.results import (
    Analysis,
    ChainBound,
    InterruptBound,
    StatedBounds,
    TaskBound,
    VmSupply,
)
from hyperlag.model.analysis.sizing import (
    RESOLUTION,
    budget_for,
    period_for,
    slack_for,
    takes_budget,
)
from hyperlag.model.analysis.solver import Solution, solve
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.analysis.verdicts import Verdicts, fewest_samples, overloads
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.verdicts import Conclusion, worst
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS, Profile
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.requirements import Assessment, Requirement, Table, conclude
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.theory.demand import NoBound, attempt, need, or_none
from hyperlag.model.theory.response import EFFORT, Bound
from hyperlag.model.theory.supply import Leftover

_MOST_PLACEMENTS = 64
_INDEPENDENCE = (
    "Miss probabilities take the costs of jobs and of interrupts as independent, and an unbounded "
    f"cost as ending where it is exceeded with probability {CUT_OFF:g}."
)


def _total(bound: Bound | NoBound) -> int | None:
    return bound.total if isinstance(bound, Bound) else None


def _reason(bound: object) -> str | None:
    return str(bound) if isinstance(bound, NoBound) else None


def _terms(bound: Bound | NoBound) -> dict[str, int]:
    return dict(bound.terms) if isinstance(bound, Bound) else {}


class AnalysisBuilder:
    def __init__(self, topology: Topology, assumptions: Assumptions, estimates: bool) -> None:
        self.estimates = estimates
        self.topology, self.system, self.assumptions = topology, topology.system, assumptions
        self.with_stalls = solve(topology, assumptions)
        self.verdicts = Verdicts(self.with_stalls)
        risk = assumptions.stall_risk
        self.risk = risk if risk is not None and topology.stalls else 0.0

    @cached_property
    def without_stalls(self) -> Solution:
        if not self.topology.stalls:
            return self.with_stalls
        return solve(self.topology, replace(self.assumptions, stall_risk=None))

    @cached_property
    def estimated(self) -> Solution:
        return solve(self.topology, replace(self.assumptions, estimate=True))

    @cached_property
    def assessments(self) -> tuple[Assessment, ...]:
        return self.assess(self.system.requirements)

    def assess(self, requirements: Iterable[Requirement]) -> tuple[Assessment, ...]:
        found = {each: self.verdicts.assess(each) for each in requirements}
        met = {each for each in found if found[each].verdict == "met"}
        for requirement, risk in _placement_risks(self.system, self.assumptions, met):
            reason = f'{risk}; set "cores" on the VMs'
            found[requirement] = replace(found[requirement], verdict="inconclusive", reason=reason)
        return tuple(found.values())

    @cached_property
    def _conclusions(self) -> dict[tuple[Table, str], Conclusion]:
        """The worst on each task, interrupt and chain."""
        found: dict[tuple[Table, str], Conclusion] = {}
        for each in self.assessments:
            key, own = (each.requirement.table, each.requirement.name), each.conclusion
            found[key] = worst([found.get(key, own), own])
        return found

    def task(self, name: str) -> TaskBound:
        task, response = self.system.tasks[name], self.with_stalls.responses[name]
        bound, conclusion = self.with_stalls.response(name), self._conclusions.get(("tasks", name))
        if task.counted_jitter and isinstance(response, Bound):
            response = response.plus({"jitter": task.counted_jitter})
        if isinstance(response, Bound):
            response = response.plus(self._back_end_terms(name, response))
        unknown = self.estimates and bound is None and task.release != "busy"
        return TaskBound(
            bound_ns=bound,
            schedulable=self.with_stalls.meets(name),
            bound_without_stalls_ns=self.without_stalls.response(name),
            deadline_ns=task.deadline,
            slack_ns=None if bound is None or task.deadline is None else task.deadline - bound,
            reason=self.with_stalls.shortcoming(name),
            estimate_ns=self.estimated.response(name) if unknown else None,
            terms_ns=_terms(response),
            bound_with_margins_ns=self.verdicts.cautious.response(name),
            verdict=conclusion.verdict if conclusion else None,
            verdict_reason=conclusion.reason if conclusion else None,
            busy=task.release == "busy",
        )

    def _back_end_terms(self, name: str, response: Bound) -> dict[str, int]:
        """Name the part of a task's delivery that its device's back end takes."""
        for source in self.topology.releasing(name):
            if (
                source.line
                and source.sender
                and (wait := self.with_stalls.bound(source.sender.name))
            ):
                wait = min(wait, response.terms.get("delivery", 0))
                return {"back_end": wait, "delivery": -wait}
        return {}

    def interrupt(self, name: str) -> InterruptBound:
        latency = attempt(latency_bound, self.with_stalls, name)
        unknown = self.estimates and isinstance(latency, NoBound)
        return InterruptBound(
            bound_ns=_total(latency),
            bound_without_stalls_ns=_total(attempt(latency_bound, self.without_stalls, name)),
            reason=_reason(latency),
            estimate_ns=_total(attempt(latency_bound, self.estimated, name)) if unknown else None,
            terms_ns=_terms(latency),
            bound_with_margins_ns=_total(attempt(latency_bound, self.verdicts.cautious, name)),
            deadline_ns=self.system.lines[name].deadline,
        )

    def _data_chain(self, name: str) -> ChainBound:
        age, reaction = (attempt(f, self.with_stalls, name) for f in (age_bound, reaction_bound))
        own = [r for r in self.system.requirements if (r.table, r.name) == ("chains", name)]
        conclusion = self._conclusions.get(("chains", name))
        return ChainBound(
            bound_ns=or_none(age),
            schedulable=all(holds(self.with_stalls, each) for each in own),
            bound_without_stalls_ns=or_none(attempt(age_bound, self.without_stalls, name)),
            deadline_ns=self.system.scenario.chains[name].max_age,
            reason=_reason(age) or _reason(reaction),
            terms_ns={},
            bound_with_margins_ns=or_none(attempt(age_bound, self.verdicts.cautious, name)),
            verdict=conclusion.verdict if conclusion else None,
            verdict_reason=conclusion.reason if conclusion else None,
            age_bound_ns=or_none(age),
            reaction_bound_ns=or_none(reaction),
        )

    def chain(self, name: str) -> ChainBound:
        if self.system.scenario.chains[name].shares_data:
            return self._data_chain(name)
        chain, bound = self.system.scenario.chains[name], self.with_stalls.chain_bound(name)
        bounds = {task: self.with_stalls.response(task) for task in chain.tasks}
        terms = {task: ns for task, ns in bounds.items() if ns and bound}
        if bound and bound > sum(terms.values()):
            terms["joined"] = bound - sum(terms.values())
        conclusion = self._conclusions.get(("chains", name))
        return ChainBound(
            bound_ns=bound,
            schedulable=self.with_stalls.chain_meets(name),
            bound_without_stalls_ns=self.without_stalls.chain_bound(name),
            deadline_ns=chain.deadline,
            reason=self.with_stalls.chain_shortcoming(name),
            terms_ns=terms,
            bound_with_margins_ns=self.verdicts.cautious.chain_bound(name),
            verdict=conclusion.verdict if conclusion else None,
            verdict_reason=conclusion.reason if conclusion else None,
        )

    @staticmethod
    def _supply(solution: Solution, vcpu: ResolvedVcpu) -> VmSupply:
        given = solution.guests.sharing.guarantee(vcpu)
        left = Leftover(given.reserved or given.supply, given.rivals)
        blackout = left.time_for(1) - 1
        return VmSupply(
            given.model, float(left.rate), blackout, not given.shortfall, given.shortfall
        )

    def vm(self, name: str) -> VmSupply:
        found = [attempt(self._supply, self.with_stalls, vcpu) for vcpu in self.system.vcpus[name]]
        supplies = attempt(lambda: [need(each) for each in found])
        if isinstance(supplies, NoBound):
            return VmSupply(None, None, None, False, str(supplies))
        return min(supplies, key=lambda supply: (supply.admitted, supply.guaranteed_share))

    def likely_share(self, vm: str) -> float:
        """What its first vCPU can expect of a core."""
        supply = attempt(self._supply, self.without_stalls, self.system.vcpus[vm][0])
        if isinstance(supply, NoBound) or not supply.admitted:
            supply = attempt(self._supply, self.estimated, self.system.vcpus[vm][0])
        share = None if isinstance(supply, NoBound) else supply.guaranteed_share
        return 0.0 if share is None else share

    @cached_property
    def costs(self) -> list[ResolvedCost]:
        """The profile's costs that some bound rests on."""
        used = {cost.name: cost for cost in self.with_stalls.guests.workload.assumptions.consulted}
        names = [name for name in used if name in COSTS or name.startswith("stall ")]
        return [used[name] for name in sorted(names) if used[name].range or not used[name].is_zero]

    def stated_assumptions(self, estimates: bool) -> list[str]:
        stated = ["No cost exceeds its maximum, and nothing arrives more often than stated."]
        if self.verdicts.sampled:
            count = fewest_samples(self.verdicts.sampled)
            stated.append(
                f"A measured maximum is only the largest of its samples, here as few as "
                f"{count:,}; one further draw in {count + 1:,} would exceed it."
            )
            if limit := self.system.scenario.platform.sample_limit:
                stated.append(f"No overhead passes {limit:g} times its largest sample, as stated.")
        if conditions := self.system.costs.conditions:
            chosen = ", ".join(f"{name} = {value}" for name, value in conditions.items())
            stated.append(f"The load that the scenario leaves out is that of {chosen}.")
        if (
            self.system.scenario.platform.conditions
            and "work" not in self.system.costs.profile.slowdown
        ):
            stated.append("The costs of tasks are stated as they are under that load.")
        stated += self.system.neighbours.assumptions
        if lacking := self.system.costs.lacking(self.verdicts.assumptions.consulted):
            stated.append(f"What the profile lacks costs nothing: {', '.join(lacking)}.")
        if self.risk:
            stated.append(
                "Stalls arrive at random and have no worst case. Bounds allow for as much stall "
                f"time as a window of their length exceeds with probability {self.risk:g}."
            )
        if self.assumptions.supply == "periodic":
            stated.append("Every budget is given in full, at some time in each of its periods.")
        if estimates:
            stated.append(
                "An estimate is no bound. It takes a share by weight or the stated budget as "
                f"given, and what is random at its {ESTIMATE_QUANTILE:.1%} point."
            )
        return stated


def analyze(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    supply: SupplyModel = "scheduler",
    stall_risk: float = STALL_RISK,
    probabilities: bool = False,
    sensitivity: bool = False,
    sizing: bool = False,
    estimates: bool = True,
    effort: int = EFFORT,
) -> Analysis:
    """Bound every task, interrupt and chain, whatever the offsets.

    `profile` stands in for the one that the scenario names. `supply="periodic"` takes each budget
    as a periodic resource, whoever shares the core; "workload" is the tightest, and relies on every
    guest keeping to its stated tasks. `stall_risk` is the probability with which stalls
    may exceed what the bounds allow for. The last three add slower results: miss
    probabilities; whether `schedulable` survives the ranges of assumed costs, and the widest
    margin; budgets and slack.
    Without `estimates`, a missing bound comes with its reason alone, which is quicker. So is a
    lower `effort`, at which a very long busy window gets a looser bound.
    """
    if supply not in get_args(SupplyModel):
        raise InputError(f'unknown supply "{supply}"; {suggest(supply, get_args(SupplyModel))}')
    if not 1e-30 <= stall_risk <= 0.1:
        raise InputError(f"the stall risk {stall_risk:g} is out of range; use 1e-30 to 0.1")
    system = resolve(scenario, profile)
    topology, assumptions = Topology(system), Assumptions(supply, stall_risk, effort=effort)
    builder, means = AnalysisBuilder(topology, assumptions, estimates), Means(topology)
    tasks = {name: builder.task(name) for name in system.tasks}
    vms = {name: builder.vm(name) for name in system.vms}
    interrupts = {name: builder.interrupt(name) for name in system.lines}
    estimated = any(task.estimate_ns for task in tasks.values())
    estimated |= any(line.estimate_ns for line in interrupts.values())
    stated = builder.stated_assumptions(estimated)
    if probabilities:
        tasks = {name: _with_probability(builder, name, task) for name, task in tasks.items()}
        methods = {task.miss_probability.method for task in tasks.values() if task.miss_probability}
        stated += [_INDEPENDENCE] if methods - {None, "response bound"} else []
        if any(task.probable_bound_ns for task in tasks.values()):
            stated.append(
                f"A job exceeds its probable bound with a probability of {stall_risk:g} at most."
            )
    if sensitivity:
        tasks = _with_sensitivity(builder, tasks)
    if sizing:
        vms = {name: _with_sizes(system, name, vm, assumptions) for name, vm in vms.items()}
        for name, task in tasks.items():
            tasks[name] = replace(task, cost_slack_ns=slack_for(system, name, assumptions))
    chains = {name: builder.chain(name) for name in scenario.chains}
    conclusion = _conclude(builder)
    return Analysis(
        verdict=conclusion.verdict,
        reason=conclusion.reason,
        profile=system.costs.profile.name,
        requirements=builder.assessments,
        stated_bounds={each: builder.verdicts.stated_bound(each) for each in system.requirements},
        tasks=tasks,
        interrupts=interrupts,
        chains=chains,
        vms=vms,
        cameras={
            name: means.camera(name, builder.likely_share(camera.vm))
            for name, camera in scenario.cameras.items()
        },
        overhead=means.overhead(),
        assumptions=tuple(stated),
        assumed_costs=(
            *(cost.name for cost in builder.costs if cost.basis == "assumed"),
            *(each.name for each in system.neighbours.exposures if each.assumptions),
        ),
        warnings=system.warnings,
    )


@lru_cache(maxsize=1)
def _beside_simulation(system: System) -> AnalysisBuilder:
    """A simulation's verdict and the bounds that are shown with it rest on one solution."""
    return AnalysisBuilder(Topology(system), Assumptions(stall_risk=STALL_RISK), False)


def proved(system: System) -> dict[Requirement, Assessment]:
    """The requirements that `analyze` would call met. It spends nothing on explaining the rest."""
    builder = _beside_simulation(system)
    stated = builder.with_stalls
    hopeful = [r for r in system.requirements if r.probability is not None or holds(stated, r)]
    return {each.requirement: each for each in builder.assess(hopeful) if each.verdict == "met"}


def stated_bounds(system: System) -> StatedBounds:
    """The bounds that `analyze` would give, without its verdicts, margins and means."""
    scenario, solution = system.scenario, _beside_simulation(system).with_stalls
    data = [name for name, chain in scenario.chains.items() if chain.shares_data]
    ages, reactions = (
        {name: or_none(attempt(bound, solution, name)) for name in data}
        for bound in (age_bound, reaction_bound)
    )
    return StatedBounds(
        tasks={n: solution.response(n) for n, t in system.tasks.items() if t.release != "busy"},
        interrupts={name: _total(attempt(latency_bound, solution, name)) for name in system.lines},
        chains={n: ages[n] if n in ages else solution.chain_bound(n) for n in scenario.chains},
        reactions=reactions,
    )


def _conclude(builder: AnalysisBuilder) -> Conclusion:
    # Of equal verdicts the first is reported, so put a bound beyond its limit first.
    ranked = sorted(
        builder.assessments,
        key=lambda each: (holds(builder.with_stalls, each.requirement, False), each.subject),
    )
    conclusion = worst(Conclusion(a.verdict, f"{a.subject}: {a.reason}") for a in ranked)
    if conclusion.verdict != "met":
        return worst([conclusion, *overloads(builder.system)])
    if any(each.evidence != "bound" for each in builder.assessments):
        return conclude(builder.assessments)
    return Conclusion("met", builder.verdicts.grounds())


def _placement_risks(
    system: System, assumptions: Assumptions, met: set[Requirement]
) -> Iterator[tuple[Requirement, str]]:
    """Where cores differ and the file's order hands them out, try each VM in each place."""
    vms = list(system.scenario.vms.items())

    def placed(order: list[tuple[str, Vm]]) -> System:
        try:
            scenario = system.scenario.model_copy(update={"vms": dict(order)})
            return resolve(scenario, system.costs.profile)
        except InputError:  # the host could not place them in this order
            return system

    stalls = any(stall.cores for stall in system.costs.stalls)
    differ = stalls or any(line.core is not None for line in system.lines.values())
    if not (met and differ) or placed(vms[::-1]).vcpus == system.vcpus:
        return
    if len(vms) > _MOST_PLACEMENTS:
        crowded = "the cores differ, and too many VMs could be given any of them"
        yield from ((each, crowded) for each in met)
        return
    for first in range(1, len(vms)):
        moved = solve(Topology(placed(vms[first:] + vms[:first])), assumptions.with_margins())
        for each in met & unmet(moved):
            yield each, "it holds on only some of the cores that its VM may be given"


def _with_probability(builder: AnalysisBuilder, name: str, found: TaskBound) -> TaskBound:
    task, risk = builder.system.tasks[name], builder.risk
    probability = miss_probability(task, builder.without_stalls, builder.with_stalls, risk)
    if found.bound_ns is None and probability.value is not None:
        solutions = builder.without_stalls, builder.with_stalls
        probable = probable_bound(task, *solutions, builder.assumptions.stall_risk or STALL_RISK)
        found = replace(found, probable_bound_ns=probable)
    return replace(found, miss_probability=probability)


def _with_sensitivity(
    builder: AnalysisBuilder, tasks: dict[str, TaskBound]
) -> dict[str, TaskBound]:
    # Higher costs can only overturn a yes, and lower ones a no.
    dearest = cheapest = builder.verdicts.dearest
    if builder.verdicts.assumed and not all(task.schedulable for task in tasks.values()):
        cheapest = solve(builder.topology, replace(builder.assumptions, assumed_at="low"))
    widest = widest_margins(builder.verdicts)
    return {
        name: replace(
            task,
            widest_margin=widest.get(name),
            survives_assumed_costs=dearest.meets(name)
            if task.schedulable
            else not cheapest.meets(name),
        )
        for name, task in tasks.items()
    }


def _with_sizes(system: System, name: str, found: VmSupply, assumptions: Assumptions) -> VmSupply:
    timed = any(task.deadline for task in system.tasks.values() if task.vm == name)
    if not (timed and takes_budget(system, name)):
        return found
    period = system.vms[name].period
    least = budget_for(system, name, period, assumptions, RESOLUTION) if period else None
    return replace(found, least_budget_ns=least, cheapest=period_for(system, name, assumptions))
